"""What a framework's model and its settings say about a call."""

from collections.abc import Callable, Mapping
from typing import Any

from otel_prune.formats.content import fields, parts
from otel_prune.providers.caches import OuterMarkers, cache_of, outer_markers
from otel_prune.providers.names import model_names
from otel_prune.providers.prices import hides_model
from otel_prune.providers.side_effects import idempotency_key, runs_tools
from otel_prune.records.request import CallInfo

# Frameworks put a provider's name, or "use_", in front of these.
_SERVER_HISTORY = (
    "previous_response_id",
    "previous_message_id",
    "previous_interaction_id",
    "_conversation_id",
)
_FALLBACK_LISTS = ("fallbacks", "models")


def with_settings(call: CallInfo, settings: Mapping[str, Any]) -> CallInfo:
    """The call, with what these settings say of history on the server, and of models to fall back to."""
    extra_body = fields(settings.get("extra_body"))
    given = {name: value for name, value in {**settings, **extra_body}.items() if value}
    edits = [value for name, value in given.items() if name.endswith("context_management")]
    headers = [value for name, value in given.items() if name.endswith("headers")]
    call = with_claudes_rules(call, given.get)._replace(
        context_management=edits[-1] if edits else None,
        runs_tools=call.runs_tools or runs_tools(given.get("tools"), given.get),
        idempotency_key=idempotency_key(*headers),
    )
    if any(name in ("conversation", "thread") or name.endswith(_SERVER_HISTORY) for name in given):
        return call._replace(unprunable="server_side_history")
    if "messages" in extra_body or "input" in extra_body:  # these would replace what we send
        return call._replace(unprunable="unsupported_request")
    lists = (value for name, value in given.items() if name.endswith(_FALLBACK_LISTS))
    return call._replace(fallbacks=model_names([extra_body], *lists))


def with_claudes_rules(call: CallInfo, get: Callable[[str], Any]) -> CallInfo:
    """The call, with what Anthropic's fields demand of its body. `get` gives one of them, or None."""
    if get("compaction"):  # the summary must be of the whole history, and the request takes no edit
        return call._replace(unprunable="unsupported_request")
    has_token = get("fallback_credit_token") or fields(get("resumption")).get("token")
    return call._replace(refers_back=True) if has_token else call


def markers_in(settings: Mapping[str, Any]) -> OuterMarkers | None:
    """The cache markers in settings that are named as the request's fields are."""
    body = {**settings, **fields(settings.get("extra_body"))}
    return None if body.get("prompt") else outer_markers(body.get)  # a stored prompt may hide some


def takes_breakpoints(model: object) -> bool:
    """The frameworks' OpenAI models pass on OpenAI's marker, but drop Claude's on its way to a gateway."""
    return isinstance(model, str) and (cache_of(model).has_breakpoints or hides_model(model))


def is_a(value: object, class_name: str, package: str = "") -> bool:
    """`isinstance` by name, since a provider's package is optional and slow to import."""
    bases = value.__class__.__mro__
    return any(base.__name__ == class_name and base.__module__.startswith(package) for base in bases)


def holds_models(model: object, *kinds: type) -> bool:
    """Whether a custom model has others to pass a call on to."""
    for value in tuple(fields(model).values()):
        held = tuple(value.values()) if isinstance(value, dict) else parts(value) or (value,)
        if any(isinstance(other, kinds) for other in held):
            return True
    return False
