"""Short tasks under a holdout, for a scripted model that misses what was cleared.

The script does not know a task's arm. Like a real model, it has only the request to go by.
"""

import os
import random
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any

from otel_prune import PruneConfig, Pruner
from otel_prune.testing._capture.recorder import Recorder
from otel_prune.tools.demo.task import Task, work
from otel_prune.tools.demo.workspace import Workspace

AGENT, MODEL = "fixer", "gpt-4o"
STORY = "a holdout: cheaper, but more calls and worse scores"
SUCCESS, SUCCESS_AFTER_A_LOSS = 0.9, 0.45

_SETTINGS: dict[str, Any] = {"holdout": 0.5, "protected_tokens": 1500, "min_savings": 1500}
_LINES_PER_READ = 100
_READS = (12, 15)  # the fewest and the most in a task
_NEEDED_AT_THE_END = 2  # of the first reads


class Tickets:
    def __init__(self, workspace: Workspace, recorder: Recorder) -> None:
        # A setting in code would win over its variable, and these are worth trying.
        unset = {name: value for name, value in _SETTINGS.items() if not _variable(name)}
        self.pruner = Pruner(
            PruneConfig(**unset),
            tracer_provider=recorder.tracer_provider,
            meter_provider=recorder.meter_provider,
        )
        self._workspace = workspace
        self._reads = workspace.reads(_LINES_PER_READ)
        self._tracer = recorder.tracer_provider.get_tracer(__package__)

    def work(self, numbers: Iterable[int]) -> Generator[None, None, None]:
        """Do and score these tickets, pausing after each LLM call."""
        for number in numbers:
            yield from self._fix(f"ticket-{number}")

    def _fix(self, ticket: str) -> Generator[None, None, None]:
        chance = random.Random(ticket)
        steps = chance.sample(self._reads, chance.randint(*_READS))
        needed, last_planned, lost = steps[:_NEEDED_AT_THE_END], len(steps), []
        task = Task(AGENT, MODEL, f"Fix {ticket} in {self._workspace.subject}.", steps, conversation=ticket)
        with closing(work(task, self._workspace, self.pruner, self._tracer)) as requests:
            for call, request in enumerate(requests, 1):
                if call == last_planned:
                    seen = [message.get("content") for message in request.body["messages"]]
                    lost = [step for step in needed if self._workspace.run(*step) not in seen]
                    steps += lost
                yield
        is_solved = chance.random() < (SUCCESS_AFTER_A_LOSS if lost else SUCCESS)
        self.pruner.score(ticket, is_solved)


def _variable(setting: str) -> str:
    return os.environ.get(f"OTEL_PRUNE_{setting.upper()}", "").strip()
