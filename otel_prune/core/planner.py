"""Planning one request: read what is new in it, have it decided, and work out its changes."""

import math
import os
import zlib
from typing import Any

from otel_prune.base.config import PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.base.reports import Evaluation, ReportedMode
from otel_prune.core import by_tool, cache, schedule
from otel_prune.core.clearing import Clearing, Keep, Summarize
from otel_prune.core.decider import CacheTerms, Decider, Route, Routes
from otel_prune.core.intake import Intake, take_in, weigh_instructions
from otel_prune.core.markers import RequestMarkers
from otel_prune.core.plan import Plan
from otel_prune.core.policies import Prices
from otel_prune.core.server_clearing import server_edit
from otel_prune.core.sizes import MeasuredSizes, SavingsEstimator, TokenEstimator, UsersEstimators
from otel_prune.providers import claude
from otel_prune.providers.addresses import host_of
from otel_prune.providers.prices import Tariff, hides_model
from otel_prune.records.endpoint import Endpoint, documented_tariff
from otel_prune.records.fires import Decision
from otel_prune.records.recognition import WorkingCopy
from otel_prune.records.request import CallInfo, Request

_USERS_CODE = "a keep predicate or an estimator"


class Planner:
    """A Pruner's settings and functions, applied to one request at a time."""

    def __init__(
        self,
        config: PruneConfig,
        warnings: Warnings,
        *,
        keep: Keep | None = None,
        summarize: Summarize | None = None,
        token_estimator: TokenEstimator | None = None,
        savings_estimator: SavingsEstimator | None = None,
    ) -> None:
        self._config, self._warnings = config, warnings
        self._clearing = Clearing(config, keep, summarize, warnings)
        self._token_estimator, self._savings_estimator = token_estimator, savings_estimator

    def plan(
        self, copy: WorkingCopy, endpoint: Endpoint, now: float, *, has_had_usage: bool, starts_task: bool
    ) -> tuple[Plan, Evaluation]:
        """Decide a request: from usage if this worker has followed its conversation, else by the schedule."""
        request, conversation, info = copy.request, copy.conversation, copy.request.info
        fires, ledger = conversation.fires, conversation.ledger
        weigh_instructions(conversation, request)
        model, tariff = (
            zlib.crc32(ascii(info.model).encode()),
            endpoint.tariff(info, request, self._config.cache, now),
        )
        # A token is valid only with the body that earned it, so nothing is decided or changed anew.
        is_repeat = info.refers_back and not copy.gap and bool(ledger.last_requests)
        if ledger.overflows:  # that calls for clearing all that we can, whatever other workers do
            conversation.leave_schedule()
        elif (
            info.is_attached
            and copy.is_next_call
            and not ledger.measured
            and conversation.history.outputs.indexes
        ):
            conversation.skip_to(conversation.history.seen)  # its calls bring no usage
        # A session may be used by a worker that never reports usage, so it first has to show that it does.
        may_schedule = info.is_attached or has_had_usage or ledger.measured > 0
        is_scheduled = self._config.store == "none" or (fires.is_scheduled and may_schedule)
        before = fires.cleared
        if is_repeat:
            sent = ledger.last_changes
            route: Route = "client" if sent.placeholders else "nobody" if sent.keep is None else "server"
            decision, intake = Decision("no_candidates"), self._take_in(copy, route)
            markers = RequestMarkers(request, tariff.cache, may_add=sent.markers, on_server=route == "server")
        elif is_scheduled and not ledger.overflows:
            decision, intake, route, markers = self._by_schedule(copy, endpoint, tariff)
            decision, before = _since(before, decision, copy)
        else:
            decision, intake, route, markers, before = self._by_usage(copy, endpoint, tariff, model, now)

        cleared = 0 if route == "nobody" else conversation.fires.cleared
        place = None
        if cleared > before:
            has_opening = cache.has_opening(conversation, endpoint, markers, now)
            rows, length = range(before, cleared), len(request.messages)
            place = cache.surviving_place(
                conversation, rows, length, markers, markers.workers, has_opening=has_opening
            )
        start = decision.boundary.start if decision.boundary else 0
        plan = Plan(copy, endpoint, now, model, tariff, markers, cleared, before, place, start)
        # A worker that followed every call decides from usage. None has, if we saw a call with results.
        is_first_sight = copy.gap is not None and not conversation.history.rows_before(ledger.measured)
        may_differ = (is_first_sight and self._config.store != "none") or (copy.gap and copy.gap.may_be_whole)
        if may_differ and route != "nobody":
            plan.others_settings = self._config
        if cleared and conversation.mode == "active":
            self._add_changes(plan, route, is_repeat=is_repeat)
        if self._config.tool_names:
            plan.unused_tools = by_tool.unused_tools(conversation, request)
        if decision.reason == "signed_reasoning":
            wants_server = self._config.signed_reasoning == "server"
            self._warnings.once("signed", claude.SERVER_UNAVAILABLE if wants_server else claude.HOW_TO_PRUNE)
        figures = self._figures(copy, decision, intake, route)
        return plan, self.evaluation(decision, info, conversation.mode, starts_task=starts_task, **figures)

    def evaluation(
        self, decision: Decision, info: CallInfo, mode: ReportedMode, **figures: Any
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
            provider=info.provider,
            model=info.model,
            agent=info.agent,
            conversation_id=info.conversation_id,
            tenant=info.tenant,
            server_address=host_of(info.base_url),
            **figures,
        )

    def _by_usage(
        self, copy: WorkingCopy, endpoint: Endpoint, tariff: Tariff, model: int, now: float
    ) -> tuple[Decision, Intake, Route, RequestMarkers, int]:
        """Decide this one call from usage. The number is how many results the request before left out."""
        request, conversation = copy.request, copy.conversation
        routes, length = self._routes(endpoint.model_for_route, request), len(request.messages)
        is_retry = conversation.history.length == length
        intake = self._take_in(copy, routes.at(conversation, length))
        ledger, route = conversation.ledger, routes.at(conversation, length)
        markers = self._markers(request, endpoint, tariff, route)
        previous = cache.previous_request(ledger, model, conversation.history.seen)
        before = previous.cleared if previous else 0
        if intake.keep_error:
            return Decision("error"), intake, route, markers, before

        terms = None
        is_lost = ledger.last_digests not in (None, request.preamble.digests)  # by new instructions or tools
        is_warm = previous and not (is_lost or cache.has_expired(previous.at, endpoint, markers, now))
        if is_warm and endpoint.caches(markers.may_be_cached):
            terms = CacheTerms(
                Prices.of(tariff, is_long_lived=cache.is_long_lived(endpoint, markers)),
                markers.workers,
                cache.has_opening(conversation, endpoint, markers, now),
                math.inf if endpoint.missed_fire_read is None else endpoint.missed_fire_read,
            )
        decider = self._decider(copy, routes, markers, terms)
        cached = min(previous.length, length) if previous else 0
        decision = decider.decide(
            MeasuredSizes(ledger, self._config.protected_tokens, cached), is_retry=is_retry
        )
        if decider.error:
            self._warnings.failure(_USERS_CODE, decider.error)
        return decision, intake, route, markers, before

    def _by_schedule(
        self, copy: WorkingCopy, endpoint: Endpoint, tariff: Tariff
    ) -> tuple[Decision, Intake, Route, RequestMarkers]:
        """Decide as every worker does that has not seen all of a conversation's calls."""
        request, conversation, config = copy.request, copy.conversation, self._config
        routes, documented = (
            self._routes(request.info.model, request),
            documented_tariff(request, config.cache),
        )
        # A worker that keeps nothing could never learn that a hidden model refuses markers.
        may_add = config.cache_markers and not (
            config.store == "none" and hides_model(request.info.model or "")
        )
        markers = RequestMarkers(
            request, documented.cache, may_add=may_add, on_server=routes.unsigned == "server"
        )
        basis, known = schedule.Basis.of(request, routes, documented, markers), conversation.history.length
        if not schedule.is_current(conversation, basis, request):
            conversation.start_schedule(basis)
        intake = self._take_in(copy, routes.unsigned).after(known)
        conversation.ledger.update_totals()
        decider = self._decider(copy, routes, markers, basis.cache)
        decision = schedule.catch_up(decider, basis)
        if decider.error:
            self._warnings.failure(_USERS_CODE, decider.error)

        # Markers change nothing that is cached, so workers agree well enough if each sends what it can.
        route = routes.at(conversation, len(request.messages))
        is_untried = endpoint.served_model is None and endpoint.writes is None
        is_alike = route == routes.unsigned and not endpoint.paused(["markers"])
        if not (is_alike and (is_untried or (tariff.cache == documented.cache and may_add))):
            markers = self._markers(request, endpoint, tariff, route)
        return decision, intake, route, markers

    def _routes(self, model: str | None, request: Request) -> Routes:
        has_predicate = self._clearing.keep is not None
        return Routes.of(self._config, model or "", request.info, has_keep_predicate=has_predicate)

    def _markers(self, request: Request, endpoint: Endpoint, tariff: Tariff, route: Route) -> RequestMarkers:
        may_add = self._config.cache_markers and not endpoint.paused(["markers"])
        return RequestMarkers(request, tariff.cache, may_add=may_add, on_server=route == "server")

    def _take_in(self, copy: WorkingCopy, route: Route) -> Intake:
        intake = take_in(copy, self._clearing, on_server=route == "server")
        if intake.keep_error:  # a result that `keep` fails on stays
            self._warnings.failure(_USERS_CODE, intake.keep_error)
        return intake

    def _decider(
        self, copy: WorkingCopy, routes: Routes, markers: RequestMarkers, terms: CacheTerms | None
    ) -> Decider:
        users = UsersEstimators.of(self._token_estimator, self._savings_estimator, copy.request.messages)
        return Decider(self._config, copy.conversation, users, routes, markers, terms)

    def _add_changes(self, plan: Plan, route: Route, *, is_repeat: bool) -> None:
        request, conversation = plan.copy.request, plan.copy.conversation
        if route == "server":
            keep = conversation.ledger.last_changes.keep if is_repeat else None
            plan.server_edit, plan.server_uses = server_edit(plan, self._clearing, keep)
        else:
            plan.placeholders = self._clearing.apply(conversation, request)
        plan.marked = plan.markers.added_to(plan.placeholders or request.messages, conversation)

    def _figures(self, copy: WorkingCopy, decision: Decision, intake: Intake, route: Route) -> dict[str, Any]:
        """The fields of an evaluation that come from its conversation."""
        request, conversation, boundary = copy.request, copy.conversation, decision.boundary
        ledger, length = conversation.ledger, len(request.messages)
        omitted = 0 if route == "nobody" else conversation.omitted
        if route == "server" and conversation.mode == "active":
            omitted = ledger.server_omitted  # only the server's own word counts
        figures: dict[str, Any] = {
            "history_len": length,
            "omitted_tokens": omitted,
            "refetch_count": 0 if route == "nobody" else len(intake.refetches),
            "repeat_count": intake.repeats,
            "task_group": conversation.task_group,
            "missed_calls": copy.gap.missed_calls if copy.gap else 0,
        }
        if boundary and self._token_estimator:
            figures |= {"tail_tokens": boundary.tail_tokens, "estimate_source": "custom"}
        elif boundary:  # it was found with a cautious estimate, and this is our best one
            tail = max(
                ledger.tokens_before(length) - ledger.tokens_before(boundary.start), boundary.tail_tokens
            )
            source = "size" if conversation.fires.progress else ledger.source(boundary.start)
            figures |= {"tail_tokens": tail, "estimate_source": source}
        if self._config.tool_names:
            figures["tool_tokens"] = by_tool.tool_tokens(conversation, request, intake, omitted)
            if decision.reason is None:
                figures["cleared_calls"] = by_tool.cleared_calls(conversation, request, decision.candidates)
        return figures


def _since(before: int, decision: Decision, copy: WorkingCopy) -> tuple[Decision, int]:
    """The schedule's last decision as this request's, and the results that the request before left out.

    `before` is how many this worker had cleared. After a gap, the request before was another worker's.
    """
    cleared = copy.conversation.fires.cleared
    if copy.gap:
        before = cleared - decision.candidates if decision.reason is None else cleared
    if cleared <= before:  # a fire here is that of a retry
        return decision if decision.reason else Decision("no_candidates", decision.boundary), before
    if decision.reason or decision.candidates != cleared - before:  # the last request went out whole
        savings = copy.conversation.ledger.savings(before, cleared)
        decision = Decision(None, decision.boundary, cleared - before, savings)
    return decision, before
