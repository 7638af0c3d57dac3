"""A recorded conversation, as every transcript reader delivers it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

Json = dict[str, Any]

MAIN_THREAD = "main"

# Each branch is replayed from its start. Rewinds may copy this many messages, and this many more for
# each message that was written, which keeps the work linear however often a user rewinds.
_REWIND_ALLOWANCE = 20_000
_REWIND_ALLOWANCE_PER_MESSAGE = 2


def run_name(number: int) -> str:
    """The thread name of a file's first run, second run and so on."""
    return MAIN_THREAD if number == 1 else f"run {number}"


class Setup(NamedTuple):
    """What a request sent ahead of its conversation, as far as that is on record. Any call may change it."""

    system: object = None
    tools: Sequence[Json] = ()
    system_messages: Sequence[Any] = ()
    """Those that it opened with, in place of its branch's."""


@dataclass(slots=True)
class RecordedCall:
    history_len: int
    """How many of the branch's messages the request held."""
    model: str | None = None
    """The one that the response names, or else the request."""
    usage: Json | None = None
    at: float | None = None
    inherited: bool = False
    """Replayed for the state that it leaves, and counted elsewhere: before a fork, or in another file."""
    response_id: str | None = None
    context_management: object = None
    """The worker's own, where the request is on record."""
    applied_edits: object = None
    """The response's `context_management`: what the server cleared for the worker."""
    setup: Setup = field(default=Setup(), compare=False)
    follows: "Sent | None" = field(default=None, compare=False)
    """The request before it, if the host then cut or rewrote the history."""


class Sent(NamedTuple):
    """A call, and a history that opens with its messages."""

    call: RecordedCall
    messages: list[Any]


@dataclass(slots=True)
class Branch:
    """A history that only grows, in one provider's or framework's form, and the calls made on it."""

    messages: list[Any] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)

    def last_sent(self) -> Sent | None:
        return Sent(replace(self.calls[-1], follows=None), self.messages) if self.calls else None


@dataclass(slots=True)
class RecordedConversation:
    """One thread from its start, or a compaction, to the next compaction."""

    thread: str
    part: int
    branches: list[Branch]
    """More than one when the user rewound."""
    also_in: str | None = None
    """The name of a file in which the tool keeps a fuller record of the same calls."""
    rejected: frozenset[str] = frozenset()
    """The ids of tool calls that a person rejected, where that is on record apart from the messages."""
    names_in_replies: set[str] = field(default_factory=set)
    """Those of the tools that its responses call. The last response is in no history."""
    has_last_reply: bool = True
    """Whether the last request is on record with its reply."""
    names_in_last_reply: frozenset[str] = frozenset()
    starts_midway: bool = False

    def own_calls(self) -> list[RecordedCall]:
        return [call for branch in self.branches for call in branch.calls if not call.inherited]


class Position(NamedTuple):
    branch: Branch
    history_len: int


class Thread:
    """Builds the conversations of one agent while its records are read."""

    def __init__(self, name: str, also_in: str | None = None) -> None:
        self.name = name
        self.also_in = also_in
        self._parts = [[Branch()]]
        self._rewind_allowance = _REWIND_ALLOWANCE

    @property
    def branch(self) -> Branch:
        return self._parts[-1][-1]

    @property
    def position(self) -> Position:
        return Position(self.branch, len(self.branch.messages))

    def add(self, message: Json) -> None:
        self.branch.messages.append(message)
        self._rewind_allowance += _REWIND_ALLOWANCE_PER_MESSAGE

    def call(
        self, model: str | None, usage: Json | None, at: float | None, response_id: str | None = None
    ) -> RecordedCall:
        """Records a call on the history as it stands."""
        call = RecordedCall(len(self.branch.messages), model, usage, at, response_id=response_id)
        self.branch.calls.append(call)
        return call

    def restart(self) -> None:
        """Starts the next conversation, as after a compaction."""
        self._parts.append([Branch()])

    def rewind(self, to: Position) -> None:
        """Goes on from an earlier point, unless no call has been made since."""
        branch, history_len = to
        if branch is self.branch and not (branch.calls and branch.calls[-1].history_len >= history_len):
            return
        if history_len > self._rewind_allowance:
            return
        self._rewind_allowance -= history_len
        shared = takewhile(lambda call: call.history_len < history_len, branch.calls)
        calls = [replace(call, inherited=True) for call in shared]
        self._parts[-1].append(Branch(branch.messages[:history_len], calls))

    def conversations(self) -> list[RecordedConversation]:
        """The parts in which this thread made calls of its own."""
        parts = [[branch for branch in part if _has_own_calls(branch)] for part in self._parts]
        link(branch for part in parts for branch in part)
        return [
            RecordedConversation(self.name, number, branches, self.also_in)
            for number, branches in enumerate(filter(None, parts), 1)
        ]


def link(branches: Iterable[Branch]) -> None:
    """Notes that each of one agent's histories took the place of the one before."""
    for before, branch in pairwise(branches):
        next(call for call in branch.calls if not call.inherited).follows = before.last_sent()


def _has_own_calls(branch: Branch) -> bool:
    return any(not call.inherited for call in branch.calls)
