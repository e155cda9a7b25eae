"""Dense arrays at known places in a source, and reading many small ones with few calls."""

cimport cython
from cpython.object cimport PyObject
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
        self.storage = source.memory
        if self.storage is not None:
            self.data = self.storage
            self.stop = self.data.shape[0]

    cdef copy(self, int64_t offset, int64_t nbytes, tuple shape, dtype):
        """Return a new array, whose size must be `nbytes`, of the values at `offset`."""
        array = empty(shape, dtype)
        if nbytes:
            memcpy(data_of(array), self.at(offset, nbytes), nbytes)
        return array

    cdef refill(self, int64_t offset, int64_t count):
        if offset < 0 or count > self.size - offset:
            raise IndexError(f"{count} bytes from offset {offset} are outside {self.size}")
        # Read further ahead while requests follow each other, and little after a jump.
        near = self.start <= offset <= self.stop + NEAR
        self.reach = min(2 * self.reach, <int64_t>MAX_REACH) if near else MIN_REACH
        cdef int64_t length = min(count + self.reach, self.size - offset)
        storage = self.storage
        if storage is None or len(storage) < length:
            storage = empty(max(length, 2 * MAX_REACH), np.uint8)
        # Keep the overlap, as some files are slow to step back.
        cdef int64_t kept = self.stop - offset if self.start <= offset < self.stop else 0
        if kept:
            storage[:kept] = self.storage[offset - self.start:self.stop - self.start]
        if storage is not self.storage:
            self.data = self.storage = storage
        self.start, self.stop = offset, offset + kept
        self.source.read_into(self.stop, storage[kept:length])
        self.stop = offset + length


cdef inline void *data_of(array) noexcept:
    """NumPy's PyArray_DATA, which would otherwise need NumPy's headers at build time.

    Through the buffer protocol, a file of tiny arrays takes a fifth longer to load.
    """
    return (<void **>(<char *><PyObject *>array + sizeof(PyObject)))[0]


def _check_data_of():
    probe = empty(1)
    if <size_t>data_of(probe) != probe.__array_interface__["data"][0]:
        raise ImportError(f"NumPy {np.__version__} lays out its arrays in an unknown way")


_check_data_of()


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
            arrays[i] = window.copy(block.offset, block.nbytes, block.shape, block.dtype)
    return arrays, others
