"""Planning one call of a conversation: its evaluation, and how its request changes."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from otel_prune.base.config import PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.base.reports import Evaluation, Reason, ReportedMode
from otel_prune.billing.parts import Layout
from otel_prune.billing.request import Request
from otel_prune.core.by_tool import cleared_calls, tool_tokens, unused_tools
from otel_prune.core.call import CallInfo
from otel_prune.core.changes import NO_CHANGES, Changes
from otel_prune.core.clearing import Clearing
from otel_prune.core.decider import Choice, Decider, Incoming
from otel_prune.core.engine import Decision
from otel_prune.core.estimates import Estimates, Preamble
from otel_prune.core.markers import RequestMarkers
from otel_prune.core.server_clearing import server_changes
from otel_prune.formats.form import Form
from otel_prune.providers import claude
from otel_prune.providers.addresses import host_of
from otel_prune.records.conversation import Conversation
from otel_prune.records.recognition import NO_GAP, Gap


class Plan(NamedTuple):
    """A planned call: what to report, and how to change its request."""

    evaluation: Evaluation
    request: Request  # to enter the usage against
    changes: Changes = NO_CHANGES
    unmarked: Changes | None = None  # the same without our cache markers, if it has any


class Planner:
    """Has a call decided, and turns the decision into an evaluation and the changes to a request."""

    _markers_class = RequestMarkers

    def __init__(
        self, config: PruneConfig, clearing: Clearing, estimates: Estimates, warnings: Warnings
    ) -> None:
        self._config = config
        self._clearing = clearing
        self._estimates = estimates
        self._warnings = warnings
        self._decider = Decider(config, clearing, estimates, warnings, self._markers_class)
        self.deployments, self.endpoints = self._decider.deployments, self._decider.endpoints

    def plan(
        self,
        conversation: Conversation,
        form: Form,
        messages: Sequence[Any],
        call: CallInfo,
        now: float,
        gap: Gap = NO_GAP,
        *,
        later_instructions: Sequence[int] = (),
        starts_task: bool = False,
    ) -> Plan:
        incoming = Incoming(form, messages, call, Preamble.of(form, messages, call))
        choice = self._decider.choose(conversation, incoming, now, gap)
        decision, _, route, cache, markers, before, shown = choice
        if decision.reason == "signed_reasoning":
            wants_server = self._config.signed_reasoning == "server"
            self._warnings.once("signed", claude.SERVER_UNAVAILABLE if wants_server else claude.HOW_TO_PRUNE)

        evaluation = self._evaluation(
            decision,
            call,
            conversation.mode,
            missed_calls=gap.missed_calls,
            starts_task=starts_task,
            **self._figures(conversation, incoming, choice),
        )
        cleared, omitted = (0, 0) if route == "nobody" else (conversation.cleared, conversation.omitted)
        request = Request(
            length=len(messages),
            seen=conversation.status.seen,
            cleared=cleared,
            omitted=omitted,
            outer_size=incoming.preamble.system + incoming.preamble.tools,
            instructions_size=incoming.preamble.instructions,
            model=cache.model,
            tariff=cache.tariff,
            at=now,
            is_renamed=shown.model is not None,
            is_direct=host_of(call.base_url) == claude.HOST,
            surviving_place=cache.surviving_place(range(before, cleared)),
            cleared_by_others=before if gap.ends_at else None,
            may_differ_from_others=bool(gap.ends_at)
            and route != "nobody"
            and self._decider.could_be_pruned(conversation),
        )
        request.layout = Layout(
            instructions=[*range(incoming.preamble.messages), *later_instructions],
            system_size=incoming.preamble.system,
            tools_size=incoming.preamble.tools,
            protected_start=decision.boundary.start if decision.boundary else 0,
            unused_tools=unused_tools(conversation, form, messages, call.tools)
            if self._config.tool_names
            else (),
        )
        if conversation.mode != "active" or not cleared:
            return Plan(evaluation, request)

        if route == "server":
            changes, request.server_uses = server_changes(conversation, form, messages, self._clearing)
        else:
            changes = Changes(self._clearing.apply(conversation, form, messages))
        if marked := markers.added_to(changes.messages or messages, conversation):
            return Plan(evaluation, request, changes._replace(messages=marked), unmarked=changes)
        return Plan(evaluation, request, changes)

    def skip(self, reason: Reason | None, call: CallInfo, mode: ReportedMode, **figures: Any) -> Evaluation:
        """The evaluation of a call that never reached the engine."""
        return self._evaluation(Decision(reason), call, mode, **figures)

    def _figures(self, conversation: Conversation, incoming: Incoming, choice: Choice) -> dict[str, Any]:
        """The fields of an evaluation that come from its conversation."""
        (form, messages, _, _), (decision, intake, route, *_) = incoming, choice
        omitted = 0 if route == "nobody" else conversation.omitted
        if route == "server" and conversation.mode == "active":
            omitted = conversation.status.server_omitted  # only the server's own word counts
        figures: dict[str, Any] = {
            "history_len": len(messages),
            "tail_tokens": self._estimates.tail_tokens(conversation, decision.boundary),
            "estimate_source": self._estimates.source(conversation, decision.boundary),
            "omitted_tokens": omitted,
            "refetch_count": 0 if route == "nobody" else len(intake.refetches),
            "repeat_count": intake.repeats,
            "task_group": conversation.task_group,
        }
        if self._config.tool_names:
            figures["tool_tokens"] = tool_tokens(conversation, form, messages, intake, omitted)
            if decision.reason is None:
                figures["cleared_calls"] = cleared_calls(conversation, form, messages, decision.candidates)
        return figures

    def _evaluation(
        self, decision: Decision, call: CallInfo, mode: ReportedMode, **figures: Any
    ) -> Evaluation:
        is_fire, boundary = decision.reason is None and decision.candidates > 0, decision.boundary
        return Evaluation(
            decision="fire" if is_fire else "skip",
            reason=decision.reason,
            protected_start_index=boundary.start if boundary else None,
            candidate_count=decision.candidates,
            estimated_savings=decision.savings,
            correlation_id=os.urandom(8).hex() if is_fire else None,
            protected_tokens=self._config.protected_tokens,
            min_savings=self._config.min_savings,
            policy=self._config.policy,
            mode=mode,
            provider=call.provider,
            model=call.model,
            agent=call.agent,
            conversation_id=call.conversation_id,
            server_address=host_of(call.base_url),
            **figures,
        )
