"""Telling the operator, once, when pruning is not working for them and what to change."""

from otel_prune.base import advice
from otel_prune.base.config import PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.base.reports import Evaluation, Reason
from otel_prune.billing.bill import Bill
from otel_prune.billing.losses import LossWatch
from otel_prune.records.conversation import Conversation

_WHY_NOT_PRUNED: dict[Reason | None, str] = {
    "unsupported_request": "whose messages are in a form that we do not know, or must not be edited",
    "server_side_history": "whose history is held by the provider",
}
_NO_RESULTS = (
    "otel_prune: a long conversation holds no tool results that we can see, so there is nothing to prune. "
    "Some agents, such as smolagents, send their tools' output as user messages, which are never cleared."
)
_LONG_CALLS = 10
_NO_USAGE = (
    "otel_prune: a model call reported no usage, or usage in a shape that we do not know, so it has no "
    "figures. If the call streams, ask for its usage (stream_options in the openai SDK, "
    "stream_usage in LangChain, include_usage in the Agents SDK)."
)
_NO_CACHE_FIGURES = (
    "otel_prune: a server's usage says nothing of cached tokens, so costs assume the documented cache. "
    "To measure it, have your gateway pass the cache's figures on, or start vLLM with "
    "--enable-prompt-tokens-details, or SGLang with --enable-cache-report."
)
_WHY_IT_CANNOT_FIT = {
    "no_candidates": "no more results can be cleared: the rest are kept, too small, unread, or within "
    "protected_tokens",
    "signed_reasoning": "this model binds its thinking to the history: see the signed_reasoning setting",
    "resent": "it is still too long with every old result cleared: lower protected_tokens, "
    "or compact the history",
    "untouched": "this call is in shadow mode or held out, and goes out as it came",
}


class Adviser:
    """Watches evaluations and bills, and logs each piece of advice once."""

    def __init__(self, config: PruneConfig, warnings: Warnings) -> None:
        self._warnings = warnings
        self._long_prompt = 2 * (config.protected_tokens + config.min_savings)
        self._losses = LossWatch()

    def on_evaluation(self, evaluation: Evaluation) -> None:
        if evaluation.mode == "active":
            self._losses.note_call(evaluation.refetch_count)
        if (reason := evaluation.reason) and (why := _WHY_NOT_PRUNED.get(reason)):
            line = f"otel_prune: not pruning a request {why}. It skips with {reason}. {advice.SKIPS[reason]}"
            self._warnings.once(reason, line)

    def on_unreadable_usage(self) -> None:
        self._warnings.once("no usage", _NO_USAGE)

    def on_cannot_fit(self, cause: str) -> None:
        why = _WHY_IT_CANNOT_FIT.get(cause, f"the call skips with {cause}")
        self._warnings.once(
            f"cannot fit {cause}",
            f"otel_prune: the provider refused a request as too long, and pruning cannot make it fit, "
            f"because {why}.",
        )

    def on_bill(self, conversation: Conversation, bill: Bill) -> None:
        calls_so_far = len(conversation.ledger.requests.lengths)
        if (
            calls_so_far >= _LONG_CALLS
            and not conversation.history.tools.digests
            and conversation.ledger.tokens[-1] > self._long_prompt
        ):
            self._warnings.once("no results", _NO_RESULTS)
        if bill.assumes_cache and calls_so_far >= _LONG_CALLS:
            self._warnings.once("no cache figures", _NO_CACHE_FIGURES)
        if bill.cache_miss and bill.cache_miss.cause == "not_cached":
            means, do = advice.CACHE_MISSES["not_cached"]
            self._warnings.once(
                "not cached", f"otel_prune: a prompt is billed in full at every call. {means} {do}"
            )
        if conversation.mode == "active" and (rise := self._losses.sustained_loss(bill, calls_so_far)):
            is_by_refetches = self._losses.refetch_rate > advice.MANY_REFETCHES
            means, do = advice.LOSSES["refetches" if is_by_refetches else "active"]
            line = (
                f"otel_prune: pruning has raised input cost by {rise:.0%} over the recent calls. {means} {do}"
            )
            self._warnings.once("loss", line)
