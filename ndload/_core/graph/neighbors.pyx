"""Multi-hop neighbour sampling.

Sampling is bound by cache misses, so a hop works on a block of rows at a time, in stages that
prefetch: find the rows, cut them off at the seed's time, choose edge positions, then read the
neighbours and label them. Disjoint samples are labelled after the hop instead.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint64_t

from ndload._core.graph.choose cimport SLACK, Chooser, Hidden, Rule
from ndload._core.arrays.csr cimport Csr, Ids, Rows, Span, find_rows, id_at, pin_ids, prefetch_id
from ndload._core.graph.disjoint cimport label_by_tree, label_in_forest
from ndload._core.graph.idmap cimport MAX_DENSE, IdMap, find, label, prefetch_key
from ndload._core.base.pool cimport Pool
from ndload._core.graph.relabel cimport add_neighbors, read_neighbors
from ndload._core.base.rng cimport child
from ndload._core.graph.sample cimport NodeType, Relation
from ndload._core.base.vectors cimport Vector, Vectors, append, reserve

cdef enum:
    BLOCK_ROWS = 256
    SHALLOW_HOPS = 8  # Past these, a disjoint sample is labelled as a forest.


@cython.final
cdef class NeighborSampler:
    """Samples a graph for one thread at a time, and keeps its scratch for the next call.

    `relations` holds a source type, a target type and a `Csr` with a row for each target node.
    Types are positions in `num_nodes`.
    """

    cdef NodeType *types
    cdef Relation *relations
    cdef Py_ssize_t num_types, num_relations
    cdef int64_t id_limit  # Above the ids of every type.
    cdef tuple graph
    cdef Vectors vectors
    cdef Vector *fanouts
    cdef Vector *sizes  # Of each type and relation, at the start and after each hop.
    cdef Vector *times  # The latest that each seed may see, if the seeds have times.
    cdef Vector *hidden_since  # By the number of a row that has hidden edges.
    cdef Chooser chooser
    cdef list maps
    cdef IdMap tree, hidden_rows, hidden_pairs

    cdef bint replace, disjoint, last, labor, takes_weightless
    cdef uint64_t hop_seed  # Gives LABOR's random numbers, which are new at each hop.
    cdef int64_t num_seeds

    def __cinit__(self, tuple num_nodes not None, tuple relations not None, Pool pool not None):
        cdef Py_ssize_t i, source, target
        cdef Csr csr
        self.num_types, self.num_relations, self.graph = len(num_nodes), len(relations), relations
        self.id_limit = max(num_nodes, default=0) + 1
        self.types = <NodeType *>PyMem_Calloc(self.num_types, sizeof(NodeType))
        self.relations = <Relation *>PyMem_Calloc(self.num_relations, sizeof(Relation))
        if not (self.types and self.relations):
            raise MemoryError()
        self.chooser, self.maps = Chooser(), []
        self.tree, self.hidden_rows, self.hidden_pairs = IdMap(), IdMap(), IdMap()
        self.vectors = Vectors(5 + 3 * self.num_types + 3 * self.num_relations, pool)
        cdef Vector *own = self.vectors.items
        self.fanouts, self.sizes, self.times, self.chooser.tree = own, own + 1, own + 2, own + 3
        self.hidden_since = own + 4
        own += 5
        room = MAX_DENSE  # All types share one allowance of dense maps. The rest are hashed.
        for i, size in enumerate(num_nodes):
            if size <= room:
                id_map = IdMap(size)
                room -= size
            else:
                id_map = IdMap()
            forest = IdMap()
            self.maps += id_map, forest
            self.types[i] = NodeType(
                size, <PyObject *>id_map, own, 0, 0, own + 1, own + 2, NULL, <PyObject *>forest, 0
            )
            own += 3
        for i, (source, target, csr) in enumerate(relations):
            if not (0 <= source < self.num_types and 0 <= target < self.num_types) or (
                csr is None or csr.rows.num_columns != num_nodes[source]
            ):
                raise ValueError(f"relation {i} does not match the node types")
            self.relations[i] = Relation(
                csr.rows, self.types + source, self.types + target, own, own + 1, own + 2, 0, NULL
            )
            own += 3

    def __dealloc__(self):
        PyMem_Free(self.types)
        PyMem_Free(self.relations)

    def run(self, seeds, rules, uint64_t seed, times, hidden):
        """Return lists by type of `nodes`, `batch` and `nodes_per_hop`, then lists by relation of
        `edge_index`, CSR positions and `edges_per_hop`. That of `batch` is empty unless disjoint.

        `seeds` holds pairs of a type and its ids, and `times` has the latest visible time for each
        of them in turn. `hidden` holds the edges to leave out, as `HiddenEdges`.
        """
        cdef Py_ssize_t hop, hops
        hops, fanouts, self.replace, self.disjoint, strategy, self.takes_weightless = rules
        self.last, self.labor = strategy == "last", strategy == "labor"
        self.vectors.renew()
        for fanout in fanouts:
            append(self.fanouts, fanout, 1)
        if self.fanouts.size != hops * self.num_relations:
            raise ValueError(f"{hops} hops need {hops * self.num_relations} fanouts")
        self.chooser.rng = child(seed, 0)
        self.chooser.chosen.reset()
        self.begin(seeds)
        if times is not None:
            self.set_times(times)
        self.hide(hidden)
        with nogil:
            self.end_hop()
            for hop in range(hops):
                self.hop_seed = child(seed, 1 + hop)
                self.take_hop(hop)
            self.add_targets()
        return self.finish()

    cdef int begin(self, seeds) except -1:
        cdef Py_ssize_t i, number
        self.tree.reset()
        for i in range(self.num_types):
            self.types[i].last = self.types[i].in_forest = 0
            (<IdMap>self.types[i].id_map).reset()
            (<IdMap>self.types[i].forest).reset()
        self.num_seeds = 0
        for number, ids in seeds:
            if not 0 <= number < self.num_types:
                raise IndexError(f"there is no node type {number}")
            self.add_seeds(&self.types[number], ids)
        if self.disjoint:
            for i in range(self.num_types):
                append(self.types[i].runs, self.types[i].nodes.size, 1)
        return 0

    cdef int add_seeds(self, NodeType *kind, seeds) except -1:
        cdef list pins = []
        cdef Ids ids = pin_ids(pins, seeds, len(seeds))
        cdef IdMap id_map = <IdMap>kind.id_map
        cdef int64_t i, node, first = kind.nodes.size
        cdef Py_ssize_t other
        id_map.reserve(first + ids.size)
        reserve(kind.nodes, first + ids.size)
        for i in range(ids.size):
            node = id_at(ids, i)
            if not 0 <= node < kind.num_nodes:
                raise IndexError(f"nodes[{i}] is {node}, outside [0, {kind.num_nodes})")
            if self.disjoint:
                append(kind.batch, self.num_seeds + i, 1)
                append(kind.runs, first + i, 1)
            else:
                prefetch_key(&id_map.table, node)
            append(kind.nodes, node, 1)
        if self.disjoint:  # Each of these seeds begins with no nodes of the other types.
            for other in range(self.num_types):
                if &self.types[other] != kind:
                    append(self.types[other].runs, self.types[other].nodes.size, ids.size)
        else:
            for i in range(first, kind.nodes.size):
                label(&id_map.table, kind.nodes.data[i], i)
        self.num_seeds += ids.size
        return 0

    cdef int set_times(self, const int64_t[::1] times) except -1:
        cdef Py_ssize_t i
        if times.shape[0] != self.num_seeds or not self.disjoint:
            raise ValueError(f"{len(times)} times were given for {self.num_seeds} seeds")
        reserve(self.times, self.num_seeds)
        for i in range(self.num_seeds):
            append(self.times, times[i], 1)
        return 0

    cdef int hide(self, hidden) except -1:
        """Number the rows that have hidden edges, and list each edge under its row's number."""
        cdef const int64_t[::1] sources, targets, owners, since
        cdef Py_ssize_t i, number
        cdef int64_t row, size, count = 0
        self.hidden_rows.reset()
        self.hidden_pairs.reset()
        for i in range(self.num_relations):
            self.relations[i].hides = False
        for number, sources, targets, owners, since in hidden:
            size = sources.shape[0]
            if not (
                0 <= number < self.num_relations
                and size == targets.shape[0] == owners.shape[0]
                and (since is None or since.shape[0] == size)
                and (since is None or self.relations[number].rows.times.data != NULL)
            ):
                raise ValueError(f"the hidden edges of relation {number} do not fit the graph")
            if max(count + size, self.num_seeds * self.num_relations) > INT64_MAX // self.id_limit:
                raise ValueError(f"there are too many hidden edges for ids up to {self.id_limit}")
            self.relations[number].hides = True
            self.hidden_rows.reserve(4 * (count + size))  # Most look-ups will miss.
            self.hidden_pairs.reserve(4 * (count + size))
            for i in range(size):
                row = label(
                    &self.hidden_rows.table, self.row_key(owners[i], number, targets[i]), count
                )
                label(&self.hidden_pairs.table, row * self.id_limit + sources[i], count)
                append(self.hidden_since, INT64_MIN if since is None else since[i], 1)
                count += 1
        return 0

    cdef inline int64_t row_key(self, int64_t owner, Py_ssize_t number,
                                int64_t node) noexcept nogil:
        return (owner * self.num_relations + number) * self.id_limit + node

    cdef void find_hidden(self, Py_ssize_t number, int64_t first, int64_t count,
                          Hidden *hidden) noexcept nogil:
        """Say what a relation hides from `count` of the nodes that sample it."""
        cdef const NodeType *target = self.relations[number].target
        cdef int64_t i, row, owner
        for i in range(count):
            owner = target.batch.data[first + i] if self.disjoint else 0
            row = find(
                &self.hidden_rows.table, self.row_key(owner, number, target.nodes.data[first + i])
            )
            hidden[i] = Hidden(NULL, 0, 0)
            if row >= 0:
                hidden[i] = Hidden(
                    &self.hidden_pairs.table, row * self.id_limit, self.hidden_since.data[row]
                )

    cdef int take_hop(self, int64_t hop) except -1 nogil:
        cdef Py_ssize_t i
        cdef Relation *relation
        cdef int64_t before
        for i in range(self.num_relations):
            self.expand(i, self.fanouts.data[hop * self.num_relations + i])
        if not self.disjoint:
            return self.end_hop()
        for i in range(self.num_relations - 1, -1, -1):
            relation = &self.relations[i]
            before = self.sizes.data[self.sizes.size - self.num_relations + i]
            if relation.edges.size > before:
                relation.next_arrival = relation.source.arrivals
                relation.source.arrivals = relation
        for i in range(self.num_types):
            if hop < SHALLOW_HOPS or self.num_seeds >= INT64_MAX // self.id_limit:
                label_by_tree(&self.types[i], self.tree, self.num_seeds, hop)
            else:
                label_in_forest(&self.types[i], <IdMap>self.types[i].forest, self.num_seeds, hop)
        return self.end_hop()

    cdef int end_hop(self) except -1 nogil:
        cdef Py_ssize_t i
        cdef NodeType *kind
        for i in range(self.num_types):
            kind = &self.types[i]
            kind.first, kind.last, kind.arrivals = kind.last, kind.nodes.size, NULL
            append(self.sizes, kind.nodes.size, 1)
        for i in range(self.num_relations):
            append(self.sizes, self.relations[i].edges.size, 1)
        return 0

    cdef int expand(self, Py_ssize_t number, int64_t fanout) except -1 nogil:
        """Sample one relation for the nodes that the last hop added."""
        cdef Relation *relation = &self.relations[number]
        cdef const NodeType *target = relation.target
        cdef const Rows *rows = &relation.rows
        cdef Span[BLOCK_ROWS] spans
        cdef Hidden[BLOCK_ROWS] hidden
        cdef const int64_t *nodes
        cdef int64_t count, first = target.first
        cdef bint timed = self.times.size and rows.times.data
        cdef Rule rule = Rule(fanout, self.replace, self.last and timed, self.takes_weightless)
        if fanout == 0:
            return append(relation.ends, relation.edges.size, target.last - first)
        if fanout < 0:
            rule = Rule(INT64_MAX, False, False, self.takes_weightless)
        while first < target.last:
            nodes, count = target.nodes.data + first, min(target.last - first, <int64_t>BLOCK_ROWS)
            find_rows(rows, nodes, count, spans)
            if timed:
                cut_at_times(rows, self.times.data, target.batch.data + first, spans, count)
            if relation.hides:
                self.find_hidden(number, first, count, hidden)
            if self.labor:  # Relations from one type share its nodes' random numbers.
                self.chooser.by_labor(
                    rows, spans, &hidden[0] if relation.hides else NULL, count, rule.fanout,
                    child(self.hop_seed, relation.source - self.types), relation.positions,
                    relation.ends
                )
            else:
                self.chooser.choose(
                    rows, spans, &hidden[0] if relation.hides else NULL, count, rule,
                    relation.positions, relation.ends
                )
            if self.disjoint:
                read_neighbors(relation.rows, relation.positions, relation.edges)
            else:
                add_neighbors(
                    rows, relation.positions, <IdMap>relation.source.id_map, relation.edges,
                    relation.source.nodes
                )
            first += count
        return 0

    cdef int add_targets(self) except -1 nogil:
        """Append row 1 of each edge index: each expanded node, once for each of its edges."""
        cdef Py_ssize_t number
        cdef Vector *edges
        for number in range(self.num_relations):
            edges = self.relations[number].edges
            if edges.size:
                reserve(edges, 2 * edges.size + SLACK)
                repeat_places(self.relations[number].ends[0], edges.data + edges.size)
                edges.size *= 2
        return 0

    cdef tuple finish(self):
        cdef Py_ssize_t i
        cdef list nodes = [], batch = [], nodes_per_hop = []
        cdef list edge_index = [], positions = [], edges_per_hop = []
        for i in range(self.num_types):
            nodes.append(self.vectors.release(self.types[i].nodes))
            if self.disjoint:
                batch.append(self.vectors.release(self.types[i].batch))
            nodes_per_hop.append(self.growth(i, [self.sizes.data[i]]))
        for i in range(self.num_relations):
            edge_index.append(self.vectors.release_pairs(self.relations[i].edges))
            positions.append(self.vectors.release(self.relations[i].positions))
            edges_per_hop.append(self.growth(self.num_types + i, []))
        self.vectors.drop()
        return nodes, batch, nodes_per_hop, edge_index, positions, edges_per_hop

    cdef list growth(self, Py_ssize_t column, list counts):
        """Append what each hop added to one column of `sizes`."""
        cdef Py_ssize_t width = self.num_types + self.num_relations
        while column + width < self.sizes.size:
            counts.append(self.sizes.data[column + width] - self.sizes.data[column])
            column += width
        return counts


cdef inline void repeat_places(Vector ends, int64_t *out) noexcept nogil:
    """Fill `out[ends[place - 1]:ends[place]]` with each place."""
    cdef int64_t place, i, end, start = 0
    for place in range(ends.size):
        end = ends.data[place]
        for i in range(SLACK):  # The next place overwrites the excess.
            out[start + i] = place
        for i in range(start + SLACK, end):
            out[i] = place
        start = end


cdef void cut_at_times(const Rows *rows, const int64_t *times, const int64_t *batch, Span *spans,
                       int64_t count) noexcept nogil:
    """End each span after its last visible edge, by binary searches that take turns.

    A branch on a time just read would be mispredicted half the time and stall the other searches,
    so the steps are arithmetic: `x & -visible` is `x` if visible, and otherwise 0.
    """
    cdef int64_t[BLOCK_ROWS] lengths, limits, searching
    cdef int64_t i, turn, half, visible, left = 0
    for i in range(count):
        lengths[i] = spans[i].end - spans[i].start
        limits[i] = times[batch[i]]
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
