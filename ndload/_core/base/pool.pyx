"""Output arrays in recycled memory.

Faulting in fresh pages costs as much as filling them, so large arrays are cut from blocks that
return to their pool when the last view of them dies. A live array is never reused.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo

import numpy as np

cdef enum:
    SMALL = 1 << 16  # Below this many bytes, malloc recycles well by itself.
    ALIGNMENT = 64  # A cache line, and the widest vector instruction.
    # Idle memory is kept up to ENOUGH_IDLE_BYTES, and beyond that only in a few blocks.
    ENOUGH_IDLE_BYTES = 16 << 20
    MAX_IDLE_BLOCKS = 32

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
    cdef Py_ssize_t generation

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.block.start, self.block.size, 0, flags)

    def __dealloc__(self):
        if self.block is not None:
            self.pool.give_back(self.block, self.generation)


@cython.final
@cython.no_gc
cdef class Pool:
    """A thread-safe source of uninitialised arrays. It pickles as an empty pool.

    It keeps up to `max_idle_bytes` that nothing uses, and `min_idle_blocks` whatever their size.
    The defaults suit an iterator, which will soon need a batch's data and label again.
    """

    def __cinit__(self, Py_ssize_t max_idle_bytes=1 << 30, Py_ssize_t min_idle_blocks=2):
        self.idle = []
        self.max_idle_bytes, self.min_idle_blocks = max_idle_bytes, min_idle_blocks

    def __reduce__(self):
        return Pool, (self.max_idle_bytes, self.min_idle_blocks)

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
            lease.generation = self.generation
        return ndarray(shape, dtype, lease)

    def clear(self):
        """Free the idle memory now, and that of the live arrays when they die."""
        with cython.critical_section(self):
            self.idle = []
            self.idle_bytes = 0
            self.generation += 1

    cdef take(self, Py_ssize_t nbytes):
        """Return an idle block that `nbytes` fill at least half of, or None."""
        cdef Py_ssize_t i, size
        with cython.critical_section(self):
            for i in range(len(self.idle) - 1, -1, -1):  # Newest first: it may still be cached.
                size = (<_Block>self.idle[i]).size
                if size // 2 <= nbytes <= size:
                    self.idle_bytes -= size
                    return self.idle.pop(i)
        return None

    cdef give_back(self, block, Py_ssize_t generation):
        with cython.critical_section(self):
            self.leased_bytes -= (<_Block>block).size
            if generation != self.generation:
                return
            self.idle.append(block)
            self.idle_bytes += (<_Block>block).size
            while (self.idle_bytes > ENOUGH_IDLE_BYTES and len(self.idle) > MAX_IDLE_BLOCKS) or (
                self.idle_bytes > self.max_idle_bytes and len(self.idle) > self.min_idle_blocks
            ):
                self.idle_bytes -= (<_Block>self.idle[0]).size
                del self.idle[0]
