# Copying and filling runs of items of any size, for the kernels that pad and pack sequences.
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t, uint16_t
from libc.string cimport memcpy

from ndload._core.base.intrinsics cimport prefetch


cdef inline char *address(array) except? NULL:
    """The memory of a new contiguous array, which lasts as long as the array does."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
    PyBuffer_Release(&view)
    return <char *>view.buf


cdef inline bytes pattern(value):
    """A NumPy scalar or 0-d array, repeated for `fill`."""
    return value.tobytes() * (4096 // value.itemsize)


cdef inline void fill(char *out, Py_ssize_t size, const char *repeated,
                      Py_ssize_t repeated_size) noexcept nogil:
    """Write `size` bytes of a `pattern`."""
    while size > 0:
        memcpy(out, repeated, min(size, repeated_size))
        out += repeated_size
        size -= repeated_size


cdef inline void widen(int64_t *out, int64_t stride, const char *source, int64_t count,
                       int64_t size) noexcept nogil:
    """Copy `count` items as int64. They are uint16 if their `size` is 2, and otherwise int32."""
    cdef int64_t i
    if size == 2:
        for i in range(count):
            out[i * stride] = (<const uint16_t *>source)[i]
    else:
        for i in range(count):
            out[i * stride] = (<const int32_t *>source)[i]


cdef inline void prefetch_start(const char *start, Py_ssize_t size) noexcept nogil:
    """Ask for the first lines of a span. Past those, the processor prefetches by itself."""
    cdef Py_ssize_t line
    size = min(size, <Py_ssize_t>384)
    for line in range((size + 63) // 64):
        prefetch(start + 64 * line)
    prefetch(start + max(size - 1, 0))  # An empty array's address may be NULL.
