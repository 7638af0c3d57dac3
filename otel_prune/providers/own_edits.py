"""Reading what a worker's own `context_management` asks the provider to clear or compact."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_prune.formats.content import fields, parts
from otel_prune.providers.server_clearing import is_clearing

# Anthropic's defaults.
_CLEARS_ABOVE, _KEEPS, _COMPACTS_ABOVE = 100_000, 3, 150_000


class ClearToolUses(NamedTuple):
    """A worker's `clear_tool_uses` edit."""

    trigger: int
    counts_uses: bool  # the trigger is in tool uses, and not in tokens
    keep: int
    at_least: int  # it clears nothing unless that saves this many tokens
    excluded: tuple[object, ...]
    is_modelled: bool  # it clears only results, and is the request's only such edit

    def leaves_alone(self, prompt_tokens: int) -> bool:
        """Whether a prompt of this size is sure not to trigger it."""
        return self.is_modelled and not self.counts_uses and prompt_tokens <= self.trigger


def own_clearing(context_management: object) -> ClearToolUses | None:
    """The request's edit that clears tool results, if it has one."""
    if not (edits := [edit for edit in _edits(context_management) if is_clearing(edit)]):
        return None
    edit = edits[0]
    return ClearToolUses(
        _amount(edit.get("trigger"), _CLEARS_ABOVE),
        fields(edit.get("trigger")).get("type") == "tool_uses",
        _amount(edit.get("keep"), _KEEPS),
        _amount(edit.get("clear_at_least"), 0),
        tuple(parts(edit.get("exclude_tools"))),
        is_modelled=len(edits) == 1 and not edit.get("clear_tool_inputs"),
    )


def compaction_size(context_management: object) -> int | None:
    """The prompt size above which the request asks Anthropic or OpenAI to compact it, if it does."""
    for edit in _edits(context_management):
        if edit.get("type") == "compaction":
            return _amount(edit.get("compact_threshold"), 0) or None
        if str(edit.get("type")).startswith("compact_"):
            return _amount(edit.get("trigger"), _COMPACTS_ABOVE)
    return None


def _edits(context_management: object) -> list[Mapping[str, Any]]:
    """OpenAI takes a list, and Anthropic an object that holds one."""
    if context_management is None:
        return []
    return [*map(fields, parts(context_management) or parts(fields(context_management).get("edits")))]


def _amount(given: object, default: int) -> int:
    value = fields(given).get("value", given)
    return value if type(value) is int and value >= 0 else default
