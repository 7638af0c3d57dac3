"""What a replay had to assume, where a recording or the price list is silent."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_prune import PruneConfig
from otel_prune.providers.prices import Tariff, tariff_at
from otel_prune.tools.replay.conversation import RecordedCall
from otel_prune.tools.replay.rehearsal import Rehearsed


class CacheRates(NamedTuple):
    """The prices of cache reads and writes, as multiples of the input price."""

    read: float
    write: float


@dataclass(slots=True)
class Assumptions:
    rates: set[CacheRates] = field(default_factory=set)
    """Those applied to the calls that lack usage or a price."""
    calls_without_cache_figures: int = 0
    counts_on_markers: bool = False
    """Whether a fire was costed with cache markers of ours, which not every host can add."""

    def note(self, recorded: RecordedCall, call: Rehearsed, config: PruneConfig) -> None:
        usage = call.usage
        if usage and not usage.reports_cache:
            self.calls_without_cache_figures += 1
        if call.estimated or call.unpruned_cost is None:
            tariff = _tariff(recorded, config)
            write = tariff.long_write if usage and usage.long_cache_write else tariff.write
            self.rates.add(CacheRates(round(tariff.read, 4), round(write, 4)))
        if call.evaluation.decision == "fire" and config.cache_markers:
            self.counts_on_markers |= not _tariff(recorded, config).cache.matches_prefix

    def absorb(self, other: "Assumptions") -> None:
        self.rates |= other.rates
        self.calls_without_cache_figures += other.calls_without_cache_figures
        self.counts_on_markers |= other.counts_on_markers


def _tariff(call: RecordedCall, config: PruneConfig) -> Tariff:
    when = call.at if call.at and 0 < call.at < 2**33 else time.time()
    return tariff_at(None, call.model, config.cache, when)
