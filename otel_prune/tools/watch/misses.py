"""Cache misses as lines of text: what each cause cost, and what to do about it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from rich.text import Text

from otel_prune.base.advice import Advice
from otel_prune.tools.watch.columns import costs, percent, short, table, wrapped
from otel_prune.tools.watch.figures import AgentFigures, Miss

_HEADINGS = ("<cause", "<agent", "<mode", "tokens", "above a hit", "of cost")
_INDENT = "  "


def miss_lines(figures: Sequence[AgentFigures], width: int) -> list[Text]:
    """The most tokens first. Rows with the same advice stand together, above it."""
    misses = sorted(((each, miss) for each in figures for miss in each.misses), key=lambda x: -x[1].tokens)
    groups: defaultdict[Advice, list[list[str]]] = defaultdict(list)
    for each, miss in misses:
        groups[miss.advice].append(_row(each, miss))
    if not groups:
        return []
    texts = iter(table(_HEADINGS, [row for rows in groups.values() for row in rows], width, names=(1,)))
    lines = [Text("Cache misses: sent before, and paid for again", "bold cyan"), next(texts)]
    for (means, do), rows in groups.items():
        advice = wrapped([f"{means} {do}"], max(1, width - len(_INDENT)), "dim")
        lines += (*islice(texts, len(rows)), *(Text(_INDENT) + line for line in advice))
    return lines


def _row(each: AgentFigures, miss: Miss) -> list[str]:
    [cost] = costs([miss.amount], is_priced=miss.is_priced)
    return [miss.cause, each.agent, each.mode, short(miss.tokens), cost, percent(miss.share)]
