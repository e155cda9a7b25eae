"""Fresh memory for many arrays at once.

Page faults cost more than the copy that causes them. Side by side in one mapping, arrays of any
size get huge pages, and each still returns its own pages to the system when it dies.
"""

from __future__ import annotations

import mmap
import weakref
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

PAGE = mmap.PAGESIZE
HUGE_PAGE = 2 << 20
# Smaller arrays gain nothing. At this size, no more than two share a page.
MIN_SIZE = 4 * PAGE


def padded(nbytes: int) -> int:
    """Return the room that an array takes, so that the next starts on a cache line."""
    return nbytes + -nbytes % 64


def allocate(sizes: list[int]) -> list[NDArray[np.uint8]]:
    """Return uninitialised memory of each size, which is at least `MIN_SIZE`."""
    if sum(sizes) < 2 * HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return [np.empty(size, np.uint8) for size in sizes]
    arena = _Arena(sizes)
    return [arena.lease(i, size) for i, size in enumerate(sizes)]


class _Arena:
    def __init__(self, sizes: list[int]) -> None:
        total = sum(map(padded, sizes))
        try:
            self.mapping = mmap.mmap(-1, total + HUGE_PAGE + PAGE, flags=mmap.MAP_PRIVATE)
        except OSError:
            raise MemoryError(f"cannot allocate {total} bytes; try mmap=True or names=") from None
        start = -np.frombuffer(self.mapping, np.uint8).ctypes.data % HUGE_PAGE
        with suppress(OSError):  # The kernel was built without huge pages.
            self.mapping.madvise(mmap.MADV_HUGEPAGE, start, total)
        self.starts = list(accumulate(map(padded, sizes), initial=start))
        self.alive = set(range(len(sizes)))

    def lease(self, i: int, size: int) -> NDArray[np.uint8]:
        start = self.starts[i]
        array = np.frombuffer(memoryview(self.mapping)[start : start + size], np.uint8)
        # Every view keeps `array` alive. At exit they may still be in use.
        weakref.finalize(array, self.release, i).atexit = False
        return array

    def release(self, i: int) -> None:
        self.alive.remove(i)
        # A page that is shared with a neighbour goes when the second of them dies.
        first = (self.starts[i] + (PAGE - 1 if i - 1 in self.alive else 0)) // PAGE
        last = (self.starts[i + 1] + (0 if i + 1 in self.alive else PAGE - 1)) // PAGE
        with suppress(OSError):
            self.mapping.madvise(mmap.MADV_DONTNEED, first * PAGE, (last - first) * PAGE)
            self.mapping.madvise(mmap.MADV_NOHUGEPAGE)  # or the kernel would fill the gap again
