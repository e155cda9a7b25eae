"""Values that are worked out on first use."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """A `functools.cached_property` without a lock, for derived values that never change.

    Before Python 3.12 that lock is shared by all instances, and a child that is forked while any
    thread holds it waits for ever. Here, threads that ask together all get the first result.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Value: ...
    def __get__(self, instance: object, owner: type) -> Self | Value:
        if instance is None:
            return self
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


class Once(Generic[Value]):
    """Calls a costly function when it is first called, and keeps the result. Other threads wait."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute = compute
        self._value: Value | None = None
        self._locks: dict[int, threading.Lock] = {}  # A forked child must not wait for its parent.

    def __call__(self) -> Value:
        if self._value is None:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if self._value is None:
                    self._value = self._compute()
        return self._value
