"""The schedule: what is cleared in a conversation whose calls this worker has not all seen.

It hands the decider each of the history's own calls, with bytes in place of usage. Nothing that a worker has
learnt enters, nor the time, so every worker gets the same answer. A call is decided only from what no later
request can change, so the answer only ever grows.

Any change here costs each running conversation a cache miss at the upgrade. A test pins it.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from otel_prune.core.decider import CacheTerms, Decider, Routes
from otel_prune.core.markers import RequestMarkers
from otel_prune.core.policies import Prices
from otel_prune.core.sizes import BYTES_A_TOKEN, ByteSizes
from otel_prune.formats.form import Form
from otel_prune.providers.prices import Tariff
from otel_prune.records.conversation import Conversation
from otel_prune.records.fires import Decision, Progress
from otel_prune.records.history import History
from otel_prune.records.request import Request

_TURN = re.compile(b"\1+")
# Where each call is an item of its own, a worker may list each of a reply's parallel calls beside its result.
# So lone calls that follow a turn with reasoning or text may be parts of that turn.
_ONE_REPLY = re.compile(b"\1{2,}(?:\0\1){1,16}\\Z")
_LONGEST_REPLY = 64  # in messages


class Basis(NamedTuple):
    """All that a schedule rests on beside the messages and the settings."""

    form: Form
    routes: Routes
    cache: CacheTerms | None
    start: int  # the first message after the opening instructions
    preamble: int  # the tokens of those and of the tools, roughly
    slots: int  # for markers of ours

    @classmethod
    def of(cls, request: Request, routes: Routes, tariff: Tariff, markers: RequestMarkers) -> "Basis":
        start, cache = request.preamble.messages, None
        if markers.may_be_cached:
            # The worker's markers on its instructions stay there. Its others move on.
            fixed = tuple(place for place in markers.workers if place <= start)
            cache = CacheTerms(Prices.of(tariff, is_long_lived=bool(markers.is_long_lived)), fixed)
        # A system prompt may change a little at every call, so only its nearest power of two counts.
        tokens = 2 ** round(math.log2(max(256, request.preamble.size / BYTES_A_TOKEN)))
        return cls(request.form, routes, cache, start, tokens, markers.slots)


def is_current(conversation: Conversation, basis: Basis, request: Request) -> bool:
    """Whether the calls that the schedule has decided would be decided the same way now."""
    progress, known = conversation.fires.progress, conversation.history.length
    if progress is None or progress.basis != basis:
        return False
    return all(map(basis.form.is_from_model, request.messages[known : known + 1]))  # or a call has grown


def catch_up(decider: Decider, basis: Basis) -> Decision:
    """Decide every call that is new since the last time. Returns the last call's decision."""
    history, fires = decider.conversation.history, decider.conversation.fires
    _, length, calls, sent, decision = fires.progress or Progress(basis)
    speakers = history.speakers(0, history.length)
    for start, end, length in _calls(history, speakers, length):  # noqa: B020
        reply = basis.form.has_call_items and _ONE_REPLY.search(speakers, max(0, end - _LONGEST_REPLY), end)
        seen, calls = min(reply.start() if reply else start, history.seen), calls + 1
        sizes = ByteSizes(history, basis.start, basis.preamble, end, length, seen, start, calls, sent)
        sent, decision = sizes.sent(), decider.decide(sizes)
    fires.progress = Progress(basis, length, calls, sent, decision)
    return decision


def _calls(history: History, speakers: bytes, start: int) -> Iterator[tuple[int, int, int]]:
    """For each answered turn of the model: its start, its end, and the end of its last clearable result."""
    indexes, length = history.results.indexes, history.length
    turns = [turn.span() for turn in _TURN.finditer(speakers, start)]
    for (turn_start, turn_end), (answers_end, _) in zip(turns, [*turns[1:], (length, length)], strict=False):
        if turn_end < length:  # or it is a prefill
            rows = history.rows_before(answers_end)
            yield turn_start, turn_end, max(turn_end, indexes[rows - 1] + 1 if rows else 0)
