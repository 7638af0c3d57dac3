"""Recorded traces as backends give them back, and as limits leave them.

Jaeger's samples went through a real Jaeger. Tempo's and Langfuse's shapes are written here, from their
docs and from exports in Langfuse's own repository.
"""

import gzip
import json
from datetime import UTC, datetime

import pytest

from otel_prune.providers.usage import read_usage
from otel_prune.tools.replay.transcripts.langfuse_usage import as_attributes
from tests.replay.samples import as_lines, problems_in, read, refusal_of, replayed
from tests.replay.transcripts.test_traces import EXPECTED, TRACES, expected, exports, spans_of

OPENINFERENCE = [name for name in EXPECTED if name.startswith("openinference") and "limit" not in name]
INDEXED = "openllmetry-indexed-openai"


def edited(name, edit):
    """The trace, with each span's attributes put through `edit` as a plain dict."""
    records = exports(name)
    for span in spans_of(records):
        span["attributes"] = [
            {"key": key, "value": {"stringValue": value}} for key, value in edit(attributes_of(span)).items()
        ]
    return records


def attributes_of(span):
    return {each["key"]: next(iter(each["value"].values()), "") for each in span.get("attributes", [])}


def without(*prefixes):
    return lambda attributes: {
        key: value for key, value in attributes.items() if not key.startswith(prefixes)
    }


def cut_at(limit):
    return lambda attributes: {key: str(value)[:limit] for key, value in attributes.items()}


def in_tempo(records):
    scopes = [scope for each in records for held in each["resourceSpans"] for scope in held["scopeSpans"]]
    spans = [{"instrumentationLibrary": scope["scope"], "spans": scope["spans"]} for scope in scopes]
    return {"batches": [{"instrumentationLibrarySpans": spans}]}


@pytest.mark.parametrize("name", OPENINFERENCE)
def test_openinferences_indexed_messages_are_enough(name):
    assert replayed(as_lines(edited(name, without("input.value")))) == [expected(name)]


def test_a_limit_that_cuts_the_whole_request_and_no_message_loses_nothing():
    assert replayed(as_lines(edited("openinference-openai", cut_at(20_000)))) == [expected(INDEXED)]


@pytest.mark.parametrize("name", ["openinference-openai", INDEXED])
def test_tempos_export_reads_the_same(name):
    assert replayed(json.dumps(in_tempo(exports(name)))) == [expected(name)]


@pytest.mark.parametrize("name", ["openinference-openai", "openllmetry-indexed-anthropic"])
def test_jaegers_export_reads_the_same(name):
    assert replayed((TRACES / f"{name}.jaeger.json.gz").read_bytes()) == [expected(name)]


@pytest.mark.parametrize("other", [INDEXED, "openinference-langchain", "openai-v2-chat"])
def test_calls_that_two_conventions_record_with_no_usage_count_once(other):
    lacking = without("llm.token_count", "gen_ai.usage", "llm.usage", "gen_ai.response.id")
    traces = [edited(name, lacking) for name in ("openinference-openai", other)]
    for records in traces:
        calls = [span for span in spans_of(records) if "chat" in span["name"].lower()]
        for second, span in enumerate(calls, 1_800_000_000):
            span["startTimeUnixNano"], span["endTimeUnixNano"] = second * 10**9, (second + 1) * 10**9
    assert [len(each.own_calls()) for each in read(*traces[0], *traces[1])] == [10]


def test_a_span_with_no_start_time_is_named():
    export = json.loads(gzip.decompress((TRACES / "openinference-openai.jaeger.json.gz").read_bytes()))
    calls = [span for trace in export["data"] for span in trace["spans"] if "input_messages" in str(span)]
    del sorted(calls, key=lambda span: span["startTime"])[5]["startTime"]
    found = observations("langfuse-openai")
    del found[5]["startTime"]
    for damaged in (export, found):
        assert refusal_of(damaged).startswith("a span has no start time")


@pytest.mark.parametrize("limit", [1000, 2048, 4096])
@pytest.mark.parametrize(
    "name", ["openinference-openai", INDEXED, "openllmetry-indexed-anthropic", "langfuse-openai"]
)
def test_a_limit_on_the_length_of_attributes_is_named(name, limit):
    assert "a limit on the length of attributes" in refusal_of(in_tempo(edited(name, cut_at(limit))))


def test_a_slight_cut_that_a_tool_may_have_made_is_a_warning():
    (cause,) = problems_in(*edited(INDEXED, cut_at(6000)))
    assert cause.startswith("the longest messages all stop at 6,000")


@pytest.mark.parametrize("kept", [slice(-40, None), slice(40)], ids=["the newest kept", "the oldest kept"])
def test_a_limit_on_the_number_of_attributes_is_named(kept):
    records = exports(INDEXED)
    for span in spans_of(records):
        span["droppedAttributesCount"] = max(0, len(span["attributes"]) - 40)
        span["attributes"] = span["attributes"][kept]
    assert "a limit on the number of attributes" in refusal_of(*records)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (without("input.value", "llm.input"), "the span holds no messages"),
        (
            lambda each: (
                without("input.value", "llm.input")(each) | {"ai.prompt": each.get("input.value", "")}
            ),
            "`ai.prompt` is not a list of messages in a form that replay reads",
        ),
        (
            lambda each: without("llm.input")(each) | {"input.value": "__REDACTED__"},
            "the messages were recorded without their content",
        ),
    ],
    ids=["none", "another convention", "hidden"],
)
def test_spans_without_messages_give_the_true_cause_and_no_figures(replay, edit, cause):
    result = replay(stdin=json.dumps(in_tempo(edited("openinference-openai", edit))))
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"10 calls left out: {cause}" in " ".join(result.stderr.split())
    assert "records no call" not in result.stderr


def test_the_workers_own_edits_are_carried_on_the_call():
    def with_edits(attributes):
        if "input.value" in attributes:
            attributes["input.value"] = json.dumps(json.loads(attributes["input.value"]) | settings)
        return attributes

    settings = {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}
    (conversation,) = read(*edited("openinference-anthropic", with_edits))
    assert [call.context_management for call in conversation.own_calls()] == [*settings.values()] * 10


def observations(name):
    """The generations as Langfuse's API lists them: newest first, and cached tokens apart from the input."""
    found = []
    for span in spans_of(exports(name)):
        attributes = attributes_of(span)
        if usage := json.loads(attributes.get("langfuse.observation.usage_details", "null")):
            if "input" not in usage:
                sent = read_usage(usage)
                usage = {
                    "input": sent.uncached,
                    "input_cached_tokens": sent.cache_read,
                    "output": sent.output,
                }
                usage["total"] = sent.context + sent.output
            start = datetime.fromtimestamp(int(span["startTimeUnixNano"]) // 10**9, UTC)
            found.append(
                {
                    "id": span["spanId"],
                    "traceId": span["traceId"],
                    "type": "GENERATION",
                    "startTime": start.isoformat(),
                    "model": attributes["langfuse.observation.model.name"],
                    "input": json.loads(attributes["langfuse.observation.input"]),
                    "usageDetails": usage,
                }
            )
    return found[::-1]


def as_download(found):
    trace = {"id": found[0]["traceId"], "bookmarked": False, "input": found[-1]["input"]}
    listed = [each | {"input": None} for each in found]
    whole = [each | {"input": json.dumps(json.dumps(each["input"]))} for each in found]
    return [{"trace": trace | {"observations": listed}, "observations": whole}]


def as_blob_rows(found):
    return [
        {
            "id": each["id"],
            "trace_id": each["traceId"],
            "type": "GENERATION",
            "start_time": each["startTime"].replace("T", " ").replace("+00:00", ".000000"),
            "provided_model_name": each["model"],
            "input": json.dumps(each["input"]),
            "usage_details": {key: str(count) for key, count in each["usageDetails"].items()},
        }
        for each in found
    ]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("langfuse-openai", as_download),
        ("langfuse-openai", lambda found: [found]),
        ("langfuse-openai-responses", lambda found: [{"data": found, "meta": {"page": 1}}]),
        ("langfuse-langchain", lambda found: [{"id": "t", "htmlPath": "/t", "observations": found}]),
        ("langfuse-langchain-anthropic", as_blob_rows),
    ],
    ids=["a trace's download", "a table's export", "the API's list", "the API's trace", "blob storage"],
)
def test_langfuses_exports_read_the_same(name, save):
    records = save(observations(name))
    assert replayed(as_lines(records)) == [expected(name)]
    calls = read(*records)[0].own_calls()
    assert [read_usage(call.usage).cache_read for call in calls] == EXPECTED[name]["cached_tokens"]
    assert calls[0].model in ("gpt-5.5", "claude-sonnet-4-5")


@pytest.mark.parametrize(
    "details",
    [
        {"input": 10, "input_cached_tokens": 60, "input_cache_creation": 30, "output": 5, "total": 105},
        {"input": 100, "input_cache_read": 60, "input_cache_creation": 30, "output": 5, "total": 105},
        {"input": 4, "input_audio": 6, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30},
        {
            "input": 10,
            "input_cache_read": 60,
            "input_cache_creation": 30,
            "input_ephemeral_5m_input_tokens": 30,
        },
    ],
    ids=["apart", "inside the input", "Anthropic's names", "writes listed twice"],
)
def test_each_of_langfuses_tokens_counts_once(details):
    names = ("input_tokens", "cache_read.input_tokens", "cache_write.input_tokens")
    assert [as_attributes(details)[f"gen_ai.usage.{name}"] for name in names] == [100, 60, 30]


def test_a_result_whose_role_is_its_tools_name_is_read():
    """As Langfuse's handler for LangChain JS writes one: with no id of its call."""
    found = observations("langfuse-langchain")
    for each in found:
        each["input"] = [
            {"role": "read", "content": message["content"], "additional_kwargs": {}}
            if "tool_call_id" in message
            else message
            for message in each["input"]
        ]
    assert replayed(as_lines([found])) == [expected("langfuse-langchain")]


def test_an_input_that_langfuse_left_out_for_its_size_is_named():
    cut = [
        each | {"input": "<truncated due to size exceeding limit>"}
        for each in observations("langfuse-openai")
    ]
    assert "cut its messages short" in refusal_of(cut)


def test_lists_of_traces_without_their_spans_are_named():
    trace = {
        "id": "t",
        "bookmarked": False,
        "input": [{"role": "user", "content": "Go"}],
        "observations": ["a"],
    }
    assert "export the observations" in refusal_of([trace])
    assert "export the observations" in refusal_of({"data": [trace]})
    assert "Tempo's search results" in refusal_of({"traces": [{"traceID": "a", "rootServiceName": "w"}]})
