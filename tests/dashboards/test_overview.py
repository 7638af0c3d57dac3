"""Overview and Tuning on a real Prometheus, from reports whose every figure is known."""

import time
from collections import defaultdict
from dataclasses import replace

import pytest

from otel_prune.base.reports import PromptParts, UnusedTool
from tests.dashboards.prometheus import backfilled_prometheus
from tests.dashboards.shipped import DASHBOARDS, PANELS, TARGETS, column, filled, mapped, name_of, panels
from tests.dashboards.workers import Exporter
from tests.telemetry import reports

MINUTES = 25
CHOICES = dict.fromkeys(("provider", "model", "agent", "mode"), ".*")
CHOICES |= {"protected_tokens": "8000", "min_savings": "4096", "margin": "5"}
CHOICES |= {"__range": "30m", "__rate_interval": "210s", "__interval": "90s", "__interval_ms": "90000"}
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
SELF_HOSTED = replace(SAVED, pruned_cost=None, unpruned_cost=None, pruned_units=8000, unpruned_units=5000)
HOSTED_FIRE = replace(FIRE, model="house-model", tool_tokens=(), missed_calls=0)
EVERYTHING = [(SKIP, None), (FIRE, SAVED), (HOSTED_FIRE, SELF_HOSTED)]


def in_modes(calls, *modes):
    return [(replace(evaluation, mode=mode), outcome) for mode in modes for evaluation, outcome in calls]


def skipped(reason):
    return replace(SKIP, reason=reason), SAVED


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
    "unpriced": [(HOSTED_FIRE, SELF_HOSTED)],
    "refetching": [(replace(FIRE, refetch_count=1), SAVED)],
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
            filled(query, CHOICES | choices | {"job": job}), time=start + 60 * (MINUTES - 1)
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


def test_the_four_questions_are_the_first_row_and_the_agents_are_on_the_first_screen():
    *questions, agents = DASHBOARDS["overview"]["panels"][:5]
    assert [(panel["title"][-1], panel["gridPos"]["y"]) for panel in questions] == [("?", 0)] * 4
    assert agents is PANELS[AGENTS] and agents["gridPos"]["y"] + agents["gridPos"]["h"] <= 16


@pytest.mark.parametrize(
    ("job", "firing", "broken", "reason", "advice"),
    [
        ("healthy", "Yes", "No", "-", "normal"),
        ("shadow", "It would: shadow mode", "No", "-", "normal"),
        ("short", "Not yet: skips are normal", "No", "-", "normal"),
        ("waiting", "Not yet: skips are normal", "No", "-", "normal"),
        ("large", "No: see the table", "Some calls go unpruned", "nothing to clear", "keep_tools"),
        ("losing", "Yes", "Yes: an agent loses money", "-", "costs more"),
        ("unpriced", "Yes", "Fires add prefill work", "-", "prefill"),
        ("refetching", "Yes", "Yes: many refetches", "-", "keep_tools"),
        ("silent", "No: see the table", "Yes: usage is missing", "no usage", "record(usage)"),
        ("one-call", "No: see the table", "Some calls go unpruned", "only first calls", 'store="none"'),
        ("threaded", "No: see the table", "Some calls go unpruned", "server_side_history", "Send it whole"),
        ("raising", "Yes", "Yes: errors", "error", "The log"),
    ],
)
def test_the_answers_and_the_agents_row_say_what_is_wrong(results, ask, job, firing, broken, reason, advice):
    harm = "Unknown: set holdout=0.1"
    for title, expected in zip(QUESTIONS, (firing, harm, broken), strict=True):
        (value,) = ask(f"{title} A", job=job).values()
        assert mapped(title)[str(int(value))]["text"] == expected
    (row,) = (result["metric"] for result in results(PANELS[AGENTS]["targets"][-1]["expr"], job))
    shown = mapped(AGENTS)[row["advice"]]
    assert row["reason"] == reason and advice in shown["text"]
    assert (shown["color"] == "text") == (broken == "No")


@pytest.mark.parametrize("job", ["idle", "nobody"])
def test_without_recent_calls_it_says_so_and_calls_no_model_unpriced(ask, job):
    for title in QUESTIONS:
        (value,) = ask(f"{title} A", job=job).values()
        assert mapped(title)[str(int(value))]["text"] == "No calls in this range"
    for title in ("What share of cost does it save?", "Modelled saving vs unpruned"):
        assert not any(ask(target["expr"], job=job) for target in PANELS[title]["targets"])
        assert PANELS[title]["fieldConfig"]["defaults"]["noValue"].startswith("No calls")
    advice = ask(PANELS[AGENTS]["targets"][-1]["expr"], "advice", job=job)
    assert [mapped(AGENTS)[each]["text"] for each in advice] == ["No calls in this range."] * (job == "idle")


def test_a_busy_agent_does_not_make_anothers_skips_look_normal(ask):
    shares = ask("Skips by reason A", "reason", job="mixed")
    assert shares == pytest.approx({"only first calls": 1 / 6})


@pytest.mark.parametrize("board", ["overview", "tuning"])
def test_a_holdout_changes_no_active_or_shadow_figure_of_any_panel(ask, board):
    names = [f"{name_of(p)} {t['refId']}" for p in panels(DASHBOARDS[board]) for t in p["targets"]]
    for name in set(names) & set(TARGETS):
        if "prune_impact" not in TARGETS[name]["expr"]:
            beside = {key: n for key, n in ask(name, job="with-holdout").items() if "holdout" not in key}
            assert beside and beside == pytest.approx(ask(name)), name


def test_a_priced_saving_does_not_hide_an_unpriced_loss(ask):
    assert ask("Modelled saving vs unpruned A") == pytest.approx({"active": MINUTES * 0.045})
    assert ask("Modelled saving vs unpruned C") == {"active": MINUTES * -3000}
    assert ask("Modelled saving vs unpruned C", model="gpt-5.5") == {}
    shares = ask(column(AGENTS, "Modelled"), "gen_ai_request_model", mode="active")
    assert shares == pytest.approx({"gpt-5.5": 1 - 0.06 / 0.105, "house-model": 1 - 8000 / 5000})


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
    assert ask("Calls that would not have fitted A", job="losing") == {"active": MINUTES}
    assert ask("Calls that would not have fitted A", job="silent") == {"active": 0}
    assert ask(column(DETAILS, "Missed calls"), "mode", job="losing") == {"active": 2 * MINUTES}
    assert ask("Failures by stage A", "stage", mode="active", agent="triage") == {"summarize": 1}
