"""Usage as gateways and compatible servers really report it gives the same figures as the makers' own."""

import json
from types import SimpleNamespace

import httpx2
import pytest

from otel_prune import Pruner
from otel_prune.providers.usage import read_usage, usage_in
from otel_prune.testing import ScriptedProvider, filler
from tests.conftest import Telemetry
from tests.histories import say
from tests.loops import Loop, reads_for_ever


def rewriting(provider, rewrite):
    """An HTTP client that passes each JSON body, or each event of a stream, through `rewrite`."""
    inner = provider.http_client()

    def rewritten(line):
        head, brace, rest = line.partition("{")
        if not brace:
            return line
        body = json.loads(brace + rest)
        rewrite(body)
        return head + json.dumps(body)

    def handle(request):
        response = inner.send(request)
        text = "\n".join(map(rewritten, response.text.split("\n")))
        return httpx2.Response(200, text=text, headers={"content-type": response.headers["content-type"]})

    return httpx2.Client(transport=httpx2.MockTransport(handle))


def figures(api, rewrite, *, stream, **arguments):
    telemetry, provider = Telemetry(), ScriptedProvider(reads_for_ever, cache="documented")
    plain = provider.anthropic() if api == "anthropic" else provider.openai()
    client = telemetry.pruner().attach(plain.with_options(http_client=rewriting(provider, rewrite)))
    resource = client.messages if api == "anthropic" else client.chat.completions

    def streamed(**request):
        with resource.stream(**request) as events:
            return events.get_final_message() if api == "anthropic" else events.get_final_completion()

    Loop(api, streamed if stream else resource.create, opening="Read.", tokens=1500, **arguments).run(20)
    costs = [telemetry.total("prune.cost", scenario=name) for name in ("pruned", "unpruned")]
    assert "fire" in telemetry.outcomes
    return telemetry.outcomes, pytest.approx(
        [*costs, telemetry.total("prune.tokens", kind="omitted")], rel=0.01
    )


def null_details_on_a_miss(body):
    if not body["usage"]["prompt_tokens_details"]["cached_tokens"]:
        body["usage"]["prompt_tokens_details"] = None


def cached_tokens_at_the_top(body):
    body["usage"]["cached_tokens"] = body["usage"].pop("prompt_tokens_details")["cached_tokens"]


def usage_in_the_choice(chunk):
    if usage := chunk.pop("usage", None):
        chunk["choices"] = [{"index": 0, "delta": {}, "usage": usage}]


def usage_in_x_groq(chunk):
    if usage := chunk.pop("usage", None):
        chunk["x_groq"] = {"id": "req_1", "usage": usage}


def zeros_in_message_delta(event):
    if event["type"] == "message_delta":
        event["usage"] |= {"input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}


def read_inside_input(body):
    body["usage"]["input_tokens"] += body["usage"]["cache_read_input_tokens"]


def read_and_write_inside_input(body):
    read_inside_input(body)
    body["usage"]["input_tokens"] += body["usage"]["cache_creation_input_tokens"]


CLAUDE = {"model": "claude-sonnet-5", "cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("api", "quirk", "stream"),
    [
        ("chat", null_details_on_a_miss, False),
        ("chat", cached_tokens_at_the_top, False),
        ("chat", usage_in_the_choice, True),
        ("chat", usage_in_x_groq, True),
        ("anthropic", zeros_in_message_delta, True),
        ("anthropic", read_inside_input, False),
        ("anthropic", read_and_write_inside_input, False),
    ],
)
def test_a_quirk_changes_no_decision_and_no_figure(api, quirk, stream):
    arguments = CLAUDE if api == "anthropic" else {}
    outcomes, amounts = figures(api, quirk, stream=stream, **arguments)
    assert (outcomes, amounts.expected) == figures(api, lambda body: None, stream=stream, **arguments)


def test_a_long_uncached_tail_is_not_taken_for_a_gateways_overlap(telemetry):
    provider = ScriptedProvider(reads_for_ever, cache="documented")
    system = [{"type": "text", "text": filler(3000), "cache_control": {"type": "ephemeral"}}]
    create = telemetry.pruner().attach(provider.anthropic()).messages.create
    Loop("anthropic", create, model="claude-sonnet-5", system=system, tokens=3000).run(12)
    assert telemetry.total("prune.context") == sum(request.prompt_tokens for request in provider.requests)


def test_a_later_chunk_with_zeros_does_not_wipe_a_streams_usage(telemetry):
    chunks = [{"choices": [{"index": 0, "delta": {}}], "usage": {"prompt_tokens": n}} for n in (777, 0)]
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=events)
    http_client = httpx2.Client(transport=httpx2.MockTransport(lambda _: response))
    client = telemetry.pruner().attach(ScriptedProvider([]).openai().with_options(http_client=http_client))
    messages = [{"role": "user", "content": "Hi"}]
    list(client.chat.completions.create(model="gpt-5.5", messages=messages, stream=True))
    assert telemetry.total("prune.context") == 777


@pytest.mark.parametrize("input_tokens", [100, 10_100], ids=["bedrock", "strands"])
def test_the_total_tells_whether_converse_usage_has_the_cache_inside_its_input(input_tokens):
    cache = {"cacheReadInputTokens": 9000, "cacheWriteInputTokens": 1000}
    usage = read_usage({"inputTokens": input_tokens, "outputTokens": 7, "totalTokens": 10_107, **cache})
    assert (usage.context, usage.uncached, usage.cache_read) == (10_100, 100, 9000)


@pytest.mark.parametrize(
    ("part", "is_sum"),
    [
        ({"type": "web_search_call", "id": "ws_1"}, True),
        ({"type": "code_interpreter_call", "id": "ci_1"}, True),
        ({"type": "mcp_call", "id": "mcp_1"}, True),
        ({"type": "shell_call_output", "call_id": "call_1"}, True),
        ({"type": "bash_code_execution_tool_result", "tool_use_id": "srvtoolu_1"}, True),
        ({"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1"}, True),
        ({"type": "function_call", "call_id": "call_1"}, False),
        ({"type": "shell_call", "call_id": "call_1"}, False),
        ({"type": "tool_call", "id": "call_1"}, False),
        ({"type": "tool_use", "id": "toolu_1"}, False),
        ({"type": "mcp_list_tools", "id": "mcpl_1"}, False),
    ],
)
@pytest.mark.parametrize("name", ["output", "content"])
def test_a_reply_shows_that_a_hosted_tool_made_its_usage_a_sum(name, part, is_sum):
    usage = {"input_tokens": 900, "server_tool_use": {"web_search_requests": 0}}
    assert read_usage(usage_in({"usage": usage, name: [part]})).is_sum == is_sum


@pytest.mark.parametrize(
    "name", ["cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens"]
)
@pytest.mark.parametrize("kind", ["prompt", "input"])
def test_written_tokens_in_the_details_have_several_names(kind, name):
    details = {"cached_tokens": 600, name: 300, "cache_creation": {"ephemeral_1h_input_tokens": 200}}
    usage = read_usage({f"{kind}_tokens": 1000, f"{kind}_tokens_details": details})
    assert (usage.uncached, usage.cache_read, usage.cache_write, usage.long_cache_write) == (
        100,
        600,
        300,
        200,
    )


@pytest.mark.parametrize(
    ("start", "delta", "billed"),
    [
        pytest.param((5, 0, 20_000), (5, 20_000, 0), (5, 20_000, 0), id="written, then read"),
        pytest.param((5, 0, 20_100), (None, 20_000, 0), (5, 20_000, 0), id="and a little less"),
        pytest.param((5, 20_000, 0), (5, 0, 20_000), (5, 0, 20_000), id="read, then written"),
        pytest.param((5, 20_000, 0), (20_005, 0, 0), (20_005, 0, 0), id="read, then uncached"),
        pytest.param((20_000, 0, 0), (0, 20_000, 0), (0, 20_000, 0), id="uncached, then read"),
        pytest.param((5, 20_000, 300), (5, 0, 0), (5, 20_000, 300), id="zeros for the cache"),
        pytest.param((5, 20_000, 300), (0, 20_000, 0), (5, 20_000, 300), id="zeros for the rest"),
        pytest.param((5, 20_000, 300), (None, None, None), (5, 20_000, 300), id="nulls"),
        pytest.param((0, 0, 0), (5, 20_000, 300), (5, 20_000, 300), id="known only at the end"),
    ],
)
def test_a_stream_that_restates_its_prompt_is_billed_for_it_once(start, delta, billed):
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")

    def restate(event):
        if event["type"] == "message_start":
            event["message"]["usage"] |= zip(names, start, strict=True)
        elif event["type"] == "message_delta":
            event["usage"] |= zip(names, delta, strict=True)

    provider, outcomes = ScriptedProvider(reads_for_ever), []
    observer = SimpleNamespace(on_evaluation=lambda *_: None, on_outcome=outcomes.append)
    plain = provider.anthropic().with_options(http_client=rewriting(provider, restate))
    create = Pruner(observers=[observer]).attach(plain).messages.create
    list(create(model="claude-sonnet-5", max_tokens=9, messages=[say("user", "Hi")], stream=True))
    reported = [(one.prompt_tokens, one.cache_read_tokens, one.cache_write_tokens) for one in outcomes]
    assert reported == [(sum(billed), *billed[1:])]
