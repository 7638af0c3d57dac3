"""Anthropic Messages."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from otel_prune.formats.content import (
    arguments_identity,
    cleared_content,
    fields,
    identity,
    is_clearable,
    parts,
    replaced,
)
from otel_prune.formats.form import INSTRUCTION_ROLES, Call, Edits, Form, Result, name_of, plain_identity

_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "compaction")


def has_signed_block(blocks: object) -> bool:
    for block in parts(blocks):
        block = fields(block)
        if block.get("type") == "redacted_thinking" or block.get("signature"):
            return True
    return False


def _blocks(message: Any, kinds: tuple[str, ...]) -> list[tuple[int, Mapping[str, Any]]]:
    """The message's blocks of these kinds, each with its slot."""
    found, content = [], (message if type(message) is dict else fields(message)).get("content")
    if isinstance(content, (list, tuple)):
        for slot, block in enumerate(content):
            if type(block) is not dict:
                block = fields(block)
            if block.get("type") in kinds:
                found.append((slot, block))
    return found


class Anthropic(Form):
    def claims(self, message: Any) -> bool:
        return "role" in fields(message) and bool(_blocks(message, _OWN_BLOCKS))

    def identities(self, messages: Sequence[Any]) -> Iterator[Hashable]:
        for message in messages:
            if type(message) is not dict:
                message = fields(message)
            try:
                role, content = message["role"], message["content"]
                if type(content) is not list or role in INSTRUCTION_ROLES:
                    yield plain_identity(role, content)
                    continue
                key: tuple[Hashable, ...] = (role,)
                for block in content:
                    if type(block) is not dict:
                        block = fields(block)
                    kind = block["type"]
                    if kind == "tool_result":
                        output = block.get("content")
                        if type(output) is not str:
                            output = identity(output)
                        key += block["tool_use_id"], output, block.get("status")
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
                key = (identity(message),)
            yield key

    def calls(self, message: Any) -> Sequence[Call]:
        calls = []
        for _, block in _blocks(message, ("tool_use",)):
            calls.append(Call(block.get("id"), name_of(block.get("name")), block.get("input")))
        return calls

    def results(self, message: Any) -> Sequence[Result]:
        results = []
        for slot, block in _blocks(message, ("tool_result",)):
            content = block.get("content")
            clearable = block.get("status") != "running" and is_clearable(content)
            results.append(Result(slot, block.get("tool_use_id"), content, clearable))
        return results

    def outputs(self, messages: Sequence[Any], indexes: Iterable[int], slots: Iterable[int]) -> list[object]:
        try:
            return [messages[i]["content"][s]["content"] for i, s in zip(indexes, slots, strict=True)]
        except TypeError:  # some are SDK objects
            return super().outputs(messages, indexes, slots)

    def clear(self, outgoing: list[Any], edits: Edits, placeholders: Sequence[str]) -> list[object]:
        taken: list[object] = []
        copy, copy_list = dict.copy, list.copy
        for index, slot, choice in edits:
            try:  # dicts and a list
                message = copy(outgoing[index])
                message["content"] = blocks = copy_list(message["content"])
                blocks[slot] = block = copy(blocks[slot])
            except TypeError:
                blocks = list(parts(fields(outgoing[index])["content"]))
                taken.append(output := fields(blocks[slot])["content"])
                blocks[slot] = replaced(
                    blocks[slot], "content", cleared_content(output, placeholders[choice])
                )
                outgoing[index] = replaced(outgoing[index], "content", blocks)
                continue
            taken.append(output := block["content"])
            block["content"] = (
                placeholders[choice] if type(output) is str else cleared_content(output, placeholders[choice])
            )
            outgoing[index] = message
        return taken

    def is_signed(self, message: Any) -> bool:
        return has_signed_block(fields(message).get("content"))

    def is_compaction(self, message: Any) -> bool:
        compactions = _blocks(message, ("compaction",))
        return bool(compactions) and any(block.get("content") for _, block in compactions)

    def tool_uses(self, message: Any) -> int:
        return len(_blocks(message, ("tool_result", "server_tool_use", "mcp_tool_use")))


ANTHROPIC = Anthropic()
