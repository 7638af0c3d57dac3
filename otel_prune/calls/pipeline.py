"""The steps of one LLM call: evaluate it, report it, record its usage. No error here reaches the call."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from otel_prune.base.config import PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.base.reports import Evaluation
from otel_prune.billing import recording
from otel_prune.billing.request import Request
from otel_prune.calls.advice import Advice
from otel_prune.calls.evaluator import Evaluator
from otel_prune.calls.holdout import Holdout
from otel_prune.calls.observers import Observers
from otel_prune.calls.prepared import Prepared, Report
from otel_prune.calls.threads import in_thread
from otel_prune.core.call import CallInfo
from otel_prune.core.planner import Planner
from otel_prune.providers.overflows import FULL_WINDOW, ExpectedSize, prompt_size
from otel_prune.providers.refusals import read_refusal
from otel_prune.providers.usage import read_usage
from otel_prune.records.conversation import Conversation
from otel_prune.records.steps import LEAST_RATE, MOST_RATE
from otel_prune.stores.directory import Directory

T = TypeVar("T")

# How far a measured prompt may be from our figure for it, since we may not see all of its parts.
_MEASURED_ERROR = 0.1

# The conversation that each pipeline was told to assume, in this thread or task.
current_names: ContextVar[Mapping["Pipeline", str]] = ContextVar("otel_prune.conversations")


class Pipeline:
    """What all the calls of one Pruner share, and the steps that each of them takes."""

    def __init__(
        self, config: PruneConfig, planner: Planner, observers: Observers, warnings: Warnings
    ) -> None:
        self.config = config
        self.warnings = warnings
        self.is_off = config.mode == "off"
        self.endpoints = planner.endpoints
        self._observers = observers
        self.advice = Advice(config, warnings)
        self._directory = Directory(config, warnings)
        self.holdout = Holdout(config, self._directory)
        self._evaluator = Evaluator(config, planner, self._directory, self.holdout, warnings)

    def prepare(self, messages: Any, call: CallInfo) -> Prepared:
        """Evaluate a call and report it."""
        started = time.perf_counter()
        prepared = self.evaluate(messages, call)
        self.report(prepared.evaluation, started)
        return prepared

    def evaluate(self, messages: Any, call: CallInfo) -> Prepared:
        messages, call = as_list(messages), self._completed(call)
        if self.is_off:
            return self._evaluator.unchanged(messages, call, None)
        return self._evaluator.evaluate(messages, call)

    def report(self, evaluation: Evaluation, started: float) -> None:
        if not self.is_off:
            self._observers.tell_evaluation(evaluation, started)
            self.advice.on_evaluation(evaluation)

    def record(self, prepared: Prepared, report: Report) -> None:
        """Record what a response reports. Only the first usable usage counts."""
        try:
            if self.is_off or not prepared.is_open:
                return
            if (usage := read_usage(report.usage)) is None:
                self.advice.on_unreadable_usage()
            elif prepared.close():
                if report.is_zero_filled and not (usage.cache_read or usage.cache_write):
                    usage.reports_cache = False
                is_heard = self._observers.is_anyone_listening()
                bill = self._evaluator.record(prepared, usage, report, with_parts=is_heard)
                if prepared.planned:
                    self.advice.on_bill(prepared.planned[1].conversation, bill)
                    self.holdout.note_answered(prepared)
                if is_heard:
                    self._observers.tell_outcome(prepared.evaluation, bill)
            if report.stop_reason == FULL_WINDOW and prepared.planned:
                request, copy = prepared.planned
                self._evaluator.limits.note_overflow(prepared.call, copy)
                size = usage.context if usage else None
                self._directory.amend(copy, partial(recording.record_overflow, request, size))
        except Exception as error:
            self.warnings.failure("recording usage", error)

    def record_overflow(self, prepared: Prepared, error: object) -> None:
        """Note an overflow on the worker's word, whatever we make of the error."""
        try:
            self.note_overflow(prepared, read_refusal(error).text)
        except Exception as ours:
            self.warnings.failure("reading a refusal", ours)

    def note_overflow(self, prepared: Prepared, error: str) -> None:
        """Note that a request was too long, so that its conversation's next one clears all it can."""
        if prepared.planned and prepared.is_open:
            request, copy = prepared.planned
            self._evaluator.limits.note_overflow(prepared.call, copy)
            self._directory.amend(copy, partial(_record_overflow, request, error))

    async def off_loop(self, function: Callable[..., T], *args: Any) -> T:
        """Call one of the methods above from async code, in a thread if it may wait for Redis."""
        if self._directory.is_remote:
            return await in_thread(partial(function, *args))
        return function(*args)

    def _completed(self, call: CallInfo) -> CallInfo:
        if call.conversation_id is None and (names := current_names.get(None)) and self in names:
            call = call._replace(conversation_id=names[self])
        if call.model is not None and type(call.model) is not str:
            call = call._replace(model=str.__str__(call.model) if isinstance(call.model, str) else None)
        return call


def _record_overflow(request: Request, error: str, conversation: Conversation) -> None:
    is_known = 0 < request.length <= conversation.length
    size = prompt_size(error, _expected_size(request, conversation)) if is_known else None
    recording.record_overflow(request, size, conversation)


def _expected_size(request: Request, conversation: Conversation) -> ExpectedSize:
    """What usage has measured of a request, and the bounds that its size sets on the rest."""
    ledger = conversation.ledger
    measured = min(ledger.measured, request.length)
    known = ledger.base + ledger.tokens_before(measured)
    size = ledger.sizes[request.length] - ledger.sizes[measured] + (0 if measured else request.outer_size)
    omitted = request.omitted if conversation.mode == "active" else 0
    return ExpectedSize(
        least=known * (1 - _MEASURED_ERROR) + size * LEAST_RATE - omitted,
        likely=max(1, known + size * ledger.rate - omitted),
        most=known * (1 + _MEASURED_ERROR) + size * MOST_RATE - omitted,
    )


def as_list(messages: Any) -> Any:
    """A history as a list, if it came as another iterable. Anything else is left as it is."""
    if type(messages) is list or isinstance(messages, (str, bytes, Mapping)):
        return messages
    return list(messages) if isinstance(messages, Iterable) else messages
