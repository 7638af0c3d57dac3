"""The processes that run a sweep's trials."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

# The one process that reads the files cannot keep more than this busy.
_MOST_PROCESSES = 24


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_PROCESSES)


@contextmanager
def process_pool(size: int) -> Iterator[ProcessPoolExecutor | None]:
    """A pool whose processes start when first needed. None for one core, or where none is allowed."""
    # A new process would otherwise import the user's own `signal.py`, say, from the current folder.
    was_safe = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = was_safe or "1"
    try:
        # Forking is not on every system, and is unsafe in a process that has threads.
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(size, context, _end_with_the_command) if size > 1 else None
    except (OSError, NotImplementedError):
        pool = None
    try:
        yield pool
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)
        if not was_safe:
            del os.environ["PYTHONSAFEPATH"]


def _end_with_the_command() -> None:
    def exit_after_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback
    threading.Thread(target=exit_after_parent, daemon=True).start()
