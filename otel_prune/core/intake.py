"""Entering a history's new messages into its conversation."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from otel_prune.core.clearing import Clearing, smallest_cleared
from otel_prune.core.server_clearing import is_excluded
from otel_prune.formats.content import arguments_identity
from otel_prune.formats.form import FROM_MODEL, HAS_MEDIA, Form
from otel_prune.formats.pairing import Pair, pair_results
from otel_prune.formats.weight import text_size
from otel_prune.providers.server_clearing import MOST_TINY_BYTES
from otel_prune.records.conversation import Conversation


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


def take_in(
    conversation: Conversation,
    form: Form,
    messages: Sequence[Any],
    clearing: Clearing,
    is_rejected: Callable[[str], bool] | None,
    *,
    on_server: bool,
) -> Intake:
    start, end, lacks_details = conversation.length, len(messages), conversation.lacks_details
    for index in range(start, end):
        _take_in_message(conversation, form, messages[index], index)

    status, repeats, refetches, keep_error = conversation.status, 0, [], None
    first = status.floor if lacks_details else max(start, status.floor)
    pairs = pair_results(form, messages, conversation.ledger.traits, first, end)
    smallest = smallest_cleared(conversation, form)
    for pair in pairs:
        index, result, call = pair.message_index, pair.result, pair.call
        if is_rejected and is_rejected(str(result.call_id)):
            result.from_person = True
        arguments = _encoded(arguments_identity(call.arguments))
        tool_digest, call_digest = _digests(call.name, arguments)
        tool, size = conversation.add_tool(pair, tool_digest), _size(form, result.content)
        is_words = clearing.keeps_words(form, pair)
        try:
            excess = 0 if is_words else clearing.excess(form, pair, size, smallest)
        except Exception as error:
            excess, keep_error = 0, error
        # The server never clears a tiny text.
        is_spared = (is_words and size > MOST_TINY_BYTES) or bool(result.content and not result.clearable)
        read_size = 0 if call.by_program else size
        conversation.add_output(
            index, tool, read_size, len(arguments), is_clearable=excess > 0, is_spared=is_spared
        )
        if index < start:
            continue

        if pair.call_index >= status.seen and conversation.has_call(call_digest):
            repeats += 1
            if conversation.mode == "active" and _is_cleared_for_good(conversation, call_digest):
                refetches.append(pair)
        if call.by_program:
            conversation.discount_unread(index, size)
        if excess and not (on_server and is_excluded(conversation, tool)):
            conversation.add_clearable(pair, tool, call_digest, excess)
    return Intake([pair for pair in pairs if pair.message_index >= start], repeats, refetches, keep_error)


def weigh_again(
    conversation: Conversation, form: Form, messages: Sequence[Any], indexes: Iterable[int]
) -> None:
    """Follow system messages, whose text may have changed although their fingerprints have not."""
    known = range(conversation.status.floor, conversation.length)
    for index in indexes:
        if index in known:
            size, _ = form.weigh(messages[index])
            conversation.resize_message(index, size)


def _take_in_message(conversation: Conversation, form: Form, message: Any, index: int) -> None:
    size, has_media = form.weigh(message)
    traits = HAS_MEDIA if has_media else 0
    if form.is_from_model(message):
        traits |= FROM_MODEL
        if index > conversation.status.floor and form.is_compaction(message):
            conversation.compact(index)
        if not conversation.status.signed and form.is_signed(message):
            conversation.note_signed_thinking(index)
    conversation.add_message(size, traits)


def _is_cleared_for_good(conversation: Conversation, call_digest: int) -> bool:
    """Whether we have cleared this call's result, and no later copy is still there.

    A much shorter answer is no copy: some tools say only that nothing has changed since the last call.
    """
    results, cleared = conversation.results, conversation.cleared
    rows = conversation.rows_of_call(call_digest)
    gone = max((results.excess[row] for row in rows if row < cleared), default=0)
    return gone > 0 and not any(results.excess[row] * 4 >= gone for row in rows if row >= cleared)


def _size(form: Form, value: object) -> int:
    return text_size(value) if isinstance(value, str) else form.weigh(value)[0]


def _digests(tool: str, arguments: bytes) -> tuple[int, int]:
    """Of the tool, and of the tool with its arguments."""
    of_tool = zlib.crc32(tool.encode("utf-8", "surrogatepass"))
    of_call = zlib.crc32(arguments, of_tool)
    return of_tool, int.from_bytes(of_call.to_bytes(4), "little")  # format 1 holds this one big-endian


def _encoded(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode("utf-8", "surrogatepass")
