"""The sums that a replay reports, for one conversation or for many."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from otel_prune.tools.replay.rehearsal import Rehearsed

Outcome = Literal["loss", "even", "saving"]


def percent_change(ratio: float) -> float:
    return round(100 * (ratio - 1), 1)


def outcome_of(ratio: float) -> Outcome:
    """Judged on the figure that is shown, so that a count of losses agrees with a table of them."""
    percent = percent_change(ratio)
    return "loss" if percent > 0 else "saving" if percent < 0 else "even"


@dataclass(slots=True)
class Pair:
    """One quantity without pruning and with it."""

    unpruned: float = 0
    pruned: float = 0

    def add(self, unpruned: float, pruned: float) -> None:
        self.unpruned += unpruned
        self.pruned += pruned

    def raise_to(self, unpruned: float, pruned: float) -> None:
        self.unpruned = max(self.unpruned, unpruned)
        self.pruned = max(self.pruned, pruned)

    @property
    def difference(self) -> float:
        return self.pruned - self.unpruned

    @property
    def ratio(self) -> float:
        return self.pruned / self.unpruned if self.unpruned else 1.0


@dataclass(slots=True)
class Figures:
    calls: int = 0
    """Calls with recorded usage. `input_tokens` sums these; every other figure has the estimated ones too."""
    input_tokens: int = 0
    estimated_calls: int = 0
    past_limit_calls: int = 0
    """Calls whose recorded prompt is over the context limit. No saving is claimed for them."""
    fires: int = 0
    last_fire: int = 0
    """The number of that call, in one conversation."""
    skips: Counter[str] = field(default_factory=Counter)
    peak_context: Pair = field(default_factory=Pair)
    tokens: Pair = field(default_factory=Pair)
    units: Pair = field(default_factory=Pair)
    """Cost as a number of uncached input tokens, which needs no price."""
    priced_usd: Pair = field(default_factory=Pair)
    unpriced_calls: int = 0
    unpriced_tokens: int = 0
    unpriced_units: Pair = field(default_factory=Pair)
    losing_conversations: int = 0

    def count(self, call: Rehearsed) -> None:
        if call.estimated:
            self.estimated_calls += 1
        else:
            self.calls += 1
            self.input_tokens += call.unpruned_tokens
        self.past_limit_calls += call.past_limit
        if call.evaluation.decision == "fire":
            self.fires, self.last_fire = self.fires + 1, self.replayed_calls
        else:
            self.skips[str(call.evaluation.reason)] += 1
        self.peak_context.raise_to(call.unpruned_tokens, call.pruned_tokens)
        self.tokens.add(call.unpruned_tokens, call.pruned_tokens)
        self.units.add(call.unpruned_units, call.pruned_units)
        if call.unpruned_cost is None or call.pruned_cost is None:
            self.unpriced_calls += 1
            self.unpriced_tokens += call.unpruned_tokens
            self.unpriced_units.add(call.unpruned_units, call.pruned_units)
        else:
            self.priced_usd.add(call.unpruned_cost, call.pruned_cost)

    def end_conversation(self) -> None:
        """For the figures of one conversation, once all its calls are counted."""
        self.losing_conversations = int(self.outcome == "loss")

    def absorb(self, other: "Figures") -> None:
        self.calls += other.calls
        self.input_tokens += other.input_tokens
        self.estimated_calls += other.estimated_calls
        self.past_limit_calls += other.past_limit_calls
        self.fires += other.fires
        self.skips.update(other.skips)
        self.peak_context.raise_to(other.peak_context.unpruned, other.peak_context.pruned)
        self.tokens.add(other.tokens.unpruned, other.tokens.pruned)
        self.units.add(other.units.unpruned, other.units.pruned)
        self.priced_usd.add(other.priced_usd.unpruned, other.priced_usd.pruned)
        self.unpriced_calls += other.unpriced_calls
        self.unpriced_tokens += other.unpriced_tokens
        self.unpriced_units.add(other.unpriced_units.unpruned, other.unpriced_units.pruned)
        self.losing_conversations += other.losing_conversations

    @property
    def replayed_calls(self) -> int:
        return self.calls + self.estimated_calls

    @property
    def usd(self) -> Pair | None:
        """Of all calls, the unpriced ones at the average price. None unless half the tokens have a price."""
        if self.priced_usd.unpruned <= 0 or 2 * self.unpriced_tokens > self.tokens.unpruned:
            return None
        priced, unpriced, price = self.priced_usd, self.unpriced_units, self.average_price
        return Pair(priced.unpruned + price * unpriced.unpruned, priced.pruned + price * unpriced.pruned)

    @property
    def average_price(self) -> float:
        """In USD a unit, over the calls that have a price."""
        priced_units = self.units.unpruned - self.unpriced_units.unpruned
        return self.priced_usd.unpruned / priced_units if priced_units > 0 else 0

    @property
    def cost(self) -> Pair:
        return self.usd or self.units

    @property
    def cost_ratio(self) -> float:
        """Cost with pruning over cost without: above 1 is a loss."""
        return self.cost.ratio

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.cost_ratio)

    @property
    def priced_share(self) -> float:
        return 1 - self.unpriced_tokens / self.tokens.unpruned if self.tokens.unpruned else 0

    @property
    def estimated_share(self) -> float:
        return 1 - self.input_tokens / self.tokens.unpruned if self.tokens.unpruned else 0

    @property
    def is_estimate(self) -> bool:
        """Whether `cost_ratio` rests mostly on assumptions, for want of prices or of usage."""
        return self.usd is None or self.estimated_share > 0.5

    @property
    def is_partly_priced(self) -> bool:
        """Whether `usd` holds calls that have no price of their own."""
        return self.unpriced_calls > 0 and self.usd is not None
