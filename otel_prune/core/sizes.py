"""The sizes that the decider is handed: measured by usage, or counted in bytes. Amounts are in tokens."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

from otel_prune.records.history import History
from otel_prune.records.ledger import Ledger
from otel_prune.records.steps import CAUTIOUS_RATE, MOST_RATE

TokenEstimator = Callable[[Sequence[Any], int], int | None]
SavingsEstimator = Callable[[Sequence[Any], Sequence[int]], int]

BYTES_A_TOKEN = 4  # errs towards protecting more
# The share of the protected tokens that may rest on the conversation's own rate, before usage confirms it.
_LEEWAY = 0.04


class Sizes(Protocol):
    """One call of a conversation, as if nothing had been cleared."""

    length: int  # of its history
    seen: int  # the model has read the messages before this index
    cached: int  # the length of the request that is in the cache

    @property
    def calls(self) -> int:
        """How many came before it."""

    def sent(self) -> float:
        """The sum of their prompts."""

    def before(self, index: int) -> float:
        """The messages before this index."""

    def surely_before(self, index: int) -> float | None:
        """The same for finding the boundary, which must not overrate what follows. None without data."""

    def prompt(self, length: int) -> float:
        """A whole prompt of this many messages."""

    def savings(self, first: int, end: int) -> float:
        """What clearing these rows of the history's results saves."""


class MeasuredSizes:
    """The newest call of a conversation that this worker has followed, by its ledger."""

    def __init__(self, ledger: Ledger, protected_tokens: int, cached: int) -> None:
        history, self._ledger = ledger.history, ledger
        self.length, self.seen, self.cached = history.length, history.seen, cached
        self.before, self.savings = ledger.tokens_before, ledger.savings
        self._leeway = round(protected_tokens * _LEEWAY)
        # Providers keep a reply's reasoning when a tool answers it, and may drop it when a person does.
        is_answered_by_tool = history.rows_before(ledger.measured) < len(history.results.indexes)
        self._reasoning = ledger.unseen_output() if ledger.keeps_reasoning and is_answered_by_tool else 0

    @property
    def calls(self) -> int:
        return self._ledger.history.turns(0, self._ledger.history.anchor or self.length)

    def sent(self) -> float:
        requests = self._ledger.requests
        return sum(requests.bases) + sum(map(self._ledger.tokens.__getitem__, requests.lengths))

    def surely_before(self, index: int) -> float | None:
        ledger = self._ledger
        if ledger.overflows:  # caution could leave the agent stuck
            # With no usage and no size in the error, only a further refusal shows that our guess is too low.
            density = 1 if ledger.measured else min(1 + ledger.overflows // 2, MOST_RATE / CAUTIOUS_RATE)
            return ledger.tokens_before(index) * density
        # An opening call may have inherited the usage of a task with the same opening.
        if not (self.seen and ledger.requests.lengths):
            return None
        return ledger.surely_before(index, self._leeway, self._reasoning)

    def prompt(self, length: int) -> float:
        return self._ledger.base + self._ledger.tokens_before(length)


@dataclass(slots=True)
class ByteSizes:
    """Any call of a history, by what no later request can change. So it is the same on every worker."""

    history: History
    start: int  # the first message after the opening instructions
    preamble: int  # what stands for those and the tools
    turn_end: int  # of the model's last turn
    length: int
    seen: int
    cached: int
    calls: int
    sent_before: float  # the sum of the prompts before the last one

    def sent(self) -> float:
        return self.sent_before + self.prompt(self.cached)

    def before(self, index: int) -> float:
        """After the model's turn only the results count: a reminder beside them is gone at the next call."""
        history = self.history
        if index <= self.turn_end:
            return history.sizes[index] / BYTES_A_TOKEN
        indexes, excess = history.results.indexes, history.excess
        results = excess[bisect_left(indexes, index)] - excess[bisect_left(indexes, self.turn_end)]
        return (history.sizes[self.turn_end] + results) / BYTES_A_TOKEN

    surely_before = before

    def prompt(self, length: int) -> float:
        if length <= self.start:
            return self.preamble
        return self.preamble + self.before(length) - self.history.sizes[self.start] / BYTES_A_TOKEN

    def savings(self, first: int, end: int) -> float:
        return (self.history.excess[end] - self.history.excess[first]) / BYTES_A_TOKEN


class UsersEstimators(NamedTuple):
    """The user's own estimators for one request's messages. Each takes the place of the sizes' own."""

    tokens_before: Callable[[int], int | None] | None
    savings: "Callable[[array[int], int, int], int] | None"  # of so many results, from this row on

    @classmethod
    def of(
        cls, tokens: TokenEstimator | None, savings: SavingsEstimator | None, messages: Sequence[Any]
    ) -> "UsersEstimators":
        return cls(
            cache(partial(tokens, messages)) if tokens else None,
            partial(_checked_savings, savings, messages) if savings else None,
        )


def _checked_savings(
    estimator: SavingsEstimator, messages: Sequence[Any], indexes: "array[int]", first: int, count: int
) -> int:
    if not 0 <= (estimate := estimator(messages, indexes[first : first + count].tolist())) < 2**53:
        raise ValueError("savings must be a number of tokens")
    return round(estimate)
