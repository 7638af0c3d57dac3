"""Cache markers of our own, so that a fire rewrites only what follows the part already cleared.

From the first fire on, a request carries two. One stands at the edge that the last fire left, and writes an
entry there. The other stands at the edge before, where that fire read from.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from otel_prune.base.locks import LazyProperty
from otel_prune.formats.form import FROM_MODEL
from otel_prune.formats.markers import BREAKPOINT, CACHE_POINT, Marker
from otel_prune.providers.caches import LOOKBACK, MARKER_SLOTS, Cache
from otel_prune.records.conversation import Conversation
from otel_prune.records.request import Request

_IMPLICIT = Marker(BREAKPOINT, {"mode": "explicit"})
_LIFETIME_FIELDS = ("type", "mode", "ttl")
_LONG_LIFETIMES = ("1h", "12h")
_FURTHEST_MARKER = 50  # messages before the edge that it stands for; some forms take no marker at all


def edge(conversation: Conversation, fires: int, *, on_server: bool) -> int:
    """The messages that, after this many fires, no later fire will change."""
    history = conversation.history
    indexes, traits = history.results.indexes, history.traits
    if not fires:  # where the request before the first result ended, and so left an entry
        end = history.tools.first_results[0] if on_server else indexes[0]
        while end and not traits[end - 1] & FROM_MODEL:
            end -= 1
        while end and traits[end - 1] & FROM_MODEL:
            end -= 1
        return end
    cleared, length = conversation.fires.totals[fires - 1], conversation.fires.lengths[fires - 1]
    if on_server:  # it clears results that we would leave, so only the next reply is safe
        return min(indexes[cleared - 1] + 2, length)
    knew_the_next = cleared < len(indexes) and indexes[cleared] < length
    return indexes[cleared] if knew_the_next else indexes[cleared - 1] + 1


class RequestMarkers:
    """One request's markers. A place is the number of messages that an entry there would cover.

    Its messages are searched only as far as someone asks.
    """

    def __init__(self, request: Request, cache: Cache, *, may_add: bool, on_server: bool) -> None:
        self._form, self._messages, self._info = request.form, request.messages, request.info
        self._outer, self._may_add = request.info.outer_markers, may_add and request.info.markers is not None
        self._automatic = self._outer.automatic
        if cache.has_breakpoints:
            self._automatic = None if self._outer.is_explicit_only else _IMPLICIT
        self.cache, self.on_server, self._instructions = cache, on_server, request.preamble.messages
        self._places: dict[int, int] = {}
        self._reach: dict[int, int] = {}

    def _from_the_end(self) -> Iterator[tuple[int, Marker]]:
        """The worker's own markers with their places, last first. An automatic one is the last."""
        form, messages, takes_any = self._form, self._messages, not self.cache.has_breakpoints
        if self._automatic:
            yield len(messages), self._automatic
        for place in range(len(messages), 0, -1) if self._outer.may_be_in_messages else ():
            if found := form.markers(messages[place - 1]):
                yield from ((place, each) for each in found[::-1] if takes_any or each.field == BREAKPOINT)
        yield from ((0, each) for each in self._outer.before[::-1] if takes_any or each.field == BREAKPOINT)

    @LazyProperty
    def _theirs(self) -> list[tuple[int, Marker]]:
        return [*self._from_the_end()][::-1]

    @LazyProperty
    def _last(self) -> Marker | None:
        """The worker's last marker, if that covers more than its opening instructions."""
        place, marker = next(self._from_the_end(), (0, None))
        return marker if place > self._instructions else None

    @property
    def workers(self) -> list[int]:
        """The places of the worker's own; 0 for one on the tools or the system prompt."""
        return [] if self.cache.matches_prefix else [place for place, _ in self._theirs]

    @property
    def asks_for_cache(self) -> bool:
        """Whether we can see that its messages are to be cached. On Bedrock that always takes a marker."""
        return (self.cache.matches_prefix and self._info.provider != "aws.bedrock") or self._last is not None

    @property
    def may_be_cached(self) -> bool:
        """Whether it asks for that, or may do so where we cannot see it."""
        return self.cache.matches_prefix or self._info.markers is None or self._last is not None

    @property
    def is_long_lived(self) -> bool | None:
        """Whether it buys the dearer, longer-lived entry for its messages. None if it does not say."""
        if self.cache.matches_prefix:
            return False
        lifetime = (self._last and self._last.value.get("ttl")) or self._outer.lifetime
        is_seen = lifetime or (self._last and self._info.markers and self._outer.may_be_in_messages)
        return lifetime in _LONG_LIFETIMES if is_seen else None

    @LazyProperty
    def slots(self) -> int:
        """How many markers of ours it can take."""
        # A prefix cache needs none. A model on Bedrock shows by its cache points that it has no such cache.
        if not self._may_add or (self.cache.matches_prefix and self._info.provider != "aws.bedrock"):
            return 0
        if self._last is None:
            return 0
        field = self._last.field
        takes_markers = field == CACHE_POINT or not self.cache.matches_prefix
        if not takes_markers or (field == BREAKPOINT) != self.cache.has_breakpoints:
            return 0
        return max(0, min(2, MARKER_SLOTS - len(self._theirs)))

    def place(self, edge: int) -> int:
        """The last place up to this one that can bear a marker of ours."""
        if edge not in self._places:
            nearby = range(edge, max(0, edge - _FURTHEST_MARKER), -1)
            self._places[edge] = next((place for place in nearby if self._marked(self._messages, place)), 0)
        return self._places[edge]

    def reaches(self, marker: int, entry: int) -> bool:
        """Whether the provider looks back from a marker as far as that entry."""
        if entry not in self._reach:
            self._reach[entry] = self._first_out_of_reach(entry)
        return marker < self._reach[entry]

    def _first_out_of_reach(self, entry: int) -> int:
        """The first place from which the provider no longer looks back as far as this entry."""
        form, messages, passed, was_reply = self._form, self._messages, 0, False
        for index in range(entry, len(messages)):
            if self.cache.has_breakpoints:  # it looks at where earlier requests would have ended
                is_reply = form.is_from_model(messages[index])
                passed, was_reply = passed + (is_reply and not was_reply), is_reply
            else:
                passed += form.positions(messages[index], merges_runs=self._info.provider != "aws.bedrock")
            if passed >= LOOKBACK + self.cache.has_breakpoints:
                return index + 1
        return sys.maxsize

    def added_to(self, outgoing: Sequence[Any], conversation: Conversation) -> list[Any] | None:
        """A copy of the messages with our markers. None if they get none."""
        if not self.slots:
            return None
        fires, marked, is_changed = len(conversation.fires.totals), list(outgoing), False
        for after in range(fires, fires - self.slots, -1):
            place = self.place(edge(conversation, after, on_server=self.on_server))
            is_there = not place or self._form.markers(marked[place - 1])
            if not is_there and (message := self._marked(marked, place)):
                marked[place - 1], is_changed = message, True
        return marked if is_changed else None

    def _marked(self, messages: Sequence[Any], place: int) -> Any | None:
        """Ours takes the lifetime of the worker's next one, since longer lifetimes must come first."""
        message, following = messages[place - 1], next((m for at, m in self._theirs if at >= place), None)
        # Nothing says that a marker survives on a result that the server clears.
        if following is None or (self.on_server and self._form.results(message)):
            return None
        value = {name: following.value[name] for name in _LIFETIME_FIELDS if following.value.get(name)}
        return self._form.marked(message, Marker(following.field, value))
