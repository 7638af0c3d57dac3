"""What is shown: the live screen, which fits the terminal, and the summary, which leaves nothing out."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from rich.text import Text

from otel_prune.base.advice import LOSSES, MANY_REFETCHES
from otel_prune.tools import impact
from otel_prune.tools.terminal import plain
from otel_prune.tools.watch.columns import ABSENT, Cell, costs, counted, percent, short, table, wrapped
from otel_prune.tools.watch.figures import AgentFigures, SavingRange, by_agent
from otel_prune.tools.watch.misses import miss_lines
from otel_prune.tools.watch.otlp import ReceivedDecision
from otel_prune.tools.watch.prompt import part_lines, unused_tool_lines
from otel_prune.tools.watch.tally import MODES, Seen
from otel_prune.tools.watch.verdict import verdict_lines

_FIGURE_HEADINGS = (
    *("<agent", "calls", "fire\nrate", "left\nout", "modelled\nsaving", "of\ncost", "context\np50/p95"),
    *("cache\nhits", "re-\nfetch", "overhead\np95"),
)
_DECISION_HEADINGS = ("<time", "<agent", "<model", "<mode", "<decision", "results", "savings", "left out")
_MODEL_COLUMN, _WIDTH_FOR_MODEL = 2, 100
_MODE_TITLES = {
    "active": "Active: what pruning did",
    "shadow": "Shadow: what it would have done",
    "holdout": "Held out: what it would have done",
}
_BASELINE = "Savings are modelled: input cost against the same calls, had they gone unpruned."
_RANGE = "A range runs from a host that compacts its history to one that never does."
# Every conversation loses just after a fire, so a small or young loss calls for no advice.
_LEAST_LOSS, _LEAST_LOSING_CALLS = 0.05, 100
_CONTRADICTION = "The holdout measured the opposite. Go by it: it compares real bills."
_FEWEST_DECISIONS, _SUMMARY_DECISIONS = 3, 10
_FEWEST_TABLE_LINES = 4  # a title, two of headings, and a row


def live(seen: Seen, top: Text, advice: Sequence[str], width: int, height: int) -> list[Text]:
    figures = by_agent(seen.totals)
    notes = _notes(seen, width)
    if not (figures or seen.decisions or seen.impact):
        return _joined([top], wrapped(_nothing_yet(seen), width), wrapped(advice, width), notes)[:height]
    holdout, baseline = _holdout(seen, width), _baseline(seen, figures, width)
    # The decisions get the room that is left. When that is too little, the tables above give some up.
    fewest = _decisions(seen.decisions[-_FEWEST_DECISIONS:], width)
    room = height - len(_joined(holdout, notes, fewest)) - len(baseline) - 2
    tables = _figures(figures, width, room)
    tables = [*tables, *baseline, *_fitted(_details(seen, figures, width), room - len(tables))]
    above = [top, *_joined(holdout, tables, notes)]
    room = max(height - len(above) - 3, 1)
    return _joined(above, _decisions(seen.decisions[-room:], width))[:height]


def summary(seen: Seen, width: int) -> str:
    figures = by_agent(seen.totals)
    lines = _joined(
        _decisions(seen.decisions[-_SUMMARY_DECISIONS:], width),
        _holdout(seen, width),
        _figures(figures, width, sys.maxsize) + _baseline(seen, figures, width),
        *_details(seen, figures, width),
    )
    lines = _joined(lines or wrapped(_nothing_yet(seen), width), _notes(seen, width))
    return "\n".join(line.plain.rstrip() for line in lines)


def _details(seen: Seen, figures: Sequence[AgentFigures], width: int) -> list[list[Text]]:
    """The tables of where the money goes, in the order in which they get room."""
    unused_tools = unused_tool_lines(seen.tools, figures, width)
    return [miss_lines(figures, width), part_lines(figures, width), unused_tools]


def _fitted(tables: Sequence[Sequence[Text]], room: int) -> list[Text]:
    """As much of the tables as fits in `room` lines, each after a blank line."""
    whole = [line for each in tables if each for line in (Text(), *each)]
    if len(whole) <= room:
        return whole
    lines: list[Text] = []
    for each in tables:
        if each and (left := room - len(lines) - 2) >= _FEWEST_TABLE_LINES:
            lines += (Text(), *each[:left])
    more = Text("... more in a taller window or the summary", "dim")
    return [*lines, more] if whole and room > 0 else []


def _nothing_yet(seen: Seen) -> list[str]:
    if seen.requests:
        return ["Telemetry has arrived, but none from a Pruner (or from the --agent that you chose)."]
    return ["No telemetry has arrived."]


def _figures(figures: Sequence[AgentFigures], width: int, most_lines: int) -> list[Text]:
    if not figures:
        return []
    by_figures = [list(_figure_rows(each)) for each in figures]
    rows = [row for its_rows in by_figures for row in its_rows]
    texts = table(_FIGURE_HEADINGS, rows, width)
    lines, last_mode, hidden = texts[: -len(rows)], None, len(rows)
    # An agent's rows are shown together or not at all, so that no range loses an end.
    for each, its_rows in zip(figures, by_figures, strict=True):
        title = [] if each.mode == last_mode else [Text(_MODE_TITLES[each.mode], "bold cyan")]
        new, left = title + texts[-hidden:][: len(its_rows)], hidden - len(its_rows)
        if last_mode and len(lines) + len(new) + (left > 0) > most_lines:
            return [
                *lines,
                Text(f"... {counted(hidden, 'more row')} in a taller window or the summary", "dim"),
            ]
        lines, last_mode, hidden = lines + new, each.mode, left
    return lines


def _figure_rows(each: AgentFigures) -> Iterator[list[Cell]]:
    priced, unpriced = _savings(each)
    first, *others = [*priced, *unpriced] or [[ABSENT, ABSENT]]
    context = ABSENT if each.context_p50 is None else f"{short(each.context_p50)}/{short(each.context_p95)}"
    overhead = ABSENT if each.overhead_p95 is None else f"{each.overhead_p95 * 1000:.1f} ms"
    calls = f"{each.calls:,.0f}" if each.calls < 100_000 else short(each.calls)
    yield [
        *(each.agent, calls, percent(each.fire_rate), percent(each.left_out), *first),
        *(context, percent(each.cache_hits), percent(each.refetches), overhead),
    ]
    for number, saving in enumerate(others, 1):
        yield [("  unpriced" if number == len(priced) else "", "dim"), "", "", "", *saving, "", "", "", ""]


def _savings(each: AgentFigures) -> tuple[list[list[Cell]], list[list[Cell]]]:
    return _saving_cells(each.dollars, is_priced=True), _saving_cells(each.units, is_priced=False)


def _saving_cells(saving: SavingRange | None, *, is_priced: bool) -> list[list[Cell]]:
    """The amount and the share: in one row, or in one for each end where those read differently."""
    if saving is None:
        return []
    low, high = costs([end.amount for end in saving], is_priced=is_priced)
    ends = [(low, saving.low)] if low == high else [(f"from {low}", saving.low), (f"to {high}", saving.high)]
    rows: list[list[Cell]] = []
    for text, (amount, share) in ends:
        style = "red" if amount < 0 else "green" if amount > 0 else ""
        rows.append([(text, style), (percent(share), style)])
    return rows


def _baseline(seen: Seen, figures: Sequence[AgentFigures], width: int) -> list[Text]:
    """What the savings are compared with, and where that does not hold."""
    lines = [_BASELINE] if any(each.dollars or each.units for each in figures) else []
    if any(len(cells) > 1 for each in figures for cells in _savings(each)):
        lines.append(_RANGE)
    cost = impact.headlines(seen.impact)["cost"]
    of_holdout = (each for each in figures if each.mode == "active" and each.agent in seen.impact_agents)
    savings = (each.units if cost.figure is impact.UNITS else each.dollars for each in of_holdout)
    modelled = [saving for saving in savings if saving]
    least, most = sum(each.low.amount for each in modelled), sum(each.high.amount for each in modelled)
    if (most < 0 and cost.verdict == "better") or (least > 0 and cost.is_harm_shown):
        lines.append(_CONTRADICTION)
    else:
        lines += _loss_advice(figures, width)
    for mode in MODES:
        if past := [each for each in figures if each.mode == mode and each.past_limit]:
            calls = counted(sum(each.past_limit for each in past), f"{mode} call")
            agents = _named([each.agent for each in past], width)
            lines.append(f"{calls} of {agents} would not have fitted unpruned: no saving claimed.")
    return wrapped(lines, width, "dim")


def _loss_advice(figures: Sequence[AgentFigures], width: int) -> Iterator[str]:
    losers: defaultdict[str, list[str]] = defaultdict(list)
    for each in figures:
        best = [saving.high.share for saving in (each.dollars, each.units) if saving]
        if each.calls >= _LEAST_LOSING_CALLS and min(best, default=0) < -_LEAST_LOSS:
            losers["refetches" if (each.refetches or 0) > MANY_REFETCHES else each.mode].append(each.agent)
    for kind, agents in losers.items():
        yield f"A loss for {_named(agents, width)}. {LOSSES[kind].means} {LOSSES[kind].do}"


def _holdout(seen: Seen, width: int) -> list[Text]:
    if not seen.impact:
        return []
    lines = verdict_lines(seen.impact, width, seen.margin)
    if len(agents := seen.impact_agents) > 1:
        advice = f"This pools {_named(agents, width)}. If holdout shares differ, use --agent."
        lines += wrapped([advice], width, "dim")
    return lines


def _decisions(decisions: Sequence[ReceivedDecision], width: int) -> list[Text]:
    if not decisions:
        return []
    headings, rows = list(_DECISION_HEADINGS), [_decision_row(each) for each in reversed(decisions)]
    if width < _WIDTH_FOR_MODEL:
        del headings[_MODEL_COLUMN]
        for row in rows:
            del row[_MODEL_COLUMN]
    names = range(1, headings.index("results"))
    return [
        Text("Latest decisions, with estimated tokens", "bold cyan"),
        *table(headings, rows, width, names=names),
    ]


def _decision_row(each: ReceivedDecision) -> list[Cell]:
    style = "green" if each.decision == "fire" else "red" if each.reason == "error" else ""
    numbers = (each.candidate_count, each.estimated_savings, each.omitted_tokens)
    return [
        (f"{datetime.fromtimestamp(each.time / 1e9):%H:%M:%S}", "dim"),
        *(each.agent, each.model, each.mode),
        (f"{each.decision} {each.reason}".rstrip(), style),
        *(ABSENT if number is None else f"{number:,}" for number in numbers),
    ]


def _notes(seen: Seen, width: int) -> list[Text]:
    notes = [
        f"{counted(count, 'error')} in {mode} mode. The worker's log names each kind."
        for mode, count in seen.errors.items()
    ]
    if seen.may_have_missed:
        notes.append("There are too many metric series to follow, so totals may be too low.")
    if seen.refusals:
        notes.append(f"Refused {counted(seen.refusals, 'request')}. The last: {seen.last_refusal}.")
    return wrapped(notes, width, "yellow")


def _named(agents: Collection[str], width: int) -> str:
    names = Text(plain(", ".join(sorted(agents))))
    return names.plain if names.cell_len <= width // 4 else counted(len(agents), "agent")


def _joined(*blocks: Sequence[Text]) -> list[Text]:
    """The blocks' lines, with a blank one between those that are not empty."""
    return [line for block in blocks if block for line in (Text(), *block)][1:]
