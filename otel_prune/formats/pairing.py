"""Matching each tool result with the call that asked for it. Ids may be reused or missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from otel_prune.formats.form import FROM_MODEL, Form, Result, ToolUse

# Bounds the search for a call, so that a history of orphans costs no more than any other.
_FARTHEST_CALL = 500


@dataclass(slots=True)
class Pair:
    message_index: int
    result: Result
    call: ToolUse
    call_index: int  # of the message; -1 for a result without a call
    call_slot: int


_Asked = tuple[ToolUse, int, int]
_NEVER_ASKED = ToolUse(None, "", None), -1, 0


def pair_results(
    form: Form, messages: Sequence[Any], traits: Sequence[int], start: int, end: int
) -> list[Pair]:
    """The results in `messages[start:end]`, oldest first."""
    pairs, has_orphan = _pair(form, messages, traits, start, end)
    if has_orphan and start:  # its call may have come in an earlier request
        wider, _ = _pair(form, messages, traits, max(0, start - _FARTHEST_CALL), end)
        return [pair for pair in wider if pair.message_index >= start]
    return pairs


def _pair(
    form: Form, messages: Sequence[Any], traits: Sequence[int], start: int, end: int
) -> tuple[list[Pair], bool]:
    pairs, has_orphan = [], False
    waiting: dict[str, list[_Asked]] = {}
    answered: set[str] = set()
    for index in range(start, end):
        if traits[index] & FROM_MODEL:
            for slot, call in enumerate(form.calls(messages[index])):
                key = call.id if isinstance(call.id, str) else ""
                if key in answered or key not in waiting:
                    answered.discard(key)
                    waiting[key] = []
                waiting[key].append((call, index, slot))
            continue
        for result in form.results(messages[index]):
            key = result.call_id if isinstance(result.call_id, str) else ""
            answered.add(key)
            queue = waiting.get(key) or [_NEVER_ASKED]
            call, call_index, slot = queue.pop(0) if len(queue) > 1 else queue[0]
            if call_index < 0 or index - call_index > _FARTHEST_CALL:
                (call, call_index, slot), has_orphan = _NEVER_ASKED, True
            pairs.append(Pair(index, result, call, call_index, slot))
    return pairs, has_orphan
