"""The safetensors format: a length, a JSON header of that length, then the values end to end.

Its own library reads only from a path and writes only what is all in memory, so it is not used.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import ml_dtypes
import numpy as np

from ndload._base.arrays import ArrayInfo
from ndload._core.base.errors import FormatError
from ndload._core.files.blocks import Block
from ndload.files.container import Container
from ndload.files.inputs import Input
from ndload.files.ndarray_file import is_possible
from ndload.files.payload import write_values

if TYPE_CHECKING:
    from numpy.typing import NDArray

# In the order in which the library stores arrays. With the widest first, all are aligned.
DTYPES: dict[str, np.dtype[Any]] = {
    "U64": np.dtype("uint64"),
    "I64": np.dtype("int64"),
    "F64": np.dtype("float64"),
    "C64": np.dtype("complex64"),
    "F32": np.dtype("float32"),
    "U32": np.dtype("uint32"),
    "I32": np.dtype("int32"),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F16": np.dtype("float16"),
    "U16": np.dtype("uint16"),
    "I16": np.dtype("int16"),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "I8": np.dtype("int8"),
    "U8": np.dtype("uint8"),
    "BOOL": np.dtype("bool"),
}
MAX_HEADER = 100_000_000  # The library's own limit.
_CODES = {dtype: code for code, dtype in DTYPES.items()}
_METADATA = "__metadata__"


class SafetensorsFile(Container):
    """A safetensors file. With `only`, other arrays may be of types that NumPy lacks."""

    format = "safetensors"

    def __init__(self, source: Input, only: Collection[str | int] | None) -> None:
        length = int.from_bytes(source.read(0, 8), "little")
        start = 8 + length
        try:
            if length > min(MAX_HEADER, source.size - 8):
                raise ValueError(f"a header of {length} bytes, in a file of {source.size}")
            header = json.loads(source.read(8, length).decode(), object_pairs_hook=_without_twins)
            self.metadata = dict(header.pop(_METADATA, None) or {})
            blocks: dict[str, Block | None] = {}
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
        super().__init__(source, blocks.values(), list(blocks))
        self.end = end


def _without_twins(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a name occurs twice")
    return fields


def _block(name: str, fields: Mapping[str, Any], offset: int, nbytes: int) -> Block:
    code, shape = fields["dtype"], tuple(fields["shape"])
    if code not in DTYPES or not is_possible(shape, DTYPES[code]):
        raise ValueError(f"NumPy cannot hold array {name!r}, {code} of shape {shape!r:.200}")
    block = Block(offset, shape, DTYPES[code])
    if block.nbytes != nbytes:
        raise ValueError(f"array {name!r} needs {block.nbytes} bytes, and has {nbytes}")
    return block


def check_dtype(dtype: np.dtype[Any]) -> None:
    """Raise if the format cannot hold values of `dtype`."""
    if dtype.newbyteorder("=") not in _CODES:
        raise TypeError(f"a safetensors file cannot hold {dtype}")


def write_safetensors(
    file: BinaryIO,
    infos: Sequence[ArrayInfo],
    value_at: Callable[[int], NDArray[Any]],
    metadata: Mapping[str, str],
) -> None:
    """Write the dense arrays that `infos` describe, byte for byte as the library would."""
    if any(info.name == _METADATA for info in infos):
        raise ValueError(f"safetensors keeps the name {_METADATA!r} for itself")
    codes = [_CODES[np.dtype(info.dtype).newbyteorder("=")] for info in infos]
    ranks = {code: rank for rank, code in enumerate(DTYPES)}
    order = sorted(range(len(infos)), key=lambda i: (ranks[codes[i]], infos[i].name))
    header: dict[str | None, object] = {_METADATA: metadata} if metadata else {}
    end = 0
    for i in order:
        start, end = end, end + infos[i].nbytes
        fields = {"dtype": codes[i], "shape": infos[i].shape, "data_offsets": [start, end]}
        header[infos[i].name] = fields
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # so that the values are aligned
    if len(text) > MAX_HEADER:
        raise ValueError(f"a safetensors header can have {MAX_HEADER} bytes, not {len(text)}")
    file.write(len(text).to_bytes(8, "little") + text)
    for i in order:
        write_values(file.write, value_at(i), DTYPES[codes[i]])
