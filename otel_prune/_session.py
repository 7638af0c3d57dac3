"""The two calls that any worker can put around its LLM call."""

import time
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from otel_prune.base.reports import Evaluation
from otel_prune.calls.call import Call, Report
from otel_prune.calls.ownership import hand_out
from otel_prune.calls.pipeline import Names, Pipeline, current_names
from otel_prune.formats.content import fields
from otel_prune.providers.refusals import read_refusal
from otel_prune.records.request import CallInfo

M = TypeVar("M")


class PreparedRequest(Generic[M]):
    """What to send, and where to report how it went. Made by `Session.prepare`."""

    def __init__(self, pipeline: Pipeline, call: Call) -> None:
        self._pipeline = pipeline
        self._call = call
        self._messages = call.plan.placeholders if call.plan and call.plan.placeholders else call.history
        if self._messages is call.history and type(call.history) is list:
            self._messages = call.history[:]  # the worker may add to it without touching its history
        if not pipeline.is_off:
            hand_out(self)

    @property
    def messages(self) -> list[M]:
        """The history to send: a new list of the same form and length."""
        messages: list[M] = self._messages
        return messages

    @property
    def evaluation(self) -> Evaluation:
        return self._call.evaluation

    def record(self, usage: object) -> None:
        """Report the provider's usage, as its object or a dict. Only the first usable report counts."""
        if usage is not None:
            is_handmade = isinstance(usage, dict)
            report = Report(usage, model=fields(usage).get("model"), is_callers_word=is_handmade)
            self._pipeline.record(self._call, report)
            self._pipeline.holdout.note_answered(self._call)

    def record_overflow(self, error: BaseException | None = None) -> None:
        """Report that the provider refused the request as too long. The next `prepare` clears all it can.

        If the provider's `error` gives the prompt's size, that replaces our estimate.
        """
        try:
            self._pipeline.record_overflow(self._call, read_refusal(error).text)
        except Exception as ours:
            self._pipeline.warnings.failure("reading a refusal", ours)

    async def arecord(self, usage: object) -> None:
        await self._pipeline.off_loop(self.record, usage)

    async def arecord_overflow(self, error: BaseException | None = None) -> None:
        await self._pipeline.off_loop(self.record_overflow, error)


class Session:
    """A worker's handle on a conversation. Made by `Pruner.session`; the state is the Pruner's."""

    def __init__(self, pipeline: Pipeline, names: Names, agent: str | None) -> None:
        self._pipeline = pipeline
        self._names = names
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
        info = self._info(model, provider, system, tools)
        return PreparedRequest(self._pipeline, self._evaluate(messages, info))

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
        info = self._info(model, provider, system, tools)
        return PreparedRequest(self._pipeline, await self._pipeline.off_loop(self._evaluate, messages, info))

    def _info(self, model: str | None, provider: str | None, system: object, tools: object) -> CallInfo:
        """The session's own names win over those of a `conversation` block."""
        (conversation, tenant), block = self._names, current_names.get({}).get(self._pipeline, Names())
        conversation = block.conversation if conversation is None else conversation
        return CallInfo(
            model, provider, self._agent, conversation, system, tools, tenant=tenant or block.tenant
        )

    def _evaluate(self, messages: Iterable[M], info: CallInfo) -> Call:
        started = time.perf_counter()
        call = self._pipeline.evaluate(messages, info)
        self._pipeline.report(call.evaluation, started)
        return call
