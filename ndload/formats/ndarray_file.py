"""MXNet's NDArray format: a header, a record for each array, then the names."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ndload._core import arena
from ndload._core.errors import FormatError
from ndload._core.ndarray_parser import Parser
from ndload.formats.arrays import bfloat16
from ndload.formats.container import Container
from ndload.formats.payload import write_values
from ndload.formats.sources import Source
from ndload.formats.sparse import Sparse

MAGIC = struct.pack("<Q", 0x112)
V1, V2, V3 = (struct.pack("<I", 0xF993FAC8 + i) for i in range(3))
MAX_RANK = 32
MAX_NAME = 1 << 20
# A dtype's flag is its position here.
DTYPES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64", "bfloat16"),
)
STYPES = ("default", "row_sparse", "csr")
_CPU = struct.pack("<ii", 1, 0)
# Below this many bytes, a copy costs less than a view.
_SMALL = 1 << 14
_INDEX = np.dtype(np.int64)


class NDArrayFile(Container):
    """An NDArray file or, with `raw`, one record with nothing around it.

    With `eager`, small arrays are read along with the headers, which is much faster.
    """

    format = "NDArray"

    def __init__(self, source: Source, raw: bool, eager: bool) -> None:
        def parse(lenient: bool) -> tuple[Parser, Any]:
            parser = Parser(source, dtype_of, Sparse, lenient, arena.MIN_SIZE if eager else 0)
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
        super().__init__(source, contents[0], contents[1], parser.unread)
        self.end = parser.offset


def dtype_of(flag: int) -> np.dtype[Any]:
    """Return the dtype that a flag stands for."""
    return bfloat16() if DTYPES[flag] == "bfloat16" else np.dtype(DTYPES[flag])


@lru_cache(64)
def flag_of(dtype: np.dtype[Any]) -> int:
    """Return the flag of a dtype, of either byte order."""
    if dtype.name not in DTYPES:
        raise TypeError(f"an NDArray file cannot hold {dtype}, only {', '.join(DTYPES)}")
    return DTYPES.index(dtype.name)


def check_storable(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Raise if the format cannot hold such an array."""
    flag_of(dtype)
    if len(shape) > MAX_RANK:
        raise ValueError(f"an array can have at most {MAX_RANK} dimensions, not {len(shape)}")


def encode_names(names: Sequence[str] | None) -> bytearray:
    """Return the end of a file."""
    encoded = bytearray(struct.pack("<Q", len(names or ())))
    for name in names or ():
        if not isinstance(name, str):
            raise TypeError(f"names must be strings, not {type(name).__name__} such as {name!r}")
        text = name.encode()
        if len(text) > MAX_NAME:
            raise ValueError(f"the name {name[:40]!r}... is longer than {MAX_NAME} bytes")
        encoded += len(text).to_bytes(8, "little")
        encoded += text
    return encoded


def write_ndarray(
    write: Callable[[Any], object],
    values: Iterable[Any],
    count: int,
    names: Sequence[str] | None,
    has_scalar: bool,
) -> None:
    """Write `count` values, each an array, a `Sparse` or None."""
    ending = encode_names(names)
    # Only V3 has scalars, and MXNet 1.x reads no mixture of V3 and V2.
    version = V3 if has_scalar else V2
    write(MAGIC + struct.pack("<QQ", 0, count))
    for value in values:
        if value is None:
            write(version + struct.pack("<ii", 0, -1 if has_scalar else 0))
        elif type(value) is Sparse:
            _write_sparse(write, value)
        else:
            header, dtype = _dense_header(version, value.shape, value.dtype)
            if value.nbytes < _SMALL and value.dtype is dtype:
                write(header + value.tobytes())
            else:
                write(header)
                write_values(write, value, dtype)
        del value  # so that two arrays are not in memory while the next is read
    write(ending)


def _shape(shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


@lru_cache(1024)
def _dense_header(
    version: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[bytes, np.dtype[Any]]:
    flag = flag_of(dtype)
    return version + bytes(4) + _shape(shape) + _CPU + struct.pack("<i", flag), dtype_of(flag)


def _write_sparse(write: Callable[[Any], object], value: Sparse) -> None:
    data, *indices = value.parts
    flag = flag_of(data.dtype)
    write(V2 + struct.pack("<i", STYPES.index(value.stype)))  # MXNet has no sparse V3.
    write(_shape(data.shape) + _shape(value.shape) + _CPU + struct.pack("<i", flag))
    for part in indices:
        write(struct.pack("<i", flag_of(_INDEX)) + _shape(part.shape))
    for i, part in enumerate(value.parts):
        write_values(write, part, _INDEX if i else dtype_of(flag))
