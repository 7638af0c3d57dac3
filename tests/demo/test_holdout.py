"""`--holdout`, from a real Pruner to the terminal and to `watch`."""

import pytest

from tests.watch.test_verdict import UNDECIDED, verdicts
from tests.watch.watching import watching


def test_it_shows_a_cheaper_but_worse_agent_and_watch_agrees(demo):
    with watching() as watch:
        result = demo("--holdout", "--otlp", watch.url)
    assert (result.exit_code, result.stderr.strip()) == (0, f"Sent spans and metrics to {watch.url}.")
    assert verdicts(result.stdout) == {"cost": "better", "calls": "worse", "score": "worse"}
    assert "The model is scripted" in " ".join(result.stdout.split())
    assert max(map(len, result.stdout.splitlines())) <= 80
    table = result.stdout.split("\n\n")[1]
    assert table in watch.summary()
    assert list(watch.figures()) == [("active", "fixer"), ("holdout", "fixer")]


def test_the_script_goes_by_the_request_so_a_wide_window_does_no_harm(demo, monkeypatch, prune_capture):
    monkeypatch.setattr("otel_prune.tools.demo.holdout.TASKS", 4)
    output = demo("--holdout", OTEL_PRUNE_PROTECTED_TOKENS="20000").stdout
    assert set(verdicts(output).values()) == {UNDECIDED}
    prune_capture.assert_not_fired(mode="active")
    prune_capture.assert_metric("prune.impact.repeats", value=0)


@pytest.mark.parametrize("variable", [{"OTEL_PRUNE_MODE": "shadow"}, {"OTEL_PRUNE_HOLDOUT": "0"}])
def test_settings_that_rule_out_a_holdout_are_an_error(demo, variable):
    result = demo("--holdout", **variable)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "a holdout needs" in result.stderr
