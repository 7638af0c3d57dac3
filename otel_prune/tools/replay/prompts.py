"""Where the replayed prompts' tokens go: by part, and to tools that are declared and never called."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from otel_prune.base.reports import PromptParts
from otel_prune.formats.content import fields
from otel_prune.formats.definitions import declared_tools, definitions_text
from otel_prune.tools.replay.conversation import Json, RecordedConversation
from otel_prune.tools.replay.rehearsal import Rehearsed
from otel_prune.tools.replay.sameness import form_of

_PARTS = (*PromptParts._fields, "unexplained")
_MOST_TOKENS_A_BYTE = 1 / 3
# A provider's own tool has another type. Its calls need not bear its name, nor its bytes show its tokens.
_CALLERS_TYPES = (None, "function", "custom")
# The runs seen to their end speak for the others only if they hold more than this of a tool's tokens.
_SHARE_THAT_VOUCHES = 2 / 3


@dataclass(slots=True)
class Prompts:
    """Tokens summed over calls, as they would be sent with pruning."""

    parts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_PARTS, 0)))
    definitions: Counter[str] = field(default_factory=Counter)
    """By tool, where a recording has them."""
    called: set[str] = field(default_factory=set)
    called_midrun: Counter[str] = field(default_factory=Counter)
    called_last: Counter[str] = field(default_factory=Counter)
    by_ending: defaultdict[frozenset[str], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """The `definitions` of the runs whose last reply is on record, by the tools that it calls."""

    @classmethod
    def of(cls, conversation: RecordedConversation, calls: Iterable[Rehearsed]) -> "Prompts":
        prompts = cls(called=set(conversation.names_in_replies))
        pairs = zip(conversation.own_calls(), calls, strict=True)
        for tools, alike in groupby(pairs, lambda pair: pair[0].setup.tools):
            prompts._share_among(tools, sum(prompts._count(call) for _, call in alike))
        for branch in conversation.branches:
            calls_in = form_of(branch.messages).calls
            prompts.called.update(use.name for message in branch.messages for use in calls_in(message))
            sent = branch.messages[: branch.calls[-1].history_len]
            prompts.called_midrun.update(use.name for message in sent for use in calls_in(message))
        if conversation.has_last_reply:
            ending = conversation.names_in_last_reply.intersection(prompts.definitions)
            prompts.called_last.update(ending)
            prompts.by_ending[ending].update(prompts.definitions)
        return prompts

    def absorb(self, other: "Prompts") -> None:
        self.parts.update(other.parts)
        self.definitions.update(other.definitions)
        self.called |= other.called
        self.called_midrun.update(other.called_midrun)
        self.called_last.update(other.called_last)
        for ending, definitions in other.by_ending.items():
            self.by_ending[ending].update(definitions)

    def unused_tools(self) -> dict[str, int] | None:
        """Those that no conversation called, the largest first. None if the recordings cannot tell."""
        ended: Counter[str] = Counter()
        for ending, definitions in self.by_ending.items():
            # A run that stops at a tool after which runs usually go on was cut off, short of its last tool.
            if all(self.called_last[name] > self.called_midrun[name] for name in ending):
                ended.update(definitions)
        uncalled = {
            name: tokens for name, tokens in self.definitions.most_common() if name not in self.called
        }
        found = {
            name: tokens for name, tokens in uncalled.items() if ended[name] > tokens * _SHARE_THAT_VOUCHES
        }
        return found if found or (self.definitions and not uncalled) else None

    def _count(self, call: Rehearsed) -> int:
        """Adds a call's parts, and returns the tokens of its tools' definitions.

        A worker sees its whole request, so the core gives what no message holds to instructions and tools.
        A recording may lack those, or earlier messages, so here they get no more than their bytes can hold.
        """
        parts, preamble = call.prompt_parts, call.preamble
        tools = min(parts.tool_definitions, round(preamble.tools * _MOST_TOKENS_A_BYTE))
        instructions = min(parts.instructions, round((preamble.size - preamble.tools) * _MOST_TOKENS_A_BYTE))
        explained = parts._replace(instructions=instructions, tool_definitions=tools)
        self.parts.update(explained._asdict(), unexplained=sum(parts) - sum(explained))
        return tools

    def _share_among(self, tools: Sequence[Json], tokens: int) -> None:
        whole = len(definitions_text(tools))
        for name, tool in declared_tools(tools):
            if fields(tool).get("type") in _CALLERS_TYPES:
                self.definitions[name] += tokens * len(definitions_text(tool)) // whole
