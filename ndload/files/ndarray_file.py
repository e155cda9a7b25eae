"""MXNet's NDArray format: a header, a record for each array, then the names."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np

from ndload._base.arrays import ArrayInfo, bfloat16
from ndload._core.base.errors import FormatError
from ndload._core.files.ndarray_parser import MAX_ARRAYS, MAX_NAME, MAX_RANK, Parser
from ndload.files.container import Container, Value
from ndload.files.inputs import Input
from ndload.files.payload import Write, write_values
from ndload.files.sparse import Sparse

MAGIC = struct.pack("<Q", 0x112)
V1, V2, V3 = (struct.pack("<I", 0xF993FAC8 + i) for i in range(3))
# A dtype's flag is its position here.
DTYPES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64", "bfloat16"),
)
STYPES = ("default", "row_sparse", "csr")
_DENSE = struct.pack("<i", STYPES.index("default"))
_CPU = struct.pack("<ii", 1, 0)
_INDEX = np.dtype(np.int64)


class NDArrayFile(Container):
    """An NDArray file or, with `raw`, one record with nothing around it."""

    format = "NDArray"

    def __init__(self, source: Input, raw: bool) -> None:
        def parse(lenient: bool) -> tuple[Parser, Any]:
            parser = Parser(source, dtype_of, Sparse, lenient)
            try:
                return parser, parser.read_raw() if raw else parser.read_container()
            except FormatError as error:
                return parser, error

        parser, contents = parse(lenient=False)
        # What may be one of MXNet's slips is taken for one if that accounts for every byte.
        if parser.saw_slip and (isinstance(contents, FormatError) or parser.offset < source.size):
            other, other_contents = parse(lenient=True)
            if other.offset == source.size and not isinstance(other_contents, FormatError):
                parser, contents = other, other_contents
        if isinstance(contents, FormatError):
            raise contents
        records, named = contents
        super().__init__(source, records, None if named is None else list(named))
        self.end = parser.offset


@lru_cache
def dtype_of(flag: int) -> np.dtype[Any]:
    """Return the dtype that a flag stands for."""
    return bfloat16() if DTYPES[flag] == "bfloat16" else np.dtype(DTYPES[flag])


@lru_cache(64)
def flag_of(dtype: np.dtype[Any]) -> int:
    """Return the flag of a dtype, of either byte order."""
    if dtype.name not in DTYPES:
        raise TypeError(f"an NDArray file cannot hold {dtype}, only {', '.join(DTYPES)}")
    return DTYPES.index(dtype.name)


def is_possible(shape: Sequence[object], dtype: np.dtype[Any]) -> bool:
    """Whether NumPy can make such an array, given the memory."""
    sizes = [size for size in shape if type(size) is int and size >= 0]
    if len(sizes) < len(shape) or len(shape) > MAX_RANK:
        return False
    return math.prod(filter(None, sizes)) * dtype.itemsize < 2**63


def write_ndarray(
    file: BinaryIO, infos: Sequence[ArrayInfo], value_at: Callable[[int], Value]
) -> None:
    """Write the arrays that `infos` describe. `value_at` gives an array, a `Sparse` or None."""
    if len(infos) > MAX_ARRAYS:
        raise ValueError(f"a file can hold at most {MAX_ARRAYS} arrays, not {len(infos)}")
    names = [_name(info.name) for info in infos if info.name is not None]
    has_scalar = any(info.shape == () for info in infos)
    # Only V3 has scalars, and MXNet 1.x reads no mixture of V3 and V2.
    version = V3 if has_scalar else V2
    file.write(MAGIC + struct.pack("<QQ", 0, len(infos)))
    for position in range(len(infos)):
        _write_record(file.write, value_at(position), version)
    file.write(struct.pack("<Q", len(names)) + b"".join(names))


def _name(name: str) -> bytes:
    text = name.encode()
    if len(text) > MAX_NAME:
        raise ValueError(f"the name {name[:40]!r}... is longer than {MAX_NAME} bytes")
    return struct.pack("<Q", len(text)) + text


def _write_record(write: Write, value: Value, version: bytes) -> None:
    if value is None:  # V3 marks it by an unknown rank, since its rank 0 is a scalar.
        write(version + _DENSE + struct.pack("<i", -1 if version == V3 else 0))
    elif isinstance(value, Sparse):
        _write_sparse(write, value)
    else:
        flag = flag_of(value.dtype)
        write(version + _DENSE + _shape(value.shape) + _CPU + struct.pack("<i", flag))
        write_values(write, value, dtype_of(flag))


@lru_cache(256)
def _shape(shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def _write_sparse(write: Write, value: Sparse) -> None:
    data, *indices = value.parts
    flag = flag_of(data.dtype)
    write(V2 + struct.pack("<i", STYPES.index(value.stype)))  # MXNet has no sparse V3.
    write(_shape(data.shape) + _shape(value.shape) + _CPU + struct.pack("<i", flag))
    for part in indices:
        write(struct.pack("<i", flag_of(_INDEX)) + _shape(part.shape))
    write_values(write, data, dtype_of(flag))
    for part in indices:
        write_values(write, part, _INDEX)
