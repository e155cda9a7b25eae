"""Writes rows of tokens, and their next tokens, from wherever each row lies."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t, int64_t, uint16_t

from ndload._core.base.intrinsics cimport prefetch

import numpy as np

cdef enum:
    FETCHED_AHEAD = 8192  # bytes of the next row, which leaves room in the first-level cache

ctypedef fused token_t:
    int32_t
    int64_t

ctypedef fused stored_t:
    uint16_t
    int32_t
    int64_t

# Rows of these dtypes are read in place. Their sizes tell them apart.
cdef tuple STORED = (np.dtype(np.uint16), np.dtype(np.int32), np.dtype(np.int64))


cdef inline void _ask_for(const Py_buffer *row) noexcept nogil:
    """Shuffled rows are far apart and short, so the processor would not fetch them by itself."""
    cdef Py_ssize_t line
    for line in range(min(row.len, <Py_ssize_t>FETCHED_AHEAD) // 64):
        prefetch(<const char *>row.buf + 64 * line)


cdef inline void _write(const stored_t *row, token_t *data, token_t *label,
                        Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t t
    for t in range(length):
        data[t] = <token_t>row[t]
    for t in range(length):
        label[t] = <token_t>row[t + 1]


def write_rows(list rows not None, token_t[:, ::1] data, token_t[:, ::1] label):
    """Write each of `rows` to `data` without its last token, and to `label` without its first.

    The rows are vectors of integers, which the dtype of `data` is known to hold.
    """
    cdef Py_ssize_t i, count = len(rows), length = data.shape[1]
    if count > min(data.shape[0], label.shape[0]) or length != label.shape[1] or length == 0:
        raise ValueError("the rows do not fit the batch")
    cdef Py_buffer *views = <Py_buffer *>PyMem_Calloc(count + 1, sizeof(Py_buffer))
    if views == NULL:
        raise MemoryError
    try:
        for i in range(count):
            row = rows[i]
            if row.dtype not in STORED or not (row.flags.c_contiguous and row.flags.aligned):
                row = row.astype(np.int64)
            PyObject_GetBuffer(row, &views[i], PyBUF_C_CONTIGUOUS)
            if views[i].len != (length + 1) * views[i].itemsize:
                raise ValueError(f"a row must have {length + 1} tokens, not {row.size}")
        with nogil:
            for i in range(count):
                _ask_for(&views[i + 1])  # The one after the last is empty.
                if views[i].itemsize == 2:
                    _write(<const uint16_t *>views[i].buf, &data[i, 0], &label[i, 0], length)
                elif views[i].itemsize == 4:
                    _write(<const int32_t *>views[i].buf, &data[i, 0], &label[i, 0], length)
                else:
                    _write(<const int64_t *>views[i].buf, &data[i, 0], &label[i, 0], length)
    finally:
        for i in range(count):
            PyBuffer_Release(&views[i])  # It does nothing to one that is still zeros.
        PyMem_Free(views)
