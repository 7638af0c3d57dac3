"""What replay may say of a log that lacks a run's end, or its start."""

import json
from pathlib import Path

import pytest

from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.replay.conftest import words
from tests.replay.samples import save

TOOLS = [
    {"type": "function", "function": {"name": name, "description": filler(100, name)}}
    for name in ("read", "check", "submit", "never")
]
WHOLE = ("read", "read", "check", "submit")


def exchanges(task, steps=WHOLE, size=100):
    """A run that calls a tool at each step, or answers in words at None."""
    script = [Reply(calls=[(step, {})]) if step else Reply("Done") for step in steps]
    client, messages, log = ScriptedProvider(script).openai(), [{"role": "user", "content": task}], []
    for turn in range(len(steps)):
        request = {"model": "gpt-5.5", "tools": TOOLS, "messages": messages[:]}
        response = client.chat.completions.create(**request).to_dict()
        log.append({"request": request, "response": response | {"id": f"{task}{turn}"}})
        messages.append(reply := response["choices"][0]["message"])
        for call in reply.get("tool_calls") or ():
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": filler(size, turn)})
    return log


def failed(exchange):
    return exchange | {"response": {"error": {"message": "overloaded"}}}


@pytest.fixture
def unused(replay_json):
    def run(*logs, cut=""):
        paths = [save(Path(f"{number}.jsonl"), log) for number, log in enumerate(logs)]
        paths[-1].write_text(paths[-1].read_text() + cut)
        found = replay_json(*paths)["unused_tools"]
        return found and list(found)

    return run


@pytest.mark.parametrize("kept", [1, 2, 3])
def test_a_run_whose_last_call_failed_or_was_cut_has_no_end(unused, kept):
    log = exchanges("run")
    assert unused([*log[:kept], failed(log[kept])]) is None
    assert unused(log[:kept], cut=json.dumps(log[kept])[:200]) is None


def test_a_run_that_stops_at_a_tool_that_it_went_on_from_has_no_end(unused):
    assert unused(exchanges("run")[:2]) is None


def test_a_failed_call_that_was_retried_hides_no_end(unused):
    log = exchanges("run")
    assert unused([*log[:3], failed(log[3]), log[3]]) == ["never"]


@pytest.mark.parametrize("step", ["read", "never", None])
def test_one_call_does_not_vouch_for_a_log_without_responses(unused, step):
    requests = [each["request"] for each in exchanges("run")]
    assert unused(exchanges("one", [step]), requests) is None


def test_many_runs_that_ended_vouch_for_a_few_that_were_cut_off(unused):
    whole = [each for number in range(6) for each in exchanges(f"run {number}")]
    retried = exchanges("retried", ["submit", "submit"])
    broken, unfinished = exchanges("broken"), exchanges("unfinished")
    log = [*broken[:3], failed(broken[3]), *whole, *retried, *unfinished[:2]]
    assert unused(log, cut=json.dumps(unfinished[2])[:200]) == ["never"]


@pytest.mark.parametrize(("status", "expected"), [(0, ["never"]), (2, None)])
def test_a_trace_whose_last_call_failed_has_no_end(unused, status, expected):
    def span(number, exchange):
        attributes = {"openinference.span.kind": "LLM", "input.value": json.dumps(exchange["request"])}
        has_failed = status and number == len(WHOLE)
        if not has_failed:
            attributes["output.value"] = json.dumps(exchange["response"])
        return {
            "traceId": "a" * 32,
            "spanId": f"{number:016}",
            "name": "chat",
            "startTimeUnixNano": str(number * 10**9),
            "status": {"code": status if has_failed else 0},
            "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()],
        }

    spans = [span(number, each) for number, each in enumerate(exchanges("run"), 1)]
    assert unused([{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}]) == expected


def test_a_log_that_starts_midway_says_so_and_gets_no_firm_advice(replay):
    last = save(Path("last.jsonl"), exchanges("run", size=9000)[-1:])
    output = words(replay(last, "--sweep", "--html", "report.html").stdout)
    for text in (output, Path("report.html").read_text()):
        assert "cannot tell whether pruning would have fired" in text
        assert "The record of 1 conversation starts midway" in text
        assert "replay whole runs before you decide" in text
        assert "Do not prune" not in text


def test_a_piece_of_a_run_that_another_file_has_whole_changes_no_advice(replay):
    log = exchanges("run")
    output = words(replay(save(Path("a.jsonl"), log), save(Path("b.jsonl"), log[-1:]), "--sweep").stdout)
    assert "Do not prune" in output
    assert "midway" not in output
