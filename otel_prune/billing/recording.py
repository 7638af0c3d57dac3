"""Entering a call's usage in its conversation, and pricing it."""

from dataclasses import replace

from otel_prune.base.reports import UnusedTool
from otel_prune.billing import cache
from otel_prune.billing.bill import Bill, bill_of
from otel_prune.billing.comparison import CallComparison
from otel_prune.billing.overlap import remove_overlap
from otel_prune.billing.parts import prompt_parts
from otel_prune.billing.request import Request
from otel_prune.providers import server_clearing
from otel_prune.providers.prices import Tariff
from otel_prune.providers.server_clearing import Applied, Use
from otel_prune.providers.usage import Usage
from otel_prune.records.conversation import Conversation
from otel_prune.records.records import LastRequest
from otel_prune.records.steps import CAUTIOUS_RATE


def record_usage(
    request: Request, usage: Usage, applied: Applied, conversation: Conversation, *, with_parts: bool = False
) -> Bill:
    """Learn from a response's usage, and return its bill. `applied` is what the provider says it cleared."""
    if (tariff := request.tariff.on(usage.terms)) is not request.tariff:
        request = replace(request, tariff=tariff)
    is_active, uses = conversation.mode == "active", request.server_uses
    omitted, by_worker = (applied.tokens, 0) if uses else (request.omitted, applied.tokens)
    is_overtaken = request.length < conversation.ledger.measured
    expected = _whole_size(conversation, request) - by_worker - (omitted if is_active else 0)
    if not (request.is_direct or is_overtaken):
        usage = remove_overlap(conversation, usage, expected if conversation.ledger.measured else None)
    if request.may_hide_cache and not usage.reports_cache and _is_only_uncached(usage, expected, request):
        usage = replace(usage, context=0, sent=0)
    size = usage.sent or max(1, min(expected, usage.context) if usage.is_sum else expected)
    if conversation.status.has_missed_calls and usage.sent and not uses:
        omitted = min(omitted, _most_omitted(conversation, request, size + by_worker))
    if not is_active:
        omitted = min(omitted, size + by_worker - 1)
    if uses and applied.uses:
        status = conversation.status
        way, margin = server_clearing.corrected(
            uses, Use(status.uses_counted), status.keep_margin, applied.uses
        )
        conversation.set_server_count(way, margin)

    ours = cache.previous_request(conversation, request.model, request.seen)
    omitted = conversation.enter_usage(
        request.as_sent(omitted), usage, size + by_worker, request.preamble_size, by_server=uses is not None
    )
    previous = _previous(conversation, request, ours, omitted)
    cached = cache.left_by(previous, conversation, request.tariff.cache, request.at)
    if usage.reports_cache:
        conversation.note_cache_figures()
    assumes_cache = request.may_hide_cache and not conversation.status.reports_cache
    comparison = CallComparison(conversation, request, usage, cached, size, omitted, by_worker, assumes_cache)
    bill = comparison.bill_active(is_overtaken=is_overtaken) if is_active else comparison.bill_shadow()
    if not with_parts:
        return bill

    layout, cleared = request.layout, request.cleared if is_active and omitted else 0
    parts = prompt_parts(conversation, layout, request.length, cleared, size)
    unused = tuple(
        UnusedTool(tool, parts.tool_definitions * tool_size // max(tool_size, layout.tools_size))
        for tool, tool_size in layout.unused_tools
    )
    return bill._replace(prompt_parts=parts, unused_tools=unused)


def record_overflow(request: Request, prompt_tokens: int | None, conversation: Conversation) -> None:
    """Note that a request was too long, and learn from its size if the provider gave that."""
    conversation.note_overflow()
    # With clearing on the server, nothing says whether the size is from before or after it.
    if prompt_tokens and not request.server_uses:
        sent = request.as_sent(request.omitted)
        conversation.enter_refused_size(sent, prompt_tokens, request.outer_size, request.preamble_size)


def bill_unplanned(usage: Usage, tariff: Tariff) -> Bill:
    """The bill for a call that never reached the engine: the same in both scenarios."""
    return bill_of(usage, usage.context, tariff.on(usage.terms))


def _most_omitted(conversation: Conversation, request: Request, tokens: int) -> int:
    """The most tokens that a request can have left out.

    Results whose arrival we missed are taken to be no denser than the text that was sent.
    """
    cleared = sum(conversation.results.excess[: request.cleared])
    sent = conversation.ledger.sizes[min(request.length, conversation.length)] + request.outer_size
    return cleared * tokens // max(1, sent - cleared if conversation.mode == "active" else sent)


def _is_only_uncached(usage: Usage, expected: int, request: Request) -> bool:
    """Whether this is Anthropic's `input_tokens`, without the cache's figures that belong beside it."""
    cache_kind = request.tariff.cache
    return not (cache_kind.matches_prefix or cache_kind.has_breakpoints) and usage.context < expected / 4


def _previous(
    conversation: Conversation, request: Request, ours: LastRequest | None, omitted: int
) -> LastRequest | None:
    """The request before this one. `ours` is the last one that we had usage for."""
    if (cleared := request.cleared_by_others) is not None:  # it has kept the cache warm, for all we know
        then = (
            max(0, omitted - conversation.savings(cleared, max(cleared, request.cleared))) if cleared else 0
        )
        return LastRequest(request.model, request.seen, cleared, then, int(request.at))
    if ours and ours.length > request.length:  # a later request's usage came first
        return ours._replace(length=request.seen, cleared=request.cleared, omitted=request.omitted)
    return ours


def _whole_size(conversation: Conversation, request: Request) -> int:
    """The ledger's estimate of the request's tokens with nothing cleared."""
    ledger = conversation.ledger
    base = ledger.base if ledger.measured else round(request.outer_size * CAUTIOUS_RATE)
    return base + ledger.tokens_before(min(request.length, conversation.length))
