"""Reading a request's new messages into its conversation's history."""

import zlib
from typing import NamedTuple

from otel_prune.core.clearing import Clearing, smallest_cleared
from otel_prune.core.server_clearing import is_excluded
from otel_prune.formats.content import arguments_identity
from otel_prune.formats.form import FROM_MODEL, HAS_MEDIA
from otel_prune.formats.pairing import Pair, pair_results
from otel_prune.formats.weight import text_size
from otel_prune.providers.server_clearing import MOST_TINY_BYTES
from otel_prune.records.conversation import Conversation
from otel_prune.records.history import History
from otel_prune.records.recognition import WorkingCopy
from otel_prune.records.request import FINGERPRINT_BYTES, Request


class Intake(NamedTuple):
    results: list[Pair]  # all the new ones
    repeats: int  # the calls of the model's last turn that repeat an earlier one
    refetches: list[Pair]  # those of them whose earlier result we have cleared
    keep_error: Exception | None  # what the user's `keep` raised

    def after(self, known: int) -> "Intake":
        """Without the messages that an earlier call has reported, although they were read again."""
        results, refetches = (
            [pair for pair in pairs if pair.message_index >= known]
            for pairs in (self.results, self.refetches)
        )
        return Intake(results, self.repeats if results else 0, refetches, self.keep_error)


def weigh_instructions(conversation: Conversation, request: Request) -> None:
    """Follow later system messages, whose text may have changed although their fingerprints have not."""
    for index in request.info.instructions or request.later_instructions:
        if conversation.history.floor <= index < conversation.history.length:
            size, _ = request.form.weigh(request.messages[index])
            conversation.resize_message(index, size, is_in_preamble=index < request.preamble.messages)


def take_in(copy: WorkingCopy, clearing: Clearing, *, on_server: bool) -> Intake:
    conversation, request = copy.conversation, copy.request
    history, form, is_rejected = conversation.history, request.form, request.info.is_rejected
    start, lacks_details = history.length, history.lacks_details
    _add_messages(conversation, request)

    repeats, refetches, keep_error = 0, [], None
    first = history.floor if lacks_details else max(start, history.floor)
    pairs = pair_results(form, request.messages, history.traits, first, history.length)
    smallest = smallest_cleared(conversation, form)
    fetched_again = _refetched_before(copy.predecessor) if copy.predecessor and not start else set()
    for pair in pairs:
        index, result, call = pair.message_index, pair.result, pair.call
        if is_rejected and is_rejected(str(result.call_id)):
            result.from_person = True
        identity = arguments_identity(call.arguments)
        arguments = (
            identity if isinstance(identity, bytes) else str(identity).encode("utf-8", "surrogatepass")
        )
        tool_digest = zlib.crc32(call.name.encode("utf-8", "surrogatepass"))
        # Format 1 holds this one big-endian.
        call_digest = int.from_bytes(zlib.crc32(arguments, tool_digest).to_bytes(4), "little")
        size = text_size(result.content) if isinstance(result.content, str) else form.weigh(result.content)[0]
        is_words = clearing.keeps_words(form, pair)
        try:
            excess = 0 if is_words else clearing.excess(form, pair, size, smallest)
        except Exception as error:
            excess, keep_error = 0, error
        # The server never clears a tiny text.
        spared = (is_words and size > MOST_TINY_BYTES) or bool(result.content and not result.clearable)
        read_size = 0 if call.by_program else size
        tool = history.add_output(
            pair, tool_digest, read_size, len(arguments), clearable=excess > 0, spared=spared
        )
        if index < start:
            continue

        earlier = history.rows_of_call(call_digest)
        if earlier and pair.call_index >= history.seen:
            repeats += 1
            if conversation.mode == "active" and _is_cleared_for_good(conversation, earlier):
                refetches.append(pair)
        if call.by_program:  # its result never reaches the model
            history.resize(index, -min(size, history.sizes[index + 1] - history.sizes[index]))
        if excess and not (on_server and is_excluded(conversation, tool)):
            row, has_call = len(history.results.indexes), pair.call_index >= 0
            if has_call and fetched_again and (_fingerprint(history, index), result.slot) in fetched_again:
                history.repeats.add_row(row, -1, pair.call_index)
            elif has_call and earlier and _content_of(history, request, earlier[-1]) == result.content:
                history.repeats.add_row(row, earlier[-1], pair.call_index)
            history.add_clearable(pair, tool, call_digest, excess)
    return Intake([pair for pair in pairs if pair.message_index >= start], repeats, refetches, keep_error)


def _add_messages(conversation: Conversation, request: Request) -> None:
    history, form = conversation.history, request.form
    for index in range(history.length, len(request.messages)):
        size, has_media = form.weigh(message := request.messages[index])
        traits = HAS_MEDIA if has_media else 0
        if form.is_from_model(message):
            traits |= FROM_MODEL
            if index > history.floor and form.is_compaction(message):
                conversation.compact(index)
            if history.signed_at is None and form.is_signed(message):
                history.signed_at = index
        history.add_message(size, traits)


def _refetched_before(uncut: Conversation) -> set[tuple[bytes, int]]:
    """The results that were fetched again because of us, which stay our cost when the history is cut."""
    history, results = uncut.history, uncut.history.results
    rows = (row for row, _ in uncut.refetches(uncut.fires.cleared))
    return {(_fingerprint(history, results.indexes[row]), results.slots[row]) for row in rows}


def _fingerprint(history: History, index: int) -> bytes:
    return history.fingerprints[index * FINGERPRINT_BYTES : (index + 1) * FINGERPRINT_BYTES]


def _content_of(history: History, request: Request, row: int) -> object:
    results = request.form.results(request.messages[history.results.indexes[row]])
    return next((each.content for each in results if each.slot == history.results.slots[row]), None)


def _is_cleared_for_good(conversation: Conversation, rows: list[int]) -> bool:
    """Whether we have cleared one of these results of a call, and no later copy is still there.

    A much shorter answer is no copy: some tools say only that nothing has changed since the last call.
    """
    excess, cleared = conversation.history.results.excess, conversation.fires.cleared
    gone = max((excess[row] for row in rows if row < cleared), default=0)
    return gone > 0 and not any(excess[row] * 4 >= gone for row in rows if row >= cleared)
