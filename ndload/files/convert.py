"""Rewriting a file of arrays in another format, with one array in memory at a time."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ndload._base.arrays import ArrayInfo
from ndload.files.container import Container
from ndload.files.outputs import Format, check_storable, write_arrays
from ndload.files.sparse import PARTS, Sparse, assemble


def convert(
    container: Container, target: str, format: Format, dense: bool, advance: Callable[[int], object]
) -> list[ArrayInfo]:
    """Write the arrays to `target`, and describe them. `advance` is told of bytes done."""
    positions = range(len(container.records))
    container.check_size(positions)
    infos = [_plan(container, position, format, dense) for position in positions]

    def value_at(position: int) -> object:
        (value,) = container.read([position])
        advance(container.info(position).nbytes)
        if dense and isinstance(value, Sparse):
            return assemble(value).toarray().astype(infos[position].dtype, copy=False)
        return value

    write_arrays(target, format, infos, value_at, container.metadata)
    return infos


def _plan(container: Container, position: int, format: Format, dense: bool) -> ArrayInfo:
    """Describe an array as it will be written, or raise if it cannot be."""
    info = container.info(position)
    if dense and info.shape and info.stype in PARTS:
        nbytes = math.prod(info.shape) * np.dtype(info.dtype).itemsize
        info = info._replace(stype="default", nbytes=nbytes)
    try:
        check_storable(info, format)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{container.label(position)}: {error}") from None
    return info
