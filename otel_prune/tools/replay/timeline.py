"""A conversation call by call, thinned to what a chart can show."""

from dataclasses import dataclass, field

from otel_prune.tools.replay.figures import Figures
from otel_prune.tools.replay.rehearsal import Rehearsed

MAX_STRETCHES = 1000


@dataclass(frozen=True, slots=True)
class TimelinePoint:
    """One call. It never stands for its neighbours, so what a chart says of it is true of that call."""

    call: int
    context: tuple[int, int]
    """Like each pair here: without pruning, then with it."""
    usd: tuple[float, float]
    units: tuple[float, float]
    unpriced_units: tuple[float, float]
    cleared: int | None
    """The tokens that this call's fire cleared, if it had one."""


@dataclass(slots=True)
class Timeline:
    """Keeps the first fire and the last call of each stretch of calls."""

    calls: int
    points: list[TimelinePoint] = field(default_factory=list)
    _stretch_with_fire: int | None = None

    def note(self, call: Rehearsed, so_far: Figures) -> None:
        number = so_far.replayed_calls
        stride = -(-self.calls // MAX_STRETCHES)
        stretch = (number - 1) // stride
        fired = call.evaluation.decision == "fire"
        if fired and stretch != self._stretch_with_fire:
            self._stretch_with_fire = stretch
        elif number % stride and number != self.calls:
            return
        self.points.append(
            TimelinePoint(
                call=number,
                context=(call.unpruned_tokens, call.pruned_tokens),
                usd=(so_far.priced_usd.unpruned, so_far.priced_usd.pruned),
                units=(so_far.units.unpruned, so_far.units.pruned),
                unpriced_units=(so_far.unpriced_units.unpruned, so_far.unpriced_units.pruned),
                cleared=call.evaluation.estimated_savings if fired else None,
            )
        )
