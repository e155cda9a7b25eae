"""Dense arrays at known places in a source, and reading many small ones with few calls."""

cimport cython
from libc.stdint cimport INT64_MAX
from libc.string cimport memcpy

from ndload._core.base.spans cimport address

import numpy as np

cdef enum:
    MIN_REACH = 512
    MAX_REACH = 1 << 17
    NEAR = 1 << 12  # Reading over a gap of this size costs about as much as another call.

cdef object empty = np.empty


@cython.no_gc
cdef class Block:
    """`nbytes` bytes from `offset`, which hold an array in C order.

    A shape that NumPy would refuse, whatever the memory, is a `ValueError`.
    """

    def __init__(self, int64_t offset, tuple shape not None, dtype):
        cdef bint is_possible = len(shape) <= MAX_RANK
        nbytes = room = dtype.itemsize  # NumPy's limit on `room` holds for empty arrays too.
        for dim in shape[:MAX_RANK]:
            if type(dim) is int and dim >= 0:
                nbytes, room = nbytes * dim, room * (dim or 1)
            else:
                is_possible = False
        if not is_possible or room > INT64_MAX:
            raise ValueError(
                f"expected a shape of at most {MAX_RANK} natural numbers and under 2**63 bytes, "
                f"found {repr(shape)[:200]}"
            )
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
            continue
        arrays[i] = empty(block.shape, block.dtype)
        if block.nbytes:
            memcpy(address(arrays[i]), window.at(block.offset, block.nbytes), block.nbytes)
    return arrays, others
