"""One call of a LangChain chat model, from the middleware or from an attached model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import convert_to_messages
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable

from otel_prune.calls.call import Report
from otel_prune.calls.pipeline import Host
from otel_prune.clients import langchain_claude
from otel_prune.clients.hooks import Invocation
from otel_prune.clients.model_call import Description, ModelCall
from otel_prune.clients.model_facts import holds_models, is_a, markers_in, takes_breakpoints, with_settings
from otel_prune.clients.overhearing import start_overhearing
from otel_prune.core.plan import Changes
from otel_prune.formats.content import fields, parts
from otel_prune.formats.langchain import LANGCHAIN
from otel_prune.providers.names import standard_provider
from otel_prune.providers.usage import HOSTED_TOOL_RAN, is_hosted_tool_run
from otel_prune.records.request import CallInfo

_MODEL_SETTINGS = (
    "betas",
    "context_management",
    "default_headers",
    "extra_body",
    "mcp_servers",
    "prompt_cache_options",
    "use_previous_response_id",
)
_CLIENT_FIELDS = ("root_client", "root_async_client", "_client", "_async_client")
_URL_FIELDS = ("anthropic_api_url", "openai_api_base", "base_url", "api_base", "endpoint_url")


class LangChainCall(ModelCall):
    """A call of the method of this name, on a chat model under any bindings."""

    def __init__(self, host: Host, invocation: Invocation, method: str) -> None:
        super().__init__(host, invocation)
        self._method, self._history_name = method, invocation.parameters[0]
        self._model: Any = None
        self._settings: dict[str, Any] = {}

    def describe(self) -> Description | None:
        given = self.invocation.given
        model, bound_settings = _chat_model(self.invocation.instance, config := self._config)
        if not isinstance(model, BaseChatModel) or holds_models(model, BaseChatModel):
            return None
        own = fields(model)
        settings = {name: own.get(name) for name in _MODEL_SETTINGS}
        settings |= {**fields(own.get("model_kwargs")), **bound_settings, **given}
        self._model, self._settings, names = model, settings, model._get_ls_params()
        call = CallInfo(
            settings.get("model") or names.get("ls_model_name") or own.get("model_id"),
            standard_provider(names.get("ls_provider"), model),
            config.get("metadata", {}).get("lc_agent_name"),
            config.get("configurable", {}).get("thread_id"),
            tools=settings.get("tools"),
            form=LANGCHAIN,
            base_url=_base_url(own),
        )
        may_need_usage = False
        if is_a(model, "ChatAnthropic"):
            start_overhearing("anthropic", self.host)
            call = langchain_claude.described(call, model, settings, self.host)
        elif is_a(model, "BaseChatOpenAI"):
            call = call._replace(markers=markers_in(settings) if takes_breakpoints(call.model) else None)
            is_ours_to_ask = own.get("stream_usage") is None and "stream_usage" not in settings
            if start_overhearing("openai", self.host) and is_ours_to_ask:
                may_need_usage, self.has_silent_stream = True, False  # until its client finds one
        messages = _messages_in(given[self._history_name])
        return Description(messages, with_settings(call, settings), may_need_usage)

    def edited(self, changes: Changes) -> Invocation:
        invocation = self.invocation
        if changes.betas:
            invocation = invocation.with_arguments(
                **langchain_claude.edit_settings(self._model, self._settings, changes)
            )
        if changes.messages is None:
            return invocation
        if marking := langchain_claude.marking_model(self._model, changes.messages, self.host):
            runnable = _with_model(invocation.instance, self._config, marking)
            invocation = replace(invocation, function=getattr(runnable, self._method))
        return invocation.with_arguments(**{self._history_name: changes.messages})

    def overhears(self, client: object) -> bool:
        """Only the model's own, since a callback may make a call too."""
        own = fields(self._model)
        parents = [getattr(own.get(name), "_client", None) for name in ("client", "async_client")]
        return any(client is each for each in (*map(own.get, _CLIENT_FIELDS), *parents))

    def report_of(self, response: Any) -> Report | None:
        self.read_event(response, report := Report())
        return report

    def read_event(self, event: Any, report: Report) -> None:
        message = _message_in(event)
        if fields(message.usage_metadata).get("total_cost") == 0 and self.call:
            self.call.close()  # that is how LangChain marks an answer from its own cache
        elif message.usage_metadata:  # a chunk holds what it adds
            report.usage = add_usage(report.usage, message.usage_metadata)  # type: ignore[arg-type]
        if any(map(is_hosted_tool_run, parts(message.content))):
            report.usage = {**fields(report.usage), HOSTED_TOOL_RAN: True}
        get = message.response_metadata.get
        report.context_management = get("context_management") or report.context_management
        report.model = get("model_name") or report.model
        report.service_tier = get("service_tier") or report.service_tier

    def is_preamble(self, event: Any) -> bool:
        message = _message_in(event)
        return not (message.content or message.usage_metadata or getattr(message, "tool_call_chunks", None))

    @property
    def _config(self) -> RunnableConfig:
        return ensure_config(self.invocation.given.get("config"))


def _messages_in(input: Any) -> object:
    """None for an input that the model will refuse."""
    if isinstance(input, PromptValue):
        return input.to_messages()
    try:
        return (
            convert_to_messages([input] if isinstance(input, str) else input)
            if isinstance(input, Sequence)
            else None
        )
    except (ValueError, KeyError, NotImplementedError):
        return None


def _message_in(response: Any) -> Any:
    """A model's private methods wrap the message in a generation, and that in a result."""
    if isinstance(response, ChatResult):
        response = response.generations[0]
    return response.message if isinstance(response, ChatGeneration) else response


def _chosen(runnable: Any, config: RunnableConfig) -> Any:
    """What a model that is configurable at run time turns into under this config."""
    if isinstance(runnable, DynamicRunnable):
        return runnable.prepare(config)[0]
    return runnable._model(config) if is_a(runnable, "_ConfigurableModel") else runnable


def _chat_model(runnable: Any, config: RunnableConfig) -> tuple[object, dict[str, Any]]:
    """The model under all bindings, and the settings that they add."""
    settings: dict[str, Any] = {}
    while isinstance(runnable := _chosen(runnable, config), RunnableBindingBase):
        settings = {**runnable.kwargs, **settings}
        runnable, config = runnable.bound, merge_configs(runnable.config, config)
    return runnable, settings


def _with_model(runnable: Any, config: RunnableConfig, model: object) -> Any:
    """A copy of the bindings, around another model."""
    if not isinstance(runnable := _chosen(runnable, config), RunnableBindingBase):
        return model
    bound = _with_model(runnable.bound, merge_configs(runnable.config, config), model)
    return runnable.model_copy(update={"bound": bound})


def _base_url(own: Mapping[str, Any]) -> str | None:
    """The server's address: that of a client that the user gave, else the model's own setting."""
    urls = (
        *(getattr(own.get(name), "base_url", None) for name in _CLIENT_FIELDS),
        *map(own.get, _URL_FIELDS),
    )
    return next((str(url) for url in urls if url), None)
