"""Parses a RecordIO index in its usual form."""

from libc.stdint cimport int64_t

from ndload._core.text.lines cimport ends_line
from ndload._core.text.numerals cimport read_natural, text_t


cdef inline text_t read_line(text_t p, text_t end, int64_t *key, int64_t *offset) noexcept nogil:
    """Return the end of the line at `p`, or NULL if it has another form."""
    p = read_natural(p, end, key)
    if p == NULL or p[0] != c"\t":
        return NULL
    p = read_natural(p + 1, end, offset)
    return p if p != NULL and ends_line(p[0]) else NULL


def parse_lines(bytes text not None, int64_t[::1] keys not None, int64_t[::1] offsets not None):
    """Parse `key<TAB>offset` lines. Return their number, or -1 if any has another form."""
    cdef text_t p = text  # Bytes end in a NUL, so p[0] can be read at the end too.
    cdef text_t end = p + len(text)
    cdef Py_ssize_t count = 0, room = min(keys.shape[0], offsets.shape[0])
    with nogil:
        while p < end:
            if not ends_line(p[0]):
                p = read_line(p, end, &keys[count], &offsets[count]) if count < room else NULL
                if p == NULL:
                    count = -1
                    break
                count += 1
            p += 1
    return count
