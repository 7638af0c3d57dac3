"""Named conversations in Redis. While it is away, each process goes on with what it knows itself.

A name and a first message have one key, which holds the conversation that was written last. Branches share
both, so one that a write displaces moves to a hash beside that key, under a digest of its history.
A name also points to the key that it used last, since a trim or a summary changes the first message.
"""

import hashlib
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

from otel_prune.base.config import ConfigError
from otel_prune.base.extras import require
from otel_prune.base.locks import ForkSafeLock
from otel_prune.base.log import Warnings, logger
from otel_prune.base.reports import ReportedMode
from otel_prune.records.conversation import Conversation
from otel_prune.records.recognition import match
from otel_prune.records.request import FINGERPRINT_BYTES, Request
from otel_prune.stores import redis_url
from otel_prune.stores.encoding import NewerFormatError, decode, encode
from otel_prune.stores.memory import MAX_IDLE_SECONDS

TIMEOUT_SECONDS = 0.25
RETRY_AFTER_SECONDS = 2.0
_MOST_BRANCHES = 128


def _client_for(url: str) -> Any:
    """A client that has opened no connection yet."""
    redis = require("redis", "redis")
    no_retries = require("redis.retry", "redis").Retry(require("redis.backoff", "redis").NoBackoff(), 0)
    with suppress(ValueError, TypeError):  # their text quotes the URL
        if not redis_url.is_cut_short(url):
            options = {
                "socket_timeout": TIMEOUT_SECONDS,
                "socket_connect_timeout": TIMEOUT_SECONDS,
                "retry": no_retries,
            }
            # A thread holds one connection at most. A pool that is full must not pass for an outage.
            if "max_connections" in parse_qs(urlsplit(url).query):
                pool = redis.BlockingConnectionPool.from_url(url, timeout=TIMEOUT_SECONDS, **options)
            else:
                pool = redis.ConnectionPool.from_url(url, max_connections=sys.maxsize, **options)
            # The URL may be shared with code that wants text.
            pool.connection_kwargs["decode_responses"] = False
            pool.connection_class(**pool.connection_kwargs)  # rejects unknown options
            return redis.Redis.from_pool(pool)
    raise ConfigError(redis_url.ADVICE)


def _branch_name(fingerprints: bytes, anchor: int) -> str:
    return hashlib.sha256(fingerprints[: anchor * FINGERPRINT_BYTES]).hexdigest()[:16]


def _is_worth_keeping(branch: Conversation) -> bool:
    """Whether a branch may go on. A sliding window's call will not: it is past turn one, and seen once."""
    history, requests = branch.history, branch.ledger.requests
    return branch.fires.cleared > 0 or len(requests.lengths) > 1 or history.turns(0, history.length) == 1


class RedisStore:
    """Conversations that workers share. No method raises, or waits long, when Redis is away."""

    def __init__(self, url: str, keep_tools: Iterable[str], warnings: Warnings) -> None:
        self._url = url
        self._client = _client_for(url)
        self._reconnect_at = 0.0  # the earliest time to replace the client
        self._refused: type[Exception] = require("redis", "redis").ResponseError
        self._keep_tools = sorted(keep_tools)
        self._warnings = warnings
        self._lock = ForkSafeLock()
        self._retry_at: float | None = None  # set while Redis is away
        self._holds_newer_format: set[str] = set()

    def key(self, conversation_id: str | None, mode: ReportedMode, opening: bytes) -> str:
        """A conversation's key. Workers share it only if they agree on the settings that shape the state."""
        scope = ascii((mode, self._keep_tools))
        return (
            "otel_prune:" + hashlib.sha256(ascii((scope, conversation_id, opening)).encode()).hexdigest()[:32]
        )

    def claim_task(self, conversation_id: str, agent: str | None = None) -> bool:
        """Mark a task as started. Returns False if another worker has, and True if Redis cannot say."""
        key, value = self._task_key(conversation_id), (agent or "").encode("utf-8", "replace")

        def claim(client: Any) -> Any:
            return client.pipeline().set(key, value, nx=True).expire(key, MAX_IDLE_SECONDS).execute()

        return bool((self._attempt(claim) or [True])[0])

    def agent_of(self, conversation_id: str) -> str | None:
        """The agent that started the task of this name, if Redis knows it."""
        agent = self._attempt(lambda client: client.get(self._task_key(conversation_id)))
        return agent.decode("utf-8", "replace") if agent else None

    def _task_key(self, conversation_id: str) -> str:
        return self.key(conversation_id, "holdout", b"") + ":started"

    def candidates(self, key: str, mode: ReportedMode, request: Request) -> list[Conversation]:
        self._holds_newer_format.discard(key)
        if (latest := self._decoded(key, self._attempt(lambda client: client.get(key)), mode)) is None:
            return []
        if (found := match(latest.history, request)).is_next_call and found.shared > request.opening:
            return [latest]
        names = [_branch_name(request.fingerprints, at) for at in (request.previous_anchor, request.anchor)]
        stored = self._attempt(lambda client: client.hmget(f"{key}:branches", names)) or ()
        return [latest, *filter(None, (self._decoded(key, data, mode) for data in stored))]

    def latest(self, conversation_id: str | None, mode: ReportedMode) -> Conversation | None:
        """The conversation that last made a call under this name, whatever its first message."""
        if not (key := self._attempt(lambda client: client.get(self._latest_key(conversation_id, mode)))):
            return None
        return self._decoded(
            key.decode(errors="replace"), self._attempt(lambda client: client.get(key)), mode
        )

    def _latest_key(self, conversation_id: str | None, mode: ReportedMode) -> str:
        return self.key(conversation_id, mode, b"") + ":latest"

    def put(self, key: str, conversation: Conversation, request: Request | None = None) -> None:
        """Store a conversation. `request` is given when the conversation has just moved on to it."""
        if key in self._holds_newer_format:
            return
        encoded = encode(conversation)

        def swap(client: Any) -> Any:
            commands = client.pipeline().get(key).set(key, encoded, ex=MAX_IDLE_SECONDS)
            if request:
                commands.hdel(f"{key}:branches", _branch_name(request.fingerprints, request.previous_anchor))
                latest = self._latest_key(request.info.conversation_id, conversation.mode)
                commands.set(latest, key, ex=MAX_IDLE_SECONDS)
            return commands.execute()

        data = (self._attempt(swap) or [None])[0]
        if (displaced := self._decoded(key, data, conversation.mode)) is None:
            return
        if conversation.history.fingerprints.startswith(displaced.history.settled):
            return  # an earlier state of the same branch
        if request is None and displaced.history.fingerprints.startswith(conversation.history.fingerprints):
            # Our usage came late, and another worker has gone on.
            self._attempt(lambda client: client.set(key, data, ex=MAX_IDLE_SECONDS))
        elif _is_worth_keeping(displaced) and not (request and match(displaced.history, request).continues):
            self._keep_branch(f"{key}:branches", displaced, data)

    def _keep_branch(self, key: str, branch: Conversation, data: bytes) -> None:
        name = _branch_name(branch.history.fingerprints, branch.history.anchor)

        def keep(client: Any) -> Any:
            return client.pipeline().hset(key, name, data).expire(key, MAX_IDLE_SECONDS).hlen(key).execute()

        if (self._attempt(keep) or [0])[-1] > _MOST_BRANCHES:  # abandoned ones have piled up
            self._attempt(lambda client: client.delete(key))

    def _decoded(self, key: str, data: bytes | None, mode: ReportedMode) -> Conversation | None:
        try:
            return decode(data, mode) if data else None
        except NewerFormatError:
            with self._lock.current:
                if len(self._holds_newer_format) >= 1000:
                    self._holds_newer_format.clear()
                self._holds_newer_format.add(key)
            self._warnings.once(
                "newer state", "otel_prune: leaving alone state that a later release put in Redis."
            )
        except ValueError:
            self._warnings.once("bad state", "otel_prune: replacing state in Redis that cannot be read.")
        return None

    def _attempt(self, command: Callable[[Any], Any]) -> Any:
        """Run a command unless Redis failed a moment ago, so that an outage costs few calls any time."""
        with self._lock.current:
            if self._retry_at is not None:
                if time.monotonic() < self._retry_at:
                    return None
                self._retry_at = time.monotonic() + RETRY_AFTER_SECONDS  # one caller tries; the rest go on
        try:
            result = self._run(command)
        except self._refused as error:  # no outage: a full or read-only Redis answers, and still reads
            kind, result = type(error).__name__, None
            self._warnings.once(
                f"redis {kind}",
                f"otel_prune: Redis refused a command ({kind}). While it does, conversations may not move "
                "between processes with their state. Repeats are not logged.",
            )
        except Exception as error:
            with self._lock.current:
                is_news, self._retry_at = self._retry_at is None, time.monotonic() + RETRY_AFTER_SECONDS
            if is_news:
                logger.warning(
                    "otel_prune: Redis is unavailable (%s). Using this process's memory until it is back.",
                    type(error).__name__,
                )
            return None
        self._retry_at = None
        return result

    def _run(self, command: Callable[[Any], Any]) -> Any:
        """Run a command, and once more over new connections if it is refused.

        After a failover the address leads to the new primary, but open connections still lead to the old
        one, which refuses writes.
        """
        client = self._client
        try:
            return command(client)
        except self._refused:
            with self._lock.current:
                if self._client is client and time.monotonic() >= self._reconnect_at:
                    self._client = _client_for(self._url)
                    self._reconnect_at = time.monotonic() + RETRY_AFTER_SECONDS
            if self._client is client:
                raise
            client.connection_pool.disconnect(inuse_connections=False)
        return command(self._client)
