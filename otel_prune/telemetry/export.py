"""Setting up OpenTelemetry for a process that has none. Nothing else in the package sets a global provider.

The SDK's providers and exporters read their own variables. Its configurator is not used: that is private,
defaults to gRPC, and always sets all three providers, the one for logs too.
"""

import atexit
import errno
import os
import sys
from functools import partial
from importlib.metadata import entry_points
from typing import Any, Literal

from opentelemetry import metrics, trace

from otel_prune.base.config import ConfigError
from otel_prune.base.extras import MissingExtraError, require
from otel_prune.base.locks import ForkSafeLock
from otel_prune.base.log import Warnings, logger
from otel_prune.telemetry.exits import shut_down
from otel_prune.telemetry.flushing import Export, exports

WATCH_HOST, WATCH_PORT = "127.0.0.1", 4318  # OTLP/HTTP's standard port
WATCH_METRIC_MILLIS = 1000
WATCH_SERVER = "otel-prune-watch"  # its Server header: a collector may be on the same port
_HTTP, _GRPC = "otlp_proto_http", "otlp_proto_grpc"
_EXPORTER_OF_PROTOCOL = {"http/protobuf": _HTTP, "grpc": _GRPC}

_EXPORTING_PID = "_OTEL_PRUNE_EXPORTING_PID"  # in the environment, which a spawned child inherits
_USE_OTLP = (
    "The Prometheus exporter serves one process's figures on one port, so several workers cannot use it. "
    "Push over OTLP instead: unset OTEL_METRICS_EXPORTER and set OTEL_EXPORTER_OTLP_ENDPOINT."
)

_Signal = Literal["traces", "metrics"]
_MakeExporter = partial[Any]

_lock = ForkSafeLock()
_settled: set[_Signal] = set()
_warnings = Warnings()


def export_telemetry() -> None:
    """Export this process's spans and metrics, as the standard `OTEL_*` variables say.

    With no variables they go to `otel-prune watch`. A global provider that is already set is left alone,
    with a warning. A second call does nothing.

    What is still unsent goes out at an ordinary exit, and when a worker of gunicorn, uvicorn, Celery or
    `multiprocessing` stops. Any other ending may lose it, unless `flush` was called. A forked or
    `multiprocessing` child exports too, from zero and under an instance id of its own.

    Raises:
        ImportError: The exporter is not installed. The message names what to install.
        ConfigError: A variable cannot be used.
    """
    with _lock.current:
        wanted = {signal: _exporters(signal) for signal in _unclaimed_signals()}
        if any(wanted.values()):
            _set_providers(wanted.get("traces", []), wanted.get("metrics", []))
        _settled.update(wanted)


def export_if_parent_does() -> None:
    """Export from a `multiprocessing` child that was not forked from its parent, if the parent exports."""
    parent = (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process()
    if parent and not _settled and os.environ.get(_EXPORTING_PID) == str(parent.pid):
        try:
            export_telemetry()
        except (ConfigError, ImportError) as error:
            logger.error("otel_prune: this child process cannot export its telemetry. %s", error)


def _set_providers(span_exporters: list[_MakeExporter], metric_exporters: list[_MakeExporter]) -> None:
    from otel_prune.telemetry.forks import ProcessResource

    # Both are made before either is set, so that an error leaves nothing half done.
    try:
        resource = ProcessResource()
        tracing = _span_export(span_exporters, resource) if span_exporters else None
        metering = _metric_export(metric_exporters, resource) if metric_exporters else None
    except ValueError as error:
        raise ConfigError(f"an OTEL_* variable cannot be used: {error}") from error
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise ConfigError(f"OTEL_EXPORTER_PROMETHEUS_PORT is already in use. {_USE_OTLP}") from error
    if tracing:
        exports["traces"] = tracing
        trace.set_tracer_provider(tracing.provider)
    if metering:
        exports["metrics"] = metering
        metrics.set_meter_provider(metering.provider)
    atexit.register(shut_down)
    os.environ[_EXPORTING_PID] = str(os.getpid())


def _unclaimed_signals() -> list[_Signal]:
    providers: dict[_Signal, object] = {
        "traces": trace.get_tracer_provider(),
        "metrics": metrics.get_meter_provider(),
    }
    unclaimed = []
    for signal, provider in providers.items():
        if signal in _settled:
            continue
        name = provider.__class__.__name__
        if name.lstrip("_") in ("ProxyTracerProvider", "ProxyMeterProvider"):
            unclaimed.append(signal)
        else:
            _warnings.once(
                signal,
                f"otel_prune: this process already has a global {name}, so export_telemetry() "
                f"left it alone. Its {signal} go where that provider sends them.",
            )
    return unclaimed


def _exporters(signal: _Signal) -> list[_MakeExporter]:
    """For each exporter that the variables name, a function that makes it."""
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    names = [name.strip() for name in (_variable(variable) or "otlp").lower().split(",")]
    exporters = []
    for name in dict.fromkeys(_otlp_exporter(signal) if name == "otlp" else name for name in names):
        if name in ("none", ""):
            continue
        exporter_class = _exporter_class(signal, name, variable)
        if name == _HTTP and not _variable(_otlp_variable(signal, "ENDPOINT")):
            exporters.append(partial(_watch_exporter, exporter_class, signal))
        else:
            exporters.append(partial(exporter_class))
    return exporters


def _otlp_exporter(signal: _Signal) -> str:
    variable = _otlp_variable(signal, "PROTOCOL")
    protocol = _variable(variable).lower() or "http/protobuf"
    if protocol not in _EXPORTER_OF_PROTOCOL:
        raise ConfigError(f"{variable} must be {' or '.join(_EXPORTER_OF_PROTOCOL)}, not {protocol!r}")
    return _EXPORTER_OF_PROTOCOL[protocol]


def _exporter_class(signal: _Signal, name: str, variable: str) -> Any:
    if name == _HTTP:
        require("opentelemetry.exporter.otlp.proto.http", "otlp")
    elif (signal, name) == ("metrics", "prometheus"):
        require("opentelemetry.exporter.prometheus", "prometheus")
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    if name in installed.names:
        return installed[name].load()
    if name == _GRPC:
        raise MissingExtraError(
            "OTLP over gRPC needs its exporter. Install it with: "
            "pip install opentelemetry-exporter-otlp-proto-grpc"
        )
    choices = ", ".join(sorted({"otlp", "none", *installed.names} - {_HTTP, _GRPC}))
    raise ConfigError(f"{variable} names {name!r}, which is not installed. The choices are: {choices}")


def _watch_exporter(exporter_class: Any, signal: _Signal) -> Any:
    from otel_prune.telemetry.watch_session import WatchSession

    address = f"http://{WATCH_HOST}:{WATCH_PORT}"
    return exporter_class(endpoint=f"{address}/v1/{signal}", session=WatchSession(address, _warnings))


def _span_export(exporters: list[_MakeExporter], resource: Any) -> Export:
    from otel_prune.telemetry.forks import SpanQueue, TracerProvider

    seconds = _number("OTEL_BSP_SCHEDULE_DELAY", 500) / 1000
    size, batch = _number("OTEL_BSP_MAX_QUEUE_SIZE", 2048), _number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(spans := SpanQueue(exporters, size, batch))
    return Export(provider, spans.force_flush, lambda: 0 if spans.has_batch() else seconds)


def _metric_export(exporters: list[_MakeExporter], resource: Any) -> Export:
    from opentelemetry.sdk.metrics.export import MetricReader

    from otel_prune.telemetry.forks import MeterProvider

    def scraped() -> list[MetricReader]:
        if os.getpid() != first_pid and pushed != exporters:
            logger.error("otel_prune: the metrics of this forked process cannot be scraped. %s", _USE_OTLP)
        return [make() for make in exporters if make not in pushed and os.getpid() == first_pid]

    first_pid = os.getpid()
    pushed = [make for make in exporters if MetricReader not in getattr(make.func, "__mro__", ())]
    seconds = _number("OTEL_METRIC_EXPORT_INTERVAL", 60_000) / 1000
    provider = MeterProvider(pushed, scraped, resource)
    if _variable("OTEL_METRIC_EXPORT_INTERVAL") or [make.func for make in pushed] != [_watch_exporter]:
        return Export(provider, provider.force_flush, lambda: seconds)

    from otel_prune.telemetry.watch_session import WatchSession

    # Backends charge by the point, so a collector on the port of `watch` keeps the minute.
    by_server = {None: WATCH_METRIC_MILLIS / 1000, WATCH_SERVER: WATCH_METRIC_MILLIS / 1000}
    return Export(provider, provider.force_flush, lambda: by_server.get(WatchSession.server, seconds))


def _number(variable: str, default: int) -> int:
    if not (text := _variable(variable) or str(default)).isdecimal() or not int(text):
        raise ValueError(f"{variable} must be a whole number above 0, not {text!r}")
    return int(text)


def _otlp_variable(signal: _Signal, setting: str) -> str:
    """The signal's own variable if that is set, else the general one."""
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}"
    return own if _variable(own) else f"OTEL_EXPORTER_OTLP_{setting}"


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
