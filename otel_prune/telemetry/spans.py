"""The attributes of each span."""

from collections.abc import Iterable

from opentelemetry.util.types import AttributeValue

from otel_prune.base.reports import Evaluation, Outcome
from otel_prune.telemetry import catalogue
from otel_prune.telemetry.labels import encodable, shortened

_Attributes = dict[str, AttributeValue]


def evaluation_attributes(evaluation: Evaluation, span: catalogue.Span) -> _Attributes:
    attributes = _fields(evaluation, span.attributes) | _compacted(evaluation)
    for rare in ("missed_calls", "starts_task"):
        if not attributes[rare]:
            del attributes[rare]
    if span is catalogue.FIRE_SPAN and (cleared := evaluation.cleared_calls[-catalogue.MAX_CLEARED_CALLS :]):
        attributes[catalogue.CLEARED_CALL_IDS.name] = [shortened(call.call_id) for call in cleared]
        attributes[catalogue.CLEARED_TOOLS.name] = [shortened(call.tool) for call in cleared]
    return attributes


def outcome_attributes(outcome: Outcome) -> _Attributes:
    context = _fields(outcome.evaluation, catalogue.POST_REQUEST_CONTEXT) | _compacted(outcome.evaluation)
    usage = _fields(outcome, catalogue.POST_REQUEST_USAGE)
    if not outcome.prompt_tokens:  # unknown
        del usage["prompt_tokens"]
    if miss := outcome.cache_miss:
        figures = ((each.name, getattr(miss, each.field)) for each in catalogue.CACHE_MISS)
        usage |= {name: value for name, value in figures if value is not None}
    return usage | context


def _compacted(evaluation: Evaluation) -> _Attributes:
    """The attribute for a request that lacks results. Shadow and held-out ones go out whole."""
    has_cleared = evaluation.decision == "fire" or evaluation.omitted_tokens > 0
    return {catalogue.COMPACTED.name: True} if has_cleared and evaluation.mode == "active" else {}


def _fields(report: Evaluation | Outcome, wanted: Iterable[catalogue.Attribute]) -> _Attributes:
    values = vars(report)
    return {
        name: encodable(value) if type(value) is str else value
        for name, _, _, field in wanted
        if (value := values[field or name]) is not None
    }
