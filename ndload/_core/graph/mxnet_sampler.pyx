"""The search behind MXNet's two neighbour samplers, which stops at a number of vertices.

Unlike `NeighborSampler`, it expands a repeated seed once, and its weights belong to vertices.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from ndload._core.arrays.csr cimport (
    Csr, Ids, Rows, Span, find_rows, id_at, neighbor_at, pin, pin_ids, prefetch_row, sum_row,
    weight_at,
)
from ndload._core.base.pool cimport Pool
from ndload._core.base.rng cimport child
from ndload._core.base.vectors cimport Vector, Vectors, append, reserve
from ndload._core.graph.choose cimport Chooser, Rule
from ndload._core.graph.idmap cimport IdMap, find, is_new, map_for
from ndload._core.graph.relabel cimport add_neighbors

import numpy as np

cdef enum:
    BLOCK_ROWS = 256  # Rows that are looked up together, so that their cache misses overlap.
    ROWS_AHEAD = 2  # How many rows early one that will be weighed is prefetched.


def search(Csr csr not None, const int64_t[::1] seeds not None, weights, int64_t hops,
           int64_t fanout, int64_t limit, uint64_t seed):
    """Go breadth-first from `seeds`, and expand only the first `limit` vertices to be reached.

    Returns:
        nodes: All the vertices that were reached, in that order.
        layers: The hop that reached each of the first `limit`.
        ends: Node i of those chose the edges from `ends[i]` to `ends[i + 1]`.
        places: Where in `nodes` each edge leads.
        positions: Each edge's CSR position.
    """
    cdef _Search state = _Search(csr, weights, limit, seed)
    state.add_seeds(seeds)
    if state.nodes.size > limit:
        raise ValueError(f"there are {state.nodes.size} seeds, but max_num_vertices is {limit}")
    with nogil:
        state.run(hops if fanout > 0 else 0, Rule(fanout, False, False, False), limit)
    cdef Vectors found = state.vectors
    return (
        found.release(state.nodes), found.release(state.layers), found.release(state.ends),
        found.release(state.places), found.release(state.positions),
    )


def places_among(vertices, neighbors, int64_t num_nodes):
    """Return where in `vertices` each of `neighbors` is. `searchsorted` takes 20 times as long."""
    cdef list pins = []
    cdef Ids listed = pin_ids(pins, vertices, len(vertices))
    cdef Ids wanted = pin_ids(pins, neighbors, len(neighbors))
    cdef IdMap place_of = map_for(listed.size, num_nodes)
    place_of.reserve(listed.size)
    cdef int64_t i, node, place
    for i in range(listed.size):
        node = id_at(listed, i)
        if not 0 <= node < num_nodes:
            raise ValueError(f"vertices[{i}] is {node}, outside [0, {num_nodes})")
        if not is_new(&place_of.table, node, i, &place):
            raise ValueError(f"the vertex array repeats {node}")
    result = np.empty(wanted.size, np.int64)
    cdef int64_t[::1] places = result
    for i in range(wanted.size):
        node = id_at(wanted, i)
        places[i] = find(&place_of.table, node) if 0 <= node < num_nodes else -1
        if places[i] < 0:
            raise ValueError(f"an edge leads to {node}, which is not a listed vertex")
    return result


@cython.final
cdef class _Search:
    cdef Csr csr
    cdef list pins
    cdef Rows by_vertex  # Only its `weights`, which are NULL for the uniform sampler.
    cdef Chooser chooser
    cdef IdMap place_of
    cdef Vectors vectors
    cdef Vector *nodes
    cdef Vector *layers
    cdef Vector *ends
    cdef Vector *places
    cdef Vector *positions
    cdef Vector *scratch

    def __cinit__(self, Csr csr not None, weights, int64_t limit, uint64_t seed):
        self.csr, self.pins, self.place_of = csr, [], map_for(limit, csr.rows.num_columns)
        if weights is not None:
            self.by_vertex.weights = pin(self.pins, weights, "fd", csr.rows.num_columns)
            self.by_vertex.wide_weights = weights.itemsize == 8
            self.by_vertex.weights_name = "probability"
        self.vectors = Vectors(7, Pool())
        cdef Vector *own = self.vectors.items
        self.nodes, self.layers, self.ends = own, own + 1, own + 2
        self.places, self.positions, self.scratch = own + 3, own + 4, own + 5
        self.chooser = Chooser()
        self.chooser.rng, self.chooser.tree = child(seed, 0), own + 6

    cdef int add_seeds(self, const int64_t[::1] seeds) except -1:
        cdef int64_t i, node, place, num_nodes = self.csr.rows.num_columns
        self.place_of.reserve(seeds.shape[0])
        for i in range(seeds.shape[0]):
            node = seeds[i]
            if not 0 <= node < num_nodes:
                raise IndexError(f"seeds[{i}] is {node}, outside [0, {num_nodes})")
            if is_new(&self.place_of.table, node, self.nodes.size, &place):
                append(self.nodes, node, 1)
        return 0

    cdef int run(self, int64_t hops, Rule rule, int64_t limit) except -1 nogil:
        cdef const Rows *rows = &self.csr.rows
        cdef Span[BLOCK_ROWS] spans
        cdef int64_t i, count, last, first = 0, hop = 0
        append(self.ends, 0, 1)
        while True:  # The nodes from `first` to `last` were reached by `hop`.
            last = min(self.nodes.size, limit)
            append(self.layers, hop, last - first)
            if hop == hops or first == last:
                break
            while first < last:
                count = min(last - first, <int64_t>BLOCK_ROWS)
                find_rows(rows, self.nodes.data + first, count, spans)
                if self.by_vertex.weights:
                    for i in range(count):
                        prefetch_row(rows, spans[min(i + ROWS_AHEAD, count - 1)])
                        self.choose_by_vertex(spans[i], rule)
                else:
                    self.chooser.choose(rows, spans, NULL, count, rule, self.positions, self.ends)
                add_neighbors(rows, self.positions, self.place_of, self.places, self.nodes)
                first += count
            hop += 1
        if self.by_vertex.weights:  # These are returned, so they are checked even if not drawn by.
            for i in range(last):
                weight_at(&self.by_vertex, self.nodes.data[i])
        return append(self.ends, self.places.size, last - first)

    cdef int choose_by_vertex(self, Span span, Rule rule) except -1 nogil:
        """Keep all of a short row. Draw from any other as a row of its own, with edge weights."""
        cdef Rows row = self.csr.rows, by_vertex = self.by_vertex
        cdef int64_t i, first = self.positions.size, degree = span.end - span.start
        if degree <= rule.fanout:
            return self.chooser.choose(&row, &span, NULL, 1, rule, self.positions, self.ends)
        reserve(self.scratch, 2 * degree)  # The weights, and then their running sums.
        cdef double *weights = <double *>self.scratch.data
        for i in range(degree):
            weights[i] = weight_at(&by_vertex, neighbor_at(&row, span.start + i))
        row.weights, row.wide_weights, row.sums = weights, True, weights + degree
        cdef Span whole = Span(0, degree)
        sum_row(&row, whole, weights + degree)
        self.chooser.choose(&row, &whole, NULL, 1, rule, self.positions, self.ends)
        for i in range(first, self.positions.size):
            self.positions.data[i] += span.start
        return 0
