"""Working out the side of a call's bill that was not sent, and how much of the difference is claimed."""

from dataclasses import dataclass, replace

from otel_prune.billing import cache
from otel_prune.billing.baseline import after_compactions, after_own_clearing
from otel_prune.billing.bill import Bill, Side, bill_of, compared, with_difference
from otel_prune.billing.request import Request
from otel_prune.providers.usage import Usage
from otel_prune.records.conversation import Conversation
from otel_prune.records.ledger import DEFAULT_RATE


@dataclass(slots=True)
class CallComparison:
    """One answered request, after its usage has been entered in the ledger."""

    conversation: Conversation
    request: Request
    usage: Usage
    cached: cache.Cached
    size: int  # of the prompt as the model first read it
    omitted: int  # the tokens that we left out, or in shadow mode would have
    cleared_by_worker: int  # the tokens that the worker's own edit took from this request
    assumes_cache: bool

    def bill_active(self, *, is_overtaken: bool) -> Bill:
        """Price a pruned request against its modelled baseline, and learn how the cache behaves."""
        conversation, request, cached = self.conversation, self.request, self.cached
        baseline, kind = request.baseline, request.tariff.cache
        first = self._first_pass(self._pruned_read())
        is_exact = request.server_uses and request.cleared_by_others is None
        edited = self.omitted != cached.omitted if is_exact else request.cleared != cached.cleared
        # Where we cannot tell who caused a miss, it is charged to pruning.
        is_unlike_others = request.may_differ_from_others and not cache.hit_last_request(first, cached)
        may_be_edited = edited or is_unlike_others or is_overtaken or self.cleared_by_worker > 0
        cache.learn_from_usage(
            conversation, first, cached, kind, edited=may_be_edited, expected=self._surviving_read
        )
        is_in_use = conversation.status.cache_trust > 0 and not cached.expired
        if is_in_use and edited and request.cleared > cached.cleared and not self.cleared_by_worker:
            cache.learn_from_fire(conversation, first, self._surviving_read)
        if self.cleared_by_worker and not self.omitted:
            return self._bill(first)

        size, read = self.size + self.cleared_by_worker + self.omitted, first.cache_read
        if may_be_edited and is_in_use and self._is_long_enough(cached.whole):
            read = max(read, min(cached.whole, size))
        elif cache.hit_history(first, cached):
            read += self.omitted
        elif is_in_use and self._is_long_enough(cached.whole) and not self._is_long_enough(cached.pruned):
            read = min(cached.whole, size)  # pruning has made the prompt too short to cache
        other = Side(size, read)
        if self.omitted:
            other = after_own_clearing(other, baseline, conversation, cached, kind)
        is_unsure = self.cleared_by_worker > 0 or (
            baseline.clearing is not None and not baseline.clearing.is_modelled and other.size != size
        )
        past_limit = self.omitted > 0 and other.size > baseline.limit.tokens
        if past_limit and baseline.limit.is_known and self.size <= baseline.limit.tokens:
            other = after_compactions(other, baseline.limit.tokens, conversation, cached)
        bill = compared(self._bill(first), first, other, request.tariff, is_pruned=True)
        bill = bill._replace(omitted=max(0, other.size - self.size), past_limit=past_limit)
        return self._withhold_saving(bill) if past_limit or is_unsure else bill

    def bill_shadow(self) -> Bill:
        """Price a request that went out whole against the modelled pruned one."""
        request, cached, edit = self.request, self.cached, self.request.baseline.clearing
        first = self._first_pass(cached.opening if self.cleared_by_worker else cached.whole)
        cache.learn_from_usage(
            self.conversation,
            first,
            cached,
            request.tariff.cache,
            edited=self.cleared_by_worker > 0,
            expected=0,
        )
        size, read = self.size + self.cleared_by_worker - self.omitted, first.cache_read
        if self.cleared_by_worker:
            if not (edit and edit.leaves_alone(size)):  # it would clear the pruned request too
                return self._bill(first)
            read = self._pruned_read() if first.cache_read or first.cache_write else 0
        elif request.cleared > cached.cleared:
            read = min(read, self._surviving_read)
        elif read > cached.opening and self.omitted:
            read = max(cached.opening, read - self.omitted)
            read = read if self._is_long_enough(read) else 0
        past_limit = self.omitted > 0 and self.size > request.baseline.limit.tokens
        bill = compared(self._bill(first), first, Side(size, read), request.tariff, is_pruned=False)
        bill = bill._replace(omitted=max(0, self.size - size), past_limit=past_limit)
        return self._withhold_saving(bill) if past_limit else bill

    @property
    def _surviving_read(self) -> int:
        """What the documented cache gives a pruned request that clears more than the one before."""
        conversation, request, place = self.conversation, self.request, self.request.surviving_place
        read = cache.expected_read(conversation, self.cached, place, request.tariff)
        if not (read and place and conversation.status.has_missed_calls):
            return read
        # Tokens that no message explains may be the reasoning of the replies that follow the edit.
        unexplained = max(0, conversation.ledger.base - round(request.outer_size * DEFAULT_RATE))
        later_output = self.usage.output * conversation.ledger.turns(place, request.length)
        return max(0, read - min(unexplained, later_output))

    def _pruned_read(self) -> int:
        """What the documented cache gives the pruned request."""
        if self.cached.expired:
            return 0
        return self.cached.pruned if self.request.cleared == self.cached.cleared else self._surviving_read

    def _is_long_enough(self, tokens: int) -> bool:
        """Whether the provider caches a prefix of this size."""
        tariff = self.request.tariff
        return tariff.is_self_hosted or tokens >= tariff.cache.shortest_entry

    def _first_pass(self, documented_read: int) -> Usage:
        """The usage of the prompt as it was sent: as reported, or else under the documented cache."""
        usage, tariff = self.usage, self.request.tariff
        if not self.assumes_cache and (usage.first_pass or usage.sent == usage.billed):
            return usage.first_pass or usage
        read = 0 if self.cached.expired else min(documented_read, self.size)
        if not self.assumes_cache:
            read = min(read, usage.cache_read)
        elif not self._is_long_enough(read):
            read = 0
        writes = tariff.write > 1 and self._is_long_enough(self.size)
        write = self.size - read if usage.cache_write or (self.assumes_cache and writes) else 0
        return replace(
            usage,
            context=self.size,
            sent=self.size,
            uncached=self.size - read - write,
            cache_read=read,
            cache_write=write,
            long_cache_write=write * usage.long_cache_write // (usage.cache_write or 1),
        )

    def _bill(self, first_pass: Usage) -> Bill:
        """The bill with both sides as sent."""
        usage = self.usage
        if self.assumes_cache:  # later passes would have read the first from the cache
            later = max(0, usage.billed - first_pass.billed)
            usage = replace(first_pass, cache_read=first_pass.cache_read + later)
        bill = bill_of(usage, self.size, self.request.tariff)
        return bill._replace(usage=self.usage, assumes_cache=self.assumes_cache)

    def _withhold_saving(self, bill: Bill) -> Bill:
        """Take the saving off a bill. A loss stays once it outweighs the savings that were not claimed."""
        loss = self.conversation.withhold_saving(bill.unpruned_units - bill.pruned_units)
        is_pruned = self.conversation.mode == "active"
        units = -loss if is_pruned else loss
        dollars = self.request.tariff.usd(units, self.size) or 0.0
        return with_difference(bill, units, dollars, is_pruned=is_pruned)._replace(omitted=0)
