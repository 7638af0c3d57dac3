"""Listening at the SDK client to a call that a framework's hook has evaluated.

A framework adds up running figures, and drops the model's name and a stream's error events. It also cannot
ask a stream for its usage without showing that to its own caller. At the client all of that works.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from otel_prune.calls.call import Call, Report
from otel_prune.calls.ownership import claimant
from otel_prune.calls.pipeline import Host
from otel_prune.clients.dialect import Dialect
from otel_prune.clients.hooks import Invocation
from otel_prune.clients.model_call import ModelCall
from otel_prune.clients.sdk_call import SdkCall
from otel_prune.clients.sdk_clients import request_hooks
from otel_prune.core.plan import NO_CHANGES


class _OverheardRequest(SdkCall):
    """One request of the outer call. It has no send loop, and reports to the outer call."""

    outer: ModelCall

    @property
    def call(self) -> Call | None:
        return self.outer.call

    @property
    def asks_for_usage(self) -> bool:
        return self._is_silent and self.outer.asks_for_usage

    def sender_for(self, outer: ModelCall, *, is_async: bool) -> Callable[[], Any]:
        self.outer, self.is_async, outer.has_silent_stream = outer, is_async, self._is_silent
        outer.overheard = self._info
        asking = NO_CHANGES.adding("stream_options", {"include_usage": True})
        invocation = self.edited(asking) if self.asks_for_usage else self.invocation
        invocation = self.without_retries(invocation) if outer.retries_are_spent else invocation
        return partial(self.send_once, invocation, is_async=is_async)

    async def _exchange(self, invocation: Invocation, is_async: bool) -> Any:
        response = await super()._exchange(invocation, is_async)
        self.outer.refusal = self.refusal
        with self.guarded("reading a response"):
            self.outer.heard, self.stream = self.heard or self.report_of(response), None
        return response

    async def stream_again(self, refusal: object, close: object) -> None:
        self.outer.refusal = refusal  # the framework will raise it, and the outer call may then send again

    def accept(self) -> None:
        self.outer.accept()

    def _pass_on(self, report: Report) -> None:
        if report.failure is None:
            self.outer.heard = report


def _overhear(dialect: Dialect, is_async: bool, invocation: Invocation, _: Host) -> Callable[[], Any] | None:
    if (outer := claimant()) is None or not outer.overhears(invocation.instance):
        return None
    request = _OverheardRequest.of(invocation, outer.host, dialect)
    return request.sender_for(outer, is_async=is_async) if request else None


_HOOKS = request_hooks(_overhear)


def start_overhearing(package: str, host: Host) -> bool:
    """Hook the `openai` or `anthropic` package for the process. Any other request goes straight through."""
    return all(hook.install(host) for (name, _), hook in _HOOKS.items() if name == package)
