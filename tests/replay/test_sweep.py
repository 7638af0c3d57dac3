"""What the sweep advises, and how it shares out its work."""

import multiprocessing
import os
import re
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from rich.progress import Progress

from otel_prune import PruneConfig
from otel_prune.tools.replay import sweep
from otel_prune.tools.replay.figures import Figures, Pair
from otel_prune.tools.replay.outputs.advice import where_lines_go
from otel_prune.tools.replay.report import ReplayReport
from otel_prune.tools.replay.run import replay_paths
from tests.replay.conftest import words
from tests.replay.runs import loser, partly_priced, saved_run, saver
from tests.replay.samples import BINDING_MODEL, PRICED_MODEL, claude_run, read


def following_the_advice(replay, replay_json, *runs):
    """The manifest lines as printed, and the total of a replay with them."""
    output = replay(*runs, "--sweep").stdout
    Path("best.toml").write_text(output[output.index("\n[compaction]\n") :].split("\n\n")[0])
    lines = tomllib.loads(Path("best.toml").read_text())["compaction"]
    return lines, replay_json(*runs, "--manifest", "best.toml")["total"]


@pytest.mark.parametrize("model", [PRICED_MODEL, BINDING_MODEL])
def test_the_manifest_lines_give_the_cost_that_was_promised(replay, replay_json, model):
    run = saved_run("run", 60, model=model)
    swept = replay_json(run, "--sweep")
    allowed = [each for each in swept["sweep"] if each["settings"]["prune_protected_tokens"] >= 8000]
    cheapest = min(each["total"]["cost_ratio"] for each in allowed)
    assert (len(swept["sweep"]), len(allowed)) == (36, 27)
    assert cheapest < 1

    lines, total = following_the_advice(replay, replay_json, run)
    assert (lines, total) == (swept["recommended"], swept["recommended_total"])
    assert total["cost_ratio"] == cheapest
    assert "prune_policy" in lines


def test_a_variable_that_would_beat_the_advice_is_named(replay, monkeypatch):
    monkeypatch.setenv("OTEL_PRUNE_MIN_SAVINGS", "1000000")
    assert "Unset OTEL_PRUNE_MIN_SAVINGS" in words(replay(saver("run"), "--sweep").stdout)


@pytest.mark.parametrize("calls", [2, 6], ids=["nothing fires", "each fire loses"])
def test_settings_that_save_nothing_are_not_given_as_advice(replay, replay_json, calls, threshold):
    swept, output = replay_json(run := saved_run("run", calls), "--sweep"), replay(run, "--sweep").stdout
    assert (swept["recommended"], swept["recommended_total"]) == (None, None)
    assert "Do not prune these runs" in words(output)
    assert not re.search(r"(?m)\[compaction\]|best(, yours)?$", output)


def test_where_the_defaults_are_cheapest_nothing_needs_changing(replay):
    output = replay(saver("run"), "--sweep").stdout
    assert re.search(r"(?m)^auto +8,000 +4,096 .*yours$", output)
    assert "Nothing needs changing" in words(output)


@pytest.mark.parametrize(("ratio", "opening"), [(0.795, "Yours are within a point"), (0.78, "Put these")])
def test_a_gain_of_less_than_a_point_is_no_reason_to_change(ratio, opening):
    yours, other = (Figures(units=Pair(1, each)) for each in (0.8, ratio))
    trials = [sweep.Trial(PruneConfig(), yours), sweep.Trial(PruneConfig(policy="threshold"), other)]
    assert where_lines_go(ReplayReport(PruneConfig(), trials, total=yours)).startswith(opening)


def test_rows_that_save_by_protecting_less_are_not_denied(replay):
    output = words(replay(saver("run", 5), "--sweep").stdout)
    assert "no settings tried that protect at least 8,000 tokens save money" in output
    assert re.search(r"Protecting only 4,000 tokens \(.*?\) costs [\d.]+% less than not pruning", output)


def test_with_some_runs_unpriced_the_advice_is_one_verdict_on_them_all(replay, replay_json):
    output, swept = (
        words(replay(*partly_priced(), "--sweep").stdout),
        replay_json(*partly_priced(), "--sweep"),
    )
    allowed = [each["total"] for each in swept["sweep"] if each["settings"]["prune_protected_tokens"] >= 8000]
    best = swept["recommended_total"]["cost_ratio_of_all_calls"]
    assert best == min(each["cost_ratio_of_all_calls"] for each in allowed) < 1
    assert f"cost {1 - best:.1%} less than not pruning. That is an estimate" in output
    assert "Do not prune" not in output


def test_leaving_out_trials_that_cannot_differ_changes_no_figure():
    conversations = [each for calls in (2, 6, 12, 30) for each in read(*claude_run(calls))]
    configs = sweep.configs_to_try(PruneConfig())
    one_by_one = [sweep.try_configs(conversations, [config])[0] for config in configs]
    assert sweep.try_configs(conversations, configs) == one_by_one


@pytest.fixture
def sweep_on(monkeypatch):
    """Sweeps a few files as if they were long. Gives the trials, and the jobs given to the pool."""
    monkeypatch.setattr("otel_prune.tools.replay.run._CALLS_WORTH_A_PROCESS", 10)
    runs = [loser("a"), saved_run("b", 30), Path("c.jsonl"), saver("d")]
    runs[2].write_text("{")
    submit, lent = ProcessPoolExecutor.submit, []
    monkeypatch.setattr(ProcessPoolExecutor, "submit", lambda *given: lent.append(submit(*given)) or lent[-1])

    def run(cores):
        monkeypatch.setattr("otel_prune.tools.replay.run.usable_cores", lambda: cores)
        progress = Progress()
        report = replay_paths(runs, PruneConfig(), progress, sweep=True)
        assert [problem.file for problem in report.problems] == ["c.jsonl"]
        assert [task.percentage for task in progress.tasks] == [100] * 3
        assert multiprocessing.active_children() == []
        return report.trials, lent

    return run


def test_the_figures_do_not_depend_on_the_cores(sweep_on):
    # A new process must not mistake the user's files for Python's own.
    Path("signal.py").write_text("raise ImportError")
    alone, _ = sweep_on(1)
    shared, lent = sweep_on(2)
    assert shared == alone
    assert [len(future.result()) for future in lent] == [len(alone) // 4] * 8
    assert "PYTHONSAFEPATH" not in os.environ


def test_the_work_of_a_killed_process_is_done_again(sweep_on, monkeypatch):
    submit = ProcessPoolExecutor.submit

    def submit_and_kill(*given):
        future = submit(*given)
        for process in multiprocessing.active_children():
            process.kill()
        return future

    monkeypatch.setattr(ProcessPoolExecutor, "submit", submit_and_kill)
    trials, lent = sweep_on(2)
    assert lent[0].exception()
    assert trials == sweep_on(1)[0]


@pytest.mark.parametrize("step", ["__init__", "submit"])
def test_a_system_that_allows_no_further_process_still_sweeps(sweep_on, monkeypatch, step):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(ProcessPoolExecutor, step, refuse)
    assert sweep_on(2)[0] == sweep_on(1)[0]


def test_a_file_whose_trial_fails_is_left_out_of_every_figure(replay_json, monkeypatch):
    rehearse = sweep.rehearse

    def fail_on_the_longer(conversation, config, **options):
        if len(conversation.own_calls()) > 6 and config.protected_tokens > 8000:
            raise MemoryError
        return rehearse(conversation, config, **options)

    monkeypatch.setattr(sweep, "rehearse", fail_on_the_longer)
    report = replay_json(saver("long"), loser("short"), "--sweep", exit_code=1)
    assert {each["total"]["calls"] for each in [report, *report["sweep"]]} == {6}
    assert [problem["file"] for problem in report["problems"]] == ["long.jsonl"]
