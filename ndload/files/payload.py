"""Moving the values of dense arrays between memory and a file, fast and in little extra memory."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ndload._base.machine import most_threads
from ndload._base.threads import run_all
from ndload._core.files import arena
from ndload._core.files.blocks import Block, copy_small
from ndload.files.inputs import Input

# A "view" is of a buffer, and copied if it is not aligned. A "map" reads nothing until it is used.
Access = Literal["copy", "view", "map"]
Write = Callable[[bytes | memoryview], object]

# The most bytes that are read, or converted and written, at a time.
PIECE = 8 << 20
# The most bytes that a thread reads in a row. An error or Ctrl-C may wait for that many.
MAX_RUN = 256 << 20
# The values that are transposed at a time.
TILE = 4096
CACHE_LINE = 64


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    """Like `numpy.dtype`, also for the floats that NumPy lacks."""
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        name = getattr(ml_dtypes, name)
    return np.dtype(name)


def read_blocks(source: Input, blocks: list[Block], access: Access) -> list[NDArray[Any]]:
    """Return the array of each block."""
    if access == "copy" or source.memory is None:  # Only memory can be viewed.
        return _copy(source, blocks)
    arrays = [np.ndarray(b.shape, b.dtype, source.memory, b.offset) for b in blocks]
    return arrays if access == "map" else [a if a.flags.aligned else a.copy() for a in arrays]


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """View a C-contiguous array as bytes."""
    return array.reshape(-1).view(np.uint8)


def write_values(write: Write, array: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """Write the bytes of `array` as `dtype` in C order, converting a little at a time."""
    if array.size <= TILE:
        write(np.asarray(array, dtype).tobytes())
    elif array.size * dtype.itemsize <= PIECE:
        write(bytes_of(_in_c_order(array, dtype)).data)
    elif len(array) == 1:
        write_values(write, array[0], dtype)
    else:
        step = max(1, PIECE // (array.size // len(array) * dtype.itemsize))
        for start in range(0, len(array), step):
            write_values(write, array[start : start + step], dtype)


def _in_c_order(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.ndim < 2 or abs(array.strides[-1]) < CACHE_LINE:
        return np.ascontiguousarray(array, dtype)
    # NumPy would go along whole rows, and use one value of each cache line that it fetches.
    result = np.empty(array.shape, dtype)
    step = max(8, TILE * array.shape[-1] // array.size)
    for start in range(0, array.shape[-1], step):
        result[..., start : start + step] = array[..., start : start + step]
    return result


def _copy(source: Input, blocks: list[Block]) -> list[NDArray[Any]]:
    arrays, large = copy_small(source, blocks, arena.MIN_SIZE)
    if not large:
        return arrays
    # Threads that took turns along a file would defeat the system's read-ahead from a disk, and
    # fault in the same huge pages. So each takes a long run of pieces.
    threads = most_threads() if source.thread_safe else 1
    run_size = min(MAX_RUN, max(PIECE, sum(blocks[i].nbytes for i in large) // threads + 1))
    runs: dict[int, list[tuple[int, NDArray[np.uint8]]]] = {}
    done = 0
    for i, array in zip(large, arena.allocate([blocks[i] for i in large]), strict=True):
        arrays[i] = array
        for start in range(0, array.nbytes, PIECE):
            out = bytes_of(array)[start : start + PIECE]
            runs.setdefault(done // run_size, []).append((blocks[i].offset + start, out))
            done += len(out)

    def fill(run: list[tuple[int, NDArray[np.uint8]]]) -> None:
        for offset, out in run:
            source.read_into(offset, out)

    run_all(fill, runs.values(), threads)
    return arrays
