"""Where a prompt's tokens go: its size, shared among instructions, tools, messages and results."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from otel_prune.base.reports import PromptParts
from otel_prune.records.conversation import Conversation


class Layout(NamedTuple):
    """What a request shows of its parts that its conversation does not hold."""

    instructions: Sequence[int] = ()  # the indexes of its system messages
    system_size: int = 0  # in bytes, of a system prompt that is in no message
    tools_size: int = 0
    protected_start: int = 0
    unused_tools: tuple[tuple[str, int], ...] = ()  # each with the bytes of its definition


def prompt_parts(
    conversation: Conversation, layout: Layout, length: int, cleared: int, size: int
) -> PromptParts:
    """The parts of a prompt of `size` tokens: `length` messages, less `cleared` results.

    Usage measures what lies between two calls. Within that, each part gets its share of the bytes.
    """
    ledger, outputs = conversation.ledger, conversation.outputs
    length = min(length, conversation.length)

    def sizes_of(indexes: Sequence[int]) -> tuple[int, int]:
        tokens = sum(ledger.tokens_before(index + 1) - ledger.tokens_before(index) for index in indexes)
        return tokens, sum(ledger.sizes[index + 1] - ledger.sizes[index] for index in indexes)

    instruction_tokens, instruction_size = sizes_of([i for i in layout.instructions if i < length])
    preamble = max(0, ledger.base + instruction_tokens)
    tools = _share(preamble, layout.tools_size, layout.system_size + instruction_size)

    rows = bisect_left(outputs.indexes, length)
    result_size, argument_size = (
        (outputs.sizes[rows - 1], outputs.argument_sizes[rows - 1]) if rows else (0, 0)
    )
    reply_tokens, reply_size = conversation.total_replies(length)
    arguments = min(
        argument_size * ledger.rate, _share(reply_tokens, argument_size, reply_size - argument_size)
    )

    first = min(rows, bisect_left(outputs.indexes, layout.protected_start))
    totals = [outputs.sizes[first - 1] if first else 0, *outputs.sizes[first:rows]]
    protected = sum(
        ledger.share(index, after - before)
        for index, (before, after) in zip(outputs.indexes[first:rows], pairwise(totals), strict=True)
    )
    cleared = min(cleared, len(conversation.results.indexes))
    kept_size = totals[0] - sum(conversation.results.excess[:cleared])
    user_size = ledger.sizes[length] - instruction_size - reply_size - result_size
    rest = ledger.tokens_before(length) - instruction_tokens - reply_tokens - protected
    rest = max(0, rest - conversation.savings(0, cleared))
    kept = _share(rest, kept_size, user_size)
    shares = (preamble - tools, tools, rest - kept, reply_tokens - arguments, arguments, protected, kept)
    return _adding_up_to(size, shares)


def _share(tokens: float, size: int, other_size: int) -> float:
    return tokens * size / (size + max(0, other_size)) if size > 0 else 0.0


def _adding_up_to(size: int, shares: Sequence[float]) -> PromptParts:
    if not (whole := sum(shares)):
        return PromptParts(user=size)
    ends = [round(total * size / whole) for total in accumulate(shares[:-1], initial=0.0)]
    return PromptParts(*(end - start for start, end in pairwise([*ends, size])))
