"""The dashboards and rules on a real Prometheus: `python -m tests.benchmarks.dashboards [HOURS]`.

100 workers export once a minute for three hours, or for HOURS. They are copies of five real ones, each an
agent with a holdout and tool names. Before them lies a week of their holdouts' recorded series. The figures
are Prometheus' own CPU time. Exits 1 if a panel takes over a second, or the rules a tenth of a core.
"""

import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from itertools import cycle, pairwise
from pathlib import Path
from statistics import median

import yaml

from tests.dashboards import shipped
from tests.dashboards.backfill import CODER, with_tools
from tests.dashboards.prometheus import BATCH_MINUTES, recorded_at, running_prometheus
from tests.dashboards.remote_write import labels_of, packed_labels, packed_samples
from tests.dashboards.workers import HEALTHY, Exporter

WORKERS, AGENTS, SHOWN_MINUTES, WEEK_MINUTES = 100, 5, 180, 7 * 24 * 60
REAL_MINUTES = 60  # of each real worker. After them its counters rise again as they did in those
MOST_PANEL_SECONDS, MOST_CORES = 1.0, 0.1
CHOICES = dict.fromkeys(("job", "provider", "model", "agent", "mode"), ".*")
CHOICES |= {"protected_tokens": "8000", "min_savings": "4096", "margin": "5"}
RANGES = {"overview": "3h", "tuning": "3h", "impact": "7d"}


def habits_of(number):
    habits = with_tools(CODER, "read_file", "grep", "run_tests", unused=("deploy",))
    config = habits.config | {"holdout": 0.2}
    return replace(habits, agent=f"agent-{number}", calls=8 + number, config=config, tenant="acme")


def exports(habits):
    """Each series of a real worker, with its value at each minute. It makes two calls a minute."""
    exporter, values = Exporter(), defaultdict(lambda: [0.0] * REAL_MINUTES)
    worker = exporter.worker(habits)
    for minute in range(REAL_MINUTES):
        worker.run(2)
        for series, value in exporter.scrape("agents").items():
            if series.startswith("prune_"):
                values[series][minute] = value
    return values


def write_week(prometheus, kinds, start):
    """What the rules would have recorded of the holdouts, had the same traffic gone on for a week."""
    times = [recorded_at(start, minute) - 1 for minute in range(-WEEK_MINUTES, -5, 5)]
    steps = defaultdict(lambda: [0.0] * (REAL_MINUTES // 5 - 1))
    for name, values in (each for kind in kinds for each in kind.items() if "prune_impact" in each[0]):
        labels, stem = labels_of(name), name.partition("_total")[0].replace("prune_", "prune:")
        arm = {label: labels[label] for label in ("job", "gen_ai_agent_name", "mode")}
        group = {"__name__": f"{stem}_by_group:5m", "task_group": labels["task_group"]}
        for recorded in (arm | {"__name__": f"{stem}:5m"}, arm | group):
            for step, (before, after) in enumerate(pairwise(values[::5])):
                steps[packed_labels(recorded)][step] += (after - before) * WORKERS / AGENTS
    series = {labels: list(zip(times, cycle(each))) for labels, each in steps.items()}
    for day in range(0, len(times), 288):
        prometheus.write(labels + packed_samples(each[day : day + 288]) for labels, each in series.items())


def write_hours(prometheus, kinds, start, minutes):
    copies = range(WORKERS // AGENTS)
    labels = {
        name: [packed_labels(labels_of(name) | {"instance": f"worker-{number}-{copy}"}) for copy in copies]
        for number, kind in enumerate(kinds)
        for name in kind
    }
    for first in range(0, minutes, BATCH_MINUTES):
        batch = range(first, min(first + BATCH_MINUTES, minutes))
        for kind in kinds:
            samples = {
                name: packed_samples(
                    (start + 60 * m, values[m % REAL_MINUTES] + m // REAL_MINUTES * values[-1]) for m in batch
                )
                for name, values in kind.items()
            }
            prometheus.write(each + samples[name] for name in kind for each in labels[name])
        prometheus.record(start, [minute for minute in batch if minute >= minutes - SHOWN_MINUTES])


def cpu_seconds(prometheus, work):
    before = prometheus.own_metric("process_cpu_seconds_total")
    work()
    return prometheus.own_metric("process_cpu_seconds_total") - before


def typical_seconds(prometheus, work):
    return median(cpu_seconds(prometheus, work) for _ in range(3))


def draw(prometheus, board, panel, end):
    """Ask for all of a panel, as Grafana does."""
    step = 60 * SHOWN_MINUTES // panel.get("maxDataPoints", SHOWN_MINUTES)
    choices = CHOICES | {"__range": RANGES[board], "__rate_interval": "4m", "__interval": f"{step}s"}
    choices |= {"__interval_ms": str(1000 * step), **({"mode": "active"} if board == "tuning" else {})}
    results = []
    for target in panel["targets"]:
        query = shipped.filled(target["expr"], choices)
        if target["instant"]:
            results += prometheus.query(query, time=end)
        else:
            span = {"start": end - 60 * SHOWN_MINUTES, "end": end, "step": step}
            results += prometheus.api("query_range", query=query, **span)["result"]
    return results


def slowest_panels(prometheus, end):
    for name, board in shipped.DASHBOARDS.items():
        panels = [panel for panel in shipped.panels(board) if panel["datasource"]["type"] == "prometheus"]
        empty = [panel["title"] for panel in panels if not draw(prometheus, name, panel, end)]
        assert len(empty) < len(panels) / 4, empty
        seconds = {
            shipped.name_of(panel): typical_seconds(prometheus, lambda: draw(prometheus, name, panel, end))  # noqa: B023
            for panel in panels
        }
        slowest = max(seconds, key=seconds.get)
        print(
            f"{name} over {RANGES[name]}: {sum(seconds.values()):.2f} s for all {len(panels)} panels,",
            end=" ",
        )
        print(f"at most {seconds[slowest]:.2f} s ({slowest})", flush=True)
        yield seconds[slowest]


def cores_of_rules(prometheus, end):
    """One evaluation of each group of rules and alerts, divided by the group's interval."""
    usual = yaml.safe_load((shipped.ROOT / "prometheus" / "prometheus.yaml").read_text())["global"]
    cores = 0.0
    for group in (*shipped.RULE_GROUPS, *shipped.ALERT_GROUPS):
        interval = group.get("interval", usual["evaluation_interval"])
        queries = [rule["expr"] for rule in group["rules"]]
        seconds = typical_seconds(prometheus, lambda: [prometheus.query(q, time=end) for q in queries])  # noqa: B023
        cores += seconds / (int(interval[:-1]) * {"s": 1, "m": 60}[interval[-1]])
        print(f"{group['name']}: {seconds:.2f} s every {interval}", flush=True)
    print(f"rules and alerts: {cores:.3f} of a core")
    return cores


def main(hours=3):
    minutes = 60 * hours + 1
    start = int(time.time()) - 60 * (minutes + 2)
    kinds = [exports(habits_of(number)) for number in range(AGENTS)]
    plain = exports(replace(HEALTHY, policy="auto"))
    print(f"series of one agent: {len(plain)}; with a holdout and tool names, {max(map(len, kinds))}")
    print(f"longest query: {max(len(target['expr']) for target in shipped.TARGETS.values())} characters")
    with tempfile.TemporaryDirectory() as folder, running_prometheus(Path(folder), {}) as prometheus:
        write_week(prometheus, kinds, start)
        write_hours(prometheus, kinds, start, minutes)
        while cpu_seconds(prometheus, lambda: time.sleep(2)) > 0.1:  # it is compacting
            pass
        end = recorded_at(start, minutes - 1)
        slowest = max(slowest_panels(prometheus, end))
        return cores_of_rules(prometheus, end) > MOST_CORES or slowest > MOST_PANEL_SECONDS


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
