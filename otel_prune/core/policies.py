"""Whether to fire now, once there is enough to clear. A policy is one function of plain figures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

from otel_prune.base.config import Policy, PruneConfig
from otel_prune.providers.prices import Tariff

# A conversation may end right after a fire. This is the most of its cost that one fire may then have lost.
_MOST_LOSS = 0.2
# No policy waits with a prompt that fills this much of the limit, since the next one might not fit.
_NEARLY_FULL = 0.75
_EARLY_CALLS = 4


class Prices(NamedTuple):
    """What reading a token from the cache and writing one cost, as multiples of the input price."""

    read: float
    write: float
    tariff: Tariff

    @classmethod
    def of(cls, tariff: Tariff, *, is_long_lived: bool) -> Self:
        # A server of one's own processes no cached token again, but a long context still slows it.
        read = tariff.cache.read if tariff.is_self_hosted else tariff.read
        return cls(read, tariff.long_write if is_long_lived else tariff.write, tariff)


@dataclass(slots=True)
class Chance:
    """A fire that could be made, and that would rewrite part of a prompt cache. Amounts are in tokens."""

    prices: Prices
    is_first: bool  # of its conversation
    savings: int
    carried: float  # token-calls for which the candidates have been sent, if this call sends them too
    between: float  # what lies between the candidates
    rewritten: float  # what is cached now, and would have to be written again
    prompt: float  # this request without the fire
    # The conversation's earlier calls, as they would have been without pruning.
    calls: int  # counted in its history, so that a trim or a summary does not start them again
    growth: float  # from one to the next, on average
    written: float  # the last one's prompt
    sent: Callable[[], float]  # the sum of all their prompts


def threshold(chance: Chance) -> bool:
    """Fire at once."""
    return True


def payback(chance: Chance) -> bool:
    """Wait until the fire is worth its cache rewrite."""
    read, write, _ = chance.prices
    rewrite = max(0, chance.rewritten) * (write - read) - _tier_gain(chance)
    return (
        # Carrying the candidates has cost as much. What lies between them is rewritten whenever we fire.
        chance.carried * read >= rewrite - max(0, chance.between) * (write - read)
        # It is earned back if the conversation goes on for as long as it has gone on.
        and chance.savings * read * chance.calls >= rewrite
        # Without pruning, each token would have been written once and read by every later call.
        and rewrite <= _MOST_LOSS * (chance.sent() * read + chance.written * (write - read))
    )


def auto(chance: Chance) -> bool:
    """Make a first fire at once if a task is heavy from its start. Any other waits until it pays."""
    return (chance.is_first and chance.calls < _EARLY_CALLS) or payback(chance)


def _tier_gain(chance: Chance) -> float:
    """What the fire earns by bringing the prompt under a dearer price tier, until it has grown back."""
    read, write, tariff = chance.prices
    before, after = chance.prompt, chance.prompt - chance.savings
    if not (starts := [start for start, _ in tariff.tiers if 0 < after <= start < before]):
        return 0.0
    dear, cheap = tariff.usd(1, round(before)), tariff.usd(1, round(after))
    if not dear or not cheap or dear <= cheap:
        return 0.0
    growth = max(1.0, chance.growth)
    calls_under = min(chance.calls, 1 + (min(starts) - after) / growth)
    return (dear / cheap - 1) * (before * read + growth * write) * calls_under


_POLICIES: dict[Policy, Callable[[Chance], bool]] = {"auto": auto, "threshold": threshold, "payback": payback}


def should_fire(config: PruneConfig, chance: Chance) -> bool:
    """Whether the policy says to fire, or the prompt is so near the limit that no policy may wait."""
    limit = config.context_limit or chance.prices.tariff.window
    return bool(limit and chance.prompt > limit * _NEARLY_FULL) or _POLICIES[config.policy](chance)
