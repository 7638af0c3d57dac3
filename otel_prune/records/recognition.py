"""Recognising a history as the continuation, retry or branch of a known conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any, NamedTuple

from otel_prune.base.reports import ReportedMode
from otel_prune.formats.form import Form
from otel_prune.formats.items import ITEMS
from otel_prune.formats.openai_responses import OPENAI_RESPONSES
from otel_prune.records.conversation import Conversation
from otel_prune.records.fingerprints import FINGERPRINT_BYTES, fingerprints_of, later_instructions
from otel_prune.records.ledger import count_turns
from otel_prune.records.steps import CAUTIOUS_RATE

_ONE_CALL_AN_ITEM = (ITEMS, OPENAI_RESPONSES)
_CALL_TOKENS = 8  # beside its name and arguments


@dataclass(slots=True)
class History:
    """A request's messages, with their fingerprints and the places of its opening and last turn."""

    form: Form
    messages: Sequence[Any]
    fingerprints: bytes
    # The model's last answered turn is `messages[turn_start:turn_end]`; both are 0 if there is none.
    turn_start: int
    turn_end: int
    opening: int  # the number of messages up to and including the first that is no instruction
    instructions: list[int]  # the indexes of the system messages after those

    @classmethod
    def of(cls, form: Form, messages: Sequence[Any], *, portable: bool) -> "History":
        fingerprints, opening = fingerprints_of(form, messages, portable=portable), _opening(form, messages)
        instructions = later_instructions(fingerprints, opening, portable=portable)
        return cls(form, messages, fingerprints, *last_turn(form, messages), opening, instructions)

    @property
    def opening_fingerprint(self) -> bytes:
        return self.fingerprints[: self.opening * FINGERPRINT_BYTES][-FINGERPRINT_BYTES:]

    @property
    def settled(self) -> int:
        """Its length without its last turn, or its opening's."""
        return self.turn_start if self.turn_end else self.opening

    @property
    def anchor(self) -> int:
        return self.turn_end or self.opening

    @property
    def previous_anchor(self) -> int:
        """The anchor of the request that its last turn answered."""
        return last_turn(self.form, self.messages[: self.turn_start])[1] or self.opening

    @property
    def first_result(self) -> int | None:
        """The index of the first message that holds one."""
        return next(
            (index for index, message in enumerate(self.messages) if self.form.results(message)), None
        )

    def turns_from(self, start: int) -> int:
        """How many times the model spoke from this message on, before its last turn."""
        return count_turns(map(self.form.is_from_model, self.messages[start : self.turn_start]))

    def turn_at(self, anchor: int) -> bytes:
        """The fingerprints of a turn's last message and of the first answer to it."""
        return self.fingerprints[(anchor - 1) * FINGERPRINT_BYTES : (anchor + 1) * FINGERPRINT_BYTES]


class Gap(NamedTuple):
    """Calls of a conversation that came before this one, and that we did not see."""

    ends_at: int  # the length of the last one's request; 0 if there is no gap
    missed_calls: int  # 0 for a history that is new to us, which may simply have been resumed


NO_GAP = Gap(0, 0)


class Match(NamedTuple):
    """How well a history fits a known conversation.

    Orders from worst to best.
    """

    is_next_call: bool
    shared: int  # messages
    continues: bool


NO_MATCH = Match(False, -1, False)


def _opening(form: Form, messages: Sequence[Any]) -> int:
    for index, message in enumerate(messages):
        if not form.is_instruction(message):
            return index + 1
    return len(messages)


def last_turn(form: Form, messages: Sequence[Any]) -> tuple[int, int]:
    end = len(messages)
    while end and form.is_from_model(messages[end - 1]):  # a prefill, which is no turn yet
        end -= 1
    end = max(0, end - 1)
    while end and not form.is_from_model(messages[end - 1]):
        end -= 1
    start = max(0, end - 1)
    while start and form.is_from_model(messages[start - 1]):
        start -= 1
    return start, end


def match(known: Conversation, history: History) -> Match:
    shared = _shared_length(known.fingerprints, history.fingerprints)
    # Past its anchor a request may have held reminders that the next one, a turn later, no longer has.
    has_new_turn = history.turn_end > shared
    continues = shared == known.length or (shared >= known.anchor and has_new_turn)
    is_next_call = continues and has_new_turn and not _has_earlier_turn(history, shared)
    if not continues and has_new_turn and _is_one_turn_on(known, history, shared):
        return Match(True, shared, True)
    return Match(is_next_call, shared, continues)


def _is_one_turn_on(known: Conversation, history: History, shared: int) -> bool:
    """Whether this is the next call of a host that trims earlier turns, of reasoning or screenshots, say."""
    if shared < max(history.opening, known.status.floor + 1):
        return False
    answer = known.fingerprints[known.anchor * FINGERPRINT_BYTES :][:FINGERPRINT_BYTES]
    if (
        answer
        not in history.fingerprints[shared * FINGERPRINT_BYTES : history.turn_start * FINGERPRINT_BYTES]
    ):
        return False
    before = known.ledger.turns(shared, known.anchor)
    return history.turns_from(shared) == before


def resume(
    known: Conversation | None, found: Match, history: History, mode: ReportedMode, *, named: bool
) -> Conversation:
    """A private copy of as much of `known` as holds for this history."""
    _, shared, continues = found
    if known is None or (not continues and _starts_again(known, shared, history, named)):
        conversation = Conversation(mode, revision=known.revision + 1 if known else 0)
        conversation.mark_read(history.turn_start)
    else:
        conversation = known.next_revision()
        if not continues:
            conversation.branch_at(shared)
            conversation.mark_read(min(history.turn_start, known.length))
        elif len(history.messages) > shared:
            if shared < known.length:
                conversation.trim(shared)
            conversation.mark_answered(history.turn_start)
            if shared < known.anchor:
                conversation.mark_read(history.turn_start)
    conversation.set_history(history.fingerprints, history.anchor)
    return conversation


def gap_after(known: Conversation, found: Match, history: History) -> Gap:
    """The calls between a conversation that we know and a history that goes on from it, or branches off."""
    if found.is_next_call or not (turns := history.turns_from(found.shared)):
        return NO_GAP
    if found.continues:
        return NO_GAP if _is_one_reply(known, history, found.shared) else Gap(history.turn_start, turns)
    # A host that edits an old message still ends with the turn that we saw last.
    is_an_edit = history.turn_at(history.previous_anchor) in known.fingerprints
    return NO_GAP if is_an_edit else Gap(history.turn_start, 0)


def _is_one_reply(known: Conversation, history: History, start: int) -> bool:
    """Whether several new turns are the parallel calls of one reply, each listed beside its result.

    Only the size of the last reply that we saw can tell them from calls that we missed.
    """
    form, output = history.form, known.ledger.output_tokens
    if form not in _ONE_CALL_AN_ITEM or not output:
        return False
    runs = groupby(history.messages[start : history.turn_end], form.is_from_model)
    first, *others = [[*map(form.calls, run)] for is_reply, run in runs if is_reply]
    if not all(map(all, others)):  # text or reasoning opens a new reply
        return False
    sizes = [
        sum(_CALL_TOKENS + len(f"{call.name}{call.arguments}") * CAUTIOUS_RATE for call in chain(*turn))
        for turn in (first, *others)
    ]
    may_have_reasoned = not all(first)
    return output > (sizes[0] + sum(sizes)) / 2 and (may_have_reasoned or output < 2 * sum(sizes))


def _starts_again(known: Conversation, shared: int, history: History, named: bool) -> bool:
    if shared < max(history.opening, known.status.floor + 1):
        return True
    several_new_turns = _has_earlier_turn(history, shared)
    if not any(map(history.form.is_from_model, history.messages[:shared])):
        # Only the opening is shared: a compaction, or the first or second call of a task that opens alike.
        return named or several_new_turns or (not history.turn_end and shared < len(history.messages))
    return several_new_turns and len(history.messages) < known.length


def _has_earlier_turn(history: History, start: int) -> bool:
    return start < history.turn_start and any(
        map(history.form.is_from_model, history.messages[start : history.turn_start])
    )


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
