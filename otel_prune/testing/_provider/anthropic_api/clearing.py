"""Server-side clearing of old tool results: the `clear_tool_uses_20250919` edit.

Anthropic does not document what `keep` counts. As LiteLLM measured it on the live API, it counts only what
could be cleared: not the uses of excluded tools, nor tiny results. Server tools are left alone here.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ..wire import Json, Refusal
from .conversation import BlockEdits, ReadMessages
from .errors import checked, objects, require_beta, required

_BETA = "context-management-2025-06-27"
_CLEAR_TOOL_USES = "clear_tool_uses_20250919"
_ACCEPTED_WITHOUT_EFFECT = ("clear_thinking_", "compact_")
_FIELDS = ("type", "trigger", "keep", "clear_at_least", "exclude_tools", "clear_tool_inputs")
_PLACEHOLDER = "[Tool result cleared]"
_TINY_RESULT_BYTES = range(1, 47)


class _Amount(NamedTuple):
    unit: str
    value: int


class _ToolUse(NamedTuple):
    call_at: tuple[int, int]
    call: Json
    result_at: tuple[int, int]
    result: Json


@dataclass(frozen=True)
class ClearToolUses:
    trigger: _Amount
    keep: int
    clear_at_least: int
    exclude_tools: list[str]
    clear_tool_inputs: bool | list[str]

    def apply(self, conversation: ReadMessages) -> tuple[ReadMessages, Json | None]:
        """The conversation that the model sees, and the `applied_edits` entry if anything was cleared."""
        uses = _tool_uses(conversation)
        tokens = sum(conversation.sizes())
        if (tokens if self.trigger.unit == "input_tokens" else len(uses)) <= self.trigger.value:
            return conversation, None
        counted = [
            use for use in uses if use.call["name"] not in self.exclude_tools and not _is_tiny(use.result)
        ]
        clearable = counted[: max(len(counted) - self.keep, 0)]
        edits: BlockEdits = {}
        for use in clearable:
            # Nothing promises that a marker survives on a cleared result.
            edits[use.result_at] = {**use.result, "content": _PLACEHOLDER, "cache_control": None}
            if self.clear_tool_inputs is True or use.call["name"] in (self.clear_tool_inputs or ()):
                edits[use.call_at] = {**use.call, "input": {}}
        cleared = conversation.edited(edits)
        saved = max(tokens - sum(cleared.sizes()), 0)
        if not clearable or saved < self.clear_at_least:
            return conversation, None
        report = {
            "type": _CLEAR_TOOL_USES,
            "cleared_tool_uses": len(clearable),
            "cleared_input_tokens": saved,
        }
        return cleared, report


def read_edits(body: Json, betas: frozenset[str]) -> list[ClearToolUses]:
    if body.get("context_management") is None:
        return []
    require_beta(_BETA, betas, "context_management")
    management = checked(body["context_management"], "context_management", dict)
    edits = []
    for index, edit in enumerate(objects(management.get("edits", []), "context_management.edits")):
        where = f"context_management.edits.{index}"
        kind = required(edit, "type", where, str)
        if kind == _CLEAR_TOOL_USES:
            edits.append(_read_edit(edit, f"{where}.{kind}"))
        elif not kind.startswith(_ACCEPTED_WITHOUT_EFFECT):
            raise Refusal(f"{where}: Input tag '{kind}' found using 'type' does not match any expected tag")
        elif kind.startswith("clear_thinking_") and index > 0:
            raise Refusal(f"context_management: `{kind}` must be the first strategy in `edits`")
    return edits


def _read_edit(edit: Json, where: str) -> ClearToolUses:
    for key in edit:
        if key not in _FIELDS:
            raise Refusal(f"{where}.{key}: Extra inputs are not permitted")

    def amount(key: str, units: tuple[str, ...], *, default: int, minimum: int) -> _Amount:
        if edit.get(key) is None:
            return _Amount(units[0], default)
        at = f"{where}.{key}"
        given = checked(edit[key], at, dict)
        if required(given, "type", at, str) not in units:
            raise Refusal(f"{at}.type: Input should be {' or '.join(map(repr, units))}")
        if required(given, "value", at, int) < minimum:
            raise Refusal(f"{at}.value: Input should be greater than or equal to {minimum}")
        return _Amount(given["type"], given["value"])

    inputs = edit.get("clear_tool_inputs") or []
    return ClearToolUses(
        trigger=amount("trigger", ("input_tokens", "tool_uses"), default=100_000, minimum=1),
        keep=amount("keep", ("tool_uses",), default=3, minimum=0).value,
        clear_at_least=amount("clear_at_least", ("input_tokens",), default=0, minimum=0).value,
        exclude_tools=checked(edit.get("exclude_tools") or [], f"{where}.exclude_tools", list),
        clear_tool_inputs=inputs is True or checked(inputs, f"{where}.clear_tool_inputs", list),
    )


def _is_tiny(result: Json) -> bool:
    content = result.get("content", "")
    if isinstance(content, list):
        if any(part["type"] != "text" for part in content):
            return False
        content = "".join(part["text"] for part in content)
    return len(content.encode(errors="surrogatepass")) in _TINY_RESULT_BYTES


def _tool_uses(conversation: ReadMessages) -> list[_ToolUse]:
    """Call and result pairs, in the order of their calls."""
    calls: dict[str, tuple[tuple[int, int], Json]] = {}
    uses = []
    for index, message in enumerate(conversation.messages):
        for position, block in enumerate(message["content"]):
            if block["type"] == "tool_use":
                calls[block["id"]] = (index, position), block
            elif block["type"] == "tool_result":
                uses.append(_ToolUse(*calls[block["tool_use_id"]], (index, position), block))
    return sorted(uses, key=lambda use: use.call_at)
