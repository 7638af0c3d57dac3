"""An evaluated call on its way to the provider, and the report that comes back."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from opentelemetry import context

from otel_prune.base.reports import Evaluation, Reason
from otel_prune.core.plan import NO_CHANGES, Changes, Plan
from otel_prune.providers.refusals import EDITS, Change
from otel_prune.providers.server_clearing import BETA
from otel_prune.records.endpoint import Endpoint
from otel_prune.records.request import FINGERPRINT_BYTES, CallInfo


@dataclass(slots=True)
class Call:
    """One request of a call, with the decision on it. A request that is sent again is a changed copy."""

    history: Any  # the messages as the worker gave them
    info: CallInfo
    endpoint: Endpoint
    evaluation: Evaluation
    plan: Plan | None = None  # None if it never reached the engine
    asks_for_usage: bool = False  # of a stream
    stale_before: int = 0  # it leaves out the thinking of the messages before this index
    has_left_arm: bool = False  # for the second call of its unnamed task
    trace_context: context.Context = field(default_factory=context.get_current)
    _open: list[None] = field(default_factory=lambda: [None])  # popping is atomic, so only one thread closes

    @property
    def ours(self) -> list[Change]:
        """The changes that a server may object to, starting with the one that is cheapest to lose."""
        plan = self.plan
        held: dict[Change, object] = {
            "markers": plan and plan.marked,
            "usage option": self.asks_for_usage,
            "placeholders": plan and plan.placeholders,
            "server edit": plan and plan.server_edit,
        }
        return [change for change in held if held[change]]

    @property
    def is_edited(self) -> bool:
        """Whether results are left out of it."""
        return self.plan is not None and bool(self.plan.placeholders or self.plan.server_edit)

    @property
    def is_callers_own(self) -> bool:
        return not (self.is_edited or self.asks_for_usage or self.stale_before)

    @property
    def conversation_key(self) -> int | None:
        """A key for its conversation, named or not: the fingerprints up to the first result."""
        if self.plan is None:
            return None
        history = self.plan.copy.conversation.history
        end = (min(history.tools.first_results, default=0) + 1) * FINGERPRINT_BYTES
        return hash((self.info.conversation_id, history.fingerprints[:end]))

    def changes(self) -> Changes:
        changes = NO_CHANGES
        if plan := self.plan:
            messages, form = plan.marked or plan.placeholders, plan.copy.request.form
            if self.stale_before:
                messages = list(messages or self.history)
                for index, message in enumerate(messages[: self.stale_before]):
                    if form.is_from_model(message) and form.is_signed(message):
                        messages[index] = form.without_thinking(message)
            changes = Changes(messages)
            if plan.server_edit:
                changes = Changes(messages, {"context_management": {"edits": [plan.server_edit]}}, (BETA,))
        return changes.adding("stream_options", {"include_usage": True}) if self.asks_for_usage else changes

    def without(self, changes: Collection[Change]) -> "Call":
        """The same call less these changes. With no edit, it is reported as leaving nothing out."""
        call = self
        if self.is_edited and any(edit in changes for edit in EDITS):
            call = self.unpruned("refused")
        elif self.plan and "markers" in changes:
            call = replace(self, plan=replace(self.plan, marked=None))
        return replace(call, asks_for_usage=self.asks_for_usage and "usage option" not in changes)

    def unpruned(self, reason: Reason) -> "Call":
        """The same call as a skip that leaves nothing out."""
        plan = self.plan and replace(
            self.plan, cleared=0, placeholders=None, marked=None, server_edit=None, server_uses=None
        )
        evaluation = replace(
            self.evaluation,
            decision="skip",
            reason=reason,
            omitted_tokens=0,
            correlation_id=None,
            cleared_calls=(),
            tool_tokens=tuple(tool._replace(omitted=0) for tool in self.evaluation.tool_tokens),
        )
        return replace(self, plan=plan, evaluation=evaluation)

    @property
    def is_open(self) -> bool:
        """Whether its usage may still be recorded."""
        return bool(self._open)

    def close(self) -> bool:
        """Let no further usage be recorded. Returns True to the one caller that closed it."""
        try:
            self._open.pop()
        except IndexError:
            return False
        return True


@dataclass(slots=True)
class Report:
    """The parts of a response that we record."""

    usage: object = None
    context_management: object = None
    model: object = None  # as the response names it, which a deployment's name may hide
    service_tier: object = None  # if the response names one outside its usage
    stop_reason: object = None  # as the provider words it, which may say that the window was full
    failure: object = None  # an error that came with a 200
    is_callers_word: bool = False  # the caller wrote the usage, so a figure that it lacks is zero
    is_zero_filled: bool = False  # a framework wrote 0 for any figure that the provider left out
    is_final: bool = False  # for a stream: no later event can add to it
