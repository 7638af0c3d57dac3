"""Evaluating a framework's call at the SDK client of its model.

Strands and ADK place their cache markers while they build the request, and drop ours. Only the client sees
those markers, how long a cache write lasts, and what Anthropic's server cleared.
"""

from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakKeyDictionary

from otel_prune.calls.pipeline import Host
from otel_prune.clients import bedrock, sdk_clients
from otel_prune.records.request import CallInfo

# For each client: its attributes when we last attached it, and that attached copy.
_last: WeakKeyDictionary[Any, tuple[list[int], Any]] = WeakKeyDictionary()


def attached_for_call(client: Any, host: Host) -> Any:
    """A copy of the last copy, which may have fetched credentials, unless the client has changed since."""
    if bedrock.recognises(client):
        return bedrock.attach(client, host)
    state = [id(value) for value in tuple(vars(client).values())]
    known_state, last = _last.get(client, (None, None))
    attached = sdk_clients.attach(last if state == known_state else client, host)
    _last[client] = state, attached
    return attached


def can_attach(client: object) -> bool:
    return bedrock.recognises(client) or sdk_clients.recognises(client)


def module_of(model: object, method: str) -> str | None:
    """Where a model's method is defined. One that a user has replaced may not use the model's client."""
    return None if method in vars(model) else getattr(getattr(type(model), method), "__module__", None)


@dataclass
class CallHost(Host):
    """Adds what the framework knows of one call to what the request says."""

    names: CallInfo = field(default_factory=CallInfo)

    @classmethod
    def of(cls, host: Host, names: CallInfo) -> Self:
        return cls(host.pipeline, host.agent, names)

    def named(self, call: CallInfo) -> CallInfo:
        known = {name: value for name, value in self.names._asdict().items() if value}
        return super().named(call._replace(**known))
