"""The `google-genai` SDK.

Chats, automatic function calling and continuations send each request through one of two private methods.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from otel_prune.base.locks import LazyProperty
from otel_prune.base.reports import Reason
from otel_prune.calls.call import Report
from otel_prune.calls.pipeline import Host
from otel_prune.clients.body_readers import parsed
from otel_prune.clients.contexts import keep_names
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.clients.model_call import Description, ModelCall
from otel_prune.clients.model_facts import is_a
from otel_prune.clients.wrappers import hooked_copy
from otel_prune.core.plan import Changes
from otel_prune.formats.content import fields, parts, replaced
from otel_prune.formats.gemini import GEMINI
from otel_prune.formats.json_output import as_text
from otel_prune.providers.side_effects import idempotency_key, runs_tools
from otel_prune.records.request import CallInfo

MODELS, INTERACTIONS = "google.genai.models", "google.genai._gaos.google_genai"


def recognises(client: object) -> bool:
    return is_a(client, "Client", "google.genai") or is_a(client, "AsyncClient", "google.genai")


def attach(client: Any, host: Host) -> Any:
    original = vars(client).get("_prune_original", client)
    kind: type = type(original)
    attached: Any = object.__new__(_attached_class(kind))
    # The two share their connections, which the SDK closes when the original is collected.
    vars(attached).update(vars(original), _prune_original=original, _prune_host=host)
    is_async = is_a(client, "AsyncClient")
    attached.models = hooked_copy(client.models, host, *MODEL_HOOKS[is_async], _STREAM_HOOK)
    if not is_async:
        attached.aio = attach(client.aio, host)
    return attached


@lru_cache(maxsize=16)
def _attached_class(plain: type) -> type:
    return type(plain.__name__, (_AttachedClient, plain), {})


class _AttachedClient:
    models: Any = None  # these two hide the SDK's properties
    aio: Any = None
    _prune_original: Any
    _prune_host: Host

    @property
    def chats(self) -> Any:
        return hooked_copy(super().chats, self._prune_host, _CHATS_HOOK)  # type: ignore[misc]

    @LazyProperty
    def interactions(self) -> Any:
        """Made on first use, as the SDK's is, because that is slow."""
        hook = INTERACTION_HOOKS[is_a(self, "AsyncClient")]
        return hooked_copy(self._prune_original.interactions, self._prune_host, hook)

    def __del__(self) -> None:
        """Leaves the connections open for the original."""


def describe_request(model: object, config: object) -> CallInfo:
    """What a `generate_content` call's model and config say about it."""
    given = fields(config)
    call = CallInfo(
        _model_name(model),
        system=given.get("system_instruction"),
        # The SDK's objects are mostly unset fields, which are not sent.
        tools=[as_text([tool for tool in parts(given.get("tools")) if not callable(tool)])],
        form=GEMINI,
        runs_tools=runs_tools([tool for tool in parts(given.get("tools")) if not callable(tool)]),
        idempotency_key=idempotency_key(fields(given.get("http_options")).get("headers")),
    )
    if given.get("cached_content"):
        return call._replace(unprunable="server_side_history")
    if "contents" in fields(fields(given.get("http_options")).get("extra_body")):  # it replaces ours
        return call._replace(unprunable="unsupported_request")
    return call


def at_server(call: CallInfo, models: Any) -> CallInfo:
    """The call, with the provider, the address and the headers of a client's `models`."""
    provider = "gcp.vertex_ai" if models._api_client.vertexai else "gcp.gemini"
    options = models._api_client._http_options
    key = call.idempotency_key or idempotency_key(options.headers)
    return call._replace(provider=provider, base_url=options.base_url, idempotency_key=key)


def with_one_attempt(config: Any) -> Any:
    """A request's config with the SDK's retries turned off."""
    from google.genai.types import HttpOptions, HttpRetryOptions

    options = fields(config).get("http_options") or HttpOptions()
    return replaced(
        config or {}, "http_options", replaced(options, "retry_options", HttpRetryOptions(attempts=1))
    )


def _model_name(model: object) -> str | None:
    return model.rpartition("models/")[2] if isinstance(model, str) else None


class GeminiCall(ModelCall):
    def describe(self) -> Description:
        given = self.invocation.given
        call, contents = describe_request(given["model"], given.get("config")), given["contents"]
        history = contents if isinstance(contents, (list, tuple)) else [contents]
        return Description(history, at_server(call, self.invocation.instance))

    def edited(self, changes: Changes) -> Invocation:
        return self.invocation.with_arguments(contents=changes.messages)

    def without_retries(self, invocation: Invocation) -> Invocation:
        return invocation.with_arguments(config=with_one_attempt(invocation.given.get("config")))

    def report_of(self, response: Any) -> Report | None:
        if body := fields(response.sdk_http_response).get("body"):  # `should_return_http_response`
            return Report(whole := parsed(body), model=whole.get("modelVersion"))
        return Report(response.usage_metadata, model=response.model_version)

    def read_event(self, event: Any, report: Report) -> None:
        if fields(event.usage_metadata).get("prompt_token_count"):  # each chunk may hold the figures so far
            report.usage, report.model = event.usage_metadata, event.model_version
            report.is_final = bool(event.candidates) and all(each.finish_reason for each in event.candidates)


class InteractionCall(GeminiCall):
    """Reported, and sent as it is."""

    def describe(self) -> Description:
        arguments = self.invocation.given
        given = {**fields(fields(arguments.get("request")).get("body")), **arguments}
        is_on_server = given.get("previous_interaction_id")
        reason: Reason = "server_side_history" if is_on_server else "unsupported_request"
        call = CallInfo(_model_name(given.get("model")), unprunable=reason)
        return Description(given.get("input"), at_server(call, self.invocation.instance))

    def report_of(self, response: Any) -> None:
        return None


def _hook_chat(invocation: Invocation, host: Host) -> Callable[[], Any]:
    return invocation.then(lambda chat: hooked_copy(chat, host, _CHAT_STREAM_HOOK), host)


def _hook(module: str, path: str, kind: type[GeminiCall], way: str) -> Hook:
    """`way` names the method of the call that is to make it."""
    return Hook(module, path, lambda made, host: getattr(kind(host, made), way), ("model", "contents"))


# Each by whether the client is async.
MODEL_HOOKS = {
    False: (
        _hook(MODELS, "Models._generate_content", GeminiCall, "send"),
        _hook(MODELS, "Models._generate_content_stream", GeminiCall, "events"),
    ),
    True: (
        _hook(MODELS, "AsyncModels._generate_content", GeminiCall, "asend"),
        _hook(MODELS, "AsyncModels._generate_content_stream", GeminiCall, "aopen"),
    ),
}
INTERACTION_HOOKS = {
    False: _hook(INTERACTIONS, "GeminiNextGenInteractions.create", InteractionCall, "send"),
    True: _hook(INTERACTIONS, "AsyncGeminiNextGenInteractions.create", InteractionCall, "asend"),
}
_STREAM_HOOK = Hook(MODELS, "generate_content_stream", keep_names)
_CHATS_HOOK = Hook("google.genai.chats", "create", _hook_chat)
_CHAT_STREAM_HOOK = Hook("google.genai.chats", "send_message_stream", keep_names)
