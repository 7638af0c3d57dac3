"""What observers are told."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from otel_prune.base.config import Mode, Policy

Reason = Literal[
    "no_candidates",
    "below_min_savings",
    "below_payback",
    "signed_reasoning",
    "behind_kept_result",
    "refused",
    "server_side_history",
    "unsupported_request",
    "error",
]
EstimateSource = Literal["measured", "interpolated", "extrapolated", "size", "custom", "no_data"]
MissCause = Literal[
    "fire",
    "expired",
    "instructions_changed",
    "tools_changed",
    "history_changed",
    "model_changed",
    "not_cached",
    "unknown",
]
ReportedMode = Literal[Mode, "holdout"]

# A holdout hashes its tasks into this many groups. Their spread gives intervals with no label per task.
TASK_GROUPS = 32


class ClearedCall(NamedTuple):
    call_id: str
    tool: str


class ToolTokens(NamedTuple):
    """The tokens of one tool's results, at one call."""

    tool: str
    added: int  # new at this call
    omitted: int  # all that this request leaves out
    refetched: int  # new at this call, and repeating a cleared one


class PromptParts(NamedTuple):
    """The tokens of a prompt as it was sent, by part. They add up to its size."""

    instructions: int = 0
    tool_definitions: int = 0
    user: int = 0
    assistant: int = 0
    arguments: int = 0
    results_protected: int = 0
    results_kept: int = 0  # those before the boundary, and the placeholders of cleared ones


class UnusedTool(NamedTuple):
    """A tool that a request declares and that its conversation has not called."""

    tool: str
    tokens: int  # of its definition


class CacheMiss(NamedTuple):
    """The part of a prompt that had been sent before, and yet was not read from the cache."""

    cause: MissCause
    tokens: int
    cost: float | None  # in USD above a hit, if the model is priced
    units: float  # the same in units of one uncached input token


class LongCache(NamedTuple):
    """What the provider's longer-lived cache would have changed in one call's cost, in token units."""

    saved: float  # by a miss that it would have prevented
    added: float  # by its dearer writes


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The decision for one LLM call. Fields are named as the span attributes."""

    decision: Literal["fire", "skip"]
    reason: Reason | None = None
    protected_start_index: int | None = None
    protected_tokens: int
    tail_tokens: int = 0
    candidate_count: int = 0
    estimated_savings: int = 0
    omitted_tokens: int = 0
    refetch_count: int = 0
    history_len: int = 0
    min_savings: int = 0
    estimate_source: EstimateSource = "no_data"
    policy: Policy = "auto"
    mode: ReportedMode = "active"
    correlation_id: str | None = None
    provider: str | None = None
    model: str | None = None
    agent: str | None = None
    conversation_id: str | None = None
    tenant: str | None = None
    server_address: str | None = None
    missed_calls: int = 0  # of this conversation, that this worker has just found it did not see
    repeat_count: int = 0  # tool calls in the model's last turn that repeat any earlier one
    task_group: int | None = None  # None unless a holdout is running
    starts_task: bool = False
    cleared_calls: tuple[ClearedCall, ...] = ()  # on a fire, with `tool_names`
    tool_tokens: tuple[ToolTokens, ...] = ()  # with `tool_names`


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What the provider reported for an evaluated call, and its input cost in USD if the model is priced."""

    evaluation: Evaluation
    prompt_tokens: int
    uncached_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    omitted_tokens: int = 0
    pruned_cost: float | None = None
    unpruned_cost: float | None = None
    output_tokens: int = 0
    total_cost: float | None = None  # really billed, for input and output
    # Input cost in units of one uncached input token, whether or not the model is priced.
    pruned_units: float = 0
    unpruned_units: float = 0
    # The same as unpruned, but by a worker that compacts at 100,000 tokens. Left out, they are the unpruned.
    compacted_units: float = math.nan
    compacted_cost: float | None = None
    past_limit: bool = False  # the whole request could not have been sent, so no saving is claimed past that
    prompt_parts: PromptParts | None = None  # None for a request whose messages we could not read
    unused_tools: tuple[UnusedTool, ...] = ()  # with `tool_names`
    cache_miss: CacheMiss | None = None  # of the request as it was sent
    long_cache: LongCache | None = None  # None unless the call wrote to a cache that has a longer-lived kind

    def __post_init__(self) -> None:
        if math.isnan(self.compacted_units):
            object.__setattr__(self, "compacted_units", self.unpruned_units)
        if self.compacted_cost is None:
            object.__setattr__(self, "compacted_cost", self.unpruned_cost)


@dataclass(frozen=True)
class Score:
    """How well a task went, from 0 to 1."""

    value: float
    mode: ReportedMode
    agent: str | None
    task_group: int | None


class Observer(Protocol):
    """Receives a Pruner's reports, on the caller's path. What it raises is logged once and dropped."""

    def on_evaluation(self, evaluation: Evaluation, duration: float, /) -> None:
        """Called once per LLM call, before the provider is. `duration` is our overhead in seconds."""

    def on_outcome(self, outcome: Outcome, /) -> None:
        """Called at most once per evaluation, when usable usage arrives."""
