"""The sentences that say what a replay found, and how far to trust it."""

from otel_prune.tools.replay.figures import Figures
from otel_prune.tools.replay.outputs.wording import (
    change,
    counted,
    dollars,
    name,
    share,
    size_of_change,
    tokens,
)
from otel_prune.tools.replay.rehearsal import TOKENS_A_BYTE
from otel_prune.tools.replay.report import ReplayReport

FIRE = (
    "A fire is a call at which pruning clears more old tool output. Later requests are smaller, but the "
    "provider must write part of its prompt cache again. Any other call is a skip."
)
BASELINE = "The change is modelled, against the calls as they were recorded, with nothing pruned by us."
PARTS = "The prompts by part, as they would be sent with pruning"
_PART_NAMES = {
    "instructions": "Instructions",
    "tool_definitions": "Tool definitions",
    "user": "User messages",
    "assistant": "Assistant text and reasoning",
    "arguments": "Tool call arguments",
    "results_protected": "Results in the protected tokens",
    "results_kept": "Older results and placeholders",
}
_UNUSED_TOOLS_NAMED = 10
_SKIP_REASONS = {
    "no_candidates": "there was no tool output to clear before the protected tokens",
    "below_min_savings": "clearing would have saved less than min_savings",
    "below_payback": "a fire would not yet have paid for its cache rewrite",
    "signed_reasoning": "the model binds its thinking to the history, so the client may not edit it",
    "refused": "the provider refused the pruned request",
    "server_side_history": "the provider held the history",
    "unsupported_request": "the messages are in a form that is not pruned",
    "error": "planning the call failed",
}


def verdict(total: Figures) -> str:
    if not total.fires:
        opening = "Estimate: with" if total.estimated_share > 0.5 else "With"
        return f"{opening} these settings pruning would never have fired."
    opening = "Estimate: pruning" if total.is_estimate or total.is_partly_priced else "Pruning"
    cut = f"{opening} would have cut input tokens by {size_of_change(total.tokens.ratio)}"
    amount = size_of_change(total.cost_ratio)
    if total.usd:
        amount += f" ({dollars(abs(total.usd.difference))})"
    return {
        "saving": f"{cut} and input cost by {amount}.",
        "loss": f"{cut} but raised input cost by {amount}.",
        "even": f"{cut} and left input cost as it was.",
    }[total.outcome]


def caveats(report: ReplayReport) -> list[str]:
    """The rest of the headline: what the verdict compares with, and assumes."""
    total, found = report.total, [BASELINE]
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


def prompt_parts(report: ReplayReport) -> list[tuple[str, int, float]]:
    """Each part's name, tokens and share."""
    parts, names = report.prompts.parts, dict(_PART_NAMES)
    if not parts["tool_definitions"]:  # usage counts them with the instructions
        names["instructions"] = "Instructions and tool definitions"
        del names["tool_definitions"]
    return [(label, parts[part], parts[part] / (parts.total() or 1)) for part, label in names.items()]


def unused_tools(report: ReplayReport) -> str:
    if not (unused := report.prompts.unused_tools()):
        return ""
    total = sum(count for _, count in unused)
    named = [f"{name(tool)} ({tokens(count)})" for tool, count in unused[:_UNUSED_TOOLS_NAMED]]
    named += [f"and {len(unused) - len(named):,} more"] * (len(unused) > len(named))
    return (
        f"Declared and never called: {counted(len(unused), 'tool')}, with {tokens(total)} tokens over all "
        f"calls ({share(total / (report.prompts.parts.total() or 1))}): {', '.join(named)}."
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
    balance = figures.usd_balance if figures.usd else figures.units_balance
    net = figures.cost.difference
    result = {
        "saving": f"a saving of {amount(abs(net))} ({change(figures.cost_ratio)})",
        "loss": f"a loss of {amount(abs(net))} ({change(figures.cost_ratio)})",
        "even": "about the same cost",
    }[figures.outcome]
    opening = "Estimate" if figures.is_estimate or figures.is_partly_priced else "Modelled"
    sentence = f"{opening}: against not pruning, {counted(figures.fires, 'fire')} came to {result}."
    if balance.added and balance.saved and not figures.is_partly_priced:
        sentence += (
            f" Some calls cost {amount(balance.added)} more, and the others {amount(balance.saved)} less."
        )
    return sentence


def notes(report: ReplayReport) -> list[str]:
    total, found = report.total, []
    if reasons := [f"{reason}: {why}." for reason, why in _SKIP_REASONS.items() if total.skips[reason]]:
        found.append(" ".join(["Why calls were skipped.", *reasons]))
    if total.skips["signed_reasoning"] and report.config.signed_reasoning == "skip":
        found.append("Without your prune_signed_reasoning, Anthropic's server would clear for such a model.")
    if total.estimated_calls or total.unpriced_calls:
        found.append("~ marks an estimate: a call with no recorded usage, or a change with no known price.")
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
