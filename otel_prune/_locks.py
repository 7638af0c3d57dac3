"""A lock that a forked child never inherits in the locked state."""

import os
import threading
import weakref

_locks: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()


class ForkSafeLock:
    """Use as `with lock.current:`."""

    def __init__(self) -> None:
        self.current = threading.Lock()
        _locks.add(self)


def _renew_locks() -> None:
    for lock in _locks:
        lock.current = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
