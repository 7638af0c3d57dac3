"""The parts of a conversation's state. Others read them; only `Conversation` changes them."""

from array import array
from dataclasses import dataclass, replace
from typing import NamedTuple

from otel_prune.core.engine import Decision
from otel_prune.providers.server_clearing import USUALLY_COUNTED
from otel_prune.records.table import Table, column

_NOTHING_TO_CLEAR = Decision("no_candidates")


@dataclass(slots=True)
class Results(Table):
    """The tool results that may be cleared, one row each, oldest first.

    Clearing goes oldest first too, so what is cleared is always the first so many rows.
    """

    indexes: "array[int]" = column("I")  # of the message
    slots: "array[int]" = column("H")  # within the message
    excess: "array[int]" = column("I")  # bytes more than its placeholder
    tools: "array[int]" = column("H")  # a row of Tools
    call_digests: "array[int]" = column("I")  # of its call's tool and arguments


@dataclass(slots=True)
class Tools(Table):
    """One row a tool: where to read its name in the caller's history, since we do not keep it."""

    digests: "array[int]" = column("I")
    first_results: "array[int]" = column("I")  # the index of the message
    call_indexes: "array[int]" = column("i")  # of the message that called it; -1 for results without a call
    call_slots: "array[int]" = column("I")


@dataclass(slots=True)
class ToolMarks(Table):
    """One row for each of Tools: the indexes of two of its results, or -1 while it has no such result."""

    first_clearable: "array[int]" = column("i")
    first_spared: "array[int]" = column("i")  # one that Anthropic's server must not clear


@dataclass(slots=True)
class Outputs(Table):
    """One row for every tool result, clearable or not, with running totals of bytes."""

    indexes: "array[int]" = column("I")
    sizes: "array[int]" = column("I")
    argument_sizes: "array[int]" = column("I")  # of their calls


@dataclass(slots=True)
class Fires(Table):
    """One row a fire, with running totals."""

    lengths: "array[int]" = column("I")  # of the history at that call
    cleared: "array[int]" = column("I")  # rows of Results
    omitted: "array[int]" = column("I")  # tokens


class LastRequest(NamedTuple):
    """The last request to one model that came back with usage. Each model has its own cache."""

    model: int  # a digest of its name
    length: int
    cleared: int
    omitted: int
    at: int


@dataclass
class Progress:
    """How far the schedule has gone over the history's calls. It is never stored in Redis."""

    basis: object  # all that it rests on beside the messages
    start: int  # the first message after the opening instructions
    excess: "array[int]" = column("Q", 0)  # running totals, for the rows of Results that it has seen
    length: int = 0  # of the history at the last call
    calls: int = 0
    sent: float = 0.0  # the tokens of those calls without pruning
    carried: float = 0.0
    decision: Decision = _NOTHING_TO_CLEAR  # at the last call

    def copy(self) -> "Progress":
        return replace(self, excess=self.excess[:])


@dataclass(slots=True)
class Status:
    """A conversation's single values, as against its tables."""

    seen: int = 0  # the model has read the messages before this index
    floor: int = 0  # the provider ignores the messages before this index: it compacted them
    has_missed_calls: bool = False  # so the schedule decides, and usage does not
    overflowed: bool = False  # a request was refused as too long, and no usage has come since
    refusals: int = 0  # and how many were
    signed: bool = False  # the history holds signed thinking
    signed_at: int = 0  # first in this message
    signed_over_clears: bool = False  # and the first of it was written while results were left out
    server_omitted: int = 0  # the tokens that the provider last said it had cleared for us
    carried: float = 0.0  # token-calls for which the present candidates have been carried
    billed_cleared: int = 0  # the results that the last request with usage left out
    billed_omitted: int = 0  # and their tokens
    last_requests: tuple[LastRequest, ...] = ()  # latest first
    cache_trust: int = 1  # misses to go before we conclude that no prompt cache is in use
    reports_cache: bool = False  # some usage has had a figure for cached tokens
    was_estimated: bool = False  # the last usage did not give the size of its request
    withheld: float = 0.0  # the savings that were not claimed, in units, less the losses that they covered
    long_cache: bool = False  # cache writes are of the long-lived kind
    opened_at: int = 0  # when the first request with usage was made
    fire_read: int = 0  # the tokens that the last fire's request read from the cache
    fire_missed: bool = False  # and that was less than the docs led us to expect
    uses_counted: int = USUALLY_COUNTED  # the kinds of tool use that the server's `keep` counts
    keep_margin: int = 0  # to add to `keep`, for a server that counts in some other way
    overlaps: bool | None = None  # usage has the cached tokens inside `input_tokens` too; None: not known
    last_smaller: int = 0  # the last prompt's size if so; 0 if that made no difference
    last_read: int = 0  # and what it read from the cache
