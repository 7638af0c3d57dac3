"""pydantic-ai's message JSON, made into objects that the Pruner reads as it does pydantic-ai's own."""

from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from otel_prune.formats.markers import CACHE_CONTROL, Marker
from otel_prune.formats.pydantic_ai import PydanticAI
from otel_prune.tools.replay.conversation import Json, RecordedCall, RecordedConversation, Setup
from otel_prune.tools.replay.problems import FileProblems
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.arrays import Array, arrays_in, entries_of
from otel_prune.tools.replay.transcripts.fields import (
    as_count,
    as_json,
    as_object,
    as_objects,
    as_text,
    as_time,
    as_usage_report,
    first_of,
)
from otel_prune.tools.replay.transcripts.runs import LoggedHistory, Runs

# Each kind of file, and the field that holds it.
_FILES = {
    "binary": "data",
    "uploaded-file": "file_id",
    **dict.fromkeys(("image-url", "audio-url", "video-url", "document-url"), "url"),
}
_RETURNS = ("tool-return", "builtin-tool-return")
_TEXT_FIELDS = ("part_kind", "tool_name", "tool_call_id", "provider_name")


class _Saved(SimpleNamespace):
    def __getattr__(self, name: str) -> None:
        """A field that the version which saved it did not have yet."""
        if name.startswith("_"):
            raise AttributeError(name)


class _ToolReturn(_Saved):
    """The model was given its `text` and its `files`."""

    def model_response_str(self, *, wrap_if_error: bool = False) -> Any:
        return self.text


class _SavedForm(PydanticAI):
    def marked(self, message: Any, marker: Marker) -> Any | None:
        """A replay asks only whether a message can take a marker, and making one would need pydantic-ai."""
        can_take_one = message.parts and message.parts[-1].part_kind in ("user-prompt", "tool-return")
        return message if can_take_one else None


FORM = _SavedForm(CACHE_CONTROL)


def is_message(value: object) -> bool:
    message = as_object(value)
    return message.get("kind") in ("request", "response") and isinstance(message.get("parts"), list)


def recognises(value: object) -> bool:
    return is_message(value) or any(map(is_message, entries_of(value)))


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    runs = Runs(problems)
    for line, messages in _with_sequels(arrays_in(records), problems):
        calls = [_call(index, each) for index, each in enumerate(messages) if each["kind"] == "response"]
        parts = as_objects(messages[0]["parts"])
        prompts = [part.get("content") for part in parts if part.get("part_kind") == "system-prompt"]
        messages[0]["parts"] = [part for part in parts if part.get("part_kind") != "system-prompt"]
        for call in calls:  # each request records the instructions that went with it
            call.setup = Setup([*prompts, messages[max(0, call.history_len - 1)].get("instructions") or ""])
        runs.add(LoggedHistory(line, list(map(_message, messages)), calls))
    return runs.conversations()


def _fault(value: object) -> str | None:
    return None if is_message(value) else "is not a pydantic-ai message"


def _by_conversation(array: Array, problems: FileProblems) -> list[Record]:
    """A file with one message a line may hold many conversations. An array is one history."""
    found: dict[str | None, list[Json]] = {}
    messages = array.messages(_fault, problems)
    ids = [as_text(message.get("conversation_id")) if array.is_loose else None for message in messages]
    current = next(filter(None, ids), None)
    for conversation_id, message in zip(ids, messages, strict=True):
        current = conversation_id or current
        found.setdefault(current, []).append(message)
    return [Record(array.line, each) for each in found.values()]


def _with_sequels(arrays: Iterable[Array], problems: FileProblems) -> list[Record]:
    """Joins what `new_messages_json` gave for each run of one conversation."""
    histories: list[Record] = []
    conversations: dict[str, tuple[list[Json], set[str | None]]] = {}
    for line, messages in (each for array in arrays for each in _by_conversation(array, problems)):
        conversation_id, run_id = (as_text(messages[0].get(key)) for key in ("conversation_id", "run_id"))
        earlier, run_ids = conversations.get(conversation_id or "", ([], set()))
        if earlier and run_id and run_id not in run_ids:
            earlier += messages
        else:
            histories.append(Record(line, earlier := messages))
        if conversation_id:
            run_ids.update(as_text(message.get("run_id")) for message in messages)
            conversations[conversation_id] = earlier, run_ids
    return histories


def _call(history_len: int, response: Json) -> RecordedCall:
    figures = as_object(response.get("usage"))
    usage = as_usage_report(
        first_of(figures, ("input_tokens", "request_tokens")),
        first_of(figures, ("output_tokens", "response_tokens")),
        *(figures.get(f"cache_{name}_tokens") for name in ("read", "write", "write_1h")),
    )
    # With server tools the usage sums several passes, and this is the size of the last.
    marks = as_object(as_object(response.get("metadata")).get("__pydantic_ai__"))
    if usage and (context := as_count(first_of(marks, ("context_input_tokens", "initial_input_tokens")))):
        usage["iterations"] = [{"type": "message", "input_tokens": context}]
    return RecordedCall(
        history_len,
        as_text(response.get("model_name")),
        usage,
        as_time(first_of(response, ("request_timestamp", "timestamp"))),
        response_id=as_text(first_of(response, ("provider_response_id", "vendor_id"))),
    )


def _message(message: Json) -> _Saved:
    return _Saved(kind=message["kind"], parts=list(map(_part, as_objects(message["parts"]))))


def _part(saved: Json) -> _Saved:
    part, content = _Saved(), saved.get("content")
    if saved.get("part_kind") in _RETURNS:
        items = content if isinstance(content, list) else [content]
        files, data = (
            [item for item in items if _is_file(item)],
            [item for item in items if not _is_file(item)],
        )
        text = as_json(content if not files else data[0] if len(data) == 1 else data or None)
        part, content = _ToolReturn(text=text, files=files), content if files else text
    elif isinstance(content, list):
        content = [_item(item) for item in content]
    vars(part).update(saved, content=content, **{name: as_text(saved.get(name)) for name in _TEXT_FIELDS})
    return part


def _item(item: object) -> object:
    if not isinstance(item, dict):
        return item
    vars(saved := _Saved()).update(item)
    return saved


def _is_file(item: object) -> bool:
    named = as_object(item)
    return _FILES.get(as_text(named.get("kind")) or "") in named
