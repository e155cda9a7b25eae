"""Finds edges by their two ends. Rows need not be sorted, so they are scanned.

That would make the time of a look-up grow with a hub's degree. So once the scans of a long row have
cost about as much as a hash table for it, it gets one.
"""

cimport cython
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free

from ndload._core.arrays.csr cimport find_rows, id_at, prefetch_row
from ndload._core.base.intrinsics cimport multiply_high, prefetch

import numpy as np

cdef enum:
    BLOCK_ROWS = 256
    ROWS_AHEAD = 8
    SLOTS_AHEAD = 16
    SCANS_PER_TABLE = 48
    MAX_INDEXED_EDGES = 1 << 27  # 1 GiB of tables. Other rows go on being scanned.


@cython.final
cdef class EdgeFinder:
    """Serves any number of threads at once."""

    def __cinit__(self, Csr csr not None):
        self.csr, self.rows = csr, csr.rows

    def __dealloc__(self):
        cdef int64_t i
        if self.long_rows:
            for i in range(self.rows.indices.size // LONG_ROW):
                free(self.long_rows[i].slots)
        free(self.long_rows)

    def positions(self, const int64_t[::1] src not None, const int64_t[::1] dst not None):
        """Return, for each i, the first position at which row `dst[i]` lists `src[i]`, or -1."""
        cdef int64_t i, count, first = 0, total = min(src.shape[0], dst.shape[0])
        cdef Span[BLOCK_ROWS] spans
        result = np.empty(total, np.int64)
        cdef int64_t[::1] found = result
        with nogil:
            while first < total:
                count = min(total - first, <int64_t>BLOCK_ROWS)
                find_rows(&self.rows, &dst[first], count, spans)
                for i in range(-ROWS_AHEAD, count):
                    if i + ROWS_AHEAD < count:
                        prefetch_row(&self.rows, spans[i + ROWS_AHEAD])
                    if i >= 0:
                        found[first + i] = find_in_row(self, spans[i], src[first + i])
                first += count
        return result

    cdef int64_t find_in_long(self, Span row, int64_t node) noexcept nogil:
        cdef const uint32_t *slots = self.slots_of(row)
        if not slots:
            return scan_row(self.rows.indices, row, node)
        cdef int64_t entry = slots[slot_for(self.rows.indices, row, slots, node)]
        return row.start + entry - 1 if entry else -1

    cdef uint32_t *slots_of(self, Span row) noexcept nogil:
        """A long row's table, or NULL if it is to be scanned, as it is when memory runs out."""
        cdef LongRow *own
        cdef int64_t degree = row.end - row.start
        with self.lock:
            if not self.long_rows:
                self.long_rows = <LongRow *>calloc(
                    self.rows.indices.size // LONG_ROW, sizeof(LongRow)
                )
            if not self.long_rows:
                return NULL
            own = &self.long_rows[row.start // LONG_ROW]
            if own.scans == 0:
                own.span = row
            if own.span.start != row.start or own.span.end != row.end:  # indptr was changed.
                return NULL
            own.scans += 1
            if own.scans != SCANS_PER_TABLE or self.indexed_edges + degree > MAX_INDEXED_EDGES:
                return own.slots
            self.indexed_edges += degree
        cdef uint32_t *slots = make_table(self.rows.indices, row)  # Other threads scan meanwhile.
        with self.lock:
            own.slots = slots
        return slots


def positions_in(const int64_t[::1] keys not None, const int64_t[::1] ascending not None):
    """Return a position of each key in `ascending`, or -1.

    The binary searches run in step, so that their cache misses overlap.
    """
    cdef int64_t i, half, length = ascending.shape[0]
    result = np.zeros(keys.shape[0], np.int64)
    cdef int64_t[::1] at = result
    with nogil:
        while length > 1:  # If keys[i] is there, it is among the `length` from at[i].
            half = length >> 1
            length -= half
            for i in range(keys.shape[0]):  # A mask, since a branch would be mispredicted.
                at[i] += half & -<int64_t>(ascending[at[i] + half] <= keys[i])
                prefetch(&ascending[at[i] + (length >> 1)])
        for i in range(keys.shape[0]):
            if length == 0 or ascending[at[i]] != keys[i]:
                at[i] = -1
    return result


cdef uint32_t *make_table(Ids indices, Span row) noexcept nogil:
    cdef uint32_t *slots = <uint32_t *>calloc(2 * (row.end - row.start), sizeof(uint32_t))
    cdef int64_t position
    if not slots:
        return NULL
    for position in range(row.end - 1, row.start - 1, -1):  # Of parallel edges, the first stays.
        prefetch(slots + home_slot(row, id_at(indices, max(position - SLOTS_AHEAD, row.start))))
        slots[slot_for(indices, row, slots, id_at(indices, position))] = position - row.start + 1
    return slots


cdef inline uint64_t home_slot(Span row, int64_t node) noexcept nogil:
    """Fibonacci hashing: the constant is 2**64 over the golden ratio."""
    return multiply_high(<uint64_t>node * 0x9E3779B97F4A7C15ULL, 2 * (row.end - row.start))


cdef inline int64_t slot_for(Ids indices, Span row, const uint32_t *slots,
                             int64_t node) noexcept nogil:
    cdef int64_t i = home_slot(row, node)
    while slots[i] and id_at(indices, row.start + slots[i] - 1) != node:
        i = i - 1 if i > 0 else 2 * (row.end - row.start) - 1  # Linear probing, downwards.
    return i
