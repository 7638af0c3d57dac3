"""The numbers and names that the terminal and the page share."""

from otel_prune.tools.replay.figures import Figures, Pair, percent_change
from otel_prune.tools.replay.misses import Missed
from otel_prune.tools.replay.report import Replayed
from otel_prune.tools.terminal import plain

_MAX_NAME = 80


def name(text: str, limit: int = _MAX_NAME) -> str:
    """A name from a transcript, fit to show. Long names tend to differ at their ends, so both ends stay."""
    return plain(text if len(text) <= limit else f"{text[: limit // 2]}...{text[-limit // 2 :]}")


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
    percent = percent_change(ratio)
    return f"{percent:+.1f}%" if percent else "0%"


def size_of_change(ratio: float) -> str:
    return change(ratio).lstrip("+-")


def cost_change(figures: Figures) -> str:
    is_estimate = (figures.is_estimate or figures.is_partly_priced) and figures.fires > 0
    return "est. " * is_estimate + change(figures.cost_ratio)


def dollar_change(figures: Figures) -> str:
    if not figures.usd:
        return "no price"
    difference = figures.usd.difference
    return f"{'+' if difference > 0 else '-'}{dollars(abs(difference))}" if difference else "$0"


def share(part: float) -> str:
    """A part that is neither all nor nothing never reads as either."""
    if 0 < part < 0.0005:
        return "<0.1%"
    if 0.9995 <= part < 1:
        return ">99.9%"
    return f"{part:.1%}" if 0 < part < 0.01 or 0.99 < part < 1 else f"{part:.0%}"


def missed(misses: Missed) -> tuple[str, ...]:
    cost = "no price" if misses.cost_usd is None else dollars(misses.cost_usd)
    return counted(misses.calls, "call"), tokens(misses.tokens), cost, share(misses.share_of_cost)


def token_pair(pair: Pair, arrow: str) -> str:
    return f"{tokens(pair.unpruned)}{arrow}{tokens(pair.pruned)}"


def cost_pair(figures: Figures, arrow: str) -> str:
    usd = figures.usd
    if usd:
        return f"{dollars(usd.unpruned)}{arrow}{dollars(usd.pruned)}"
    return "few prices" if figures.priced_share else "no price"


def calls(figures: Figures) -> str:
    return f"{'~' if figures.estimated_calls else ''}{figures.replayed_calls:,}"


def counted_calls(figures: Figures) -> str:
    return "~" * bool(figures.estimated_calls) + counted(figures.replayed_calls, "call")


def skips(figures: Figures) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in figures.skips.most_common()) or "none"


def gaps(figures: Figures) -> list[str]:
    """What a row's figures lack."""
    found = []
    if figures.estimated_calls:
        found.append(f"{counted(figures.estimated_calls, 'call')} estimated from size")
    if figures.past_limit_calls:
        found.append(f"{counted(figures.past_limit_calls, 'call')} past the limit")
    if figures.is_partly_priced:
        found.append(f"{counted(figures.unpriced_calls, 'call')} with no price")
    return found


def thread(conversation: Replayed) -> str:
    return name(conversation.thread) + f", part {conversation.part}" * (conversation.part > 1)


def models(conversation: Replayed) -> str:
    shown = [name(model) for model in conversation.models[:3]]
    return ", ".join(shown + ["..."] * (len(conversation.models) > 3)) or "no model named"
