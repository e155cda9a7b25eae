"""NumPy's .npy format, with the spellings of bfloat16 that MXNet 2 adds."""

import ast
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ndload._base.arrays import bfloat16
from ndload._core.base.errors import FormatError
from ndload._core.files.blocks import Block
from ndload.files.container import Container, Key
from ndload.files.detect import NPY
from ndload.files.inputs import Input
from ndload.files.payload import Access, write_values

# NumPy's own limit, above which parsing the header is not safe.
MAX_HEADER = 10_000
_BFLOAT16 = [("bfloat16", "<u2")]


class NpyBlock(Block):
    """The values of an npy. In Fortran order, the block is the transpose of `shape`."""

    header: bytes
    fortran: bool

    def arrange(self, array: NDArray[Any], access: Access) -> NDArray[Any]:
        """Put the elements of a block that was read in C order where they belong."""
        if access == "copy" and not array.dtype.isnative:
            native = array.dtype.newbyteorder("=")
            if array.dtype.names:  # Each field has its own byte order.
                array = array.astype(native)
            else:
                array = array.byteswap(inplace=True).view(native)
        return array.reshape(self.shape[::-1]).T if self.fortran else array


class NpyFile(Container):
    """One array with no name."""

    format = "npy"

    def __init__(self, source: Input, only: Collection[Key] | None) -> None:
        block = read_block(source.read, 0, source.size, f"{source.name}: array 0")
        super().__init__(source, [block], only)
        self.end = block.offset + block.nbytes

    def read_blocks(self, blocks: list[Any], access: Access) -> list[NDArray[Any]]:
        arrays = super().read_blocks(blocks, access)
        return [block.arrange(array, access) for block, array in zip(blocks, arrays, strict=True)]


def read_header(read: Callable[[int, int], bytes], start: int, label: str) -> bytes:
    """Return everything before the values of the npy at `start`."""
    head = read(start, 12)  # the magic, two bytes of version, and the length of the rest
    width = 2 if head[6:7] == b"\x01" else 4
    length = int.from_bytes(head[8 : 8 + width], "little")
    size = 8 + width + length
    if len(head) >= 8 and (head[:6] != NPY or not 1 <= head[6] <= 3):
        problem = f"expected an npy of version 1 to 3, found the bytes {head[:8]!r}"
    elif length > MAX_HEADER:
        problem = f"expected an npy header of at most {MAX_HEADER} bytes, found {length}"
    elif len(header := read(start, size)) < size:
        problem = f"the npy header needs {size} bytes, but only {len(header)} remain (truncated)"
    else:
        return header
    raise FormatError(f"{label}, offset {start}: {problem}.")


def read_block(read: Callable[[int, int], bytes], start: int, size: int, label: str) -> NpyBlock:
    """Describe the npy of `size` bytes at `start`. `read(offset, count)` returns bytes."""
    header = read_header(read, start, label)
    try:
        shape, dtype, fortran = _parse(header)
        block = NpyBlock(start + len(header), shape, dtype)
    except ValueError as error:
        raise FormatError(f"{label}, offset {start}: {error}.") from None
    block.header, block.fortran = header, fortran
    if block.nbytes > size - len(header):
        raise FormatError(
            f"{label}, offset {block.offset}: {dtype} of shape {shape} needs {block.nbytes} bytes, "
            f"but only {size - len(header)} remain. "
            "The file looks truncated; copy or write it again."
        )
    return block


@lru_cache(256)
def _parse(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any], bool]:
    text = header[10 if header[6] == 1 else 12 :]
    try:
        # Python 2 wrote shapes such as (3L, 4L).
        plain = re.sub(rb"(?<=\d)L(?=[^']*$)", b"", text)
        fields = ast.literal_eval(plain.decode("utf-8" if header[6] == 3 else "latin-1"))
        descr, fortran, shape = fields["descr"], fields["fortran_order"], tuple(fields["shape"])
        dtype = bfloat16() if descr in (_BFLOAT16, "<b2") else np.lib.format.descr_to_dtype(descr)
    except Exception:  # Both parsers raise many kinds, MemoryError and SyntaxError among them.
        raise ValueError(f"expected an npy header, found {text.rstrip()[:200]!r}") from None
    if dtype.hasobject:
        raise ValueError("expected numbers, found pickled Python objects, which ndload never opens")
    if dtype.itemsize == 0 or dtype.shape:
        raise ValueError(f"expected a dtype of single values, found {dtype}")
    return shape, dtype, bool(fortran)


@lru_cache(64)
def descr_of(dtype: np.dtype[Any]) -> object:
    """Return a dtype as a header spells it, or raise if it would not come back as it is."""
    if dtype.name == "bfloat16":
        return _BFLOAT16
    with suppress(TypeError):  # NumPy has a spelling for some of ml_dtypes' that it cannot read.
        if dtype.itemsize and not dtype.hasobject:
            descr = np.lib.format.dtype_to_descr(dtype)
            if np.lib.format.descr_to_dtype(descr) == dtype:
                return descr
    raise TypeError(f"npy and npz cannot hold {dtype}")


def write_npy(file: IO[bytes], array: NDArray[Any]) -> None:
    """Write an array in C order."""
    fields = {"descr": descr_of(array.dtype), "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(file, fields)
    write_values(file.write, array, array.dtype)
