"""Multi-hop neighbour sampling. A plain graph is a typed one with one node type and one relation.

Sampling is bound by cache misses, so a hop works on a block of rows at a time, in stages that
prefetch: find the rows, cut them off at the seed's time, choose edge positions, then read the
neighbours and label them. Disjoint samples are labelled after the hop instead, one seed at a time,
with a map that is small enough to stay in the cache; only very deep ones keep a map of all trees.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uint64_t

from . cimport choose
from .choose cimport FEW, SHORT_ROW, SLACK, Hidden, Marks
from .csr cimport Csr, Rows, Span, id_at, prefetch_id, prefetch_sums, row_span
from .idmap cimport MAX_DENSE, IdMap, Table, find, label
from .pool cimport Pool
from .relabel cimport read_and_relabel, read_neighbors, relabel
from .rng cimport child
from .scan cimport prefetch_row
from .vectors cimport Vector, Vectors, append, reserve

import numpy as np

cdef enum:
    BLOCK_ROWS = 256
    BLOCK_EDGES = 4096
    SHALLOW_HOPS = 8  # Past these, refilling a map with each tree at each hop would be quadratic.


cdef struct NodeType:
    int64_t num_nodes
    PyObject *id_map
    Vector *nodes
    int64_t first  # nodes[first:last] are the ones to expand at this hop.
    int64_t last
    # For disjoint samples: each node's seed, and where each seed's nodes start at each hop.
    Vector *batch
    Vector *runs
    int64_t in_forest  # How many of `nodes` are in the map of `label_in_forest`.


cdef struct Relation:
    Rows rows
    NodeType *source
    NodeType *target
    Vector *positions
    Vector *edges  # Row 0 of the edge index. Row 1 is added at the end, from `ends`.
    Vector *ends  # For each expanded node, the number of edges up to and including its own.
    bint hides


@cython.final
cdef class Sampler:
    """Samples a graph from any number of threads at once.

    `relations` holds a source type, a target type and a `Csr` with a row for each target node.
    Types are positions in `num_nodes`.
    """

    cdef tuple num_nodes, relations
    cdef Pool pool
    cdef list idle

    def __cinit__(self, num_nodes, relations, Pool pool not None):
        self.num_nodes = tuple(num_nodes)
        self.relations = tuple(relations)
        self.pool = pool
        self.idle = []

    def sample(self, seeds, const int64_t[:, ::1] fanouts not None, uint64_t seed, bint replace,
               bint disjoint, bint last, const int64_t[::1] times, hidden,
               int64_t max_expanded=INT64_MAX, node_weights=None):
        """Return `(nodes, batch, per_hop)` for each type, then `(edge_index, positions, per_hop)`
        for each relation.

        `seeds` holds pairs of a type and its ids, and `times` has the latest visible time for each
        of them in turn. `fanouts` is hops by relations. `hidden` holds triples of a relation and
        the sources and targets of the edges to leave out.

        The rest serve MXNet's operators. Only the first `max_expanded` nodes of a type are
        expanded. `node_weights`, for a plain graph, weighs each edge by its neighbour in the rows
        that are longer than the fanout.
        """
        cdef _Workspace work
        try:
            work = self.idle.pop()
        except IndexError:
            work = _Workspace(self.num_nodes, self.relations, self.pool)
        work.rng = child(seed, 0)
        work.replace = replace
        work.disjoint = disjoint
        work.last = last
        work.max_expanded = INT64_MAX if disjoint else max(max_expanded, 0)
        work.weigh_nodes(node_weights)
        work.begin(seeds, times)
        work.hide(hidden)
        result = work.run(fanouts)
        self.idle.append(work)  # One that raised is dropped, with whatever state it was left in.
        return result


@cython.final
cdef class _Workspace:
    """The scratch memory of one call, kept for the next."""

    cdef NodeType *types
    cdef Relation *relations
    cdef Vectors vectors
    cdef Vector *tree  # Holds the doubles of `choose_by_tree`.
    cdef Py_ssize_t num_types, num_relations
    cdef list maps
    cdef IdMap small_map, forest, hidden_rows, hidden_pairs
    cdef Marks marks
    cdef int64_t id_limit  # Above the ids of every type.

    cdef uint64_t rng
    cdef bint replace, disjoint, last
    cdef int64_t num_seeds, max_expanded
    cdef Csr by_node  # None, or the holder of the nodes' weights.
    cdef const int64_t *times

    def __cinit__(self, tuple num_nodes, tuple relations, Pool pool):
        cdef Py_ssize_t i, source, target
        cdef Csr csr
        self.num_types, self.num_relations = len(num_nodes), len(relations)
        self.vectors = Vectors(3 * self.num_types + 3 * self.num_relations + 1, pool)
        self.types = <NodeType *>PyMem_Calloc(self.num_types, sizeof(NodeType))
        self.relations = <Relation *>PyMem_Calloc(self.num_relations, sizeof(Relation))
        if not (self.types and self.relations):
            raise MemoryError()
        self.small_map, self.forest = IdMap(), IdMap()
        self.hidden_rows, self.hidden_pairs = IdMap(), IdMap()
        self.id_limit = max(num_nodes, default=0) + 1
        self.maps = []
        cdef Vector *own = self.vectors.items
        room = MAX_DENSE  # All types share one allowance.
        for i, size in enumerate(num_nodes):
            self.maps.append(IdMap(size) if size <= room else IdMap())
            room -= size if size <= room else 0
            self.types[i] = NodeType(size, <PyObject *>self.maps[i], own, 0, 0, own + 1, own + 2, 0)
            own += 3
        for i, (source, target, csr) in enumerate(relations):
            if not (0 <= source < self.num_types and 0 <= target < self.num_types) or (
                csr is None or csr.rows.num_columns != num_nodes[source]
            ):
                raise ValueError(f"relation {i} does not match the node types")
            self.relations[i] = Relation(
                csr.rows, &self.types[source], &self.types[target], own, own + 1, own + 2, False
            )
            own += 3
        self.tree = own

    def __dealloc__(self):
        PyMem_Free(self.types)
        PyMem_Free(self.relations)

    # The start and end of a call

    cdef int begin(self, seeds, const int64_t[::1] times) except -1:
        cdef Py_ssize_t i, number
        cdef const int64_t[::1] ids
        self.vectors.renew()
        self.small_map.reset()
        self.forest.reset()
        for i in range(self.num_types):
            self.types[i].last = self.types[i].in_forest = 0
            (<IdMap>self.types[i].id_map).reset()
        self.num_seeds = 0
        for number, ids in seeds:
            if not 0 <= number < self.num_types:
                raise IndexError(f"there is no node type {number}")
            self.add_seeds(&self.types[number], ids)
        for i in range(self.num_types if self.disjoint else 0):
            append(self.types[i].runs, self.types[i].nodes.size, 1)
        self.times = NULL
        if times is not None:
            if times.shape[0] != self.num_seeds or not self.disjoint:
                raise ValueError(f"{len(times)} times were given for {self.num_seeds} seeds")
            self.times = &times[0] if self.num_seeds else NULL
        return 0

    cdef int add_seeds(self, NodeType *kind, const int64_t[::1] ids) except -1:
        cdef IdMap id_map = <IdMap>kind.id_map
        cdef int64_t i, node
        cdef Py_ssize_t other
        id_map.reserve(kind.nodes.size + ids.shape[0])
        reserve(kind.nodes, kind.nodes.size + ids.shape[0])
        for i in range(ids.shape[0]):
            node = ids[i]
            if not 0 <= node < kind.num_nodes:
                raise IndexError(f"nodes[{i}] is {node}, outside [0, {kind.num_nodes})")
            if self.disjoint:
                append(kind.batch, self.num_seeds, 1)
                for other in range(self.num_types):
                    append(self.types[other].runs, self.types[other].nodes.size, 1)
            else:
                label(&id_map.table, node, kind.nodes.size)
            append(kind.nodes, node, 1)
            self.num_seeds += 1
        return 0

    cdef int weigh_nodes(self, weights) except -1:
        self.by_node = None
        if weights is not None:
            self.by_node = Csr(np.zeros(1, np.int64), np.zeros(0, np.int64), 0)
            self.by_node.rows.weights = self.by_node.hold(weights, "fd", self.id_limit - 1)
            self.by_node.rows.wide_weights = weights.itemsize == 8
        return 0

    cdef int hide(self, hidden) except -1:
        """Number the rows that have hidden edges, and list each edge under its row's number."""
        cdef const int64_t[::1] sources, targets
        cdef Py_ssize_t i, number
        cdef int64_t key, row, count = 0
        self.hidden_rows.reset()
        self.hidden_pairs.reset()
        for i in range(self.num_relations):
            self.relations[i].hides = False
        for number, sources, targets in hidden:
            if not 0 <= number < self.num_relations or sources.shape[0] != targets.shape[0]:
                raise ValueError(f"the hidden edges of relation {number} do not fit the graph")
            if count + sources.shape[0] > INT64_MAX // self.id_limit:
                raise ValueError(f"there are too many hidden edges for ids up to {self.id_limit}")
            self.relations[number].hides = True
            self.hidden_rows.reserve(4 * (count + sources.shape[0]))  # Most look-ups will miss.
            self.hidden_pairs.reserve(4 * (count + sources.shape[0]))
            for i in range(sources.shape[0]):
                key = targets[i] * self.num_relations + number
                row = label(&self.hidden_rows.table, key, count)
                label(&self.hidden_pairs.table, row * self.id_limit + sources[i], count)
                count += 1
        return 0

    cdef tuple run(self, const int64_t[:, ::1] fanouts):
        cdef Py_ssize_t hop, i, hops = fanouts.shape[0]
        cdef Py_ssize_t width = self.num_types + self.num_relations
        cdef NodeType *kind
        cdef bint keys_fit = self.num_seeds * self.num_types < INT64_MAX // self.id_limit
        if fanouts.shape[1] != self.num_relations:
            raise ValueError(f"fanouts needs {self.num_relations} columns")
        # The size of each type and relation before each hop, and after the last.
        cdef int64_t *sizes = <int64_t *>PyMem_Calloc((hops + 1) * width, sizeof(int64_t))
        if not sizes:
            raise MemoryError()
        try:
            with nogil:
                for hop in range(hops + 1):
                    for i in range(self.num_types):
                        kind = &self.types[i]
                        kind.first, kind.last = kind.last, min(kind.nodes.size, self.max_expanded)
                        sizes[hop * width + i] = kind.nodes.size
                    for i in range(self.num_relations):
                        sizes[hop * width + self.num_types + i] = self.relations[i].edges.size
                        if hop < hops:
                            self.expand(i, fanouts[hop, i])
                        else:
                            self.add_targets(&self.relations[i])
                    for i in range(self.num_types if self.disjoint and hop < hops else 0):
                        if hop >= SHALLOW_HOPS and keys_fit:
                            self.label_in_forest(i, hop)
                        else:
                            self.label_by_seed(&self.types[i], hop)
            nodes = [
                (
                    self.vectors.release(self.types[i].nodes),
                    self.vectors.release(self.types[i].batch) if self.disjoint else None,
                    [sizes[i], *steps(sizes + i, width, hops)],
                )
                for i in range(self.num_types)
            ]
            edges = [
                (
                    self.vectors.release(self.relations[i].edges).reshape(2, -1),
                    self.vectors.release(self.relations[i].positions),
                    steps(sizes + self.num_types + i, width, hops),
                )
                for i in range(self.num_relations)
            ]
        finally:
            PyMem_Free(sizes)
        self.vectors.drop()
        return nodes, edges

    cdef int add_targets(self, Relation *relation) except -1 nogil:
        """Append row 1 of the edge index: each expanded node, once for each of its edges."""
        cdef int64_t node, i, start = 0, count = relation.edges.size
        cdef const int64_t *ends = relation.ends.data
        reserve(relation.edges, 2 * count + SLACK)
        cdef int64_t *targets = relation.edges.data + count
        for node in range(relation.ends.size):
            for i in range(SLACK):  # The next node overwrites the excess.
                targets[start + i] = node
            for i in range(start + SLACK, ends[node]):
                targets[i] = node
            start = ends[node]
        relation.edges.size = 2 * count
        return 0

    # Choosing edges

    cdef int expand(self, Py_ssize_t number, int64_t fanout) except -1 nogil:
        """Sample one relation for the nodes that the last hop added."""
        cdef Relation *relation = &self.relations[number]
        cdef NodeType *target = relation.target
        cdef Rows rows = relation.rows
        cdef Span[BLOCK_ROWS] spans
        cdef const int64_t *nodes
        cdef int64_t i, count, room, degree, first = target.first, last = target.last
        cdef bint replace = self.replace and fanout > 0
        if fanout == 0:
            return append(relation.ends, relation.edges.size, last - first)
        if fanout < 0:
            fanout = INT64_MAX
        reserve(relation.ends, last)
        while first < last:
            count = min(last - first, <int64_t>BLOCK_ROWS)
            nodes = target.nodes.data + first
            room = relation.positions.size + SLACK
            for i in range(count):
                if first + i + 32 < last:
                    prefetch_id(rows.indptr, nodes[i + 32])
                row_span(&rows, nodes[i], &spans[i])
                degree = spans[i].end - spans[i].start
                room += fanout if replace and degree else min(degree, fanout)
            reserve(relation.positions, room)
            if self.times and rows.times.data:
                self.cut_at_times(&rows, target.batch.data + first, spans, count)
            if rows.sums or relation.hides or self.by_node is not None:
                self.choose_unevenly(number, nodes, spans, count, fanout, replace)
            else:
                self.choose_evenly(relation, spans, count, fanout, replace)
            self.label_edges(relation)
            first += count
        return 0

    cdef void cut_at_times(self, const Rows *rows, const int64_t *batch, Span *spans,
                           int64_t count) noexcept nogil:
        """End each span after its last visible edge, by binary searches that take turns."""
        cdef int64_t[BLOCK_ROWS] lengths, limits, searching
        cdef int64_t i, turn, half, visible, left = 0
        for i in range(count):
            lengths[i] = spans[i].end - spans[i].start
            limits[i] = self.times[batch[i]]
            spans[i].end = spans[i].start
            prefetch_id(rows.times, spans[i].end + (lengths[i] >> 1))
            searching[left] = i
            left += lengths[i] > 0
        while left:  # Edges before `end` are visible, and the next `lengths[i]` are in doubt.
            count, left = left, 0
            for turn in range(count):
                i = searching[turn]
                half = lengths[i] >> 1
                visible = id_at(rows.times, spans[i].end + half) <= limits[i]
                spans[i].end += (half + 1) & -visible
                lengths[i] = (lengths[i] - visible) >> 1
                prefetch_id(rows.times, spans[i].end + (lengths[i] >> 1))
                searching[left] = i
                left += lengths[i] > 0

    cdef const Table *seen(self, int64_t fanout) except? NULL nogil:
        """An empty set for the choices from one row, or NULL where a scan is quicker."""
        if fanout <= FEW:
            return NULL
        self.small_map.restart(fanout, fanout)
        return &self.small_map.table

    cdef int choose_evenly(self, Relation *relation, const Span *spans, int64_t count,
                           int64_t fanout, bint replace) except -1 nogil:
        """Append the positions that are chosen from each of some rows."""
        cdef int64_t *positions = relation.positions.data
        cdef int64_t *ends = relation.ends.data + relation.ends.size
        cdef int64_t i, degree, size = relation.positions.size
        cdef uint64_t rng = self.rng
        cdef bint last = self.last and relation.rows.times.data
        cdef int64_t *out
        cdef Span span
        for i in range(count):
            span = spans[i]
            degree = span.end - span.start
            out = positions + size
            if replace and degree:
                size += choose.choose_with_replacement(span, fanout, &rng, out)
            elif degree <= fanout or last:
                span.start = span.end - min(degree, fanout)
                size += choose.choose_all(span, out)
            elif degree <= SHORT_ROW:
                while not choose.try_short_subset(span, fanout, &rng, &self.marks, out):
                    pass
                size += fanout
            else:
                size += choose.choose_subset(span, fanout, &rng, self.seen(fanout), out)
            ends[i] = size
        relation.positions.size = size
        relation.ends.size += count
        self.rng = rng
        return 0

    cdef int choose_unevenly(self, Py_ssize_t number, const int64_t *nodes, const Span *spans,
                             int64_t count, int64_t fanout, bint replace) except -1 nogil:
        """Like `choose_evenly`, for a relation with weights or hidden edges."""
        cdef Relation *relation = &self.relations[number]
        cdef const Rows *rows = &relation.rows
        cdef const Rows *by_node = NULL if self.by_node is None else &self.by_node.rows
        cdef int64_t i, row = -1, degree, taken, done = 0
        cdef int64_t *out
        cdef const Table *seen
        cdef Hidden hidden
        for i in range(count):
            if relation.hides:
                row = find(&self.hidden_rows.table, nodes[i] * self.num_relations + number)
            degree = spans[i].end - spans[i].start
            if row < 0 and not rows.sums and not (by_node and degree > fanout):
                continue
            if done < i:
                self.choose_evenly(relation, spans + done, i - done, fanout, replace)
            done = i + 1
            if rows.sums and i + 4 < count:
                prefetch_sums(rows, spans[i + 4])
            hidden.pairs = &self.hidden_pairs.table if row >= 0 else NULL
            hidden.offset = max(row, 0) * self.id_limit
            out = relation.positions.data + relation.positions.size
            if (self.last and rows.times.data) or degree <= (0 if replace else fanout):
                taken = choose.choose_last(rows, spans[i], hidden, fanout, out)
            else:
                seen = self.seen(fanout) if degree > SHORT_ROW else NULL
                if by_node:
                    prefetch_row(rows, spans[min(i + 2, count - 1)])
                    reserve(self.tree, degree)
                    taken = choose.redraw_by_node(
                        rows, by_node, spans[i], fanout, &self.rng, &self.marks, seen,
                        <double *>self.tree.data, out
                    )
                else:
                    taken = choose.choose_by_redrawing(
                        rows, spans[i], hidden, fanout, replace, &self.rng, &self.marks, seen, out
                    )
                if taken < fanout:
                    reserve(self.tree, 2 * degree)
                    taken = choose.choose_by_tree(
                        rows, by_node, spans[i], hidden, fanout, replace, &self.rng,
                        <double *>self.tree.data, out, taken
                    )
            relation.positions.size += taken
            append(relation.ends, relation.positions.size, 1)
        return self.choose_evenly(relation, spans + done, count - done, fanout, replace)

    # Labelling neighbours

    cdef int label_edges(self, Relation *relation) except -1 nogil:
        """Add the neighbours at the positions that were just chosen."""
        cdef Vector *nodes = relation.source.nodes
        cdef Vector *edges = relation.edges
        cdef int64_t count
        cdef const int64_t *positions
        reserve(edges, relation.positions.size)
        while edges.size < relation.positions.size:
            count = min(relation.positions.size - edges.size, <int64_t>BLOCK_EDGES)
            positions = relation.positions.data + edges.size
            if self.disjoint:
                read_neighbors(relation.rows, positions, count, edges.data + edges.size)
            else:
                reserve(nodes, nodes.size + count)
                (<IdMap>relation.source.id_map).reserve(nodes.size + count)
                nodes.size = read_and_relabel(
                    relation.rows, (<IdMap>relation.source.id_map).table, positions, count,
                    edges.data + edges.size, nodes.data, nodes.size
                )
            edges.size += count
        return 0

    cdef int label_by_seed(self, NodeType *kind, int64_t hop) except -1 nogil:
        """Label the neighbours of one type that a disjoint hop has read.

        For each seed, the map is filled with its nodes from earlier hops, and then takes its edges.
        """
        cdef int64_t seed, run, i, count, size
        cdef Py_ssize_t number
        cdef int64_t *nodes
        cdef int64_t *edges
        cdef const int64_t *runs
        cdef Table table
        cdef Span span
        for seed in range(self.num_seeds):
            run, size, count = hop * self.num_seeds + seed, kind.nodes.size, 0
            for number in range(self.num_relations):
                span = edges_of_run(&self.relations[number], kind, run)
                count += span.end - span.start
            if count:
                reserve(kind.nodes, size + count)
                nodes, runs = kind.nodes.data, kind.runs.data
                for i in range(hop + 1):
                    count += runs[run - i * self.num_seeds + 1] - runs[run - i * self.num_seeds]
                count = min(count, kind.num_nodes)
                # A table that is nearly empty has no collisions to mispredict.
                self.small_map.restart(count + min(3 * count, 3000), size + count)
                table = self.small_map.table
                table.dense = NULL  # It is, but now the compiler knows.
                for number in range(hop + 1):
                    for i in range(runs[seed + number * self.num_seeds],
                                   runs[seed + number * self.num_seeds + 1]):
                        label(&table, nodes[i], i)
                for number in range(self.num_relations):
                    span = edges_of_run(&self.relations[number], kind, run)
                    edges = self.relations[number].edges.data
                    for i in range(span.start, span.end):
                        size = relabel(&table, &edges[i], nodes, size)
                append(kind.batch, seed, size - kind.nodes.size)
                kind.nodes.size = size
            append(kind.runs, size, 1)
        return 0

    cdef int label_in_forest(self, Py_ssize_t type_number, int64_t hop) except -1 nogil:
        """`label_by_seed` with one map for all seeds and types, which is kept from hop to hop."""
        cdef NodeType *kind = &self.types[type_number]
        cdef Vector *nodes = kind.nodes
        cdef int64_t seed, i, place, entries = 0
        cdef int64_t first_key = type_number * self.id_limit, step = self.num_types * self.id_limit
        cdef Py_ssize_t number
        cdef int64_t *edges
        cdef Table *table = &self.forest.table
        cdef Span span
        for number in range(self.num_types):
            entries += self.types[number].nodes.size
        self.forest.reserve(entries)
        for i in range(kind.in_forest, nodes.size):
            label(table, first_key + kind.batch.data[i] * step + nodes.data[i], i)
        for seed in range(self.num_seeds):
            for number in range(self.num_relations):
                span = edges_of_run(&self.relations[number], kind, hop * self.num_seeds + seed)
                edges = self.relations[number].edges.data
                self.forest.reserve(entries + span.end - span.start)
                for i in range(span.start, span.end):
                    place = label(table, first_key + seed * step + edges[i], nodes.size)
                    if place == nodes.size:
                        append(nodes, edges[i], 1)
                        append(kind.batch, seed, 1)
                        entries += 1
                    edges[i] = place
            append(kind.runs, nodes.size, 1)
        kind.in_forest = nodes.size
        return 0


cdef inline Span edges_of_run(const Relation *relation, const NodeType *source,
                              int64_t run) noexcept nogil:
    """The edges from `source` that one run of expanded nodes chose."""
    if relation.source != source:
        return Span(0, 0)
    cdef int64_t first = relation.target.runs.data[run], last = relation.target.runs.data[run + 1]
    cdef const int64_t *ends = relation.ends.data
    return Span(ends[first - 1] if first else 0, ends[last - 1] if last else 0)


cdef list steps(const int64_t *sizes, Py_ssize_t stride, Py_ssize_t count):
    return [sizes[(i + 1) * stride] - sizes[i * stride] for i in range(count)]
