"""What a message form must answer."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from otel_prune.formats.content import Weight, fields, identity, parts, weigh

# A message's traits, as bits.
FROM_MODEL, HAS_MEDIA = 1, 2

INSTRUCTION_ROLES = ("system", "developer")
# The identity of every system message: its text may change at each call of one conversation.
INSTRUCTIONS = "instructions"

# For each result to clear: its message's index, its slot there, and which of the placeholders it gets.
Edits = Iterable[tuple[int, int, int]]


@dataclass(slots=True)
class Call:
    id: object
    name: str
    arguments: object  # JSON text, free text or a mapping


@dataclass(slots=True)
class Result:
    slot: int  # where it sits in its message
    call_id: object
    content: object
    clearable: bool
    summarised: bool = False  # it keeps a summary of its own, and needs no placeholder


class Form(ABC):
    """Methods take the caller's messages as they are, malformed ones included, and never change them.

    The defaults suit messages that have a `role`.
    """

    @abstractmethod
    def claims(self, message: Any) -> bool:
        """Whether this message can be of no other form."""

    @abstractmethod
    def identities(self, messages: Sequence[Any]) -> Iterable[Hashable]:
        """A key for each message, built of strings, numbers and tuples. On the hot path.

        Equal keys must mean equal calls and results in equal slots. A message without either has its
        `plain_identity` in every provider's form, because the form shows only at the first tool call.
        """

    @abstractmethod
    def calls(self, message: Any) -> Sequence[Call]: ...

    @abstractmethod
    def results(self, message: Any) -> Sequence[Result]: ...

    @abstractmethod
    def clear(self, outgoing: list[Any], edits: Edits, placeholders: Sequence[str]) -> list[object]:
        """Put edited copies in place of messages in `outgoing`, which is our own list. On the hot path.

        May return the `outputs` that it took out, which spares reading them again.
        """

    def outputs(self, messages: Sequence[Any], indexes: Iterable[int], slots: Iterable[int]) -> list[object]:
        """The content of the results in these places. On the hot path, so worth overriding."""
        return [
            {result.slot: result.content for result in self.results(messages[index])}[slot]
            for index, slot in zip(indexes, slots, strict=True)
        ]

    def weigh(self, value: Any) -> Weight:
        """The weight of a message or of a result's content."""
        return weigh(value)

    def is_from_model(self, message: Any) -> bool:
        return (message if type(message) is dict else fields(message)).get("role") == "assistant"

    def is_instruction(self, message: Any) -> bool:
        return fields(message).get("role") in INSTRUCTION_ROLES

    def is_signed(self, message: Any) -> bool:
        """Whether a model's message holds thinking that Claude signed."""
        return False

    def is_compaction(self, message: Any) -> bool:
        """Whether a model's message makes the provider ignore all that came before it."""
        return False

    def tool_uses(self, message: Any) -> int:
        """How many tool uses Anthropic's server-side clearing may count in this message."""
        return len(self.results(message))


class WholeMessageForm(Form):
    """A form in which each result is a message of its own, with its output in one field."""

    output_field: str

    @abstractmethod
    def cleared(self, message: Any, placeholder: str) -> Any:
        """An edited copy of any result but a dict that holds text."""

    def outputs(self, messages: Sequence[Any], indexes: Iterable[int], slots: Iterable[int]) -> list[object]:
        name = self.output_field
        try:
            return [messages[index][name] for index in indexes]
        except TypeError:  # some are SDK objects
            return super().outputs(messages, indexes, slots)

    def clear(self, outgoing: list[Any], edits: Edits, placeholders: Sequence[str]) -> list[object]:
        name = self.output_field
        taken: list[object] = []
        for index, _, choice in edits:
            message = outgoing[index]
            if type(message) is dict and type(output := message[name]) is str:
                outgoing[index] = message = message.copy()
                message[name] = placeholders[choice]
            else:
                output = fields(message)[name]
                outgoing[index] = self.cleared(message, placeholders[choice])
            taken.append(output)
        return taken


def plain_identity(role: object, content: object) -> Hashable:
    if role in INSTRUCTION_ROLES:
        return INSTRUCTIONS
    if type(content) is str:
        return role, content
    return role, *map(identity, parts(content) or [content])


def name_of(value: object) -> str:
    return value if isinstance(value, str) else ""
