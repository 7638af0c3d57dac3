"""Runs one recorded conversation through the planner."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from otel_prune import PruneConfig
from otel_prune.providers.server_clearing import applied_edits
from otel_prune.providers.usage import Usage, read_usage
from otel_prune.tools.replay.conversation import Branch, RecordedCall, RecordedConversation, Sent
from otel_prune.tools.replay.rehearsal import Rehearsal, Rehearsed
from otel_prune.tools.replay.sameness import form_of, system_messages

# Prompts dip a little when a provider drops old reasoning. A fall to this share means that history went.
_SHARE_LEFT_BY_A_CUT = 2 / 3

_Metered = tuple[RecordedCall, Usage | None]


def rehearse(
    conversation: RecordedConversation,
    config: PruneConfig,
    tool_tokens: Counter[str] | None = None,
    *,
    needs_misses: bool = True,
) -> Iterator[Rehearsed]:
    """What pruning would have done at each call that the conversation made itself.

    Once exhausted, it has filled `tool_tokens` with the weight of each tool's output.
    """
    for branch in conversation.branches:
        opening = system_messages(branch.messages)
        for start, calls in _uncut_stretches(branch):
            rehearsal, history = Rehearsal(config, conversation.rejected), opening[:]
            taken = max(start, len(opening))
            for call, usage in calls:
                history[: len(call.setup.system_messages)] = call.setup.system_messages
                history.extend(branch.messages[taken : call.history_len])
                taken = max(taken, call.history_len)
                rehearsed = rehearsal.call(history, call, usage)
                if call.inherited:
                    continue
                if needs_misses and usage and call.follows:
                    sent = _as_sent(Sent(call, branch.messages))
                    sent = _left_by_a_cut(sent) if start else sent
                    rehearsed = _with_miss_after(call.follows, sent, call, rehearsed, config)
                yield rehearsed
            if tool_tokens is not None:
                is_fork = branch is not conversation.branches[0] and not start
                tool_tokens.update(
                    rehearsal.tokens_by_tool(history, _first_new_turn(branch) if is_fork else 0)
                )


def _first_new_turn(branch: Branch) -> int:
    """Where the turn starts that its first call of its own answers. An earlier branch has all before that."""
    length = next((call.history_len for call in branch.calls if not call.inherited), len(branch.messages))
    return form_of(branch.messages).last_turn(branch.messages[:length])[0]


def _with_miss_after(
    before: Sent, sent: list[Any], call: RecordedCall, rehearsed: Rehearsed, config: PruneConfig
) -> Rehearsed:
    """A branch holds only what its calls share, so its first miss is found beside the request before."""
    pair = Rehearsal(config, frozenset())
    pair.call(_as_sent(before), before.call, read_usage(before.call.usage))
    after = pair.call_after_rewrite(sent, call)
    return rehearsed._replace(cache_miss=after.cache_miss, long_cache=after.long_cache)


def _as_sent(sent: Sent) -> list[Any]:
    own = sent.call.setup.system_messages
    return [*own, *sent.messages[len(own) : sent.call.history_len]]


def _left_by_a_cut(messages: list[Any]) -> list[Any]:
    """The least that an unmarked cut has left: the opening and the last turn."""
    opening = len(system_messages(messages)) + 1
    return messages[:opening] + messages[max(opening, form_of(messages).last_turn(messages)[0]) :]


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
                call = replace(call, follows=call.follows or Sent(calls[-1][0], branch.messages))
                start, calls = call.history_len, []
            previous = (usage.sent or usage.context) + cleared
        calls.append((call, usage))
    yield start, calls
