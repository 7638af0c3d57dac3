"""Sending what is left when a process ends, through the hooks that Python and each server offer.

We set no signal handler: Python runs one only between bytecodes, so a process busy in C would not end.
"""

import signal
import sys
import time
from contextlib import suppress
from contextvars import Context
from typing import Any

from otel_prune.base.locks import PerProcess
from otel_prune.telemetry.flushing import call_in_time, exports, senders

EXIT_SECONDS = 3.0  # the longest that a collector can delay a process's end
_LOOK_SECONDS = 0.08  # uvicorn's shutdown sleeps for 0.1 s, so one look falls inside it


class _Ending:
    """One process's end. The hooks that see it share one allowance of time."""

    def __init__(self) -> None:
        self._seconds_left = EXIT_SECONDS
        self._hooked: object = None
        self._uvicorn: Any = None

    def send(self, method: str = "force_flush", **_: object) -> None:
        used = {name: export.provider for name, export in exports.items() if senders[name].is_made}
        if (seconds := self._seconds_left) > 0:
            start = time.monotonic()
            call_in_time(used, method, seconds)
            self._seconds_left = min(self._seconds_left, seconds - (time.monotonic() - start))

    def hook_pools(self) -> None:
        """A pool's child ends with `os._exit`, which skips `atexit`."""
        import multiprocessing.util  # slow, and a process that does not export can do without

        if self._hooked is not (process := multiprocessing.current_process()):
            self._hooked = process
            if multiprocessing.parent_process():
                multiprocessing.util.Finalize(None, self.send, exitpriority=0)
            if celery := sys.modules.get("celery.signals"):
                celery.worker_process_shutdown.connect(self.send)

    def follow_uvicorn(self) -> None:
        """uvicorn finishes its requests and then dies by the signal that stopped it, so no exit hook runs."""
        server: Any = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
        if getattr(sys.modules.get("uvicorn"), "Server", None) not in type(server).__mro__:
            return
        if server.should_exit:
            self.send()
        elif server.started and server is not self._uvicorn:
            self._uvicorn = server
            with suppress(IndexError, RuntimeError):  # it has no socket, or its loop has closed
                loop = server.servers[0].get_loop()
                loop.call_soon_threadsafe(self._look, loop, context=Context())

    def _look(self, loop: Any) -> None:
        if self._uvicorn.should_exit:
            self.send()
        else:
            loop.call_later(_LOOK_SECONDS, self._look, loop)


_ending = PerProcess(_Ending)


def shut_down() -> None:
    """Send what is left, and close the exporters."""
    _ending.get().send("shutdown")


def secure_report() -> None:
    """See that what was just reported goes out before this process ends, if `export_telemetry` was called."""
    if exports:
        _ending.get().hook_pools()
        if "uvicorn" in sys.modules:
            _ending.get().follow_uvicorn()
