cimport cython


@cython.final
cdef class Pool:
    cdef list idle
    cdef Py_ssize_t idle_bytes, leased_bytes

    cpdef empty(self, tuple shape, dtype)
    cdef lease(self, tuple shape, dtype, Py_ssize_t nbytes)
    cdef take(self, Py_ssize_t nbytes)
    cdef give_back(self, block)
