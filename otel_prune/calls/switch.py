"""The user's `enabled` function, and the agents that it has switched off."""

import inspect
from collections.abc import Callable

from cachetools import LRUCache

from otel_prune.base.locks import ForkSafeLock
from otel_prune.base.log import Warnings
from otel_prune.records.request import CallInfo

Enabled = Callable[[str | None, str | None], object]

_MOST_AGENTS = 1000


class Switch:
    def __init__(self, enabled: Enabled | None, warnings: Warnings) -> None:
        self._enabled, self._warnings, self._lock = enabled, warnings, ForkSafeLock()
        self._were_off: LRUCache[tuple[str | None, str | None], bool] = LRUCache(_MOST_AGENTS)

    def is_on(self, info: CallInfo) -> bool | None:
        """Ask about this call. None if the function fails."""
        if self._enabled is None:
            return True
        try:
            if inspect.isawaitable(answer := self._enabled(info.agent, info.model)):
                raise TypeError("enabled must return its answer, and not an awaitable")
            if answer:
                return True
        except Exception as error:
            self._warnings.failure("enabled", error)
            return None
        with self._lock.current:
            self._were_off[info.agent, info.model] = True
        return False

    def has_been_off(self, info: CallInfo) -> bool:
        with self._lock.current:
            return (info.agent, info.model) in self._were_off
