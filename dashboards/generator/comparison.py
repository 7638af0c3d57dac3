"""The PromQL of a holdout: otel_prune/tools/impact.py, said again for Prometheus.

Every sum of a counter keeps `mode`. The arms meet only where they are compared.
"""

from dataclasses import dataclass
from enum import IntEnum

from dashboards.generator.promql import (
    HOLDOUT_STEP_MINUTES,
    grouped,
    labelled,
    recorded,
    recorded_by_group,
    selector,
)
from otel_prune.telemetry import catalogue
from otel_prune.tools import impact
from otel_prune.tools.impact import SCORE, Figure

_SCORES_PER_TASK = Figure("Scores per task", catalogue.IMPACT_SCORED)
_EXPORT_LAG = f"{HOLDOUT_STEP_MINUTES}m"  # a grader's export can arrive before the worker's of the same task
_SCORING_DELAY = "1d"  # a task may be scored this long after it began


class Verdict(IntEnum):
    """The values of a verdict's query, which is a sum over the two ends of the interval.

    An end counts 0 if it is no harm, 1 if it is harm within the margin, and 4 if it is past the margin.
    """

    BETTER = 0
    NO_WORSE = 1
    WORSE_WITHIN_MARGIN = 2
    UNDECIDED = 4
    WORSE = 5
    WORSE_THAN_MARGIN = 8


@dataclass(frozen=True)
class Arms:
    """Queries that compare pruned tasks with held-out ones, over a window of time."""

    window: str
    matchers: tuple[str, ...] = ()
    by: tuple[str, ...] = ()  # each combination of these labels is a comparison of its own

    def total(self, instrument: catalogue.Instrument, arm: str = "") -> str:
        """The count in one arm, or in each."""
        return self._sum(self._counted(instrument, arm), "mode")

    def any(self, instrument: catalogue.Instrument) -> str:
        """The count in both arms together, if it is above 0."""
        return f"({self._sum(self._counted(instrument))} > 0)"

    def mean(self, figure: Figure, arm: str, min_tasks: int = 0) -> str:
        total, tasks = (self._sum(self._counted(each, arm)) for each in (figure.total, figure.tasks))
        # A cost of nothing was never reported.
        known = f"({total} > 0)" if figure.is_cost else total
        return f"{known}\n/ ({tasks} {f'>= {min_tasks}' if min_tasks else '> 0'})"

    def metered_share(self, arm: str = "") -> str:
        calls = self.total(catalogue.IMPACT_CALLS, arm)
        return f"({self.total(catalogue.IMPACT_METERED, arm)}\nor 0 * {calls})\n/ ({calls} > 0)"

    def change(self, figure: Figure) -> str:
        """Active against holdout, as a share."""
        return f"({self.mean(figure, 'active')})\n/ ({self.mean(figure, 'holdout')} > 0) - 1"

    def difference(self, figure: Figure) -> str:
        """Active less holdout. Nothing while the arms cannot be compared."""
        difference = "\n- ".join(self.mean(figure, arm, impact.MIN_TASKS) for arm in catalogue.ARMS)
        if not figure.is_cost:
            return f"({difference})"
        # Both arms have a cost here, so both have usage. The deviation of two values is half their gap.
        shares = f"{self.total(catalogue.IMPACT_METERED)}\n/ {self.total(catalogue.IMPACT_CALLS)}"
        return f"({difference}\nand 2 * {grouped('stddev', self.by, shares)} <= {impact.MAX_USAGE_GAP})"

    def uncertainty(self, figure: Figure) -> str:
        """Half the width of the difference's 95% interval."""
        tasks = self.total(figure.tasks)
        variance = grouped("max", self.by, f"({self._squares(figure)} + {figure.doubt})\n/ {tasks}")
        of_difference = f"{variance}\n* {self._sum(f'1 / {tasks}')} * {impact.SPREAD_CORRECTION:.9f}"
        return f"clamp_min({impact.Z_95} * sqrt({of_difference}), {impact.MIN_MARGIN})"

    def interval(self, figure: Figure, names: tuple[str, str, str]) -> str:
        """The low end, the difference and the high end, named in the label `end`."""
        signs = " or ".join(labelled(f"vector({sign})", "end", name) for sign, name in enumerate(names, -1))
        return f"sort({self._ends(figure, signs)})"

    def verdict(self, figure: Figure, margin: str) -> str:
        """A `Verdict`, with `margin` in points. Nothing while the arms cannot be compared."""
        ends = self._ends(figure, f"vector(-1) or {labelled('vector(1)', 'end', 'high')}")
        harm = f"{'-' if figure.is_more_better else ''}({ends})"
        if figure is not SCORE:
            harm += f"\n/ scalar({self.mean(figure, 'holdout')})"
        return f"sum(clamp(ceil({harm} * 100 / {margin}), 0, 2) ^ 2)"

    def mismatches(self) -> tuple[str, str]:
        """Queries that have a result where the scores cannot belong to the tasks."""
        return self._surplus_scores(), self._scattered_scores()

    def _ends(self, figure: Figure, signs: str) -> str:
        offsets = f"({signs})\n* scalar({self.uncertainty(figure)})"
        return f"{offsets}\n+ on () group_left () {self.difference(figure)}"

    def _surplus_scores(self) -> str:
        """The groups with more scores than tasks."""
        tasks, scored = map(self._groups, (catalogue.IMPACT_TASKS, catalogue.IMPACT_SCORED))
        earlier = f"-sum_over_time({tasks}[{_SCORING_DELAY}] offset {self.window})"
        terms = (
            f"sum_over_time({scored}[{self.window}] offset {_EXPORT_LAG})",
            labelled(f"-{self._over(tasks)}", "term", "tasks"),
            labelled(earlier, "term", "earlier tasks"),
        )
        return self._by_group("\nor ".join(terms)) + " > 0.5"

    def _scattered_scores(self) -> str:
        """Something where scores fall into the groups less evenly than a sample of the tasks would."""
        scores, tasks = (self.any(each) for each in (catalogue.IMPACT_SCORED, catalogue.IMPACT_TASKS))
        scatter = f"{self._sum(self._squares(_SCORES_PER_TASK))}\n/ {scores}"
        limit = f"clamp_min({impact.MAX_SCORE_SCATTER} * (1 - {scores}\n/ {tasks}), 1)"
        arms = grouped("count", self.by, f"{self.total(catalogue.IMPACT_SCORED)} >= {impact.MIN_TASKS}")
        return f"{scatter}\n> {limit}\nand {arms} == {len(catalogue.ARMS)}"

    def _squares(self, figure: Figure) -> str:
        """Each arm's sum of squared residuals, over its groups."""
        mean = f"({self.total(figure.total)}\n/ {self.total(figure.tasks)})"
        totals, tasks = (self._over(self._groups(each)) for each in (figure.total, figure.tasks))
        expected = f"{self._by_group(tasks)}\n* ignoring (task_group) group_left () {mean}"
        # A union, since a subtraction would drop a group that has only one of the two series.
        terms = f"{totals}\nor {labelled(f'-{expected}', 'term', 'mean')}"
        return self._sum(f"{self._by_group(terms)} ^ 2", "mode")

    def _groups(self, instrument: catalogue.Instrument) -> str:
        return selector(recorded_by_group(instrument), *self.matchers)

    def _counted(self, instrument: catalogue.Instrument, arm: str = "") -> str:
        return self._over(selector(recorded(instrument), *self.matchers, *([f'mode="{arm}"'] if arm else [])))

    def _over(self, series: str) -> str:
        return f"sum_over_time({series}[{self.window}])"

    def _by_group(self, series: str) -> str:
        return self._sum(series, "mode", "task_group")

    def _sum(self, series: str, *labels: str) -> str:
        return grouped("sum", (*self.by, *labels), series)
