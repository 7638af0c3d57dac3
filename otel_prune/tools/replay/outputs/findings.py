"""The sentences that say what a replay found, and how far to trust it."""

from otel_prune.base.advice import CACHE_MISSES, LONG_CACHE, LOSSES, Advice
from otel_prune.base.reports import MissCause
from otel_prune.tools.replay.figures import Figures
from otel_prune.tools.replay.outputs.wording import (
    change,
    counted,
    dollars,
    share,
    size_of_change,
    tokens,
)
from otel_prune.tools.replay.rehearsal import SKIP_REASONS, TOKENS_A_BYTE
from otel_prune.tools.replay.report import ReplayReport

FIRE = (
    "A fire is a call at which pruning clears more old tool output. Later requests are smaller, but the "
    "provider must write part of its prompt cache again. Any other call is a skip."
)
BASELINE = "The change is modelled, against the calls as they were recorded, with nothing pruned by us."
PARTS = "The prompts by part, as they would be sent with pruning"
MISSES = "Cache misses as recorded: their tokens, cost above a hit, and share of the input cost"
_PART_NAMES = {
    "instructions": "Instructions",
    "tool_definitions": "Tool definitions",
    "user": "User messages",
    "assistant": "Assistant text and reasoning",
    "arguments": "Tool call arguments",
    "results_protected": "Results in the protected tokens",
    "results_kept": "Older results and placeholders",
    "unexplained": "Unexplained: counted, but not on record",
}


def verdict(report: ReplayReport) -> str:
    total = report.total
    if not total.fires and report.midway_conversations:
        return "Replay cannot tell whether pruning would have fired."
    if not total.fires:
        opening = "Estimate: with" if total.estimated_share > 0.5 else "With"
        return f"{opening} these settings pruning would never have fired."
    opening = "Estimate: pruning" if total.is_estimate or total.is_partly_priced else "Pruning"
    cut = f"{opening} would have cut input tokens by {size_of_change(total.tokens.ratio)}"
    amount = size_of_change(total.cost_ratio)
    if total.usd:
        amount += f" ({dollars(abs(total.usd.difference))})"
    what_to_do = "" if report.midway_conversations else f" {LOSSES['shadow'].do}"
    return {
        "saving": f"{cut} and input cost by {amount}.",
        "loss": f"{cut} but raised input cost by {amount}.{what_to_do}",
        "even": f"{cut} and left input cost as it was.",
    }[total.outcome]


def caveats(report: ReplayReport) -> list[str]:
    """The rest of the headline: what the verdict compares with, and assumes."""
    total, found = report.total, [BASELINE]
    if midway := report.midway_conversations:
        conversations = counted(midway, "conversation")
        found.insert(
            0, f"The record of {conversations} starts midway, so the figures may understate pruning."
        )
    if files := {problem.file for problem in report.problems if problem.is_error}:
        found.insert(0, f"The figures leave out all or part of {counted(len(files), 'file')}.")
    if total.past_limit_calls:
        found.append(f"{_past_limit(total)} Set prune_context_limit if your worker's limit is higher.")
    if total.is_partly_priced:
        priced = share(total.priced_share)
        found.append(f"{priced} of input tokens have a price, and the rest are given their average price.")
    elif not total.usd and total.priced_share:
        priced = share(total.priced_share)
        found.append(f"Only {priced} of input tokens have a price, so the estimate weighs all models alike.")
    elif not total.usd:
        found.append("No call has a known price, so the change in cost is an estimate.")
    if total.estimated_calls:
        lacking = (
            f"Calls that hold {share(total.estimated_share)} of the tokens have no recorded usage"
            if total.calls
            else "No call has recorded usage"
        )
        found.append(
            f"{lacking}: the estimate takes {1 / TOKENS_A_BYTE:.2g} bytes a token, and a warm cache."
        )
    if rates := report.assumptions.rates:
        read, write = (
            " or ".join(f"{rate:g}" for rate in sorted(set(kind))) for kind in zip(*rates, strict=True)
        )
        source = "as prune_cache says" if report.config.cache else "prune_cache changes that"
        found.append(
            f"It assumes that a cache read costs {read} times the input price and a write {write} ({source})."
        )
    return found


def losers(report: ReplayReport) -> str:
    count, losing = len(report.conversations), report.total.losing_conversations
    if not losing:
        return "No conversation would have cost more."
    lost = [each.figures.usd for each in report.conversations if each.figures.outcome == "loss"]
    sentence = f"{losing:,} of {counted(count, 'conversation')} would have cost more"
    if not (priced := [usd.difference for usd in lost if usd]):
        return f"{sentence}."
    whose = "in all" if len(priced) == losing else f"for the {len(priced):,} with a price"
    return f"{sentence}: {dollars(sum(priced))} {whose}."


def why_lost(figures: Figures) -> str:
    """For one conversation."""
    return (
        f"{LOSSES['active'].means} "
        f"Its last fire came at call {figures.last_fire:,} of {figures.replayed_calls:,}."
    )


def miss_advice(cause: MissCause, report: ReplayReport) -> Advice:
    saved, added = report.misses.long_cache
    return LONG_CACHE if cause == "expired" and saved > added else CACHE_MISSES[cause]


def no_misses(report: ReplayReport) -> str:
    if report.total.calls > report.assumptions.calls_without_cache_figures:
        return "The recorded usage shows none."
    return "Replay cannot tell: no call has recorded cache figures."


def prompt_parts(report: ReplayReport) -> list[tuple[str, int, float]]:
    """The name, tokens and share of each part that has any."""
    parts = report.prompts.parts
    return [
        (label, parts[part], parts[part] / parts.total())
        for part, label in _PART_NAMES.items()
        if parts[part]
    ]


def unused_tools(report: ReplayReport) -> str:
    if (unused := report.prompts.unused_tools()) is None:
        lacking = "too few runs have their end" if report.prompts.definitions else "no tool definitions are"
        return f"Replay cannot tell which tools are never called: {lacking} on record."
    if not unused:
        return "No declared tool was found to go uncalled."
    total = sum(unused.values())
    return (
        f"Declared and never called in these runs: {counted(len(unused), 'tool')}, with {tokens(total)} "
        f"tokens over all calls ({share(total / (report.prompts.parts.total() or 1))})."
    )


def context_sentence(figures: Figures) -> str:
    peak = figures.peak_context
    if not figures.fires:
        return f"No call fired, so the context peaks at {tokens(peak.unpruned)} tokens either way."
    return (
        f"{counted(figures.fires, 'fire')} saved {tokens(-figures.tokens.difference)} input tokens "
        f"({size_of_change(figures.tokens.ratio)}). The context peaks at {tokens(peak.pruned)} with pruning "
        f"and {tokens(peak.unpruned)} without. {_past_limit(figures)}"
    ).strip()


def cost_sentence(figures: Figures) -> str:
    if not figures.fires:
        return "No call fired, so pruning cost nothing and saved nothing."
    amount = dollars if figures.usd else lambda units: f"the price of {tokens(units)} input tokens"
    net = figures.cost.difference
    result = {
        "saving": f"a saving of {amount(abs(net))} ({change(figures.cost_ratio)})",
        "loss": f"a loss of {amount(abs(net))} ({change(figures.cost_ratio)})",
        "even": "about the same cost",
    }[figures.outcome]
    opening = "Estimate" if figures.is_estimate or figures.is_partly_priced else "Modelled"
    sentence = f"{opening}: against not pruning, {counted(figures.fires, 'fire')} came to {result}."
    return f"{sentence} {why_lost(figures)}" if figures.outcome == "loss" else sentence


def notes(report: ReplayReport) -> list[str]:
    total, found = report.total, []
    if reasons := [f"{reason}: {why}" for reason, why in SKIP_REASONS.items() if total.skips[reason]]:
        found.append(" ".join(["Why calls were skipped.", *reasons]).replace("`", ""))
    if total.skips["signed_reasoning"] and report.config.signed_reasoning == "skip":
        found.append("Without your prune_signed_reasoning, Anthropic's server would clear for such a model.")
    if total.estimated_calls or total.unpriced_calls:
        found.append("~ marks calls with no recorded usage, and est. a change that lacks usage or a price.")
    if uncached := report.assumptions.calls_without_cache_figures:
        found.append(
            f"The usage of {counted(uncached, 'call')} has no cache figures, so the model's documented "
            "cache is assumed."
        )
    if report.assumptions.counts_on_markers:
        found.append(
            "The cost counts on otel_prune adding cache markers to your requests. Where it cannot, as "
            "with pruner.session(), fires may cost more: replay with prune_cache_markers = false."
        )
    if holdout := report.config.holdout:
        found.append(
            f"Replay holds nothing out. Live, prune_holdout leaves {share(holdout)} of tasks unpruned, so "
            "the effect on the bill is that much smaller."
        )
    if report.repeated_calls:
        found.append(f"{counted(report.repeated_calls, 'call')} that another file also records counted once.")
    found += passed_over(report)
    found.append(
        f"Cost is modelled{_basis(report)} and covers input only. Replay cannot show the effect on task "
        "success: a pruned agent may act differently, or fetch cleared output again."
    )
    return found


def passed_over(report: ReplayReport) -> list[str]:
    kinds = {
        "in a form that replay does not read": report.unread_files,
        "with no agent run": report.other_files,
    }
    return [f"Passed over {counted(count, 'JSON file')} {kind}." for kind, count in kinds.items() if count]


def _past_limit(figures: Figures) -> str:
    if not figures.past_limit_calls:
        return ""
    calls = counted(figures.past_limit_calls, "call")
    return f"No saving in tokens or cost is claimed for the {calls} past the context limit."


def _basis(report: ReplayReport) -> str:
    total = report.total
    if total.is_estimate:
        return " from the assumptions above,"
    where = ", where a call has them," if total.unpriced_calls or total.estimated_calls else ","
    rates = ", the rates in prune_cache" if report.config.cache else ""
    return f" from list prices{rates} and the recorded usage{where}"
