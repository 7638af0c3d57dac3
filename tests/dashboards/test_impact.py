"""The Impact dashboard's queries on a real Prometheus, against telemetry/impact.py on the same tasks."""

import time
from collections import defaultdict
from contextlib import contextmanager
from itertools import zip_longest
from random import Random

import pytest

from otel_prune.tools import impact
from tests.dashboards.prometheus import backfilled_prometheus, recorded_at
from tests.dashboards.shipped import DASHBOARDS, PANELS, answer, column, filled, offered, panels
from tests.dashboards.workers import Exporter
from tests.telemetry.tasks import generated_runs, published_runs, report_calls, report_score, split, sums

VERDICTS = ("Cost", "Calls", "Task score")
DIFFERENCES = dict(zip(impact.FIGURES, ("cost", "token units", "calls", "repeats", "score"), strict=True))
UNDECIDED, NO_WORSE, MISMATCH = "not enough data yet", "no worse than", "scores do not match tasks"
HARM, SAVING = "Is the agent harmed?", "What share of cost does it save?"
# Without the part that gives it to the rows of active calls, of which these jobs have none.
MEASURED = column("Agents", "Measured").partition("group_left () ")[2]
START, END = 20, 40  # minutes of the time range


class Fleet:
    """Processes that report tasks, and what is scraped from them."""

    def __init__(self):
        self.samples = defaultdict(list)

    def run(self, job, batches, instance="a", reports=(report_calls, report_score), agent=None):
        """One process. `batches` has the tasks before each of its scrapes, by minute."""
        exporter = Exporter()
        for minute, tasks in batches.items():
            for task in tasks:
                for report in reports:
                    report(exporter.observer, task, agent=agent or job)
            for series, value in exporter.scrape(job, instance=instance).items():
                self.samples[series].append((minute, value))

    @contextmanager
    def board(self, folder):
        start = int(time.time()) - 3600
        # The rules run up to the last sample.
        with backfilled_prometheus(folder, self.samples | {"up": [(END, 1)]}, start) as prometheus:
            yield Board(prometheus, recorded_at(start, END))


class Board:
    def __init__(self, prometheus, end):
        self.prometheus, self._end = prometheus, end

    def ask(self, query, job, margin=impact.DEFAULT_MARGIN):
        choices = dict.fromkeys(("agent", "provider", "model", "mode"), ".*")
        choices |= {"job": job, "margin": str(margin), "__range": f"{END - START}m"}
        return [float(r["value"][1]) for r in self.prometheus.query(filled(query, choices), time=self._end)]

    def numbers(self, title, job, **choices):
        return [
            value for target in PANELS[title]["targets"] for value in self.ask(target["expr"], job, **choices)
        ]

    def words(self, title, job, **choices):
        return answer(title, self.numbers(title, job, **choices))

    def verdicts(self, job, **choices):
        """In the library's words."""
        shown = (self.words(title, job, **choices).lower() for title in VERDICTS)
        return [words.removeprefix("worse, but ").removesuffix(" the margin") for words in shown]

    def assert_agrees(self, job, tasks):
        totals = sums(tasks)
        assert self.verdicts(job) == [each.verdict for each in impact.headlines(totals).values()]
        for figure, word in DIFFERENCES.items():
            found = impact.compare(totals, figure)
            means = [arm.mean for arm in (found.holdout, found.active) if arm.mean is not None]
            change = [means[1] / means[0] - 1] if len(means) == 2 and means[0] else []
            assert self.numbers(figure.title, job) == pytest.approx(means + change), word
            interval = sorted(found.difference or ())
            assert self.numbers(f"Difference in {word}", job) == pytest.approx(interval), word


def generated():
    chance = Random(1)
    usual, harmed = generated_runs(chance), generated_runs(chance, price=0.2, effort=1.6, success=0.25)
    unpriced = ([run._replace(is_priced=False) for run in runs] for runs in (harmed, usual))
    half_blind = [run._replace(has_usage=n % 2 == 0) for n, run in enumerate(usual)]
    return {
        "harmed": split(chance, harmed, usual, 400),
        "helped": split(chance, usual, harmed, 400, share=0.3),
        "same": split(chance, usual, usual, 400),
        "few": split(chance, harmed, usual, 20),
        "unpriced": split(chance, *unpriced, 400),
        "half-blind": split(chance, usual, half_blind, 400),
        "one-armed": split(chance, usual, usual, 50, share=0),
    }


TASKS = generated()
HARMED = TASKS["harmed"]
WRONGLY_SCORED = {
    "scored-twice": HARMED + HARMED[:40],
    # Under other names, each score falls into an arm and a group by chance.
    "misnamed": split(Random(2), *[[task.run for task in HARMED]] * 2, 400),
    "misnamed-sample": [task for task in HARMED if task.group < 12],
}


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    fleet = Fleet()
    for job, tasks in TASKS.items():
        fleet.run(job, {30: tasks[:10], 31: tasks[10:]})
    fleet.run("older", {15: TASKS["helped"], 19: [], 30: HARMED})
    fleet.run("older", {15: TASKS["same"]}, instance="gone")
    for n, task in enumerate(HARMED[:80]):
        fleet.run("one-shot", {25: [task]}, instance=str(n))
    fleet.run("workers", {30: HARMED}, reports=[report_calls])
    fleet.run("judge", {35: HARMED}, reports=[report_score], agent="workers")
    for minutes, tasks in ((range(START + 1, 30), HARMED[:60]), (range(30, END + 1), HARMED[60:120])):
        fleet.run("restarted", dict(zip_longest(minutes, (tasks[:2], tasks[2:]), fillvalue=())))
    for job, scored in WRONGLY_SCORED.items():
        fleet.run(job, {30: HARMED}, reports=[report_calls])
        fleet.run(job, {35: scored}, instance="judge", reports=[report_score])
    # Some of its tasks began before the time range, and one began since the worker's last export.
    fleet.run("late", {15: HARMED[:40], 30: HARMED[40:]}, reports=[report_calls])
    fleet.run("late", {35: HARMED, END: HARMED[:1]}, instance="judge", reports=[report_score])
    for job, tasks in (("large", TASKS["same"] * 5), ("small", TASKS["harmed"])):
        fleet.run(job, {30: tasks})
    with fleet.board(tmp_path_factory.mktemp("prometheus")) as board:
        yield board


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("harmed", ["better", "worse", "worse"]),
        ("helped", ["worse", "better", "better"]),
        ("unpriced", ["better", "worse", "worse"]),
        *((job, [UNDECIDED] * 3) for job in ("same", "few", "half-blind", "one-armed")),
    ],
)
def test_the_dashboard_says_what_the_library_says(board, job, expected):
    assert board.verdicts(job) == expected
    board.assert_agrees(job, TASKS[job])


@pytest.mark.parametrize(("job", "margin"), [("same", 30), ("harmed", 99), ("harmed", 2.5)])
def test_the_margin_decides_what_is_no_worse(board, job, margin):
    expected = [each.verdict for each in impact.headlines(sums(TASKS[job]), margin).values()]
    assert board.verdicts(job, margin=margin) == expected
    assert (expected[1:] == [NO_WORSE] * 2) == (margin > 5)
    assert board.words("Task score", job, margin=margin).startswith("Worse") == (job == "harmed")


@pytest.mark.parametrize("job", WRONGLY_SCORED)
def test_scores_that_cannot_belong_to_the_tasks_give_no_verdict_and_say_so(board, job):
    assert board.verdicts(job) == ["better", "worse", MISMATCH]
    _, *warnings = (board.ask(t["expr"], job) for t in PANELS["Difference in score"]["targets"])
    assert any(warnings)


def test_without_a_holdout_it_says_how_to_start_one(board):
    assert board.verdicts("nobody") == ["no tasks: set holdout=0.1"] * 3


def test_a_late_score_or_a_late_export_is_no_mismatch(board):
    assert board.words("Task score", "late") == "Worse"


@pytest.mark.parametrize(
    ("job", "margin", "answer"),
    [
        ("nobody", 5, "No calls in this range"),
        ("few", 5, "Not enough data: see Impact"),
        ("harmed", 5, "Yes: tasks score lower"),
        ("helped", 5, "No: tasks score higher"),
        ("same", 30, "No worse than the margin"),
        ("workers", 5, "Tasks take more calls"),
        ("workers", 99, "Unknown: call pruner.score"),
        ("misnamed", 99, "Scores mismatch: see Impact"),
        ("large|small", 20, "Yes: tasks score lower"),
    ],
)
def test_the_overview_gives_the_holdouts_verdict_or_says_how_to_get_one(board, job, margin, answer):
    assert board.words(HARM, job, margin=margin) == answer


def test_the_overview_shows_a_measured_saving_once_it_is_clear(board):
    for job, figure in (("harmed", impact.COST), ("helped", impact.COST), ("unpriced", impact.UNITS)):
        found = impact.compare(sums(TASKS[job]), figure)
        saving = pytest.approx([1 - found.active.mean / found.holdout.mean])
        assert board.numbers(SAVING, job) == saving
        assert board.ask(MEASURED, job) == saving
    for job in ("same", "few", "half-blind"):
        assert board.numbers(SAVING, job) == board.ask(MEASURED, job) == []


def test_every_panel_has_numbers(board):
    assert all(board.numbers(panel["title"], "harmed") for panel in panels(DASHBOARDS["impact"]))
    held_out = [task.run for task in TASKS["half-blind"] if task.mode == "holdout"]
    share = sum(run.calls * run.has_usage for run in held_out) / sum(run.calls for run in held_out)
    assert board.numbers("Calls with usage", "half-blind") == pytest.approx([share, 1])


def test_tasks_from_before_the_time_range_are_left_out(board):
    board.assert_agrees("older", HARMED)


def test_a_process_that_exports_one_task_once_is_counted(board):
    board.assert_agrees("one-shot", HARMED[:80])


def test_scores_may_come_from_another_job(board):
    board.assert_agrees("workers|judge", HARMED)
    assert board.numbers("Tasks scored", "workers") == []
    assert {"judge", "workers"} <= set(offered(board.prometheus, "impact", "job", {}))
    assert offered(board.prometheus, "impact", "agent", {"job": "judge"}) == ["workers"]


def test_a_restart_with_sparse_groups_keeps_its_tasks(board):
    assert sum(board.numbers("Tasks", "restarted")) == pytest.approx(120, rel=0.05)


def test_the_published_runs(recordings, tmp_path):
    runs, fleet = published_runs(recordings), Fleet()
    tasks = {
        name: split(Random(0), runs[name], runs["unmasked"]) for name in ("small_window", "large_window")
    }
    for job in tasks:
        fleet.run(job, {30: tasks[job][:40], 31: tasks[job][40:]})
    with fleet.board(tmp_path) as board:
        assert board.verdicts("small_window") == ["better", "worse", "worse"]
        assert board.verdicts("large_window")[::2] == ["better", NO_WORSE]
        for job in tasks:
            board.assert_agrees(job, tasks[job])
