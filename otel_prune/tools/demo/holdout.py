"""`--holdout`: many tickets, and the verdict that their telemetry gives."""

import sys
from collections import defaultdict
from textwrap import fill

import typer
from rich.console import Console
from rich.progress import track

from otel_prune.testing._capture.recorder import Recorder
from otel_prune.tools import impact
from otel_prune.tools.demo import tickets
from otel_prune.tools.demo.problem import DemoError
from otel_prune.tools.demo.report import WIDTH
from otel_prune.tools.demo.workspace import Workspace
from otel_prune.tools.watch.verdict import verdict_lines

TASKS = 100


def show_holdout(workspace: Workspace, recorder: Recorder) -> None:
    desk = tickets.Tickets(workspace, recorder)
    config = desk.pruner.config
    if config.mode != "active" or not config.holdout:
        raise DemoError("a holdout needs OTEL_PRUNE_MODE to be active, and OTEL_PRUNE_HOLDOUT above 0")
    opening = (
        f"A real Pruner and openai client do {TASKS} short tasks, with holdout={config.holdout:g} and "
        f"protected_tokens={config.protected_tokens}. The model is scripted, and priced as {tickets.MODEL}. "
        "If its first results were cleared, it reads them again, and solves "
        f"{tickets.SUCCESS_AFTER_A_LOSS:.0%} of its tasks instead of {tickets.SUCCESS:.0%}. "
        "So these numbers show how a holdout reads, and predict nothing."
    )
    typer.echo(f"{fill(opening, WIDTH)}\n")
    bar = Console(stderr=True)
    numbers = track(
        range(1, TASKS + 1), "Tasks", console=bar, transient=True, disable=not sys.stderr.isatty()
    )
    for _ in desk.work(numbers):
        pass
    sums = _sums(recorder)
    typer.echo("\n".join([*(line.plain for line in verdict_lines(sums, WIDTH)), "", _moral(sums)]))


def _sums(recorder: Recorder) -> impact.Sums:
    sums: defaultdict[tuple[str, str, int], float] = defaultdict(float)
    for point in recorder.points():
        if "task_group" in point.labels:
            sums[point.metric, point.labels["mode"], point.labels["task_group"]] += point.value
    return sums


def _moral(sums: impact.Sums) -> str:
    verdict = impact.compare(sums, impact.SCORE).verdict
    if verdict == "worse":
        return "Cost alone would have hidden this harm. Try OTEL_PRUNE_PROTECTED_TOKENS=20000."
    if verdict in ("better", "no worse than"):
        return "The interval's bad end is inside the margin, so this rollout could finish."
    return "Not enough data yet does not mean no harm: the interval shows what is possible."
