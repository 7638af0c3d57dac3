"""OpenAI Chat Completions messages."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from otel_prune.formats.blocks import THINKING_FIELDS, cleared_content, has_signed_block, is_clearable
from otel_prune.formats.content import arguments_identity, fields, identity, parts, replaced
from otel_prune.formats.form import Result, ToolUse, WholeMessageForm, name_of, plain_identity
from otel_prune.formats.markers import BREAKPOINT, CACHE_CONTROL, Marker, marked_content

# By marker: the roles that can bear it. `cache_control` is for Claude behind a gateway.
_MARKABLE_ROLES = {BREAKPOINT: ("user", "tool"), CACHE_CONTROL: ("user", "assistant", "tool")}


class OpenAIChat(WholeMessageForm):
    output_field = "content"

    def recognises(self, message: Any) -> bool:
        named = fields(message)
        return named.get("role") == "function" or (named.get("role") == "tool" and "tool_call_id" in named)

    def identities(self, messages: Sequence[Any]) -> Iterator[Hashable]:
        for message in messages:
            key: Hashable
            try:  # the two commonest messages, as cheaply as can be
                content = message["content"]
                if message["role"] == "tool" and type(content) is str:
                    key = content, message["tool_call_id"], None
                elif "tool_calls" in message and len(calls := message["tool_calls"]) == 1:
                    call = calls[0]
                    function = call["function"]
                    key = content and identity(content), call["id"], function["name"], function["arguments"]
                else:
                    key = self._identity(message)
            except (TypeError, LookupError):
                key = self._identity(fields(message))
            yield key

    def _identity(self, message: Mapping[str, Any]) -> Hashable:
        role, content = message.get("role"), message.get("content")
        if role == "tool":
            return identity(content), message.get("tool_call_id"), None
        if not (message.get("tool_calls") or message.get("function_call")):
            return plain_identity(role, content)
        key = [content and identity(content)]
        for call in self.calls(message):
            key += call.id, call.name, arguments_identity(call.arguments)
        return tuple(key)

    def calls(self, message: Any) -> Sequence[ToolUse]:
        named = fields(message)
        if named.get("function_call"):
            legacy = fields(named["function_call"])
            return [ToolUse(None, name_of(legacy.get("name")), legacy.get("arguments"))]
        calls = []
        for call in map(fields, parts(named.get("tool_calls"))):
            tool = fields(call.get("function") or call.get("custom"))
            arguments = tool.get("arguments", tool.get("input"))
            calls.append(ToolUse(call.get("id"), name_of(tool.get("name")), arguments))
        return calls

    def results(self, message: Any) -> Sequence[Result]:
        named = fields(message)
        if named.get("role") not in ("tool", "function"):
            return ()
        content = named.get("content")
        return [Result(0, named.get("tool_call_id"), content, is_clearable(content))]

    def cleared(self, message: Any, placeholder: str) -> Any:
        return replaced(message, "content", cleared_content(fields(message)["content"], placeholder))

    def marked(self, message: Any, marker: Marker) -> Any | None:
        named = fields(message)
        if named.get("role") not in _MARKABLE_ROLES.get(marker.field, ()):
            return None
        content = marked_content(named.get("content"), marker, ("text", "image_url", "input_audio", "file"))
        return content and replaced(message, "content", content)

    def is_signed(self, message: Any) -> bool:
        # Gateways carry Claude's thinking in fields of their own.
        named = fields(message)
        return has_signed_block(
            named.get("thinking_blocks") or named.get("reasoning_details") or named.get("content")
        )

    def without_thinking(self, message: Any) -> Any:
        named = fields(message)
        rest = {
            name: named[name] for name in named if named[name] is not None and name not in THINKING_FIELDS
        }
        return super().without_thinking(rest)


OPENAI_CHAT = OpenAIChat()
