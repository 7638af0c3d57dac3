"""What every host's call shares: it makes a hooked invocation, changed or not, and watches its stream."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing, closing, suppress
from functools import partial
from inspect import isawaitable
from typing import Any

from otel_prune.calls.host import Host
from otel_prune.calls.model_call import ModelCall, run_now
from otel_prune.calls.prepared import Report
from otel_prune.clients.hooks import Invocation
from otel_prune.clients.streams import StreamReader, Watcher
from otel_prune.core.changes import Changes


class _ErrorEventError(Exception):
    """Carries an error that came with a 200 to the send loop. It never reaches the caller."""

    def __init__(self, event: object) -> None:
        self.body = event


class HookedCall(ModelCall):
    """A call through a hooked method. If it is refused with a 200, and for good, the caller gets that 200."""

    any_was_made = False  # in this process

    def __init__(self, host: Host, invocation: Invocation) -> None:
        super().__init__(host)
        HookedCall.any_was_made = True
        self.invocation = invocation
        self.is_generator = False  # the invocation returns a stream, which sends nothing until it is read
        self.has_silent_stream: bool | None = None  # as the SDK client below found, if we overheard one
        self.has_failed = False
        self.is_being_read = False  # the caller holds its stream, and reads any later one through that
        self._refused: list[tuple[Exception, Any]] = []  # each error, and the 200 that held it
        self._forget_attempt()

    def _forget_attempt(self) -> None:
        self.stream: Watcher | None = None
        self.refusal: object = None
        self.has_begun = False  # its stream has begun to answer
        self.heard: Report | None = None  # the provider's own report, which wins over a framework's

    # What a host says, beside `describe`.

    @abstractmethod
    def edited(self, changes: Changes) -> Invocation:
        """The invocation with these changes."""

    def without_retries(self, invocation: Invocation) -> Invocation:
        """The invocation with the SDK's own retries turned off."""
        return invocation

    def report_of(self, response: Any) -> Report | None:
        """What a whole response says. None if no provider served it."""

    def read_event(self, event: Any, report: Report) -> None:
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

    # Sending.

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
        """Make a call whose invocation returns an async generator, and return the opened stream."""
        self.is_generator = True
        return await self.asend()

    async def _send_loop(self) -> Any:
        try:
            return await super()._send_loop()
        except Exception as error:
            self.has_failed = True
            for refusal, response in self._refused:
                if refusal is error:
                    return response
            raise
        finally:
            self._refused = []

    async def _send(self) -> Any:
        try:
            return await super()._send()
        finally:
            self.stream = None  # it refers back to us

    async def stream_again(self, refusal: object, close: Callable[[], Awaitable[None]]) -> Watcher | None:
        """The stream to read in place of one that was refused before it answered. None if there is none."""
        if not await self._step(self.recover, refusal):
            self.has_failed = True
            return None
        with suppress(Exception):
            await close()
        self.is_being_read = True
        await self._send_loop()
        stream, self.stream = self.stream, None
        return stream

    async def original(self) -> Any:
        return await self._attempt(self.invocation)

    def changed(self, changes: Changes) -> Callable[[], Awaitable[Any]]:
        return partial(self._attempt, self.edited(changes))

    def send_once(self, invocation: Invocation, *, is_async: bool) -> Any:
        """Send one request outside the send loop."""
        exchange = self._exchange(invocation, is_async)
        return exchange if is_async else run_now(exchange)

    async def _attempt(self, invocation: Invocation) -> Any:
        self._forget_attempt()
        if self.retries_are_spent:
            with self._guarded("editing a request"):
                invocation = self.without_retries(invocation)
        response = await self._exchange(invocation, self.is_async)
        if self.stream or not self.refusal:
            return response
        error = self.refusal if isinstance(self.refusal, Exception) else _ErrorEventError(self.refusal)
        self._refused.append((error, response))
        raise error

    async def _exchange(self, invocation: Invocation, is_async: bool) -> Any:
        """Send one request. A stream is handed back unread."""
        response = invocation()
        if is_async and isawaitable(response):
            response = await response
        if self.is_generator:
            items = aiter(response) if is_async else iter(response)
            response = self.stream = Watcher(self, StreamReader(self.read_event, self.is_preamble), items)
        elif self.prepared:
            with self._guarded("reading a response"):
                response = self.watched(response)
        return response

    # Recording.

    def read(self, response: Any) -> Report | None:
        return None if self.stream else self.heard or self.report_of(response)

    def recover(self, error: object) -> bool:
        if self.heard is None and not self.has_begun:
            return super().recover(error)
        # The provider took the request and billed it. Parsing the answer failed, or the stream broke.
        self.accept()
        self.record(self.heard or Report(failure=error))
        self.failure = error
        return False

    def accept(self) -> None:
        self.has_begun = True
        super().accept()

    def record(self, report: Report) -> None:
        super().record(self.heard if self.heard and self.heard.usage and not report.failure else report)

    def has_asked_for_usage(self) -> bool:
        return self.has_silent_stream is not False
