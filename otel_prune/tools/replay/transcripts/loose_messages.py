"""Messages that tracing libraries spell roughly as OpenAI's, put into Anthropic's form.

That form can say all that they do, a thinking signature included. Content that is a provider's own
blocks stays as it is.
"""

from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.replay.problems import TranscriptError
from otel_prune.tools.replay.records import unquoted
from otel_prune.tools.replay.transcripts import langchain, message_array
from otel_prune.tools.replay.transcripts.fields import as_json, as_object, as_objects, as_text, first_of
from otel_prune.tools.replay.transcripts.genai_messages import as_output

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    # smolagents sends what it calls a tool's call and response as plain text.
    **dict.fromkeys(("user", "human", "tool-response", ""), "user"),
    **dict.fromkeys(("assistant", "model", "ai", "tool-call"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_BLOCK_KEYS = ("type", "text", "toolUse", "toolResult", "reasoningContent", "cachePoint", "image", "document")
_RESULT_KEYS = ("toolResult", "tool_use_id")


def needs_converting(messages: list[Json]) -> bool:
    """Whether these are not as a provider takes them."""
    return any(
        langchain.fields_of(message)
        or message.get("role", "user") not in message_array.ROLES
        or any(
            not as_object(call.get("function") or call.get("custom"))
            for call in as_objects(message.get("tool_calls"))
        )
        or (message.get("role") == "tool" and not message.get("tool_call_id"))
        or (
            message.get("role") != "tool"
            and isinstance(message.get("content"), str)
            and _blocks(message["content"])
        )
        for message in messages
    )


def convert(messages: list[Json]) -> list[Json]:
    """Raises `TranscriptError` for a role that it does not know."""
    converted = []
    unanswered: list[Json] = []  # the last reply's calls, for results that give no id
    for message in messages:
        if "parts" in message and "content" not in message:
            converted.append({"role": message.get("role"), "parts": message["parts"]})
            continue
        if fields := langchain.fields_of(message):
            message = fields | {"role": fields["type"]}
        role, content = _role(message, unanswered), message.get("content")
        blocks = _blocks(content)
        if role == "tool" and not any(key in block for block in blocks for key in _RESULT_KEYS):
            call_id = message.get("tool_call_id") or _take_answered(unanswered, message.get("role"))
            blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": as_output(content)}]
        elif calls := list(map(_tool_use, as_objects(message.get("tool_calls")))):
            unanswered = calls[:]
            if not any(block.get("type") == "tool_use" or "toolUse" in block for block in blocks):
                text = [{"type": "text", "text": as_json(content)}] if content else []
                blocks = [*(blocks or text), *calls]
        converted.append({"role": "user" if role == "tool" else role, "content": blocks or as_json(content)})
    return converted


def _take_answered(unanswered: list[Json], role: object) -> object:
    """The id of the call that a result answers: the first of the tool that its role names, or the first."""
    index = next((index for index, call in enumerate(unanswered) if call["name"] == role), 0)
    return unanswered.pop(index)["id"] if unanswered else None


def _role(message: Json, unanswered: list[Json]) -> str:
    role = as_text(message.get("role")) or ("tool" if message.get("tool_call_id") else "")
    # Langfuse's handler for LangChain JS gives a result its tool's name for a role.
    if any(call["name"] == role for call in unanswered):
        return "tool"
    if known := _ROLES.get(role.lower().removeprefix("messagerole.").replace("_", "-")):
        return known
    raise TranscriptError(f"a message has the unknown role {role!r:.40}")


def _blocks(content: object) -> list[Json]:
    """The content as a provider's blocks, which an attribute holds as JSON text. Empty if it is not that."""
    held = unquoted(content) if not isinstance(content, str) or content.startswith("[") else None
    blocks = as_objects(held)
    return blocks if all(any(key in block for key in _BLOCK_KEYS) for block in blocks) else []


def _tool_use(call: Json) -> Json:
    function = as_object(call.get("function")) or call
    name, arguments = as_text(function.get("name")) or "", unquoted(first_of(function, ("arguments", "args")))
    return {
        "type": "tool_use",
        "id": call.get("id") or name,  # Gemini's calls have none
        "name": name,
        "input": arguments if isinstance(arguments, dict) else {"arguments": arguments},
    }
