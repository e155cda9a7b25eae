"""Lets any number of threads share a kernel that keeps scratch between calls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable


class Workspaces:
    """Makes a `kernel(*arguments)` for each thread that is calling at the same time."""

    def __init__(self, kernel: Callable[..., Any], *arguments: Any) -> None:
        self._kernel, self._arguments = kernel, arguments
        self._idle: list[Any] = []

    def run(self, *arguments: Any) -> Any:
        try:
            kernel = self._idle.pop()
        except IndexError:
            kernel = None
        kernel = kernel or self._kernel(*self._arguments)
        result = kernel.run(*arguments)
        self._idle.append(kernel)  # One that raised is dropped, with whatever state it was left in.
        return result
