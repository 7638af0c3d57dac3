"""The settings that `--sweep` tries, how it tries them, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import get_args

from otel_prune import PruneConfig
from otel_prune.base.config import Policy
from otel_prune.tools.replay.conversation import RecordedConversation
from otel_prune.tools.replay.figures import Figures
from otel_prune.tools.replay.rehearse import rehearse

SWEPT = ("protected_tokens", "min_savings", "policy")

_SMALLEST_STEP = 2000
_THRESHOLDS = (4096, 16384, 65536)
_REASONS_BEFORE_THE_POLICY = {"no_candidates", "below_min_savings"}


@dataclass(slots=True)
class Trial:
    config: PruneConfig
    figures: Figures = field(default_factory=Figures)


def configs_to_try(present: PruneConfig) -> list[PruneConfig]:
    """In order of budget, and within a budget in order of threshold."""
    budget = present.protected_tokens
    step = max(budget, _SMALLEST_STEP)
    budgets = sorted({budget // 2, budget, 2 * step, 4 * step})
    thresholds = sorted({present.min_savings, *_THRESHOLDS})
    return [
        present.model_copy(update=dict(zip(SWEPT, values, strict=True)))
        for values in product(budgets, thresholds, get_args(Policy))
    ]


def try_configs(
    conversations: Sequence[RecordedConversation], configs: Sequence[PruneConfig]
) -> list[Figures]:
    """The total for each of `configs`, which are some of `configs_to_try` in its order."""
    totals = [Figures() for _ in configs]
    for conversation in conversations:
        # Where no call reaches a threshold, none reaches a higher one, and the policy is never asked.
        idle_by_budget: dict[int, Figures] = {}
        for config, total in zip(configs, totals, strict=True):
            if not (figures := idle_by_budget.get(config.protected_tokens)):
                figures = _measure(conversation, config)
                if not figures.fires and figures.skips.keys() <= _REASONS_BEFORE_THE_POLICY:
                    idle_by_budget[config.protected_tokens] = figures
            total.absorb(figures)
    return totals


def _measure(conversation: RecordedConversation, config: PruneConfig) -> Figures:
    figures = Figures()
    for call in rehearse(conversation, config, needs_misses=False):
        figures.count(call)
    figures.end_conversation()
    return figures


def is_present(trial: Trial, present: PruneConfig) -> bool:
    return _changes(trial, present) == 0


def cheapest(trials: Sequence[Trial], present: PruneConfig, least_protected: int) -> Trial:
    """A tie goes to the one that changes least, and then to the first."""
    return min(
        (trial for trial in trials if trial.config.protected_tokens >= least_protected),
        key=lambda trial: (round(trial.figures.cost_ratio, 9), _changes(trial, present)),
    )


def _changes(trial: Trial, present: PruneConfig) -> int:
    return sum(getattr(trial.config, name) != getattr(present, name) for name in SWEPT)
