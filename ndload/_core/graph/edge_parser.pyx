"""Parses the lines of an edge list."""

from libc.stdint cimport int64_t
from libc.string cimport memcmp

from ndload._core.text.lines cimport (
    ends_line, is_blank, line_end, separates, skip_blanks, starts_comment, whole_lines
)
from ndload._core.text.numerals cimport is_digit, read_integer, read_natural, read_real, text_t


cdef struct Field:
    text_t start
    text_t stop


cdef inline text_t _read_field(text_t p, unsigned char delimiter, Field *field) noexcept nogil:
    """Take the field at p, less quotes and padding. Return where the next one starts."""
    cdef text_t q = p + 1
    if p[0] == c'"':
        while not ends_line(q[0]) and (q[0] != c'"' or q[1] == c'"'):
            q += 2 if q[0] == c'"' else 1
        if q[0] == c'"' and (ends_line(q[1]) or is_blank(q[1]) or q[1] == delimiter):
            field[0] = Field(p + 1, q)
            return _next_field(q + 1, delimiter)
    q = p
    while not (ends_line(q[0]) or separates(q[0], delimiter)):
        q += 1
    field[0] = Field(p, q)
    while field.stop > p and is_blank((field.stop - 1)[0]):
        field.stop -= 1
    return _next_field(q, delimiter)


cdef inline text_t _next_field(text_t p, unsigned char delimiter) noexcept nogil:
    p = skip_blanks(p, delimiter)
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
    """Put the ids in columns `source` and `target` into the two rows of `out`.

    Delimiter 0 means runs of blanks. With `words`, an id is given as its offset << 32 | length.
    Return the number of edges, and the span of the first field that is not an id, or None.
    """
    cdef text_t start = whole_lines(text), end = start + len(text), p = start, q
    cdef Py_ssize_t count = 0, column, capacity = out.shape[1]
    cdef bint usual = source == 0 and target == 1 and not words, good = True, empty
    cdef Field field = Field(start, start)
    if out.shape[0] != 2 or len(text) >= 1 << 31:
        raise ValueError("out needs two rows, and the text must be under 2 GiB")
    cdef int64_t *src = &out[0, 0]
    cdef int64_t *dst = &out[1, 0]
    with nogil:
        while p < end and count < capacity and good:
            if usual:  # Two integers and one separator: nearly every line of a large file.
                q = _read_plain(p, end, src + count)
                if q != NULL and separates(q[0], delimiter):
                    q = _read_plain(q + 1, end, dst + count)
                    if q != NULL and (ends_line(q[0]) or separates(q[0], delimiter)):
                        p = line_end(q) + 1
                        if p < end and p[0] == c"\n":
                            p += 1
                        count += 1
                        continue

            q = p = skip_blanks(p, delimiter)
            while is_blank(q[0]) or delimiter and q[0] == delimiter:
                q += 1
            empty = ends_line(q[0])
            if not (empty or comments and starts_comment(p)):
                for column in range(max(source, target) + 1):
                    p = _read_field(p, delimiter, &field)
                    if column == source or column == target:
                        good = _store(field, start, words, src if column == source else dst, count)
                        if not good:
                            break
                if good:
                    count += 1
            p = line_end(p) + 1
    return count, None if good else (field.start - start, field.stop - start)


cdef inline bint _store(Field field, text_t start, bint words, int64_t *ids,
                        Py_ssize_t position) noexcept nogil:
    if not words:
        return _read_id(field, ids + position)
    ids[position] = <int64_t>(field.start - start) << 32 | (field.stop - field.start)
    return field.stop > field.start
