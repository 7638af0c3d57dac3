"""Gemini contents: the SDK's objects, its snake_case dicts, and the REST API's camelCase ones."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from otel_prune.formats.content import arguments_identity, fields, identity, parts, replaced
from otel_prune.formats.form import Edits, Form, Result, ToolUse, name_of
from otel_prune.formats.json_output import as_text
from otel_prune.formats.weight import Nature, Weight

_CALL = ("function_call", "functionCall")
_RESPONSE = ("function_response", "functionResponse")
_SIGNATURE = ("thought_signature", "thoughtSignature")
_UNFINISHED = ("will_continue", "willContinue")
_MEDIA = ("inline_data", "inlineData", "file_data", "fileData")
_SERVER_TOOLS = ("tool_call", "toolCall", "tool_response", "toolResponse")
_KINDS = frozenset({*_CALL, *_RESPONSE, *_MEDIA})
# Gemini has no error flag. Tools say how they ended under `error`, or under one of these.
_FLAGS = ("status", "success", "ok", "isError", "is_error")
_LONGEST_FLAG = 20
_REJECTED = "This tool call is rejected."  # ADK's error for a call that a person did not confirm


def _get(named: Mapping[str, Any], spellings: tuple[str, str]) -> Any:
    return named.get(spellings[0]) or named.get(spellings[1])


def _parts(message: Any) -> Sequence[Any]:
    """In place of a content, the SDK takes a part, a string, or a list of those."""
    held = fields(message).get("parts", message)
    return held if isinstance(held, (list, tuple)) else () if held is None else [held]


def _with_parts(message: Any, new: list[Any]) -> Any:
    if "parts" in fields(message):
        return replaced(message, "parts", new)
    return new if isinstance(message, (list, tuple)) else new[0]


def _of_kind(message: Any, kind: tuple[str, str]) -> list[tuple[int, Mapping[str, Any]]]:
    found = (_get(fields(part), kind) for part in _parts(message))
    return [(slot, fields(held)) for slot, held in enumerate(found) if held]


def _identity(part: Any) -> Hashable:
    named = fields(part)
    if result := fields(_get(named, _RESPONSE)):
        values = tuple(fields(result.get("response")).values())
        # A string caches its hash, so the usual response is not read again.
        output = values if all(type(value) is str for value in values) else arguments_identity(values)
        is_unfinished = bool(_get(result, _UNFINISHED))
        return result.get("id"), result.get("name"), output, identity(result.get("parts")), is_unfinished
    if call := fields(_get(named, _CALL)):
        return call.get("id"), call.get("name"), arguments_identity(call.get("args"))
    return identity(named.get("text") or part)


def _flags(response: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: flag
        for name in _FLAGS
        if isinstance(flag := response.get(name), (str, int)) and len(str(flag)) <= _LONGEST_FLAG
    }


def _output(result: Mapping[str, Any]) -> object:
    """What clearing takes from a result, as the model reads it."""
    response = fields(result.get("response"))
    flags = _flags(response)
    output = {name: value for name, value in response.items() if name not in flags}
    match list(output.values()):
        case [str(text)]:
            pass
        case _:
            text = as_text(output)
    return [{"text": text}, *media] if (media := parts(result.get("parts"))) else text


def _is_rejection(result: Mapping[str, Any]) -> bool:
    error = fields(result.get("response")).get("error")
    return isinstance(error, str) and error == _REJECTED


def _cleared(result: Any, placeholder: str) -> Any:
    response = fields(fields(result).get("response"))
    name = "error" if response.get("error") else "output"
    result = replaced(result, "response", {**_flags(response), name: placeholder})
    if not fields(result).get("parts"):
        return result
    if isinstance(result, dict):
        return {name: value for name, value in result.items() if name != "parts"}
    return replaced(result, "parts", None)


def _as_read(part: Any) -> object:
    result = fields(_get(fields(part), _RESPONSE))
    return [result.get("name"), _output(result)] if result else part


class Gemini(Form):
    """Results pair with calls by the tool's name and their order, since either may lack an id."""

    weightless = frozenset({*_SIGNATURE, "part_metadata", "partMetadata"})

    def recognises(self, message: Any) -> bool:
        named = fields(message)
        if "parts" not in named:  # a bare part
            return "role" not in named and "type" not in named and not _KINDS.isdisjoint(named)
        # Other forms have parts too, which name their type or kind.
        return any(
            isinstance(part, str)
            or (
                ("text" in (held := fields(part)) or not _KINDS.isdisjoint(held))
                and "type" not in held
                and "kind" not in held
            )
            for part in _parts(message)
        )

    def identities(self, messages: Sequence[Any]) -> Iterator[Hashable]:
        for message in messages:
            yield "assistant" if self.is_from_model(message) else "user", *map(_identity, _parts(message))

    def calls(self, message: Any) -> Sequence[ToolUse]:
        return [
            ToolUse(call.get("name"), name_of(call.get("name")), call.get("args"))
            for _, call in _of_kind(message, _CALL)
        ]

    def results(self, message: Any) -> Sequence[Result]:
        return [
            Result(
                slot,
                result.get("name"),
                _output(result),
                not _get(result, _UNFINISHED),
                from_person=_is_rejection(result),
            )
            for slot, result in _of_kind(message, _RESPONSE)
        ]

    def clear(self, outgoing: list[Any], edits: Edits) -> None:
        for index, slot, placeholder in edits:
            edited = list(_parts(outgoing[index]))
            part = fields(edited[slot])
            name = next(name for name in _RESPONSE if part.get(name))
            edited[slot] = replaced(edited[slot], name, _cleared(part[name], placeholder))
            outgoing[index] = _with_parts(outgoing[index], edited)

    @staticmethod
    def nature(block: Mapping[str, Any]) -> Nature:
        if any(fields(block.get(name)) for name in _MEDIA):
            return "media"
        return "opaque" if any(fields(block.get(name)) for name in _SERVER_TOOLS) else "text"

    def weigh(self, value: Any) -> Weight:
        return super().weigh([*map(_as_read, _parts(value))])

    def is_from_model(self, message: Any) -> bool:
        named = fields(message)
        return named.get("role") in ("model", "assistant") or bool(_get(named, _CALL))

    def is_signed(self, message: Any) -> bool:
        # This is how ADK carries Claude's thinking. Gemini signs its answer or its call instead.
        return any(part.get("thought") and _get(part, _SIGNATURE) for part in map(fields, _parts(message)))


GEMINI = Gemini()
