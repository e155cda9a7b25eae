cimport cython


@cython.final
cdef class Pool:
    cdef list idle  # Oldest first.
    cdef Py_ssize_t idle_bytes, leased_bytes
    cdef Py_ssize_t max_idle_bytes, min_idle_blocks
    cdef Py_ssize_t generation  # How often it has been cleared.

    cpdef empty(self, tuple shape, dtype)
    cdef lease(self, tuple shape, dtype, Py_ssize_t nbytes)
    cdef take(self, Py_ssize_t nbytes)
    cdef give_back(self, block, Py_ssize_t generation)
