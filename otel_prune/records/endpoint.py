"""The endpoint record: what one server and model has accepted, refused and cached, as this process saw it.

Only recording a response or a refusal writes it.
"""

import sys
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import lru_cache

from cachetools import LRUCache

from otel_prune.base.config import CacheConfig
from otel_prune.base.locks import ForkSafeLock
from otel_prune.formats.markers import BREAKPOINT
from otel_prune.providers import claude
from otel_prune.providers.addresses import host_of, streams_usage_only_if_asked
from otel_prune.providers.caches import CLAUDE_CACHE, GPT_CACHE, cache_of
from otel_prune.providers.prices import ANY_TIME, Tariff, hides_model, is_priced, makers_name, tariff_at
from otel_prune.providers.refusals import EDITS, Change
from otel_prune.providers.server_clearing import USUALLY_COUNTED
from otel_prune.providers.usage import Usage
from otel_prune.records.request import CallInfo, Request

_MOST_ENDPOINTS, _MOST_CONVERSATIONS, _LONGEST_NAME = 1000, 10_000, 256
_PAUSES = (0, 16, 64, 256)  # in calls, as the refusals go on; one refusal may have been a passing fault
_MISSES_FORGIVEN = 3
_MARKED_MESSAGES = 4  # a worker that marks its history for Claude marks one of the last so many


@dataclass(slots=True)
class _Refusals:
    count: int = 0  # less one for each time that the change was accepted since
    paused_for: int = 0  # calls


class Endpoint:
    """One server and model. Where a method takes `conversation`, that is a key for one."""

    def __init__(self, info: CallInfo) -> None:
        host, self._asked_model = host_of(info.base_url), info.model
        self._lock = ForkSafeLock()
        # Its model, which a name such as `prod-chat` hides.
        self.served_model: str | None = None  # as its responses name it, where that says more
        self._binds: frozenset[bool] = frozenset()  # whether each model that they named binds its thinking
        # Its usage.
        # On Chat Completions, unless asked. None until a whole stream has shown it.
        self.streams_no_usage: bool | None = streams_usage_only_if_asked(host) or None
        self.reports_cache = False  # some usage has had a figure for cached tokens
        self.overlaps: bool | None = False if host == claude.HOST else None  # those are in `input_tokens` too
        # Its cache.
        self.writes: bool | None = None  # whether usage reports writes; None until a long prompt is sent
        self.writes_long = False  # the last was of the long-lived kind
        self.missed_fire_read: int | None = None  # what the last fire read, if less than the docs promise
        self._misses_left = [0, 1]  # before we take it that nothing is cached: unasked, and asked
        self.uses_counted = USUALLY_COUNTED  # the kinds of tool use that the `keep` of its clearing counts
        # Our changes.
        self.accepted: frozenset[Change] = frozenset()  # the kinds that it has ever taken
        self._refusals: LRUCache[tuple[Change, Hashable], _Refusals] = LRUCache(_MOST_CONVERSATIONS)
        # Changes that may have caused a failure after which nothing could be sent again.
        self._doubts: LRUCache[tuple[Change, Hashable], bool] = LRUCache(_MOST_CONVERSATIONS)
        # What the failed request of each idempotency key went without, since its retries must be the same.
        self._withheld_under: LRUCache[str, Collection[Change]] = LRUCache(_MOST_CONVERSATIONS)
        self._stale_before: LRUCache[Hashable, int] = LRUCache(_MOST_CONVERSATIONS)

    @property
    def model_for_route(self) -> str | None:
        """The name that decides who clears. None for a router or a fallback that serves both kinds."""
        return None if len(self._binds) > 1 else self.served_model or self._asked_model

    def tariff(
        self, info: CallInfo, request: Request | None, given: CacheConfig | None, now: float
    ) -> Tariff:
        """The tariff of the model that serves a call, as far as its responses have shown."""
        model = self.served_model or info.model or ""
        tariff = tariff_at(info.provider, model, given, now, info.base_url)
        return _charging_for_writes(tariff, info, request) if self.writes and hides_model(model) else tariff

    def caches(self, is_asked: bool) -> bool:
        """Whether it caches the history of a request that may have asked for that, or of one that has not."""
        return self._misses_left[is_asked] > 0

    def paused(self, changes: Collection[Change], conversation: Hashable = None) -> list[Change]:
        """Those of these changes that it has refused too lately to be sent."""
        if not self._refusals:
            return []
        with self._lock.current:
            refusals = {change: self._refusals.get(self._key(change, conversation)) for change in changes}
        return [change for change, refused in refusals.items() if refused and refused.paused_for]

    def in_doubt(self, changes: Collection[Change], conversation: Hashable) -> list[Change]:
        """Those of these changes to leave out once, to see if they were why a request failed."""
        if not self._doubts:
            return []
        with self._lock.current:
            return [change for change in changes if self._key(change, conversation) in self._doubts]

    def withheld_under(self, idempotency_key: str) -> Collection[Change] | None:
        with self._lock.current:
            return self._withheld_under.get(idempotency_key)

    def stale_before(self, conversation: Hashable) -> int:
        """The index of the message up to which it refuses this conversation's thinking."""
        if not self._stale_before:
            return 0
        with self._lock.current:
            return self._stale_before.get(conversation, 0)

    def note_usage(self, usage: Usage, model: object) -> None:
        """Take in a response's usage, and the model that it names."""
        if isinstance(model, str) and 0 < len(model) <= _LONGEST_NAME:
            self.served_model = model if _says_more(model, self._asked_model or "") else None
            self._binds |= {claude.binds_thinking(model, False)}
        self.reports_cache |= usage.reports_cache
        if usage.cache_write or (self.writes is None and usage.uncached >= CLAUDE_CACHE.least_cached):
            self.writes = usage.cache_write > 0

    def note_hit(self, is_asked: bool, *, is_sure: bool) -> None:
        self._misses_left[is_asked] = max(self._misses_left[is_asked], _MISSES_FORGIVEN if is_sure else 1)

    def note_miss(self, is_asked: bool) -> None:
        self._misses_left[is_asked] = max(0, self._misses_left[is_asked] - 1)

    def note_unasked_stream(self, *, has_usage: bool) -> None:
        self.streams_no_usage = not has_usage and self.streams_no_usage is not False

    def note_doubts(
        self, conversation: Hashable, *, new: Collection[Change] = (), settled: Collection[Change] = ()
    ) -> None:
        with self._lock.current:
            for change in settled:
                self._doubts.pop(self._key(change, conversation), None)
            self._doubts.update({self._key(change, conversation): True for change in new})

    def note_failed_under(self, idempotency_key: str, withheld: Collection[Change]) -> None:
        with self._lock.current:
            self._withheld_under[idempotency_key] = withheld

    def note_call(
        self, sent: Collection[Change], withheld: Collection[Change], conversation: Hashable
    ) -> None:
        """Note the changes that it took. Any call brings the pauses of the others nearer their end."""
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

    def _key(self, change: Change, conversation: Hashable) -> tuple[Change, Hashable]:
        """A server that has taken an edit objects to one history, which says nothing of the others."""
        return change, conversation if change in EDITS and change in self.accepted else None


class Endpoints:
    """The endpoints that a Pruner has called. A gateway may pass each model on to another server."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self.have_had_usage = False
        self._known: LRUCache[tuple[str | None, ...], Endpoint] = LRUCache(_MOST_ENDPOINTS)

    def of(self, info: CallInfo) -> Endpoint:
        key = info.base_url, info.provider, info.model
        with self._lock.current:
            if (endpoint := self._known.get(key)) is None:
                endpoint = self._known[key] = Endpoint(info)
        return endpoint


def documented_tariff(request: Request, given: CacheConfig | None) -> Tariff:
    """The tariff by the request alone, which is the same on every worker at any time.

    A hidden model is taken to have the dearer kind of cache.
    """
    info, model = request.info, request.info.model or ""
    tariff = tariff_at(info.provider, model, given, ANY_TIME, info.base_url)
    return _charging_for_writes(tariff, info, request) if hides_model(model) else tariff


def _charging_for_writes(tariff: Tariff, info: CallInfo, request: Request | None) -> Tariff:
    """A hidden model's tariff with Claude's cache if the request has its markers, and else with GPT's."""
    if tariff.purchase.given:
        return tariff
    outer = info.outer_markers
    markers = [*outer.before, *filter(None, [outer.automatic])]
    if request:
        markers += [
            m for message in request.messages[-_MARKED_MESSAGES:] for m in request.form.markers(message)
        ]
    cache = CLAUDE_CACHE if any(marker.field != BREAKPOINT for marker in markers) else GPT_CACHE
    return tariff._replace(
        read=cache.read, write=cache.write, long_write=cache.long_write, cache=cache, is_self_hosted=False
    )


@lru_cache(maxsize=256)
def _says_more(served: str, asked: str) -> bool:
    """Whether the name in a response should replace the one in its request.

    A priced name is kept unless another model answered, since it may also name a seller or a region.
    """
    if is_priced(served) and is_priced(asked):
        return makers_name(served) != makers_name(asked)
    return not hides_model(served) and (not is_priced(asked) or cache_of(served) != cache_of(asked))
