"""The `openai` SDK: Chat Completions and Responses."""

from otel_prune.calls.call import Report
from otel_prune.clients.dialect import Body, Dialect, LlmRequest, add_labels
from otel_prune.formats.content import fields
from otel_prune.formats.openai_chat import OPENAI_CHAT
from otel_prune.formats.openai_responses import OPENAI_RESPONSES
from otel_prune.providers.caches import outer_markers
from otel_prune.providers.names import model_names, standard_provider
from otel_prune.providers.refusals import failure_in
from otel_prune.providers.usage import read_usage, usage_in
from otel_prune.records.request import CallInfo


def _target(client: object, path: str, body: Body) -> LlmRequest:
    call = CallInfo(
        body.get("model"),
        standard_provider("openai", client),
        tools=body.get("tools"),
        context_management=body.get("context_management"),
        fallbacks=model_names(body.get("models"), body.get("fallbacks")),
        # A stored prompt may hold markers that we cannot see.
        markers=None if body.get("prompt") else outer_markers(body.get),
    )
    if path == "/chat/completions":
        return LlmRequest("messages", body.get("messages"), call._replace(form=OPENAI_CHAT), True)

    items = body.get("input")
    on_server = body.get("previous_response_id") or body.get("conversation")
    call = call._replace(
        form=OPENAI_RESPONSES,
        system=body.get("instructions"),
        unprunable="server_side_history" if on_server else None,
    )
    history = [{"role": "user", "content": items}] if isinstance(items, str) else items
    return LlmRequest("input", history, call)


def _read_event(event: object, report: Report) -> None:
    named = fields(event)
    report.failure = failure_in(named)
    add_labels(named.get("response") or named, report)
    if (usage := usage_in(named)) and (report.usage is None or read_usage(usage)):
        # Some compatible servers put running figures on every chunk; those end with the stream.
        report.usage, report.is_final = usage, not named.get("choices")


OPENAI = Dialect("openai", ("/chat/completions", "/responses"), _target, _read_event)
