"""Which tasks are held out, to be compared with the pruned ones, and which call counts each task."""

import hashlib
import os
import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from otel_prune.base.config import PruneConfig
from otel_prune.base.locks import ForkSafeLock
from otel_prune.base.reports import TASK_GROUPS, ReportedMode
from otel_prune.calls.call import Call
from otel_prune.records.conversation import Conversation
from otel_prune.records.recognition import WorkingCopy
from otel_prune.records.request import FINGERPRINT_BYTES, CallInfo, Request, fingerprints_of
from otel_prune.stores.directory import Directory

_MOST_NAMES = _MOST_OPENINGS = 16_384
_MOST_WAITING, _MOST_AGENTS = 1024, 256
_LONGEST_WAIT_SECONDS = 1800


class Arm(NamedTuple):
    """A task's side of the comparison, and the group whose sums it joins."""

    mode: ReportedMode
    group: int | None = None  # None for a call that is in neither arm


@dataclass(slots=True)
class NamedTask:
    agent: str | None  # of its first call
    is_counted: bool = False


class NamedTasks:
    """The latest names that a process has met, holdout or not, as hashes."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._tasks: LRUCache[int, NamedTask] = LRUCache(_MOST_NAMES)

    def find(self, name: str) -> NamedTask | None:
        with self._lock.current:
            return self._tasks.get(hash(name))

    def meet(self, name: str | None, agent: str | None) -> None:
        if name is not None:
            with self._lock.current:
                self._tasks.setdefault(hash(name), NamedTask(agent))

    def count(self, name: str, agent: str | None) -> bool:
        """Mark a task as counted. True for the one caller that did so."""
        with self._lock.current:
            task = self._tasks.setdefault(hash(name), NamedTask(agent))
            if task.is_counted:
                return False
            task.agent, task.is_counted = agent, True
            return True


_shared: WeakKeyDictionary[object, dict[tuple[str, float], NamedTasks]] = WeakKeyDictionary()


def shared_tasks(counters: object, config: PruneConfig) -> NamedTasks:
    """The tasks of all the Pruners that write to `counters` and give each name the same arm."""
    return _shared.setdefault(counters, {}).setdefault((config.mode, config.holdout), NamedTasks())


class Holdout:
    """Puts each conversation in an arm."""

    def __init__(self, config: PruneConfig, directory: Directory, named_tasks: NamedTasks) -> None:
        self.is_running = config.mode == "active" and config.holdout > 0
        self.named_tasks = named_tasks
        self._directory = directory
        self._mode = config.mode
        self._share = config.holdout
        self._keeps_nothing = config.store == "none"
        self._has_missed_calls = self._has_met_unnamed_halfway = False
        self._lock = ForkSafeLock()
        # By agent: the fewest turns of the model in any named history.
        self._fewest_turns: LRUCache[str | None, int] = LRUCache(_MOST_AGENTS)
        # Unnamed tasks with one opening look alike until their second call. So each first call that is
        # answered leaves its arm here, and second calls take them in order.
        self._waiting: LRUCache[int, deque[tuple[float, Arm]]] = LRUCache(_MOST_OPENINGS)

    def arm_of(self, name: str | None) -> Arm:
        """A named task's arm. The name alone decides, so that every process and release agrees."""
        if name is None or not self.is_running:
            return Arm(self._mode)
        return self._drawn(name.encode("utf-8", "surrogatepass"))

    def agent_of(self, name: str) -> str | None:
        """The agent that a named task was counted under, if Redis or this process knows it."""
        redis = self._directory.redis
        if self.is_running and redis and (agent := redis.agent_of(name)):
            return agent
        return task.agent if (task := self.named_tasks.find(name)) else None

    def assign(self, copy: WorkingCopy) -> bool:
        """Put a conversation in its arm. Returns whether this call counts its task."""
        self._has_missed_calls |= bool(copy.gap and copy.gap.missed_calls)
        if (name := (info := copy.request.info).conversation_id) is None:
            arm, starts_task = self._assign_unnamed(copy)
        else:
            arm, task = self.arm_of(name), self.named_tasks.find(name)
            starts_task = (
                not (task and task.is_counted)
                and (self._directory.redis is not None or self._guess_start(copy, info.agent))
                and self._count(name, info.agent)
            )
        copy.conversation.mode, copy.conversation.task_group = arm
        return starts_task

    def assign_unplanned(self, info: CallInfo) -> tuple[Arm, bool]:
        """The arm of a call that never reaches the engine, and whether it counts its task."""
        name, arm = info.conversation_id, self.arm_of(info.conversation_id)
        return arm, name is not None and arm.group is not None and self._count(name, info.agent)

    def note_answered(self, call: Call) -> None:
        """Leave an unnamed first call's arm for its second call. A repeat does nothing."""
        evaluation = call.evaluation
        if not (call.plan and evaluation.starts_task and evaluation.conversation_id is None):
            return
        request = call.plan.copy.request
        with self._lock.current:
            if call.has_left_arm or request.first_result is not None:
                return
            call.has_left_arm = True
            waiting = self._waiting.setdefault(hash(request.fingerprints), deque(maxlen=_MOST_WAITING))
            waiting.append((time.monotonic(), Arm(evaluation.mode, evaluation.task_group)))

    def _count(self, name: str, agent: str | None) -> bool:
        """Count a name. False if this process has, or if Redis knows that another one has."""
        redis = self._directory.redis
        return self.named_tasks.count(name, agent) and (redis is None or redis.claim_task(name, agent))

    def _guess_start(self, copy: WorkingCopy, agent: str | None) -> bool:
        """Learn from a named task's history, and return whether no other worker is likely to count it."""
        if copy.is_next_call and not self._has_missed_calls:
            return True  # however it opened, this worker seems to have its conversations to itself
        request = copy.request
        turns = request.turns_from(0) + (request.turn_end > 0)
        with self._lock.current:
            fewest = self._fewest_turns[agent] = min(turns, self._fewest_turns.get(agent, turns))
        # An opening with results looks like a later call, unless the agent never opens with less.
        # A worker that has missed calls may see no next call, so it goes by that however long the opening.
        may_have_results = (turns <= 1 or self._has_missed_calls) and not self._keeps_nothing
        may_be_opening = request.first_result is None or may_have_results
        return may_be_opening and turns == fewest

    def _assign_unnamed(self, copy: WorkingCopy) -> tuple[Arm, bool]:
        """The arm of an unnamed conversation, and whether this call counts its task.

        A worker that has its conversations to itself draws an arm at the first call. Once there are signs of
        other workers, the history up to the first result decides, which they all see alike.
        """
        request, known, first_result = copy.request, copy.predecessor, copy.request.first_result
        is_alone = not (self._keeps_nothing or self._has_missed_calls or self._has_met_unnamed_halfway)
        if not copy.is_retry and (arm := self._take_waiting(request)):
            return arm, False
        if not copy.is_next_call and first_result is None:
            return (self._drawn(os.urandom(16)), True) if is_alone else (Arm(self._mode), False)
        if known and known.task_group is not None and (is_alone or _follows(copy, known)):
            return Arm(known.mode, known.task_group), False
        if first_result is None:
            return Arm(self._mode), False  # there is nothing to prune yet
        self._has_met_unnamed_halfway = True
        arm = self._drawn(fingerprints_of(request.form, request.messages[: first_result + 1], portable=True))
        return arm, not is_alone and not copy.is_retry and first_result >= request.turn_start

    def _take_waiting(self, request: Request) -> Arm | None:
        key = hash(request.fingerprints[: request.turn_start * FINGERPRINT_BYTES])
        with self._lock.current:
            waiting = self._waiting.get(key)
            while waiting:
                since, arm = waiting.popleft()
                if time.monotonic() - since <= _LONGEST_WAIT_SECONDS:
                    return arm
            self._waiting.pop(key, None)
        return None

    def _drawn(self, seed: bytes) -> Arm:
        digest = hashlib.sha256(b"otel_prune holdout " + seed).digest()
        is_held_out = int.from_bytes(digest[:6]) < self._share * 2**48
        return Arm("holdout" if is_held_out else "active", digest[6] % TASK_GROUPS)


def _follows(copy: WorkingCopy, known: Conversation) -> bool:
    """Whether `known` saw the call before this one, and so is not just a task with the same opening."""
    request, anchor = copy.request, copy.request.previous_anchor
    has_its_turn = anchor > request.opening and request.turn_at(anchor) in known.history.fingerprints
    return copy.is_next_call or copy.is_retry or has_its_turn
