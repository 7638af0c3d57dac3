"""The one stream watcher. It passes a stream's items on, and records the report that they hold."""

from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from otel_prune.calls.call import Report
from otel_prune.clients.contexts import END
from otel_prune.clients.proxies import Proxy

if TYPE_CHECKING:
    from otel_prune.clients.model_call import ModelCall


def run_now(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """The result of a coroutine that waits for nothing. So one piece of code serves sync and async calls."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value


class StreamReader:
    """Fills in a report from a stream's events. `is_preamble` knows those that a refusal may still follow."""

    def __init__(
        self,
        read_event: Callable[[Any, Report], None],
        is_preamble: Callable[[Any], bool] = lambda event: False,
    ) -> None:
        self.report = Report()
        self.has_begun = False  # whether an event has shown that the provider took the request
        self._read_event, self._is_preamble = read_event, is_preamble

    def take(self, item: Any) -> Sequence[Any]:
        """Read an item, and return the items to pass on for it."""
        self.read(item)
        return [item]

    def finish(self) -> Sequence[Any]:
        """Note that the stream has ended, and return the items that were held back."""
        return []

    def read(self, event: Any) -> None:
        if self.report.failure is None:
            self._read_event(event, self.report)
            self.has_begun |= self.report.failure is None and not self._is_preamble(event)


class _Raised(NamedTuple):
    error: Exception


class Watcher:
    """An iterator, sync or async, over `items`. `handle` is what the caller closes, if not this object.

    Nothing is read before the caller asks. If the stream is refused before it has begun to answer, and the
    call is sent again, the new stream's items follow in place of the refusal.
    Usage is recorded before its item is passed on, since the caller may stop there.
    """

    def __init__(self, owner: "ModelCall", reader: StreamReader, items: Any, handle: Any = None) -> None:
        self._owner, self._reader, self._items, self._handle = owner, reader, items, handle
        self._source = items if handle is None else handle
        self._ready: deque[Any] = deque()
        self._spent: list[Any] = []  # refused streams, which would close the handle as they are collected
        self._has_ended = False
        self._is_recording = True

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        run_now(self._fill(is_async=False))
        return self._pop(StopIteration)

    async def __anext__(self) -> Any:
        await self._fill(is_async=True)
        return self._pop(StopAsyncIteration)

    def close(self) -> None:
        run_now(self.aclose(is_async=False))

    async def aclose(self, *, is_async: bool = True) -> None:
        self._has_ended, self._is_recording = True, False
        close = getattr(self._source, "aclose" if is_async else "close", None)
        if close and isawaitable(end := close()):
            await end

    async def _fill(self, *, is_async: bool) -> None:
        """Read until an item is ready, and record the report as soon as it is complete."""
        while True:
            report = self._reader.report
            if self._is_recording and (self._has_ended or report.is_final or report.failure):
                self._is_recording = False
                record = self._owner.record
                await self._owner.step(record, report) if is_async else record(report)
            if self._ready or self._has_ended:
                return
            owner, was_waiting = self._owner, self._is_recording and not self._reader.has_begun
            passed = await self._pull(is_async)
            if was_waiting and self._reader.has_begun and not owner.refusal:
                owner.accept()
            # The client below may have seen an error event that a framework takes for none.
            elif was_waiting and (refusal := report.failure or owner.refusal) and is_async == owner.is_async:
                passed = await self._in_place_of(passed, refusal, is_async)
            self._ready.extend(passed)

    async def _pull(self, is_async: bool) -> Sequence[Any]:
        """Read one item, and return those to pass on for it."""
        try:
            with self._owner.claim():
                item = await anext(self._items, END) if is_async else next(self._items, END)
        except Exception as error:
            self._has_ended, self._reader.report.failure = True, error
            return [_Raised(error)]
        self._has_ended = item is END
        try:
            if self._owner.call:
                return self._reader.finish() if item is END else self._reader.take(item)
        except Exception as error:
            self._owner.host.pipeline.warnings.failure("reading a response", error)
            self._reader, self._is_recording = StreamReader(lambda event, report: None), False
        return [] if item is END else [item]

    async def _in_place_of(self, refused: Sequence[Any], refusal: object, is_async: bool) -> Sequence[Any]:
        """Go on with the call's next stream, if it has one. Returns the items to pass on for the refusal."""
        self._is_recording = False
        try:
            other = await self._owner.stream_again(refusal, partial(self.aclose, is_async=is_async))
        except Exception as error:
            return [_Raised(error)]
        if other is None:
            own = self._owner.failure
            is_raised = refused and type(refused[-1]) is _Raised and isinstance(own, Exception)
            return [_Raised(own)] if is_raised else refused
        self._spent.append(self._items)
        self._reader, self._items, self._source = other._reader, other._items, other._source
        self._has_ended, self._is_recording = False, True
        if self._handle is not None:  # the caller knows only the first stream
            vars(self._handle).update(close=self.close, aclose=self.aclose)
        return []

    def _pop(self, end: type[Exception]) -> Any:
        if not self._ready:
            raise end
        if type(item := self._ready.popleft()) is _Raised:
            raise item.error
        return item


class _SyncStream(Proxy):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._self_watcher)


class _AsyncStream(Proxy):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._self_watcher)


class _EitherStream(_SyncStream, _AsyncStream):
    pass


def passing_for(stream: Any, watcher: Watcher) -> Any:
    """An object with the stream's class and attributes, whose items come through the watcher."""
    is_sync, is_async = hasattr(stream, "__iter__"), hasattr(stream, "__anext__")
    kind = _EitherStream if is_sync and is_async else _AsyncStream if is_async else _SyncStream
    return kind(stream, watcher=watcher)
