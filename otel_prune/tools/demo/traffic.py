"""Endless traffic for dashboards: agents that each show one thing worth seeing."""

import itertools
import random
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from otel_prune import PruneConfig, Pruner
from otel_prune.testing._capture.recorder import Recorder
from otel_prune.tools.demo.task import Task, work
from otel_prune.tools.demo.tickets import Tickets
from otel_prune.tools.demo.workspace import Workspace


class Agent(NamedTuple):
    name: str
    model: str
    story: str
    tenant: str
    lines_per_read: int
    reads: tuple[int, int]  # the fewest and the most in a task
    repeats: float = 0.0  # the share of reads that repeat a much earlier one
    settings: Mapping[str, Any] = {}


AGENTS = (
    Agent("coder", "gpt-5.5", "long tasks, where pruning pays", "acme", 900, (50, 70)),
    Agent(
        *("reviewer", "gpt-5.6", 'short tasks under policy="threshold": loses money', "acme", 400, (8, 14)),
        settings={"policy": "threshold"},
    ),
    Agent("triage", "gpt-5.4-mini", "small results: never fires", "globex", 80, (10, 15)),
    Agent("researcher", "gpt-5.4", "reads cleared results again", "globex", 600, (30, 50), repeats=0.25),
    Agent("migrator", "gpt-5.5", "shadow mode", "globex", 900, (50, 70), settings={"mode": "shadow"}),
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
        PruneConfig(**agent.settings) if agent.settings else None,
        tracer_provider=recorder.tracer_provider,
        meter_provider=recorder.meter_provider,
    )
    tracer = recorder.tracer_provider.get_tracer(__package__)
    chance = random.Random(agent.name)
    for number in itertools.count():
        name = f"{agent.name}-{number % _CONVERSATION_NAMES}"
        with closing(work(_task(agent, number, workspace, chance), workspace, pruner, tracer)) as calls:
            while True:
                with pruner.conversation(name, tenant=agent.tenant):  # other agents' calls come in between
                    call = next(calls, None)
                if call is None:
                    break
                yield call


def _task(agent: Agent, number: int, workspace: Workspace, chance: random.Random) -> Task:
    reads = workspace.reads(agent.lines_per_read)
    steps = chance.sample(reads, min(len(reads), chance.randint(*agent.reads)))
    for index in range(_FAR_BACK, len(steps)):
        if chance.random() < agent.repeats:
            steps[index] = steps[chance.randint(0, index - _FAR_BACK)]
    request = f"Ticket {number + 1}: check how {workspace.subject} handles errors."
    return Task(agent.name, agent.model, request, steps)
