"""Reads spans from each kind of export: OTLP and Tempo, the SDK's console, Jaeger and Langfuse."""

from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_snake

from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.replay.records import unquoted
from otel_prune.tools.replay.transcripts.fields import (
    as_count,
    as_object,
    as_objects,
    as_text,
    as_time,
    first_of,
)
from otel_prune.tools.replay.transcripts.span import CHOICE, EVENTS, REPLIES, Span, message_in

# The APIs of Tempo, Jaeger, Phoenix and Langfuse put one more object around what they export.
_WRAPPERS = ("trace", "result", "data")
# Tempo calls resource spans "batches".
_RESOURCES = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs")
_FAILED = (2, "2", "STATUS_CODE_ERROR", "ERROR")
# Protobuf's JSON may spell a field either way, and so do Langfuse's exports.
_SPELLINGS = {
    name: (name, to_snake(name))
    for name in (
        *("traceId", "spanId", "parentSpanId", "logRecords", "eventName"),
        *("startTimeUnixNano", "endTimeUnixNano", "timeUnixNano", "observedTimeUnixNano"),
        *("droppedAttributesCount", "droppedEventsCount"),
        *("parentObservationId", "startTime", "endTime", "sessionId", "usageDetails", "providedModelName"),
    )
}


def spans_in(line: int, value: object) -> Iterator[Span]:
    """The spans of an export, or none if this is no export."""
    record = as_object(value)
    held = first_of(record, _WRAPPERS)
    # Langfuse's download lists the observations twice, and with their input only the second time.
    for holder in (*as_objects(held), as_object(held), record):
        yield from _otlp_spans(line, holder)
        yield from (_jaeger_span(line, span) for span in as_objects(holder.get("spans")) if "spanID" in span)
        for each in (holder, *as_objects(holder.get("observations"))):
            if "span_id" in as_object(each.get("context")) and "attributes" in each:
                yield _printed_span(line, each)
            elif "type" in each and "id" in each and _field(each, "traceId"):
                yield _observation(line, each, holder)


def _otlp_spans(line: int, export: Json) -> Iterator[Span]:
    for resource in as_objects(first_of(export, _RESOURCES)):
        for scope in as_objects(first_of(resource, _SCOPES)):
            library = _text(as_object(first_of(scope, ("scope", "instrumentationLibrary"))).get("name"))
            yield from (_otlp_span(line, span, library) for span in as_objects(scope.get("spans")))
            yield from (_logged(line, log, library) for log in as_objects(_field(scope, "logRecords")))


def _otlp_span(line: int, span: Json, library: str) -> Span:
    return Span(
        line,
        _text(span.get("name")),
        _text(_field(span, "traceId")),
        _text(_field(span, "spanId")),
        _text(_field(span, "parentSpanId")),
        _seconds(_field(span, "startTimeUnixNano")),
        _seconds(_field(span, "endTimeUnixNano")),
        _pairs(span.get("attributes")),
        as_object(span.get("status")).get("code") in _FAILED,
        library,
        as_count(_field(span, "droppedAttributesCount")) + as_count(_field(span, "droppedEventsCount")),
    ).condense(
        [
            (_text(event.get("name")), _pairs(event.get("attributes")))
            for event in as_objects(span.get("events"))
        ]
    )


def _logged(line: int, log: Json, library: str) -> Span:
    at = _seconds(_field(log, "timeUnixNano")) or _seconds(_field(log, "observedTimeUnixNano"))
    trace, parent = _text(_field(log, "traceId")), _text(_field(log, "spanId"))
    attributes = _pairs(log.get("attributes"))
    name = _text(_field(log, "eventName") or attributes.get("event.name"))
    span = Span(line, name, trace, "", parent, at, at, attributes, library=library).condense()
    body = as_object(_plain(log.get("body")))
    if message := message_in((name, body)):
        span.attributes, span.is_inference = {EVENTS: [message]}, False
    elif name == CHOICE:
        span.attributes, span.is_inference = {REPLIES: [body]}, False
    return span


def _printed_span(line: int, span: Json) -> Span:
    """As the SDK's console exporter prints one, and as Phoenix's API gives it."""
    events = as_objects(span.get("events"))
    return Span(
        line,
        _text(span.get("name")),
        _text(span["context"].get("trace_id")),
        _text(span["context"].get("span_id")),
        _text(span.get("parent_id")),
        as_time(span.get("start_time")) or 0.0,
        as_time(span.get("end_time")) or 0.0,
        as_object(span["attributes"]),
        (as_object(span.get("status")) or span).get("status_code") in _FAILED,
    ).condense([(_text(event.get("name")), as_object(event.get("attributes"))) for event in events])


def _jaeger_span(line: int, span: Json) -> Span:
    tags = _pairs(span.get("tags"))
    logs = [_pairs(log.get("fields")) for log in as_objects(span.get("logs"))]
    parents = (each.get("spanID") for each in as_objects(span.get("references")))
    start = _seconds(span.get("startTime"), 1e6)
    return Span(
        line,
        _text(span.get("operationName")),
        _text(span.get("traceID")),
        _text(span.get("spanID")),
        _text(next(parents, None)),
        start,
        start + _seconds(span.get("duration"), 1e6),
        tags,
        tags.get("error") in (True, "true") or tags.get("otel.status_code") in _FAILED,
        _text(first_of(tags, ("otel.scope.name", "otel.library.name"))),
        as_count(tags.get("otel.dropped_attributes_count")),
    ).condense([(_text(fields.get("event")), fields) for fields in logs])


def _observation(line: int, observation: Json, trace: Json) -> Span:
    """One of Langfuse's, with the attributes that its SDK would have sent for it."""
    metadata = as_object(unquoted(observation.get("metadata")))
    attributes = {
        "langfuse.observation.type": observation.get("type"),
        "langfuse.observation.input": observation.get("input"),
        "langfuse.observation.output": observation.get("output"),
        "langfuse.observation.model.name": observation.get("model")
        or _field(observation, "providedModelName"),
        "langfuse.observation.usage_details": _field(observation, "usageDetails") or observation.get("usage"),
        "session.id": _field(observation, "sessionId") or _field(trace, "sessionId"),
    }
    return Span(
        line,
        _text(observation.get("name")),
        _text(_field(observation, "traceId")),
        _text(observation.get("id")),
        _text(_field(observation, "parentObservationId")),
        as_time(_field(observation, "startTime")) or 0.0,
        as_time(_field(observation, "endTime")) or 0.0,
        attributes,
        observation.get("level") == "ERROR",
        _text(as_object(metadata.get("scope")).get("name")),
    ).condense()


def _field(holder: Json, name: str) -> Any:
    return first_of(holder, _SPELLINGS[name])


def _text(value: object) -> str:
    return as_text(value) or ""


def _seconds(ticks: Any, per_second: float = 1e9) -> float:
    try:
        return as_time(float(ticks) / per_second) or 0.0
    except (TypeError, ValueError, OverflowError):
        return 0.0


def _pairs(pairs: object) -> Json:
    """A list of keys and values as a plain object."""
    return {str(pair.get("key")): _plain(pair.get("value")) for pair in as_objects(pairs)}


def _plain(value: object) -> Any:
    """OTLP's `AnyValue` as plain JSON, which Jaeger's values already are. OTLP's integers stay text."""
    if not isinstance(value, dict):
        return value
    for kind, held in value.items():
        if kind in ("kvlistValue", "kvlist_value"):
            return _pairs(as_object(held).get("values"))
        if kind in ("arrayValue", "array_value"):
            return [_plain(item) for item in as_objects(as_object(held).get("values"))]
        if held is not None:
            return held
    return None
