"""The decision. Pure: no usage source, provider, clock or telemetry."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from otel_prune.base.reports import Reason
from otel_prune.records.fires import Boundary, Decision

_NUMBERS = (float, int)


@dataclass(slots=True)
class Estimators:
    tokens_before: Callable[[int], object]  # index -> the tokens before it, or None without data
    savings: Callable[[int], int]  # count -> the tokens saved by clearing that many results, oldest first


def decide(
    *,
    history_len: int,
    seen: int,
    results: Sequence[int],
    protected_tokens: int,
    min_savings: int,
    estimators: Estimators,
    objection: Callable[[int, int], Reason | None],
) -> Decision:
    """Decide one call.

    `results` holds the history index of each result that may still be cleared, oldest first; the model has
    seen the entries before `seen`. `objection(candidates, savings)` may give a reason not to fire.
    """
    # 1. Walk back from the end until the budget is exceeded.
    boundary = _boundary(history_len, protected_tokens, estimators.tokens_before)

    # 2. Without usage there is no boundary.
    if boundary is None:
        return Decision("no_candidates")

    # 3. The candidates lie before the boundary, and the model has read them.
    candidates = bisect_left(results, min(boundary.start, seen))
    if candidates == 0:
        return Decision("no_candidates", boundary)

    # 4. They must save enough.
    savings = estimators.savings(candidates)
    if savings < min_savings:
        return Decision("below_min_savings", boundary, candidates, savings)

    # 5. The policy, or the model's signed thinking, may hold the fire back.
    if reason := objection(candidates, savings):
        return Decision(reason, boundary, candidates, savings)

    # 6. Fire.
    return Decision(None, boundary, candidates, savings)


class _NoEstimateError(Exception):
    pass


def _boundary(length: int, budget: int, tokens_before: Callable[[int], object]) -> Boundary | None:
    """The entry at which the tail first exceeds the budget. None if an estimate is missing or malformed."""
    try:
        total = _between(0, tokens_before(length), 2**53)
        if budget == 0:
            return Boundary(length, 0)
        low, before_low = 0, _between(0, tokens_before(0), total)
        high, before_high = length, total
        # Start where it would be if all entries were alike, stride away from there, and then halve.
        limit, probe, stride = total - budget, length - 1 - int(length * budget / (total + 1)), 1
        while high - low > 1 and before_low < limit:
            probe = probe if low < probe < high else (low + high) // 2
            before = _between(before_low, tokens_before(probe), before_high)
            if before < limit:
                low, before_low, probe = probe, before, probe + stride
            else:
                high, before_high, probe = probe, before, probe - stride
            stride *= 2
    except _NoEstimateError:
        return None
    return Boundary(low, round(total - before_low))


def _between(least: float, estimate: object, most: float) -> float:
    """Running totals never fall; an estimate that does, or is no finite number, is malformed."""
    if isinstance(estimate, _NUMBERS) and least <= estimate <= most:
        return estimate
    raise _NoEstimateError
