"""An attached copy of an `openai` or `anthropic` client."""

from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from otel_prune.calls.pipeline import Host
from otel_prune.clients import background
from otel_prune.clients.anthropic import ANTHROPIC
from otel_prune.clients.dialect import Dialect
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.clients.openai import OPENAI
from otel_prune.clients.sdk_call import SdkCall
from otel_prune.clients.wrappers import carry_wrappers


def request_hooks(step: Callable[[Dialect, bool, Invocation, Host], Any]) -> dict[tuple[str, bool], Hook]:
    """A hook on `request` for each package and each kind of client: async or not."""
    return {
        (dialect.package, is_async): Hook(
            f"{dialect.package}._base_client",
            "AsyncAPIClient.request" if is_async else "SyncAPIClient.request",
            partial(step, dialect, is_async),
            ("cast_to", "options"),
        )
        for dialect in (OPENAI, ANTHROPIC)
        for is_async in (False, True)
    }


def _prune(dialect: Dialect, is_async: bool, invocation: Invocation, host: Host) -> Callable[[], Any] | None:
    if (call := SdkCall.of(invocation, host, dialect)) is None:
        return background.retrieval(invocation, host)
    return call.asend if is_async else call.send


def _attach_copy(invocation: Invocation, host: Host) -> Callable[[], Any]:
    return invocation.then(partial(_hooked, host=host), host)


HOOKS = request_hooks(_prune)
_COPY_HOOKS = [Hook("the SDK", name, _attach_copy) for name in ("copy", "with_options")]


def _request_hook(client: object) -> Hook | None:
    """The SDK is known by what its clients have in public, so that an upgrade cannot hide it."""
    kind = client.__class__
    is_async = iscoroutinefunction(getattr(kind, "close", None))
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__ if "with_options" in vars(base))
    return next(filter(None, (HOOKS.get((package, is_async)) for package in packages)), None)


def recognises(client: object) -> bool:
    return _request_hook(client) is not None


def attach(client: Any, host: Host) -> Any:
    try:
        copy = client.__class__.copy(client)
    except TypeError:  # a subclass whose constructor the SDK's `copy` cannot call
        copy = _shallow_copy(client)
    return _hooked(_with_wrappers(client, copy, client, host), host)


def _hooked(client: Any, host: Host) -> Any:
    # The hooks go on the instance: the anthropic SDK treats a subclass's credentials differently.
    for hook in filter(None, (_request_hook(client), *_COPY_HOOKS)):
        hook.put_on(client, host)

    def copied() -> Any:
        return _hooked(_with_wrappers(client, _shallow_copy(client), client, host), host)

    # `copy.copy` asks this how to copy. Its own way would leave the hooks bound to the original.
    client.__reduce_ex__ = lambda protocol: (copied, ())
    return client


def _with_wrappers(source: Any, copy: Any, client: object, host: Host) -> Any:
    """The copy of a client or of one of its resources, with the wrappers of the source and of its parts."""
    carry_wrappers(source, copy, host)
    for name, resource in _resources(source, client).items():
        _with_wrappers(resource, getattr(copy, name), client, host)
    return copy


def _shallow_copy(client: Any) -> Any:
    copy = object.__new__(client.__class__)
    vars(copy).update(vars(client))
    vars(copy).update({name: type(value)(copy) for name, value in _resources(client, client).items()})
    return copy


def _resources(owner: object, client: object) -> dict[str, Any]:
    """The parts of a client, such as `chat`, that have been used so far."""
    values = list(vars(owner).items())
    return {name: value for name, value in values if getattr(value, "_client", None) is client}
