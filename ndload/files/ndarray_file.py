"""MXNet's NDArray format: a header, a record for each array, then the names."""

import struct
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np

from ndload._core.base.errors import FormatError
from ndload._core.files.ndarray_parser import MAX_ARRAYS, MAX_NAME, Parser
from ndload.files.container import Container, Key, Record, Value
from ndload.files.detect import NDARRAY, V2, V3
from ndload.files.inputs import Input
from ndload.files.payload import Write, dtype_named, write_values
from ndload.files.sparse import Sparse

# A dtype's flag is its position here.
DTYPES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64", "bfloat16"),
)
STYPES = ("default", "row_sparse", "csr")
_CPU = struct.pack("<ii", 1, 0)


class NDArrayFile(Container):
    """An NDArray file or, with `raw`, one record with nothing around it."""

    format = "NDArray"

    def __init__(self, source: Input, raw: bool, only: Collection[Key] | None) -> None:
        parser, records = _parse(source, raw, lenient=False)
        # What may be one of MXNet's slips is taken for one if that accounts for every byte.
        if parser.saw_slip and (isinstance(records, FormatError) or parser.offset < source.size):
            other, other_records = _parse(source, raw, lenient=True)
            if other.offset == source.size and not isinstance(other_records, FormatError):
                parser, records = other, other_records
        if isinstance(records, FormatError):
            raise records
        super().__init__(source, records, only)
        self.end = parser.offset


def _parse(
    source: Input, raw: bool, lenient: bool
) -> tuple[Parser, dict[Key, Record] | list[Record] | FormatError]:
    parser = Parser(source, DTYPES, dtype_named, Sparse, lenient)
    try:
        return parser, parser.read_raw() if raw else parser.read_container()
    except FormatError as error:
        return parser, error


@lru_cache(64)
def flag_of(dtype: np.dtype[Any]) -> int:
    """Return the flag of a dtype, of either byte order."""
    if dtype.name not in DTYPES:
        raise TypeError(f"an NDArray file cannot hold {dtype}, only {', '.join(DTYPES)}")
    return DTYPES.index(dtype.name)


def write_ndarray(
    file: BinaryIO, arrays: Mapping[Key, Record | Value], fetch: Callable[[Key], Value]
) -> None:
    """Write the values that `fetch` gives for the keys of `arrays`."""
    if len(arrays) > MAX_ARRAYS:
        raise ValueError(f"a file can hold at most {MAX_ARRAYS} arrays, not {len(arrays)}")
    names = [key.encode() for key in arrays if isinstance(key, str)]
    if len(longest := max(names, key=len, default=b"")) > MAX_NAME:
        raise ValueError(f"the name {longest[:40]!r}... is longer than {MAX_NAME} bytes")
    has_scalar = any(array is not None and not array.shape for array in arrays.values())
    # Only V3 has scalars, and MXNet 1.x reads no mixture of V3 and V2.
    version = V3 if has_scalar else V2
    file.write(NDARRAY + struct.pack("<QQ", 0, len(arrays)))
    for key in arrays:
        _write_record(file.write, fetch(key), version)
    file.write(struct.pack("<Q", len(names)))
    file.write(b"".join([struct.pack("<Q", len(name)) + name for name in names]))


def _write_record(write: Write, value: Value, version: bytes) -> None:
    if value is None:  # V3 marks it by an unknown rank, since its rank 0 is a scalar.
        write(version + struct.pack("<ii", 0, -1 if version == V3 else 0))
        return
    flag = flag_of(value.dtype)
    if not isinstance(value, Sparse):
        write(_start(version, "default", flag, value.shape))
        write_values(write, value, dtype_named(DTYPES[flag]))
        return
    data, *indices = value.parts
    write(_start(V2, value.stype, flag, data.shape, value.shape))  # MXNet has no sparse V3.
    for part in indices:
        write(struct.pack("<iiq", DTYPES.index("int64"), 1, len(part)))
    write_values(write, data, dtype_named(DTYPES[flag]))
    for part in indices:
        write_values(write, part, np.dtype(np.int64))


@lru_cache(256)
def _start(version: bytes, stype: str, flag: int, *shapes: tuple[int, ...]) -> bytes:
    """Return a record's fields up to its dtype."""
    sizes = b"".join(struct.pack(f"<i{len(shape)}q", len(shape), *shape) for shape in shapes)
    return version + struct.pack("<i", STYPES.index(stype)) + sizes + _CPU + struct.pack("<i", flag)
