"""Serving the metrics for Prometheus to scrape."""

import errno

from opentelemetry.sdk.metrics.export import MetricReader

from otel_prune.base.extras import require
from otel_prune.tools.demo.problem import DemoError

_LOOPBACK = "127.0.0.1"


class ScrapeEndpoint:
    def __init__(self, port: int) -> None:
        exporter = require("opentelemetry.exporter.prometheus", "prometheus")
        client = require("prometheus_client", "prometheus")
        try:
            self._server, _ = client.start_http_server(port, _LOOPBACK)
        except OSError as error:
            cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise DemoError(
                f"cannot serve metrics on {_LOOPBACK}:{port}: {cause}. Choose another --prometheus-port."
            ) from error
        self.url = f"http://{_LOOPBACK}:{self._server.server_port}/metrics"
        self.reader: MetricReader = exporter.PrometheusMetricReader()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self.reader.shutdown()
