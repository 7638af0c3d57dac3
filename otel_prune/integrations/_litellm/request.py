"""What the arguments of a LiteLLM call say about it."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_prune.base.locks import LazyProperty
from otel_prune.clients.hooks import Invocation, is_hooked
from otel_prune.clients.model_facts import with_settings
from otel_prune.formats.anthropic import ANTHROPIC
from otel_prune.formats.content import fields
from otel_prune.formats.form import Form
from otel_prune.formats.openai_responses import OPENAI_RESPONSES
from otel_prune.integrations._litellm.forms import LITELLM_CHAT, private_to
from otel_prune.providers import claude
from otel_prune.providers.names import model_names, standard_provider
from otel_prune.records.request import CallInfo


class Api(NamedTuple):
    form: Form
    positional: tuple[str, ...]  # its first parameters
    history: str
    system: str | None


CHAT = Api(LITELLM_CHAT, ("model", "messages"), "messages", None)
RESPONSES = Api(OPENAI_RESPONSES, ("input", "model"), "input", "instructions")
MESSAGES = Api(ANTHROPIC, ("max_tokens", "messages", "model"), "messages", "system")
APIS = {"chat_completions": CHAT, "responses": RESPONSES, "messages": MESSAGES}  # by LiteLLM's names

_ALWAYS_STREAM_USAGE = ("anthropic", "bedrock", "gemini", "vertex_ai", "vertex_ai_beta")
# Between a provider and a model, these choose one of the provider's APIs.
_API_PREFIXES = ("converse", "converse_like", "invoke", "responses", "chat_completions")
# With one of these a synchronous function returns a coroutine. Only LiteLLM's own code sets them.
_ASYNC_FLAGS = ("acompletion", "aresponses", "is_async")
_CALLER_FIELDS = ("user_api_key_hash", "user_api_key_user_id", "user_api_key_team_id")


class Destination(NamedTuple):
    provider: str | None  # as LiteLLM spells it
    model: str


class ApiRequest:
    def __init__(self, api: Api, invocation: Invocation) -> None:
        self.api, self.invocation, self.given = api, invocation, invocation.given

    @property
    def is_passed_on(self) -> bool:
        """Whether LiteLLM makes further calls of this one, one for each model that it tries."""
        from litellm.litellm_core_utils import fallback_utils

        if any(self.given.get(flag) for flag in _ASYNC_FLAGS):
            return True
        if self.api is not CHAT:
            return False
        # Newer versions also have fallbacks for the whole process.
        uses_fallbacks = getattr(fallback_utils, "uses_fallbacks", lambda given: given.get("fallbacks"))
        return bool(uses_fallbacks(self.given) or self.given.get("model_list"))

    @property
    def goes_through_attached_client(self) -> bool:
        uses_sdk = self.api is CHAT and self.target.provider in ("openai", "azure")
        return uses_sdk and is_hooked(getattr(self.given.get("client"), "request", None))

    @property
    def history(self) -> object:
        history = self.given.get(self.api.history)
        return [{"role": "user", "content": history}] if isinstance(history, str) else history

    @LazyProperty
    def target(self) -> Destination:
        import litellm

        name = self.given.get("model")
        if not isinstance(name, str):
            return Destination(None, "")
        target = _split(litellm.model_alias_map.get(name, name), self.given.get("custom_llm_provider"))
        if target.provider:
            return target
        try:
            model, provider, *_ = litellm.get_llm_provider(target.model, api_base=self._given_url)
        except litellm.BadRequestError:  # LiteLLM will tell the caller
            return target
        return Destination(provider, model)

    @property
    def base_url(self) -> str | None:
        import litellm

        variables = (f"{self.target.provider}_{name}".upper() for name in ("BASE_URL", "API_BASE"))
        url = self._given_url or litellm.api_base or next(filter(None, map(os.getenv, variables)), None)
        return str(url) if url else None

    @property
    def caller(self) -> str | None:
        """Whose key it came with, on the proxy."""
        # The proxy fills in one kind of metadata, by route. A caller may send the other, so both count.
        values = [metadata.get(name) for metadata in self._all_metadata for name in _CALLER_FIELDS]
        return repr(values) if any(values) else None

    def repeats(self, other: "ApiRequest") -> bool:
        """Whether a Router is sending the other again, to the same place."""
        ours, theirs = (
            (each.given.get("litellm_trace_id"), each.caller, each.target, each.base_url, each.history)
            for each in (self, other)
        )
        return ours == theirs

    @property
    def streams_no_usage(self) -> bool:
        """Whether the provider will stream none unless it is asked."""
        return (
            self.api is CHAT
            and bool(self.given.get("stream"))
            and self.target.provider not in _ALWAYS_STREAM_USAGE
            and not fields(self.given.get("stream_options")).get("include_usage")
        )

    def describe(self) -> CallInfo:
        get = self.given.get
        # A deployment's name need not show its model.
        base_model = get("base_model") or fields(get("model_info")).get("base_model")
        model = _split(base_model, None).model if isinstance(base_model, str) else self.target.model
        call = CallInfo(
            model or None,
            standard_provider(self.target.provider),
            self._metadata("agent_name") or self._metadata("agent_id"),
            self._session_id,
            system=get(self.api.system) if self.api.system else None,
            tools=get("tools") or get("functions"),
            form=private_to(self.caller, self.api.form) if self.caller else self.api.form,
            base_url=self.base_url,
            tenant=self._team,
        )
        call = with_settings(call, self.given)
        # LiteLLM hands these the request as we made it, without another dispatch.
        larger = model_names([fields(get("context_window_fallback_dict")).get(get("model", ""))])
        setting = get("context_management")
        return call._replace(
            fallbacks=(*call.fallbacks, *larger),
            can_clear_on_server=self.target.provider == "anthropic"
            and self.api is not RESPONSES
            and not larger
            and isinstance(setting, Mapping | None)
            and claude.accepts_edit(setting),
        )

    @property
    def _given_url(self) -> Any:
        get = self.given.get
        return get("base_url") or get("api_base") or getattr(get("client"), "base_url", None)

    @property
    def _all_metadata(self) -> list[Mapping[str, Any]]:
        return [fields(self.given.get(name)) for name in ("litellm_metadata", "metadata")]

    def _metadata(self, name: str) -> Any:
        return next((metadata[name] for metadata in self._all_metadata if metadata.get(name)), None)

    @property
    def _team(self) -> str | None:
        """The team of the proxy's key. The proxy takes these names out of what a caller sends."""
        team = self._metadata("user_api_key_team_alias") or self._metadata("user_api_key_team_id")
        return str(team) if team else None

    @property
    def _session_id(self) -> Any:
        """The caller's own id. One that the proxy made up or took from a trace can differ at every call."""
        if self._metadata("litellm_session_id_generated"):
            return None
        headers = fields(fields(self.given.get("proxy_server_request")).get("headers"))
        if headers.get("x-litellm-trace-id"):
            return headers.get("x-litellm-session-id")
        return self.given.get("litellm_session_id") or self._metadata("session_id")


def _split(name: str, provider: str | None) -> Destination:
    import litellm

    first, slash, rest = name.partition("/")
    if slash and (first == provider or (not provider and first in litellm.provider_list)):
        provider, name = first, rest
    first, slash, rest = name.partition("/")
    return Destination(provider, rest if slash and first in _API_PREFIXES else name)
