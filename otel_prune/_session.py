"""The two calls that any worker can put around its LLM call."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from otel_prune.base.reports import Evaluation
from otel_prune.calls.ownership import hand_out
from otel_prune.calls.pipeline import Pipeline
from otel_prune.calls.prepared import Prepared, Report
from otel_prune.core.call import CallInfo
from otel_prune.formats.content import fields

M = TypeVar("M")


class PreparedRequest(Generic[M]):
    """What to send, and where to report how it went. Made by `Session.prepare`."""

    def __init__(self, pipeline: Pipeline, prepared: Prepared) -> None:
        self._pipeline = pipeline
        self._prepared = prepared
        self._messages = prepared.messages
        if self._messages is prepared.history and type(prepared.history) is list:
            self._messages = prepared.history[:]  # the worker may add to it without touching its history
        if not pipeline.is_off:
            hand_out(self)

    @property
    def messages(self) -> list[M]:
        """The history to send: a new list of the same form and length."""
        messages: list[M] = self._messages
        return messages

    @property
    def evaluation(self) -> Evaluation:
        return self._prepared.evaluation

    def record(self, usage: object) -> None:
        """Report the provider's usage, as its object or a dict. Only the first usable report counts."""
        if usage is not None:
            is_handmade = isinstance(usage, dict)
            report = Report(usage, model=fields(usage).get("model"), is_callers_word=is_handmade)
            self._pipeline.record(self._prepared, report)

    def record_overflow(self, error: BaseException | None = None) -> None:
        """Report that the provider refused the request as too long. The next `prepare` clears all it can.

        If the provider's `error` gives the prompt's size, that replaces our estimate.
        """
        self._pipeline.record_overflow(self._prepared, error)

    async def arecord(self, usage: object) -> None:
        await self._pipeline.off_loop(self.record, usage)

    async def arecord_overflow(self, error: BaseException | None = None) -> None:
        await self._pipeline.off_loop(self.record_overflow, error)


class Session:
    """A worker's handle on a conversation. Made by `Pruner.session`; the state is the Pruner's."""

    def __init__(self, pipeline: Pipeline, conversation_id: str | None, agent: str | None) -> None:
        self._pipeline = pipeline
        self._conversation_id = conversation_id
        self._agent = agent

    def prepare(
        self,
        messages: Iterable[M],
        *,
        model: str | None = None,
        provider: str | None = None,
        system: object = None,
        tools: Iterable[Any] | None = None,
    ) -> PreparedRequest[M]:
        """Evaluate the next call. Pass the whole history; it is never changed.

        `system` and `tools` are only measured, so that a change in them is not taken for tool output.
        """
        call = CallInfo(model, provider, self._agent, self._conversation_id, system, tools)
        return PreparedRequest(self._pipeline, self._pipeline.prepare(messages, call))

    async def aprepare(
        self,
        messages: Iterable[M],
        *,
        model: str | None = None,
        provider: str | None = None,
        system: object = None,
        tools: Iterable[Any] | None = None,
    ) -> PreparedRequest[M]:
        """`prepare`, without blocking the event loop on the store."""
        call = CallInfo(model, provider, self._agent, self._conversation_id, system, tools)
        return PreparedRequest(
            self._pipeline, await self._pipeline.off_loop(self._pipeline.prepare, messages, call)
        )
