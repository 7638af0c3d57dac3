"""The user's `enabled` function, and when it last switched each agent off."""

import inspect
import time
from collections.abc import Callable

from cachetools import LRUCache

from otel_prune.base.locks import ForkSafeLock
from otel_prune.base.log import Warnings
from otel_prune.records.ledger import Ledger
from otel_prune.records.request import CallInfo

Enabled = Callable[[str | None, str | None], object]

_MOST_AGENTS = 1000
_LONGEST_IDLE = 3600  # in seconds, as assumed of a conversation that is new to us


class Switch:
    def __init__(self, enabled: Enabled | None, warnings: Warnings) -> None:
        self._enabled, self._warnings, self._lock = enabled, warnings, ForkSafeLock()
        self._off_at: LRUCache[tuple[str | None, str | None], float] = LRUCache(_MOST_AGENTS)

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
            self._off_at[info.agent, info.model] = time.time()
        return False

    def was_off_since(self, ledger: Ledger, info: CallInfo) -> bool:
        """Whether it has switched this call's agent off since its conversation's last usage."""
        since = ledger.last_requests[0].at if ledger.last_requests else time.time() - _LONGEST_IDLE
        with self._lock.current:
            return self._off_at.get((info.agent, info.model), -1.0) >= since
