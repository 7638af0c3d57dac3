"""The OpenAI Agents SDK: `PruneRunner(pruner)` in place of `Runner`.

The SDK's input filter and hooks are told neither which model serves a call nor that it was refused, and
its guardrails and compacting sessions read what a filter returns. So we leave both to the user, and step in
where the run loop looks up each call's model.
"""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple, ParamSpec, TypeVar

from otel_prune._pruner import Pruner, host_of
from otel_prune.base.extras import require
from otel_prune.calls.call import Report
from otel_prune.calls.pipeline import Host
from otel_prune.clients.contexts import asteps_with, setting
from otel_prune.clients.dialect import is_preamble
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.clients.model_call import Description, ModelCall
from otel_prune.clients.model_facts import holds_models, is_a, markers_in, takes_breakpoints, with_settings
from otel_prune.clients.openai import OPENAI
from otel_prune.clients.overhearing import start_overhearing
from otel_prune.clients.proxies import Proxy
from otel_prune.core.plan import Changes
from otel_prune.formats.content import fields, parts
from otel_prune.integrations._agents_items import AgentItems
from otel_prune.integrations._litellm import dispatch
from otel_prune.integrations._model_clients import CallHost
from otel_prune.providers.names import standard_provider
from otel_prune.providers.usage import usage_in
from otel_prune.records.request import CallInfo

# ruff: noqa: E402
require("agents", "openai-agents")

from agents import Model, ModelProvider, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner

__all__ = ["PruneRunner"]

P = ParamSpec("P")
T = TypeVar("T")

_MODEL_PARAMETERS = tuple(inspect.signature(Model.get_response).parameters)[1:]
_TOOL_PARTS = ("name", "description", "params_json_schema")
_RUN_PARAMETERS = tuple(inspect.signature(Runner.run_streamed).parameters)


class _AgentsRun(NamedTuple):
    host: Host
    session: Any
    context: Any = None  # the SDK's own, which holds the approvals and rejections


_current_run: ContextVar[_AgentsRun | None] = ContextVar("otel_prune.agents_run", default=None)


class PruneRunner:
    """`Runner`'s `run`, `run_sync` and `run_streamed`, pruning every agent that takes part in the run.

    Args:
        pruner: Decides and reports.
        agent: One name in telemetry for all of them; by default each agent's own.
    """

    def __init__(self, pruner: Pruner, *, agent: str | None = None) -> None:
        self._host = host_of(pruner, agent)
        self.run = self._around_coroutine(Runner.run)
        self.run_sync = self._around(Runner.run_sync)
        self.run_streamed = self._around(Runner.run_streamed)  # its task inherits the context
        if not self._host.is_off:
            for hook in _HOOKS:
                hook.install(self._host)

    def _around(self, run: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(run)
        def pruning(*args: P.args, **kwargs: P.kwargs) -> T:
            with self._running(args, kwargs):
                return run(*args, **kwargs)

        return pruning

    def _around_coroutine(
        self, run: Callable[P, Coroutine[Any, Any, T]]
    ) -> Callable[P, Coroutine[Any, Any, T]]:
        @functools.wraps(run)
        async def pruning(*args: P.args, **kwargs: P.kwargs) -> T:
            with self._running(args, kwargs):
                return await run(*args, **kwargs)

        return pruning

    def _running(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> AbstractContextManager[None]:
        session = kwargs.get("session", dict(zip(_RUN_PARAMETERS, args, strict=False)).get("session"))
        return setting(_current_run, _AgentsRun(self._host, session))


def _note_context(invocation: Invocation, _: Host) -> None:
    """Each model call comes after the input filter, in the same task."""
    if run := _current_run.get():
        _current_run.set(run._replace(context=invocation.given["context_wrapper"]))


def _wrap_model(invocation: Invocation, _: Host) -> Callable[[], Any] | None:
    if (run := _current_run.get()) is None or run.host.is_off:
        return None
    agent, run_config = invocation.given["agent"], invocation.given["run_config"]
    names = CallInfo(agent=agent.name, conversation_id=_session_id(run) or run_config.group_id)

    def pruning(model: Any) -> Any:
        uses_litellm = is_a(model, "LitellmModel") and dispatch.install(run.host)
        return (_LitellmModel if uses_litellm else _AgentModel)(model, host=run.host, names=names)

    return invocation.then(pruning, run.host)


# Outside a `PruneRunner`'s runs they leave the SDK alone.
_HOOKS = (
    Hook("agents.run_internal.run_loop", "get_model", _wrap_model, ("agent", "run_config")),
    Hook("agents.run_internal.run_loop", "maybe_filter_model_input", _note_context),
)


def _session_id(run: _AgentsRun) -> Any:
    with suppress(Exception):  # there may be no session, or one that the server has yet to name
        return run.session.session_id
    return None


class _AgentModel(Proxy):
    async def get_response(self, *args: Any, **kwargs: Any) -> Any:
        return await self._call("get_response", args, kwargs).asend()

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return self._call("stream_response", args, kwargs).aevents()

    def _call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "AgentsCall":
        model = self.__wrapped__
        invocation = Invocation(getattr(model, method), args, kwargs, _MODEL_PARAMETERS, model)
        return AgentsCall(self._self_host, invocation, self._self_names)


class _LitellmModel(_AgentModel):
    """Its calls are evaluated in LiteLLM. The SDK would drop our markers, and what the server has cleared."""

    async def get_response(self, *args: Any, **kwargs: Any) -> Any:
        call = self._call("get_response", args, kwargs)
        with setting(dispatch.framework_host, call.host_for_litellm()):
            return await call.invocation()

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        call = self._call("stream_response", args, kwargs)
        return asteps_with(dispatch.framework_host, call.host_for_litellm(), call.invocation())


class AgentsCall(ModelCall):
    def __init__(self, host: Host, invocation: Invocation, names: CallInfo) -> None:
        super().__init__(host, invocation)
        self._names = names
        self._context = run.context if (run := _current_run.get()) else None
        self._is_openai = isinstance(invocation.instance, (OpenAIChatCompletionsModel, OpenAIResponsesModel))

    def host_for_litellm(self) -> Host | None:
        """The host, with what the run knows of this call."""
        try:
            given = self.invocation.given
            items = AgentItems(parts(given["input"]), given["tools"], self._context)
            names = self._names._replace(is_rejected=items.may_be_rejected)
            return CallHost.of(self.host, with_settings(names, _server_history(given)))
        except Exception as error:
            self.host.pipeline.warnings.failure("reading a request", error)
            return None

    def describe(self) -> Description | None:
        model, given, is_openai = self.invocation.instance, self.invocation.given, self._is_openai
        if holds_models(model, Model, ModelProvider):
            return None
        settings, items = given["model_settings"], given["input"]
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        name, client = getattr(model, "model", None), getattr(model, "_client", None)
        # LiteLLM and any-llm name a model "provider/model".
        prefix = name.partition("/")[0] if isinstance(name, str) and "/" in name else None
        sent = {
            **_server_history(given),
            "prompt": given.get("prompt"),
            "prompt_cache_options": settings.prompt_cache_options,
            "context_management": settings.context_management,
            "extra_body": settings.extra_body,
            "extra_headers": settings.extra_headers,
            **{name: value for name, value in fields(settings.extra_args).items() if value},
        }
        base_url = getattr(client or model, "base_url", None)
        form = AgentItems(items, given["tools"], self._context)
        call = self._names._replace(
            model=name,
            provider=standard_provider("openai" if is_openai else prefix, client),
            conversation_id=given.get("conversation_id") or self._names.conversation_id,
            system=given["system_instructions"],
            tools=[[getattr(tool, part, None) for part in _TOOL_PARTS] for tool in given["tools"]]
            + [[each.tool_name, each.tool_description, each.input_json_schema] for each in given["handoffs"]],
            form=form,
            is_rejected=form.may_be_rejected,
            base_url=str(base_url) if base_url else None,
            markers=markers_in(sent) if is_openai and takes_breakpoints(name) else None,
        )
        call = with_settings(call, sent)
        is_silent = self.is_generator and settings.include_usage is None
        if is_openai:
            can_ask = start_overhearing("openai", self.host)
            is_silent &= can_ask and isinstance(model, OpenAIChatCompletionsModel)
        return Description(items, call, is_silent)

    def edited(self, changes: Changes) -> Invocation:
        changed: dict[str, Any] = {} if changes.messages is None else {"input": changes.messages}
        if self.asks_for_usage and not self._is_openai:  # those models' clients do the asking
            changed["model_settings"] = replace(self.invocation.given["model_settings"], include_usage=True)
        return self.invocation.with_arguments(**changed)

    def overhears(self, client: object) -> bool:
        return self._is_openai  # the SDK may use a copy of the model's client, and runs no callback here

    def report_of(self, response: Any) -> Report | None:
        return Report(usage_in(response))

    def record(self, report: Report) -> None:
        super().record(replace(report, is_zero_filled=not self._is_openai))

    read_event = staticmethod(OPENAI.read_event)  # type: ignore[assignment]
    is_preamble = staticmethod(is_preamble)


def _server_history(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "previous_response_id": given.get("previous_response_id"),
        "conversation": given.get("conversation_id"),
    }
