"""Deciding one call: from usage if this worker has followed the conversation, and by the schedule if not."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from otel_prune.base.config import PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.base.reports import Reason
from otel_prune.core.cache_view import CacheView
from otel_prune.core.call import CallInfo
from otel_prune.core.clearing import Clearing
from otel_prune.core.deployments import Deployments, Shown, hides_model
from otel_prune.core.endpoint import Endpoints
from otel_prune.core.engine import Decision, decide
from otel_prune.core.estimates import Estimates, Preamble
from otel_prune.core.intake import Intake, take_in
from otel_prune.core.markers import RequestMarkers
from otel_prune.core.policies import Prices, should_fire
from otel_prune.core.routes import Route, Routes, routes_for
from otel_prune.core.schedule import Basis, Schedule, is_current
from otel_prune.core.server_clearing import server_stop
from otel_prune.formats.form import Form
from otel_prune.records.conversation import Conversation
from otel_prune.records.ledger import DEFAULT_RATE
from otel_prune.records.recognition import Gap

_USERS_CODE = "a keep predicate or an estimator"
_NO_USAGE_YET = (
    "otel_prune: a long history went out whole, because this Pruner has had no usage yet. After a restart "
    'that happens once. If your workers make one call a process, set store = "none" (OTEL_PRUNE_STORE=none).'
)


class Incoming(NamedTuple):
    """A request as its worker made it."""

    form: Form
    messages: Sequence[Any]
    call: CallInfo
    preamble: Preamble


class Choice(NamedTuple):
    """A call's decision, and what is needed to carry it out."""

    decision: Decision
    intake: Intake
    route: Route
    cache: CacheView
    markers: RequestMarkers  # those to add
    cleared_before: int  # the results that the request before this one left out
    shown: Shown


class Decider:
    """Takes a history's new messages into its conversation, decides the call, and enters a fire there."""

    def __init__(
        self,
        config: PruneConfig,
        clearing: Clearing,
        estimates: Estimates,
        warnings: Warnings,
        markers_class: type[RequestMarkers],
    ) -> None:
        self._config, self._clearing, self._estimates = config, clearing, estimates
        self._warnings, self._markers_class = warnings, markers_class
        self.deployments = Deployments(config.cache)
        self.endpoints = Endpoints()

    def choose(self, conversation: Conversation, incoming: Incoming, now: float, gap: Gap) -> Choice:
        """Decide a call. `gap` is the calls just before it that this worker did not see."""
        status = conversation.status
        has_usage = self.deployments.has_had_usage or conversation.ledger.measured > 0
        if status.overflowed:  # that calls for clearing all that we can, whatever other workers do
            conversation.leave_schedule()
        elif self._config.store == "none" or (status.has_missed_calls and has_usage):
            return self._by_schedule(conversation, incoming, now, gap)
        return self._by_usage(conversation, incoming, now, gap)

    def _by_usage(self, conversation: Conversation, incoming: Incoming, now: float, gap: Gap) -> Choice:
        """Decide this one call, from what usage has shown."""
        _, messages, call, _ = incoming
        status, shown = conversation.status, self.deployments.shown(call)
        routes = self._routes(shown.model_for_route(call.model), call)
        is_retry = conversation.length == len(messages)
        intake = self._take_in(conversation, incoming, routes.chosen(status))
        route = routes.chosen(status)
        cache = self._cache_view(conversation, incoming, shown, route, now)

        def objection(candidates: int, savings: int) -> Reason | None:
            carried = max(status.carried, savings) if is_retry else status.carried + savings
            chance = None if status.overflowed else cache.chance(candidates, savings, carried)
            if chance and not should_fire(self._config, chance):
                return "below_payback"
            return None if route in ("client", "server") else "signed_reasoning"

        try:
            if intake.keep_error:
                raise intake.keep_error
            decision = decide(
                history_len=len(messages),
                seen=min(status.seen, server_stop(conversation)) if route == "server" else status.seen,
                results=conversation.results.indexes[conversation.cleared :],
                protected_tokens=self._config.protected_tokens,
                min_savings=0 if status.overflowed else self._config.min_savings,
                estimators=self._estimates.for_engine(conversation, messages, self._config.protected_tokens),
                objection=objection,
            )
        except Exception as error:
            self._warnings.failure(_USERS_CODE, error)
            decision = Decision("error")
        if decision.reason is None:
            conversation.fire(decision.candidates, len(messages))
        elif not is_retry:
            conversation.carry(decision.savings)
        if gap.ends_at and not decision.boundary and self.could_be_pruned(conversation):
            self._warnings.once("no usage yet", _NO_USAGE_YET)
        return Choice(decision, intake, route, cache, cache.markers, cache.cached.cleared, shown)

    def _by_schedule(self, conversation: Conversation, incoming: Incoming, now: float, gap: Gap) -> Choice:
        """Decide as every worker does that has not seen all of a conversation's calls."""
        form, messages, call, preamble = incoming
        routes = self._routes(call.model, call)
        tariff = self.deployments.documented_tariff(call, form, messages)
        # A worker that keeps nothing could never learn that a hidden model refuses markers.
        may_add = self._config.cache_markers and not (
            self._config.store == "none" and hides_model(call.model or "")
        )
        markers = self._markers_class(
            form, messages, call, tariff.cache, may_add=may_add, on_server=routes.unsigned == "server"
        )
        prices = Prices.of(tariff, is_long_lived=markers.is_long_lived)
        basis = Basis.of(form, routes, prices, preamble, markers)

        known, before = conversation.length, conversation.cleared
        if not is_current(conversation, basis, messages):
            conversation.start_schedule(basis, preamble.messages)
        intake = self._take_in(conversation, incoming, routes.unsigned, known)
        conversation.update_savings()
        schedule = Schedule(self._config, conversation, basis, markers)
        decision = schedule.catch_up(self._estimates, messages)
        if error := intake.keep_error or schedule.error:  # a result that `keep` fails on stays everywhere
            self._warnings.failure(_USERS_CODE, error)

        cleared = conversation.cleared
        if gap.ends_at:
            before = cleared - decision.candidates if decision.reason is None else cleared
        if cleared > before:  # more than this call's own, after a request that went out whole
            if decision.reason or decision.candidates != cleared - before:
                decision = Decision(
                    None, decision.boundary, cleared - before, conversation.savings(before, cleared)
                )
        elif decision.reason is None:  # a retry
            decision = Decision("no_candidates", decision.boundary)

        route, shown = routes.chosen(conversation.status), self.deployments.shown(call)
        cache = self._cache_view(conversation, incoming, shown, route, now, markers)
        # Markers change nothing that is cached, so workers agree well enough if each sends what it can.
        is_unknown = shown.model is None and shown.writes is None
        is_untried = (
            is_unknown and route == routes.unsigned and not self.endpoints.of(call).is_paused("markers")
        )
        return Choice(decision, intake, route, cache, markers if is_untried else cache.markers, before, shown)

    def _routes(self, model: str | None, call: CallInfo) -> Routes:
        has_predicate = self._clearing.keep is not None
        return routes_for(self._config.signed_reasoning, model or "", call, has_keep_predicate=has_predicate)

    def _take_in(
        self, conversation: Conversation, incoming: Incoming, route: Route, known: int = 0
    ) -> Intake:
        form, messages, call, _ = incoming
        intake = take_in(
            conversation, form, messages, self._clearing, call.is_rejected, on_server=route == "server"
        )
        return intake.after(known) if known else intake

    def _cache_view(
        self,
        conversation: Conversation,
        incoming: Incoming,
        shown: Shown,
        route: Route,
        now: float,
        searched: RequestMarkers | None = None,
    ) -> CacheView:
        form, messages, call, _ = incoming
        tariff = self.deployments.tariff(call, shown, form, messages, now)
        may_add = self._config.cache_markers and not self.endpoints.of(call).is_paused("markers")
        markers = self._markers_class(
            form, messages, call, tariff.cache, may_add=may_add, on_server=route == "server"
        )
        return CacheView(
            conversation,
            call.model,
            tariff,
            searched if searched and searched.is_like(markers) else markers,
            now,
        )

    def could_be_pruned(self, conversation: Conversation) -> bool:
        """Whether the history is large enough for another worker to have fired on it."""
        size = conversation.ledger.tokens_before(conversation.length)
        savings = sum(conversation.results.excess) * DEFAULT_RATE
        return size > self._config.protected_tokens and savings > self._config.min_savings
