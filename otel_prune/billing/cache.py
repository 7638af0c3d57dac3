"""The cache model: what a conversation has in its provider's prompt cache, and what a fire leaves of it.

Shadow mode, replay, `payback` and the bill all ask here. Amounts are in tokens.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from otel_prune.formats.form import FROM_MODEL
from otel_prune.providers.caches import Cache
from otel_prune.providers.prices import Tariff
from otel_prune.providers.usage import Usage
from otel_prune.records.conversation import Conversation
from otel_prune.records.records import LastRequest

_MISSES_FORGIVEN = 3
# A fire that read less than this share of what we expected has missed. The rest allows for our estimates.
_HIT_SHARE = 0.7
_COARSEST_STEP = 1024  # a prefix cache hits in steps of up to this many tokens


class Markers(Protocol):
    """A request's cache markers. A place is the number of messages that an entry there would cover."""

    on_server: bool  # the provider does the clearing

    @property
    def slots(self) -> int:
        """How many of ours it can take."""

    def place(self, edge: int) -> int:
        """The last place up to this one that can bear a marker of ours."""

    def reaches(self, marker: int, entry: int) -> bool:
        """Whether the provider looks back as far as that entry."""


class Cached(NamedTuple):
    """What the previous request to a model left in its cache."""

    whole: int  # that request without pruning
    pruned: int  # and with it
    opening: int  # the part before any tool result
    expired: bool
    cleared: int  # the results that it left out
    omitted: int  # and their tokens
    length: int = 0  # its messages


NOTHING_CACHED = Cached(0, 0, 0, True, 0, 0)


def previous_request(conversation: Conversation, model: int, seen: int) -> LastRequest | None:
    """The last request to this model, before one whose first `seen` messages have been answered."""
    status, lengths = conversation.status, conversation.ledger.requests.lengths
    if not status.last_requests:
        return None
    last = latest = status.last_requests[0]
    if latest.model != model:  # a new one is as the last, but long expired
        last = next((other for other in status.last_requests if other.model == model), latest._replace(at=0))
    if not (measured := bisect_right(lengths, last.length)):
        return None
    length = lengths[measured - 1]
    if last is latest:  # requests without usage were cached too
        length = max(length, seen)
    if last.cleared > status.billed_cleared:  # since rewound
        return LastRequest(model, length, status.billed_cleared, status.billed_omitted, last.at)
    return LastRequest(model, length, last.cleared, last.omitted, last.at)


def left_by(previous: LastRequest | None, conversation: Conversation, cache: Cache, now: float) -> Cached:
    """What that request left in the cache, and whether it is still there."""
    requests, indexes = conversation.ledger.requests, conversation.results.indexes
    if previous is None or not requests.lengths:
        return NOTHING_CACHED
    whole = prompt_up_to(conversation, min(previous.length, conversation.length))
    pruned = max(0, whole - previous.omitted)
    opening_length = min(indexes[0] if indexes else previous.length, requests.lengths[0])
    opening = min(prompt_up_to(conversation, opening_length), pruned)
    expired = now - previous.at > _lifetime(conversation, cache)
    return Cached(whole, pruned, opening, expired, previous.cleared, previous.omitted, previous.length)


def edge(conversation: Conversation, fires: int, *, on_server: bool) -> int:
    """The messages that, after this many fires, no later fire will change."""
    indexes, traits = conversation.results.indexes, conversation.ledger.traits
    if not fires:  # where the request before the first result ended, and so left an entry
        end = conversation.tools.first_results[0] if on_server else indexes[0]
        while end and not traits[end - 1] & FROM_MODEL:
            end -= 1
        while end and traits[end - 1] & FROM_MODEL:
            end -= 1
        return end
    cleared, length = conversation.fires.cleared[fires - 1], conversation.fires.lengths[fires - 1]
    if on_server:  # it clears results that we would leave, so only the next reply is safe
        return min(indexes[cleared - 1] + 2, length)
    knew_the_next = cleared < len(indexes) and indexes[cleared] < length
    return indexes[cleared] if knew_the_next else indexes[cleared - 1] + 1


def surviving_place(
    conversation: Conversation,
    rows: range,
    length: int,
    markers: Markers,
    cache: Cache,
    *,
    workers: Sequence[int],
    has_opening: bool,
) -> int | None:
    """By the provider's docs: how many messages still hit once these rows are cleared too. None for no hit.

    `length` is that request's, `workers` are the places of its worker's markers, and `has_opening` is whether
    the entry that the conversation's first request left is still there.
    """
    indexes = conversation.results.indexes
    first = indexes[rows.start]
    if cache.matches_prefix:
        return first
    earlier = bisect_right(conversation.fires.cleared, rows.start)
    lookouts = (indexes[rows.stop - 1] + 2, length) if markers.slots else (length,)
    # A request marks the last two edges, if it has the slots.
    marks_last = markers.slots > 1 and len(conversation.fires.cleared) <= earlier + 1

    def is_found(entry: int, *, is_marked: bool) -> bool:
        return entry <= first and (is_marked or any(markers.reaches(marker, entry) for marker in lookouts))

    found = [place for place in workers if place <= first]
    if earlier and markers.slots:
        ours = markers.place(edge(conversation, earlier, on_server=markers.on_server))
        if is_found(ours, is_marked=marks_last) and ours:
            return max([ours, *found])
    opening = edge(conversation, 0, on_server=markers.on_server)
    if has_opening and is_found(opening, is_marked=marks_last and not earlier):
        found.append(opening)
    return max(found, default=None)


def has_opening(conversation: Conversation, cache: Cache, now: float, *, on_server: bool) -> bool:
    """Whether a request that ended before the first result has left an entry that is still there."""
    lengths, status = conversation.ledger.requests.lengths, conversation.status
    if not lengths or edge(conversation, 0, on_server=on_server) < lengths[0]:
        return False
    # On Claude, reading a longer prefix keeps a shorter entry alive. OpenAI does not say.
    return not cache.has_breakpoints or now - status.opened_at <= _lifetime(conversation, cache)


def expected_read(conversation: Conversation, cached: Cached, place: int | None, tariff: Tariff) -> int:
    """The tokens that a request reads if it finds an entry for this many messages."""
    if place is None or cached.expired:
        return 0
    tokens = _sent_up_to(conversation, cached, place)
    if tariff.cache.matches_prefix:
        tokens = max(cached.opening, tokens)
    return tokens if tariff.is_self_hosted or tokens >= tariff.cache.shortest_entry else 0


def surviving(conversation: Conversation, cached: Cached, expected: int) -> int:
    """The tokens that a fire will read: `expected`, corrected by what the last fire really read."""
    status = conversation.status
    trusted = min(expected, status.fire_read) if status.fire_missed else max(expected, status.fire_read)
    return min(trusted, cached.pruned)


def learn_from_usage(
    conversation: Conversation, usage: Usage, cached: Cached, cache: Cache, *, edited: bool, expected: int
) -> None:
    """Learn from one request's usage whether the history is being cached, and what a fire leaves of it."""
    trust, is_long = conversation.status.cache_trust, conversation.status.long_cache
    if usage.cache_write:
        is_long = usage.long_cache_write * 2 > usage.cache_write
    # A first request may be all opening, and a hit on it is then the only sign of a cache.
    hit_opening = cached.pruned == cached.opening and usage.cache_read >= cached.opening * _HIT_SHARE > 0
    if not edited and hit_history(usage, cached):
        trust = _MISSES_FORGIVEN
    elif _shows_history_cached(usage, cached, cache) if edited else hit_opening:
        trust = max(1, trust)
    elif _is_telling_miss(usage, cached, cache, edited, expected):
        trust = max(0, trust - 1)
    conversation.set_cache_trust(trust, is_long)


def learn_from_fire(conversation: Conversation, usage: Usage, expected: int) -> None:
    conversation.note_fire_read(usage.cache_read, missed=usage.cache_read < expected * _HIT_SHARE)


def hit_history(usage: Usage, cached: Cached) -> bool:
    return usage.cache_read > (cached.opening + cached.pruned) / 2 and cached.pruned > cached.opening


def hit_last_request(usage: Usage, cached: Cached) -> bool:
    """Whether all of the request before was read, allowing for our estimate of what is new since."""
    new = max(0, usage.context - cached.pruned)
    return usage.cache_read > 0 and usage.context - usage.cache_read <= new * 1.5 + _COARSEST_STEP


def _shows_history_cached(usage: Usage, cached: Cached, cache: Cache) -> bool:
    if cache.matches_prefix:
        return usage.cache_read > 0
    return usage.cache_write > usage.uncached or usage.cache_read > cached.opening + usage.uncached


def _is_telling_miss(usage: Usage, cached: Cached, cache: Cache, edited: bool, expected: int) -> bool:
    untouched = not usage.cache_read and not usage.cache_write
    if not cache.matches_prefix and not usage.cache_write and usage.uncached >= cache.least_cached:
        return untouched or edited or not cached.expired  # such a cache reports its writes
    if cached.expired:
        return False
    if untouched:
        return (expected if edited else cached.pruned) >= cache.least_cached
    return not edited and cached.pruned - cached.opening >= cache.least_cached


def prompt_up_to(conversation: Conversation, length: int) -> int:
    """The tokens of an unpruned prompt of this many messages, with the system prompt of its time."""
    requests = conversation.ledger.requests
    base = requests.bases[max(0, bisect_right(requests.lengths, length) - 1)]
    return max(0, base + conversation.ledger.tokens_before(length))


def _sent_up_to(conversation: Conversation, cached: Cached, length: int) -> int:
    rows = bisect_left(conversation.results.indexes, length)
    omitted = cached.omitted if rows >= cached.cleared else conversation.savings(0, rows)
    return max(0, min(prompt_up_to(conversation, length) - omitted, cached.pruned))


def _lifetime(conversation: Conversation, cache: Cache) -> float:
    return cache.long_lifetime if conversation.status.long_cache else cache.lifetime
