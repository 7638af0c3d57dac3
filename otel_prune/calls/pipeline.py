"""The steps of one LLM call: evaluate it, report it, record its usage. No error here reaches the call."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar
from opentelemetry import context

from otel_prune.base.config import PruneConfig
from otel_prune.base.log import Warnings, logger
from otel_prune.base.reports import Evaluation, Observer, Reason
from otel_prune.billing.bill import Bill, bill_of
from otel_prune.billing.comparison import price
from otel_prune.billing.parts import add_parts
from otel_prune.calls.advice import Adviser
from otel_prune.calls.call import Call, Report
from otel_prune.calls.holdout import Holdout, shared_tasks
from otel_prune.calls.switch import Enabled, Switch
from otel_prune.core.plan import Plan
from otel_prune.core.planner import Planner
from otel_prune.core.recording import record_overflow, record_usage
from otel_prune.formats import detect
from otel_prune.providers.overflows import FULL_WINDOW
from otel_prune.providers.server_clearing import applied_edits
from otel_prune.providers.usage import Usage, read_usage, tier_name
from otel_prune.records.conversation import Conversation
from otel_prune.records.endpoint import Endpoint, Endpoints
from otel_prune.records.fires import Decision
from otel_prune.records.request import CallInfo, Request
from otel_prune.stores.directory import Directory
from otel_prune.telemetry.observer import OpenTelemetryObserver

T = TypeVar("T")

_MOST_THREADS = 32
# Our own, so that a host which fills the shared thread pool does not hold our calls up.
_limiter: RunVar[anyio.CapacityLimiter] = RunVar("otel_prune.threads")


class Names(NamedTuple):
    conversation: str | None = None
    tenant: str | None = None


# What each pipeline was told to assume, in this thread or task.
current_names: ContextVar[Mapping["Pipeline", Names]] = ContextVar("otel_prune.conversations")


class Pipeline:
    """What all the calls of one Pruner share, and the steps that each of them takes."""

    def __init__(
        self,
        config: PruneConfig,
        planner: Planner,
        warnings: Warnings,
        telemetry: OpenTelemetryObserver,
        observers: Sequence[Observer],
        enabled: Enabled | None,
    ) -> None:
        self.config, self.warnings, self.is_off = config, warnings, config.mode == "off"
        self.endpoints, self.advice = Endpoints(), Adviser(config, warnings)
        self._planner, self._directory = planner, Directory(config, warnings)
        # A sub-agent may have a Pruner of its own. All that report to one place count a name once.
        self.holdout = Holdout(config, self._directory, shared_tasks(telemetry._meters, config))
        self._telemetry, self._users_observers, self._switch = telemetry, observers, Switch(enabled, warnings)

    def evaluate(self, messages: Any, info: CallInfo) -> Call:
        """Find a call's conversation, plan the call, and store the conversation. A failure gives a skip."""
        messages = as_list(messages)
        if info.model is not None and type(info.model) is not str:
            info = info._replace(model=str.__str__(info.model) if isinstance(info.model, str) else None)
        endpoint = self.endpoints.of(info)
        try:
            if self.is_off or (is_on := self._switch.is_on(info)) is False:
                length = len(messages) if type(messages) is list else 0
                evaluation = self._planner.evaluation(Decision(None), info, "off", history_len=length)
                return Call(messages, info, endpoint, evaluation)
            form = (info.form or detect(messages)) if type(messages) is list else None
            if info.unprunable or form is None:
                return self._unplanned(messages, info, endpoint, info.unprunable or "unsupported_request")
            # The worker may change its list before the usage comes.
            request = Request.of(form, messages[:], info)
            copy = self._directory.check_out(request, self.holdout.arm_of(info.conversation_id).mode)
            # Redis holds every call that was pruned, so one that it lacks may have been switched off.
            if copy.gap and (copy.shared_key or self._switch.has_been_off(info)):
                copy.gap = copy.gap._replace(may_be_whole=True)
            starts_task = self.holdout.is_running and self.holdout.assign(copy)
            plan, evaluation = self._planner.plan(
                copy,
                endpoint,
                time.time(),
                has_had_usage=self.endpoints.have_had_usage,
                starts_task=starts_task,
            )
            self._directory.save(copy)
            call = Call(messages, info, endpoint, evaluation, plan)
            # It was planned all the same, so that what it costs to send the results again is ours.
            return call if is_on else call.unpruned("error")
        except Exception as error:
            self.warnings.failure("preparing a request", error)
            return self._unplanned(messages, info, endpoint, "error")

    def report(self, evaluation: Evaluation, started: float) -> None:
        """Tell the log and the observers of a decision."""
        if evaluation.mode == "off":
            return
        if logger.isEnabledFor(logging.DEBUG):
            _log_decision(evaluation)
        self.holdout.named_tasks.meet(evaluation.conversation_id, evaluation.agent)
        self._tell("on_evaluation", evaluation, time.perf_counter() - started)
        self.advice.on_evaluation(evaluation)

    def record(self, call: Call, report: Report) -> None:
        """Record what a response reports, price it, and tell the observers. Only the first usage counts."""
        try:
            if call.evaluation.mode == "off" or not call.is_open:
                return
            if (usage := read_usage(report.usage)) is None:
                self.advice.on_unreadable_usage()
            elif call.close():
                is_heard = bool(self._users_observers) or self._telemetry._was_heard()
                bill = self._bill(call, usage, report, is_heard=is_heard)
                if is_heard:
                    token = context.attach(call.trace_context)  # a stream may be read under another span
                    try:
                        self._tell("on_outcome", bill.outcome(call.evaluation))
                    finally:
                        context.detach(token)
            if report.stop_reason == FULL_WINDOW and call.plan:
                size = usage.context if usage else None
                self._directory.amend(call.plan.copy, partial(record_overflow, call.plan, "", size))
        except Exception as error:
            self.warnings.failure("recording usage", error)

    def record_overflow(self, call: Call, error: str) -> None:
        """Note that a request was too long, so that its conversation's next one clears all it can."""
        if call.plan and call.is_open:
            self._directory.amend(call.plan.copy, partial(record_overflow, call.plan, error, None))

    async def off_loop(self, step: Callable[..., T], *args: Any) -> T:
        """Take one of the steps above from async code, in a thread if it may wait for Redis."""
        if self._directory.redis is None:
            return step(*args)
        has_started = False

        def run() -> T:
            nonlocal has_started
            has_started = True
            return step(*args)

        try:
            if (limiter := _limiter.get(None)) is None:
                _limiter.set(limiter := anyio.CapacityLimiter(_MOST_THREADS))
            return await anyio.to_thread.run_sync(run, limiter=limiter)
        except RuntimeError:  # no thread can start, as at exit, or anyio does not know this event loop
            if has_started:
                raise
        return step(*args)

    def _unplanned(self, messages: Any, info: CallInfo, endpoint: Endpoint, reason: Reason) -> Call:
        """A call that goes out as it came, without reaching the engine."""
        (mode, group), starts_task = self.holdout.assign_unplanned(info)
        length = len(messages) if type(messages) is list else 0
        evaluation = self._planner.evaluation(
            Decision(reason), info, mode, history_len=length, task_group=group, starts_task=starts_task
        )
        return Call(messages, info, endpoint, evaluation)

    def _bill(self, call: Call, usage: Usage, report: Report, *, is_heard: bool) -> Bill:
        if report.is_zero_filled and not (usage.cache_read or usage.cache_write):
            usage.reports_cache = False
        if tier := tier_name(report.service_tier):
            usage.terms = usage.terms._replace(service_tier=tier)
        self.endpoints.have_had_usage = True
        call.endpoint.note_usage(usage, report.model)
        if (plan := call.plan) is None:
            tariff = call.endpoint.tariff(call.info, None, self.config.cache, time.time())
            return bill_of(usage, usage.context, tariff.on(usage.terms))
        bill = self._directory.amend(plan.copy, partial(settle, self.config, plan, usage, report, is_heard))
        self.advice.on_bill(plan.copy.conversation, bill)
        return bill

    def _tell(self, method: str, *report: object) -> None:
        for observer in (self._telemetry, *self._users_observers):
            try:
                getattr(observer, method)(*report)
            except Exception as error:
                self.warnings.failure("an observer", error)


def _log_decision(evaluation: Evaluation) -> None:
    logger.debug(
        "otel_prune: %s, mode=%s agent=%r conversation=%r model=%r "
        "messages=%d candidates=%d savings=%d omitted=%d",
        f"skip {evaluation.reason}" if evaluation.reason else "fire",
        *(evaluation.mode, evaluation.agent, evaluation.conversation_id, evaluation.model),
        *(evaluation.history_len, evaluation.candidate_count),
        *(evaluation.estimated_savings, evaluation.omitted_tokens),
    )


def settle(
    config: PruneConfig,
    plan: Plan,
    usage: Usage,
    report: Report,
    wants_parts: bool,
    conversation: Conversation,
) -> Bill:
    """Record a response's usage in its conversation, and then price the call."""
    request = plan.copy.request
    # The response has had the last word on its model.
    tariff = plan.endpoint.tariff(request.info, request, config.cache, plan.at).on(usage.terms)
    applied = applied_edits(report.context_management)
    answer = record_usage(plan, usage, tariff, applied, conversation, is_literal=report.is_callers_word)
    bill = price(plan, answer, conversation, config.context_limit)
    if bill.withheld is not None:
        conversation.ledger.withheld = bill.withheld
    if wants_parts:
        cleared = plan.cleared if conversation.mode == "active" and answer.omitted else 0
        add_parts(bill, plan, conversation.ledger, cleared, bill.size)
    return bill


@dataclass
class Host:
    """What one attached client, middleware or runner keeps between calls."""

    pipeline: Pipeline
    agent: str | None = None

    @property
    def is_off(self) -> bool:
        return self.pipeline.is_off

    def named(self, info: CallInfo) -> CallInfo:
        """The call with its agent's and conversation's names. The user's win over a framework's."""
        names = current_names.get({}).get(self.pipeline, Names())
        conversation = info.conversation_id if names.conversation is None else names.conversation
        agent = self.agent or info.agent
        return info._replace(
            agent=str(agent) if agent else None,
            tenant=names.tenant or info.tenant,
            is_attached=True,
            conversation_id=None if conversation in (None, "") else str(conversation),
        )


def as_list(messages: Any) -> Any:
    """An iterable as a list. Anything else is left as it is, and one that fails will fail its next reader."""
    if type(messages) is list or isinstance(messages, (str, bytes, Mapping)):
        return messages
    try:
        return list(messages) if isinstance(messages, Iterable) else messages
    except Exception as error:
        return _Failed(error)


@dataclass(slots=True)
class _Failed:
    """In place of a caller's iterator that raised, so that its host raises as it would have."""

    error: Exception

    def __iter__(self) -> "_Failed":
        return self

    def __next__(self) -> Any:
        raise self.error
