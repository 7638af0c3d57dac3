"""The number of tasks in a holdout, corrected by the names on spans.

Workers without Redis may each count a task, as when its sub-agent runs in another process, or may all leave
it to another. Counters cannot show that, but each span names its task and says whether it counted it.
"""

from collections import Counter, deque
from typing import NamedTuple

from cachetools import LRUCache

from otel_prune.tools.watch.otlp import TaskCall

MAX_NAMES = 100_000

Group = tuple[str, int]  # an arm, and a group in it


class _Finding(NamedTuple):
    time: int
    group: Group
    is_new_name: bool  # or else a name that was counted again


class TaskNames:
    def __init__(self) -> None:
        self._is_counted: LRUCache[tuple[int, Group], bool] = LRUCache(MAX_NAMES)
        self._ahead_of_metrics: deque[_Finding] = deque(maxlen=MAX_NAMES)
        self._names: Counter[Group] = Counter()
        self._recounts: Counter[Group] = Counter()

    def add(self, call: TaskCall, time: int, mode: str) -> None:
        group = (mode, call.group)
        was_counted = self._is_counted.get((call.name, group))
        self._is_counted[call.name, group] = was_counted or call.starts_task
        if was_counted is None or (was_counted and call.starts_task):
            self._ahead_of_metrics.append(_Finding(time, group, is_new_name=was_counted is None))

    def catch_up(self, metrics_time: int) -> None:
        """Take in the spans that the metrics have caught up with. A task must not count before its cost."""
        for _ in range(len(self._ahead_of_metrics)):
            if (finding := self._ahead_of_metrics.popleft()).time > metrics_time:
                self._ahead_of_metrics.append(finding)
            else:
                (self._names if finding.is_new_name else self._recounts)[finding.group] += 1

    def corrected(self, group: Group, counted: float) -> float:
        """A group's tasks. When spans are sampled, the correction is partial."""
        return max(counted - self._recounts[group], self._names[group])
