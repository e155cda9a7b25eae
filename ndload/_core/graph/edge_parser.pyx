"""Parses the lines of an edge list, or of a table of edges."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp

from ndload._core.text.lines cimport (
    ends_line, is_blank, line_end, separates, skip_blanks, starts_comment, whole_lines
)
from ndload._core.text.numerals cimport is_digit, read_integer, read_natural, read_real, text_t

import numpy as np


cdef struct Field:
    text_t start
    text_t stop


cdef inline text_t _read_field(text_t p, text_t end, unsigned char delimiter,
                               Field *field) noexcept nogil:
    """Take the field at p, less quotes and padding, and return where it ends.

    Quotes may span lines up to `end`, or none if that is NULL. Return NULL if they do and are no
    whole field, since a stray quote would make one field of all rows up to the next.
    """
    cdef text_t after, q = p
    if p[0] == c'"':
        end, q = end - 1 if end else line_end(p), p + 1
        while q < end and (q[0] != c'"' or q[1] == c'"'):
            q += 2 if q[0] == c'"' else 1
        after = skip_blanks(q + 1, delimiter) if q < end else NULL
        if after and (ends_line(after[0]) or after[0] == delimiter or separates(q[1], delimiter)):
            field[0] = Field(p + 1, q)
            return after
        if q > line_end(p):
            return NULL
        if not after:
            q = p
    while not (ends_line(q[0]) or separates(q[0], delimiter)):
        q += 1
    field[0] = Field(p, q)
    while field.stop > p and is_blank((field.stop - 1)[0]):
        field.stop -= 1
    return skip_blanks(q, delimiter)


cdef inline bint _is_empty(text_t p, unsigned char delimiter) noexcept nogil:
    """Whether the rest of a line has only blanks and delimiters."""
    while is_blank(p[0]) or p[0] == delimiter:
        p += 1
    return ends_line(p[0])


cdef inline text_t _next_field(text_t p, unsigned char delimiter) noexcept nogil:
    return skip_blanks(p + 1, delimiter) if delimiter and p[0] == delimiter else p


cdef inline text_t _read_plain(text_t p, text_t end, int64_t *out) noexcept nogil:
    """Read an integer with no leading zero. As a number, 007 would be merged with 7."""
    if p[0] == c"0" and is_digit(p[1]):
        return NULL
    return read_natural(p, end, out)


cdef bint _read_id(Field field, int64_t *out) noexcept nogil:
    cdef double value = 0
    if field.start == field.stop or field.start[0] == c"0" and is_digit(field.start[1]):
        return False
    if read_integer(field.start, field.stop, out) == field.stop:
        return True
    # Arrays of floats are saved as 3.0 or 3.000e+00. But 3.000 may be three thousand.
    if field.stop - field.start > 4 and memcmp(field.stop - 4, ".000", 4) == 0:
        return False
    if read_real(field.start, field.stop, c".", &value) != field.stop or not abs(value) < 2.0**53:
        return False
    out[0] = <int64_t>value
    return out[0] == value


def parse_edges(bytes text not None, unsigned char delimiter, bint comments, Py_ssize_t source,
                Py_ssize_t target, bint words, int64_t[:, ::1] out not None):
    """Put the ids in columns `source` and `target` into the two columns of `out`.

    Delimiter 0 means runs of blanks. With `words`, an id is given as its offset << 32 | length.
    Return the number of edges, and the span of the first field that is not an id, or None.
    """
    cdef text_t start = whole_lines(text), end = start + len(text), p = start, q
    cdef Py_ssize_t count = 0, column, capacity = out.shape[0]
    cdef bint usual = source == 0 and target == 1 and not words, good = True
    cdef Field field = Field(start, start)
    if out.shape[1] != 2 or len(text) >= 1 << 31:
        raise ValueError("out needs two columns, and the text must be under 2 GiB")
    with nogil:
        while p < end and count < capacity and good:
            if usual:  # Two integers and one separator: nearly every line of a large file.
                q = _read_plain(p, end, &out[count, 0])
                if q != NULL and separates(q[0], delimiter):
                    q = _read_plain(q + 1, end, &out[count, 1])
                    if q != NULL and (ends_line(q[0]) or separates(q[0], delimiter)):
                        p = line_end(q) + 1
                        if p < end and p[0] == c"\n":
                            p += 1
                        count += 1
                        continue

            p = skip_blanks(p, delimiter)
            if not (_is_empty(p, delimiter) or comments and starts_comment(p)):
                for column in range(max(source, target) + 1):
                    p = _next_field(_read_field(p, NULL, delimiter, &field), delimiter)
                    if column == source or column == target:
                        good = _store(field, start, words, &out[count, <int>(column == target)])
                        if not good:
                            break
                if good:
                    count += 1
            p = line_end(p) + 1
    return count, None if good else (field.start - start, field.stop - start)


cdef inline bint _store(Field field, text_t start, bint words, int64_t *out) noexcept nogil:
    if not words:
        return _read_id(field, out)
    out[0] = <int64_t>(field.start - start) << 32 | (field.stop - field.start)
    return field.stop > field.start


cdef inline bint _is_table_comment(text_t row) noexcept nogil:
    """A blank follows the marks of a comment, unlike those of an id such as #tag or ##ing."""
    cdef text_t p = row
    while p[0] in b"#%":
        p += 1
    return p > row and p[0] in b" \t\r\n"


def split_table(chunk, unsigned char delimiter, bytes header not None,
                const int64_t[::1] slots not None):
    """Split rows that have a field for each of `slots`, and keep those whose slot is not -1.

    Empty rows, comments and repeats of `header` are skipped. Return, for each slot, its fields'
    starts and stops in turn, and their values. A value is -1 unless it is a plain integer.
    """
    cdef bytes text = chunk.text
    cdef text_t start = whole_lines(text), end = start + len(text), p = start, q, row, name = header
    cdef Py_ssize_t column, slot, count = 0, width = slots.shape[0], header_size = len(header)
    cdef Py_ssize_t num_slots = np.max(slots) + 1, num_lines = chunk.num_lines
    cdef int64_t value = 0
    cdef Field field = Field(start, start)
    if len(text) >= 1 << 31:
        raise ValueError("the text must be under 2 GiB")
    bounds = np.empty((num_slots, 2 * num_lines), np.int32)
    numbers = np.empty((num_slots, num_lines), np.int64)
    cdef int32_t[:, ::1] spans = bounds
    cdef int64_t[:, ::1] values = numbers
    with nogil:
        while p < end and count < num_lines:
            row, p, column = p, skip_blanks(p, delimiter), 0
            if _is_empty(p, delimiter) or _is_table_comment(row) or (
                row[0] == name[0] and end - row > header_size
                and memcmp(row, name, header_size) == 0 and _is_empty(row + header_size, 0)
            ):
                p = line_end(p) + 1
                continue
            while True:
                slot = slots[column] if column < width else -1
                q = _read_plain(p, end, &value)
                if q and (ends_line(q[0]) or separates(q[0], delimiter)):
                    field, q = Field(p, q), skip_blanks(q, delimiter)
                else:
                    q, value = _read_field(p, end, delimiter, &field), -1
                    if not q:
                        raise chunk.error(
                            p - start, "a quote is opened, and not closed at the end of a field. "
                            "Remove it, or put its field in quotes and write it twice."
                        )
                if slot >= 0:
                    spans[slot, 2 * count] = field.start - start
                    spans[slot, 2 * count + 1] = field.stop - start
                    values[slot, count] = value
                column += 1
                if ends_line(q[0]):
                    break
                p = _next_field(q, delimiter)
            if column != width:
                raise chunk.error(
                    row - start, f"{column} fields, where other lines have {width}, with "
                    f"{chr(delimiter or 32)!r} between them"
                )
            p, count = q + 1, count + 1
    return bounds[:, : 2 * count], numbers[:, :count]
