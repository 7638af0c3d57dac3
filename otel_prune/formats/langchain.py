"""LangChain messages, read by their fields so that this module needs no LangChain.

As in LangChain, a history may mix them with `(role, content)` tuples and dicts in OpenAI's Chat form.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from otel_prune.formats.blocks import (
    NO_THINKING,
    THINKING_FIELDS,
    cleared_content,
    has_signed_block,
    is_clearable,
    with_inner_blocks,
)
from otel_prune.formats.content import arguments_identity, fields, identity, parts, replaced
from otel_prune.formats.form import (
    INSTRUCTION_ROLES,
    INSTRUCTIONS,
    Edits,
    Form,
    Result,
    ToolUse,
    is_by_program,
    name_of,
)
from otel_prune.formats.markers import Marker, marked_content, markers_on
from otel_prune.formats.weight import Weight

_ROLES = {
    "human": "user",
    "HumanMessageChunk": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "tool": "tool",
    "ToolMessageChunk": "tool",
    "system": "system",
    "SystemMessageChunk": "system",
}
# Content blocks that repeat what `tool_calls` holds.
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call", "custom_tool_call")
_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_SERVER_TOOL_USES = ("server_tool_use", "mcp_tool_use", "server_tool_call")

# How `HumanInTheLoopMiddleware` marks a rejection or an answer, and how it tells of a call that was edited.
_DECISION_SOURCE = "hitl_interrupt_decision"
_EDIT_NOTICE = re.compile(r" Executed instead: \S+ with arguments \{")
_LONGEST_NOTICE = 2000


def _named(message: Any) -> Mapping[str, Any]:
    if type(message) is tuple and len(message) == 2:
        return {"role": message[0], "content": message[1]}
    return fields(message)


def _role(message: Any) -> str:
    named = _named(message)
    role = name_of(named.get("role"))
    return _ROLES.get(name_of(named.get("type"))) or _ROLES.get(role, role)


def _blocks(message: Any) -> Sequence[Any]:
    return parts(_named(message).get("content"))


class LangChain(Form):
    def recognises(self, message: Any) -> bool:
        if type(message) is tuple:
            return _role(message) in _ROLES.values()
        return "additional_kwargs" in fields(message)

    def identities(self, messages: Sequence[Any]) -> list[Hashable]:
        # A message's own id is left out: LangGraph makes new ones for a history that is passed in again.
        keys: list[Hashable] = []
        for message in messages:
            named = _named(message)
            role, content = _role(named), named.get("content")
            if role in INSTRUCTION_ROLES:
                keys.append(INSTRUCTIONS)
            elif role == "tool":
                keys.append((role, identity(content), named.get("tool_call_id")))
            elif calls := self.calls(named):
                keys.append(tuple((call.id, call.name, arguments_identity(call.arguments)) for call in calls))
            else:
                keys.append((role, identity(content)))
        return keys

    def calls(self, message: Any) -> Sequence[ToolUse]:
        named = fields(message)
        calls = (*parts(named.get("tool_calls")), *parts(named.get("invalid_tool_calls")))
        by_program = [
            block.get("call_id") or block.get("id")
            for block in map(_with_extras, _blocks(named) if calls else ())
            if is_by_program(block)
        ]
        return [_call(call, by_program) for call in map(fields, calls)]

    def results(self, message: Any) -> Sequence[Result]:
        named = fields(message)
        if _role(named) != "tool":
            return ()
        content, extra = named.get("content"), fields(named.get("additional_kwargs"))
        clearable = is_clearable(content) and extra.get("type") != "computer_call_output"
        is_decision = extra.get("lc_source") == _DECISION_SOURCE or bool(
            _EDIT_NOTICE.search(self.text_of(content), 0, _LONGEST_NOTICE)
        )
        return [Result(0, named.get("tool_call_id"), content, clearable, from_person=is_decision)]

    def clear(self, outgoing: list[Any], edits: Edits) -> None:
        for index, _, placeholder in edits:
            content = fields(outgoing[index])["content"]
            cleared = cleared_content([_with_extras(block) for block in parts(content)], placeholder)
            outgoing[index] = replaced(
                outgoing[index], "content", placeholder if isinstance(content, str) else cleared
            )

    def weigh(self, value: Any) -> Weight:
        if type(value) is tuple or not self.recognises(value):
            return super().weigh(value)
        # Artifacts and metadata stay with the host, and weigh nothing in a prompt.
        blocks = [block for block in _blocks(value) if fields(block).get("type") not in _CALL_BLOCKS]
        calls = [[call.name, call.arguments] for call in self.calls(value)]
        content = fields(value).get("content")
        return super().weigh([_role(value), content if isinstance(content, str) else blocks, calls])

    def is_from_model(self, message: Any) -> bool:
        return _role(message) == "assistant"

    def is_instruction(self, message: Any) -> bool:
        return _role(message) in INSTRUCTION_ROLES

    def is_signed(self, message: Any) -> bool:
        blocks, extra = _blocks(message), fields(fields(message).get("additional_kwargs"))
        # LangChain's standard blocks and Bedrock's hold the signature one level down.
        nested = [fields(block).get(name) for block in blocks for name in ("extras", "reasoning_content")]
        places = (blocks, nested, extra.get("thinking_blocks"), extra.get("reasoning_details"))
        return any(map(has_signed_block, places))

    def without_thinking(self, message: Any) -> Any:
        if blocks := _blocks(message):
            rest = [block for block in blocks if _native(block).get("type") not in _THINKING_BLOCKS]
            message = replaced(message, "content", rest or ("" if self.calls(message) else NO_THINKING))
        if extra := fields(fields(message).get("additional_kwargs")):
            kept = {name: value for name, value in extra.items() if name not in THINKING_FIELDS}
            message = replaced(message, "additional_kwargs", kept)
        return message

    def is_compaction(self, message: Any) -> bool:
        return any(
            block.get("type") == "compaction" and (block.get("content") or block.get("encrypted_content"))
            for block in map(_native, _blocks(message))
        )

    def server_tool_uses(self, message: Any) -> int:
        return sum(_native(block).get("type") in _SERVER_TOOL_USES for block in _blocks(message))

    def markers(self, message: Any) -> Sequence[Marker]:
        return markers_on(map(_with_extras, with_inner_blocks([*map(_native, _blocks(message))])))

    def marked(self, message: Any, marker: Marker) -> Any | None:
        # LangChain rebuilds a model's tool calls without their markers, and only text reaches every provider.
        blocks = _blocks(message)
        if _role(message) not in ("user", "tool") or (blocks and fields(blocks[-1]).get("type") != "text"):
            return None
        if fields(message.additional_kwargs).get("type") == "computer_call_output":
            return None
        content = marked_content(message.content, marker, ("text",))
        return content and replaced(message, "content", content)

    def positions(self, message: Any, *, merges_runs: bool) -> int:
        if _role(message) == "tool":
            return 1
        others = sum(fields(block).get("type") not in _CALL_BLOCKS for block in _blocks(message))
        content, calls = _named(message).get("content"), len(self.calls(message))
        has_text = isinstance(content, str) and bool(content)
        return others + has_text + (min(calls, 1) if merges_runs else calls)


def _call(call: Mapping[str, Any], by_program: list[Any]) -> ToolUse:
    function = fields(call.get("function")) or call
    arguments = function.get("args", function.get("arguments"))
    return ToolUse(call.get("id"), name_of(function.get("name")), arguments, call.get("id") in by_program)


def _native(block: object) -> Any:
    """The provider's own block, which LangChain's standard content wraps when it has no name for it."""
    named = fields(block)
    return fields(named.get("value")) if named.get("type") == "non_standard" else named


def _with_extras(block: object) -> Any:
    """A standard content block keeps a provider's own fields, such as a cache marker, under `extras`."""
    named = fields(block)
    return {**fields(named.get("extras")), **named}


LANGCHAIN = LangChain()
