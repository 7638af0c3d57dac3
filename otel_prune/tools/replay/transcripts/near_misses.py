"""Says why a file is in no form that replay reads, where that can be told."""

import json
import re
import shlex
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from otel_prune.tools.replay.problems import PYTHON_TEXT, UnknownFormError, is_python_text
from otel_prune.tools.replay.records import Record, unquoted
from otel_prune.tools.replay.transcripts import message_array, request_log
from otel_prune.tools.replay.transcripts.arrays import entries_of
from otel_prune.tools.replay.transcripts.fields import as_object, as_objects, first_of

_RECORDS_TO_SEARCH = 5
_VALUES_TO_SEARCH = 200
_USAGE_FIELD = re.compile(r'(usage|(input|prompt)_?token)\w{0,30}":', re.IGNORECASE)
_FORMS = (
    "a provider's, pydantic-ai's or LangChain's messages, a Strands or ADK session, "
    "an OTLP, Jaeger or Langfuse trace, or a Claude Code, Codex, ATIF or mini-swe-agent transcript"
)


def refuse_summary(record: Record) -> None:
    """Raises `UnknownFormError` for traces that lack their spans, and may pass for a request log."""
    value = as_object(record.value)
    first = next(iter(as_objects(first_of(value, ("data", "traces")))), value)
    if "spanSets" in first or "rootServiceName" in first:
        raise UnknownFormError("these are Tempo's search results; export each trace by its id", record.line)
    if ("bookmarked" in first or "htmlPath" in first) and not as_objects(first.get("observations")):
        cause = "these are Langfuse's traces without their calls; export the observations, or one whole trace"
        raise UnknownFormError(cause, record.line)


def refusal(records: Sequence[Record], form_of: Callable[[object], object]) -> UnknownFormError:
    """A run that lies deeper is named and not read, as it may be one of several, or a prompt's example."""
    for line, record in records[:_RECORDS_TO_SEARCH]:
        values = list(islice(_values_in(record, form_of), _VALUES_TO_SEARCH))
        found = {path: value for path, value in values if form_of(value)}
        if found:
            path = max(found, key=lambda path: len(entries_of(found[path])))
            if form_of(found[path]) is message_array and _would_lose_usage(found[path], records):
                break
            # The records may be in an array, and some may lack the field.
            command = (
                f"jq -c {shlex.quote(f'[.] | flatten | .[].{path} // empty')} FILE | otel-prune replay -"
            )
            cause = f"not in a form that replay reads, but what is under .{path} is; try `{command}`"
            return UnknownFormError(cause, line)
        if any(is_python_text(value) for _, value in values):
            return UnknownFormError(f"not in a form that replay reads: it holds {PYTHON_TEXT}", line)
    return UnknownFormError(f"not in a form that replay reads: {_FORMS}", records[0].line)


def _would_lose_usage(run: object, records: Sequence[Record]) -> bool:
    """Whether the file counts tokens apart from these messages.

    Taken out alone they would give an estimate in place of the true figures. A log that keeps usage
    apart may keep long texts apart too, as Inspect does.
    """
    messages = as_objects(entries_of(run) or [run])
    if request_log.is_exchange(run) or any(call.usage for call in message_array.calls_in(messages)):
        return False
    return any(_USAGE_FIELD.search(json.dumps(record.value)) for record in records)


def _values_in(record: object, form_of: Callable[[object], object]) -> Iterator[tuple[str, object]]:
    """The outermost first, each with its path as jq writes it. An array's first item stands for all."""
    queue = deque([("", record)])
    while queue:
        path, value = queue.popleft()
        yield path.removeprefix("."), unquoted(value)
        # What lies inside a run, or inside a message of another form, is only a part of it.
        if form_of(value) or "content" in as_object(value):
            continue
        if isinstance(value, list):
            queue.extend((f"{path}[]", item) for item in value[:1])
        elif isinstance(value, dict):
            for key, item in islice(value.items(), _VALUES_TO_SEARCH):
                name = key if key.isascii() and key.isidentifier() else json.dumps(key)
                queue.append((f"{path}.{name}", item))
