"""Finds the calls that an earlier file has recorded too, as when a session was resumed or a log rotated."""

from collections.abc import Iterable, Iterator

from otel_prune.providers.usage import read_usage
from otel_prune.tools.replay.conversation import Branch, RecordedCall, RecordedConversation
from otel_prune.tools.replay.sameness import digests_of, has_call_id, has_tool_call, running

_ENDING = "the last call of a history"


class Repeats:
    """Remembers a number for each call, and no message."""

    def __init__(self) -> None:
        self.count = 0
        self._counted: set[int] = set()

    def leave_out(self, conversations: Iterable[RecordedConversation]) -> list[RecordedConversation]:
        """Takes one file's conversations, and gives those that have a call left to count.

        A repeated call becomes inherited, since the calls after it depend on the state that it leaves.
        """
        kept, marks = [], set[int]()
        for conversation in conversations:
            for branch in conversation.branches:
                for call in [*self._known_by_id(branch, marks), *self._known_by_history(branch, marks)]:
                    call.inherited = True
                    self.count += 1
            if conversation.own_calls():
                kept.append(conversation)
        self._counted |= marks
        return kept

    def _known_by_id(self, branch: Branch, marks: set[int]) -> Iterator[RecordedCall]:
        for call in branch.calls:
            if call.response_id and not call.inherited:
                # Local servers reuse ids, so the size must agree too, unless the copy has lost its usage.
                usage = read_usage(call.usage)
                sized, unsized = (
                    hash((call.response_id, call.model, size)) for size in (usage and usage.context, None)
                )
                marks.update((sized, unsized))
                if sized in self._counted:
                    yield call

    def _known_by_history(self, branch: Branch, marks: set[int]) -> list[RecordedCall]:
        calls = [call for call in branch.calls if not (call.response_id or call.inherited)]
        if not calls:
            return []
        digests, messages = running(digests_of(branch.messages)), branch.messages
        marked = [
            (hash((digests[min(call.history_len + 1, len(messages))], call.at)), call) for call in calls
        ]
        known = [(mark, call) for mark, call in marked if mark in self._counted]
        marks.update(mark for mark, _ in marked)
        marks.add(hash((marked[-1][0], _ENDING)))
        if not known:
            return []
        mark, last = known[-1]
        shared = messages[: last.history_len + 2]
        # Without times or ids, one of the two histories must be all there in the other.
        is_whole = last is calls[-1] or hash((mark, _ENDING)) in self._counted
        is_copy = last.at or has_call_id(shared) or (is_whole and has_tool_call(shared))
        return [call for _, call in known] if is_copy else []
