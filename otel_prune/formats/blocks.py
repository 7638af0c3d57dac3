"""Content blocks that name their `type`, as those of OpenAI, Anthropic and LangChain do."""

from collections.abc import Mapping
from typing import Any

from otel_prune.formats.content import CACHE_MARKERS, TEXT_TYPES, fields, parts
from otel_prune.formats.weight import Nature

_MEDIA_TYPES = (
    *("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"),
    *("audio", "input_audio", "video", "video_url", "input_video", "file", "input_file", "document"),
)
# A reply that holds one of these is larger than its output tokens, by an amount that its bytes may not show.
_SERVER_TOOL_OUTPUT = (
    *("server_tool_use", "server_tool_call", "mcp_tool_use", "mcp_call", "mcp_list_tools"),
    *("web_search_call", "file_search_call", "code_interpreter_call"),
    *("tool_search_output", "program_output"),
)
_UNUSUAL_TYPES = frozenset({*_MEDIA_TYPES, *_SERVER_TOOL_OUTPUT, "redacted_thinking"})
_CLEARABLE_TYPES = (*TEXT_TYPES, *_MEDIA_TYPES, "search_result", "browser_state")
_LASTING_TYPES = ("browser_state",)  # a result keeps these when the rest of it is cleared
_CALL_IDS = ("call_id", "tool_call_id", "tool_use_id")
THINKING_FIELDS = ("thinking_blocks", "reasoning_details")  # where gateways carry Claude's thinking
NO_THINKING = "[thinking left out]"  # for a message that held nothing else
WEIGHTLESS = frozenset({*CACHE_MARKERS, *_CALL_IDS, "signature", "encrypted_content"})


def nature_by_type(block: Mapping[str, Any]) -> Nature:
    if "type" not in block or not isinstance(kind := block["type"], str) or kind not in _UNUSUAL_TYPES:
        return "text"
    if kind in _SERVER_TOOL_OUTPUT:
        return "opaque"
    if kind == "redacted_thinking":
        return "unread"
    return "media" if kind in _MEDIA_TYPES and _is_media(kind, block) else "text"


def _is_media(kind: object, block: Mapping[str, Any]) -> bool:
    if kind == "document":
        return fields(block.get("source")).get("type") not in ("text", "content")
    # A tool's arguments may have a "type" of their own; real media has no text beside it.
    return "text" not in block and "content" not in block


def has_signed_block(blocks: object) -> bool:
    for block in parts(blocks):
        if (named := fields(block)).get("signature") or named.get("type") == "redacted_thinking":
            return True
    return False


def without_signed_blocks(content: object) -> object:
    """A message's content without its thinking. Providers refuse an empty one."""
    if not has_signed_block(content):
        return content
    rest = [block for block in parts(content) if not has_signed_block([block])]
    return rest or [{"type": "text", "text": NO_THINKING}]


def is_clearable(content: object) -> bool:
    """False for content with a block that means more than it shows, such as a tool reference or a source."""
    if isinstance(content, str):
        return True
    blocks = parts(content)
    return bool(blocks) and all(
        isinstance(block, str) or (fields(block).get("type") in _CLEARABLE_TYPES and not is_citable(block))
        for block in blocks
    )


def is_citable(source: object) -> bool:
    """Whether replies may cite this document or search result.

    They cite it by its place among all those in the request, so to clear one would misdirect every later
    citation, the caller's new ones too. A request has citations on for all its sources or for none.
    """
    named = fields(source)
    setting = named.get("citations") or fields(named.get("extras")).get("citations")  # LangChain's place
    return bool(fields(setting).get("enabled"))


def with_inner_blocks(content: object) -> list[Mapping[str, Any]]:
    blocks: list[Mapping[str, Any]] = []
    for block in map(fields, parts(content)):
        inner = block.get("content") or ("source" in block and fields(block["source"]).get("content"))
        if isinstance(inner, (list, tuple)):
            blocks += map(fields, inner)
        blocks.append(block)
    return blocks


def lasting_blocks(content: object) -> list[Any]:
    return [block for block in parts(content) if fields(block).get("type") in _LASTING_TYPES]


def cleared_content(content: object, placeholder: str, text_type: str = "text") -> Any:
    """The placeholder in the content's own shape, with a text block for each cache marker that it had."""
    if isinstance(content, str):
        return placeholder
    marked = [
        markers
        for block in with_inner_blocks(content)
        if block.get("type") not in _LASTING_TYPES
        and (markers := {name: block[name] for name in CACHE_MARKERS if block.get(name) is not None})
    ]
    return [
        {"type": text_type, "text": "[cleared]" if position else placeholder, **markers}
        for position, markers in enumerate(marked or [{}])
    ] + lasting_blocks(content)
