"""What in a request makes it unsafe to send twice."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from otel_prune.formats.content import fields, parts

# The types of the tools that the caller runs. Any other is taken for one that the provider runs.
_CALLERS_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer|bash|text_editor|memory"
)
# Bedrock and Gemini name a hosted tool by a field of its own, which may stand beside one of these.
_DECLARATIONS = ("toolSpec", "cachePoint", "function_declarations", "functionDeclarations")
_HOSTED_TOOL_FIELDS = ("mcp_servers", "web_search_options", "search_parameters", "plugins", "prompt")


def runs_tools(tools: object, get: Callable[[str], Any] = lambda name: None) -> bool:
    """Whether the provider may run a tool for a request. `get` gives a field of its body, or None."""
    for tool in map(fields, parts(tools)):
        if kind := tool.get("type"):
            if not _CALLERS_TOOL.match(str(kind)):
                return True
        elif "name" not in tool and any(tool[key] is not None for key in tool if key not in _DECLARATIONS):
            return True
    return any(get(name) is not None for name in _HOSTED_TOOL_FIELDS)


def idempotency_key(*headers: object) -> str | None:
    """The caller's key among these sets of headers, if it gave one."""
    for given in headers:
        for name, value in given.items() if isinstance(given, Mapping) else ():
            if "idempotency" in str(name).lower() and isinstance(value, str) and value:
                return value
    return None
