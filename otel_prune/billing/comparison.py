"""Pricing an answered call: the side that was not sent, and how much of the difference is claimed."""

from dataclasses import replace

from otel_prune.billing.baseline import (
    Limit,
    after_compactions,
    after_own_clearing,
    limit_of,
    without_refetches,
)
from otel_prune.billing.bill import Bill, Side, bill_of, excess_of
from otel_prune.billing.misses import cache_miss, long_cache
from otel_prune.core.plan import Plan
from otel_prune.core.recording import Answer
from otel_prune.providers.own_edits import own_clearing
from otel_prune.records.conversation import Conversation


def price(plan: Plan, answer: Answer, conversation: Conversation, context_limit: int | None) -> Bill:
    """The bill of a call whose usage has been recorded."""
    usage, first = answer.usage, answer.first_pass
    if answer.assumes_cache:  # later passes would have read the first from the cache
        usage = replace(first, cache_read=first.cache_read + max(0, usage.billed - first.billed))
    bill = bill_of(usage, answer.size, answer.tariff)
    bill.usage, bill.assumes_cache = answer.usage, answer.assumes_cache
    limit = limit_of(context_limit, answer.tariff.window, plan.copy.request.info.context_management)
    model_other_side = _against_unpruned if conversation.mode == "active" else _against_pruned
    model_other_side(bill, plan, answer, conversation, limit)
    bill.cache_miss = cache_miss(plan, answer, conversation.ledger)
    bill.long_cache = long_cache(plan, answer, bill.cache_miss)
    return bill


def _against_unpruned(
    bill: Bill, plan: Plan, answer: Answer, conversation: Conversation, limit: Limit
) -> None:
    """Price a pruned request against the one that its worker would have sent."""
    cached, first, tariff, omitted = answer.cached, answer.first_pass, answer.tariff, answer.omitted
    ledger = conversation.ledger
    if answer.by_worker and not omitted:
        return
    if answer.is_in_doubt:  # a large saving or a large loss, so neither is claimed
        bill.omitted = omitted
        return
    size, read = answer.size + answer.by_worker + omitted, first.cache_read
    would_hit = answer.is_cached and tariff.caches(cached.whole)
    if answer.may_be_edited and would_hit:
        read = max(read, min(cached.whole, size))
    elif cached.was_hit(first):
        read += omitted
    elif would_hit and not tariff.caches(cached.pruned):  # pruning has made the prompt too short to cache
        read = min(cached.whole, size)
    other, is_unsure = Side(size, read), answer.by_worker > 0
    if omitted and (edit := own_clearing(plan.copy.request.info.context_management)):
        other = after_own_clearing(other, edit, plan, ledger, cached)
        is_unsure |= not edit.is_modelled and other.size != size
    past_limit = omitted > 0 and other.size > limit.tokens
    if past_limit and limit.is_known and answer.size <= limit.tokens:
        other = after_compactions(other, limit.tokens, ledger, cached)
    bill.omitted, bill.past_limit = max(0, other.size - answer.size), past_limit
    if ledger.history.repeats.rows:
        other = without_refetches(other, plan, ledger)
    bill.set_other_side(*excess_of(other, first, bill.usage.billed, tariff), is_pruned=True)
    if past_limit or is_unsure:
        _withhold_saving(bill, answer, conversation)
    # A worker that sent a larger prompt than that has shown that it does not compact there.
    elif limit.may_compact_at and answer.size <= limit.may_compact_at < other.size:
        other = after_compactions(other, limit.may_compact_at, ledger, cached)
        bill.compacted = bill.dearer_by(*excess_of(other, first, bill.usage.billed, tariff), is_pruned=True)


def _against_pruned(bill: Bill, plan: Plan, answer: Answer, conversation: Conversation, limit: Limit) -> None:
    """Price a request that went out whole against the pruned one."""
    cached, first, omitted = answer.cached, answer.first_pass, answer.omitted
    size, read = answer.size + answer.by_worker - omitted, first.cache_read
    if answer.by_worker:
        edit = own_clearing(plan.copy.request.info.context_management)
        if not (edit and edit.leaves_alone(size)):  # it would clear the pruned request too
            return
        read = cached.pruned if plan.cleared == cached.cleared else answer.surviving_read
        read = read if (first.cache_read or first.cache_write) and not cached.expired else 0
    elif plan.cleared > cached.cleared:
        read = min(read, answer.surviving_read)
    elif read > cached.opening and omitted:
        read = max(cached.opening, read - omitted)
        read = read if answer.tariff.caches(read) else 0
    bill.omitted, bill.past_limit = max(0, answer.size - size), omitted > 0 and answer.size > limit.tokens
    excess = excess_of(Side(size, read), first, bill.usage.billed, answer.tariff)
    bill.set_other_side(*excess, is_pruned=False)
    if bill.past_limit:
        _withhold_saving(bill, answer, conversation)


def _withhold_saving(bill: Bill, answer: Answer, conversation: Conversation) -> None:
    """Claim no saving. A loss stays once it outweighs the savings withheld so far."""
    balance = conversation.ledger.withheld + bill.unpruned_units - bill.pruned_units
    is_pruned, loss = conversation.mode == "active", max(0.0, -balance)
    units = -loss if is_pruned else loss
    bill.set_other_side(units, answer.tariff.usd(units, answer.size) or 0.0, is_pruned=is_pruned)
    bill.omitted, bill.withheld = 0, max(0.0, balance)
