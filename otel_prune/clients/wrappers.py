"""Carrying over to a client's copy the wrappers that a library such as Logfire or LangSmith put on it.

A wrapper holds the method that it replaced, bound to the first client, so calling it would bypass the copy.
We rebuild it around the copy's method instead, which keeps every option that the user gave the library.
"""

from functools import partial, update_wrapper
from inspect import isfunction
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

from wrapt import BoundFunctionWrapper

from otel_prune.calls.pipeline import Host
from otel_prune.clients.hooks import Hook, without_hook

T = TypeVar("T")

_WRAPPERS_ARE_LOST = (
    "otel_prune: another library has wrapped this client's methods, and the attached copy lacks "
    "those wrappers. Attach first, then wrap the attached client."
)


def hooked_copy(source: T, host: Host, *hooks: Hook) -> T:
    """A shallow copy with these hooks, and with the source's wrappers."""
    copy = object.__new__(source.__class__)
    vars(copy).update(vars(source))
    carry_wrappers(source, copy, host)
    for hook in hooks:
        hook.put_on(copy, host)
    return copy


def carry_wrappers(source: object, copy: object, host: Host) -> None:
    """Give the copy its own version of each method that was set on the source, but for our hooks."""
    for name, method in list(vars(source).items()):
        if isfunction(getattr(source.__class__, name, None)):
            vars(copy).pop(name, None)
            if (wrapper := without_hook(method)) and (carried := _rebuilt(wrapper, source, copy)):
                setattr(copy, name, carried)
            elif wrapper:
                host.pipeline.warnings.once("patched", _WRAPPERS_ARE_LOST)


def _rebuilt(wrapper: object, owner: object, copy: object) -> Any:
    """The wrapper, around the copy's method in place of the owner's. None if it hides where it keeps that."""

    def rebuild(value: Any, outer: tuple[int, ...]) -> Any:
        """The value itself if it leads to no method of the owner."""
        if id(value) in outer:
            return value
        inner = partial(rebuild, outer=(*outer, id(value)))
        if type(value) is MethodType and value.__self__ is owner:
            return MethodType(value.__func__, copy)
        if isinstance(value, BoundFunctionWrapper) and value._self_instance is owner:  # a hooked class's
            return value._self_parent.__get__(copy, type(copy))
        if type(value) is FunctionType and value.__closure__:
            return _function_with(value, inner)
        if type(value) is type and "<locals>" in value.__qualname__:  # LangSmith's, for Anthropic's `stream`
            changed = {name: new for name, old in vars(value).items() if (new := inner(old)) is not old}
            return type(value.__name__, (value,), changed) if changed else value
        return value

    return None if (new := rebuild(wrapper, ())) is wrapper else new


def _function_with(function: FunctionType, rebuild: Any) -> FunctionType:
    def cell_for(cell: CellType) -> CellType:
        try:
            old = cell.cell_contents
        except ValueError:  # a variable that was never given a value
            return cell
        return cell if (new := rebuild(old)) is old else CellType(new)

    old_cells = function.__closure__ or ()
    cells = tuple(map(cell_for, old_cells))
    if all(new is old for new, old in zip(cells, old_cells, strict=True)):
        return function
    new = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    new.__kwdefaults__ = function.__kwdefaults__
    update_wrapper(new, function)
    new.__dict__ = vars(function).copy()  # its `__wrapped__` would keep each earlier copy alive
    return new
