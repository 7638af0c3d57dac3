"""OTLP messages, read into the few things that are shown. Other libraries' telemetry is passed over."""

import json
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from google.protobuf import json_format, message  # type: ignore[import-untyped, unused-ignore]
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2

from otel_prune.base.reports import TASK_GROUPS
from otel_prune.telemetry import catalogue
from otel_prune.tools.watch.body import RefusalError

PROTOBUF, JSON = "application/x-protobuf", "application/json"
MAX_TEXT = 128

_INSTRUMENTS = {instrument.name: instrument for instrument in catalogue.INSTRUMENTS}
_DECISIONS = {catalogue.FIRE_SPAN.name: "fire", catalogue.SKIP_SPAN.name: "skip"}
_KINDS = {"counter": ("sum",), "histogram": ("histogram", "exponential_histogram")}
_TOO_LARGE = 2.0**64  # for a real amount, and small enough that no sum of them overflows

_Request = TypeVar("_Request", bound=message.Message)


class TaskCall(NamedTuple):
    """What a call's span says of its named task, in a holdout."""

    name: int  # a hash
    group: int
    starts_task: bool


class ReceivedDecision(NamedTuple):
    time: int  # in nanoseconds
    decision: str
    reason: str
    mode: str
    agent: str
    model: str
    candidate_count: int | None
    estimated_savings: int | None
    omitted_tokens: int | None
    task: TaskCall | None


class Point(NamedTuple):
    series: int  # a hash of its worker, its instrument and all its labels
    instrument: catalogue.Instrument
    labels: dict[str, str]
    is_delta: bool
    start: int
    end: int
    # A counter's value. Or a histogram's count, its sum, and its buckets if they are the catalogue's.
    amounts: tuple[float, ...]


def read_decisions(body: bytes, content_type: str) -> Iterator[ReceivedDecision]:
    request = _parse(ExportTraceServiceRequest(), body, content_type, "traces")
    for resource in request.resource_spans:
        for scope in resource.scope_spans:
            for span in scope.spans:
                if span.name in _DECISIONS:
                    yield _decision(span.end_time_unix_nano, _DECISIONS[span.name], _values(span.attributes))


def read_points(body: bytes, content_type: str) -> Iterator[Point]:
    request = _parse(ExportMetricsServiceRequest(), body, content_type, "metrics")
    for resource in request.resource_metrics:
        worker = _identity(resource.resource.attributes)
        for scope in resource.scope_metrics:
            for metric in scope.metrics:
                instrument, kind = _INSTRUMENTS.get(metric.name), metric.WhichOneof("data")
                if instrument and kind and kind in _KINDS[instrument.kind]:
                    yield from _points(worker, instrument, getattr(metric, kind))


def _parse(request: _Request, body: bytes, content_type: str, signal: str) -> _Request:
    try:
        if content_type == PROTOBUF:
            request.ParseFromString(body)
        else:
            # OTLP writes ids in hex, which this reads as base64. No id is used.
            json_format.ParseDict({**json.loads(body)}, request, ignore_unknown_fields=True)
    except Exception:  # ParseDict lets many kinds of error through
        form = "protobuf" if content_type == PROTOBUF else "JSON"
        raise RefusalError(HTTPStatus.BAD_REQUEST, f"the body is not OTLP {signal} in {form}") from None
    return request


def _decision(time: int, decision: str, values: dict[str, object]) -> ReceivedDecision:
    def text(name: str, default: str = catalogue.UNKNOWN) -> str:
        return str(values.get(name) or default)[:MAX_TEXT]

    def number(name: str) -> int | None:
        return value if type(value := values.get(name)) is int else None

    names = (text("reason", ""), text("mode"), text("gen_ai.agent.name"), text("gen_ai.request.model"))
    numbers = (number("candidate_count"), number("estimated_savings"), number("omitted_tokens"))
    name, group, task = values.get("gen_ai.conversation.id"), number("task_group"), None
    if name is not None and group is not None:
        task = TaskCall(hash(name), group % TASK_GROUPS, values.get("starts_task") is True)
    return ReceivedDecision(time, decision, *names, *numbers, task)


def _points(worker: int, instrument: catalogue.Instrument, data: Any) -> Iterator[Point]:
    is_delta = data.aggregation_temporality == metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
    for point in data.data_points:
        if point.flags & metrics_pb2.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK:
            continue
        amounts = _amounts(instrument, point)
        if not all(0 <= amount < _TOO_LARGE for amount in amounts):
            reason = f"{instrument.name} has a value that is negative, too large or not a number"
            raise RefusalError(HTTPStatus.BAD_REQUEST, reason)
        series = hash((worker, instrument.name, len(amounts), _identity(point.attributes)))
        labels = {name: str(value)[:MAX_TEXT] for name, value in _values(point.attributes).items()}
        yield Point(
            series, instrument, labels, is_delta, point.start_time_unix_nano, point.time_unix_nano, amounts
        )


def _amounts(instrument: catalogue.Instrument, point: Any) -> tuple[float, ...]:
    if instrument.kind == "counter":
        return (point.as_int or point.as_double,)
    has_our_buckets = (
        isinstance(point, metrics_pb2.HistogramDataPoint)
        and tuple(point.explicit_bounds) == instrument.buckets
        and len(point.bucket_counts) == len(instrument.buckets) + 1
    )
    return (point.count, point.sum, *(point.bucket_counts if has_our_buckets else ()))


def _values(attributes: Iterable[KeyValue]) -> dict[str, object]:
    return {
        each.key: getattr(each.value, kind)
        for each in attributes
        if (kind := each.value.WhichOneof("value")) in ("string_value", "int_value", "bool_value")
    }


def _identity(attributes: Iterable[KeyValue]) -> int:
    return hash(frozenset(each.SerializeToString() for each in attributes))
