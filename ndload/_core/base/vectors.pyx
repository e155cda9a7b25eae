"""Growing int64 arrays, which a kernel fills without the GIL and hands over without a copy."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy

from ndload._core.base.spans cimport address

import numpy as np

cdef enum:
    SPARE = 8192  # So few entries are not worth a copy to free them, nor the pool's time.

cdef object ndarray = np.ndarray
cdef object INT64 = np.dtype(np.int64)


@cython.final
cdef class Vectors:
    """Vectors for one thread at a time: `renew`, fill them, `release` the results, `drop`."""

    def __cinit__(self, Py_ssize_t count, Pool pool not None):
        self.pool = pool
        self.arrays = [None] * count
        self.items = <Vector *>PyMem_Calloc(count, sizeof(Vector))
        if not self.items:
            raise MemoryError()
        for i in range(count):
            self.items[i].owner = <PyObject *>self

    def __dealloc__(self):
        PyMem_Free(self.items)

    cdef int renew(self) except -1:
        """Start each with the room that it needed last time, so that it seldom has to grow."""
        cdef Py_ssize_t i
        cdef int64_t needed
        for i in range(len(self.arrays)):
            needed = self.items[i].needed
            self.items[i].size = self.items[i].needed = 0
            if needed > self.items[i].capacity:
                # Small sizes vary the most, so those get up to double, and others an eighth more.
                self.allocate(&self.items[i], needed + max(needed // 8, min(needed, 512)))
        return 0

    cdef release(self, Vector *vector):
        """Hand over the entries as an array, without much unused memory behind them."""
        if vector.size == 0:
            return ndarray(0, INT64)
        if vector.capacity > 2 * vector.size + SPARE:
            self.allocate(vector, vector.size)
        vector.capacity = 0  # The array is the caller's now, so the next use allocates.
        return self.arrays[vector - self.items][:vector.size]

    cdef release_pairs(self, Vector *vector):
        """`release`, with the two halves as rows."""
        return self.release(vector).reshape(2, -1) if vector.size else ndarray((2, 0), INT64)

    cdef int drop(self) except -1:
        """Let go of what was released, and of large scratch."""
        cdef Py_ssize_t i
        for i in range(len(self.arrays)):
            if not 0 < self.items[i].capacity <= SPARE:
                self.arrays[i], self.items[i].capacity = None, 0
        return 0

    cdef int allocate(self, Vector *vector, int64_t capacity) except -1:
        shape = (capacity,)
        array = self.pool.empty(shape, INT64) if capacity > SPARE else ndarray(shape, INT64)
        cdef int64_t *data = <int64_t *>address(array)
        if vector.size:
            memcpy(data, vector.data, vector.size * sizeof(int64_t))
        vector.data, vector.capacity = data, capacity
        self.arrays[vector - self.items] = array
        return 0


cdef int grow(Vector *vector, int64_t count) except -1 nogil:
    with gil:
        return (<Vectors>vector.owner).allocate(vector, max(count, 2 * vector.capacity))
