"""What a log of requests holds beside the messages: the model, the system prompt and tools, the response."""

from collections.abc import Iterable, Iterator

from otel_prune.formats.content import parts
from otel_prune.providers.usage import usage_in
from otel_prune.tools.replay.conversation import Json, RecordedCall, Setup
from otel_prune.tools.replay.problems import FileProblems, TranscriptError
from otel_prune.tools.replay.records import Record, unquoted
from otel_prune.tools.replay.transcripts.arrays import RESPONSE, entries_of
from otel_prune.tools.replay.transcripts.fields import (
    as_object,
    as_objects,
    as_text,
    as_time,
    as_usage,
    first_of,
)

_MODEL = ("model", "modelId", "modelVersion", "model_version")
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_USAGE = ("usage", "usageMetadata", "usage_metadata")
_REPLY = ("choices", "output", "candidates")
_CONTENT = ("content", "content_block", "contentBlockDelta")
_RESPONSE_ID = ("id", "responseId", "response_id")
_TIME = ("timestamp", "created", "created_at", "createTime", "create_time")
_UNPAIRED = (
    "a response does not follow its request, so replay cannot tell which it answers; "
    'save each call as {"request": BODY, "response": RESPONSE}'
)


def is_request(value: object) -> bool:
    """Whether this is a request's body."""
    return "role" not in as_object(value) and bool(entries_of(body_of(value)))


def is_exchange(value: object) -> bool:
    """Whether this is a request and its response in one object."""
    return _is_bedrock_log(as_object(value)) or bool(
        entries_of(body_of(_payload(as_object(value).get("request"))))
    )


def requests_in(records: Iterable[Record], problems: FileProblems) -> Iterator[Record]:
    """The records, with each logged response put into its request's body, where `answer_to` finds it."""
    held: Record | None = None
    has_requests, unpaired_line = False, 0
    for line, value in records:
        record = as_object(value)
        if held and _is_response(record):
            yield Record(held.line, body_of(held.value) | {RESPONSE: record})
            held = None
            continue
        if held:
            yield held
        held = None
        if _is_bedrock_log(record):
            yield from _from_bedrock_log(line, record, problems)
        elif "request" in record:
            if _has_failed(record):
                problems.gaps.append(line)
            else:
                yield Record(line, _exchange(record, _payload(record["request"]), _response_in(record)))
        elif _is_body_with_response(record):
            yield Record(line, _exchange(record, record, _response_in(record)))
        elif is_request(record):
            held, has_requests = Record(line, body_of(record)), True
        elif _has_failed(record) and "role" not in record:
            problems.gaps.append(line)
        else:
            unpaired_line = unpaired_line or (line if _is_response(record) else 0)
            yield Record(line, value)
        if has_requests and unpaired_line:
            raise TranscriptError(_UNPAIRED, unpaired_line)
    if held:
        yield held


def model_of(request: Json) -> str | None:
    return as_text(first_of(request, _MODEL))


def setup_of(request: Json) -> Setup:
    # google-genai takes them under `config`, and Converse its tools under `toolConfig`.
    settings = as_object(request.get("config")) | as_object(request.get("toolConfig")) | request
    return Setup(first_of(settings, _SYSTEM), parts(settings.get("tools")))


def reply_to(request: Json) -> object:
    """Its logged response, unless that holds only figures."""
    chunks = as_objects(logged := request.get(RESPONSE)) or [as_object(logged)]
    holders = (*chunks, *(as_object(chunk.get("response")) for chunk in chunks))
    return logged if any(each.get(key) for each in holders for key in (*_REPLY, *_CONTENT)) else None


def context_management_of(request: Json) -> object:
    """The worker's own edits. An SDK that has no argument for them takes them in `extra_body`."""
    return (request | as_object(request.get("extra_body"))).get("context_management")


def has_unread_response(request: Json) -> bool:
    return bool(request.get(RESPONSE)) and answer_to(request, 0) is None


def answer_to(request: Json, history_len: int) -> RecordedCall | None:
    logged = request.get(RESPONSE)
    chunks = as_objects(logged) or [as_object(logged)]
    response = next((chunk for chunk in reversed(chunks) if first_of(chunk, _USAGE)), chunks[-1])
    if not _is_response(response) and not first_of(response, _USAGE):
        return None
    return RecordedCall(
        history_len,
        model_of(response) or model_of(request),
        as_usage(usage_in(response)),
        as_time(first_of(request, _TIME)) or as_time(first_of(response, _TIME)),
        response_id=as_text(
            first_of(response, _RESPONSE_ID) or as_object(response.get("ResponseMetadata")).get("RequestId")
        ),
        context_management=context_management_of(request),
        applied_edits=next(filter(None, (chunk.get("context_management") for chunk in chunks)), None),
    )


def _payload(value: object) -> object:
    """A log of HTTP traffic has a body as text, or beside its URL or status."""
    value = unquoted(value)
    return unquoted(as_object(value).get("body")) or value


def _response_in(record: Json) -> object:
    """A log may keep the usage beside the response, or in its place."""
    response, usage = _payload(record.get("response")), first_of(record, _USAGE)
    if as_object(usage) and not as_objects(response) and not first_of(as_object(response), _USAGE):
        return as_object(response) | {"usage": usage}
    return response


def _is_body_with_response(record: Json) -> bool:
    """A finished run may be saved with its last response too, but then its messages end with the reply."""
    if "response" not in record or "role" in record or not (messages := entries_of(body_of(record))):
        return False
    is_finished = as_object(messages[-1]).get("role") in ("assistant", "model")
    return not is_finished and _is_response(as_object(_payload(record["response"])))


def body_of(value: object) -> Json:
    """A request's body with a list of messages. Two APIs take a conversation's first message as bare text."""
    body = as_object(value)
    if text := as_text(body.get("contents")):
        return body | {"contents": [{"role": "user", "parts": [{"text": text}]}]}
    if model_of(body) and (text := as_text(body.get("input"))):
        return body | {"input": [{"role": "user", "content": text}]}
    return body


def _exchange(record: Json, request: object, response: object) -> Json:
    """Converse and Gemini name the model in the URL, so a log has it beside the body."""
    around = {key: record[key] for key in (*_MODEL, *_TIME) if key in record}
    return around | body_of(request) | {RESPONSE: response}


def _is_response(record: Json) -> bool:
    has_reply = first_of(record, _REPLY) is not None or "stop_reason" in record
    has_reply = has_reply or (record.get("type") == "message" and "usage" in record)
    return has_reply and "call_id" not in record and not (entries_of(record) or _is_bedrock_log(record))


def _has_failed(record: Json) -> bool:
    holders = (record, record.get("response"), _payload(record.get("response")))
    return any(first_of(as_object(each), ("error", "Error")) for each in holders)


def _is_bedrock_log(record: Json) -> bool:
    return record.get("schemaType") == "ModelInvocationLog"


def _from_bedrock_log(line: int, record: Json, problems: FileProblems) -> Iterator[Record]:
    sent, received = as_object(record.get("input")), as_object(record.get("output"))
    if record.get("errorCode"):
        problems.gaps.append(line)
    elif "inputBodyJson" not in sent:
        problems.left_out(line, "Bedrock's log does not hold the request (it keeps those over 100 KB in S3)")
    elif entries_of(sent["inputBodyJson"]):
        # The log's own counts are there however the response was streamed.
        usage = {
            "inputTokens": sent.get("inputTokenCount"),
            "cacheReadInputTokens": sent.get("cacheReadInputTokenCount"),
            "cacheWriteInputTokens": sent.get("cacheWriteInputTokenCount"),
            "outputTokens": received.get("outputTokenCount"),
        }
        usage = as_object(as_object(received.get("outputBodyJson")).get("usage")) or usage
        response = {"id": record.get("requestId"), "usage": usage, "output": received.get("outputBodyJson")}
        yield Record(line, _exchange(record, sent["inputBodyJson"], response))
