"""A task's figures, read back from the spans and metrics that it emitted."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_prune import Evaluation
from otel_prune.telemetry import catalogue
from otel_prune.testing._capture.recorder import Point, Recorder


class MeasuredCall(NamedTuple):
    evaluation: Evaluation
    unpruned_tokens: int
    pruned_tokens: int


class TaskFigures(NamedTuple):
    calls: Sequence[MeasuredCall]
    unpruned_cost: float
    compacted_cost: float  # unpruned too, but by a host that compacts
    pruned_cost: float
    last_call_behind: int  # the last one after which pruning had cost more than it saved; 0 if none
    past_limit_calls: int


def measure(calls: Iterable[object], recorder: Recorder) -> TaskFigures:
    """Step through a task. A call's context is what it adds to the metrics, since skips' spans have none."""
    sizes: list[tuple[int, int]] = []
    points: list[Point] = []
    last_call_behind = 0
    for number, _ in enumerate(calls, 1):
        before, points = points, recorder.points()
        sent = _total(points, catalogue.CONTEXT) - _total(before, catalogue.CONTEXT)
        omitted = _omitted(points) - _omitted(before)
        sizes.append((round(sent), round(omitted)))
        if _cost(points, "pruned") > _cost(points, "unpruned"):
            last_call_behind = number
    evaluations = recorder.evaluations()  # none when pruning is off
    return TaskFigures(
        [_call(each, *size) for each, size in zip(evaluations, sizes, strict=bool(evaluations))],
        unpruned_cost=_cost(points, "unpruned"),
        compacted_cost=_cost(points, "compacted"),
        pruned_cost=_cost(points, "pruned"),
        last_call_behind=last_call_behind,
        past_limit_calls=round(_total(points, catalogue.PAST_LIMIT)),
    )


def _call(evaluation: Evaluation, sent: int, omitted: int) -> MeasuredCall:
    if evaluation.mode != "active":
        return MeasuredCall(evaluation, sent, sent - omitted)
    return MeasuredCall(evaluation, sent + omitted, sent)


def _omitted(points: Iterable[Point]) -> float:
    return _total(points, catalogue.TOKENS, kind="omitted")


def _cost(points: Iterable[Point], scenario: str) -> float:
    return _total(points, catalogue.COST, scenario=scenario)


def _total(points: Iterable[Point], instrument: catalogue.Instrument, **labels: str) -> float:
    return sum(p.value for p in points if p.metric == instrument.name and labels.items() <= p.labels.items())
