"""What a forked child must not inherit: a lock in the locked state, or a value made for its parent."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

_Value = TypeVar("_Value")

_locks: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()


class ForkSafeLock:
    """A lock that is new in each forked child. Use as `with lock.current:`."""

    def __init__(self) -> None:
        self.current = threading.Lock()
        _locks.add(self)


class PerProcess(Generic[_Value]):
    """A value that each process makes for itself, when it first needs it."""

    def __init__(self, make: Callable[[], _Value]) -> None:
        self._make = make
        self._lock = ForkSafeLock()
        self._pid: int | None = None

    @property
    def is_made(self) -> bool:
        return self._pid == os.getpid()

    def get(self) -> _Value:
        if not self.is_made:
            with self._lock.current:
                if not self.is_made:
                    self._value = self._make()
                    self._pid = os.getpid()
        return self._value


class LazyProperty(Generic[_Value]):
    """A property that is worked out once.

    Python 3.11's `cached_property` holds one lock for all of a class's objects, which a fork may find taken.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        if instance is None:
            return cast("_Value", self)
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def _renew_locks() -> None:
    for lock in _locks:
        lock.current = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
