# Labels the neighbours that a hop of a disjoint sample has read, one seed's tree at a time.
#
# A map of one tree stays in the cache, but must be filled again at each hop, which takes time that
# grows with the square of the hops. So deep samples go on with one map of the whole forest.
from libc.stdint cimport int64_t

from ndload._core.arrays.csr cimport Span
from ndload._core.graph.idmap cimport IdMap, Table, is_new, label
from ndload._core.graph.relabel cimport relabel
from ndload._core.graph.sample cimport NodeType, Relation
from ndload._core.base.vectors cimport append, reserve


cdef inline Span edges_of_run(const Relation *relation, int64_t run) noexcept nogil:
    """The edges that one seed's nodes chose at one hop."""
    cdef int64_t first = relation.target.runs.data[run], last = relation.target.runs.data[run + 1]
    cdef const int64_t *ends = relation.ends.data
    return Span(ends[first - 1] if first else 0, ends[last - 1] if last else 0)


cdef inline int64_t count_arrivals(const NodeType *kind, int64_t run) noexcept nogil:
    cdef const Relation *relation = kind.arrivals
    cdef int64_t count = 0
    cdef Span span
    while relation:
        span = edges_of_run(relation, run)
        count += span.end - span.start
        relation = relation.next_arrival
    return count


cdef inline int label_by_tree(NodeType *kind, IdMap tree, int64_t num_seeds,
                              int64_t hop) except -1 nogil:
    cdef int64_t seed, run, earlier, i, count, size
    cdef int64_t *nodes
    cdef int64_t *edges
    cdef const int64_t *runs
    cdef const Relation *relation
    cdef Table table
    cdef Span span
    for seed in range(num_seeds):
        run, size = hop * num_seeds + seed, kind.nodes.size
        count = count_arrivals(kind, run)
        if count:
            reserve(kind.nodes, size + count)
            nodes, runs = kind.nodes.data, kind.runs.data + seed
            for earlier in range(hop + 1):
                count += runs[earlier * num_seeds + 1] - runs[earlier * num_seeds]
            count = min(count, kind.num_nodes)
            # A table that is nearly empty has no collisions to mispredict.
            tree.restart(count + min(3 * count, 3000), size + count)
            table = tree.table
            table.dense = NULL  # It is, but now the compiler knows.
            for earlier in range(hop + 1):
                for i in range(runs[earlier * num_seeds], runs[earlier * num_seeds + 1]):
                    label(&table, nodes[i], i)
            relation = kind.arrivals
            while relation:
                span, edges = edges_of_run(relation, run), relation.edges.data
                for i in range(span.start, span.end):
                    size = relabel(&table, &edges[i], nodes, size)
                relation = relation.next_arrival
            append(kind.batch, seed, size - kind.nodes.size)
            kind.nodes.size = size
        append(kind.runs, size, 1)
    return 0


cdef inline int label_in_forest(NodeType *kind, IdMap forest, int64_t num_seeds,
                                int64_t hop) except -1 nogil:
    """The keys are `seed * num_nodes + node`."""
    cdef int64_t seed, run, i, node
    cdef int64_t *edges
    cdef const Relation *relation
    cdef Span span
    forest.reserve(kind.nodes.size)
    for i in range(kind.in_forest, kind.nodes.size):
        label(&forest.table, kind.batch.data[i] * kind.num_nodes + kind.nodes.data[i], i)
    for seed in range(num_seeds):
        run, relation = hop * num_seeds + seed, kind.arrivals
        while relation:
            span, edges = edges_of_run(relation, run), relation.edges.data
            forest.reserve(kind.nodes.size + span.end - span.start)
            for i in range(span.start, span.end):
                node = edges[i]
                if is_new(&forest.table, seed * kind.num_nodes + node, kind.nodes.size, &edges[i]):
                    append(kind.nodes, node, 1)
                    append(kind.batch, seed, 1)
            relation = relation.next_arrival
        append(kind.runs, kind.nodes.size, 1)
    kind.in_forest = kind.nodes.size
    return 0
