"""The schedule: what is cleared in a conversation whose calls this worker has not all seen.

It goes over the history's own calls, and decides each by the engine's six steps and the policy, with sizes
in place of usage. Nothing that a worker has learnt enters, nor the time, so every worker gets the same
answer. A call is decided only from what no later request can change, so the answer only ever grows.

Any change here costs each running conversation a cache miss at the upgrade. A test pins it.
"""

import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple, Self

from otel_prune.base.config import PruneConfig
from otel_prune.base.reports import Reason
from otel_prune.billing.cache import surviving_place
from otel_prune.core.engine import Decision, Estimators, decide
from otel_prune.core.estimates import Estimates, Preamble
from otel_prune.core.markers import RequestMarkers
from otel_prune.core.policies import Chance, Prices, should_fire
from otel_prune.core.routes import Route, Routes
from otel_prune.core.server_clearing import server_stop
from otel_prune.formats.form import FROM_MODEL, HAS_MEDIA, Form
from otel_prune.records.conversation import Conversation

_BYTES_A_TOKEN = 4  # errs towards protecting more
_TURN = re.compile(b"[%s]+" % bytes([FROM_MODEL, FROM_MODEL | HAS_MEDIA]))


class Basis(NamedTuple):
    """All that a schedule rests on beside the messages and the settings."""

    form: Form
    routes: Routes
    prices: Prices
    preamble: int  # the tokens of the instructions and tools, roughly
    slots: int  # for markers of ours
    caches_history: bool
    fixed_markers: tuple[int, ...]  # the places of the worker's on its instructions; its others move on

    @classmethod
    def of(
        cls, form: Form, routes: Routes, prices: Prices, preamble: Preamble, markers: RequestMarkers
    ) -> Self:
        # A system prompt may change a little at every call, so only its nearest power of two counts.
        tokens = 2 ** round(math.log2(max(256, preamble.size / _BYTES_A_TOKEN)))
        fixed = tuple(place for place in markers.workers if place <= preamble.messages)
        return cls(form, routes, prices, tokens, markers.slots, markers.caches_history, fixed)


def is_current(conversation: Conversation, basis: Basis, messages: Sequence[Any]) -> bool:
    """Whether the calls that the schedule has decided would be decided the same way now."""
    if conversation.progress is None or conversation.progress.basis != basis:
        return False
    added = messages[conversation.length : conversation.length + 1]
    return all(map(basis.form.is_from_model, added))  # or its last call may have gained a result


class Schedule:
    """Brings a conversation's fires up to its last call."""

    def __init__(
        self, config: PruneConfig, conversation: Conversation, basis: Basis, markers: RequestMarkers
    ) -> None:
        progress = conversation.progress
        assert progress is not None
        self._config, self._conversation, self._progress = config, conversation, progress
        self._basis, self._markers = basis, markers
        self._sizes, self._indexes = conversation.ledger.sizes, conversation.results.indexes
        self._start_tokens = self._sizes[progress.start] / _BYTES_A_TOKEN
        self._excess = progress.excess
        new_rows = conversation.results.excess[len(self._excess) - 1 :]
        self._excess[-1:] = array("Q", accumulate(new_rows, initial=self._excess[-1]))
        self._stop = server_stop(conversation)
        self.error: Exception | None = None  # what a user's estimator raised
        # The call in hand: the model's last turn, and the end of the last clearable result that answers it.
        self._turn_start = self._turn_end = self._length = self._first_new_row = 0

    def catch_up(self, estimates: Estimates, messages: Sequence[Any]) -> Decision:
        """Decide every call that is new since the last time. Returns the last call's decision."""
        conversation, progress = self._conversation, self._progress
        estimators = Estimators(self._tokens_before, self._savings)
        if estimates.token_estimator:
            estimators.tokens_before = cache(partial(estimates.token_estimator, messages))
        if estimates.savings_estimator:
            estimators.savings = partial(estimates.savings, conversation, messages)

        for turn_start, turn_end, answers_end in self._new_turns():
            self._turn_start, self._turn_end = turn_start, turn_end
            rows = bisect_left(self._indexes, answers_end)
            self._first_new_row = bisect_left(self._indexes, self._turn_end)
            self._length = max(self._turn_end, self._indexes[rows - 1] + 1 if rows else 0)
            progress.calls += 1
            progress.sent += self._prompt_up_to(self._turn_start)
            decision = self._decide(self._indexes[conversation.cleared : rows], estimators)
            if decision.reason is None:
                conversation.fire(decision.candidates, self._length)
            progress.carried = progress.carried + decision.savings if decision.reason else 0.0
            progress.length, progress.decision = self._length, decision
        conversation.settle_schedule(is_frozen=self._is_frozen())
        return progress.decision

    def _decide(self, results: Sequence[int], estimators: Estimators) -> Decision:
        """The decision at the call in hand. If an estimator fails, what earlier calls cleared stays so."""
        try:
            return decide(
                history_len=self._length,
                seen=min(self._turn_start, self._stop) if self._route() == "server" else self._turn_start,
                results=results,
                protected_tokens=self._config.protected_tokens,
                min_savings=self._config.min_savings,
                estimators=estimators,
                objection=self._objection,
            )
        except Exception as error:
            self.error = error
            return Decision("error")

    def _new_turns(self) -> Iterator[tuple[int, int, int]]:
        """Each answered turn of the model: its start, its end, and the end of what answers it."""
        length = self._conversation.length
        turns = [
            turn.span() for turn in _TURN.finditer(self._conversation.ledger.traits, self._progress.length)
        ]
        for (start, end), (answers_end, _) in zip(turns, [*turns[1:], (length, length)], strict=False):
            if end < length:  # or it is a prefill
                yield start, end, answers_end

    def _route(self) -> Route:
        routes, status = self._basis.routes, self._conversation.status
        if not status.signed or status.signed_at >= self._turn_end:
            return routes.unsigned
        return "frozen" if self._is_frozen() else routes.signed

    def _is_frozen(self) -> bool:
        """Whether an alias showed its first signed thinking only after the client had cleared results."""
        routes, status = self._basis.routes, self._conversation.status
        if not status.signed or routes.signed == routes.unsigned:
            return False
        return any(length <= status.signed_at for length in self._conversation.fires.lengths[:1])

    def _objection(self, candidates: int, savings: int) -> Reason | None:
        if self._basis.caches_history and not should_fire(self._config, self._chance(candidates, savings)):
            return "below_payback"
        return None if self._route() in ("client", "server") else "signed_reasoning"

    def _chance(self, candidates: int, savings: int) -> Chance:
        conversation, progress, prices = self._conversation, self._progress, self._basis.prices
        rows = range(conversation.cleared, conversation.cleared + candidates)
        kind, omitted = prices.tariff.cache, self._excess[rows.start] / _BYTES_A_TOKEN
        place = surviving_place(
            conversation,
            rows,
            self._length,
            self._markers,
            kind,
            workers=self._basis.fixed_markers,
            has_opening=True,
        )
        surviving = 0.0
        if place is not None:
            rows_before = min(rows.start, bisect_left(self._indexes, place))
            surviving = self._prompt_up_to(place) - self._excess[rows_before] / _BYTES_A_TOKEN
        written, whole = self._prompt_up_to(self._turn_start), self._prompt_up_to(self._length)
        span = self._sizes[self._indexes[rows.stop - 1] + 1] - self._sizes[self._indexes[rows.start]]
        return Chance(
            prices=prices,
            is_first=not rows.start,
            savings=savings,
            carried=progress.carried + savings,
            between=span / _BYTES_A_TOKEN - savings,
            rewritten=written - omitted - savings - (surviving if surviving >= kind.shortest_entry else 0),
            prompt=whole - omitted,
            calls=progress.calls,
            growth=(whole - self._basis.preamble) / progress.calls,
            written=written,
            sent=lambda: progress.sent,
        )

    def _prompt_up_to(self, index: int) -> float:
        tokens = self._tokens_before(index) - self._start_tokens
        return self._basis.preamble + (tokens if tokens > 0 else 0)

    def _tokens_before(self, index: int) -> float:
        """The tokens before a message, as the call in hand had them.

        After the model's turn only the results count: a reminder beside them is gone at the next call.
        """
        if index <= self._turn_end:
            return self._sizes[index] / _BYTES_A_TOKEN
        results = self._excess[bisect_left(self._indexes, index)] - self._excess[self._first_new_row]
        return (self._sizes[self._turn_end] + results) / _BYTES_A_TOKEN

    def _savings(self, count: int) -> int:
        cleared = self._conversation.cleared
        return (self._excess[cleared + count] - self._excess[cleared]) // _BYTES_A_TOKEN
