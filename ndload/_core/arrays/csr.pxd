# Checked access to a graph's rows. The arrays may be a damaged mapped file, or change while a
# kernel runs, so each value is read once and checked before it is used as an index.
cimport cython
from libc.stdint cimport int64_t, uint64_t

from ndload._core.base.intrinsics cimport (
    prefetch,
    unaligned_double,
    unaligned_float,
    unaligned_int32,
    unaligned_int64,
)
from ndload._core.base.rng cimport unit


# An int32 or int64 array. Testing the width at run time costs less than the cache misses hide,
# and saves compiling each kernel for every mix of widths.
cdef struct Ids:
    const void *data
    int64_t size
    bint wide


# Copy this into a local variable before a hot loop, so that its fields stay in registers.
cdef struct Rows:
    int64_t num_rows
    int64_t num_columns
    Ids indptr
    Ids indices
    # Where few rows have edges, `indptr` has only those that `listed` names, in ascending order:
    # doubly compressed sparse rows (Buluc and Gilbert, 2008). Otherwise `listed.data` is NULL.
    Ids listed
    Ids directory  # Where the rows with each value of `row >> shift` start in `listed`.
    int shift
    bint asks_disk  # Whether `find_rows` requests the rows' pages.
    Ids times  # Ascending within each row. `data` is NULL in a graph without times.
    const void *weights  # float32 or float64; NULL in a graph without weights.
    bint wide_weights
    const char *weights_name
    const double *sums  # The running sums of the weights, which start again at each row.


cdef struct Span:
    int64_t start
    int64_t end


@cython.final
cdef class Csr:
    cdef Rows rows
    cdef list pins


# These check a vector's type, length and layout, and keep its memory in place while `pins` lives.
cdef const void *pin(list pins, array, const char *formats, int64_t size) except? NULL
cdef Ids pin_ids(list pins, array, int64_t size) except *

# These ask the disk for the nodes' entries in `indptr`, and for the rows' edges.
cdef void request_offsets(const Rows *rows, const int64_t *nodes, int64_t count) noexcept nogil
cdef void request_edges(const Rows *rows, const Span *spans, int64_t count) noexcept nogil
cdef void request_spans(const void *values, int64_t item_size, const Span *spans,
                        int64_t count) noexcept nogil

# Each raises an error that names the value.
cdef int bad_node(int64_t node, int64_t num_nodes) except -1 nogil
cdef int bad_row(int64_t row, int64_t start, int64_t end, int64_t num_edges) except -1 nogil
cdef int bad_neighbor(int64_t position, int64_t node, int64_t num_nodes) except -1 nogil
cdef int bad_weight(const char *name, int64_t position, double weight) except -1 nogil


cdef inline int64_t id_at(Ids ids, int64_t i) noexcept nogil:
    """Unchecked. Volatile, so that the compiler cannot read the value again after a check."""
    if ids.wide:
        return (<const volatile unaligned_int64 *>ids.data)[i]
    return (<const volatile unaligned_int32 *>ids.data)[i]


cdef inline void prefetch_id(Ids ids, int64_t i) noexcept nogil:
    """Any `i` is safe: unsigned arithmetic may wrap round."""
    prefetch(<const void *>(<size_t>ids.data + <size_t>i * (8 if ids.wide else 4)))


cdef inline int64_t find_listed(const Rows *rows, int64_t row) noexcept nogil:
    """The place of a row in `rows.listed`, or -1."""
    cdef int64_t middle, low = id_at(rows.directory, row >> rows.shift)
    cdef int64_t high = id_at(rows.directory, (row >> rows.shift) + 1)
    # Most rows are not listed, but whether their bucket is empty would be mispredicted. So one
    # branch asks if the row is outside the bucket's first and last, as it is of an empty bucket's.
    if rows.listed.size == 0 or (
        (row < id_at(rows.listed, min(low, rows.listed.size - 1)))
        | (row > id_at(rows.listed, max(high - 1, 0)))
    ):
        return -1
    while low < high:
        middle = (low + high) >> 1
        if id_at(rows.listed, middle) == row:
            return middle
        if id_at(rows.listed, middle) < row:
            low = middle + 1
        else:
            high = middle
    return -1


cdef inline int row_span(const Rows *rows, int64_t row, Span *span) except -1 nogil:
    """Find the positions of a row's edges. All of them are inside the per-edge arrays."""
    if <uint64_t>row >= <uint64_t>rows.num_rows:
        bad_node(row, rows.num_rows)
        return -1
    if rows.listed.data:
        row = find_listed(rows, row)
        if row < 0:
            span[0] = Span(0, 0)
            return 0
    span.start = id_at(rows.indptr, row)
    span.end = id_at(rows.indptr, row + 1)
    if <uint64_t>span.start > <uint64_t>span.end or (
        <uint64_t>span.end > <uint64_t>rows.indices.size
    ):
        bad_row(row, span.start, span.end, rows.indices.size)
        return -1
    return 0


cdef inline int find_rows(const Rows *rows, const int64_t *nodes, int64_t count,
                          Span *spans) except -1 nogil:
    """Tight loops, since address translations overlap only if the prefetches are close together."""
    cdef Rows own = rows[0]
    cdef int64_t i
    if own.listed.data:
        for i in range(count):
            prefetch_id(own.directory, nodes[i] >> own.shift)
        for i in range(count):
            if <uint64_t>nodes[i] < <uint64_t>own.num_rows:
                prefetch_id(own.listed, id_at(own.directory, nodes[i] >> own.shift))
        for i in range(count):
            row_span(&own, nodes[i], &spans[i])
    else:
        if own.asks_disk:
            request_offsets(rows, nodes, count)
        for i in range(count):
            prefetch_id(own.indptr, nodes[i])
        for i in range(count):
            row_span(&own, nodes[i], &spans[i])
    if own.asks_disk:
        request_edges(rows, spans, count)
    return 0


cdef inline void prefetch_row(const Rows *rows, Span row) noexcept nogil:
    cdef int64_t position = row.start, end = min(row.end, row.start + 256)
    while position < end:
        prefetch_id(rows.indices, position)
        position += 8 if rows.indices.wide else 16
    prefetch_id(rows.indices, end - 1)


cdef inline int64_t neighbor_at(const Rows *rows, int64_t position) except -1 nogil:
    """The node at a position inside a span. It is below `num_columns`."""
    cdef int64_t node = id_at(rows.indices, position)
    if <uint64_t>node >= <uint64_t>rows.num_columns:
        bad_neighbor(position, node, rows.num_columns)
        return -1
    return node


cdef inline double weight_at(const Rows *rows, int64_t position) except -1 nogil:
    """The finite, non-negative weight at a position inside a span."""
    cdef double weight
    if rows.wide_weights:
        weight = (<const volatile unaligned_double *>rows.weights)[position]
    else:
        weight = (<const volatile unaligned_float *>rows.weights)[position]
    if not 0 <= weight <= 1.7976931348623157e308:
        bad_weight(rows.weights_name, position, weight)
        return -1
    return weight


cdef inline int sum_row(const Rows *rows, Span span, double *sums) except -1 nogil:
    """Write the running sums of a row's weights, scaled down if they would overflow."""
    cdef int64_t i
    cdef double total, scale = 1
    for _ in range(2):
        total = 0
        for i in range(span.start, span.end):
            total += scale * weight_at(rows, i)
            sums[i] = total
        if total < 1e300:
            break
        scale = 1e-30
    return 0


cdef inline void prefetch_sums(const Rows *rows, Span span) noexcept nogil:
    """Fetch a short row's sums, or those that a search of a long row starts with."""
    cdef int64_t position = span.end - 1, step = max(8, (span.end - span.start) >> 4)
    while position >= span.start:
        prefetch(rows.sums + position)
        position -= step
    prefetch(rows.sums + span.start)


cdef inline void draw_weighted(const Rows *rows, Span span, uint64_t *rng, int64_t *out,
                               int64_t count) noexcept nogil:
    """Draw `count` positions by weight, with replacement. `count` is at most 32.

    `span` is a whole row or its beginning, and `rows.sums[span.end - 1]` is above 0.
    The binary searches run in step and without branches, so that their loads overlap.
    """
    cdef double[32] targets
    cdef const double *sums = rows.sums
    cdef int64_t i, half, length = span.end - span.start
    for i in range(count):
        targets[i] = unit(rng) * sums[span.end - 1]
        out[i] = span.start
    while length > 1:  # The first sum above the target is among the `length` from out[i].
        half = length >> 1
        for i in range(count):
            out[i] += half & -<int64_t>(sums[out[i] + half - 1] <= targets[i])
        length -= half
