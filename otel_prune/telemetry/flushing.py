"""The threads that send telemetry, on a timer or when asked.

A process starts them when it first has something to send, and never in a fork hook. The SDK's `force_flush`
and `shutdown` wait for a collector whatever timeout they are given, so those run in these threads too.
"""

import math
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from opentelemetry import metrics, trace

from otel_prune.base.locks import PerProcess
from otel_prune.base.log import Warnings

PAUSE_SECONDS = 0.25  # this long without a record is a pause
_LONGEST_EARLY_GAP = 60.0

warnings = Warnings()


class Export(NamedTuple):
    """A provider that `export_telemetry` set, what sends its data unasked, and how many seconds apart."""

    provider: Any
    send: Callable[[], object]
    seconds: Callable[[], float]


class Sender:
    """One process's thread for one signal."""

    failed_exports = 0  # the SDK logs one, but does not tell whoever flushed

    def __init__(self, signal_name: str) -> None:
        self._signal_name, self._pid = signal_name, os.getpid()
        # Safe in a signal handler. Looked up now, since gevent may have replaced it since our import.
        self.jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._unstarted = [threading.Thread(target=self._work, name="otel_prune.send", daemon=True)]
        self._born = self._sent_at = self._early_at = time.monotonic()
        self._recorded_at = math.inf  # while nothing is unsent

    def start(self) -> None:
        """Start the thread, once. No lock is held, because under gevent this lets other greenlets run."""
        if self._unstarted:
            with suppress(IndexError, RuntimeError):  # another caller was first, or Python is exiting
                self._unstarted.pop().start()

    def note_record(self) -> None:
        self._recorded_at = time.monotonic()
        self.start()

    def _work(self) -> None:
        while True:
            try:
                job = self.jobs.get(timeout=min(PAUSE_SECONDS, max(0, self._seconds_left())))
            except queue.Empty:
                job = self._send_if_due
            if os.getpid() != self._pid:  # a greenlet, unlike a thread, lives on in a fork
                return
            _attempt(job)

    def _seconds_left(self) -> float:
        export = exports.get(self._signal_name)
        return self._sent_at + export.seconds() - time.monotonic() if export else math.inf

    def _send_if_due(self) -> None:
        now = time.monotonic()
        has_paused = now >= max(self._recorded_at + PAUSE_SECONDS, self._early_at)
        if has_paused and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            # SIGTERM would run no exit hook, so send early. Backends charge by the point: ever less often.
            self._early_at = now + min((now - self._born) / 2, _LONGEST_EARLY_GAP)
        elif self._seconds_left() > 0:
            return
        self._sent_at, self._recorded_at = now, math.inf
        if export := exports.get(self._signal_name):
            export.send()


senders = {"traces": PerProcess(lambda: Sender("traces")), "metrics": PerProcess(lambda: Sender("metrics"))}
exports: dict[str, Export] = {}


def flush(timeout: float = 3.0) -> bool:
    """Send the spans and metrics that this process has not sent yet, and return whether that worked.

    Call it where a process may be frozen or ended without notice: at the end of a Lambda handler, or before
    `os._exit`. It flushes the global providers, whoever set them, and waits at most `timeout` seconds.
    A collector that is away, slow or refusing gives False, never an exception.
    """
    if not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    providers = {"traces": trace.get_tracer_provider(), "metrics": metrics.get_meter_provider()}
    return call_in_time(providers, "force_flush", timeout)


def call_in_time(providers: Mapping[str, object], method: str, timeout: float) -> bool:
    """Call this method of each provider that has it. True if all returned in time and nothing was refused."""
    deadline, failed_before = time.monotonic() + timeout, Sender.failed_exports

    def submit(sender: Sender, call: Callable[[], object]) -> "queue.SimpleQueue[bool]":
        result: queue.SimpleQueue[bool] = type(sender.jobs)()  # type: ignore[assignment]
        sender.start()
        sender.jobs.put(lambda: result.put(time.monotonic() < deadline and _attempt(call)))
        return result

    results = [
        submit(senders[name].get(), getattr(provider, method))
        for name, provider in providers.items()
        if hasattr(provider, method)
    ]
    try:
        succeeded = [result.get(timeout=max(0, deadline - time.monotonic())) for result in results]
    except queue.Empty:
        warnings.once(
            "slow",
            f"otel_prune: the collector did not take the telemetry within {timeout:.2g} s, so some may be "
            "lost. Check OTEL_EXPORTER_OTLP_ENDPOINT. Repeats are not logged.",
        )
        return False
    return all(succeeded) and Sender.failed_exports == failed_before


def _attempt(call: Callable[[], object]) -> bool:
    try:
        return call() is not False
    except Exception as error:
        warnings.failure("sending telemetry", error)
        return False
