"""An evaluated call on its way to the provider, and the report that comes back."""

from dataclasses import dataclass, field, replace
from typing import Any

from otel_prune.base.reports import Evaluation
from otel_prune.billing.request import Request
from otel_prune.core.call import CallInfo
from otel_prune.core.changes import NO_CHANGES, Changes
from otel_prune.records.fingerprints import FINGERPRINT_BYTES
from otel_prune.stores.directory import WorkingCopy


@dataclass(slots=True)
class Prepared:
    """A call's history, the decision on it, and the changes to make to its request."""

    history: Any
    call: CallInfo
    evaluation: Evaluation
    changes: Changes = NO_CHANGES
    planned: tuple[Request, WorkingCopy] | None = None  # None if it never reached the engine
    unmarked: Changes | None = None  # `changes` without our cache markers, if it has any
    has_left_arm: bool = False  # for the second call of its unnamed task
    _open: list[None] = field(default_factory=lambda: [None])  # popping is atomic, so only one thread closes

    @property
    def messages(self) -> Any:
        """The history as it is to be sent."""
        return self.history if self.changes.messages is None else self.changes.messages

    @property
    def clears_on_client(self) -> bool:
        """Whether its messages hold placeholders, as they do unless the server is to clear."""
        return (self.changes if self.unmarked is None else self.unmarked).messages is not None

    @property
    def conversation_key(self) -> int | None:
        """A key for its conversation, named or not: the fingerprints up to the first result."""
        if self.planned is None:
            return None
        copy = self.planned[1]
        end = (min(copy.conversation.tools.first_results, default=0) + 1) * FINGERPRINT_BYTES
        return hash((self.call.conversation_id, copy.history.fingerprints[:end]))

    def without_markers(self) -> "Prepared":
        return self if self.unmarked is None else replace(self, changes=self.unmarked, unmarked=None)

    def without_edit(self) -> "Prepared":
        """The same call with its whole history, to be reported and priced as one that left nothing out."""
        if not (self.changes and self.planned):
            return self
        request, copy = self.planned
        evaluation = replace(
            self.evaluation,
            decision="skip",
            reason="refused",
            omitted_tokens=0,
            correlation_id=None,
            cleared_calls=(),
            tool_tokens=tuple(tool._replace(omitted=0) for tool in self.evaluation.tool_tokens),
        )
        planned = replace(request, cleared=0, omitted=0, server_uses=None), copy
        return replace(self, evaluation=evaluation, changes=NO_CHANGES, planned=planned, unmarked=None)

    @property
    def is_open(self) -> bool:
        """Whether its usage may still be recorded."""
        return bool(self._open)

    def close(self) -> bool:
        """Let no further usage be recorded. Returns True to the one caller that closed it."""
        try:
            self._open.pop()
        except IndexError:
            return False
        return True


@dataclass(slots=True)
class Report:
    """The parts of a response that we record."""

    usage: object = None
    context_management: object = None
    model: object = None  # as the response names it, which a deployment's name may hide
    service_tier: object = None  # if the response names one outside its usage
    stop_reason: object = None  # as the provider words it, which may say that the window was full
    failure: object = None  # an error that came after the stream had opened, too late for a retry
    is_callers_word: bool = False  # the caller wrote the usage, so a figure that it lacks is zero
    is_zero_filled: bool = False  # a framework wrote 0 for any figure that the provider left out
    is_final: bool = False  # for a stream: no later event can add to it
