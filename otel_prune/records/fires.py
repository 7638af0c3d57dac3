"""The fires record: what was decided for a conversation. Only the decider writes it."""

from array import array
from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple

from otel_prune.base.reports import Reason
from otel_prune.records.table import column


class Boundary(NamedTuple):
    start: int  # the index of the first protected entry
    tail_tokens: int  # from there on


class Decision(NamedTuple):
    reason: Reason | None  # why it is a skip; None for a fire
    boundary: Boundary | None = None
    candidates: int = 0
    savings: int = 0


class Progress(NamedTuple):
    """How far the schedule has gone over the history's calls. It is never stored in Redis."""

    basis: object  # all that it rests on beside the messages
    length: int = 0  # of the history at the last call
    calls: int = 0
    sent: float = 0.0  # the tokens of those calls without pruning
    decision: Decision = Decision("no_candidates")  # at the last call


@dataclass(slots=True)
class Fires:
    lengths: "array[int]" = column("I")  # of the history at each fire
    totals: "array[int]" = column("I")  # the results that are cleared after it
    carried: float = 0.0  # token-calls for which the present candidates have been sent
    is_scheduled: bool = False  # this worker has missed calls, so the schedule decides and usage does not
    progress: Progress | None = None

    def copy(self) -> "Fires":
        return Fires(self.lengths[:], self.totals[:], self.carried, self.is_scheduled, self.progress)

    @property
    def cleared(self) -> int:
        """How many rows of the history's results are cleared."""
        return self.totals[-1] if self.totals else 0

    def cleared_at(self, length: int) -> int:
        """How many were cleared in the request that had this many messages."""
        fires = bisect_right(self.lengths, length)
        return self.totals[fires - 1] if fires else 0

    def add(self, length: int, count: int) -> None:
        """Clear this many more results, at the call whose history has this length."""
        self.totals.append(self.cleared + count)
        self.lengths.append(length)
        self.carried = 0.0

    def keep(self, count: int, length: int) -> None:
        """Keep the first so many fires, for a history that has been cut back to this length."""
        del self.totals[count:]
        self.lengths = array("I", [min(at, length) for at in self.lengths[:count]])
        if self.progress and length < self.progress.length:
            self.progress = None
