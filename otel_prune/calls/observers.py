"""Telling the observers, none of which may fail the call or silence another."""

import time
from collections.abc import Callable, Sequence

from otel_prune.base.log import Warnings, logger
from otel_prune.base.reports import Evaluation, Observer, Outcome
from otel_prune.billing.bill import Bill


class Observers:
    """A Pruner's observers. No outcome is worked out for them while `is_anyone_listening` says no."""

    def __init__(
        self, observers: Sequence[Observer], warnings: Warnings, is_anyone_listening: Callable[[], bool]
    ) -> None:
        self._observers = observers
        self.is_anyone_listening = is_anyone_listening
        self._warnings = warnings

    def tell_evaluation(self, evaluation: Evaluation, started: float) -> None:
        logger.debug(
            "otel_prune: %s, mode=%s agent=%r conversation=%r model=%r "
            "messages=%d candidates=%d savings=%d omitted=%d",
            f"skip {evaluation.reason}" if evaluation.reason else "fire",
            evaluation.mode,
            evaluation.agent,
            evaluation.conversation_id,
            evaluation.model,
            evaluation.history_len,
            evaluation.candidate_count,
            evaluation.estimated_savings,
            evaluation.omitted_tokens,
        )
        self._tell("on_evaluation", evaluation, time.perf_counter() - started)

    def tell_outcome(self, evaluation: Evaluation, bill: Bill) -> None:
        usage = bill.usage
        billed = [usage, *(extra.usage for extra in usage.extras)]
        outcome = Outcome(
            evaluation=evaluation,
            prompt_tokens=0 if usage.is_sum else usage.context,
            uncached_tokens=sum(part.uncached for part in billed),
            cache_read_tokens=sum(part.cache_read for part in billed),
            cache_write_tokens=sum(part.cache_write for part in billed),
            omitted_tokens=bill.omitted,
            pruned_cost=bill.pruned_cost,
            unpruned_cost=bill.unpruned_cost,
            output_tokens=sum(part.output for part in billed),
            total_cost=bill.total_cost,
            pruned_units=bill.pruned_units,
            unpruned_units=bill.unpruned_units,
            past_limit=bill.past_limit,
            prompt_parts=bill.prompt_parts,
            unused_tools=bill.unused_tools,
        )
        self._tell("on_outcome", outcome)

    def _tell(self, method: str, *report: object) -> None:
        for observer in self._observers:
            try:
                getattr(observer, method)(*report)
            except Exception as error:
                self._warnings.failure("an observer", error)
