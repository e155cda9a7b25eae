# Reading a whole row of a graph. Rows need not be sorted.
from libc.stdint cimport int32_t, int64_t

from .csr cimport Ids, Rows, Span, prefetch_id
from .intrinsics cimport unaligned_int32, unaligned_int64

ctypedef fused any_id:
    unaligned_int32
    unaligned_int64


cdef inline int64_t find_in_row(Ids indices, Span row, int64_t node) noexcept nogil:
    """The first position of `node` in a row, or -1."""
    if indices.wide:
        return search(<const unaligned_int64 *>indices.data, indices.size, row, node)
    return search(<const unaligned_int32 *>indices.data, indices.size, row, node)


cdef inline int64_t search(const any_id *ids, int64_t size, Span row, int64_t node) noexcept nogil:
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


cdef inline void prefetch_row(const Rows *rows, Span row) noexcept nogil:
    cdef int64_t position = row.start, end = min(row.end, row.start + 256)
    while position < end:
        prefetch_id(rows.indices, position)
        position += 8 if rows.indices.wide else 16
    prefetch_id(rows.indices, end - 1)
