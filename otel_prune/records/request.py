"""A request as its worker made it: the messages, their fingerprints, and what the host knows beside them."""

import hashlib
import marshal
import struct
import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from otel_prune.base.reports import Reason
from otel_prune.formats.content import fields, identity, parts
from otel_prune.formats.definitions import definitions_text
from otel_prune.formats.form import INSTRUCTIONS, Form
from otel_prune.providers.caches import OuterMarkers, outer_markers

FINGERPRINT_BYTES = 8


class CallInfo(NamedTuple):
    """One call's names and settings. A host leaves out what it does not know."""

    model: str | None = None
    provider: str | None = None
    agent: str | None = None
    conversation_id: str | None = None
    system: object = None
    tools: object = None
    form: Form | None = None  # None: tell it from the messages
    can_clear_on_server: bool = False  # the host can add to Anthropic's `context_management`
    context_management: object = None  # the worker's own, which may clear or compact on the server
    unprunable: Reason | None = None
    fallbacks: tuple[str, ...] = ()  # the models that the provider may hand the same request to
    instructions: tuple[int, ...] = ()  # the indexes of messages that hold system text among other parts
    base_url: str | None = None
    markers: OuterMarkers | None = None  # None: the host cannot see all the cache markers, or cannot add one
    # By a tool call's id, for a host that knows of rejections which the messages do not show.
    is_rejected: Callable[[str], bool] | None = None
    tenant: str | None = None
    is_attached: bool = False  # it comes from a hook, and not from a session
    runs_tools: bool = False  # the provider may run a tool for it
    idempotency_key: str | None = None
    refers_back: bool = False  # it holds a token that is valid only with the body of the request before

    @property
    def outer_markers(self) -> OuterMarkers:
        """`markers`, or as many of them as `system` and `tools` show."""
        if self.markers or not (self.system or self.tools):
            return self.markers or OuterMarkers()
        return outer_markers({"system": self.system, "tools": self.tools}.get)


class Digests(NamedTuple):
    """Of the two parts of a preamble. If either changes, nothing after it is found in the cache."""

    instructions: int
    tools: int


class Preamble(NamedTuple):
    """The bytes of what comes before a conversation's first message, and may change between its calls."""

    messages: int  # how many system messages the history starts with
    instructions: int  # their size
    system: int  # a system prompt that is in no message
    tools: int
    digests: Digests

    @property
    def outer(self) -> int:
        """The part that is in no message."""
        return self.system + self.tools

    @property
    def size(self) -> int:
        return self.instructions + self.system + self.tools


@dataclass(slots=True)
class Request:
    """A request's messages, with the places of its opening and of the model's last turn."""

    form: Form
    messages: Sequence[Any]
    info: CallInfo
    preamble: Preamble
    # The model's last answered turn is `messages[turn_start:turn_end]`; both are 0 if there is none.
    turn_start: int
    turn_end: int
    opening: int  # the number of messages up to and including the first that is no instruction
    fingerprints: bytes = b""
    later_instructions: Sequence[int] = ()  # the indexes of the system messages after the opening

    @classmethod
    def of(cls, form: Form, messages: Sequence[Any], info: CallInfo) -> "Request":
        leading = 0
        while leading < len(messages) and form.is_instruction(messages[leading]):
            leading += 1
        tools = definitions_text(info.tools).encode("utf-8", "replace") if parts(info.tools) else b""
        texts = identity([info.system, *(fields(each).get("content") for each in messages[:leading])])
        preamble = Preamble(
            leading,
            sum(form.weigh(message)[0] for message in messages[:leading]),
            form.weigh(info.system)[0] if info.system else 0,
            len(tools),
            Digests(zlib.crc32(marshal.dumps(texts, 2)), zlib.crc32(tools)),  # type: ignore[arg-type]
        )
        return cls(form, messages, info, preamble, *form.last_turn(messages), min(leading + 1, len(messages)))

    def take_fingerprints(self, *, portable: bool) -> None:
        """Read every message, since a worker may have edited any of them in place."""
        self.fingerprints = fingerprints_of(self.form, self.messages, portable=portable)
        wanted = (_portable_fingerprint if portable else _local_fingerprint)(INSTRUCTIONS)
        self.later_instructions, at = (indexes := list[int]()), self.opening * FINGERPRINT_BYTES
        while (at := self.fingerprints.find(wanted, at)) >= 0:
            indexes.append(at // FINGERPRINT_BYTES)
            at += FINGERPRINT_BYTES

    @property
    def opening_fingerprint(self) -> bytes:
        return self.fingerprints[: self.opening * FINGERPRINT_BYTES][-FINGERPRINT_BYTES:]

    @property
    def anchor(self) -> int:
        """How many of its messages will not change as the conversation goes on."""
        return self.turn_end or self.opening

    @property
    def previous_anchor(self) -> int:
        """The anchor of the request that its last turn answered."""
        return self.form.last_turn(self.messages[: self.turn_start])[1] or self.opening

    @property
    def first_result(self) -> int | None:
        """The index of the first message that holds a tool's result."""
        return next((index for index, each in enumerate(self.messages) if self.form.results(each)), None)

    def turns_from(self, start: int) -> int:
        """How many times the model spoke from this message on, before its last turn."""
        speakers = groupby(self.messages[start : self.turn_start], self.form.is_from_model)
        return sum(is_model for is_model, _ in speakers)

    def turn_at(self, anchor: int) -> bytes:
        """The fingerprints that tell a turn from others: its first result, or else its end and the answer.

        A result names its call, and stays the same when a host takes the thinking out of the turn.
        """
        is_result = anchor < len(self.messages) and self.form.results(self.messages[anchor])
        start = anchor if is_result else anchor - 1
        return self.fingerprints[start * FINGERPRINT_BYTES : (anchor + 1) * FINGERPRINT_BYTES]


def fingerprints_of(form: Form, messages: Sequence[Any], *, portable: bool) -> bytes:
    """One for each message. `portable` ones are the same in every process, but must read all the text."""
    if portable:
        return b"".join(map(_portable_fingerprint, form.identities(messages)))
    try:  # a string caches its hash, so this reads only the text that is new
        return struct.pack(f"={len(messages)}q", *map(hash, form.identities(messages)))
    except TypeError:  # a malformed message has put something unhashable in its key
        return b"".join(map(_local_fingerprint, form.identities(messages)))


def _portable_fingerprint(key: Hashable) -> bytes:
    try:
        data = marshal.dumps(key, 2)  # type: ignore[arg-type]
    except ValueError:
        data = marshal.dumps(identity(key), 2)  # type: ignore[arg-type]
    return hashlib.sha256(data).digest()[:FINGERPRINT_BYTES]


def _local_fingerprint(key: Hashable) -> bytes:
    try:
        return struct.pack("=q", hash(key))
    except TypeError:
        return _portable_fingerprint(key)
