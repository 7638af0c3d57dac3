"""The panels' queries, on a real Prometheus that holds what real workers exported."""

import math
import re
import time
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import pytest

from otel_prune.base import advice
from otel_prune.telemetry import catalogue
from tests.dashboards.prometheus import backfilled_prometheus, recorded_at
from tests.dashboards.shipped import PANELS, TARGETS, column, filled, findings, offered
from tests.dashboards.workers import (
    FAULTY,
    HEALTHY,
    LOSING,
    NEVER_FIRES,
    REFETCHING,
    SHADOW,
    SILENT,
    SLIDING,
    UNMARKED,
    UNPRICED,
    Exporter,
    Worker,
    dollars,
)

FLEET = (HEALTHY, SHADOW, LOSING, NEVER_FIRES, REFETCHING, SILENT, FAULTY, UNPRICED, SLIDING, UNMARKED)
TENANTS = {SLIDING.agent: "acme", UNMARKED.agent: "acme", LOSING.agent: "globex"}
# Its two calls come after the time range has begun, so each of its series is first seen at 1.
LATECOMER = replace(FAULTY, agent="latecomer")
CHOICES = {"job": "agents", "provider": ".*", "model": ".*", "agent": ".*", "mode": ".*"}
LINES = {"protected_tokens": "8000", "min_savings": "4096", "margin": "5"}
# These workers have no holdout, tool names or such faults. test_impact.py and test_overview.py have.
UNSEEN = (":5m", ":7d", "prune:tool", "prune:errors")
SEEN = {
    name: panel
    for name, panel in PANELS.items()
    if not all("expr" not in t or re.search("|".join(UNSEEN), t["expr"]) for t in panel["targets"])
}
MINUTES = 10


class Scene:
    """Each worker holds one conversation before the time range, and one within it."""

    def __init__(self):
        exporter, self.samples = Exporter(), defaultdict(list)
        self._workers = [exporter.worker(replace(each, tenant=TENANTS.get(each.agent))) for each in FLEET]
        for minute in (0, MINUTES):
            for worker in self._workers:
                worker.run(worker.habits.calls)
            if minute:
                exporter.worker(LATECOMER).run(2)
            # The same series under a second job would double any figure that ignored the job filter.
            for series, value in (exporter.scrape("agents") | exporter.scrape("copy")).items():
                self.samples[series].append((minute, value))
        self.start, self.milliseconds = int(time.time()) - 3600, 60_000 * MINUTES
        self.end = recorded_at(self.start, MINUTES)

    def bills(self, habits):
        return self._workers[FLEET.index(habits)].bills[-habits.calls :]

    def results(self, query, **choices):
        return self.prometheus.query(self.filled(query, **choices), time=self.end)

    def filled(self, text, **choices):
        times = dict.fromkeys(("__range", "__rate_interval", "__interval"), f"{self.milliseconds}ms")
        return filled(text, CHOICES | LINES | times | {"__interval_ms": str(self.milliseconds)} | choices)

    def ask(self, target, *labels, **choices):
        """The results of one query, or of all of a panel's, by the given labels or by mode."""
        queries = PANELS[target]["targets"] if target in PANELS else [TARGETS[target]]
        expressions = [self.filled(query["expr"], **choices) for query in queries]
        results = [result for each in expressions for result in self.prometheus.query(each, time=self.end)]
        keys = [
            " ".join(result["metric"].get(label, "") for label in labels or ["mode"]) for result in results
        ]
        assert len(keys) == len(set(keys))
        return {key: float(result["value"][1]) for key, result in zip(keys, results, strict=True)}

    def column(self, heading, table="Agents"):
        """A column of one of the overview's tables, by agent and mode."""
        results = self.prometheus.query(self.filled(column(table, heading)), time=self.end)
        return {"{gen_ai_agent_name} {mode}".format(**r["metric"]): float(r["value"][1]) for r in results}

    def detail(self, heading):
        return self.column(heading, "Details by agent")


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    scene, folder = Scene(), tmp_path_factory.mktemp("prometheus")
    with backfilled_prometheus(folder, scene.samples, scene.start) as scene.prometheus:
        yield scene


def unpruned_bills(habits):
    """What the same second conversation is billed without otel_prune."""
    return Worker(habits).run(2 * habits.calls).bills[-habits.calls :]


def tokens(bills):
    return sum(bill.prompt for bill in bills)


def test_every_panel_has_numbers(scene):
    for name, panel in SEEN.items():
        results = [result for target in panel["targets"] for result in scene.results(target["expr"])]
        assert results and all(math.isfinite(float(result["value"][1])) for result in results), name


def test_an_agent_without_traffic_shows_nothing_rather_than_zero(scene):
    queries = [target["expr"] for panel in SEEN.values() for target in panel["targets"]]
    queries = [query for query in queries if "prune:errors" not in query]  # those name no agent
    answered = [query for query in queries if scene.results(query, agent="nobody", protected_tokens="")]
    assert all(re.search(r"vector\([^(]*\)( > 0)?$", query) for query in answered)


def test_variables_offer_the_workers_labels(scene):
    def listed(board, name, **choices):
        return offered(scene.prometheus, board, name, CHOICES | choices)

    assert listed("overview", "job") == ["agents", "copy"]
    assert listed("overview", "provider") == ["anthropic", "openai", "unknown"]
    assert listed("overview", "model", provider="anthropic") == ["claude-opus-5-5", "claude-sonnet-5"]
    assert listed("overview", "agent", model="house-model") == ["unknown"]
    assert listed("overview", "mode") == ["active", "shadow"]
    assert listed("tuning", "protected_tokens") == ["8000"]
    assert listed("tuning", "min_savings") == ["4096"]


def test_calls_are_counted_by_agent_and_mode(scene):
    expected = {f"{h.agent or 'unknown'} {h.config.get('mode', 'active')}": h.calls for h in FLEET}
    assert scene.column("Calls") == pytest.approx(expected | {"latecomer active": 2})


def test_fire_rate(scene):
    target = "Fire rate over time"
    # 5,000-token results first lie outside the 8,000 protected at the fourth call. Every later call fires.
    assert scene.ask(target, agent="coder") == pytest.approx({"active": 27 / 30, "shadow": 27 / 30})
    assert scene.ask(target, agent="support") == pytest.approx({"active": 4 / 7})
    assert scene.ask(target, agent="analyst") == {"active": 0}
    assert scene.column("Fire rate")["support active"] == pytest.approx(4 / 7)


def test_left_out_is_the_same_share_of_the_unpruned_prompt_in_both_modes(scene):
    share = 1 - tokens(scene.bills(HEALTHY)) / tokens(scene.bills(SHADOW))
    assert 0.8 < share < 0.9
    shown = scene.detail("Left out")
    assert [shown["coder active"], shown["coder shadow"]] == pytest.approx([share, share], rel=0.005)
    assert scene.detail("Left out")["analyst active"] == 0


@pytest.mark.parametrize(("habits", "sign"), [(HEALTHY, 1), (LOSING, -1)], ids=["healthy", "losing"])
def test_net_saving_is_the_difference_from_an_unpruned_run(scene, habits, sign):
    whole, pruned = dollars(unpruned_bills(habits), habits.model), dollars(scene.bills(habits), habits.model)
    assert sign * (whole - pruned) > 0.05

    def highest(low, high):
        return (scene.column(low) | scene.column(high))[f"{habits.agent} active"]

    # One side of the panel's figure is modelled.
    assert highest("Modelled $", "up to $") == pytest.approx(whole - pruned, rel=0.02)
    share = highest("Modelled", "up to")
    assert share == pytest.approx(1 - pruned / whole, rel=0.02)


def test_a_saving_is_a_range_only_where_a_host_might_have_compacted(scene):
    for low, high in (("Modelled", "up to"), ("Modelled $", "up to $")):
        assert scene.column(low)["coder active"] < scene.column(high)["coder active"]
        assert "support active" not in scene.column(high)
    tile = [scene.ask(f"What share of cost does it save? {each}", agent="coder") for each in "CD"]
    assert tile == [{"active": scene.column(end)["coder active"]} for end in ("Modelled", "up to")]


def test_a_shadow_saving_is_never_added_to_the_real_one(scene):
    each = scene.column("Modelled $")
    real = sum(saving for who, saving in each.items() if who.endswith("active"))
    assert sum(scene.ask("Tenants B", "tenant").values()) == pytest.approx(real)
    highest = each | scene.column("up to $")
    assert highest["coder shadow"] == pytest.approx(highest["coder active"], rel=0.02)


def test_what_was_spent_is_the_providers_bill_by_agent_by_tenant_and_by_use(scene):
    billed, tenants = {}, defaultdict(float)
    for habits in FLEET:
        if habits.reports_usage and habits is not UNPRICED:
            who = f"{habits.agent} {habits.config.get('mode', 'active')}"
            billed[who] = dollars(scene.bills(habits), habits.model)
            tenants[TENANTS.get(habits.agent, "(none given)")] += billed[who]
    spent = scene.column("Spent")
    tenants["(none given)"] += spent["latecomer active"]
    assert {who: spent[who] for who in billed} == pytest.approx(billed)
    assert scene.ask("Tenants A", "tenant") == pytest.approx(tenants)
    uses = scene.ask("Spent on input, and on what", "cause")
    assert {"needed tokens", "our fires", "history_changed", "not_cached"} <= set(uses)
    assert sum(uses.values()) == pytest.approx(sum(spent.values()))
    hourly = scene.ask("Spent per hour", "cause")
    assert {use: hourly[use] * MINUTES / 60 for use in uses} == pytest.approx(uses)


@pytest.mark.parametrize(("habits", "cause"), [(SLIDING, "history_changed"), (UNMARKED, "not_cached")])
def test_a_host_that_wastes_the_cache_is_named_by_the_cause_alone(scene, habits, cause):
    rows = findings(lambda query: scene.results(query, agent=habits.agent))
    assert rows == [(habits.agent, f"Cache misses: {cause}", advice.CACHE_MISSES[cause].do)]
    assert scene.column("Misses")[f"{habits.agent} active"] > 0.4


def test_the_four_dimensions_are_drawn_by_agent(scene):
    def shown(panel, *labels):
        return scene.ask(panel, "gen_ai_agent_name", *labels, agent="coder|support", mode="active")

    # From the fourth call on there is one new candidate, and the boundary moves two messages a call.
    assert shown("candidate_count") == pytest.approx({"coder": 27 / 29, "support": 4 / 6})
    assert shown("protected_start_index")["support"] == pytest.approx((0 + 2 + 4 + 6 + 8 + 10) / 6, abs=0.5)
    assert shown("estimated_savings") == pytest.approx({"coder": 5000, "support": 5000}, rel=0.01)
    held = shown("protected_tokens", "protected_tokens")
    assert held["coder 8000"] == pytest.approx((6000 + 28 * 10_000) / 29, rel=0.01)


def test_net_saving_per_hour_is_the_total_spread_over_the_range(scene):
    hours = scene.milliseconds / 3_600_000
    hourly = scene.ask("Modelled saving per hour vs unpruned", agent="support")["active"]
    assert hourly * hours == pytest.approx(scene.column("Modelled $")["support active"])


def test_never_firing_saves_nothing_and_an_unpriced_model_has_no_figure(scene):
    assert scene.column("Modelled $")["analyst active"] == 0
    assert "unknown active" not in scene.column("Modelled $")
    assert scene.detail("Left out")["unknown active"] > 0.2


@pytest.mark.parametrize(("target", "quantile"), [("Context p50", 0.5), ("Context p95", 0.95)])
def test_context_percentiles_fall_in_the_bucket_of_the_true_size(scene, target, quantile):
    shown = scene.detail(target)
    for mode, habits in (("active", HEALTHY), ("shadow", SHADOW)):
        size = sorted(bill.prompt for bill in scene.bills(habits))[math.ceil(quantile * habits.calls) - 1]
        low, high = next(pair for pair in pairwise(catalogue.CONTEXT.buckets) if pair[0] < size <= pair[1])
        assert low < shown[f"coder {mode}"] <= high


def test_cache_hits_are_the_providers_own(scene):
    shown = scene.detail("Cache hits")
    for who, habits in (("coder active", HEALTHY), ("coder shadow", SHADOW), ("analyst active", NEVER_FIRES)):
        read = sum(bill.cache_read for bill in scene.bills(habits))
        assert shown[who] == pytest.approx(read / tokens(scene.bills(habits)))


def test_refetches_are_zero_when_there_are_none_and_absent_in_shadow_mode(scene):
    assert scene.ask("Refetches per call", agent="researcher") == pytest.approx({"active": 6 / 30})
    assert scene.ask("Refetches per call", agent="coder") == {"active": 0}


def test_skips_say_why_nothing_fires(scene):
    counts = {"first call": 1, "no_candidates": 2, "signed_reasoning": 27}
    shares = {reason: count / 30 for reason, count in counts.items()}
    assert scene.ask("Skips by reason, and what to do A", "reason", agent="analyst") == pytest.approx(counts)
    assert scene.ask("Skips by reason A", "reason", agent="analyst") == pytest.approx(shares)
    assert scene.ask("Skips by reason A", "reason", agent="batch") == pytest.approx({"first call": 1})


def test_a_single_error_shows_although_its_counter_never_rose(scene):
    none = dict.fromkeys(scene.column("Calls"), 0)
    assert scene.detail("Errors") == pytest.approx(none | {"triage active": 4, "latecomer active": 1})


def test_tuning_shows_the_savings_and_the_protected_region_of_a_known_worker(scene):
    coder = {"agent": "coder", "mode": "active"}
    assert scene.ask("Savings against the threshold A", **coder) == pytest.approx({"active": 5000}, rel=0.01)
    # The first call has no boundary and the second holds the opening and one result. Then there are two.
    held = scene.ask("Budget and protected region by agent A", "protected_tokens", **coder)
    assert held == pytest.approx({"8000": (6000 + 28 * 10_000) / 29}, rel=0.01)
    candidates = {float(le): n for le, n in scene.ask("Calls by candidate_count A", "le", **coder).items()}
    assert [candidates[0], candidates[1], candidates[math.inf]] == pytest.approx([2, 29, 29])
