"""The `anthropic` SDK, with its Bedrock, Vertex and Foundry clients."""

from collections.abc import Mapping
from typing import Any

from otel_prune.calls.call import Report
from otel_prune.clients.dialect import Body, Dialect, LlmRequest, add_labels
from otel_prune.clients.model_facts import with_claudes_rules
from otel_prune.formats.anthropic import ANTHROPIC as ANTHROPIC_FORM
from otel_prune.formats.content import fields
from otel_prune.providers import claude
from otel_prune.providers.caches import outer_markers
from otel_prune.providers.names import model_names, standard_provider
from otel_prune.providers.refusals import failure_in
from otel_prune.providers.usage import HOSTED_TOOL_RAN, read_usage
from otel_prune.records.request import CallInfo

_PROMPT_PARTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def _target(client: object, path: str, body: Body) -> LlmRequest:
    call = CallInfo(
        body.get("model"),
        standard_provider("anthropic", client),
        system=body.get("system"),
        tools=body.get("tools"),
        form=ANTHROPIC_FORM,
        can_clear_on_server=claude.accepts_edit(body.get("context_management")),
        context_management=body.get("context_management"),
        fallbacks=model_names(body.get("fallbacks")),
        markers=outer_markers(body.get),
    )
    if body.get("thread"):
        call = call._replace(unprunable="server_side_history")
    return LlmRequest("messages", body.get("messages"), with_claudes_rules(call, body.get))


def _read_event(event: object, report: Report) -> None:
    named = fields(event)
    source = fields(named.get("message")) or named
    report.failure = failure_in(named)
    add_labels(named.get("delta") or source, report)
    report.context_management = source.get("context_management") or report.context_management
    report.is_final |= bool(fields(named.get("delta")).get("stop_reason"))
    if figures := fields(source.get("usage")):
        report.usage = _added_to(fields(report.usage), figures)


def _added_to(known: Mapping[str, Any], figures: Mapping[str, Any]) -> dict[str, Any]:
    """The usage so far. Figures are cumulative, but an event may leave out unchanged ones, or give 0.

    A 0 is meant if its tokens have moved to another part of the prompt, which the prompt's size shows.
    """
    filled = {**known, **{name: value for name, value in figures.items() if value or name not in known}}
    restated = {**filled, **{name: 0 for name in _PROMPT_PARTS if figures.get(name) == 0}}
    before = _billed(known)
    usage = min(filled, restated, key=lambda reading: abs(_billed(reading) - before))
    has_grown = 0 < before < _billed(usage)  # by another pass over the prompt
    return {**usage, HOSTED_TOOL_RAN: True} if has_grown else usage


def _billed(figures: Mapping[str, Any]) -> int:
    return usage.billed if (usage := read_usage(figures)) else 0


ANTHROPIC = Dialect("anthropic", ("/v1/messages",), _target, _read_event, reads_iterators_late=True)
