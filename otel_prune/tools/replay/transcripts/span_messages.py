"""Finds the request that a span records, in whichever convention it was written."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from otel_prune.formats import detect
from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.replay.problems import TranscriptError
from otel_prune.tools.replay.records import parse, unquoted
from otel_prune.tools.replay.transcripts import genai_messages, loose_messages, message_array, request_log
from otel_prune.tools.replay.transcripts.arrays import entries_of
from otel_prune.tools.replay.transcripts.fields import as_object, as_objects, first_of
from otel_prune.tools.replay.transcripts.span import (
    EVENTS,
    GENAI_MESSAGES,
    HIDDEN,
    INDEXED,
    REQUESTS,
    UNREAD,
    Indexed,
    Span,
)

TOO_LONG = (
    "a limit on the length of attributes cut its messages short; raise "
    "`OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT`, or the backend's limit (Tempo's `max_attribute_bytes` is 2048)"
)
_TOO_MANY = (
    "a limit on the number of attributes or events cut its messages short; raise "
    "`OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT` or `OTEL_SPAN_EVENT_COUNT_LIMIT`, which are 128 unless set"
)
_NO_MESSAGES = (
    "the span holds no messages: they were not captured, or were left out of the export, "
    "or went to log records that are not in this file (Tempo and Jaeger keep no logs)"
)
_NO_CONTENT = "the messages were recorded without their content"
_INDEXED_TOOL = re.compile(r"llm\.(?:tools|request\.functions)\.(\d{1,9})\.(?:tool\.)?(.+)")
# The fields of one block or tool call of an indexed message, under OpenInference's or OpenLLMetry's names.
_PART = re.compile(r"(contents|tool_calls)\.(\d{1,9})\.(?:message_content\.|tool_call\.)?(?:function\.)?(.+)")


class CutShortError(TranscriptError):
    """A limit has cut a span's messages."""


def request_in(span: Span, *, prefers_indexed: bool) -> Json:
    """The request as a body with `messages`, in a form that the Pruner reads. Raises `TranscriptError`."""
    attributes = span.attributes
    body = as_object(unquoted(attributes.get("llm.invocation_parameters")))
    if GENAI_MESSAGES in attributes:
        messages = _genai_messages(attributes.pop(GENAI_MESSAGES))
    elif not (prefers_indexed and INDEXED in attributes) and (whole := whole_request_in(span)):
        return _checked(body | whole)
    elif INDEXED in attributes:
        messages = loose_messages.convert(_indexed_messages(attributes[INDEXED], span))
    elif EVENTS in attributes:
        if span.dropped:
            raise CutShortError(_TOO_MANY)
        messages = loose_messages.convert(_event_messages(attributes[EVENTS]))
    else:
        raise _why_there_are_none(span)
    return _checked(
        {
            "messages": messages,
            "system": attributes.get("gen_ai.system_instructions"),
            "tools": _definitions_in(attributes),
            "context_management": request_log.context_management_of(body),
        }
    )


def _definitions_in(attributes: Json) -> list[Any]:
    """OpenInference records each tool as one JSON text, and OpenLLMetry field by field."""
    indexed: dict[str, Json] = {}
    for key, value in attributes.items():
        if found := _INDEXED_TOOL.fullmatch(key):
            indexed.setdefault(found[1], {})[found[2]] = unquoted(value)
    listed = as_objects(unquoted(attributes.get("gen_ai.tool.definitions")))
    return listed or [tool.get("json_schema", tool) for tool in indexed.values()]


def whole_request_in(span: Span) -> Json | None:
    """The request, if one attribute holds all its messages."""
    held = unquoted(first_of(span.attributes, REQUESTS))
    if isinstance(held, str) and "langfuse.observation.input" in span.attributes and held[:1].isalnum():
        held = [{"role": "user", "content": held}]  # a first call may send bare text
    held = request_log.body_of(held) or held
    entries = entries_of(held)
    if len(entries) == 1 and isinstance(entries[0], list):  # LangChain's batch of one history
        entries = entries[0]
    messages = as_objects(entries)
    if not messages or len(messages) < len(entries):
        return None
    # Langfuse's handler for LangChain puts each tool's definition after the messages.
    tools = [each["content"] for each in messages if _is_definition(each)]
    messages = [each for each in messages if not _is_definition(each)]
    with suppress(TranscriptError):
        if any("type" in part for each in messages for part in as_objects(each.get("parts"))):
            messages = _genai_messages(messages)
        elif loose_messages.needs_converting(messages):
            messages = loose_messages.convert(messages)
        if messages and detect(messages := list(map(message_array.as_sent, messages))):
            return (
                {"tools": tools or _definitions_in(span.attributes)}
                | as_object(held)
                | {"messages": messages}
            )
    return None


def _is_definition(message: Json) -> bool:
    content = as_object(message.get("content"))
    is_described = "function" in content or "input_schema" in content or "description" in content
    return message.get("role") == "tool" and "tool_call_id" not in message and is_described


def _checked(request: Json) -> Json:
    messages = request["messages"]
    if detect(messages) is None:
        raise TranscriptError(message_array.UNKNOWN_MESSAGES)
    if any(message.get("content") in HIDDEN for message in messages):
        raise TranscriptError(_NO_CONTENT)
    return request


def _why_there_are_none(span: Span) -> TranscriptError:
    name = next((name for name in REQUESTS if name in span.attributes), None)
    value = span.attributes.get(name or "")
    if span.dropped:
        return CutShortError(_TOO_MANY)
    if isinstance(value, str) and value.lstrip('"').startswith(("[", "{")) and unquoted(value) is value:
        return CutShortError(TOO_LONG)
    if isinstance(value, str) and value.lstrip('"').startswith("<truncated"):  # Langfuse's
        return CutShortError(TOO_LONG)
    if value in (*HIDDEN, "{}"):
        return TranscriptError(_NO_CONTENT)
    if name := name or span.attributes.get(UNREAD):
        return TranscriptError(f"`{name:.80}` is not a list of messages in a form that replay reads")
    return TranscriptError(_NO_MESSAGES)


def _genai_messages(attribute: object) -> list[Json]:
    try:
        messages = parse(attribute, TOO_LONG) if isinstance(attribute, str) else attribute
    except TranscriptError as error:
        raise CutShortError(error.cause) from None
    if not messages or not isinstance(messages, list) or len(as_objects(messages)) < len(messages):
        raise TranscriptError(f"`{GENAI_MESSAGES}` is not a list of messages")
    if not all("parts" in message for message in messages):  # some instrumentations pass on OpenAI's own
        return loose_messages.convert(messages)
    if genai_messages.lacks_content(messages):
        raise TranscriptError(f"{_NO_CONTENT} (`include_content=False`)")
    return list(map(genai_messages.convert, messages))


def _event_messages(messages: list[Json]) -> list[Json]:
    if not any(message.get("content") for message in messages):
        raise TranscriptError(_NO_CONTENT)
    for message in messages:
        if (content := as_object(message.get("content"))).get("parts"):  # ADK's, which are Gemini's
            message |= content
            del message["content"]
    return messages


def _indexed_messages(indexed: Indexed, span: Span) -> list[Json]:
    """Python's SDK drops a full span's oldest attributes, and the others' drop its newest, such as usage."""
    first = min(indexed.fields)
    has_head = "role" in indexed.fields[first] and len(indexed.fields[first]) > 1
    has_usage = any(".usage." in key or "token_count" in key for key in span.attributes)
    # OpenInference keeps index 0 for a Responses call's instructions, if it has any.
    lacks_head = first > 1 or (len(indexed.fields) > 1 and "role" not in indexed.fields[first])
    if lacks_head or (indexed.is_full and not (first == 0 and has_head and has_usage)):
        raise CutShortError(_TOO_MANY)
    return [_indexed_message(fields) for _, fields in sorted(indexed.fields.items())]


def _indexed_message(fields: Json) -> Json:
    parts: dict[str, dict[int, Json]] = {"contents": {}, "tool_calls": {}}
    for key, value in fields.items():
        if match := _PART.fullmatch(key):
            parts[match[1]].setdefault(int(match[2]), {})[match[3]] = value
    blocks = [_block(each) for each in _in_order(parts["contents"]) if each.get("type") != "tool_use"]
    calls = list(_in_order(parts["tool_calls"])) or as_objects(unquoted(fields.get("tool_calls")))
    content = first_of(fields, ("content", "user", "prompt.text"))
    if content and blocks:
        blocks.append({"type": "text", "text": content})
    named = {key: fields.get(key) for key in ("role", "name", "tool_call_id")}
    return named | {"content": blocks or content, "tool_calls": calls}


def _in_order(by_index: dict[int, Json]) -> Iterable[Json]:
    return (fields for _, fields in sorted(by_index.items()))


def _block(fields: Json) -> dict[str, Any]:
    kind, text = fields.get("type", "text"), fields.get("text") or ""
    if kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": fields.get("signature") or ""}
    if kind == "text" or text:
        return {"type": "text", "text": text}
    return {"type": "image", "source": {"type": "url", "url": ""}}
