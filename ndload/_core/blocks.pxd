cimport cython
from libc.stdint cimport int64_t, uint8_t


cdef class Block:
    cdef readonly int64_t offset
    cdef readonly int64_t nbytes
    cdef readonly tuple shape
    cdef readonly object dtype


@cython.final
cdef class Window:
    cdef object source
    cdef int64_t size
    cdef const uint8_t[::1] data
    cdef object storage
    cdef int64_t start, stop, reach

    cdef const uint8_t *at(self, int64_t offset, int64_t count) except NULL
    cdef refill(self, int64_t offset, int64_t count)
