"""Google ADK: `App(name=..., root_agent=agent, plugins=[PrunePlugin(pruner)])`."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from otel_prune._pruner import Pruner, host_of
from otel_prune.base.extras import require
from otel_prune.calls.call import Report
from otel_prune.calls.pipeline import Host
from otel_prune.clients.contexts import asteps_with
from otel_prune.clients.gemini import at_server, describe_request, with_one_attempt
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.clients.model_call import Description, ModelCall
from otel_prune.clients.model_facts import holds_models, is_a
from otel_prune.clients.proxies import Proxy
from otel_prune.core.plan import Changes
from otel_prune.integrations._litellm import dispatch
from otel_prune.integrations._model_clients import CallHost, attached_for_call, can_attach, module_of
from otel_prune.providers.usage import usage_report
from otel_prune.records.request import CallInfo

# ruff: noqa: E402
require("google.adk", "adk")

from google.adk.models.base_llm import BaseLlm
from google.adk.plugins.base_plugin import BasePlugin

__all__ = ["PrunePlugin"]

# By a model's module: the cached property that holds its client.
_CLIENT_PROPERTIES = {
    "google.adk.models.anthropic_llm": "_anthropic_client",
    "google.adk.integrations.openai._openai_llm": "_openai_client",
    "google.adk.integrations.openai._openai_responses_llm": "_openai_client",
}
_HOUR = 3600  # from this lifetime on, ADK asks for Claude's longer and dearer cache entries
_LIVE = "otel_prune: not pruning a live ADK session, whose history the server holds."


class PrunePlugin(BasePlugin):  # type: ignore[misc]
    """Prunes the model calls of every agent in an app. The session's events are never changed.

    Args:
        pruner: Decides and reports.
        agent: The name in telemetry; by default each agent's own.
    """

    def __init__(self, pruner: Pruner, *, agent: str | None = None) -> None:
        super().__init__("otel_prune")
        self._host = host_of(pruner, agent)
        # By invocation. An agent that runs as a tool gets a scratch session, and belongs to its caller's.
        self._sessions: WeakValueDictionary[str, Any] = WeakValueDictionary()
        if not self._host.is_off:
            _MODEL_LOOKUP_HOOK.install(self._host)

    def _host_for(self, context: Any) -> Host:
        callers = self._sessions.get(getattr(context, "_parent_invocation_id", None) or "")
        self._sessions[context.invocation_id] = session = callers or context.session
        return CallHost.of(self._host, CallInfo(agent=context.agent.name, conversation_id=session.id))


def _wrap_model(invocation: Invocation, _: Host) -> Callable[[], Any] | None:
    """A plugin's callbacks run before the agent's own, and can neither resend a call nor see a fallback."""
    context = invocation.given["invocation_context"]
    ours = next((each for each in context.plugin_manager.plugins if isinstance(each, PrunePlugin)), None)
    if ours is None or ours._host.is_off:
        return None
    return invocation.then(partial(_pruning, ours._host_for(context)), ours._host)


_MODEL_LOOKUP_HOOK = Hook(
    "google.adk.flows.llm_flows.base_llm_flow", "BaseLlmFlow._get_llm", _wrap_model, ("invocation_context",)
)


def _pruning(host: Host, model: Any) -> Any:
    if not is_a(model, "FallbackModel"):
        return _PruningLlm(model, host=host)
    return _FALLBACK_HOOK.view_of(model, host) or model  # each of its models is judged by its own name


_FALLBACK_HOOK = Hook(
    "google.adk", "FallbackModel._delegate", lambda made, host: made.then(partial(_pruning, host), host)
)


async def _with_attached_client(model: Any, host: Host) -> Any | None:
    """A copy of the model that prunes at its client, if we know how it uses one."""
    try:
        name = _CLIENT_PROPERTIES.get(module_of(model, "generate_content_async") or "")
        if name and can_attach(client := await _client_of(model, name)):
            return model.model_copy(update={name: attached_for_call(client, host)})
    except Exception as error:
        host.pipeline.warnings.failure("reading a model", error)
    return None


async def _client_of(model: Any, name: str) -> Any:
    with suppress(Exception):  # for want of credentials, say, which the call will report itself
        # Finding Anthropic's credentials may block, so ADK does it in a thread.
        return await model._get_anthropic_client() if name == "_anthropic_client" else getattr(model, name)
    return None


class _PruningLlm(Proxy):
    def connect(self, *args: Any, **kwargs: Any) -> Any:
        self._self_host.pipeline.warnings.once("adk live", _LIVE)
        return self.__wrapped__.connect(*args, **kwargs)

    async def generate_content_async(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        host, model = self._self_host, self.__wrapped__
        if (attached := await _with_attached_client(model, host)) is not None:
            responses = attached.generate_content_async(*args, **kwargs)
        elif is_a(model, "LiteLlm", "google.adk") and dispatch.install(host):
            responses = asteps_with(
                dispatch.framework_host, host, model.generate_content_async(*args, **kwargs)
            )
        else:
            invocation = Invocation(model.generate_content_async, args, kwargs, ("llm_request",), model)
            responses = AdkCall(host, invocation).aevents()
        async with aclosing(responses):
            async for response in responses:
                yield response


class AdkCall(ModelCall):
    """A call of any other model, evaluated in ADK's own message form."""

    def describe(self) -> Description | None:
        model, request = self.invocation.instance, self.invocation.given["llm_request"]
        if holds_models(model, BaseLlm):
            return None
        call = describe_request(request.model or model.model, request.config)
        if is_a(model, "Gemini"):
            call = _at_gemini(call, model, request)
        elif is_a(model, "AnthropicLlm"):
            call = call._replace(provider="gcp.vertex_ai" if is_a(model, "Claude") else "anthropic")
        if request.previous_interaction_id:
            call = call._replace(unprunable="server_side_history")
        return Description(list(request.contents), call)  # a model may add to the request's own list

    def edited(self, changes: Changes) -> Invocation:
        return _with_request(self.invocation, contents=changes.messages)

    def without_retries(self, invocation: Invocation) -> Invocation:
        return _with_request(invocation, config=with_one_attempt(invocation.given["llm_request"].config))

    def read_event(self, event: Any, report: Report) -> None:
        if not (usage := event.usage_metadata) or not usage.prompt_token_count:
            return
        output = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
        read, written = usage.cached_content_token_count or 0, event.cache_creation_token_count
        cache = self.invocation.given["llm_request"].cache_config
        long_written = written if cache and cache.ttl_seconds >= _HOUR else 0
        figures = usage_report(usage.prompt_token_count, output, read, written, long_written)
        report.usage = usage if is_a(self.invocation.instance, "Gemini") else figures
        # ADK runs the tools, and any agent that is transferred to, before it asks for another response.
        report.model, report.is_final = event.model_version, not event.partial


def _with_request(invocation: Invocation, **changed: object) -> Invocation:
    return invocation.with_arguments(llm_request=invocation.given["llm_request"].model_copy(update=changed))


def _at_gemini(call: CallInfo, model: Any, request: Any) -> CallInfo:
    with suppress(ValueError):  # no credentials, which the call will report itself
        call = at_server(call, model.api_client.models)
    # ADK moves the history into a cache of Gemini's, whose cost no response reports.
    is_cached = request.cache_config and not model.use_interactions_api
    return call._replace(unprunable="server_side_history") if is_cached else call
