"""Imports of optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str, at_least: tuple[int, int] | None = None) -> Any:
    """Import `module`, of some version or later, or say which of ndload's extras installs it."""
    try:
        found = importlib.import_module(module)
        if at_least and tuple(map(int, found.__version__.split(".")[:2])) < at_least:
            raise ImportError(f"{module} {found.__version__} is too old")
        return found
    except ImportError as error:
        raise ImportError(
            f"this needs ndload's {extra!r} extra ({error}). "
            f"In your clone of ndload, run: pip install '.[{extra}]'"
        ) from error
