"""Dense arrays at known places in a source, and reading many small ones with few calls."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy

import numpy as np

cdef enum:
    MIN_REACH = 512
    MAX_REACH = 1 << 17
    NEAR = 1 << 12  # Reading over a gap of this size costs about as much as another call.

cdef object empty = np.empty


@cython.no_gc
cdef class Block:
    """`nbytes` bytes from `offset`, which hold an array in C order."""

    def __init__(self, int64_t offset, tuple shape not None, dtype):
        nbytes = dtype.itemsize
        for dim in shape:
            nbytes *= dim
        self.offset, self.nbytes, self.shape, self.dtype = offset, nbytes, shape, dtype


@cython.final
cdef class Window:
    """The part of a source that is in memory: all of a buffer, or a stretch of a file."""

    def __cinit__(self, source):
        self.source = source
        self.size = source.size
        self.reach = MIN_REACH
        if source.memory is not None:
            self.data = source.memory
            self.stop = self.data.shape[0]

    cdef copy(self, Block block):
        """Return a new array of the block's values."""
        cdef Py_buffer buffer
        cdef const uint8_t *values
        array = empty(block.shape, block.dtype)
        if block.nbytes:
            values = self.at(block.offset, block.nbytes)
            PyObject_GetBuffer(array, &buffer, PyBUF_WRITABLE)
            memcpy(buffer.buf, values, block.nbytes)
            PyBuffer_Release(&buffer)
        return array

    cdef refill(self, int64_t offset, int64_t count):
        if offset < 0 or count > self.size - offset:
            raise IndexError(f"{count} bytes from offset {offset} are outside {self.size}")
        # Read further ahead while requests follow each other, and little after a jump.
        near = self.start <= offset <= self.stop + NEAR
        self.reach = min(2 * self.reach, <int64_t>MAX_REACH) if near else MIN_REACH
        self.data = self.source.read(offset, count + self.reach)
        self.start, self.stop = offset, offset + self.data.shape[0]


def copy_small(source, list blocks not None, int64_t limit):
    """Return a new array for each block under `limit` bytes, and the positions of the others."""
    cdef Window window = Window(source)
    cdef list arrays = [None] * len(blocks), others = []
    cdef Block block
    cdef Py_ssize_t i
    for i in range(len(blocks)):
        block = <Block?>blocks[i]
        if block.nbytes >= limit:
            others.append(i)
        else:
            arrays[i] = window.copy(block)
    return arrays, others
