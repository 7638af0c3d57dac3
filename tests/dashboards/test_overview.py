"""Overview and Tuning on a real Prometheus, from reports whose every figure is known."""

import time
from collections import defaultdict
from dataclasses import replace

import pytest

from otel_prune.base import advice
from otel_prune.base.reports import CacheMiss, LongCache, PromptParts, UnusedTool
from tests.dashboards.prometheus import backfilled_prometheus, recorded_at
from tests.dashboards.shipped import (
    DASHBOARDS,
    PANELS,
    TARGETS,
    answer,
    column,
    filled,
    findings,
    name_of,
    panels,
)
from tests.dashboards.workers import Exporter
from tests.telemetry import reports

MINUTES = 25
CHOICES = dict.fromkeys(("provider", "model", "agent", "mode"), ".*")
CHOICES |= {"protected_tokens": "8000", "min_savings": "4096", "margin": "5"}
CHOICES |= {"__range": "30m", "__rate_interval": "4m", "__interval": "2m", "__interval_ms": "120000"}
QUESTIONS = ("Is it firing?", "Is the agent harmed?", "Is anything broken?")
AGENTS, DETAILS = "Agents", "Details by agent"

FIRE = replace(reports.FIRE, task_group=None, refetch_count=0, estimate_source="measured")
SKIP = replace(FIRE, decision="skip", reason="below_payback", tool_tokens=(), missed_calls=0)
FIRST = replace(SKIP, reason="no_candidates", estimate_source="no_data")
SAVED = replace(
    reports.OUTCOME,
    past_limit=True,
    prompt_parts=PromptParts(instructions=3000, tool_definitions=1200, results_protected=7800),
    unused_tools=(UnusedTool("deploy", 600), UnusedTool("read", 100)),
)
LOST = replace(SAVED, pruned_cost=0.2)
LARGE = replace(SAVED, prompt_tokens=90_000)
SELF_HOSTED = replace(SAVED, pruned_cost=None, unpruned_cost=None, compacted_cost=None, pruned_units=8000)
SELF_HOSTED = replace(SELF_HOSTED, unpruned_units=5000, compacted_units=5000)
PENNIES_LOST = replace(SAVED, pruned_cost=0.00117, unpruned_cost=0.001, compacted_cost=0.001)
HOSTED_FIRE = replace(FIRE, model="house-model", tool_tokens=(), missed_calls=0)
EVERYTHING = [(SKIP, None), (FIRE, replace(SAVED, compacted_cost=0.08)), (HOSTED_FIRE, SELF_HOSTED)]


def in_modes(calls, *modes):
    return [(replace(evaluation, mode=mode), outcome) for mode in modes for evaluation, outcome in calls]


def skipped(reason):
    return replace(SKIP, reason=reason), SAVED


def missed(cause, units=7440, **changes):
    return replace(SAVED, cache_miss=CacheMiss(cause, 8000, units * 5e-6, units), **changes)


# Each job's calls in every minute, with their outcomes.
JOBS = {
    "plain": in_modes(EVERYTHING, "active", "shadow"),
    "with-holdout": in_modes(EVERYTHING, "active", "shadow", "holdout"),
    "healthy": [(FIRST, SAVED), (FIRE, SAVED), *map(skipped, ("below_payback", "below_min_savings"))],
    "shadow": in_modes([(FIRE, SAVED)], "shadow"),
    "short": [(FIRST, SAVED), skipped("no_candidates")],
    "waiting": [(SKIP, LARGE), (replace(SKIP, reason="no_candidates"), LARGE)],
    "large": [(replace(SKIP, reason="no_candidates"), LARGE)],
    "losing": [(FIRE, LOST)],
    "pennies": [(FIRE, PENNIES_LOST)],
    "shadow-loss": in_modes([(FIRE, PENNIES_LOST)], "shadow"),
    "held-out-loss": in_modes([(FIRE, LOST)], "holdout"),
    "sliding": [(FIRST, missed("history_changed"))],
    "few-misses": [(FIRE, missed("fire")), (FIRE, missed("tools_changed", 100))],
    "pausing": [(FIRE, missed("expired", long_cache=LongCache(7440, 3000)))],
    "sleeping": [(FIRE, missed("expired", long_cache=LongCache(1000, 3000)))],
    "refused": [skipped("behind_kept_result")],
    "unpriced": [(HOSTED_FIRE, SELF_HOSTED)],
    "refetching": [(replace(FIRE, refetch_count=1), SAVED)],
    "refetch-loss": [(replace(FIRE, refetch_count=1), LOST)],
    "odd-tenant": [(FIRE, SAVED), (replace(FIRE, tenant="(none given)"), SAVED)],
    "silent": [(FIRST, None)],
    "one-call": [(FIRST, SAVED)],
    "threaded": [
        *[skipped("below_payback")] * 3,
        *[skipped("server_side_history")] * 2,
        skipped("signed_reasoning"),
    ],
    "raising": [(FIRE, SAVED), skipped("error")],
    "mixed": [*[(FIRE, SAVED)] * 5, (replace(FIRST, agent="cron"), SAVED)],
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    samples, start = defaultdict(list), int(time.time()) - 3600
    for job, calls in JOBS.items():
        exporter = Exporter()
        if job in ("plain", "with-holdout"):
            for mode in {evaluation.mode for evaluation, _ in calls}:
                exporter.observer._on_error("summarize", mode)
        for minute in range(MINUTES):
            for evaluation, outcome in calls:
                exporter.observer.on_evaluation(evaluation)
                if outcome:
                    exporter.observer.on_outcome(replace(outcome, evaluation=evaluation))
            if minute in (0, 20, 22, 24):
                for series, value in exporter.scrape(job).items():
                    samples[series].append((minute, value))
    # It still exports, but made its last call before the time range.
    for series, value in exporter.scrape("idle").items():
        if "cron" not in series:
            samples[series] = [(minute, value) for minute in (-20, 0, 24)]

    def results(query, job, **choices):
        return prometheus.query(
            filled(query, CHOICES | choices | {"job": job}), time=recorded_at(start, MINUTES - 1)
        )

    with backfilled_prometheus(tmp_path_factory.mktemp("prometheus"), samples, start) as prometheus:
        yield results


@pytest.fixture
def ask(results):
    def ask(target, *labels, job="plain", **choices):
        """The values of a named target or of a query, by the given labels or by all."""
        query = TARGETS[target]["expr"] if target in TARGETS else target
        return {
            " ".join(r["metric"][label] for label in labels or sorted(r["metric"])): float(r["value"][1])
            for r in results(query, job, **choices)
        }

    return ask


def test_the_first_screen_has_the_four_questions_the_findings_the_spending_and_the_tenants():
    tops = {name_of(panel): panel["gridPos"] for panel in DASHBOARDS["overview"]["panels"]}
    assert [name[-1] for name, place in tops.items() if place["y"] == 0] == ["?"] * 4
    for name in ("What needs attention", "Spent on input, and on what", "Tenants"):
        assert tops[name]["y"] + tops[name]["h"] <= 16


def answers(results, job):
    return [
        answer(
            title, [float(r["value"][1]) for t in PANELS[title]["targets"] for r in results(t["expr"], job)]
        )
        for title in QUESTIONS
    ]


LOSS, WAITING, STUCK = "Yes: an agent runs at a loss", "Not yet: skips are normal", "No: see the table"
UNPRUNED, WOULD = "Some calls go unpruned", "It would: shadow mode"


@pytest.mark.parametrize(
    ("job", "firing", "broken", "cures"),
    [
        ("healthy", "Yes", "No", []),
        ("shadow", WOULD, "No", []),
        ("short", WAITING, "No", []),
        ("waiting", WAITING, "No", []),
        ("large", STUCK, UNPRUNED, [advice.STALLS["nothing_to_clear"].do]),
        ("losing", "Yes", LOSS, [advice.LOSSES["active"].do]),
        ("pennies", "Yes", LOSS, [advice.LOSSES["active"].do]),
        ("unpriced", "Yes", LOSS, [advice.LOSSES["active"].do]),
        ("shadow-loss", WOULD, "No, but do not switch on", [advice.LOSSES["shadow"].do]),
        ("held-out-loss", WAITING, "No", []),
        ("sliding", WAITING, "Yes: costly cache misses", [advice.CACHE_MISSES["history_changed"].do]),
        ("few-misses", "Yes", "No", []),
        ("pausing", "Yes", "No", [advice.LONG_CACHE.do]),
        ("sleeping", "Yes", "No", []),
        ("refetching", "Yes", "Yes: many refetches", [advice.LOSSES["refetches"].do]),
        ("refetch-loss", "Yes", LOSS, [advice.LOSSES["refetches"].do]),
        ("silent", STUCK, "Yes: usage is missing", [advice.STALLS["no_usage"].do]),
        ("one-call", STUCK, UNPRUNED, [advice.STALLS["only_first_calls"].do]),
        (
            "threaded",
            STUCK,
            UNPRUNED,
            [advice.SKIPS["server_side_history"], advice.SKIPS["signed_reasoning"]],
        ),
        ("refused", STUCK, UNPRUNED, [advice.SKIPS["behind_kept_result"]]),
        ("raising", "Yes", "Yes: errors", [advice.SKIPS["error"]]),
    ],
)
def test_the_answers_and_the_findings_say_what_is_wrong(results, job, firing, broken, cures):
    assert answers(results, job) == [firing, "Unknown: set holdout=0.1", broken]
    assert sorted(cure for _, _, cure in findings(lambda query: results(query, job))) == sorted(cures)


@pytest.mark.parametrize("job", ["idle", "nobody"])
def test_without_recent_calls_it_says_so_and_shows_no_saving(results, ask, job):
    assert answers(results, job) == ["No calls in this range"] * 3
    tile = PANELS["What share of cost does it save?"]
    assert not any(ask(target["expr"], job=job) for target in tile["targets"])
    assert tile["fieldConfig"]["defaults"]["noValue"].startswith("No calls")
    assert findings(lambda query: results(query, job)) == []


def test_a_busy_agent_does_not_make_anothers_skips_look_normal(results):
    assert [agent for agent, _, _ in findings(lambda query: results(query, "mixed"))] == ["cron"]


@pytest.mark.parametrize("board", ["overview", "tuning"])
def test_a_holdout_changes_no_active_or_shadow_figure_but_what_was_spent(ask, board):
    for panel in panels(DASHBOARDS[board]):
        names = {f"{name_of(panel)} {target['refId']}" for target in panel["targets"]} & set(TARGETS)
        if panel["title"].startswith("Spent") or not names or "prune:impact" in str(panel):
            continue
        figures = {name: ask(name) for name in names - {"Tenants A"}}
        assert any(figures.values()), panel["title"]
        for name, alone in figures.items():
            beside = {key: n for key, n in ask(name, job="with-holdout").items() if "holdout" not in key}
            assert beside == pytest.approx(alone), name


def test_a_holdout_row_shows_what_it_spent_and_no_saving(ask):
    def modes(heading):
        return set(ask(column(AGENTS, heading), "mode", job="with-holdout"))

    assert modes("Spent") == {"active", "shadow", "holdout"}
    assert [modes(each) for each in ("Modelled", "up to", "Modelled $", "up to $")] == [
        {"active", "shadow"}
    ] * 4
    assert set(ask("Modelled saving per hour vs unpruned A", job="with-holdout")) == {"active", "shadow"}
    assert ask("Tenants A", job="with-holdout") == pytest.approx(
        {"(none given)": MINUTES * (0.06 + 2 * 0.105)}
    )


def test_a_tenant_may_bear_the_name_that_stands_for_none(ask):
    assert ask("Tenants A", job="odd-tenant") == pytest.approx({"(none given)": MINUTES * 2 * 0.06})


def test_a_priced_saving_does_not_hide_an_unpriced_loss(results, ask):
    shares = ask(column(AGENTS, "Modelled"), "gen_ai_request_model", mode="active")
    assert shares == pytest.approx({"gpt-5.5": 1 - 0.06 / 0.08, "house-model": 1 - 8000 / 5000})
    assert ask(column(AGENTS, "up to $"), "mode", mode="active") == pytest.approx({"active": MINUTES * 0.045})
    rows = findings(lambda query: results(query, "plain", mode="active"))
    assert advice.LOSSES["active"].do in [cure for _, _, cure in rows]


def test_tokens_by_tool(ask):
    columns = [ask(f"Tokens by tool {letter}", "gen_ai_tool_name", mode="active") for letter in "ABCD"]
    assert columns == [{"read": 125_000}, {"read": 150_000, "grep": 75_000}, {"read": 50_000}, {"read": 0.4}]


def test_the_prompt_by_part_and_the_tools_that_no_call_used(ask):
    parts = ask("Prompt by part, as sent A", "part", job="losing")
    assert parts == {"instructions": 0.25, "tool_definitions": 0.1, "results_protected": 0.65}
    unused = [
        ask(f"Tools declared and never called {each}", "gen_ai_tool_name", job="losing") for each in "AB"
    ]
    assert unused == [{"deploy": MINUTES * 600}, {"deploy": 0.05}]


def test_calls_past_the_limit_missed_calls_and_a_failure_whose_counter_never_rose_are_shown(ask):
    assert ask(column(DETAILS, "Would not fit"), "mode", job="losing") == {"active": MINUTES}
    assert ask(column(DETAILS, "Would not fit"), "mode", job="silent") == {"active": 0}
    assert ask(column(DETAILS, "Missed calls"), "mode", job="losing") == {"active": 2 * MINUTES}
    assert ask("Failures by stage A", "stage", mode="active", agent="triage") == {"summarize": 1}
