"""Which results may be cleared, and what stands in their place."""

import fnmatch
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from otel_prune.base.config import PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.core.human_words import holds_human_words, is_human_tool
from otel_prune.formats.blocks import lasting_blocks
from otel_prune.formats.content import fields
from otel_prune.formats.form import Form
from otel_prune.formats.pairing import Pair, pair_results
from otel_prune.formats.weight import text_size
from otel_prune.records.conversation import Conversation
from otel_prune.records.history import History
from otel_prune.records.request import Request

Keep = Callable[[str, Mapping[str, Any]], bool]
Summarize = Callable[[str, Mapping[str, Any], str], str]

# What a text block weighs beyond its text, which a placeholder in a list of blocks pays too.
_BLOCK_SIZE = 4
# A smaller result may well be a refusal or an error, and saves little.
_FEWEST_TOKENS = 100
_SMALLEST_SIZES = (250, 400)  # in bytes, in the densest conversation and in an ordinary one


def default_placeholder(tool: str) -> str:
    return f"[{tool[:64] or 'tool'} output cleared to save context]"


def smallest_cleared(conversation: Conversation, form: Form) -> float:
    """The size in bytes of the smallest result that is worth clearing."""
    if form.keeps_summary:
        return 0
    ledger, (least, most) = conversation.ledger, _SMALLEST_SIZES
    has_shown_its_rate = len(ledger.requests.lengths) > 2 and not conversation.fires.progress
    return max(least, min(most, _FEWEST_TOKENS / ledger.rate)) if has_shown_its_rate else most


def tool_names(history: History, request: Request) -> list[str]:
    """The name of each row of the history's tools."""
    calls = zip(history.tools.call_indexes, history.tools.call_slots, strict=True)
    return [request.form.calls(request.messages[at])[slot].name if at >= 0 else "" for at, slot in calls]


def pairs_of_rows(history: History, request: Request, rows: range) -> list[Pair]:
    """These rows of the history's results, each with its call."""
    indexes, slots = history.results.indexes, history.results.slots
    found = pair_results(
        request.form, request.messages, history.traits, indexes[rows[0]], indexes[rows[-1]] + 1
    )
    by_place = {(pair.message_index, pair.result.slot): pair for pair in found}
    return [by_place[indexes[row], slots[row]] for row in rows]


class Clearing:
    def __init__(
        self, config: PruneConfig, keep: Keep | None, summarize: Summarize | None, warnings: Warnings
    ) -> None:
        # A name with brackets in it must match itself as well as what it means as a glob.
        patterns = "|".join(rf"{fnmatch.translate(tool)}|{re.escape(tool)}\Z" for tool in config.keep_tools)
        self._kept_tools = re.compile(patterns) if patterns else None
        self._keeps_human = config.keep_human
        self.keep = keep
        self._summarize = summarize
        self._warnings = warnings

    def keeps_tool(self, name: str) -> bool:
        return self._is_listed(name) or (self._keeps_human and is_human_tool(name))

    def keeps_words(self, form: Form, pair: Pair) -> bool:
        """Whether a result stays because it holds a person's words or instructions."""
        return self._keeps_human and holds_human_words(form, pair)

    def excess(self, form: Form, pair: Pair, size: int, smallest: float) -> int:
        """The bytes saved by clearing a result of this size: 0 if it must stay. `keep` may raise."""
        result, call = pair.result, pair.call
        if not result.clearable or call.by_program or self._is_listed(call.name):
            return 0
        if not call.name and (self.keep or self._kept_tools):
            return 0  # without its call we cannot tell whether the user wants it kept
        if self.keep and self.keep(call.name, _as_mapping(call.arguments)):
            return 0
        if not isinstance(result.content, str):
            size -= form.weigh(lasting_blocks(result.content))[0] + _BLOCK_SIZE
        if size < smallest:
            return 0
        if not result.summarised:
            size -= text_size(
                self._placeholder(form, pair) if self._summarize else default_placeholder(call.name)
            )
        return size if size > 0 else 0

    def apply(self, conversation: Conversation, request: Request) -> list[Any]:
        """A new list in which the conversation's cleared results are left out."""
        history, cleared, outgoing = conversation.history, conversation.fires.cleared, list(request.messages)
        if self._summarize:
            pairs = pairs_of_rows(history, request, range(cleared))
            placeholders: Iterable[str] = [self._placeholder(request.form, pair) for pair in pairs]
        else:
            by_tool = [*map(default_placeholder, tool_names(history, request))]
            placeholders = map(by_tool.__getitem__, history.results.tools[:cleared])
        edits = zip(history.results.indexes, history.results.slots, placeholders, strict=False)
        request.form.clear(outgoing, edits)
        return outgoing

    def _is_listed(self, tool: str) -> bool:
        return bool(self._kept_tools and self._kept_tools.match(tool))

    def _placeholder(self, form: Form, pair: Pair) -> str:
        call = pair.call
        if self._summarize and not pair.result.summarised:
            try:
                summary = self._summarize(
                    call.name, _as_mapping(call.arguments), form.text_of(pair.result.content)
                )
                if isinstance(summary, str) and summary.strip():
                    return summary
            except Exception as error:
                self._warnings.failure("summarize", error)
        return default_placeholder(call.name)


def _as_mapping(arguments: object) -> Mapping[str, Any]:
    if not isinstance(arguments, str):
        return fields(arguments)
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": arguments}
