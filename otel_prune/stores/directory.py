"""Finding a request's conversation: in this process, or in Redis if it is named and there is one."""

from collections.abc import Callable
from typing import TypeVar

from otel_prune.base.config import LOCAL_STORES, PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.base.reports import ReportedMode
from otel_prune.records.conversation import Conversation
from otel_prune.records.recognition import NO_MATCH, Gap, WorkingCopy, gap_after, match, resume
from otel_prune.records.request import Request
from otel_prune.stores.memory import MemoryStore
from otel_prune.stores.redis import RedisStore

T = TypeVar("T")


class Directory:
    """Hands out working copies of conversations, and stores them again."""

    def __init__(self, config: PruneConfig, warnings: Warnings) -> None:
        self._memory = MemoryStore()
        is_remote = config.store not in LOCAL_STORES and config.mode != "off"
        self.redis = RedisStore(config.store, config.keep_tools, warnings) if is_remote else None

    def check_out(self, request: Request, mode: ReportedMode) -> WorkingCopy:
        """A copy of the conversation that a request belongs to, or a new one in this mode.

        A name narrows the search. It does not end it: sub-agents often run under their parent's.
        """
        name = request.info.conversation_id
        request.take_fingerprints(portable=self.redis is not None and name is not None)

        key, known, best = None, None, NO_MATCH
        for its_key, candidate in self._memory.candidates(request):
            if (found := match(candidate.history, request)) > best:
                key, known, best = its_key if found.continues else None, candidate, found
        replaces, shared_key = known, None

        if self.redis and name is not None:
            shared_key = self.redis.key(name, mode, request.opening_fingerprint)
            for shared in self.redis.candidates(shared_key, mode, request):
                found = match(shared.history, request)
                if known is None or (found, shared.revision) > (best, known.revision):
                    known, best = shared, found
        conversation = resume(known, best, request, mode)
        if known and (length := conversation.history.length):
            gap = gap_after(known, best, request)
            is_retry = best.continues and conversation.ledger.measured < length == len(request.messages)
        else:
            (gap, known), is_retry = self._before_a_fresh_start(request, known, mode), False
        if gap:
            conversation.skip_to(request.turn_start)
        return WorkingCopy(
            request, conversation, gap, known, best.is_next_call, is_retry, key, replaces, shared_key
        )

    def save(self, copy: WorkingCopy) -> None:
        copy.key = self._memory.put(copy)
        if self.redis and copy.shared_key:
            self.redis.put(copy.shared_key, copy.conversation, copy.request)

    def amend(self, saved: WorkingCopy, change: Callable[[Conversation], T]) -> T:
        """Apply `change`, which must call no user code, to the conversation of a call that was planned."""
        changed, result = self._memory.amend(saved.key, saved.conversation, change)
        if self.redis and saved.shared_key and changed:
            self.redis.put(saved.shared_key, changed)
        return result

    def _before_a_fresh_start(
        self, request: Request, nearest: Conversation | None, mode: ReportedMode
    ) -> tuple[Gap | None, Conversation | None]:
        """The gap before a history that is new here, and the conversation that it was cut from, if any.

        A host that compacts, or slides a window, starts afresh with turns that we have just seen.
        """
        anchors = (anchor for anchor in (request.previous_anchor, request.anchor) if anchor > request.opening)
        name, turns = request.info.conversation_id, [*map(request.turn_at, anchors)]
        for turn in turns:
            if nearest and turn in nearest.history.fingerprints:
                return None, nearest
            if earlier := self._memory.ending_with(name, turn):
                return None, earlier
        latest = self.redis.latest(name, mode) if self.redis and name is not None and turns else None
        if latest and any(turn in latest.history.fingerprints for turn in turns):
            return None, latest
        # If no earlier call had a result, nothing was lost by missing it.
        had_results = any(map(request.form.results, request.messages[: request.turn_start]))
        return Gap(0) if had_results else None, None
