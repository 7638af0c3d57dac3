"""Check and count a Responses request."""

from dataclasses import dataclass

from ..prompt import Segment, fingerprint
from ..tokens import block_tokens, call_tokens, content_tokens, result_tokens, tool_tokens
from ..wire import Json, Refusal
from .caching import Block, author_of, item_blocks
from .errors import checked, content_of, objects, required

_ARGUMENTS_KEY_BY_CALL_TYPE = {"function_call": "arguments", "custom_tool_call": "input"}
_RESULT_TYPES = ("function_call_output", "custom_tool_call_output")


@dataclass(frozen=True)
class InputItems:
    """Input items reduced to what a later request needs, so that a stored response holds no text."""

    segments: tuple[Segment, ...] = ()
    blocks: tuple[Block, ...] = ()
    turns: int = 0
    unanswered: tuple[str, ...] = ()
    start_is_known: bool = True

    def extended(self, items: list[Json]) -> "InputItems":
        segments, turns, unanswered = list(self.segments), self.turns, list(self.unanswered)
        blocks = list(self.blocks)
        in_model_turn = False
        for index, item in enumerate(items):
            where = f"input[{index}]"
            kind = checked(item.get("type") or "message", f"{where}.type", str)
            typed = {**item, "type": kind}
            segments.append(Segment(fingerprint(typed), _item_tokens(item, kind, where)))
            author = "tool" if kind.endswith("_output") else author_of(item.get("role"))
            takes_markers = kind in _RESULT_TYPES or (kind == "message" and author != "model")
            blocks += item_blocks(typed, segments[-1], author, where, takes_markers=takes_markers)
            by_model = item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")
            turns += by_model and not in_model_turn
            in_model_turn = by_model
            if kind in _ARGUMENTS_KEY_BY_CALL_TYPE:
                unanswered.append(required(item, "call_id", where, str))
            elif kind in _RESULT_TYPES:
                call_id = required(item, "call_id", where, str)
                if call_id in unanswered:
                    unanswered.remove(call_id)
                elif self.start_is_known:
                    raise Refusal(
                        f"No tool call found for function call output with call_id {call_id}.", "input"
                    )
        return InputItems(tuple(segments), tuple(blocks), turns, tuple(unanswered), self.start_is_known)


def read_history(body: Json, earlier: InputItems) -> InputItems:
    given = required(body, "input", "", str, list)
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    history = earlier.extended(objects(given, "input", may_be_empty=earlier != InputItems()))
    if history.unanswered:
        raise Refusal(f"No tool output found for function call {history.unanswered[0]}.", "input")
    return history


def read_preamble(body: Json) -> list[Block]:
    """Tools and instructions, which a request never inherits from the previous response."""
    tools = objects(body.get("tools") or [], "tools", may_be_empty=True)
    instructions = checked(body.get("instructions") or "", "instructions", str)
    return [
        Block(Segment(fingerprint(tools), sum(map(tool_tokens, tools))), "tools"),
        Block(
            Segment(fingerprint(instructions), block_tokens(instructions)),
            "developer" if instructions else "tools",
        ),
    ]


def _item_tokens(item: Json, kind: str, where: str) -> int:
    if kind == "message":
        required(item, "role", where, str)
        return content_tokens(content_of(item, "content", where, may_be_empty=True))
    if kind == "reasoning":
        return content_tokens(content_of(item, "summary", where, may_be_empty=True))
    if kind in _ARGUMENTS_KEY_BY_CALL_TYPE:
        arguments = required(item, _ARGUMENTS_KEY_BY_CALL_TYPE[kind], where, str)
        return call_tokens(required(item, "name", where, str), arguments)
    if kind in _RESULT_TYPES:
        return result_tokens(content_of(item, "output", where))
    return content_tokens([item])
