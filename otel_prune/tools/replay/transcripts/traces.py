"""Traces whose spans carry their messages: OpenTelemetry's exports, and Langfuse's."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from otel_prune.tools.replay.conversation import RecordedConversation
from otel_prune.tools.replay.problems import FileProblems, TranscriptError
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts import request_log, trace_checks
from otel_prune.tools.replay.transcripts.fields import as_text
from otel_prune.tools.replay.transcripts.runs import LoggedHistory, Runs, holds_only_newest
from otel_prune.tools.replay.transcripts.span import GENAI_MESSAGES, INDEXED, REPLIES, SESSION, Span
from otel_prune.tools.replay.transcripts.span_calls import as_call, model_calls
from otel_prune.tools.replay.transcripts.span_messages import CutShortError, request_in, whole_request_in
from otel_prune.tools.replay.transcripts.spans import spans_in

_ONLY_NEWEST = (
    "the span holds only the newest messages "
    "(the server kept the history, or `include_message_history=False`)"
)
_NO_START = "a span has no start time, so replay cannot put its call in order"
_ALREADY_PRUNED = (
    "this was recorded while pruning was active, so its usage is not that of an unpruned run; "
    "record in shadow mode"
)


def recognises(value: object) -> bool:
    return any(spans_in(0, value))


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    runs = Runs(problems)
    spans = list(_spans(records, problems))
    calls = model_calls(spans)
    if calls and not calls[0].start:
        raise TranscriptError(_NO_START, calls[0].line)
    # Often only a trace's outermost span names its session.
    sessions = {span.trace: span.attributes[SESSION] for span in spans if SESSION in span.attributes}
    # A whole request is the truer record. But where a library lacks one, its others would not join up.
    indexed = [span for span in calls if INDEXED in span.attributes and GENAI_MESSAGES not in span.attributes]
    lack_requests = {span.library for span in indexed if not whole_request_in(span)}
    failures = sorted((span.start, span.trace) for span in spans if span.is_inference and span.has_failed)
    last_failure = {trace: start for start, trace in failures}
    unread = 0
    for span in calls:
        try:
            session = as_text(span.attributes.get(SESSION) or sessions.get(span.trace))
            history = _history(span, session, prefers_indexed=span.library in lack_requests)
        except CutShortError as error:
            # A limit cuts the longest calls, which are those that pruning is for. The rest would mislead.
            raise TranscriptError(error.cause, span.line) from None
        except TranscriptError as error:
            problems.left_out(span.line, error.cause)
            unread += 1
        else:
            history.goes_on = last_failure.get(span.trace, 0) > span.start
            runs.add(history)
    if 2 * unread > len(calls):  # what is left is then mostly first calls, which have nothing to prune
        return iter(())

    conversations = list(runs.conversations())
    trace_checks.check(conversations, calls, problems)
    rejected = frozenset(call_id for span in spans for call_id in span.rejected)
    return (replace(conversation, rejected=rejected) for conversation in conversations)


def _spans(records: Iterable[Record], problems: FileProblems) -> Iterator[Span]:
    for line, record in records:
        if not isinstance(record, dict):
            problems.damaged(line, "the record is not a JSON object")
        for span in spans_in(line, record):
            if span.name == "prune.fire" and span.attributes.get("mode") == "active":
                raise TranscriptError(_ALREADY_PRUNED, line)
            yield span


def _history(span: Span, session: str | None, *, prefers_indexed: bool) -> LoggedHistory:
    request = request_in(span, prefers_indexed=prefers_indexed)
    if holds_only_newest(messages := request["messages"]):
        raise TranscriptError(_ONLY_NEWEST)
    call = as_call(span, len(messages))
    call.model = call.model or request_log.model_of(request)
    call.context_management = request_log.context_management_of(request)
    return LoggedHistory(
        span.line,
        messages,
        answer=call,
        setup=request_log.setup_of(request),
        reply=span.attributes.get(REPLIES),
        name=session,
        scope=session or span.trace,
    )
