"""Anthropic's `clear_tool_uses` edit: what to send, how the service counts `keep`, and what it reports."""

from collections import Counter
from collections.abc import Iterable
from enum import IntFlag
from typing import Any, NamedTuple

from otel_prune.formats.content import fields, parts

BETA = "context-management-2025-06-27"
_EDIT = "clear_tool_uses_20250919"
MOST_TINY_BYTES = 46


class Use(IntFlag):
    """A kind of tool use that `keep` may or may not count. A set of them is a way of counting."""

    ORDINARY = 0
    TINY = 1  # its result has 1 to 46 bytes of text
    EXCLUDED = 2
    EMPTY = 4
    SERVER_TOOL = 8


# LiteLLM measured that the service counts neither of the first two. Nobody says so of the others, and to
# count a use wrongly clears less than we planned, whereas to leave one out clears more.
USUALLY_COUNTED = Use.EMPTY | Use.SERVER_TOOL
_WAYS = [Use(bits) for bits in range(16)]


class Uses(NamedTuple):
    """A request's tool uses by kind, on either side of the last result that we cleared."""

    cleared: Counter[Use]
    kept: Counter[Use]
    way: Use = USUALLY_COUNTED  # how the server is taken to count them
    margin: int = 0  # to add to `keep`

    @property
    def keep(self) -> int:
        return counted(self.kept, self.way) + self.margin


def counted(uses: Counter[Use], way: Use) -> int:
    return sum(count for kind, count in uses.items() if kind in way)


def corrected(uses: Uses, reported: int) -> tuple[Use, int]:
    """The way of counting and the extra `keep` for later requests, given how many uses were cleared."""
    keep, way, margin = uses.keep, uses.way, uses.margin

    def would_clear(other: Use) -> int:
        return max(0, counted(uses.cleared + uses.kept, other) - keep)

    nearest_first = sorted(_WAYS, key=lambda other: (other ^ way).bit_count())
    if (
        fitting := next((other for other in nearest_first if would_clear(other) == reported), None)
    ) is not None:
        return fitting, 0
    # It counts in some other way. Keep more if it cleared too much, but never fewer than we count ourselves.
    return way, max(0, margin + reported - counted(uses.cleared, way))


def clearing_edit(keep: int, exclude_tools: Iterable[str]) -> dict[str, Any]:
    """An edit that always triggers, so that `keep` alone decides what the server clears."""
    edit: dict[str, Any] = {
        "type": _EDIT,
        "trigger": {"type": "input_tokens", "value": 1},
        "keep": {"type": "tool_uses", "value": keep},
    }
    if excluded := sorted(exclude_tools):
        edit["exclude_tools"] = excluded
    return edit


class Applied(NamedTuple):
    uses: int = 0
    tokens: int = 0


def applied_edits(context_management: object) -> Applied:
    """What a response's `context_management` says that the server cleared."""
    if context_management is None:
        return Applied()
    edits = [
        fields(edit) for edit in parts(fields(context_management).get("applied_edits")) if is_clearing(edit)
    ]

    def total(name: str) -> int:
        return sum(count for edit in edits if type(count := edit.get(name)) is int and 0 < count < 2**28)

    return Applied(total("cleared_tool_uses"), total("cleared_input_tokens"))


def is_clearing(edit: object) -> bool:
    return str(fields(edit).get("type")).startswith("clear_tool_uses")
