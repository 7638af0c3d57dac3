"""Giving a context variable its value for a block, or for each step of a stream."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from otel_prune.calls.pipeline import Host, current_names
from otel_prune.clients.hooks import Invocation

T = TypeVar("T")

END: Any = object()  # follows a stream's last item


@contextmanager
def setting(variable: ContextVar[T], value: T, unset: Any = None) -> Iterator[None]:
    """Set the variable within the block. `unset` is the value that stands for none."""
    previous = variable.get(unset)
    variable.set(value)
    try:
        yield
    finally:
        variable.set(previous)  # a token would fail in a coroutine that the collector closes


def steps_with(variable: ContextVar[T], value: T, items: Any, unset: Any = None) -> Iterator[Any]:
    """A generator's items, each made with the variable set. Whoever reads them does not inherit it."""
    with closing(items):
        while True:
            with setting(variable, value, unset):
                item = next(items, END)
            if item is END:
                return
            yield item


async def asteps_with(
    variable: ContextVar[T], value: T, items: Any, unset: Any = None
) -> AsyncGenerator[Any, None]:
    async with aclosing(items):
        while True:
            with setting(variable, value, unset):
                item = await anext(items, END)
            if item is END:
                return
            yield item


def under_current_names(stream: Any) -> Any:
    """A generator sends nothing until it is read. This one keeps the conversation's name until then."""
    if isinstance(stream, Generator):
        return steps_with(current_names, current_names.get({}), stream, {})
    if isinstance(stream, AsyncGenerator):
        return asteps_with(current_names, current_names.get({}), stream, {})
    return stream


def keep_names(invocation: Invocation, host: Host) -> Callable[[], Any]:
    """A hook's step for a method that returns such a generator."""
    return invocation.then(under_current_names, host)
