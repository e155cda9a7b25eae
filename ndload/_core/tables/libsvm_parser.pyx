"""Parses LibSVM lines: `label[:weight] [qid:N] index:value ... [# comment]`."""

from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from ndload._core.base.sorting cimport Item, sort_items
from ndload._core.text.lines cimport ends_line, is_blank, line_end, skip_blanks, whole_lines
from ndload._core.text.numerals cimport lost_digits, read_integer, read_real, real_t, text_t


cdef int _sort_row(int64_t *indices, real_t *values, Py_ssize_t count) except -1 nogil:
    """Sort a row by index. Return whether all its indices differ."""
    cdef Item *items = <Item *>malloc(2 * count * sizeof(Item))
    cdef Py_ssize_t i
    cdef bint distinct = True
    if items == NULL:
        raise MemoryError
    for i in range(count):
        items[i] = Item(indices[i], 0)
        memcpy(&items[i].place, &values[i], sizeof(real_t))  # The value travels with its key.
    sort_items(items, count, items + count)
    for i in range(count):
        indices[i] = items[i].key
        memcpy(&values[i], &items[i].place, sizeof(real_t))
        distinct &= i == 0 or indices[i] != indices[i - 1]
    free(items)
    return distinct


cdef inline bint _ends_item(text_t p) noexcept nogil:
    return p != NULL and (is_blank(p[0]) or ends_line(p[0]) or p[0] == c"#")


cdef inline bint _ends_row(unsigned char c) noexcept nogil:
    return ends_line(c) or c == c"#"


def parse_libsvm(bytes text not None, int64_t lowest, int64_t highest, bint weighted, bint exact,
                 real_t[::1] labels not None, int64_t[::1] ends not None,
                 int64_t[::1] indices not None, real_t[::1] values not None):
    """Fill the arrays with sorted rows; `ends` is the CSR's indptr without its leading 0.

    Indices must be in [lowest, highest], and are stored less `lowest`. Return the numbers of rows
    and entries, and None or the first fault: its kind and the offset of the item at fault.
    With `exact`, it is a fault if float32 changes the whole part of a number.
    """
    cdef text_t start = whole_lines(text), end = start + len(text), p = start, item = start, row
    cdef text_t number
    cdef Py_ssize_t rows = 0, count = 0, first, capacity = min(indices.shape[0], values.shape[0])
    cdef int64_t index = 0, previous
    cdef real_t value
    cdef bint ascending
    cdef const char *fault = NULL
    # An entry takes at least four bytes: a blank, an index, a colon and a value.
    if capacity < len(text) // 4:
        raise ValueError("the arrays are too small for the text")
    with nogil:
        while p < end and rows < min(labels.shape[0], ends.shape[0]):
            row = item = skip_blanks(p, 0)
            if _ends_row(row[0]):
                p = line_end(row) + 1
                continue
            p = read_real(row, end, c".", &labels[rows])
            if p != NULL and exact and lost_digits(row, p, c".", labels[rows]):
                fault = "rounded"
                break
            if p != NULL and p[0] == c":" and weighted:
                p = read_real(p + 1, end, c".", &value)
            if not _ends_item(p):
                fault = "label"
                break
            item = skip_blanks(p, 0)
            if item[0] == c"q" and item[1] == c"i" and item[2] == c"d" and item[3] == c":":
                p = read_integer(item + 4, end, &index)
                if not _ends_item(p):
                    fault = "entry"
                    break
                item = skip_blanks(p, 0)

            first, previous, ascending = count, -1, True
            while not _ends_row(item[0]):
                p = read_integer(item, end, &index)
                if p == NULL or p[0] != c":":
                    fault = "entry"
                    break
                if not lowest <= index <= highest:
                    fault = "index"
                    break
                number = p + 1
                p = read_real(number, end, c".", &value)
                if not _ends_item(p):
                    fault = "value"
                    break
                if exact and lost_digits(number, p, c".", value):
                    fault = "rounded"
                    break
                indices[count], values[count] = index - lowest, value
                ascending &= index > previous
                previous = index
                count += 1
                item = skip_blanks(p, 0)
            if fault != NULL:
                break
            if not (ascending or _sort_row(&indices[first], &values[first], count - first)):
                fault, item = "repeat", row
                break
            ends[rows] = count
            rows += 1
            p = line_end(item) + 1
    return rows, count, None if fault == NULL else (fault.decode(), item - start)
