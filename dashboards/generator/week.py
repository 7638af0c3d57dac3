"""Each agent's holdout over the last seven days. Rules work it out, and Overview and the alerts read it."""

from collections.abc import Iterator
from dataclasses import dataclass

from dashboards.generator.comparison import Arms
from dashboards.generator.promql import AGENT, HOLDOUT_STEP_MINUTES, grouped, selector
from otel_prune.telemetry import catalogue
from otel_prune.tools.impact import CALLS, COST, SCORE, UNITS, Figure

_FIGURES = {COST: "cost", UNITS: "units", CALLS: "calls", SCORE: "score"}
_TASKS, _MEAN = "prune:tasks:7d", "prune:holdout_mean:7d"
_DIFFERENCE, _UNCERTAINTY, _MISMATCH = "prune:difference:7d", "prune:uncertainty:7d", "prune:mismatch:7d"


def rules() -> Iterator[tuple[str, str, str]]:
    """Each rule's name, its query, and its label `figure`."""
    arms = Arms("7d", by=("job", AGENT))
    for figure, name in _FIGURES.items():
        yield _TASKS, arms.total(figure.tasks), name
        yield _MEAN, arms.mean(figure, "holdout"), name
        yield _DIFFERENCE, arms.difference(figure), name
        yield _UNCERTAINTY, arms.uncertainty(figure), name
    # Another job may score the tasks. Scores under a name that has no tasks cannot be checked.
    all_jobs = Arms("7d", by=(AGENT,))
    mismatch = grouped("group", (AGENT,), "\nor ".join(all_jobs.mismatches()))
    yield _MISMATCH, f"{mismatch}\nand {all_jobs.any(catalogue.IMPACT_TASKS)}", ""


@dataclass(frozen=True)
class Week:
    """Queries of what the rules recorded for each job and agent."""

    matchers: tuple[str, ...] = ()

    def tasks(self, figure: Figure, *extra: str) -> str:
        return self._read(_TASKS, figure, *extra)

    def harm(self, figure: Figure) -> str:
        """How much worse pruned tasks did: as a fall in score, or as a share of the holdout's mean."""
        sign = "-" if figure.is_more_better else ""
        return sign + self._scaled(_DIFFERENCE, figure)

    def uncertainty(self, figure: Figure) -> str:
        """Half the width of the 95% interval of `harm`."""
        return self._scaled(_UNCERTAINTY, figure)

    def mismatch(self) -> str:
        """Has a result for each agent whose scores cannot belong to its tasks, in whatever job."""
        return _latest(_MISMATCH)

    def measured_saving(self) -> tuple[str, str]:
        """The share of cost that pruned tasks saved, unless its interval holds 0: in dollars; in units."""
        return self._saving(COST), f"{self._saving(UNITS)}\nunless group({self._read(_DIFFERENCE, COST)})"

    def each_agents_saving(self) -> str:
        """The same for each agent. One that runs in several jobs is given the least."""

        def saving(figure: Figure) -> str:
            difference, mean, half = (self._read(each, figure) for each in (_DIFFERENCE, _MEAN, _UNCERTAINTY))
            return f"-{difference}\n/ {mean}\nand abs({difference})\n> {half}"

        priced = f"on (job, {AGENT}) {self._read(_DIFFERENCE, COST)}"
        return grouped("min", (AGENT,), f"{saving(COST)}\nor {saving(UNITS)}\nunless {priced}")

    def _saving(self, figure: Figure) -> str:
        # Each agent is compared with its own holdout, since their shares of held-out tasks may differ.
        difference = self._read(_DIFFERENCE, figure)
        times_tasks = "\n* ignoring (mode) " + self.tasks(figure, 'mode="active"')
        mean, half = (f"({self._read(each, figure)} and {difference})" for each in (_MEAN, _UNCERTAINTY))
        added, whole = (f"sum({each}{times_tasks})" for each in (difference, mean))
        return f"-{added}\n/ {whole}\nand abs({added})\n> sqrt(sum(({half}{times_tasks}) ^ 2))"

    def _scaled(self, metric: str, figure: Figure) -> str:
        value = self._read(metric, figure)
        share = value if figure is SCORE else f"{value}\n/ {self._read(_MEAN, figure)}"
        return grouped("max", ("job", AGENT), share)

    def _read(self, metric: str, figure: Figure, *extra: str) -> str:
        return _latest(selector(metric, *self.matchers, f'figure="{_FIGURES[figure]}"', *extra))


def _latest(series: str) -> str:
    # A plain selector looks back no further than the step, and would blink while the rules run.
    return f"last_over_time({series}[{2 * HOLDOUT_STEP_MINUTES}m])"
