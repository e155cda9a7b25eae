cimport cython
from libc.stdint cimport int64_t, uint8_t

cpdef enum:
    MAX_RANK = 32  # NumPy 1 allows no more.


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
    cdef int64_t start, stop, reach

    cdef refill(self, int64_t offset, int64_t count)

    cdef inline const uint8_t *at(self, int64_t offset, int64_t count) except NULL:
        """Return the address of `count` > 0 bytes. It is valid until the next call."""
        if offset < self.start or count > self.stop - offset:
            self.refill(offset, count)
        return &self.data[offset - self.start]
