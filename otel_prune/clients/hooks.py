"""The one way in which we step into another library's function.

A hook takes any arguments, and passes on a call that it cannot make sense of. If the function is missing, as
after an upgrade, the hook says so when it is put in place.
"""

import importlib
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from wrapt import FunctionWrapper

from otel_prune.base.locks import LazyProperty
from otel_prune.calls.pipeline import Host
from otel_prune.clients.proxies import with_attributes

_MISSING = (
    "otel_prune: this version of {library} has no `{path}`, so calls that need it may go unpruned or "
    "unreported. They still succeed."
)


@dataclass(frozen=True)
class Invocation:
    """One call of a function, not yet made. Calling this object makes it."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    parameters: tuple[str, ...] = ()  # the first ones, as we know them
    instance: Any = None

    def __call__(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    @LazyProperty
    def given(self) -> dict[str, Any]:
        """The arguments, by name."""
        return {**dict(zip(self._names, self.args, strict=False)), **self.kwargs}

    def with_arguments(self, **changed: Any) -> "Invocation":
        """The same call, with each changed argument in the place where it came."""
        args = list(self.args)
        for index, name in enumerate(self._names[: len(args)]):
            if name in changed and name not in self.kwargs:
                args[index] = changed.pop(name)
        return replace(self, args=tuple(args), kwargs={**self.kwargs, **changed})

    def then(self, finish: Callable[[Any], Any], host: Host) -> Callable[[], Any]:
        """A function that makes the call and returns `finish(result)`, or the result if `finish` raises."""

        def finished(result: Any) -> Any:
            try:
                return finish(result)
            except Exception as error:
                host.pipeline.warnings.failure("reading a model", error)
                return result

        async def awaited(result: Awaitable[Any]) -> Any:
            return finished(await result)

        return lambda: awaited(result) if inspect.iscoroutine(result := self()) else finished(result)

    @LazyProperty
    def _names(self) -> tuple[str, ...]:
        """The function's own parameters if ours are among them, since an upgrade may have moved them."""
        names: list[str] = []
        with suppress(TypeError, ValueError):  # it may have no signature
            for each in _signature_of(self.function).parameters.values() if self.args else ():
                rest = [name for name in self.parameters if name not in names]
                names += rest if each.kind is each.VAR_POSITIONAL else [each.name]
        return tuple(names) if set(names) >= set(self.parameters) else self.parameters


# Returns what is to make the call instead, or None to leave the call alone.
Step = Callable[[Invocation, Host], Callable[[], Any] | None]


@dataclass(eq=False)
class Hook:
    """A step to take in place of the function at `path`, such as `Class.method`, in a module."""

    module: str
    path: str
    step: Step
    parameters: tuple[str, ...] = ()
    _host: Host | None = field(default=None, init=False)  # while it is installed

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def is_in(self, owner: object, host: Host) -> bool:
        """Whether the class or module has the function. If not, that is logged and counted."""
        if not (is_there := callable(getattr(owner, self.name, None))):
            library = self.module.partition("._")[0]
            host.pipeline.warnings.counted("hooking", _MISSING.format(library=library, path=self.path))
        return is_there

    def method(self, kind: type, host: Host, below: Callable[..., Any] | None = None) -> Any:
        """A hooked method for a subclass or an instance. It ends in `below`, or else in the class's own."""

        def hooked(_: object, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            instance, args = (args[0], args[1:]) if instance is None else (instance, args)
            # Looked up at each call, since instrumentation may come and go.
            function = below or inspect.getattr_static(kind, self.name).__get__(instance, kind)
            return self._run(Invocation(function, args, kwargs, self.parameters, instance), host)

        method: Any = FunctionWrapper(inspect.getattr_static(kind, self.name), hooked)
        method._self_below = below
        return method

    def put_on(self, instance: object, host: Host) -> None:
        """Hook one object. Another library's wrapper stays below us, and so reports what was really sent."""
        if self.is_in(kind := instance.__class__, host):
            below = vars(instance).get(self.name)
            setattr(instance, self.name, MethodType(self.method(kind, host, below), instance))

    def view_of(self, instance: Any, host: Host) -> Any:
        """A view of an object, with this hook. None if the method is missing."""
        if not self.is_in(kind := type(instance), host):
            return None
        method = self.method(kind, host, vars(instance).get(self.name))
        return with_attributes(instance, **{self.name: MethodType(method, instance)})

    def install(self, host: Host) -> bool:
        """Hook the function for the whole process. False if it is missing."""
        if not self.is_in(owner := self._owner(), host):
            return False
        self._host, current = host, inspect.getattr_static(owner, self.name)
        if not self._is_ours(inspect.unwrap(current, stop=self._is_ours)):
            setattr(owner, self.name, FunctionWrapper(current, self._installed))
        return True

    def uninstall(self) -> None:
        if self._host and self._is_ours(ours := inspect.getattr_static(self._owner(), self.name, None)):
            setattr(self._owner(), self.name, ours.__wrapped__)
        self._host = None  # enough by itself if another library has wrapped us since

    def _is_ours(self, function: object) -> bool:
        return isinstance(function, FunctionWrapper) and function._self_wrapper == self._installed

    def _owner(self) -> object:
        with suppress(ImportError, AttributeError):
            return reduce(getattr, self.path.split(".")[:-1], importlib.import_module(self.module))
        return None

    def _installed(self, function: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        invocation = Invocation(function, args, kwargs, self.parameters, instance)
        return self._run(invocation, self._host) if self._host else invocation()

    def _run(self, invocation: Invocation, host: Host) -> Any:
        try:
            instead = self.step(invocation, host)
        except Exception as error:
            host.pipeline.warnings.failure("reading a request", error)
            instead = None
        return (instead or invocation)()


def is_hooked(method: object) -> bool:
    """Whether `Hook.put_on` made this method."""
    return type(method) is MethodType and hasattr(method, "_self_below")


def without_hook(method: Any) -> Any:
    """What another library has set on an instance as this method, if anything."""
    return method._self_below if is_hooked(method) else method


_signatures: WeakKeyDictionary[FunctionType, inspect.Signature] = WeakKeyDictionary()


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A function's signature. A method's is remembered, since every call needs it and it is slow to find."""
    if type(function) is not MethodType or type(unbound := function.__func__) is not FunctionType:
        return inspect.signature(function)
    if (signature := _signatures.get(unbound)) is None:
        signature = _signatures[unbound] = inspect.signature(function)
    return signature
