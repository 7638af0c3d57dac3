"""Claude Code's session files, and its `--output-format stream-json`: Anthropic messages, a block a line."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_prune.tools.replay.conversation import (
    MAIN_THREAD,
    Branch,
    Json,
    Position,
    RecordedCall,
    RecordedConversation,
    Thread,
)
from otel_prune.tools.replay.problems import FileProblems
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.fields import (
    as_count,
    as_object,
    as_objects,
    as_text,
    as_time,
    as_usage,
)

_NO_CALL = "<synthetic>"
_BOOKKEEPING = ("summary", "file-history-snapshot", "queue-operation")


def recognises(value: object) -> bool:
    record = as_object(value)
    kind = record.get("type")
    if kind in ("user", "assistant"):
        return isinstance(record.get("message"), dict)
    return kind in _BOOKKEEPING or (kind is not None and "parentUuid" in record)


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    session = _Session(problems)
    for line, record in records:
        if isinstance(record, dict):
            session.read(line, record)
        else:
            problems.damaged(line, "the record is not a JSON object")
    for thread in session.threads:
        yield from thread.conversations()


class _Place(NamedTuple):
    """Where the history stood once a record had been read."""

    thread: Thread
    position: Position


class _Response(NamedTuple):
    branch: Branch
    blocks: list[Json]
    call: RecordedCall


class _Session:
    """Reads records in file order. Parent ids are looked up and never followed, so a cycle does no harm."""

    def __init__(self, problems: FileProblems) -> None:
        self._problems = problems
        self._main = Thread(MAIN_THREAD)
        self.threads = [self._main]
        self._agents: dict[str, Thread] = {}
        self._places: dict[str, _Place] = {}
        self._responses: dict[tuple[Thread, str], _Response] = {}
        self._session_id: str | None = None

    def read(self, line: int, record: Json) -> None:
        uuid = as_text(record.get("uuid"))
        if uuid in self._places:
            return  # resuming a session can write its records again
        parent = self._places.get(as_text(record.get("parentUuid")) or "")
        thread = self._thread_of(record, parent)
        kind = record.get("type")
        if kind == "progress":
            self._read_progress(line, record)
        elif record.get("subtype") == "compact_boundary":
            thread.restart()
        elif kind in ("user", "assistant"):
            self._read_message(line, record, thread, parent)
        if uuid:
            self._places[uuid] = _Place(thread, thread.position)

    def _thread_of(self, record: Json, parent: _Place | None) -> Thread:
        if spawning_call := as_text(record.get("parent_tool_use_id")):
            return self._agent(spawning_call)
        if not record.get("isSidechain"):
            return self._main
        if agent_id := as_text(record.get("agentId")):
            return self._agent(agent_id)
        # Early versions interleave sub-agents without naming them, so only the parent tells them apart.
        if parent and parent.thread is not self._main:
            return parent.thread
        if len(self.threads) == 1 or _is_prompt(record):
            return self._new_agent()
        return self.threads[-1]

    def _agent(self, key: str, also_in: str | None = None) -> Thread:
        if key not in self._agents:
            self._agents[key] = self._new_agent(also_in)
        return self._agents[key]

    def _new_agent(self, also_in: str | None = None) -> Thread:
        self.threads.append(Thread(f"sub-agent {len(self.threads)}", also_in))
        return self.threads[-1]

    def _read_progress(self, line: int, record: Json) -> None:
        progress = as_object(record.get("data"))
        inner = as_object(progress.get("message"))
        key = as_text(progress.get("agentId")) or as_text(record.get("parentToolUseID"))
        uuid = as_text(inner.get("uuid"))
        if not key or inner.get("type") not in ("user", "assistant") or uuid in self._places:
            return
        thread = self._agent(key, also_in=f"agent-{key}.jsonl")
        self._read_message(line, inner, thread, None)
        if uuid:
            self._places[uuid] = _Place(thread, thread.position)

    def _read_message(self, line: int, record: Json, thread: Thread, parent: _Place | None) -> None:
        if not isinstance(record.get("message"), dict):
            self._problems.damaged(line, "`message` is not a JSON object")
        elif record["type"] == "assistant":
            self._read_response(record, thread)
        elif _is_prompt(record):
            self._place_prompt(record, thread, parent)
            thread.add({"role": "user", "content": _blocks(record)})
        else:
            _add_results(_blocks(record), thread)

    def _read_response(self, record: Json, thread: Thread) -> None:
        message = record["message"]
        if message.get("model") == _NO_CALL:
            return
        usage = as_usage(message.get("usage"))
        response_id = as_text(message.get("id")) or as_text(record.get("requestId"))
        earlier = self._responses.get((thread, response_id or ""))
        if earlier and earlier.branch is thread.branch:
            earlier.blocks.extend(_blocks(record))
            if usage and _completeness(usage) > _completeness(earlier.call.usage or {}):
                earlier.call.usage = usage
            earlier.call.applied_edits = message.get("context_management") or earlier.call.applied_edits
            return
        call = thread.call(
            as_text(message.get("model")), usage, as_time(record.get("timestamp")), response_id
        )
        call.applied_edits = message.get("context_management")
        call.inherited = earlier is not None  # carried over a compaction
        blocks = _blocks(record)
        thread.add({"role": "assistant", "content": blocks})
        if response_id:
            self._responses[thread, response_id] = _Response(thread.branch, blocks, call)

    def _place_prompt(self, record: Json, thread: Thread, parent: _Place | None) -> None:
        """Parallel calls fork the tree too, so only a prompt's parent can show a rewind."""
        is_root = record.get("parentUuid", "") is None
        is_new_session = False
        if thread is self._main:
            session_id = as_text(record.get("sessionId"))
            is_new_session = session_id != self._session_id
            self._session_id = session_id
        # Early versions mark a compaction by its summary alone.
        if (record.get("isCompactSummary") or (is_root and is_new_session)) and thread.branch.calls:
            thread.restart()
        elif is_root:
            thread.rewind(Position(thread.branch, 0))
        elif parent and parent.thread is thread and not record.get("isMeta"):
            thread.rewind(parent.position)


def _blocks(record: Json) -> list[Json]:
    content = as_object(record.get("message")).get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_objects(content)


def _is_prompt(record: Json) -> bool:
    return record.get("type") == "user" and not _has_results(_blocks(record))


def _has_results(blocks: list[Json]) -> bool:
    return any(block.get("type") == "tool_result" for block in blocks)


def _add_results(blocks: list[Json], thread: Thread) -> None:
    """The results of parallel calls have a line each, and were sent as one message."""
    messages = thread.branch.messages
    if messages and messages[-1]["role"] == "user" and _has_results(messages[-1]["content"]):
        messages[-1]["content"].extend(blocks)
    else:
        thread.add({"role": "user", "content": blocks})


def _completeness(usage: Json) -> tuple[bool, int]:
    """Usage is repeated on each line of a response, as it stood at that point of the stream."""
    prompt = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return any(as_count(usage.get(key)) for key in prompt), as_count(usage.get("output_tokens"))
