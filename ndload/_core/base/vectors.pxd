cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from ndload._core.base.pool cimport Pool


cdef struct Vector:
    int64_t *data
    int64_t size
    int64_t capacity
    int64_t needed  # The most that was reserved since `renew`.
    PyObject *owner  # The `Vectors` that holds the array behind `data`.


@cython.final
cdef class Vectors:
    cdef Vector *items
    cdef list arrays
    cdef Pool pool

    cdef int renew(self) except -1
    cdef release(self, Vector *vector)
    cdef release_pairs(self, Vector *vector)
    cdef int drop(self) except -1
    cdef int allocate(self, Vector *vector, int64_t capacity) except -1


cdef int grow(Vector *vector, int64_t count) except -1 nogil


cdef inline int reserve(Vector *vector, int64_t count) except -1 nogil:
    """Make room for `count` entries in all. The data may move."""
    if count > vector.needed:
        vector.needed = count
        if count > vector.capacity:
            return grow(vector, count)
    return 0


cdef inline int append(Vector *vector, int64_t value, int64_t count) except -1 nogil:
    """Add `count` copies of `value`."""
    cdef int64_t i, size = vector.size
    reserve(vector, size + count)
    for i in range(size, size + count):
        vector.data[i] = value
    vector.size = size + count
    return 0
