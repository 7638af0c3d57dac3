"""pydantic-ai messages, read by their `kind` and `part_kind` so that this module needs no pydantic-ai."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from otel_prune.formats.content import arguments_identity, fields, parts
from otel_prune.formats.form import Edits, Form, Result, ToolUse
from otel_prune.formats.markers import BREAKPOINT, CACHE_CONTROL, Marker
from otel_prune.formats.weight import Weight

_CALLS = ("tool-call", "builtin-tool-call")
_RETURNS = ("tool-return", "builtin-tool-return")
# These sign their reasoning too, without binding it to the history.
_OTHER_SIGNERS = ("openai", "azure", "google", "xai")


def _content(part: Any) -> str | list[dict[str, Any]]:
    """What the model reads of a part, as text or as content blocks. Equal after a trip through JSON."""
    content = getattr(part, "content", None)
    if isinstance(content, str):
        return content
    if part.part_kind in _RETURNS:
        text: str = part.model_response_str(wrap_if_error=False)
        return [_block(item) for item in (text, *part.files)] if part.files else text
    items = parts(content) or ([] if content is None else [content])
    return [_block(item) for item in items if not _is_cache_point(item)]


def _is_cache_point(item: object) -> bool:
    return getattr(item, "kind", None) == "cache-point"


def _block(item: Any) -> dict[str, Any]:
    named = fields(item)
    if isinstance(text := named.get("content", item), str):
        return {"type": "text", "text": text}
    if source := named.get("url") or named.get("file_id") or named.get("data"):
        return {"type": "file", "source": source if isinstance(source, (str, bytes)) else ""}
    return {"type": "text", "text": ""}


def _identity(part: Any) -> Hashable:
    if part.part_kind in _CALLS:
        return (part.tool_call_id, part.tool_name, arguments_identity(part.args))
    content = _content(part)
    texts = [content] if isinstance(content, str) else [b.get("text", b.get("source")) for b in content]
    return (part.part_kind, getattr(part, "tool_call_id", None), *texts)


def with_system_prompts(messages: Sequence[Any]) -> tuple[int, ...]:
    """The indexes of the requests that hold a system prompt."""
    return tuple(
        i for i, message in enumerate(messages) for part in message.parts if part.part_kind == "system-prompt"
    )


class PydanticAI(Form):
    def __init__(self, marker_field: str) -> None:
        self._marker_field = marker_field  # what the model makes of a `CachePoint`

    def recognises(self, message: Any) -> bool:
        named = fields(message)
        return named.get("kind") in ("request", "response") and "parts" in named

    def identities(self, messages: Sequence[Any]) -> list[Hashable]:
        # A system prompt's text may change at each call, but it still takes up a slot.
        return [
            tuple(["" if part.part_kind == "system-prompt" else _identity(part) for part in message.parts])
            for message in messages
        ]

    def calls(self, message: Any) -> Sequence[ToolUse]:
        return [
            ToolUse(part.tool_call_id, part.tool_name, part.args)
            for part in message.parts
            if part.part_kind == "tool-call"
        ]

    def results(self, message: Any) -> Sequence[Result]:
        # The host reads a result that has a `tool_kind` itself, to learn which tools a search revealed.
        return [
            Result(
                slot,
                part.tool_call_id,
                _content(part),
                part.tool_kind is None,
                from_person=part.outcome == "denied",
            )
            for slot, part in enumerate(message.parts)
            if part.part_kind == "tool-return"
        ]

    def clear(self, outgoing: list[Any], edits: Edits) -> None:
        for index, slot, placeholder in edits:
            edited = list(outgoing[index].parts)
            edited[slot] = replace(edited[slot], content=placeholder)
            outgoing[index] = replace(outgoing[index], parts=edited)

    def weigh(self, value: Any) -> Weight:
        if not self.recognises(value):
            return super().weigh(value)
        return super().weigh(
            [
                [part.tool_name, part.args] if part.part_kind in _CALLS else _content(part)
                for part in value.parts
            ]
        )

    def is_from_model(self, message: Any) -> bool:
        return bool(message.kind == "response")

    def is_instruction(self, message: Any) -> bool:
        return False  # a system prompt is a part of the request that opens the conversation

    def is_signed(self, message: Any) -> bool:
        return any(
            part.part_kind == "thinking"
            and part.signature
            and not (part.provider_name or "").startswith(_OTHER_SIGNERS)
            for part in message.parts
        )

    def without_thinking(self, message: Any) -> Any:
        return replace(message, parts=[part for part in message.parts if part.part_kind != "thinking"])

    def is_compaction(self, message: Any) -> bool:
        return any(
            part.part_kind == "compaction" and (part.content or part.encrypted_content)
            for part in message.parts
        )

    def markers(self, message: Any) -> Sequence[Marker]:
        prompts = (part.content for part in message.parts if part.part_kind == "user-prompt")
        points = [item for prompt in prompts for item in parts(prompt) if _is_cache_point(item)]
        return [Marker(self._marker_field, {"ttl": point.ttl}) for point in points]

    def marked(self, message: Any, marker: Marker) -> Any | None:
        from pydantic_ai import CachePoint, UserPromptPart

        if not message.parts or message.parts[-1].part_kind not in ("user-prompt", "tool-return"):
            return None
        # A prompt that holds nothing else marks the block before it, and is not sent itself.
        point = CachePoint(ttl=marker.value.get("ttl", "5m"))
        return replace(message, parts=[*message.parts, UserPromptPart([point])])

    def positions(self, message: Any, *, merges_runs: bool) -> int:
        kinds = [part.part_kind for part in message.parts]
        in_runs = sum(
            kind == before and kind in ("tool-call", "tool-return") for before, kind in pairwise(kinds)
        )
        return len(kinds) - (in_runs if merges_runs else 0)


PYDANTIC_AI = PydanticAI(CACHE_CONTROL)
PYDANTIC_AI_FOR_OPENAI = PydanticAI(BREAKPOINT)
