# From edge positions to neighbours, and from those to their places in a growing list of nodes.
from libc.stdint cimport int64_t

from ndload._core.arrays.csr cimport Rows, neighbor_at, prefetch_id
from ndload._core.graph.idmap cimport IdMap, Table, is_new, prefetch_key
from ndload._core.base.vectors cimport Vector, reserve

cdef enum:
    BLOCK_EDGES = 4096
    ROW_AHEAD = 64  # How many edges early a neighbour is prefetched,
    MAP_AHEAD = 32  # and then its entry in the map.


cdef inline int64_t relabel(const Table *table, int64_t *edge, int64_t *nodes,
                            int64_t size) noexcept nogil:
    """Replace a node's id with its place in `nodes`, and return their new number."""
    cdef int64_t node = edge[0]
    cdef bint added = is_new(table, node, size, edge)
    nodes[size] = node  # It stays only if it is new, which saves a branch.
    return size + added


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
    """One loop reads and labels, which keeps both kinds of miss in flight."""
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


cdef inline int add_neighbors(const Rows *rows, const Vector *positions, IdMap id_map,
                              Vector *edges, Vector *nodes) except -1 nogil:
    """Bring `edges` level with `positions`: each neighbour's place in `nodes`, which may grow."""
    cdef int64_t count
    reserve(edges, positions.size)
    while edges.size < positions.size:
        count = min(positions.size - edges.size, <int64_t>BLOCK_EDGES)
        reserve(nodes, nodes.size + count)
        id_map.reserve(nodes.size + count)
        nodes.size = read_and_relabel(
            rows[0], id_map.table, positions.data + edges.size, count, edges.data + edges.size,
            nodes.data, nodes.size
        )
        edges.size += count
    return 0


cdef inline int read_neighbors(Rows rows, const Vector *positions, Vector *edges) except -1 nogil:
    """Bring `edges` level with `positions`: each neighbour's id."""
    reserve(edges, positions.size)
    cdef const int64_t *wanted = positions.data
    cdef int64_t *out = edges.data
    cdef int64_t i, start = edges.size, end = positions.size
    for i in range(start, min(end, start + ROW_AHEAD)):
        prefetch_id(rows.indices, wanted[i])
    for i in range(start, end):
        if i + ROW_AHEAD < end:
            prefetch_id(rows.indices, wanted[i + ROW_AHEAD])
        out[i] = neighbor_at(&rows, wanted[i])
    edges.size = end
    return 0
