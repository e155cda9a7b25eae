"""The edges among a set of nodes.

Most neighbours are outside the set, so each is first tested against a bit filter that is small
enough to stay in the cache. Only those that pass are looked up in the id map.

A loop as long as a row would be mispredicted once for every row. So rows are cut into runs of a
fixed length, and a block of runs goes through each stage together.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from .csr cimport Csr, Rows, Span, neighbor_at, prefetch_id, row_span
from .idmap cimport IdMap, Table, find, label, prefetch_key
from .intrinsics cimport trailing_zeros
from .pool cimport Pool

import numpy as np

cdef enum:
    RUN = 16  # Entries of a row that are tested together.
    BLOCK = 512  # Runs.
    BLOCK_ROWS = 128
    RUN_AHEAD = 32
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


cdef struct Run:
    int64_t start
    int64_t end  # Of the row, which may be before or after the end of the run.
    int64_t target
    uint64_t passed  # Bit i is set if the neighbour at `start + i` passed the filter.


@cython.final
cdef class _Scan:
    cdef Rows rows
    cdef Table table
    cdef uint64_t[::1] filter  # One bit for each value of `id & mask`.
    cdef uint64_t mask
    cdef Run[BLOCK + RUN_AHEAD + 4] runs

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
        piece = self.pool.empty((3, min(wanted, <int64_t>MAX_PIECE) + RUN * BLOCK), np.int64)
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
        cdef Run *runs = self.runs
        cdef Span span
        cdef Span[BLOCK_ROWS] spans
        cdef int64_t i, j, waiting = 0
        for i in range(count):
            if i % BLOCK_ROWS == 0:
                find_rows(&rows, nodes + i, min(count - i, <int64_t>BLOCK_ROWS), spans)
            span = spans[i % BLOCK_ROWS]
            while span.start < span.end:
                for j in range(4):  # The next row overwrites the excess.
                    runs[waiting + j] = Run(span.start + j * RUN, span.end, i, 0)
                waiting += min((span.end - span.start + RUN - 1) // RUN, 4)
                span.start += 4 * RUN
                if waiting >= BLOCK + RUN_AHEAD:  # The last ones wait while they are prefetched.
                    self.look_up(self.sift(BLOCK))
                    waiting -= BLOCK
                    memcpy(runs, runs + BLOCK, waiting * sizeof(Run))
        return self.look_up(self.sift(waiting))

    cdef int64_t sift(self, int64_t count) except -1 nogil:
        """Move the runs in which a neighbour passes the filter to the front, and count them."""
        cdef Rows rows = self.rows
        cdef const uint64_t *words = &self.filter[0]
        cdef Run *runs = self.runs
        cdef uint64_t passed, mask = self.mask
        cdef int64_t i, j, node, start, kept = 0
        for i in range(count):
            if i < BLOCK:
                start = runs[i + RUN_AHEAD].start
                prefetch_id(rows.indices, start)
                prefetch_id(rows.indices, start + RUN - 1)
                if rows.indices.wide:
                    prefetch_id(rows.indices, start + RUN // 2)
            start, passed = runs[i].start, 0
            if start + RUN > rows.indices.size:
                passed = ~passed  # The id map will decide.
            else:
                for j in range(RUN - 1, -1, -1):
                    node = neighbor_at(&rows, start + j)
                    passed = 2 * passed + (words[(node & mask) >> 6] >> (node & 63) & 1)
            runs[i].passed = passed & ((1 << min(runs[i].end - start, <int64_t>RUN)) - 1)
        for i in range(count):
            passed = runs[i].passed
            runs[kept] = runs[i]
            kept += passed != 0
        return kept

    cdef int look_up(self, int64_t count) except -1 nogil:
        """Write out the edges that passed the filter and do come from the set."""
        if self.size + RUN * count > self.out.shape[1]:
            with gil:
                self.end_piece()
                self.begin_piece(2 * self.out.shape[1])
        cdef Rows rows = self.rows
        cdef Table table = self.table
        cdef int64_t *sources = &self.out[0, 0]
        cdef int64_t *targets = &self.out[1, 0]
        cdef int64_t *positions = &self.out[2, 0]
        cdef int64_t i, source, size = self.size, end = self.size
        cdef Run run
        for i in range(count):
            run = self.runs[i]
            while run.passed:
                positions[end] = run.start + trailing_zeros(run.passed)
                sources[end] = neighbor_at(&rows, positions[end])
                targets[end] = run.target
                prefetch_key(&table, sources[end])
                run.passed &= run.passed - 1
                end += 1
        for i in range(size, end):
            source = find(&table, sources[i])
            sources[size], targets[size], positions[size] = source, targets[i], positions[i]
            size += source >= 0
        self.size = size
        return 0


cdef inline int find_rows(const Rows *rows, const int64_t *nodes, int64_t count,
                          Span *spans) except -1 nogil:
    """Tight loops, since address translations overlap only if the prefetches are close together."""
    cdef int64_t i
    for i in range(count):
        prefetch_id(rows.indptr, nodes[i])
    for i in range(count):
        row_span(rows, nodes[i], &spans[i])
        prefetch_id(rows.indices, spans[i].start)
    return 0
