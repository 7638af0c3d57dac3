"""The library's own items, for workers that keep their history in no provider's form."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from otel_prune.formats.content import arguments_identity, fields, identity
from otel_prune.formats.form import INSTRUCTION_ROLES, Edits, Form, Result, ToolUse, name_of, plain_identity
from otel_prune.formats.weight import Weight


@dataclass(frozen=True)
class Message:
    """Text from the `"system"`, the `"user"` or the `"assistant"`."""

    role: str
    content: str


@dataclass(frozen=True)
class ToolCall:
    """The model's request to run a tool."""

    call_id: str
    name: str
    arguments: str | Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ToolResult:
    """A tool's answer. Once cleared, its `content` is None and its `summary` stands for it."""

    call_id: str
    summary: str
    content: str | None = None


_ITEMS = (ToolResult, ToolCall, Message)


def _has_summary(result: ToolResult) -> bool:
    return isinstance(summary := result.summary, str) and summary != "" and not summary.isspace()


def _state(item: object) -> dict[str, Any]:
    """An item's attributes, those in slots included."""
    if type(item) in _ITEMS:
        return item.__dict__
    state: Any = object.__getstate__(item)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}


def _with_content(result: ToolResult, content: str | None) -> ToolResult:
    """A copy with all its attributes. A subclass's constructor and copying hooks are not ours to run."""
    edited = object.__new__(type(result))
    for name, value in (_state(result) | {"content": content}).items():
        object.__setattr__(edited, name, value)
    return edited


def _role(item: Any) -> object:
    if isinstance(item, (ToolCall, ToolResult)):
        return None
    return item.role if isinstance(item, Message) else fields(item).get("role")


class Items(Form):
    keeps_summary = True
    has_call_items = True

    def recognises(self, message: Any) -> bool:
        return isinstance(message, _ITEMS)

    def identities(self, messages: Sequence[Any]) -> Iterator[Hashable]:
        for item in messages:
            if type(item) is not ToolCall and isinstance(item, ToolResult):  # `isinstance` is slow to say no
                yield item.call_id, item.summary, item.content, None
            elif isinstance(item, ToolCall):
                yield item.call_id, item.name, arguments_identity(item.arguments)
            elif isinstance(item, Message):
                yield plain_identity(item.role, item.content)
            else:
                yield (identity(item),)

    def calls(self, message: Any) -> Sequence[ToolUse]:
        if not isinstance(message, ToolCall):
            return ()
        return [ToolUse(message.call_id, name_of(message.name), message.arguments)]

    def results(self, message: Any) -> Sequence[Result]:
        if not isinstance(message, ToolResult):
            return ()
        has_content = message.content is not None
        return [Result(0, message.call_id, message.content, has_content, _has_summary(message))]

    def clear(self, outgoing: list[Any], edits: Edits) -> None:
        for index, _, placeholder in edits:
            result = outgoing[index]
            if type(result) is ToolResult and type(summary := result.summary) is str and summary.strip():
                outgoing[index] = edited = object.__new__(ToolResult)  # the usual result, quickly
                (state := edited.__dict__).update(result.__dict__)
                state["content"] = None
            else:
                outgoing[index] = _with_content(result, None if _has_summary(result) else placeholder)

    def weigh(self, value: Any) -> Weight:
        return super().weigh(_state(value) if isinstance(value, _ITEMS) else value)

    def is_from_model(self, message: Any) -> bool:
        return isinstance(message, ToolCall) or _role(message) == "assistant"

    def is_instruction(self, message: Any) -> bool:
        return _role(message) in INSTRUCTION_ROLES


ITEMS = Items()
