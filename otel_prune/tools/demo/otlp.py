"""Sending the telemetry over OTLP/HTTP.

The exporters are called directly: behind the SDK's background threads a failed export is only logged.
"""

import logging
import os
import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.sdk.metrics.export import MetricsData
from opentelemetry.sdk.trace import ReadableSpan

from otel_prune.base.extras import require
from otel_prune.tools.demo.problem import DemoError

_TIMEOUT_SECONDS = 3  # for each signal, retries included
_INTERVAL_SECONDS = 5.0
_PACKAGE = "opentelemetry.exporter.otlp.proto.http"
_CAUSES = (
    (r"code: (\d{3})", r"it answered HTTP \1"),
    (r"(?i)refused", "the connection was refused"),
    (r"(?i)resolve|name or service", "its name was not found"),
    (r"(?i)certificate|ssl", "the TLS handshake failed"),
    (r"Transient error ([\w ]{1,40}) encountered", r"it answered \1"),
    (r"(?i)timed? ?out", "it did not answer in time"),
)


class Collector:
    def __init__(self, url: str) -> None:
        base = _base_url(url)
        self.address = re.sub(r"://.*@", "://", base)  # without a password
        self.interval = _interval()
        traces, metrics = (require(f"{_PACKAGE}.{name}_exporter", "otlp") for name in ("trace", "metric"))
        try:
            self._spans = traces.OTLPSpanExporter(f"{base}/v1/traces", timeout=_TIMEOUT_SECONDS)
            self._metrics = metrics.OTLPMetricExporter(f"{base}/v1/metrics", timeout=_TIMEOUT_SECONDS)
        except Exception as error:
            raise DemoError(
                f"cannot set up the OTLP exporter; check OTEL_EXPORTER_OTLP_*: {error}"
            ) from error

    def send(self, spans: Sequence[ReadableSpan], metrics: MetricsData | None) -> str | None:
        """Export these. Returns what did not arrive and why, or None if everything did."""
        causes = {
            "spans": _failure(self._spans.export, spans) if spans else None,
            "metrics": _failure(self._metrics.export, metrics) if metrics else None,
        }
        failed = {signal: cause for signal, cause in causes.items() if cause}
        if not failed:
            return None
        why = "; ".join(dict.fromkeys(failed.values()))
        return f"{' and '.join(failed)} did not reach {self.address}: {why}"

    def close(self) -> None:
        self._spans.shutdown()
        self._metrics.shutdown()


class _Complaints(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _failure(export: Callable[[Any], Any], batch: object) -> str | None:
    """Why an export failed, if it did.

    An exporter returns only success or failure, and leaves the cause in its log.
    """
    logger, complaints = logging.getLogger("opentelemetry.exporter"), _Complaints()
    logger.addHandler(complaints)
    try:
        if export(batch).name == "SUCCESS":
            return None
    except OSError as error:  # older exporters let a connection's errors through
        complaints.messages.append(str(error))
    finally:
        logger.removeHandler(complaints)
    for pattern, cause in _CAUSES:
        if match := re.search(pattern, "\n".join(complaints.messages)):
            return match.expand(cause)
    return "it does not answer as an OTLP/HTTP collector (those usually listen on port 4318)"


def _base_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or re.search(r"[\s?#]", url):
        raise DemoError("--otlp takes a collector's base URL, such as http://localhost:4318")
    return re.sub(r"/v1/(traces|metrics)$", "", url.rstrip("/"))


def _interval() -> float:
    try:
        seconds = float(os.environ.get("OTEL_METRIC_EXPORT_INTERVAL", "")) / 1000
    except ValueError:
        return _INTERVAL_SECONDS
    # Spans wait in memory for the next export, so it must come.
    return min(seconds, 60) if seconds > 0 else _INTERVAL_SECONDS
