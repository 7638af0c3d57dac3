"""A llama.cpp server on loopback, and what it says of its own work."""

import os
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import httpx2

from tests.tools import OBTAINED, find_tool, free_port, go_without

TINY, SMOLLM2 = OBTAINED.parent / "tiny.gguf", OBTAINED.parent / "smollm2.gguf"
TEMPLATE = Path(__file__).with_name("chat_template.jinja")

# One slot and no spare caches: what a call can reuse is exactly what the call before it left.
_FLAGS = (
    "--host 127.0.0.1 --parallel 1 --cache-ram 0 --threads 1 --flash-attn on --metrics "
    "--offline --no-ui --no-warmup --samplers top_k --top-k 1 --jinja"
)
_ONE_THREAD = {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # its matrix library has threads of its own
_SECONDS_TO_START = 60


class Server:
    def __init__(self, url, http, pid):
        self.url = url
        self._http, self._pid = http, pid

    def tokenize(self, text):
        return self._post("/tokenize", content=text)["tokens"]

    def shorten(self, text, tokens):
        """The first tokens of a text."""
        whole = self.tokenize(text)
        assert len(whole) >= tokens, f"the text has only {len(whole)} of the {tokens} tokens"
        return self._post("/detokenize", tokens=whole[:tokens])["content"]

    def count(self, chat_request):
        """The size of a Chat request's prompt. This leaves the cache alone."""
        return len(self.tokenize(self._post("/apply-template", **chat_request)["prompt"]))

    def generate(self, chat_request, tokens):
        """Have the model read a Chat request's prompt, and write exactly so many tokens."""
        prompt = self._post("/apply-template", **chat_request)["prompt"]
        reply = self._post("/completion", prompt=prompt, n_predict=tokens, ignore_eos=True)
        assert reply["tokens_predicted"] == tokens, reply

    def prefilled(self):
        """The prompt tokens that have gone through the model so far, which those from the cache have not."""
        metrics = self._http.get("/metrics").raise_for_status().text
        return round(float(re.search(r"^llamacpp:prompt_tokens_total (\S+)", metrics, re.MULTILINE)[1]))

    def cpu_seconds(self):
        """The processor time that it has used so far. Linux only."""
        user, system = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def is_ready(self):
        try:
            return self._http.get("/health").is_success
        except httpx2.TransportError:
            return False

    def _post(self, path, **body):
        return self._http.post(path, json=body).raise_for_status().json()


@contextmanager
def serve(window=32_768, model=TINY):
    """A new server with an empty cache. It refuses a prompt of `window` tokens or more."""
    program, port = find_tool("llama-server"), free_port()
    if not model.exists():
        go_without(f"{model.name} is missing: `make .tools/{model.name}` builds it from Hugging Face")
    url = f"http://127.0.0.1:{port}"
    command = [program, *_FLAGS.split(), "--model", model, "--chat-template-file", TEMPLATE]
    command += ["--port", str(port), "--ctx-size", str(window)]
    with (
        TemporaryFile("w+", errors="replace") as log,
        httpx2.Client(base_url=url, timeout=600, trust_env=False) as http,
        subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | _ONE_THREAD) as process,
    ):
        try:
            server, deadline = Server(url, http, process.pid), time.monotonic() + _SECONDS_TO_START
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"llama-server did not start:\n{log.read()}")
                time.sleep(0.05)
            yield server
        finally:
            process.kill()
