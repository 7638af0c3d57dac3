"""LangChain agents: `create_agent(model, tools, middleware=[PruneMiddleware(pruner)])`."""

from collections.abc import Awaitable, Callable
from dataclasses import fields as dataclass_fields
from typing import Any

from otel_prune._pruner import Pruner, host_of
from otel_prune.base.extras import require
from otel_prune.calls.pipeline import Host
from otel_prune.clients.hooks import Invocation
from otel_prune.clients.proxies import Proxy

# ruff: noqa: E402
require("langchain.agents", "langchain")

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from otel_prune.clients.langchain_call import LangChainCall

__all__ = ["PruneMiddleware"]


class PruneMiddleware(AgentMiddleware[Any, Any, Any]):
    """Prunes an agent's model calls. Its place in the list makes no difference, and state is never changed.

    Args:
        pruner: Decides and reports.
        agent: The agent's name in telemetry; by default the `name` given to `create_agent`.
    """

    def __init__(self, pruner: Pruner, *, agent: str | None = None) -> None:
        super().__init__()
        self._host = host_of(pruner, agent)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._with_pruning(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(self._with_pruning(request))

    def _with_pruning(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        try:
            if self._host.is_off or isinstance(request.model, _UnboundModel):
                return request
            model: Any = _UnboundModel(request.model, host=self._host)
            if type(request) is not ModelRequest:  # another layer's subclass, which it may rely on
                return request.override(model=model)
            values = {field.name: getattr(request, field.name) for field in dataclass_fields(request)}
            return _Request(**{**values, "model": model})
        except Exception as error:
            self._host.pipeline.warnings.failure("reading a request", error)
            return request


class _Request(ModelRequest[Any]):
    """Keeps pruning in place when a later middleware routes or falls back to another model."""

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        ours: object = self.model
        if isinstance(ours, _UnboundModel) and not isinstance(overrides.get("model", ours), _UnboundModel):
            overrides["model"] = _UnboundModel(overrides["model"], host=ours._self_host)
        return super().override(**overrides)


class _RunnableProxy(Proxy):
    def __or__(self, other: object) -> Any:
        return self.__wrapped__ | other

    def __ror__(self, other: object) -> Any:
        return other | self.__wrapped__


class _UnboundModel(_RunnableProxy):
    """The model as later middleware sees it. The agent binds it last of all, and only then do we step in."""

    def bind(self, **settings: Any) -> Any:
        return _pruning(self.__wrapped__.bind(**settings), self._self_host)

    def bind_tools(self, *tools: Any, **settings: Any) -> Any:
        return _pruning(self.__wrapped__.bind_tools(*tools, **settings), self._self_host)


def _pruning(bound: Any, host: Host) -> Any:
    if isinstance(bound, RunnableWithFallbacks):
        first, *others = (_pruning(model, host) for model in bound.runnables)
        return bound.model_copy(update={"runnable": first, "fallbacks": others})
    if isinstance(bound, RunnableBindingBase) and isinstance(bound.bound, RunnableWithFallbacks):
        return bound.model_copy(update={"bound": _pruning(bound.bound, host)})
    return _BoundModel(bound, host=host)


class _BoundModel(_RunnableProxy):
    def invoke(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("invoke", args, kwargs).send()

    async def ainvoke(self, *args: Any, **kwargs: Any) -> Any:
        return await self._call("ainvoke", args, kwargs).asend()

    def _call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LangChainCall:
        bound = self.__wrapped__
        invocation = Invocation(getattr(bound, method), args, kwargs, ("input", "config"), bound)
        return LangChainCall(self._self_host, invocation, method)
