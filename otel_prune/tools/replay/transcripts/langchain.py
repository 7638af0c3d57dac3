"""LangChain's saved messages, made into objects that the Pruner reads as it does LangChain's own."""

from collections.abc import Iterable, Iterator
from types import SimpleNamespace

from otel_prune.tools.replay.conversation import Json, RecordedCall, RecordedConversation
from otel_prune.tools.replay.problems import FileProblems
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.arrays import arrays_in, entries_of
from otel_prune.tools.replay.transcripts.fields import (
    as_object,
    as_text,
    as_time,
    as_usage,
    first_of,
)
from otel_prune.tools.replay.transcripts.runs import LoggedHistory, Runs

_CLASSES = {
    "HumanMessage": "human",
    "AIMessage": "ai",
    "SystemMessage": "system",
    "ToolMessage": "tool",
    "FunctionMessage": "function",
    "ChatMessage": "chat",
    "RemoveMessage": "remove",
}
_TYPES = {
    **{kind: kind for kind in _CLASSES.values()},
    **_CLASSES,
    **{f"{name}Chunk": kind for name, kind in _CLASSES.items()},
}


def recognises(value: object) -> bool:
    return any(map(fields_of, (value, *entries_of(value))))


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    runs = Runs(problems)
    for array in arrays_in(records):
        history = LoggedHistory(array.line, [])
        for message in map(fields_of, array.messages(_fault, problems)):
            if message["type"] == "ai" and not _is_from_own_cache(message):
                history.calls.append(_call(len(history.messages), message))
            if message["type"] != "remove":
                history.messages.append(_message(message))
        if history.messages:
            runs.add(history)
    return runs.conversations()


def fields_of(value: object) -> Json:
    """A message's fields, as `dumps`, `messages_to_dict` or `model_dump` wrote them; none for all else."""
    saved = as_object(value)
    kind = saved.get("type")
    if kind == "constructor" and isinstance(path := saved.get("id"), list) and path:
        kind, saved = path[-1], as_object(saved.get("kwargs"))
    elif "content" in as_object(saved.get("data")):
        saved = saved["data"]
    elif "additional_kwargs" not in saved:
        return {}
    return saved | {"type": known} if (known := _TYPES.get(as_text(kind) or "")) else {}


def _fault(value: object) -> str | None:
    return None if fields_of(value) else "is not a LangChain message"


def _message(fields: Json) -> SimpleNamespace:
    message = SimpleNamespace(content="", additional_kwargs={})
    vars(message).update(fields, artifact=None)  # an artifact is never sent, and may be large
    return message


def _is_from_own_cache(message: Json) -> bool:
    return as_object(message.get("usage_metadata")).get("total_cost") == 0


def _call(history_len: int, message: Json) -> RecordedCall:
    metadata = as_object(message.get("response_metadata"))
    return RecordedCall(
        history_len,
        as_text(first_of(metadata, ("model_name", "model", "model_id"))),
        _usage(as_usage(message.get("usage_metadata")), metadata),
        as_time(metadata.get("created_at")),
        response_id=as_text(metadata.get("id")) or (as_text(message.get("id")) if metadata else None),
        applied_edits=metadata.get("context_management"),
    )


def _usage(standard: Json | None, metadata: Json) -> Json | None:
    own = as_usage(first_of(metadata, ("usage", "token_usage")))
    # Anthropic's own figures tell a server tool's passes apart.
    if not standard or (own and "cache_read_input_tokens" in own and "input_tokens" in own):
        return own
    return {"input_token_details": {}} | standard
