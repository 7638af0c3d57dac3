"""The Pruner's planner, told what a recording's messages do not show."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from otel_prune.base.config import PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.core.clearing import Clearing
from otel_prune.core.estimates import Estimates
from otel_prune.core.markers import RequestMarkers
from otel_prune.core.planner import Planner
from otel_prune.formats.anthropic import ANTHROPIC
from otel_prune.formats.converse import CONVERSE
from otel_prune.formats.markers import BREAKPOINT, CACHE_CONTROL, CACHE_POINT, Marker


class _OneAtTheEnd(RequestMarkers):
    """Takes the worker to mark the end of each request, and searches no message.

    A history that was joined from a log has every request's marker, although each was there for one call.
    """

    @cached_property
    def _theirs(self) -> list[tuple[int, Marker]]:
        field = BREAKPOINT if self._cache.has_breakpoints else CACHE_CONTROL
        return [(len(self._messages), Marker(CACHE_POINT if self._form is CONVERSE else field, {}))]

    def _marked(self, messages: Sequence[Any], place: int) -> Any | None:
        if self._form is ANTHROPIC and self._cache.has_breakpoints:  # a trace of OpenAI's calls
            return ANTHROPIC.marked(messages[place - 1], Marker(CACHE_CONTROL, {}))
        return super()._marked(messages, place)


class ReplayPlanner(Planner):
    _markers_class = _OneAtTheEnd

    def __init__(self, config: PruneConfig) -> None:
        config, warnings = config.model_copy(update={"mode": "shadow", "tool_names": False}), _Silence()
        super().__init__(config, Clearing(config, None, None, warnings), Estimates(), warnings)


class _Silence(Warnings):
    def once(self, topic: str, message: str) -> None:
        """A replay reports skips in its own words."""
