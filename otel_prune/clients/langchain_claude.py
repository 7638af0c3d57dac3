"""Clearing on Anthropic's server through LangChain's `ChatAnthropic`."""

from collections.abc import Mapping, Sequence
from typing import Any

from otel_prune.calls.pipeline import Host
from otel_prune.clients.hooks import Hook
from otel_prune.clients.model_facts import markers_in
from otel_prune.core.plan import Changes, merged
from otel_prune.formats.content import fields, parts, replaced
from otel_prune.formats.langchain import LangChain
from otel_prune.formats.markers import CACHE_CONTROL, Marker
from otel_prune.providers import claude
from otel_prune.records.request import CallInfo

_NOTE = "otel_prune_marker"


class _MarkingCalls(LangChain):
    """A marker may be lost with a result that the server clears, so ours must stand on a call.

    LangChain drops one there. We note it on a copy of the message, for `marking_model` to put in place.
    """

    def markers(self, message: Any) -> Sequence[Marker]:
        noted = message.additional_kwargs.get(_NOTE)
        return [Marker(CACHE_CONTROL, noted)] if noted else super().markers(message)

    def marked(self, message: Any, marker: Marker) -> Any | None:
        if not fields(message).get("tool_calls") or self.calls(message)[-1].by_program:
            return super().marked(message, marker)
        return replaced(
            message, "additional_kwargs", {**message.additional_kwargs, _NOTE: dict(marker.value)}
        )


_MARKING_CALLS = _MarkingCalls()


def described(call: CallInfo, model: Any, settings: Mapping[str, Any], host: Host) -> CallInfo:
    """The call, with what is particular to a `ChatAnthropic`."""
    is_replaced = "context_management" in fields(settings["extra_body"])  # that would replace our edit
    call = call._replace(
        markers=markers_in(settings),
        can_clear_on_server=not is_replaced and claude.accepts_edit(settings["context_management"]),
    )
    may_clear = host.pipeline.config.signed_reasoning == "server"
    return call._replace(form=_MARKING_CALLS) if may_clear and _payload_hook({}).is_in(model, host) else call


def marking_model(model: Any, messages: Sequence[Any], host: Host) -> Any:
    """A view of the model that sends the markers which are noted on these messages, if there are any."""
    noted = [message for message in messages if _NOTE in message.additional_kwargs]
    if not noted:
        return None
    hook = _payload_hook({each.tool_calls[-1]["id"]: each.additional_kwargs[_NOTE] for each in noted})
    return hook.view_of(model, host)


def _payload_hook(markers: Mapping[str, Any]) -> Hook:
    """`markers` are by the id of the call that is to have them."""

    def marked(payload: Any) -> Any:
        unplaced = dict(markers)  # an id may be used twice
        for message in payload["messages"]:
            for slot, block in enumerate(map(fields, parts(message["content"]))):
                if block.get("type") == "tool_use" and block.get("id") in unplaced:
                    message["content"][slot] = {**block, CACHE_CONTROL: unplaced.pop(block["id"])}
        return payload

    path = "ChatAnthropic._get_request_payload"
    return Hook("langchain_anthropic", path, lambda invocation, host: invocation.then(marked, host))


def edit_settings(model: Any, settings: Mapping[str, Any], changes: Changes) -> dict[str, Any]:
    """The arguments that add our edit and its beta to a call."""
    headers = fields(settings.get("extra_headers"))
    # `betas` replaces the client's header, and a request's own header replaces `betas`.
    betas = [*(parts(settings["betas"]) or claude.betas_in(fields(model.default_headers))), *changes.betas]
    added = {name: merged(settings.get(name), value) for name, value in changes.additions.items()}
    added["betas"] = list(dict.fromkeys(betas))
    if claude.betas_in(headers):
        added["extra_headers"] = claude.with_betas(headers, {}, changes.betas)
    return added
