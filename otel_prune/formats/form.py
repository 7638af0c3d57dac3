"""What a message form must answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from otel_prune.formats.blocks import WEIGHTLESS, nature_by_type, with_inner_blocks, without_signed_blocks
from otel_prune.formats.content import fields, identity, parts, replaced
from otel_prune.formats.markers import Marker, is_plainly_unmarked, markers_on
from otel_prune.formats.weight import Nature, Weight, weigh

# A message's traits, as bits.
FROM_MODEL, HAS_MEDIA = 1, 2

INSTRUCTION_ROLES = ("system", "developer")
# The identity of every system message: its text may change at each call of one conversation.
INSTRUCTIONS = "instructions"

# For each result to clear: its message's index, its slot there, and its placeholder.
Edits = Iterable[tuple[int, int, str]]


@dataclass(slots=True)
class ToolUse:
    """A call of a tool, as the model made it."""

    id: object
    name: str
    arguments: object  # JSON text, free text or a mapping
    by_program: bool = False  # the model's own program made it, and reads its result in the model's place


@dataclass(slots=True)
class Result:
    slot: int  # where it sits in its message
    call_id: object
    content: object
    clearable: bool
    summarised: bool = False  # it keeps a summary of its own, and needs no placeholder
    from_person: bool = False  # the host marks it as a person's answer, or as a call that one rejected


class Form(ABC):
    """Methods take the caller's messages as they are, malformed ones included, and never change them.

    The defaults suit messages that have a `role`, and blocks that have a `type`.
    """

    weightless: frozenset[str] = WEIGHTLESS  # the fields that a model does not read
    has_call_items = False  # each call of a tool is a message of its own
    keeps_summary = False  # a cleared result still says what happened
    # What a mapping anywhere within a message is: text, media, or neither.
    nature: Callable[[Mapping[str, Any]], Nature] = staticmethod(nature_by_type)

    @abstractmethod
    def recognises(self, message: Any) -> bool:
        """Whether this message can be of no other form."""

    @abstractmethod
    def identities(self, messages: Sequence[Any]) -> Iterable[Hashable]:
        """A key for each message, built of strings, numbers and tuples. On the hot path.

        Equal keys must mean equal calls and results in equal slots. A message without either has its
        `plain_identity` in every provider's form, because the form shows only at the first tool call.
        """

    @abstractmethod
    def calls(self, message: Any) -> Sequence[ToolUse]: ...

    @abstractmethod
    def results(self, message: Any) -> Sequence[Result]: ...

    @abstractmethod
    def clear(self, outgoing: list[Any], edits: Edits) -> None:
        """Put edited copies in place of messages in `outgoing`, which is our own list. On the hot path."""

    def weigh(self, value: Any) -> Weight:
        """The weight of a message, or of any part of a request."""
        return weigh(value, self.nature, self.weightless)

    def text_of(self, content: object) -> str:
        """The text in a result's content."""
        if isinstance(content, str):
            return content
        texts = (part if isinstance(part, str) else fields(part).get("text") for part in parts(content))
        return "\n".join(text for text in texts if isinstance(text, str))

    def is_from_model(self, message: Any) -> bool:
        return (message if type(message) is dict else fields(message)).get("role") == "assistant"

    def last_turn(self, messages: Sequence[Any]) -> tuple[int, int]:
        """The start and the end of the model's last answered turn. Both are 0 if there is none."""
        end = len(messages)
        while end and self.is_from_model(messages[end - 1]):  # a prefill, which is no turn yet
            end -= 1
        end = max(0, end - 1)
        while end and not self.is_from_model(messages[end - 1]):
            end -= 1
        start = max(0, end - 1)
        while start and self.is_from_model(messages[start - 1]):
            start -= 1
        return start, end

    def is_instruction(self, message: Any) -> bool:
        return fields(message).get("role") in INSTRUCTION_ROLES

    def is_signed(self, message: Any) -> bool:
        """Whether a model's message holds thinking that Claude signed."""
        return False

    def without_thinking(self, message: Any) -> Any:
        """A copy of a message that `is_signed`, without that thinking."""
        return replaced(message, "content", without_signed_blocks(fields(message).get("content")))

    def is_compaction(self, message: Any) -> bool:
        """Whether a model's message makes the provider ignore all that came before it."""
        return False

    def server_tool_uses(self, message: Any) -> int:
        """How many uses of Anthropic's own tools it holds."""
        return 0

    def markers(self, message: Any) -> Sequence[Marker]:
        """The worker's cache markers in it, nested ones too."""
        if is_plainly_unmarked(message):
            return ()
        named = fields(message)
        return markers_on([*with_inner_blocks(named.get("content")), *parts(named.get("tool_calls")), named])

    def marked(self, message: Any, marker: Marker) -> Any | None:
        """A copy with the marker on its last block that can bear one. None if there is no such block."""
        return None

    def positions(self, message: Any, *, merges_runs: bool) -> int:
        """What it counts for in Anthropic's search for a cache entry. A run of calls may count as one."""
        calls = len(self.calls(message)) if self.is_from_model(message) else 0
        has_text = not calls or bool(fields(message).get("content"))
        return has_text + (min(calls, 1) if merges_runs else calls)


class WholeMessageForm(Form):
    """A form in which each result is a message of its own, with its output in one field."""

    output_field: str

    @abstractmethod
    def cleared(self, message: Any, placeholder: str) -> Any:
        """An edited copy of any result but a dict that holds text."""

    def clear(self, outgoing: list[Any], edits: Edits) -> None:
        name = self.output_field
        for index, _, placeholder in edits:
            message = outgoing[index]
            if type(message) is dict and type(message[name]) is str:
                outgoing[index] = message = message.copy()
                message[name] = placeholder
            else:
                outgoing[index] = self.cleared(message, placeholder)


def plain_identity(role: object, content: object) -> Hashable:
    if role in INSTRUCTION_ROLES:
        return INSTRUCTIONS
    if type(content) is str:
        return role, content
    return role, *map(identity, parts(content) or [content])


def is_by_program(call: Mapping[str, Any]) -> bool:
    """Anthropic and OpenAI both name the `caller` of a programmatic tool call."""
    return "caller" in call and fields(call["caller"]).get("type") not in (None, "direct")


def name_of(value: object) -> str:
    return value if isinstance(value, str) else ""
