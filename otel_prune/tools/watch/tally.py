"""All that has been received, in bounded memory. Receiving threads write it and the screen reads a copy."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from otel_prune.base.advice import CACHE_MISSES
from otel_prune.base.reports import TASK_GROUPS, LongCache
from otel_prune.telemetry import catalogue
from otel_prune.tools import impact
from otel_prune.tools.watch.growth import Growth
from otel_prune.tools.watch.otlp import Point, ReceivedDecision
from otel_prune.tools.watch.task_names import TaskNames

MAX_DECISIONS = 200
MAX_SOURCES = 500
MAX_TOOLS = 5000
MODES = ("active", "shadow", "holdout")

# For each counter that is shown: the label that splits it, and the values that are kept apart.
_COUNTERS: dict[catalogue.Instrument, tuple[str, Collection[str]]] = {
    catalogue.EVALUATIONS: ("decision", ("fire", "skip")),
    catalogue.TOKENS: ("kind", catalogue.TOKEN_KINDS),
    catalogue.COST: ("scenario", catalogue.SCENARIOS),
    catalogue.UNITS: ("scenario", catalogue.SCENARIOS),
    catalogue.REFETCH: ("", ()),
    catalogue.PAST_LIMIT: ("", ()),
    catalogue.PROMPT_TOKENS: ("part", catalogue.PROMPT_PARTS),
    catalogue.MISS_TOKENS: ("cause", CACHE_MISSES),
    catalogue.MISS_COST: ("cause", CACHE_MISSES),
    catalogue.MISS_UNITS: ("cause", CACHE_MISSES),
    catalogue.LONG_CACHE: ("kind", LongCache._fields),
}
_HISTOGRAMS = (catalogue.CONTEXT, catalogue.DURATION)
_SHOWN = {
    each.name
    for each in (*_COUNTERS, *_HISTOGRAMS, *catalogue.IMPACT, catalogue.ERRORS, catalogue.TOOL_TOKENS)
}
_SCORES = (catalogue.IMPACT_SCORED, catalogue.IMPACT_SCORE)
_GROUPS = {str(group): group for group in range(TASK_GROUPS)}

# By instrument name, then by a label's value ("" for none) or a bucket's index.
Totals = defaultdict[tuple[str, str | int], float]


class Source(NamedTuple):
    mode: str
    agent: str
    provider: str
    model: str


class ToolUse(NamedTuple):
    """What is known of one tool of one agent."""

    unused: float = 0  # the tokens of its definition, sent in conversations that had not called it
    is_called: bool = False


@dataclass
class Seen:
    """All that the screen is drawn from."""

    margin: float = impact.DEFAULT_MARGIN
    decisions: Sequence[ReceivedDecision] = ()  # the oldest first
    totals: dict[Source, Totals] = field(default_factory=dict)
    impact: defaultdict[tuple[str, str, int], float] = field(default_factory=lambda: defaultdict(float))
    impact_agents: set[str] = field(default_factory=set)  # that began tasks in a holdout
    tools: dict[tuple[str, str], ToolUse] = field(default_factory=dict)  # by agent and tool
    errors: Counter[str] = field(default_factory=Counter)  # by mode
    requests: int = 0
    refusals: int = 0
    last_refusal: str = ""
    may_have_missed: bool = False


class Tally:
    def __init__(self, agents: Collection[str] = (), margin: float = impact.DEFAULT_MARGIN) -> None:
        self._agents = agents  # all, if empty
        self._lock = threading.Lock()
        self._growth = Growth()
        self._seen = Seen(margin)
        self._task_names = TaskNames()
        self._metrics_time = 0  # of the newest point
        # Scores that name no agent are the chosen agents', as long as no other agent has tasks.
        self._scores_of_no_agent: defaultdict[tuple[str, str, int], float] = defaultdict(float)
        self._have_others_tasks = False

    def add_decisions(self, decisions: Iterable[ReceivedDecision]) -> None:
        now = time.time_ns()  # a wrong clock must not hold the top of the list
        new = [each._replace(time=min(each.time, now)) for each in decisions if self._shows(each.agent)]
        with self._lock:
            self._seen.requests += 1
            in_order = sorted([*self._seen.decisions, *new], key=lambda each: each.time)
            self._seen.decisions = in_order[-MAX_DECISIONS:]
            for each in new:
                if each.task and each.mode in catalogue.ARMS:
                    self._task_names.add(each.task, each.time, each.mode)

    def add_points(self, points: Iterable[Point]) -> None:
        # Read to the end first, so that a request which is refused halfway adds nothing.
        wanted = [point for point in points if self._wants(point)]
        with self._lock:
            self._seen.requests += 1
            for point in wanted:
                self._metrics_time = max(self._metrics_time, point.end)
                if any(amounts := self._growth.add(point)):
                    self._add(point, amounts)

    def add_refusal(self, reason: str) -> None:
        with self._lock:
            self._seen.refusals += 1
            self._seen.last_refusal = reason

    def seen(self) -> Seen:
        with self._lock:
            return replace(
                self._seen,
                totals={source: totals.copy() for source, totals in self._seen.totals.items()},
                impact=self._impact(),
                impact_agents=self._seen.impact_agents.copy(),
                tools=self._seen.tools.copy(),
                errors=self._seen.errors.copy(),
                may_have_missed=self._growth.may_have_missed,
            )

    def _impact(self) -> defaultdict[tuple[str, str, int], float]:
        sums = self._seen.impact.copy()
        if not self._have_others_tasks:
            for key, amount in self._scores_of_no_agent.items():
                sums[key] += amount
        self._task_names.catch_up(self._metrics_time)
        for name, arm, group in self._seen.impact:
            key = (catalogue.IMPACT_TASKS.name, arm, group)
            if name == catalogue.IMPACT_CALLS.name:
                sums[key] = self._task_names.corrected((arm, group), sums[key])
        return sums

    def _shows(self, agent: str) -> bool:
        return not self._agents or agent in self._agents

    def _wants(self, point: Point) -> bool:
        return (
            point.instrument.name in _SHOWN
            and point.labels.get("mode") in MODES
            and (
                point.instrument in (catalogue.ERRORS, catalogue.IMPACT_TASKS, *_SCORES)
                or self._shows(_source(point).agent)
            )
        )

    def _add(self, point: Point, amounts: Sequence[float]) -> None:
        instrument, source = point.instrument, _source(point)
        if instrument is catalogue.ERRORS or point.labels.get("reason") == "error":
            self._seen.errors[source.mode] += round(amounts[0])
        if instrument in catalogue.IMPACT:
            if (group := _GROUPS.get(point.labels.get("task_group", ""))) is not None:
                self._add_impact(instrument, source, group, amounts[0])
        elif instrument is catalogue.TOOL_TOKENS:
            key = (source.agent, point.labels.get(catalogue.TOOL, catalogue.UNKNOWN))
            if key in self._seen.tools or len(self._seen.tools) < MAX_TOOLS:
                use = self._seen.tools.get(key, ToolUse())
                if point.labels.get("kind") == "unused":
                    self._seen.tools[key] = use._replace(unused=use.unused + amounts[0])
                else:
                    self._seen.tools[key] = use._replace(is_called=True)
        elif instrument in _HISTOGRAMS:
            for bucket, count in enumerate(amounts[2:]):
                self._totals(source)[instrument.name, bucket] += count
        elif instrument in _COUNTERS:
            label, values = _COUNTERS[instrument]
            value = point.labels.get(label, "")
            self._totals(source)[instrument.name, value if value in values else ""] += amounts[0]

    def _add_impact(
        self, instrument: catalogue.Instrument, source: Source, group: int, amount: float
    ) -> None:
        key = (instrument.name, source.mode, group)
        if self._shows(source.agent):
            self._seen.impact[key] += amount
            if instrument is catalogue.IMPACT_TASKS and len(self._seen.impact_agents) < MAX_SOURCES:
                self._seen.impact_agents.add(source.agent)
        elif instrument is catalogue.IMPACT_TASKS:
            self._have_others_tasks = True
        elif source.agent == catalogue.UNKNOWN:
            self._scores_of_no_agent[key] += amount

    def _totals(self, source: Source) -> Totals:
        if source not in self._seen.totals and len(self._seen.totals) >= MAX_SOURCES:
            source = Source(source.mode, catalogue.OTHER, catalogue.OTHER, catalogue.OTHER)
        return self._seen.totals.setdefault(source, defaultdict(float))


def _source(point: Point) -> Source:
    provider, model, agent, mode = (
        point.labels.get(attribute.name) or catalogue.UNKNOWN for attribute in catalogue.IDENTITY
    )
    return Source(mode, agent, provider, model)
