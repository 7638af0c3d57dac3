"""The baseline: the request that the worker would have sent without us.

It is the whole history, less what the model fetched again because of us and what the worker's own edit
clears, and only up to the limit.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from otel_prune.billing.bill import Side
from otel_prune.core.cache import Cached
from otel_prune.core.plan import Plan
from otel_prune.formats.pairing import pair_results
from otel_prune.providers.caches import LOOKBACK
from otel_prune.providers.own_edits import ClearToolUses, compaction_size
from otel_prune.providers.server_clearing import MOST_TINY_BYTES
from otel_prune.records.ledger import Ledger

# Hosts commonly compact by here whatever the window, and GPT's input costs twice as much above it.
_DEFAULT_LIMIT = 272_000
# We cannot know where a host would have compacted. This size gives the low end of a saving.
_COMPACTED_AT = 100_000
_PLACEHOLDER_SIZE = 21  # in bytes, of what the server leaves of a result


class Limit(NamedTuple):
    """The largest prompt that a worker would send if nothing were pruned. No saving is claimed past it."""

    tokens: int = _DEFAULT_LIMIT
    is_known: bool = False  # a history must be shortened there, where the default only says that it may be
    may_compact_at: int | None = None  # a smaller size at which it may be, unless we were told where


class _EditedUse(NamedTuple):
    """A tool use as the worker's own edit sees it."""

    message: int  # the index of its result's
    excess: int  # the bytes that the edit would save; 0 if the edit passes it over


def limit_of(setting: int | None, window: int | None, context_management: object) -> Limit:
    """The user's setting, or else the least of the window, the request's own compaction and the default."""
    if setting:
        return Limit(setting, True)
    own = compaction_size(context_management)
    smallest, may_compact_at = min(filter(None, (window, own)), default=None), None if own else _COMPACTED_AT
    is_known = smallest is not None and smallest <= _DEFAULT_LIMIT
    return Limit(smallest if smallest and is_known else _DEFAULT_LIMIT, is_known, may_compact_at)


def without_refetches(whole: Side, plan: Plan, ledger: Ledger) -> Side:
    """The prompt without the results that repeat a cleared one. It is empty if they are all that is new."""
    conversation, turn_end = plan.copy.conversation, plan.copy.request.turn_end
    history, size, read, new = conversation.history, whole.size, whole.read, 0
    for row, asked_at in conversation.refetches(plan.cleared):
        index = history.results.indexes[row]
        tokens = ledger.share(index, history.results.excess[row])
        if index == asked_at + 1 and history.outputs.indexes.count(index) == 1:  # the call goes with it
            tokens = ledger.tokens_before(index + 1) - ledger.tokens_before(asked_at)
        # A cache is read from the start, so what was not read is the prompt's end.
        later = ledger.tokens_before(plan.length) - ledger.tokens_before(index + 1)
        unread = max(0, min(tokens, whole.size - whole.read - later))
        size, read, new = size - tokens, read - (tokens - unread), new + (index >= turn_end)
    answers = history.outputs.indexes[bisect_left(history.outputs.indexes, turn_end) :]
    if new and new == len(answers) and answers[-1] == plan.length - 1:
        return Side(0, 0)
    return Side(max(0, size), max(0, read))


def after_own_clearing(whole: Side, edit: ClearToolUses, plan: Plan, ledger: Ledger, cached: Cached) -> Side:
    """The whole prompt once the worker's edit has been applied to it, and to the request before it."""
    request, history, uses = plan.copy.request, plan.copy.conversation.history, []
    for pair in pair_results(request.form, request.messages, history.traits, history.floor, plan.length):
        size, _ = request.form.weigh(pair.result.content)
        is_spared = pair.call.name in edit.excluded or 0 < size <= MOST_TINY_BYTES
        uses.append(_EditedUse(pair.message_index, 0 if is_spared else max(1, size - _PLACEHOLDER_SIZE)))

    def tokens(cleared: Sequence[_EditedUse]) -> int:
        return sum(ledger.share(*use) for use in cleared)

    def cleared_from(length: int, size: int) -> list[_EditedUse]:
        present = [use for use in uses if use.message < length]
        if (len(present) if edit.counts_uses else size) <= edit.trigger:
            return []
        counted = [use for use in present if use.excess]
        cleared = counted[: max(0, len(counted) - edit.keep)]
        return cleared if tokens(cleared) >= edit.at_least else []

    if not (now := cleared_from(plan.length, whole.size)):
        return whole
    before = cleared_from(cached.length, cached.whole)
    # The edit changes the prompt at the first result that it newly clears. Only an entry before that hits.
    changed = min(now[len(before)].message, cached.length) if len(now) > len(before) else cached.length
    places = [place for place in plan.markers.workers if place <= changed]
    if changed == cached.length or plan.markers.cache.matches_prefix:
        places.append(changed)
    elif request.info.markers is None or plan.length - now[0].message <= LOOKBACK:
        places.append(0)  # a marker that we cannot see, or the first request's entry
    read = 0
    if places:
        hit = max(places)
        read = ledger.prompt_up_to(hit) - tokens([use for use in before if use.message < hit])
        read = min(whole.read, max(read, cached.opening))
    return Side(max(1, whole.size - tokens(now)), read)


def after_compactions(whole: Side, limit: int, ledger: Ledger, cached: Cached) -> Side:
    """The cheapest that a prompt past the limit could have been.

    Each time that a request would pass the limit, the worker keeps only its opening, and pays no summary.
    """
    dropped, most = 0, limit - ledger.base  # in tokens of the history
    while (place := bisect_right(ledger.tokens, most)) <= ledger.measured:
        dropped = ledger.tokens[place]
        most = dropped + max(0, limit - cached.opening)
    size = min(whole.size, cached.opening + ledger.tokens[-1] - dropped)
    return Side(max(1, size), min(whole.read, max(cached.opening, size - (whole.size - whole.read))))
