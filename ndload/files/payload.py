"""Moving the values of dense arrays between memory and a file, fast and in little extra memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.machine import most_threads
from ndload._base.threads import run_all
from ndload._core.files import arena
from ndload._core.files.blocks import Block, copy_small

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.files.inputs import Source

# The bytes that a thread takes at a time.
SHARE = 4 * arena.HUGE_PAGE
# The most shares that a thread reads in a row. An error or Ctrl-C may wait for that many.
MAX_RUN = 32
# The values that are transposed at a time.
TILE = 4096


def read_blocks(source: Source, blocks: list[Block], view: bool, any_alignment: bool) -> list[Any]:
    """Return the array of each block: with `view` a view if possible, otherwise a copy."""
    if not view:
        return _copy(source, blocks)
    arrays: list[Any] = [np.ndarray(b.shape, b.dtype, source.memory, b.offset) for b in blocks]
    return arrays if any_alignment else [a if a.flags.aligned else a.copy() for a in arrays]


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """View a C-contiguous array as bytes."""
    return array.reshape(-1).view(np.uint8)


def write_values(write: Callable[[Any], object], array: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """Write the bytes of `array` as `dtype` in C order, converting a little at a time."""
    if array.size * dtype.itemsize <= SHARE:
        write(bytes_of(_in_c_order(array, dtype)).data)
    elif len(array) == 1:
        write_values(write, array[0], dtype)
    else:
        step = max(1, SHARE // (array.size // len(array) * dtype.itemsize))
        for start in range(0, len(array), step):
            write_values(write, array[start : start + step], dtype)


def _in_c_order(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.ndim < 2 or array.size <= TILE or abs(array.strides[-1]) < 64:
        return np.ascontiguousarray(array, dtype)
    # NumPy would go along whole rows, and use one value of each cache line that it fetches.
    result = np.empty(array.shape, dtype)
    step = max(8, TILE * array.shape[-1] // array.size)
    for start in range(0, array.shape[-1], step):
        result[..., start : start + step] = array[..., start : start + step]
    return result


def _copy(source: Source, blocks: list[Block]) -> list[Any]:
    arrays, large = copy_small(source, blocks, arena.MIN_SIZE)
    if not large:
        return arrays
    # A share is a list of (position, first byte, last byte + 1). Shares end where huge pages do,
    # so that no two threads fault in the same one.
    shares: list[list[tuple[int, int, int]]] = []
    room = 0
    for i, array in zip(large, arena.allocate([blocks[i] for i in large]), strict=True):
        arrays[i], start = array, 0
        while start < array.nbytes:
            if room == 0:
                shares.append([])
                room = SHARE
            stop = min(array.nbytes, start + room)
            shares[-1].append((i, start, stop))
            room -= arena.padded(stop - start)
            start = stop

    def fill(run: list[list[tuple[int, int, int]]]) -> None:
        for share in run:
            pieces = [(blocks[i].offset + a, bytes_of(arrays[i])[a:b]) for i, a, b in share]
            source.read_many(pieces)

    if len(shares) > 1 and len(large) > 1:
        source.expect(blocks[large[0]].offset, blocks[large[-1]].offset + arrays[large[-1]].nbytes)
    # Threads that took turns along a file would defeat the system's read-ahead from a disk.
    threads = most_threads() if source.thread_safe else 1
    size = min(MAX_RUN, -(-len(shares) // threads))
    run_all(fill, [shares[i : i + size] for i in range(0, len(shares), size)], threads)
    return arrays
