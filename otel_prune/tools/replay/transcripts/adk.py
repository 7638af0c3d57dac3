"""The sessions that Google's ADK saves: one list of events, of which each agent is sent its own view."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pydantic.alias_generators import to_snake

from otel_prune.providers.usage import read_usage
from otel_prune.tools.replay.conversation import Json, RecordedConversation, Thread
from otel_prune.tools.replay.problems import FileProblems, TranscriptError
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.fields import (
    as_json,
    as_object,
    as_objects,
    as_text,
    as_time,
    as_usage,
    as_usage_report,
    first_of,
)

_CALL, _RESULT = ("functionCall", "function_call"), ("functionResponse", "function_response")
# ADK talks to its caller through these calls, and sends none of them to a model.
_OWN_CALLS = ("adk_request_confirmation", "adk_request_credential", "adk_framework")
_ON_SERVER = "the server kept the history, so there is nothing to prune"
# Each agent, rewind and compaction has the events read again. This keeps the work linear.
_READINGS_ALLOWED, _READINGS_AN_EVENT = 200_000, 100
_TOO_TANGLED = (
    f"a session is past the limit of {_READINGS_AN_EVENT} agents, rewinds and compactions for each event"
)


@dataclass(frozen=True, slots=True)
class _Event:
    author: str
    parts: list[Json]
    role: str = "model"
    branch: str = ""
    scope: str | None = None
    invocation: str | None = None
    at: float = 0.0
    summarises_from: float | None = None
    """For a compaction's summary: it stands for the events from this time to `at`."""


def recognises(value: object) -> bool:
    record = as_object(value)
    return any(map(_is_event, (record, *as_objects(record.get("events"))[:1])))


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    sessions: dict[object, _AdkSession] = {}
    for number, (line, value) in enumerate(records):
        record = as_object(value)
        if "events" in record:
            session = sessions[number] = _AdkSession(as_text(record.get("id")) or f"session {number + 1}")
            events = as_objects(record["events"])
        elif _is_event(record):
            session, events = sessions.setdefault(None, _AdkSession("events")), [record]
        else:
            problems.damaged(line, "the record is not an ADK session or event")
            continue
        for event in events:
            session.add(_snake_cased(event), line, problems)
    for session in sessions.values():
        for view in session.views.values():
            if len(sessions) > 1:
                view.thread.name = f"{session.name}: {view.thread.name}"
            yield from view.thread.conversations()


def _is_event(record: Json) -> bool:
    return "author" in record and ("invocationId" in record or "invocation_id" in record)


def _snake_cased(value: object) -> Json:
    return {to_snake(key): item for key, item in as_object(value).items()}


@dataclass(slots=True)
class _View:
    """The history of one agent on one branch of the session."""

    agent: str
    branch: str
    scope: str | None
    thread: Thread
    seen: int = 0
    """How many of the session's active events it has taken in."""
    fresh_results: dict[str, Json] = field(default_factory=dict)
    """By call id, the parts that no call has been sent yet."""

    def catch_up(self, events: list[_Event]) -> None:
        for event in events[self.seen :]:
            is_on_branch = not (self.branch and event.branch) or f"{self.branch}.".startswith(
                f"{event.branch}."
            )
            if is_on_branch and event.scope == self.scope:
                self._add(event)
        self.seen = len(events)

    def restart(self) -> None:
        self.thread.restart()
        self.seen, self.fresh_results = 0, {}

    def _add(self, event: _Event) -> None:
        if event.author not in ("user", self.agent) and event.summarises_from is None:
            # Another agent's calls and results are retold as a user's text, which is never cleared.
            told = [{"text": as_json(part)} for part in event.parts if not part.get("thought")]
            self.thread.add({"role": "user", "parts": told or [{"text": ""}]})
            return
        parts = []
        for part in map(dict, event.parts):
            call_id = as_text(as_object(first_of(part, _RESULT)).get("id"))
            if call_id in self.fresh_results:  # the result that a person's confirmation led to
                self.fresh_results[call_id].update(part)
                continue
            if call_id:
                self.fresh_results[call_id] = part
            parts.append(part)
        if parts:
            self.thread.add({"role": event.role, "parts": parts})


@dataclass(slots=True)
class _AdkSession:
    name: str
    views: dict[tuple[str, str, str | None], _View] = field(default_factory=dict)
    _log: list[_Event] = field(default_factory=list)
    """The events that no rewind has undone."""
    _active: list[_Event] = field(default_factory=list)
    """The same, with summaries in place of what they stand for."""
    _readings_left: int = _READINGS_ALLOWED

    def add(self, saved: Json, line: int, problems: FileProblems) -> None:
        self._readings_left += _READINGS_AN_EVENT
        actions = _snake_cased(saved.get("actions"))
        if rewound := actions.get("rewind_before_invocation_id"):
            undone = (index for index, event in enumerate(self._log) if event.invocation == rewound)
            del self._log[next(undone, len(self._log)) :]
            self._spend(len(self._log))
            self._active = []
            for event in self._log:
                self._activate(event)
            self._restart_views()
        elif compaction := _snake_cased(actions.get("compaction")):
            start, end = (as_time(compaction.get(f"{side}_timestamp")) or 0.0 for side in ("start", "end"))
            summary = as_objects(as_object(compaction.get("compacted_content")).get("parts"))
            self._log.append(_Event("", summary, at=end, summarises_from=start))
            self._activate(self._log[-1])
            self._restart_views()
        elif not saved.get("partial"):
            event = _event(saved)
            is_reply = event.role == "model" and event.parts
            if event.author != "user" and (is_reply or saved.get("usage_metadata")):
                if saved.get("interaction_id") or _snake_cased(saved.get("cache_metadata")).get("cache_name"):
                    problems.left_out(line, _ON_SERVER)
                else:
                    self._record_call(event, saved)
            if event.parts:
                self._log.append(event)
                self._active.append(event)

    def _record_call(self, event: _Event, saved: Json) -> None:
        key = event.author, event.branch, event.scope
        view = self.views.setdefault(key, _View(*key, Thread(event.author)))
        self._spend(len(self._active) - view.seen)
        view.catch_up(self._active)
        branch, usage = view.thread.branch, _usage(saved)
        # A streamed response may be saved as several events in a row.
        if branch.calls and branch.messages and branch.messages[-1]["role"] == "model":
            earlier, later = read_usage(branch.calls[-1].usage), read_usage(usage)
            if not (earlier and later) or earlier.context == later.context:
                branch.calls[-1].usage = usage or branch.calls[-1].usage
                return
        if usage or not (branch.calls and branch.calls[-1].usage):  # a callback may answer for the model
            model, event_id = as_text(saved.get("model_version")), as_text(saved.get("id"))
            view.thread.call(model, usage, event.at or None, event_id)
            view.fresh_results = {}

    def _activate(self, event: _Event) -> None:
        later = []
        if event.summarises_from is not None:
            while self._active and _starts_at(self._active[-1]) >= event.summarises_from:
                if (last := self._active.pop()).at > event.at:
                    later.append(last)
        self._active += [event, *reversed(later)]

    def _restart_views(self) -> None:
        self._spend(len(self.views))
        for view in self.views.values():
            view.restart()

    def _spend(self, readings: int) -> None:
        self._readings_left -= readings
        if self._readings_left < 0:
            raise TranscriptError(_TOO_TANGLED)


def _starts_at(event: _Event) -> float:
    return event.at if event.summarises_from is None else event.summarises_from


def _event(saved: Json) -> _Event:
    content = as_object(saved.get("content"))
    parts = as_objects(content.get("parts"))
    if any(as_object(first_of(part, (*_CALL, *_RESULT))).get("name") in _OWN_CALLS for part in parts):
        parts = []
    return _Event(
        as_text(saved.get("author")) or "user",
        parts,
        "model" if content.get("role") == "model" else "user",
        as_text(saved.get("branch")) or "",
        as_text(saved.get("isolation_scope")),
        as_text(saved.get("invocation_id")),
        as_time(saved.get("timestamp")) or 0.0,
    )


def _usage(saved: Json) -> Json | None:
    """Gemini's usage has no place for cache writes, so ADK notes those of other models beside it."""
    report, written = as_usage(saved.get("usage_metadata")), saved.get("cache_creation_token_count")
    if not (usage := read_usage(report)):
        return None
    return (
        as_usage_report(usage.context, usage.output, usage.cache_read, written, None) if written else report
    )
