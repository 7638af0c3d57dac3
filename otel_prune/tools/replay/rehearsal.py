"""A recorded conversation run through the planner in shadow mode.

A session checks the whole history at every call, since a worker may have changed it. A recording only
grows, so this skips that check and stays linear however long the conversation is.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from otel_prune.base.config import PruneConfig
from otel_prune.base.reports import Evaluation, PromptParts
from otel_prune.billing.baseline import baseline_of
from otel_prune.billing.parts import prompt_parts
from otel_prune.billing.recording import record_usage
from otel_prune.billing.request import Request
from otel_prune.core.by_tool import savings_by_tool
from otel_prune.core.call import CallInfo
from otel_prune.formats import detect
from otel_prune.formats.form import Form
from otel_prune.formats.markers import CACHE_CONTROL, Marker
from otel_prune.formats.openai_chat import OPENAI_CHAT
from otel_prune.formats.pydantic_ai import PYDANTIC_AI
from otel_prune.providers.caches import OuterMarkers
from otel_prune.providers.server_clearing import applied_edits
from otel_prune.providers.usage import Usage
from otel_prune.records.conversation import Conversation
from otel_prune.records.ledger import DEFAULT_RATE
from otel_prune.records.recognition import last_turn
from otel_prune.tools.replay.planner import ReplayPlanner
from otel_prune.tools.replay.transcripts import pydantic_ai

# A recording does not show its cache markers. We take it for an attached client that caches automatically.
_AUTOMATIC = OuterMarkers(automatic=Marker(CACHE_CONTROL, {"type": "ephemeral"}))


class Rehearsed(NamedTuple):
    evaluation: Evaluation
    unpruned_tokens: int
    pruned_tokens: int
    usage: Usage | None  # as recorded
    unpruned_cost: float | None
    pruned_cost: float | None
    unpruned_units: float
    pruned_units: float
    prompt_parts: PromptParts  # of the request as it would be sent with pruning
    past_limit: bool  # no saving is claimed, so `pruned_tokens` is `unpruned_tokens`

    @property
    def estimated(self) -> bool:
        return self.usage is None


class Rehearsal:
    def __init__(self, config: PruneConfig, rejected: frozenset[str]) -> None:
        self._planner = ReplayPlanner(config)
        self._is_rejected = rejected.__contains__ if rejected else None
        self._conversation = Conversation("shadow")
        self._form: Form = OPENAI_CHAT
        self._now = 0.0
        self._limit = config.context_limit

    def call(
        self,
        messages: Sequence[Any],
        *,
        model: str | None = None,
        usage: Usage | None = None,
        at: float | None = None,
        context_management: object = None,
        applied: object = None,
    ) -> Rehearsed:
        """`messages` is the last call's history and what has been added to it since."""
        conversation = self._conversation
        if self._form is OPENAI_CHAT:  # which is also what a history without tool calls looks like
            form = detect(messages[conversation.length :]) or OPENAI_CHAT
            self._form = pydantic_ai.FORM if form is PYDANTIC_AI else form
        self._now = at if at is not None and 0 < at < 2**33 else self._now or time.time()
        if len(messages) > conversation.length:
            known = conversation.length
            turn_start, turn_end = last_turn(self._form, messages[known:])
            conversation.mark_answered(known + turn_start if turn_end else 0)
        call = CallInfo(model, can_clear_on_server=True, markers=_AUTOMATIC, is_rejected=self._is_rejected)
        if usage:
            self._planner.deployments.learn(call, usage, None)
        plan = self._planner.plan(conversation, self._form, messages, call, self._now)
        request = plan.request
        request.baseline = baseline_of(self._limit, request.tariff, context_management, None)
        request.may_hide_cache = True
        billed = usage or self._estimated_usage(request)
        bill = record_usage(request, billed, applied_edits(applied), conversation)
        cleared = request.cleared if bill.omitted else 0
        return Rehearsed(
            plan.evaluation,
            bill.size,
            bill.size - bill.omitted,
            usage,
            bill.unpruned_cost,
            bill.pruned_cost,
            bill.unpruned_units,
            bill.pruned_units,
            prompt_parts(conversation, request.layout, request.length, cleared, bill.size - bill.omitted),
            bill.past_limit,
        )

    def tokens_by_tool(self, messages: Sequence[Any]) -> dict[str, int]:
        conversation = self._conversation
        return dict(savings_by_tool(conversation, self._form, messages, len(conversation.results.indexes)))

    def _estimated_usage(self, request: Request) -> Usage:
        """Usage from size alone, under a cache that holds all of the call before."""
        ledger = self._conversation.ledger
        read = max(0, ledger.base + ledger.tokens[-1])
        new = max(1, round((ledger.sizes[-1] - ledger.sizes[ledger.measured]) * DEFAULT_RATE))
        write = 0 if request.tariff.cache.matches_prefix else new
        return Usage(read + new, read + new, 0, new - write, read, write, 0, True)
