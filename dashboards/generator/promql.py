"""The PromQL over recorded series. Sums keep `mode`, so shadow figures are never added to real ones."""

import json
from dataclasses import dataclass, replace

from otel_prune.telemetry import catalogue
from otel_prune.telemetry.catalogue import Instrument

MODEL, AGENT, TOOL = "gen_ai_request_model", "gen_ai_agent_name", "gen_ai_tool_name"
# Each dashboard variable and the label that it filters. A variable's choices depend on those before it.
FILTERS = {"job": "job", "provider": "gen_ai_provider_name", "model": MODEL, "agent": AGENT, "mode": "mode"}
# How often the rules record. A holdout has many series and is read a week at a time, so its step is longer.
STEP_MINUTES, HOLDOUT_STEP_MINUTES = 1, 5

RULES_LOADED = "prune:rules:loaded"
BUDGETS = "prune:budgets:1m"  # calls by `protected_tokens`
SPENT_COST, SPENT_UNITS = "prune:spent_cost:1m", "prune:spent_units:1m"  # in the scenario that was sent

_BILLED = 'kind=~"uncached|cache_read|cache_write"'
_DIFFERENT = 1.01  # the ends of a range are told apart once their ratio passes this


def exported(instrument: Instrument, part: str = "total") -> str:
    """The name that Prometheus gives to a counter, or to a histogram's `bucket`, `sum` or `count`."""
    return f"{instrument.name.replace('.', '_')}{'_seconds' if instrument.unit == 's' else ''}_{part}"


def recorded(instrument: Instrument, part: str = "total") -> str:
    """The name of the series that holds what all workers added to it in each step."""
    step = HOLDOUT_STEP_MINUTES if instrument in catalogue.IMPACT else STEP_MINUTES
    return f"prune:{exported(instrument, part).removeprefix('prune_').removesuffix('_total')}:{step}m"


def recorded_by_group(instrument: Instrument) -> str:
    """The same for a holdout's counter with its `task_group` kept, which only the spread needs."""
    return recorded(instrument, "by_group")


EVALUATIONS = recorded(catalogue.EVALUATIONS)
_TOKENS, _COST, _UNITS = map(recorded, (catalogue.TOKENS, catalogue.COST, catalogue.UNITS))


def matchers(*variables: str) -> tuple[str, ...]:
    return tuple(f'{FILTERS[name]}=~"${name}"' for name in variables)


def selector(metric: str, *conditions: str) -> str:
    return f"{metric}{{{', '.join(dict.fromkeys(conditions))}}}" if conditions else metric


def grouped(operator: str, labels: tuple[str, ...], series: str) -> str:
    return f"{operator} by ({', '.join(labels)}) ({series})" if labels else f"{operator}({series})"


def labelled(series: str, label: str, value: str) -> str:
    return f'label_replace({series}, "{label}", {json.dumps(value)}, "", "")'


def copied(series: str, source: str, label: str) -> str:
    return f'label_join({series}, "{label}", "", "{source}")'


def constant(variable: str) -> str:
    """A variable's value as a line, or nothing while it is empty. The sum keeps the query valid then."""
    return f"vector(${variable} + 0) > 0"


@dataclass(frozen=True)
class Figures:
    """Queries for what workers counted in a window of time."""

    window: str
    only: tuple[str, ...] = ()  # label matchers
    by: tuple[str, ...] = ("mode",)  # the labels that sums keep

    def split_by(self, *labels: str) -> "Figures":
        return replace(self, by=(*self.by, *labels))

    def where(self, *conditions: str) -> "Figures":
        return replace(self, only=(*self.only, *conditions))

    def in_mode(self, mode: str) -> "Figures":
        return self.where(f'mode="{mode}"')

    def in_all_modes(self) -> "Figures":
        """For what was really spent, which is as real in one mode as in another."""
        return replace(self, by=tuple(label for label in self.by if label != "mode"))

    def over(self, window: str) -> "Figures":
        return replace(self, window=window)

    def total(self, metric: str, *extra: str) -> str:
        return grouped("sum", self.by, self._counted(metric, *extra))

    def calls(self, *extra: str) -> str:
        return self.total(EVALUATIONS, *extra)

    def call_count(self) -> str:
        """`calls`, from a series that rises at each. A restart is unseen in one that goes from 1 to 1."""
        return self.total(recorded(catalogue.DURATION, "count"))

    def calls_with_usage(self) -> str:
        return self.total(recorded(catalogue.CONTEXT, "count"))

    def fires(self) -> str:
        return self.calls('decision="fire"')

    def fire_rate(self) -> str:
        return _share(self.fires(), self.call_count())

    def or_zero(self, count: str) -> str:
        """The count, or 0 where there were calls and its counter does not exist yet."""
        return f"{count}\nor 0 * ({self.calls()} > 0)"

    def left_out(self) -> str:
        omitted = 'kind="omitted"'
        # Outside active mode the omitted tokens were sent, so the billed ones already include them.
        whole = f"{self._counted(_TOKENS, _BILLED)} or {self.in_mode('active')._counted(_TOKENS, omitted)}"
        return _share(self.total(_TOKENS, omitted), grouped("sum", self.by, whole))

    def cache_hit_ratio(self) -> str:
        return _share(self.total(_TOKENS, 'kind="cache_read"'), self.total(_TOKENS, _BILLED))

    def cost(self, scenario: str) -> str:
        return self.total(_COST, f'scenario="{scenario}"')

    def units(self, scenario: str) -> str:
        return self.total(_UNITS, f'scenario="{scenario}"')

    def spent(self) -> str:
        return self.total(SPENT_COST)

    def missed(self, *extra: str) -> str:
        """What cache misses cost above a hit."""
        return self.total(recorded(catalogue.MISS_COST), *extra)

    def needed(self) -> str:
        """What was spent, less the misses: new tokens, and old ones at the price of a hit."""
        return f"{self.spent()}\n- {self.missed()}\nor {self.spent()}"

    def missed_share(self) -> str:
        """The share of the input's cost that was cache misses. It needs no price."""
        return _share(self.total(recorded(catalogue.MISS_UNITS)), self.total(SPENT_UNITS))

    def least_saving(self) -> str:
        """The low end of the modelled saving, in dollars."""
        return f"({self._baseline('min', _COST)} > 0)\n- {self.cost('pruned')}"

    def most_saving(self) -> str:
        """The high end, where it differs."""
        return f"{self._higher_baseline(_COST)}\n- {self.cost('pruned')}"

    def least_share_saved(self) -> str:
        """The low end as a share of the input's cost: in dollars, or else in token units."""
        dollars, units = (f"({self._baseline('min', metric)} > 0)" for metric in (_COST, _UNITS))
        return f"1 - {self.cost('pruned')}\n/ {dollars}\nor 1 - {self.units('pruned')}\n/ {units}"

    def most_share_saved(self) -> str:
        """The high end, where it differs."""
        dollars = f"1 - {self.cost('pruned')}\n/ {self._higher_baseline(_COST)}"
        units = f"1 - {self.units('pruned')}\n/ {self._higher_baseline(_UNITS)}"
        # Over several models the low end is in dollars as soon as one has a price, and so must this be.
        return f"{dollars}\nor {units}" + ("" if MODEL in self.by else f"\nunless {self.spent()}")

    def failures(self, *extra: str) -> str:
        """Failures by `stage`. They have no provider, model or agent to filter by."""
        absent = matchers("provider", "model", "agent")
        unfiltered = replace(self, only=tuple(each for each in self.only if each not in absent))
        return f"{unfiltered.split_by('stage').total(recorded(catalogue.ERRORS), *extra)} > 0"

    def tool_tokens(self, kind: str) -> str:
        return f"""({self.total(recorded(catalogue.TOOL_TOKENS), f'kind="{kind}"')} > 0)"""

    def refetches(self) -> str:
        return self.total(recorded(catalogue.REFETCH))

    def refetch_rate(self) -> str:
        """Refetches per active call. Shadow mode clears nothing, so its zero would be a false comfort."""
        return _share(self.refetches(), self.in_mode("active").calls())

    def buckets(self, histogram: Instrument, *extra: str) -> str:
        return self.split_by("le").total(recorded(histogram, "bucket"), *extra)

    def quantile(self, quantile: float, histogram: Instrument) -> str:
        # The comparison drops the NaN of a period without calls.
        return f"histogram_quantile({quantile}, {self.buckets(histogram)}) >= 0"

    def mean(self, histogram: Instrument, *extra: str) -> str:
        total, count = (self.total(recorded(histogram, part), *extra) for part in ("sum", "count"))
        return f"{total}\n/ ({count} > 0)"

    def beside_budget(self, figure: str) -> str:
        """The figure, once for each `protected_tokens` that was in force."""
        budgets = self.split_by("protected_tokens").total(BUDGETS)
        return f"0 * ({budgets} > 0)\n+ ignoring (protected_tokens) group_left ()\n({figure})"

    def _baseline(self, end: str, metric: str) -> str:
        """The `min` or `max` of the costs without pruning: by a host that compacts, and one that does not."""
        return grouped(end, self.by, self.split_by("scenario").total(metric, 'scenario!="pruned"'))

    def _higher_baseline(self, metric: str) -> str:
        return f"({self._baseline('max', metric)}\n> {_DIFFERENT} * {self._baseline('min', metric)})"

    def _counted(self, metric: str, *extra: str) -> str:
        return f"sum_over_time({selector(metric, *self.only, *extra)}[{self.window}])"


def _share(part: str, whole: str) -> str:
    """The quotient: 0 where the part has no series yet, and nothing where there was no traffic."""
    return f"({part}\nor 0 * {whole})\n/ ({whole} > 0)"


TOTAL = Figures("$__range", matchers(*FILTERS))
TREND = TOTAL.over("$__rate_interval")
EACH_AGENT = TOTAL.split_by(MODEL, AGENT)
