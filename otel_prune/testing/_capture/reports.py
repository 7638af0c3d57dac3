"""The evaluations and outcomes themselves, because spans carry only a part of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from otel_prune.base.reports import Evaluation, Outcome
from otel_prune.telemetry.observer import OpenTelemetryObserver


class Reports(NamedTuple):
    evaluations: list[Evaluation]
    outcomes: list[Outcome]


@contextmanager
def collected_reports() -> Iterator[Reports]:
    """Collect the reports of every Pruner, even one made earlier, by patching OpenTelemetryObserver."""
    reports = Reports([], [])
    tell_evaluation, tell_outcome = OpenTelemetryObserver.on_evaluation, OpenTelemetryObserver.on_outcome

    def on_evaluation(self: OpenTelemetryObserver, evaluation: Evaluation, duration: float = 0.0, /) -> None:
        reports.evaluations.append(evaluation)
        tell_evaluation(self, evaluation, duration)

    def on_outcome(self: OpenTelemetryObserver, outcome: Outcome, /) -> None:
        reports.outcomes.append(outcome)
        tell_outcome(self, outcome)

    with patch.multiple(OpenTelemetryObserver, on_evaluation=on_evaluation, on_outcome=on_outcome):
        yield reports
