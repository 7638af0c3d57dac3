"""The text and the JSON say what their figures cover and assume."""

import json
import re
from pathlib import Path
from typing import get_args

import pytest

from otel_prune import PruneConfig
from otel_prune.base.reports import Reason
from otel_prune.tools.replay.outputs import findings, wording
from tests.replay.conftest import words
from tests.replay.runs import UNPRICED_MODEL, loser, partly_priced, saved_run, saver
from tests.replay.samples import BINDING_MODEL, PRICED_MODEL, chat_run, claude_prompt, claude_run, save


def test_the_losers_are_counted_and_named_worst_first(replay, replay_json, threshold):
    runs = [saver("saves"), loser("cheap", model="claude-haiku-4-5"), loser("dear"), saved_run("idle", 2)]
    report = replay_json(*runs)
    assert [each["losing_conversations"] for each in report["conversations"]] == [0, 1, 1, 0]
    assert report["total"]["losing_conversations"] == 2
    after = replay(*runs).stdout.split("2 of 4 conversations would have cost more")[1]
    assert re.findall(r"(\w+)\.jsonl", after) == ["dear", "cheap"]


def test_a_run_with_prices_and_usage_is_no_estimate(replay):
    output = words(replay(saver("run")).stdout)
    assert "Cost is modelled from list prices and the recorded usage," in output
    assert "A fire is a call at which" in output
    assert not re.search(r"stimate|assum|~|est\. ", output)


@pytest.mark.parametrize("lacking", ["price", "usage", "both"])
def test_without_prices_or_usage_the_verdict_is_an_estimate_with_its_rates(
    replay, replay_json, monkeypatch, lacking
):
    monkeypatch.setenv("OTEL_PRUNE_CACHE", '{"read": 0.07, "write": 1.3, "match": "prefix"}')
    run = {
        "price": lambda: saver("run", model=UNPRICED_MODEL),
        "usage": lambda: save(Path("run.json"), [{"model": "gpt-5.4", "messages": chat_run()}]),
        "both": lambda: save(Path("run.json"), [chat_run()]),
    }[lacking]()
    output, report = words(replay(run).stdout), replay_json(run)
    assert "Estimate: pruning would have" in output
    assert "a cache read costs 0.07 times the input price and a write 1.3" in output
    assert ("No call has recorded usage" in output) == (lacking != "price")
    assert ("No call has a known price" in output) == (lacking != "usage")
    assert "recorded usage and" not in output
    assert "list prices" not in output
    assert report["total"]["cost_is_estimate"]
    assert report["assumed_cache_rates"] == [{"read": 0.07, "write": 1.3}]


def test_the_rates_that_are_named_are_those_that_were_charged(replay_json, monkeypatch, threshold):
    run = loser("run", model=UNPRICED_MODEL)
    assumed = replay_json(run)
    (rates,) = assumed["assumed_cache_rates"]
    monkeypatch.setenv("OTEL_PRUNE_CACHE", json.dumps(rates | {"match": "prefix"}))
    assert replay_json(run)["total"] == assumed["total"]


def test_with_some_runs_unpriced_there_is_one_verdict_on_them_all(replay, replay_json, threshold):
    runs = partly_priced()
    total, output = replay_json(*runs)["total"], words(replay(*runs).stdout)
    assert total["priced_share"] == pytest.approx(5 * 51_300 / (5 * 51_300 + 211_320))
    assert total["cost_ratio_of_all_calls"] < 1 < total["cost_ratio"]
    saving = f"{1 - total['cost_ratio_of_all_calls']:.1%}"
    assert re.search(rf"Total .* est. -{saving} .* Estimate: pruning .* and input cost by {saving}", output)
    assert "55% of input tokens have a price" in output
    assert "raised" not in output

    # The estimate is right if the unpriced model costs what the others do.
    saver("house", model=PRICED_MODEL)
    assert replay_json(*runs)["total"]["cost_ratio"] == pytest.approx(total["cost_ratio_of_all_calls"])


def test_calls_past_the_limit_are_counted_and_save_nothing(replay, replay_json, monkeypatch):
    within = replay_json(saver("short", 10))["total"]["tokens"]
    monkeypatch.setenv("OTEL_PRUNE_CONTEXT_LIMIT", "30000")
    total, output = replay_json(run := saver("run", 12))["total"], words(replay(run).stdout)
    assert total["past_limit_calls"] == 2
    assert total["tokens"]["unpruned"] - total["tokens"]["pruned"] == within["unpruned"] - within["pruned"]
    assert "modelled, against the calls as they were recorded" in output
    assert "claimed for the 2 calls past the context limit" in output


def test_a_few_prices_are_not_called_none(replay):
    output = words(replay(loser("priced"), saver("house", model=UNPRICED_MODEL)).stdout)
    assert "Only 20% of input tokens have a price" in output


def test_a_part_never_reads_as_all_or_nothing():
    shares = [wording.share(part) for part in (0, 1e-9, 0.004, 0.55, 0.996, 1 - 1e-9, 1)]
    assert shares == ["0%", "<0.1%", "0.4%", "55%", "99.6%", ">99.9%", "100%"]


def test_usage_with_no_cache_figures_is_pointed_out(replay, replay_json):
    records = claude_run(3)
    for record in records[1::2]:
        record["message"]["usage"] = {"input_tokens": sum(record["message"]["usage"].values())}
    run = save(Path("run.jsonl"), records)
    assert "The usage of 3 calls has no cache figures" in words(replay(run).stdout)
    assert replay_json(run)["calls_without_cache_figures"] == 3


def test_a_cost_that_rests_on_our_cache_markers_says_so(replay, replay_json, monkeypatch):
    run, note = saved_run("run", 40), "replay with prune_cache_markers = false"
    with_markers = replay_json(run)["total"]["cost_ratio"]
    assert note in words(replay(run).stdout)
    assert note not in words(replay(saved_run("by prefix", 12, model="gpt-5")).stdout)
    monkeypatch.setenv("OTEL_PRUNE_CACHE_MARKERS", "false")
    assert note not in words(replay(run).stdout)
    assert replay_json(run)["total"]["cost_ratio"] > with_markers


def test_each_reason_for_a_skip_is_explained(replay, monkeypatch):
    monkeypatch.setenv("OTEL_PRUNE_SIGNED_REASONING", "skip")
    output = words(replay(saved_run("run", 12, model=BINDING_MODEL)).stdout)
    assert "signed_reasoning: There is enough to clear, but the model binds" in output
    assert "no_candidates: No result before the boundary" in output
    assert "unsupported_request" not in output
    assert set(findings.SKIP_REASONS) == set(get_args(Reason))


def test_every_setting_in_force_is_shown_but_never_the_stores_url(replay, replay_json, monkeypatch):
    monkeypatch.setenv("OTEL_PRUNE_STORE", "redis://user:secret@127.0.0.1:1/0")
    monkeypatch.setenv("OTEL_PRUNE_KEEP_TOOLS", "memory_*")
    run = saved_run("run", 2)
    output, report = words(replay(run).stdout), replay_json(run)
    for name in PruneConfig.model_fields.keys() - {"mode"}:
        assert f"{name}=" in output
        assert f"prune_{name}" in report["all_settings"]
    assert 'keep_tools=["memory_*"]' in output
    assert not re.search("secret|127.0.0.1", output + json.dumps(report))


def test_what_was_passed_over_or_counted_once_is_said(replay, replay_json):
    save(Path("runs/package.json"), [{"name": "package"}])
    assert "1 JSON file in a form that replay does not read" in replay("runs").stderr
    save(Path("runs/unanswered.jsonl"), [claude_prompt("u", None)])
    for name in ("first", "resumed"):
        save(Path(f"runs/{name}.jsonl"), claude_run(3))
    output, report = words(replay("runs").stdout), replay_json("runs", "--sweep")
    assert "Passed over 1 JSON file in a form that replay does not read" in output
    assert "Passed over 1 JSON file with no agent run" in output
    assert "3 calls that another file also records counted once" in output
    assert (report["repeated_calls"], report["passed_over"]) == (3, {"unknown_form": 1, "no_agent_run": 1})
    assert {trial["total"]["calls"] for trial in report["sweep"]} == {3}
