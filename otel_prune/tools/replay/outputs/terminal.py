"""The report as text. Everything is printed as `Text`, so nothing from a transcript is read as markup."""

from collections.abc import Sequence
from itertools import groupby
from textwrap import fill

from rich.console import Console
from rich.text import Text

from otel_prune.tools.replay.figures import Figures, Outcome
from otel_prune.tools.replay.outputs import advice, findings, settings, wording
from otel_prune.tools.replay.report import ReplayReport
from otel_prune.tools.terminal import plain

_OUTCOME_STYLES = {"saving": "green", "loss": "red", "even": ""}
_MAX_PROSE_WIDTH = 100
_LOSERS_NAMED = 5
_HEADINGS = ("", "Calls", "Fires", "Peak context", "Input tokens", "Input cost", "Change")
_SWEEP_HEADINGS = ("Policy", "Protect", "Savings", "Fires", "Lose", "Peak", "Tokens", "Cost")


def as_text(report: ReplayReport) -> str:
    """In the width, colours and encoding that standard output takes."""
    console = Console()
    width = min(console.width, _MAX_PROSE_WIDTH)
    arrow = "→" if console.encoding.startswith("utf") else ">"
    in_force = (
        f"{name}={settings.as_text(value)}" for name, value in settings.in_force(report.config).items()
    )
    lines = [
        _prose(f"Replayed with {', '.join(in_force)}", width),
        _prose(findings.FIRE, width, "dim"),
        _prose(f"Pairs read: without pruning {arrow} with pruning", width, "dim"),
        Text(),
        *_conversations(report, width, arrow),
        Text(),
        _prose(findings.verdict(report), width, "bold"),
        _prose(" ".join(findings.caveats(report)), width),
        _prose(findings.losers(report), width, "bold"),
        *_worst_losers(report),
        *_misses(report, width),
        *_prompt_parts(report, width),
        *(_sweep(report, width) if report.trials else []),
        Text(),
        *(_prose(note, width, first="- ", rest="  ") for note in findings.notes(report)),
    ]
    with console.capture() as capture:
        for line in lines:
            console.print(line, soft_wrap=True)
    return capture.get().encode(console.encoding, "backslashreplace").decode(console.encoding)


def _conversations(report: ReplayReport, width: int, arrow: str) -> list[Text]:
    for between in (f" {arrow} ", arrow):  # the second is for a narrow terminal
        rows = [_cells(f"  {wording.thread(each)}", each.figures, between) for each in report.conversations]
        total = _cells("Total", report.total, between)
        widths = _widths([_HEADINGS, total, *rows])
        room = width - sum(widths[1:]) - 2 * len(widths[1:])
        if room >= widths[0]:
            break
    # A label that is still too long gets a line of its own, and the figures stay in their columns.
    widths[0] = max(len("  main"), min(widths[0], room))
    lines = [_row(_HEADINGS, widths, "bold")]
    for file, members in groupby(zip(report.conversations, rows, strict=True), lambda pair: pair[0].file):
        lines.append(Text(plain(file), "cyan"))
        for conversation, cells in members:
            lines.append(_row(cells, widths, outcome=conversation.figures.outcome))
            lines.append(_details(wording.models(conversation), conversation.figures, width))
    lines.append(_row(total, widths, "bold", report.total.outcome))
    lines.append(_details(wording.counted(len(rows), "conversation"), report.total, width))
    return lines


def _cells(label: str, figures: Figures, arrow: str) -> Sequence[str]:
    return (
        label,
        wording.calls(figures),
        f"{figures.fires:,}",
        wording.token_pair(figures.peak_context, arrow),
        wording.token_pair(figures.tokens, arrow),
        wording.cost_pair(figures, arrow),
        wording.cost_change(figures),
    )


def _worst_losers(report: ReplayReport) -> list[Text]:
    if len(report.conversations) == 1:
        return []
    worst = [each for each in report.worst_first() if each.figures.outcome == "loss"][:_LOSERS_NAMED]
    rows = [(wording.dollar_change(each.figures), wording.cost_change(each.figures)) for each in worst]
    widths = _widths(rows)
    return [
        Text.assemble(
            (f"  {dollars:>{widths[0]}}  {change:>{widths[1]}}", _OUTCOME_STYLES["loss"]),
            f"  {plain(each.file)}, {wording.thread(each)}",
        )
        for each, (dollars, change) in zip(worst, rows, strict=True)
    ]


def _misses(report: ReplayReport, width: int) -> list[Text]:
    misses = report.misses.by_cause(report.total)
    rows = [(f"  {cause}", *wording.missed(missed)) for cause, missed in misses.items()]
    lines = [Text(), _prose(findings.MISSES, width, "bold")]
    for cause, cells in zip(misses, rows, strict=True):
        what_to_do = " ".join(findings.miss_advice(cause, report))
        lines += [_row(cells, _widths(rows)), _prose(what_to_do, width, "dim", "    ", "    ")]
    return lines if misses else [*lines, _prose(findings.no_misses(report), width, first="  ")]


def _prompt_parts(report: ReplayReport, width: int) -> list[Text]:
    rows = [
        (f"  {label}", wording.tokens(tokens), wording.share(share))
        for label, tokens, share in findings.prompt_parts(report)
    ]
    lines = [Text(), Text(findings.PARTS, "bold"), *(_row(cells, _widths(rows)) for cells in rows)]
    unused = (report.prompts.unused_tools() or {}).items()
    named = (Text(f"  {plain(tool)} ({wording.tokens(tokens)})") for tool, tokens in unused)
    return [*lines, _prose(findings.unused_tools(report), width), *named]


def _details(subject: str, figures: Figures, width: int) -> Text:
    opening = "; ".join([subject, *wording.gaps(figures)])
    skips = f"skips: {wording.skips(figures)}"
    if len(one_line := f"    {opening}; {skips}") <= width:
        return Text(one_line, "dim")
    return Text("\n").join(_prose(part, width, "dim", "    ", "      ") for part in (opening, skips))


def _sweep(report: ReplayReport, width: int) -> list[Text]:
    trials = advice.cheapest_first(report)
    rows = [
        (
            trial.config.policy,
            f"{trial.config.protected_tokens:,}",
            f"{trial.config.min_savings:,}",
            f"{trial.figures.fires:,}",
            f"{trial.figures.losing_conversations:,}",
            wording.tokens(trial.figures.peak_context.pruned),
            wording.tokens(trial.figures.tokens.pruned),
            wording.dollars(trial.figures.usd.pruned) if trial.figures.usd else "-",
            wording.change(trial.figures.cost_ratio),
        )
        for trial in trials
    ]
    is_estimate = report.total.is_estimate or report.total.is_partly_priced
    headings = (*_SWEEP_HEADINGS, "Estimate" if is_estimate else "Change")
    widths = _widths([headings, *rows])
    legend = f"Protect and Savings are protected_tokens and min_savings. {advice.LEGEND}"
    lines = [Text(), Text("Sweep, cheapest first", "bold"), _prose(legend, width, "dim")]
    lines.append(_row(headings, widths, "bold"))
    for trial, cells in zip(trials, rows, strict=True):
        marks = advice.marks(trial, report)
        row = _row(cells, widths, "bold" if marks else "", trial.figures.outcome)
        if len(row) + len("  best, yours") > width:
            marks = marks[-1:]  # the verdict below says when the user's own settings are the best
        lines.append(row.append(f"  {', '.join(marks)}") if marks else row)
    lines += [Text(), _prose(advice.verdict(report), width, "bold")]
    if report.recommended():
        lines += [_prose(advice.where_lines_go(report), width), Text(), Text(advice.manifest_lines(report))]
    if cheaper := advice.with_less_protection(report):
        lines += [Text(), _prose(cheaper, width)]
    return lines


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def _row(cells: Sequence[str], widths: Sequence[int], style: str = "", outcome: Outcome = "even") -> Text:
    """Laid out here because a rich table cannot span a file's name across its columns."""
    label = cells[0] if len(cells[0]) <= widths[0] else f"{cells[0]}\n{' ' * widths[0]}"
    *figures, change = (f"  {cell:>{width}}" for cell, width in zip(cells[1:], widths[1:], strict=True))
    return Text.assemble(label.ljust(widths[0]), *figures, (change, _OUTCOME_STYLES[outcome]), style=style)


def _prose(text: str, width: int, style: str = "", first: str = "", rest: str = "") -> Text:
    wrapped = fill(
        text,
        max(width, 20),
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return Text(wrapped, style)
