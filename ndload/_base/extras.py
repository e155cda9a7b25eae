"""Imports of optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which of ndload's extras installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs ndload's {extra!r} extra ({error}). "
            f"In your clone of ndload, run: pip install '.[{extra}]'"
        ) from error
