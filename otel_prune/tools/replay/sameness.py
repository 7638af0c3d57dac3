"""Tells whether two recorded histories open with the same messages, and whether that can be chance."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, takewhile
from typing import Any

from otel_prune.formats import detect
from otel_prune.formats.content import identity
from otel_prune.formats.form import Form
from otel_prune.formats.openai_chat import OPENAI_CHAT


def form_of(messages: Sequence[Any]) -> Form:
    return detect(messages) or OPENAI_CHAT


def system_messages(messages: Sequence[Any]) -> list[Any]:
    """Those that a history opens with."""
    return list(takewhile(form_of(messages).is_instruction, messages))


def digests_of(messages: Sequence[Any]) -> list[int]:
    """A number for each message, which its cache markers and a system message's text do not change."""
    return list(map(_digest, form_of(messages).identities(messages)))


def _digest(key: Hashable) -> int:
    try:
        return hash(key)
    except TypeError:  # a list or an object stands where text should
        return hash(identity(key))


def running(digests: Iterable[Hashable]) -> list[int]:
    """A number for no message, one for the first, one for the first two and so on."""
    return list(accumulate(digests, lambda so_far, digest: hash((so_far, digest)), initial=0))


def has_tool_call(messages: Sequence[Any]) -> bool:
    return any(map(form_of(messages).calls, messages))


def has_call_id(messages: Sequence[Any]) -> bool:
    """Two runs of one task may open with the same words, but providers give their tool calls other ids."""
    form = form_of(messages)
    # Gemini's form gives the tool's name for an id.
    return any(call.id and call.id != call.name for message in messages for call in form.calls(message))
