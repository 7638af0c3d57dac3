"""Real SDK providers that keep everything in memory, and reading it back."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import (
    HistogramDataPoint,
    InMemoryMetricReader,
    MetricReader,
    MetricsData,
    NumberDataPoint,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from otel_prune.base.reports import Evaluation
from otel_prune.telemetry import catalogue

_DECISIONS = {
    catalogue.FIRE_SPAN.name: ("fire", catalogue.FIRE_SPAN),
    catalogue.SKIP_SPAN.name: ("skip", catalogue.SKIP_SPAN),
}


class Point(NamedTuple):
    metric: str
    labels: dict[str, Any]
    value: float  # a histogram's sum


class Recorder:
    """Keeps spans and metrics in memory.

    Records in full, whatever the SDK's variables say, and under an unsampled parent span too.
    """

    def __init__(self, resource: Resource | None = None, readers: Sequence[MetricReader] = ()) -> None:
        resource = resource or Resource.get_empty()
        with sdk_variables_hidden():
            self._spans, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
            self.tracer_provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False)
            self.tracer_provider.add_span_processor(SimpleSpanProcessor(self._spans))
            self.meter_provider = MeterProvider(
                [self._reader, *readers], resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False
            )

    def evaluations(self) -> list[Evaluation]:
        """The evaluations that the spans describe, in the order of the calls."""
        return [_evaluation(span) for span in self._spans.get_finished_spans() if span.name in _DECISIONS]

    def take_spans(self) -> Sequence[ReadableSpan]:
        """The spans so far, which are then forgotten. For a recorder that one thread writes to."""
        spans = self._spans.get_finished_spans()
        self._spans.clear()
        return spans

    def metrics(self) -> MetricsData | None:
        """The metrics so far. They are cumulative, so reading them changes nothing."""
        data: MetricsData | None = self._reader.get_metrics_data()
        return data

    def points(self) -> list[Point]:
        data = self.metrics()
        return [
            Point(metric.name, dict(point.attributes or {}), _value(point))
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            for point in metric.data.data_points
            if isinstance(point, NumberDataPoint | HistogramDataPoint)
        ]


@contextmanager
def sdk_variables_hidden() -> Iterator[None]:
    """Hide the OpenTelemetry SDK's variables within the block.

    The SDK reads its variables as its objects are made, and no argument overrides OTEL_SDK_DISABLED.
    """
    names = [name for name in os.environ if name.startswith("OTEL_") and not name.startswith("OTEL_PRUNE_")]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _evaluation(span: ReadableSpan) -> Evaluation:
    decision, kind = _DECISIONS[span.name]
    attributes = span.attributes or {}
    fields: dict[str, Any] = {"decision": decision}
    for attribute in kind.attributes:
        if attribute.name in attributes:
            fields[attribute.field or attribute.name] = attributes[attribute.name]
    return Evaluation(**fields)


def _value(point: NumberDataPoint | HistogramDataPoint) -> float:
    return point.value if isinstance(point, NumberDataPoint) else point.sum
