"""Where the prompt goes, as lines of text: its parts, and the tools that are declared and never called."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rich.text import Text

from otel_prune.tools.watch.columns import percent, short, table
from otel_prune.tools.watch.figures import AgentFigures
from otel_prune.tools.watch.tally import ToolUse

# In the order of `catalogue.PROMPT_PARTS`.
_PART_HEADINGS = (
    *("instruc-\ntions", "tool\ndefs", "user", "assis-\ntant", "argu-\nments"),
    *("results\nprotected", "results\nkept"),
)


def part_lines(figures: Sequence[AgentFigures], width: int) -> list[Text]:
    rows = [
        [each.agent, each.mode, short(total), *(percent(part / total) for part in each.prompt_parts)]
        for each in figures
        if (total := sum(each.prompt_parts))
    ]
    if not rows:
        return []
    headings = ("<agent", "<mode", "tokens", *_PART_HEADINGS)
    return [Text("The prompt as sent, by part", "bold cyan"), *table(headings, rows, width)]


def unused_tool_lines(
    tools: Mapping[tuple[str, str], ToolUse], figures: Sequence[AgentFigures], width: int
) -> list[Text]:
    """The dearest first. A tool that any conversation of its agent called is left out."""
    sent: Counter[str] = Counter()
    for each in figures:
        sent[each.agent] += round(each.sent_tokens)
    rows = [
        [agent, tool, short(use.unused), percent(use.unused / sent[agent] if sent[agent] else None)]
        for (agent, tool), use in sorted(tools.items(), key=lambda item: (-item[1].unused, item[0]))
        if not use.is_called
    ]
    if not rows:
        return []
    lines = table(("<agent", "<tool", "tokens", "of prompt"), rows, width, names=(0, 1))
    return [Text("Tools declared and never called", "bold cyan"), *lines]
