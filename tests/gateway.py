"""A gateway in front of a scripted provider, which refuses requests that hold changes of ours."""

import json
import random
import re
import struct
import zlib
from dataclasses import dataclass

from otel_prune.testing._provider.wire import HttpResponse, json_response, sse_response

CHANGES = ("markers", "usage option", "placeholders", "server edit")
INVALID = (400, 413, 422)
OTHER_FAILURES = (401, 402, 403, 404, 405, 409, 415, 424, 451, 500, 501, 502)
NEVER_RESENT = (408, 429, 503, 504, 524, 529)  # a timeout, a throttle or an overload
STATUSES = (*INVALID, *OTHER_FAILURES)
WORDS = (
    "Internal error",
    "You exceeded your current quota",
    "prompt is too long: 213456 tokens > 200000 maximum",
    "Rate limit or timeout upstream, please wait",
    "not supported for this model",
    "Unknown parameter: stream_options",
    "cache_control: Extra inputs are not permitted",
    "context_management: Extra inputs are not permitted",
    "Requête refusée",
    "",
)
_MARKER = re.compile(rb'"(?:cache_control|prompt_cache_breakpoint|cachePoint)"')


@dataclass
class Passage:
    """One request that reached the gateway."""

    content: bytes
    changes: set
    is_refused: bool


class Gateway:
    """Make it before any client of `provider`, or `provider.serve()`. It then sees all their requests.

    Args:
        refuses: Those of `CHANGES` that it objects to, or a function of a request's body that says whether.
        status, words: What it answers, or a sequence to draw from.
        code, headers: The error's code, and more headers for its response.
        in_stream: It answers a streamed call with a 200 that holds the error and no answer.
        share: How many of the requests that it objects to are refused.
        own_markers: How many cache markers the worker itself puts in a request.
    """

    def __init__(
        self,
        provider,
        refuses=CHANGES,
        *,
        status=STATUSES,
        words=WORDS,
        in_stream=False,
        share=1,
        code=None,
        headers=None,
        own_markers=0,
        seed=0,
    ):
        self.refuses, self.status, self.words = refuses, status, words
        self.in_stream, self.share, self.own_markers = in_stream, share, own_markers
        self.code, self.headers = code, headers or {}
        self.passages = []
        self.random = random.Random(seed)
        self._pass_on, provider._router.handle = provider._router.handle, self._handle

    @property
    def refusals(self):
        return sum(passage.is_refused for passage in self.passages)

    def _handle(self, request):
        content = request.content
        held = (
            len(_MARKER.findall(content)) > self.own_markers,
            b'"stream_options"' in content,
            b"cleared to save context" in content,
            b"clear_tool_uses" in content,
        )
        changes = {change for change, is_held in zip(CHANGES, held, strict=True) if is_held}
        objects = self.refuses(json.loads(content)) if callable(self.refuses) else changes & set(self.refuses)
        is_refused = bool(objects) and self.random.random() < self.share
        self.passages.append(Passage(content, changes, is_refused))
        if not is_refused:
            return self._pass_on(request)
        status, words = self._drawn(self.status), self._drawn(self.words)
        is_stream = "stream" in request.path or json.loads(content).get("stream")
        body = _body(request.path, status, words, self.code)
        if self.in_stream and is_stream:
            return _in_stream(request.path, body, status)
        return json_response(
            body, status, {"x-amzn-errortype": self.code or "GatewayException", **self.headers}
        )

    def _drawn(self, choices):
        return self.random.choice(choices) if isinstance(choices, (list, tuple)) else choices


def _body(path, status, words, code):
    is_invalid = status in INVALID
    if path.endswith("/messages"):
        kind = code or ("invalid_request_error" if is_invalid else "api_error")
        return {"type": "error", "error": {"type": kind, "message": words}}
    if "/converse" in path:
        return {"message": words}
    if "enerateContent" in path:
        return {"error": {"code": status, "message": words, "status": code or "UNKNOWN"}}
    kind = "invalid_request_error" if is_invalid else "server_error"
    return {"error": {"message": words, "type": kind, "param": None, "code": code}}


def _in_stream(path, body, status):
    if "/converse" in path:
        frame = _aws_error(body, "validationException" if status in INVALID else "internalServerException")
        return HttpResponse(200, {"content-type": "application/vnd.amazon.eventstream"}, [frame])
    if path.endswith("/responses"):
        error = body["error"]
        code = error["code"] or error["type"]
        # OpenAI announces a response before it refuses the request.
        response = {"id": "resp_refused", "object": "response", "created_at": 1, "model": "gpt", "output": []}
        events = [
            {"type": "response.created", "response": response | {"status": "in_progress"}},
            {"type": "error", "code": code, "message": error["message"], "param": None},
        ]
        return sse_response([each | {"sequence_number": n} for n, each in enumerate(events)], named=True)
    return sse_response([body], named="type" in body)


def _aws_error(body, kind):
    """One frame of an AWS event stream: two lengths and their CRC, headers, payload, and a CRC of it all."""
    named = {":message-type": "exception", ":exception-type": kind}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps(body).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
