"""Leave old tool output out of LLM requests, and see every decision in OpenTelemetry."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "CacheConfig",
    "ConfigError",
    "Evaluation",
    "Message",
    "Observer",
    "OpenTelemetryObserver",
    "Outcome",
    "PreparedRequest",
    "PruneConfig",
    "Pruner",
    "Session",
    "ToolCall",
    "ToolResult",
    "export_telemetry",
    "flush",
]

_HOMES = (
    *(".base.config", ".base.reports", ".formats.items", ".telemetry.flushing", ".telemetry.export"),
    *(".telemetry.observer", "._session", "._pruner"),
)

if TYPE_CHECKING:
    from otel_prune._pruner import Pruner
    from otel_prune._session import PreparedRequest, Session
    from otel_prune.base.config import CacheConfig, ConfigError, PruneConfig
    from otel_prune.base.reports import Evaluation, Observer, Outcome
    from otel_prune.formats.items import Message, ToolCall, ToolResult
    from otel_prune.telemetry.export import export_telemetry
    from otel_prune.telemetry.flushing import flush
    from otel_prune.telemetry.observer import OpenTelemetryObserver
else:
    # pytest imports this package in every project that has it installed, so the names load on first use.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = (importlib.import_module(home, __name__) for home in _HOMES)
        value = globals()[name] = next(vars(home)[name] for home in homes if name in vars(home))
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
