"""Answer a Messages request."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

from cachetools import LRUCache

from ..cache import CachePlan, any_prefix
from ..model import Model, Prompt
from ..received import RequestTally
from ..script import Reply
from ..wire import Json, Refusal
from . import caching, claude, clearing, thinking
from .conversation import ReadMessages, blocks_tokens
from .errors import checked, require_beta, required
from .request import read_conversation

_THREADS_BETA = "message-threads-2026-08-12"
_STORED_THREADS = 256


def _too_long(tokens: int, window: int) -> Refusal:
    return Refusal(f"prompt is too long: {tokens} tokens > {window} maximum")


class Context(NamedTuple):
    sent: ReadMessages
    seen_by_model: ReadMessages
    applied_edits: list[Json]


class MessagesApi:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._threads: LRUCache[str, ReadMessages] = LRUCache(_STORED_THREADS)
        self._lock = threading.Lock()

    def create(
        self, body: Json, betas: frozenset[str], tally: RequestTally, *, on_bedrock: bool = False
    ) -> Json:
        required(body, "max_tokens", "", int)
        sent, seen_by_model, applied_edits = self.context(body, betas, tally)
        name, segments = body["model"], seen_by_model.segments()

        def cache_plan() -> CachePlan:
            if not claude.is_claude(name):
                return any_prefix(segments)
            return caching.plan(name, seen_by_model, body.get("cache_control"), on_bedrock=on_bedrock)

        reply = self._model.run(Prompt(name, segments, sent.turns, cache_plan), _too_long, tally)
        content = list(reply_content(reply, sent))
        message: Json = {
            "id": self._model.new_response_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": "tool_use" if reply.calls else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": tally.prompt_tokens - tally.cache_read_tokens - tally.cache_write_tokens,
                "cache_read_input_tokens": tally.cache_read_tokens,
                "cache_creation_input_tokens": tally.cache_write_tokens,
                "output_tokens": blocks_tokens(content),
            },
        }
        if self._model.cache:
            message["usage"]["cache_creation"] = {
                f"ephemeral_{ttl}_input_tokens": tally.cache_write_tokens_by_ttl.get(ttl, 0)
                for ttl in caching.TTLS
            }
        if body.get("context_management") is not None:
            message["context_management"] = {"applied_edits": applied_edits}
        if body.get("thread") is not None:
            with self._lock:
                self._threads[message["id"]] = sent.followed_by([{"role": "assistant", "content": content}])
        return message

    def count_tokens(self, body: Json, betas: frozenset[str], tally: RequestTally) -> Json:
        context = self.context(body, betas, tally)
        tally.prompt_tokens = sum(context.seen_by_model.sizes())
        count: Json = {"input_tokens": tally.prompt_tokens}
        if body.get("context_management") is not None:
            count["context_management"] = {"original_input_tokens": sum(context.sent.sizes())}
        return count

    def context(self, body: Json, betas: frozenset[str], tally: RequestTally) -> Context:
        model = required(body, "model", "", str)
        edits = clearing.read_edits(body, betas)
        drop_stale = thinking.drops_stale_blocks(body, betas)
        sent = read_conversation(body, self._continued_thread(body, betas))
        # Signatures are checked before the edits, which is why server-side clearing keeps thinking valid.
        seen = thinking.verified(sent, drop_stale=drop_stale) if thinking.binds_thinking(model) else sent
        applied_edits = []
        for edit in edits:
            seen, applied = edit.apply(seen)
            if applied:
                applied_edits.append(applied)
                tally.cleared_tool_uses += applied["cleared_tool_uses"]
                tally.cleared_tokens += applied["cleared_input_tokens"]
        return Context(sent, seen, applied_edits)

    def _continued_thread(self, body: Json, betas: frozenset[str]) -> ReadMessages | None:
        if body.get("thread") is None:
            return None
        require_beta(_THREADS_BETA, betas, "thread")
        if checked(body["thread"], "thread", dict).get("type") != "continue":
            return None
        message_id = required(body["thread"], "previous_message_id", "thread", str)
        with self._lock:
            if thread := self._threads.get(message_id):
                return thread
        # On this code the SDK sends the whole history again under a new thread.
        details = {"error_code": "thread_not_found"}
        raise Refusal(f"No thread was found for message {message_id}", status=404, details=details)


def reply_content(reply: Reply, sent: ReadMessages) -> Iterator[Json]:
    if reply.thinking is not None:
        yield thinking.signed_block(reply.thinking, sent)
    if reply.text:
        yield {"type": "text", "text": reply.text}
    for position, (name, arguments) in enumerate(reply.calls):
        yield {"type": "tool_use", "id": f"toolu_{sent.turns}_{position}", "name": name, "input": arguments}
