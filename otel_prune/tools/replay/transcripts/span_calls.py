"""Finds the calls to a model among a trace's spans. One call may have a span from each library on its way."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from otel_prune.tools.replay.conversation import Json, RecordedCall
from otel_prune.tools.replay.transcripts.fields import as_count, as_text, as_usage_report, first_of
from otel_prune.tools.replay.transcripts.span import (
    EVENTS,
    GENAI_MESSAGES,
    INDEXED,
    OPERATION,
    REQUESTS,
    Span,
)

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
        if (
            not log.is_inference
            and EVENTS in log.attributes
            and (parent := by_id.get((log.trace, log.parent)))
        ):
            parent.attributes.setdefault(EVENTS, []).extend(log.attributes[EVENTS])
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
    signs = ("gen_ai.output.messages", _RESPONSE_ID, INDEXED, *REQUESTS)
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
    """Two libraries' spans of one call need not be nested. Then they share a moment, and an id or a size."""
    latest: dict[Hashable, Span] = {}
    libraries: defaultdict[Span, set[str]] = defaultdict(set)
    for span in calls:
        tokens = [_count(span, _PROMPT), _count(span, _OUTPUT)]
        keys = [
            key for key in (as_text(span.attributes.get(_RESPONSE_ID)), all(tokens) and (*tokens,)) if key
        ]
        for first in filter(None, map(latest.get, keys)):
            if span.library not in libraries[first] and span.start <= first.end + _SECONDS_APART:
                first.attributes = span.attributes | first.attributes
                libraries[first].add(span.library)
                break
        else:
            libraries[span].add(span.library)
            latest.update(dict.fromkeys(keys, span))
            yield span
