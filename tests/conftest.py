import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_prune import PruneConfig, Pruner

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("OTEL_")]:
    del os.environ[name]
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", AWS_EC2_METADATA_DISABLED="true"
)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all the SDKs


class Telemetry:
    """The real SDK, exporting to memory."""

    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracer_provider = TracerProvider(shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.meter_provider = MeterProvider([self._reader], shutdown_on_exit=False)
        self.providers = {"tracer_provider": self.tracer_provider, "meter_provider": self.meter_provider}

    def pruner(self, **options):
        fields = {name: options.pop(name) for name in list(options) if name in PruneConfig.model_fields}
        return Pruner(PruneConfig(**fields), **self.providers, **options)

    def forget_spans(self):
        self._exporter.clear()

    def spans(self, *names):
        return [span for span in self._exporter.get_finished_spans() if not names or span.name in names]

    @property
    def evaluations(self):
        return [dict(span.attributes) for span in self.spans("prune.fire", "prune.skip")]

    @property
    def outcomes(self):
        """Each evaluation's skip reason, or "fire"."""
        return [attributes.get("reason", "fire") for attributes in self.evaluations]

    def metrics(self):
        data = self._reader.get_metrics_data()
        scopes = (
            [scope for resource in data.resource_metrics for scope in resource.scope_metrics] if data else []
        )
        return {metric.name: metric for scope in scopes for metric in scope.metrics}

    def points(self, name, **labels):
        points = metric.data.data_points if (metric := self.metrics().get(name)) else []
        return [point for point in points if labels.items() <= point.attributes.items()]

    def total(self, name, **labels):
        return sum(
            point.value if hasattr(point, "value") else point.sum for point in self.points(name, **labels)
        )

    def count(self, name):
        return sum(point.count for point in self.points(name))


@pytest.fixture
def telemetry():
    return Telemetry()


@pytest.fixture
def recordings():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "conversations").is_dir():
        pytest.skip("the recorded conversations (../shared) are not beside this checkout")
    return folder


@pytest.fixture
def no_waiting(monkeypatch):
    """The `openai` SDK retries as usual, but without its pause."""
    monkeypatch.setattr("openai._base_client.BaseClient._calculate_retry_timeout", lambda *_, **__: 0)
