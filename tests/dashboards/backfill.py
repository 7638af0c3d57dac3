"""Serves hours of varied traffic, for looking at the dashboards: `python -m tests.dashboards.backfill`.

Real workers make every call of the jobs `agents` and `quiet`. The job `trial` is a holdout of generated
tasks. The clock is made up: each scrape is filed a minute after the last.
"""

import math
import random
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from otel_prune.testing import Reply, filler
from tests.dashboards.prometheus import backfilled_prometheus, recorded_at
from tests.dashboards.workers import (
    HEALTHY,
    LOSING,
    REFETCHING,
    SLIDING,
    UNMARKED,
    UNPRICED,
    Exporter,
)
from tests.telemetry.tasks import generated_runs, report_calls, report_score, split

MINUTES = 191
SERVES_FOR = 1800  # seconds
chance = random.Random(7)


def around(median):
    return lambda turn: min(int(chance.lognormvariate(math.log(median), 0.9)), 20_000)


def with_tools(habits, *tools, unused=()):
    """The same habits, with a system prompt, tool names on, and the pages dealt out among these tools."""

    def script(turn):
        ((_, arguments),) = habits.script(turn).calls
        return Reply(calls=[(tools[arguments["page"] % len(tools)], arguments)])

    declared = [
        {"type": "function", "function": {"name": name, "description": filler(20 * len(name))}}
        for name in dict.fromkeys((*tools, *unused))
    ]
    return replace(
        habits, script=script, config={"tool_names": True}, instructions=1500, request={"tools": declared}
    )


USUAL = replace(HEALTHY, policy="auto")
UNUSED = ("deploy", "mcp__issue_tracker__create_or_update_comment")
CODER = with_tools(USUAL, "read_file", "grep", "read_file", "run_tests", "read_file", unused=UNUSED)
RESEARCHER = with_tools(replace(REFETCHING, policy="auto"), "search", "fetch_page", "search", "fetch_page")
REVIEWER = replace(USUAL, agent="reviewer", model="claude-sonnet-5", config={"mode": "shadow"})
HOSTED = replace(UNPRICED, agent="summarizer", policy="auto", config={"protected_tokens": 12_000})
# Each job's habits, how many conversations at once, and the minutes in which they run.
JOBS = {
    "agents": (
        (replace(CODER, calls=60, result_tokens=around(2500), tenant="acme"), 3, range(MINUTES)),
        (replace(REVIEWER, calls=40, result_tokens=around(1800), tenant="globex"), 1, range(MINUTES)),
        (replace(LOSING, calls=5, tenant="globex"), 1, range(MINUTES)),
        (replace(SLIDING, result_tokens=around(900), tenant="globex"), 1, range(60, MINUTES)),
        (replace(UNMARKED, result_tokens=around(1500), tenant="acme"), 1, range(MINUTES)),
        (replace(HOSTED, calls=50, result_tokens=around(1500)), 1, range(MINUTES)),
        (replace(RESEARCHER, result_tokens=around(3000), tenant="acme"), 1, range(45, 95)),
    ),
    "quiet": ((replace(USUAL, agent="helpdesk", calls=3), 1, (70, 71, 150)),),
}


def record(job):
    """Each series' samples, as pairs of minute and value."""
    exporter, samples = Exporter(), defaultdict(list)
    workers = [
        # Different lengths, so that the conversations do not all end together.
        (exporter.worker(replace(habits, calls=round(habits.calls * chance.uniform(0.7, 1.2)))), minutes)
        for habits, copies, minutes in JOBS[job]
        for _ in range(copies)
    ]
    for minute in range(MINUTES):
        for worker, minutes in workers:
            if minute in minutes:
                worker.run(chance.choice((1, 2, 2, 3)))
        for series, value in exporter.scrape(job).items():
            samples[series].append((minute, value))
    return samples


def record_holdout():
    """Pruned tasks cost less here, take a few more calls, and succeed as often."""
    exporter, samples = Exporter(), defaultdict(list)
    pruned, whole = generated_runs(chance, 5000, price=0.55, effort=1.03), generated_runs(chance, 5000)
    for minute in range(MINUTES):
        for task in split(chance, pruned, whole, 20):
            report_calls(exporter.observer, task)
            report_score(exporter.observer, task)
        for series, value in exporter.scrape("trial").items():
            samples[series].append((minute, value))
    return samples


def main():
    samples = record("agents") | record("quiet") | record_holdout()
    start = int(time.time()) - 60 * (MINUTES + 1)
    with (
        tempfile.TemporaryDirectory() as folder,
        backfilled_prometheus(Path(folder), samples, start) as prometheus,
        suppress(KeyboardInterrupt),
    ):
        until = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(recorded_at(start, MINUTES - 1)))
        print(f"Prometheus is at {prometheus.url} for half an hour. Its data ends at {until}.", flush=True)
        time.sleep(SERVES_FOR)


if __name__ == "__main__":
    main()
