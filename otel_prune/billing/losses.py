"""Noticing that pruning has cost more than it saved for a long while."""

from dataclasses import dataclass

from otel_prune.billing.bill import Bill

_MEMORY = 0.999  # the totals hold about the last thousand calls
_LEAST_LOSS = 1.05
# Every conversation loses just after its first fires. So a loss counts once it has lasted for this many calls
# and well into some conversation, or for many more calls in short ones.
_LEAST_CALLS, _MATURE_CALLS, _MANY_CALLS = 30, 40, 1000


@dataclass(slots=True)
class _Totals:
    pruned: float = 0.0
    unpruned: float = 0.0
    losing_calls: int = 0


class LossWatch:
    """Running totals of active calls' cost with pruning and without.

    It takes no lock: a call that two threads lose between them changes little.
    """

    def __init__(self) -> None:
        self._dollars, self._units = _Totals(), _Totals()
        self._calls = self._refetches = 0.0

    @property
    def refetch_rate(self) -> float:
        """Refetches for each recent call."""
        return self._refetches / max(1.0, self._calls)

    def note_call(self, refetches: int) -> None:
        self._calls, self._refetches = self._calls * _MEMORY + 1, self._refetches * _MEMORY + refetches

    def sustained_loss(self, bill: Bill, calls_so_far: int) -> float | None:
        """Enter an active call. Returns the share by which cost has risen, if that has gone on for long."""
        totals, pruned, unpruned = self._units, bill.pruned_units, bill.unpruned_units
        if bill.pruned_cost is not None and bill.unpruned_cost is not None:
            totals, pruned, unpruned = self._dollars, bill.pruned_cost, bill.unpruned_cost
        totals.pruned = totals.pruned * _MEMORY + pruned
        totals.unpruned = totals.unpruned * _MEMORY + unpruned
        # As under `payback`, a fire has as many calls to earn its rewrite back as its conversation has had.
        to_come = max(0.0, unpruned - pruned) * calls_so_far
        is_losing = totals.pruned - to_come > totals.unpruned * _LEAST_LOSS > 0
        totals.losing_calls = totals.losing_calls + 1 if is_losing else 0
        if totals.losing_calls >= (_LEAST_CALLS if calls_so_far >= _MATURE_CALLS else _MANY_CALLS):
            return totals.pruned / totals.unpruned - 1
        return None
