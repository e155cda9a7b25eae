"""Multi-hop neighbour sampling. A plain graph is a typed one with one node type and one relation.

Sampling is bound by cache misses, so a hop works on a block of rows at a time, in stages that each
prefetch for the next: find the rows, cut them off at the seed's time, choose edge positions, read
the neighbours, label them.

A node's key is its id, with its seed's number in the bits above where sampling is disjoint.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.string cimport memcpy

from . cimport choose
from .choose cimport FEW, SLACK, Hidden
from .csr cimport Csr, Rows, Span, id_at, neighbor_at, prefetch_id, row_span
from .idmap cimport MAX_DENSE, IdMap, Table, find, label, prefetch_key
from .intrinsics cimport prefetch
from .pool cimport Pool
from .rng cimport child

import numpy as np

cdef enum:
    BLOCK_ROWS = 128
    BLOCK_EDGES = 1024

cdef object INT64 = np.dtype(np.int64)


# A growing int64 array from the pool. Each call starts with the room that the last one needed, so
# that it seldom has to take the GIL to grow.
cdef struct Vector:
    int64_t *data
    int64_t size
    int64_t capacity
    int64_t needed
    Py_ssize_t number  # Its place in `_Workspace.arrays`.


cdef struct NodeType:
    int64_t num_nodes
    Vector *keys
    PyObject *dense_map  # IdMaps. The first is NULL where a mark for each node is too much.
    PyObject *hash_map
    int64_t first  # keys[first:last] are the nodes to expand at this hop.
    int64_t last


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
               bint disjoint, bint last, const int64_t[::1] times, hidden):
        """Return `(keys, batch, per_hop)` for each type, then `(edge_index, positions, per_hop)`
        for each relation.

        `seeds` holds pairs of a type and its ids, and `times` has the latest visible time for each
        of them in turn. `fanouts` is hops by relations. `hidden` holds triples of a relation and
        the sources and targets of the edges to leave out.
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
        work.begin(seeds, times)
        work.hide(hidden)
        result = work.run(fanouts)
        self.idle.append(work)  # One that raised is dropped, with whatever state it was left in.
        return result


@cython.final
cdef class _Workspace:
    """The scratch memory of one call, kept for the next."""

    cdef Pool pool
    cdef NodeType *types
    cdef Relation *relations
    cdef Vector *vectors
    cdef Vector *tree
    cdef Py_ssize_t num_types, num_relations
    cdef list arrays, maps
    cdef IdMap seen, hidden_rows, hidden_pairs
    cdef int id_bits

    cdef uint64_t rng
    cdef bint replace, disjoint, last
    cdef int64_t id_mask
    cdef const int64_t *times

    def __cinit__(self, tuple num_nodes, tuple relations, Pool pool):
        cdef Py_ssize_t i, source, target
        cdef Csr csr
        cdef Vector *own
        self.pool = pool
        self.num_types, self.num_relations = len(num_nodes), len(relations)
        self.arrays = [None] * (self.num_types + 3 * self.num_relations + 1)
        self.types = <NodeType *>PyMem_Calloc(self.num_types, sizeof(NodeType))
        self.relations = <Relation *>PyMem_Calloc(self.num_relations, sizeof(Relation))
        self.vectors = <Vector *>PyMem_Calloc(len(self.arrays), sizeof(Vector))
        if not (self.types and self.relations and self.vectors):
            raise MemoryError()
        for i in range(len(self.arrays)):
            self.vectors[i].number = i
        self.tree = &self.vectors[len(self.arrays) - 1]
        self.seen, self.hidden_rows, self.hidden_pairs = IdMap(), IdMap(), IdMap()
        self.id_bits = int(max(num_nodes, default=0)).bit_length()
        self.maps = []
        room = MAX_DENSE
        for i in range(self.num_types):
            self.types[i].num_nodes = num_nodes[i]
            self.types[i].keys = &self.vectors[i]
            self.types[i].hash_map = self.keep(IdMap())
            if 0 <= num_nodes[i] <= room:
                room -= num_nodes[i]
                self.types[i].dense_map = self.keep(IdMap(num_nodes[i]))
        for i, (source, target, csr) in enumerate(relations):
            if not (0 <= source < self.num_types and 0 <= target < self.num_types) or (
                csr is None or csr.rows.num_columns != num_nodes[source]
            ):
                raise ValueError(f"relation {i} does not match the node types")
            own = &self.vectors[self.num_types + 3 * i]
            self.relations[i] = Relation(
                csr.rows, &self.types[source], &self.types[target], own, own + 1, own + 2, False
            )

    def __dealloc__(self):
        PyMem_Free(self.types)
        PyMem_Free(self.relations)
        PyMem_Free(self.vectors)

    cdef PyObject *keep(self, IdMap id_map) except NULL:
        self.maps.append(id_map)
        return <PyObject *>id_map

    cdef inline PyObject *map_of(self, const NodeType *kind) noexcept nogil:
        return kind.dense_map if kind.dense_map and not self.disjoint else kind.hash_map

    # Vectors

    cdef inline int reserve(self, Vector *vector, int64_t count) except -1 nogil:
        """Make room for `count` entries in all. The data may move."""
        if count > vector.needed:
            vector.needed = count
            if count > vector.capacity:
                with gil:
                    self.allocate(vector, max(count, 2 * vector.capacity))
        return 0

    cdef int allocate(self, Vector *vector, int64_t capacity) except -1:
        array = self.pool.empty((capacity,), INT64)
        cdef int64_t *data = address_of(array)
        if vector.size:
            memcpy(data, vector.data, vector.size * sizeof(int64_t))
        vector.data, vector.capacity = data, capacity
        self.arrays[vector.number] = array
        return 0

    cdef release(self, Vector *vector):
        """Hand over the entries, without much unused memory behind them."""
        if vector.capacity > 2 * vector.size + 4 * BLOCK_EDGES:
            self.allocate(vector, vector.size + 1)
        return self.arrays[vector.number][:vector.size]

    # The start and end of a call

    cdef int begin(self, seeds, const int64_t[::1] times) except -1:
        cdef Py_ssize_t i, number
        cdef int64_t node, num_seeds = 0
        cdef const int64_t[::1] ids
        cdef NodeType *kind
        cdef Vector *vector
        cdef IdMap id_map
        for i in range(len(self.arrays)):
            vector = &self.vectors[i]
            vector.size = vector.capacity = 0
            if vector.needed or vector != self.tree:
                self.allocate(vector, vector.needed + vector.needed // 8 + 1)
            vector.needed = 0
        for i in range(self.num_types):
            self.types[i].last = 0
            (<IdMap>self.map_of(&self.types[i])).reset()
        self.id_mask = INT64_MAX >> (63 - self.id_bits) if self.disjoint else INT64_MAX
        for number, ids in seeds:
            if not 0 <= number < self.num_types:
                raise IndexError(f"there is no node type {number}")
            self.check_key_room(num_seeds + ids.shape[0] if self.disjoint else 0)
            kind = &self.types[number]
            vector, id_map = kind.keys, <IdMap>self.map_of(kind)
            self.reserve(vector, vector.size + ids.shape[0])
            id_map.reserve(vector.size + ids.shape[0])
            for i in range(ids.shape[0]):
                node = ids[i]
                if not 0 <= node < kind.num_nodes:
                    raise IndexError(f"nodes[{i}] is {node}, outside [0, {kind.num_nodes})")
                if self.disjoint:
                    node |= num_seeds << self.id_bits
                label(&id_map.table, node, vector.size)
                vector.data[vector.size] = node
                vector.size += 1
                num_seeds += 1
        self.times = NULL
        if times is not None:
            if times.shape[0] != num_seeds or not self.disjoint:
                raise ValueError(f"there are {times.shape[0]} times for {num_seeds} disjoint seeds")
            self.times = &times[0] if num_seeds else NULL
        return 0

    cdef int check_key_room(self, int64_t count) except -1:
        if count >> (63 - self.id_bits):
            raise ValueError(
                f"with node ids of {self.id_bits} bits, a call takes fewer than "
                f"{INT64_MAX >> self.id_bits} disjoint seeds or hidden edges, not {count}"
            )
        return 0

    cdef int hide(self, hidden) except -1:
        """Number the rows that have hidden edges, and list each edge under its row's number."""
        cdef const int64_t[::1] sources, targets
        cdef Py_ssize_t i, number
        cdef int64_t row, count = 0
        self.hidden_rows.reset()
        self.hidden_pairs.reset()
        for i in range(self.num_relations):
            self.relations[i].hides = False
        for number, sources, targets in hidden:
            if not 0 <= number < self.num_relations or sources.shape[0] != targets.shape[0]:
                raise ValueError(f"the hidden edges of relation {number} do not fit the graph")
            self.relations[number].hides = True
            self.check_key_room(count + sources.shape[0])
            self.hidden_rows.reserve(count + sources.shape[0])
            self.hidden_pairs.reserve(count + sources.shape[0])
            for i in range(sources.shape[0]):
                row = label(
                    &self.hidden_rows.table, targets[i] * self.num_relations + number, count
                )
                label(&self.hidden_pairs.table, (row << self.id_bits) + sources[i], count)
                count += 1
        return 0

    cdef tuple run(self, const int64_t[:, ::1] fanouts):
        cdef Py_ssize_t hop, i, hops = fanouts.shape[0]
        cdef Py_ssize_t width = self.num_types + self.num_relations
        cdef NodeType *kind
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
                        kind.first, kind.last = kind.last, kind.keys.size
                        sizes[hop * width + i] = kind.keys.size
                    for i in range(self.num_relations):
                        sizes[hop * width + self.num_types + i] = self.relations[i].edges.size
                        if hop < hops:
                            self.expand(i, fanouts[hop, i])
                        else:
                            self.add_targets(&self.relations[i])
            nodes = [
                (*self.nodes_of(self.types[i].keys), [sizes[i], *steps(sizes + i, width, hops)])
                for i in range(self.num_types)
            ]
            edges = [
                (
                    self.release(self.relations[i].edges).reshape(2, -1),
                    self.release(self.relations[i].positions),
                    steps(sizes + self.num_types + i, width, hops),
                )
                for i in range(self.num_relations)
            ]
        finally:
            PyMem_Free(sizes)
        self.arrays = [None] * len(self.arrays)
        return nodes, edges

    cdef tuple nodes_of(self, Vector *keys):
        """Split keys into node ids and seed numbers."""
        nodes = self.release(keys)
        if not self.disjoint:
            return nodes, None
        batch = self.pool.empty((keys.size,), INT64)
        cdef int64_t *numbers = address_of(batch)
        cdef int64_t *data = keys.data
        cdef int64_t i, size = keys.size, mask = self.id_mask
        cdef int bits = self.id_bits
        with nogil:
            for i in range(size):
                numbers[i] = <uint64_t>data[i] >> bits
                data[i] &= mask
        return nodes, batch

    cdef int add_targets(self, Relation *relation) except -1 nogil:
        """Append row 1 of the edge index: each expanded node, once for each of its edges."""
        cdef int64_t node, i, start = 0, count = relation.edges.size
        cdef const int64_t *ends = relation.ends.data
        self.reserve(relation.edges, 2 * count + SLACK)
        cdef int64_t *targets = relation.edges.data + count
        for node in range(relation.ends.size):
            for i in range(SLACK):  # The next node overwrites the excess.
                targets[start + i] = node
            for i in range(start + SLACK, ends[node]):
                targets[i] = node
            start = ends[node]
        relation.edges.size = 2 * count
        return 0

    # One hop

    cdef int expand(self, Py_ssize_t number, int64_t fanout) except -1 nogil:
        """Sample one relation for the nodes that the last hop added."""
        cdef Relation *relation = &self.relations[number]
        cdef Rows rows = relation.rows
        cdef Span[BLOCK_ROWS] spans
        cdef const int64_t *keys
        cdef int64_t i, count, first = relation.target.first, last = relation.target.last
        cdef int64_t mask = self.id_mask
        self.reserve(relation.ends, last)
        relation.ends.size = last
        if fanout == 0:
            for i in range(first, last):
                relation.ends.data[i] = relation.edges.size
            return 0
        while first < last:
            count = min(last - first, <int64_t>BLOCK_ROWS)
            keys = relation.target.keys.data + first
            for i in range(count):
                row_span(&rows, keys[i] & mask, &spans[i])
            if self.times and rows.times.data:
                self.cut_at_times(&rows, keys, spans, count)
            self.choose_edges(number, first, spans, count, fanout)
            self.label_edges(relation, first, count)
            first += count
        return 0

    cdef void cut_at_times(self, const Rows *rows, const int64_t *keys, Span *spans,
                           int64_t count) noexcept nogil:
        """End each span after its last visible edge, by binary searches that take turns."""
        cdef int64_t[BLOCK_ROWS] lengths, limits, searching
        cdef int64_t i, turn, half, visible, left = 0
        for i in range(count):
            lengths[i] = spans[i].end - spans[i].start
            limits[i] = self.times[keys[i] >> self.id_bits]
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

    cdef int choose_edges(self, Py_ssize_t number, int64_t first, const Span *spans, int64_t count,
                          int64_t fanout) except -1 nogil:
        """Append the positions that are chosen from each of a block's rows."""
        cdef Relation *relation = &self.relations[number]
        cdef Rows rows = relation.rows
        cdef const int64_t *keys = relation.target.keys.data + first
        cdef int64_t *ends = relation.ends.data + first
        cdef int64_t remaining = relation.target.last - first, mask = self.id_mask
        cdef int64_t i, j, degree, taken, size = relation.positions.size, room = size + SLACK
        cdef bint replace = self.replace and fanout > 0, last = self.last, hides = relation.hides
        cdef uint64_t rng = self.rng
        cdef const Table *seen = NULL
        cdef Hidden hidden = Hidden(NULL, 0)
        cdef Span span
        cdef int64_t *out
        if fanout < 0:
            fanout = INT64_MAX
        for i in range(count):
            degree = spans[i].end - spans[i].start
            room += fanout if replace and degree else min(degree, fanout)
        self.reserve(relation.positions, room)
        for i in range(count):
            span = spans[i]
            degree = span.end - span.start
            out = relation.positions.data + size
            if i + BLOCK_ROWS < remaining:
                prefetch_id(rows.indptr, keys[i + BLOCK_ROWS] & mask)
            if rows.sums and i + 4 < count:
                prefetch_sums(&rows, spans[i + 4])
            if hides:
                j = find(&self.hidden_rows.table, (keys[i] & mask) * self.num_relations + number)
                hidden.pairs = &self.hidden_pairs.table if j >= 0 else NULL
                hidden.offset = max(j, 0) << self.id_bits
            if FEW < fanout < degree and not replace:
                self.seen.reset()
                self.seen.reserve(fanout)
                seen = &self.seen.table
            if degree == 0:
                taken = 0
            elif rows.sums or hidden.pairs:
                self.rng = rng
                taken = self.choose_unevenly(&relation.rows, span, hidden, fanout, replace, seen, out)
                rng = self.rng
            elif replace:
                taken = choose.choose_with_replacement(span, fanout, &rng, out)
            elif degree <= fanout or last:
                span.start = span.end - min(degree, fanout)
                taken = choose.choose_all(span, out)
            else:
                taken = choose.choose_subset(span, fanout, &rng, seen, out)
            for j in range(min(taken, <int64_t>FEW)):
                prefetch_id(rows.indices, out[j])
            size += taken
            ends[i] = size
        relation.positions.size = size
        self.rng = rng
        return 0

    cdef int64_t choose_unevenly(self, const Rows *rows, Span span, Hidden hidden, int64_t fanout,
                                 bint replace, const Table *seen, int64_t *out) except -1 nogil:
        """Choose from a row that has weights or hidden edges."""
        cdef int64_t count, degree = span.end - span.start
        if self.last or (degree <= fanout and not replace):
            return choose.choose_last(rows, span, hidden, fanout, out)
        count = choose.choose_by_redrawing(rows, span, hidden, fanout, replace, &self.rng, seen, out)
        if count == fanout:
            return count
        self.reserve(self.tree, 2 * degree)
        return choose.choose_by_tree(
            rows, span, hidden, fanout, replace, &self.rng, <double *>self.tree.data, out, count
        )

    cdef int label_edges(self, Relation *relation, int64_t first, int64_t count) except -1 nogil:
        """Read the neighbours at a block's positions, and number those that are new."""
        cdef Rows rows = relation.rows
        cdef Vector *found = relation.source.keys
        cdef PyObject *id_map = self.map_of(relation.source)
        cdef const int64_t *positions = relation.positions.data
        cdef const int64_t *ends = relation.ends.data
        cdef int64_t i, key, local, stop, size, owner = first, seed_bits = ~self.id_mask
        cdef int64_t start = relation.edges.size, end = relation.positions.size
        cdef int64_t *keys
        cdef const int64_t *owners
        cdef Table table
        self.reserve(relation.edges, end)
        cdef int64_t *edges = relation.edges.data
        while start < end:
            stop = min(end, start + BLOCK_EDGES)
            size = found.size
            self.reserve(found, size + stop - start)
            (<IdMap>id_map).reserve(size + stop - start)
            table, keys = (<IdMap>id_map).table, found.data
            if self.disjoint:
                owners = relation.target.keys.data
                for i in range(start, stop):
                    while ends[owner] <= i:
                        owner += 1
                    edges[i] = neighbor_at(&rows, positions[i]) | (owners[owner] & seed_bits)
                    prefetch_key(&table, edges[i])
            else:
                for i in range(start, stop):
                    edges[i] = neighbor_at(&rows, positions[i])
                    prefetch_key(&table, edges[i])
            for i in range(start, stop):
                key = edges[i]
                local = label(&table, key, size)
                edges[i] = local
                keys[size] = key  # Kept only if it is new, which saves a branch.
                size += local == size
            found.size = size
            start = stop
        relation.edges.size = end
        return 0


cdef inline void prefetch_sums(const Rows *rows, Span span) noexcept nogil:
    """Fetch a short row's sums, or those that a search of a long row starts with."""
    cdef int64_t position = span.end - 1, step = max(8, (span.end - span.start) >> 4)
    while position >= span.start:
        prefetch(rows.sums + position)
        position -= step
    prefetch(rows.sums + span.start)


cdef int64_t *address_of(array) except? NULL:
    cdef int64_t[::1] view = array
    return &view[0] if view.shape[0] else NULL


cdef list steps(const int64_t *sizes, Py_ssize_t stride, Py_ssize_t count):
    return [sizes[(i + 1) * stride] - sizes[i * stride] for i in range(count)]
