"""Runs one recorded conversation through the planner."""

from collections import Counter
from collections.abc import Iterator

from otel_prune import PruneConfig
from otel_prune.providers.server_clearing import applied_edits
from otel_prune.providers.usage import Usage, read_usage
from otel_prune.tools.replay.conversation import Branch, Json, RecordedCall, RecordedConversation
from otel_prune.tools.replay.rehearsal import Rehearsal, Rehearsed

# Prompts dip a little when a provider drops old reasoning. A fall to this share means that history went.
_SHARE_LEFT_BY_A_CUT = 2 / 3

_Metered = tuple[RecordedCall, Usage | None]


def rehearse(
    conversation: RecordedConversation, config: PruneConfig, tool_tokens: Counter[str] | None = None
) -> Iterator[Rehearsed]:
    """What pruning would have done at each call that the conversation made itself.

    Once exhausted, it has filled `tool_tokens` with the weight of each tool's output.
    """
    for branch in conversation.branches:
        in_branch: Counter[str] = Counter()
        for start, calls in _uncut_stretches(branch):
            rehearsal = Rehearsal(config, conversation.rejected)
            history: list[Json] = []
            for call, usage in calls:
                history.extend(branch.messages[start + len(history) : call.history_len])
                rehearsed = rehearsal.call(
                    history,
                    model=call.model,
                    usage=usage,
                    at=call.at,
                    context_management=call.context_management,
                    applied=call.applied_edits,
                )
                if not call.inherited:
                    yield rehearsed
            if tool_tokens is not None:
                in_branch.update(rehearsal.tokens_by_tool(history))
        if tool_tokens is not None:
            tool_tokens |= in_branch  # the larger and not the sum, since branches share their opening


def _uncut_stretches(branch: Branch) -> Iterator[tuple[int, list[_Metered]]]:
    """The calls between the host's unmarked cuts, each with the index at which its history starts.

    Nothing says which messages a cut took. Leaving out all before it credits none of them to pruning.
    """
    start = previous = 0
    calls: list[_Metered] = []
    for call in branch.calls:
        if (usage := read_usage(call.usage)) and not usage.is_sum:
            cleared = applied_edits(call.applied_edits).tokens  # the server's clearing is no cut
            if usage.context + cleared < previous * _SHARE_LEFT_BY_A_CUT:
                yield start, calls
                start, calls = call.history_len, []
            previous = (usage.sent or usage.context) + cleared
        calls.append((call, usage))
    yield start, calls
