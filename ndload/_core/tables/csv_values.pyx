"""Splits the lines of a CSV file into fields, and turns those into rows of numbers."""

cimport cython
from libc.math cimport fabs, isnan
from libc.stdint cimport int64_t
from libc.string cimport memcmp, strncmp

from ndload._core.text.lines cimport ends_line, is_blank, separates, skip_blanks, whole_lines
from ndload._core.text.numerals cimport (
    after_word, is_digit, lost_digits, number_t, read_number, text_t
)

cdef enum:
    _SKIP = -1
    _BLANK = -2

SKIP = _SKIP  # The column is not wanted.
BLANK = _BLANK  # The column is not wanted, and must be empty: it follows a trailing delimiter.


cdef struct Field:
    text_t start
    Py_ssize_t size


@cython.final
cdef class RowReader:
    """Reads one chunk, on one thread.

    `places[c]` is where the file's column c goes in a row of the result, or SKIP, or BLANK. From
    place `num_data` on, a field is a label. If there are `names`, which are sorted and end in NULs,
    it is one of them, and stands for that one of the `classes`. `fills` are what stands in for a
    missing value in the data and in the labels, or None. With `exact`, a number whose whole part
    float32 would change counts as unreadable. `at_top` says that the chunk starts with the file's
    first row of data. `empty_rows` says what becomes of a row whose fields are all there but
    empty: "skip", "fill" or "refuse". Other blank lines are always skipped.
    """

    cdef const int64_t[::1] places
    cdef int64_t first_label, first_class
    cdef unsigned char point
    cdef bint fill_data, fill_labels, exact, at_top, skip_empty, fill_empty
    cdef tuple fills
    cdef const unsigned char[:, ::1] names
    cdef const int64_t[::1] classes
    # What was filled in the current row: how many fields, the last, and whether they differ.
    cdef Py_ssize_t num_filled
    cdef Field filled
    cdef bint filled_unlike, filled_text, filled_dash

    def __cinit__(self, const int64_t[::1] places not None, int64_t num_data, bint at_top,
                  const unsigned char[:, ::1] names not None, const int64_t[::1] classes not None,
                  unsigned char point, tuple fills not None, bint exact, str empty_rows):
        self.places, self.point, self.exact, self.at_top = places, point, exact, at_top
        self.skip_empty, self.fill_empty = empty_rows == "skip", empty_rows == "fill"
        self.fill_data, self.fill_labels = [fill is not None for fill in fills]
        self.fills, self.first_label = fills, num_data
        self.names, self.classes = names, classes
        self.first_class = num_data if len(classes) else len(places)

    def read(self, bytes text not None, unsigned char delimiter, number_t[:, ::1] out not None):
        """Read lines into `out`. Delimiter 0 means runs of blanks.

        Return how many rows were stored, and None or the fault in the next row: its kind, the
        row's offset and the column. The kinds are "value", "width" (of the row), "empty" (a row
        that is refused) and "text" (that `fill_value` must not hide).
        """
        cdef text_t start = whole_lines(text), end = start + len(text), p = start, line = start, q
        cdef Py_ssize_t rows = 0, column = 0, width = len(self.places), num_empty
        cdef const int64_t *places = &self.places[0]
        cdef number_t value = 0
        cdef number_t data_filler = self.fills[0] if self.fill_data else 0
        cdef number_t label_filler = self.fills[1] if self.fill_labels else 0
        cdef number_t *row
        cdef unsigned char point = self.point
        cdef bint fill = self.fill_data or self.fill_labels, exact = self.exact, is_last
        cdef size_t numeric = self.first_class
        cdef Field field = Field(p, 0)
        cdef const char *fault = NULL
        if not width or not all([_BLANK <= places[c] < out.shape[1] for c in range(width)]):
            raise ValueError("there must be columns, and their places must lie within a row")
        with nogil:
            while p < end and fault == NULL:
                line = p
                if not is_digit(p[0]):
                    q = _after_empty_row(p, end, delimiter, &num_empty)
                    if q != NULL and width == 1:
                        if num_empty > 1 or p[0] != c'"':  # A lone "" is a missing value.
                            p = q
                            continue
                    elif q != NULL:
                        if num_empty != width or self.skip_empty:
                            p = q
                            continue
                        if not self.fill_empty:
                            fault = "empty"
                            break
                if rows == out.shape[0]:  # `out` has room for all the rows that are wide enough.
                    fault = "width"
                    break
                row = &out[rows, 0]
                for column in range(width):
                    is_last = column == width - 1
                    # Nearly every field is just a number. As unsigned, SKIP and BLANK are huge.
                    if <size_t>places[column] < numeric:
                        if p[0] == c'"':
                            q = read_number(p + 1, end, point, &value)
                            q = q + 1 if q != NULL and q[0] == c'"' else NULL
                        else:
                            q = read_number(skip_blanks(p, delimiter), end, point, &value)
                        if (
                            q != NULL
                            and (ends_line(q[0]) if is_last else separates(q[0], delimiter))
                            and not (fill and isnan(<double>value))
                            and not (exact and fabs(<double>value) >= 2.0**24)
                        ):
                            row[places[column]] = value
                            p = q + 1
                            continue
                    p = _find_field(p, end, delimiter, &field)
                    if p != NULL and is_last:
                        p = skip_blanks(p, delimiter)
                    if p == NULL or ends_line(p[0]) != is_last:
                        fault = "width"
                        break
                    if not _store(self, field, places[column], data_filler, label_filler, row):
                        fault = "value"
                        break
                    p += 1
                if fault == NULL and self.num_filled and self.hides_text(rows, out.shape[1]):
                    fault = "text"
                if fault == NULL:
                    rows += 1
        return rows, None if fault == NULL else (fault.decode(), line - start, column)

    cdef bint hides_text(self, Py_ssize_t row, Py_ssize_t row_size) noexcept nogil:
        """Finish a row. Return whether it has text and no number, as units and footnotes have.

        One word in every field is a mark for missing values, unless it follows the header. There,
        a dash may stand for "no unit".
        """
        cdef bint hides = self.filled_text and self.filled_unlike
        if self.at_top and row == 0:
            hides = self.filled_text or self.filled_dash
        hides &= self.num_filled == row_size
        self.num_filled = self.filled_unlike = self.filled_text = self.filled_dash = 0
        return hides

    cdef int64_t find_class(self, Field field) noexcept nogil:
        """Return the number of a class, by binary search, or -1."""
        cdef Py_ssize_t low = 0, high = self.classes.shape[0], middle, order
        cdef const unsigned char *name
        while low < high:
            middle = (low + high) // 2
            name = &self.names[middle, 0]
            order = strncmp(<const char *>field.start, <const char *>name, field.size)
            if order == 0 and not name[field.size]:
                return self.classes[middle]
            if order <= 0:
                high = middle
            else:
                low = middle + 1
        return -1


cdef bint _store(RowReader reader, Field field, int64_t place, number_t data_filler,
                 number_t label_filler, number_t *row) noexcept nogil:
    """Put the value of any field in its place. Return whether it has one."""
    if place == _SKIP:
        return True
    field = _trim(field)
    if place == _BLANK:
        return not field.size
    cdef text_t start = field.start, stop = start + field.size
    cdef number_t *out = row + place
    cdef int64_t number
    cdef bint is_label = place >= reader.first_label
    cdef bint fill = reader.fill_labels if is_label else reader.fill_data
    cdef number_t filler = label_filler if is_label else data_filler
    if place >= reader.first_class:
        number = reader.find_class(field)
        out[0] = <number_t>number
        return number >= 0  # A missing class is never filled, as that would make it another.
    if start < stop and read_number(start, stop, reader.point, out) == stop:
        if fill and isnan(<double>out[0]):
            out[0] = filler
        return not (reader.exact and lost_digits(start, stop, reader.point, <double>out[0]))
    elif after_word(start, stop, "true") == stop or after_word(start, stop, "false") == stop:
        out[0] = 1 if field.size == 4 else 0  # "true" has four letters.
        return True

    cdef bint missing = _is_missing(field)
    if not fill or (not missing and _is_other_number(start, stop)):
        return False
    out[0] = filler
    reader.filled_text |= not missing
    reader.filled_dash |= field.size == 1 and start[0] == c"-"
    if reader.num_filled and field.size == reader.filled.size:
        reader.filled_unlike |= memcmp(start, reader.filled.start, field.size) != 0
    elif reader.num_filled:
        reader.filled_unlike = True
    reader.filled = field
    reader.num_filled += 1
    return True


def is_missing(str field not None):
    """Return whether a field is empty, or a usual mark for a missing value."""
    cdef bytes text = field.encode()
    return _is_missing(Field(text, len(text)))


cdef bint _is_missing(Field field) noexcept nogil:
    # The marks follow each other, each ended by a NUL, and an empty one ends them.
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
    while p < stop and (is_digit(p[0]) or p[0] >= 128 or p[0] in b"+-.,;|'\" eE%$()"):
        digits |= is_digit(p[0])
        if p[0] == 0xBC and p + 1 < stop and 0x90 <= p[1] <= 0x99:  # A full-width digit's end.
            digits = True
        p += 1
    return digits and p == stop


cdef inline Field _trim(Field field) noexcept nogil:
    while field.size and is_blank(field.start[0]):
        field = Field(field.start + 1, field.size - 1)
    while field.size and is_blank(field.start[field.size - 1]):
        field.size -= 1
    return field


cdef inline text_t _find_field(text_t p, text_t end, unsigned char delimiter,
                               Field *field) noexcept nogil:
    """Take the field at p, less its quotes, and return the delimiter or line end that follows.

    As in RFC 4180, a field in quotes may hold delimiters, line ends and doubled quotes. Return
    NULL if its quote is not closed, or if blanks separate the fields and the line has no more.
    """
    cdef text_t closing = NULL, q
    if not delimiter:
        p = skip_blanks(p, 0)
        if ends_line(p[0]):
            return NULL
    q = p
    if p[0] == c'"':
        q = p + 1
        while q < end and (q[0] != c'"' or q[1] == c'"'):
            q += 2 if q[0] == c'"' else 1
        if q >= end:
            return NULL
        closing = q
    while not (separates(q[0], delimiter) or ends_line(q[0])):
        q += 1
    if closing != NULL and skip_blanks(closing + 1, delimiter) >= q:
        field[0] = Field(p + 1, closing - p - 1)
    else:
        field[0] = Field(p, q - p)
    return q


cdef inline text_t _after_empty_row(text_t p, text_t end, unsigned char delimiter,
                                    Py_ssize_t *count) noexcept nogil:
    """Count the fields of a row in which all are empty, and return the next line. Else NULL."""
    cdef Field field = Field(p, 0)
    count[0] = 0
    while delimiter or not ends_line(skip_blanks(p, 0)[0]):
        if p[0] == c'"' and p[1] > c'"':  # This spares scanning a long text twice.
            return NULL
        p = _find_field(p, end, delimiter, &field)
        if p == NULL or _trim(field).size:
            return NULL
        count[0] += 1
        if ends_line(p[0]):
            break
        p += 1
    return skip_blanks(p, 0) + 1
