"""The made-up task, as each API carries it. The model's replies are not used: its turns are written here."""

import json
import random
import re
import secrets
from typing import Any, Literal, NamedTuple

from otel_prune.providers.claude import is_claude

Api = Literal["chat", "responses", "messages"]
Json = dict[str, Any]

KEPT_TOOL = "read_rules"
# The size in bytes of the page that each step reads. A short one makes for a call with no fire.
_PAGES = (6000, 20, 6000, 6000, 20, 6000)
CALLS = len(_PAGES) + 1
# With any tokenizer, these protect the last long page and fire on the one before it.
SETTINGS: Json = {"protected_tokens": 900, "min_savings": 600, "keep_tools": (KEPT_TOOL,)}

_INSTRUCTIONS_BYTES = 24_000  # some models cache nothing under 4,096 tokens
# A fire leaves the kept tool's results alone, so their size is what shows that an entry of ours was read.
_RULES_BYTES = 1800
_REQUEST = "This is a connection test. At every turn, reply with the one word OK and call no tool."
_TOOLS = {
    KEPT_TOOL: "Read the rules for a page.",
    "read_page": "Read one page of the order book.",
    "mark_read": "Mark a page as read.",
}
_SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}
_MARKER = {"cache_control": {"type": "ephemeral"}}
# OpenAI's hosted models, and xAI's. From GPT-5.6, Chat Completions refuses tools with reasoning.
_ON_RESPONSES = re.compile(r"gpt-?\d|codex|grok|(?<![a-z\d])o\d(?![a-z\d])", re.IGNORECASE)
_PLACES = ("north", "south", "east", "west", "river", "hill", "market", "city")
_GOODS = ("tea", "rice", "salt", "wood", "paper", "glass", "oil", "bread")


def recommended_api(model: str) -> Api:
    """The one that the model's vendor recommends, or else the one that most servers have."""
    return "messages" if is_claude(model) else "responses" if _ON_RESPONSES.search(model) else "chat"


class _ToolUse(NamedTuple):
    id: str
    tool: str
    arguments: Json
    result: str


_Step = list[_ToolUse]


class MadeUpTask:
    """One run of the task. Its instructions open with a number of its own, so no two share a cache entry."""

    def __init__(self, api: Api, model: str) -> None:
        self._api, self._model = api, model
        self._instructions = f"Run {secrets.randbelow(10**12):012}. {_prose(_INSTRUCTIONS_BYTES, 'rules')}"
        self._steps = [_step(page, size) for page, size in enumerate(_PAGES)]

    def request(self, steps_done: int) -> Json:
        """The arguments of the SDK's `create`, but for the limit on the reply."""
        build = {"chat": self._chat, "responses": self._responses, "messages": self._messages}[self._api]
        return {"model": self._model, **build(self._steps[:steps_done])}

    def _chat(self, steps: list[_Step]) -> Json:
        messages: list[Json] = [
            {"role": "system", "content": self._instructions},
            {"role": "user", "content": _REQUEST},
        ]
        for uses in steps:
            calls = [{"id": use.id, "type": "function", "function": _function(use)} for use in uses]
            messages.append({"role": "assistant", "content": None, "tool_calls": calls})
            messages += [{"role": "tool", "tool_call_id": use.id, "content": use.result} for use in uses]
        if is_claude(self._model):  # behind a gateway too, it caches only where it is asked to
            for message in (messages[0], messages[-1]):
                message["content"] = [{"type": "text", "text": message["content"], **_MARKER}]
        tools = [{"type": "function", "function": tool} for tool in _definitions("parameters")]
        return {"messages": messages, "tools": tools}

    def _responses(self, steps: list[_Step]) -> Json:
        items: list[Json] = [{"role": "user", "content": _REQUEST}]
        for uses in steps:
            items += [{"type": "function_call", "call_id": use.id, **_function(use)} for use in uses]
            items += [
                {"type": "function_call_output", "call_id": use.id, "output": use.result} for use in uses
            ]
        tools = [{"type": "function", **tool} for tool in _definitions("parameters")]
        return {"instructions": self._instructions, "input": items, "tools": tools, "store": False}

    def _messages(self, steps: list[_Step]) -> Json:
        messages: list[Json] = [{"role": "user", "content": [{"type": "text", "text": _REQUEST}]}]
        for uses in steps:
            calls = [
                {"type": "tool_use", "id": use.id, "name": use.tool, "input": use.arguments} for use in uses
            ]
            results = [{"type": "tool_result", "tool_use_id": use.id, "content": use.result} for use in uses]
            messages.append({"role": "assistant", "content": calls})
            messages.append({"role": "user", "content": results})
        messages[-1]["content"][-1].update(_MARKER)
        system = [{"type": "text", "text": self._instructions, **_MARKER}]
        return {"system": system, "messages": messages, "tools": _definitions("input_schema")}


def _step(page: int, size: int) -> _Step:
    """The tool uses of one step.

    Servers may differ on whether `keep` counts a tiny result or a kept tool, so a step has one of each.
    """
    results = (_prose(_RULES_BYTES, f"rules {page}"), _prose(size, f"page {page}"), "done")
    return [
        # Mistral takes only ids of nine letters and digits.
        _ToolUse(f"call{page:03}{index:02}", tool, {"page": page}, result)
        for index, (tool, result) in enumerate(zip(_TOOLS, results, strict=True))
    ]


def _function(use: _ToolUse) -> Json:
    return {"name": use.tool, "arguments": json.dumps(use.arguments)}


def _definitions(schema_key: str) -> list[Json]:
    return [{"name": name, "description": text, schema_key: _SCHEMA} for name, text in _TOOLS.items()]


def _prose(size: int, seed: str) -> str:
    """Plain sentences of common words, which every tokenizer counts much alike."""
    pick, text = random.Random(seed).choice, ""
    while len(text) < size:
        text += (
            f"The {pick(_PLACES)} shop sent {pick(_GOODS)} and {pick(_GOODS)} to the {pick(_PLACES)} shop. "
        )
    return text[:size].strip()
