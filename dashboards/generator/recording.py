"""The recording rules: what all workers counted in each step, summed once so that no panel has to."""

from textwrap import indent

from dashboards.generator import week
from dashboards.generator.promql import (
    BUDGETS,
    HOLDOUT_STEP_MINUTES,
    RULES_LOADED,
    SPENT_COST,
    SPENT_UNITS,
    STEP_MINUTES,
    exported,
    grouped,
    labelled,
    recorded,
    recorded_by_group,
    selector,
)
from otel_prune.telemetry import catalogue
from otel_prune.telemetry.catalogue import Instrument

LAG_MINUTES = 1  # the time that an export has to arrive
# How far back a series' previous sample is looked for. A rule reads that much of every series each time,
# so the many series of buckets, tools and holdouts get less than the few of costs and counts.
_LONG_LOOKBACK, _SHORT_LOOKBACK = "1d", "6h"
_MEMORY = "15d"  # for a process, in one series of its own. It is Prometheus' default retention

_HEADER = """\
# Recording rules for otel_prune's dashboards and alerts, made by its dashboards/generator/recording.py.
#
# prune:NAME:1m is what all workers added to prune_NAME in one minute, so a total is its sum_over_time().
# Do not change a group's interval. increase() would miss a series' first sample, which is all that a short
# process sends. So a rule takes the latest sample less the one before, or all of it if it is new or lower.
# A process that returns after a longer silence than a rule looks back is not new: that export is left out.
#
# To fill the rules in for stored data, load them first, and run this once, at least three hours later:
#
#   promtool tsdb create-blocks-from rules --url URL --start START --end LOADED --output-dir blocks rules.yaml
#
# Then move what is in blocks/ into Prometheus' data directory. START and LOADED are Unix times. LOADED is
# when you loaded the rules: later minutes would count twice. Wait the three hours, because a restart drops
# every recent sample that is older than the newest block. One run is enough, since the rules that end
# in :7d read the filled week by themselves. But promtool hides one rule from another, so in filled data
# a process that returned after such a long silence counts again.
groups:
"""
_COUNTERS = (
    *(catalogue.EVALUATIONS, catalogue.TOKENS, catalogue.REFETCH, catalogue.ERRORS, catalogue.MISSED_CALLS),
    *(catalogue.PAST_LIMIT, catalogue.MISS_COST, catalogue.MISS_UNITS, catalogue.LONG_CACHE),
)
_HISTOGRAMS = (
    *(catalogue.CONTEXT, catalogue.SAVINGS, catalogue.TAIL_TOKENS, catalogue.CANDIDATE_COUNT),
    *(catalogue.PROTECTED_START_INDEX, catalogue.DURATION),
)


def recording_rules() -> str:
    calls, details = _Step(STEP_MINUTES, _LONG_LOOKBACK), _Step(STEP_MINUTES, _SHORT_LOOKBACK)
    tasks = _Step(HOLDOUT_STEP_MINUTES, _SHORT_LOOKBACK)
    each_call = (
        _rule(RULES_LOADED, "vector(1)"),
        calls.returns(),
        *(calls.total(counter) for counter in _COUNTERS),
        *(calls.total(histogram, part) for histogram in _HISTOGRAMS for part in ("sum", "count")),
        calls.scenarios(catalogue.COST),
        calls.scenarios(catalogue.UNITS),
        calls.spent(SPENT_COST, catalogue.COST),
        calls.spent(SPENT_UNITS, catalogue.UNITS),
        details.returns(),
        *(details.total(counter) for counter in (catalogue.PROMPT_TOKENS, catalogue.TOOL_TOKENS)),
        *(details.buckets(histogram) for histogram in _HISTOGRAMS),
        details.budgets(),
    )
    each_task = (
        tasks.returns(),
        *(tasks.by_arm(counter) for counter in catalogue.IMPACT),
        *(tasks.by_group(counter) for counter in catalogue.IMPACT if counter is not catalogue.IMPACT_METERED),
        *(_rule(*rule) for rule in week.rules()),
    )
    groups = (("otel-prune-calls", calls, each_call), ("otel-prune-tasks", tasks, each_task))
    return _HEADER + "\n".join(
        f"  - name: {name}\n    interval: {step.minutes}m\n    rules:\n{''.join(rules)}"
        for name, step, rules in groups
    )


class _Step:
    """The rules of a group that runs every so many minutes."""

    def __init__(self, minutes: int, lookback: str) -> None:
        self.minutes, self._lookback = minutes, lookback
        self._returned = f"prune:returned_after_{lookback}:{minutes}m"

    def returns(self) -> str:
        """The processes that export again after a silence longer than the other rules look back."""
        names = (exported(each, "count") for each in (catalogue.DURATION, catalogue.SCORE))
        alive = selector("", f'__name__=~"{"|".join(names)}"')
        samples = (self._latest(alive), self._previous(alive, _MEMORY), self._previous(alive, self._lookback))
        now, ever, lately = (grouped("group", ("job", "instance"), each) for each in samples)
        return _rule(self._returned, f"{now}\nand {ever}\nunless {lately}")

    def total(self, instrument: Instrument, part: str = "total") -> str:
        return _summed(
            recorded(instrument, part), _labels(instrument), self._added(exported(instrument, part))
        )

    def buckets(self, histogram: Instrument) -> str:
        """A View may leave a worker only the bucket without a bound, which says nothing of sizes."""
        metric = exported(histogram, "bucket")
        bounded = self._latest(selector(metric, 'le!="+Inf"'))
        added = f"(\n{indent(self._added(metric), '  ')}\n)\nand on (job, instance) {bounded}"
        return _summed(recorded(histogram, "bucket"), (*_labels(histogram), "le"), added)

    def by_arm(self, instrument: Instrument) -> str:
        labels = _labels(instrument, without="task_group")
        return _summed(recorded(instrument), labels, self._added(exported(instrument)))

    def by_group(self, instrument: Instrument) -> str:
        return _summed(recorded_by_group(instrument), _labels(instrument), self._added(exported(instrument)))

    def scenarios(self, instrument: Instrument) -> str:
        """A worker too old to report `compacted` has its `unpruned` for both ends of the range."""
        unpruned = self._added(exported(instrument), 'scenario="unpruned"')
        stand_in = labelled(f"\n{indent(unpruned, '  ')}", "scenario", "compacted")
        return _summed(recorded(instrument), _labels(instrument), self._added(exported(instrument)), stand_in)

    def spent(self, name: str, instrument: Instrument) -> str:
        sent = (('mode="active"', 'scenario="pruned"'), ('mode!="active"', 'scenario="unpruned"'))
        labels = _labels(instrument, without="scenario")
        return _summed(name, labels, *(self._added(exported(instrument), *each) for each in sent))

    def budgets(self) -> str:
        labels = (*_labels(catalogue.REFETCH), "protected_tokens")
        decisions = (catalogue.FIRE, catalogue.SKIP)
        return _summed(BUDGETS, labels, *(self._added(exported(each)) for each in decisions))

    def _added(self, metric: str, *conditions: str) -> str:
        series = selector(metric, *conditions)
        latest = self._latest(series)
        return (
            f"{latest}\n  - {self._previous(series, self._lookback)} >= 0"
            f"\nor {latest}\n  unless on (job, instance) {self._returned}"
        )

    def _latest(self, series: str) -> str:
        return f"last_over_time({series}[{self.minutes}m] offset {LAG_MINUTES}m)"

    def _previous(self, series: str, within: str) -> str:
        return f"last_over_time({series}[{within}] offset {LAG_MINUTES + self.minutes}m)"


def _labels(instrument: Instrument, without: str = "") -> tuple[str, ...]:
    names = ("job", *instrument.identity, *instrument.dimensions)
    return tuple(name.replace(".", "_") for name in names if name != without)


def _summed(name: str, labels: tuple[str, ...], *series: str) -> str:
    union = indent("\nor ".join(series), "  ")
    return _rule(name, grouped("sum", labels, f"\n{union}\n"))


def _rule(name: str, expression: str, figure: str = "") -> str:
    lines = [f"- record: {name}", "  expr: |", indent(expression, " " * 4)]
    if figure:
        lines += ["  labels:", f"    figure: {figure}"]
    return indent("\n".join(lines), " " * 6) + "\n"
