"""Messages in a provider's own form: an array, one message a line, or a log of requests.

The forms are OpenAI Chat and Responses, Anthropic, Bedrock Converse and Gemini.
"""

from collections.abc import Iterable, Iterator

from otel_prune.formats import detect
from otel_prune.providers.usage import usage_in
from otel_prune.tools.replay.conversation import Json, RecordedCall, RecordedConversation
from otel_prune.tools.replay.problems import PYTHON_TEXT, FileProblems, TranscriptError, is_python_text
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts import growth, request_log
from otel_prune.tools.replay.transcripts.arrays import Array, arrays_in, entries_of
from otel_prune.tools.replay.transcripts.fields import as_object, as_objects, as_text, as_usage, first_of
from otel_prune.tools.replay.transcripts.runs import LoggedHistory, Runs, holds_only_newest

ROLES = ("system", "developer", "user", "assistant", "model", "tool", "function")
# What a saved response has beside its message.
_NEVER_SENT = ("usage", "metadata", "model", "stop_reason", "stop_sequence", "context_management")
UNKNOWN_MESSAGES = "its messages are in a form that replay does not read"
_UNREAD_RESPONSE = (
    "a logged response is not the provider's JSON, so tokens are estimated and a run's last call is "
    'missing; save the whole response, an SDK\'s object after .model_dump(mode="json")'
)


def is_message(value: object) -> bool:
    message = as_object(value)
    kind = as_text(message.get("type")) or ""
    if as_text(message.get("role")):
        return "content" in message or "tool_calls" in message or _has_gemini_parts(message)
    return kind == "reasoning" or kind.endswith(("_call", "_call_output"))


def is_from_model(message: Json) -> bool:
    kind = as_text(message.get("type")) or ""
    role = str(message.get("role")).lower()
    return role in ("assistant", "model") or kind == "reasoning" or kind.endswith("_call")


def recognises(value: object) -> bool:
    return is_message(value) or request_log.is_exchange(value) or any(map(is_message, entries_of(value)))


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    runs = Runs(problems)
    for array in arrays_in(request_log.requests_in(records, problems)):
        history = _history(array, problems)
        if not history.messages:
            continue
        if history.answer and holds_only_newest(history.messages):
            problems.left_out(array.line, "the server kept the history, so there is nothing to prune")
            continue
        if detect(history.messages) is None:
            raise TranscriptError(UNKNOWN_MESSAGES, array.line)
        if request_log.has_unread_response(array.holder):
            problems.warn(array.line, _UNREAD_RESPONSE)
        runs.add(history, may_be_retry=bool(array.holder))
    conversations = list(runs.conversations())
    growth.check_text(growth.growth_of(conversations))
    return iter(conversations)


def _has_gemini_parts(message: Json) -> bool:
    """Others who speak of `parts` give each a `type`."""
    parts = as_objects(message.get("parts"))
    return bool(parts) and not any("type" in part for part in parts)


def calls_in(messages: list[Json]) -> list[RecordedCall]:
    """A call for each reply, with the usage that was saved in it."""
    calls, in_response = [], False
    for index, message in enumerate(messages):
        from_model = is_from_model(message)
        usage = as_usage(usage_in(message) or usage_in(message.get("metadata")))
        # One response is several items in a row in the Responses API, and when Gemini streams it.
        if from_model and (usage or not in_response):
            call = RecordedCall(index, as_text(message.get("model")), usage)
            call.response_id = as_text(first_of(message, ("id", "tracking_id"))) if usage else None
            call.applied_edits = message.get("context_management")
            calls.append(call)
        in_response = from_model
    return calls


def as_sent(message: Json) -> Json:
    """A saved message without what a response has beside it, and spelled as providers take it."""
    sent = {key: value for key, value in message.items() if key not in _NEVER_SENT}
    if isinstance(role := sent.get("role"), str):
        sent["role"] = role.lower()
    if sent.get("tool_calls") and not sent.get("content"):  # none, "" and [] say the same
        sent["content"] = None
    return sent


def _history(array: Array, problems: FileProblems) -> LoggedHistory:
    request, saved = array.holder, array.messages(fault_in, problems)
    history = LoggedHistory(
        array.line,
        list(map(as_sent, saved)),
        answer=request_log.answer_to(request, len(saved)),
        model=request_log.model_of(request),
        setup=request_log.setup_of(request),
        reply=request_log.reply_to(request),
    )
    if not history.answer:
        history.calls = calls_in(saved)
        for call in history.calls:
            call.context_management = request_log.context_management_of(request)
    return history


def fault_in(value: object) -> str | None:
    """What keeps this from being read as a provider's message, if anything does."""
    message = as_object(value)
    if (role := message.get("role")) is None:
        return None if as_text(message.get("type")) or _has_gemini_parts(message) else "is not a message"
    if str(role).lower() not in ROLES:
        return f"has the unknown role {role!r:.40}"
    blocks = message.get("content") or message.get("parts")
    if isinstance(blocks, list) and is_from_model(message) and any(map(is_python_text, blocks)):
        return f"has lost its tool calls and thinking: it holds {PYTHON_TEXT}"
    if any(isinstance(call.get("function"), str) for call in as_objects(message.get("tool_calls"))):
        return "has tool calls in a form that replay does not read, such as Inspect's"
    return None
