"""What a worker pushes over OTLP/HTTP, decoded from the wire."""

import threading
from collections import defaultdict
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_prune import OpenTelemetryObserver
from otel_prune.base.reports import LongCache
from otel_prune.telemetry import catalogue
from tests.dashboards.workers import REFETCHING, Worker
from tests.telemetry.reports import OUTCOME, report_everything

CALLS = 10


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def bodies():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        server.bodies, url = defaultdict(list), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        resource = Resource.create({"service.name": "agents"})
        tracing = TracerProvider(resource=resource)
        tracing.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
        metering = MeterProvider(
            [PeriodicExportingMetricReader(OTLPMetricExporter(f"{url}/v1/metrics"))], resource
        )
        try:
            habits = replace(REFETCHING, tenant="acme")
            Worker(habits, tracer_provider=tracing, meter_provider=metering).run(CALLS)
            observer = OpenTelemetryObserver(tracer_provider=tracing, meter_provider=metering)
            observer.on_outcome(replace(OUTCOME, long_cache=LongCache(900, 300)))
            report_everything(tracer_provider=tracing, meter_provider=metering)
        finally:
            tracing.shutdown()
            metering.shutdown()
            server.shutdown()
    return server.bodies


@pytest.fixture
def spans(bodies):
    requests = map(ExportTraceServiceRequest.FromString, bodies["/v1/traces"])
    scopes = [scope for request in requests for each in request.resource_spans for scope in each.scope_spans]
    return [span for scope in scopes if scope.scope.name == catalogue.SCOPE for span in scope.spans]


@pytest.fixture
def pushed(bodies):
    (latest,) = ExportMetricsServiceRequest.FromString(bodies["/v1/metrics"][-1]).resource_metrics
    return latest


@pytest.fixture
def metrics(pushed):
    (scope,) = (scope for scope in pushed.scope_metrics if scope.scope.name == catalogue.SCOPE)
    return {metric.name: metric for metric in scope.metrics}


def attributes(holder):
    """As the Python type that matches each value's type on the wire."""

    def decoded(value):
        kind = value.WhichOneof("value")
        return (
            tuple(map(decoded, value.array_value.values)) if kind == "array_value" else getattr(value, kind)
        )

    return {pair.key: decoded(pair.value) for pair in holder.attributes}


def test_spans_arrive_with_their_catalogued_attributes_and_types(spans):
    names = ["prune.skip", "prune.post_request"] * 3 + ["prune.fire", "prune.post_request"] * (CALLS - 3)
    assert [span.name for span in spans][: len(names)] == names
    for kind in catalogue.SPANS:
        expected = {field.name: field.type for field in kind.attributes + kind.derived}
        sent = [attributes(span) for span in spans if span.name == kind.name]
        assert {(name, type(value)) for each in sent for name, value in each.items()} == set(expected.items())


def test_the_first_fire_arrives_with_its_values_and_its_link(spans):
    fire, after = spans[6:8]
    sent = attributes(fire)
    assert (sent["protected_start_index"], sent["protected_tokens"], sent["candidate_count"]) == (4, 8000, 1)
    assert sent["estimated_savings"] == pytest.approx(5000, rel=0.01)
    assert [link.span_id for link in after.links] == [fire.span_id]
    assert "protected_start_index" not in attributes(spans[0])


@pytest.mark.parametrize("instrument", catalogue.INSTRUMENTS, ids=lambda instrument: instrument.name)
def test_an_instrument_arrives_in_the_form_that_prometheus_translates(metrics, instrument):
    metric = metrics[instrument.name]
    data = metric.sum if instrument.kind == "counter" else metric.histogram
    assert (metric.unit, data.aggregation_temporality) == (
        instrument.unit,
        AGGREGATION_TEMPORALITY_CUMULATIVE,
    )
    # Prometheus drops a braced unit and spells out seconds. Any other would change the series' name.
    assert metric.unit == "s" or metric.unit.startswith("{")
    if instrument.kind == "counter":
        assert data.is_monotonic
    else:
        assert tuple(data.data_points[0].explicit_bounds) == instrument.buckets

    labels = {name: type(value) for point in data.data_points for name, value in attributes(point).items()}
    numbers = ("protected_tokens", "min_savings", "task_group")
    assert labels == {
        name: int if name in numbers else str for name in instrument.identity + instrument.dimensions
    }
    assert all(0 < point.start_time_unix_nano <= point.time_unix_nano for point in data.data_points)


def test_counts_arrive_with_the_service_name_that_becomes_the_job(pushed, metrics):
    assert attributes(pushed.resource)["service.name"] == "agents"
    counted = ("prune.fire", "prune.skip", "prune.refetch")
    # The worker's 7, 3 and 1, and those of `report_everything`.
    assert [sum(point.as_int for point in metrics[name].sum.data_points) for name in counted] == [8, 4, 3]
