"""The ledger record: what usage has shown of a conversation. Only recording a response writes it.

The rules that find how much a step added to the history are here, each a method with its name. Those that
share that among the step's messages are in `steps`.
"""

from array import array
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_prune.base.reports import EstimateSource
from otel_prune.formats.form import FROM_MODEL, HAS_MEDIA
from otel_prune.formats.weight import MEDIA_SIZE
from otel_prune.records.history import History
from otel_prune.records.request import Digests, Preamble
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
from otel_prune.records.table import Table, column, values_of

DEFAULT_RATE = 1 / 3.5  # tokens a byte, until a conversation shows its own
_PREAMBLE_UNIT = 16  # bytes; two bytes a call then follow changes of up to half a megabyte
_DOUBLED_WITHIN, _TRUSTED_BYTES, _SAMPLE_BYTES = 0.01, 4000, 40_000
_MEASURED_ERROR = 0.03  # the usual relative error of a result's tokens, when we saw it arrive
_MODELS_REMEMBERED = 4


@dataclass(slots=True)
class Requests(Table):
    """One row for each request that came back with usage, so that a rewind finds things as they were then."""

    lengths: "array[int]" = column("I")  # of the history
    bases: "array[int]" = column("i")  # the prompt's tokens that are in no message
    rates: "array[int]" = column("H")  # tokens a byte, in 65,536ths
    preambles: "array[int]" = column("H")  # the size of system and tools


class LastRequest(NamedTuple):
    """The last request to one model that came back with usage. Each model has its own cache."""

    model: int  # a digest of its name
    length: int
    cleared: int
    omitted: int
    at: int


class SentChanges(NamedTuple):
    """Which changes of ours a request went out with."""

    markers: bool = False
    placeholders: bool = False
    keep: int | None = None  # of our edit, if the server was to clear


class Measurement(NamedTuple):
    """The size of one request, as its provider counted it."""

    length: int
    tokens: int
    cleared: int  # the results that it was sent without
    by_server: int | None  # their tokens, if the provider cleared them and said so
    preamble: Preamble
    output: int = 0


@dataclass(slots=True)
class Ledger:
    """The tokens of each message. They always describe the whole history, as if nothing had been cleared."""

    history: History  # which it only reads
    tokens: "array[int]" = column("I", 0)  # the running total, up to the last measured request
    requests: Requests = field(default_factory=Requests)
    saved: "array[int]" = column("I", 0)  # the running total, for the measured rows of the history's results
    replies: tuple[int, int, int] = (0, 0, 0)  # within so many messages, the model's tokens and bytes
    # The results in a first request never showed their tokens. While those are a guess: their highest rate.
    guess_ceiling: float = 0.0
    output_tokens: int = 0  # of the last measured request; 0 when unknown
    keeps_reasoning: bool = False  # output that we cannot see was found in the next prompt
    was_estimated: bool = False  # the last usage did not give the size of its request
    overflows: int = 0  # the requests that were refused as too long since the last usage
    opened_at: int = 0  # when the first request with usage was made
    last_requests: tuple[LastRequest, ...] = ()  # latest first
    last_changes: SentChanges = SentChanges()  # noqa: RUF009
    last_digests: Digests | None = None
    last_overlap: tuple[int, int] = (0, 0)  # the last prompt if its figures overlapped, and its cache read
    keep_margin: int = 0  # to add to `keep`, for a server that counts tool uses in no way that we know
    withheld: float = 0.0  # the savings that were not claimed, in units, less the losses that they covered

    def copy(self, history: History) -> "Ledger":
        return Ledger(history, self.tokens[:], self.requests.copy(), self.saved[:], *values_of(self)[4:])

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

    @property
    def server_omitted(self) -> int:
        """The tokens that the provider last said it had cleared for us."""
        return 0 if self.last_changes.keep is None else self.last_requests[0].omitted

    def tokens_before(self, index: int) -> int:
        tokens, sizes = self.tokens, self.history.sizes
        if index < len(tokens):
            return tokens[index]
        return tokens[-1] + int((sizes[index] - sizes[len(tokens) - 1]) * self.rate + 0.5)

    def prompt_up_to(self, length: int) -> int:
        """The tokens of an unpruned prompt of this many messages, with the system prompt of its time."""
        requests = self.requests
        base = requests.bases[max(0, bisect_right(requests.lengths, length) - 1)] if requests.bases else 0
        return max(0, base + self.tokens_before(length))

    def savings(self, first: int, end: int) -> int:
        """The tokens saved by clearing these rows of the history's results."""
        measured, excess = len(self.saved) - 1, self.history.excess
        if end <= measured:
            return self.saved[end] - self.saved[first]
        known = self.saved[measured] - self.saved[min(first, measured)]
        return known + round((excess[end] - excess[max(first, measured)]) * self.rate)

    def share(self, index: int, size: int) -> int:
        """The tokens in `size` bytes of one message."""
        tokens = self.tokens_before(index + 1) - self.tokens_before(index)
        whole = self.history.sizes[index + 1] - self.history.sizes[index]
        share = tokens * size // whole if size < whole else tokens
        if whole - size >= MEDIA_SIZE and self.history.traits[index] & HAS_MEDIA:  # it may be in the rest
            return min(share, round(size * min(self.rate, CAUTIOUS_RATE)))
        return share

    def unseen_output(self) -> int:
        """The tokens of the last measured reply that its size does not explain, such as reasoning."""
        traits, sizes = self.history.traits, self.history.sizes
        start = end = self.measured
        while end < len(traits) and traits[end] & FROM_MODEL:
            end += 1
        visible = round((sizes[end] - sizes[start]) * self.rate)
        return max(0, self.output_tokens - visible) if end > start else 0

    def surely_before(self, index: int, leeway: int, reasoning: int) -> int:
        """`tokens_before` for finding the boundary: what follows the index is overrated by `leeway` at most.

        Usage measures only the step from one request to the next, and not yet the newest. Dense text, such
        as logs or Japanese, says nothing of the text beside it. The newest reply holds `reasoning` as well.
        """
        tokens, sizes, measured = self.tokens, self.history.sizes, len(self.tokens) - 1
        if index > measured:  # text that usage has not covered counts at the cautious rate
            cautious = tokens[-1] + round((sizes[index] - sizes[measured]) * CAUTIOUS_RATE)
            return min(self.tokens_before(index), cautious + leeway) + reasoning
        if not index:
            return 0
        # So does the end of a step at most, since its dense text may lie earlier.
        end = self.requests.lengths[bisect_left(self.requests.lengths, index)]
        return max(tokens[index], tokens[end] - round((sizes[end] - sizes[index]) * CAUTIOUS_RATE))

    def source(self, index: int) -> EstimateSource:
        if not self.requests.lengths:
            return "size"
        if index > self.measured:
            return "extrapolated"
        at_a_call = self.requests.lengths[bisect_left(self.requests.lengths, index)] == index
        return "measured" if at_a_call else "interpolated"

    # Following a history that has changed.

    def rewind(self, length: int) -> None:
        """Keep the requests that had no more than this many messages."""
        self.requests.drop_rows(bisect_right(self.requests.lengths, length))
        del self.tokens[(self.requests.lengths[-1] if self.requests.lengths else 0) + 1 :]
        self.output_tokens = 0

    def drop_trailing(self, length: int) -> None:
        """Count the last request as if it had ended after this many messages."""
        if self.measured > length:
            self.requests.lengths[-1] = length
            del self.tokens[length + 1 :]
            self.requests.drop_rows(bisect_left(self.requests.lengths, length), -1)
        if length < self.history.anchor:  # more than the last reply is to be measured again
            self.output_tokens = 0

    def count_as_instructions(self, index: int, change: int) -> None:
        """Have the next usage take this change in a message's bytes for one in the system prompt."""
        preambles, first = self.requests.preambles, bisect_right(self.requests.lengths, index)
        units = round(change / _PREAMBLE_UNIT)
        preambles[first:] = array("H", [(preamble - units) % 65536 for preamble in preambles[first:]])

    def limit_cleared(self, cleared: int) -> None:
        """Take it that no earlier request left out more results than a rewound history does."""
        self.last_requests = tuple(
            last._replace(cleared=cleared, omitted=self.savings(0, cleared))
            if last.cleared > cleared
            else last
            for last in self.last_requests
        )

    def forget_totals(self) -> None:
        """Drop the running totals of whatever is no longer both in the history and measured."""
        end = min(self.measured, self.history.length)
        del self.saved[self.history.rows_before(end) + 1 :]
        if end < self.replies[0]:
            self.replies = 0, 0, 0

    def update_totals(self) -> None:
        history, (start, tokens, size) = self.history, self.replies
        indexes, excess = history.results.indexes, history.results.excess
        for row in range(len(self.saved) - 1, history.rows_before(self.measured)):
            self.saved.append(self.saved[-1] + self.share(indexes[row], excess[row]))
        for index in range(start, self.measured):
            if history.traits[index] & FROM_MODEL:
                tokens += self.tokens[index + 1] - self.tokens[index]
                size += history.sizes[index + 1] - history.sizes[index]
        self.replies = self.measured, tokens, size

    # Entering what the provider has said.

    def note_answered(self, request: LastRequest, changes: SentChanges, digests: Digests) -> None:
        others = [other for other in self.last_requests if other.model != request.model]
        self.last_requests, self.last_changes = (request, *others[: _MODELS_REMEMBERED - 1]), changes
        self.opened_at, self.overflows, self.last_digests = self.opened_at or request.at, 0, digests

    def estimate(self, sent: Measurement) -> None:
        """Enter a request whose growth is unknown. Its new messages count cautiously, by their size."""
        self.output_tokens = 0
        if sent.length > self.measured:
            rate = min(self.rate, CAUTIOUS_RATE)
            self._add_request(sent, ByKind(rate, rate, rate, rate), self.rate)

    def measure_overflow(self, sent: Measurement) -> None:
        """Enter a request that was too long. A first one is thereby shown to be mostly its messages."""
        size = self.history.sizes[sent.length] - self.history.excess[sent.cleared]
        if self.measured:
            self.measure(sent)
        elif sent.tokens >= size * LEAST_RATE:  # or the error's number was something else
            rate = max(LEAST_RATE, min(MOST_RATE, sent.tokens / max(1, size + sent.preamble.outer)))
            self._add_request(sent, ByKind(rate, rate, rate, rate), rate)
            self.guess_ceiling = rate

    def measure(self, sent: Measurement) -> None:
        if sent.length == self.measured:  # the same history again: any difference is outside the messages
            self._set_base(sent)
        elif not self.requests.lengths:
            self._measure_first(sent)
        else:
            self._measure_step(sent)
        self.output_tokens = sent.output

    def _measure_first(self, sent: Measurement) -> None:
        """A first request may be mostly instructions that we never saw, so its messages go by their size."""
        history = self.history
        left_out = history.excess[sent.cleared]
        ceiling = sent.tokens / max(1, history.sizes[sent.length] - left_out + sent.preamble.outer)
        rate = min(CAUTIOUS_RATE if left_out else DEFAULT_RATE, ceiling)  # a claim rests on the first
        self.guess_ceiling = ceiling if history.rows_before(sent.length) else 0.0
        if sent.by_server and left_out:
            rate, self.guess_ceiling = min(sent.by_server / left_out, MOST_RATE), 0.0
        self._add_request(sent, ByKind(rate, rate, rate, rate), DEFAULT_RATE)

    def _measure_step(self, sent: Measurement) -> None:
        history = self.history
        # While its results are a guess, the first single steps that we see stand for the first request.
        is_sample = (
            self.guess_ceiling
            and self._bytes_seen < _SAMPLE_BYTES
            and history.turns(self.measured, sent.length) == 1
        )
        # The results of the first request that this one is the first to leave out.
        first = end = min(sent.cleared, self.last_requests[0].cleared if self.last_requests else 0)
        if self.guess_ceiling and sent.by_server is None:
            end = max(first, min(sent.cleared, history.rows_before(self.requests.lengths[0])))
        guessed, guessed_size = self.savings(first, end), history.excess[end] - history.excess[first]

        step = self._step(sent, doubt=guessed * SIZE_ERROR)
        self._learn_if_reasoning_is_kept(step)
        rates = share_growth(step)
        self._add_request(sent, rates, rate_follows_recent_text(step, rates, self._bytes_seen))

        if guessed_size > 2 * sum(step.sizes):  # how far the prompt fell is then a measurement
            explained = sum(size * rate for size, rate in zip(step.sizes, rates, strict=True))
            fall = guessed - (step.growth - explained)
            self._guess_again(max(0.0, min(fall / guessed_size, MOST_RATE)), sent)
            self.guess_ceiling = 0.0
        elif is_sample and self._bytes_seen > _TRUSTED_BYTES:
            self._guess_again(min(self.rate, self.guess_ceiling), sent)

    def _guess_again(self, rate: float, sent: Measurement) -> None:
        """Count the messages of the first request at this rate."""
        first, bases = self.requests.lengths[0], self.requests.bases
        opening = [round(size * rate) for size in self.history.sizes[: first + 1]]
        change = opening[-1] - self.tokens[first]
        self.tokens = array("I", [*opening, *(total + change for total in self.tokens[first + 1 :])])
        self.saved, self.replies = array("I", [0]), (0, 0, 0)
        self.update_totals()
        self._set_base(sent)
        bases[:] = bases[-1:] * len(bases)

    @property
    def _bytes_seen(self) -> int:
        """The size of the messages that the rate was learnt from."""
        return self.history.sizes[self.measured] - self.history.sizes[self.requests.lengths[0]]

    def _add_request(self, sent: Measurement, rates: ByKind, rate: float) -> None:
        total, sizes, traits = float(self.tokens[-1]), self.history.sizes, self.history.traits
        for index in range(self.measured, sent.length):
            total += (sizes[index + 1] - sizes[index]) * rates[traits[index]]
            self.tokens.append(round(total))
        self.requests.add_row(sent.length, 0, int(rate * 65536), 0)
        self.update_totals()
        self._set_base(sent)

    def _set_base(self, sent: Measurement) -> None:
        omitted = self.savings(0, sent.cleared) if sent.by_server is None else sent.by_server
        self.requests.bases[-1] = sent.tokens + omitted - self.tokens[-1]
        self.requests.preambles[-1] = _preamble_units(sent)

    def _step(self, sent: Measurement, doubt: float) -> Step:
        """The messages since the last request, less any result that was cleared before we saw it sent."""
        history, start, sizes = self.history, self.measured, [0, 0, 0, 0]
        for index in range(start, sent.length):
            sizes[history.traits[index]] += history.sizes[index + 1] - history.sizes[index]
        if (omitted := sent.by_server) is None:
            rows = min(sent.cleared, history.rows_before(start))
            omitted = self.savings(0, rows)
            if sent.cleared and self.last_requests:
                doubt += abs(omitted - self.last_requests[0].omitted) * _MEASURED_ERROR
            for row in range(rows, sent.cleared):
                sizes[history.traits[history.results.indexes[row]]] -= history.results.excess[row]
        by_kind, expected = ByKind(*sizes), sum(sizes) * self.rate
        added = self._new_instructions_are_no_growth(_preamble_units(sent))
        growth = sent.tokens + omitted - added - self.base - self.tokens[-1]
        if (corrected := self._one_odd_report_is_passed_over(growth, expected)) == growth:
            corrected = self._a_doubled_report_is_halved(growth, expected, sent.tokens)
        return Step(
            by_kind,
            messages=sent.length - start,
            media_messages=history.traits.count(HAS_MEDIA, start, sent.length),
            growth=corrected,
            doubt=doubt + abs(added) * SIZE_ERROR,
            output=self._missed_replies_reasoned_too(sent.length, by_kind.reply),
            rate=self.rate,
        )

    # The rules.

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
        if not self.output_tokens or (turns := self.history.turns(self.measured, length)) < 2:
            return self.output_tokens
        return reply_size * self.rate + self.unseen_output() * turns * (1 + SIZE_ERROR)

    def _learn_if_reasoning_is_kept(self, step: Step) -> None:
        """Reasoning stays in the prompt if a step grew by as much of it as was billed."""
        expected = sum(step.sizes) * step.rate
        if (unseen := self.unseen_output()) > expected:  # less could be mistaken for dense text
            self.keeps_reasoning = abs(step.growth - expected - unseen) < unseen * SIZE_ERROR


def _preamble_units(sent: Measurement) -> int:
    return sent.preamble.size // _PREAMBLE_UNIT % 65536
