"""Cache misses by cause, in logs of a real SDK's calls to the scripted provider's cache."""

from pathlib import Path

import pytest
from rich.progress import Progress

from otel_prune import PruneConfig
from otel_prune.base.advice import CACHE_MISSES, LONG_CACHE
from otel_prune.testing import Reply, ScriptedProvider, filler
from otel_prune.tools.replay.run import replay_paths
from tests.replay.conftest import words
from tests.replay.samples import PRICED_MODEL, chat_run, claude_run, save

CALLS, CHANGE_AT = 8, 5


def logged(change=lambda request, turn: None, pauses=None):
    """A task's log and its provider's counts. `change` edits each request, and `pauses` precede calls."""
    provider = ScriptedProvider(lambda turn: Reply(calls=[("read", {"page": turn})]))
    client, now, log = provider.anthropic(), 1.8e9, []
    history = [{"role": "user", "content": "Read the book."}]
    for turn in range(CALLS):
        provider.advance(pause := (pauses or {}).get(turn, 5))
        request = {
            "model": PRICED_MODEL,
            "max_tokens": 99,
            "cache_control": {"type": "ephemeral"},
            "system": filler(5000),
            "tools": [{"name": "read", "input_schema": {"type": "object"}}],
            "messages": history[:],
        }
        change(request, turn)
        response = client.messages.create(**request).to_dict()
        log.append({"timestamp": (now := now + pause), "request": request, "response": response})
        call = response["content"][-1] | {"id": f"toolu_{turn}"}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": filler(2000, turn)}
        history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return save(Path("log.jsonl"), log), provider.requests


def from_then_on(**fields):
    return lambda request, turn: request.update(fields if turn >= CHANGE_AT else {})


def clock_in_the_system_prompt(request, turn):
    request["system"] = f"It is 9:0{turn}. {request['system']}"


def sliding_window(request, turn):
    del request["messages"][1:-6]


def masking_an_old_result(request, turn):
    if turn >= CHANGE_AT:
        result = request["messages"][4]["content"][0] | {"content": "[masked]"}
        request["messages"][4] = {"role": "user", "content": [result]}


def sent_before_and_not_read(requests, new_tokens=2020):
    """Each call adds one page and one tool call, so the rest of its prompt had been sent before."""
    missed = (each.prompt_tokens - new_tokens - each.cache_read_tokens for each in requests[1:])
    return [tokens for tokens in missed if tokens > 500]


@pytest.mark.parametrize(
    ("cause", "change", "pauses"),
    [
        ("expired", from_then_on(), {CHANGE_AT: 4000}),
        ("instructions_changed", clock_in_the_system_prompt, None),
        ("tools_changed", from_then_on(tools=[{"name": "skim", "input_schema": {"type": "object"}}]), None),
        ("model_changed", from_then_on(model="claude-opus-4-6"), None),
        ("history_changed", sliding_window, None),
        ("history_changed", sliding_window, dict.fromkeys(range(CALLS), 200)),
        ("history_changed", masking_an_old_result, dict.fromkeys(range(CALLS), 200)),
        ("not_cached", lambda request, turn: request.pop("cache_control"), None),
    ],
)
def test_each_cause_is_named_with_the_providers_tokens_and_the_tables_advice(
    replay, replay_json, cause, change, pauses
):
    log, requests = logged(change, pauses)
    report, expected = replay_json(log), sent_before_and_not_read(requests)

    ((named, missed),) = report["cache_misses"].items()
    assert (named, missed["calls"]) == (cause, len(expected))
    assert missed["tokens"] == pytest.approx(sum(expected), rel=0.04)
    assert missed["share_of_cost"] == pytest.approx(
        missed["cost_usd"] / report["total"]["cost_usd"]["unpruned"], abs=1e-4
    )
    assert missed.pop("advice") == CACHE_MISSES[cause].do
    (conversation,) = report["conversations"]
    assert (conversation["cache_misses"], report["problems"]) == ({cause: missed}, [])
    assert " ".join(CACHE_MISSES[cause]) in words(replay(log).stdout)


def test_a_system_message_that_changes_is_named_too(replay_json):
    provider, log = ScriptedProvider([]), []
    for turn in range(4):
        system = {"role": "system", "content": f"It is 9:0{turn}. {filler(3000)}"}
        request = {"model": "gpt-5.5", "messages": [system, *chat_run(turn)]}
        log.append(
            {"request": request, "response": provider.openai().chat.completions.create(**request).to_dict()}
        )
    misses = replay_json(save(Path("log.jsonl"), log))["cache_misses"]

    assert list(misses) == ["instructions_changed"]
    assert misses["instructions_changed"]["tokens"] == sum(r.prompt_tokens for r in provider.requests[:-1])


def test_a_result_that_several_of_a_windows_requests_hold_weighs_once():
    report = replay_paths([logged(sliding_window)[0]], PruneConfig(), Progress(), charts=True)
    assert report.tool_tokens == pytest.approx({"read": 2000 * (CALLS - 1)}, rel=0.05)


def test_a_miss_costs_its_write_less_a_read(replay_json):
    missed = replay_json(logged(pauses={CHANGE_AT: 400})[0])["cache_misses"]["expired"]
    assert missed["cost_usd"] == pytest.approx(missed["tokens"] * (1.25 - 0.1) * 3e-6, rel=0.001)


@pytest.mark.parametrize(
    ("pauses", "would_pay"),
    [({5: 400, 7: 400}, True), ({1: 400}, False), ({5: 4000, 7: 4000}, False)],
    ids=["short pauses", "one early pause", "pauses that outlast it"],
)
def test_the_longer_cache_is_advised_only_where_it_would_pay(replay, replay_json, pauses, would_pay):
    def for_an_hour(request, turn):
        request["cache_control"] = {"type": "ephemeral", "ttl": "1h"}

    with_it = replay_json(logged(for_an_hour, pauses)[0])["total"]["cost_usd"]["unpruned"]
    report = replay_json(log := logged(pauses=pauses)[0])

    gain = report["total"]["cost_usd"]["unpruned"] - with_it
    assert (report["long_cache"]["saved"] - report["long_cache"]["added"]) * 3e-6 == pytest.approx(
        gain, rel=0.01
    )
    assert (gain > 0) == would_pay == (report["cache_misses"]["expired"]["advice"] == LONG_CACHE.do)
    assert (LONG_CACHE.do in words(replay(log).stdout)) == would_pay


def test_a_cut_that_only_usage_shows_is_a_changed_history(replay_json):
    records = claude_run(12)
    records[-2]["message"]["usage"] = {"input_tokens": 0, "cache_creation_input_tokens": 12_000}
    misses = replay_json(save(Path("run.jsonl"), records))["cache_misses"]

    assert list(misses) == ["history_changed"]
    assert misses["history_changed"]["tokens"] == pytest.approx(12_000 - 3020, rel=0.05)


def test_a_warm_cache_has_no_miss_and_a_run_without_usage_cannot_tell(replay, replay_json):
    assert "The recorded usage shows none" in words(replay(logged()[0]).stdout)
    run = save(Path("run.json"), [{"model": "gpt-5.5", "messages": chat_run(6)}])
    assert replay_json(run)["cache_misses"] == {}
    assert "Replay cannot tell: no call has recorded cache figures" in words(replay(run).stdout)
