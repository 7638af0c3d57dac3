"""How many tokens each message holds, learnt from the usage that the provider reports.

The rules that find how much a step added to the history are here, each a method with its name. Those that
share that among the step's messages are in `steps`.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from otel_prune.base.reports import EstimateSource
from otel_prune.formats.form import FROM_MODEL, HAS_MEDIA
from otel_prune.formats.weight import MEDIA_SIZE
from otel_prune.records.steps import (
    CAUTIOUS_RATE,
    LEAST_RATE,
    MOST_RATE,
    SIZE_ERROR,
    ByKind,
    Step,
    rate_follows_recent_text,
    share_growth,
)
from otel_prune.records.table import Table, column

DEFAULT_RATE = 1 / 3.5  # tokens a byte, until a conversation shows its own
_PREAMBLE_UNIT = 16  # bytes; two bytes a call then follow changes of up to half a megabyte
_DOUBLED_WITHIN, _TRUSTED_BYTES = 0.01, 4000


@dataclass(slots=True)
class Requests(Table):
    """One row for each request that came back with usage, so that a rewind finds things as they were then."""

    lengths: "array[int]" = column("I")  # of the history
    bases: "array[int]" = column("i")  # the prompt's tokens that are in no message
    rates: "array[int]" = column("H")  # tokens a byte, in 65,536ths
    preambles: "array[int]" = column("H")  # the size of system and tools


@dataclass(slots=True)
class Ledger:
    """The bytes and the tokens of each message of a conversation.

    Counts always describe the whole history, as if nothing had been cleared.
    """

    # One item a message; the running totals have a leading 0.
    traits: bytearray = field(default_factory=bytearray)
    sizes: "array[int]" = column("I", 0)
    tokens: "array[int]" = column("I", 0)  # up to the last measured request
    requests: Requests = field(default_factory=Requests)
    output_tokens: int = 0  # of the last measured request; 0 when unknown
    keeps_reasoning: bool = False  # output that we cannot see was found in the next prompt

    def copy(self) -> "Ledger":
        columns = self.traits[:], self.sizes[:], self.tokens[:], self.requests.copy()
        return Ledger(*columns, self.output_tokens, self.keeps_reasoning)

    @property
    def measured(self) -> int:
        """How many messages usage has covered."""
        return len(self.tokens) - 1

    @property
    def rate(self) -> float:
        return self.requests.rates[-1] / 65536 if self.requests.rates else CAUTIOUS_RATE

    @property
    def base(self) -> int:
        return self.requests.bases[-1] if self.requests.bases else 0

    def append(self, size: int, traits: int) -> None:
        self.sizes.append(self.sizes[-1] + size)
        self.traits.append(traits)

    def set_size(self, index: int, size: int) -> int:
        """Set a message's size. Returns the bytes that it has gained."""
        sizes = self.sizes
        if change := size - (sizes[index + 1] - sizes[index]):
            sizes[index + 1 :] = array("I", [total + change for total in sizes[index + 1 :]])
        return change

    def resize(self, index: int, size: int) -> None:
        """Give a message a new size. The next usage counts that as a change in the system prompt."""
        if change := self.set_size(index, size):
            preambles = self.requests.preambles
            first, units = bisect_right(self.requests.lengths, index), round(change / _PREAMBLE_UNIT)
            self.requests.preambles = preambles[:first] + array(
                "H", [(p - units) % 65536 for p in preambles[first:]]
            )

    def tokens_before(self, index: int) -> int:
        tokens = self.tokens
        if index < len(tokens):
            return tokens[index]
        return tokens[-1] + int((self.sizes[index] - self.sizes[len(tokens) - 1]) * self.rate + 0.5)

    def turns(self, start: int, end: int) -> int:
        """How many times the model spoke within these messages."""
        return count_turns(trait & FROM_MODEL for trait in self.traits[start:end])

    def unseen_output(self) -> int:
        """The tokens of the last measured reply that its size does not explain, such as reasoning."""
        start = end = self.measured
        while end < len(self.traits) and self.traits[end] & FROM_MODEL:
            end += 1
        visible = round((self.sizes[end] - self.sizes[start]) * self.rate)
        return max(0, self.output_tokens - visible) if end > start else 0

    def surely_before(self, index: int, leeway: int, reasoning: int) -> int:
        """`tokens_before` for finding the boundary: what follows the index is overrated by `leeway` at most.

        Usage measures only the step from one request to the next, and not yet the newest. Dense text, such
        as logs or Japanese, says nothing of the text beside it. The newest reply holds `reasoning` as well.
        """
        if index > self.measured:
            return self._unmeasured_text_counts_cautiously(index, leeway) + reasoning
        return self._part_of_a_step_counts_cautiously(index)

    def source(self, index: int) -> EstimateSource:
        if not self.requests.lengths:
            return "size"
        if index > self.measured:
            return "extrapolated"
        at_a_call = self.requests.lengths[bisect_left(self.requests.lengths, index)] == index
        return "measured" if at_a_call else "interpolated"

    def share(self, index: int, size: int) -> int:
        """The tokens in `size` bytes of one message."""
        tokens = self.tokens_before(index + 1) - self.tokens_before(index)
        whole = self.sizes[index + 1] - self.sizes[index]
        share = tokens * size // whole if size < whole else tokens
        if whole - size >= MEDIA_SIZE and self.traits[index] & HAS_MEDIA:  # the media may be in the rest
            return min(share, round(size * min(self.rate, CAUTIOUS_RATE)))
        return share

    def rewind(self, length: int) -> None:
        """Keep the first messages, and the calls that saw no more than those."""
        calls = bisect_right(self.requests.lengths, length)
        if calls < len(self.requests.lengths):
            self.requests.drop_rows(calls)
            del self.tokens[(self.requests.lengths[-1] if calls else 0) + 1 :]
        self.output_tokens = 0
        del self.traits[length:], self.sizes[length + 1 :]

    def unread(self, length: int) -> None:
        """Drop the sizes of the messages from this one on, which are about to be weighed again."""
        del self.traits[length:], self.sizes[length + 1 :]

    def forget_last_request(self) -> None:
        self.requests.drop_rows(-1)
        del self.tokens[max(self.requests.lengths, default=0) + 1 :]
        self.output_tokens = 0

    def drop_trailing(self, length: int) -> None:
        """Keep the first messages, and count the last call as if it had ended there."""
        if self.measured > length:
            self.requests.lengths[-1] = length
            del self.tokens[length + 1 :]
            self.requests.drop_rows(bisect_left(self.requests.lengths, length), -1)
        del self.traits[length:], self.sizes[length + 1 :]

    def measure_opening(self, length: int, context: int, outer_size: int, preamble_size: int) -> None:
        """Enter a first request that overflowed the window, which shows that it is mostly its messages."""
        rate = max(LEAST_RATE, min(MOST_RATE, context / max(1, self.sizes[length] + outer_size)))
        self.tokens = array("I", [round(size * rate) for size in self.sizes[: length + 1]])
        self.requests.add_row(length, context - self.tokens[-1], int(rate * 65536), _preamble(preamble_size))

    def estimate(self, length: int, whole: int, preamble_size: int) -> None:
        """Enter a request of `whole` tokens, counting its new messages cautiously by their size."""
        self.output_tokens = 0
        if length == self.measured:
            return
        rate = min(self.rate, CAUTIOUS_RATE)
        self._add_request(length, whole, ByKind(rate, rate, rate, rate), self.rate, _preamble(preamble_size))

    def measure(
        self, length: int, context: int, omitted: int, output: int, preamble_size: int, doubt: float
    ) -> int:
        """Enter a request that carried `length` messages in `context` tokens, `omitted` (± `doubt`) left out.

        Returns the tokens of growth that the new messages do not explain.
        """
        whole, preamble, unexplained = context + omitted, _preamble(preamble_size), 0.0
        if length == self.measured:
            unexplained = self._later_report_stands(whole, preamble)
        elif not self.requests.lengths:
            rate = self._first_request_goes_by_size(length, whole)
            self._add_request(length, whole, ByKind(rate, rate, rate, rate), DEFAULT_RATE, preamble)
        else:
            step, known = self._step(length, context, omitted, preamble, doubt), self.tokens[-1]
            self._learn_if_reasoning_is_kept(step)
            rates = share_growth(step)
            rate = rate_follows_recent_text(step, rates, self._bytes_seen)
            self._add_request(length, whole, rates, rate, preamble)
            unexplained = step.growth - (self.tokens[-1] - known)
        self.output_tokens = output
        return round(unexplained)

    @property
    def _bytes_seen(self) -> int:
        """The size of the messages that the rate was learnt from."""
        return self.sizes[self.measured] - self.sizes[self.requests.lengths[0]]

    def _add_request(self, length: int, whole: int, rates: ByKind, rate: float, preamble: int) -> None:
        total = float(self.tokens[-1])
        for index in range(self.measured, length):
            total += (self.sizes[index + 1] - self.sizes[index]) * rates[self.traits[index]]
            self.tokens.append(round(total))
        self.requests.add_row(length, whole - self.tokens[-1], int(rate * 65536), preamble)

    def _step(self, length: int, context: int, omitted: int, preamble: int, doubt: float) -> Step:
        start, sizes = self.measured, [0, 0, 0, 0]
        for index in range(start, length):
            sizes[self.traits[index]] += self.sizes[index + 1] - self.sizes[index]
        by_kind, expected = ByKind(*sizes), sum(sizes) * self.rate
        added = self._new_instructions_are_no_growth(preamble)
        growth = context + omitted - added - self.base - self.tokens[-1]
        if (corrected := self._one_odd_report_is_passed_over(growth, expected)) == growth:
            corrected = self._a_doubled_report_is_halved(growth, expected, context)
        return Step(
            by_kind,
            messages=length - start,
            media_messages=self.traits.count(HAS_MEDIA, start, length),
            growth=corrected,
            doubt=doubt + abs(added) * SIZE_ERROR,
            output=self._missed_replies_reasoned_too(length, by_kind.reply),
            rate=self.rate,
        )

    # The rules.

    def _unmeasured_text_counts_cautiously(self, index: int, leeway: int) -> int:
        """Text that usage has not covered counts at the cautious rate, and at most `leeway` more."""
        size = self.sizes[index] - self.sizes[self.measured]
        return min(self.tokens_before(index), self.tokens[-1] + round(size * CAUTIOUS_RATE) + leeway)

    def _part_of_a_step_counts_cautiously(self, index: int) -> int:
        """The end of a step counts at the cautious rate at most, as its dense text may lie earlier."""
        if not index:
            return 0
        end = self.requests.lengths[bisect_left(self.requests.lengths, index)]
        rest = round((self.sizes[end] - self.sizes[index]) * CAUTIOUS_RATE)
        return max(self.tokens[index], self.tokens[end] - rest)

    def _first_request_goes_by_size(self, length: int, whole: int) -> float:
        """A first request may be mostly instructions that we never saw, so it sets no rate."""
        return min(DEFAULT_RATE, whole / max(1, self.sizes[length]))

    def _later_report_stands(self, whole: int, preamble: int) -> int:
        """When the same history is sent again, any difference in its size is outside the messages."""
        change = whole - self.tokens[-1] - self.base
        self.requests.bases[-1] += change
        self.requests.preambles[-1] = preamble
        return change

    def _new_instructions_are_no_growth(self, preamble: int) -> float:
        """What the system prompt and the tools have gained is taken off the growth, by its size."""
        change = (preamble - self.requests.preambles[-1] + 32768) % 65536 - 32768  # the column wraps around
        return change * _PREAMBLE_UNIT * (DEFAULT_RATE if change > 0 else CAUTIOUS_RATE)  # both claim less

    def _one_odd_report_is_passed_over(self, growth: float, expected: float) -> float:
        """If the prompt is back where the last request but one would put it, growth is counted from there."""
        bases = self.requests.bases
        shift = bases[-1] - bases[-2] if len(bases) > 1 else 0
        is_undone = abs(shift) > expected / 2 and abs(growth + shift - expected) < abs(growth - expected)
        return growth + shift if is_undone else growth

    def _a_doubled_report_is_halved(self, growth: float, expected: float, context: int) -> float:
        """A prompt of just twice the expected size is a sum of a stream's running figures."""
        is_doubled = abs(growth - expected - context / 2) < context * _DOUBLED_WITHIN
        return growth - context / 2 if is_doubled and self._bytes_seen > _TRUSTED_BYTES else growth

    def _missed_replies_reasoned_too(self, length: int, reply_size: float) -> float:
        """The replies to calls that we missed count as holding a little more reasoning than the last."""
        if (turns := self.turns(self.measured, length)) < 2 or not self.output_tokens:
            return self.output_tokens
        return reply_size * self.rate + self.unseen_output() * turns * (1 + SIZE_ERROR)

    def _learn_if_reasoning_is_kept(self, step: Step) -> None:
        """Reasoning stays in the prompt if a step grew by as much of it as was billed."""
        expected = sum(step.sizes) * step.rate
        if (unseen := self.unseen_output()) > expected:  # less could be mistaken for dense text
            self.keeps_reasoning = abs(step.growth - expected - unseen) < unseen * SIZE_ERROR


def count_turns(from_model: Iterable[int]) -> int:
    return sum(bool(is_from_model) for is_from_model, _ in groupby(from_model))


def _preamble(size: int) -> int:
    return size // _PREAMBLE_UNIT % 65536
