"""The integer keys of a RecordIO index: parsing them, and finding one."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

import numpy as np

cdef enum:
    MAX_DIGITS = 18  # Any such number fits in an int64.


cdef inline const uint8_t *number(const uint8_t *at, int64_t *out) noexcept nogil:
    """Parse digits and return their end, or NULL. Something other than a digit must follow."""
    cdef const uint8_t *first = at
    cdef uint64_t value = 0
    while <uint8_t>(at[0] - c'0') < 10:
        value = value * 10 + (at[0] - c'0')
        at += 1
    out[0] = <int64_t>value
    return at if 0 < at - first <= MAX_DIGITS else NULL


def parse_lines(bytes text not None, int64_t[::1] keys not None, int64_t[::1] offsets not None):
    """Parse whole `key<TAB>offset` lines. Return their number, or -1 if any has another form."""
    cdef const uint8_t *at = text  # Bytes end in a NUL, which stops every loop here.
    cdef const uint8_t *end = at + len(text)
    cdef Py_ssize_t count = 0, room = min(keys.shape[0], offsets.shape[0])
    with nogil:
        while at < end:
            if at[0] == c'\n' or at[0] == c'\r':
                at += 1
                continue
            at = number(at, &keys[count]) if count < room else NULL
            at = number(at + 1, &offsets[count]) if at != NULL and at[0] == c'\t' else NULL
            if at == NULL or not (at[0] == c'\n' or at[0] == c'\r' or at == end):
                count = -1
                break
            count += 1
    return count


@cython.final
cdef class KeyTable:
    """Finds the position of a key, with no memory of its own if the keys are in order."""

    cdef const int64_t[::1] keys, order
    cdef bint reordered, repeats, dense
    cdef int64_t lowest

    def __cinit__(self, keys):
        self.keys = keys
        self.reordered = (keys[1:] < keys[:len(keys) - 1]).any()
        if self.reordered:
            self.order = order = np.argsort(keys, kind="stable").astype(np.int64, copy=False)
            keys = keys[order]
        self.repeats = (keys[1:] == keys[:len(keys) - 1]).any()
        if len(keys):
            self.lowest = keys[0]
            self.dense = not self.repeats and int(keys[len(keys) - 1]) - int(keys[0]) < len(keys)

    cdef inline Py_ssize_t position(self, Py_ssize_t rank) noexcept:
        return self.order[rank] if self.reordered else rank

    def find(self, wanted):
        """Return the position of a key: -1 if it is absent, -2 if it is there more than once."""
        number = int(wanted)
        if number != wanted:  # As in a dict, 3.0 finds 3, and 3.5 and "3" do not.
            return -1
        cdef int64_t key = number
        cdef Py_ssize_t count = self.keys.shape[0], low = 0, high = count, middle
        cdef uint64_t rank = <uint64_t>key - <uint64_t>self.lowest
        if self.dense:
            return self.position(rank) if rank < <uint64_t>count else -1
        while low < high:
            middle = (low + high) // 2
            if self.keys[self.position(middle)] < key:
                low = middle + 1
            else:
                high = middle
        if low == count or self.keys[self.position(low)] != key:
            return -1
        if self.repeats and low + 1 < count and self.keys[self.position(low + 1)] == key:
            return -2
        return self.position(low)
