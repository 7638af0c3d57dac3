"""OpenAI's background responses, whose usage comes with a later `retrieve`."""

from collections.abc import Callable
from typing import Any

from cachetools import TTLCache

from otel_prune.base.locks import ForkSafeLock
from otel_prune.calls.call import Report
from otel_prune.calls.pipeline import Host
from otel_prune.clients.body_readers import parsed
from otel_prune.clients.dialect import http_of, report_in
from otel_prune.clients.hooks import Invocation
from otel_prune.providers.refusals import is_unfinished

_MOST_WAITING, _LONGEST_WAIT_SECONDS = 1024, 3600

_lock = ForkSafeLock()
# By the path that retrieves a response: what is to record its usage.
_waiting: TTLCache[str, Callable[[Report], None]] = TTLCache(_MOST_WAITING, _LONGEST_WAIT_SECONDS)


def await_usage(response_id: object, record: Callable[[Report], None]) -> None:
    with _lock.current:
        _waiting[f"/responses/{response_id}"] = record


def retrieval(invocation: Invocation, host: Host) -> Callable[[], Any] | None:
    """What is to make a request that retrieves an awaited response. None for any other request."""
    path = invocation.given["options"].url.partition("?")[0]
    with _lock.current:
        if path not in _waiting:
            return None

    def note_usage(response: Any) -> Any:
        http = http_of(response)
        body = parsed(http.content) if http and http.is_closed else response
        if not is_unfinished(body) and (report := report_in(body)).usage:
            with _lock.current:
                record = _waiting.pop(path, None)
            if record:
                record(report)
        return response

    return invocation.then(note_usage, host)
