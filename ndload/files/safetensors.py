"""The safetensors format: a length, a JSON header of that length, then the values end to end.

Its own library reads only from a path and writes only what is all in memory, so it is not used.
"""

import json
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.errors import FormatError
from ndload._core.files.blocks import Block
from ndload.files.container import Container, Key, Record, name_of
from ndload.files.inputs import Input
from ndload.files.payload import dtype_named, write_values

# In the order in which the library stores arrays. With the widest first, all are aligned.
DTYPES = {
    "U64": "uint64",
    "I64": "int64",
    "F64": "float64",
    "C64": "complex64",
    "F32": "float32",
    "U32": "uint32",
    "I32": "int32",
    "BF16": "bfloat16",
    "F16": "float16",
    "U16": "uint16",
    "I16": "int16",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "I8": "int8",
    "U8": "uint8",
    "BOOL": "bool",
}
MAX_HEADER = 100_000_000  # The library's own limit.
_CODES = {name: code for code, name in DTYPES.items()}
_METADATA = "__metadata__"


class SafetensorsFile(Container):
    """A safetensors file. With `only`, other arrays may be of types that NumPy lacks."""

    format = "safetensors"

    def __init__(self, source: Input, only: Collection[Key] | None) -> None:
        length = int.from_bytes(source.read(0, 8), "little")
        start = 8 + length
        try:
            if length > min(MAX_HEADER, source.size - 8):
                raise ValueError(f"a header of {length} bytes, in a file of {source.size}")
            header = json.loads(source.read(8, length).decode(), object_pairs_hook=_without_twins)
            self.metadata = dict(header.pop(_METADATA, None) or {})
            blocks: dict[Key, Record] = {}
            end = start
            for name in sorted(header, key=lambda name: header[name]["data_offsets"]):
                first, last = header[name]["data_offsets"]
                if start + first != end or not end <= start + last <= source.size:
                    raise ValueError(
                        f"array {name!r} has bytes {start + first} to {start + last}, but should "
                        f"start at {end} and end by {source.size}; the file may be truncated"
                    )
                wanted = only is None or name in only
                blocks[name] = _block(name, header[name], end, last - first) if wanted else None
                end = start + last
        except (KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else error
            raise FormatError(
                f"{source.name}: expected a safetensors file that ndload can read, "
                f"but in the header at offset 8: {problem}."
            ) from None
        super().__init__(source, blocks, only)
        self.end = end


def _without_twins(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a name occurs twice")
    return fields


def _block(name: str, fields: Mapping[str, Any], offset: int, nbytes: int) -> Block:
    code, shape = fields["dtype"], tuple(fields["shape"])
    try:
        block = Block(offset, shape, dtype_named(DTYPES[code]))
    except (KeyError, ValueError):
        problem = f"NumPy cannot hold array {name!r}, {code} of shape {shape!r:.200}"
        raise ValueError(problem) from None
    if block.nbytes != nbytes:
        raise ValueError(f"array {name!r} needs {block.nbytes} bytes, and has {nbytes}")
    return block


@lru_cache(64)
def code_of(dtype: np.dtype[Any]) -> str:
    """Return a dtype, of either byte order, as a header spells it."""
    if dtype.name not in _CODES:
        raise TypeError(f"a safetensors file cannot hold {dtype}")
    return _CODES[dtype.name]


def write_safetensors(
    file: BinaryIO,
    arrays: Mapping[Key, Any],
    fetch: Callable[[Key], NDArray[Any]],
    metadata: Mapping[str, str],
) -> None:
    """Write the values that `fetch` gives for dense `arrays`, byte for byte as the library does."""
    if _METADATA in arrays:
        raise ValueError(f"safetensors keeps the name {_METADATA!r} for itself")
    codes = {key: code_of(array.dtype) for key, array in arrays.items()}
    ranks = {code: rank for rank, code in enumerate(DTYPES)}
    order = sorted(arrays, key=lambda key: (ranks[codes[key]], name_of(key)))
    header: dict[str, object] = {_METADATA: metadata} if metadata else {}
    end = 0
    for key in order:
        start, end = end, end + arrays[key].nbytes
        fields = {"dtype": codes[key], "shape": arrays[key].shape, "data_offsets": [start, end]}
        header[name_of(key)] = fields
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # so that the values are aligned
    if len(text) > MAX_HEADER:
        raise ValueError(f"a safetensors header can have {MAX_HEADER} bytes, not {len(text)}")
    file.write(len(text).to_bytes(8, "little") + text)
    for key in order:
        write_values(file.write, fetch(key), dtype_named(DTYPES[codes[key]]))
