"""Codex rollouts: Responses items, with usage in events between them."""

from collections.abc import Iterable, Iterator
from uuid import UUID

from otel_prune.tools.replay.conversation import (
    MAIN_THREAD,
    Json,
    Position,
    RecordedCall,
    RecordedConversation,
    Thread,
)
from otel_prune.tools.replay.problems import FileProblems
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.fields import as_count, as_object, as_objects, as_text, as_time
from otel_prune.tools.replay.transcripts.message_array import is_from_model, is_message

_ENVELOPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_NEVER_SENT = ("ghost_snapshot", "other")
_COPYING_SECONDS = 1.0


def recognises(value: object) -> bool:
    record = as_object(value)
    is_early_header = {"id", "timestamp", "instructions"} <= record.keys()
    return is_early_header or (record.get("type") in _ENVELOPES and "payload" in record)


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    rollout = _Rollout()
    for line, record in records:
        if not isinstance(record, dict):
            problems.damaged(line, "the record is not a JSON object")
        elif record.get("type") in _ENVELOPES and not isinstance(record.get("payload"), dict):
            problems.damaged(line, "`payload` is not a JSON object")
        else:
            rollout.read(record)
    rollout.close_branch()
    yield from rollout.thread.conversations()


class _CopiedOpening:
    """Finds where a fork's copy of its parent ends, by the best evidence that the version gives."""

    def __init__(self, header: Json) -> None:
        meta = header["payload"]
        self._own_ordinal = as_count(meta.get("subagent_history_start_ordinal"))
        self._forked_at = _minted_at(meta.get("id"))
        self._written_at = as_time(header.get("timestamp"))
        self._turn_at: float | None = None
        self._has_ended = False

    def take(self, record: Json) -> bool:
        """Read the next record. Returns whether it is still part of the copy."""
        self._has_ended = self._has_ended or not self._follow_copy(record)
        return not self._has_ended

    def _follow_copy(self, record: Json) -> bool:
        if self._own_ordinal and "ordinal" in record:
            return as_count(record["ordinal"]) < self._own_ordinal
        self._turn_at = _minted_at(as_object(record.get("payload")).get("turn_id")) or self._turn_at
        if self._turn_at and self._forked_at:
            return self._turn_at < self._forked_at
        # The copy keeps the parent's times, or is stamped anew in one burst.
        at = as_time(record.get("timestamp"))
        return at is not None and self._written_at is not None and at < self._written_at + _COPYING_SECONDS


class _Rollout:
    def __init__(self) -> None:
        self.thread = Thread(MAIN_THREAD)
        self._header: Json | None = None
        self._opening: _CopiedOpening | None = None
        self._is_copy = False
        self._at: float | None = None
        self._model: str | None = None
        self._total: object = None
        self._turns: list[Position] = []
        self._responses: list[RecordedCall] = []
        self._awaiting_usage: RecordedCall | None = None
        self._in_response = False

    def read(self, record: Json) -> None:
        kind, payload = record.get("type"), as_object(record.get("payload"))
        self._at = as_time(record.get("timestamp"))
        self._is_copy = self._opening is not None and self._opening.take(record)
        if kind == "response_item":
            self._read_item(payload)
        elif kind == "event_msg":
            self._read_event(payload)
        elif kind == "turn_context":
            self._model = as_text(payload.get("model")) or self._model
        elif kind == "compacted":
            self._read_compaction(payload)
        elif kind == "session_meta":
            self._read_header(record)
        elif is_message(record):
            self._read_item(record)  # the earliest rollouts have no envelopes

    def close_branch(self) -> None:
        """Where no usage was recorded, each response stands for a call."""
        calls = self.thread.branch.calls
        if all(call.inherited for call in calls):
            last = calls[-1].history_len if calls else -1
            calls.extend(call for call in self._responses if call.history_len > last)
        self._responses = []
        self._awaiting_usage = None
        self._in_response = False

    def _read_header(self, record: Json) -> None:
        meta = record["payload"]
        if self._header is None:
            self._header = record
            is_sub_agent = "subagent" in as_object(meta.get("source"))
            if is_sub_agent:
                self.thread.name = "sub-agent"
            if is_sub_agent or meta.get("forked_from_id") or meta.get("subagent_history_start_ordinal"):
                self._opening = _CopiedOpening(record)
        elif meta.get("id") == self._header["payload"].get("id") or self._is_copy:
            return
        elif not self.thread.branch.messages:
            self._opening = _CopiedOpening(self._header)  # the parent's header, first of the copy
        else:
            self._restart()  # several rollouts joined into one stream
            self._header = self._opening = self._total = None
            self._read_header(record)

    def _read_item(self, item: Json) -> None:
        if item.get("type") in _NEVER_SENT:
            return
        from_model = is_from_model(item)
        if from_model and not self._in_response:
            self._responses.append(self._call_here())
            self._awaiting_usage = self._awaiting_usage or self._responses[-1]
        elif item.get("role") == "user":
            self._awaiting_usage = None  # that response was interrupted
        self._in_response = from_model
        self.thread.add(item)

    def _read_event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "token_count":
            # The first version to record usage wrote it flat, with no running total.
            self._read_usage(as_object(event.get("info", {"last_token_usage": event})))
        elif kind in ("task_started", "turn_started"):
            self._turns.append(self.thread.position)
        elif kind == "thread_rolled_back" and self._turns and (count := as_count(event.get("num_turns"))):
            start = self._turns[-count:][0]
            del self._turns[-count:]
            self.close_branch()
            self.thread.rewind(start)

    def _read_usage(self, info: Json) -> None:
        total, last = info.get("total_token_usage"), as_object(info.get("last_token_usage"))
        if not as_count(last.get("input_tokens")) or (total is not None and total == self._total):
            return
        self._total = total
        # Some versions write a response's usage before its items, which then must not start another.
        self._in_response = self._awaiting_usage is None
        call = self._awaiting_usage or self._call_here()
        self._awaiting_usage = None
        call.usage = {
            "input_tokens": as_count(last.get("input_tokens")),
            "output_tokens": as_count(last.get("output_tokens")),
            "input_tokens_details": {
                "cached_tokens": as_count(last.get("cached_input_tokens")),
                "cache_write_tokens": as_count(last.get("cache_write_input_tokens")),
            },
            "output_tokens_details": {"reasoning_tokens": as_count(last.get("reasoning_output_tokens"))},
        }
        self.thread.branch.calls.append(call)

    def _read_compaction(self, compaction: Json) -> None:
        self._restart()
        summary = {"type": "message", "role": "user", "content": as_text(compaction.get("message")) or ""}
        for item in as_objects(compaction.get("replacement_history")) or [summary]:
            self.thread.add(item)

    def _restart(self) -> None:
        self.close_branch()
        self._turns.clear()
        self.thread.restart()

    def _call_here(self) -> RecordedCall:
        return RecordedCall(
            len(self.thread.branch.messages), self._model, at=self._at, inherited=self._is_copy
        )


def _minted_at(value: object) -> float | None:
    """A version 7 UUID starts with the millisecond in which it was made."""
    try:
        uuid = UUID(as_text(value) or "")
    except ValueError:
        return None
    return (uuid.int >> 80) / 1000 if uuid.version == 7 else None
