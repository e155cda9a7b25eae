# From edge positions to neighbours, and from those to their places in a growing list of nodes.
from libc.stdint cimport int64_t

from .csr cimport Rows, neighbor_at, prefetch_id
from .idmap cimport Table, label, prefetch_key

cdef enum:
    ROW_AHEAD = 64  # How many edges early a neighbour is prefetched,
    MAP_AHEAD = 32  # and then its entry in the map.


cdef inline int64_t relabel(const Table *table, int64_t *edge, int64_t *nodes,
                            int64_t size) noexcept nogil:
    """Replace a node's id with its place in `nodes`, and return their new number."""
    cdef int64_t node = edge[0], place = label(table, node, size)
    edge[0] = place
    nodes[size] = node  # It stays only if it is new, which saves a branch.
    return size + (place == size)


cdef inline int read_ahead(const Rows *rows, const Table *table, int64_t position,
                           int64_t *edge) except -1 nogil:
    cdef int64_t node = neighbor_at(rows, position)
    edge[0] = node
    prefetch_key(table, node)
    return 0


cdef inline int64_t run_pipeline(Rows rows, Table table, const int64_t *positions, int64_t *edges,
                                 int64_t start, int64_t stop, int64_t *nodes,
                                 int64_t size) except? -1 nogil:
    cdef int64_t i
    for i in range(start, stop):
        prefetch_id(rows.indices, positions[i + ROW_AHEAD])
        read_ahead(&rows, &table, positions[i], &edges[i])
        size = relabel(&table, &edges[i - MAP_AHEAD], nodes, size)
    return size


cdef inline int64_t read_and_relabel(Rows rows, Table table, const int64_t *positions,
                                     int64_t count, int64_t *edges, int64_t *nodes,
                                     int64_t size) except? -1 nogil:
    """`read_neighbors` and `relabel` in one loop, which keeps both kinds of miss in flight."""
    cdef int64_t i, lead = min(count, <int64_t>MAP_AHEAD), steady = max(count - ROW_AHEAD, lead)
    for i in range(min(count, <int64_t>(MAP_AHEAD + ROW_AHEAD))):
        prefetch_id(rows.indices, positions[i])
    for i in range(lead):
        read_ahead(&rows, &table, positions[i], &edges[i])
    # Each branch lets the compiler drop the tests of width and kind from its copy of the loop.
    if table.dense and not rows.indices.wide:
        size = run_pipeline(rows, table, positions, edges, lead, steady, nodes, size)
    elif table.dense:
        size = run_pipeline(rows, table, positions, edges, lead, steady, nodes, size)
    else:
        size = run_pipeline(rows, table, positions, edges, lead, steady, nodes, size)
    for i in range(steady, count):
        read_ahead(&rows, &table, positions[i], &edges[i])
    for i in range(steady - lead, count):
        size = relabel(&table, &edges[i], nodes, size)
    return size


cdef inline int read_neighbors(Rows rows, const int64_t *positions, int64_t count,
                               int64_t *edges) except -1 nogil:
    cdef int64_t i
    for i in range(min(count, <int64_t>ROW_AHEAD)):
        prefetch_id(rows.indices, positions[i])
    for i in range(count):
        if i + ROW_AHEAD < count:
            prefetch_id(rows.indices, positions[i + ROW_AHEAD])
        edges[i] = neighbor_at(&rows, positions[i])
    return 0
