"""Moving the values of dense arrays between memory and a file, fast and in little extra memory."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ndload._core.blocks import Block, copy_small
from ndload.formats import arena

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.formats.sources import Source

Task = TypeVar("Task")

# The bytes that a thread takes at a time.
SHARE = 4 * arena.HUGE_PAGE
# More threads than this gain nothing: memory bandwidth is the limit.
MAX_THREADS = 8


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
        write(bytes_of(np.ascontiguousarray(array, dtype)).data)
    elif len(array) == 1:
        write_values(write, array[0], dtype)
    else:
        step = max(1, SHARE // (array.size // len(array) * dtype.itemsize))
        for start in range(0, len(array), step):
            write_values(write, array[start : start + step], dtype)


def run_all(work: Callable[[Task], object], tasks: Iterable[Task], threads: int) -> None:
    """Call `work` on each task, in at most `threads` threads, of which the caller is one."""
    queue = deque(tasks)
    errors: list[BaseException] = []

    def drain() -> None:
        while not errors:
            try:
                task = queue.popleft()
            except IndexError:
                return
            try:
                work(task)
            except BaseException as error:
                errors.append(error)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = min(threads, cores or 1, MAX_THREADS, len(queue))
    helpers = [threading.Thread(target=drain, name="ndload-read") for _ in range(count - 1)]
    for helper in helpers:
        helper.start()
    try:
        drain()
    finally:  # Nothing may go on reading a file that the caller is about to close.
        queue.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]


def _copy(source: Source, blocks: list[Block]) -> list[Any]:
    arrays, large = copy_small(source, blocks, arena.MIN_SIZE)
    shares: list[list[tuple[int, NDArray[np.uint8]]]] = []
    room = 0
    for i, out in zip(large, arena.allocate([blocks[i].nbytes for i in large]), strict=True):
        arrays[i] = out.view(blocks[i].dtype).reshape(blocks[i].shape)
        offset = blocks[i].offset
        while len(out):
            if room <= 0:
                shares.append([])
                room = SHARE
            piece, out = out[:room], out[room:]
            shares[-1].append((offset, piece))
            offset += len(piece)
            room -= arena.padded(len(piece))  # so that no two threads fault in one huge page

    def fill(share: list[tuple[int, NDArray[np.uint8]]]) -> None:
        for offset, piece in share:
            source.read_into(offset, piece)

    run_all(fill, shares, len(shares) if source.thread_safe else 1)
    return arrays
