"""The settings that `--sweep` tries, and the choice among them."""

from dataclasses import dataclass, field
from itertools import product
from typing import get_args

from otel_prune import PruneConfig
from otel_prune._config import Policy
from otel_prune.replay.figures import Figures

SWEPT = ("protected_tokens", "min_savings", "policy")

_SMALLEST_STEP = 2000
_THRESHOLDS = (4096, 16384, 65536)


@dataclass(slots=True)
class Trial:
    config: PruneConfig
    figures: Figures = field(default_factory=Figures)


def configs_to_try(present: PruneConfig) -> list[PruneConfig]:
    budget = present.protected_tokens
    step = max(budget, _SMALLEST_STEP)
    budgets = sorted({budget // 2, budget, 2 * step, 4 * step})
    thresholds = sorted({present.min_savings, *_THRESHOLDS})
    # Under "skip" a model that binds its thinking is never pruned, and every row would be the same.
    signed = "server" if present.signed_reasoning == "skip" else present.signed_reasoning
    return [
        present.model_copy(
            update={
                "protected_tokens": protected_tokens,
                "min_savings": min_savings,
                "policy": policy,
                "signed_reasoning": signed,
            }
        )
        for protected_tokens, min_savings, policy in product(budgets, thresholds, get_args(Policy))
    ]


def is_present(trial: Trial, present: PruneConfig) -> bool:
    return _changes(trial, present) == 0


def cheapest(trials: list[Trial], present: PruneConfig) -> Trial:
    """Among those that protect no less than `present`. A tie goes to the one that changes least."""
    return min(
        (trial for trial in trials if trial.config.protected_tokens >= present.protected_tokens),
        key=lambda trial: (round(trial.figures.cost_ratio, 9), _changes(trial, present)),
    )


def _changes(trial: Trial, present: PruneConfig) -> int:
    return sum(getattr(trial.config, name) != getattr(present, name) for name in SWEPT)
