"""Bedrock Converse messages, which Strands Agents uses too. A block's one key names its kind."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from otel_prune.formats.blocks import NO_THINKING, is_citable
from otel_prune.formats.content import arguments_identity, fields, identity, parts, replaced
from otel_prune.formats.form import INSTRUCTION_ROLES, INSTRUCTIONS, Edits, Form, Result, ToolUse, name_of
from otel_prune.formats.json_output import as_text
from otel_prune.formats.markers import CACHE_POINT, Marker
from otel_prune.formats.weight import Nature, Weight

_MEDIA = ("image", "document", "video", "audio")
_CLEARABLE = frozenset({"text", "json", "searchResult", CACHE_POINT, *_MEDIA})
_KINDS = _CLEARABLE | {"toolUse", "toolResult", "reasoningContent", "guardContent", "citationsContent"}
# Bedrock refuses a cache point after reasoning, and after some kinds of document.
_UNMARKABLE = ("reasoningContent", "document")
# How Strands begins the result of a call that a person was asked about, and did not approve.
_REJECTIONS = ("CONFIRMATION_FAILED: ", "DENIED: ", "Manual approval denied: ")


def _blocks(message: Any) -> Sequence[Any]:
    return parts(fields(message).get("content"))


def _of_kind(message: Any, kind: str) -> list[Mapping[str, Any]]:
    return [fields(block[kind]) for block in map(fields, _blocks(message)) if kind in block]


def _identity(block: Any) -> Hashable:
    named = fields(block)
    if "text" in named:
        return identity(named["text"])
    if "json" in named:
        return arguments_identity(named["json"])
    if "toolResult" in named:
        result = fields(named["toolResult"])
        return result.get("toolUseId"), result.get("type"), *_identities(parts(result.get("content")))
    if "toolUse" in named:
        call = fields(named["toolUse"])
        return call.get("toolUseId"), call.get("name"), arguments_identity(call.get("input"))
    return identity(block)


def _identities(blocks: Sequence[Any]) -> list[Hashable]:
    """Without the cache points, which a worker moves from call to call."""
    return [_identity(block) for block in blocks if CACHE_POINT not in fields(block)]


def _output(result: Mapping[str, Any]) -> object:
    """A result's content as the model reads it: JSON is text, its keys included."""
    blocks = [
        {"text": as_text(named["json"])} if "json" in (named := fields(block)) else block
        for block in parts(result.get("content"))
    ]
    return fields(blocks[0]).get("text", blocks) if len(blocks) == 1 else blocks


def _is_clearable(result: Mapping[str, Any]) -> bool:
    # Only the result of one of Bedrock's own tools has a type.
    blocks = [*map(fields, parts(result.get("content")))]
    if any(is_citable(source) for block in blocks for source in block.values()):
        return False
    return bool(blocks) and not result.get("type") and all(b and b.keys() <= _CLEARABLE for b in blocks)


def _is_rejection(result: Mapping[str, Any]) -> bool:
    output = _output(result) if result.get("status") == "error" else None
    return isinstance(output, str) and output.startswith(_REJECTIONS)


def rejected_calls(messages: Sequence[Any]) -> set[str]:
    """The ids of the calls that Strands says a person did not approve."""
    results = (result for message in messages for result in _of_kind(message, "toolResult"))
    return {str(result.get("toolUseId")) for result in results if _is_rejection(result)}


def _as_read(block: Any) -> object:
    result = fields(fields(block).get("toolResult"))
    return _output(result) if _is_clearable(result) else block


class Converse(Form):
    """A result's slot counts only the results before it, so that a cache point does not move it."""

    weightless = frozenset({"toolUseId", "signature", "reasoningSignature", "redactedContent", CACHE_POINT})

    def recognises(self, message: Any) -> bool:
        return "role" in fields(message) and any(
            "type" not in block and not _KINDS.isdisjoint(block) for block in map(fields, _blocks(message))
        )

    def identities(self, messages: Sequence[Any]) -> Iterator[Hashable]:
        for message in map(fields, messages):
            role, content = message.get("role"), message.get("content")
            if role in INSTRUCTION_ROLES:
                yield INSTRUCTIONS
            else:
                yield role, *_identities(parts(content) or [content])

    def calls(self, message: Any) -> Sequence[ToolUse]:
        return [
            ToolUse(call.get("toolUseId"), name_of(call.get("name")), call.get("input"))
            for call in _of_kind(message, "toolUse")
        ]

    def results(self, message: Any) -> Sequence[Result]:
        return [
            Result(
                slot,
                result.get("toolUseId"),
                _output(result),
                _is_clearable(result),
                from_person=_is_rejection(result),
            )
            for slot, result in enumerate(_of_kind(message, "toolResult"))
        ]

    def clear(self, outgoing: list[Any], edits: Edits) -> None:
        for index, slot, placeholder in edits:
            blocks = list(_blocks(outgoing[index]))
            at = [at for at, block in enumerate(blocks) if "toolResult" in fields(block)][slot]
            result = fields(blocks[at])["toolResult"]
            content = [{"text": placeholder}]
            content += [block for block in _blocks(result) if CACHE_POINT in fields(block)]
            blocks[at] = replaced(blocks[at], "toolResult", replaced(result, "content", content))
            outgoing[index] = replaced(outgoing[index], "content", blocks)

    @staticmethod
    def nature(block: Mapping[str, Any]) -> Nature:
        if "toolUseId" in block and block.get("type"):
            return "opaque"
        source = next((fields(fields(block[kind]).get("source")) for kind in _MEDIA if kind in block), None)
        # A document may come as text.
        return "media" if source and "text" not in source and "content" not in source else "text"

    def weigh(self, value: Any) -> Weight:
        if not self.recognises(value):
            return super().weigh(value)
        # Strands keeps usage and ids beside the content, and sends neither.
        return super().weigh([fields(value)["role"], *map(_as_read, _blocks(value))])

    def is_signed(self, message: Any) -> bool:
        return any(
            reasoning.get("redactedContent") or fields(reasoning.get("reasoningText")).get("signature")
            for reasoning in _of_kind(message, "reasoningContent")
        )

    def without_thinking(self, message: Any) -> Any:
        rest = [block for block in _blocks(message) if "reasoningContent" not in fields(block)]
        return replaced(message, "content", rest or [{"text": NO_THINKING}])

    def markers(self, message: Any) -> Sequence[Marker]:
        return [Marker(CACHE_POINT, point) for point in _of_kind(message, CACHE_POINT)]

    def marked(self, message: Any, marker: Marker) -> Any | None:
        blocks = _blocks(message)
        if (
            marker.field != CACHE_POINT
            or not blocks
            or any(kind in fields(blocks[-1]) for kind in _UNMARKABLE)
        ):
            return None
        return replaced(message, "content", [*blocks, {CACHE_POINT: dict(marker.value)}])

    def positions(self, message: Any, *, merges_runs: bool) -> int:
        return sum(CACHE_POINT not in fields(block) for block in _blocks(message))


CONVERSE = Converse()
