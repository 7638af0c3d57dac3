"""Builds a model for llama.cpp, with SmolLM2's tokenizer. The file's name says which.

- tiny.gguf, 14 MB, has one small random layer and only ever says " ok". The tests use it.
- smollm2.gguf, 145 MB, is the whole of SmolLM2-135M-Instruct in 8 bits. The benchmark times it.

Usage: make_model.py MODEL.gguf, with the packages of requirements-model.txt.
"""

import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTH = 32


def add_tiny_shape(model):
    model.add_context_length(131_072)
    model.add_embedding_length(WIDTH)
    model.add_feed_forward_length(WIDTH)
    model.add_block_count(1)
    model.add_head_count(1)
    model.add_head_count_kv(1)
    model.add_layer_norm_rms_eps(1e-5)


def add_tokenizer(model, tokenizer):
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    model.add_tokenizer_model("gpt2")
    model.add_tokenizer_pre("smollm")
    model.add_token_list(sorted(vocabulary, key=vocabulary.get))
    model.add_token_types(
        [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(len(vocabulary))]
    )
    model.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    model.add_bos_token_id(vocabulary["<|im_start|>"])
    model.add_eos_token_id(vocabulary["<|im_end|>"])
    model.add_add_bos_token(False)


def add_tiny_weights(model, vocabulary):
    random = np.random.default_rng(0)

    def noise(rows):
        return random.normal(0, 0.01, (rows, WIDTH)).astype("f")

    embedding, head = noise(len(vocabulary)), noise(len(vocabulary))
    # Every token has one large feature, and only " ok" answers to it.
    embedding[:, 0], head[vocabulary["Ġok"], 0] = 1, 20
    model.add_tensor("token_embd.weight", embedding)
    model.add_tensor("output.weight", head)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        model.add_tensor(f"{name}.weight", np.ones(WIDTH, "f"))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        model.add_tensor(f"blk.0.{name}.weight", noise(WIDTH))


def add_real_shape(model, config):
    model.add_context_length(config["max_position_embeddings"])
    model.add_embedding_length(config["hidden_size"])
    model.add_feed_forward_length(config["intermediate_size"])
    model.add_block_count(config["num_hidden_layers"])
    model.add_head_count(config["num_attention_heads"])
    model.add_head_count_kv(config["num_key_value_heads"])
    model.add_layer_norm_rms_eps(config["rms_norm_eps"])
    model.add_rope_freq_base(config["rope_theta"])


def add_real_weights(model, config, tensors):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head, width = config["hidden_size"] // config["num_attention_heads"], config["hidden_size"]
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for their_name, weights in tensors:
        name, rows = names.get_name(their_name, try_suffixes=[".weight"]), weights
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # To encode a position, llama.cpp turns neighbouring rows together, and not the halves of a head.
            rows = weights.reshape(-1, 2, head // 2, width).swapaxes(1, 2).reshape(-1, width)
        if rows.ndim == 1:
            model.add_tensor(name, rows)
        else:
            model.add_tensor(name, gguf.quantize(rows, eight_bits), raw_dtype=eight_bits)


def tensors_in(path):
    """The names and weights in a safetensors file of bfloat16, a type that numpy lacks."""
    for name, tensor in gguf.utility.SafetensorsLocal(path).tensors.items():
        upper_halves = tensor.mmap_bytes().view(np.uint16).astype(np.uint32)
        yield name, (upper_halves << 16).view(np.float32).reshape(tensor.shape)


def main(destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    # Built aside, so that an interrupted run leaves no half model for make to trust.
    with TemporaryDirectory(dir=destination.parent) as scratch:
        download = partial(hf_hub_download, SOURCE, cache_dir=scratch)
        tokenizer = json.loads(Path(download("tokenizer.json")).read_bytes())
        built = Path(scratch, destination.name)
        model = gguf.GGUFWriter(built, "llama")
        add_tokenizer(model, tokenizer)
        if destination.stem == "tiny":
            add_tiny_shape(model)
            add_tiny_weights(model, tokenizer["model"]["vocab"])
        else:
            config = json.loads(Path(download("config.json")).read_bytes())
            add_real_shape(model, config)
            add_real_weights(model, config, tensors_in(Path(download("model.safetensors"))))
        model.write_header_to_file()
        model.write_kv_data_to_file()
        model.write_tensors_to_file()
        model.close()
        built.replace(destination)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
