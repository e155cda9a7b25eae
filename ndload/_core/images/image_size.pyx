"""Reads the size of a JPEG or PNG image from its header.

The libraries' own calls cost several microseconds and give up the GIL, which for small images
slows two threads by a fifth.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcmp


cdef inline int64_t big_endian(const uint8_t *data, int count) noexcept:
    cdef int64_t value = 0
    cdef int i
    for i in range(count):
        value = value << 8 | data[i]
    return value


cdef jpeg_size(const uint8_t *data, Py_ssize_t size):
    """Step over the segments (0xFF, a marker, a length) up to the start of the frame."""
    cdef Py_ssize_t at = 2
    cdef uint8_t marker
    while at + 9 <= size and data[at] == 0xFF:
        marker = data[at + 1]
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):
            return "JPEG", big_endian(data + at + 5, 2), big_endian(data + at + 7, 2)
        if marker < 0xC0 or 0xD0 <= marker <= 0xDA or marker == 0xFF:  # These have no such length.
            break
        at += 2 + big_endian(data + at + 2, 2)
    return None


def image_size(image):
    """Return (format, height, width), or None for another format or an unusual header."""
    cdef Py_buffer view
    PyObject_GetBuffer(image, &view, PyBUF_SIMPLE)
    cdef const uint8_t *data = <const uint8_t *>view.buf
    try:
        if view.len >= 2 and data[0] == 0xFF and data[1] == 0xD8:
            return jpeg_size(data, view.len)
        if view.len >= 24 and memcmp(data, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16) == 0:
            return "PNG", big_endian(data + 20, 4), big_endian(data + 16, 4)
        return None
    finally:
        PyBuffer_Release(&view)
