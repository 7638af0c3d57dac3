"""Traces from real instrumentations: pydantic-ai's runs here, and traces/record.py recorded the others."""

import asyncio
import base64
import copy
import gzip
import json
import random
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import SpanLimits
from pydantic_ai import BinaryContent

from otel_prune import PruneConfig
from otel_prune.formats.anthropic import ANTHROPIC
from otel_prune.tools.replay.rehearse import rehearse
from otel_prune.tools.replay.transcripts.genai_messages import convert
from tests.replay.samples import as_lines, read, read_bytes, refusal_of, replayed
from tests.replay.transcripts.traced import Traced

TRACES = Path(__file__).with_name("traces")
EXPECTED = json.loads((TRACES / "expected.json").read_text())
REFUSED = {
    "openinference-anthropic-at-the-limit": "a limit on the number of attributes",
    "openllmetry-indexed-openai-responses": "the instrumentation has left some out, such as tool results",
    "openllmetry-indexed-bedrock": "the instrumentation has left out the cached ones",
}
SOUND = [name for name in EXPECTED if name not in REFUSED]
NESTED = "logfire-pydantic-ai-over-openai"


def exports(name):
    return [
        json.loads(line) for line in gzip.decompress((TRACES / f"{name}.jsonl.gz").read_bytes()).splitlines()
    ]


def spans_of(records):
    resources = [resource for export in records for resource in export["resourceSpans"]]
    return [span for resource in resources for scope in resource["scopeSpans"] for span in scope["spans"]]


def expected(name):
    return {key: EXPECTED[name][key] for key in ("prompt_tokens", "fires")}


@pytest.fixture(scope="module")
def traced():
    traced = Traced()
    tokens = asyncio.run(traced.run(13, api="anthropic"))
    assert len(traced.fires()) == 2
    return traced, [{"prompt_tokens": tokens, "fires": traced.fires()}]


@pytest.mark.parametrize("name", SOUND)
def test_a_recorded_trace_gives_the_providers_tokens_and_shadow_modes_fires(name):
    (conversation,) = read(*exports(name))
    calls = list(rehearse(conversation, PruneConfig(policy="threshold")))
    assert [call.usage.context for call in calls] == EXPECTED[name]["prompt_tokens"]
    assert [n for n, call in enumerate(calls, 1) if call.evaluation.decision == "fire"] == EXPECTED[name][
        "fires"
    ]
    if not name.startswith("openai-v2"):  # which records none
        assert [call.usage.cache_read for call in calls] == EXPECTED[name]["cached_tokens"]


@pytest.mark.parametrize("name", REFUSED)
def test_a_recorded_trace_that_lacks_messages_or_tokens_gives_no_figures(name):
    assert REFUSED[name] in refusal_of(*exports(name))


@pytest.mark.parametrize(
    "save",
    [
        lambda run: json.dumps(run.export(), indent=2),
        lambda run: json.dumps(run.export(preserving_proto_field_name=True)),
        lambda run: json.dumps({"batches": run.export()["resourceSpans"]}),
        lambda run: json.dumps({"result": run.export()}),
        lambda run: json.dumps([run.export()]),
        lambda run: "\n".join(span.to_json() for span in run.spans),
    ],
    ids=["one export", "snake case", "Tempo", "Jaeger's v3 API", "in an array", "console"],
)
def test_pydantic_ais_trace_gives_the_providers_tokens_and_shadow_modes_fires(traced, save):
    run, truth = traced
    assert replayed(save(run)) == truth


def test_the_order_of_spans_and_exports_sent_twice_change_nothing():
    records = exports(NESTED) * 2
    random.Random(1).shuffle(records)
    assert replayed(as_lines(records)) == [expected(NESTED)]


def test_two_libraries_spans_of_one_call_count_once_even_when_not_nested():
    records = exports(NESTED)
    for span in spans_of(records):
        span.pop("parentSpanId", None)
    assert replayed(as_lines(records)) == [expected(NESTED)]


@pytest.mark.parametrize("lacking", [1, 2], ids=["in one", "in both"])
def test_two_libraries_spans_of_one_call_count_once_without_usage_or_ids(lacking):
    records = exports(NESTED)
    scopes = [scope for each in records for held in each["resourceSpans"] for scope in held["scopeSpans"]]
    libraries = sorted({scope["scope"]["name"] for scope in scopes if "input.messages" in str(scope)})
    assert len(libraries) == 2
    for scope in scopes:
        dropped = ("gen_ai.response.id", *["gen_ai.usage"] * (scope["scope"]["name"] in libraries[:lacking]))
        for span in scope["spans"]:
            span.pop("parentSpanId", None)
            span["attributes"] = [each for each in span["attributes"] if not each["key"].startswith(dropped)]
    tokens = expected(NESTED)["prompt_tokens"] if lacking == 1 else [None] * 10
    assert [each["prompt_tokens"] for each in replayed(as_lines(records))] == [tokens]


def test_one_prompt_that_two_libraries_send_to_two_models_is_two_calls():
    def first_call(name):
        span = next(span for span in spans_of(exports(name)) if "input.messages" in str(span))
        kept = [each for each in span["attributes"] if not each["key"].startswith("gen_ai.usage")]
        span |= {
            "attributes": kept,
            "startTimeUnixNano": "1800000000000000000",
            "endTimeUnixNano": "1800000001000000000",
        }
        return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": name}, "spans": [span]}]}]}

    assert len(read(first_call("openai-v2-chat"), first_call("genai-anthropic"))) == 2


@pytest.mark.parametrize("on", ["chat", "task"], ids=["each call's span", "the outermost span"])
def test_a_session_names_its_conversations(replay, on):
    records = []
    for session, name in (("ticket\x1b42", "langfuse-openai"), ("ticket-43", "langfuse-openai-responses")):
        for span in spans_of(found := exports(name)):
            if (span["name"] == "task") == (on == "task"):
                span["attributes"].append({"key": "session.id", "value": {"stringValue": session}})
        records += found
    assert {each.thread for each in read(*records, *exports("genai-anthropic"))} == {
        "ticket\x1b42",
        "ticket-43",
        "main",
    }
    assert r"ticket\x1b42" in replay(stdin=as_lines(records)).stdout


def test_traces_of_several_runs_in_one_file_stay_apart():
    names = [NESTED, "genai-anthropic", "genai-openai-responses", "openai-v2-chat"]
    found = replayed(as_lines(record for name in names for record in exports(name)))
    assert sorted(map(str, found)) == sorted(str(expected(name)) for name in names)


def test_runs_of_the_same_task_at_the_same_time_stay_apart():
    async def together():
        return await asyncio.gather(*(traced.run(calls) for calls in (3, 4, 5)))

    traced = Traced()
    tokens = asyncio.run(together())
    assert sorted(each["prompt_tokens"] for each in replayed(json.dumps(traced.export()))) == tokens


def test_a_host_that_edits_its_history_is_not_credited_with_what_it_dropped():
    records = exports("openai-v2-chat")
    for attribute in (attribute for span in spans_of(records) for attribute in span["attributes"]):
        if attribute["key"] == "gen_ai.input.messages":
            messages = json.loads(attribute["value"]["stringValue"])
            for result in messages[4:-4:2]:
                result["parts"][0]["response"] = "[dropped]"
            attribute["value"]["stringValue"] = json.dumps(messages)
    assert replayed(as_lines(records)) == [expected("openai-v2-chat") | {"fires": []}]


def structured(value):
    if isinstance(value, dict):
        pairs = [{"key": key, "value": structured(item)} for key, item in value.items()]
        return {"kvlistValue": {"values": pairs}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(structured, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def test_messages_as_structured_values_read_the_same():
    records = exports("openai-v2-chat")
    for attribute in (attribute for span in spans_of(records) for attribute in span["attributes"]):
        if attribute["key"].endswith(".messages"):
            attribute["value"] = structured(json.loads(attribute["value"]["stringValue"]))
    assert replayed(as_lines(records)) == [expected("openai-v2-chat")]


def test_a_failed_attempt_is_no_call():
    records = exports("openai-v2-chat")
    for span in spans_of(failed := copy.deepcopy(records)):
        span["spanId"], span["status"] = span["spanId"][::-1], {"code": 2}
        answer = ("gen_ai.usage", "gen_ai.response", "gen_ai.output")
        span["attributes"] = [each for each in span["attributes"] if not each["key"].startswith(answer)]
    assert replayed(as_lines(failed + records)) == [expected("openai-v2-chat")]


def test_a_span_around_a_whole_tool_loop_is_not_another_call():
    records = exports(NESTED)
    (agent,) = [span for span in spans_of(records) if span["name"].startswith("invoke_agent")]
    sums = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 81_970}
    agent["attributes"] = structured(sums)["kvlistValue"]["values"]
    assert replayed(as_lines(records)) == [expected(NESTED)]


def test_a_library_that_leaves_cached_tokens_out_of_the_prompt_does_so_in_every_call():
    records = exports("genai-bedrock")
    last = [span for span in spans_of(records) if span["name"].startswith("chat")][-1]
    figures = {"gen_ai.usage.input_tokens": 16_000, "gen_ai.usage.cache_read.input_tokens": 334}
    last["attributes"] = [each for each in last["attributes"] if "cache" not in each["key"]]
    last["attributes"] += structured(figures)["kvlistValue"]["values"]
    assert replayed(as_lines(records))[0]["prompt_tokens"][-1] == 16_334


@pytest.mark.parametrize(
    "image",
    [
        {"image": {"format": "png", "source": {"bytes": "A" * 90_000}}},
        {"type": "image", "source": {"type": "base64", "data": "A" * 90_000}},
        {"type": "input_image", "image_url": "A" * 90_000},
    ],
    ids=["Converse", "Anthropic", "Responses"],
)
def test_a_providers_own_image_block_in_a_result_is_not_weighed_as_text(image):
    message = convert({"role": "tool", "parts": [{"type": "tool_call_response", "response": [image]}]})
    size, has_media = ANTHROPIC.weigh(message)
    assert (has_media, size < 4000) == (True, True)


def test_tool_names_and_thinking_signatures_survive():
    (conversation,) = read(*exports("logfire-anthropic-streamed"))
    reply = conversation.branches[0].messages[1]
    assert ANTHROPIC.is_signed(reply)
    assert [call.name for call in ANTHROPIC.calls(reply)] == ["read"]


def test_an_image_in_a_result_is_not_weighed_as_text():
    def read_page(page: int):
        return ["A photograph.", BinaryContent(image, media_type="image/png")]

    read_page.__name__, image, traced = "read", random.Random(1).randbytes(90_000), Traced()
    asyncio.run(traced.run(2, api="anthropic", tool=read_page))
    assert base64.b64encode(image[:30]).decode() in json.dumps(traced.export())
    (conversation,) = read(traced.export())
    size, has_media = ANTHROPIC.weigh(conversation.branches[0].messages[-1])
    assert has_media
    assert size < 4000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"include_content": False}, "3 calls left out: the messages were recorded without their content"),
        ({"include_message_history": False}, "2 calls left out: the span holds only the newest messages"),
    ],
    ids=["no content", "no history"],
)
def test_a_trace_that_cannot_give_true_figures_names_the_cause(options, cause):
    traced = Traced(**options)
    asyncio.run(traced.run(3))
    conversations, (found,) = read_bytes(json.dumps(traced.export()).encode())
    assert conversations == []
    assert found.startswith(cause)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"limits": SpanLimits(max_span_attribute_length=4096)}, "a limit on the length of attributes"),
        ({"mode": "active"}, "this was recorded while pruning was active"),
    ],
    ids=["cut", "already pruned"],
)
def test_a_trace_whose_figures_would_mislead_gives_none(options, cause):
    traced = Traced(**options)
    asyncio.run(traced.run(3))
    assert refusal_of(traced.export()).startswith(cause)


def test_the_second_half_of_a_trace_counts_only_its_own_calls_and_says_so():
    (conversation,), (cause,) = read_bytes(as_lines(exports("openai-v2-chat")[-10:]).encode())
    assert len(conversation.own_calls()) == 5
    assert "starts midway" in cause
