"""What a host knows about an LLM call, beside its messages."""

from collections.abc import Callable
from typing import NamedTuple

from otel_prune.base.reports import Reason
from otel_prune.formats.form import Form
from otel_prune.providers.caches import OuterMarkers


class CallInfo(NamedTuple):
    """One call's names and settings. A host leaves out what it does not know."""

    model: str | None = None
    provider: str | None = None
    agent: str | None = None
    conversation_id: str | None = None
    system: object = None
    tools: object = None
    form: Form | None = None  # None: tell it from the messages
    can_clear_on_server: bool = False  # the host can add to Anthropic's `context_management`
    context_management: object = None  # the worker's own, which may clear or compact on the server
    unprunable: Reason | None = None
    fallbacks: tuple[str, ...] = ()  # the models that the provider may hand the same request to
    instructions: tuple[int, ...] = ()  # the indexes of messages that hold system text among other parts
    base_url: str | None = None
    markers: OuterMarkers | None = None  # None: the host cannot see all the cache markers, or cannot add one
    # By a tool call's id, for a host that knows of rejections which the messages do not show.
    is_rejected: Callable[[str], bool] | None = None
    runs_tools: bool = False  # the provider may run a tool for it
    idempotency_key: str | None = None
    refers_back: bool = False  # it holds a token that is valid only with the body of the request before
