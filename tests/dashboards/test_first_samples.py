"""Totals and the loss alert on a real Prometheus, for real workers that live for hours or export once."""

import time
from collections import defaultdict
from dataclasses import replace

import pytest

from tests.dashboards.prometheus import backfilled_prometheus, recorded_at
from tests.dashboards.shipped import ALERTS, PANELS, column, filled
from tests.dashboards.test_alerts import LOSS, ever_firing, promtool  # noqa: F401
from tests.dashboards.workers import HEALTHY, LOSING, Exporter, Worker, dollars

START, END = 30, 90  # minutes of the time range
STEADY = replace(HEALTHY, agent="steady")
RENAMED = replace(HEALTHY, agent="renamed")  # a new instance at each start, as when it pushes
RESET = replace(HEALTHY, agent="reset")  # always the same instance, as when it is scraped
ONCE = replace(LOSING, agent="once", calls=10)


class Fleet:
    def __init__(self):
        self.samples, self._plain = defaultdict(list), {}
        self.pruned, self.whole = defaultdict(list), defaultdict(list)  # each agent's bills in the range

    def run(self, habits, instance, minutes, each_minute=1):
        """One process, which exports at each of the minutes."""
        exporter = Exporter()
        worker = exporter.worker(habits)
        for minute in minutes:
            worker.run(each_minute)
            if minute > START:
                self.pruned[habits.agent] += worker.bills[-each_minute:]
                self.whole[habits.agent] += self._unpruned_bills(habits, len(worker.bills))[-each_minute:]
            for series, value in exporter.scrape("agents", instance=instance).items():
                self.samples[series].append((minute, value))

    def _unpruned_bills(self, habits, calls):
        """The bills of a process's first calls without otel_prune. All processes of an agent do the same."""
        if habits.agent not in self._plain:
            self._plain[habits.agent] = Worker(habits)
        worker = self._plain[habits.agent]
        return worker.run(calls - len(worker.bills)).bills[:calls]

    def saving(self, habits):
        whole, pruned = (dollars(bills[habits.agent], habits.model) for bills in (self.whole, self.pruned))
        return whole - pruned


@pytest.fixture(scope="module")
def fleet():
    fleet = Fleet()
    fleet.run(STEADY, "steady", range(START - 9, END + 1))
    for first in range(START - 9, END, 30):
        life = range(first, min(first + 30, END + 1))
        fleet.run(RENAMED, f"pod-{first}", life)
        fleet.run(RESET, "host:9464", life)
    for number in range(19):
        fleet.run(ONCE, f"job-{number}", [START + 1 + number], each_minute=10)
    return fleet


@pytest.fixture(scope="module")
def ask(fleet, tmp_path_factory):
    start = int(time.time()) - 2 * 3600
    choices = dict.fromkeys(("job", "provider", "model", "agent", "mode"), ".*")

    def ask(query, **chosen):
        query = filled(query, choices | {"__range": f"{END - START}m"} | chosen)
        results = prometheus.query(query, time=recorded_at(start, END))
        return {result["metric"].get("gen_ai_agent_name"): float(result["value"][1]) for result in results}

    with backfilled_prometheus(tmp_path_factory.mktemp("prometheus"), fleet.samples, start) as prometheus:
        yield ask


def test_the_totals_of_a_mixed_fleet_are_right(fleet, ask):
    calls = {agent: len(bills) for agent, bills in fleet.pruned.items()}
    savings = {habits.agent: fleet.saving(habits) for habits in (STEADY, RENAMED, RESET, ONCE)}
    assert calls["once"] == 190 and savings["once"] < -1
    assert ask(column("Agents", "Calls")) == calls
    spent = {
        habits.agent: dollars(fleet.pruned[habits.agent], habits.model)
        for habits in (STEADY, RENAMED, RESET, ONCE)
    }
    assert ask(column("Agents", "Spent")) == pytest.approx(spent)
    highest = ask(column("Agents", "Modelled $")) | ask(column("Agents", "up to $"))
    assert highest == pytest.approx(savings, rel=0.01)


def test_a_restart_at_the_start_of_the_range_loses_no_call(ask):
    # The range starts between the last export of one process and the first of the next.
    assert ask(column("Agents", "Calls"), __range="40m", agent="renamed") == {"renamed": 40}
    assert ask(column("Agents", "Calls"), __range="10m", agent="reset") == {"reset": 10}


def test_charts_show_processes_that_export_once(fleet, ask):
    hourly = PANELS["Modelled saving per hour vs unpruned"]["targets"][0]["expr"]
    shown = ask(hourly, agent="once", __interval="1h", __interval_ms="3600000")
    assert shown == pytest.approx({None: fleet.saving(ONCE)}, rel=0.02)


def test_the_loss_alert_fires_for_the_processes_that_export_once_and_for_no_other(fleet, ask, promtool):  # noqa: F811
    assert ask(ALERTS[LOSS]["expr"]) == pytest.approx({"once": -fleet.saving(ONCE)}, rel=0.02)
    costs = {
        name: " ".join(str(dict(samples).get(minute, "_")) for minute in range(END + 1))
        for name, samples in fleet.samples.items()
        if name.startswith("prune_cost_total")
    }
    promtool(costs, **ever_firing((LOSS, "once")))
