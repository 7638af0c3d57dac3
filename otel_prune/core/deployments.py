"""Which model stands behind a name, and what kind of cache it has. A name such as `prod-chat` hides both."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from cachetools import LRUCache

from otel_prune.base.config import CacheConfig
from otel_prune.base.locks import ForkSafeLock
from otel_prune.core.call import CallInfo
from otel_prune.core.markers import outer_markers_of
from otel_prune.formats.form import Form
from otel_prune.formats.markers import BREAKPOINT
from otel_prune.providers.caches import CLAUDE_CACHE, GPT_CACHE, Cache, cache_of
from otel_prune.providers.claude import binds_thinking, shows_family
from otel_prune.providers.prices import Tariff, tariff_at
from otel_prune.providers.usage import Usage

_MOST_DEPLOYMENTS, _LONGEST_NAME = 1000, 256
# Noon on 1 January 2100. Prices change with the date and the hour, and workers' clocks differ.
_ANY_TIME = 4_102_488_000
_MARKED_MESSAGES = 4  # a worker that marks its history for Claude marks one of the last so many


class Shown(NamedTuple):
    """What a deployment's responses have shown."""

    model: str | None = None  # where that says more than the request's name
    writes: bool | None = None  # whether its usage reports cache writes; None until a long prompt is sent
    binds: frozenset[bool] = frozenset()  # whether each of the models that they named binds its thinking

    def model_for_route(self, asked: str | None) -> str | None:
        """The name that decides who clears. None for a router or a fallback that serves both kinds."""
        return None if len(self.binds) > 1 else self.model or asked


_NOTHING_SHOWN = Shown()


class Deployments:
    """What each server has shown of the models behind its names."""

    def __init__(self, given: CacheConfig | None) -> None:
        self._given = given
        self.has_had_usage = False  # from any of them
        self._lock = ForkSafeLock()
        self._shown = LRUCache[tuple[str | None, ...], Shown](_MOST_DEPLOYMENTS)

    def shown(self, call: CallInfo) -> Shown:
        with self._lock.current:
            return self._shown.get((call.base_url, call.provider, call.model), _NOTHING_SHOWN)

    def learn(self, call: CallInfo, usage: Usage, model: object) -> Shown:
        """Take in a response's usage and the model that it names. Returns what is now known."""
        self.has_had_usage = True
        before = shown = self.shown(call)
        if isinstance(model, str) and 0 < len(model) <= _LONGEST_NAME:
            served = model if _says_more(model, call.model or "") else None
            shown = Shown(served, shown.writes, shown.binds | {binds_thinking(model, False)})
        if usage.cache_write:
            shown = shown._replace(writes=True)
        elif shown.writes is None and usage.uncached >= CLAUDE_CACHE.least_cached:
            shown = shown._replace(writes=False)
        if shown != before:
            with self._lock.current:
                self._shown[call.base_url, call.provider, call.model] = shown
        return shown

    def tariff(
        self, call: CallInfo, shown: Shown, form: Form | None, messages: Sequence[Any], now: float
    ) -> Tariff:
        """The tariff of the model that serves a call, as far as its responses have shown."""
        model = shown.model or call.model or ""
        tariff = tariff_at(call.provider, model, self._given, now, call.base_url)
        if shown.writes and not self._given and hides_model(model):
            return _with_cache(tariff, _marker_cache(call, form, messages))
        return tariff

    def documented_tariff(self, call: CallInfo, form: Form, messages: Sequence[Any]) -> Tariff:
        """The tariff by the request alone, which is the same on every worker at any time.

        A hidden model is taken to have the dearer kind of cache.
        """
        return self.tariff(call, Shown(writes=True), form, messages, _ANY_TIME)


@lru_cache(maxsize=256)
def hides_model(name: str) -> bool:
    """Whether a name shows neither a family nor a model with a price."""
    return not (shows_family(name) or _is_priced(name))


def _is_priced(name: str) -> bool:
    return bool(tariff_at(None, name, None, _ANY_TIME).tiers)


@lru_cache(maxsize=256)
def _says_more(served: str, asked: str) -> bool:
    """Whether the name in a response should replace the one in its request.

    A priced name is kept unless its cache is another, since it may also name a seller or a region.
    """
    return not hides_model(served) and (not _is_priced(asked) or cache_of(served) != cache_of(asked))


def _marker_cache(call: CallInfo, form: Form | None, messages: Sequence[Any]) -> Cache:
    """Of the two caches that charge for writes, the one whose markers the request has. GPT's needs none."""
    outer = outer_markers_of(call)
    markers = [*outer.before, *filter(None, [outer.automatic])]
    if form:
        markers += [marker for message in messages[-_MARKED_MESSAGES:] for marker in form.markers(message)]
    return CLAUDE_CACHE if any(marker.field != BREAKPOINT for marker in markers) else GPT_CACHE


def _with_cache(tariff: Tariff, cache: Cache) -> Tariff:
    return tariff._replace(
        read=cache.read, write=cache.write, long_write=cache.long_write, cache=cache, is_self_hosted=False
    )
