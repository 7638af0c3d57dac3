"""Finding the provider's own figures in what LiteLLM returns. Where those are missing, LiteLLM estimates."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from otel_prune.calls.call import Report
from otel_prune.calls.pipeline import Host
from otel_prune.clients.anthropic import ANTHROPIC
from otel_prune.clients.body_readers import ServerSentEventReader
from otel_prune.clients.dialect import add_labels, is_preamble, report_in
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.clients.openai import OPENAI
from otel_prune.clients.streams import StreamReader
from otel_prune.formats.content import fields, parts
from otel_prune.integrations._litellm.request import CHAT, MESSAGES, ApiRequest

# These report no usage, and LiteLLM puts its own count in every response.
_COUNTED_BY_LITELLM = ("a2a", "langflow", "langgraph", "petals", "predibase", "replicate", "sagemaker")

_recent_messages: deque[str] = deque(maxlen=1024)


def was_served(request: ApiRequest, response: Any) -> bool:
    """False for a mock response, and for one from LiteLLM's own cache."""
    if request.given.get("mock_response") or request.given.get("mock_tool_calls"):
        return False
    log = getattr(response, "logging_obj", None) or request.given.get("litellm_logging_obj")
    return not (
        _hidden(response).get("cache_hit")
        or fields(getattr(log, "caching_details", None)).get("cache_hit")
        or getattr(response, "custom_llm_provider", None) == "cached_response"
        or (request.api is MESSAGES and _has_come_before(fields(response).get("id")))
    )


def _has_come_before(message_id: object) -> bool:
    """Outside the proxy, nothing else shows that a whole Messages response is from the cache."""
    import litellm

    if litellm.cache is None or not isinstance(message_id, str):
        return False
    if not (is_known := message_id in _recent_messages):
        _recent_messages.append(message_id)
    return is_known


def whole_report(request: ApiRequest, response: Any) -> Report:
    named = fields(response)
    if request.api is not CHAT:
        return report_in(named)
    if request.streams_no_usage or request.target.provider in _COUNTED_BY_LITELLM:
        return Report()  # the first is a stream that LiteLLM has put together again
    message = fields(fields(next(iter(parts(named.get("choices"))), None)).get("message"))
    edits = fields(message.get("provider_specific_fields")).get("context_management")
    add_labels(named, report := Report(_chat_usage(named.get("usage")), edits))
    return report


def _chat_usage(usage: object) -> dict[str, Any]:
    details = fields(fields(usage).get("prompt_tokens_details"))
    return {"cache_creation": details.get("cache_creation_token_details"), **fields(usage)}


def reader_for(request: ApiRequest, stream: Any, host: Host) -> StreamReader:
    if request.api is MESSAGES:
        return _MessagesReader(ANTHROPIC)
    return _ChatReader(stream, host) if request.api is CHAT else StreamReader(OPENAI.read_event, is_preamble)


class _ChatReader(StreamReader):
    """The usage that the caller gets may be an estimate. The stream keeps the chunks as they came."""

    def __init__(self, stream: Any, host: Host) -> None:
        super().__init__(self._read_chunk)
        self._chunks = stream.chunks
        self._anthropic = Report()
        if type(events := stream.completion_stream).__module__.startswith("litellm.llms.anthropic.chat"):
            Hook("litellm", "ModelResponseIterator.chunk_parser", self._listen, ("chunk",)).put_on(
                events, host
            )

    def _listen(self, parsing: Invocation, _: Host) -> None:
        """Read Anthropic's own event, since only that says what its server cleared."""
        ANTHROPIC.read_event({**parsing.given["chunk"]}, self._anthropic)

    def _read_chunk(self, chunk: Any, report: Report) -> None:
        add_labels(chunk, report)
        if self._anthropic.is_final or fields(chunk).get("usage"):
            self.finish()

    def finish(self) -> Sequence[Any]:
        self.report = report = self._anthropic if self._anthropic.usage else self.report
        usages = [_chat_usage(usage) for chunk in self._chunks if (usage := fields(chunk).get("usage"))]
        if not report.usage and (with_prompt := [usage for usage in usages if usage.get("prompt_tokens")]):
            report.usage = {**with_prompt[-1], "completion_tokens": usages[-1].get("completion_tokens")}
            report.model = _hidden(self._chunks[0]).get("provider_response_model") or report.model
        report.is_final = True
        return []


class _MessagesReader(ServerSentEventReader):
    """LiteLLM gives bytes, text or parsed events, by route."""

    def take(self, item: Any) -> Sequence[Any]:
        if isinstance(item, (bytes, str)):
            super().take(item.encode() if isinstance(item, str) else item)
        else:
            self.read(item)
        return [item]


def _hidden(response: object) -> Mapping[str, Any]:
    return fields(getattr(response, "_hidden_params", None) or fields(response).get("_hidden_params"))
