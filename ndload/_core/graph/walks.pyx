"""Random walks: uniform, by weight, or with the bias of node2vec (Grover and Leskovec, 2016).

Each step of a walk is two cache misses that depend on each other, so a block of walks takes each
step together, in stages that prefetch for the next. Every walk has a random stream of its own.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from ndload._core.arrays.csr cimport (
    Rows, Span, draw_weighted, find_rows, neighbor_at, prefetch_id, prefetch_row, prefetch_sums,
    row_span,
    weight_at,
)
from ndload._core.graph.finder cimport LONG_ROW, EdgeFinder, find_in_row, scan_row
from ndload._core.graph.idmap cimport IdMap, Table, find, label
from ndload._core.base.pages cimport may_be_on_disk
from ndload._core.base.rng cimport below, child, unit

cdef enum:
    BLOCK = 128  # Walks that step together.
    AHEAD = 4  # How many walks early a whole row is prefetched.
    STEPS_PER_LOOK = 8  # Looking whether the graph is cached costs a twentieth of a step.
    SCANNED_PER_DRAW = 64  # Searching this many entries of a row costs about as much as a draw.
    MIN_DRAWS = 16  # Rejection sampling gets this many tries, however short the rows.

cdef double TINY = 1e-280  # Sums below this lose precision when they are multiplied.
cdef double HUGE = 1e260  # Sums above this may have been scaled down, unlike the weights.


cdef struct Walk:
    uint64_t rng
    int64_t *path
    int64_t node
    Span row
    int64_t position  # The edge to take next, or -1 at a dead end.
    int64_t last_node
    Span last_row


# node2vec's factors on an edge's weight, by where it leads as seen from the walk's last node.
cdef struct Bias:
    double back  # To that node.
    double near  # To one in its row.
    double far  # To any other.


def walk(EdgeFinder finder not None, const int64_t[::1] starts not None, double p, double q,
         uint64_t seed, int64_t[:, ::1] out not None):
    """Fill each row of `out` with a walk from its start, and with -1 after a dead end."""
    if out.shape[0] != starts.shape[0] or out.shape[1] == 0:
        raise ValueError(f"out needs {starts.shape[0]} rows and at least one column")
    cdef _Walker walker = _Walker(finder, p, q)
    cdef Walk[BLOCK] walks
    cdef int64_t i, count, first = 0
    with nogil:
        while first < starts.shape[0]:
            count = min(starts.shape[0] - first, <int64_t>BLOCK)
            for i in range(count):
                walks[i].rng = child(seed, first + i)
                walks[i].path = &out[first + i, 0]
                walks[i].path[0] = walks[i].node = starts[first + i]
                prefetch_id(finder.rows.indptr, walks[i].node)
            walker.run(walks, count, out.shape[1])
            first += count


@cython.final
cdef class _Walker:
    cdef EdgeFinder finder
    cdef Rows rows
    cdef Bias bias
    cdef IdMap near_nodes  # None where p and q are 1.

    def __cinit__(self, EdgeFinder finder, double p, double q):
        self.finder, self.rows = finder, finder.rows
        self.bias = Bias(1 / p, 1, 1 / q)
        self.near_nodes = None if p == 1 and q == 1 else IdMap()

    cdef int run(self, Walk *walks, int64_t count, int64_t width) except -1 nogil:
        cdef Rows rows = self.rows
        cdef int64_t i, step = 1
        cdef bint on_disk = False
        while step < width and count:
            if on_disk or (rows.asks_disk and step % STEPS_PER_LOOK == 1):
                on_disk = may_be_on_disk(rows.indptr.data) or may_be_on_disk(rows.indices.data)
            if on_disk:
                self.request_rows(walks, count)
            for i in range(count):
                row_span(&rows, walks[i].node, &walks[i].row)
            if self.near_nodes is not None and step > 1:
                self.choose_with_bias(walks, count)
            elif rows.sums:
                self.choose_by_weight(walks, count)
            else:
                for i in range(count):
                    walks[i].position = draw_evenly(&walks[i])
                    prefetch_id(rows.indices, walks[i].position)
            count = advance(&rows, walks, count, step, width)
            step += 1
        return 0

    cdef int request_rows(self, const Walk *walks, int64_t count) except -1 nogil:
        cdef int64_t[BLOCK] nodes
        cdef Span[BLOCK] spans
        cdef int64_t i
        if count <= 0:
            return 0
        for i in range(count):
            nodes[i] = walks[i].node
        return find_rows(&self.rows, nodes, count, spans)  # It asks the disk for them.

    cdef int choose_by_weight(self, Walk *walks, int64_t count) except -1 nogil:
        cdef Rows rows = self.rows
        cdef int64_t i
        for i in range(min(count, <int64_t>(2 * AHEAD))):
            prefetch_sums(&rows, walks[i].row)
        for i in range(count):
            if i + 2 * AHEAD < count:
                prefetch_sums(&rows, walks[i + 2 * AHEAD].row)
            if row_total(&rows, walks[i].row) > TINY:
                walks[i].position = draw(&rows, &walks[i])
            else:
                walks[i].position = self.draw_by_scanning(&walks[i], False)
            prefetch_id(rows.indices, walks[i].position)
        return 0

    cdef int choose_with_bias(self, Walk *walks, int64_t count) except -1 nogil:
        cdef Rows rows = self.rows
        cdef int64_t i
        for i in range(count):
            if i + AHEAD < count:
                prefetch_row(&rows, walks[i + AHEAD].row)
                if rows.sums:
                    prefetch_sums(&rows, walks[i + AHEAD].row)
            walks[i].position = draw_by_rejecting(self.finder, self.bias, &walks[i])
            if walks[i].position < 0:
                walks[i].position = self.draw_by_scanning(&walks[i], True)
        return 0

    cdef int64_t draw_by_scanning(self, Walk *walk, bint biased) except -2 nogil:
        """Weighted reservoir sampling (Chao, 1982) of one edge from the whole row.

        It is slow, but exact and bounded for any weights, p and q.
        """
        cdef const Rows *rows = &self.rows
        cdef const Table *near = NULL
        cdef int64_t position, node, found, chosen = -1
        cdef double share, total = 0, largest = 0
        for position in range(walk.row.start, walk.row.end):
            largest = max(largest, weight_or_one(rows, position))
        if largest == 0:
            return -1
        # A long row is left to the finder, which keeps its table from step to step.
        if biased and walk.last_row.end - walk.last_row.start < LONG_ROW:
            self.near_nodes.reset()
            self.near_nodes.reserve(walk.last_row.end - walk.last_row.start)
            near = &self.near_nodes.table
            for position in range(walk.last_row.start, walk.last_row.end):
                label(near, neighbor_at(rows, position), position - walk.last_row.start)
        for position in range(walk.row.start, walk.row.end):
            share = weight_or_one(rows, position) / largest  # Scaled, so `total` cannot overflow.
            if biased:
                node = neighbor_at(rows, position)
                if node == walk.last_node:
                    share *= self.bias.back
                else:
                    if near:
                        found = find(near, node)
                    else:
                        found = find_in_row(self.finder, walk.last_row, node)
                    share *= self.bias.near if found >= 0 else self.bias.far
            total += share
            if unit(&walk.rng) * total < share:  # `chosen` stays a fair draw from the edges so far.
                chosen = position
        return chosen


cdef inline int64_t advance(const Rows *rows, Walk *walks, int64_t count, int64_t step,
                            int64_t width) except -1 nogil:
    """Take the chosen edges. Return how many walks go on; they are moved to the front."""
    cdef int64_t rest, i = 0
    cdef Walk *walk
    while i < count:
        walk = &walks[i]
        if walk.position < 0:
            for rest in range(step, width):
                walk.path[rest] = -1
            count -= 1
            walk[0] = walks[count]
        else:
            walk.last_node, walk.last_row = walk.node, walk.row
            walk.path[step] = walk.node = neighbor_at(rows, walk.position)
            prefetch_id(rows.indptr, walk.node)
            i += 1
    return count


cdef inline int64_t draw_evenly(Walk *walk) noexcept nogil:
    cdef int64_t degree = walk.row.end - walk.row.start
    return walk.row.start + <int64_t>below(&walk.rng, degree) if degree else -1


cdef inline double weight_or_one(const Rows *rows, int64_t position) except -1 nogil:
    return weight_at(rows, position) if rows.weights else 1


cdef inline double row_total(const Rows *rows, Span row) noexcept nogil:
    if rows.sums and row.start < row.end:
        return rows.sums[row.end - 1]
    return row.end - row.start


cdef inline int64_t draw(const Rows *rows, Walk *walk) noexcept nogil:
    """An edge of a row whose total is above TINY."""
    cdef int64_t position
    if not rows.sums:
        return draw_evenly(walk)
    draw_weighted(rows, walk.row, &walk.rng, &position, 1)
    return position


cdef inline int64_t draw_by_rejecting(EdgeFinder finder, Bias bias, Walk *walk) except -2 nogil:
    """Draw without the bias, and keep the edge if a random height lies under its factor.

    This is the rejection sampling of KnightKing (Yang et al., 2019), with its two shortcuts: a
    height under every factor needs no look-up, and an outlying factor is drawn apart.

    It is exact but may never end, so it returns -1 after about the work of a scan, which can
    take over: a rejected draw says nothing about the next accepted one.
    """
    cdef const Rows *rows = &finder.rows
    cdef int64_t position, node, back = -1
    cdef int64_t last_degree = min(walk.last_row.end - walk.last_row.start, <int64_t>LONG_ROW)
    cdef int64_t budget = MIN_DRAWS + (walk.row.end - walk.row.start + last_degree) // 2
    cdef double height, excess = 0, low = min(bias.near, bias.far), top = max(bias.near, bias.far)
    cdef double total = row_total(rows, walk.row)
    cdef bint near
    if not TINY < total < HUGE:
        return -1
    if walk.row.end - walk.row.start == 1:
        return walk.row.start
    # A small p would raise the ceiling for every edge, so what the edges back have above the
    # others' ceiling is drawn apart, unless finding them takes longer than the extra draws.
    if bias.back > top:
        excess = bias.back - top
        if walk.row.end - walk.row.start < 4 * SCANNED_PER_DRAW * bias.back / low:
            excess *= share_of(rows, walk.row, walk.last_node, total, &back)
    while budget > 0:
        budget -= 1
        height = unit(&walk.rng) * (top + excess)
        if height >= top and back >= 0:
            return back
        position = draw(rows, walk)
        node = neighbor_at(rows, position)
        if node == walk.last_node:
            if height < bias.back:
                return position
        elif height < low:
            return position
        elif height < top:
            budget -= last_degree // SCANNED_PER_DRAW
            near = find_in_row(finder, walk.last_row, node) >= 0
            if height < (bias.near if near else bias.far):
                return position
    return -1


cdef inline double share_of(const Rows *rows, Span row, int64_t node, double total,
                            int64_t *position) except -1 nogil:
    """The part of a row's `total` on its edges to `node`. `position` is set to one of them."""
    cdef double share = 0
    cdef int64_t found = scan_row(rows.indices, row, node)
    while found >= 0:
        share += weight_or_one(rows, found)
        position[0] = found
        found = scan_row(rows.indices, Span(found + 1, row.end), node)
    return share / total
