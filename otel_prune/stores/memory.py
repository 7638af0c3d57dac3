"""Conversations in this process, found by the prefixes of their history."""

import itertools
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from otel_prune.base.locks import ForkSafeLock
from otel_prune.records.conversation import Conversation
from otel_prune.records.recognition import WorkingCopy
from otel_prune.records.request import FINGERPRINT_BYTES, Request

T = TypeVar("T")
_Candidate = tuple[int | None, Conversation]

MAX_CONVERSATIONS = 16_384  # on each shelf
MAX_IDLE_SECONDS = 24 * 3600
# A conversation's columns take up to about 60 bytes a message, so these bound the shelves in bytes.
MAX_MESSAGES_SEEN_ONCE = 250_000
MAX_MESSAGES = 4_000_000

_RECENT_ANCHORS = 4
_MAX_CANDIDATES = 4


@dataclass(slots=True, eq=False)
class _Shelf:
    """Conversations that are worth about as much to keep. They can push out only each other."""

    most_messages: int
    lengths: OrderedDict[int, int] = field(default_factory=OrderedDict)  # by key, least recently used first
    messages: int = 0

    def add(self, key: int, length: int) -> None:
        self.lengths[key] = length
        self.messages += length

    def remove(self, key: int) -> None:
        self.messages -= self.lengths.pop(key)

    @property
    def is_overfull(self) -> bool:
        count = len(self.lengths)
        return count > MAX_CONVERSATIONS or (self.messages > self.most_messages and count > 1)


@dataclass(slots=True)
class _Entry:
    conversation: Conversation
    shelf: _Shelf | None = None
    used_at: float = 0.0
    calls: int = 0
    # The prefixes under which it is found.
    tips: list[int] = field(default_factory=list)  # and its last turn
    anchors: list[int] = field(default_factory=list)


class MemoryStore:
    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._entries: dict[int, _Entry] = {}
        self._by_prefix: dict[int, int] = {}
        self._serials = itertools.count()
        # One-shot calls, and every call of a sliding window, are seen once.
        self._seen_once = _Shelf(MAX_MESSAGES_SEEN_ONCE)
        self._going_on, self._with_clears = _Shelf(MAX_MESSAGES), _Shelf(MAX_MESSAGES)

    def candidates(self, request: Request) -> list[_Candidate]:
        """The conversations of its name that share the longest prefixes with this request."""
        name, fingerprints, turn_start = (
            request.info.conversation_id,
            request.fingerprints,
            request.turn_start,
        )
        key = self._by_prefix.get(_prefixes(name, fingerprints, (turn_start,))[0])
        known = self._get(key)
        if known and known.history.fingerprints == fingerprints[: turn_start * FINGERPRINT_BYTES]:
            return [(key, known)]  # the usual case, and no other can be better
        length = len(fingerprints) // FINGERPRINT_BYTES
        near = max(1, turn_start - 1 if turn_start else length - 2)  # where the call before ended
        for lengths in (range(near, length + 1), range(1, near)):
            keys = dict.fromkeys(map(self._by_prefix.get, reversed(_prefixes(name, fingerprints, lengths))))
            if found := [(key, known) for key in keys if (known := self._get(key))]:
                return found[:_MAX_CANDIDATES]
        return []

    def ending_with(self, name: str | None, turn: bytes) -> Conversation | None:
        """A conversation whose last request ended with this turn, whatever came before it."""
        return self._get(self._by_prefix.get(hash((name, turn))))

    def put(self, copy: WorkingCopy) -> int:
        """Store a conversation under its key, or under a new one if another has taken that meanwhile."""
        request, new, key = copy.request, copy.conversation, copy.key
        name, length = request.info.conversation_id, len(request.messages)
        # The next call may lack a closing reminder or the last turn's detail: file it without those too.
        settled = request.turn_start if request.turn_end else request.opening
        lengths = (settled, request.anchor, max(request.anchor, length - 1), length)
        anchor, *tips = _prefixes(name, request.fingerprints, lengths)
        if request.anchor > settled:
            tips.append(hash((name, request.turn_at(request.anchor))))
        with self._lock.current:
            if key is None or (present := self._get(key)) is None:
                key = next(self._serials)
            elif present is not copy.replaces:
                if present.history.fingerprints == request.fingerprints:
                    return key  # the same history is stored already, and may have its usage
                key = next(self._serials)
            self._shelve(key, new)
            self._file(key, anchor, tips)
            self._evict()
        return key

    def amend(
        self, key: int | None, planned: Conversation, change: Callable[[Conversation], T]
    ) -> tuple[Conversation | None, T]:
        """Enter an answer in the conversation as it is now, or in a spare copy if it has gone or branched."""
        with self._lock.current:
            present, known = self._get(key), planned.history.fingerprints
            if key is None or present is None or not present.history.fingerprints.startswith(known):
                return None, change(planned.for_response())
            result = change(changed := present.for_response())
            self._entries[key].conversation = changed
        return changed, result

    def _get(self, key: int | None) -> Conversation | None:
        entry = None if key is None else self._entries.get(key)
        return entry.conversation if entry and time.monotonic() - entry.used_at <= MAX_IDLE_SECONDS else None

    def _shelve(self, key: int, new: Conversation) -> None:
        entry = self._entries.setdefault(key, _Entry(new))
        if entry.shelf:
            entry.shelf.remove(key)
        if entry.shelf in (None, self._seen_once) and new.history.anchor <= entry.conversation.history.anchor:
            entry.shelf = self._seen_once
        else:
            entry.shelf = self._with_clears if new.fires.cleared else self._going_on
        entry.shelf.add(key, new.history.length)
        entry.conversation, entry.used_at = new, time.monotonic()

    def _file(self, key: int, anchor: int, tips: list[int]) -> None:
        entry = self._entries[key]
        stale = entry.tips
        if anchor not in entry.anchors:
            entry.anchors.append(anchor)
            entry.calls += 1
            # For rewinds, keep the latest anchors and those of calls 1, 2, 4, 8 and so on.
            if (aged := entry.calls - _RECENT_ANCHORS) > 0 and aged.bit_count() > 1:
                stale.append(entry.anchors.pop(-_RECENT_ANCHORS - 1))
        self._unfile(key, [prefix for prefix in stale if prefix not in entry.anchors])
        entry.tips = tips
        for prefix in (anchor, *tips):
            self._by_prefix[prefix] = key

    def _unfile(self, key: int, prefixes: Iterable[int]) -> None:
        for prefix in prefixes:
            if self._by_prefix.get(prefix) == key:
                del self._by_prefix[prefix]

    def _evict(self) -> None:
        for shelf in (self._seen_once, self._going_on, self._with_clears):
            while shelf.lengths:
                key = next(iter(shelf.lengths))
                if not shelf.is_overfull and self._get(key):
                    break
                shelf.remove(key)
                oldest = self._entries.pop(key)
                self._unfile(key, (*oldest.tips, *oldest.anchors))


def _prefixes(name: str | None, fingerprints: bytes, lengths: Iterable[int]) -> list[int]:
    """A key for the first so many messages, for each of these rising lengths."""
    keys, scope, checksum, start = [], hash(name), 0, 0
    for length in lengths:
        end = length * FINGERPRINT_BYTES
        checksum, start = zlib.crc32(fingerprints[start:end], checksum), end
        keys.append((length << 32 | checksum) ^ scope)
    return keys
