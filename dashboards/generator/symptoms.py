"""Queries that have a result only where something is wrong. The alerts and the Overview share them."""

from dashboards.generator.promql import SPENT_UNITS, Figures, recorded
from otel_prune.base import advice
from otel_prune.telemetry import catalogue

ENOUGH_CALLS = 20
LARGE_PROMPT = 32_000
ENOUGH_REFETCHES = 5
COSTLY_MISSES = 0.1  # of an agent's input cost, for one cause
_VISIBLE_LOSS = 1.01  # the least that a table shows as a loss. An alert waits for more
_MOSTLY = 0.8  # of an agent's calls. First calls stay well below it once conversations have two
_NO_CANDIDATES = 'reason="no_candidates"'


def losing(of: Figures) -> str:
    """Where pruning costs more even than a host that never compacts: in dollars, or else in token units."""
    dollars, units = (f"{cost('pruned')}\n/ ({cost('unpruned')} > 0)" for cost in (of.cost, of.units))
    return f"({dollars}\nor {units}) > {_VISIBLE_LOSS}\nand {of.calls()} >= {ENOUGH_CALLS}"


def missing_the_cache(of: Figures) -> str:
    """The share of input cost by `cause`, where it is large. Fires and pauses are judged by what pays."""
    missed = of.split_by("cause").total(recorded(catalogue.MISS_UNITS), 'cause!~"fire|expired"')
    return f"{missed}\n/ ignoring (cause) group_left () {of.total(SPENT_UNITS)} > {COSTLY_MISSES}"


def wanting_a_long_cache(of: Figures) -> str:
    saved, added = (of.total(recorded(catalogue.LONG_CACHE), f'kind="{kind}"') for kind in ("saved", "added"))
    return f"{saved}\n> {added}"


def lacking_usage(of: Figures) -> str:
    """The number of calls, where fewer than half reported usage."""
    return f"{of.calls()} >= {ENOUGH_CALLS}\nunless {of.calls_with_usage()}\n>= 0.5 * {of.calls()}"


def only_first_calls(of: Figures) -> str:
    """A host that rewrites its history makes first calls too, but is named by its misses."""
    first = _mostly(of, of.calls(_NO_CANDIDATES, 'estimate_source="no_data"'))
    rewritten = of.total(recorded(catalogue.MISS_UNITS), 'cause="history_changed"')
    return f"{first}\nand {of.calls_with_usage()}\n>= 0.5 * {of.calls()}\nunless {rewritten} > 0"


def nothing_to_clear(of: Figures) -> str:
    bounded = _mostly(of, of.calls(_NO_CANDIDATES, 'estimate_source!="no_data"'))
    return f"{bounded}\nand {of.mean(catalogue.CONTEXT)} > {LARGE_PROMPT}\nunless {of.fires()} > 0"


def skipping(of: Figures) -> str:
    """The skips that are not normal, by `reason`."""
    return of.split_by("reason").calls(f'reason=~"{"|".join(advice.SKIPS)}"') + " > 0"


def refetching(of: Figures) -> str:
    """Refetches per call, where they are many."""
    active = of.in_mode("active")
    return f"({active.refetches()} >= {ENOUGH_REFETCHES})\n/ {active.calls()} > {advice.MANY_REFETCHES}"


def _mostly(of: Figures, skips: str) -> str:
    return f"{skips} >= {ENOUGH_CALLS}\n> {_MOSTLY} * {of.calls()}"


# By their names in `advice.STALLS`.
STALLS = {
    "no_usage": lacking_usage,
    "only_first_calls": only_first_calls,
    "nothing_to_clear": nothing_to_clear,
}
