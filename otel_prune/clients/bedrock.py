"""boto3's `bedrock-runtime` client. Every operation goes through `_make_api_call`, outside its retries."""

from collections.abc import Callable, Mapping
from typing import Any

from otel_prune.calls.call import Report
from otel_prune.calls.ownership import claimant
from otel_prune.calls.pipeline import Host
from otel_prune.clients.body_readers import parsed
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.clients.model_call import Description, ModelCall
from otel_prune.clients.model_facts import is_a, with_claudes_rules
from otel_prune.clients.streams import StreamReader, Watcher, passing_for
from otel_prune.clients.wrappers import hooked_copy
from otel_prune.core.plan import Changes, merged
from otel_prune.formats.content import fields, parts
from otel_prune.formats.converse import CONVERSE
from otel_prune.providers import claude
from otel_prune.providers.caches import outer_markers
from otel_prune.providers.side_effects import runs_tools
from otel_prune.records.request import CallInfo

_SERVICE = "bedrock-runtime"
_MODEL_FIELDS = "additionalModelRequestFields"
_INVOKE_MODEL = (
    "otel_prune: not pruning a conversation that is sent with invoke_model, whose body is the model's own. "
    "Use converse, or attach an AnthropicBedrock client."
)


def recognises(client: object) -> bool:
    """True for any service, so that `attach` can say which one it takes."""
    return is_a(client, "BaseClient", "botocore")


def attach(client: Any, host: Host) -> Any:
    if (service := client.meta.service_model.service_name) != _SERVICE:
        raise TypeError(f"attach takes a boto3 client for {_SERVICE}, and this one is for {service}.")
    if is_a(client, "AioBaseClient", "aiobotocore"):
        raise TypeError("attach takes a boto3 client, not aiobotocore's. Use Pruner.session for that.")
    return hooked_copy(client, host, HOOK)


def _prune(invocation: Invocation, host: Host) -> Callable[[], Any] | None:
    if invocation.instance.meta.service_model.service_name != _SERVICE:
        return None
    operation, params = invocation.given["operation_name"], invocation.given["api_params"]
    if operation in ("Converse", "ConverseStream"):
        return ConverseCall(host, invocation).send
    is_conversation = operation.startswith("InvokeModel") and _messages_in(params.get("body"))
    return InvokeModelCall(host, invocation).send if is_conversation else None


HOOK = Hook("botocore.client", "BaseClient._make_api_call", _prune, ("operation_name", "api_params"))


class ConverseCall(ModelCall):
    def describe(self) -> Description:
        params = self.invocation.given["api_params"]
        model, model_fields = params.get("modelId"), fields(params.get(_MODEL_FIELDS))
        call = CallInfo(
            model,
            "aws.bedrock",
            system=params.get("system"),
            tools=fields(params.get("toolConfig")).get("tools"),
            form=CONVERSE,
            can_clear_on_server=claude.accepts_edit(model_fields.get("context_management")),
            context_management=model_fields.get("context_management"),
            base_url=self.invocation.instance.meta.endpoint_url,
            # A managed prompt may hold cache points that we cannot see.
            markers=None if ":prompt/" in str(model) else outer_markers({**model_fields, **params}.get),
        )
        call = call._replace(runs_tools=runs_tools(call.tools, model_fields.get))
        return Description(params.get("messages"), with_claudes_rules(call, model_fields.get))

    def edited(self, changes: Changes) -> Invocation:
        params = dict(self.invocation.given["api_params"])
        if changes.messages is not None:
            params["messages"] = changes.messages
        if changes.additions:
            model_fields = merged(params.get(_MODEL_FIELDS), dict(changes.additions))
            model_fields["anthropic_beta"] = _with(model_fields.get("anthropic_beta"), *changes.betas)
            paths = _with(params.get("additionalModelResponseFieldPaths"), "/context_management")
            params |= {_MODEL_FIELDS: model_fields, "additionalModelResponseFieldPaths": paths}
        return self.invocation.with_arguments(api_params=params)

    def without_retries(self, invocation: Invocation) -> Invocation:
        events = invocation.instance.meta.events
        events.register_first(f"needs-retry.{_SERVICE}", _decline_retry, unique_id=__name__)
        return invocation

    def watched(self, response: Any) -> Any:
        if events := response.get("stream"):
            self.stream = Watcher(self, StreamReader(self.read_event), iter(events), events)
            response["stream"] = passing_for(events, self.stream)
        return response

    def read_event(self, event: Any, report: Report) -> None:
        _add_to(report, event.get("messageStop") or event.get("metadata") or {})

    def report_of(self, response: Any) -> Report | None:
        return _add_to(Report(), response)


class InvokeModelCall(ConverseCall):
    """Reported, and sent as it is."""

    def describe(self) -> Description:
        self.host.pipeline.warnings.once("invoke_model", _INVOKE_MODEL)
        call = super().describe().info._replace(unprunable="unsupported_request")
        return Description(_messages_in(self.invocation.given["api_params"]["body"]), call)

    def report_of(self, response: Any) -> None:
        return None


def _add_to(report: Report, part: Mapping[str, Any]) -> Report:
    """The report, with what a whole response or the end of a stream says."""
    if "stopReason" in part:
        report.stop_reason = part["stopReason"]
        report.context_management = fields(part.get("additionalModelResponseFields")).get(
            "context_management"
        )
    if "usage" in part:
        report.usage, report.is_final = part["usage"], True
        report.model = fields(fields(part.get("trace")).get("promptRouter")).get("invokedModelId")
        report.service_tier = fields(part.get("serviceTier")).get("type")
    return report


def _decline_retry(**_: object) -> bool | None:
    """Stop botocore from retrying a resend. It follows the first handler that has an answer."""
    return False if (call := claimant()) and call.retries_are_spent else None


def _with(listed: object, *ours: str) -> list[str]:
    return list(dict.fromkeys([*parts(listed), *ours]))


def _messages_in(body: Any) -> object:
    try:
        if hasattr(file := body, "seek"):  # botocore too rewinds a file
            start, body = file.tell(), file.read()
            file.seek(start)
        return parsed(body).get("messages")
    except (TypeError, ValueError, OSError):
        return None
