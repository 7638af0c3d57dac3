"""The message of a failed assertion: what was wanted, above what happened."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest
from typing import Any

from otel_prune.base.reports import ClearedCall, Evaluation
from otel_prune.telemetry import catalogue

from .query import INSTRUMENTS, Query, differences
from .rows import IDENTITY, Decade, Row, fields_of

__tracebackhide__ = True

MAX_ROWS = 12
_MAX_CELL = 40
_NOTHING_CAPTURED = (
    "Nothing was captured. Check that the calls go through the client that attach() returned, that the\n"
    "mode is not off (OTEL_PRUNE_MODE), and that a fixture which makes them asks for prune_capture too."
)


def no_evaluation(query: Query, evaluations: Sequence[Evaluation]) -> str:
    headline = f"No {query['decision']}{_conditions(_besides_decision(query))}."
    return _above_evaluations(headline, query, evaluations)


def nothing_evaluated(query: Query, evaluations: Sequence[Evaluation]) -> str:
    headline = f"Nothing was evaluated{_conditions(query)}, so the absence of a fire proves nothing."
    return _above_evaluations(headline, query, evaluations)


def fired(query: Query, evaluations: Sequence[Evaluation]) -> str:
    numbers = [number for number, each in enumerate(evaluations, 1) if not differences(query, vars(each))]
    others = f", and at {len(numbers) - 1} more" if numbers[1:] else ""
    headline = f"It fired{_conditions(_besides_decision(query))} at call {numbers[0]}{others}."
    return _above_evaluations(headline, query, evaluations, query_title="unwanted")


def no_tool_names(unnamed: int, fires: int) -> str:
    return (
        f"{unnamed} of {fires} fires did not say what they cleared. Tool names are reported only with\n"
        "PruneConfig(tool_names=True) or OTEL_PRUNE_TOOL_NAMES=true, set before the Pruner is made."
    )


def other_tools(wanted: Collection[str], calls: Sequence[ClearedCall]) -> str:
    counts = Counter(call.tool for call in calls)
    lines = [f"Results cleared: {', '.join(f'{count} of {tool!r}' for tool, count in counts.items())}."]
    if missing := sorted(set(wanted) - set(counts)):
        lines.append(f"Wanted, but not cleared: {', '.join(map(repr, missing))}.")
    if extra := sorted(set(counts) - set(wanted)):
        lines.append(f"Cleared, but not wanted: {', '.join(map(repr, extra))}.")
    return "\n".join(lines)


def _above_evaluations(
    headline: str, query: Query, evaluations: Sequence[Evaluation], query_title: str = "wanted"
) -> str:
    if not evaluations:
        return f"{headline}\n{_NOTHING_CAPTURED}"
    rows = [vars(evaluation) for evaluation in evaluations]
    outcomes = Counter(evaluation.reason or evaluation.decision for evaluation in evaluations)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    columns = ["decision", "reason", *catalogue.FIRE.dimensions, *_varying(rows, IDENTITY), *query]
    return f"{headline}\nEvaluations: {tally}.\n\n{_table('call', columns, query, rows, query_title)}"


def no_point(metric: str, query: Query, rows: Sequence[Row], recorded: Sequence[str]) -> str:
    headline = f"No point of {metric}{_conditions(query)}."
    if not recorded:
        return f"{headline}\n{_NOTHING_CAPTURED}"
    if not rows:
        return f"{headline}\nIt has no points at all. These metrics have: {', '.join(recorded)}."
    return f"{headline}\n\n{_point_table(metric, query, rows)}"


def nothing_measured(metric: str, query: Query, seen: Sequence[Row]) -> str:
    lines = [f"No metric has a point{_conditions(query)}, so a total of 0 for {metric} proves nothing."]
    if not seen:
        return f"{lines[0]}\n{_NOTHING_CAPTURED}"
    for name in query:
        values = sorted({repr(row[name]) for row in seen if name in row})
        lines.append(
            f"Seen as {name}: {', '.join(values)}." if values else f"None has a {name}: leave it out."
        )
    return "\n".join(lines)


def wrong_total(metric: str, query: Query, rows: Sequence[Row], total: float, wanted: object) -> str:
    headline = f"{metric}{_conditions(query)} totals {_number(total)}, but value={_asked(wanted)} was wanted."
    return f"{headline}\n\n{_point_table(metric, query, rows)}"


def _point_table(metric: str, query: Query, rows: Sequence[Row]) -> str:
    own = fields_of(INSTRUMENTS[metric].dimensions)
    return _table("point", [*own, *_varying(rows, IDENTITY), *query, "value"], query, rows)


def _table(
    noun: str, names: Iterable[str], query: Query, rows: Sequence[Row], query_title: str = "wanted"
) -> str:
    columns = list(dict.fromkeys(names))
    differing = [differences(query, row) for row in rows]
    by_nearness = sorted(range(len(rows)), key=lambda index: _distance(query, rows[index], differing[index]))

    # Names are broken at their underscores, which keeps the usual table within 100 columns.
    words = [[noun], *(name.replace("_", "_ ", 1).split() for name in columns)]
    lines = [list(line) for line in zip_longest(*(name[::-1] for name in words), fillvalue="")][::-1]
    if query:
        lines.append([query_title, *(_wanted_cell(query[name]) if name in query else "" for name in columns)])
    for index in sorted(by_nearness[:MAX_ROWS]):
        cells = (_found_cell(rows[index].get(name), query.get(name)) for name in columns)
        marked = (f"[{c}]" if name in differing[index] else c for name, c in zip(columns, cells, strict=True))
        lines.append([str(index + 1), *marked])

    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    notes = ["[ ] marks what differs."] if any(differing) else []
    if len(rows) > MAX_ROWS:
        notes.append(f"These are the nearest {MAX_ROWS} of {len(rows)} {noun}s.")
    return "\n".join([*text, "", " ".join(notes)]).rstrip()


def _distance(query: Query, row: Row, differing: Sequence[str]) -> tuple[bool, int, float]:
    pairs = [(query[name], row.get(name)) for name in differing]
    gap = sum(abs(a - b) / (abs(a) + abs(b)) for a, b in pairs if isinstance(a, int) and isinstance(b, int))
    return "decision" in differing, len(differing), gap


def _varying(rows: Sequence[Row], names: Iterable[str]) -> list[str]:
    return [name for name in names if len({row.get(name) for row in rows}) > 1]


def _conditions(query: Query) -> str:
    conditions = [f"{name}={_asked(wanted)}" for name, wanted in query.items()]
    return f" with {', '.join(conditions)}" if conditions else ""


def _besides_decision(query: Query) -> Query:
    return {name: wanted for name, wanted in query.items() if name != "decision"}


def _asked(wanted: object) -> str:
    if callable(wanted):
        return f"<{getattr(wanted, '__name__', 'predicate').strip('<>')}>"
    return repr(wanted)


def _wanted_cell(wanted: object) -> str:
    return _fitted(wanted if isinstance(wanted, str) else _asked(wanted))


def _found_cell(found: Any, wanted: object) -> str:
    if isinstance(found, Decade):
        return f"{found.label} ({found.exact})" if not isinstance(wanted, str | None) else found.label
    return "-" if found is None else _fitted(found if isinstance(found, str) else _number(found))


def _number(value: float) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _fitted(text: str) -> str:
    text = text if text.isprintable() else repr(text)
    half = _MAX_CELL // 2
    return text if len(text) <= _MAX_CELL else f"{text[: half - 3]}...{text[-half:]}"
