"""The numbers and sentences that the terminal and the page share."""

import json

from otel_prune import PruneConfig
from otel_prune._terminal import plain
from otel_prune.replay.figures import Figures, Pair
from otel_prune.replay.report import Replayed, Report
from otel_prune.replay.sweep import SWEPT, Trial, is_present

_MAX_NAME = 80


def name(text: str, limit: int = _MAX_NAME) -> str:
    """A name from a transcript, fit to show on one line."""
    return plain(text if len(text) <= limit else text[: limit - 3] + "...")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens(number: float) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size * 0.9995:
            return f"{number / size:.{0 if number >= size * 99.95 else 1}f}{unit}"
    return f"{number:.0f}"


def dollars(amount: float) -> str:
    return f"${amount:,.{0 if amount >= 1000 else 2 if amount >= 0.1 else 3 if amount >= 0.01 else 4}f}"


def change(ratio: float) -> str:
    percent = round(100 * (ratio - 1), 1)
    return f"{percent:+.1f}%" if percent else "0%"


def outcome(ratio: float) -> str:
    return {"-": "saving", "+": "loss", "0": "even"}[change(ratio)[0]]


def token_pair(pair: Pair, arrow: str) -> str:
    return f"{tokens(pair.unpruned)}{arrow}{tokens(pair.pruned)}"


def cost_pair(figures: Figures, arrow: str) -> str:
    usd = figures.usd
    return f"{dollars(usd.unpruned)}{arrow}{dollars(usd.pruned)}" if usd else "no price"


def calls(figures: Figures) -> str:
    return f"{'~' if figures.estimated_calls else ''}{figures.replayed_calls:,}"


def skips(figures: Figures) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in figures.skips.most_common()) or "none"


def estimated(figures: Figures) -> str:
    return (
        f"{counted(figures.estimated_calls, 'call')} estimated from size" if figures.estimated_calls else ""
    )


def thread(conversation: Replayed) -> str:
    return (
        conversation.thread if conversation.part == 1 else f"{conversation.thread}, part {conversation.part}"
    )


def models(conversation: Replayed) -> str:
    shown = [name(model) for model in conversation.models[:3]]
    return ", ".join(shown + ["..."] * (len(conversation.models) > 3)) or "no model named"


def settings(config: PruneConfig) -> str:
    names = [*SWEPT]
    if config.signed_reasoning != "skip":
        names.append("signed_reasoning")
    return ", ".join(f"{field}={getattr(config, field)}" for field in names)


def verdict(total: Figures) -> str:
    if not total.fires:
        return "With these settings pruning would never have fired."
    cut = f"Pruning would have cut input tokens by {100 * (1 - total.tokens.ratio):.1f}%"
    amount = change(total.cost_ratio)[1:]
    if total.usd:
        amount += f" ({dollars(abs(total.usd.pruned - total.usd.unpruned))})"
    return {
        "saving": f"{cut} and input cost by {amount}.",
        "loss": f"{cut} but raised input cost by {amount}: each fire makes the provider rewrite its cache.",
        "even": f"{cut} and left input cost as it was.",
    }[outcome(total.cost_ratio)]


def marks(trial: Trial, report: Report) -> list[str]:
    is_yours = is_present(trial, report.config) and not report.sweep_needs_server
    return ["best"] * (trial is report.best) + ["yours"] * is_yours


def sweep_verdict(report: Report) -> str:
    best = report.best.figures
    opening = f"The cheapest settings that protect at least {report.config.protected_tokens:,} tokens"
    amount = change(best.cost_ratio)[1:]
    return {
        "saving": f"{opening} cost {amount} less than not pruning:",
        "loss": f"Pruning does not pay on these runs. {opening} cost {amount} more than not pruning:",
        "even": f"Pruning does not pay on these runs. {opening} cost the same as not pruning:",
    }[outcome(best.cost_ratio)]


def sweep_assumption(report: Report) -> str:
    if not report.sweep_needs_server:
        return ""
    return 'The sweep assumes prune_signed_reasoning = "server": without it these models are not pruned.'


def manifest_lines(report: Report) -> str:
    lines = (f"{key} = {json.dumps(value)}" for key, value in report.recommended().items())
    return "\n".join(["[compaction]", *lines])


def notes(report: Report) -> list[str]:
    total = report.total
    found = []
    if blocked := total.skips["signed_reasoning"]:
        found.append(
            f"{counted(blocked, 'call')} skipped with signed_reasoning: the model binds its thinking to the "
            'history, so the client may not edit it. Set prune_signed_reasoning = "server" to have '
            "Anthropic clear the same results; --sweep shows what that would save."
        )
    if total.estimated_calls:
        found.append(
            f"~ marks estimates: {counted(total.estimated_calls, 'call')} had no recorded usage, so tokens "
            "were estimated from the size of the messages."
        )
    if total.usd and total.unpriced_calls:
        found.append(
            f"The total cost leaves out {counted(total.unpriced_calls, 'call')} with no known price."
        )
    if any(conversation.figures.usd is None for conversation in report.conversations):
        found.append("With no price, the change in cost rests on assumed cache rates; prune_cache sets them.")
    if report.other_files:
        found.append(f"Passed over {counted(report.other_files, 'JSON file')} with no agent run.")
    found.append(
        "Cost is modelled from list prices and the recorded cache use, and covers input only. Replay "
        "cannot show the effect on task success: a pruned agent may act differently, or fetch cleared "
        "output again."
    )
    return found
