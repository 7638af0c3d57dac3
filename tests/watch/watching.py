"""A receiver in this process, and the real SDK's ways to send to it."""

import json
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource

from otel_prune import OpenTelemetryObserver
from otel_prune.testing._capture.recorder import Recorder
from otel_prune.tools.watch import screen
from otel_prune.tools.watch.figures import by_agent
from otel_prune.tools.watch.receiver import Receiver
from otel_prune.tools.watch.tally import Tally


def post(port, path, body, headers=None, method="POST"):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/x-protobuf"} | (headers or {}))
        response = connection.getresponse()
        return response.status, response.reason, response.read()


class Watch(Receiver):
    def post(self, *args, **options):
        return post(self.port, *args, **options)

    def post_json(self, path, body):
        return self.post(path, json.dumps(body).encode(), {"Content-Type": "application/json; charset=utf-8"})

    def figures(self):
        return {(each.mode, each.agent): each for each in by_agent(self.tally.seen().totals)}

    def summary(self, width=400):
        return screen.summary(self.tally.seen(), width)


@contextmanager
def watching(agents=(), **options):
    with Watch(0, Tally(agents, **options)) as watch:
        threading.Thread(target=watch.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield watch
        finally:
            watch.shutdown()


class Worker:
    """Like an older SDK, it gives no `service.instance.id` unless it is named."""

    def __init__(self, name=None):
        self.recorder = Recorder(Resource({"service.instance.id": name} if name else {}))
        self.providers = {
            "tracer_provider": self.recorder.tracer_provider,
            "meter_provider": self.recorder.meter_provider,
        }
        self.observer = OpenTelemetryObserver(**self.providers)

    def report(self, outcome, duration=0.0):
        self.observer.on_evaluation(outcome.evaluation, duration)
        self.observer.on_outcome(outcome)
        return self

    def metrics(self):
        return encode_metrics(self.recorder.metrics()).SerializeToString()

    def send(self, port):
        spans = encode_spans(self.recorder.take_spans()).SerializeToString()
        assert post(port, "/v1/traces", spans)[0] == post(port, "/v1/metrics", self.metrics())[0] == 200
        return self


def json_attributes(values):
    return [
        {"key": key, "value": {"intValue": str(value)} if type(value) is int else {"stringValue": value}}
        for key, value in values.items()
    ]


def json_counter(value, *, name="prune.evaluations", start=1, end=2, is_delta=False, agent="coder"):
    """As the OTLP specification writes it: camel case, integers as strings and enums as numbers."""
    labels = {"mode": "active", "decision": "fire", "gen_ai.agent.name": agent}
    point = {
        "attributes": json_attributes(labels),
        "startTimeUnixNano": str(start),
        "timeUnixNano": str(end),
        **({"asInt": str(value)} if type(value) is int else {"asDouble": value}),
    }
    counter = {"dataPoints": [point], "aggregationTemporality": 1 if is_delta else 2, "isMonotonic": True}
    return {"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": name, "sum": counter}]}]}]}


def json_spans(*attributes, name="prune.fire"):
    spans = [
        {
            "traceId": "5b8efff798038103d269b633813fc60c",
            "spanId": "eee19b7ec3c1b174",
            "name": name,
            "kind": 1,
            "endTimeUnixNano": str(10**18 + number),
            "attributes": json_attributes(each),
            "aFieldOfTomorrow": True,
        }
        for number, each in enumerate(attributes)
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
