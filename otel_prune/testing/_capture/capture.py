"""The fixture's object."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.trace import NoOpTracerProvider

from otel_prune.base.reports import ClearedCall, Evaluation, Outcome
from otel_prune.telemetry import catalogue
from otel_prune.telemetry.sink import Sink, mirrors

from . import failure
from .query import (
    INSTRUMENTS,
    asks_exact_points_for_a_decade,
    differences,
    evaluation_query,
    matches,
    metric_query,
    refuse_mixed_arms,
    whose,
)
from .recorder import Recorder, sdk_variables_hidden
from .reports import Reports, collected_reports
from .rows import labels_of, point_rows

__tracebackhide__ = True  # pytest then ends a failure's traceback at the user's own line


class PruneCapture:
    """What every Pruner in the process has emitted during this test. The `prune_capture` fixture makes it.

    A dimension is spelt as a field of `Evaluation` (`model`) or as its attribute (`gen_ai.request.model`).
    Its value is the one expected, None for an absent one, or a predicate. An absent value fails a predicate
    without being passed to it.
    """

    def __init__(self, recorder: Recorder, reports: Reports) -> None:
        self._recorder, self._reports = recorder, reports

    @property
    def evaluations(self) -> list[Evaluation]:
        """Every fire and skip so far, in order."""
        return list(self._reports.evaluations)

    @property
    def outcomes(self) -> list[Outcome]:
        """One for each call whose usage has arrived, in the order of arrival."""
        return list(self._reports.outcomes)

    @property
    def fires(self) -> list[Evaluation]:
        """The evaluations that fired, in order."""
        return [each for each in self.evaluations if each.decision == "fire"]

    @property
    def skips(self) -> list[Evaluation]:
        """The evaluations that skipped, in order."""
        return [each for each in self.evaluations if each.decision == "skip"]

    @property
    def cleared_tools(self) -> list[str]:
        """The tool of each result cleared so far, in order. Needs `tool_names=True`, and fails without it."""
        return [call.tool for call in _cleared_calls(self.fires)]

    def assert_fired(self, **dimensions: object) -> Evaluation:
        """Return the first fire that has all these dimensions, or fail."""
        return self._first("fire", dimensions)

    def assert_skipped(self, reason: object = None, **dimensions: object) -> Evaluation:
        """Return the first skip that has all these dimensions, and this reason if one is given, or fail."""
        return self._first("skip", dimensions if reason is None else {"reason": reason, **dimensions})

    def assert_not_fired(self, **dimensions: object) -> None:
        """Fail if a fire has all these dimensions, or if nothing was evaluated.

        With a mode, or a name such as an agent's, something of theirs must have been evaluated.
        """
        query, evaluations = evaluation_query("fire", dimensions), self.evaluations
        if all(differences(whose(query), vars(each)) for each in evaluations):
            raise AssertionError(failure.nothing_evaluated(whose(query), evaluations))
        if "cleared_calls" in query:
            _cleared_calls(self.fires)
        if any(not differences(query, vars(each)) for each in evaluations):
            raise AssertionError(failure.fired(query, evaluations))

    def assert_cleared(self, tool: str, /, *tools: str, **dimensions: object) -> list[ClearedCall]:
        """Return the calls that the fires with these dimensions cleared, or fail.

        They must be of these tools, each at least once, and of no other. Needs `tool_names=True`.
        """
        if not all(isinstance(each, str) for each in (tool, *tools)):
            raise TypeError("give each tool's name as an argument of its own: assert_cleared('read', 'grep')")
        self._first("fire", dimensions)
        query = evaluation_query("fire", dimensions)
        calls = _cleared_calls([each for each in self.fires if not differences(query, vars(each))])
        if {call.tool for call in calls} != (wanted := {tool, *tools}):
            raise AssertionError(failure.other_tools(wanted, calls))
        return calls

    def assert_metric(self, name: str, *, value: object = None, **dimensions: object) -> float:
        """Return the total of the metric's points that have all these dimensions, or fail if there is none.

        A histogram's points count as their sums. `value` is what the total must be, or a predicate on it.
        With `value`, a counter that never rose totals 0, provided that some metric has a point with the
        provider, model, agent, mode, tool and stage that were given.
        Where a dimension is bucketed, a string matches the label itself. A number or a predicate is tried on
        the exact number of each evaluation, and only those that match are counted.
        """
        query = metric_query(name, dimensions)
        # A holdout starts its series at 0, and those say nothing of what happened.
        is_started_at_zero = INSTRUMENTS[name] in catalogue.IMPACT
        points = [point for point in self._recorder.points() if point.value or not is_started_at_zero]
        rows = point_rows((p for p in points if p.metric == name), self.evaluations, name)
        found = [row for row in rows if not differences(query, row)]
        refuse_mixed_arms(name, query, found)
        if not found:
            wants_none = value is not None and INSTRUMENTS[name].kind == "counter" and matches(value, 0)
            if wants_none and not asks_exact_points_for_a_decade(query, rows):
                seen = [labels_of(point) for point in self._recorder.points() if point.value]
                if all(differences(whose(query), labels) for labels in seen):
                    raise AssertionError(failure.nothing_measured(name, whose(query), seen))
                return 0
            raise AssertionError(failure.no_point(name, query, rows, sorted({p.metric for p in points})))
        total: float = sum(row["value"] for row in found)
        if value is not None and not matches(value, total):
            raise AssertionError(failure.wrong_total(name, query, rows, total, value))
        return total

    def __repr__(self) -> str:
        return f"<PruneCapture fires={len(self.fires)} skips={len(self.skips)}>"

    def _first(self, decision: str, dimensions: dict[str, object]) -> Evaluation:
        query = evaluation_query(decision, dimensions)
        evaluations = self.evaluations
        for evaluation in evaluations:
            if evaluation.decision == decision and not differences(query, vars(evaluation)):
                return evaluation
        if "cleared_calls" in query:
            _cleared_calls(self.fires)  # a want of names explains more than the table would
        raise AssertionError(failure.no_evaluation(query, evaluations))


def _cleared_calls(fires: list[Evaluation]) -> list[ClearedCall]:
    if unnamed := sum(not fire.cleared_calls for fire in fires):
        raise AssertionError(failure.no_tool_names(unnamed, len(fires)))
    return [call for fire in fires for call in fire.cleared_calls]


@contextmanager
def capturing() -> Iterator[PruneCapture]:
    recorder = Recorder()
    with sdk_variables_hidden():
        sink = Sink(NoOpTracerProvider(), recorder.meter_provider)
    mirrors.append(sink)
    try:
        with collected_reports() as reports:
            yield PruneCapture(recorder, reports)
    finally:
        mirrors.remove(sink)
