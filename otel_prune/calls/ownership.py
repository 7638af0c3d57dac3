"""One evaluation a call: an outer layer that has evaluated it tells the layers below to pass it on."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from otel_prune.calls.call import Call


class _Handle(Protocol):
    _call: Call
    _messages: Any


@dataclass(slots=True)
class _Claim:
    call: object  # None once the block has ended


_MOST_ADDED = 3  # messages that a worker may put around a request, such as instructions or a reminder

_claim: ContextVar[_Claim | None] = ContextVar("otel_prune.claim", default=None)
_handed_out: ContextVar["weakref.ref[Any] | None"] = ContextVar("otel_prune.handed_out", default=None)


@contextmanager
def claimed(call: object) -> Iterator[None]:
    """LLM requests within this block are those of `call`, which has been evaluated."""
    token = _claim.set(claim := _Claim(call))
    try:
        yield
    finally:
        claim.call = None  # a task that was started in the block has a copy of the variable
        _claim.reset(token)


def hand_out(request: _Handle) -> None:
    """Note a session's request, so that a client below knows its messages and passes them on."""
    _handed_out.set(weakref.ref(request))


def claimant() -> Any:
    """The evaluated call whose request the current code is making, if any."""
    return claim.call if (claim := _claim.get()) else None


def was_handed_out(messages: object) -> bool:
    request: _Handle | None = reference() if (reference := _handed_out.get()) else None
    if request is None or not request._call.is_open or not isinstance(messages, list):
        return False
    ours, history = request._messages, request._call.history
    if not isinstance(ours, list) or not ours or not 0 <= len(messages) - len(ours) <= _MOST_ADDED:
        return False
    # An SDK rewrites its own objects on the way, so compare only the last message and those that we made.
    telling = [i for i, given in enumerate(history[: len(ours)]) if ours[i] is not given] + [len(ours) - 1]
    shifts = range(len(messages) - len(ours) + 1)
    return any(all(messages[shift + i] == ours[i] for i in telling) for shift in shifts)
