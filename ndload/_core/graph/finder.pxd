cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t

from ndload._core.arrays.csr cimport Csr, Ids, Rows, Span
from ndload._core.base.intrinsics cimport unaligned_int32, unaligned_int64

cdef enum:
    LONG_ROW = 4096  # From this length on, a row that is searched often gets a hash table.

ctypedef fused any_id:
    unaligned_int32
    unaligned_int64


cdef struct LongRow:
    Span span
    int64_t scans
    uint32_t *slots  # NULL, or two for each edge. A slot holds 0, or an offset in the row plus 1.


@cython.final
cdef class EdgeFinder:
    cdef Csr csr
    cdef Rows rows
    cdef LongRow *long_rows  # By `span.start // LONG_ROW`, which no two of them share.
    cdef int64_t indexed_edges
    cdef cython.pymutex lock

    cdef int64_t find_in_long(self, Span row, int64_t node) noexcept nogil
    cdef uint32_t *slots_of(self, Span row) noexcept nogil


cdef inline int64_t find_in_row(EdgeFinder finder, Span row, int64_t node) noexcept nogil:
    """The first position of `node` in a whole row, or -1."""
    if row.end - row.start < LONG_ROW:
        return scan_row(finder.rows.indices, row, node)
    return finder.find_in_long(row, node)


cdef inline int64_t scan_row(Ids indices, Span row, int64_t node) noexcept nogil:
    """The first position of `node` in part of a row, or -1."""
    if indices.wide:
        return scan(<const unaligned_int64 *>indices.data, indices.size, row, node)
    return scan(<const unaligned_int32 *>indices.data, indices.size, row, node)


cdef inline int64_t scan(const any_id *ids, int64_t size, Span row, int64_t node) noexcept nogil:
    cdef int64_t i, start = row.start
    cdef int32_t matches
    # A loop of fixed length compiles to vector instructions. It may read into the next row.
    while start < row.end and start + 32 <= size:
        matches = 0
        for i in range(start, start + 32):
            matches += <int32_t>ids[i] == <int32_t>node
        if matches:
            break
        start += 32
    for i in range(start, row.end):
        if ids[i] == node:
            return i
    return -1
