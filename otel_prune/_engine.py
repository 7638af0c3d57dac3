"""The decision. Pure: no usage source, provider, clock or telemetry."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from otel_prune._reports import EstimateSource, Evaluation, Reason

_FIRST_STRIDE = 16
_DEFAULTS = vars(Evaluation(decision="skip", protected_tokens=0))


@dataclass(slots=True)
class Estimators:
    tokens_before: Callable[[int], object]  # index -> the tokens before it, or None without data
    source: Callable[[int], EstimateSource]  # index -> where that estimate comes from
    savings: Callable[[int], int]  # count -> the tokens saved by clearing that many results, oldest first


class _NoEstimateError(Exception):
    pass


def evaluate(
    *,
    history_len: int,
    seen: int,
    results: Sequence[int],
    protected_tokens: int,
    min_savings: int,
    estimators: Estimators,
    objection: Callable[[int, int], Reason | None],
    labels: dict[str, Any],
) -> Evaluation:
    """Decide one call.

    `results` holds the history index of each result that may still be cleared, oldest first; the model has
    seen the entries before `seen`. `objection(count, savings)` may give a reason not to fire.
    `labels` are fields of the Evaluation that the engine only passes on.
    """
    facts = _DEFAULTS | labels
    facts["history_len"] = history_len
    facts["protected_tokens"], facts["min_savings"] = protected_tokens, min_savings

    try:
        start, tail = _boundary(history_len, protected_tokens, estimators.tokens_before)
    except _NoEstimateError:
        return _frozen("skip", "no_candidates", facts)
    facts["protected_start_index"], facts["tail_tokens"] = start, tail
    facts["estimate_source"] = estimators.source(start)

    count = bisect_left(results, start if start < seen else seen)
    if count == 0:
        return _frozen("skip", "no_candidates", facts)

    facts["candidate_count"] = count
    facts["estimated_savings"] = savings = estimators.savings(count)
    if savings < min_savings:
        return _frozen("skip", "below_min_savings", facts)
    if reason := objection(count, savings):
        return _frozen("skip", reason, facts)
    return _frozen("fire", None, facts)


def conclude(decision: str, reason: Reason | None, facts: dict[str, Any]) -> Evaluation:
    return _frozen(decision, reason, _DEFAULTS | facts)


def _frozen(decision: str, reason: Reason | None, facts: dict[str, Any]) -> Evaluation:
    """Takes `facts` over as its fields: the dataclass's constructor would be a third of the engine's time."""
    facts["decision"], facts["reason"] = decision, reason
    evaluation = object.__new__(Evaluation)
    object.__setattr__(evaluation, "__dict__", facts)
    return evaluation


def _boundary(length: int, budget: int, tokens_before: Callable[[int], object]) -> tuple[int, int]:
    """The index of the entry at which the tail first exceeds the budget, and the tokens from there on."""
    total = _between(0, tokens_before(length), 2**53)
    if budget == 0:
        return length, 0
    low, before_low = 0, _between(0, tokens_before(0), total)
    high, before_high = length, total
    # Tails are short, so stride back from the end before halving.
    stride, limit = _FIRST_STRIDE, total - budget
    while high - low > 1 and before_low < limit:
        probe = high - stride if high - stride > low else (low + high) // 2
        before = _between(before_low, tokens_before(probe), before_high)
        if before < limit:
            low, before_low = probe, before
        else:
            high, before_high, stride = probe, before, stride * 2
    return low, round(total - before_low)


def _between(least: float, estimate: object, most: float) -> float:
    """Running totals never fall; an estimate that does, or is no finite number, is malformed."""
    if isinstance(estimate, (int, float)) and least <= estimate <= most:
        return estimate
    raise _NoEstimateError
