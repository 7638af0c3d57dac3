"""The cache model's answers for one call, from the usage that its conversation has shown."""

import zlib

from otel_prune.billing import cache
from otel_prune.core.markers import RequestMarkers
from otel_prune.core.policies import Chance, Prices
from otel_prune.providers.prices import Tariff
from otel_prune.records.conversation import Conversation


class CacheView:
    """What a conversation has in one model's cache just before a call."""

    def __init__(
        self,
        conversation: Conversation,
        model: str | None,
        tariff: Tariff,
        markers: RequestMarkers,
        now: float,
    ) -> None:
        self._conversation = conversation
        self.model = zlib.crc32(ascii(model).encode())
        self.tariff, self.markers, self.now = tariff, markers, now
        previous = cache.previous_request(conversation, self.model, conversation.status.seen)
        self.cached = cache.left_by(previous, conversation, tariff.cache, now)

    def surviving_place(self, rows: range) -> int | None:
        """How many messages a request still reads from the cache if it is the first to clear these rows."""
        conversation, markers, kind = self._conversation, self.markers, self.tariff.cache
        if not rows or rows.stop > len(conversation.results.indexes):
            return None
        has_opening = conversation.status.has_missed_calls or cache.has_opening(
            conversation, kind, self.now, on_server=markers.on_server
        )
        return cache.surviving_place(
            conversation,
            rows,
            conversation.length,
            markers,
            kind,
            workers=markers.workers,
            has_opening=has_opening,
        )

    def chance(self, candidates: int, savings: int, carried: float) -> Chance | None:
        """The figures that a policy weighs for this fire.

        None if a fire would rewrite nothing, because no cache is in use or it has expired.
        """
        conversation, cached = self._conversation, self.cached
        ledger, status, cleared = conversation.ledger, conversation.status, conversation.cleared
        if cached.expired or not status.cache_trust:
            return None
        place = self.surviving_place(range(cached.cleared, cleared + candidates))
        expected = cache.expected_read(conversation, cached, place, self.tariff)
        first, last = (conversation.results.indexes[row] for row in (cleared, cleared + candidates - 1))
        requests, whole = ledger.requests, ledger.tokens_before(conversation.length)
        return Chance(
            prices=Prices.of(self.tariff, is_long_lived=status.long_cache),
            is_first=not cleared,
            savings=savings,
            carried=carried,
            between=ledger.tokens_before(last + 1) - ledger.tokens_before(first) - savings,
            rewritten=cached.pruned - savings - cache.surviving(conversation, cached, expected),
            prompt=ledger.base + whole - conversation.omitted,
            calls=len(requests.lengths),
            growth=(whole - ledger.tokens[requests.lengths[0]]) / len(requests.lengths),
            written=ledger.base + ledger.tokens[-1],
            sent=lambda: sum(requests.bases) + sum(map(ledger.tokens.__getitem__, requests.lengths)),
        )
