"""What the sweep advises. Every setting named here was measured, together with the others beside it."""

import json

from otel_prune.tools.replay.figures import Figures
from otel_prune.tools.replay.outputs.wording import counted, size_of_change
from otel_prune.tools.replay.report import ReplayReport
from otel_prune.tools.replay.sweep import Trial, cheapest, is_present

LEGEND = (
    "Change is in modelled input cost, against not pruning. Lose counts the conversations that cost more. "
    "Best is the cheapest that protects no less than you do now."
)
_SMALLEST_GAIN = 0.01  # less may be chance, in a sample of runs


def cheapest_first(report: ReplayReport) -> list[Trial]:
    best = report.best
    return sorted(report.trials, key=lambda trial: (round(trial.figures.cost_ratio, 9), trial is not best))


def marks(trial: Trial, report: ReplayReport) -> list[str]:
    return ["best"] * (trial is report.best and bool(report.recommended())) + ["yours"] * is_present(
        trial, report.config
    )


def verdict(report: ReplayReport) -> str:
    best = report.best
    figures, cost = best.figures, _against_not_pruning(best.figures)
    enough = f"protect at least {report.config.protected_tokens:,} tokens"
    if not report.recommended() and report.midway_conversations:
        found = [f"No settings tried that {enough} save money on the recorded calls."]
    elif not report.recommended():
        found = [f"Do not prune these runs: no settings tried that {enough} save money on them."]
    elif is_present(report.best, report.config):
        found = [f"Your settings are the cheapest tried that {enough}. They cost {cost}."]
    else:
        found = [f"The cheapest settings tried that {enough} cost {cost}."]
    if report.midway_conversations:
        found.append("A conversation starts midway, so replay whole runs before you decide.")
    if figures.is_estimate or figures.is_partly_priced:
        found.append("That is an estimate, on the assumptions above.")
    if figures.outcome == "saving" and figures.losing_conversations:
        found.append(f"{counted(figures.losing_conversations, 'conversation')} would still cost more.")
    return " ".join(found)


def with_less_protection(report: ReplayReport) -> str:
    """Explains the rows that are cheaper than the best."""
    trial = cheapest(report.trials, report.config, least_protected=0)
    cost = _against_not_pruning(trial.figures)
    if (
        cost == _against_not_pruning(report.best.figures)
        or trial.figures.cost_ratio > report.best.figures.cost_ratio
    ):
        return ""
    config = trial.config
    return (
        f"Protecting only {config.protected_tokens:,} tokens ({config.policy}, min savings "
        f"{config.min_savings:,}) costs {cost}. It is not advised, because it leaves the model less "
        "recent output, and replay cannot show what that does to its work."
    )


def manifest_lines(report: ReplayReport) -> str:
    lines = (f"{key} = {json.dumps(value)}" for key, value in report.recommended().items())
    return "\n".join(["[compaction]", *lines])


def where_lines_go(report: ReplayReport) -> str:
    if is_present(report.best, report.config):
        opening = "Nothing needs changing. To pin these settings, put"
    elif report.total.cost_ratio - report.best.figures.cost_ratio < _SMALLEST_GAIN:
        opening = "Yours are within a point of that, so nothing needs changing. To try it all the same, put"
    else:
        opening = "Put"
    found = [
        f"{opening} these lines in your manifest, the TOML file that your worker loads with "
        'Pruner.from_manifest("agent.toml"). If it has a [compaction] table, set the keys in that one.'
    ]
    for key, value in report.recommended().items():
        name = key.removeprefix("prune_")
        if report.origins.get(name) == f"OTEL_{key.upper()}" and getattr(report.config, name) != value:
            found.append(f"Unset {report.origins[name]}, which beats a manifest.")
    return " ".join(found)


def _against_not_pruning(figures: Figures) -> str:
    amount = size_of_change(figures.cost_ratio)
    comparison = {"saving": f"{amount} less than", "loss": f"{amount} more than", "even": "the same as"}
    return f"{comparison[figures.outcome]} not pruning"
