"""A holdout's verdict as lines of text."""

from textwrap import wrap

from rich.text import Text

from otel_prune.tools import impact
from otel_prune.tools.watch.columns import ABSENT, Cell, counted, decimals_for, dollars, percent, short, table

_HEADINGS = ("<per task", "holdout", "active", "<difference, 95% sure", "<verdict")
_ROWS = {  # each figure's name, and its fewest decimals
    impact.COST: ("cost", 3),
    impact.UNITS: ("token units", 0),
    impact.CALLS: ("calls", 1),
    impact.SCORE: ("score", 3),
    impact.REPEATS: ("repeats", 2),
}
_STYLES = {"better": "bold green", "no worse than": "green", "worse": "bold red"}
_MISMATCH = (
    "These scores cannot be those of the tasks seen here. Score each task once, under its "
    "conversation's name, with the workers' holdout share."
)


def verdict_lines(sums: impact.Sums, width: int, margin: float = impact.DEFAULT_MARGIN) -> list[Text]:
    comparisons = impact.headlines(sums, margin) | {"repeats": impact.compare(sums, impact.REPEATS, margin)}
    active, holdout = comparisons["calls"].active.tasks, comparisons["calls"].holdout.tasks
    title = f"Holdout: {counted(active, 'pruned task')} (active) against {holdout:,.0f} left untouched"
    rows = [_row(comparison, sums) for comparison in comparisons.values()]
    lines = [Text(title, "bold cyan"), *table(_HEADINGS, rows, width, names=())]
    cost = comparisons["cost"]
    if cost.difference and cost.holdout.mean:
        saving, most, least = (percent(-_cleaned(each) / cost.holdout.mean) for each in cost.difference)
        measured = f"Measured saving: {saving} ({least} to {most}) of what a held-out task costs."
        lines.append(Text(measured, "bold"))
    if comparisons["score"].is_mismatched:
        lines += (Text(line, "yellow") for line in wrap(_MISMATCH, max(width, 1)))
    return lines


def _cleaned(end: float) -> float:
    """An interval's end, or 0 where it is only the allowance for rounding."""
    return 0 if abs(end) <= 2 * impact.MIN_MARGIN else end


def _row(comparison: impact.Comparison, sums: impact.Sums) -> list[Cell]:
    figure, difference = comparison.figure, comparison.difference
    name, decimals = _ROWS[figure]
    arms = (comparison.holdout, comparison.active)
    ends = [_cleaned(end) for end in (difference.low, difference.high)] if difference else []
    size = max(arm.mean or 0 for arm in arms)
    # An end that is tiny beside the means is as good as zero, and earns no more digits.
    decimals = decimals_for([size, *(end for end in ends if abs(end) > size / 1000)], decimals)

    def spelled(number: float) -> str:
        if figure is impact.UNITS:
            return short(number)
        return dollars(number, decimals) if figure is impact.COST else f"{number:.{decimals}f}"

    if ends:
        interval = " to ".join("+" * (end >= 0) + spelled(end) for end in ends)
    elif comparison.is_mismatched:
        interval = ABSENT
    elif min(arm.tasks for arm in arms) < impact.MIN_TASKS:
        interval = f"needs {impact.MIN_TASKS} {'scores' if figure is impact.SCORE else 'tasks'} in each arm"
    else:
        interval = "needs usage from both arms" if impact.is_usage_even(sums) else "one arm lacks more usage"
    means = (ABSENT if arm.mean is None else spelled(arm.mean) for arm in arms)
    return [name, *means, interval, _verdict(comparison)]


def _verdict(comparison: impact.Comparison) -> Cell:
    verdict, margin = comparison.verdict, comparison.margin
    if verdict != "no worse than":
        return verdict, "yellow" if comparison.is_mismatched else _STYLES.get(verdict, "")
    units = {impact.SCORE: " point" + "s" * (margin != 1), impact.REPEATS: "% of calls"}
    unit = units.get(comparison.figure, "%")
    if comparison.is_harm_shown:
        return f"worse; no worse than {margin:g}{unit}", "yellow"
    return f"{verdict} {margin:g}{unit}", _STYLES[verdict]
