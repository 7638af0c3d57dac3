"""Finds a call's conversation, plans the call, and later enters its usage there."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from otel_prune.base.config import PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.base.reports import Reason
from otel_prune.billing import recording
from otel_prune.billing.baseline import Baseline, baseline_of, with_tool_uses
from otel_prune.billing.bill import Bill
from otel_prune.billing.request import Request
from otel_prune.calls.hidden_cache import may_hide_cache
from otel_prune.calls.holdout import Holdout
from otel_prune.calls.prepared import Prepared, Report
from otel_prune.calls.seen_limits import SeenLimits
from otel_prune.core.call import CallInfo
from otel_prune.core.deployments import hides_model
from otel_prune.core.intake import weigh_again
from otel_prune.core.planner import Planner
from otel_prune.formats import detect
from otel_prune.formats.form import Form
from otel_prune.providers.server_clearing import applied_edits
from otel_prune.providers.usage import Usage, tier_name
from otel_prune.stores.directory import Directory, WorkingCopy


class Evaluator:
    """Joins the store, the holdout and the planner for one call at a time."""

    def __init__(
        self,
        config: PruneConfig,
        planner: Planner,
        directory: Directory,
        holdout: Holdout,
        warnings: Warnings,
    ) -> None:
        self._config = config
        self._planner = planner
        self._directory = directory
        self._holdout = holdout
        self._warnings = warnings
        self.limits = SeenLimits()

    def evaluate(self, messages: Any, call: CallInfo) -> Prepared:
        """The decision for a call, and the changes to its request. A failure gives a skip."""
        try:
            form = (call.form or detect(messages)) if type(messages) is list else None
            if call.unprunable or form is None:
                return self.unchanged(messages, call, call.unprunable or "unsupported_request")
            return self._plan(form, messages, call)
        except Exception as error:
            self._warnings.failure("preparing a request", error)
            return self.unchanged(messages, call, "error")

    def unchanged(self, messages: Any, call: CallInfo, reason: Reason | None) -> Prepared:
        """A call that goes out as it came, without reaching the engine."""
        length = len(messages) if type(messages) is list else 0
        (mode, group), starts_task = self._holdout.assign_unplanned(call)
        evaluation = self._planner.skip(
            reason, call, mode, history_len=length, task_group=group, starts_task=starts_task
        )
        return Prepared(messages, call, evaluation)

    def record(self, prepared: Prepared, usage: Usage, report: Report, *, with_parts: bool) -> Bill:
        """Enter a response's usage in its conversation, and price the call."""
        call, deployments = prepared.call, self._planner.deployments
        if tier := tier_name(report.service_tier):
            usage.terms = usage.terms._replace(service_tier=tier)
        shown = deployments.learn(call, usage, report.model)
        if not prepared.planned:
            tariff = deployments.tariff(call, shown, None, (), time.time())
            return recording.bill_unplanned(usage, tariff)
        request, saved = prepared.planned
        # The response has the last word on its model.
        if request.is_renamed or shown.model or hides_model(call.model or ""):
            form, messages = saved.history.form, saved.history.messages
            request = replace(request, tariff=deployments.tariff(call, shown, form, messages, request.at))
        if not (usage.reports_cache or report.is_callers_word):
            request = replace(request, may_hide_cache=may_hide_cache(call, saved.history, request.tariff))
        applied = applied_edits(report.context_management)
        return self._directory.amend(
            saved, partial(recording.record_usage, request, usage, applied, with_parts=with_parts)
        )

    def _baseline(self, request: Request, copy: WorkingCopy, call: CallInfo) -> Baseline:
        conversation, history = copy.conversation, copy.history
        is_pruned = conversation.mode == "active" and request.cleared > 0
        seen = self.limits.of(call) if is_pruned else None  # any other request is itself sent whole
        baseline = baseline_of(self._config.context_limit, request.tariff, call.context_management, seen)
        if not is_pruned:
            return baseline
        return with_tool_uses(baseline, conversation, history.form, history.messages, call.markers)

    def _plan(self, form: Form, messages: list[Any], call: CallInfo) -> Prepared:
        """Plan a call, and store its conversation. If this raises, nothing has been stored."""
        mode = self._holdout.arm_of(call.conversation_id).mode
        copy = self._directory.check_out(call.conversation_id, mode, form, messages)
        starts_task = self._holdout.is_running and self._holdout.assign(copy, call)
        weigh_again(copy.conversation, form, messages, call.instructions or copy.history.instructions)
        plan = self._planner.plan(
            copy.conversation,
            form,
            messages,
            call,
            time.time(),
            copy.gap,
            later_instructions=copy.history.instructions,
            starts_task=starts_task,
        )
        plan.request.baseline = self._baseline(plan.request, copy, call)
        self.limits.watch(call, copy)
        self._directory.save(copy)
        return Prepared(messages, call, plan.evaluation, plan.changes, (plan.request, copy), plan.unmarked)
