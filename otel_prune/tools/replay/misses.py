"""The cache misses of the recorded calls, summed by cause."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_prune.base.reports import CacheMiss, LongCache, MissCause
from otel_prune.tools.replay.figures import Figures
from otel_prune.tools.replay.rehearsal import Rehearsed


class Missed(NamedTuple):
    """The misses of one cause, and what they cost above hits."""

    calls: int
    tokens: int
    cost_usd: float | None
    share_of_cost: float


@dataclass(slots=True)
class Misses:
    found: list[CacheMiss] = field(default_factory=list)
    long_cache: LongCache = LongCache(0, 0)  # noqa: RUF009

    @classmethod
    def of(cls, calls: Sequence[Rehearsed]) -> "Misses":
        found = [call.cache_miss for call in calls if call.cache_miss]
        return cls(found, _total([call.long_cache for call in calls if call.long_cache]))

    def absorb(self, other: "Misses") -> None:
        self.found += other.found
        self.long_cache = _total([self.long_cache, other.long_cache])

    def by_cause(self, figures: Figures) -> dict[MissCause, Missed]:
        """The dearest first. As in `figures`, a call with no price is given the average one."""
        groups: defaultdict[MissCause, list[CacheMiss]] = defaultdict(list)
        for miss in self.found:
            groups[miss.cause].append(miss)
        sums = {cause: _summed(misses, figures) for cause, misses in groups.items()}
        return dict(sorted(sums.items(), key=lambda item: -item[1].share_of_cost))


def _total(changes: list[LongCache]) -> LongCache:
    return LongCache(sum(each.saved for each in changes), sum(each.added for each in changes))


def _summed(misses: list[CacheMiss], figures: Figures) -> Missed:
    usd = sum(miss.units * figures.average_price if miss.cost is None else miss.cost for miss in misses)
    share = (usd if figures.usd else sum(miss.units for miss in misses)) / (figures.cost.unpruned or 1)
    tokens = sum(miss.tokens for miss in misses)
    return Missed(len(misses), tokens, round(usd, 6) if figures.usd else None, round(share, 6))
