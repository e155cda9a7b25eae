"""Walks the segments of a JPEG file. In Python, that would slow a small image by a fifth."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint8_t

cdef enum:
    END = 0xD9


def find_segment(jpeg, Py_ssize_t position, bytes markers not None):
    """Return the marker, and the content's start and end, of the next segment among `markers`.

    A segment is 0xFF, a marker, a length and the content. Like libjpeg, this passes over padding,
    stray bytes and coded pixels, in which 0xFF is followed by 0 or by 0xD0 to 0xD7. It returns
    None at the end of the image.
    """
    cdef Py_buffer view
    cdef Py_ssize_t start
    cdef uint8_t marker
    if position < 0:
        raise IndexError(f"there is no byte {position}")
    PyObject_GetBuffer(jpeg, &view, PyBUF_SIMPLE)
    cdef const uint8_t *data = <const uint8_t *>view.buf
    try:
        while position <= view.len - 4:
            marker = data[position + 1]
            if data[position] != 0xFF or not (0xC0 <= marker <= 0xCF or END <= marker <= 0xFE):
                position += 1
            elif marker == END:
                break
            else:
                start = position + 4
                position += 2 + 256 * data[position + 2] + data[position + 3]  # It counts itself.
                if marker in markers:
                    return marker, start, position
        return None
    finally:
        PyBuffer_Release(&view)
