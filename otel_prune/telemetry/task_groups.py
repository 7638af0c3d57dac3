"""The points of the `prune.impact` counters: sums over the groups that a holdout hashes its tasks into."""

from collections.abc import Iterator, Mapping
from itertools import product

from otel_prune.base.reports import TASK_GROUPS, Evaluation, Outcome, Score
from otel_prune.telemetry import catalogue
from otel_prune.telemetry.labels import CappedNames, Labels, Point


class TaskGroups:
    def __init__(self, agents: CappedNames) -> None:
        self._agents = agents
        # By instrument and agent: the one arm and group seen so far, or None once all have been started.
        self._only_group: dict[tuple[str, str], tuple[str, int] | None] = {}

    def of_evaluation(self, evaluation: Evaluation) -> Iterator[Point]:
        amounts = {catalogue.IMPACT_CALLS: 1}
        if evaluation.starts_task:
            amounts[catalogue.IMPACT_TASKS] = 1
        if evaluation.starts_task or evaluation.repeat_count:  # no repeats at all must read as 0
            amounts[catalogue.IMPACT_REPEATS] = evaluation.repeat_count
        return self._points(evaluation, amounts)

    def of_outcome(self, outcome: Outcome) -> Iterator[Point]:
        is_pruned = outcome.evaluation.mode == "active"
        input_units = outcome.pruned_units if is_pruned else outcome.unpruned_units
        amounts = {
            catalogue.IMPACT_METERED: 1,
            catalogue.IMPACT_UNITS: input_units + catalogue.OUTPUT_UNITS * outcome.output_tokens,
        }
        if outcome.total_cost is not None:
            amounts[catalogue.IMPACT_COST] = outcome.total_cost
        return self._points(outcome.evaluation, amounts)

    def of_score(self, score: Score) -> Iterator[Point]:
        return self._points(score, {catalogue.IMPACT_SCORED: 1, catalogue.IMPACT_SCORE: score.value})

    def _points(
        self, task: Evaluation | Score, amounts: Mapping[catalogue.Instrument, float]
    ) -> Iterator[Point]:
        if task.task_group is None or task.mode not in catalogue.ARMS:
            return
        agent, group = self._agents.label(task.agent), (task.mode, task.task_group % TASK_GROUPS)
        for instrument, amount in amounts.items():
            # Series that stand at 0 let Prometheus see a restart, which it misses when 1 follows 1.
            # They wait for a second task, so that a process with one task exports only that one's.
            if self._only_group.setdefault((instrument.name, agent), group) not in (None, group):
                self._only_group[instrument.name, agent] = None
                for each in product(catalogue.ARMS, range(TASK_GROUPS)):
                    yield instrument, 0, _labels(agent, *each)
            yield instrument, amount, _labels(agent, *group)


def _labels(agent: str, arm: str, group: int) -> Labels:
    return {catalogue.AGENT.name: agent, "mode": arm, "task_group": group}
