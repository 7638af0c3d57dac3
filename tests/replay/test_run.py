"""The figures that a replay gives."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

import pytest

from otel_prune import PruneConfig, Pruner
from otel_prune.tools.replay.outputs.findings import BASELINE
from otel_prune.tools.replay.rehearse import rehearse
from tests.benchmarks import replay_scale as shapes
from tests.replay.conftest import ReplayJson, words
from tests.replay.runs import saver
from tests.replay.samples import PRICED_MODEL, as_lines, chat_run, claude_run, read, save

RECORDINGS = Path(__file__).resolve().parents[3] / "shared" / "transcripts"


@pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recordings in ../shared are absent")
def test_each_recording_gives_its_known_calls_and_tokens(replay_json: ReplayJson) -> None:
    report = replay_json(RECORDINGS)
    first_entries = {
        Path(each["file"]).relative_to(RECORDINGS).as_posix(): {
            key: each[key] for key in ("calls", "input_tokens")
        }
        for each in reversed(report["conversations"])
    }
    assert first_entries == json.loads((RECORDINGS / "expected.json").read_text())
    assert set(report["total"]["skips"]) <= {"no_candidates", "below_min_savings", "below_payback"}


@pytest.mark.parametrize("policy", ["auto", "threshold", "payback"])
def test_decisions_are_those_of_a_shadow_session(policy: str) -> None:
    config = PruneConfig.model_validate({"mode": "shadow", "policy": policy, "cache_markers": False})
    (conversation,) = read(*claude_run(40))
    (branch,) = conversation.branches
    session = Pruner(config).session("replayed")
    expected = []
    for call in branch.calls:
        request = session.prepare(branch.messages[: call.history_len], model=call.model)
        request.record(call.usage)
        expected.append(request.evaluation)

    def decisions(evaluations: list[Any]) -> list[tuple[object, ...]]:
        names = (
            "decision",
            "reason",
            "protected_start_index",
            "candidate_count",
            "estimated_savings",
            "omitted_tokens",
        )
        return [tuple(getattr(each, name) for name in names) for each in evaluations]

    assert decisions([call.evaluation for call in rehearse(conversation, config)]) == decisions(expected)
    assert {each.decision for each in expected} == {"fire", "skip"}


def test_json_gives_recorded_and_replayed_figures(replay_json: ReplayJson, threshold) -> None:
    report = replay_json(save(Path("run.jsonl"), claude_run(12)))
    # At $3 a million tokens: 34,220 are new at some call, and the other 177,100 are read at a tenth.
    unpruned_cost = (34_220 + 17_710) * 3e-6
    pruned_cost = report["total"]["cost_usd"]["pruned"]
    figures = {
        "calls": 12,
        "input_tokens": 211_320,
        "estimated_calls": 0,
        "past_limit_calls": 0,
        "fires": 4,
        "skips": {"below_min_savings": 4, "no_candidates": 4},
        "peak_context": {"unpruned": 34_220, "pruned": pytest.approx(13_300, rel=0.01)},
        "tokens": {"unpruned": 211_320, "pruned": pytest.approx(116_000, rel=0.01)},
        "cost_usd": {"unpruned": pytest.approx(unpruned_cost), "pruned": pruned_cost},
        "cost_ratio": pytest.approx(pruned_cost / unpruned_cost, abs=1e-4),
        "unpriced_calls": 0,
        "priced_share": 1,
        "cost_is_estimate": False,
        "cost_ratio_of_all_calls": report["total"]["cost_ratio"],
        "losing_conversations": int(pruned_cost > unpruned_cost),
    }
    parts = report.pop("prompt_parts")
    assert parts == report["conversations"][0].pop("prompt_parts")
    assert sum(parts.values()) == report["total"]["tokens"]["pruned"]
    assert report.pop("all_settings")["prune_protected_tokens"] == 8000
    assert report == {
        "conversations": [
            {
                "file": "run.jsonl",
                "thread": "main",
                "part": 1,
                "models": [PRICED_MODEL],
                "cache_misses": {},
                **figures,
            }
        ],
        "total": figures,
        "unused_tools": None,
        "cache_misses": {},
        "long_cache": {"saved": 0, "added": 0},
        "baseline": {"compared_with": BASELINE, "is_modelled": True},
        "assumed_cache_rates": [],
        "calls_without_cache_figures": 0,
        "repeated_calls": 0,
        "passed_over": {"unknown_form": 0, "no_agent_run": 0},
        "problems": [],
    }


def test_with_no_cache_in_use_cost_falls_as_tokens_do(replay_json: ReplayJson) -> None:
    total = replay_json(saver("run"))["total"]
    assert total["cost_usd"] == pytest.approx(
        {side: tokens * 3e-6 for side, tokens in total["tokens"].items()}
    )
    assert total["cost_ratio"] < 0.6


ANTHROPIC_MESSAGES = [{key: each["message"][key] for key in ("role", "content")} for each in claude_run(12)]


@pytest.mark.parametrize("messages", [chat_run(12), ANTHROPIC_MESSAGES], ids=["OpenAI", "Anthropic"])
def test_a_file_without_usage_is_replayed_on_estimates_that_are_kept_apart(
    replay_json: ReplayJson, messages: object
) -> None:
    total = replay_json(stdin=json.dumps(messages))["total"]
    assert (total["calls"], total["input_tokens"], total["estimated_calls"]) == (0, 0, 12)
    assert (total["cost_usd"], total["unpriced_calls"]) == (None, 12)
    assert total["fires"] > 0
    assert 0 < total["tokens"]["pruned"] < total["tokens"]["unpruned"]


def test_what_the_host_dropped_without_a_mark_is_not_saved_again() -> None:
    (conversation,) = read(*claude_run(24))
    calls = conversation.own_calls()
    for early, late in zip(calls[:12], calls[12:], strict=True):
        late.usage = early.usage
    pruned = [call.pruned_tokens for call in rehearse(conversation, PruneConfig())]
    assert pruned[12:] == pytest.approx(pruned[:12], rel=0.03)


@pytest.mark.parametrize(
    ("records", "model"),
    [
        (lambda: islice(shapes.trace(80, 4000), 80), "gpt-5.6"),
        (lambda: [list(islice(shapes.converse_messages(), 160))], "claude-sonnet-4-5"),
        (lambda: [list(islice(shapes.pydantic_ai_messages(), 300))], "claude-sonnet-4-5"),
    ],
    ids=["trace", "Converse", "pydantic-ai"],
)
def test_our_cache_markers_count_in_each_form_that_takes_them_live(records, model) -> None:
    (conversation,) = read(*records())
    for call in conversation.own_calls():
        call.model, call.usage = model, None
    with_markers, without = (
        sum(
            call.pruned_units
            for call in rehearse(conversation, PruneConfig(policy="threshold", cache_markers=setting))
        )
        for setting in (True, False)
    )
    assert with_markers < without


def test_markers_that_a_log_left_on_old_messages_save_nothing(replay_json, monkeypatch) -> None:
    monkeypatch.setenv("OTEL_PRUNE_CACHE_MARKERS", "false")
    records = claude_run(40)
    unmarked = replay_json(save(Path("run.jsonl"), records))["total"]
    for result in records[2::2]:
        result["message"]["content"][0]["cache_control"] = {"type": "ephemeral"}
    assert replay_json(save(Path("run.jsonl"), records))["total"] == unmarked


def test_the_manifest_gives_the_settings(replay_json: ReplayJson) -> None:
    Path("agent.toml").write_text('[compaction]\nprune_keep_tools = ["Read"]\nprune_min_savings = 1\n')
    report = replay_json("--manifest", "agent.toml", stdin=as_lines(claude_run(12)))
    assert report["all_settings"]["prune_min_savings"] == 1
    assert (report["total"]["skips"], report["total"]["cost_ratio"]) == ({"no_candidates": 12}, 1)


def test_a_holdout_holds_no_replayed_run_out_and_the_report_says_so(replay, replay_json) -> None:
    run = save(Path("run.jsonl"), claude_run())
    Path("agent.toml").write_text("[compaction]\nprune_holdout = 1.0\n")
    plain, held = replay_json(run, "--sweep"), replay_json(run, "--sweep", "--manifest", "agent.toml")
    assert held["total"]["fires"] > 0
    assert (held["total"], held["sweep"]) == (plain["total"], plain["sweep"])
    assert "prune_holdout leaves 100% of tasks" in words(replay(run, "--manifest", "agent.toml").stdout)
    assert "holds nothing out" not in replay(run).stdout


def test_the_off_switch_does_not_blank_a_replay(
    replay_json: ReplayJson, monkeypatch: pytest.MonkeyPatch
) -> None:
    expected = replay_json(stdin=as_lines(claude_run(12)))
    monkeypatch.setenv("OTEL_PRUNE_MODE", "off")
    assert replay_json(stdin=as_lines(claude_run(12))) == expected
