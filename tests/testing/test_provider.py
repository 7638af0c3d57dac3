"""What holds on every API: the script, counting, the cache, the context window and the transports."""

import asyncio
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import anthropic
import openai
import pytest

from otel_prune.base.extras import install_command
from otel_prune.testing import Reply, ScriptedProvider, filler

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
READ = {"name": "read", "description": "Read a file"}
SCRIPT = [
    Reply("Looking. " * 20, [("read", {"path": "é" * 100})]),
    Reply(calls=[("read", {"path": "b"}), ("read", {"path": "c"})]),
    Reply("Finished."),
]
RESULT = filler(500)
RESULT_TOKENS = 504


def chat_task(provider, stream=False):
    """Each task works through the script and returns (prompt tokens, output tokens) per call."""
    completions, usages = provider.openai().chat.completions, []
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go"}]
    tools = [{"type": "function", "function": {**READ, "parameters": SCHEMA}}]
    request = {"model": "gpt-5.5", "messages": messages, "tools": tools}
    while True:
        if stream:
            with completions.stream(**request, stream_options={"include_usage": True}) as events:
                response = events.get_final_completion()
        else:
            response = completions.create(**request)
        usages.append((response.usage.prompt_tokens, response.usage.completion_tokens))
        message = response.choices[0].message
        if not message.tool_calls:
            assert message.content == "Finished."
            return usages
        messages.append(message)
        messages += [{"role": "tool", "tool_call_id": c.id, "content": RESULT} for c in message.tool_calls]


def responses_task(provider, stream=False):
    responses, usages = provider.openai().responses, []
    items = [{"role": "user", "content": "Go"}]
    tools = [{"type": "function", **READ, "parameters": SCHEMA}]
    request = {"model": "gpt-5.5", "instructions": "Be brief.", "input": items, "tools": tools}
    while True:
        if stream:
            with responses.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = responses.create(**request)
        usages.append((response.usage.input_tokens, response.usage.output_tokens))
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            assert response.output_text == "Finished."
            return usages
        items += response.output
        items += [{"type": "function_call_output", "call_id": c.call_id, "output": RESULT} for c in calls]


def anthropic_task(provider, stream=False):
    api, usages = provider.anthropic().messages, []
    messages = [{"role": "user", "content": "Go"}]
    request = {"model": "claude-opus-5-5", "max_tokens": 99, "system": "Be brief.", "messages": messages}
    request["tools"] = [{**READ, "input_schema": SCHEMA}]
    while True:
        if stream:
            with api.stream(**request) as events:
                response = events.get_final_message()
        else:
            response = api.create(**request)
        usage = response.usage
        prompt = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        usages.append((prompt, usage.output_tokens))
        calls = [block for block in response.content if block.type == "tool_use"]
        if not calls:
            assert response.content[0].text == "Finished."
            return usages
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": RESULT} for c in calls]
        messages += [{"role": "assistant", "content": response.content}, {"role": "user", "content": results}]


every_api = pytest.mark.parametrize("task", [chat_task, responses_task, anthropic_task])


def say(provider, *texts, model="gpt-5.5"):
    messages = [{"role": "user", "content": text} for text in texts]
    provider.openai().chat.completions.create(model=model, messages=messages)
    return provider.requests[-1]


@every_api
@pytest.mark.parametrize("stream", [False, True])
def test_one_task_counts_the_same_on_every_api(task, stream):
    provider = ScriptedProvider(SCRIPT)
    assert task(provider, stream) == [(35, 107), (646, 16), (1670, 7)]
    assert [request.prompt_tokens for request in provider.requests] == [35, 646, 1670]


@every_api
def test_output_tokens_are_what_the_reply_adds_to_the_next_prompt(task):
    script = [Reply("So.", [("read", {"path": "a"})], thinking=filler(50))] * 3 + [Reply("Finished.")]
    usages = task(ScriptedProvider(script), stream=True)
    growth = [after - before - output for (before, output), (after, _) in pairwise(usages)]
    assert growth == [RESULT_TOKENS] * 3


@pytest.mark.parametrize("tokens", [0, 1, 7, 5000, 1_000_000])
def test_filler_is_ascii_of_the_exact_size(tokens):
    text = filler(tokens)
    assert text.isascii()
    assert len(text.strip()) == 4 * tokens
    assert say(ScriptedProvider([]), text).prompt_tokens == (tokens + 4 if tokens else 0)


def test_filler_depends_on_its_seed_alone():
    assert filler(50, seed=3) == filler(50, seed=3)
    assert len({filler(2, seed) for seed in range(-100, 100)}) == 200


def test_text_is_counted_in_bytes_and_an_image_is_not():
    provider = ScriptedProvider([])
    assert say(provider, "中" * 400).prompt_tokens == 304
    for size in (10, 400_000):
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * size}}
        assert say(provider, [image]).prompt_tokens == 1004


@pytest.mark.parametrize("task", [chat_task, responses_task])
@pytest.mark.parametrize(("options", "read"), [({}, [0, 0, 1670]), ({"cache": None}, [0, 0, 0])])
def test_by_default_a_repeated_task_is_read_from_the_cache_once_it_is_long_enough(task, options, read):
    provider = ScriptedProvider(SCRIPT, **options)
    task(provider)
    task(provider)
    assert [r.cache_read_tokens for r in provider.requests] == [0, 0, 0, *read]


@pytest.mark.parametrize(
    ("model", "minimum"),
    [
        *(("gemini-3-pro", 4096), ("gemini-4-flash", 4096), ("gemini-2.5-pro", 2048)),
        *(("claude-haiku-4-5", 4096), ("claude-opus-4-6", 4096), ("claude-opus-4-7", 2048)),
        *(("claude-opus-5", 512), ("claude-fable-5-1", 512), ("claude-haiku-5-5", 512)),
        *(("claude-sonnet-5", 1024), ("gpt-5.5", 1024), ("gpt-5.6", 1024), ("qwen", 1024)),
    ],
)
def test_nothing_shorter_than_the_models_minimum_is_cached_even_behind_a_gateway(model, minimum):
    provider = ScriptedProvider([])
    for tokens, read in ((minimum - 1, 0), (minimum, minimum)):
        say(provider, filler(tokens - 4), model=model)
        assert say(provider, filler(tokens - 4), model=model).cache_read_tokens == read


def test_the_cache_is_per_model_and_expires():
    provider = ScriptedProvider([])
    text = filler(1996)
    say(provider, text)
    assert say(provider, text).cache_read_tokens == 2000
    assert say(provider, text, model="another").cache_read_tokens == 0
    provider.expire_cache()
    assert say(provider, text).cache_read_tokens == 0


def test_the_cache_forgets_its_oldest_entries(monkeypatch):
    monkeypatch.setattr("otel_prune.testing._provider.cache._CAPACITY", 2)
    provider = ScriptedProvider([])
    reads = [say(provider, filler(1996, seed)).cache_read_tokens for seed in (0, 1, 0, 2, 1)]
    assert reads == [0, 0, 2000, 0, 0]


@pytest.mark.parametrize(
    ("task", "error", "wording"),
    [
        (chat_task, openai.BadRequestError, "maximum context length is 646 tokens"),
        (responses_task, openai.BadRequestError, "exceeds the context window"),
        (anthropic_task, anthropic.BadRequestError, "prompt is too long: 1670 tokens > 646 maximum"),
    ],
)
def test_a_prompt_over_the_window_is_refused(task, error, wording):
    provider = ScriptedProvider(SCRIPT, context_window=646)
    with pytest.raises(error, match=wording) as refusal:
        task(provider)
    if error is openai.BadRequestError:
        assert refusal.value.code == "context_length_exceeded"
    assert [(r.status, r.prompt_tokens) for r in provider.requests] == [(200, 35), (200, 646), (400, 1670)]


def test_a_request_is_recorded_as_it_arrived():
    provider = ScriptedProvider([])
    client = provider.openai(default_headers={"X-Team": "triage"})
    assert client.responses.create(model="m", input="Go").output_text == "Done."
    [request] = provider.requests
    assert (request.path, request.headers["x-team"]) == ("/v1/responses", "triage")
    assert json.loads(request.content) == request.body == {"model": "m", "input": "Go"}


def test_threads_share_a_provider():
    provider = ScriptedProvider(SCRIPT.__getitem__)
    expected = chat_task(provider)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(chat_task, [provider] * 8)) == [expected] * 8
    assert len(provider.requests) == 27


def test_async_streams_interleave():
    provider, order = ScriptedProvider([Reply(filler(100))]), []

    async def read(name, stream):
        async for _ in stream:
            order.append(name)

    async def main():
        request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Go"}]}
        chat = await provider.async_openai().chat.completions.create(**request, stream=True)
        messages = await provider.async_anthropic().messages.create(**request, stream=True)
        await asyncio.gather(read("a", chat), read("b", messages))

    asyncio.run(main())
    assert "abab" in "".join(order)


def test_it_serves_both_sdks_on_loopback_until_the_block_ends():
    provider = ScriptedProvider([Reply(filler(100))])
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Go"}]}
    with provider.serve() as url:
        assert url.startswith("http://127.0.0.1:")
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="x", max_retries=0)
        assert client.chat.completions.create(**request).choices[0].message.content == filler(100)
        with anthropic.Anthropic(base_url=url, api_key="x").beta.messages.stream(**request) as stream:
            assert stream.get_final_text() == filler(100)
    assert [r.path for r in provider.requests] == ["/v1/chat/completions", "/v1/messages"]
    with pytest.raises(openai.APIConnectionError):
        client.chat.completions.create(**request)


def test_an_unknown_path_or_a_body_that_is_not_json_is_refused():
    provider = ScriptedProvider([])
    with pytest.raises(openai.NotFoundError, match="does not serve GET /v1/models"):
        provider.openai().models.list()
    assert provider.http_client().post("http://127.0.0.1/v1/messages", content=b"{").status_code == 400


@pytest.mark.parametrize(
    ("build", "wording"),
    [
        (lambda: ScriptedProvider(["Hello"]), r"script\[0\] must be a Reply"),
        (lambda: ScriptedProvider(Reply("Hello")), "script must be a list of Reply"),
        (lambda: ScriptedProvider([], cache="prefix"), "To upgrade .* leave the argument out"),
        (lambda: ScriptedProvider([], context_window=0), "context_window must be"),
        (lambda: Reply(calls=("read", {})), "pairs"),
        (lambda: Reply(calls=[("read", {"path": {1}})]), "'read' are not JSON"),
        (lambda: Reply([("read", {})]), "text must be a string"),
        (lambda: filler(-1), "0 or more"),
    ],
)
def test_bad_arguments_say_what_is_wrong(build, wording):
    with pytest.raises((TypeError, ValueError), match=wording):
        build()


@pytest.mark.parametrize(
    ("script", "wording"),
    [(lambda turn: "Hello", "must return a Reply"), (lambda turn: 1 / turn, "ZeroDivisionError.* at turn 0")],
)
def test_a_failing_script_function_is_explained_and_not_retried(script, wording):
    provider = ScriptedProvider(script)
    with pytest.raises(openai.InternalServerError, match=wording):
        say(provider, "Go")
    assert len(provider.requests) == 1


def test_importing_it_imports_no_sdk():
    sdks = {"openai", "anthropic", "botocore", "google.genai", "httpx", "httpx2"}
    code = f"import sys, otel_prune.testing; print({sdks} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("sdk", "module"),
    [("openai", "openai"), ("anthropic", "anthropic"), ("bedrock", "boto3"), ("gemini", "google.genai")],
)
def test_a_missing_sdk_names_its_install_command(sdk, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"otel_prune.testing._provider.{sdk}_api.client", raising=False)
    with pytest.raises(ImportError, match=re.escape(install_command(sdk))):
        getattr(ScriptedProvider([]), sdk)()
