"""A tracer and the catalogue's instruments, from one pair of providers."""

import os
from collections.abc import Callable
from functools import cache
from importlib import metadata
from weakref import WeakKeyDictionary

from opentelemetry import metrics, trace

from otel_prune.base.reports import Evaluation
from otel_prune.telemetry.catalogue import INSTRUMENTS, SCOPE
from otel_prune.telemetry.export import export_if_parent_does


@cache
def version() -> str:
    try:
        return metadata.version("otel-prune")
    except metadata.PackageNotFoundError:  # vendored, or run from a checkout
        return "unknown"


class Sink:
    """Where an observer writes. A provider that is None stands for the global one."""

    def __init__(
        self, tracer_provider: trace.TracerProvider | None, meter_provider: metrics.MeterProvider | None
    ) -> None:
        self.tracer = trace.get_tracer(SCOPE, version(), tracer_provider)
        meter = metrics.get_meter(SCOPE, version(), meter_provider)
        self._measure: dict[str, Callable[..., None]] = {}
        for name, kind, unit, meaning, _, buckets, _ in INSTRUMENTS:
            if kind == "counter":
                self._measure[name] = meter.create_counter(name, unit, meaning).add
            else:
                self._measure[name] = meter.create_histogram(
                    name, unit, meaning, explicit_bucket_boundaries_advisory=buckets
                ).record
        # An entry goes with its request, whether or not the usage ever comes.
        self.fire_spans: WeakKeyDictionary[Evaluation, trace.SpanContext] = WeakKeyDictionary()
        self.has_providers = bool(tracer_provider or meter_provider)
        self._used_in_pid: int | None = None

    @property
    def measure(self) -> dict[str, Callable[..., None]]:
        """Each instrument's `add` or `record`, by the instrument's name."""
        self._note_use()
        return self._measure

    def is_heard(self) -> bool:
        """False until the process has a provider other than the API's own, which drop everything."""
        self._note_use()
        if not self.has_providers:
            self.has_providers = not (
                type(trace.get_tracer_provider()).__module__.startswith(trace.__name__)
                and type(metrics.get_meter_provider()).__module__.startswith(metrics.__name__)
            )
        return self.has_providers

    def _note_use(self) -> None:
        if self._used_in_pid != os.getpid():
            export_if_parent_does()  # not sooner: while a spawned child imports, it does not know its parent
            self._used_in_pid = os.getpid()


# Every observer in the process also writes to these. The pytest fixture adds one while a test runs.
mirrors: list[Sink] = []
