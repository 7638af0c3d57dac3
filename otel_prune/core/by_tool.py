"""Where a call's tokens go, by tool. Made only for a user who has asked for tool names."""

from collections import Counter
from collections.abc import Sequence

from otel_prune.base.reports import ClearedCall, ToolTokens
from otel_prune.core.clearing import pairs_of_rows, tool_names
from otel_prune.core.intake import Intake
from otel_prune.formats.definitions import declared_tools, definitions_text
from otel_prune.formats.pairing import Pair
from otel_prune.records.conversation import Conversation
from otel_prune.records.request import Request


def cleared_calls(conversation: Conversation, request: Request, count: int) -> tuple[ClearedCall, ...]:
    """The calls whose results the last fire cleared."""
    cleared = conversation.fires.cleared
    pairs = pairs_of_rows(conversation.history, request, range(cleared - count, cleared))
    return tuple(ClearedCall(str(pair.call.id or ""), pair.call.name) for pair in pairs)


def savings_by_tool(conversation: Conversation, request: Request, rows: int) -> Counter[str]:
    """The tokens saved by clearing the first so many results."""
    names, tokens = tool_names(conversation.history, request), Counter[str]()
    for row, tool in enumerate(conversation.history.results.tools[:rows]):
        tokens[names[tool]] += conversation.ledger.savings(row, row + 1)
    return tokens


def tool_tokens(
    conversation: Conversation, request: Request, intake: Intake, omitted: int
) -> tuple[ToolTokens, ...]:
    """Each tool's new, omitted and refetched tokens.

    `omitted` is shared among the tools, since the provider's count may differ from our estimate.
    """

    def tokens_of(pairs: Sequence[Pair]) -> Counter[str]:
        tokens = Counter[str]()
        for pair in pairs:
            size, _ = request.form.weigh(pair.result.content)
            tokens[pair.call.name] += conversation.ledger.share(pair.message_index, size)
        return tokens

    added, refetched = tokens_of(intake.results), tokens_of(intake.refetches)
    saved = savings_by_tool(conversation, request, conversation.fires.cleared if omitted else 0)
    scale = omitted / (saved.total() or 1)
    return tuple(
        ToolTokens(tool, added[tool], round(saved[tool] * scale), refetched[tool]) for tool in added + saved
    )


def unused_tools(conversation: Conversation, request: Request) -> tuple[tuple[str, int], ...]:
    """The tools that a request declares and its conversation has not called, each with its bytes."""
    called, declared = set(tool_names(conversation.history, request)), declared_tools(request.info.tools)
    return tuple((name, len(definitions_text(tool))) for name, tool in declared if name not in called)
