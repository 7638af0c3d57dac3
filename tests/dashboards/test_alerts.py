"""The rules and alerts under `promtool test rules`, on what real workers exported and on the corner cases."""

import json
import re
import subprocess
from collections import defaultdict
from dataclasses import replace
from random import Random

import pytest

from otel_prune.tools.impact import CALLS, SCORE, compare
from tests.dashboards.shipped import ALERTS, RULE_GROUPS, selectors
from tests.dashboards.workers import (
    FAULTY,
    HEALTHY,
    LOSING,
    NEVER_FIRES,
    REFETCHING,
    SHADOW,
    SILENT,
    UNPRICED,
    Exporter,
    Worker,
)
from tests.telemetry.tasks import generated_runs, split, sums
from tests.tools import find_tool

GROWING, LOSS, NO_USAGE = "OtelPruneContextGrowingWithoutFires", "OtelPruneLosingMoney", "OtelPruneNoUsage"
REFETCHES, ERRORS = "OtelPruneRefetchesHigh", "OtelPruneErrors"
UNITS_LOSS, NO_RULES = "OtelPruneLosingUnits", "OtelPruneRulesMissing"
SCORE_FELL, CALLS_ROSE = "OtelPruneScoreFell", "OtelPruneCallsRose"
MINUTES = 90
WORKER = {"job": "agents", "gen_ai_request_model": "gpt-5.5", "gen_ai_agent_name": "coder", "mode": "active"}


def off_the_beat(alert):
    """The alert with windows a millisecond shorter.

    Only promtool runs it at the very moment of the rules, when Prometheus 2 would read one step too many.
    """

    def shorter(window):
        return f"[{int(window[1]) * {'m': 60_000, 'h': 3_600_000}[window[2]] - 1}ms]"

    return alert | {"expr": re.sub(r"\[(\d+)([mh])\]", shorter, alert["expr"])}


@pytest.fixture
def promtool(tmp_path):
    """Runs one test of the rules. `series` maps names to values, one a minute."""

    def check(series, every="1m", has_rules=True, **expectations):
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        test = {"interval": "1m", "input_series": inputs, **expectations}
        # promtool runs every group at one interval, so a test takes the group that has it.
        (group,) = (group for group in RULE_GROUPS if group["interval"] == every)
        # Evaluating a rule takes time even when none of its metrics is there.
        metrics, rules = {name.partition("{")[0] for name in series}, []
        for rule in (*(group["rules"] if has_rules else ()), *map(off_the_beat, ALERTS.values())):
            read = {metric for metric, _ in selectors(rule["expr"])}
            if read & metrics or not read or not has_rules:
                rules.append(rule)
                metrics.add(rule.get("record"))
        (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "shipped", "rules": rules}]}))
        suite = {"rule_files": ["rules.yaml"], "evaluation_interval": every, "tests": [test]}
        (tmp_path / "test.yaml").write_text(json.dumps(suite))
        command = [find_tool("promtool"), "test", "rules", "test.yaml"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return check


def ever_firing(*expected, window=MINUTES):
    """Expects just these pairs of alert and agent to fire at some time in the last `window` minutes."""
    firing = f'max_over_time(ALERTS{{alertstate="firing"}}[{window}m])'
    samples = [
        {"labels": f'{{alertname="{alert}", gen_ai_agent_name="{agent}"}}', "value": 1}
        for alert, agent in expected
    ]
    query = f"sum by (alertname, gen_ai_agent_name) ({firing})"
    return {"promql_expr_test": [{"expr": query, "eval_time": f"{MINUTES}m", "exp_samples": samples}]}


def named(metric, **labels):
    return (
        metric
        + "{"
        + ",".join(f'{name}="{value}"' for name, value in (WORKER | labels).items() if value != "")
        + "}"
    )


def counter(each_minute):
    """A counter that does not exist until it has counted something."""
    total, values = 0, []
    for minute in range(MINUTES + 1):
        total += each_minute(minute)
        values.append(str(total or "_"))
    return " ".join(values)


def steady(amount):
    return counter(lambda minute: amount)


def once(at):
    return counter(lambda minute: int(minute == at))


def calls(size=lambda minute: 10_000, each_minute=1):
    """Skipped calls that report their usage."""
    series = {
        named("prune_evaluations_total", decision="skip", reason="no_candidates"): steady(each_minute),
        named("prune_context_count"): steady(each_minute),
        named("prune_context_sum"): counter(lambda minute: each_minute * size(minute)),
    }
    for bound in ("8000", "16000", "24000", "32000", "48000", "64000", "96000", "128000", "+Inf"):
        within = [each_minute * (size(minute) <= float(bound)) for minute in range(MINUTES + 1)]
        series[named("prune_context_bucket", le=bound)] = counter(within.__getitem__).replace("_", "0")
    return series


def costs(pruned, unpruned, metric="prune_cost_total", **labels):
    each = {"pruned": pruned, "unpruned": unpruned}
    return {named(metric, scenario=name, **labels): steady(hourly / 60) for name, hourly in each.items()}


def units(pruned, unpruned, **labels):
    return costs(pruned, unpruned, "prune_units_total", **labels)


def refetched(**each_minute):
    return {
        named("prune_tool_tokens_total", kind="refetched", gen_ai_tool_name=tool): steady(tokens)
        for tool, tokens in each_minute.items()
    }


def holdout(count=400, **how_active_differs):
    chance = Random(1)
    return sums(split(chance, generated_runs(chance, **how_active_differs), generated_runs(chance), count))


def seen_once(totals):
    """Sums that were first seen at one scrape, of a process that then exited."""
    series = {}
    for (name, mode, group), value in totals.items():
        labels = {"mode": mode, "task_group": group, "gen_ai_request_model": ""}
        series[named(f"{name.replace('.', '_')}_total", **labels)] = f"_x40 {value} stale"
    return series


def one_long_conversation(minute):
    return 64_000 + 500 * minute


FIRES = named("prune_evaluations_total", decision="fire")
FAULTS = named("prune_evaluations_total", decision="skip", reason="error")
SKIPS = named("prune_evaluations_total", decision="skip", reason="no_candidates")
WAITS = named("prune_evaluations_total", decision="skip", reason="below_payback")
REFETCHED = named("prune_refetch_total")
GAPS = named("prune_missed_calls_total")

CASES = {
    "no series at all": ({}, None),
    "small prompts, and no fire, cost or refetch series yet": (calls(), None),
    "a large prompt that does not grow": (calls(lambda minute: 60_000), None),
    "a growing prompt that is still small": (calls(lambda minute: 2000 + 200 * minute), None),
    "a growing prompt with hardly any calls": (calls(one_long_conversation, 0.2), None),
    "a growing prompt that has never fired": (calls(one_long_conversation), GROWING),
    "many growing conversations with a level mean": (calls(lambda m: 5000 + 20_000 * (m % 5)), GROWING),
    "a growing prompt whose fires stopped": (calls(one_long_conversation) | {FIRES: once(1)}, GROWING),
    "a growing prompt that fires": (calls(one_long_conversation) | {FIRES: steady(0.1)}, None),
    "a growing prompt whose fire waits for its payback": (
        calls(one_long_conversation) | {WAITS: steady(1)},
        None,
    ),
    "a saving": (costs(pruned=8, unpruned=10), None),
    "a loss of cents": (costs(pruned=0.2, unpruned=0.1), None),
    "a loss of 2 percent": (costs(pruned=102, unpruned=100), None),
    "a loss of 20 percent": (costs(pruned=12, unpruned=10), LOSS),
    "a loss that is only modelled, in a holdout": (
        costs(12, 10, mode="holdout") | units(3e6, 2e6, mode="holdout"),
        None,
    ),
    "a loss beside a holdout's modelled saving": (costs(12, 10) | costs(1, 99, mode="holdout"), LOSS),
    "an unpriced saving": (units(pruned=2e6, unpruned=3e6), None),
    "a small unpriced loss": (units(pruned=30_000, unpruned=20_000), None),
    "an unpriced loss": (units(pruned=3e6, unpruned=2e6), UNITS_LOSS),
    "a priced loss, which has units too": (costs(12, 10) | units(3e6, 2e6), LOSS),
    "calls missed all the time, as by several workers": (calls() | {GAPS: steady(2)}, None),
    "calls without usage, from a process that exports once": ({SKIPS: "_x40 25 stale"}, NO_USAGE),
    "refetches, from such a process": ({FIRES: "_x40 15 stale", REFETCHED: "_x40 5 stale"}, REFETCHES),
    "usage that never came": ({SKIPS: steady(1)}, NO_USAGE),
    "usage that stopped": (calls() | {named("prune_context_count"): once(0)}, NO_USAGE),
    "usage for nine calls in ten": (calls() | {named("prune_context_count"): steady(0.9)}, None),
    "a few calls without usage": ({SKIPS: steady(0.2)}, None),
    "refetches at one call in twenty": (calls(each_minute=10) | {REFETCHED: steady(0.5)}, None),
    "refetches at one call in five": (calls(each_minute=10) | {REFETCHED: steady(2)}, REFETCHES),
    "one refetch among few calls": (calls(each_minute=0.1) | {REFETCHED: steady(0.05)}, None),
    "a single error, first seen at 1": (calls() | {FAULTS: once(40)}, ERRORS),
    "an error in a worker that then exits": ({FAULTS: "_x40 1 stale"}, ERRORS),
}


@pytest.mark.parametrize(("series", "alert"), CASES.values(), ids=CASES)
def test_a_case_raises_its_alert_and_no_other(promtool, series, alert):
    promtool(series, **ever_firing(*([(alert, "coder")] if alert else [])))


def notification(alert, labels, description):
    written = ALERTS[alert]["annotations"]
    annotations = {"summary": written["summary"], "runbook": written["runbook"], "description": description}
    expected = {"exp_labels": labels | {"severity": "warning"}, "exp_annotations": annotations}
    return {"alertname": alert, "eval_time": f"{MINUTES}m", "exp_alerts": [expected]}


@pytest.mark.parametrize(
    ("totals", "alerts"),
    [
        (holdout(success=0.2), [SCORE_FELL]),
        (holdout(effort=2), [CALLS_ROSE]),
        (holdout(effort=0.5, success=0.9), []),
        (holdout(), []),
        (holdout(100, effort=1.15, success=0.4), []),
        (holdout(20, effort=9, success=0), []),
    ],
    ids=["a lower score", "more calls", "better in both", "no difference", "unclear harm", "too few tasks"],
)
def test_a_holdout_alerts_on_clear_harm_only(promtool, totals, alerts):
    score, calls = compare(totals, SCORE), compare(totals, CALLS)
    findings = {
        SCORE_FELL: f"scored {score.holdout.mean - score.active.mean:.2f} less",
        CALLS_ROSE: f"took {100 * (calls.active.mean / calls.holdout.mean - 1):.4g}% more calls",
    }
    who = {"job": "agents", "gen_ai_agent_name": "coder"}
    told = [
        notification(a, who, f"Over 7 days, pruned tasks of coder (agents) {findings[a]}.") for a in alerts
    ]
    firing = ever_firing(*((alert, "coder") for alert in alerts))
    promtool(seen_once(totals), every="5m", alert_rule_test=told, **firing)


def test_scores_that_cannot_belong_to_the_tasks_raise_no_alert(promtool):
    totals = holdout(success=0.2)
    totals["prune.impact.scored", "active", 3] += 20
    promtool(seen_once(totals), every="5m", **ever_firing())


def test_missing_rules_raise_an_alert(promtool):
    description = ALERTS[NO_RULES]["annotations"]["description"]
    promtool(calls(), has_rules=False, alert_rule_test=[notification(NO_RULES, {}, description)])


def test_a_single_failure_at_any_stage_alerts(promtool):
    series = {'prune_errors_total{job="agents", mode="active", stage="summarize"}': once(80)}
    finding = 'Workers of agents failed about 1 times at the stage "summarize" in 15 minutes.'
    labels = {"job": "agents", "mode": "active", "stage": "summarize"}
    promtool(
        series, alert_rule_test=[notification(ERRORS, labels, f"{finding} The calls themselves went ahead.")]
    )


def test_a_first_fire_ends_the_alert_although_its_counter_never_rose(promtool):
    growing = calls(one_long_conversation)
    promtool(growing, **ever_firing((GROWING, "coder"), window=10))
    promtool(growing | {FIRES: once(75)}, **ever_firing(window=10))


def test_an_old_error_does_not_alert_again_after_a_gap_in_the_scrapes(promtool):
    promtool({FAULTS: "1x40 _x20 1x30"}, **ever_firing(window=60))


def test_each_real_worker_raises_the_alert_for_its_own_fault_and_healthy_ones_none(promtool):
    shadows = [
        replace(habits, agent="trial", config={**habits.config, "mode": "shadow"})
        for habits in (LOSING, NEVER_FIRES)
    ]
    fleet = (HEALTHY, SHADOW, UNPRICED, *shadows, NEVER_FIRES, LOSING, SILENT, REFETCHING, FAULTY)
    exporter, values = Exporter(), defaultdict(lambda: ["_"] * (MINUTES + 1))
    workers = [exporter.worker(habits) for habits in fleet]
    for minute in range(MINUTES + 1):
        for worker in workers:
            worker.run(1)
        for name, value in exporter.scrape("agents").items():
            values[name][minute] = str(value)

    whole, pruned = Worker(UNPRICED).run(MINUTES + 1), workers[fleet.index(UNPRICED)]
    uncached = [sum(bill.prompt - bill.cache_read for bill in worker.bills) for worker in (whole, pruned)]
    assert uncached[1] > 1.5 * uncached[0]  # its loss is real

    faults = {GROWING: NEVER_FIRES, LOSS: LOSING, NO_USAGE: SILENT, REFETCHES: REFETCHING, ERRORS: FAULTY}
    assert {*faults, NO_RULES, UNITS_LOSS, SCORE_FELL, CALLS_ROSE} == set(ALERTS)
    expected = [*((alert, habits.agent) for alert, habits in faults.items()), (UNITS_LOSS, "unknown")]
    # promtool is slow to load the rest.
    needed = (
        "prune_evaluations",
        "prune_context",
        "prune_cost",
        "prune_units",
        "prune_refetch",
        "prune_errors",
    )
    series = {name: " ".join(each) for name, each in values.items() if name.startswith(needed)}
    promtool(series, **ever_firing(*expected))


@pytest.mark.parametrize(
    ("alert", "series", "finding"),
    [
        (GROWING, calls(lambda m: 5000 + 20_000 * (m % 5)), "{who} has not fired for 30 minutes, and a "
         "tenth of its prompts exceed 88k tokens."),
        (LOSS, costs(12, 10), "{who} paid $2.00 more for input in the last hour than the modelled cost of "
         "the same calls unpruned."),
        (NO_USAGE, {SKIPS: steady(1)}, "Fewer than half of the 30 calls by {who} in 30 minutes reported "
         "usage."),
        (REFETCHES, calls(each_minute=10) | {REFETCHED: steady(2)}, "{who} repeats a cleared tool call at "
         "20% of its LLM calls."),
        (REFETCHES, calls(each_minute=10) | {REFETCHED: steady(2)} | refetched(read=900, grep=50), "{who} "
         "repeats a cleared tool call at 20% of its LLM calls. The most refetched tool is read."),
        (UNITS_LOSS, units(3e6, 1.5e6), "{who} used 1.5M more token units of input in the last hour than the "
         "modelled cost of the same calls unpruned."),
        (ERRORS, calls() | {FAULTS: steady(0.2)}, "{who} skipped about 3 calls with an error in 15 minutes. "
         "The calls themselves went ahead."),
    ],
    ids=lambda value: value if value in list(ALERTS) else "",
)  # fmt: skip
def test_a_notification_says_who_how_much_and_what_to_do(promtool, alert, series, finding):
    description = finding.format(who="coder on gpt-5.5 (agents)")
    promtool(series, alert_rule_test=[notification(alert, WORKER, description)])
