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
from ndload._core.files import arena
from ndload._core.files.ndarray_parser import Parser
from ndload._core.files.ndarray_writer import Writer, encode_names
from ndload.files.container import Container
from ndload.files.inputs import Source
from ndload.files.payload import write_values
from ndload.files.sparse import Sparse

MAGIC = struct.pack("<Q", 0x112)
V1, V2, V3 = (struct.pack("<I", 0xF993FAC8 + i) for i in range(3))
MAX_RANK = 32
MAX_ARRAYS = 10_000_000
# A dtype's flag is its position here.
DTYPES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64", "bfloat16"),
)
# The flags of the dtypes that NumPy has itself, in native byte order.
FLAGS = {np.dtype(name): flag for flag, name in enumerate(DTYPES) if name != "bfloat16"}
STYPES = ("default", "row_sparse", "csr")
_CPU = struct.pack("<ii", 1, 0)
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
    file: BinaryIO, infos: Sequence[ArrayInfo], value_at: Callable[[int], Any]
) -> None:
    """Write the arrays that `infos` describe. `value_at` gives an array, a `Sparse` or None."""
    if len(infos) > MAX_ARRAYS:
        raise ValueError(f"a file can hold at most {MAX_ARRAYS} arrays, not {len(infos)}")
    ending = encode_names([info.name for info in infos if info.name is not None])
    has_scalar = any(info.shape == () for info in infos)
    # Only V3 has scalars, and MXNet 1.x reads no mixture of V3 and V2.
    version = V3 if has_scalar else V2
    writer = Writer(file.write, version, FLAGS)
    writer.write(MAGIC + struct.pack("<QQ", 0, len(infos)))
    for position in range(len(infos)):
        value = value_at(position)
        if writer.small_array(value):
            continue
        if value is None:
            writer.write(version + struct.pack("<ii", 0, -1 if has_scalar else 0))
        elif type(value) is Sparse:
            _write_sparse(writer.write, value)
        else:
            flag = flag_of(value.dtype)
            writer.dense_header(value.shape, flag)
            write_values(writer.write, value, dtype_of(flag))
        del value  # so that two arrays are not in memory while the next is read
    writer.write(ending)
    writer.flush()


def _shape(shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def _write_sparse(write: Callable[[Any], object], value: Sparse) -> None:
    data, *indices = value.parts
    flag = flag_of(data.dtype)
    write(V2 + struct.pack("<i", STYPES.index(value.stype)))  # MXNet has no sparse V3.
    write(_shape(data.shape) + _shape(value.shape) + _CPU + struct.pack("<i", flag))
    for part in indices:
        write(struct.pack("<i", flag_of(_INDEX)) + _shape(part.shape))
    for i, part in enumerate(value.parts):
        write_values(write, part, _INDEX if i else dtype_of(flag))
