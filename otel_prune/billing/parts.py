"""Where a prompt's tokens go: its size, shared among instructions, tools, messages and results."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise

from otel_prune.base.reports import PromptParts, UnusedTool
from otel_prune.billing.bill import Bill
from otel_prune.core.plan import Plan
from otel_prune.records.ledger import Ledger


def add_parts(bill: Bill, plan: Plan, ledger: Ledger, cleared: int, size: int) -> None:
    """Give a bill the parts of a prompt of `size` tokens that has this many results cleared."""
    parts, tools_size = _prompt_parts(plan, ledger, cleared, size), plan.copy.request.preamble.tools
    bill.prompt_parts = parts
    bill.unused_tools = tuple(
        UnusedTool(tool, parts.tool_definitions * tool_size // max(tool_size, tools_size))
        for tool, tool_size in plan.unused_tools
    )


def _prompt_parts(plan: Plan, ledger: Ledger, cleared: int, size: int) -> PromptParts:
    """Usage measures what lies between two calls. Within that, each part gets its share of the bytes."""
    request, history, outputs = plan.copy.request, ledger.history, ledger.history.outputs
    length, instructions = plan.length, [*range(request.preamble.messages), *request.later_instructions]

    def sizes_of(indexes: Sequence[int]) -> tuple[int, int]:
        tokens = sum(ledger.tokens_before(index + 1) - ledger.tokens_before(index) for index in indexes)
        return tokens, sum(history.sizes[index + 1] - history.sizes[index] for index in indexes)

    instruction_tokens, instruction_size = sizes_of(instructions)
    preamble = max(0, ledger.base + instruction_tokens)
    tools = _share(preamble, request.preamble.tools, request.preamble.system + instruction_size)

    rows = bisect_left(outputs.indexes, length)
    result_size, argument_size = (
        (outputs.sizes[rows - 1], outputs.argument_sizes[rows - 1]) if rows else (0, 0)
    )
    _, reply_tokens, reply_size = ledger.replies
    arguments = min(
        argument_size * ledger.rate, _share(reply_tokens, argument_size, reply_size - argument_size)
    )

    first = min(rows, bisect_left(outputs.indexes, plan.protected_start))
    totals = [outputs.sizes[first - 1] if first else 0, *outputs.sizes[first:rows]]
    protected = sum(
        ledger.share(index, after - before)
        for index, (before, after) in zip(outputs.indexes[first:rows], pairwise(totals), strict=True)
    )
    cleared = min(cleared, len(history.results.indexes))
    kept_size = totals[0] - history.excess[cleared]
    user_size = history.sizes[length] - instruction_size - reply_size - result_size
    rest = ledger.tokens_before(length) - instruction_tokens - reply_tokens - protected
    rest = max(0, rest - ledger.savings(0, cleared))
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
