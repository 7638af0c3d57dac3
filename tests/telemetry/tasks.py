"""Finished tasks, published or generated, as sums and as the reports that a worker would make of them."""

import csv
from collections import Counter, defaultdict
from typing import NamedTuple

from otel_prune import Evaluation, Outcome
from otel_prune.base.reports import TASK_GROUPS, Score
from otel_prune.telemetry import catalogue

UNITS_PER_DOLLAR = 200_000


class Run(NamedTuple):
    cost: float
    calls: int
    score: float | None
    repeats: int = 0
    is_priced: bool = True
    has_usage: bool = True


class Task(NamedTuple):
    mode: str
    group: int
    run: Run


def published_runs(shared):
    """The 500 runs of each of `unmasked`, `small_window` and `large_window`. Repeats were not recorded."""
    runs = defaultdict(list)
    with (shared / "outcomes" / "openhands.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            calls = max(
                int(row["calls"]), 1
            )  # a few crashed at once, and a worker sees no task without a call
            runs[row["run"]].append(Run(float(row["cost_usd"]), calls, int(row["solved"])))
    return runs


def generated_runs(chance, count=500, *, price=1.0, effort=1.0, success=0.5):
    """Skewed as real ones are: cost grows faster than calls. One task in ten is never scored."""
    runs = []
    for _ in range(count):
        calls = 1 + int(effort * chance.lognormvariate(3.5, 0.7))
        score = int(chance.random() < success) if chance.random() < 0.9 else None
        runs.append(Run(price * calls**1.5 / 300, calls, score, int(calls * chance.random() / 10)))
    return runs


def split(chance, active, holdout, count=1000, share=0.5):
    """Each task falls into an arm by chance, and goes as a run drawn from that arm's did."""
    modes = ["holdout" if chance.random() < share else "active" for _ in range(count)]
    runs = {"active": active, "holdout": holdout}
    return [Task(mode, chance.randrange(TASK_GROUPS), chance.choice(runs[mode])) for mode in modes]


def sums(tasks):
    totals = Counter()
    for mode, group, run in tasks:
        amounts = {"tasks": 1, "calls": run.calls, "repeats": run.repeats}
        if run.has_usage:
            amounts |= {"metered": run.calls, "units": run.cost * UNITS_PER_DOLLAR}
            amounts["cost"] = run.cost * run.is_priced
        if run.score is not None:
            amounts |= {"scored": 1, "score": run.score}
        for name, amount in amounts.items():
            totals[f"prune.impact.{name}", mode, group] += amount
    return totals


def report_calls(observer, task, agent="coder"):
    """The first call carries all of the cost. The others are counted in one step, to save time."""
    mode, group, run = task
    first = Evaluation(
        decision="skip",
        reason="no_candidates",
        protected_tokens=8000,
        mode=mode,
        agent=agent,
        task_group=group,
        starts_task=True,
        repeat_count=run.repeats,
    )
    points = list(observer._task_groups.of_evaluation(first))
    labels = points[-1][2]
    points.append((catalogue.IMPACT_CALLS, run.calls - 1, labels))
    if run.has_usage:
        units, cost = run.cost * UNITS_PER_DOLLAR, run.cost if run.is_priced else None
        outcome = Outcome(
            evaluation=first, prompt_tokens=1, total_cost=cost, pruned_units=units, unpruned_units=units
        )
        points += [
            *observer._task_groups.of_outcome(outcome),
            (catalogue.IMPACT_METERED, run.calls - 1, labels),
        ]
    observer._report(points)


def report_score(observer, task, agent="coder"):
    if task.run.score is not None:
        observer._on_score(Score(task.run.score, task.mode, agent, task.group))
