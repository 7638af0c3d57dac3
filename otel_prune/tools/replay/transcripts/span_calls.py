"""Finds the calls to a model among a trace's spans. One call may have a span from each library on its way."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from otel_prune.tools.replay.conversation import Json, RecordedCall
from otel_prune.tools.replay.problems import TranscriptError
from otel_prune.tools.replay.sameness import form_of
from otel_prune.tools.replay.transcripts.fields import as_count, as_text, as_usage_report, first_of
from otel_prune.tools.replay.transcripts.span import (
    EVENTS,
    GENAI_MESSAGES,
    INDEXED,
    OPERATION,
    REPLIES,
    REQUESTS,
    Span,
)
from otel_prune.tools.replay.transcripts.span_messages import request_in

_MESSAGES = (GENAI_MESSAGES, INDEXED, EVENTS, *REQUESTS)
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "llm.provider")
_RESPONSE_ID = "gen_ai.response.id"
# The conventions' names, then those of earlier versions and of other makers.
_MODEL = (
    "gen_ai.response.model",
    "llm.model_name",
    "langfuse.observation.model.name",
    "gen_ai.request.model",
)
_PROMPT = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "llm.usage.prompt_tokens",
)
_OUTPUT = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "llm.usage.completion_tokens",
)
_CACHE_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "llm.token_count.prompt_details.cache_read",
)
_CACHE_WRITE = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
_LONG_CACHE_WRITE = "gen_ai.usage.details.cache_write_1h_tokens"
# Logfire notes a streamed response just after the stream has ended.
_SECONDS_APART = 1.0

_Key = tuple[str, str]


def model_calls(spans: Iterable[Span]) -> list[Span]:
    """One span for each call that was answered, oldest first, with all that its other spans say."""
    by_id: dict[_Key, Span] = {}
    logs: dict[Hashable, Span] = {}
    for span in spans:  # an export that was sent twice holds the same ids
        if span.id:
            by_id[span.trace, span.id] = span
        else:
            logs[span.trace, span.parent, span.start or len(logs), repr(span.attributes.get(EVENTS))] = span
    for log in sorted(logs.values(), key=_order):
        if not log.is_inference and (parent := by_id.get((log.trace, log.parent))):
            for key in log.attributes.keys() & {EVENTS, REPLIES}:
                parent.attributes.setdefault(key, []).extend(log.attributes[key])
    inference = sorted((span for span in (*by_id.values(), *logs.values()) if span.is_inference), key=_order)
    calls = list(_without_echoes(sorted(_innermost(inference, by_id), key=_order)))
    _add_cached_tokens(calls)
    return calls


def as_call(span: Span, history_len: int) -> RecordedCall:
    attributes = span.attributes
    model, response_id = as_text(first_of(attributes, _MODEL)), as_text(attributes.get(_RESPONSE_ID))
    return RecordedCall(history_len, model, _usage(attributes), span.start or None, response_id=response_id)


def has_empty_prompt(span: Span) -> bool:
    """Whether it counts a reply's tokens and says that the prompt had none."""
    return first_of(span.attributes, _PROMPT) in (0, "0") and _count(span, _OUTPUT) > 0


def _order(span: Span) -> tuple[float, int]:
    """Some exports give times to the millisecond only, and list the newest first."""
    return span.start, _count(span, _PROMPT) + _cached(span)


def _usage(attributes: Json) -> Json | None:
    prompt, output, read, write = (
        first_of(attributes, names) for names in (_PROMPT, _OUTPUT, _CACHE_READ, _CACHE_WRITE)
    )
    return as_usage_report(prompt, output, read, write, attributes.get(_LONG_CACHE_WRITE))


def _add_cached_tokens(calls: list[Span]) -> None:
    """The conventions count them in the prompt. A library that does not shows it in some call."""
    sizes = [
        ((span.library, as_text(first_of(span.attributes, _PROVIDER))), _count(span, _PROMPT), _cached(span))
        for span in calls
    ]
    leave_them_out = {source for source, prompt, cached in sizes if cached > prompt}
    for span, (source, prompt, cached) in zip(calls, sizes, strict=True):
        if source in leave_them_out:
            span.attributes[_PROMPT[0]] = prompt + cached


def _count(span: Span, names: tuple[str, ...]) -> int:
    return as_count(first_of(span.attributes, names))


def _cached(span: Span) -> int:
    return _count(span, _CACHE_READ) + _count(span, _CACHE_WRITE)


def _is_answered(span: Span) -> bool:
    if _count(span, _PROMPT) or _count(span, _OUTPUT) or _cached(span):
        return True
    # The GenAI conventions note an answer. In the others only a failure leaves a mark.
    signs = (REPLIES, _RESPONSE_ID, INDEXED, *REQUESTS)
    return not span.has_failed and first_of(span.attributes, signs) is not None


def _innermost(inference: list[Span], by_id: dict[_Key, Span]) -> Iterator[Span]:
    """An outer span may sum several calls, so the innermost answered ones are the calls."""
    inside: defaultdict[Span, list[Span]] = defaultdict(list)
    answered = {span: _enclosing(span, by_id) for span in inference if _is_answered(span)}
    outers = {outer for enclosing in answered.values() for outer in enclosing}
    calls = [span for span in answered if span not in outers]
    for span in calls:
        for outer in answered[span]:
            inside[outer].append(span)
    for span in calls:
        for outer in answered[span]:
            if len(inside[outer]) == 1:
                span.attributes = outer.attributes | span.attributes
                span.start = span.start if span.id else outer.start
            elif _is_same_response(outer, span):
                messages = {key: outer.attributes[key] for key in _MESSAGES if key in outer.attributes}
                span.attributes = messages | span.attributes
        yield span


def _is_same_response(one: Span, other: Span) -> bool:
    return _RESPONSE_ID in one.attributes and one.attributes[_RESPONSE_ID] == other.attributes.get(
        _RESPONSE_ID
    )


def _enclosing(span: Span, by_id: dict[_Key, Span]) -> list[Span]:
    """The calls' spans around it, nearest first, as far as the tool or agent that it belongs to."""
    found, seen = [], {span}
    while (parent := by_id.get((span.trace, span.parent))) and parent not in seen:
        if parent.is_inference:
            found.append(parent)
        elif OPERATION in parent.attributes:
            break
        seen.add(span := parent)
    return found


def _without_echoes(calls: list[Span]) -> Iterator[Span]:
    """Two libraries' spans of a call need not be nested. They share a moment, and an id, size or request."""
    running: defaultdict[Hashable, list[Span]] = defaultdict(list)
    libraries: defaultdict[Span, set[str]] = defaultdict(set)
    needs_requests = len(set(map(_library, calls))) > 1 and not all(map(_size, calls))
    for span in calls:
        marks = (as_text(span.attributes.get(_RESPONSE_ID)), _size(span), needs_requests and _progress(span))
        lists = [running[mark] for mark in marks if mark]
        for spans in lists:
            spans[:] = (each for each in spans if span.start <= each.end + _SECONDS_APART)
        others = (each for spans in lists for each in spans if _library(span) not in libraries[each])
        if first := next((each for each in others if _may_be_one(each, span)), None):
            first.attributes = span.attributes | first.attributes
            libraries[first].add(_library(span))
            continue
        libraries[span].add(_library(span))
        for spans in lists:
            spans.append(span)
        yield span


def _library(span: Span) -> str:
    return span.library or span.name  # the console's export names no library


def _size(span: Span) -> tuple[int, int] | None:
    tokens = _count(span, _PROMPT), _count(span, _OUTPUT)
    return tokens if all(tokens) else None


def _progress(span: Span) -> tuple[int, str] | None:
    """What all libraries' records of one request agree on: how many tool calls, and the user's last words."""
    try:
        messages = request_in(replace(span, attributes=dict(span.attributes)), prefers_indexed=False)[
            "messages"
        ]
    except TranscriptError:
        return None
    form = form_of(messages)
    prompts = (each for each in reversed(messages) if each.get("role") == "user" and not form.results(each))
    words = form.text_of(first_of(next(prompts, {}), ("content", "parts")))
    return sum(len(form.calls(each)) for each in messages), words


def _may_be_one(one: Span, other: Span) -> bool:
    if _is_same_response(one, other):
        return True
    if _size(one) and _size(other):
        return _size(one) == _size(other)
    names = sorted((as_text(first_of(each.attributes, _MODEL)) or "" for each in (one, other)), key=len)
    return names[0] in names[1]  # one may have a date or a provider too
