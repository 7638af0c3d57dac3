"""Message forms, and telling which one a history is in."""

from collections.abc import Sequence
from operator import countOf
from typing import Any

from otel_prune.formats.anthropic import ANTHROPIC
from otel_prune.formats.content import fields, parts
from otel_prune.formats.converse import CONVERSE
from otel_prune.formats.form import INSTRUCTION_ROLES, Form
from otel_prune.formats.gemini import GEMINI
from otel_prune.formats.items import ITEMS
from otel_prune.formats.langchain import LANGCHAIN
from otel_prune.formats.openai_chat import OPENAI_CHAT
from otel_prune.formats.openai_responses import OPENAI_RESPONSES
from otel_prune.formats.pydantic_ai import PYDANTIC_AI

_FORMS = (ITEMS, OPENAI_CHAT, OPENAI_RESPONSES, ANTHROPIC, CONVERSE, GEMINI)
# A framework's form reads its objects, and not the dicts that they were saved as.
_FORMS_OF_OBJECTS = (PYDANTIC_AI, *_FORMS)
_PLAIN_ROLES = ("user", "assistant", *INSTRUCTION_ROLES)


def detect(messages: Sequence[Any]) -> Form | None:
    """The history's form, or None if it is not one that we know."""
    if messages and ITEMS.recognises(messages[-1]):
        return ITEMS
    if countOf(map(type, messages), dict) < len(messages) and _holds_langchains(messages):
        return LANGCHAIN  # whatever comes last, because its histories mix objects with dicts
    all_plain = True
    for message in reversed(messages):
        if (
            type(message) is dict
            and "type" not in message
            and len(message) == 2
            and type(message.get("content")) is str
        ):
            all_plain = all_plain and message.get("role") in _PLAIN_ROLES
            continue
        for form in _FORMS if isinstance(message, dict) else _FORMS_OF_OBJECTS:
            if form.recognises(message):
                return form
        all_plain = all_plain and _is_plain(message)
    return OPENAI_CHAT if all_plain else None


def _holds_langchains(messages: Sequence[Any]) -> bool:
    one_of_each = {type(message): message for message in messages}
    return any(LANGCHAIN.recognises(each) for each in one_of_each.values() if not isinstance(each, dict))


def _is_plain(message: Any) -> bool:
    """Whether this is a message without tool output, which all providers' forms spell alike."""
    named = fields(message)
    return (
        named.get("role") in _PLAIN_ROLES
        and ("content" in named or "tool_calls" in named)
        and all("type" in fields(block) for block in parts(named.get("content")))
    )
