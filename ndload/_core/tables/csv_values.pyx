"""Turns the fields of a CSV file into rows of numbers."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport fabs, isnan
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp

from ndload._core.text.lines cimport ends_line, is_blank, separates, skip_blanks, whole_lines
from ndload._core.text.numerals cimport after_word, is_digit, lost_digits, number_t, read_number, text_t

import numpy as np

cdef enum:
    _SKIP = -1
    _BLANK = -2

SKIP = _SKIP  # The column is not wanted.
BLANK = _BLANK  # The column is not wanted, and must be empty: it follows a trailing delimiter.


cdef struct Field:
    text_t start
    Py_ssize_t size


cdef struct Column:
    const int32_t *offsets
    text_t text
    Py_ssize_t size


@cython.final
cdef class RowReader:
    """Reads one chunk, on one thread.

    `places[c]` is where the file's column c goes in a row of the result, or SKIP, or BLANK. From
    place `num_data` on, a field is one of the `classes`, if there are any. With `exact`, a number
    whose whole part float32 would change counts as unreadable. `at_top` says that the chunk starts
    with the file's first row of data.

    Both methods leave out blank rows. They return how many rows were stored, and None or the fault
    in the next row: a column that cannot be read, or -1 for text that `fill_value` must not hide.
    """

    cdef const int64_t[::1] places
    cdef int64_t first_class
    cdef unsigned char point
    cdef bint fill, exact, at_top
    cdef object fill_value
    cdef const unsigned char[::1] names  # Those of the classes, sorted and joined.
    cdef const int64_t[:, ::1] classes  # For each: its offset in `names`, its size, its number.
    # What was filled in the current row: how many fields, the last, and whether they differ.
    cdef Py_ssize_t num_filled
    cdef Field filled
    cdef bint filled_unlike, filled_text

    def __cinit__(self, const int64_t[::1] places not None, int64_t num_data, list classes not None,
                  unsigned char point, fill_value, bint exact, bint at_top):
        self.places, self.point, self.exact, self.at_top = places, point, exact, at_top
        self.fill = fill_value is not None
        self.fill_value = fill_value if self.fill else 0
        self.first_class = num_data if classes else places.shape[0]
        if classes:
            order = sorted(zip(map(len, classes), classes, range(len(classes))))
            sizes, names, numbers = zip(*order)
            self.names = b"".join(names)
            self.classes = np.column_stack([np.cumsum(sizes, dtype="i8") - sizes, sizes, numbers])

    def read_lines(self, bytes text not None, unsigned char delimiter,
                   number_t[:, ::1] out not None):
        """Read lines of text, or return None if quotes or a row's length need more thought.

        Delimiter 0 means runs of blanks.
        """
        cdef text_t p = whole_lines(text), end = p + len(text), start
        cdef Py_ssize_t rows = 0, column = 0, width = self.check(out.shape[1])
        cdef const int64_t *places = &self.places[0]
        cdef number_t value = 0, filler = self.fill_value
        cdef number_t *row
        cdef unsigned char point = self.point
        cdef bint fill = self.fill, exact = self.exact, simple = True, good = True
        cdef size_t numeric = self.first_class
        cdef Field field = Field(p, 0)
        with nogil:
            while p < end and good:
                if not is_digit(p[0]):
                    start = _skip_padding(p, delimiter)
                    if ends_line(start[0]):
                        p = start + 1
                        continue
                    while start[0] == c'"':
                        start = _skip_padding(start + 1, delimiter)
                    simple = not ends_line(start[0])
                if rows == out.shape[0] or not simple:
                    simple = False
                    break
                row = &out[rows, 0]
                for column in range(width):
                    if <size_t>places[column] < numeric:  # Nearly every field is just a number.
                        if p[0] == c'"' and delimiter:
                            start = read_number(p + 1, end, point, &value)
                            start = start + 1 if start != NULL and start[0] == c'"' else NULL
                        else:
                            start = read_number(skip_blanks(p, delimiter), end, point, &value)
                        if (
                            start != NULL
                            and (separates(start[0], delimiter) if column < width - 1
                                 else ends_line(start[0]))
                            and not (fill and isnan(<double>value))
                            and not (exact and fabs(<double>value) >= 2.0**24)
                        ):
                            row[places[column]] = value
                            p = start + 1
                            continue
                    p = _find_simple_field(p, delimiter, &field)
                    if delimiter or column == width - 1:
                        p = skip_blanks(p, delimiter)
                    simple = ends_line(p[0]) if column == width - 1 else separates(p[0], delimiter)
                    simple &= delimiter != 0 or field.size > 0
                    good = simple and _store(self, field, places[column], filler, row)
                    if not good:
                        break
                    p += 1
                if good and self.num_filled and self.hides_text(rows, out.shape[1]):
                    good, column = False, -1
                rows += good
        return (rows, None if good else column) if simple else None

    def read_columns(self, list buffers not None, number_t[:, ::1] out not None):
        """Read `len(out)` rows from Arrow's binary columns: an (offsets, text) pair for each."""
        cdef Py_ssize_t width = self.check(out.shape[1]), rows = 0, row, c, size = 0
        cdef number_t filler = self.fill_value
        cdef unsigned char[::1] memory = np.empty(width * sizeof(Column), np.uint8)
        cdef Column *columns = <Column *>&memory[0]
        cdef bint good = True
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
                    good = _store(self, _field(columns + c, row), self.places[c], filler,
                                  &out[rows, 0])
                    if not good:
                        break
                if good and self.num_filled and self.hides_text(rows, out.shape[1]):
                    good, c = False, -1
                if not good:
                    break
                rows += 1
        return rows, None if good else c

    cdef Py_ssize_t check(self, Py_ssize_t row_size) except -1:
        """Return the number of columns in the file."""
        cdef Py_ssize_t c
        for c in range(self.places.shape[0]):
            if not _BLANK <= self.places[c] < row_size:
                raise ValueError("a place lies outside the row")
        if not self.places.shape[0]:
            raise ValueError("there must be a column")
        self.num_filled = self.filled_unlike = self.filled_text = 0
        return self.places.shape[0]

    cdef bint hides_text(self, Py_ssize_t row, Py_ssize_t row_size) noexcept nogil:
        """Finish a row. Return whether it has text and no number, as units and footnotes have.

        One word in every field is a mark for missing values, unless it follows the header. There,
        a dash may stand for "no unit".
        """
        cdef bint hides = self.filled_text and self.filled_unlike
        if self.at_top and row == 0:
            hides = self.filled_text or self.filled.size == 1 and self.filled.start[0] == c"-"
        hides &= self.num_filled == row_size
        self.num_filled = self.filled_unlike = self.filled_text = 0
        return hides

    cdef int64_t find_class(self, Field field) noexcept nogil:
        cdef Py_ssize_t low = 0, high = self.classes.shape[0], middle, order
        while low < high:
            middle = (low + high) >> 1
            order = _compare(
                field, Field(&self.names[0] + self.classes[middle, 0], self.classes[middle, 1])
            )
            if order == 0:
                return self.classes[middle, 2]
            low, high = (low, middle) if order < 0 else (middle + 1, high)
        return -1


cdef bint _store(RowReader reader, Field field, int64_t place, number_t filler,
                 number_t *row) noexcept nogil:
    """Put the value of any field in its place. Return whether it has one."""
    if place == _SKIP:
        return True
    field = _trim(field)
    if place == _BLANK:
        return not field.size
    cdef text_t start = field.start, stop = start + field.size
    cdef bint is_class = place >= reader.first_class
    cdef number_t *out = row + place
    cdef int64_t number
    if is_class:
        number = reader.find_class(field)
        out[0] = <number_t>number
        if number >= 0:
            return True
    elif start < stop and read_number(start, stop, reader.point, out) == stop:
        if reader.fill and isnan(<double>out[0]):
            out[0] = filler
        return not (reader.exact and lost_digits(start, stop, <double>out[0]))
    elif after_word(start, stop, "true") == stop or after_word(start, stop, "false") == stop:
        out[0] = field.size == 4
        return True

    cdef bint missing = _is_missing(field)
    if not reader.fill or not missing and (is_class or _is_other_number(start, stop)):
        return False
    out[0] = filler
    reader.filled_text |= not missing
    if reader.num_filled and _compare(field, reader.filled):
        reader.filled_unlike = True
    reader.filled = field
    reader.num_filled += 1
    return True


def is_missing(str field not None):
    """Return whether a field is empty, or a usual mark for a missing value."""
    cdef bytes text = field.encode()
    return _is_missing(Field(text, len(text)))


cdef bint _is_missing(Field field) noexcept nogil:
    cdef const char *mark = "na\0n/a\0#n/a\0null\0none\0?\0-\0"
    cdef text_t stop = field.start + field.size
    while mark[0]:
        if after_word(field.start, stop, mark) == stop:
            return True
        while mark[0]:
            mark += 1
        mark += 1
    return not field.size or field.size == 2 and memcmp(field.start, "\\N", 2) == 0


cdef bint _is_other_number(text_t p, text_t stop) noexcept nogil:
    """Whether this is a number in another spelling or range, which filling would silently lose."""
    cdef bint digits = False
    while p < stop and (is_digit(p[0]) or p[0] >= 128 or p[0] in b"+-.,;|' eE%$()"):
        digits |= is_digit(p[0])
        if p[0] == 0xBC and p + 1 < stop and 0x90 <= p[1] <= 0x99:  # A full-width digit's end.
            digits = True
        p += 1
    return digits and p == stop


cdef inline Py_ssize_t _compare(Field a, Field b) noexcept nogil:
    return a.size - b.size if a.size != b.size else memcmp(a.start, b.start, a.size)


cdef inline Field _trim(Field field) noexcept nogil:
    while field.size and is_blank(field.start[0]):
        field = Field(field.start + 1, field.size - 1)
    while field.size and is_blank(field.start[field.size - 1]):
        field.size -= 1
    return field


cdef inline text_t _skip_padding(text_t p, unsigned char delimiter) noexcept nogil:
    while is_blank(p[0]) or delimiter and p[0] == delimiter:
        p += 1
    return p


cdef inline text_t _find_simple_field(text_t p, unsigned char delimiter,
                                      Field *field) noexcept nogil:
    """Take a field that is on one line, and return its end. Stop at any quote within it."""
    cdef text_t q = p + 1
    if p[0] == c'"' and delimiter:
        while q[0] != c'"' and not ends_line(q[0]):
            q += 1
        if q[0] == c'"':
            field[0] = Field(p + 1, q - p - 1)
            return q + 1
    q = p = skip_blanks(p, delimiter)
    while not (separates(q[0], delimiter) or ends_line(q[0]) or q[0] == c'"'):
        q += 1
    field[0] = Field(p, q - p)
    return q


cdef text_t _address(buffer, Py_ssize_t *size) except? NULL:
    """The memory of a buffer, which stays valid while the caller holds the object."""
    cdef Py_buffer view
    PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
    cdef text_t start = <text_t>view.buf
    size[0] = view.len
    PyBuffer_Release(&view)
    return start


cdef inline Field _field(Column *column, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t last = min(<size_t>column.offsets[row + 1], <size_t>column.size)
    cdef Py_ssize_t first = min(<size_t>column.offsets[row], <size_t>last)
    return Field(column.text + first, last - first)


cdef inline bint _is_blank_row(Column *columns, Py_ssize_t width, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(width):
        if _trim(_field(columns + c, row)).size:
            return False
    # Arrow drops empty lines, so a lone empty field was written as "": a missing value.
    return width > 1 or columns.offsets[row] < columns.offsets[row + 1]
