from decimal import Decimal

import pytest

from otel_prune import ConfigError, PruneConfig, Pruner
from tests.histories import Worker


@pytest.mark.parametrize(
    ("value", "number"), [(True, 1), (False, 0), (1, 1), (0.8, 0.8), (Decimal("0.5"), 0.5)]
)
def test_a_score_is_a_bool_or_a_number(telemetry, value, number):
    telemetry.pruner(holdout=1.0).score("ticket-42", value, agent="support")
    (point,) = telemetry.points("prune.score")
    assert (point.count, point.sum) == (1, number)
    assert point.attributes == {"gen_ai.agent.name": "support", "mode": "holdout"}
    assert (telemetry.total("prune.impact.scored"), telemetry.total("prune.impact.score")) == (1, number)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *(("a", value, ValueError) for value in (-0.1, 80, float("nan"), float("inf"))),
        *(("a", value, TypeError) for value in ("0.5", None, [1])),
        (None, True, TypeError),
    ],
)
def test_a_bad_score_is_refused_and_not_counted(telemetry, name, value, error):
    with pytest.raises(error, match="a score"):
        telemetry.pruner(holdout=0.5).score(name, value)
    assert telemetry.metrics() == {}


@pytest.mark.parametrize(("mode", "reported"), [("active", ["active"]), ("shadow", ["shadow"]), ("off", [])])
def test_without_a_holdout_it_goes_under_the_mode_and_compares_nothing(telemetry, mode, reported):
    telemetry.pruner(mode=mode, holdout=0).score("a", True)
    assert [point.attributes["mode"] for point in telemetry.points("prune.score")] == reported
    assert telemetry.points("prune.impact.scored") == []


def test_a_name_that_is_a_number_is_scored_where_its_calls_were(prune_capture):
    pruner = Pruner(PruneConfig(holdout=0.5))
    for number in range(20):
        with pruner.conversation(number):
            mode = pruner.session().prepare([{"role": "user", "content": "Hi."}]).evaluation.mode
        pruner.score(number, mode == "holdout")
    prune_capture.assert_metric("prune.score", mode="active", value=0)
    assert prune_capture.assert_metric("prune.score", mode="holdout") > 0


@pytest.mark.parametrize("settings", [{}, {"holdout": 0.5}, {"mode": "shadow"}])
def test_a_score_goes_under_the_agent_of_its_tasks_first_call(telemetry, settings):
    pruner = telemetry.pruner(**settings)
    for name, agent in (("a", "lead"), ("a", "helper"), ("b", "coder")):
        Worker(pruner.session(name, agent=agent), opening=agent).run(10)
    pruner.score("a", 0.25)
    telemetry.pruner(**settings).score("b", 0.5)
    pruner.score("b", 1, agent="mine")
    filed = {point.attributes["gen_ai.agent.name"]: point.sum for point in telemetry.points("prune.score")}
    assert filed == {"lead": 0.25, "coder": 0.5, "mine": 1}


def test_a_grader_that_was_not_told_the_share_files_a_score_in_neither_arm(telemetry):
    Worker(telemetry.pruner(holdout=0.5).session("a")).run(10)
    grader = telemetry.pruner()
    Worker(grader.session("the grader's own call")).run(10)
    grader.score("a", True)
    with pytest.raises(ConfigError, match="OTEL_PRUNE_HOLDOUT"):
        grader.arm("a")
    assert (telemetry.total("prune.score"), telemetry.points("prune.impact.scored")) == (1, [])


def test_the_off_switch_never_makes_a_score_fail(telemetry, monkeypatch):
    monkeypatch.setenv("OTEL_PRUNE_MODE", "off")
    telemetry.pruner().score("a", True)
    assert (telemetry.pruner().arm("a"), telemetry.metrics()) == ("off", {})


def test_the_arm_is_told_before_the_task_and_is_the_mode_of_its_calls(telemetry):
    pruner = telemetry.pruner(holdout=0.5)
    told = [pruner.arm(number) for number in range(20)]
    assert (set(told), telemetry.metrics()) == ({"active", "holdout"}, {})
    assert told == [Worker(pruner.session(number)).call().evaluation.mode for number in range(20)]
