"""What to send after a failed request, if anything, and what its endpoint has shown by it.

A failure goes to the caller unless a change of ours may be its cause and a second request can do no harm.
A call has three requests at most, and if we changed the first, the third is the caller's own.
"""

import time
from collections.abc import Collection
from dataclasses import replace

from otel_prune.calls.attempt import Attempt
from otel_prune.calls.pipeline import Pipeline
from otel_prune.calls.prepared import Prepared, Report
from otel_prune.providers.refusals import EDITS, Change, Refusal, read_refusal

_MOST_REQUESTS = 3

_EDIT_PAUSED = (
    "otel_prune: the provider refused an edit, and took the request without it. "
    'Such requests go unpruned for a while, and skip with "refused".'
)
_PAUSED: dict[Change, str] = {
    "markers": "otel_prune: a server refused our cache markers, so it gets none for a while. "
    "Fires there rewrite more of the prompt cache.",
    "usage option": "otel_prune: a server refused stream_options.include_usage, so it is not asked for a "
    "while. Streams that bring no usage have no figures.",
    **dict.fromkeys(EDITS, _EDIT_PAUSED),
}
_THINKING_LEFT_OUT = (
    "otel_prune: a model refused thinking that was written over a different history, as happens when a "
    "pruned conversation moves to a model that binds it. That thinking is left out of later requests."
)


class Recovery:
    """The requests of one call. `attempt` is the one to send."""

    def __init__(self, pipeline: Pipeline, planned: Prepared, *, needs_usage: bool) -> None:
        self._pipeline, self._endpoint = pipeline, pipeline.endpoints.of(planned.call)
        self.planned, self._needs_usage = planned, needs_usage
        self._conversation = planned.conversation_key
        full = Attempt(planned, needs_usage, self._endpoint.stale_before(self._conversation))
        self._paused = [c for c in {"markers", *full.ours} if self._endpoint.is_paused(c, self._conversation)]
        self._doubted = [c for c in full.ours if c in self._endpoint.in_doubt(planned.call.idempotency_key)]
        self.attempt = self._first = full.without([*self._paused, *self._doubted])
        self.failure: object = None  # the one that the caller would have had without us, as far as we know
        self.retries_are_spent = False
        self._refused: tuple[Attempt, Refusal] | None = None  # the last such request
        self._requests = 1
        self._is_accepted = self._has_callers_failure = False

    def again(self) -> "Recovery":
        """A fresh start on the same evaluation, for a host that repeats a failed call."""
        return Recovery(self._pipeline, self.planned, needs_usage=self._needs_usage)

    def forget_usage_option(self) -> None:
        """Note that the option never went out, since the call was no stream that needed it."""
        self._needs_usage = False
        self.attempt = self.attempt.without(["usage option"])

    def abandon_changes(self) -> None:
        """After a fault of our own, make the caller's request the one to send, and the last."""
        self.attempt.prepared.close()  # its evaluation no longer describes it, so no usage is recorded
        self.attempt = self._first = self._callers_own()
        self._requests, self._refused = _MOST_REQUESTS, None

    def recover(self, failure: object, hidden: object, *, runs_tools: bool) -> bool:
        """Choose the request to send after this failure. Returns whether there is one.

        `hidden` is what the server said, for a failure that the host raised in its own words.
        """
        if not self._has_callers_failure:
            self.failure, self._has_callers_failure = failure, self.attempt.is_callers_own
        refusal = read_refusal(hidden or failure)
        self._note_overflow(refusal)
        call = self.planned.call
        may_run_twice = (runs_tools or call.runs_tools) and not refusal.is_invalid
        is_harmless = not (refusal.is_final or call.idempotency_key or may_run_twice)
        if not is_harmless or (following := self._next_attempt(refusal)) is None:
            self._note_failed()
            return False
        self.retries_are_spent |= refusal.is_retried_by_sdks
        self._refused, self.attempt = (self.attempt, refusal), following
        self._requests += 1
        return True

    def accept(self) -> None:
        """Note that the provider took the request, and learn from how it differs from those that failed."""
        if self._is_accepted:
            return
        self._is_accepted, endpoint, sent = True, self._endpoint, self.attempt.ours
        endpoint.note_accepted(sent, [c for c in self._paused if c not in sent], self._conversation)
        if self._doubted:
            endpoint.note_doubt(())
            self._blame(self._doubted, ())
        if self._refused:
            refused, refusal = self._refused
            self._blame([change for change in refused.ours if change not in sent], refusal.named_changes)
        if self.attempt.stale_before:
            endpoint.note_stale_thinking(self._conversation, self.attempt.stale_before)
            self._pipeline.warnings.once("stale thinking", _THINKING_LEFT_OUT)
        evaluation = self.attempt.prepared.evaluation
        if evaluation is not self._first.prepared.evaluation:
            # What is new in the history was counted with the first request.
            evaluation = replace(
                evaluation, starts_task=False, missed_calls=0, repeat_count=0, refetch_count=0, tool_tokens=()
            )
            self._pipeline.report(evaluation, time.perf_counter())

    def record(self, report: Report) -> None:
        """Record a response's usage, or learn from a failure that came too late for another request."""
        if report.failure is None:
            self.accept()
            self._pipeline.record(self.attempt.prepared, report)
            return
        self._note_overflow(read_refusal(report.failure))
        if not self._is_accepted:
            self._note_failed()

    def _next_attempt(self, refusal: Refusal) -> Attempt | None:
        failed = self.attempt
        if self._is_accepted or self._requests == _MOST_REQUESTS:
            return None
        callers_own = None if self._has_callers_failure else self._callers_own()
        has_room = callers_own is None or self._requests < _MOST_REQUESTS - 1
        untried = self._untried(failed.ours)
        if refusal.says_overflow:
            return (self._smaller() if has_room else None) or callers_own
        if not (refusal.is_invalid or untried):
            return None
        if has_room and refusal.says_stale_thinking and self._may_have_made_thinking_stale():
            return replace(failed, stale_before=len(failed.prepared.history))
        suspects = self._suspects(failed.ours, refusal.named_changes)
        if callers_own and has_room and suspects:
            return failed.without(suspects)
        return callers_own

    def _note_overflow(self, refusal: Refusal) -> None:
        """Have the conversation clear all it can, unless only a request without our edit was too long."""
        if refusal.says_overflow and (self.attempt.prepared.changes or not self._first.prepared.changes):
            self._pipeline.note_overflow(self.attempt.prepared, refusal.text)

    def _untried(self, changes: Collection[Change]) -> list[Change]:
        return [change for change in changes if change not in self._endpoint.accepted]

    def _suspects(self, changes: Collection[Change], named: Collection[Change]) -> list[Change]:
        """The changes that a refusal names, or else the untried ones. An edit is the last to be doubted."""
        untried = self._untried(changes)
        return [c for c in changes if c in named] or [c for c in untried if c not in EDITS] or untried

    def _blame(self, lost: list[Change], named: Collection[Change]) -> None:
        """Count a refusal against the likeliest of the changes that an accepted request was without."""
        for change in self._suspects(lost, named) or lost[:1]:
            self._endpoint.note_refused(change, self._conversation, is_named=change in named)
            if self._endpoint.is_paused(change, self._conversation):
                self._pipeline.warnings.once(_PAUSED[change], _PAUSED[change])

    def _note_failed(self) -> None:
        """Have the next request go without the untried changes that this one had when it failed for good."""
        if (untried := self._untried(self.attempt.ours)) or self._doubted:
            self._endpoint.note_doubt(untried, self.planned.call.idempotency_key)

    def _callers_own(self) -> Attempt:
        return Attempt(self._first.prepared.without_edit())

    def _smaller(self) -> Attempt | None:
        """The call planned again after its overflow, if that clears more."""
        failed, why = self.attempt.prepared, "untouched"
        if failed.planned and failed.evaluation.mode == "active":
            again = self._pipeline.evaluate(failed.history, failed.call)
            if again.changes and again.planned and again.planned[0].cleared > failed.planned[0].cleared:
                smaller = replace(self.attempt, prepared=again)
                # No request is left to find out whether these are taken.
                return smaller.without([c for c in self._untried(smaller.ours) if c not in EDITS])
            why = "resent" if self._requests > 1 else again.evaluation.reason or "no_candidates"
        self._pipeline.advice.on_cannot_fit(why)
        return None

    def _may_have_made_thinking_stale(self) -> bool:
        """Whether some worker may have sent placeholders under this history's signed thinking."""
        prepared = self.attempt.prepared
        if prepared.planned is None or prepared.clears_on_client or prepared.evaluation.mode != "active":
            return False
        conversation, length = prepared.planned[1].conversation, len(prepared.history)
        is_long = conversation.ledger.tokens_before(length) > self._pipeline.config.protected_tokens
        has_results = bool(conversation.results.indexes)
        return conversation.status.signed and is_long and has_results and self.attempt.stale_before < length
