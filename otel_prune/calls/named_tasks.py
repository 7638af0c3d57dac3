"""The named tasks that a process has met: which have been counted, and under which agent."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from otel_prune.base.config import PruneConfig
from otel_prune.base.locks import ForkSafeLock
from otel_prune.base.reports import Evaluation, Outcome

_MOST_NAMES = 16_384


@dataclass(slots=True)
class NamedTask:
    agent: str | None  # of its first call
    is_counted: bool = False


class NamedTasks:
    """The latest names, as hashes. It is an observer, so that it meets every call, holdout or not."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._tasks: LRUCache[int, NamedTask] = LRUCache(_MOST_NAMES)

    def find(self, name: str) -> NamedTask | None:
        with self._lock.current:
            return self._tasks.get(hash(name))

    def count(self, name: str, agent: str | None) -> bool:
        """Mark a task as counted. True for the one caller that did so."""
        with self._lock.current:
            task = self._tasks.setdefault(hash(name), NamedTask(agent))
            if task.is_counted:
                return False
            task.agent, task.is_counted = agent, True
            return True

    def on_evaluation(self, evaluation: Evaluation, duration: float, /) -> None:
        if evaluation.conversation_id is not None:
            with self._lock.current:
                self._tasks.setdefault(hash(evaluation.conversation_id), NamedTask(evaluation.agent))

    def on_outcome(self, outcome: Outcome, /) -> None:
        pass


_shared: WeakKeyDictionary[object, dict[tuple[str, float], NamedTasks]] = WeakKeyDictionary()


def shared_tasks(counters: object, config: PruneConfig) -> NamedTasks:
    """The tasks of all the Pruners that write to `counters` and give each name the same arm."""
    return _shared.setdefault(counters, {}).setdefault((config.mode, config.holdout), NamedTasks())
