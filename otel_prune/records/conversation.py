"""One conversation's three records, and how they all follow when its worker changes the history.

One that a store holds is never changed: callers change a copy and store that.
"""

from bisect import bisect_right
from dataclasses import dataclass

from otel_prune.base.reports import ReportedMode
from otel_prune.records.fires import Fires, Progress
from otel_prune.records.history import History
from otel_prune.records.ledger import Ledger
from otel_prune.records.table import values_of


@dataclass(slots=True)
class Conversation:
    mode: ReportedMode
    history: History
    ledger: Ledger
    fires: Fires
    revision: int = 0
    task_group: int | None = None  # while a holdout is running

    @classmethod
    def new(cls, mode: ReportedMode, revision: int = 0) -> "Conversation":
        return cls(mode, history := History(), Ledger(history), Fires(), revision)

    def for_request(self) -> "Conversation":
        """A copy for the next request to change."""
        history = self.history.copy()
        ledger, fires = self.ledger.copy(history), self.fires.copy()
        return Conversation(self.mode, history, ledger, fires, self.revision + 1, self.task_group)

    def for_response(self) -> "Conversation":
        """A copy for a response to change, which is only ever its ledger."""
        ledger = self.ledger.copy(self.history)
        return Conversation(self.mode, self.history, ledger, self.fires, self.revision + 1, self.task_group)

    @property
    def omitted(self) -> int:
        """The tokens of the results that are cleared."""
        return self.ledger.savings(0, self.fires.cleared)

    def refetches(self, cleared: int) -> list[tuple[int, int]]:
        """The rows that repeat one of the first `cleared` after it was gone, with their calls' indexes."""
        repeats = zip(*values_of(self.history.repeats), strict=True)
        return [
            (row, at) for row, earlier, at in repeats if earlier < min(cleared, self.fires.cleared_at(at))
        ]

    def skip_to(self, turn_start: int) -> None:
        """Go on after calls that we did not see, which have answered the messages before this index."""
        self.history.seen, self.ledger.overflows = turn_start, 0
        self.fires.is_scheduled, self.fires.progress = True, None

    def branch_at(self, length: int) -> None:
        """Keep only what was measured and fired within the first `length` messages."""
        fires = self.fires
        self.ledger.rewind(length)
        fires.keep(bisect_right(fires.lengths, length), length)
        if length < self.history.anchor:  # it is shorter now
            self.ledger.overflows = 0
        self._truncate(length)
        if not self.history.outputs.indexes:  # a new conversation, which only opens like this one
            self.leave_schedule()
        if not fires.progress:
            fires.carried = 0.0

    def trim(self, length: int) -> None:
        """Go on although the last request's later messages, such as a reminder, are gone or changed."""
        self.ledger.drop_trailing(length)
        self.fires.keep(bisect_right(self.fires.totals, self.history.rows_before(length)), length)
        self._truncate(length)

    def compact(self, index: int) -> None:
        """Forget the messages before this one, which the provider has compacted and now ignores."""
        history, fires, ledger = self.history, self.fires, self.ledger
        history.truncate(0)
        for _ in range(index):
            history.add_message(0, 0)
        history.floor = index
        overflows = ledger.overflows if index >= history.anchor else 0
        self.ledger = Ledger(history, overflows=overflows, withheld=ledger.withheld)
        self.fires = Fires(is_scheduled=fires.is_scheduled)
        self.fires.progress = fires.progress and Progress(fires.progress.basis)

    def resize_message(self, index: int, size: int, *, is_in_preamble: bool) -> None:
        """Follow a system message whose text has changed, which its fingerprint does not show."""
        if change := size - (self.history.sizes[index + 1] - self.history.sizes[index]):
            self.history.resize(index, change)
            self.ledger.count_as_instructions(index, change)
            if not is_in_preamble:
                self.fires.progress = None

    def start_schedule(self, basis: object) -> None:
        """Forget what was read from the history, to read it as a new worker would. Usage stays."""
        self.fires = Fires(is_scheduled=self.fires.is_scheduled, progress=Progress(basis))
        self.history.truncate(self.history.floor)
        self.ledger.forget_totals()

    def leave_schedule(self) -> None:
        self.fires.is_scheduled, self.fires.progress = False, None

    def _truncate(self, length: int) -> None:
        self.history.truncate(length)
        self.ledger.forget_totals()
        self.ledger.limit_cleared(self.fires.cleared)
