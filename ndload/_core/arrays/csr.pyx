"""A graph's arrays, pinned for the kernels."""

cimport cython
from cpython.buffer cimport PyBuffer_IsContiguous
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from libc.string cimport strchr

from ndload._core.base.pages cimport Request, add_to_request, begin_request, send_request

import numpy as np

cdef enum:
    BUCKETS_PER_ROW = 4  # At most, in a directory. Few then hold several rows to search.
    # Few of a hub's edges are read. Hubs are also few and much used, so they soon are cached.
    LONGEST_REQUEST = 1 << 14  # edges of one row


@cython.final
cdef class Csr:
    """Contiguous arrays in CSR order. Only their types and lengths are checked here.

    If `listed` is given, `indptr` has just those of `num_rows` rows, and the others are empty.
    """

    def __cinit__(self, indptr, indices, int64_t num_columns, weights=None, sums=None, times=None,
                  listed=None, int64_t num_rows=0, bint asks_disk=True):
        if len(indptr) == 0:
            raise ValueError("indptr is empty; it needs num_nodes + 1 entries")
        if num_columns < 0:
            raise ValueError(f"num_columns is {num_columns}, below 0")
        self.pins = []
        self.rows.asks_disk = asks_disk
        self.rows.num_rows = len(indptr) - 1
        self.rows.num_columns = num_columns
        self.rows.indptr = pin_ids(self.pins, indptr, len(indptr))
        self.rows.indices = pin_ids(self.pins, indices, len(indices))
        if listed is not None:
            self.rows.num_rows = num_rows
            self.rows.listed = pin_ids(self.pins, listed, len(indptr) - 1)
            self.rows.shift = (num_rows // (BUCKETS_PER_ROW * len(indptr))).bit_length()
            firsts = np.arange((num_rows >> self.rows.shift) + 2) << self.rows.shift
            directory = np.searchsorted(listed, firsts).astype(np.asarray(indptr).dtype)
            self.rows.directory = pin_ids(self.pins, directory, len(directory))
        if times is not None:
            self.rows.times = pin_ids(self.pins, times, len(indices))
        if weights is not None:
            self.rows.weights = pin(self.pins, weights, "fd", len(indices))
            self.rows.wide_weights, self.rows.weights_name = weights.itemsize == 8, "weights"
            self.rows.sums = <const double *>pin(self.pins, sums, "d", len(indices))


cdef const void *pin(list pins, array, const char *formats, int64_t size) except? NULL:
    view = PyMemoryView_FromObject(array)
    cdef Py_buffer *buffer = PyMemoryView_GET_BUFFER(view)
    cdef const char *kind = buffer.format + (buffer.format[0] == b"=")  # Unaligned arrays have it.
    if not (
        strchr(formats, kind[0]) and buffer.ndim == 1 and buffer.shape[0] == size
        and PyBuffer_IsContiguous(buffer, b"C")
    ):
        raise ValueError(
            f"a graph array is {array.dtype} of shape {array.shape}; it must be contiguous, "
            f"of shape ({size},) and of {'integers' if b'i' in formats else 'floats'}"
        )
    pins.append(view)
    return buffer.buf


cdef Ids pin_ids(list pins, array, int64_t size) except *:
    cdef const void *data = pin(pins, array, "ilq", size)
    return Ids(data, size, PyMemoryView_GET_BUFFER(pins[len(pins) - 1]).itemsize == 8)


cdef void request_offsets(const Rows *rows, const int64_t *nodes, int64_t count) noexcept nogil:
    cdef Request request
    cdef int64_t i
    cdef size_t first = <size_t>rows.indptr.data, size = 8 if rows.indptr.wide else 4
    if begin_request(&request, rows.indptr.data):
        for i in range(count):  # The nodes are not checked yet, and unsigned numbers may wrap.
            add_to_request(&request, <const void *>(first + <size_t>nodes[i] * size), 2 * size)
        send_request(&request)


cdef void request_edges(const Rows *rows, const Span *spans, int64_t count) noexcept nogil:
    request_spans(rows.indices.data, 8 if rows.indices.wide else 4, spans, count)
    request_spans(rows.times.data, 8 if rows.times.wide else 4, spans, count)
    request_spans(rows.weights, 8 if rows.wide_weights else 4, spans, count)
    request_spans(rows.sums, sizeof(double), spans, count)


cdef void request_spans(const void *values, int64_t item_size, const Span *spans,
                        int64_t count) noexcept nogil:
    cdef Request request
    cdef int64_t i, length
    if begin_request(&request, values):
        for i in range(count):
            length = min(spans[i].end - spans[i].start, <int64_t>LONGEST_REQUEST)
            add_to_request(
                &request, <const char *>values + spans[i].start * item_size, length * item_size
            )
        send_request(&request)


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


cdef int bad_weight(const char *name, int64_t position, double weight) except -1 nogil:
    with gil:
        raise ValueError(
            f"{name.decode()}[{position}] is {weight}; weights must be finite and at least 0"
        )
