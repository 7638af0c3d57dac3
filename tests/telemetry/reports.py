"""Reports with every field filled in, as the core makes them."""

from dataclasses import replace

from otel_prune import Evaluation, OpenTelemetryObserver, Outcome
from otel_prune.base.reports import (
    CacheMiss,
    ClearedCall,
    LongCache,
    PromptParts,
    Score,
    ToolTokens,
    UnusedTool,
)

FIRE = Evaluation(
    decision="fire",
    protected_start_index=4,
    protected_tokens=8000,
    candidate_count=2,
    estimated_savings=9000,
    omitted_tokens=9000,
    refetch_count=1,
    min_savings=4096,
    correlation_id="c0ffee",
    provider="openai",
    model="gpt-5.5",
    agent="triage",
    conversation_id="ticket",
    server_address="api.openai.com",
    missed_calls=2,
    repeat_count=1,
    task_group=7,
    starts_task=True,
    cleared_calls=(ClearedCall("call_1", "read"), ClearedCall("call_2", "grep")),
    tool_tokens=(ToolTokens("read", 5000, 6000, 2000), ToolTokens("grep", 0, 3000, 0)),
)
SKIP = replace(FIRE, decision="skip", reason="below_min_savings", correlation_id=None, cleared_calls=())
OUTCOME = Outcome(
    evaluation=FIRE,
    prompt_tokens=12_000,
    uncached_tokens=12_000,
    omitted_tokens=9000,
    pruned_cost=0.06,
    unpruned_cost=0.105,
    output_tokens=100,
    total_cost=0.063,
    pruned_units=12_000,
    unpruned_units=21_000,
)
PARTS = PromptParts(1200, 2400, 600, 600, 1200, 4800, 1200)
UNUSED = (UnusedTool("deploy", 600), UnusedTool("read", 300))


def report_everything(**providers):
    observer = OpenTelemetryObserver(**providers)
    observer.on_evaluation(SKIP)
    observer.on_evaluation(FIRE)
    cache = {"cache_miss": CacheMiss("fire", 3000, 0.0135, 2700), "long_cache": LongCache(0, 900)}
    observer.on_outcome(replace(OUTCOME, past_limit=True, prompt_parts=PARTS, unused_tools=UNUSED, **cache))
    observer._on_score(Score(1, "active", "triage", 7))
    observer._on_error("summarize", "active")
