"""What each metric point adds to the points before it.

A cumulative point holds all since its start time, so the one before it is remembered. A worker that restarts
has a new start time, and so counts from zero.
"""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import LRUCache

from otel_prune.tools.watch.otlp import Point

MAX_SERIES = 100_000


class _Last(NamedTuple):
    start: int
    end: int
    amounts: Sequence[float]


class Growth:
    def __init__(self) -> None:
        self._last: LRUCache[tuple[int, int | None], _Last] = LRUCache(MAX_SERIES)
        self._newest_forgotten_start = -1
        self.may_have_missed = False

    def add(self, point: Point) -> Sequence[float]:
        """Take in a point, and return what it adds. That is empty if it adds nothing."""
        key = (point.series, None if point.is_delta else point.start)
        last = self._last.get(key)
        if last and not point.is_delta and point.end < last.end:
            return ()  # overtaken on its way here
        self._remember(key, point)
        if point.is_delta:
            is_resent = last and point.end and (last.start, last.end) == (point.start, point.end)
            return () if is_resent else point.amounts
        if last:
            if point.amounts[0] < last.amounts[0]:  # a restart that kept its start time, or gave none
                return point.amounts
            return [max(now - before, 0) for now, before in zip(point.amounts, last.amounts, strict=True)]
        if point.start <= self._newest_forgotten_start:
            # It may have been counted and then forgotten. Counting it twice could invent a saving.
            self.may_have_missed = True
            return ()
        return point.amounts

    def _remember(self, key: tuple[int, int | None], point: Point) -> None:
        if key not in self._last and len(self._last) == MAX_SERIES:
            (_, start), _ = self._last.popitem()
            if start is not None:
                self._newest_forgotten_start = max(self._newest_forgotten_start, start)
        self._last[key] = _Last(point.start, point.end, array("d", point.amounts))
