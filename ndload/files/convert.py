"""Rewriting a file of arrays in another format, with one array in memory at a time."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ndload._base.arrays import ArrayInfo
from ndload._base.atomic import atomic_path, atomic_write
from ndload._core.files.ndarray_writer import encode_names
from ndload.files.container import Container
from ndload.files.inputs import is_url
from ndload.files.ndarray_file import check_storable, write_ndarray
from ndload.files.npz import write_npz
from ndload.files.safetensors import write_safetensors
from ndload.files.sparse import PARTS, Sparse, assemble

FORMATS = ("ndarray", "npz", "safetensors")


def convert(
    container: Container, target: str, kind: str, dense: bool, advance: Callable[[int], object]
) -> list[ArrayInfo]:
    """Write the arrays as one of `FORMATS`, and describe them. `advance` is told of bytes done."""
    if is_url(target):
        raise ValueError(f"{target}: the output must be a local path")
    # The library renames its output over the path, which would replace a device or a pipe.
    if kind == "safetensors" and os.path.exists(target) and not os.path.isfile(target):
        raise ValueError(f"{target}: safetensors can be written only to an ordinary file")
    positions = range(len(container.records))
    container.check_size(positions)
    infos = [_plan(container, position, kind, dense) for position in positions]

    def as_planned(value: Any, info: ArrayInfo) -> Any:
        if dense and isinstance(value, Sparse):
            return assemble(value).toarray().astype(info.dtype, copy=False)
        return value

    values = map(as_planned, container.values(advance), infos)
    if kind == "safetensors":
        with atomic_path(target) as draft:
            write_safetensors(draft, infos, values)
    else:
        with atomic_write(target, sum(info.nbytes for info in infos)) as file:
            if kind == "npz":
                write_npz(file, infos, values)
            else:
                has_scalar = any(info.shape == () for info in infos)
                names = encode_names(container.names or [])
                write_ndarray(file.write, values, len(infos), names, has_scalar)
    return infos


def _plan(container: Container, position: int, kind: str, dense: bool) -> ArrayInfo:
    """Describe an array as it will be written, or raise if it cannot be."""
    info, label = container.infos[position], container.label(position)
    if info.name is None and kind != "ndarray":
        info = info._replace(name=f"arr_{position}")
    if info.shape is None:
        if kind != "ndarray":
            raise ValueError(f"{label} is a none array, which {kind} cannot hold")
        return info
    shape, dtype = info.shape, np.dtype(info.dtype)
    if info.stype in PARTS and dense:
        info = info._replace(stype="default", nbytes=math.prod(shape) * dtype.itemsize)
    elif info.stype in PARTS and kind == "safetensors":
        raise ValueError(f"{label} is {info.stype}, which safetensors cannot hold; give --dense")
    if kind == "ndarray":
        try:
            check_storable(shape, dtype)
        except TypeError as error:
            raise TypeError(f"{label}: {error}") from None
    return info
