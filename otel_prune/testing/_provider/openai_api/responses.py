"""Answer a Responses request."""

import threading
import time
from collections.abc import Iterator

from cachetools import LRUCache

from ..model import Model, Prompt
from ..prompt import total_tokens
from ..received import RequestTally
from ..script import Reply
from ..tokens import block_tokens
from ..wire import HttpResponse, Json, Refusal, compact_json, json_response, sse_response
from . import caching
from .errors import required
from .responses_request import InputItems, read_history, read_preamble
from .responses_stream import events

_STORED_RESPONSES = 512


def _too_long(tokens: int, window: int) -> Refusal:
    return Refusal(
        "Your input exceeds the context window of this model. Please adjust your input and try again.",
        "input",
        "context_length_exceeded",
    )


class ResponsesApi:
    def __init__(self, model: Model) -> None:
        self._model = model
        # By response id, and by conversation id.
        self._stored: LRUCache[str, InputItems] = LRUCache(_STORED_RESPONSES)
        self._lock = threading.Lock()

    def create(self, body: Json, tally: RequestTally) -> HttpResponse:
        name = required(body, "model", "", str)
        conversation = _conversation_id(body)
        history = read_history(body, self._history_under(body.get("previous_response_id") or conversation))
        preamble = read_preamble(body)
        segments = [*(block.segment for block in preamble), *history.segments]
        blocks = [*preamble, *history.blocks]
        prompt = Prompt(name, segments, history.turns, lambda: caching.plan(body, blocks, caching.TTLS))
        reply = self._model.run(prompt, _too_long, tally)

        output = list(_output(reply, history.turns))
        answered = history.extended(output)
        response_id = self._model.new_response_id("resp_")
        with self._lock:
            if body.get("store") is not False:
                self._stored[response_id] = answered
            if conversation:
                self._stored[conversation] = answered
        output_tokens = total_tokens(answered.segments[len(history.segments) :])
        response = {
            "id": response_id,
            "object": "response",
            "created_at": int(time.time()),
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "model": name,
            "instructions": body.get("instructions"),
            "previous_response_id": body.get("previous_response_id"),
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
            "text": body.get("text") or {"format": {"type": "text"}},
            "output": output,
            "usage": _usage(tally, output_tokens, block_tokens(reply.thinking)),
        }
        return sse_response(events(response), named=True) if body.get("stream") else json_response(response)

    def _history_under(self, stored_id: object) -> InputItems:
        if not stored_id:
            return InputItems()
        # An id that we never issued is accepted, so that a test can make one up.
        with self._lock:
            return self._stored.get(str(stored_id)) or InputItems(start_is_known=False)


def _conversation_id(body: Json) -> str | None:
    match body.get("conversation"):
        case str(conversation_id) | {"id": str(conversation_id)}:
            return conversation_id
    return None


def _output(reply: Reply, turn: int) -> Iterator[Json]:
    if reply.thinking is not None:
        yield {
            "type": "reasoning",
            "id": f"rs_{turn}",
            "summary": [{"type": "summary_text", "text": reply.thinking}],
            "encrypted_content": f"encrypted_{turn}",
        }
    if reply.text or not reply.calls:
        yield {
            "type": "message",
            "id": f"msg_{turn}",
            "status": "completed",
            "role": "assistant",
            "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
        }
    for position, (name, arguments) in enumerate(reply.calls):
        yield {
            "type": "function_call",
            "id": f"fc_{turn}_{position}",
            "status": "completed",
            "call_id": f"call_{turn}_{position}",
            "name": name,
            "arguments": compact_json(arguments),
        }


def _usage(tally: RequestTally, output_tokens: int, reasoning_tokens: int) -> Json:
    details: Json = {"cached_tokens": tally.cache_read_tokens, "cache_write_tokens": tally.cache_write_tokens}
    if written := tally.cache_write_tokens_by_ttl:
        details["cache_write_tokens_details"] = {
            f"ttl_{ttl}_tokens": written.get(ttl, 0) for ttl in caching.TTLS
        }
    return {
        "input_tokens": tally.prompt_tokens,
        "input_tokens_details": details,
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": reasoning_tokens},
        "total_tokens": tally.prompt_tokens + output_tokens,
    }
