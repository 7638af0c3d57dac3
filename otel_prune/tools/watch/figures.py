"""The Overview dashboard's headline figures, for each agent in each mode. Modes are never added together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from otel_prune.base.advice import CACHE_MISSES, LONG_CACHE, Advice
from otel_prune.telemetry import catalogue
from otel_prune.tools.watch.tally import MODES, Source, Totals


class Saving(NamedTuple):
    amount: float
    share: float  # of the input cost without pruning


class SavingRange(NamedTuple):
    """A modelled saving, against a host that compacts and one that does not. The ends may be the same."""

    low: Saving
    high: Saving


class Miss(NamedTuple):
    """The cache misses of one cause, on an agent's models that have a price or on those that have none."""

    cause: str
    tokens: float
    amount: float  # above a hit: in dollars if priced, and else in token units
    is_priced: bool
    share: float | None  # of those models' input cost
    advice: Advice


class AgentFigures(NamedTuple):
    """One agent's figures in one mode. None stands for one that nothing has been reported for."""

    mode: str
    agent: str
    calls: float
    fire_rate: float | None
    left_out: float | None
    dollars: SavingRange | None
    units: SavingRange | None  # of the models without a price, so that the others cannot hide a loss
    context_p50: float | None
    context_p95: float | None
    cache_hits: float | None
    refetches: float | None
    overhead_p95: float | None
    past_limit: float  # calls
    sent_tokens: float
    prompt_parts: tuple[float, ...]  # their tokens, in the order of `catalogue.PROMPT_PARTS`
    misses: tuple[Miss, ...]


def by_agent(totals: Mapping[Source, Totals]) -> list[AgentFigures]:
    """Every agent's figures: by mode, and within it the busiest first."""
    models: defaultdict[tuple[str, str], list[Totals]] = defaultdict(list)
    for source, each in totals.items():
        models[source.mode, source.agent].append(each)
    figures = (_figures(mode, agent, each) for (mode, agent), each in models.items())
    return sorted(figures, key=lambda each: (MODES.index(each.mode), -each.calls, each.agent))


def _figures(mode: str, agent: str, models: Sequence[Totals]) -> AgentFigures:
    is_active = mode == "active"
    calls = _sum(models, catalogue.EVALUATIONS, "fire", "skip")
    billed = _sum(models, catalogue.TOKENS, "uncached", "cache_read", "cache_write")
    omitted = _sum(models, catalogue.TOKENS, "omitted")
    unpriced = [each for each in models if not _sum([each], catalogue.COST, *catalogue.SCENARIOS)]
    priced = [each for each in models if _sum([each], catalogue.COST, *catalogue.SCENARIOS)]
    # A held-out task is the yardstick. Nothing was saved on it, and nobody means to prune it.
    may_save = mode != "holdout"
    sent = "pruned" if is_active else "unpruned"
    return AgentFigures(
        mode,
        agent,
        calls,
        fire_rate=_share(_sum(models, catalogue.EVALUATIONS, "fire"), calls),
        # Outside active mode the omitted tokens were sent, so the billed ones already include them.
        left_out=_share(omitted, billed + omitted if is_active else billed),
        dollars=_saving(priced, catalogue.COST) if may_save else None,
        units=_saving(unpriced, catalogue.UNITS) if may_save else None,
        context_p50=_quantile(models, catalogue.CONTEXT, 0.5),
        context_p95=_quantile(models, catalogue.CONTEXT, 0.95),
        cache_hits=_share(_sum(models, catalogue.TOKENS, "cache_read"), billed),
        # The other modes clear nothing, so their zero would be a false comfort.
        refetches=_share(_sum(models, catalogue.REFETCH, ""), calls) if is_active else None,
        overhead_p95=_quantile(models, catalogue.DURATION, 0.95),
        past_limit=_sum(models, catalogue.PAST_LIMIT, ""),
        sent_tokens=billed,
        prompt_parts=tuple(_sum(models, catalogue.PROMPT_TOKENS, part) for part in catalogue.PROMPT_PARTS),
        misses=(*_misses(priced, sent, is_priced=True), *_misses(unpriced, sent, is_priced=False)),
    )


def _sum(models: Iterable[Totals], instrument: catalogue.Instrument, *parts: str | int) -> float:
    return sum(totals.get((instrument.name, part), 0) for totals in models for part in parts)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _saving(models: Sequence[Totals], instrument: catalogue.Instrument) -> SavingRange | None:
    pruned = _sum(models, instrument, "pruned")
    baselines = sorted(_sum(models, instrument, scenario) for scenario in ("compacted", "unpruned"))
    if not (pruned and all(baselines)):
        return None
    return SavingRange(*(Saving(baseline - pruned, 1 - pruned / baseline) for baseline in baselines))


def _misses(models: Sequence[Totals], sent: str, *, is_priced: bool) -> Iterator[Miss]:
    """`sent` is the scenario that was really billed."""
    bill = _sum(models, catalogue.COST if is_priced else catalogue.UNITS, sent)
    saved, added = (_sum(models, catalogue.LONG_CACHE, kind) for kind in ("saved", "added"))
    for cause, usual in CACHE_MISSES.items():
        if tokens := _sum(models, catalogue.MISS_TOKENS, cause):
            amount = _sum(models, catalogue.MISS_COST if is_priced else catalogue.MISS_UNITS, cause)
            advice = LONG_CACHE if cause == "expired" and saved > added else usual
            yield Miss(cause, tokens, amount, is_priced, _share(amount, bill), advice)


def _quantile(models: Sequence[Totals], histogram: catalogue.Instrument, quantile: float) -> float | None:
    """A histogram's quantile, interpolated within its bucket as Prometheus does."""
    bounds = histogram.buckets
    counts = [_sum(models, histogram, bucket) for bucket in range(len(bounds) + 1)]
    if not (rank := quantile * sum(counts)):
        return None
    for low, high, count in zip((0, *bounds), bounds, counts, strict=False):
        if rank <= count:
            return low + (high - low) * rank / count
        rank -= count
    return bounds[-1]
