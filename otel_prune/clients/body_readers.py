"""Finding the report in a response body as its bytes go by."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any

from otel_prune.clients.dialect import Dialect, is_preamble, report_in
from otel_prune.clients.streams import StreamReader
from otel_prune.formats.content import fields
from otel_prune.providers.refusals import NoAnswerError

_EVENT_END = re.compile(rb"(?:\r\n|\r(?!\n)|\n){2}")
# Inside a JSON string these quotes would be escaped, so this matches only the field.
_NULL_USAGE = re.compile(rb',\s*"usage"\s*:\s*null')


class BodyReader(StreamReader):
    """Reads a JSON body."""

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect.read_event, is_preamble)
        self._buffer = bytearray()

    def take(self, item: bytes) -> Sequence[bytes]:
        self._buffer += item
        self.has_begun = True
        return [item]

    def finish(self) -> Sequence[bytes]:
        self.report = report_in(parsed(self._buffer))
        return []


class ServerSentEventReader(BodyReader):
    """With `hides_usage` it takes out what our `stream_options` has added to a Chat Completions stream."""

    def __init__(self, dialect: Dialect, *, hides_usage: bool = False) -> None:
        super().__init__(dialect)
        self._hides_usage = hides_usage

    def take(self, item: bytes) -> Sequence[bytes]:
        unsearched = max(0, len(self._buffer) - 3)
        self._buffer += item
        events, start = [], 0
        for end in [found.end() for found in _EVENT_END.finditer(self._buffer, unsearched)]:
            events += self._passed_on(bytes(self._buffer[start:end]))
            start = end
        del self._buffer[:start]
        return events  # whole ones only, so that a refusal can be taken out

    def finish(self) -> Sequence[bytes]:
        rest = self._passed_on(bytes(self._buffer)) if self._buffer else []
        self.report.failure = self.report.failure or (None if self.has_begun else NoAnswerError())
        return rest

    def _passed_on(self, event: bytes) -> list[bytes]:
        text = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
        data = parsed(text or event)  # a gateway may answer with a bare error in place of a stream
        is_error = event.lstrip().startswith((b"event: error", b"event:error"))
        self.read({"error": data or text.decode(errors="replace")} if is_error else data)
        self.report.is_final |= text == b"[DONE]"  # the SDK reads no further
        if not self._hides_usage:
            return [event]
        if data.get("usage") and not data.get("choices") and not data.get("error"):
            return []
        return [_NULL_USAGE.sub(b"", event)]


class BedrockEventReader(StreamReader):
    """Reads the frames in which Bedrock streams to the `anthropic` SDK."""

    def __init__(self, dialect: Dialect) -> None:
        from botocore.eventstream import EventStreamBuffer  # that client needs it too

        super().__init__(dialect.read_event, is_preamble)
        self._frames, self._unsent = EventStreamBuffer(), bytearray()

    def take(self, item: bytes) -> Sequence[bytes]:
        self._frames.add_data(item)
        self._unsent += item
        whole = []  # so that a refusal can be taken out
        for frame in self._frames:
            whole.append(bytes(self._unsent[: frame.prelude.total_length]))
            del self._unsent[: frame.prelude.total_length]
            payload = parsed(frame.payload)
            if kind := frame.headers.get(":exception-type"):
                self.read({"error": {"type": kind, **payload}})
            else:
                self.read(parsed(base64.b64decode(payload.get("bytes", ""))))
        return whole

    def finish(self) -> Sequence[bytes]:
        return [bytes(self._unsent)]


def parsed(text: str | bytes | bytearray) -> Any:
    """The fields of a JSON object. Anything else has none, and the SDK will tell the caller."""
    try:
        return fields(json.loads(text))
    except (ValueError, RecursionError):
        return {}
