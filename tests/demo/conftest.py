import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from typer.testing import CliRunner

from otel_prune.tools.cli import app


class Receiver(ThreadingHTTPServer):
    """An OTLP/HTTP collector on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.statuses = {"/v1/traces": 200, "/v1/metrics": 200}
        self.spans, self.services, self.metrics = [], set(), {}

    def accept(self, path, body):
        if path == "/v1/traces":
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.services.add(labels(batch.resource)["service.name"])
                self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        else:
            (batch,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
            self.metrics = {metric.name: metric for scope in batch.scope_metrics for metric in scope.metrics}

    def total(self, counter, **wanted):
        points = self.metrics[counter].sum.data_points
        return sum(p.as_int + p.as_double for p in points if wanted.items() <= labels(p).items())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.statuses.get(self.path, 404)
        if status == 200:
            self.server.accept(self.path, body)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


def labels(message):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in message.attributes}


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def held_socket():
    """A port of ours that refuses connections until `listen` is called."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture
def short_task(monkeypatch):
    monkeypatch.setattr(
        "otel_prune.tools.demo.workspace._SOURCES", ("asyncio/base_*.py", "asyncio/events.py")
    )


@pytest.fixture
def demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args, **env: CliRunner().invoke(app, ["demo", *args], env=env, catch_exceptions=False)
