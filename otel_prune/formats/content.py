"""Reading message content of any shape. Nothing here changes, consumes or keeps what it is given."""

import marshal
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

# Bytes say nothing of an image's tokens, so each weighs as this much text until usage tells more.
MEDIA_SIZE = 2800
_FIELD_SIZE = 4
_MAX_KEY_DEPTH = 8

TEXT_TYPES = ("text", "input_text", "output_text")
_MEDIA_TYPES = (
    *("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"),
    *("audio", "input_audio", "video", "video_url", "input_video", "file", "input_file", "document"),
)
# A reply that holds one of these is larger than its output tokens, by an amount that its bytes may not show.
_SERVER_TOOL_OUTPUT = (
    *("server_tool_use", "server_tool_call", "mcp_tool_use", "mcp_call", "mcp_list_tools"),
    *("web_search_call", "file_search_call", "code_interpreter_call"),
)
_NOT_JUST_TEXT = frozenset({*_MEDIA_TYPES, *_SERVER_TOOL_OUTPUT, "redacted_thinking"})
_CLEARABLE_TYPES = (*TEXT_TYPES, *_MEDIA_TYPES, "search_result")
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_CALL_IDS = ("call_id", "tool_call_id", "tool_use_id")
_WEIGHTLESS = frozenset({*_CACHE_MARKERS, *_CALL_IDS, "signature", "encrypted_content"})
_NO_FIELDS: Mapping[str, Any] = {}


# The size in UTF-8 bytes of text, and whether there is media or anything else whose size hides its tokens.
Weight = tuple[int, bool]


def fields(value: Any) -> Mapping[str, Any]:
    """A dict's or an SDK object's fields; none for anything else."""
    if type(value) is dict:
        return value
    if value is None:
        return _NO_FIELDS
    kind: type = type(value)
    if _is_mapping(kind):
        return value  # type: ignore[no-any-return]
    own = getattr(value, "__dict__", None)
    if type(own) is dict:  # pydantic keeps unknown fields apart
        return own | extra if (extra := getattr(value, "__pydantic_extra__", None)) else own
    return _NO_FIELDS


@lru_cache(maxsize=256)
def _is_mapping(kind: type) -> bool:
    return issubclass(kind, Mapping)


def parts(value: object) -> list[Any] | tuple[Any, ...]:
    """A list's items. Other iterables count as empty: reading one could use it up."""
    return value if isinstance(value, (list, tuple)) else ()


def replaced(value: Any, name: str, new: object) -> Any:
    """A shallow copy of a dict or an SDK object with one field changed."""
    if isinstance(value, BaseModel):
        return value.model_copy(update={name: new})
    return {**fields(value), name: new}


def text_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))


def weigh(value: object) -> Weight:
    if isinstance(value, str):
        return text_size(value), False
    size, has_media, pending = 0, False, [value]
    visited: set[object] = set()
    for item in pending:  # which grows as we go, since recursion would limit the depth
        named: Mapping[str, Any]
        if type(item) is dict:
            named = item
        elif isinstance(item, (list, tuple)):
            if id(item) not in visited:  # ends cycles
                visited.add(id(item))
                pending += item
            continue
        elif not (named := fields(item)):
            size += text_size(item) if isinstance(item, str) else _FIELD_SIZE
            continue
        if type(kind := named.get("type")) is str and kind in _NOT_JUST_TEXT:
            if kind in _SERVER_TOOL_OUTPUT:
                has_media = True
            elif kind == "redacted_thinking":
                continue
            elif _is_media(kind, named):
                size, has_media = size + MEDIA_SIZE, True
                continue
        for name, part in named.items():
            if type(part) is str:
                if name not in _WEIGHTLESS:
                    size += (len(part) if part.isascii() else text_size(part)) + _FIELD_SIZE
            elif part is not None and name not in _WEIGHTLESS and (id(item), name) not in visited:
                visited.add((id(item), name))
                pending.append(part)
    return size, has_media


def _is_media(kind: object, block: Mapping[str, Any]) -> bool:
    if kind == "document":
        return fields(block.get("source")).get("type") not in ("text", "content")
    # A tool's arguments may have a "type" of their own; real media has no text beside it.
    return "text" not in block and "content" not in block


def identity(value: object, depth: int = _MAX_KEY_DEPTH) -> Hashable:
    """Equal for equal content, wherever its cache markers are. A string equals one text block."""
    if isinstance(value, str):
        return str.__str__(value)
    if value is None or depth == 0:
        return ""
    if type(value) in (int, float, bool, bytes):
        return value
    if isinstance(value, (list, tuple)):
        if len(value) == 1:
            return identity(value[0], depth - 1)
        return tuple([identity(item, depth - 1) for item in value])
    named = fields(value)
    if named.get("type") in TEXT_TYPES:
        return identity(named.get("text"), depth - 1)
    present = [name for name, item in named.items() if item is not None and name not in _CACHE_MARKERS]
    return tuple([identity(named[name], depth - 1) for name in sorted(present, key=str)])


def arguments_identity(arguments: object) -> Hashable:
    if type(arguments) is str:
        return arguments
    try:
        return marshal.dumps(arguments, 2)  # type: ignore[arg-type]  # version 2 ignores object identity
    except ValueError:
        return identity(arguments)


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    texts = (part if isinstance(part, str) else fields(part).get("text") for part in parts(content))
    return "\n".join(text for text in texts if isinstance(text, str))


def is_clearable(content: object) -> bool:
    """False for content with a block that means more than it shows, such as a tool reference."""
    if isinstance(content, str):
        return True
    blocks = parts(content)
    return bool(blocks) and all(
        isinstance(block, str) or fields(block).get("type") in _CLEARABLE_TYPES for block in blocks
    )


def _with_inner_blocks(content: object) -> Iterator[Mapping[str, Any]]:
    for block in map(fields, parts(content)):
        yield from map(fields, parts(block.get("content") or fields(block.get("source")).get("content")))
        yield block


def cleared_content(content: object, placeholder: str, text_type: str = "text") -> Any:
    """The placeholder in the content's own shape, with a text block for each cache marker that it had."""
    if isinstance(content, str):
        return placeholder
    marked = [
        markers
        for block in _with_inner_blocks(content)
        if (markers := {name: block[name] for name in _CACHE_MARKERS if block.get(name) is not None})
    ]
    return [
        {"type": text_type, "text": "[cleared]" if position else placeholder, **markers}
        for position, markers in enumerate(marked or [{}])
    ]
