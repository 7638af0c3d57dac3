"""The decider. It decides one call by the engine's six steps and the policy, on either kind of sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from otel_prune.base.config import PruneConfig
from otel_prune.base.reports import Reason
from otel_prune.core import engine
from otel_prune.core.cache import surviving_place
from otel_prune.core.markers import RequestMarkers
from otel_prune.core.policies import Chance, Prices, should_fire
from otel_prune.core.server_clearing import server_stop
from otel_prune.core.sizes import Sizes, UsersEstimators
from otel_prune.providers import claude
from otel_prune.records.conversation import Conversation
from otel_prune.records.fires import Decision
from otel_prune.records.request import CallInfo

# Who leaves the cleared results out of a prompt. "frozen": the client does, but may clear no more.
Route = Literal["client", "frozen", "server", "nobody"]


class Routes(NamedTuple):
    """A call's route without signed thinking in its history, and with it. They differ for a model's alias."""

    unsigned: Route
    signed: Route

    @classmethod
    def of(cls, config: PruneConfig, model: str, info: CallInfo, *, has_keep_predicate: bool) -> "Routes":
        if config.signed_reasoning == "ignore":
            return cls("client", "client")
        # The server spares only whole tools, which cannot stand in for a predicate.
        is_possible = info.can_clear_on_server and not has_keep_predicate
        bound: Route = "server" if config.signed_reasoning == "server" and is_possible else "nobody"
        for name in {model, info.model or "", *info.fallbacks}:
            if claude.binds_thinking(name, False):
                return cls(bound, bound)
        return cls("client", bound if claude.binds_thinking(model, True) else "client")

    def at(self, conversation: Conversation, length: int) -> Route:
        """The route of the call whose history has this length."""
        signed_at, fires = conversation.history.signed_at, conversation.fires
        if self.signed == self.unsigned or signed_at is None or signed_at >= length:
            return self.unsigned
        # If the first thinking was signed over placeholders, to put the results back would be an edit too.
        return "frozen" if fires.cleared_at(signed_at) else self.signed


class CacheTerms(NamedTuple):
    """What a fire would have to rewrite depends on these."""

    prices: Prices
    worker_markers: Sequence[int]  # the places of those that stay where they are
    has_opening: bool = True  # the entry that the first request left is still there
    most_surviving: float = math.inf  # in tokens, where fires have read less than the docs promise


@dataclass(slots=True)
class Decider:
    """Decides calls of one conversation, and enters each decision in its fires."""

    config: PruneConfig
    conversation: Conversation
    estimators: UsersEstimators
    routes: Routes
    markers: RequestMarkers
    cache: CacheTerms | None  # None if a fire would rewrite nothing: no cache is in use, or it has expired
    error: Exception | None = None  # what a user's estimator raised
    _server_stop: int | None = field(default=None, init=False)

    def decide(self, sizes: Sizes, *, is_retry: bool = False) -> Decision:
        """Decide the call that `sizes` describes. If an estimator fails, what is cleared stays so."""
        conversation, fires = self.conversation, self.conversation.fires
        history, is_too_long = conversation.history, conversation.ledger.overflows > 0
        route, seen = self.routes.at(conversation, sizes.length), sizes.seen
        if route == "server":
            self._server_stop = self._server_stop or server_stop(conversation)
            seen = min(seen, self._server_stop)

        def objection(candidates: int, savings: int) -> "Reason | None":
            if route not in ("client", "server"):
                return "signed_reasoning"
            carried = max(fires.carried, savings) if is_retry else fires.carried + savings
            cache = None if is_too_long else self.cache
            if cache and not should_fire(
                self.config, self._chance(cache, sizes, candidates, savings, carried)
            ):
                return "below_payback"
            return None

        users, cleared = self.estimators, fires.cleared
        savings = users.savings and partial(users.savings, history.results.indexes, cleared)
        try:
            decision = engine.decide(
                history_len=sizes.length,
                seen=seen,
                results=history.results.indexes[cleared : history.rows_before(sizes.length)],
                protected_tokens=self.config.protected_tokens,
                min_savings=0 if is_too_long else self.config.min_savings,
                estimators=engine.Estimators(
                    users.tokens_before or sizes.surely_before,
                    savings or (lambda count: int(sizes.savings(cleared, cleared + count))),
                ),
                objection=objection,
            )
        except Exception as error:
            decision, self.error = Decision("error"), error
        if decision.reason is None:
            fires.add(sizes.length, decision.candidates)
        elif not is_retry:
            fires.carried += decision.savings
        if decision.boundary and decision.reason and seen < sizes.seen:
            blocked = history.rows_before(min(decision.boundary.start, sizes.seen)) - history.rows_before(
                seen
            )
            return decision._replace(reason="behind_kept_result") if blocked > 0 else decision
        return decision

    def _chance(self, terms: CacheTerms, sizes: Sizes, count: int, savings: int, carried: float) -> Chance:
        """The figures that a policy weighs for a fire of this many candidates."""
        conversation, history, kind = self.conversation, self.conversation.history, terms.prices.tariff.cache
        rows = range(conversation.fires.cleared, conversation.fires.cleared + count)
        place = surviving_place(
            conversation,
            rows,
            sizes.length,
            self.markers,
            terms.worker_markers,
            has_opening=terms.has_opening,
        )
        surviving = 0.0
        if place is not None:
            surviving = sizes.prompt(place) - sizes.savings(0, min(rows.start, history.rows_before(place)))
        surviving = min(surviving if surviving >= kind.shortest_entry else 0, terms.most_surviving)
        omitted, calls = sizes.savings(0, rows.start), sizes.calls
        written, whole = sizes.prompt(sizes.cached), sizes.prompt(sizes.length)
        first, last = history.results.indexes[rows.start], history.results.indexes[rows.stop - 1]
        return Chance(
            prices=terms.prices,
            is_first=not (rows.start or history.floor),
            savings=savings,
            carried=carried,
            between=sizes.before(last + 1) - sizes.before(first) - savings,
            rewritten=written - omitted - savings - surviving,
            prompt=whole - omitted,
            calls=calls,
            growth=(whole - sizes.prompt(0)) / max(1, calls),
            written=written,
            sent=sizes.sent,
        )
