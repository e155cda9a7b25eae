"""The edges among a set of nodes.

Most neighbours are outside the set, so each is first tested against a bit filter that is small
enough to stay in the cache. Only those that pass are looked up in the id map.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from .csr cimport Csr, Rows, Span, neighbor_at, prefetch_id, row_span
from .idmap cimport IdMap, Table, find, label, prefetch_key
from .pool cimport Pool
from .scan cimport prefetch_row

import numpy as np

cdef enum:
    BLOCK = 1024  # Neighbours are looked up once this many have passed the filter.
    ROW_AHEAD = 8
    MAP_AHEAD = 32
    BITS_PER_NODE = 64  # The filter passes about one stranger in this many.
    MAX_PIECE = 1 << 20


def induced_edges(Csr csr not None, const int64_t[::1] nodes not None, IdMap id_map not None,
                  Pool pool not None):
    """Return the edges in the rows of `nodes` that come from one of `nodes`, in pieces.

    A piece's rows are each edge's source and target as places in `nodes`, and its CSR position.
    """
    if 0 <= id_map.num_keys < csr.rows.num_columns:
        raise ValueError("the id map is too small for the graph")
    cdef _Scan scan = _Scan(csr, len(nodes), pool)
    cdef const int64_t *ids = &nodes[0] if nodes.shape[0] else NULL
    with nogil:
        id_map.reset()
        id_map.reserve(nodes.shape[0])
        scan.table = id_map.table
        scan.mark(ids, nodes.shape[0])
        scan.run(ids, nodes.shape[0])
    scan.end_piece()
    return scan.pieces


cdef struct Candidate:
    int64_t node
    int64_t target
    int64_t position


@cython.final
cdef class _Scan:
    cdef Rows rows
    cdef Table table
    cdef uint64_t[::1] filter  # One bit for each value of `id & mask`.
    cdef uint64_t mask
    cdef Candidate[2 * BLOCK] candidates

    cdef Pool pool
    cdef list pieces
    cdef int64_t[:, ::1] out  # The last piece, of which `size` columns are filled.
    cdef int64_t size

    def __cinit__(self, Csr csr, count, Pool pool):
        self.rows = csr.rows
        bits = max(64, min(csr.rows.num_columns, BITS_PER_NODE * count))
        self.mask = (1 << int(bits - 1).bit_length()) - 1
        self.filter = np.zeros((self.mask + 1) // 64, np.uint64)
        self.pool = pool
        self.pieces = []
        self.begin_piece(count)

    cdef int begin_piece(self, int64_t wanted) except -1:
        piece = self.pool.empty((3, min(wanted, <int64_t>MAX_PIECE) + 2 * BLOCK), np.int64)
        self.pieces.append(piece)
        self.out, self.size = piece, 0
        return 0

    cdef int end_piece(self) except -1:
        self.pieces.append(self.pieces.pop()[:, :self.size])
        return 0

    cdef int mark(self, const int64_t *nodes, int64_t count) except -1 nogil:
        cdef Table table = self.table
        cdef int64_t i, node
        for i in range(count):
            if i + MAP_AHEAD < count:
                prefetch_key(&table, nodes[i + MAP_AHEAD])
            node = nodes[i]
            if not 0 <= node < self.rows.num_columns:
                with gil:
                    raise IndexError(f"nodes[{i}] is {node}, outside [0, {self.rows.num_columns})")
            label(&table, node, i)
            self.filter[(node & self.mask) >> 6] |= <uint64_t>1 << (node & 63)
        return 0

    cdef int run(self, const int64_t *nodes, int64_t count) except -1 nogil:
        cdef Rows rows = self.rows
        cdef Span span
        cdef int64_t i, stop, waiting = 0
        for i in range(count):
            if i + 2 * ROW_AHEAD < count:
                prefetch_id(rows.indptr, nodes[i + 2 * ROW_AHEAD])
                row_span(&rows, nodes[i + ROW_AHEAD], &span)
                prefetch_row(&rows, span)
            row_span(&rows, nodes[i], &span)
            while span.start < span.end:
                stop = min(span.end, span.start + BLOCK)
                waiting = self.sift(rows, span.start, stop, i, waiting)
                span.start = stop
                if waiting >= BLOCK:
                    self.look_up(waiting)
                    waiting = 0
        return self.look_up(waiting)

    cdef inline int64_t sift(self, Rows rows, int64_t start, int64_t stop, int64_t target,
                             int64_t waiting) except -1 nogil:
        """Add the neighbours that pass the filter to the candidates, and return their number."""
        cdef const uint64_t *words = &self.filter[0]
        cdef uint64_t mask = self.mask
        cdef Candidate *last = self.candidates + waiting
        cdef int64_t position, node
        for position in range(start, stop):
            node = neighbor_at(&rows, position)
            last[0] = Candidate(node, target, position)  # Overwritten if it fails: no branch.
            last += words[(node & mask) >> 6] >> (node & 63) & 1
        return last - self.candidates

    cdef int look_up(self, int64_t count) except -1 nogil:
        """Write out the candidates that are in the set."""
        if self.size + count > self.out.shape[1]:
            with gil:
                self.end_piece()
                self.begin_piece(2 * self.out.shape[1])
        cdef Table table = self.table
        cdef const Candidate *candidates = self.candidates
        cdef int64_t *sources = &self.out[0, 0]
        cdef int64_t *targets = &self.out[1, 0]
        cdef int64_t *positions = &self.out[2, 0]
        cdef int64_t i, source, size = self.size
        for i in range(min(count, <int64_t>MAP_AHEAD)):
            prefetch_key(&table, candidates[i].node)
        for i in range(count):
            if i + MAP_AHEAD < count:
                prefetch_key(&table, candidates[i + MAP_AHEAD].node)
            sources[size] = source = find(&table, candidates[i].node)
            targets[size] = candidates[i].target
            positions[size] = candidates[i].position
            size += source >= 0
        self.size = size
        return 0
