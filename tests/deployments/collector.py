"""An OTLP receiver that keeps each series' latest value, as a Prometheus does."""

import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def _labels(attributes):
    return {each.key: each.value.string_value or each.value.int_value for each in attributes}


def _instance(resource):
    return _labels(resource.attributes)["service.instance.id"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # connections stay open, so a fork inherits its parent's

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.status is None:
            self.server.closing.wait()
            return
        self.server.paths.append(self.path)
        self.server.take(self.path, body, self.client_address)
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def version_string(self):
        return self.server.name

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status = 200  # None hangs
        self.name, self.paths = "collector", []
        self.closing = threading.Event()
        self.series, self.decision_spans, self.senders = {}, [], set()
        self.variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            # Nothing is sent on a timer.
            "OTEL_METRIC_EXPORT_INTERVAL": "3600000",
            "OTEL_BSP_SCHEDULE_DELAY": "3600000",
            "no_proxy": "127.0.0.1",
        }

    def take(self, path, body, connection):
        if path == "/v1/traces":
            for sent in ExportTraceServiceRequest.FromString(body).resource_spans:
                names = [span.name for scope in sent.scope_spans for span in scope.spans]
                count = names.count("prune.fire") + names.count("prune.skip")
                self.decision_spans += [_instance(sent.resource)] * count
                self.senders.add((connection, _instance(sent.resource)))
            return
        for sent in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            self.senders.add((connection, _instance(sent.resource)))
            for metric in (metric for scope in sent.scope_metrics for metric in scope.metrics):
                for point in metric.sum.data_points:
                    labels = frozenset(_labels(point.attributes).items())
                    self.series[metric.name, _instance(sent.resource), labels] = (
                        point.as_int or point.as_double
                    )

    def by_instance(self, name="prune.evaluations", **wanted):
        totals = Counter()
        for (metric, instance, labels), value in list(self.series.items()):
            if metric == name and wanted.items() <= labels:
                totals[instance] += value
        return totals

    def total(self, name, **wanted):
        return self.by_instance(name, **wanted).total()

    def calls(self):
        """Each instance's calls, fewest first. Its spans and its metrics must agree."""
        assert Counter(self.decision_spans) == self.by_instance()
        return sorted(self.by_instance().values())


@contextmanager
def collecting():
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield collector
        finally:
            collector.closing.set()
            collector.shutdown()
