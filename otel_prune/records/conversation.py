"""What is remembered about one conversation: numbers and fingerprints, never text.

Its methods are the only code that changes it. One that a store holds is never changed: callers change a
copy and store that.
"""

from array import array
from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field

from otel_prune.base.reports import ReportedMode
from otel_prune.formats.form import FROM_MODEL
from otel_prune.formats.pairing import Pair
from otel_prune.providers.server_clearing import USUALLY_COUNTED
from otel_prune.providers.usage import Usage
from otel_prune.records.ledger import Ledger
from otel_prune.records.records import (
    Fires,
    LastRequest,
    Outputs,
    Progress,
    Results,
    Status,
    ToolMarks,
    Tools,
)
from otel_prune.records.steps import LEAST_RATE, MOST_RATE, SIZE_ERROR
from otel_prune.records.table import column, values_of

_MEASURED_ERROR = 0.03  # the usual relative error of a result's tokens, when we saw it arrive
_MODELS_REMEMBERED = 4
_ROW_BITS = 2**32 - 1


@dataclass(slots=True)
class Conversation:
    """One conversation's sizes, results, fires and status."""

    mode: ReportedMode
    fingerprints: bytes = b""
    anchor: int = 0  # the messages before this index will not change as the conversation goes on
    revision: int = 0
    ledger: Ledger = field(default_factory=Ledger)
    results: Results = field(default_factory=Results)
    saved: "array[int]" = column("I", 0)  # the running total of tokens, for the measured rows of `results`
    tools: Tools = field(default_factory=Tools)
    fires: Fires = field(default_factory=Fires)
    status: Status = field(default_factory=Status)
    task_group: int | None = None  # while a holdout is running
    tool_marks: ToolMarks = field(default_factory=ToolMarks)
    outputs: Outputs = field(default_factory=Outputs)
    # The rest can be worked out again, and is not stored in Redis.
    calls: "array[int]" = column("Q")  # each row of `results` under its call's digest, sorted
    progress: Progress | None = None
    replies: tuple[int, int, int] = (0, 0, 0)  # within so many messages, the model's tokens and bytes

    def __post_init__(self) -> None:
        if len(self.calls) != len(digests := self.results.call_digests):
            self.calls = array("Q", sorted(digest << 32 | row for row, digest in enumerate(digests)))

    def next_revision(self) -> "Conversation":
        """A copy to change."""
        copy = self.revision_for_usage()
        copy.results, copy.tools, copy.calls = self.results.copy(), self.tools.copy(), self.calls[:]
        copy.tool_marks, copy.outputs = self.tool_marks.copy(), self.outputs.copy()
        copy.progress = self.progress.copy() if self.progress else None
        return copy

    def revision_for_usage(self) -> "Conversation":
        """A copy for a provider's answer to change. It shares what was read from the history."""
        return Conversation(
            self.mode,
            self.fingerprints,
            self.anchor,
            self.revision + 1,
            self.ledger.copy(),
            self.results,
            self.saved[:],
            self.tools,
            self.fires.copy(),
            Status(*values_of(self.status)),
            self.task_group,
            self.tool_marks,
            self.outputs,
            self.calls,
            self.progress,
            self.replies,
        )

    @property
    def length(self) -> int:
        return len(self.ledger.traits)

    @property
    def cleared(self) -> int:
        """How many rows of `results` are cleared."""
        return self.fires.cleared[-1] if self.fires.cleared else 0

    @property
    def omitted(self) -> int:
        return self.fires.omitted[-1] if self.fires.omitted else 0

    def savings(self, first: int, end: int) -> int:
        """The tokens saved by clearing these rows of `results`."""
        measured = len(self.saved) - 1
        total = self.saved[min(end, measured)] - self.saved[min(first, measured)]
        rows = slice(max(first, measured), end)
        return total + sum(map(self.ledger.share, self.results.indexes[rows], self.results.excess[rows]))

    def has_call(self, digest: int) -> bool:
        """Whether a row of `results` answers the call with this digest."""
        at = bisect_left(self.calls, digest << 32)
        return at < len(self.calls) and self.calls[at] >> 32 == digest

    def rows_of_call(self, digest: int) -> list[int]:
        first, end = bisect_left(self.calls, digest << 32), bisect_left(self.calls, (digest + 1) << 32)
        return [call & _ROW_BITS for call in self.calls[first:end]]

    @property
    def lacks_details(self) -> bool:
        """Whether it was stored without `tool_marks` and `outputs`."""
        return len(self.tool_marks.first_spared) != len(self.tools.digests)

    # What the history did.

    def note_missed_calls(self, turn_start: int) -> None:
        """Note that calls which we did not see have answered the messages before this index."""
        self.status.has_missed_calls, self.status.overflowed, self.status.seen = True, False, turn_start
        self.progress = None

    def start_schedule(self, basis: object, start: int) -> None:
        """Forget what was read from the history, to read it as a new worker would. Usage stays."""
        status, self.progress, self.fires = self.status, Progress(basis, start), Fires()
        self.ledger.unread(status.floor)
        self._drop_results_from(0)
        status.signed = status.signed_over_clears = False

    def leave_schedule(self) -> None:
        self.status.has_missed_calls, self.progress = False, None

    def assign(self, mode: ReportedMode, task_group: int | None) -> None:
        self.mode, self.task_group = mode, task_group

    def set_history(self, fingerprints: bytes, anchor: int) -> None:
        self.fingerprints, self.anchor = fingerprints, anchor

    def mark_read(self, index: int) -> None:
        self.status.seen = index

    def mark_answered(self, turn_start: int) -> None:
        """Mark as read what the model was billed for, or what it was sent and then answered."""
        billed = 0 if self.status.overflowed else self.ledger.measured  # a refusal may have measured it
        self.status.seen = max(billed, min(turn_start, self.length))

    def branch_at(self, length: int) -> None:
        """Keep only what was measured and fired within the first `length` messages."""
        self.ledger.rewind(length)
        self.fires.drop_rows(bisect_right(self.fires.lengths, length))
        self.status.overflowed = self.status.overflowed and length >= self.anchor  # it is no shorter
        self.status.carried = 0.0
        self._forget_results_from(length)
        if not self.outputs.indexes:  # a new conversation, which only opens like this one
            self.leave_schedule()

    def trim(self, length: int) -> None:
        """Go on although the last request's later messages, such as a reminder, are gone or changed."""
        self.ledger.drop_trailing(length)
        if length < self.anchor:  # more than the last reply is to be measured again
            self.ledger.output_tokens = 0
        fires = self.fires
        fires.drop_rows(bisect_right(fires.cleared, bisect_left(self.results.indexes, length)))
        fires.lengths = array("I", [min(at, length) for at in fires.lengths])
        self._forget_results_from(length)

    def compact(self, index: int) -> None:
        """Forget the messages before this one, which the provider has compacted and now ignores."""
        self.ledger = Ledger()
        for _ in range(index):
            self.ledger.append(0, 0)
        self.fires = Fires()
        self._drop_results_from(0)
        status = self.status
        status.floor, status.carried, status.signed, status.signed_over_clears = index, 0.0, False, False
        status.overflowed = status.overflowed and index >= self.anchor
        status.billed_cleared = status.billed_omitted = status.server_omitted = status.fire_read = 0
        self.progress = Progress(self.progress.basis, self.progress.start) if self.progress else None

    def add_message(self, size: int, traits: int) -> None:
        self.ledger.append(size, traits)

    def resize_message(self, index: int, size: int) -> None:
        sizes = self.ledger.sizes
        if self.progress and index >= self.progress.start and size != sizes[index + 1] - sizes[index]:
            self.progress = None
        self.ledger.resize(index, size)

    def discount_unread(self, index: int, size: int) -> None:
        """Take off a new message's size the bytes that never reach the model."""
        sizes = self.ledger.sizes
        self.ledger.set_size(index, max(0, sizes[index + 1] - sizes[index] - size))

    def note_signed_thinking(self, index: int) -> None:
        status = self.status
        status.signed, status.signed_at = True, index
        status.signed_over_clears = status.billed_cleared > 0 and not status.server_omitted

    def add_tool(self, pair: Pair, digest: int) -> int:
        """Add a result's tool if it is new. Returns its row."""
        if digest not in self.tools.digests:
            self.tools.add_row(digest, pair.message_index, pair.call_index, pair.call_slot)
        tool = self.tools.digests.index(digest)
        while len(self.tool_marks.first_spared) <= tool:
            self.tool_marks.add_row(-1, -1)
        return tool

    def add_output(
        self, index: int, tool: int, size: int, argument_size: int, *, is_clearable: bool, is_spared: bool
    ) -> None:
        outputs, marks = self.outputs, self.tool_marks
        if outputs.indexes:
            size, argument_size = outputs.sizes[-1] + size, outputs.argument_sizes[-1] + argument_size
        outputs.indexes.append(index)
        outputs.sizes.append(size)
        outputs.argument_sizes.append(argument_size)
        if is_clearable and marks.first_clearable[tool] < 0:
            marks.first_clearable[tool] = index
        if is_spared and marks.first_spared[tool] < 0:
            marks.first_spared[tool] = index

    def add_clearable(self, pair: Pair, tool: int, call_digest: int, excess: int) -> None:
        results = self.results
        insort(self.calls, call_digest << 32 | len(results.indexes))
        results.indexes.append(pair.message_index)
        results.slots.append(pair.result.slot)
        results.excess.append(excess)
        results.tools.append(tool)
        results.call_digests.append(call_digest)

    def total_replies(self, length: int) -> tuple[int, int]:
        """The tokens and the bytes of the model's own messages among the first so many."""
        ledger = self.ledger
        start, tokens, size = self.replies if self.replies[0] <= length else (0, 0, 0)
        for index in range(start, length):
            if ledger.traits[index] & FROM_MODEL:
                tokens += ledger.tokens_before(index + 1) - ledger.tokens_before(index)
                size += ledger.sizes[index + 1] - ledger.sizes[index]
                self.replies = index + 1, tokens, size
        return tokens, size

    # What we decided.

    def fire(self, count: int, length: int) -> None:
        """Clear this many more results, at the call whose history has this length."""
        cleared = self.cleared + count
        self.fires.add_row(length, cleared, self.omitted + self.savings(self.cleared, cleared))
        self.status.carried = 0.0

    def settle_schedule(self, *, is_frozen: bool) -> None:
        """Make the status agree with the schedule, whose fires have replaced those of earlier requests."""
        self.status.signed_over_clears = is_frozen
        self.status.billed_cleared = min(self.status.billed_cleared, self.cleared)
        self.status.uses_counted, self.status.keep_margin = USUALLY_COUNTED, 0  # as other workers count

    def carry(self, savings: int) -> None:
        """Count one more call that goes out with candidates which would have saved this much."""
        self.status.carried += savings

    # What the provider answered.

    def note_overflow(self) -> None:
        self.status.refusals = self.status.refusals + 1 if self.status.overflowed else 1
        self.status.overflowed = True

    def enter_refused_size(
        self, request: LastRequest, tokens: int, outer_size: int, preamble_size: int
    ) -> None:
        """Enter the size that a provider gave for a request which it refused as too long."""
        ledger = self.ledger
        if not request.length or request.length <= ledger.measured:
            return
        omitted = request.omitted if self.mode == "active" else 0
        if ledger.measured:
            ledger.measure(request.length, tokens, omitted, 0, preamble_size, self._doubt(omitted, 0))
        elif tokens >= ledger.sizes[request.length] * LEAST_RATE:  # or the error's number was something else
            ledger.measure_opening(request.length, tokens + omitted, outer_size, preamble_size)
        self.update_savings()

    def set_cache_trust(self, trust: int, is_long: bool) -> None:
        self.status.cache_trust, self.status.long_cache = trust, is_long

    def withhold_saving(self, saving: float) -> float:
        """Set aside a saving that is not claimed. Returns the part of a loss that those do not cover."""
        balance = self.status.withheld + saving
        self.status.withheld = max(0.0, balance)
        return max(0.0, -balance)

    def note_cache_figures(self) -> None:
        self.status.reports_cache = True

    def note_fire_read(self, read: int, *, missed: bool) -> None:
        self.status.fire_read, self.status.fire_missed = read, missed

    def set_server_count(self, uses_counted: int, keep_margin: int) -> None:
        self.status.uses_counted, self.status.keep_margin = uses_counted, keep_margin

    def set_overlap(self, overlaps: bool | None, smaller: int, read: int) -> None:
        self.status.overlaps, self.status.last_smaller, self.status.last_read = overlaps, smaller, read

    def forget_last_request(self) -> None:
        """Drop the last measurement, so that its messages are measured with the next request's."""
        self.ledger.forget_last_request()
        del self.saved[bisect_left(self.results.indexes, self.ledger.measured) + 1 :]

    def enter_usage(
        self, request: LastRequest, usage: Usage, size: int, preamble_size: int, *, by_server: bool
    ) -> int:
        """Learn from the usage of a request of `size` tokens. Returns the tokens that we left out."""
        if not request.length or request.length < self.ledger.measured:
            return request.omitted
        if usage.sent and not self.status.was_estimated:
            # What hosted tools added to the prompt stays in it, as a part of the reply.
            output = usage.output + max(0, usage.context - usage.sent)
            omitted = self._measure(request, size, output, preamble_size, by_server)
        else:  # growth is the difference of two sizes, and one of them is a guess
            omitted = request.omitted
            whole = size + (omitted if self.mode == "active" else 0)
            self.ledger.estimate(request.length, whole, preamble_size)
        self.status.was_estimated = not usage.sent
        self.update_savings()

        status = self.status
        status.overflowed, status.server_omitted = False, omitted if by_server else 0
        status.billed_cleared, status.billed_omitted = request.cleared, omitted
        status.opened_at = status.opened_at or request.at
        others = [other for other in status.last_requests if other.model != request.model]
        status.last_requests = (request._replace(omitted=omitted), *others[: _MODELS_REMEMBERED - 1])
        return omitted

    def _measure(
        self, request: LastRequest, size: int, output: int, preamble_size: int, by_server: bool
    ) -> int:
        """Enter usage against the whole history, whatever the request left out."""
        ledger, status, omitted = self.ledger, self.status, request.omitted
        is_our_estimate = self.mode == "active" and not by_server
        # The first call's results were never seen to arrive, so their tokens are a guess from their size.
        first = end = status.billed_cleared
        if is_our_estimate and ledger.measured and first < request.cleared:
            end = bisect_left(self.results.indexes, ledger.requests.lengths[0], first, request.cleared)
        guessed = self.savings(first, end)
        doubt = self._doubt(omitted, guessed) if is_our_estimate else 0.0
        left_out = omitted if self.mode == "active" else 0
        unexplained = ledger.measure(request.length, size, left_out, output, preamble_size, doubt)
        if not guessed or request.cleared != self.cleared:
            return omitted

        # How far the prompt really fell corrects that guess.
        most = max(2 * guessed, round(sum(self.results.excess[first:end]) * MOST_RATE))
        error = max(0, min(most, guessed - unexplained)) - guessed
        self.fires.omitted[-1] = omitted + error
        ledger.requests.bases[-1] += error
        return omitted + error

    def _doubt(self, omitted: int, guessed: int) -> float:
        """How far off our count of what a request left out may be."""
        return guessed * SIZE_ERROR + abs(omitted - self.status.billed_omitted) * _MEASURED_ERROR

    def update_savings(self) -> None:
        indexes, excess = self.results.indexes, self.results.excess
        for row in range(len(self.saved) - 1, bisect_left(indexes, self.ledger.measured)):
            self.saved.append(self.saved[-1] + self.ledger.share(indexes[row], excess[row]))

    def _drop_results_from(self, length: int) -> None:
        rows, tools = bisect_left(self.results.indexes, length), bisect_left(self.tools.first_results, length)
        if rows < len(self.results.indexes):
            self.results.drop_rows(rows)
            self.calls = array("Q", [call for call in self.calls if call & _ROW_BITS < rows])
        del self.saved[bisect_left(self.results.indexes, self.ledger.measured) + 1 :]
        self.outputs.drop_rows(bisect_left(self.outputs.indexes, length))
        self.tools.drop_rows(tools)
        self.tool_marks = ToolMarks(
            *(
                array("i", [index if index < length else -1 for index in indexes[:tools]])
                for indexes in values_of(self.tool_marks)
            )
        )
        if length < self.replies[0]:
            self.replies = 0, 0, 0

    def _forget_results_from(self, length: int) -> None:
        self._drop_results_from(length)
        if self.progress and length < self.progress.length:
            self.progress = None
        status = self.status
        if status.billed_cleared > self.cleared:
            status.billed_cleared, status.billed_omitted = self.cleared, self.omitted
            status.server_omitted = min(status.server_omitted, self.omitted)
            status.fire_read = 0
