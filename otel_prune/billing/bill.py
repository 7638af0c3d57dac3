"""A call's input cost with pruning and without. One side is the usage as reported; the other is modelled.

Amounts are in units of one uncached input token until a Tariff turns them into dollars.
"""

from dataclasses import dataclass
from typing import NamedTuple

from otel_prune.base.reports import CacheMiss, Evaluation, LongCache, Outcome, PromptParts, UnusedTool
from otel_prune.providers.prices import Tariff
from otel_prune.providers.usage import Usage

_TWO_PASSES = 1.9  # as a multiple of the first one's size, which may be an estimate


class Side(NamedTuple):
    """One side of the comparison, in tokens."""

    size: int
    read: int  # from the cache


@dataclass(slots=True)
class Bill:
    """One call's input cost in both scenarios. Pricing fills it in."""

    usage: Usage
    size: int  # of the prompt as it was sent; an estimate if the usage does not give it
    omitted: int
    pruned_units: float
    unpruned_units: float
    pruned_cost: float | None
    unpruned_cost: float | None
    total_cost: float | None  # as really billed, with the output
    assumes_cache: bool = False  # the usage said nothing of a cache that is most likely there
    withheld: float | None = None  # if its saving is not claimed: its conversation's new balance of those
    compacted: tuple[float, float | None] | None = None  # units and cost, if the worker may have compacted
    past_limit: bool = False
    cache_miss: CacheMiss | None = None
    long_cache: LongCache | None = None
    prompt_parts: PromptParts | None = None
    unused_tools: tuple[UnusedTool, ...] = ()

    def dearer_by(self, units: float, dollars: float, *, is_pruned: bool) -> tuple[float, float | None]:
        """The units and cost of a side that is this much dearer than the one that was sent."""
        sent_units, sent_cost = (
            (self.pruned_units, self.pruned_cost) if is_pruned else (self.unpruned_units, self.unpruned_cost)
        )
        return max(0.0, sent_units + units), None if sent_cost is None else max(0.0, sent_cost + dollars)

    def set_other_side(self, units: float, dollars: float, *, is_pruned: bool) -> None:
        """Make the side that was not sent this much dearer than the one that was."""
        other = self.dearer_by(units, dollars, is_pruned=is_pruned)
        if is_pruned:
            self.unpruned_units, self.unpruned_cost = other
        else:
            self.pruned_units, self.pruned_cost = other

    def outcome(self, evaluation: Evaluation) -> Outcome:
        """The bill as observers are told of it."""
        usage = self.usage
        billed = [usage, *(extra.usage for extra in usage.extras)]
        compacted_units, compacted_cost = self.compacted or (self.unpruned_units, self.unpruned_cost)
        return Outcome(
            evaluation=evaluation,
            prompt_tokens=0 if usage.is_sum else usage.context,
            uncached_tokens=sum(part.uncached for part in billed),
            cache_read_tokens=sum(part.cache_read for part in billed),
            cache_write_tokens=sum(part.cache_write for part in billed),
            omitted_tokens=self.omitted,
            pruned_cost=self.pruned_cost,
            unpruned_cost=self.unpruned_cost,
            output_tokens=sum(part.output for part in billed),
            total_cost=self.total_cost,
            pruned_units=self.pruned_units,
            unpruned_units=self.unpruned_units,
            compacted_units=compacted_units,
            compacted_cost=compacted_cost,
            cache_miss=self.cache_miss,
            long_cache=self.long_cache,
            past_limit=self.past_limit,
            prompt_parts=self.prompt_parts,
            unused_tools=self.unused_tools,
        )


def bill_of(usage: Usage, size: int, tariff: Tariff) -> Bill:
    """The bill of a call that pruning did not change. `size` is its prompt's, which picks the price tier."""
    units = units_of(usage, Side(usage.billed, usage.cache_read), tariff)
    cost, output = tariff.usd(units, size), tariff.output_usd(usage.output, size)
    for extra, model in usage.extras:
        beside = bill_of(extra, extra.context, tariff.of(model))
        units += beside.pruned_units
        if cost is not None and beside.pruned_cost is not None and beside.total_cost is not None:
            cost, output = cost + beside.pruned_cost, output + beside.total_cost - beside.pruned_cost
    return Bill(usage, size, 0, units, units, cost, cost, None if cost is None else cost + output)


def excess_of(other: Side, first_pass: Usage, billed: int, tariff: Tariff) -> tuple[float, float]:
    """How much dearer a call would be, in units and dollars, if its first pass read the `other` prompt."""
    sent = units_of(first_pass, Side(first_pass.context, first_pass.cache_read), tariff)
    modelled = units_of(first_pass, other, tariff)
    if billed >= first_pass.context * _TWO_PASSES:  # at least one more pass read the same prompt
        sent, modelled = sent + first_pass.context * tariff.read, modelled + other.size * tariff.read
    dollars = (tariff.usd(modelled, other.size) or 0.0) - (tariff.usd(sent, first_pass.context) or 0.0)
    return modelled - sent, dollars


def units_of(usage: Usage, prompt: Side, tariff: Tariff) -> float:
    """The cost of a prompt whose cache is written as this usage shows."""
    read = min(prompt.read, prompt.size)
    if not usage.cache_write:
        return read * tariff.read + prompt.size - read
    # Where writes are reported, the uncached part is what follows the last marker, and stays as it is.
    uncached = min(usage.uncached, prompt.size - read)
    write = tariff.write + (tariff.long_write - tariff.write) * usage.long_cache_write / usage.cache_write
    return read * tariff.read + uncached + (prompt.size - read - uncached) * write
