"""One call of a model, through any host: prepare it, send it, resend it if that may help, record it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from otel_prune.calls.host import Host
from otel_prune.calls.ownership import claimant, claimed, was_handed_out
from otel_prune.calls.prepared import Prepared, Report
from otel_prune.calls.recovery import Recovery
from otel_prune.core.call import CallInfo
from otel_prune.core.changes import Changes

_HIDDEN_MODEL = (
    "otel_prune: not pruning a custom model that passes calls on to other models, because any of them may "
    "bind its thinking to the history. Use Pruner.attach on their clients instead."
)


class Description(NamedTuple):
    """A call's history, and what else its host knows of it."""

    messages: object
    call: CallInfo
    needs_usage: bool = False  # it is a stream that brings no usage unless we ask


class ModelCall(ABC):
    """The send loop of one call. A subclass knows its host. No error of ours reaches the caller."""

    def __init__(self, host: Host) -> None:
        self.host = host
        # Once `recover` has said no: the one of its failures that the caller would have had without us.
        self.failure: Any = None
        self.refusal: object = None  # an error that came with a 200, which the host's own error may hide
        self._pipeline = host.pipeline
        self._recovery: Recovery | None = None
        self.is_async = False
        self.runs_tools = False  # as the SDK client below a framework has found

    @property
    def prepared(self) -> Prepared | None:
        """The request that is being sent. None while the call is not ours to evaluate."""
        return self._recovery.attempt.prepared if self._recovery else None

    @property
    def asks_for_usage(self) -> bool:
        """Whether the stream holds usage that we asked for and the caller did not."""
        return self._recovery is not None and self._recovery.attempt.asks_for_usage

    @property
    def retries_are_spent(self) -> bool:
        """Whether the SDK has already retried this call, so that the next request must go out only once."""
        return self._recovery is not None and self._recovery.retries_are_spent

    # What a host must say.

    @abstractmethod
    def describe(self) -> Description | None:
        """The call's history and facts. None for a model that hides which other model will serve it."""

    @abstractmethod
    def original(self) -> Awaitable[Any]:
        """Make the call as the host would have."""

    @abstractmethod
    def changed(self, changes: Changes) -> Callable[[], Awaitable[Any]]:
        """A function that makes the call with these changes."""

    @abstractmethod
    def read(self, response: Any) -> Report | None:
        """A response's report. None if no provider served it, or for a stream, which calls `record` later."""

    def has_asked_for_usage(self) -> bool:
        """Whether the usage option, if it was planned, went out. A framework may turn out not to stream."""
        return True

    # The send loop.

    def send(self) -> Any:
        return run_now(self._send())

    async def asend(self) -> Any:
        self.is_async = True
        return await self._send()

    async def _send(self) -> Any:
        await self._step(self.prepare)
        return await self._send_loop()

    async def _send_loop(self) -> Any:
        """Send requests until one is answered, or until there is no other to try."""
        while True:
            try:
                with self.claim():
                    response = await self.sender()()
            except Exception as error:
                if await self._step(self.recover, error):
                    continue
                if self.failure is error or not isinstance(self.failure, Exception):
                    raise
            else:
                await self._step(self.finish, response)
                return response
            raise self.failure  # outside the handler, or it would be chained to an error of our making

    async def _step(self, step: Callable[..., Any], *args: Any) -> Any:
        return await self._pipeline.off_loop(step, *args) if self.is_async else step(*args)

    # Its steps.

    def prepare(self) -> None:
        """Evaluate the call and report the decision, unless an outer layer has done so."""
        if self.host.is_off or claimant():
            return
        try:
            if (description := self.describe()) is None:
                self._pipeline.warnings.once("hidden model", _HIDDEN_MODEL)
                return
            messages, call, needs_usage = description
            if was_handed_out(messages):
                return
            call = self.host.named(call)
        except Exception as error:
            self._pipeline.warnings.failure("reading a request", error)
            messages, call, needs_usage = [], CallInfo(agent=self.host.agent, unprunable="error"), False
        with self._guarded("preparing a request"):
            started = time.perf_counter()
            planned = self._pipeline.evaluate(messages, call)
            self._recovery = Recovery(self._pipeline, planned, needs_usage=needs_usage)
            self._pipeline.report(self._recovery.attempt.prepared.evaluation, started)

    def take_over(self, failed: "ModelCall") -> None:
        """In place of `prepare`: go on with the evaluation of a failed call that the host now repeats."""
        with self._guarded("preparing a request"):
            self._recovery = failed._recovery and failed._recovery.again()

    def claim(self) -> AbstractContextManager[None]:
        """A block in which the layers below pass this call on without evaluating it."""
        return claimed(self) if self._recovery else nullcontext()

    def sender(self) -> Callable[[], Awaitable[Any]]:
        """The function that sends the next request."""
        if self._recovery and not self._recovery.attempt.is_callers_own:
            with self._guarded("editing a request"):
                return self.changed(self._recovery.attempt.changes())
            self._recovery.abandon_changes()
        return self.original

    def recover(self, error: object) -> bool:
        """Choose the request to send after an exception or an error event. Returns whether there is one."""
        self.failure = error
        if self._recovery:
            with self._guarded("reading a refusal"):
                self._settle_usage_option(self._recovery)
                goes_on = self._recovery.recover(error, self.refusal, runs_tools=self.runs_tools)
                self.failure = self._recovery.failure
                return goes_on
        return False

    def accept(self) -> None:
        """Note that the provider took the request: its stream has begun to answer."""
        if self._recovery:
            with self._guarded("reading a response"):
                self._settle_usage_option(self._recovery)
                self._recovery.accept()

    def finish(self, response: object) -> None:
        """Read a response and record its usage. A stream has yet to show that its request was accepted."""
        if self._recovery:
            with self._guarded("reading a response"):
                self._pipeline.holdout.note_answered(self._recovery.planned)
                if report := self.read(response):
                    self.record(report)

    def record(self, report: Report) -> None:
        """Enter a report's usage in its conversation and in the telemetry."""
        if self._recovery:
            with self._guarded("recording usage"):
                self._settle_usage_option(self._recovery)
                self._recovery.record(report)

    async def afinish(self, response: object) -> None:
        await self._pipeline.off_loop(self.finish, response)

    async def arecord(self, report: Report) -> None:
        await self._pipeline.off_loop(self.record, report)

    def _settle_usage_option(self, recovery: Recovery) -> None:
        if self.asks_for_usage and not self.has_asked_for_usage():
            recovery.forget_usage_option()

    @contextmanager
    def _guarded(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._pipeline.warnings.failure(doing, error)


def run_now(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """The result of a coroutine that waits for nothing. So one piece of code serves sync and async calls."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
