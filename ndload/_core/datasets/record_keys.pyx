"""The keys of a RecordIO index: parsing them, and finding one."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from ndload._core.text.lines cimport ends_line
from ndload._core.text.numerals cimport read_natural, text_t

import numpy as np

from ndload._core.base.errors import FormatError

cdef enum:
    ABSENT = -1
    REPEATED = -2


def parse_lines(bytes text not None, int64_t[::1] keys not None, int64_t[::1] offsets not None):
    """Parse `key<TAB>offset` lines. Return their number, or -1 if any has another form."""
    cdef text_t p = text  # Bytes end in a NUL, so p[0] can be read at the end too.
    cdef text_t end = p + len(text)
    cdef Py_ssize_t count = 0, room = min(keys.shape[0], offsets.shape[0])
    with nogil:
        while p < end:
            if not ends_line(p[0]):
                p = read_natural(p, end, &keys[count]) if count < room else NULL
                p = read_natural(p + 1, end, &offsets[count]) if p and p[0] == c"\t" else NULL
                if p == NULL or not ends_line(p[0]):
                    count = -1
                    break
                count += 1
            p += 1
    return count


@cython.final
cdef class KeyTable:
    """Finds a key among int64 or object `keys`. Integers in order need no further memory."""

    cdef object given, name
    cdef const int64_t[::1] offsets, keys, order
    cdef dict positions  # of object keys
    cdef bint ready, reordered, repeats, dense
    cdef int64_t lowest
    cdef cython.pymutex lock

    def __cinit__(self, keys, const int64_t[::1] offsets not None, name):
        if len(keys) != offsets.shape[0]:
            raise ValueError(f"{len(keys)} keys for {offsets.shape[0]} offsets")
        self.given, self.offsets, self.name = keys, offsets, name

    cdef prepare(self):
        """Runs at the first search: reading by position needs none of this."""
        keys = self.given
        if keys.dtype == object:
            self.positions = {}
            for position, key in enumerate(keys):
                self.positions[key] = REPEATED if key in self.positions else position
            return
        self.keys, last = keys, len(keys) - 1
        if not (keys[1:] > keys[:last]).all():
            self.order = order = np.argsort(keys, kind="stable").astype(np.int64, copy=False)
            keys = keys[order]
            self.reordered, self.repeats = True, (keys[1:] == keys[:last]).any()
        if len(keys):
            self.lowest = keys[0]
            self.dense = not self.repeats and int(keys[last]) - int(keys[0]) == last

    cdef inline Py_ssize_t ranked(self, Py_ssize_t rank) noexcept:
        return self.order[rank] if self.reordered else rank

    cdef Py_ssize_t search(self, int64_t key) noexcept:
        cdef Py_ssize_t count = self.keys.shape[0], low = 0, high = count, middle
        cdef uint64_t rank = <uint64_t>key - <uint64_t>self.lowest
        if self.dense:
            return self.ranked(rank) if rank < <uint64_t>count else ABSENT
        while low < high:
            middle = (low + high) // 2
            if self.keys[self.ranked(middle)] < key:
                low = middle + 1
            else:
                high = middle
        if low == count or self.keys[self.ranked(low)] != key:
            return ABSENT
        if self.repeats and low + 1 < count and self.keys[self.ranked(low + 1)] == key:
            return REPEATED
        return self.ranked(low)

    cpdef Py_ssize_t position(self, key) except -1:
        """Raises KeyError if `key` is absent, and FormatError if it is there twice."""
        cdef Py_ssize_t found = ABSENT
        with self.lock:
            if not self.ready:
                self.prepare()
                self.ready = True
        try:
            if self.positions is not None:
                found = self.positions.get(key, ABSENT)
            elif type(key) is int or int(key) == key:  # As in a dict, 3.0 finds 3 and "3" does not.
                found = self.search(int(key))
        except (TypeError, ValueError, OverflowError):
            pass
        if found == REPEATED:
            raise FormatError(f"{self.name}: the key {key!r} is there more than once")
        if found == ABSENT:
            raise KeyError(f"{self.name} has no record with the key {key!r}")
        return found

    def offset(self, key):
        """The offset of the record that has `key`."""
        return self.offsets[self.position(key)]
