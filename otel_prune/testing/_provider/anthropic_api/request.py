"""Read a Messages request, refusing what the real API refuses."""

from collections.abc import Iterator
from itertools import groupby

from ..wire import Json, Refusal
from .conversation import ReadMessages
from .errors import objects, required

_MAX_CACHE_MARKERS = 4
_ROLES = ("user", "assistant", "system")
_REQUIRED_FIELDS: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "thinking": {"thinking": str, "signature": str},
    "tool_use": {"id": str, "name": str, "input": dict},
    "tool_result": {"tool_use_id": str},
}


def read_conversation(body: Json, thread: ReadMessages | None) -> ReadMessages:
    """The request's conversation, which goes on from `thread` if the server holds its start."""
    given = objects(required(body, "messages", "", list), "messages")
    sent = ReadMessages(
        tools=objects(body.get("tools") or [], "tools"),
        system=_blocks(body.get("system") or [], "system"),
        messages=[_message(each, index, each is given[-1]) for index, each in enumerate(given)],
    )
    conversation = thread.followed_by(sent.messages) if thread else sent
    if not conversation.messages:
        raise Refusal("messages: at least one message is required")
    _check_cache_markers(body, sent)
    _check_pairs(conversation.messages)
    return conversation


def _message(message: Json, index: int, is_last: bool) -> Json:
    where = f"messages.{index}"
    role = required(message, "role", where, str)
    if role not in _ROLES:
        raise Refusal(f'messages: Unexpected role "{role}". Allowed roles are "user" or "assistant"')
    blocks = _blocks(required(message, "content", where, object), f"{where}.content")
    if not blocks and role != "system" and not (is_last and role == "assistant"):
        raise Refusal(
            f"{where}: all messages must have non-empty content except for the optional final "
            "assistant message"
        )
    return {**message, "content": blocks}


def _blocks(content: object, where: str) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    blocks = objects(content, where)
    for index, block in enumerate(blocks):
        _check_block(block, f"{where}.{index}")
    return blocks


def _check_block(block: Json, where: str) -> None:
    kind = required(block, "type", where, str)
    for key, expected in _REQUIRED_FIELDS.get(kind, {}).items():
        required(block, key, f"{where}.{kind}", expected)
    if kind == "text" and not block["text"]:
        raise Refusal("messages: text content blocks must be non-empty")
    if kind == "text" and block["text"].isspace():
        raise Refusal("messages: text content blocks must contain non-whitespace text")
    if kind == "tool_result":
        content = _blocks(block.get("content", ""), f"{where}.tool_result.content")
        if block.get("is_error") and not content:
            raise Refusal(f"{where}.tool_result: content cannot be empty if `is_error` is true")


def _check_cache_markers(body: Json, sent: ReadMessages) -> None:
    found = sum(bool(holder.get("cache_control")) for holder in (body, *_marker_holders(sent)))
    if found > _MAX_CACHE_MARKERS:
        raise Refusal(
            f"A maximum of {_MAX_CACHE_MARKERS} blocks with cache_control may be provided. Found {found}."
        )


def _marker_holders(sent: ReadMessages) -> Iterator[Json]:
    yield from sent.tools
    yield from sent.system
    for message in sent.messages:
        for block in message["content"]:
            yield block
            if block["type"] == "tool_result" and isinstance(block.get("content"), list):
                yield from block["content"]


def _check_pairs(messages: list[Json]) -> None:
    """Every call is answered by the blocks that open the next turn, and every result answers one."""
    unanswered: list[str] = []
    asked_at = 0
    for role, turn in groupby(enumerate(messages), key=lambda entry: entry[1]["role"]):
        calls: list[str] = []
        for index, message in turn:
            for position, block in enumerate(message["content"]):
                if block["type"] != "tool_result":
                    _refuse_unanswered(unanswered, asked_at)
                elif role == "user" and block["tool_use_id"] in unanswered:
                    unanswered.remove(block["tool_use_id"])
                else:
                    raise Refusal(
                        f"messages.{index}.content.{position}: unexpected `tool_use_id` found in "
                        f"`tool_result` blocks: {block['tool_use_id']}. Each `tool_result` block must have "
                        "a corresponding `tool_use` block in the previous message."
                    )
                if block["type"] == "tool_use":
                    if block["id"] in calls:
                        raise Refusal(f"messages.{index}.content.{position}: `tool_use` ids must be unique")
                    calls.append(block["id"])
                    asked_at = index
        _refuse_unanswered(unanswered, asked_at)
        unanswered = calls
    _refuse_unanswered(unanswered, asked_at)


def _refuse_unanswered(call_ids: list[str], index: int) -> None:
    if call_ids:
        raise Refusal(
            f"messages.{index}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            f"{', '.join(call_ids)}. Each `tool_use` block must have a corresponding `tool_result` block in "
            "the next message."
        )
