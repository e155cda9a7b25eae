"""What the iterators over CSV, LibSVM and MNIST files share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ndload._core.arguments import whole_number
from ndload._core.errors import FormatError
from ndload.formats.text import Path
from ndload.iterators.indexed import last_batch_option
from ndload.iterators.plan import check_options

Shape = int | Sequence[int]


def iterator_options(
    iterator: object, round_batch: bool | None, options: dict[str, Any]
) -> dict[str, Any]:
    """Return the options for `NDArrayIter`, checked now so that a slip does not cost a parse."""
    options = last_batch_option(round_batch, options)
    options.pop("prefetch_buffer", None)  # MXNet's. The engine sizes its own queue.
    own = ("data_name", "label_name", "layout")
    check_options(type(iterator).__name__, **{k: v for k, v in options.items() if k not in own})
    return options


def split_path(path: Path, option: str) -> tuple[Path, str | None]:
    """Take MXNet's `?option=value` off the end of a path."""
    name, found, value = os.fspath(path).rpartition(f"?{option}=")
    return (name, value) if found and not os.path.exists(path) else (path, None)


def as_shape(name: str, shape: Shape | None) -> tuple[int, ...] | None:
    if shape is None:
        return None
    extents = shape if isinstance(shape, Sequence) else [shape]
    return tuple(whole_number(f"each extent of {name}", extent, 1) for extent in extents)


def check_paired(data_path: Path, data: Any, label_path: Path, label: Any) -> None:
    if data.shape[0] != label.shape[0]:
        raise FormatError(
            f"{data_path} has {data.shape[0]} samples, but {label_path} has {label.shape[0]} labels"
        )
