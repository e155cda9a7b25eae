"""Growing int64 arrays, which a kernel fills without the GIL and hands over without a copy."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy

import numpy as np

cdef enum:
    SPARE = 8192  # The unused entries that are not worth a copy.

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
        cdef Vector *vector
        for i in range(len(self.arrays)):
            vector = &self.items[i]
            vector.size = vector.capacity = 0
            if vector.needed:
                self.allocate(vector, vector.needed + vector.needed // 8)
            vector.needed = 0
        return 0

    cdef release(self, Vector *vector):
        """Return the entries as an array, without much unused memory behind them."""
        if not 0 < vector.capacity <= 2 * vector.size + SPARE:
            self.allocate(vector, vector.size)
        return self.arrays[vector - self.items][:vector.size]

    cdef int drop(self) except -1:
        self.arrays = [None] * len(self.arrays)
        return 0

    cdef int allocate(self, Vector *vector, int64_t capacity) except -1:
        array = self.pool.empty((capacity,), INT64)
        cdef Py_buffer view
        PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
        if vector.size:
            memcpy(view.buf, vector.data, vector.size * sizeof(int64_t))
        vector.data, vector.capacity = <int64_t *>view.buf, capacity
        PyBuffer_Release(&view)
        self.arrays[vector - self.items] = array
        return 0


cdef int grow(Vector *vector, int64_t count) except -1 nogil:
    with gil:
        return (<Vectors>vector.owner).allocate(vector, max(count, 2 * vector.capacity))
