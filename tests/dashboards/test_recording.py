"""The rules on a real Prometheus: silent and older processes, missing rules, and filling them in."""

import re
import subprocess
import time

import pytest

from tests.dashboards.prometheus import backfilled_prometheus, running_prometheus, wait_for
from tests.dashboards.shipped import (
    DASHBOARDS,
    PANELS,
    RULES_FILE,
    answer,
    column,
    filled,
    name_of,
    panels,
)
from tests.dashboards.test_alerts import named, promtool  # noqa: F401
from tests.tools import find_tool

CHOICES = dict.fromkeys(("job", "provider", "model", "agent", "mode"), ".*") | {"margin": "5"}
DAY = 24 * 60


def process(agent, exports, instance="a", **scenarios):
    """A process's series, from the dollars that it had spent at each minute. Scenarios cost a multiple."""
    who = {"gen_ai_agent_name": agent, "instance": f"{agent}-{instance}"}
    samples = {named("prune_duration_seconds_count", **who): list(exports.items())}
    for scenario, times in {"pruned": 1, "unpruned": 2, **scenarios}.items():
        costs = [(minute, times * cost) for minute, cost in exports.items()]
        samples[named("prune_cost_total", scenario=scenario, **who)] = costs
    return samples


def ask(prometheus, query, at, window="1h"):
    results = prometheus.query(filled(query, CHOICES | {"__range": window}), time=at)
    return {result["metric"].get("gen_ai_agent_name"): float(result["value"][1]) for result in results}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    start = int(time.time()) - 3600
    samples = {
        **process("hours", {-200: 100, 10: 100.5}),
        **process("night", {-DAY // 2: 100, 10: 100.5}),
        **process("days", {-3 * DAY: 100, 10: 100.25, 11: 100.75}),
        **process("new", {10: 100.5}),
        **process("upgrading", {10: 1}, "old"),
        **process("upgrading", {10: 1}, "new", compacted=1.5),
        **process("old", {10: 1}),
    }
    with backfilled_prometheus(tmp_path_factory.mktemp("prometheus"), samples, start) as prometheus:
        yield lambda heading: ask(prometheus, column("Agents", heading), start + 60 * 15)


def test_a_process_that_was_silent_is_not_counted_again(shown):
    # After more than a day, what it added up to its first export is not known.
    assert [shown("Spent")[agent] for agent in ("hours", "night", "days", "new")] == [0.5, 0.5, 0.5, 100.5]


def test_a_worker_that_reports_no_compacted_cost_counts_at_both_ends_of_the_range(shown):
    low, high = shown("Modelled $"), shown("up to $")
    assert (low["upgrading"], high["upgrading"]) == (1.5, 2)
    assert low["old"] == 1 and "old" not in high


def test_each_sample_counts_once_when_it_falls_on_the_moment_of_an_evaluation(promtool):  # noqa: F811
    series = {named("prune_refetch_total"): "_ 3 4 _ _ 9 2 2 5 stale"}
    total = {"expr": "sum(sum_over_time(prune:refetch:1m[1h]))", "eval_time": "20m"}
    promtool(series, promql_expr_test=[total | {"exp_samples": [{"labels": "{}", "value": 9 + 5}]}])


def test_a_worker_whose_view_leaves_one_bucket_is_in_no_distribution(promtool):  # noqa: F811
    buckets = {("whole", "1000"): "2 2", ("whole", "+Inf"): "3 3", ("viewed", "+Inf"): "50 50"}
    series = {named("prune_savings_bucket", instance=who, le=le): each for (who, le), each in buckets.items()}
    total = {"expr": "sum by (le) (sum_over_time(prune:savings_bucket:1m[1h]))", "eval_time": "10m"}
    counted = [{"labels": '{le="1000"}', "value": 2}, {"labels": '{le="+Inf"}', "value": 3}]
    promtool(series, promql_expr_test=[total | {"exp_samples": counted}])


def test_dashboards_say_that_rules_are_missing_until_they_are_filled_in_as_the_file_says(tmp_path):
    start = (int(time.time()) // 7200 - 3) * 7200
    loaded, samples = start + 1800, process("coder", {0: 1, 1: 3, 20: 7}) | process("once", {5: 2})
    samples["recent"] = [(4 * 60, 1)]
    for agent, tasks in (("coder", [(0, 1), (9, 4)]), ("once", [(5, 1)])):
        samples[named("prune_impact_tasks_total", gen_ai_agent_name=agent, task_group=0)] = tasks

    def complaining(prometheus):
        def words(panel):
            values = [n for t in panel["targets"] for n in ask(prometheus, t["expr"], loaded).values()]
            return answer(name_of(panel), values)

        tiles = {
            name: [p for p in panels(b) if "mappings" in p["fieldConfig"]["defaults"]]
            for name, b in DASHBOARDS.items()
        }
        return {
            name for name in tiles for tile in tiles[name] if words(tile) == "Recording rules are not loaded"
        }

    with backfilled_prometheus(tmp_path, samples, start, has_rules=False) as prometheus:
        assert complaining(prometheus) == set(DASHBOARDS)
        wait_for(lambda: prometheus.own_metric("prometheus_tsdb_blocks_loaded"), "the first hours' block")
        (line,) = re.findall(r"^# +promtool (.*)", RULES_FILE.read_text(), re.MULTILINE)
        given = {"URL": prometheus.url, "START": str(start), "LOADED": str(loaded), "rules.yaml": RULES_FILE}
        command = [find_tool("promtool"), *(given.get(word, word) for word in line.split())]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    for block in (tmp_path / "blocks").iterdir():
        block.rename(tmp_path / "data" / block.name)
    with running_prometheus(tmp_path, {}) as prometheus:
        assert complaining(prometheus) == set()
        assert ask(prometheus, column("Agents", "Spent"), loaded) == {"coder": 7, "once": 2}
        assert ask(prometheus, PANELS["Tasks"]["targets"][1]["expr"], loaded) == {None: 5}
        assert ask(prometheus, 'sum(prune_cost_total{scenario="pruned"})', start + 60 * 20) == {None: 7}
        assert ask(prometheus, "recent", start + 4 * 3600) == {None: 1}
