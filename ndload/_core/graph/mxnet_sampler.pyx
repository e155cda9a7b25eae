"""MXNet's two neighbour samplers: a search that stops at a number of vertices, in its layout."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from ndload._core.graph.choose cimport Chooser, Rule
from ndload._core.arrays.csr cimport (
    Csr, Ids, Rows, Span, find_rows, id_at, neighbor_at, pin, pin_ids, prefetch_row, row_span,
    sum_row, weight_at,
)
from ndload._core.graph.idmap cimport IdMap, Table, find, is_new
from ndload._core.base.pool cimport Pool
from ndload._core.graph.relabel cimport add_neighbors
from ndload._core.base.rng cimport child
from ndload._core.base.sorting cimport Item, sort_items
from ndload._core.base.vectors cimport Vector, Vectors, append, reserve

import numpy as np

cdef enum:
    BLOCK_ROWS = 256

cdef object FLOAT32 = np.dtype(np.float32), INT64 = np.dtype(np.int64)


@cython.final
cdef class MxnetSampler:
    """Samples a graph for one thread at a time, and keeps its scratch for the next call."""

    cdef Csr csr
    cdef Rows by_vertex  # Only its `weights`, which are NULL for the uniform sampler.
    cdef Chooser chooser
    cdef IdMap places
    cdef Vectors vectors
    cdef Vector *nodes
    cdef Vector *layers
    cdef Vector *ends  # Node i chose the edges from `ends[i]` to `ends[i + 1]`.
    cdef Vector *drew  # Whether it drew them by weight.
    cdef Vector *positions
    cdef Vector *edges  # Places in `nodes`.
    cdef Vector *scratch
    cdef Vector *out

    def __cinit__(self, Csr csr not None, Pool pool not None):
        self.csr, self.chooser, self.places = csr, Chooser(), IdMap(csr.rows.num_columns)
        self.vectors = Vectors(9, pool)
        cdef Vector *own = self.vectors.items
        self.nodes, self.layers, self.ends, self.drew = own, own + 1, own + 2, own + 3
        self.positions, self.edges, self.scratch, self.out = own + 4, own + 5, own + 6, own + 7
        self.chooser.tree = own + 8

    def run(self, seeds, weights, int64_t hops, int64_t fanout, int64_t limit, uint64_t seed):
        """Return the vertices, their weights or None, their layers, the edges' `indptr`, columns
        and CSR positions, and whether more than `limit` vertices were reached.
        """
        cdef list pins = []
        if not 0 <= limit < 2**31:
            raise ValueError(f"max_num_vertices is {limit}")
        self.by_vertex.weights = NULL
        if weights is not None:
            self.by_vertex.weights = pin(pins, weights, "fd", self.csr.rows.num_columns)
            self.by_vertex.wide_weights = weights.itemsize == 8
            self.by_vertex.weights_name = "probability"
        self.vectors.renew()
        self.chooser.rng = child(seed, 0)
        self.chooser.chosen.reset()
        self.add_seeds(pin_ids(pins, seeds, len(seeds)))
        if self.nodes.size > limit:
            raise ValueError(f"there are {self.nodes.size} seeds, but max_num_vertices is {limit}")
        with nogil:
            self.search(hops if fanout > 0 else 0, Rule(fanout, False, False), limit)
            self.lay_out(limit)
        probability = None if weights is None else self.probability(limit)
        cdef int64_t start = 3 * limit + 2, count = self.out.data[start - 1]
        cdef int64_t later = start + self.edges.size
        # One allocation, since on small samples each costs more than the work.
        out = self.vectors.release(self.out)
        self.vectors.drop()
        return (
            out[:limit + 1], probability, out[limit + 1:2 * limit + 1], out[2 * limit + 1:start],
            out[start:start + count], out[later:later + count], self.nodes.size > limit,
        )

    cdef int add_seeds(self, Ids seeds) except -1:
        cdef int64_t i, node, place, num_nodes = self.csr.rows.num_columns
        self.places.reset()
        self.places.reserve(seeds.size)
        for i in range(seeds.size):
            node = id_at(seeds, i)
            if not 0 <= node < num_nodes:
                raise IndexError(f"seeds[{i}] is {node}, outside [0, {num_nodes})")
            append(self.nodes, node, is_new(&self.places.table, node, self.nodes.size, &place))
        return 0

    cdef int search(self, int64_t hops, Rule rule, int64_t limit) except -1 nogil:
        """Go breadth-first, and expand only the first `limit` nodes."""
        cdef const Rows *rows = &self.csr.rows
        cdef Span[BLOCK_ROWS] spans
        cdef int64_t i, count, last, first = 0, hop = 0
        append(self.ends, 0, 1)
        while True:
            last = min(self.nodes.size, limit)
            append(self.layers, hop, last - first)
            if hop == hops or first == last:
                break
            while first < last:
                count = min(last - first, <int64_t>BLOCK_ROWS)
                find_rows(rows, self.nodes.data + first, count, spans)
                if self.by_vertex.weights:
                    for i in range(count):
                        prefetch_row(rows, spans[min(i + 2, count - 1)])
                        self.choose_by_vertex(spans[i], rule)
                else:
                    self.chooser.choose(rows, spans, NULL, count, rule, self.positions, self.ends)
                add_neighbors(rows, self.positions, self.places, self.edges, self.nodes)
                first += count
            hop += 1
        append(self.drew, False, last - self.drew.size)
        return append(self.ends, self.edges.size, last - first)

    cdef int choose_by_vertex(self, Span span, Rule rule) except -1 nogil:
        """Keep all of a short row. Draw from any other as a row of its own, with edge weights."""
        cdef Rows row = self.csr.rows, by_vertex = self.by_vertex
        cdef int64_t i, first = self.positions.size, degree = span.end - span.start
        append(self.drew, degree > rule.fanout, 1)
        if degree <= rule.fanout:
            return self.chooser.choose(&row, &span, NULL, 1, rule, self.positions, self.ends)
        reserve(self.scratch, 2 * degree)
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

    cdef int lay_out(self, int64_t limit) except -1 nogil:
        """Fill `out` for the first `limit` nodes, by id. Edges to the others are left out."""
        cdef int64_t count = self.layers.size, num_edges = self.edges.size
        cdef int64_t i, row, place, size, total = 0
        reserve(self.out, 3 * limit + 2 + 2 * num_edges)
        self.out.size = 3 * limit + 2 + 2 * num_edges
        cdef int64_t *vertices = self.out.data
        cdef int64_t *layers = vertices + limit + 1
        cdef int64_t *indptr = layers + limit
        cdef int64_t *columns = indptr + limit + 1
        cdef int64_t *chosen = columns + num_edges
        reserve(self.scratch, 4 * (count + num_edges) + 1)
        cdef Item *by_id = <Item *>self.scratch.data
        cdef Item *own = by_id + count
        cdef Item *spare = own + num_edges
        cdef const int64_t *nodes = self.nodes.data
        cdef const int64_t *edges = self.edges.data
        cdef const int64_t *positions = self.positions.data
        for place in range(count):
            by_id[place] = Item(nodes[place], place)
        sort_items(by_id, count, spare)
        for row in range(count):
            place, size = by_id[row].place, 0
            vertices[row], layers[row], indptr[row] = nodes[place], self.layers.data[place], total
            for i in range(self.ends.data[place], self.ends.data[place + 1]):
                own[size] = Item(nodes[edges[i]] if self.drew.data[place] else positions[i], i)
                size += edges[i] < count
            sort_items(own, size, spare)
            for i in range(size):
                columns[total + i] = nodes[edges[own[i].place]]
                chosen[total + i] = positions[own[i].place]
            total += size
        for row in range(count, limit):
            vertices[row], layers[row], indptr[row] = -1, -1, total
        vertices[limit], indptr[limit] = count, total
        return 0

    cdef probability(self, int64_t limit):
        """The weights of the vertices that were laid out, then zeros."""
        cdef list pins = []
        cdef int64_t row
        result = np.zeros(limit, FLOAT32)
        cdef float *padded = <float *>pin(pins, result, "f", limit)
        for row in range(self.layers.size):
            padded[row] = <float>weight_at(&self.by_vertex, self.out.data[row])
        return result


def compact(Csr csr not None, vertices):
    """Return the rows of a sample's `vertices`, with each column as its place among them."""
    cdef list pins = []
    cdef Rows rows = csr.rows
    cdef Ids listed = pin_ids(pins, vertices, len(vertices))
    cdef IdMap places = IdMap(rows.num_columns if rows.num_columns < 16 * listed.size else -1)
    places.reserve(listed.size)
    cdef Table table = places.table
    indptr, columns = np.zeros(listed.size + 1, INT64), np.empty(rows.indices.size, INT64)
    cdef int64_t *ends = <int64_t *>pin_ids(pins, indptr, len(indptr)).data
    cdef int64_t *out = <int64_t *>pin_ids(pins, columns, len(columns)).data
    cdef int64_t i, node, place
    cdef Span span
    for i in range(listed.size):
        row_span(&rows, i, &span)
        ends[i + 1], node = span.end, id_at(listed, i)
        if not 0 <= node < rows.num_columns:
            raise ValueError(f"vertices[{i}] is {node}, outside [0, {rows.num_columns})")
        if not is_new(&table, node, i, &place):
            raise ValueError(f"the vertex array repeats {node}")
    for i in range(rows.indices.size):
        node = neighbor_at(&rows, i)
        out[i] = find(&table, node)
        if out[i] < 0:
            raise ValueError(f"an edge leads to {node}, which is not a listed vertex")
    return indptr, columns
