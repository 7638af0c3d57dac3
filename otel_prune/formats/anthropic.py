"""Anthropic Messages."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from otel_prune.formats.blocks import cleared_content, has_signed_block, is_clearable
from otel_prune.formats.content import arguments_identity, fields, identity, parts, replaced
from otel_prune.formats.form import (
    INSTRUCTION_ROLES,
    Edits,
    Form,
    Result,
    ToolUse,
    is_by_program,
    name_of,
    plain_identity,
)
from otel_prune.formats.markers import CACHE_CONTROL, Marker, marked_content

_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "compaction")
_MARKABLE = ("text", "tool_use", "tool_result", "image", "document")


def _blocks(message: Any, kinds: tuple[str, ...]) -> list[tuple[int, Mapping[str, Any]]]:
    """The message's blocks of these kinds, each with its slot."""
    found, content = [], (message if type(message) is dict else fields(message)).get("content")
    for slot, block in enumerate(content if type(content) is list else parts(content)):
        if (block if type(block) is dict else (block := fields(block))).get("type") in kinds:
            found.append((slot, block))
    return found


def _identity(message: Mapping[str, Any]) -> Hashable:
    try:
        role, content = message["role"], message["content"]
        if type(content) is not list or role in INSTRUCTION_ROLES:
            return plain_identity(role, content)
        key: tuple[Hashable, ...] = (role,)
        for block in map(fields, content):
            kind = block["type"]
            if kind == "tool_result":
                key += block["tool_use_id"], identity(block.get("content")), block.get("status")
            elif kind == "tool_use":
                arguments: Hashable = tuple(block["input"].values())
                try:
                    hash(arguments)
                except TypeError:
                    arguments = arguments_identity(arguments)
                key += block["id"], block["name"], arguments
            else:
                key += (block["signature"] if kind == "thinking" else identity(block),)
    except (KeyError, AttributeError):
        return (identity(message),)
    return key


class Anthropic(Form):
    def recognises(self, message: Any) -> bool:
        return "role" in fields(message) and bool(_blocks(message, _OWN_BLOCKS))

    def identities(self, messages: Sequence[Any]) -> Iterator[Hashable]:
        for message in messages:
            try:  # a lone result or call, as cheaply as can be
                match message["content"]:
                    case [block]:
                        kind = block["type"]
                    case _:
                        kind = None
                if kind == "tool_result" and type(output := block["content"]) is str:
                    yield message["role"], block["tool_use_id"], output, block.get("status")
                elif kind == "tool_use":
                    hash(arguments := tuple(block["input"].values()))
                    yield message["role"], block["id"], block["name"], arguments
                else:
                    yield _identity(message)
            except (TypeError, LookupError, AttributeError):
                yield _identity(fields(message))

    def calls(self, message: Any) -> Sequence[ToolUse]:
        return [
            ToolUse(block.get("id"), name_of(block.get("name")), block.get("input"), is_by_program(block))
            for _, block in _blocks(message, ("tool_use",))
        ]

    def results(self, message: Any) -> Sequence[Result]:
        results = []
        for slot, block in _blocks(message, ("tool_result",)):
            content = block.get("content")
            clearable = block.get("status") != "running" and is_clearable(content)
            results.append(Result(slot, block.get("tool_use_id"), content, clearable))
        return results

    def clear(self, outgoing: list[Any], edits: Edits) -> None:
        for index, slot, placeholder in edits:
            message = outgoing[index]
            if (
                type(message) is dict
                and type(block := (blocks := message["content"])[slot]) is dict
                and type(block["content"]) is str
            ):
                block, message = block.copy(), message.copy()
                block["content"], outgoing[index] = placeholder, message
                message["content"] = (
                    [block] if len(blocks) == 1 else [*blocks[:slot], block, *blocks[slot + 1 :]]
                )
            else:
                blocks = list(parts(fields(message)["content"]))
                content = cleared_content(fields(blocks[slot])["content"], placeholder)
                blocks[slot] = replaced(blocks[slot], "content", content)
                outgoing[index] = replaced(message, "content", blocks)

    def is_signed(self, message: Any) -> bool:
        return has_signed_block(fields(message).get("content"))

    def is_compaction(self, message: Any) -> bool:
        compactions = _blocks(message, ("compaction",))
        return bool(compactions) and any(block.get("content") for _, block in compactions)

    def server_tool_uses(self, message: Any) -> int:
        return len(_blocks(message, ("server_tool_use", "mcp_tool_use")))

    def marked(self, message: Any, marker: Marker) -> Any | None:
        if marker.field != CACHE_CONTROL:
            return None
        content = marked_content(fields(message).get("content"), marker, _MARKABLE)
        return content and replaced(message, "content", content)

    def positions(self, message: Any, *, merges_runs: bool) -> int:
        kinds = [fields(block).get("type") for block in parts(fields(message).get("content"))]
        merged = sum(
            kind == before and kind in ("tool_use", "tool_result") for before, kind in pairwise(kinds)
        )
        return max(1, len(kinds) - (merged if merges_runs else 0))


ANTHROPIC = Anthropic()
