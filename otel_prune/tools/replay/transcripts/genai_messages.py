"""Messages by OpenTelemetry's GenAI conventions, turned into Anthropic's form, which can say all they say."""

from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.replay.transcripts.fields import as_json, as_object, as_objects, as_text, first_of

_ROLES = {"assistant": "assistant", "model": "assistant", "system": "system", "developer": "system"}
# Beside the conventions' own names, instrumentations pass on their provider's.
_MEDIA = (
    *("blob", "uri", "file", "binary", "image-url", "audio-url", "video-url", "document-url"),
    *("image", "image_url", "input_image", "input_audio", "input_file", "document"),
)
_TEXT = ("text", "input_text", "output_text")
_RESULT = ("response", "result")
_SOURCE = ("uri", "url", "file_id", "mime_type", "media_type")


def lacks_content(messages: list[Json]) -> bool:
    """pydantic-ai can record the shape of the messages alone."""
    parts = [part for message in messages for part in as_objects(message.get("parts"))]
    texts = [part for part in parts if part.get("type") == "text"]
    return bool(texts) and not any("content" in part or "text" in part for part in texts)


def convert(message: Json) -> Json:
    role = _ROLES.get(as_text(message.get("role")) or "", "user")
    # pydantic-ai also records text that the model did not see.
    parts = (part for part in as_objects(message.get("parts")) if part.get("visible") is not False)
    return {"role": role, "content": [_block(part, role) for part in parts if not _is_event(part)]}


def _is_event(part: Json) -> bool:
    return part.get("type") == "text" and str(part.get("kind")).endswith("-delta")


def _block(part: Json, role: str) -> Json:
    kind, call_id = part.get("type"), as_text(part.get("id"))
    if kind in ("tool_call", "server_tool_call"):
        on_server = kind == "server_tool_call" or part.get("builtin")
        arguments = first_of(part, ("arguments", "server_tool_call"))
        return {
            "type": "server_tool_use" if on_server else "tool_use",
            "id": call_id,
            "name": as_text(part.get("name")) or "",
            "input": arguments if isinstance(arguments, dict) else {"arguments": arguments},
        }
    if kind == "tool_call_response" and role != "assistant":
        result = {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": as_output(first_of(part, _RESULT)),
        }
        return result | {"is_error": True} if part.get("is_error") else result
    if kind in ("reasoning", "thinking"):
        text = as_text(first_of(part, ("content", "thinking"))) or ""
        return {"type": "thinking", "thinking": text, "signature": as_text(part.get("signature")) or ""}
    if kind in ("compaction", "redacted_thinking"):
        return part
    return _content_block(part)


def _content_block(value: object) -> Json:
    part = as_object(value)
    if _is_media(part):
        return {"type": "image", "source": {"type": "url", "url": as_text(first_of(part, _SOURCE)) or ""}}
    if _is_text(part):
        return {"type": "text", "text": as_text(first_of(part, ("content", "text"))) or ""}
    if part.get("type") == "tool_reference":
        return part
    return {"type": "text", "text": as_json(value)}


def _is_text(part: Json) -> bool:
    return part.get("type") in _TEXT or part.keys() == {"text"}


def _is_media(part: Json) -> bool:
    """A tool's own data may have a `type` of "file" too, but names no medium or source."""
    if any("source" in as_object(part.get(kind)) for kind in ("image", "document", "video")):
        return True  # a Converse block
    marks = (*_SOURCE, "modality", "source", "image_url", "input_audio", "file_data")
    return part.get("type") in _MEDIA and any(mark in part for mark in marks) and "name" not in part


def as_output(value: object) -> str | list[Json]:
    """A tool's output as the content of its result."""
    items = value if isinstance(value, list) else [value]
    parts = as_objects(items)
    if any(_is_media(part) or part.get("type") == "tool_reference" for part in parts) or (
        parts and all(map(_is_text, parts))
    ):
        return [_content_block(item) for item in items]
    return as_json(value)
