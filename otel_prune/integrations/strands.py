"""Strands Agents: `Agent(plugins=[PrunePlugin(pruner)])`."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakSet

from otel_prune._pruner import Pruner, host_of
from otel_prune.base.extras import require
from otel_prune.calls.call import Report
from otel_prune.calls.pipeline import Host
from otel_prune.clients.contexts import asteps_with
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.clients.model_call import Description, ModelCall
from otel_prune.clients.model_facts import holds_models, is_a, with_settings
from otel_prune.clients.proxies import with_attributes
from otel_prune.core.plan import Changes
from otel_prune.formats.content import fields
from otel_prune.formats.converse import CONVERSE, rejected_calls
from otel_prune.integrations._litellm import dispatch
from otel_prune.integrations._model_clients import CallHost, attached_for_call, can_attach, module_of
from otel_prune.providers.names import standard_provider
from otel_prune.records.request import CallInfo

# ruff: noqa: E402
require("strands", "strands")

from strands.hooks import AfterToolCallEvent, BeforeModelCallEvent
from strands.middleware import ExecuteToolStage, InvokeModelStage, ModelStopReason
from strands.models import Model
from strands.plugins import Plugin

__all__ = ["PrunePlugin"]

_Events = AsyncGenerator[Any, None]
_Next = Callable[[Any], _Events]

_WITH_ONE_CLIENT = ("strands.models.bedrock", "strands.models.anthropic")
_WITH_A_CLIENT_A_CALL = ("strands.models.openai", "strands.models.openai_responses")
_UNNAMED_SESSION = "default-session"  # of every session manager that was given no id

_with_own_plugin: WeakSet[Any] = WeakSet()
# The coverage of the agent whose tool is running. An agent that is called within it is a sub-agent.
_parent: ContextVar["_Coverage | None"] = ContextVar("otel_prune.strands", default=None)


class PrunePlugin(Plugin):  # type: ignore[misc]
    """Prunes the model calls of an agent, and of the agents that its tools run. No history is changed.

    Args:
        pruner: Decides and reports.
        agent: The name in telemetry; by default each agent's own.
    """

    name = "otel_prune"

    def __init__(self, pruner: Pruner, *, agent: str | None = None) -> None:
        self._host = host_of(pruner, agent)
        super().__init__()

    def init_agent(self, agent: Any) -> None:
        _with_own_plugin.add(agent)
        if self._host.is_off:
            return
        coverage = _Coverage(self._host)
        agent.add_hook(coverage.before_model_call, BeforeModelCallEvent)
        agent.add_hook(coverage.after_tool_call, AfterToolCallEvent)
        agent.add_middleware(ExecuteToolStage, coverage.execute_tool)
        _SUB_AGENTS_HOOK.install(self._host)


@dataclass
class _Coverage:
    """One agent's part of a plugin, which several may share."""

    host: Host
    inherited_session: str | None = None
    cancelled: set[str] = field(default_factory=set)
    is_installed: bool = False

    def before_model_call(self, event: Any) -> None:
        # Added last, so that other middleware sees whole results, and has chosen the model.
        if not self.is_installed:
            self.is_installed = True
            event.agent.add_middleware(InvokeModelStage, self.invoke_model)

    def after_tool_call(self, event: Any) -> None:
        # A hook's `cancel_tool` is how a person rejects a call, and it leaves no mark on the result.
        if event.cancel_message:
            self.cancelled.add(str(fields(event.tool_use).get("toolUseId")))

    def invoke_model(self, context: Any, next_fn: _Next) -> _Events:
        host = self.host
        try:
            names = CallInfo(agent=context.agent.name, conversation_id=self.session_of(context.agent))
            rejected = self.cancelled | rejected_calls(context.messages)
            host = CallHost.of(host, names._replace(is_rejected=rejected.__contains__))
            if (model := _with_attached_client(context.model, host)) is not None:
                return next_fn(context.replace(model=model))
            if is_a(context.model, "LiteLLMModel", "strands") and dispatch.install(host):
                return asteps_with(dispatch.framework_host, host, next_fn(context))
        except Exception as error:
            host.pipeline.warnings.failure("reading a model", error)
        return StrandsCall(host, Invocation(next_fn, (context,), {})).aevents()

    def invoke_sub_agents_model(self, context: Any, next_fn: _Next) -> _Events:
        return next_fn(context) if context.agent in _with_own_plugin else self.invoke_model(context, next_fn)

    def execute_tool(self, context: Any, next_fn: _Next) -> _Events:
        inherited = _Coverage(self.host, self.session_of(context.agent))
        return asteps_with(_parent, inherited, next_fn(context))

    def session_of(self, agent: Any) -> str | None:
        """The session's name, but not the id that Strands makes up without a session manager."""
        saved_as = getattr(getattr(agent, "_session_manager", None), "session_id", None)
        if saved_as and saved_as != _UNNAMED_SESSION:
            return str(saved_as)
        given = fields(getattr(agent, "trace_attributes", None)).get("session.id")
        parent = _parent.get()
        return given or self.inherited_session or (parent.inherited_session if parent else None)


def _cover_sub_agent(invocation: Invocation, _: Host) -> Callable[[], Any] | None:
    """A sub-agent inherits no plugin, and may be built inside a tool, so no public seam reaches it."""
    stage, terminal = invocation.given["stage"], invocation.given["terminal"]
    if (parent := _parent.get()) is None or stage is not InvokeModelStage:
        return None
    return invocation.with_arguments(terminal=partial(parent.invoke_sub_agents_model, next_fn=terminal))


_SUB_AGENTS_HOOK = Hook(
    "strands.middleware._registry", "MiddlewareRegistry.compose", _cover_sub_agent, ("stage", "terminal")
)


def _with_attached_client(model: Any, host: Host) -> Any | None:
    """A view of the model that prunes at its client, if we know how it uses one."""
    module, held = module_of(model, "stream"), fields(model)
    if module in _WITH_ONE_CLIENT and can_attach(model.client):
        return with_attributes(model, client=attached_for_call(model.client, host))
    given = held.get("_custom_client")
    if module not in _WITH_A_CLIENT_A_CALL or (given is not None and not can_attach(given)):
        return None

    @asynccontextmanager
    async def attaching(manager: Any) -> AsyncIterator[Any]:
        async with manager as client:
            try:
                client = attached_for_call(client, host)
            except Exception as error:
                host.pipeline.warnings.failure("reading a model", error)
            yield client

    hook = Hook("strands", "OpenAIModel._get_client", lambda made, _: made.then(attaching, host))
    return hook.view_of(model, host)


class StrandsCall(ModelCall):
    """A call of any other model, evaluated in Strands' own message form."""

    def describe(self) -> Description | None:
        model = (context := self.invocation.args[0]).model
        if holds_models(model, Model):
            return None
        config, client = fields(model.get_config()), getattr(model, "client", None)
        call = CallInfo(
            config.get("model_id"),
            _provider(model, client),
            system=context.system_prompt,
            tools=context.tool_specs,
            form=CONVERSE,
            unprunable="server_side_history" if model.stateful else None,
            base_url=_base_url(model, client),
            runs_tools=bool(config.get("gemini_tools")),
        )
        return Description(context.messages, with_settings(call, fields(config.get("params"))))

    def edited(self, changes: Changes) -> Invocation:
        return replace(self.invocation, args=(self.invocation.args[0].replace(messages=changes.messages),))

    def read_event(self, event: Any, report: Report) -> None:
        if isinstance(event, ModelStopReason):
            report.stop_reason, _, usage, _ = event["stop"]
            report.usage, report.is_final = usage, True
            if report.stop_reason == "cancelled" and not usage["totalTokens"] and self.call:
                self.call.close()  # no provider served it

    def is_preamble(self, event: Any) -> bool:
        return "messageStart" in fields(event.get("event"))


def _provider(model: object, client: object) -> str | None:
    """Strands keeps each provider's model in a module of that name."""
    held = fields(model)
    if getattr(held.get("_custom_client"), "vertexai", False) or fields(held.get("client_args")).get(
        "vertexai"
    ):
        return "gcp.vertex_ai"
    modules = (base.__module__.rpartition(".") for base in type(model).__mro__)
    name = next((name for package, _, name in modules if package == "strands.models"), "model")
    return None if name == "model" else standard_provider(name, client)


def _base_url(model: object, client: object) -> str | None:
    held = fields(model)
    client = held.get("_custom_client") or client
    url = getattr(client, "base_url", None) or getattr(getattr(client, "meta", None), "endpoint_url", None)
    arguments = fields(held.get("client_args"))
    url = url or arguments.get("base_url") or arguments.get("api_base") or held.get("host")
    return str(url) if url else None
