"""What a holdout shows: each arm's figures, their difference with its 95% interval, and a verdict.

Calls of one task are alike, so the unit is the task. A label for each task would make series without bound,
so tasks are hashed into groups. A group's residual is its total less its tasks times the arm's mean, and the
squared residuals give the variance of one task.

It is pure. dashboards/generator/comparison.py says the same in PromQL, and a test holds the two together.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from otel_prune.base.reports import TASK_GROUPS
from otel_prune.telemetry import catalogue

# The sums of the `catalogue.IMPACT` counters, by instrument name, `mode` and `task_group`. Absent is 0.
Sums = Mapping[tuple[str, str, int], float]
Verdict = Literal["better", "no worse than", "worse", "not enough data yet", "scores do not match tasks"]

DEFAULT_MARGIN = 5  # the harm that is accepted: points of the score, and percent of the other figures
MIN_TASKS = 30  # in each arm
MAX_USAGE_GAP = 0.03  # between the arms' shares of calls that reported usage
MAX_SCORE_SCATTER = 1.75  # times the usual. Chance alone passes it once in several thousand looks
Z_95 = 1.96
MIN_MARGIN = 1e-9  # half of the narrowest interval, so that rounding never makes a difference
# Residuals from the arm's own mean have one degree of freedom less than there are groups.
SPREAD_CORRECTION = TASK_GROUPS / (TASK_GROUPS - 1)


class Figure(NamedTuple):
    """A mean over tasks: the sum in `total`, divided by the number of tasks in `tasks`."""

    title: str
    total: catalogue.Instrument
    tasks: catalogue.Instrument = catalogue.IMPACT_TASKS
    is_more_better: bool = False
    is_cost: bool = False

    @property
    def doubt(self) -> int:
        """Added to an arm's squared residuals: 30 successes in 30 do not prove that no task ever fails."""
        return 0 if self.is_cost else 1


COST = Figure("Cost per task", catalogue.IMPACT_COST, is_cost=True)
UNITS = Figure("Token units per task", catalogue.IMPACT_UNITS, is_cost=True)
CALLS = Figure("Calls per task", catalogue.IMPACT_CALLS)
REPEATS = Figure("Repeated tool calls per task", catalogue.IMPACT_REPEATS)
SCORE = Figure("Score", catalogue.IMPACT_SCORE, catalogue.IMPACT_SCORED, is_more_better=True)
FIGURES = (COST, UNITS, CALLS, REPEATS, SCORE)


class ArmMean(NamedTuple):
    """One figure in one arm."""

    tasks: float  # for the score, those that were scored
    mean: float | None  # None without tasks, and for a cost that was never reported
    variance: float  # of one task


class Difference(NamedTuple):
    """Active less holdout, and the ends of its 95% interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """One figure in both arms."""

    figure: Figure
    active: ArmMean
    holdout: ArmMean
    difference: Difference | None  # None while the arms cannot be compared
    margin: float = DEFAULT_MARGIN
    tolerated: float = 0  # the margin, in the figure's own unit
    is_mismatched: bool = False  # the scores cannot be those of the tasks

    @property
    def verdict(self) -> Verdict:
        if self.is_mismatched:
            return "scores do not match tasks"
        if self.difference is None:
            return "not enough data yet"
        most_harm = -self.difference.low if self.figure.is_more_better else self.difference.high
        if most_harm < 0:
            return "better"
        if most_harm <= self.tolerated:
            return "no worse than"
        return "worse" if self.is_harm_shown else "not enough data yet"

    @property
    def is_harm_shown(self) -> bool:
        """Whether the whole interval is on the bad side of zero, be it inside the margin or not."""
        if self.difference is None:
            return False
        return self.difference.high < 0 if self.figure.is_more_better else self.difference.low > 0


def compare(sums: Sums, figure: Figure, margin: float = DEFAULT_MARGIN) -> Comparison:
    active, holdout = _mean(sums, figure, "active"), _mean(sums, figure, "holdout")
    if figure is SCORE and not do_scores_match(sums):
        return Comparison(figure, active, holdout, None, margin, is_mismatched=True)
    if (
        active.mean is None
        or holdout.mean is None
        or min(active.tasks, holdout.tasks) < MIN_TASKS
        or (figure.is_cost and not is_usage_even(sums))
    ):
        return Comparison(figure, active, holdout, None, margin)
    # Both arms get the larger spread. A small arm that has not met a rare, dear task yet understates its own.
    variance = max(active.variance, holdout.variance) * (1 / active.tasks + 1 / holdout.tasks)
    estimate, half = active.mean - holdout.mean, max(Z_95 * math.sqrt(variance), MIN_MARGIN)
    # Repeats may well be 0 in the holdout, so their margin is a share of its calls.
    whole = {SCORE: 1, REPEATS: _mean(sums, CALLS, "holdout").mean or 0}.get(figure, holdout.mean)
    difference = Difference(estimate, estimate - half, estimate + half)
    return Comparison(figure, active, holdout, difference, margin, margin / 100 * whole)


def headlines(sums: Sums, margin: float = DEFAULT_MARGIN) -> dict[str, Comparison]:
    """The three verdicts. Cost is in dollars where both arms have some, and otherwise in token units."""
    cost = compare(sums, COST, margin)
    if cost.active.mean is None or cost.holdout.mean is None:
        cost = compare(sums, UNITS, margin)
    return {"cost": cost, "calls": compare(sums, CALLS, margin), "score": compare(sums, SCORE, margin)}


def do_scores_match(sums: Sums) -> bool:
    """Whether the scores can be those of the tasks. Under wrong names they fall into arms by chance."""
    scores = {arm: _groups(sums, catalogue.IMPACT_SCORED, arm) for arm in catalogue.ARMS}
    tasks = {arm: _groups(sums, catalogue.IMPACT_TASKS, arm) for arm in catalogue.ARMS}
    if any(s > t + 0.5 for arm in catalogue.ARMS for s, t in zip(scores[arm], tasks[arm], strict=True)):
        return False
    if min(map(sum, scores.values())) < MIN_TASKS:
        return True
    # A sample of the tasks fits in their groups even under wrong names, but its counts do not follow theirs.
    # When a share f is scored, the scatter is about 1 - f under right names, and 1 + f under wrong ones.
    all_scores, all_tasks = sum(map(sum, scores.values())), sum(map(sum, tasks.values()))
    scatter = sum(_squared_residuals(scores[arm], tasks[arm]) for arm in catalogue.ARMS) / all_scores
    return scatter <= max(1, MAX_SCORE_SCATTER * (1 - all_scores / all_tasks))


def is_usage_even(sums: Sums) -> bool:
    """Whether the arms lack usage equally often. One that lacks it more would only look cheaper."""
    shares = []
    for arm in catalogue.ARMS:
        if not (calls := sum(_groups(sums, catalogue.IMPACT_CALLS, arm))):
            return False
        shares.append(sum(_groups(sums, catalogue.IMPACT_METERED, arm)) / calls)
    return max(shares) - min(shares) <= MAX_USAGE_GAP


def _mean(sums: Sums, figure: Figure, arm: str) -> ArmMean:
    totals, counts = _groups(sums, figure.total, arm), _groups(sums, figure.tasks, arm)
    tasks = sum(counts)
    if tasks <= 0 or (figure.is_cost and not any(totals)):
        return ArmMean(tasks, None, 0)
    # Groups hold whole tasks, drawn at random, so their residuals vary as the tasks do.
    variance = SPREAD_CORRECTION * (_squared_residuals(totals, counts) + figure.doubt) / tasks
    return ArmMean(tasks, sum(totals) / tasks, variance)


def _squared_residuals(totals: list[float], counts: list[float]) -> float:
    mean = sum(totals) / sum(counts)
    return sum((total - mean * count) ** 2 for total, count in zip(totals, counts, strict=True))


def _groups(sums: Sums, instrument: catalogue.Instrument, arm: str) -> list[float]:
    return [sums.get((instrument.name, arm, group), 0) for group in range(TASK_GROUPS)]
