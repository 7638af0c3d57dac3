"""Plain OpenAI Chat, Responses or Anthropic messages: an array, a request body, or one message a line."""

import json
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, islice

from otel_prune.formats.content import identity
from otel_prune.replay.conversation import Conversation, Json, Thread, run_name
from otel_prune.replay.problems import FileProblems
from otel_prune.replay.records import Record
from otel_prune.replay.transcripts.fields import as_object, as_text, as_usage

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
# What a saved response object has beside its message.
_NEVER_SENT = ("usage", "model", "stop_reason", "stop_sequence")
# What a request sends beside its messages.
_PREAMBLE = ("system", "instructions", "tools")


def is_message(value: object) -> bool:
    message = as_object(value)
    kind = as_text(message.get("type")) or ""
    if as_text(message.get("role")):
        return "content" in message or "tool_calls" in message
    return kind == "reasoning" or kind.endswith(("_call", "_call_output"))


def is_from_model(message: Json) -> bool:
    kind = as_text(message.get("type")) or ""
    return message.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def recognises(value: object) -> bool:
    return is_message(value) or any(map(is_message, _history(value)))


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[Conversation]:
    threads: list[Thread] = []
    # Each request that no later one has extended yet, by a digest of its messages: its thread and model.
    requests: dict[int, tuple[Thread, str | None]] = {}
    for request, messages in _runs(records):
        model, digests = as_text(request.get("model")), _running_digests(request)
        if known := next((n for n in range(len(digests) - 2, 0, -1) if digests[n] in requests), 0):
            thread, answering = requests.pop(digests[known])
            _read_messages(islice(enumerate(messages, 1), known, None), answering, thread, problems)
        else:
            threads.append(thread := Thread(run_name(len(threads) + 1)))
            if preamble := [request[key] for key in _PREAMBLE if request.get(key)]:
                thread.add({"role": "system", "content": json.dumps(preamble, ensure_ascii=False)})
            _read_messages(enumerate(messages, 1), model, thread, problems)
        if request:
            requests[digests[-1]] = thread, model
    for thread in threads:
        yield from thread.conversations()


def _running_digests(request: Json) -> list[int]:
    """One for no message, one for the first, one for the first two and so on."""
    identities = map(identity, _history(request))
    return list(accumulate(identities, lambda digest, message: hash((digest, message)), initial=0))


def _history(value: object) -> list[object]:
    request = as_object(value)
    history = request.get("messages", request.get("input", value))
    return history if isinstance(history, list) else []


def _runs(records: Iterable[Record]) -> Iterator[tuple[Json, Iterable[Record]]]:
    """Each array or request is a run; so is each stretch of lines that hold one message."""
    for is_whole, group in groupby(records, key=lambda record: bool(_history(record.value))):
        if not is_whole:
            yield {}, group
            continue
        for line, value in group:
            yield as_object(value), (Record(line, message) for message in _history(value))


def _read_messages(
    numbered: Iterable[tuple[int, Record]], model: str | None, thread: Thread, problems: FileProblems
) -> None:
    in_response = False
    for number, (line, message) in numbered:
        if fault := _fault(message):
            problems.damaged(line, f"entry {number} {fault}")
            continue
        from_model = is_from_model(message)
        usage = as_usage(message.get("usage"))
        # One response of the Responses API is several items in a row.
        if from_model and (usage or not in_response):
            thread.call(as_text(message.get("model")) or model, usage, None)
        in_response = from_model
        thread.add({key: value for key, value in message.items() if key not in _NEVER_SENT})


def _fault(value: object) -> str | None:
    message = as_object(value)
    if "role" not in message:
        return None if as_text(message.get("type")) else "is not a message"
    return None if message["role"] in _ROLES else f"has the unknown role {message['role']!r:.40}"
