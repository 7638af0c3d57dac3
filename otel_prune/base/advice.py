"""What to do about each cause of a cache miss, each kind of loss, and each skip that is not normal.

The log, the dashboards, the alerts, replay, `watch` and the docs all read this one table.
"""

from typing import NamedTuple

from otel_prune.base.reports import MissCause, Reason


class Advice(NamedTuple):
    means: str
    do: str


CACHE_MISSES: dict[MissCause, Advice] = {
    "fire": Advice("Our fire changed an old result.", "Nothing, unless pruning loses money."),
    "expired": Advice(
        "The conversation paused for longer than the cache lasts.",
        "Nothing, unless a longer-lived cache would pay.",
    ),
    "instructions_changed": Advice(
        "The system prompt changed.",
        "Keep the clock, and whatever else changes, out of the system prompt.",
    ),
    "tools_changed": Advice(
        "The tools' definitions changed.", "Declare the same tools, in the same order, at every call."
    ),
    "history_changed": Advice(
        "The host dropped or rewrote old messages.",
        "Turn the host's sliding window off, or trim less often. Put cache markers before any reminder.",
    ),
    "model_changed": Advice("Each model has a cache of its own.", "Keep a conversation on one model."),
    "not_cached": Advice(
        "The prompt keeps growing, and nothing asks for it to be cached.",
        "Set a cache marker, such as cache_control, and see that your gateway passes it on.",
    ),
    "unknown": Advice(
        "Nothing that we saw explains it. Providers miss now and then.",
        "With several workers, name conversations and use Redis.",
    ),
}
# In place of the advice for `expired`, where the figures show it.
LONG_CACHE = Advice(
    "A longer-lived cache would have saved more than its dearer writes cost.",
    "Take the one-hour cache on Claude, or the 12-hour one on GPT.",
)
MANY_REFETCHES = 0.1  # for each call. Above this, a loss is put down to them
LOSSES = {
    "active": Advice(
        "Fires rewrite more of the cache than later calls earn back.",
        'Set policy="payback". If that is set already, turn pruning off for this agent.',
    ),
    "shadow": Advice(
        "Pruning would have cost more.", 'Do not switch on. Try policy="payback" in shadow mode first.'
    ),
    "refetches": Advice(
        "The model fetches cleared results again.", "Add that tool to keep_tools, or raise protected_tokens."
    ),
}
SKIPS: dict[Reason, str] = {
    "signed_reasoning": "Use a host that can clear on Anthropic's server, with no keep function.",
    "behind_kept_result": "Compact the history, or set keep_human=false if that result may go.",
    "server_side_history": "Send the whole history with each call, without previous_response_id.",
    "unsupported_request": "Pass messages in a provider's own form.",
    "refused": "Run otel-prune probe, which says what to set.",
    "error": "See the log, which names the error once.",
}
# For an agent most of whose calls skip with `no_candidates`, which is otherwise normal.
STALLS = {
    "no_usage": Advice(
        "Usage is not arriving.", "Read streams to their end. With a session, call request.record(usage)."
    ),
    "only_first_calls": Advice(
        "Most calls are a conversation's first.",
        'Nothing, unless a process makes one call through a session: then set store="none".',
    ),
    "nothing_to_clear": Advice(
        "Prompts are large, but not with old results.", "See on Tuning what fills them, and check keep_tools."
    ),
}
