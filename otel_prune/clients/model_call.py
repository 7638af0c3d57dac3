"""The send loop: one call of a model, through any host. No error of ours reaches the caller."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, contextmanager, nullcontext, suppress
from inspect import isawaitable
from typing import Any, NamedTuple

from otel_prune.calls.call import Call, Report
from otel_prune.calls.ownership import claimant, claimed, was_handed_out
from otel_prune.calls.pipeline import Host
from otel_prune.calls.recovery import Recovery
from otel_prune.clients.hooks import Invocation
from otel_prune.clients.streams import StreamReader, Watcher, run_now
from otel_prune.core.plan import Changes
from otel_prune.records.request import CallInfo

_HIDDEN_MODEL = (
    "otel_prune: not pruning a custom model that passes calls on to other models, because any of them may "
    "bind its thinking to the history. Use Pruner.attach on their clients instead."
)


class Description(NamedTuple):
    """A call's history, and what else its host knows of it."""

    messages: object
    info: CallInfo
    needs_usage: bool = False  # it is a stream that brings no usage unless we ask


class _ErrorIn200Error(Exception):
    """Carries an error that came with a 200 to the send loop. If it stands, the caller gets the response."""

    def __init__(self, body: object, response: Any) -> None:
        self.body, self.answer = body, response


class ModelCall(ABC):
    """A call through a hooked method: evaluate it, send it, send it again if that may help, and record it.

    A subclass knows its host.
    """

    any_was_made = False  # in this process

    def __init__(self, host: Host, invocation: Invocation) -> None:
        ModelCall.any_was_made = True
        self.host, self.invocation = host, invocation
        self.recovery: Recovery | None = None  # None while the call is not ours to evaluate
        self.failure: Any = None  # once it has failed for good: the error that it would have had without us
        self.is_async = False
        self.is_generator = False  # the invocation returns a stream, which sends nothing until it is read
        self.is_being_read = False  # the caller holds its stream, and reads any later one through that
        # What the SDK client below a framework has found, if we overheard one.
        self.has_silent_stream: bool | None = None
        self.overheard = CallInfo()
        self._forget_request()

    def _forget_request(self) -> None:
        self.stream: Watcher | None = None
        self.refusal: object = None  # an error that came with a 200, which the host's own error may hide
        self.has_begun = False  # its stream has begun to answer
        self.heard: Report | None = None  # the provider's own report, which wins over a framework's

    @property
    def call(self) -> Call | None:
        """The request that is being sent."""
        return self.recovery.call if self.recovery else None

    @property
    def asks_for_usage(self) -> bool:
        """Whether the stream holds usage that we asked for and the caller did not."""
        return self.recovery is not None and self.recovery.call.asks_for_usage

    @property
    def retries_are_spent(self) -> bool:
        """Whether the SDK has already retried this call, so that the next request must go out only once."""
        return self.recovery is not None and self.recovery.retries_are_spent

    # What a host says.

    @abstractmethod
    def describe(self) -> Description | None:
        """The call's history and facts. None for a model that hides which other model will serve it."""

    @abstractmethod
    def edited(self, changes: Changes) -> Invocation:
        """The invocation with these changes."""

    def without_retries(self, invocation: Invocation) -> Invocation:
        """The invocation with the SDK's own retries turned off."""
        return invocation

    def report_of(self, response: Any) -> Report | None:
        """What a whole response says. None if no provider served it."""
        return None

    def read_event(self, event: Any, report: Report) -> None:  # noqa: B027
        """Add to the report what an item of the stream says."""

    def is_preamble(self, event: Any) -> bool:
        """Whether a refusal may still follow this item of the stream."""
        return False

    def watched(self, response: Any) -> Any:
        """The response as the caller is to have it. For a stream, this sets `stream`."""
        return response

    def overhears(self, client: object) -> bool:
        """Whether a request of this SDK client, made within the call, is the call's own."""
        return False

    # The ways to make the call.

    def send(self) -> Any:
        return run_now(self._send())

    async def asend(self) -> Any:
        self.is_async = True
        return await self._send()

    def events(self) -> Generator[Any, None, None]:
        """Make a call whose invocation returns a generator."""
        self.is_generator = True
        with closing(self.send()) as stream:
            yield from stream

    async def aevents(self) -> AsyncGenerator[Any, None]:
        async with aclosing(await self.aopen()) as stream:
            async for event in stream:
                yield event

    async def aopen(self) -> Any:
        """Make a call whose invocation returns an async generator, and return that stream."""
        self.is_generator = True
        return await self.asend()

    def send_once(self, invocation: Invocation, *, is_async: bool) -> Any:
        """Send one request outside the send loop."""
        exchange = self._exchange(invocation, is_async)
        return exchange if is_async else run_now(exchange)

    async def stream_again(self, refusal: object, close: Callable[[], Awaitable[None]]) -> Watcher | None:
        """The stream to read in place of one that was refused before it answered. None if there is none."""
        if await self.send_again(refusal, close) is None:
            return None
        stream, self.stream = self.stream, None
        return stream

    async def send_again(self, refusal: object, close: Callable[[], Awaitable[None]]) -> Any:
        """The response that follows a refusal inside a stream. None if the refusal stands."""
        if not await self.step(self._recover, refusal):
            return None
        with suppress(Exception):
            await close()
        self.is_being_read = True
        return await self._send_loop()

    # The send loop.

    async def _send(self) -> Any:
        await self.step(self.prepare)
        try:
            return await self._send_loop()
        finally:
            self.stream = None  # it refers back to us

    async def _send_loop(self) -> Any:
        """Send requests until one is answered, or until there is no other to try."""
        while True:
            try:
                with self.claim():
                    response = await self._exchange(self.next_invocation(), self.is_async)
                if self.refusal and not self.stream:
                    raise _ErrorIn200Error(self.refusal, response)
            except Exception as error:
                if await self.step(self._recover, error):
                    continue
                if isinstance(self.failure, _ErrorIn200Error):
                    return self.failure.answer
                if self.failure is error or not isinstance(self.failure, Exception):
                    raise
            else:
                await self.step(self.finish, response)
                return response
            raise self.failure  # outside the handler, or it would be chained to an error of our making

    async def step(self, step: Callable[..., Any], *args: Any) -> Any:
        """Take a step that may wait for Redis, off the event loop if there is one."""
        return await self.host.pipeline.off_loop(step, *args) if self.is_async else step(*args)

    def prepare(self) -> None:
        """Evaluate the call and report the decision, unless an outer layer has done so."""
        pipeline = self.host.pipeline
        if pipeline.is_off or claimant():
            return
        try:
            if (description := self.describe()) is None:
                pipeline.warnings.once("hidden model", _HIDDEN_MODEL)
                return
            if was_handed_out(description.messages):
                return
            info = self.host.named(description.info)
        except Exception as error:
            pipeline.warnings.failure("reading a request", error)
            description = Description([], info := CallInfo(agent=self.host.agent, unprunable="error"))
        with self.guarded("preparing a request"):
            started = time.perf_counter()
            planned = pipeline.evaluate(description.messages, info)
            planned.asks_for_usage = description.needs_usage and planned.evaluation.mode != "off"
            self.recovery = Recovery(pipeline, planned)
            pipeline.report(self.recovery.call.evaluation, started)

    def claim(self) -> AbstractContextManager[None]:
        """A block in which the layers below pass this call on without evaluating it."""
        return claimed(self) if self.recovery else nullcontext()

    def next_invocation(self) -> Invocation:
        """The request to send now."""
        self._forget_request()
        if (recovery := self.recovery) is None:
            return self.invocation
        with self.guarded("editing a request"):
            call = recovery.call
            invocation = self.invocation if call.is_callers_own else self.edited(call.changes())
            return self.without_retries(invocation) if recovery.retries_are_spent else invocation
        recovery.abandon_changes()
        return self.invocation

    async def _exchange(self, invocation: Invocation, is_async: bool) -> Any:
        """Send one request. A stream is handed back unread."""
        response = invocation()
        if is_async and isawaitable(response):
            response = await response
        if self.is_generator:
            items = aiter(response) if is_async else iter(response)
            response = self.stream = Watcher(self, StreamReader(self.read_event, self.is_preamble), items)
        elif self.call:
            with self.guarded("reading a response"):
                response = self.watched(response)
        return response

    def _recover(self, error: object) -> bool:
        """Choose the request to send after an exception or an error event. Returns whether there is one."""
        goes_on, failure = False, error
        if self.heard or self.has_begun:  # it was billed. Parsing the answer failed, or the stream broke
            self.accept()
            self.record(self.heard or Report(failure=error))
        elif self.recovery:
            with self.guarded("reading a refusal"):
                self._settle_usage_option(self.recovery)
                goes_on = self.recovery.recover(error, self.refusal, self.overheard)
                failure = self.recovery.failure
        self.failure = None if goes_on else failure
        return goes_on

    # Recording.

    def accept(self) -> None:
        """Note that the provider took the request: it has begun to answer."""
        self.has_begun = True
        if self.recovery:
            with self.guarded("reading a response"):
                self._settle_usage_option(self.recovery)
                self.recovery.accept()

    def finish(self, response: object) -> None:
        """Read a response and record its usage. A stream does that itself, as it is read."""
        if self.recovery:
            with self.guarded("reading a response"):
                self.host.pipeline.holdout.note_answered(self.recovery.planned)
                if not self.stream and (report := self.heard or self.report_of(response)):
                    self.record(report)

    def record(self, report: Report) -> None:
        """Enter a report's usage in its conversation and in the telemetry."""
        if self.recovery:
            with self.guarded("recording usage"):
                self._settle_usage_option(self.recovery)
                is_heard = self.heard and self.heard.usage and not report.failure
                self.recovery.record(self.heard if self.heard and is_heard else report)

    def _settle_usage_option(self, recovery: Recovery) -> None:
        """Note it if the option that was planned never went out, since a framework's call needed none."""
        if self.has_silent_stream is False and recovery.call.asks_for_usage:
            recovery.call = recovery.call.without(["usage option"])

    @contextmanager
    def guarded(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.host.pipeline.warnings.failure(doing, error)
