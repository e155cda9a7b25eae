"""A graph's arrays, pinned for the kernels, and look-ups in them."""

cimport cython
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport int32_t

from .scan cimport find_in_row, prefetch_row

import numpy as np

cdef enum:
    AHEAD = 32


@cython.final
cdef class Csr:
    """Contiguous arrays in CSR order. Only their types and lengths are checked here."""

    def __cinit__(self, indptr, indices, int64_t num_columns, weights=None, sums=None, times=None):
        if len(indptr) == 0:
            raise ValueError("indptr is empty; it needs num_nodes + 1 entries")
        if num_columns < 0:
            raise ValueError(f"num_columns is {num_columns}, below 0")
        self.buffers = []
        self.rows.num_rows = len(indptr) - 1
        self.rows.num_columns = num_columns
        self.rows.indptr = self.hold_ids(indptr, self.rows.num_rows + 1)
        self.rows.indices = self.hold_ids(indices, len(indices))
        if times is not None:
            self.rows.times = self.hold_ids(times, self.rows.indices.size)
        if weights is not None:
            self.rows.weights = self.hold(weights, "fd", self.rows.indices.size)
            self.rows.wide_weights = weights.itemsize == 8
            self.rows.sums = <const double *>self.hold(sums, "d", self.rows.indices.size)

    cdef const void *hold(self, array, str formats, int64_t size) except? NULL:
        view = memoryview(array)
        if view.format.lstrip("=") not in formats or view.shape != (size,) or not view.contiguous:
            raise ValueError(
                f"a graph array is {array.dtype} of shape {view.shape}; it must be contiguous, "
                f"of shape ({size},) and of {'integers' if 'i' in formats else 'floats'}"
            )
        self.buffers.append(view)
        return PyMemoryView_GET_BUFFER(view).buf

    cdef Ids hold_ids(self, array, int64_t size) except *:
        return Ids(self.hold(array, "ilq", size), size, array.itemsize == 8)

    def find_edges(self, const int64_t[::1] src not None, const int64_t[::1] dst not None):
        """Return, for each i, the first position at which row `dst[i]` lists `src[i]`, or -1."""
        cdef int64_t i, count = min(src.shape[0], dst.shape[0])
        cdef Rows rows = self.rows
        cdef Span span
        result = np.full(count, -1, np.int64)
        cdef int64_t[::1] found = result
        with nogil:
            for i in range(count):
                if i + 8 < count:
                    prefetch_id(rows.indptr, dst[i + 8])
                    row_span(&rows, dst[i + 4], &span)
                    prefetch_row(&rows, span)
                row_span(&rows, dst[i], &span)
                if rows.indices.wide or src[i] == <int32_t>src[i]:
                    found[i] = find_in_row(rows.indices, span, src[i])
        return result


def take_ids(values, const int64_t[::1] positions not None, int64_t[::1] out not None):
    """Set `out` to `values[positions]`, for int32 or int64 `values`."""
    cdef Csr holder = Csr(np.zeros(1, np.int32), values, 0)
    cdef Ids ids = holder.rows.indices
    cdef int64_t i, position, count = min(positions.shape[0], out.shape[0])
    with nogil:
        for i in range(count):
            if i + 2 * AHEAD < count:
                prefetch_id(ids, positions[i + 2 * AHEAD])
            position = positions[i]
            if <uint64_t>position >= <uint64_t>ids.size:
                with gil:
                    raise IndexError(f"edge position {position} is outside [0, {ids.size})")
            out[i] = id_at(ids, position)


cdef int bad_node(int64_t node, int64_t num_nodes) except -1 nogil:
    with gil:
        raise IndexError(f"node {node} is not in the graph, whose ids are in [0, {num_nodes})")


cdef int bad_row(int64_t row, int64_t start, int64_t end, int64_t num_edges) except -1 nogil:
    with gil:
        raise ValueError(
            f"indptr[{row}] and indptr[{row + 1}] are {start} and {end}, but must ascend within "
            f"[0, {num_edges}]. The graph is damaged, or its arrays were changed."
        )


cdef int bad_neighbor(int64_t position, int64_t node, int64_t num_nodes) except -1 nogil:
    with gil:
        raise ValueError(
            f"indices[{position}] is {node}, outside [0, {num_nodes}). "
            "The graph is damaged, or its arrays were changed."
        )


cdef int bad_weight(int64_t position, double weight) except -1 nogil:
    with gil:
        raise ValueError(f"weights[{position}] is {weight}; weights must be finite and at least 0")
