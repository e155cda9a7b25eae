"""Lets any number of threads share a kernel that keeps scratch between calls."""

from collections.abc import Callable
from typing import Any


class Workspaces:
    """Makes a `kernel(*arguments)` for each thread that is calling at the same time."""

    def __init__(self, kernel: Callable[..., Any], *arguments: object) -> None:
        self._kernel, self._arguments = kernel, arguments
        self._idle: list[Any] = []

    def run(self, *arguments: object) -> Any:
        """Call `run` of a kernel that no other thread is using."""
        idle = self._idle
        try:
            kernel = idle.pop()  # Atomic, unlike a test followed by a pop.
        except IndexError:
            kernel = None
        if kernel is None:
            kernel = self._kernel(*self._arguments)
        result = kernel.run(*arguments)
        idle.append(kernel)  # One that raised is dropped, with whatever state it was left in.
        return result

    def clear(self) -> None:
        """Drop the idle kernels now, and the running ones when they return."""
        self._idle = []
