"""Turns the fields of a CSV file into rows of numbers.

`places[c]` is where the file's column c goes in a row of `out`, or SKIP, or BLANK. With `exact`, a
number whose whole part float32 would change counts as unreadable.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport isnan
from libc.stdint cimport int32_t, int64_t

from .lines cimport ends_line, is_blank, separates, skip_blanks, whole_lines
from .numerals cimport after_word, is_digit, lost_digits, number_t, read_number, text_t

import numpy as np

cdef enum:
    _SKIP = -1
    _BLANK = -2

SKIP = _SKIP  # The column is not wanted.
BLANK = _BLANK  # The column is not wanted, and must be empty: it follows a trailing delimiter.


cdef struct Column:
    const int32_t *offsets
    text_t text
    Py_ssize_t size


def read_plain_rows(bytes text not None, unsigned char delimiter, unsigned char point,
                    const int64_t[::1] places not None, bint allow_nan, bint exact,
                    number_t[:, ::1] out not None):
    """Read lines whose wanted fields are bare numbers. Return their count, or -1 otherwise.

    Delimiter 0 means runs of blanks.
    """
    cdef text_t p = whole_lines(text), end = p + len(text), field
    cdef Py_ssize_t rows = 0, column, width = places.shape[0]
    cdef number_t value = 0
    cdef number_t *row
    cdef bint plain = True
    _check_places(places, out.shape[1])
    with nogil:
        while p < end and plain:
            if ends_line(p[0]):
                p += 1
                continue
            if rows == out.shape[0]:
                plain = False
                break
            row = &out[rows, 0]
            for column in range(width):
                if places[column] >= 0:
                    field = skip_blanks(p, delimiter)
                    p = read_number(field, end, point, &value)
                    if p == NULL or (not allow_nan and isnan(<double>value)) or (
                        exact and lost_digits(field, p, <double>value)
                    ):
                        plain = False
                        break
                    row[places[column]] = value
                elif places[column] == _SKIP:
                    p = _skip_simple_field(p, delimiter)
                if not separates(p[0], delimiter) or column == width - 1:
                    p = skip_blanks(p, delimiter)
                    if not (ends_line(p[0]) if column == width - 1 else p[0] == delimiter):
                        plain = False
                        break
                p += 1
            rows += 1
    return rows if plain else -1


cdef inline text_t _skip_simple_field(text_t p, unsigned char delimiter) noexcept nogil:
    """Pass a field that is on one line. Stop at a quote that needs more thought."""
    cdef text_t q = p + 1
    if p[0] == c'"' and delimiter:
        while q[0] != c'"' and not ends_line(q[0]):
            q += 1
        if q[0] == c'"':
            return q + 1
    p = skip_blanks(p, delimiter)
    while not (separates(p[0], delimiter) or ends_line(p[0]) or p[0] == c'"'):
        p += 1
    return p


def read_fields(list buffers not None, unsigned char point, const int64_t[::1] places not None,
                fill_value, bint exact, number_t[:, ::1] out not None):
    """Read `len(out)` rows from Arrow's binary columns: an (offsets, text) pair for each.

    Blank rows are left out. Return how many rows were stored, and the first column of the next row
    that cannot be read, or None.
    """
    cdef Py_ssize_t width = places.shape[0], rows = 0, row, c, size = 0, bad = -1
    cdef bint fill = fill_value is not None
    cdef number_t filler = fill_value if fill else 0
    cdef unsigned char[::1] memory = np.empty(width * sizeof(Column), np.uint8)
    cdef Column *columns = <Column *>&memory[0]
    cdef text_t start = NULL, stop = NULL
    _check_places(places, out.shape[1])
    if len(buffers) != width:
        raise ValueError("each column needs its buffers")
    for c, (offsets, text) in enumerate(buffers):
        columns[c].text = _address(text, &columns[c].size)
        columns[c].offsets = <const int32_t *>_address(offsets, &size)
        if size < 4 * (out.shape[0] + 1):
            raise ValueError("a column has too few offsets")
    with nogil:
        for row in range(out.shape[0]):
            if _is_blank_row(columns, width, row):
                continue
            for c in range(width):
                if places[c] == _SKIP:
                    continue
                _find_field(columns + c, row, &start, &stop)
                if places[c] == _BLANK:
                    if start < stop:
                        bad = c
                elif not _read_field(start, stop, point, fill, filler, &out[rows, places[c]]):
                    bad = c
                elif exact and lost_digits(start, stop, <double>out[rows, places[c]]):
                    bad = c
                if bad >= 0:
                    break
            if bad >= 0:
                break
            rows += 1
    return rows, None if bad < 0 else bad


cdef _check_places(const int64_t[::1] places, Py_ssize_t width):
    if not places.shape[0] or np.min(places) < _BLANK or np.max(places) >= width:
        raise ValueError("a place lies outside the row")


cdef text_t _address(buffer, Py_ssize_t *size) except? NULL:
    """The memory of a buffer, which stays valid while the caller holds the object."""
    cdef Py_buffer view
    PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
    cdef text_t start = <text_t>view.buf
    size[0] = view.len
    PyBuffer_Release(&view)
    return start


cdef inline void _find_field(Column *column, Py_ssize_t row, text_t *start,
                             text_t *stop) noexcept nogil:
    cdef Py_ssize_t last = min(<size_t>column.offsets[row + 1], <size_t>column.size)
    cdef Py_ssize_t first = min(<size_t>column.offsets[row], <size_t>last)
    while first < last and is_blank(column.text[first]):
        first += 1
    while first < last and is_blank(column.text[last - 1]):
        last -= 1
    start[0], stop[0] = column.text + first, column.text + last


cdef inline bint _is_blank_row(Column *columns, Py_ssize_t width, Py_ssize_t row) noexcept nogil:
    cdef text_t start = NULL, stop = NULL
    cdef Py_ssize_t c
    for c in range(width):
        _find_field(columns + c, row, &start, &stop)
        if start < stop:
            return False
    # Arrow drops empty lines, so a lone empty field was written as "": a missing value.
    return width > 1 or columns.offsets[row] < columns.offsets[row + 1]


cdef inline bint _read_field(text_t start, text_t stop, unsigned char point, bint fill,
                             number_t filler, number_t *out) noexcept nogil:
    if start < stop and read_number(start, stop, point, out) == stop:
        if fill and isnan(<double>out[0]):
            out[0] = filler
    elif after_word(start, stop, "true") == stop or after_word(start, stop, "false") == stop:
        out[0] = stop - start == 4
    elif fill and not _is_other_number(start, stop):
        out[0] = filler
    else:
        return False
    return True


cdef bint _is_other_number(text_t p, text_t stop) noexcept nogil:
    """Whether this is a number in another spelling or range, which filling would silently lose."""
    cdef bint digits = False
    while p < stop and (is_digit(p[0]) or p[0] >= 128 or p[0] in b"+-.,;|' eE%$()"):
        digits |= is_digit(p[0])
        p += 1
    return digits and p == stop
