"""Joins the histories in a log, each of which repeats the one before, into conversations."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from otel_prune.formats.form import Form
from otel_prune.tools.replay.conversation import (
    Branch,
    RecordedCall,
    RecordedConversation,
    Sent,
    Setup,
    run_name,
)
from otel_prune.tools.replay.problems import FileProblems, TranscriptError
from otel_prune.tools.replay.records import unquoted
from otel_prune.tools.replay.sameness import (
    digests_of,
    form_of,
    has_call_id,
    has_tool_call,
    running,
    system_messages,
)

# A fork replays the calls that it shares. A host that edits its history forks at every call, so forks
# may share this many calls, and this many more for each history, which keeps the work linear.
_FORK_ALLOWANCE = 20_000
_FORK_ALLOWANCE_PER_HISTORY = 2

_MIDWAY = "a conversation starts midway, so replay may find less to clear than there was"
_BACKWARDS = "a request comes after one that continues it; if the newest comes first, reverse the lines"
_PIECE = (
    "a history opens with a tool call or its result, so replay may find less to clear than there was; "
    "if each array holds only a step's new messages, save the whole history, or one message a line"
)


@dataclass(slots=True)
class LoggedHistory:
    """A conversation as it stood when it was saved or sent."""

    line: int
    messages: list[Any]
    calls: list[RecordedCall] = field(default_factory=list)
    """The calls whose replies are among the messages."""
    answer: RecordedCall | None = None
    """The call that sent these messages, where its response is on record."""
    model: str | None = None
    setup: Setup = Setup()  # noqa: RUF009
    reply: object = None
    """What `answer` was answered with, in any form, where that is on record."""
    name: str | None = None
    """Its session's."""
    scope: Hashable = None
    """Such as a trace's id. It decides between runs that are word for word the same so far."""
    goes_on: bool = False
    """A later call is known to have been made."""


@dataclass(slots=True, eq=False)
class _Run:
    """A branch, while later histories may still go on from it."""

    conversation: RecordedConversation
    branch: Branch
    model: str | None
    setup: Setup
    last_line: int = 0
    waits_at: list[Hashable] = field(default_factory=list)


class Runs:
    def __init__(self, problems: FileProblems) -> None:
        self._problems = problems
        self._runs: list[_Run] = []
        self._conversations: list[RecordedConversation] = []
        self._holders: dict[int, _Run] = {}  # for each opening of each history, a run that has it
        self._waiting: defaultdict[Hashable, dict[_Run, None]] = defaultdict(dict)
        self._fork_allowance = _FORK_ALLOWANCE
        self._by_last_turn: dict[Hashable, tuple[_Run, Sent | None]] = {}
        self._by_line: dict[int, _Run] = {}
        self._names: Counter[str | None] = Counter()

    def add(self, history: LoggedHistory, *, may_be_retry: bool = True) -> None:
        messages, form = history.messages, form_of(history.messages)
        digests = _running_digests(history, each := digests_of(messages))
        shared = next((n for n in range(len(messages), 0, -1) if digests[n] in self._holders), 0)
        if shared == len(messages) and not history.answer:
            if may_be_retry:
                return
            shared = 0
        elif shared == len(messages) and self._has_answer(digests[-1], history.answer):
            return
        elif shared == len(messages) and _is_out_of_order(history, self._holders[digests[-1]].branch):
            raise TranscriptError(_BACKWARDS, history.line)
        turn_start, turn_end = form.last_turn(messages)
        opening = next((n for n, each in enumerate(messages, 1) if not form.is_instruction(each)), 0)
        settled = form.last_turn(messages[:turn_start])[1] or opening
        self._fork_allowance += _FORK_ALLOWANCE_PER_HISTORY
        history.setup = history.setup._replace(system_messages=system_messages(messages))
        # A host that cuts or rewrites its history still sends the turn that it sent last.
        turns = [(history.name, *each[end - 1 : end + 1]) for end in (turn_end, settled) if end > opening]
        rewritten = next(filter(None, map(self._by_last_turn.get, turns)), None) if history.answer else None

        if shared < len(messages) and (run := self._take("whole", digests[shared], history.scope)):
            run.branch.messages += messages[shared:]
        elif history.answer and (run := self._take("whole", digests[turn_start], history.scope)):
            run.branch.messages += messages[turn_start:]  # another run with the same history is further on
        elif 0 < shared <= turn_start and (run := self._take("settled", digests[settled], history.scope)):
            _replace_ending(run.branch, messages, settled, turn_start)
        elif shared and _is_no_coincidence(history, shared):
            parent = self._holders[digests[shared]]
            run = self._fork(
                parent, history, shared, rewritten[1] if rewritten else parent.branch.last_sent()
            )
        elif rewritten:
            run, shared = self._fork(rewritten[0], history, 0, rewritten[1]), 0
        else:
            run, shared = self._start(history), 0
            if history.answer and has_tool_call(messages):
                self._warn_of_start(run, history.line, _MIDWAY)
            elif opening and (form.results(first := messages[opening - 1]) or has_tool_call([first])):
                self._warn_of_start(run, history.line, _PIECE)

        _add_calls(run, history, shared)
        _note_last_reply(run.conversation, history, form)
        run.last_line, self._by_line[history.line] = history.line, run
        if history.answer and turns:
            self._by_last_turn[turns[0]] = run, run.branch.last_sent()
        self._holders.update(dict.fromkeys(digests[min(shared, turn_start) + 1 :], run))
        self._wait(run, history.scope, whole=digests[-1], settled=digests[turn_end or opening])

    def conversations(self) -> Iterator[RecordedConversation]:
        lines = sorted(self._by_line)
        for gap in self._problems.gaps:  # a run that stops just before one may have gone on in it
            if (place := bisect_right(lines, gap)) and (
                run := self._by_line[lines[place - 1]]
            ).last_line <= gap:
                run.conversation.has_last_reply = False
        for run in self._runs:
            if any(not call.inherited for call in run.branch.calls):
                run.conversation.branches.append(run.branch)
        return (conversation for conversation in self._conversations if conversation.branches)

    def _warn_of_start(self, run: _Run, line: int, cause: str) -> None:
        run.conversation.starts_midway = True
        self._problems.warn(line, cause)

    def _has_answer(self, digest: int, answer: RecordedCall | None) -> bool:
        """Whether the same exchange was logged twice."""
        return bool(answer and _stamp(answer)) and answer in self._holders[digest].branch.calls

    def _start(self, history: LoggedHistory) -> _Run:
        self._names[history.name] += 1
        name = run_name(number := self._names[history.name])
        if history.name:
            name = history.name if number == 1 else f"{history.name}, {name}"
        self._conversations.append(conversation := RecordedConversation(name, 1, []))
        self._runs.append(_Run(conversation, Branch(history.messages), history.model, history.setup))
        return self._runs[-1]

    def _fork(self, parent: _Run, history: LoggedHistory, shared: int, before: Sent | None) -> _Run:
        if history.answer:
            history.answer.follows = before
        calls = list(takewhile(lambda call: call.history_len < shared, parent.branch.calls))
        if len(calls) > self._fork_allowance:
            calls = []
        self._fork_allowance -= len(calls)
        branch = Branch(history.messages, [replace(call, inherited=True) for call in calls])
        self._runs.append(_Run(parent.conversation, branch, history.model, history.setup))
        return self._runs[-1]

    def _wait(self, run: _Run, scope: Hashable, **digests: int) -> None:
        """The next history may repeat this one whole, or only its settled part: up to the last reply."""
        run.waits_at = list({(*place, each) for place in digests.items() for each in (scope, None)})
        for key in run.waits_at:
            self._waiting[key][run] = None

    def _take(self, part: str, digest: int, scope: Hashable) -> _Run | None:
        runs = self._waiting.get((part, digest, scope)) or self._waiting.get((part, digest, None))
        if not runs:
            return None
        run = next(reversed(runs))
        for key in run.waits_at:
            del self._waiting[key][run]
            if not self._waiting[key]:
                del self._waiting[key]
        return run


def holds_only_newest(messages: Sequence[Any]) -> bool:
    """Whether these are tool results without the reply that asked for them, and so no whole history."""
    form = form_of(messages)
    return not any(map(form.is_from_model, messages)) and any(map(form.results, messages))


def _stamp(call: RecordedCall) -> Hashable:
    return (call.response_id, call.at) if call.response_id or call.at else None


def _is_out_of_order(history: LoggedHistory, branch: Branch) -> bool:
    """Whether this request came before the first call of a branch that holds all its messages."""
    if not (history.answer and branch.calls and has_call_id(history.messages)):
        return False
    first, at = branch.calls[0], history.answer.at
    return first.history_len > len(history.messages) and not (at and first.at and at > first.at)


def _is_no_coincidence(history: LoggedHistory, shared: int) -> bool:
    """Whether an opening that an earlier run has too was taken from that run."""
    if history.answer:  # its call counts either way
        return has_tool_call(history.messages[:shared])
    is_stamped = any(_stamp(call) for call in history.calls if call.history_len < shared)
    return is_stamped or has_call_id(history.messages[:shared])


def _running_digests(history: LoggedHistory, digests: list[int]) -> list[int]:
    """A reply with another id or time is another reply, whatever it says."""
    stamps = {call.history_len: _stamp(call) for call in history.calls}
    return running((digest, stamps.get(index)) for index, digest in enumerate(digests))


def _replace_ending(branch: Branch, messages: list[Any], settled: int, turn_start: int) -> None:
    """The last request ended with a reminder, say, which this one no longer has."""
    branch.messages[settled:] = messages[settled:]
    if branch.calls and branch.calls[-1].history_len > settled:
        branch.calls[-1].history_len = turn_start


def _add_calls(run: _Run, history: LoggedHistory, shared: int) -> None:
    calls = run.branch.calls
    first_new = max(shared, calls[-1].history_len + 1 if calls else 0)
    # Equal parts are kept once, since a log repeats them at every call.
    setup = Setup(*(old if old == new else new for old, new in zip(run.setup, history.setup, strict=True)))  # type: ignore[arg-type]
    for call in history.calls:
        if call.history_len >= first_new:
            call.model = call.model or run.model  # a new reply answers the request before
            if not any(call.setup):
                call.setup = run.setup if call.history_len == shared else setup
            calls.append(call)
    if history.answer:
        history.answer.setup = setup
        calls.append(history.answer)
    run.model, run.setup = history.model, setup


def _note_last_reply(conversation: RecordedConversation, history: LoggedHistory, form: Form) -> None:
    saved = list(takewhile(form.is_from_model, reversed(history.messages)))
    names = frozenset(_names_in(history.reply)) | {use.name for each in saved for use in form.calls(each)}
    conversation.names_in_replies |= names
    conversation.names_in_last_reply = names
    conversation.has_last_reply = bool(history.reply or saved) and not history.goes_on


def _names_in(reply: object) -> Iterator[str]:
    """Every name in a response of any form, and so those of the tools that it calls."""
    pending = [reply]
    for value in map(unquoted, pending):
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += (held for key, held in value.items() if key != "tools")  # Responses repeats those
            if isinstance(name := value.get("name"), str):
                yield name
