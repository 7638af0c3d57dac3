"""Recognising a request as the continuation, retry or branch of a known conversation."""

from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

from otel_prune.base.reports import ReportedMode
from otel_prune.records.conversation import Conversation
from otel_prune.records.history import History
from otel_prune.records.request import FINGERPRINT_BYTES, Request
from otel_prune.records.steps import CAUTIOUS_RATE

_CALL_TOKENS = 8  # beside its name and arguments


class Gap(NamedTuple):
    """Calls of a conversation that came before this one, and that we did not see."""

    missed_calls: int  # 0 for a history that is new to us, which may simply have been resumed
    may_be_whole: bool = False  # they may have gone out with pruning switched off


class Match(NamedTuple):
    """How well a request fits a known conversation. Orders from worst to best."""

    is_next_call: bool
    shared: int  # messages
    continues: bool


NO_MATCH = Match(False, -1, False)


@dataclass(slots=True)
class WorkingCopy:
    """A conversation that one request may change, how the two were matched, and where it is stored."""

    request: Request
    conversation: Conversation
    gap: Gap | None = None
    predecessor: Conversation | None = None  # the one that it goes on from, branches off, or was cut from
    is_next_call: bool = False
    is_retry: bool = False  # the same history as a request that has not been answered
    key: int | None = None  # in memory; None for a conversation that has yet to be stored there
    replaces: Conversation | None = None  # what memory held at that key
    shared_key: str | None = None  # in Redis

    @property
    def changes_history(self) -> bool:
        """Whether the worker has dropped or rewritten messages that were settled."""
        known = self.predecessor
        return known is not None and not self.request.fingerprints.startswith(known.history.settled)

    @property
    def drops_ending(self) -> bool:
        """Whether it lacks only the end of the request before it, such as a reminder that changes."""
        if (known := self.predecessor) is None or self.gap:
            return False
        return not (self.request.fingerprints.startswith(known.history.fingerprints) or self.changes_history)

    def has_workers_edit_before(self, length: int) -> bool:
        """Whether the worker, and not we, changed the first so many messages since the last request."""
        if (known := self.predecessor) is None or self.gap or known.ledger.last_changes.placeholders:
            return False
        return not known.history.fingerprints.startswith(
            self.request.fingerprints[: length * FINGERPRINT_BYTES]
        )


def match(known: History, request: Request) -> Match:
    shared = _shared_length(known.fingerprints, request.fingerprints)
    # Past its anchor a request may have held reminders that the next one, a turn later, no longer has.
    has_new_turn = request.turn_end > shared
    continues = shared == known.length or (shared >= known.anchor and has_new_turn)
    is_next_call = continues and has_new_turn and not _has_earlier_turn(request, shared)
    if not continues and has_new_turn and _is_one_turn_on(known, request, shared):
        return Match(True, shared, True)
    return Match(is_next_call, shared, continues)


def _is_one_turn_on(known: History, request: Request, shared: int) -> bool:
    """Whether this is the next call of a host that trims earlier turns, of reasoning or screenshots, say."""
    if shared < max(request.opening, known.floor + 1):
        return False
    answer = known.fingerprints[known.anchor * FINGERPRINT_BYTES :][:FINGERPRINT_BYTES]
    changed = request.fingerprints[shared * FINGERPRINT_BYTES : request.turn_start * FINGERPRINT_BYTES]
    return answer in changed and request.turns_from(shared) == known.turns(shared, known.anchor)


def resume(known: Conversation | None, found: Match, request: Request, mode: ReportedMode) -> Conversation:
    """A private copy of as much of `known` as holds for this request."""
    _, shared, continues = found
    if known is None or (not continues and _starts_again(known.history, shared, request)):
        conversation = Conversation.new(mode, known.revision + 1 if known else 0)
        conversation.history.seen = request.turn_start
    elif not continues:
        (conversation := known.for_request()).branch_at(shared)
        conversation.history.seen = min(request.turn_start, known.history.length)
    else:
        conversation = known.for_request()
        if len(request.messages) > shared:
            if shared < known.history.length:
                conversation.trim(shared)
            mark_answered(conversation, request)
            if shared < known.history.anchor:
                conversation.history.seen = request.turn_start
    conversation.history.fingerprints, conversation.history.anchor = request.fingerprints, request.anchor
    return conversation


def mark_answered(conversation: Conversation, request: Request) -> None:
    """Mark as read what the model was billed for, or what it was sent and then answered."""
    history, ledger = conversation.history, conversation.ledger
    billed = 0 if ledger.overflows else ledger.measured  # a refusal may have measured it
    history.seen = max(billed, min(request.turn_start, history.length))


def gap_after(known: Conversation, found: Match, request: Request) -> Gap | None:
    """The calls between a conversation that we know and a request that goes on from it, or branches off."""
    if found.is_next_call or not (turns := request.turns_from(found.shared)):
        return None
    if found.continues:
        return None if _is_one_reply(request, found.shared, known.ledger.output_tokens) else Gap(turns)
    # A host that edits an old message still ends with the turn that we saw last.
    return None if request.turn_at(request.previous_anchor) in known.history.fingerprints else Gap(0)


def _is_one_reply(request: Request, start: int, output: int) -> bool:
    """Whether several new turns are the parallel calls of one reply, each listed beside its result.

    Only `output`, the size of the last reply that we saw, can tell them from calls that we missed.
    """
    if not ((form := request.form).has_call_items and output):
        return False
    runs = groupby(request.messages[start : request.turn_end], form.is_from_model)
    first, *others = [[*map(form.calls, run)] for is_reply, run in runs if is_reply]
    if not all(map(all, others)):  # text or reasoning opens a new reply
        return False
    sizes = [
        sum(_CALL_TOKENS + len(f"{call.name}{call.arguments}") * CAUTIOUS_RATE for call in chain(*turn))
        for turn in (first, *others)
    ]
    may_have_reasoned = not all(first)
    return output > (sizes[0] + sum(sizes)) / 2 and (may_have_reasoned or output < 2 * sum(sizes))


def _starts_again(known: History, shared: int, request: Request) -> bool:
    if shared < max(request.opening, known.floor + 1):
        return True
    several_new_turns, length = _has_earlier_turn(request, shared), len(request.messages)
    if not any(map(request.form.is_from_model, request.messages[:shared])):
        # Only the opening is shared: a compaction, or the first or second call of a task that opens alike.
        is_named = request.info.conversation_id is not None
        return is_named or several_new_turns or (not request.turn_end and shared < length)
    return several_new_turns and length < known.length


def _has_earlier_turn(request: Request, start: int) -> bool:
    earlier = request.messages[start : request.turn_start]
    return bool(earlier) and any(map(request.form.is_from_model, earlier))


def _shared_length(ours: bytes, theirs: bytes) -> int:
    if theirs.startswith(ours):
        return len(ours) // FINGERPRINT_BYTES
    low, high = 0, min(len(ours), len(theirs)) // FINGERPRINT_BYTES
    while low < high:
        middle = (low + high + 1) // 2
        if theirs.startswith(ours[: middle * FINGERPRINT_BYTES]):
            low = middle
        else:
            high = middle - 1
    return low
