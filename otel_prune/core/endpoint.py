"""What one server and model has accepted and refused, as this process has seen it."""

import sys
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from cachetools import LRUCache

from otel_prune.base.locks import ForkSafeLock
from otel_prune.core.call import CallInfo
from otel_prune.providers.addresses import host_of, streams_usage_only_if_asked
from otel_prune.providers.refusals import EDITS, Change

_MOST_ENDPOINTS, _MOST_CONVERSATIONS = 1000, 10_000
_PAUSES = (0, 16, 64, 256)  # in calls, as the refusals go on; one refusal may have been a passing fault


@dataclass(slots=True)
class _Refusals:
    count: int = 0  # less one for each time that the change was accepted since
    paused_for: int = 0  # calls


class Endpoint:
    """One server and model. Only the recording of a response or a refusal changes it.

    `conversation` is always a key that tells one conversation from the others.
    """

    def __init__(self, host: str | None) -> None:
        self._lock = ForkSafeLock()
        self.accepted: frozenset[Change] = frozenset()  # the kinds of change that it has ever taken
        self.streams_no_usage = streams_usage_only_if_asked(host)  # on Chat Completions, unless asked
        self._refusals: LRUCache[tuple[Change, Hashable], _Refusals] = LRUCache(_MOST_CONVERSATIONS)
        # Untried changes that met a failure after which nothing could be sent again, and that call's key.
        self._in_doubt: tuple[Collection[Change], str | None] = (), None
        self._stale_before: LRUCache[Hashable, int] = LRUCache(_MOST_CONVERSATIONS)

    def is_paused(self, change: Change, conversation: Hashable = None) -> bool:
        with self._lock.current:
            refusals = self._refusals.get(self._key(change, conversation))
        return refusals is not None and refusals.paused_for > 0

    def in_doubt(self, idempotency_key: str | None) -> Collection[Change]:
        """The changes to leave out of the next request. A retry under one key must keep its body."""
        changes, failed_key = self._in_doubt
        return () if idempotency_key and idempotency_key == failed_key else changes

    def stale_before(self, conversation: Hashable) -> int:
        """The index of the message up to which it refuses this conversation's thinking."""
        with self._lock.current:
            return self._stale_before.get(conversation, 0)

    def note_doubt(self, untried: Collection[Change], idempotency_key: str | None = None) -> None:
        self._in_doubt = untried, idempotency_key

    def note_accepted(
        self, sent: Collection[Change], withheld: Collection[Change], conversation: Hashable
    ) -> None:
        """Note a request that it took. That brings the pauses of the withheld changes nearer their end."""
        with self._lock.current:
            self.accepted = self.accepted.union(sent)
            for change in (*sent, *withheld) if self._refusals else ():
                if refusals := self._refusals.get(self._key(change, conversation)):
                    if change in withheld:
                        refusals.paused_for = max(0, refusals.paused_for - 1)
                    elif change in EDITS or not refusals.paused_for:  # or it was already on its way
                        refusals.count, refusals.paused_for = max(0, refusals.count - 1), 0

    def note_refused(self, change: Change, conversation: Hashable, *, is_named: bool) -> None:
        """Count a refusal that ended once the change was left out. One that named it needs no second."""
        with self._lock.current:
            refusals = self._refusals.setdefault(self._key(change, conversation), _Refusals())
            if not refusals.paused_for:  # of calls that were refused together, one counts
                refusals.count = min(max(refusals.count, is_named) + 1, len(_PAUSES))
                refusals.paused_for = _PAUSES[refusals.count - 1]

    def note_stale_thinking(self, conversation: Hashable, before: int) -> None:
        with self._lock.current:
            # If it has gone stale again, other workers leave out other parts. None can object to all.
            known = self._stale_before.get(conversation, before)
            self._stale_before[conversation] = known if known == before else sys.maxsize

    def note_stream_without_usage(self) -> None:
        self.streams_no_usage = True

    def _key(self, change: Change, conversation: Hashable) -> tuple[Change, Hashable]:
        """A server that has taken an edit objects to one history, which says nothing of the others."""
        return change, conversation if change in EDITS and change in self.accepted else None


class Endpoints:
    """The endpoints that a Pruner has called. A gateway may pass each model on to another server."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._known: LRUCache[tuple[str | None, ...], Endpoint] = LRUCache(_MOST_ENDPOINTS)

    def of(self, call: CallInfo) -> Endpoint:
        key = call.base_url, call.provider, call.model
        with self._lock.current:
            if (endpoint := self._known.get(key)) is None:
                endpoint = self._known[key] = Endpoint(host_of(call.base_url))
        return endpoint
