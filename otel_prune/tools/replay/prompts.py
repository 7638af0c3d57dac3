"""Where the replayed prompts' tokens go: by part, and to tools that are declared and never called."""

from collections import Counter
from dataclasses import dataclass, field

from otel_prune.base.reports import PromptParts
from otel_prune.formats.definitions import declared_tools, definitions_text
from otel_prune.tools.replay.conversation import RecordedConversation
from otel_prune.tools.replay.sameness import form_of

# Usage may count a system prompt that the recording lacks, and that is not the tools'.
_MOST_TOKENS_A_BYTE = 1 / 3


@dataclass(slots=True)
class Prompts:
    """Tokens summed over calls, as they would be sent with pruning."""

    parts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(PromptParts._fields, 0)))
    definitions: Counter[str] = field(default_factory=Counter)
    """By tool, where a recording has them."""
    called: set[str] = field(default_factory=set)

    def count(self, parts: PromptParts) -> None:
        self.parts.update(parts._asdict())

    def split_off_definitions(self, conversation: RecordedConversation) -> None:
        """For one conversation's sums. A reader puts its tools' definitions in its first system message."""
        if not conversation.tools:
            return
        opening = conversation.branches[0].messages
        form = form_of(opening)
        instruction_size = sum(form.weigh(each)[0] for each in opening if form.is_instruction(each))
        sizes = Counter(
            {name: len(definitions_text(tool)) for name, tool in declared_tools(conversation.tools)}
        )
        tokens_a_byte = min(  # over all its calls
            self.parts["instructions"] / max(1, instruction_size, sizes.total()),
            _MOST_TOKENS_A_BYTE * len(conversation.own_calls()),
        )
        self.definitions = Counter({name: int(size * tokens_a_byte) for name, size in sizes.items()})
        self.parts["instructions"] -= self.definitions.total()
        self.parts["tool_definitions"] += self.definitions.total()
        messages = (message for branch in conversation.branches for message in branch.messages)
        self.called = {call.name for message in messages for call in form.calls(message)}

    def absorb(self, other: "Prompts") -> None:
        self.parts.update(other.parts)
        self.definitions.update(other.definitions)
        self.called |= other.called

    def unused_tools(self) -> list[tuple[str, int]]:
        """Those that no conversation called, the largest first."""
        return [(name, tokens) for name, tokens in self.definitions.most_common() if name not in self.called]
