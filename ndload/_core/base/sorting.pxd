from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

cdef enum:
    FEW_ITEMS = 32  # Up to this many, comparing all pairs is faster than a radix sort.


cdef struct Item:
    uint64_t key
    int64_t place


cdef inline void sort_items(Item *items, int64_t count, Item *spare) noexcept nogil:
    """A stable sort by key that never branches on a comparison. `spare` has room for `count`.

    A few items are ranked by counting those that precede each (an enumeration sort). More go
    through a radix sort, a byte at a time from the lowest, up to the highest that any key uses.
    """
    cdef int64_t[256] offsets
    cdef int64_t i, j, rank, shift = 0
    cdef uint64_t bits = 0
    if count <= FEW_ITEMS:
        for i in range(count):
            spare[i] = items[i]
        for i in range(count):
            rank = 0
            for j in range(count):
                rank += (spare[j].key < spare[i].key) | ((spare[j].key == spare[i].key) & (j < i))
            items[rank] = spare[i]
        return
    for i in range(count):
        bits |= items[i].key
    while bits:
        memset(offsets, 0, sizeof(offsets))
        for i in range(count):
            offsets[items[i].key >> shift & 255] += 1
        rank = 0
        for j in range(256):
            offsets[j], rank = rank, rank + offsets[j]
        for i in range(count):
            j = items[i].key >> shift & 255
            spare[offsets[j]] = items[i]
            offsets[j] += 1
        memcpy(items, spare, count * sizeof(Item))
        bits >>= 8
        shift += 8
