"""Learning the prompt size at which each agent's conversations compact or overflow."""

import time
from dataclasses import dataclass

from cachetools import LRUCache

from otel_prune.base.locks import ForkSafeLock
from otel_prune.core.call import CallInfo
from otel_prune.records.conversation import Conversation
from otel_prune.stores.directory import WorkingCopy

# A host checks its limit between calls, so its prompts pass that by up to one step.
_OVERSHOOT = 1.25
_SHARE_LEFT = 2 / 3  # a compaction leaves at most this much of a prompt
_SMALLEST_COMPACTED = 20_000  # a smaller conversation that starts again is most likely a new task
_LASTS_SECONDS = 24 * 3600
_AGENTS_REMEMBERED, _NAMES_REMEMBERED = 1000, 10_000


@dataclass(slots=True)
class _AgentSizes:
    continued: int = 0  # the largest prompt that a conversation went on from
    cut: int = 0  # the smallest at which one compacted or overflowed
    cut_at: float = 0.0

    @property
    def has_limit(self) -> bool:
        return self.continued < self.cut * _OVERSHOOT and time.time() - self.cut_at < _LASTS_SECONDS


class SeenLimits:
    """Each agent's limit on each model, as this process has seen it.

    A person may compact early, and a new task may look like a compaction. So a size counts for a day, and
    only while no conversation of that agent has gone on from a much larger prompt.
    """

    def __init__(self) -> None:
        self._agents: LRUCache[tuple[str | None, str | None], _AgentSizes] = LRUCache(_AGENTS_REMEMBERED)
        # A summary may replace every message, and then only the name ties it to the conversation before.
        self._by_name: LRUCache[tuple[str | None, str], int] = LRUCache(_NAMES_REMEMBERED)
        self._lock = ForkSafeLock()

    def of(self, call: CallInfo) -> int | None:
        """The limit of a call's agent, if one has been seen."""
        with self._lock.current:
            sizes = self._sizes(call)
            return max(sizes.cut, sizes.continued) if sizes.has_limit else None

    def watch(self, call: CallInfo, copy: WorkingCopy) -> None:
        """Learn from a call that has been planned whether its conversation went on or was compacted."""
        conversation, earlier = copy.conversation, copy.predecessor or copy.replaces
        with self._lock.current:
            before = _last_prompt(earlier) if earlier and not _is_pruned(earlier) else 0
            # Only a conversation that is never pruned can show later that a sub-agent was no compaction.
            if call.conversation_id is not None and conversation.mode != "active":
                name = call.agent, call.conversation_id
                before = before or self._by_name.get(name, 0)
                self._by_name[name] = _next_prompt(conversation)
            if copy.is_next_call and earlier:
                sizes = self._sizes(call)
                sizes.continued = max(sizes.continued, _last_prompt(earlier))
            elif before >= _SMALLEST_COMPACTED and _is_fresh_start(conversation, before):
                self._note_cut(call, before)

    def note_overflow(self, call: CallInfo, copy: WorkingCopy) -> None:
        """Learn from a request that the provider refused as too long."""
        with self._lock.current:
            self._note_cut(call, _next_prompt(copy.conversation) - 1)

    def _note_cut(self, call: CallInfo, tokens: int) -> None:
        sizes = self._sizes(call)
        if sizes.continued < tokens * _OVERSHOOT:
            sizes.cut, sizes.cut_at = min(sizes.cut, tokens) if sizes.has_limit else tokens, time.time()

    def _sizes(self, call: CallInfo) -> _AgentSizes:
        try:
            return self._agents[call.agent, call.model]
        except KeyError:
            return self._agents.setdefault((call.agent, call.model), _AgentSizes())


def _is_fresh_start(conversation: Conversation, last_prompt: int) -> bool:
    return not conversation.ledger.measured and _next_prompt(conversation) < last_prompt * _SHARE_LEFT


def _is_pruned(conversation: Conversation) -> bool:
    return conversation.mode == "active" and conversation.cleared > 0


def _last_prompt(conversation: Conversation) -> int:
    """The tokens of the last request that came back with usage, as it was sent."""
    omitted = conversation.status.billed_omitted if _is_pruned(conversation) else 0
    return conversation.ledger.base + conversation.ledger.tokens[-1] - omitted


def _next_prompt(conversation: Conversation) -> int:
    """An estimate of the tokens of the request that has just been planned."""
    omitted = conversation.omitted if _is_pruned(conversation) else 0
    return conversation.ledger.base + conversation.ledger.tokens_before(conversation.length) - omitted
