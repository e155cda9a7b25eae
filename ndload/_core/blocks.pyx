"""Dense arrays at known places in a source, and reading many small ones with few calls."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy

import numpy as np

cdef enum:
    MIN_REACH = 512
    MAX_REACH = 1 << 18
    NEAR = 1 << 12  # Reading over a gap of this size costs about as much as another call.

cdef object empty = np.empty


@cython.no_gc
cdef class Block:
    """`nbytes` bytes from `offset`, which hold an array in C order."""

    def __init__(self, int64_t offset, int64_t nbytes, tuple shape, dtype):
        self.offset, self.nbytes, self.shape, self.dtype = offset, nbytes, shape, dtype


@cython.final
cdef class Window:
    """The part of a source that is in memory: all of a buffer, or a stretch of a file."""

    def __cinit__(self, source):
        self.source = source
        self.size = source.size
        self.reach = MIN_REACH
        self.storage = source.memory
        if self.storage is not None:
            self.data = self.storage
            self.stop = self.data.shape[0]

    cdef const uint8_t *at(self, int64_t offset, int64_t count) except NULL:
        """Return the address of `count` > 0 bytes. It is valid until the next call."""
        if offset < self.start or count > self.stop - offset:
            self.refill(offset, count)
        return &self.data[offset - self.start]

    cdef refill(self, int64_t offset, int64_t count):
        if offset < 0 or count > self.size - offset:
            raise IndexError(f"{count} bytes from offset {offset} are outside {self.size}")
        # Read further ahead while requests follow each other, and little after a jump.
        near = self.start <= offset <= self.stop + NEAR
        self.reach = min(2 * self.reach, <int64_t>MAX_REACH) if near else MIN_REACH
        cdef int64_t length = min(count + self.reach, self.size - offset)
        storage = empty(length, np.uint8)
        # Keep the overlap, as a step back makes a compressed stream start again.
        cdef int64_t kept = self.stop - offset if self.start <= offset < self.stop else 0
        if kept:
            storage[:kept] = self.storage[offset - self.start:]
        self.source.read_into(offset + kept, storage[kept:])
        self.data = self.storage = storage
        self.start, self.stop = offset, offset + length


def copy_small(source, list blocks not None, int64_t limit):
    """Return a new array for each block under `limit` bytes, and None for the others."""
    cdef Window window = Window(source)
    cdef list arrays = []
    cdef Block block
    cdef Py_buffer out
    for block in blocks:
        if block.nbytes >= limit:
            arrays.append(None)
            continue
        array = empty(block.shape, block.dtype)
        PyObject_GetBuffer(array, &out, PyBUF_WRITABLE)
        try:
            if out.len:
                memcpy(out.buf, window.at(block.offset, out.len), out.len)
        finally:
            PyBuffer_Release(&out)
        arrays.append(array)
    return arrays
