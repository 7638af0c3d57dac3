"""OpenAI Responses input items."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from otel_prune.formats.blocks import cleared_content, is_clearable
from otel_prune.formats.content import fields, identity, parts, replaced
from otel_prune.formats.form import Result, ToolUse, WholeMessageForm, is_by_program, name_of, plain_identity
from otel_prune.formats.markers import BREAKPOINT, Marker, marked_content, markers_on

# The field that holds each kind of call's arguments. Built-in tools are named for their kind.
_ARGUMENTS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
}
# A computer call's output is absent: it must be a screenshot, so no placeholder is valid there.
_OUTPUTS = tuple(f"{kind}_output" for kind in _ARGUMENTS)
_FROM_WORKER = (*_OUTPUTS, "computer_call_output", "mcp_approval_response", "item_reference", "message")


def _kind(item: Any) -> str:
    kind = (item if type(item) is dict else fields(item)).get("type")
    return kind if isinstance(kind, str) else ""


class OpenAIResponses(WholeMessageForm):
    output_field = "output"
    has_call_items = True

    def recognises(self, message: Any) -> bool:
        kind = _kind(message)
        return kind.endswith(("_call", "_call_output")) or kind in ("reasoning", "compaction")

    def identities(self, messages: Sequence[Any]) -> Iterator[Hashable]:
        for item in messages:
            if type(item) is not dict:
                item = fields(item)
            kind = item.get("type")
            if kind == "function_call":
                yield item.get("call_id"), item.get("name"), item.get("arguments"), None
            elif kind in _OUTPUTS:
                output = item.get("output")
                yield (
                    item.get("call_id"),
                    output if type(output) is str else identity(output),
                    item.get("status"),
                )
            elif kind == "reasoning":
                yield kind, item.get("id")
            elif "role" in item:
                yield plain_identity(item["role"], item.get("content"))
            else:
                yield identity(item)

    def calls(self, message: Any) -> Sequence[ToolUse]:
        if (kind := _kind(message)) not in _ARGUMENTS:
            return ()
        item = fields(message)
        name = name_of(item.get("name")) or kind.removesuffix("_call")
        return [ToolUse(item.get("call_id"), name, item.get(_ARGUMENTS[kind]), is_by_program(item))]

    def results(self, message: Any) -> Sequence[Result]:
        if (kind := _kind(message)) not in _OUTPUTS:
            return ()
        item = fields(message)
        output = item.get("output")
        clearable = bool(parts(output)) if kind == "shell_call_output" else is_clearable(output)
        call_id = item.get("call_id") or item.get("id")
        return [Result(0, call_id, output, clearable and item.get("status") != "in_progress")]

    def cleared(self, message: Any, placeholder: str) -> Any:
        output = fields(message)["output"]
        if _kind(message) != "shell_call_output":
            return replaced(message, "output", cleared_content(output, placeholder, "input_text"))
        commands = [  # each keeps its outcome
            replaced(replaced(command, "stderr", ""), "stdout", "" if position else placeholder)
            for position, command in enumerate(parts(output))
        ]
        return replaced(message, "output", commands)

    def markers(self, message: Any) -> Sequence[Marker]:
        item = fields(message)
        return markers_on(parts(item.get("content") or item.get("output")))

    def marked(self, message: Any, marker: Marker) -> Any | None:
        item = fields(message)
        is_output = _kind(item) in ("function_call_output", "custom_tool_call_output")
        if marker.field != BREAKPOINT or is_by_program(item) or not (is_output or item.get("role") == "user"):
            return None
        name = "output" if is_output else "content"
        content = marked_content(item.get(name), marker, ("input_text", "input_image", "input_file"))
        return content and replaced(message, name, content)

    def is_from_model(self, message: Any) -> bool:
        """Whatever the worker did not write is part of a reply, such as what a hosted tool put there."""
        item = fields(message)
        if not (kind := _kind(item)) or "role" in item:
            return super().is_from_model(item)
        if kind == "tool_search_output":
            return item.get("execution") != "client"
        return kind not in _FROM_WORKER

    def is_compaction(self, message: Any) -> bool:
        return _kind(message) == "compaction"


OPENAI_RESPONSES = OpenAIResponses()
