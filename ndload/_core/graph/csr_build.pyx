"""Builds a graph's arrays: rows from an edge list, their order in time, and sums of weights."""

from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint16_t, uint64_t

from ndload._core.arrays.csr cimport Csr, Ids, Rows, Span, id_at, pin_ids, row_span, sum_row
from ndload._core.base.intrinsics cimport prefetch
from ndload._core.base.sorting cimport Item, sort_items
from ndload._core.base.types cimport id_t

import numpy as np

cdef enum:
    # Writing edges straight to their rows misses the cache twice for each. So they first go to a
    # few buckets of consecutive rows, each of which is then sorted within the cache: a radix
    # sort in two passes, most significant digit first.
    BUCKETS = 512  # About the most whose ends stay in the cache while they are filled.
    BUCKET_EDGES = 16384  # Buckets need be no smaller than this.
    MAX_SHIFT = 16  # A row's number within its bucket is kept as a uint16.


cdef struct EdgeList:
    Ids src
    Ids dst
    int64_t num_sources
    int64_t num_targets
    bint undirected
    int shift  # A row's bucket is `row >> shift`.


cdef int bad_end(const char *name, int64_t i, int64_t node, int64_t limit) except -1 nogil:
    with gil:
        raise IndexError(f"{name.decode()}[{i}] is {node}, outside [0, {limit})")


cdef inline int64_t end_at(Ids ids, int64_t i, int64_t limit, const char *name) except -1 nogil:
    cdef int64_t node = id_at(ids, i)
    if <uint64_t>node >= <uint64_t>limit:
        bad_end(name, i, node, limit)
        return -1
    return node


cdef int count_buckets(EdgeList edges, int64_t *counts) except -1 nogil:
    cdef int64_t i, source, target
    for i in range(edges.dst.size):
        target = end_at(edges.dst, i, edges.num_targets, "dst")
        counts[target >> edges.shift] += 1
        if edges.undirected:
            source = end_at(edges.src, i, edges.num_targets, "src")
            if source != target:
                counts[source >> edges.shift] += 1
    return 0


cdef int fill_buckets(EdgeList edges, int64_t *cursors, int64_t size, uint16_t *rows, id_t *indices,
                      id_t *edge_ids) except -1 nogil:
    """Stops early, or leaves the cursors wrong, if the lists have changed since the count."""
    cdef int64_t i, _, edge_id, source, target, position, mask = (1 << edges.shift) - 1
    for i in range(edges.dst.size):
        source = end_at(edges.src, i, edges.num_sources, "src")
        target = end_at(edges.dst, i, edges.num_targets, "dst")
        edge_id = i
        for _ in range(2):  # The edge, and perhaps its reverse.
            position = cursors[target >> edges.shift]
            cursors[target >> edges.shift] += 1
            if position >= size:
                return 0
            rows[position] = <uint16_t>(target & mask)
            indices[position] = <id_t>source
            edge_ids[position] = <id_t>edge_id
            prefetch(rows + position + 32)  # The bucket's next cache line, in each array.
            prefetch(indices + position + 16)
            prefetch(edge_ids + position + 16)
            if not edges.undirected or source == target:
                break
            source, target, edge_id = target, source, ~i
    return 0


cdef void sort_bucket(int64_t start, int64_t end, const uint16_t *rows, id_t *indices,
                      id_t *edge_ids, id_t *ends, int64_t num_rows, id_t *spare) noexcept nogil:
    """A stable counting sort by row. `ends` goes in as zeros and comes out as each row's end."""
    cdef int64_t i, position = start
    for i in range(start, end):
        ends[rows[i]] += 1
    for i in range(num_rows):
        ends[i], position = <id_t>position, position + ends[i]
    for i in range(start, end):  # Side by side, an edge's two values cost one cache miss.
        position = ends[rows[i]]
        ends[rows[i]] += 1
        spare[2 * (position - start)] = indices[i]
        spare[2 * (position - start) + 1] = edge_ids[i]
    for i in range(end - start):
        indices[start + i] = spare[2 * i]
        edge_ids[start + i] = spare[2 * i + 1]


cdef tuple build(EdgeList edges, id_t[::1] pointers, indptr):
    cdef int64_t i, first, num_buckets = (edges.num_targets >> edges.shift) + 1
    counts = np.zeros(num_buckets + 1, np.int64)
    cdef int64_t[::1] cursors = counts
    with nogil:
        count_buckets(edges, &cursors[1])
    cdef id_t[::1] spare = np.empty(2 * counts.max() + 1, indptr.dtype)
    bounds = counts.cumsum()
    counts[:] = bounds
    cdef const int64_t[::1] starts = bounds
    cdef int64_t size = starts[num_buckets]
    # One spare entry gives even an empty array an address.
    indices, edge_ids = np.empty(size + 1, indptr.dtype), np.empty(size + 1, indptr.dtype)
    cdef id_t[::1] neighbors = indices, numbers = edge_ids
    cdef uint16_t[::1] rows = np.empty(size + 1, np.uint16)
    with nogil:
        fill_buckets(edges, &cursors[0], size, &rows[0], &neighbors[0], &numbers[0])
    if not np.array_equal(counts[:num_buckets], bounds[1:]):
        raise ValueError("src or dst changed while the graph was being built")
    with nogil:
        for i in range(num_buckets):
            first = i << edges.shift
            sort_bucket(
                starts[i], starts[i + 1], &rows[0], &neighbors[0], &numbers[0],
                &pointers[first] + 1, min(1 << edges.shift, edges.num_targets - first), &spare[0]
            )
    return indptr, indices[:size], edge_ids[:size]


def group_edges(src, dst, int64_t num_sources, int64_t num_targets, bint undirected):
    """Return `indptr`, `indices` and each edge's place in the lists, which keep their order.

    They are int32 where that is enough. `undirected` adds the reverse of each edge i but a
    self-loop, and gives its place as `~i`.
    """
    if num_targets < 0 or (undirected and num_sources != num_targets):
        raise ValueError(f"a graph cannot have {num_sources} sources and {num_targets} targets")
    cdef list pins = []
    cdef EdgeList edges = EdgeList(
        pin_ids(pins, src, len(src)), pin_ids(pins, dst, len(src)), num_sources, num_targets,
        undirected, 0
    )
    cdef int64_t wanted = min(<int64_t>BUCKETS, len(src) // BUCKET_EDGES + 1)
    while edges.shift < MAX_SHIFT and num_targets >> edges.shift > wanted:
        edges.shift += 1
    most_edges = 2 * len(src) if undirected else len(src)
    if max(num_sources, most_edges) < 2**31:
        indptr = np.full(num_targets + 1, 0, np.int32)
        return build[int32_t](edges, indptr, indptr)
    indptr = np.full(num_targets + 1, 0, np.int64)
    return build[int64_t](edges, indptr, indptr)


def time_order(Csr csr not None):
    """Return the positions that put each row in order of time, or None if all rows are."""
    cdef Rows rows = csr.rows
    cdef Span span
    cdef int64_t row, i, count, earliest, longest = 0
    if not rows.times.data:
        return None
    with nogil:
        for row in range(rows.num_rows):
            row_span(&rows, row, &span)
            for i in range(span.start + 1, span.end):
                if id_at(rows.times, i) < id_at(rows.times, i - 1):
                    longest = max(longest, span.end - span.start)
                    break
    if longest == 0:
        return None
    result = np.arange(rows.indices.size, dtype=np.int64)
    cdef int64_t[::1] order = result
    cdef int64_t[::1] scratch = np.empty(4 * longest, np.int64)  # Two lists of `Item`s.
    cdef Item *items = <Item *>&scratch[0]
    with nogil:
        for row in range(rows.num_rows):
            row_span(&rows, row, &span)
            count, earliest = span.end - span.start, INT64_MAX
            if count > longest:  # It was found to be in order.
                continue
            for i in range(span.start, span.end):  # Small keys take the sort fewer passes.
                earliest = min(earliest, id_at(rows.times, i))
            for i in range(span.start, span.end):
                items[i - span.start] = Item(<uint64_t>id_at(rows.times, i) - earliest, i)
            sort_items(items, count, items + count)
            for i in range(count):
                order[span.start + i] = items[i].place
    return result


def sum_weights(Csr csr not None, double[::1] sums not None):
    """Fill `sums` with the running sums of each row's weights."""
    cdef Rows rows = csr.rows
    cdef Span span
    cdef int64_t row
    if not rows.weights or sums.shape[0] != rows.indices.size:
        raise ValueError("the graph needs a weight and a sum for each edge")
    with nogil:
        for row in range(rows.num_rows):
            row_span(&rows, row, &span)
            if span.start < span.end:
                sum_row(&rows, span, &sums[0])
