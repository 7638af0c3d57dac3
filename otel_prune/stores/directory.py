"""Finding a history's conversation: in this process, or in Redis if it is named and there is one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from otel_prune.base.config import LOCAL_STORES, PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.base.reports import ReportedMode
from otel_prune.formats.form import Form
from otel_prune.records.conversation import Conversation
from otel_prune.records.recognition import (
    NO_GAP,
    NO_MATCH,
    Gap,
    History,
    gap_after,
    match,
    resume,
)
from otel_prune.stores.memory import MemoryStore
from otel_prune.stores.redis import RedisStore

T = TypeVar("T")


@dataclass(slots=True)
class WorkingCopy:
    """A conversation that one call may change, and where it is to be stored."""

    conversation: Conversation
    history: History
    gap: Gap
    predecessor: Conversation | None  # the one that it goes on from, branches off, or is a compaction of
    is_next_call: bool
    is_retry: bool  # the same history as a request that has not been answered
    name: str | None
    key: int | None  # in memory; None for a conversation that has yet to be stored there
    replaces: Conversation | None  # what memory held at that key
    shared_key: str | None  # in Redis


class Directory:
    """Hands out working copies of conversations, and stores them again."""

    def __init__(self, config: PruneConfig, warnings: Warnings) -> None:
        self._memory = MemoryStore()
        self.is_remote = config.store not in LOCAL_STORES and config.mode != "off"
        self.redis = RedisStore(config.store, config.keep_tools, warnings) if self.is_remote else None

    def check_out(
        self, name: str | None, mode: ReportedMode, form: Form, messages: Sequence[Any]
    ) -> WorkingCopy:
        """A copy of the conversation that a history belongs to, or a new one.

        A name narrows the search. It does not end it: sub-agents often run under their parent's.
        `mode` is given to a conversation that is new.
        """
        redis = None if name is None else self.redis
        history = History.of(form, messages, portable=redis is not None)

        key, known, best = None, None, NO_MATCH
        for its_key, candidate in self._memory.candidates(name, history.fingerprints, history.turn_start):
            if (found := match(candidate, history)) > best:
                key, known, best = its_key if found.continues else None, candidate, found
        replaces, shared_key = known, None

        if redis and name is not None:
            shared_key = redis.key(name, mode, history.opening_fingerprint)
            for shared in redis.candidates(shared_key, mode, history):
                found = match(shared, history)
                if known is None or (found, shared.revision) > (best, known.revision):
                    known, best = shared, found
        conversation = resume(known, best, history, mode, named=name is not None)
        if known and conversation.length:
            gap = gap_after(known, best, history)
        else:
            gap, known = self._before_a_fresh_start(name, known, history)
        if gap.ends_at:
            conversation.note_missed_calls(history.turn_start)
        is_retry = best.continues and conversation.ledger.measured < conversation.length == len(messages)
        return WorkingCopy(
            conversation, history, gap, known, best.is_next_call, is_retry, name, key, replaces, shared_key
        )

    def save(self, copy: WorkingCopy) -> None:
        history, conversation = copy.history, copy.conversation
        last_turn = history.turn_at(history.anchor)
        copy.key = self._memory.put(
            copy.name, copy.key, copy.replaces, conversation, history.settled, last_turn
        )
        if self.redis and copy.shared_key:
            self.redis.put(copy.shared_key, conversation, history)

    def amend(self, saved: WorkingCopy, change: Callable[[Conversation], T]) -> T:
        """Apply `change`, which must call no user code, to the conversation of a call that was planned."""
        changed, result = self._memory.amend(saved.key, saved.conversation, change)
        if self.redis and saved.shared_key and changed:
            self.redis.put(saved.shared_key, changed)
        return result

    def _before_a_fresh_start(
        self, name: str | None, nearest: Conversation | None, history: History
    ) -> tuple[Gap, Conversation | None]:
        """The gap before a history that is new here, and the conversation that it was cut from, if any.

        A host that compacts, or slides a window, starts afresh with turns that we have just seen.
        """
        if not any(map(history.form.results, history.messages[: history.turn_start])):
            return NO_GAP, None  # no earlier call had a result, so nothing was lost by missing it
        anchors = (anchor for anchor in (history.previous_anchor, history.anchor) if anchor > history.opening)
        earlier = None
        for turn in map(history.turn_at, anchors):
            is_nearest = nearest and turn in nearest.fingerprints
            earlier = earlier or (nearest if is_nearest else self._memory.ending_with(name, turn))
        return (NO_GAP if earlier else Gap(history.turn_start, 0)), earlier
