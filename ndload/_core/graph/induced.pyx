"""The edges among a set of nodes.

Most neighbours are outside the set, so each is first tested against a Bloom filter that is small
enough to stay in the cache. Its one hash function is the id's low bits. Only the neighbours that
pass are looked up in the id map.

A loop as long as a row would be mispredicted once for every row. So rows are cut into runs of a
fixed length, and a block of runs goes through each stage together.
"""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.string cimport memcpy, memset

from ndload._core.arrays.csr cimport Csr, Rows, Span, find_rows, neighbor_at, prefetch_id
from ndload._core.graph.idmap cimport IdMap, Table, find, label, map_for, prefetch_key
from ndload._core.base.intrinsics cimport trailing_zeros
from ndload._core.base.pool cimport Pool
from ndload._core.base.vectors cimport Vector, Vectors, reserve

cdef enum:
    RUN = 16  # Entries of a row that are tested together.
    RUNS_AT_ONCE = 4  # So many are written for any row, which spares most rows a second pass.
    BLOCK = 512  # Runs that go through a stage together. At 16 KB, they stay in the cache.
    BLOCK_ROWS = 128  # Rows that are looked up together, so that their cache misses overlap.
    RUN_AHEAD = 32  # How many runs early one is prefetched.
    MAP_AHEAD = 32  # How many nodes early one's entry in the id map is prefetched.
    BITS_PER_NODE = 64  # The filter passes about one stranger in this many.


cdef struct Run:
    int64_t start
    int64_t end  # Of the row, which may be before or after the end of the run.
    int64_t target
    uint64_t passed  # Bit i is set if the neighbour at `start + i` passed the filter.


@cython.final
cdef class EdgeInducer:
    """Works for one thread at a time, and keeps its scratch for the next call.

    That scratch grows with the graph. For one use on a small set, give the set's size.
    """

    cdef Csr csr
    cdef IdMap places
    cdef Vectors vectors
    cdef Vector *edges  # Row 0 of the edge index. Row 1 is added at the end, from `targets`.
    cdef Vector *targets
    cdef Vector *positions
    cdef Vector *filter  # One bit for each value of `id & mask`.
    cdef uint64_t mask
    cdef Run[BLOCK + RUN_AHEAD + RUNS_AT_ONCE] runs

    def __cinit__(self, Csr csr not None, Pool pool not None, int64_t set_size=INT64_MAX):
        self.csr, self.vectors = csr, Vectors(4, pool)
        self.places = map_for(set_size, csr.rows.num_columns)
        cdef Vector *own = self.vectors.items
        self.edges, self.targets, self.positions, self.filter = own, own + 1, own + 2, own + 3

    def run(self, const int64_t[::1] nodes not None, const int64_t[::1] targets=None):
        """Return the edge index of the edges among `nodes`, and their CSR positions.

        With `targets`, these are the edges from `nodes` to those.
        """
        if targets is None:
            targets = nodes
        cdef const int64_t *ids = &nodes[0] if nodes.shape[0] else NULL
        cdef const int64_t *target_ids = &targets[0] if targets.shape[0] else NULL
        cdef Vector *edges = self.edges
        self.vectors.renew()
        with nogil:
            self.mark(ids, nodes.shape[0])
            self.scan(target_ids, targets.shape[0])
            if edges.size:
                reserve(edges, 2 * edges.size)
                memcpy(edges.data + edges.size, self.targets.data, edges.size * sizeof(int64_t))
                edges.size *= 2
        result = self.vectors.release_pairs(edges), self.vectors.release(self.positions)
        self.vectors.drop()
        return result

    cdef int mark(self, const int64_t *nodes, int64_t count) except -1 nogil:
        """Put the set's nodes in the filter and in the id map."""
        cdef int64_t i, node, num_nodes = self.csr.rows.num_columns, bits = 64
        while bits < min(num_nodes, BITS_PER_NODE * count):
            bits *= 2
        self.mask = bits - 1
        reserve(self.filter, bits // 64)
        cdef uint64_t *words = <uint64_t *>memset(self.filter.data, 0, bits // 8)
        self.places.reset()
        self.places.reserve(count)
        cdef Table table = self.places.table
        for i in range(count):
            if i + MAP_AHEAD < count:
                prefetch_key(&table, nodes[i + MAP_AHEAD])
            node = nodes[i]
            if not 0 <= node < num_nodes:
                with gil:
                    raise IndexError(f"nodes[{i}] is {node}, outside [0, {num_nodes})")
            label(&table, node, i)
            words[(node & (bits - 1)) >> 6] |= <uint64_t>1 << (node & 63)
        return 0

    cdef int scan(self, const int64_t *nodes, int64_t count) except -1 nogil:
        """Cut the nodes' rows into runs, and send each block of those through the two stages."""
        cdef Rows rows = self.csr.rows
        cdef Run *runs = self.runs
        cdef Span span
        cdef Span[BLOCK_ROWS] spans
        cdef int64_t i, j, block, waiting = 0
        for i in range(count):
            if i % BLOCK_ROWS == 0:
                block = min(count - i, <int64_t>BLOCK_ROWS)
                find_rows(&rows, nodes + i, block, spans)
                for j in range(block):
                    prefetch_id(rows.indices, spans[j].start)
            span = spans[i % BLOCK_ROWS]
            while span.start < span.end:
                for j in range(RUNS_AT_ONCE):  # The next row overwrites the excess.
                    runs[waiting + j] = Run(span.start + j * RUN, span.end, i, 0)
                waiting += min((span.end - span.start + RUN - 1) // RUN, <int64_t>RUNS_AT_ONCE)
                span.start += RUNS_AT_ONCE * RUN
                if waiting >= BLOCK + RUN_AHEAD:  # The last ones wait while they are prefetched.
                    self.look_up(self.sift(BLOCK))
                    waiting -= BLOCK
                    memcpy(runs, runs + BLOCK, waiting * sizeof(Run))
        return self.look_up(self.sift(waiting))

    cdef int64_t sift(self, int64_t count) except -1 nogil:
        """Move the runs in which a neighbour passes the filter to the front, and count them."""
        cdef Rows rows = self.csr.rows
        cdef const uint64_t *words = <const uint64_t *>self.filter.data
        cdef Run *runs = self.runs
        cdef uint64_t passed, mask = self.mask
        cdef int64_t i, j, node, start, kept = 0
        for i in range(count):
            if i < BLOCK:  # Past that, the run to prefetch may be outside `runs`.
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
        for i in range(count):  # A branch would be mispredicted, so a failed run is overwritten.
            passed = runs[i].passed
            runs[kept] = runs[i]
            kept += passed != 0
        return kept

    cdef int look_up(self, int64_t count) except -1 nogil:
        """Write out the edges that passed the filter and do come from the set."""
        cdef int64_t i, source, size = self.edges.size, end = size
        reserve(self.edges, size + RUN * count)
        reserve(self.targets, size + RUN * count)
        reserve(self.positions, size + RUN * count)
        cdef Rows rows = self.csr.rows
        cdef Table table = self.places.table
        cdef int64_t *sources = self.edges.data
        cdef int64_t *targets = self.targets.data
        cdef int64_t *positions = self.positions.data
        cdef Run run
        for i in range(count):
            run = self.runs[i]
            while run.passed:
                positions[end] = run.start + trailing_zeros(run.passed)
                sources[end] = neighbor_at(&rows, positions[end])
                targets[end] = run.target
                prefetch_key(&table, sources[end])
                run.passed &= run.passed - 1  # Clears the lowest bit.
                end += 1
        for i in range(size, end):  # As in `sift`, the next edge overwrites a false positive.
            source = find(&table, sources[i])
            sources[size], targets[size], positions[size] = source, targets[i], positions[i]
            size += source >= 0
        self.edges.size = self.targets.size = self.positions.size = size
        return 0
