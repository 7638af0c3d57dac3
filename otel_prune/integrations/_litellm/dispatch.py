"""Stepping in where LiteLLM dispatches a call, and choosing who evaluates it.

LiteLLM's own callback hooks miss synchronous calls and cannot send a refused request again. Replacing its
functions would miss a worker, or a Router, that took hold of them earlier. Every call passes its dispatcher.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from otel_prune.calls.ownership import claimant
from otel_prune.calls.pipeline import Host
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.formats.content import parts
from otel_prune.integrations._litellm.call import LiteLLMCall
from otel_prune.integrations._litellm.request import APIS, ApiRequest

# A framework sets this to leave a call to be evaluated here, where more can be seen and set.
framework_host: ContextVar[Host | None] = ContextVar("otel_prune.litellm_framework", default=None)
zero_code_host: Host | None = None  # it gives way to a callback or an attached client


class HostBearer:
    """What marks our callback among LiteLLM's."""

    _host: Host


def install(host: Host) -> bool:
    """Hook LiteLLM for the process. A call that nobody has asked us to prune goes straight through."""
    return all([hook.install(host) for hook in _HOOKS])  # noqa: C419


def _prune(is_async: bool, dispatch: Invocation, _: Host) -> Callable[[], Any] | None:
    args, kwargs = dispatch.given["args"], dispatch.given["kwargs"]
    host = _host_for(kwargs)
    if host is None or host.is_off or (api := APIS.get(dispatch.instance.route.value)) is None:
        return None

    def send(*args: Any, **kwargs: Any) -> Any:
        return dispatch.with_arguments(args=args, kwargs=kwargs)()

    request = ApiRequest(api, Invocation(send, tuple(args), kwargs, api.positional))
    if request.is_passed_on or (host is zero_code_host and request.goes_through_attached_client):
        return None
    if outer := claimant():
        return outer.translated(request, is_async=is_async) if isinstance(outer, LiteLLMCall) else None
    call = LiteLLMCall(host, request)
    return call.asend if is_async else call.send


def _host_for(kwargs: Mapping[str, Any]) -> Host | None:
    import litellm

    callbacks = (*parts(kwargs.get("callbacks")), *parts(litellm.callbacks))
    given = (callback._host for callback in callbacks if isinstance(callback, HostBearer))
    return framework_host.get() or next(given, zero_code_host)


_HOOKS = [
    Hook("litellm.rust_bridge.dispatch", path, partial(_prune, is_async), ("args", "kwargs"))
    for path, is_async in (("PublicDispatch.run", False), ("PublicDispatch.arun", True))
]
