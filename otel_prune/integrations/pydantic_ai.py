"""pydantic-ai agents: `Agent(model, capabilities=[PruneCapability(pruner)])`."""

import copy
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Self
from uuid import UUID

from otel_prune._pruner import Pruner, host_of
from otel_prune.base.extras import require
from otel_prune.calls.call import Report
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.clients.model_call import Description, ModelCall
from otel_prune.clients.model_facts import holds_models, is_a, with_settings
from otel_prune.clients.overhearing import start_overhearing
from otel_prune.clients.proxies import with_attributes
from otel_prune.core.plan import Changes
from otel_prune.formats.content import fields
from otel_prune.formats.pydantic_ai import PYDANTIC_AI, PYDANTIC_AI_FOR_OPENAI, with_system_prompts
from otel_prune.integrations._model_clients import CallHost, attached_for_call, can_attach
from otel_prune.integrations._pydantic_results import AnthropicWithHistory
from otel_prune.providers.names import standard_provider
from otel_prune.providers.usage import HOSTED_TOOL_RAN, usage_report
from otel_prune.records.request import CallInfo

# ruff: noqa: E402
require("pydantic_ai", "pydantic-ai")

from pydantic_ai import ModelMessage, ModelResponse, ModelSettings, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from otel_prune.integrations._pydantic_markers import is_openai, planned_markers

__all__ = ["PruneCapability"]


class PruneCapability(AbstractCapability[Any]):
    """Prunes an agent's model requests. The run's message history is never changed.

    Args:
        pruner: Decides and reports.
        agent: The agent's name in telemetry; by default the agent's own.
    """

    def __init__(self, pruner: Pruner, *, agent: str | None = None) -> None:
        self._host = CallHost.of(host_of(pruner, agent), CallInfo())

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a Pruner cannot be written in an agent spec

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        named = copy.copy(self)
        try:
            agent = ctx.agent.name if ctx.agent else None
            names = CallInfo(agent=agent, conversation_id=_given_conversation_id(ctx))
            named._host = CallHost.of(self._host, names)
        except Exception as error:
            self._host.pipeline.warnings.failure("reading a run's names", error)
        return named

    def get_wrapper_model(self, model: Model) -> Model | None:
        return None if self._host.is_off else _PruningModel(model, self._host)


def _given_conversation_id(ctx: RunContext[Any]) -> str | None:
    """None for an id that pydantic-ai made up, as it does again whenever a history comes back without ids.

    It makes a UUIDv7, which sorts by time, just after the id of the first run that carries it.
    """
    if (made_at := _uuid7(ctx.conversation_id)) is None:
        return ctx.conversation_id
    runs = (message.run_id for message in ctx.messages if message.conversation_id == ctx.conversation_id)
    first_run_at = _uuid7(next(runs, ctx.run_id))
    return ctx.conversation_id if first_run_at and made_at < first_run_at else None


def _uuid7(text: str | None) -> UUID | None:
    try:
        parsed = UUID(str(text))
    except ValueError:
        return None
    return parsed if parsed.version == 7 else None


class _PruningModel(WrapperModel):
    def __init__(self, wrapped: Model, host: CallHost) -> None:
        super().__init__(wrapped)
        self._host = host

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        arguments = (messages, model_settings, model_request_parameters)
        if (delegate := self._delegate(messages)) is not None:
            return await delegate.request(*arguments)
        response: ModelResponse = await self._call(self.wrapped.request, arguments).asend()
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        arguments = (messages, model_settings, model_request_parameters)
        async with AsyncExitStack() as stack:

            async def open_stream(model: Any, *request: Any) -> Any:
                return await stack.enter_async_context(model.request_stream(*request, run_context))

            if (delegate := self._delegate(messages)) is not None:
                yield await open_stream(delegate, *arguments)
                return
            call = self._call(partial(open_stream, self.wrapped), arguments)
            stream = await call.asend()
            call.watch(stream)
            try:
                yield stream
            except Exception as error:
                if not call.failure:
                    await call.step(call.record, Report(failure=error))
                raise
        await call.afinish_stream(stream)

    def _call(self, send: Callable[..., Any], arguments: tuple[Any, ...]) -> "PydanticAICall":
        return PydanticAICall(self._host, Invocation(send, arguments, {}, ("messages",), self.wrapped))

    def _delegate(self, messages: list[ModelMessage]) -> Model | None:
        """A view of the wrapped model that prunes further down, if there is a better place for it."""
        model, host = self.wrapped, self._host
        try:
            if isinstance(model, _PruningModel):
                return model
            if isinstance(model, FallbackModel):
                return with_attributes(model, models=[_PruningModel(each, host) for each in model.models])
            if isinstance(model, WrapperModel):
                return with_attributes(model, wrapped=_PruningModel(model.wrapped, host))
            if is_a(model, "AnthropicModel") and can_attach(client := getattr(model, "client", None)):
                host = CallHost.of(host, host.names._replace(form=AnthropicWithHistory(messages)))
                return with_attributes(model, client=attached_for_call(client, host))
        except Exception as error:
            host.pipeline.warnings.failure("reading a model", error)
        return None


class PydanticAICall(ModelCall):
    """A request of any model but Anthropic's, evaluated in pydantic-ai's own message form."""

    _has_ended = False

    def describe(self) -> Description | None:
        model, (messages, settings, parameters) = self.invocation.instance, self.invocation.args
        if holds_models(model, Model):
            return None
        if is_a(getattr(model, "client", None), "AsyncOpenAI"):
            start_overhearing("openai", self.host)
        tools = (*parameters.function_tools, *parameters.output_tools)
        instructions = with_system_prompts(messages)
        call = CallInfo(
            model.model_name,
            standard_provider(model.system, getattr(model, "client", None)),
            system=[part.content for part in parameters.instruction_parts or ()],
            tools=[[tool.name, tool.description, tool.parameters_json_schema] for tool in tools],
            form=PYDANTIC_AI_FOR_OPENAI if is_openai(model) else PYDANTIC_AI,
            instructions=instructions,
            base_url=model.base_url,
            runs_tools=bool(parameters.native_tools),
            markers=planned_markers(model, settings, parameters, has_system_prompt=bool(instructions)),
        )
        return Description(messages, with_settings(call, {**fields(model.settings), **fields(settings)}))

    def edited(self, changes: Changes) -> Invocation:
        return self.invocation.with_arguments(messages=changes.messages)

    def overhears(self, client: object) -> bool:
        return client is getattr(self.invocation.instance, "client", None)

    def watch(self, stream: StreamedResponse) -> None:
        """Have a refusal that comes before the stream's first event lead to the call's next request."""
        if self.recovery:
            hook = Hook(
                "pydantic_ai.models", "_get_event_iterator", lambda read, _: partial(self._events, read)
            )
            with self.guarded("reading a response"):
                hook.put_on(stream, self.host)

    async def _events(self, read: Invocation) -> AsyncIterator[Any]:
        stream = read.instance
        while True:
            raised = None
            try:
                async for event in read():
                    if not self.has_begun:
                        self.accept()
                    yield event
            except Exception as error:
                if self.has_begun or stream.cancelled:
                    raise
                raised = error
            if self.has_begun or not (refusal := raised or self.refusal):
                return
            if (other := await self.send_again(refusal, stream.close_stream)) is None:
                if raised:
                    raise self.failure if isinstance(self.failure, Exception) else raised
                return
            # The caller holds the first stream, so that one takes the second's source.
            given = (each.name for each in dataclasses.fields(other) if each.init)
            vars(stream).update({name: getattr(other, name) for name in given})

    async def afinish_stream(self, stream: StreamedResponse) -> None:
        self._has_ended = True
        if not self.failure:
            await self.step(self.finish, stream)

    def report_of(self, response: ModelResponse | StreamedResponse) -> Report | None:
        if isinstance(response, StreamedResponse):
            if not self._has_ended:
                return None
            response = response.get()
        usage = response.usage
        if not usage.input_tokens and response.state != "complete":  # a stream that was left early
            return None
        cache = (usage.cache_read_tokens, usage.cache_write_tokens, usage.cache_write_1h_tokens)
        figures = usage_report(usage.input_tokens, usage.output_tokens, *cache)
        figures[HOSTED_TOOL_RAN] = any(part.part_kind == "builtin-tool-call" for part in response.parts)
        report = Report(figures, model=response.model_name)
        details = fields(response.provider_details)
        report.service_tier, report.stop_reason = details.get("service_tier"), details.get("finish_reason")
        return report
