"""Where a call's tokens go, by tool. Made only for a user who has asked for tool names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from otel_prune.base.reports import ClearedCall, ToolTokens
from otel_prune.core.clearing import pairs_of_rows, tool_names
from otel_prune.core.estimates import definitions_size
from otel_prune.core.intake import Intake
from otel_prune.formats.content import fields, parts
from otel_prune.formats.form import Form, name_of
from otel_prune.formats.pairing import Pair
from otel_prune.records.conversation import Conversation


def cleared_calls(
    conversation: Conversation, form: Form, messages: Sequence[Any], count: int
) -> tuple[ClearedCall, ...]:
    """The calls whose results the last fire cleared."""
    pairs = pairs_of_rows(
        conversation, form, messages, range(conversation.cleared - count, conversation.cleared)
    )
    return tuple(ClearedCall(str(pair.call.id or ""), pair.call.name) for pair in pairs)


def savings_by_tool(
    conversation: Conversation, form: Form, messages: Sequence[Any], rows: int
) -> Counter[str]:
    """The tokens saved by clearing the first so many results."""
    names, tokens = tool_names(conversation, form, messages), Counter[str]()
    for row, tool in enumerate(conversation.results.tools[:rows]):
        tokens[names[tool]] += conversation.savings(row, row + 1)
    return tokens


def tool_tokens(
    conversation: Conversation, form: Form, messages: Sequence[Any], intake: Intake, omitted: int
) -> tuple[ToolTokens, ...]:
    """Each tool's new, omitted and refetched tokens.

    `omitted` is shared among the tools, since the provider's count may differ from our estimate.
    """

    def tokens_of(pairs: Sequence[Pair]) -> Counter[str]:
        tokens = Counter[str]()
        for pair in pairs:
            size, _ = form.weigh(pair.result.content)
            tokens[pair.call.name] += conversation.ledger.share(pair.message_index, size)
        return tokens

    added, refetched = tokens_of(intake.results), tokens_of(intake.refetches)
    saved = savings_by_tool(conversation, form, messages, conversation.cleared if omitted else 0)
    scale = omitted / (saved.total() or 1)
    return tuple(
        ToolTokens(tool, added[tool], round(saved[tool] * scale), refetched[tool]) for tool in added + saved
    )


def unused_tools(
    conversation: Conversation, form: Form, messages: Sequence[Any], tools: object
) -> tuple[tuple[str, int], ...]:
    """The tools that a request declares and its conversation has not called, each with its bytes."""
    called = set(tool_names(conversation, form, messages))
    return tuple(
        (name, definitions_size(form, tool)) for name, tool in declared_tools(tools) if name not in called
    )


def declared_tools(tools: object) -> Iterator[tuple[str, object]]:
    """The name and the definition of each tool in a request.

    Each API nests a tool's name in its own way: at the top, one level down, or in a list of functions.
    """
    for tool in parts(tools):
        named = fields(tool)
        if lists := [held for held in named.values() if any(_name(inner) for inner in parts(held))]:
            yield from (declared for held in lists for declared in declared_tools(held))
        elif name := _name(named) or next(filter(None, map(_name, named.values())), ""):
            yield name, tool


def _name(definition: object) -> str:
    return name_of(fields(definition).get("name"))
