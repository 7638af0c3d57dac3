"""The figures that a decision rests on: the ledger's, or those of the user's own estimators."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from otel_prune.base.reports import EstimateSource
from otel_prune.core.call import CallInfo
from otel_prune.core.engine import Boundary, Estimators
from otel_prune.formats.content import fields, parts
from otel_prune.formats.form import Form
from otel_prune.records.conversation import Conversation
from otel_prune.records.steps import CAUTIOUS_RATE, MOST_RATE

TokenEstimator = Callable[[Sequence[Any], int], int | None]
SavingsEstimator = Callable[[Sequence[Any], Sequence[int]], int]

# The share of the protected tokens that may rest on the conversation's own rate, before usage confirms it.
_LEEWAY = 0.04


@dataclass(frozen=True)
class Estimates:
    """The user's own estimators, if any. The ledger stands in for the others."""

    token_estimator: TokenEstimator | None = None
    savings_estimator: SavingsEstimator | None = None

    def for_engine(self, conversation: Conversation, messages: Sequence[Any], budget: int) -> Estimators:
        ledger, status = conversation.ledger, conversation.status
        savings = partial(self.savings, conversation, messages)
        if self.token_estimator:
            return Estimators(partial(self.token_estimator, messages), savings)
        if status.overflowed:  # caution could leave the agent stuck
            density = _density_after_refusals(conversation)
            return Estimators(lambda index: ledger.tokens_before(index) * density, savings)
        # An opening call may have inherited the usage of a task with the same opening.
        if not (ledger.measured and status.seen):
            return Estimators(lambda _: None, savings)
        leeway, reasoning = round(budget * _LEEWAY), _newest_reasoning(conversation)
        return Estimators(partial(ledger.surely_before, leeway=leeway, reasoning=reasoning), savings)

    def tail_tokens(self, conversation: Conversation, boundary: Boundary | None) -> int:
        """Our best estimate of the protected tokens. The boundary was found with a cautious one."""
        if boundary is None or self.token_estimator:
            return boundary.tail_tokens if boundary else 0
        ledger = conversation.ledger
        best = ledger.tokens_before(conversation.length) - ledger.tokens_before(boundary.start)
        return max(best, boundary.tail_tokens)

    def source(self, conversation: Conversation, boundary: Boundary | None) -> EstimateSource:
        if boundary is None:
            return "no_data"
        if self.token_estimator:
            return "custom"
        return "size" if conversation.progress else conversation.ledger.source(boundary.start)

    def savings(self, conversation: Conversation, messages: Sequence[Any], count: int) -> int:
        cleared = conversation.cleared
        if not self.savings_estimator:
            return conversation.savings(cleared, cleared + count)
        indexes = conversation.results.indexes[cleared : cleared + count].tolist()
        if not 0 <= (estimate := self.savings_estimator(messages, indexes)) < 2**53:
            raise ValueError("savings must be a number of tokens")
        return round(estimate)


def _density_after_refusals(conversation: Conversation) -> float:
    """How many times denser than our estimate a refused request is taken to be.

    With no usage and no size in the error, only a further refusal shows that our guess is too low.
    """
    if conversation.ledger.measured:
        return 1
    return min(1 + conversation.status.refusals // 2, MOST_RATE / CAUTIOUS_RATE)  # a call is sent twice


def _newest_reasoning(conversation: Conversation) -> int:
    """The tokens of the newest reply's reasoning that stay in the prompt.

    Providers keep a reply's reasoning when a tool answers it, and may drop it when a person does.
    """
    ledger, results = conversation.ledger, conversation.results.indexes
    has_result = bool(results) and results[-1] >= ledger.measured
    return ledger.unseen_output() if ledger.keeps_reasoning and has_result else 0


class Preamble(NamedTuple):
    """The bytes of what comes before a conversation's first message, and may change between its calls."""

    messages: int  # how many system messages the history starts with
    instructions: int  # their size
    system: int  # a system prompt that is in no message
    tools: int

    @classmethod
    def of(cls, form: Form, messages: Sequence[Any], call: CallInfo) -> "Preamble":
        sizes = [form.weigh(message)[0] for message in takewhile(form.is_instruction, messages)]
        system = form.weigh(call.system)[0] if call.system else 0
        return cls(
            len(sizes), sum(sizes), system, definitions_size(form, call.tools) if parts(call.tools) else 0
        )

    @property
    def size(self) -> int:
        return self.instructions + self.system + self.tools


def definitions_size(form: Form, tools: object) -> int:
    """The bytes of tools' definitions, whose keys the model reads too."""
    try:
        return len(json.dumps(tools, separators=(",", ":"), default=lambda tool: dict(fields(tool))))
    except (TypeError, ValueError, RecursionError):
        return form.weigh(tools)[0]
