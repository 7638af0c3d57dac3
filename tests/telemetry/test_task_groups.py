from dataclasses import replace

import pytest

from otel_prune import OpenTelemetryObserver
from otel_prune.base.reports import TASK_GROUPS, Score
from otel_prune.telemetry import catalogue
from tests.telemetry.reports import FIRE, OUTCOME


@pytest.fixture
def observer(telemetry):
    return OpenTelemetryObserver(**telemetry.providers)


@pytest.mark.parametrize(("mode", "input_units"), [("active", 12_000), ("holdout", 21_000)])
def test_a_task_is_summed_in_its_arm_and_group_from_what_was_really_sent(
    telemetry, observer, mode, input_units
):
    first = replace(FIRE, mode=mode)
    observer.on_evaluation(first)
    observer.on_outcome(replace(OUTCOME, evaluation=first))
    observer.on_evaluation(replace(first, starts_task=False, repeat_count=2, model="another"))
    observer._on_score(Score(0.25, mode, "triage", 7))

    points = [point for instrument in catalogue.IMPACT for point in telemetry.points(instrument.name)]
    assert [point.value for point in points] == [1, 2, 1, 0.063, input_units + 5 * 100, 3, 1, 0.25]
    assert all(p.attributes == {"gen_ai.agent.name": "triage", "mode": mode, "task_group": 7} for p in points)
    (score,) = telemetry.points("prune.score")
    assert (score.sum, score.count, score.attributes) == (
        0.25,
        1,
        {"gen_ai.agent.name": "triage", "mode": mode},
    )


def test_without_a_holdout_there_is_a_score_but_no_group(telemetry, observer):
    observer.on_evaluation(replace(FIRE, task_group=None))
    observer._on_score(Score(0, "shadow", None, None))
    assert not [name for name in telemetry.metrics() if name.startswith("prune.impact")]
    assert telemetry.points("prune.score", mode="shadow")[0].count == 1


def test_every_group_stands_at_zero_from_the_second_task_on(telemetry, observer):
    for group in (7, 8):
        evaluation = replace(FIRE, task_group=group)
        observer.on_evaluation(evaluation)
        observer.on_outcome(replace(OUTCOME, evaluation=evaluation, total_cost=None))
    assert sorted(point.value for point in telemetry.points("prune.impact.tasks")) == [0] * 62 + [1, 1]
    assert not telemetry.points("prune.impact.cost")


def test_invented_agents_stay_within_the_sdks_cap_on_series(telemetry, observer):
    for n in range(600):
        observer._on_score(
            Score(1, catalogue.ARMS[n % 2], f"agent-{n // 3}" if n > 2 else None, n % TASK_GROUPS)
        )
    assert len(telemetry.points("prune.impact.scored")) == 26 * 2 * TASK_GROUPS < 2000
    assert telemetry.total("prune.impact.scored") == 600
