"""A plan: what is to change in a request, and what its usage will be entered against."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from otel_prune.base.config import PruneConfig
from otel_prune.core.markers import RequestMarkers
from otel_prune.formats.content import fields, parts
from otel_prune.providers.prices import Tariff
from otel_prune.providers.server_clearing import Uses
from otel_prune.records.endpoint import Endpoint
from otel_prune.records.ledger import SentChanges
from otel_prune.records.recognition import WorkingCopy


class Changes(NamedTuple):
    """How a request is to differ from the one that its worker made. Every host applies this one form."""

    messages: list[Any] | None = None  # to send in place of the history
    additions: Mapping[str, Any] = MappingProxyType({})  # to be `merged` into these fields of the body
    betas: tuple[str, ...] = ()  # to add to Anthropic's beta header

    def adding(self, name: str, value: object) -> "Changes":
        return self._replace(additions={**self.additions, name: value})


NO_CHANGES = Changes()


def merged(theirs: object, ours: Any) -> Any:
    """The worker's value for a field, with our addition. In a list ours goes last."""
    if isinstance(ours, dict):
        given = fields(theirs)
        return {**given, **{name: merged(given.get(name), value) for name, value in ours.items()}}
    return [*parts(theirs), *ours] if isinstance(ours, list) else ours


@dataclass(slots=True)
class Plan:
    """A decided request. Its usage may come after later ones have been planned."""

    copy: WorkingCopy  # the request, and its conversation just after the decision
    endpoint: Endpoint
    at: float
    model: int  # a digest of its name
    tariff: Tariff
    markers: RequestMarkers
    cleared: int  # the results that it leaves out, or in shadow mode would
    cleared_before: int  # those that the request before it did
    surviving_place: int | None  # if it clears more than that one: the messages that still hit the cache
    protected_start: int
    # If the calls before this one may not have followed the schedule: the settings that they had.
    others_settings: PruneConfig | None = None
    placeholders: list[Any] | None = None  # the messages, if we clear on the client
    marked: list[Any] | None = None  # the messages to send, if they have cache markers of ours
    server_edit: Mapping[str, Any] | None = None
    server_uses: Uses | None = None  # the count behind that edit, to check the server's against
    unused_tools: tuple[tuple[str, int], ...] = ()  # each with the bytes of its definition

    @property
    def length(self) -> int:
        return self.copy.conversation.history.length

    @property
    def sent_changes(self) -> SentChanges:
        keep = self.server_edit["keep"]["value"] if self.server_edit else None
        return SentChanges(self.marked is not None, self.placeholders is not None, keep)
