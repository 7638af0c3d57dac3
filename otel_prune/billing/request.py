"""What the planner hands on for a request's usage to be entered against."""

from dataclasses import dataclass

from otel_prune.billing.baseline import WHOLE_HISTORY, Baseline
from otel_prune.billing.parts import Layout
from otel_prune.providers.prices import Tariff
from otel_prune.providers.server_clearing import Uses
from otel_prune.records.records import LastRequest

_NO_LAYOUT = Layout()


@dataclass(slots=True)
class Request:
    """A request as it was planned. Its usage may come after later ones have been planned."""

    length: int
    seen: int  # the length of the request before it
    cleared: int  # the results that it leaves out
    omitted: int  # and their tokens, as we estimate them
    outer_size: int  # in bytes, of the system prompt and tools that are in no message
    instructions_size: int  # and of the system messages at the start
    model: int  # a digest of its name
    tariff: Tariff
    at: float
    is_direct: bool  # it goes to Anthropic itself, through no gateway
    surviving_place: int | None = None  # if it clears more than the last one: the messages that still hit
    cleared_by_others: int | None = None  # by the request before it, if another worker sent that
    may_differ_from_others: bool = False  # and that worker may have cleared other results
    layout: Layout = _NO_LAYOUT
    server_uses: Uses | None = None  # if the provider leaves the results out for us
    baseline: Baseline = WHOLE_HISTORY
    is_renamed: bool = False  # its tariff is of a model that earlier responses named
    may_hide_cache: bool = False  # usage with no cache figures does not show that nothing was cached

    @property
    def preamble_size(self) -> int:
        return self.outer_size + self.instructions_size

    def as_sent(self, omitted: int) -> LastRequest:
        return LastRequest(self.model, self.length, self.cleared, omitted, int(self.at))
