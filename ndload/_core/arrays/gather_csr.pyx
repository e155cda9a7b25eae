"""Copies chosen rows out of a sparse matrix in CSR form."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from ndload._core.arrays.csr cimport (
    Csr, Rows, Span, neighbor_at, prefetch_id, request_edges, request_offsets, request_spans,
    row_span,
)
from ndload._core.base.intrinsics cimport prefetch
from ndload._core.base.pool cimport Pool

import numpy as np


def take_rows(Csr matrix not None, const unsigned char[::1] values not None, dtype,
              const int64_t[::1] index not None, Pool pool not None):
    """Return the data, indices and indptr of the rows. `values` is the bytes of the data."""
    cdef Rows rows = matrix.rows
    cdef Py_ssize_t i, count = index.shape[0], itemsize = dtype.itemsize
    cdef int64_t position, at = 0, total = 0
    if values.shape[0] < rows.indices.size * itemsize:
        raise ValueError(f"the matrix has {rows.indices.size} indices but fewer values")

    # The spans are kept, so that the copy fits even if the matrix changes meanwhile.
    cdef int64_t[:, ::1] found = np.empty((count + 1, 2), np.int64)
    cdef Span *spans = <Span *>&found[0, 0]
    if count:
        request_offsets(&rows, &index[0], count)
    for i in range(count):
        prefetch_id(rows.indptr, index[min(i + 16, count - 1)])
        row_span(&rows, index[i], &spans[i])
        total += spans[i].end - spans[i].start

    # SciPy wants both index arrays in one width, and works fastest with the narrow one.
    cdef bint wide = rows.indices.wide or max(total, rows.num_columns) > 0x7FFFFFFF
    data = pool.empty((total,), dtype)
    indices = pool.empty((total,), np.int64 if wide else np.int32)
    indptr = np.zeros(count + 1, indices.dtype)
    cdef unsigned char[::1] data_out = data.view(np.uint8)
    cdef unsigned char[::1] indices_out = indices.view(np.uint8)
    cdef unsigned char[::1] indptr_out = indptr.view(np.uint8)
    if total == 0:
        return data, indices, indptr
    cdef void *columns = &indices_out[0]
    with nogil:
        request_edges(&rows, spans, count)
        request_spans(&values[0], itemsize, spans, count)
        for i in range(count):
            position = spans[min(i + 8, count - 1)].start
            prefetch(&values[0] + position * itemsize)
            prefetch_id(rows.indices, position)
            memcpy(&data_out[0] + at * itemsize, &values[0] + spans[i].start * itemsize,
                   (spans[i].end - spans[i].start) * itemsize)
            for position in range(spans[i].start, spans[i].end):
                _store(columns, wide, at, neighbor_at(&rows, position))
                at += 1
            _store(&indptr_out[0], wide, i + 1, at)
    return data, indices, indptr


cdef inline void _store(void *out, bint wide, int64_t at, int64_t value) noexcept nogil:
    if wide:
        (<int64_t *>out)[at] = value
    else:
        (<int32_t *>out)[at] = <int32_t>value
