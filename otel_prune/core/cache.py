"""The cache model: what a conversation has in its provider's prompt cache, and what a fire leaves of it.

The decider and the bill both ask here. Amounts are in tokens, and a place is a number of messages.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from otel_prune.core.markers import RequestMarkers, edge
from otel_prune.providers.prices import Tariff
from otel_prune.providers.usage import Usage
from otel_prune.records.conversation import Conversation
from otel_prune.records.endpoint import Endpoint
from otel_prune.records.ledger import LastRequest, Ledger


class Cached(NamedTuple):
    """What the previous request to a model left in its cache."""

    whole: int = 0  # that request without pruning
    pruned: int = 0  # and with it
    opening: int = 0  # the part before any tool result
    expired: bool = True  # or lost to new instructions or tools
    cleared: int = 0  # the results that it left out
    omitted: int = 0  # and their tokens
    length: int = 0

    def was_hit(self, usage: Usage) -> bool:
        """Whether a request read its history from the cache, and not just its opening."""
        return usage.cache_read > (self.opening + self.pruned) / 2 and self.pruned > self.opening


def previous_request(ledger: Ledger, model: int, seen: int) -> LastRequest | None:
    """The last request to this model, before one whose first `seen` messages have been answered."""
    if not ledger.last_requests:
        return None
    last = latest = ledger.last_requests[0]
    if latest.model != model:  # a new one is as the last, but long expired
        last = next((other for other in ledger.last_requests if other.model == model), latest._replace(at=0))
    if not (measured := bisect_right(ledger.requests.lengths, last.length)):
        return None
    length = ledger.requests.lengths[measured - 1]
    if last is latest:  # requests without usage were cached too
        length = max(length, seen)
    return LastRequest(model, length, last.cleared, last.omitted, last.at)


def left_by(previous: LastRequest, ledger: Ledger, *, expired: bool, was_missed: bool) -> Cached:
    """A request that we missed is sized back from the latest, since no older one of ours says as much."""

    def prompt(length: int) -> int:
        return (
            max(0, ledger.base + ledger.tokens_before(length)) if was_missed else ledger.prompt_up_to(length)
        )

    history = ledger.history
    whole = prompt(min(previous.length, history.length))
    pruned = max(0, whole - previous.omitted)
    first_result = history.results.indexes[0] if history.results.indexes else previous.length
    opening = min(prompt(min(first_result, ledger.requests.lengths[0])), pruned)
    return Cached(whole, pruned, opening, expired, previous.cleared, previous.omitted, previous.length)


def is_long_lived(endpoint: Endpoint, markers: RequestMarkers) -> bool:
    """Whether a request's entries are of the dearer kind: by its markers, or else as usage last showed."""
    return endpoint.writes_long if markers.is_long_lived is None else markers.is_long_lived


def has_expired(used_at: float, endpoint: Endpoint, markers: RequestMarkers, now: float) -> bool:
    idle, kind = now - used_at, markers.cache
    return idle > kind.lifetime and (idle > kind.long_lifetime or not is_long_lived(endpoint, markers))


def has_opening(conversation: Conversation, endpoint: Endpoint, markers: RequestMarkers, now: float) -> bool:
    """Whether a request that ended before the first result has left an entry that is still there."""
    ledger = conversation.ledger
    if conversation.fires.is_scheduled:  # other workers saw the start
        return True
    if not (ledger.requests.lengths and conversation.history.results.indexes):
        return False
    if edge(conversation, 0, on_server=markers.on_server) < ledger.requests.lengths[0]:
        return False
    # On Claude, reading a longer prefix keeps a shorter entry alive. OpenAI does not say.
    return not (markers.cache.has_breakpoints and has_expired(ledger.opened_at, endpoint, markers, now))


def surviving_place(
    conversation: Conversation,
    rows: range,
    length: int,
    markers: RequestMarkers,
    worker_markers: Sequence[int],
    *,
    has_opening: bool,
) -> int | None:
    """By the provider's docs: how many messages still hit once these rows are cleared too. None for no hit.

    `length` is that request's.
    """
    indexes, totals = conversation.history.results.indexes, conversation.fires.totals
    first = indexes[rows.start]
    if markers.cache.matches_prefix:
        return first
    earlier = bisect_right(totals, rows.start)
    lookouts = (indexes[rows.stop - 1] + 2, length) if markers.slots else (length,)
    # A request marks the last two edges, if it has the slots.
    marks_last = markers.slots > 1 and len(totals) <= earlier + 1

    def is_found(entry: int, *, is_marked: bool) -> bool:
        return entry <= first and (is_marked or any(markers.reaches(marker, entry) for marker in lookouts))

    found = [place for place in worker_markers if place <= first]
    if earlier and markers.slots:
        ours = markers.place(edge(conversation, earlier, on_server=markers.on_server))
        if is_found(ours, is_marked=marks_last) and ours:
            return max([ours, *found])
    opening = edge(conversation, 0, on_server=markers.on_server)
    if has_opening and is_found(opening, is_marked=marks_last and not earlier):
        found.append(opening)
    return max(found, default=None)


def expected_read(ledger: Ledger, cached: Cached, place: int | None, tariff: Tariff) -> int:
    """The tokens that a request reads if it finds an entry for this many messages."""
    if place is None or cached.expired:
        return 0
    rows = ledger.history.rows_before(place)
    omitted = cached.omitted if rows >= cached.cleared else ledger.savings(0, rows)
    tokens = max(0, min(ledger.prompt_up_to(place) - omitted, cached.pruned))
    if tariff.cache.matches_prefix:
        tokens = max(cached.opening, tokens)
    return tokens if tariff.caches(tokens) else 0
