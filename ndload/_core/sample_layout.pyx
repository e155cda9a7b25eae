"""Rearranges a neighbour sample into the arrays that MXNet's samplers return."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from .csr cimport Csr, Rows, Span, row_span
from .pool cimport Pool

import numpy as np

cdef enum:
    FEW = 32  # Up to this many items, comparing all pairs is faster than a radix sort.

cdef object INT64 = np.dtype(np.int64)


cdef struct Item:
    uint64_t key
    int64_t place


def lay_out(Csr csr not None, const int64_t[::1] nodes not None,
            const int64_t[:, ::1] edge_index not None, const int64_t[::1] positions not None,
            list nodes_per_hop not None, int64_t limit, int64_t by_id_above, Pool pool not None):
    """Return `vertices` and `layers`, then the edges' `indptr`, columns and CSR positions.

    The arguments after `csr` are those of a sample of it that expanded at most `limit` nodes. Later
    nodes, and the edges to them, are left out. A row of the graph that is longer than `by_id_above`
    lists its edges by column, and any other by position.
    """
    cdef int64_t count = min(nodes.shape[0], limit), num_edges = positions.shape[0]
    cdef int64_t i, node, hop, size, place, source
    if limit < 0 or edge_index.shape[0] != 2 or edge_index.shape[1] != num_edges:
        raise ValueError("the arrays of the sample do not fit together")
    # One allocation, since on small samples it costs more than the work. The parts do not overlap.
    output = pool.empty((3 * limit + 2 + 2 * num_edges,), INT64)
    cdef int64_t[::1] out = output
    cdef int64_t *vertices = &out[0]
    cdef int64_t *layers = vertices + limit + 1
    cdef int64_t *indptr = layers + limit
    cdef int64_t *columns = indptr + limit + 1
    cdef int64_t *chosen = columns + num_edges
    cdef int64_t[::1] scratch = pool.empty((2 * count + 1 + 4 * (count + num_edges),), INT64)
    cdef int64_t *starts = &scratch[0]  # Node i chose the edges from starts[i] to starts[i + 1].
    cdef int64_t *hops = starts + count + 1
    cdef Item *by_vertex = <Item *>(hops + count)
    cdef Item *edges = by_vertex + count
    cdef Item *spare = edges + num_edges
    cdef Rows rows = csr.rows
    cdef Span span
    cdef bint by_id
    place = 0
    for hop, size in enumerate(nodes_per_hop):
        for _ in range(min(size, count - place)):
            hops[place] = hop
            place += 1
    with nogil:
        memset(starts, 0, (count + 1) * sizeof(int64_t))
        for i in range(num_edges):
            if not (0 <= edge_index[1, i] < count and 0 <= edge_index[0, i] < nodes.shape[0]):
                with gil:
                    raise ValueError(f"edge {i} of the sample is not between its nodes")
            starts[edge_index[1, i] + 1] += 1
        for i in range(count):
            starts[i + 1] += starts[i]
            by_vertex[i] = Item(nodes[i], i)
        sort_items(by_vertex, count, spare)
        indptr[0] = 0
        for place in range(count):
            node = by_vertex[place].place
            vertices[place], layers[place] = nodes[node], hops[node]
            size = 0
            if starts[node] < starts[node + 1]:
                row_span(&rows, nodes[node], &span)
                by_id = span.end - span.start > by_id_above
                for i in range(starts[node], starts[node + 1]):
                    source = edge_index[0, i]
                    edges[size] = Item(nodes[source] if by_id else positions[i] - span.start, i)
                    size += source < count
                sort_items(edges, size, spare)
                for i in range(size):
                    columns[indptr[place] + i] = nodes[edge_index[0, edges[i].place]]
                    chosen[indptr[place] + i] = positions[edges[i].place]
            indptr[place + 1] = indptr[place] + size
        size = indptr[count]
        for place in range(count, limit):
            vertices[place], layers[place], indptr[place + 1] = -1, -1, size
        vertices[limit] = count
    i = 3 * limit + 2
    return (
        output[:limit + 1],
        output[limit + 1:2 * limit + 1],
        output[2 * limit + 1:i],
        output[i:i + size],
        output[i + num_edges:i + num_edges + size],
    )


cdef void sort_items(Item *items, int64_t count, Item *spare) noexcept nogil:
    """A stable sort by key that never branches on a comparison."""
    cdef int64_t[256] offsets
    cdef int64_t i, j, rank, shift = 0
    cdef uint64_t bits = 0
    if count <= FEW:
        for i in range(count):
            spare[i] = items[i]
        for i in range(count):
            rank = 0
            for j in range(count):
                rank += spare[j].key < spare[i].key + (j < i)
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
