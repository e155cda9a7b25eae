"""Fresh memory for many arrays at once.

Page faults cost more than the copy that causes them. Side by side in one mapping, arrays of any
size get huge pages, and each still returns its own pages to the system when it dies.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport int64_t, uint8_t

from ndload._core.files.blocks cimport Block

import mmap

import numpy as np

cdef int64_t page = mmap.PAGESIZE
cdef object ndarray = np.ndarray

cdef int64_t HUGE_PAGE = 2 << 20
# Smaller arrays gain nothing. At this size, no more than two share a page.
MIN_SIZE = 4 * page


cdef int64_t padded(int64_t nbytes) noexcept:
    """Return the room that an array takes, so that the next starts on a cache line."""
    return (nbytes + 63) & ~63


@cython.final
@cython.no_gc
cdef class _Arena:
    cdef object mapping
    cdef uint8_t[::1] memory
    cdef int64_t start
    cdef set alive
    cdef object dont_need, no_huge_pages  # Arrays can die after `mmap` is torn down at exit.

    def __cinit__(self, total):
        try:
            self.mapping = mmap.mmap(-1, total + HUGE_PAGE + page, flags=mmap.MAP_PRIVATE)
        except OSError:
            raise MemoryError(f"cannot allocate {total} bytes; try mmap=True or names=") from None
        self.memory = self.mapping
        self.start = (0 - <size_t>&self.memory[0]) % <size_t>HUGE_PAGE
        self.alive = set()
        self.dont_need, self.no_huge_pages = mmap.MADV_DONTNEED, mmap.MADV_NOHUGEPAGE
        self.advise(mmap.MADV_HUGEPAGE, self.start, self.start + total)

    cdef advise(self, advice, int64_t start, int64_t stop):
        try:
            self.mapping.madvise(advice, start, stop - start)
        except OSError:  # The kernel has no huge pages, or the memory is locked.
            pass

    cdef release(self, Py_ssize_t i, int64_t start, int64_t stop):
        self.alive.remove(i)
        # A page that is shared with a neighbour goes when the second of them dies. So each end is
        # rounded inwards if that neighbour lives, and otherwise outwards.
        if i - 1 in self.alive:
            start += page - 1
        if i + 1 not in self.alive:
            stop += page - 1
        self.advise(self.dont_need, start - start % page, stop - stop % page)
        # With huge pages still on, the kernel would in time fill the gap again.
        self.advise(self.no_huge_pages, 0, self.memory.shape[0])


@cython.final
@cython.no_gc
cdef class _Share:
    """The base object of an array in an arena."""

    cdef _Arena arena
    cdef Py_ssize_t index
    cdef int64_t start, nbytes

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        PyBuffer_FillInfo(buffer, self, &self.arena.memory[self.start], self.nbytes, 0, flags)

    def __dealloc__(self):
        if self.arena is not None:
            self.arena.release(self.index, self.start, self.start + padded(self.nbytes))


def allocate(list blocks not None):
    """Return an uninitialised array for each block, which has at least `MIN_SIZE` bytes."""
    cdef Block block
    cdef _Share share
    total = sum([padded(block.nbytes) for block in blocks])
    if total < 2 * HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return [ndarray(block.shape, block.dtype) for block in blocks]
    cdef _Arena arena = _Arena(total)
    cdef int64_t start = arena.start
    cdef list arrays = []
    for block in blocks:
        arena.alive.add(len(arrays))
        share = _Share.__new__(_Share)
        share.arena, share.index = arena, len(arrays)
        share.start, share.nbytes = start, block.nbytes
        arrays.append(ndarray(block.shape, block.dtype, share))
        start += padded(block.nbytes)
    return arrays
