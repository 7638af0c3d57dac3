"""The baseline: the request that the worker would have sent without us.

It is the whole history, less what the worker's own edit clears, and only up to the limit.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

from otel_prune.billing.bill import Side
from otel_prune.billing.cache import Cached, prompt_up_to
from otel_prune.billing.limits import Limit, limit_of
from otel_prune.formats.form import Form
from otel_prune.formats.pairing import pair_results
from otel_prune.providers.caches import LOOKBACK, Cache, OuterMarkers
from otel_prune.providers.own_edits import ClearToolUses, compaction_size, own_clearing
from otel_prune.providers.prices import Tariff
from otel_prune.providers.server_clearing import MOST_TINY_BYTES
from otel_prune.records.conversation import Conversation

_PLACEHOLDER_SIZE = 21  # in bytes, of what the server leaves of a result


class EditedUse(NamedTuple):
    """A tool use as the worker's own edit sees it."""

    message: int  # the index of its result's
    excess: int  # the bytes that the worker's edit would save; 0 if the edit passes it over


class Baseline(NamedTuple):
    """What the worker does to a request by itself."""

    limit: Limit = Limit()
    clearing: ClearToolUses | None = None
    # Only for a pruned request with such an edit, since the provider says what it cleared of a whole one.
    uses: Sequence[EditedUse] = ()
    markers: Sequence[int] = ()  # the places of the worker's cache markers; 0 for one before the messages


WHOLE_HISTORY = Baseline()


def baseline_of(
    setting: int | None, tariff: Tariff, context_management: object, seen: int | None
) -> Baseline:
    """The baseline of a request. `seen` is where its agent has been seen to compact or overflow."""
    limit = limit_of(setting, tariff.window, compaction_size(context_management), seen)
    return Baseline(limit, own_clearing(context_management))


def with_tool_uses(
    baseline: Baseline,
    conversation: Conversation,
    form: Form,
    messages: Sequence[Any],
    outer: OuterMarkers | None,
) -> Baseline:
    """The baseline with what it takes to work out the worker's edit on the whole history."""
    if (edit := baseline.clearing) is None:
        return baseline
    uses = []
    for pair in pair_results(
        form, messages, conversation.ledger.traits, conversation.status.floor, len(messages)
    ):
        size, _ = form.weigh(pair.result.content)
        is_spared = pair.call.name in edit.excluded or 0 < size <= MOST_TINY_BYTES
        uses.append(EditedUse(pair.message_index, 0 if is_spared else max(1, size - _PLACEHOLDER_SIZE)))
    markers = [index + 1 for index, message in enumerate(messages) if form.markers(message)]
    if outer is None or outer.before:
        markers.append(0)
    return baseline._replace(uses=uses, markers=markers)


def after_own_clearing(
    whole: Side, baseline: Baseline, conversation: Conversation, cached: Cached, cache: Cache
) -> Side:
    """The whole prompt once the worker's edit has been applied to it, and to the request before it."""
    if not (now := _cleared(baseline, conversation, conversation.length, whole.size)):
        return whole
    before = _cleared(baseline, conversation, cached.length, cached.whole)

    def tokens(uses: Sequence[EditedUse]) -> int:
        return sum(conversation.ledger.share(*use) for use in uses)

    # The edit changes the prompt at the first result that it newly clears. Only an entry before that hits.
    changed = min(now[len(before)].message, cached.length) if len(now) > len(before) else cached.length
    places = [place for place in baseline.markers if place <= changed]
    if changed == cached.length or cache.matches_prefix:
        places.append(changed)
    elif conversation.length - now[0].message <= LOOKBACK:  # the first request's entry is within reach
        places.append(0)
    read = 0
    if places:
        hit = max(places)
        read = prompt_up_to(conversation, hit) - tokens([use for use in before if use.message < hit])
        read = min(whole.read, max(read, cached.opening))
    return Side(max(1, whole.size - tokens(now)), read)


def _cleared(baseline: Baseline, conversation: Conversation, length: int, size: int) -> list[EditedUse]:
    """The uses that the worker's edit clears from a request of this many messages and tokens."""
    edit, uses = baseline.clearing, [use for use in baseline.uses if use.message < length]
    if edit is None or (len(uses) if edit.counts_uses else size) <= edit.trigger:
        return []
    counted = [use for use in uses if use.excess]
    cleared = counted[: max(0, len(counted) - edit.keep)]
    return cleared if sum(conversation.ledger.share(*use) for use in cleared) >= edit.at_least else []


def after_compactions(whole: Side, limit: int, conversation: Conversation, cached: Cached) -> Side:
    """The cheapest that a prompt past the limit could have been.

    Each time that a request would pass the limit, the worker keeps only its opening, and pays no summary.
    """
    ledger, lengths = conversation.ledger, conversation.ledger.requests.lengths
    dropped, most = 0, limit - ledger.base  # in tokens of the history
    while (row := bisect_right(lengths, most, key=ledger.tokens_before)) < len(lengths):
        dropped = ledger.tokens_before(lengths[row])
        most = dropped + max(0, limit - cached.opening)
    size = min(whole.size, cached.opening + ledger.tokens[-1] - dropped)
    return Side(max(1, size), min(whole.read, max(cached.opening, size - (whole.size - whole.read))))
