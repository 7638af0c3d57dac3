"""An attached copy of a LangChain chat model. LangChain is imported only once there is one to attach."""

import copy
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from otel_prune.calls.ownership import claimant
from otel_prune.calls.pipeline import Host, Pipeline
from otel_prune.clients.contexts import keep_names, under_current_names
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.clients.model_facts import is_a
from otel_prune.clients.proxies import as_instance_of


def recognises(client: object) -> bool:
    """True for any runnable, so that `attach` can say what to do about one that is no chat model."""
    return is_a(client, "Runnable", "langchain_core.")


def attach(model: Any, host: Host) -> Any:
    changed: dict[str, Any] = {}
    if is_a(model, "RunnableBindingBase"):
        changed = {"bound": attach(model.bound, host)}
    elif is_a(model, "RunnableWithFallbacks"):
        first, *others = (attach(each, host) for each in model.runnables)
        changed = {"runnable": first, "fallbacks": others}
    elif is_a(model, "RunnableConfigurableFields"):
        changed = {"default": attach(model.default, host)}
    elif not is_a(model, "BaseChatModel"):
        raise TypeError(
            f"attach takes a LangChain chat model, and a {type(model).__name__} is not one. Attach each "
            "model first and build on the copies, or give the agent a PruneMiddleware."
        )
    return _hooked(host, model.model_copy(update=changed))


def _hooked(host: Host, runnable: Any) -> Any:
    return as_instance_of(_hooked_class(_plain_class(runnable), host.pipeline, host.agent), runnable)


def _plain_class(runnable: Any) -> Any:
    return getattr(runnable.__class__, "_prune_plain_class", runnable.__class__)


@lru_cache(maxsize=256)
def _hooked_class(plain: type, pipeline: Pipeline, agent: str | None) -> type:
    """A subclass with our hooks, since `configurable_fields` builds new models from the class alone."""
    host, is_model = Host(pipeline, agent), any(base.__name__ == "BaseChatModel" for base in plain.__mro__)
    hooked: Any = type(plain.__name__, (plain,), {"__module__": plain.__module__, "__reduce_ex__": _as_plain})
    hooked._prune_plain_class = plain
    hooks = [hook for hook in _NAMING_HOOKS if hasattr(plain, hook.name)]
    hooks += [hook for hook in _MODEL_HOOKS if is_model and hook.is_in(plain, host)]
    for hook in hooks:
        setattr(hooked, hook.name, hook.method(plain, host))
    return hooked  # type: ignore[no-any-return]


def _as_plain(runnable: Any, protocol: int) -> Any:
    """Pickle the model without its Pruner, which stays in its process."""
    return copy.copy, (as_instance_of(_plain_class(runnable), runnable),)


def _prune(name: str, invocation: Invocation, host: Host) -> Callable[[], Any] | None:
    from otel_prune.clients.langchain_call import LangChainCall

    if claimant():  # one of these methods calls another
        return None
    call = LangChainCall(host, invocation, name)
    if name.endswith("stream"):
        return lambda: under_current_names(call.aevents() if "astream" in name else call.events())
    return call.asend if name.lstrip("_").startswith("a") else call.send


def _hook_result(invocation: Invocation, host: Host) -> Callable[[], Any]:
    return invocation.then(lambda built: _hooked(host, built) if is_a(built, "Serializable") else built, host)


# Bindings, structured output and batches all end in the four public methods. `generate` and version 3 of
# `stream_events` go straight to the private ones.
_MODEL_HOOKS = [
    Hook("langchain_core", f"BaseChatModel.{name}", partial(_prune, name), parameters)
    for parameters, names in {
        ("input", "config"): ("invoke", "ainvoke", "stream", "astream"),
        ("messages", "stop", "run_manager"): (
            "_generate_with_cache",
            "_agenerate_with_cache",
            "_stream",
            "_astream",
        ),
    }.items()
    for name in names
]
# A runnable that is built on the model reaches it only when its stream is read, so it too keeps the name.
_BUILDERS = (
    "bind bind_tools with_structured_output with_config with_retry with_fallbacks configurable_fields __or__"
)
_NAMING_HOOKS = [
    *(Hook("langchain_core", name, keep_names) for name in ("stream", "astream", "astream_events")),
    *(Hook("langchain_core", name, _hook_result) for name in _BUILDERS.split()),
]
