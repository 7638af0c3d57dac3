"""A task's figures as text, within 80 columns."""

from collections.abc import Sequence
from itertools import groupby
from textwrap import fill

import typer

from otel_prune.base.advice import LOSSES
from otel_prune.tools.demo.figures import MeasuredCall, TaskFigures
from otel_prune.tools.watch.columns import dollars

WIDTH = 80
_FIRST_CALLS, _LAST_CALLS = 6, 3
_HEADINGS = ("call", "decision", "start", "tokens", "count", "savings", "unpruned", "pruned")
_GROUPS = ("protected", "candidates", "context")  # each above two of the last six columns
_GAP = "  "


def report(figures: TaskFigures, subject: str, every_call: bool) -> str:
    if not figures.calls:
        return "Pruning is off (OTEL_PRUNE_MODE=off): requests went out whole, with no telemetry."
    first = figures.calls[0].evaluation
    opening = (
        f"A real openai client reads the source of {subject}. The model is scripted, and "
        f"priced as {first.model} with its prompt cache. Every figure comes from the telemetry."
    )
    if first.mode != "active":
        why = "Shadow mode" if first.mode == "shadow" else "This task was held out"
        opening += f" {why}: requests went out whole, and this is what pruning would have done."
    return "\n".join([fill(opening, WIDTH), "", *_table(figures.calls, every_call), "", *_closing(figures)])


def _table(calls: Sequence[MeasuredCall], every_call: bool) -> list[str]:
    rows = [_cells(number, call) for number, call in enumerate(calls, 1)]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    lines = [
        typer.style(_line(row, widths), fg="green" if call.evaluation.decision == "fire" else None)
        for row, call in zip(rows, calls, strict=True)
    ]
    for gap in () if every_call else reversed(_gaps(calls)):
        words = f" ...{_GAP}{len(calls[gap])} more calls, {_fires(calls[gap])} (--all shows them)"
        lines[gap] = [typer.style(words, dim=True)]
    spans = [left + len(_GAP) + right for left, right in zip(widths[::2], widths[1::2], strict=True)]
    groups = (f" {group} ".center(span, "-") for group, span in zip(_GROUPS, spans[1:], strict=True))
    return [_GAP.join([" " * spans[0], *groups]), typer.style(_line(_HEADINGS, widths), bold=True), *lines]


def _gaps(calls: Sequence[MeasuredCall]) -> list[slice]:
    """The calls to leave out: all but the first, the last, and those around the first fire."""
    fire = next((index for index, call in enumerate(calls) if call.evaluation.decision == "fire"), 0)
    middle = groupby(range(_FIRST_CALLS, len(calls) - _LAST_CALLS), lambda index: abs(index - fire) > 1)
    runs = (list(indexes) for is_hidden, indexes in middle if is_hidden)
    return [slice(run[0], run[-1] + 1) for run in runs if len(run) > 1]


def _cells(number: int, call: MeasuredCall) -> Sequence[str]:
    evaluation = call.evaluation
    numbers = (
        *(evaluation.protected_start_index, evaluation.protected_tokens),
        *(evaluation.candidate_count, evaluation.estimated_savings),
        *(call.unpruned_tokens, call.pruned_tokens),
    )
    decision = " ".join(filter(None, (evaluation.decision, evaluation.reason)))
    return (str(number), decision, *("-" if each is None else f"{each:,}" for each in numbers))


def _line(cells: Sequence[str], widths: Sequence[int]) -> str:
    padded = list(map(str.rjust, cells, widths))
    padded[1] = cells[1].ljust(widths[1])
    return _GAP.join(padded)


def _closing(figures: TaskFigures) -> list[str]:
    calls, cost, whole_cost = figures.calls, figures.pruned_cost, figures.unpruned_cost
    tokens, whole = sum(call.pruned_tokens for call in calls), sum(call.unpruned_tokens for call in calls)
    without, with_pruning = f"{whole:,} input tokens", f"{tokens:,} ({_change(tokens, whole)})"
    money = f"modelled cost ${whole_cost:.2f} -> ${cost:.2f} ({_change(cost, whole_cost)})"
    low, high = sorted((figures.compacted_cost, whole_cost))
    lines = [
        f"{len(calls)} calls, {_fires(calls)}. Sending the whole history (modelled) -> pruning:",
        f"{without} -> {with_pruning}, {money if whole_cost else 'no price is known'}",
    ]
    if (least := _saving(cost, low)) != (most := _saving(cost, high)):
        lines.append(f"The saving is from {least} to {most}, since a host may compact.")
    if past := figures.past_limit_calls:
        lines.append(f"Calls past the context limit: {past}. No saving is claimed past it.")
    if cost > high:
        lost, kind = ("lost", "active") if calls[0].evaluation.mode == "active" else ("would lose", "shadow")
        verdict = f"Pruning {lost} money here. {LOSSES['active'].means} {LOSSES[kind].do}"
        lines.append(typer.style(fill(verdict, WIDTH), fg="red"))
    elif behind := figures.last_call_behind:
        lines.append(f"Fires rewrite the cache: a task that ended at call {behind} would have lost money.")
    return lines


def _saving(cost: float, baseline: float) -> str:
    share = 1 - cost / baseline if baseline else 0
    return f"{dollars(baseline - cost)} ({share:z.0%})"


def _fires(calls: Sequence[MeasuredCall]) -> str:
    count = sum(call.evaluation.decision == "fire" for call in calls)
    return f"{count} fire{'' if count == 1 else 's'}"


def _change(new: float, old: float) -> str:
    percent = round(100 * (new / old - 1)) if old else 0
    return f"{percent:+}%" if percent else "0%"
