"""The sessions that Strands Agents saves: a snapshot, or a file for each message."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from otel_prune.providers.usage import read_usage
from otel_prune.tools.replay.conversation import (
    Branch,
    Json,
    RecordedCall,
    RecordedConversation,
    Setup,
    link,
    run_name,
)
from otel_prune.tools.replay.problems import FileProblems, TranscriptError
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.fields import as_count, as_object, as_objects, as_time
from otel_prune.tools.replay.transcripts.message_array import as_sent, calls_in, fault_in
from otel_prune.tools.replay.transcripts.runs import LoggedHistory, Runs

_MANAGER = "conversation_manager_state"
_DEFAULT_WINDOW = 40

_NOT_ONE_SESSION = "the messages are not those of one whole session; give replay the sessions' folder"
_TRIMMED = "the conversation manager had removed this session's first messages, so their calls are missing"
_UNKNOWN_TRIMS = (
    "the conversation manager removed messages, and the session does not show when; "
    "replay a trace of the run instead"
)

# From which of a session's messages on the history started at which.
_Trim = tuple[int, int]


def recognises(value: object) -> bool:
    return _is_saved_message(as_object(value)) or _is_snapshot(as_object(value))


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    runs, saved, manager = Runs(problems), [], {}
    for line, value in records:
        record = as_object(value)
        if _is_snapshot(record):
            runs.add(_snapshot(line, record["data"], problems))
        elif _is_saved_message(record):
            saved.append(record)
        elif _MANAGER in record:
            manager = as_object(record[_MANAGER])
        elif "session_type" not in record:
            problems.damaged(line, "the record is not part of a Strands session")
    if saved:
        yield from _from_messages(saved, manager)
    yield from runs.conversations()


def _is_saved_message(record: Json) -> bool:
    return isinstance(record.get("message_id"), int) and "role" in as_object(record.get("message"))


def _is_snapshot(record: Json) -> bool:
    return "schema_version" in record and "scope" in record and "messages" in as_object(record.get("data"))


def _checked(messages: list[Json]) -> list[Json]:
    for number, message in enumerate(messages, 1):
        if cause := fault_in(message):
            raise TranscriptError(f"message {number} {cause}")
    return messages


def _snapshot(line: int, data: Json, problems: FileProblems) -> LoggedHistory:
    messages = _checked(as_objects(data["messages"]))
    if as_count(as_object(data.get(_MANAGER)).get("removed_message_count")):
        problems.warn(line, _TRIMMED)
    setup = Setup(data.get("system_prompt"))
    return LoggedHistory(line, list(map(as_sent, messages)), calls_in(messages), setup=setup)


def _from_messages(saved: list[Json], manager: Json) -> Iterator[RecordedConversation]:
    """Every message is kept on disk, also those that the conversation manager no longer sends."""
    saved.sort(key=lambda record: record["message_id"])
    if [record["message_id"] for record in saved] != list(range(len(saved))):
        raise TranscriptError(_NOT_ONE_SESSION)
    calls = calls_in(_checked([record["message"] for record in saved]))
    messages = [as_sent(as_object(record.get("redact_message")) or record["message"]) for record in saved]
    made_at: dict[int, RecordedCall] = {}
    for call in calls:
        call.at = as_time(saved[max(0, call.history_len - 1)].get("created_at"))
        made_at[call.history_len] = call
    trims = [(0, 0), *_trims(messages, calls, manager), (len(messages), 0)]
    branches = []
    for (since, start), (until, _) in pairwise(trims):
        own = [replace(made_at[at], history_len=at - start) for at in range(since, until) if at in made_at]
        if own:
            branches.append(Branch(messages[start:until], own))
    link(branches)
    return (RecordedConversation(run_name(1), part, [branch]) for part, branch in enumerate(branches, 1))


def _trims(messages: list[Json], calls: list[RecordedCall], manager: Json) -> list[_Trim]:
    """When the manager removed messages. It saves only how many it has removed in all."""
    if not (removed := as_count(manager.get("removed_message_count"))):
        return []
    if manager.get("__name__") == "SlidingWindowConversationManager":
        trims = _window_trims(messages)
        if trims and trims[-1][1] == removed:
            return trims
        if not any(map(_is_prompt, messages[1:])) and not _falls(calls):
            return []  # one task, trimmed when it had ended
    elif falls := _falls(calls):
        # What a summary left is unknown. Leaving out all before it credits none of that to pruning.
        return [(at, at) for at in falls]
    raise TranscriptError(_UNKNOWN_TRIMS)


def _window_trims(messages: list[Json]) -> list[_Trim]:
    """Those of the default window. After each task it cuts at a prompt, or failing that at a tool call."""
    trims, start = [], 0
    for end in range(1, len(messages) + 1):
        is_task_over = messages[end - 1].get("role") == "assistant" and not _has(messages[end - 1], "toolUse")
        if is_task_over and end - start > _DEFAULT_WINDOW:
            window = range(end - _DEFAULT_WINDOW, end)
            cuts = [at for at in window if _is_prompt(messages[at])]
            if cuts := cuts or [at for at in window if _has(messages[at], "toolUse")]:
                trims.append((end, start := cuts[0]))
    return trims


def _falls(calls: list[RecordedCall]) -> list[int]:
    """The history's length at each call whose prompt was smaller than the one before."""
    sizes = [(usage.context, call.history_len) for call in calls if (usage := read_usage(call.usage))]
    return [at for (before, _), (after, at) in pairwise(sizes) if after < before]


def _is_prompt(message: Json) -> bool:
    return message.get("role") == "user" and not _has(message, "toolResult")


def _has(message: Json, kind: str) -> bool:
    return any(kind in block for block in as_objects(message.get("content")))
