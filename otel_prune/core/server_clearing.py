"""Having Anthropic's server clear the results that we chose."""

from collections import Counter
from collections.abc import Container
from typing import Any

from otel_prune.core.clearing import Clearing, tool_names
from otel_prune.core.plan import Plan
from otel_prune.formats.form import Form
from otel_prune.formats.pairing import Pair, pair_results
from otel_prune.formats.weight import text_size
from otel_prune.providers.server_clearing import MOST_TINY_BYTES, Use, Uses, clearing_edit
from otel_prune.records.conversation import Conversation


def is_excluded(conversation: Conversation, tool: int) -> bool:
    """Whether the server is told to leave a whole tool alone, for the sake of one of its results.

    The server can spare a result in two ways: by tool, or by stopping before it. Excluding a tool would
    bring back those of its results that are cleared, so that is chosen only if it has no earlier ones.
    """
    marks, cleared = conversation.history.tool_marks, conversation.fires.cleared
    if (spared := marks.first_spared[tool]) < 0:
        return False
    is_passed = cleared > 0 and spared <= conversation.history.results.indexes[cleared - 1]
    return is_passed or not 0 <= marks.first_clearable[tool] < spared


def server_stop(conversation: Conversation) -> int:
    """The index of the first message that the server's clearing must not reach."""
    spared = enumerate(conversation.history.tool_marks.first_spared)
    stops = (index for tool, index in spared if index >= 0 and not is_excluded(conversation, tool))
    return min(stops, default=conversation.history.length)


def server_edit(plan: Plan, clearing: Clearing, keep: int | None) -> tuple[dict[str, Any], Uses]:
    """The edit to send, and the count behind it. `keep` is given if it must be that of an earlier request."""
    request, conversation = plan.copy.request, plan.copy.conversation
    form, messages, history = request.form, request.messages, conversation.history
    end = history.results.indexes[plan.cleared - 1] + 1
    names = enumerate(tool_names(history, request))
    spared = {
        name
        for tool, name in names
        if name and (clearing.keeps_tool(name) or is_excluded(conversation, tool))
    }
    cleared, kept = Counter[Use](), Counter[Use]()
    for pair in pair_results(form, messages, history.traits, history.floor, len(messages)):
        (cleared if pair.message_index < end else kept)[_kind(form, pair, spared)] += 1
    cleared[Use.SERVER_TOOL] = sum(map(form.server_tool_uses, messages[history.floor : end]))
    kept[Use.SERVER_TOOL] = sum(map(form.server_tool_uses, messages[end:]))
    uses = Uses(cleared, kept)  # on the schedule, as other workers count
    if not conversation.fires.progress:
        uses = Uses(cleared, kept, plan.endpoint.uses_counted, conversation.ledger.keep_margin)
    return clearing_edit(uses.keep if keep is None else keep, spared), uses


def _kind(form: Form, pair: Pair, spared: Container[str]) -> Use:
    if pair.call.name in spared:
        return Use.EXCLUDED
    content = pair.result.content
    if (size := text_size(form.text_of(content))) > MOST_TINY_BYTES or form.weigh(content)[1]:
        return Use.ORDINARY
    return Use.TINY if size else Use.EMPTY
