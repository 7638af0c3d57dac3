"""A span of a trace, whichever tool exported it, with only the attributes that replay needs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.replay.transcripts import langfuse_usage
from otel_prune.tools.replay.transcripts.fields import as_json, as_text, first_of

OPERATION = "gen_ai.operation.name"
GENAI_MESSAGES = "gen_ai.input.messages"
# These hold a request's body, or its messages, in the provider's or the framework's own form.
REQUESTS = ("gcp.vertex.agent.llm_request", "langfuse.observation.input", "input.value")
# Our own names. Each gathers attributes that must stay together when two spans of one call are merged.
INDEXED = "indexed messages"
EVENTS = "messages in events"
REPLIES = "what was recorded of the response"
SESSION = "its session"
UNREAD = "messages in an unknown convention"

_INFERENCE = ("chat", "generate_content", "text_completion")
_APPROVED = "pydantic_ai.approval.approved"
_KEPT = ("gen_ai.", "llm.", "langfuse.observation.model.", *REQUESTS)
_SESSIONS = ("gen_ai.conversation.id", "session.id", "langfuse.session.id")
_REPLY = (
    *("gen_ai.output.messages", "gen_ai.completion", "llm.output_messages", "llm.completions"),
    *("output.value", "langfuse.observation.output", "gcp.vertex.agent.llm_response"),
)
CHOICE = "gen_ai.choice"  # the event that holds a response
HIDDEN = ("__REDACTED__", "<elided>")  # OpenInference's and ADK's
_INDEXED = re.compile(r"(?:llm\.input_messages|gen_ai\.prompt|llm\.prompts)\.(\d{1,9})\.(?:message\.)?(.+)")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(\w+)\.message")

Event = tuple[str, Json]


@dataclass(slots=True)
class Indexed:
    """Messages that have an attribute for each field, as OpenInference and OpenLLMetry write them."""

    fields: dict[int, Json]
    """By the message's index."""
    is_full: bool
    """The span reached its limit on the number of attributes."""


@dataclass(slots=True, eq=False)
class Span:
    line: int
    name: str
    trace: str
    id: str
    """Empty for a log record, which is read as a child of its span."""
    parent: str
    start: float
    end: float
    attributes: Json
    has_failed: bool = False
    library: str = ""
    dropped: int = 0
    """How many attributes or events its limits dropped, where the export says."""
    is_inference: bool = False
    rejected: Sequence[str] = ()
    """The ids of the tool calls that its events say a person rejected."""

    def condense(self, events: Sequence[Event] = ()) -> "Span":
        """Takes in its events, and drops the attributes that replay has no use for. Returns itself."""
        recorded: Json = {}
        for _, attributes in events:
            recorded |= attributes
        recorded |= self.attributes
        operation = _operation(recorded)
        self.is_inference = operation in _INFERENCE
        denials = (attributes for _, attributes in events if attributes.get(_APPROVED) is False)
        self.rejected = tuple(filter(None, (as_text(each.get("gen_ai.tool.call.id")) for each in denials)))
        kept = {OPERATION: operation, "mode": recorded.get("mode"), SESSION: first_of(recorded, _SESSIONS)}
        if self.is_inference:
            kept |= langfuse_usage.as_attributes(recorded.get("langfuse.observation.usage_details"))
            kept[EVENTS] = [message for event in events if (message := message_in(event))]
            kept[REPLIES] = [fields for name, fields in events if name == CHOICE] + [
                {key.rpartition(".")[2]: value}
                for key, value in recorded.items()
                if key.startswith(_REPLY) and value and value not in (*HIDDEN, "{}")
            ]
            kept |= self._of_call(recorded)
        self.attributes = {key: value for key, value in kept.items() if value or value == 0}
        return self

    def _of_call(self, recorded: Json) -> Json:
        kept: Json = {}
        indexed: dict[int, Json] = {}
        for key, value in recorded.items():
            if match := _INDEXED.fullmatch(key):
                indexed.setdefault(int(match[1]), {})[match[2]] = value
            elif key.startswith(_KEPT):
                kept[key] = value
            elif isinstance(value, str) and '"role"' in value and "output" not in key:
                kept[UNREAD] = key
        if indexed:
            kept[INDEXED] = Indexed(indexed, is_full=bool(self.dropped))
        return kept


def message_in(event: Event) -> Json | None:
    """The message in an event such as `gen_ai.user.message`, as the conventions had them at first."""
    name, fields = event
    if not (match := _MESSAGE_EVENT.fullmatch(name)):
        return None
    return {"role": match[1], "tool_call_id": fields.get("id")} | fields


def _operation(recorded: Json) -> str | None:
    """What the span stands for, in the GenAI conventions' words. None if it is no call, tool or agent."""
    if operation := as_text(recorded.get(OPERATION)):
        return operation
    kinds = ("langfuse.observation.type", "openinference.span.kind", "llm.request.type")
    if kind := as_json(first_of(recorded, kinds)).lower():
        if kind in ("generation", "llm", "chat", "completion"):
            return "chat"
        return kind if kind in ("tool", "agent") else None
    has_messages = GENAI_MESSAGES in recorded or any(map(_INDEXED.fullmatch, recorded))
    has_request = recorded.get(REQUESTS[0], "{}") != "{}"  # ADK gives a tool's span an empty one
    has_output = "gen_ai.usage.output_tokens" in recorded or "gen_ai.usage.completion_tokens" in recorded
    has_model = "gen_ai.request.model" in recorded or "gen_ai.response.model" in recorded
    return "chat" if has_messages or has_request or (has_output and has_model) else None
