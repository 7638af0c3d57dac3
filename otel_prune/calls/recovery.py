"""What to send after a failed request, if anything, and what its endpoint has shown by it.

A failure goes to the caller unless a change of ours may be its cause and a second request can do no harm.
A call has three requests at most, and if we changed the first, the third is the caller's own.
"""

import time
from collections.abc import Collection
from dataclasses import replace

from otel_prune.calls.call import Call, Report
from otel_prune.calls.pipeline import Pipeline
from otel_prune.providers.refusals import EDITS, Change, Refusal, read_refusal
from otel_prune.records.request import CallInfo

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
    """The requests of one call. `planned` has all our changes, and `call` is the request to send."""

    def __init__(self, pipeline: Pipeline, planned: Call) -> None:
        self._pipeline, self._endpoint, self.planned = pipeline, planned.endpoint, planned
        self._conversation = key = planned.conversation_key
        changes: list[Change] = ["markers", *planned.ours]  # paused markers are not planned
        self._paused = self._endpoint.paused(changes, key)
        self._doubted = self._endpoint.in_doubt(planned.ours, key)
        withheld = [*self._paused, *self._doubted]
        retry_key = planned.info.idempotency_key
        if retry_key and (as_before := self._endpoint.withheld_under(retry_key)) is not None:
            withheld, self._doubted = [*as_before], [c for c in self._doubted if c in as_before]
        self._withheld = withheld
        self.call = self._first = planned.without(withheld) if withheld else planned
        self.call.stale_before = self._endpoint.stale_before(key)
        self.failure: object = None  # the one that the caller would have had without us, as far as we know
        self.retries_are_spent = False
        self._refused: tuple[Call, Refusal] | None = None  # the last such request
        self._requests = 1
        self._is_accepted = self._has_callers_failure = False

    def abandon_changes(self) -> None:
        """After a fault of our own, make the caller's request the one to send, and the last."""
        self.call.close()  # its evaluation no longer describes it, so no usage is recorded
        self.call = self._first = self._callers_own()
        self._requests, self._refused = _MOST_REQUESTS, None

    def recover(self, failure: object, hidden: object, overheard: CallInfo) -> bool:
        """Choose the request to send after this failure. Returns whether there is one.

        `hidden` is what the server said, for a failure that the host raised in its own words.
        `overheard` is what the client below a framework showed of the request.
        """
        if not self._has_callers_failure:
            self.failure, self._has_callers_failure = failure, self.call.is_callers_own
        refusal, info = read_refusal(hidden or failure), self.call.info
        self._note_overflow(refusal)
        may_run_twice = (overheard.runs_tools or info.runs_tools) and not refusal.is_invalid
        is_harmless = not (
            refusal.is_final or info.idempotency_key or overheard.idempotency_key or may_run_twice
        )
        if not is_harmless or (following := self._next_request(refusal)) is None:
            self._note_failed(refusal)
            return False
        self.retries_are_spent |= refusal.is_retried_by_sdks
        self._refused, self.call = (self.call, refusal), following
        self._requests += 1
        return True

    def accept(self) -> None:
        """Note that the provider took the request, and learn from how it differs from those that failed."""
        if self._is_accepted:
            return
        self._is_accepted, endpoint, sent = True, self._endpoint, self.call.ours
        endpoint.note_call(sent, [c for c in self._paused if c not in sent], self._conversation)
        if self._doubted:
            endpoint.note_doubts(self._conversation, settled=self._doubted)
            self._blame(self._doubted, ())
        if self._refused:
            refused, refusal = self._refused
            self._blame([change for change in refused.ours if change not in sent], refusal.named_changes)
        if self.call.stale_before:
            endpoint.note_stale_thinking(self._conversation, self.call.stale_before)
            self._pipeline.warnings.once("stale thinking", _THINKING_LEFT_OUT)
        if (evaluation := self.call.evaluation) is not self._first.evaluation:
            # What is new in the history was counted with the first request.
            evaluation = replace(
                evaluation, starts_task=False, missed_calls=0, repeat_count=0, refetch_count=0, tool_tokens=()
            )
            self._pipeline.report(evaluation, time.perf_counter())

    def record(self, report: Report) -> None:
        """Record a response's usage, or learn from a failure that came too late for another request."""
        if report.failure is None:
            self.accept()
            self._pipeline.record(self.call, report)
            return
        self._note_overflow(refusal := read_refusal(report.failure))
        if not self._is_accepted:
            self._note_failed(refusal)

    def _next_request(self, refusal: Refusal) -> Call | None:
        failed = self.call
        if self._is_accepted or self._requests == _MOST_REQUESTS or failed.evaluation.mode == "off":
            return None
        callers_own = None if self._has_callers_failure else self._callers_own()
        has_room = callers_own is None or self._requests < _MOST_REQUESTS - 1
        if refusal.says_overflow:
            return (self._smaller() if has_room else None) or callers_own
        if not (refusal.is_invalid or self._untried(failed.ours)):
            return None
        if has_room and refusal.says_stale_thinking and self._may_have_made_thinking_stale():
            return replace(failed, stale_before=len(failed.history))
        suspects = self._suspects(failed.ours, refusal.named_changes)
        return failed.without(suspects) if callers_own and has_room and suspects else callers_own

    def _note_overflow(self, refusal: Refusal) -> None:
        """Have the conversation clear all it can, unless only a request without our edit was too long."""
        if refusal.says_overflow and (self.call.is_edited or not self._first.is_edited):
            self._pipeline.record_overflow(self.call, refusal.text)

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
            if self._endpoint.paused([change], self._conversation):
                self._pipeline.warnings.once(_PAUSED[change], _PAUSED[change])

    def _note_failed(self, refusal: Refusal) -> None:
        """Have the next request go without the changes that may be why this one failed for good."""
        endpoint, sent = self._endpoint, self.call.ours
        may_be_any = refusal.is_invalid and not refusal.says_overflow
        suspects = sent if may_be_any else self._untried(sent)
        endpoint.note_doubts(self._conversation, new=suspects, settled=self._doubted)
        endpoint.note_call((), self._paused, self._conversation)
        if key := self.call.info.idempotency_key:
            endpoint.note_failed_under(key, self._withheld)

    def _callers_own(self) -> Call:
        return replace(self._first.without(self._first.ours), stale_before=0)

    def _smaller(self) -> Call | None:
        """The call planned again after its overflow, if that clears more."""
        failed, why = self.call, "untouched"
        if failed.plan and failed.evaluation.mode == "active":
            again = self._pipeline.evaluate(failed.history, failed.info)
            if again.is_edited and again.plan and again.plan.cleared > failed.plan.cleared:
                again.asks_for_usage, again.stale_before = failed.asks_for_usage, failed.stale_before
                # No request is left to find out whether these are taken.
                return again.without([c for c in self._untried(again.ours) if c not in EDITS])
            why = "resent" if self._requests > 1 else again.evaluation.reason or "no_candidates"
        self._pipeline.advice.on_cannot_fit(why)
        return None

    def _may_have_made_thinking_stale(self) -> bool:
        """Whether some worker may have sent placeholders under this history's signed thinking."""
        plan = self.call.plan
        if plan is None or plan.placeholders or self.call.evaluation.mode != "active":
            return False
        history, ledger = plan.copy.conversation.history, plan.copy.conversation.ledger
        if history.signed_at is None or self.call.stale_before >= plan.length:
            return False
        is_long = ledger.tokens_before(plan.length) > self._pipeline.config.protected_tokens
        # The worker's own edit, as by a sliding window, would have had the same refusal without us.
        signed_over = min(history.signed_at + 1, plan.copy.request.turn_start)
        return (
            is_long and bool(history.results.indexes) and not plan.copy.has_workers_edit_before(signed_over)
        )
