"""A recorded conversation run through the planner in shadow mode. It is replay's one way into the core.

A session checks the whole history at every call, since a worker may have changed it. A recording only
grows, so this skips that check and stays linear however long the conversation is.
"""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from otel_prune.base.config import PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.base.reports import CacheMiss, Evaluation, LongCache, PromptParts
from otel_prune.billing.parts import add_parts
from otel_prune.calls.call import Report
from otel_prune.calls.pipeline import settle
from otel_prune.core.by_tool import savings_by_tool
from otel_prune.core.plan import Plan
from otel_prune.core.planner import Planner
from otel_prune.formats import detect
from otel_prune.formats.anthropic import ANTHROPIC, Anthropic
from otel_prune.formats.converse import CONVERSE
from otel_prune.formats.form import Form
from otel_prune.formats.markers import CACHE_CONTROL, CACHE_POINT, Marker
from otel_prune.formats.openai_chat import OPENAI_CHAT
from otel_prune.formats.pydantic_ai import PYDANTIC_AI
from otel_prune.providers.caches import OuterMarkers
from otel_prune.providers.usage import Usage, read_usage
from otel_prune.records.conversation import Conversation
from otel_prune.records.endpoint import Endpoints
from otel_prune.records.ledger import DEFAULT_RATE
from otel_prune.records.recognition import WorkingCopy, mark_answered
from otel_prune.records.request import CallInfo, Preamble, Request
from otel_prune.telemetry.catalogue import REASONS
from otel_prune.tools.replay.conversation import RecordedCall, Setup
from otel_prune.tools.replay.transcripts import pydantic_ai

TOKENS_A_BYTE = DEFAULT_RATE  # of a call that has no usage
SKIP_REASONS = REASONS


class _Silence(Warnings):
    def once(self, topic: str, message: str) -> None:
        """A replay reports skips in its own words."""


class _TracedMessages(Anthropic):
    """Traces of any provider's calls are read into Anthropic's form, so it must bear any kind of marker."""

    def marked(self, message: Any, marker: Marker) -> Any | None:
        return super().marked(message, Marker(CACHE_CONTROL, {}))


_FORMS: dict[Form, Form] = {ANTHROPIC: _TracedMessages(), PYDANTIC_AI: pydantic_ai.FORM}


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
    preamble: Preamble
    cache_miss: CacheMiss | None  # of the request as it was recorded, so never from estimated usage
    long_cache: LongCache | None

    @property
    def estimated(self) -> bool:
        return self.usage is None


class Rehearsal:
    def __init__(self, config: PruneConfig, rejected: frozenset[str]) -> None:
        self._config = config.model_copy(update={"mode": "shadow", "tool_names": False})
        self._planner, self._endpoints = Planner(self._config, _Silence()), Endpoints()
        self._is_rejected = rejected.__contains__ if rejected else None
        self._conversation = Conversation.new("shadow")
        self._form: Form = OPENAI_CHAT
        self._now = 0.0
        self._request: Request | None = None
        self._setup = Setup()

    def call(self, messages: Sequence[Any], call: RecordedCall, usage: Usage | None) -> Rehearsed:
        """`messages` is the last call's history and what has been added to it since."""
        return self._call(messages, call, usage, None)

    def call_after_rewrite(self, messages: Sequence[Any], call: RecordedCall) -> Rehearsed:
        """A call whose history has taken the place of the last call's, so that both are read in full."""
        before, self._conversation = self._conversation, Conversation.new("shadow")
        if last := self._request:
            last.take_fingerprints(portable=False)
            before.history.fingerprints, before.history.anchor = last.fingerprints, last.anchor
        return self._call(messages, call, read_usage(call.usage), before)

    def tokens_by_tool(self, messages: Sequence[Any], start: int) -> Counter[str]:
        """Of the results from this message on."""
        conversation, request = self._conversation, Request.of(self._form, messages, CallInfo())
        earlier, rows = map(conversation.history.rows_before, (start, len(messages)))
        return savings_by_tool(conversation, request, rows) - savings_by_tool(conversation, request, earlier)

    def _call(
        self,
        messages: Sequence[Any],
        call: RecordedCall,
        usage: Usage | None,
        predecessor: Conversation | None,
    ) -> Rehearsed:
        conversation, known = self._conversation, self._conversation.history.length
        if self._form is OPENAI_CHAT:  # which is also what a history without tool calls looks like
            form = detect(messages[known:]) or OPENAI_CHAT
            self._form = _FORMS.get(form, form)
        self._now = call.at if call.at and 0 < call.at < 2**33 else self._now or time.time()
        # A recording does not show its cache markers. We take it for an attached client that marks its end.
        marker = Marker(CACHE_POINT if self._form is CONVERSE else CACHE_CONTROL, {})
        info = CallInfo(
            call.model,
            can_clear_on_server=True,
            context_management=call.context_management,
            markers=OuterMarkers(automatic=marker, may_be_in_messages=False),
            is_rejected=self._is_rejected,
        )
        request, endpoint = Request.of(self._form, messages, info), self._endpoints.of(info)
        if self._request and call.setup == self._setup and not predecessor:
            request.preamble = self._request.preamble  # weighing the tools anew would double a sweep's time
        else:
            whole = info._replace(system=call.setup.system, tools=call.setup.tools)
            request.preamble = Request.of(self._form, messages, whole).preamble
        if predecessor:
            request.take_fingerprints(portable=False)
        if len(messages) > known:
            mark_answered(conversation, request)
        if usage:
            endpoint.note_usage(usage, None)
        copy = WorkingCopy(request, conversation, predecessor=predecessor)
        plan, evaluation = self._planner.plan(
            copy, endpoint, self._now, has_had_usage=False, starts_task=False
        )
        billed, report = usage or self._estimated_usage(plan), Report(context_management=call.applied_edits)
        bill = settle(self._config, plan, billed, report, False, conversation)
        self._request, self._setup = request, call.setup
        cleared, size = plan.cleared if bill.omitted else 0, bill.size - bill.omitted
        add_parts(bill, plan, conversation.ledger, cleared, size)
        return Rehearsed(
            evaluation,
            bill.size,
            size,
            usage,
            bill.unpruned_cost,
            bill.pruned_cost,
            bill.unpruned_units,
            bill.pruned_units,
            bill.prompt_parts or PromptParts(),
            bill.past_limit,
            request.preamble,
            bill.cache_miss if usage else None,
            bill.long_cache if usage else None,
        )

    def _estimated_usage(self, plan: Plan) -> Usage:
        """Usage from size alone, under a cache that holds all of the call before."""
        ledger, sizes = self._conversation.ledger, self._conversation.history.sizes
        read = max(0, ledger.base + ledger.tokens[-1])
        outer = plan.copy.request.preamble.outer - (self._request.preamble.outer if self._request else 0)
        new = max(1, round((outer + sizes[-1] - sizes[ledger.measured]) * TOKENS_A_BYTE))
        write = 0 if plan.tariff.cache.matches_prefix else new
        return Usage(read + new, read + new, 0, new - write, read, write, 0, True)
