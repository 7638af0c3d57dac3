"""One request of a call, and which changes of ours it holds."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from otel_prune.calls.prepared import Prepared
from otel_prune.core.changes import Changes
from otel_prune.providers.refusals import EDITS, Change


@dataclass(frozen=True)
class Attempt:
    """A prepared call, with the changes that we make beside its plan."""

    prepared: Prepared
    asks_for_usage: bool = False
    stale_before: int = 0  # it leaves out the thinking of the messages before this index

    @property
    def ours(self) -> list[Change]:
        """The changes that a server may object to, starting with the one that is cheapest to lose."""
        held: dict[Change, bool] = {
            "markers": self.prepared.unmarked is not None,
            "usage option": self.asks_for_usage,
            "placeholders": self.prepared.clears_on_client,
            "server edit": bool(self.prepared.changes.additions),
        }
        return [change for change in held if held[change]]

    @property
    def is_callers_own(self) -> bool:
        return not (self.ours or self.stale_before)

    def without(self, changes: Collection[Change]) -> "Attempt":
        prepared = self.prepared
        if any(edit in changes for edit in EDITS):
            prepared = prepared.without_edit()
        elif "markers" in changes:
            prepared = prepared.without_markers()
        asks_for_usage = self.asks_for_usage and "usage option" not in changes
        return replace(self, prepared=prepared, asks_for_usage=asks_for_usage)

    def changes(self) -> Changes:
        changes = self.prepared.changes
        if self.stale_before and self.prepared.planned:
            form, messages = self.prepared.planned[1].history.form, list(self.prepared.messages)
            for index, message in enumerate(messages[: self.stale_before]):
                if form.is_from_model(message) and form.is_signed(message):
                    messages[index] = form.without_thinking(message)
            changes = changes._replace(messages=messages)
        return changes.adding("stream_options", {"include_usage": True}) if self.asks_for_usage else changes
