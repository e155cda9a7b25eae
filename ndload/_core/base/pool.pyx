"""Output arrays in recycled memory.

Faulting in fresh pages costs as much as filling them, so large arrays are cut from blocks that
return to their pool when the last view of them dies. A live array is never reused.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo

import numpy as np

cdef enum:
    SMALL = 1 << 16  # Below this many bytes, malloc recycles well by itself.
    ALIGNMENT = 64
    # Idle memory is kept up to ENOUGH_IDLE_BYTES, and beyond that only in a few blocks.
    ENOUGH_IDLE_BYTES = 16 << 20
    MAX_IDLE_BLOCKS = 32
    MAX_IDLE_BYTES = 1 << 30

cdef object ndarray = np.ndarray
cdef object as_dtype = np.dtype


@cython.final
@cython.no_gc
cdef class _Block:
    cdef object storage
    cdef unsigned char *start
    cdef Py_ssize_t size

    def __cinit__(self, Py_ssize_t size):
        # NumPy asks the system for huge pages, which plain malloc does not.
        self.storage = np.empty(size + ALIGNMENT, np.uint8)
        cdef unsigned char[::1] view = self.storage
        self.start = &view[0] + (0 - <size_t>&view[0]) % ALIGNMENT
        self.size = size


@cython.final
@cython.no_gc
cdef class _Lease:
    """The base object of a pooled array."""

    cdef Pool pool
    cdef _Block block

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.block.start, self.block.size, 0, flags)

    def __dealloc__(self):
        if self.block is not None:
            self.pool.give_back(self.block)


@cython.final
@cython.no_gc
cdef class Pool:
    """A thread-safe source of uninitialised arrays. It pickles as an empty pool."""

    def __cinit__(self):
        self.idle = []

    def __reduce__(self):
        return Pool, ()

    cpdef empty(self, tuple shape, dtype):
        """Like `numpy.empty`."""
        dtype = as_dtype(dtype)
        nbytes = dtype.itemsize
        for extent in shape:
            nbytes *= int(extent)
        if nbytes < SMALL or dtype.hasobject:
            return ndarray(shape, dtype)
        return self.lease(shape, dtype, nbytes)

    cdef lease(self, tuple shape, dtype, Py_ssize_t nbytes):
        """Return an array of `nbytes` in a block, however small. It must hold no objects."""
        cdef _Lease lease = _Lease.__new__(_Lease)
        lease.pool = self
        # The spare eighth lets a block serve the next request where sizes vary a little.
        lease.block = self.take(nbytes) or _Block(nbytes + nbytes // 8)
        with cython.critical_section(self):
            self.leased_bytes += lease.block.size
        return ndarray(shape, dtype, lease)

    def clear(self):
        """Free the idle memory."""
        with cython.critical_section(self):
            self.idle = []
            self.idle_bytes = 0

    cdef take(self, Py_ssize_t nbytes):
        cdef Py_ssize_t i, size
        with cython.critical_section(self):
            for i in range(len(self.idle) - 1, -1, -1):  # Newest first: it may still be cached.
                size = (<_Block>self.idle[i]).size
                if size // 2 <= nbytes <= size:
                    self.idle_bytes -= size
                    return self.idle.pop(i)
        return None

    cdef give_back(self, block):
        with cython.critical_section(self):
            self.idle.append(block)
            self.idle_bytes += (<_Block>block).size
            self.leased_bytes -= (<_Block>block).size
            while (self.idle_bytes > ENOUGH_IDLE_BYTES and len(self.idle) > MAX_IDLE_BLOCKS) or (
                self.idle_bytes > MAX_IDLE_BYTES and len(self.idle) > 2
            ):
                self.idle_bytes -= (<_Block>self.idle[0]).size
                del self.idle[0]
