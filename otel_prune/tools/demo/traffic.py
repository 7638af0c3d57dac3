"""Endless traffic for dashboards: agents that each show one thing worth seeing."""

import itertools
import random
from collections.abc import Generator
from typing import NamedTuple

from otel_prune import PruneConfig, Pruner
from otel_prune.testing._capture.recorder import Recorder
from otel_prune.tools.demo.task import Task, work
from otel_prune.tools.demo.tickets import Tickets
from otel_prune.tools.demo.workspace import Workspace


class Agent(NamedTuple):
    name: str
    model: str
    story: str
    lines_per_read: int
    reads: tuple[int, int]  # the fewest and the most in a task
    repeats: float = 0.0  # the share of reads that repeat a much earlier one
    is_shadow: bool = False


AGENTS = (
    Agent("coder", "gpt-5.5", "long tasks, where pruning pays", 900, (50, 70)),
    Agent("reviewer", "gpt-5.6", "short tasks on a breakpoint cache: loses money", 400, (8, 14)),
    Agent("triage", "gpt-5.4-mini", "small results: never fires", 80, (10, 15)),
    Agent("researcher", "gpt-5.4", "reads cleared results again", 600, (30, 50), repeats=0.25),
    Agent("migrator", "gpt-5.5", "shadow mode", 900, (50, 70), is_shadow=True),
)

_CONVERSATION_NAMES = 20  # for each agent; reusing them keeps the Pruner's state small however long we run
_FAR_BACK = 8  # reads, by when a result is usually cleared


def traffic(workspace: Workspace, recorder: Recorder, first_ticket: int) -> Generator[None, None, None]:
    """Endless scripted traffic.

    Every step makes one LLM call for each agent, and one for the holdout's tickets.
    """
    workers: list[Generator[object, None, None]] = [
        *(_keep_working(agent, workspace, recorder) for agent in AGENTS),
        Tickets(workspace, recorder).work(itertools.count(first_ticket)),
    ]
    try:
        while True:
            for worker in workers:
                next(worker)
            yield
    finally:
        for worker in workers:
            worker.close()


def _keep_working(agent: Agent, workspace: Workspace, recorder: Recorder) -> Generator[object, None, None]:
    # Nothing else is set in code, so the OTEL_PRUNE_* variables reach every agent.
    pruner = Pruner(
        PruneConfig(mode="shadow") if agent.is_shadow else None,
        tracer_provider=recorder.tracer_provider,
        meter_provider=recorder.meter_provider,
    )
    tracer = recorder.tracer_provider.get_tracer(__package__)
    chance = random.Random(agent.name)
    for number in itertools.count():
        yield from work(_task(agent, number, workspace, chance), workspace, pruner, tracer)


def _task(agent: Agent, number: int, workspace: Workspace, chance: random.Random) -> Task:
    reads = workspace.reads(agent.lines_per_read)
    steps = chance.sample(reads, min(len(reads), chance.randint(*agent.reads)))
    for index in range(_FAR_BACK, len(steps)):
        if chance.random() < agent.repeats:
            steps[index] = steps[chance.randint(0, index - _FAR_BACK)]
    request = f"Ticket {number + 1}: check how {workspace.subject} handles errors."
    conversation = f"{agent.name}-{number % _CONVERSATION_NAMES}"
    return Task(agent.name, agent.model, request, steps, conversation)
