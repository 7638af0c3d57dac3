"""Providers that start afresh in a forked child, and start no thread when it is forked.

A child inherits its parent's totals, instance id and open connections, and a global provider cannot be set
twice. So what stands behind the global one is made again when a child first uses it.

The SDK's providers, batch processor and timed reader all start threads in fork hooks. Under gevent that runs
the parent's greenlets in the child, where they may fork again.
"""

import math
import multiprocessing
import os
import threading
import uuid
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import wrapt
from opentelemetry import context
from opentelemetry.sdk import metrics, trace
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import PROCESS_PID, SERVICE_INSTANCE_ID, OTELResourceDetector, Resource

from otel_prune.base.locks import PerProcess
from otel_prune.telemetry.flushing import Sender, senders, warnings

if TYPE_CHECKING:
    ObjectProxy = wrapt.ObjectProxy[Any]
else:
    ObjectProxy = wrapt.ObjectProxy


class ProcessResource(Resource):
    """The SDK's resource, with an instance id that no other process has.

    Counters of processes that share an id overwrite each other. An id that the user gave is kept as it is,
    except in the workers of a server or pool, which all inherit it: there it gains a suffix.
    """

    def __init__(self) -> None:
        detected, first_pid = Resource.create(), os.getpid()
        given = OTELResourceDetector().detect().attributes.get(SERVICE_INSTANCE_ID)

        def make() -> Resource:
            is_worker = (
                os.getpid() != first_pid
                or multiprocessing.current_process().name != "MainProcess"
                or os.environ.get("SERVER_SOFTWARE", "").startswith("gunicorn")
            )
            if given and not is_worker:
                return detected
            instance = f"{given}-{uuid.uuid4()}" if given else str(uuid.uuid4())
            pid = {PROCESS_PID: os.getpid()} if PROCESS_PID in detected.attributes else {}
            return detected.merge(Resource({SERVICE_INSTANCE_ID: instance, **pid}))

        self._own = PerProcess(make)
        super().__init__(self.attributes, detected.schema_url)

    @property
    def attributes(self) -> Any:
        return self._own.get().attributes


class _Renewed(ObjectProxy):
    """An object that each process makes for itself: the first at once, so a bad setting fails early."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._self_own = own = PerProcess(make)
        super().__init__(own.get())


class _Exporter(_Renewed):
    def export(self, *args: Any, **options: Any) -> Any:
        result = None
        try:
            return (result := self._self_own.get().export(*args, **options))
        finally:
            Sender.failed_exports += getattr(result, "name", None) != "SUCCESS"

    def shutdown(self, **options: Any) -> None:
        if self._self_own.is_made:
            self._self_own.get().shutdown(**options)


class TracerProvider(trace.TracerProvider):
    """The SDK's, except that a fork does not detect the resource again, which takes threads."""

    def _handle_fork(self) -> None:
        self._tracers_lock = threading.Lock()


class SpanQueue(trace.SpanProcessor):
    """Holds each process's spans until they are flushed."""

    def __init__(self, exporters: list[partial[Any]], size: int, batch: int) -> None:
        self._exporters, self._batch = [_Exporter(make) for make in exporters], min(batch, size)
        self._spans = PerProcess(lambda: deque[trace.ReadableSpan](maxlen=size))
        self._exporting = PerProcess(lambda: threading.Lock())  # gevent may have replaced it by then

    def has_batch(self) -> bool:
        return len(self._spans.get()) >= self._batch

    def on_end(self, span: trace.ReadableSpan) -> None:
        if span.context and span.context.trace_flags.sampled:
            if len(spans := self._spans.get()) == spans.maxlen:
                warnings.once("full", "otel_prune: spans are dropped, since the collector is not keeping up.")
            spans.append(span)
            senders["traces"].get().note_record()

    def force_flush(self, timeout_millis: int = 0) -> bool:
        spans = self._spans.get()
        # An instrumented HTTP client would make a span of each export.
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            with self._exporting.get():
                for _ in range(math.ceil(len(spans) / self._batch)):
                    batch = [spans.popleft() for _ in range(min(len(spans), self._batch))]
                    for exporter in self._exporters:
                        exporter.export(batch)
        finally:
            context.detach(token)
        return True

    def shutdown(self) -> None:
        self.force_flush()
        for exporter in self._exporters:
            exporter.shutdown()


class _OneProcessMeterProvider(metrics.MeterProvider):
    def __init__(self, exporters: list[Any], scraped: list[Any], resource: Resource) -> None:
        self.pushed = [PeriodicExportingMetricReader(each, math.inf) for each in exporters]  # so no thread
        super().__init__([*self.pushed, *scraped], resource, shutdown_on_exit=False)

    def _handle_fork(self) -> None:
        """The child makes a provider of its own."""


class _Metering(_Renewed):
    """A meter provider, meter or instrument. Whatever is made from one is renewed too."""

    def __init__(self, make: Callable[[], Any], observables: dict[int, PerProcess[Any]]) -> None:
        super().__init__(make)
        self._self_observables = observables

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        if name == "get_meter" or name.startswith("create_"):
            return partial(self._produce, name)
        # A caller may keep one of these from before the fork.
        return partial(self._record, name) if name in ("add", "record", "set") else found

    def _record(self, method: str, /, *args: Any, **options: Any) -> None:
        getattr(self._self_own.get(), method)(*args, **options)
        senders["metrics"].get().note_record()

    def _produce(self, method: str, /, *args: Any, **options: Any) -> "_Metering":
        observables = self._self_observables
        product = _Metering(lambda: getattr(self._self_own.get(), method)(*args, **options), observables)
        if method.startswith("create_observable"):
            observables.setdefault(id(product.__wrapped__), product._self_own)
            senders["metrics"].get().start()
        return product


class MeterProvider(_Metering):
    """An SDK meter provider whose instruments, the user's too, all start from zero in a forked child."""

    def __init__(
        self, pushed: list[partial[Any]], scraped: Callable[[], list[Any]], resource: Resource
    ) -> None:
        exporters = [_Exporter(make) for make in pushed]
        super().__init__(lambda: _OneProcessMeterProvider(exporters, scraped(), resource), {})
        self._self_is_shut_down = False

    def force_flush(self, *_: Any, **__: Any) -> bool:
        if self._self_own.is_made and not self._self_is_shut_down:
            for observable in list(self._self_observables.values()):
                observable.get()  # nothing else would make it in a child
            for reader in self._self_own.get().pushed:
                reader.collect()
        return True

    def shutdown(self, *args: Any, **options: Any) -> None:
        if self._self_own.is_made and not self._self_is_shut_down:
            self.force_flush()
            self._self_is_shut_down = True
            self._self_own.get().shutdown(*args, **options)
