"""Cache markers of our own, so that a fire rewrites only what follows the part already cleared.

From the first fire on, a request carries two. One stands at the edge that the last fire left, and writes an
entry there. The other stands at the edge before, where that fire read from.
"""

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from otel_prune.billing.cache import edge
from otel_prune.core.call import CallInfo
from otel_prune.formats.form import Form
from otel_prune.formats.markers import BREAKPOINT, CACHE_POINT, Marker
from otel_prune.providers.caches import LOOKBACK, MARKER_SLOTS, Cache, OuterMarkers, outer_markers
from otel_prune.records.conversation import Conversation

_IMPLICIT = Marker(BREAKPOINT, {"mode": "explicit"})
_LIFETIME_FIELDS = ("type", "mode", "ttl")
_LONG_LIFETIMES = ("1h", "12h")
_FURTHEST_MARKER = 50  # messages before the edge that it stands for; some forms take no marker at all


def outer_markers_of(call: CallInfo) -> OuterMarkers:
    return call.markers or outer_markers({"system": call.system, "tools": call.tools}.get)


class RequestMarkers:
    """One request's markers. Its messages are searched only if someone asks."""

    def __init__(
        self,
        form: Form,
        messages: Sequence[Any],
        call: CallInfo,
        cache: Cache,
        *,
        may_add: bool,
        on_server: bool,
    ) -> None:
        self._form, self._messages, self._call, self._cache = form, messages, call, cache
        self._may_add = may_add and call.markers is not None
        self.on_server = on_server
        self._places: dict[int, int] = {}
        self._reach: dict[int, int] = {}

    @cached_property
    def _theirs(self) -> list[tuple[int, Marker]]:
        """The worker's own with their places, in order. An automatic one comes last."""
        outer, cache = outer_markers_of(self._call), self._cache
        found = [(0, marker) for marker in outer.before]
        for place, markers in enumerate(map(self._form.markers, self._messages), 1):
            if markers:
                found += [(place, marker) for marker in markers]
        if cache.has_breakpoints:
            found = [(place, marker) for place, marker in found if marker.field == BREAKPOINT]
        automatic = (
            (None if outer.is_explicit_only else _IMPLICIT) if cache.has_breakpoints else outer.automatic
        )
        return [*found, (len(self._messages), automatic)] if automatic else found

    def is_like(self, other: "RequestMarkers") -> bool:
        """Whether these two, of one request, give the same answers."""
        return (self._cache, self._may_add, self.on_server) == (other._cache, other._may_add, other.on_server)

    @property
    def workers(self) -> list[int]:
        """The places of the worker's own; 0 for one on the tools or the system prompt."""
        if self._cache.matches_prefix:
            return []
        return [place for place, _ in self._theirs]

    @cached_property
    def caches_history(self) -> bool:
        """Whether the request asks for its messages to be cached, or may do so where we cannot see it."""
        if self._cache.matches_prefix or self._call.markers is None:
            return True
        return self._marks_history

    @property
    def _marks_history(self) -> bool:
        place = self._theirs[-1][0] if self._theirs else 0
        return place > 0 and not self._form.is_instruction(self._messages[place - 1])

    @property
    def is_long_lived(self) -> bool:
        """Whether the request buys the dearer, longer-lived kind of entry for its messages."""
        if self._cache.matches_prefix:
            return False
        lifetime = self._theirs[-1][1].value.get("ttl") if self._theirs else None
        return (lifetime or outer_markers_of(self._call).lifetime) in _LONG_LIFETIMES

    @cached_property
    def slots(self) -> int:
        # A prefix cache needs none. A model on Bedrock shows by its cache points that it has no such cache.
        if not self._may_add or (self._cache.matches_prefix and self._call.provider != "aws.bedrock"):
            return 0
        if not self._marks_history:
            return 0
        field = self._theirs[-1][1].field
        takes_markers = field == CACHE_POINT or not self._cache.matches_prefix
        if not takes_markers or (field == BREAKPOINT) != self._cache.has_breakpoints:
            return 0
        return max(0, min(2, MARKER_SLOTS - len(self._theirs)))

    def place(self, edge: int) -> int:
        if edge not in self._places:
            nearby = range(edge, max(0, edge - _FURTHEST_MARKER), -1)
            self._places[edge] = next((place for place in nearby if self._marked(self._messages, place)), 0)
        return self._places[edge]

    def reaches(self, marker: int, entry: int) -> bool:
        if entry not in self._reach:
            self._reach[entry] = self._first_out_of_reach(entry)
        return marker < self._reach[entry]

    def _first_out_of_reach(self, entry: int) -> int:
        """The first place from which the provider no longer looks back as far as this entry."""
        form, messages, passed, was_reply = self._form, self._messages, 0, False
        for index in range(entry, len(messages)):
            if self._cache.has_breakpoints:  # it looks at where earlier requests would have ended
                is_reply = form.is_from_model(messages[index])
                passed, was_reply = passed + (is_reply and not was_reply), is_reply
            else:
                passed += form.positions(messages[index], merges_runs=self._call.provider != "aws.bedrock")
            if passed >= LOOKBACK + self._cache.has_breakpoints:
                return index + 1
        return sys.maxsize

    def added_to(self, outgoing: Sequence[Any], conversation: Conversation) -> list[Any] | None:
        """A copy of the messages with our markers. None if they get none."""
        if not self.slots:
            return None
        fires, marked, is_changed = len(conversation.fires.cleared), list(outgoing), False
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
