"""The PromQL of a holdout: otel_prune/tools/impact.py, said again for Prometheus.

Every sum of a counter keeps `mode`. The arms meet only where they are compared.
"""

from dataclasses import dataclass, replace
from enum import IntEnum

from dashboards.generator.promql import (
    AGENT,
    LONGEST_SILENCE,
    counted,
    grouped,
    labelled,
    selector,
    series_name,
)
from otel_prune.telemetry import catalogue
from otel_prune.tools import impact
from otel_prune.tools.impact import COST, SCORE, UNITS, Figure

BOTH = "|".join(catalogue.ARMS)
_SCORES_PER_TASK = Figure("Scores per task", catalogue.IMPACT_SCORED)
_EXPORT_LAG = "2m"  # a grader's export can arrive before the worker's export of the same task


class Verdict(IntEnum):
    """The values of a verdict's query, from the worst to the best."""

    WORSE = -3
    MISMATCH = -1
    UNDECIDED = 0
    NO_HOLDOUT = 2
    WORSE_WITHIN_MARGIN = 6
    NO_WORSE = 9
    BETTER = 12


@dataclass(frozen=True)
class Arms:
    """Queries that compare pruned tasks with held-out ones, over a window of time."""

    window: str
    matchers: tuple[str, ...] = ()
    by: tuple[str, ...] = ()  # each combination of these labels is a comparison of its own

    def total(self, instrument: catalogue.Instrument, arm: str = BOTH) -> str:
        return self._sum(self._counted(instrument, arm), "mode")

    def any(self, instrument: catalogue.Instrument) -> str:
        """The count in both arms together, if it is above 0."""
        return f"({self._sum(self.total(instrument))} > 0)"

    def mean(self, figure: Figure, arm: str, min_tasks: int = 0) -> str:
        total = self.total(figure.total, arm)
        # A cost of nothing was never reported.
        known = f"({total} > 0)" if figure.is_cost else total
        enough = f">= {min_tasks}" if min_tasks else "> 0"
        return f"{known}\n/ ({self.total(figure.tasks, arm)} {enough})"

    def metered_share(self, arm: str) -> str:
        calls = self.total(catalogue.IMPACT_CALLS, arm)
        return f"({self.total(catalogue.IMPACT_METERED, arm)}\nor 0 * {calls})\n/ ({calls} > 0)"

    def change(self, figure: Figure) -> str:
        """Active against holdout, as a share."""
        return (
            f"({self.mean(figure, 'active')})\n/ ignoring (mode) (({self.mean(figure, 'holdout')}) > 0) - 1"
        )

    def difference(self, figure: Figure) -> str:
        """Active less holdout. Nothing while the arms cannot be compared."""
        difference = _less(*(self.mean(figure, arm, impact.MIN_TASKS) for arm in catalogue.ARMS))
        if not figure.is_cost:
            return difference
        gap = _less(*(self.metered_share(arm) for arm in catalogue.ARMS))
        return f"({difference}\nand abs{gap} <= {impact.MAX_USAGE_GAP})"

    def uncertainty(self, figure: Figure, z: float = impact.Z_95) -> str:
        """Half the width of the difference's interval."""
        tasks = self.total(figure.tasks)
        variance = grouped("max", self.by, f"({self._squares(figure)} + {figure.doubt})\n/ {tasks}")
        of_difference = f"{impact.SPREAD_CORRECTION} * {variance}\n* {self._sum(f'1 / {tasks}')}"
        return f"clamp_min({z} * sqrt({of_difference}), {impact.MIN_MARGIN})"

    def interval(self, figure: Figure, names: tuple[str, str, str]) -> str:
        """The low end, the difference and the high end, named in the label `end`."""
        signs = " or ".join(labelled(f"vector({sign})", "end", name) for sign, name in enumerate(names, -1))
        offsets = f"({signs})\n* on () group_left () {self.uncertainty(figure)}"
        ends = f"{offsets}\n+ on () group_left () {self.difference(figure)}"
        return f"sort({ends}\nunless on () {self.mismatch()})" if figure is SCORE else f"sort({ends})"

    def gain(self, figure: Figure, z: float = impact.Z_95) -> str:
        """The difference in half-widths of its interval: above 1 is better, and below -1 worse."""
        sign = "" if figure.is_more_better else "-"
        return f"{sign}{self.difference(figure)}\n/ {self.uncertainty(figure, z)}"

    def verdict(self, figure: Figure, margin: str) -> str:
        """A `Verdict`, with `margin` in points. Nothing while the arms cannot be compared."""
        # Half a gain rounds to 0 just when the interval holds 0.
        side = f"sgn(round(({self.gain(figure)}) / 2))"
        bad_end = (
            f"{'-' if figure.is_more_better else ''}{self.difference(figure)}\n+ {self.uncertainty(figure)}"
        )
        tolerated = f"{margin} / 100"
        if figure is not SCORE:
            tolerated += f" * {self._sum(self.mean(figure, 'holdout'))}"
        verdict = f"{-Verdict.WORSE} * {side}\n+ {Verdict.NO_WORSE} * ({bad_end}\n<= bool {tolerated})"
        return (
            f"({Verdict.MISMATCH} * {self.mismatch()}\nor {verdict})" if figure is SCORE else f"({verdict})"
        )

    def mismatch(self) -> str:
        """1 where the scores cannot belong to the tasks, and otherwise nothing."""
        return grouped("group", self.by, f"{self._surplus_scores()}\nor {self._scattered_scores()}")

    def measured_saving(self) -> str:
        """The share of cost per task that pruned tasks saved. Nothing while its interval holds 0."""
        return "(" + "\nor ".join(self._measured_saving(figure) for figure in (COST, UNITS)) + ")"

    def _measured_saving(self, figure: Figure) -> str:
        # Each agent is compared with its own holdout, since their shares of held-out tasks may differ.
        each = replace(self, by=(AGENT,))
        tasks = f"({each.total(figure.tasks, 'active')} >= {impact.MIN_TASKS})"
        unpruned = f"({each.mean(figure, 'holdout', impact.MIN_TASKS)})\n* ignoring (mode) {tasks}"
        pruned = f"{each.total(figure.total, 'active')}\nand ignoring (mode) ({unpruned})"
        return f"(1 - {self._sum(pruned)}\n/ {self._sum(unpruned)}\nand abs({self.gain(figure)}) > 1)"

    def _surplus_scores(self) -> str:
        """The groups with more scores than tasks."""
        tasks, window = self._series(catalogue.IMPACT_TASKS), self.window
        # A task may be scored long after it began, so all that the counters hold is taken, old or not.
        held = (
            f"max_over_time({tasks}[{window}]) or last_over_time({tasks}[{LONGEST_SILENCE}] offset {window})"
        )
        restarted = f"increase({tasks}[{window}]) and resets({tasks}[{window}]) > 0"
        begun = self._by_group(f"{held}\nor {labelled(restarted, 'term', 'restarted')}")
        scores = self._by_group(self._counted(catalogue.IMPACT_SCORED))
        earlier = f"last_over_time({scores}[1s:1s] offset {_EXPORT_LAG})"
        terms = f"{earlier}\nor {labelled(f'-{begun}', 'term', 'tasks')}"
        return f"({self._by_group(terms)} > 0.5)"

    def _scattered_scores(self) -> str:
        """Something where scores fall into the groups less evenly than a sample of the tasks would."""
        scores, tasks = (self.any(each) for each in (catalogue.IMPACT_SCORED, catalogue.IMPACT_TASKS))
        scatter = f"{self._sum(self._squares(_SCORES_PER_TASK))}\n/ {scores}"
        limit = f"clamp_min({impact.MAX_SCORE_SCATTER} * (1 - {scores}\n/ {tasks}), 1)"
        arms = grouped("count", self.by, f"{self.total(catalogue.IMPACT_SCORED)} >= {impact.MIN_TASKS}")
        return f"({scatter}\n> {limit}\nand {arms} == {len(catalogue.ARMS)})"

    def _squares(self, figure: Figure) -> str:
        """Each arm's sum of squared residuals, over its groups."""
        mean = f"({self.total(figure.total)}\n/ {self.total(figure.tasks)})"
        expected = (
            f"{self._by_group(self._counted(figure.tasks))}\n* ignoring (task_group) group_left () {mean}"
        )
        # A union, since a subtraction would drop a group that has only one of the two series.
        terms = f"{self._counted(figure.total)}\nor {labelled(f'-{expected}', 'term', 'expected')}"
        return self._sum(f"{self._by_group(terms)} ^ 2", "mode")

    def _series(self, instrument: catalogue.Instrument, arm: str = BOTH) -> str:
        mode = f'mode=~"{arm}"' if arm == BOTH else f'mode="{arm}"'
        return selector(series_name(instrument), *self.matchers, mode)

    def _counted(self, instrument: catalogue.Instrument, arm: str = BOTH) -> str:
        return counted(self._series(instrument, arm), self.window)

    def _by_group(self, series: str) -> str:
        return self._sum(series, "mode", "task_group")

    def _sum(self, series: str, *labels: str) -> str:
        return grouped("sum", (*self.by, *labels), series)


def _less(active: str, holdout: str) -> str:
    return f"(({active})\n- ignoring (mode) ({holdout}))"
