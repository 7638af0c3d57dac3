"""Having Anthropic's server clear the results that we chose."""

from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

from otel_prune.core.changes import Changes
from otel_prune.core.clearing import Clearing, tool_names
from otel_prune.formats.form import Form
from otel_prune.formats.pairing import Pair, pair_results
from otel_prune.formats.weight import text_size
from otel_prune.providers.server_clearing import BETA, MOST_TINY_BYTES, Use, Uses, clearing_edit, counted
from otel_prune.records.conversation import Conversation


def is_excluded(conversation: Conversation, tool: int) -> bool:
    """Whether the server is told to leave a whole tool alone, for the sake of one of its results.

    The server can spare a result in two ways: by tool, or by stopping before it. Excluding a tool would
    bring back those of its results that are cleared, so that is chosen only if it has no earlier ones.
    """
    marks, cleared = conversation.tool_marks, conversation.cleared
    if (spared := marks.first_spared[tool]) < 0:
        return False
    is_passed = cleared > 0 and spared <= conversation.results.indexes[cleared - 1]
    return is_passed or not 0 <= marks.first_clearable[tool] < spared


def server_stop(conversation: Conversation) -> int:
    """The index of the first message that the server's clearing must not reach."""
    spared = enumerate(conversation.tool_marks.first_spared)
    stops = (index for tool, index in spared if index >= 0 and not is_excluded(conversation, tool))
    return min(stops, default=conversation.length)


def server_changes(
    conversation: Conversation, form: Form, messages: Sequence[Any], clearing: Clearing
) -> tuple[Changes, Uses]:
    """The edit to send, and the count behind it, to check the server's against."""
    status, end = conversation.status, conversation.results.indexes[conversation.cleared - 1] + 1
    pairs = pair_results(form, messages, conversation.ledger.traits, status.floor, len(messages))
    names = enumerate(tool_names(conversation, form, messages))
    spared = {
        name
        for tool, name in names
        if name and (clearing.keeps_tool(name) or is_excluded(conversation, tool))
    }
    uses = Uses(Counter(), Counter())
    for pair in pairs:
        (uses.cleared if pair.message_index < end else uses.kept)[_kind(form, pair, spared)] += 1
    uses.cleared[Use.SERVER_TOOL] = sum(map(form.server_tool_uses, messages[status.floor : end]))
    uses.kept[Use.SERVER_TOOL] = sum(map(form.server_tool_uses, messages[end:]))
    keep = counted(uses.kept, Use(status.uses_counted)) + status.keep_margin
    edit = clearing_edit(keep, spared)
    return Changes(additions={"context_management": {"edits": [edit]}}, betas=(BETA,)), uses


def _kind(form: Form, pair: Pair, spared: Container[str]) -> Use:
    if pair.call.name in spared:
        return Use.EXCLUDED
    content = pair.result.content
    if (size := text_size(form.text_of(content))) > MOST_TINY_BYTES or form.weigh(content)[1]:
        return Use.ORDINARY
    return Use.TINY if size else Use.EMPTY
