"""Seeing through a gateway that reports Anthropic's usage with the cached tokens inside `input_tokens` too.

One such report looks like a real one with a long uncached tail, so it is judged against the one before.
"""

from dataclasses import replace

from otel_prune.providers.usage import Usage
from otel_prune.records.conversation import Conversation

_FRAMING = 64  # the tokens that follow the last marker of a prompt that is cached whole
_COARSEST_BLOCK = 2048  # some caches hit only in steps of up to this many tokens


def remove_overlap(conversation: Conversation, usage: Usage, expected: int | None) -> Usage:
    """Return the usage with any double count taken off, and note what it shows of the gateway.

    `expected` is the prompt's size as the ledger estimates it, if it can.
    """
    status, overlap = conversation.status, usage.overlap
    if overlap is None or status.overlaps is False:
        conversation.set_overlap(False, 0, 0)
        return usage
    smaller = usage.context - overlap
    is_proven = status.overlaps or _reads_the_smaller_prompt(conversation, usage)
    # If the figures overlap, the uncached rest is this. A prompt that is cached whole leaves next to none.
    is_cached_whole = usage.cache_write and usage.uncached - overlap <= _FRAMING
    fits_better = expected is not None and abs(smaller - expected) < abs(usage.context - expected) / 3
    is_taken = is_proven or is_cached_whole or fits_better
    if is_proven and not status.overlaps and _last_prompt(conversation) > status.last_smaller:
        conversation.forget_last_request()
    conversation.set_overlap(True if is_proven else None, smaller if overlap else 0, usage.cache_read)
    return (
        replace(usage, context=smaller, sent=smaller, uncached=usage.uncached - overlap)
        if is_taken
        else usage
    )


def _reads_the_smaller_prompt(conversation: Conversation, usage: Usage) -> bool:
    """Whether the cache holds the last prompt in the size that it had if its figures overlapped."""
    smaller, last_read = conversation.status.last_smaller, conversation.status.last_read
    slack = max(_FRAMING, min(last_read / 2, _COARSEST_BLOCK))
    return smaller > 0 and usage.cache_read > last_read and -_FRAMING <= smaller - usage.cache_read <= slack


def _last_prompt(conversation: Conversation) -> int:
    ledger = conversation.ledger
    omitted = conversation.status.billed_omitted if conversation.mode == "active" else 0
    return ledger.base + ledger.tokens[-1] - omitted
