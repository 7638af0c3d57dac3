"""The tools that a request declares."""

import json
from collections.abc import Iterator

from otel_prune.formats.content import fields, identity, parts
from otel_prune.formats.form import name_of


def definitions_text(tools: object) -> str:
    """Tools' definitions as the model reads them, which is with their keys."""
    try:
        return json.dumps(tools, separators=(",", ":"), default=lambda tool: dict(fields(tool)))
    except (TypeError, ValueError, RecursionError):
        return str(identity(tools))


def declared_tools(tools: object) -> Iterator[tuple[str, object]]:
    """The name and the definition of each tool in a request.

    Each API nests a tool's name in its own way: at the top, one level down, or in a list of functions.
    """
    for tool in parts(tools):
        named = fields(tool)
        if lists := [held for held in named.values() if any(_name(inner) for inner in parts(held))]:
            yield from (declared for held in lists for declared in declared_tools(held))
        elif name := _name(named) or next(filter(None, map(_name, named.values())), ""):
            yield name, tool


def _name(definition: object) -> str:
    return name_of(fields(definition).get("name"))
