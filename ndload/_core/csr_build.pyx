"""Builds a graph's arrays: rows from an edge list, their order in time, and sums of weights."""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport qsort

from .csr cimport Csr, Ids, Rows, Span, id_at, row_span, weight_at
from .intrinsics cimport prefetch
from .types cimport id_t

import numpy as np

cdef enum:
    AHEAD = 32


cdef struct EdgeList:
    Ids src
    Ids dst
    int64_t num_sources
    int64_t num_targets
    bint undirected


cdef inline int64_t end_at(Ids ids, int64_t i, int64_t limit, const char *name) except -1 nogil:
    cdef int64_t node = id_at(ids, i)
    if <uint64_t>node >= <uint64_t>limit:
        with gil:
            raise IndexError(f"{name.decode()}[{i}] is {node}, outside [0, {limit})")
    return node


cdef int count_rows(EdgeList edges, id_t *counts) except -1 nogil:
    cdef int64_t i, source, target
    for i in range(edges.dst.size):
        if i + AHEAD < edges.dst.size:
            prefetch(counts + id_at(edges.dst, i + AHEAD))
        target = end_at(edges.dst, i, edges.num_targets, "dst")
        counts[target] += 1
        if edges.undirected:
            source = end_at(edges.src, i, edges.num_targets, "src")
            counts[source] += source != target
    return 0


cdef inline int place(id_t *cursors, int64_t row, int64_t neighbor, int64_t edge, id_t *indices,
                      id_t *edge_ids, int64_t size) except -1 nogil:
    cdef int64_t position = cursors[row]
    if <uint64_t>position >= <uint64_t>size:
        with gil:
            raise ValueError("src or dst changed while the graph was being built")
    cursors[row] += 1
    indices[position] = <id_t>neighbor
    edge_ids[position] = <id_t>edge
    return 0


cdef inline void prefetch_place(Ids ids, int64_t i, int64_t limit, const id_t *cursors,
                                const id_t *indices, const id_t *edge_ids) noexcept nogil:
    cdef int64_t row = id_at(ids, i + AHEAD)
    prefetch(cursors + id_at(ids, i + 2 * AHEAD))
    if <uint64_t>row < <uint64_t>limit:
        prefetch(indices + cursors[row])
        prefetch(edge_ids + cursors[row])


cdef int fill_rows(EdgeList edges, id_t *cursors, id_t *indices, id_t *edge_ids,
                   int64_t size) except -1 nogil:
    cdef int64_t i, source, target
    for i in range(edges.dst.size):
        if i + 2 * AHEAD < edges.dst.size:
            prefetch_place(edges.dst, i, edges.num_targets, cursors, indices, edge_ids)
            if edges.undirected:
                prefetch_place(edges.src, i, edges.num_targets, cursors, indices, edge_ids)
        source = end_at(edges.src, i, edges.num_sources, "src")
        target = end_at(edges.dst, i, edges.num_targets, "dst")
        place(cursors, target, source, i, indices, edge_ids, size)
        if edges.undirected and source != target:
            place(cursors, source, target, i, indices, edge_ids, size)
    return 0


cdef tuple build(EdgeList edges, id_t[::1] starts, indptr):
    with nogil:
        count_rows(edges, &starts[0] + 1)
    np.cumsum(indptr, out=indptr)
    cdef int64_t size = starts[edges.num_targets]
    indices, edge_ids = np.empty((2, size + 1), indptr.dtype)
    ends = indptr.copy()
    cdef id_t[::1] cursors = ends, neighbors = indices, numbers = edge_ids
    with nogil:
        fill_rows(edges, &cursors[0], &neighbors[0], &numbers[0], size)
    if not np.array_equal(ends[:edges.num_targets], indptr[1:]):
        raise ValueError("src or dst changed while the graph was being built")
    return indptr, indices[:size], edge_ids[:size]


def group_edges(src, dst, int64_t num_sources, int64_t num_targets, bint undirected):
    """Return `indptr`, `indices` and each edge's place in the lists, by a stable counting sort.

    They are int32 where that is enough.
    """
    if num_targets < 0 or (undirected and num_sources != num_targets):
        raise ValueError(f"a graph cannot have {num_sources} sources and {num_targets} targets")
    cdef Csr holder = Csr(np.zeros(1, np.int32), src, 0)
    cdef EdgeList edges = EdgeList(
        holder.rows.indices, holder.hold_ids(dst, len(src)), num_sources, num_targets, undirected
    )
    if max(num_sources, len(src) * (1 + undirected)) < 2**31:
        indptr = np.full(num_targets + 1, 0, np.int32)
        return build[int32_t](edges, indptr, indptr)
    indptr = np.full(num_targets + 1, 0, np.int64)
    return build[int64_t](edges, indptr, indptr)


cdef int by_time(const void *first, const void *second) noexcept nogil:
    """Compare two pairs of a time and a position."""
    cdef const int64_t *a = <const int64_t *>first
    cdef const int64_t *b = <const int64_t *>second
    cdef int part = a[0] == b[0]
    return (a[part] > b[part]) - (a[part] < b[part])


def time_order(Csr csr not None):
    """Return the positions that put each row in order of time, or None if all rows are."""
    cdef Rows rows = csr.rows
    cdef Span span
    cdef int64_t row, i, longest = 0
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
    cdef int64_t[:, ::1] pairs = np.empty((longest, 2), np.int64)
    with nogil:
        for row in range(rows.num_rows):
            row_span(&rows, row, &span)
            if span.end - span.start > longest:  # It was found to be in order.
                continue
            for i in range(span.start, span.end):
                pairs[i - span.start, 0] = id_at(rows.times, i)
                pairs[i - span.start, 1] = i
            qsort(&pairs[0, 0], span.end - span.start, 2 * sizeof(int64_t), by_time)
            for i in range(span.start, span.end):
                order[i] = pairs[i - span.start, 1]
    return result


def sum_weights(Csr csr not None, double[::1] sums not None):
    """Fill `sums` with the running sums of each row's weights, scaled down if they overflow."""
    cdef Rows rows = csr.rows
    cdef Span span
    cdef int64_t row, i
    cdef double total, scale
    if not rows.weights or sums.shape[0] != rows.indices.size:
        raise ValueError("the graph needs a weight and a sum for each edge")
    with nogil:
        for row in range(rows.num_rows):
            row_span(&rows, row, &span)
            for scale in (1.0, 1e-30):
                total = 0
                for i in range(span.start, span.end):
                    total += scale * weight_at(&rows, i)
                    sums[i] = total
                if total < 1e300:
                    break
