"""The safetensors format, through its own library."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ndload._base.arrays import ArrayInfo, bfloat16
from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload._core.files.blocks import Block
from ndload.files.container import Container
from ndload.files.inputs import Source
from ndload.files.ndarray_file import is_possible
from ndload.files.payload import SHARE, write_values

_KINDS = {"F": "float", "I": "int", "U": "uint", "C": "complex"}
_METADATA = "__metadata__"


class SafetensorsFile(Container):
    """The library checks the file and lists it. The values are then read like any others."""

    format = "safetensors"

    def __init__(self, source: Source) -> None:
        if source.path is None:
            raise FormatError(f"{source.name}: a safetensors file can be read only from a path.")
        blocks = _blocks(source.path, source.name)
        super().__init__(source, list(blocks.values()), blocks)


def _blocks(path: str, label: str) -> dict[str, Block]:
    library = require("safetensors", "safetensors")
    try:
        with library.safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            layouts = {name: (s.get_shape(), s.get_dtype()) for name, s in slices.items()}
    except library.SafetensorError as error:
        raise FormatError(
            f"{label}: expected a safetensors file, found damage ({error})."
        ) from None
    with open(path, "rb") as file:
        offset = 8 + int.from_bytes(file.read(8), "little")
    blocks = {}
    for name, (shape, code) in layouts.items():  # The library has checked that they adjoin.
        try:
            dtype = _dtype(code)
        except (KeyError, TypeError):
            dtype = None
        if dtype is None or not is_possible(shape, dtype):
            raise FormatError(
                f"{label}: array {name!r}, offset {offset}: "
                f"expected an array that NumPy can hold, found {code} of shape {shape!r:.200}."
            )
        blocks[name] = Block(offset, tuple(shape), dtype)
        offset += blocks[name].nbytes
    return blocks


def _dtype(code: str) -> np.dtype[Any]:
    if code == "BF16":
        return bfloat16()
    return np.dtype("bool" if code == "BOOL" else _KINDS[code[0]] + code[1:])


def write_safetensors(path: str, infos: Sequence[ArrayInfo], values: Iterable[Any]) -> None:
    """Write dense arrays, of which only one need be in memory."""
    library = require("safetensors", "safetensors")
    if any(info.name == _METADATA for info in infos):
        raise ValueError(f"safetensors keeps the name {_METADATA!r} for itself")
    # The library takes all arrays at once. So unless they are few bytes, it lays the file out with
    # zeros, which take no memory, and each array is then written over its place.
    at_once = sum(info.nbytes for info in infos) <= SHARE
    zeros = np.zeros(max((info.nbytes for info in infos), default=0), np.uint8)
    arrays = (
        (np.asarray(value, value.dtype.newbyteorder("="), "C") for value in values)
        if at_once
        else (np.ndarray(i.shape or (), np.dtype(i.dtype).newbyteorder("="), zeros) for i in infos)
    )
    named = dict(zip((info.name for info in infos), arrays, strict=True))
    try:
        require("safetensors.numpy", "safetensors").save_file(named, path)
    except library.SafetensorError as error:
        raise ValueError(f"safetensors cannot write this: {error}") from None
    if at_once:
        return
    blocks = _blocks(path, path)
    values = iter(values)
    with open(path, "r+b") as file:
        for info in infos:
            block = blocks[str(info.name)]
            file.seek(block.offset)
            write_values(file.write, next(values), block.dtype)
