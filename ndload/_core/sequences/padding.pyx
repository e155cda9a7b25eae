"""Pads chosen sequences to one length."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from ndload._core.base.intrinsics cimport prefetch
from ndload._core.base.pages cimport Request, add_to_request, begin_request, send_request
from ndload._core.base.pool cimport Pool
from ndload._core.base.spans cimport address, fill, pattern, prefetch_start, widen

import math

import numpy as np

from ndload._core.arrays.gather import no_such_row

cdef enum:
    BLOCK = 64  # rows whose offsets are read, and whose values are asked for, at a time
    SHORT_RUN = 256  # bytes; up to this, filling the whole batch beats filling many short runs
    HOLD_GIL_BELOW = 1 << 16  # bytes; handing the GIL over would take longer than the copy

cdef object empty = np.empty
cdef object INT64 = np.dtype(np.int64)
cdef object BOOL = np.dtype(bool)


cdef struct Job:
    # What all batches share.
    const char *values
    const int64_t *offsets
    int64_t num_values, num_sequences, skip
    int64_t step_size, source_size  # the bytes of a step in a batch, and in `values`
    bint time_major, widens
    const char *padding
    Py_ssize_t padding_size
    # One batch.
    int64_t rows, real_rows, width
    bint filled  # whether `out` was filled with padding beforehand
    char *out
    char *mask
    int64_t *lengths  # Each entry holds the row's sample number until the row is read.


cdef inline void _scatter(char *out, int64_t stride, const char *source, int64_t count,
                          int64_t size) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        memcpy(out + i * stride, source + i * size, size)


def can_widen(values, dtype):
    """Whether the kernels can turn these values into `dtype` as they copy them."""
    narrow = values.dtype in (np.uint16, np.int32)
    return narrow and dtype == INT64 and values.ndim == 1 and values.flags.aligned


def pad_rows(values, const int64_t[::1] offsets not None, list steps not None, pad_value,
             bint time_major, int64_t skip, str name, Pool pool not None):
    """Return lists of padded rows, of lengths and of masks, one for each `(index, pad, width)`.

    Sequence i is `values[offsets[i]:offsets[i + 1]]`, cut to `width`, less its first `skip` steps.
    The last `pad` rows are empty. `pad_value` is a 0-d array of the batches' dtype: that of
    `values`, unless `can_widen`.
    """
    cdef Job job
    cdef Py_buffer view
    cdef int64_t bad
    dtype, trailing, arrays, all_lengths, masks = pad_value.dtype, values.shape[1:], [], [], []
    job.widens = can_widen(values, dtype)
    if values.dtype.hasobject or skip < 0 or not (job.widens or dtype == values.dtype):
        raise ValueError(f"cannot pad {values.dtype} with {dtype}")
    job.offsets, job.num_sequences, job.num_values = &offsets[0], offsets.shape[0] - 1, len(values)
    job.skip, job.time_major = skip, time_major
    job.source_size = values.itemsize * math.prod(trailing)
    job.step_size = sizeof(int64_t) if job.widens else job.source_size
    cdef bytes repeated = pattern(pad_value)
    job.padding, job.padding_size = repeated, len(repeated)
    PyObject_GetBuffer(values, &view, PyBUF_C_CONTIGUOUS)
    job.values = <const char *>view.buf
    try:
        for index, pad, width in steps:
            lengths = index.astype(INT64)
            job.rows, job.real_rows, job.width = lengths.size, lengths.size - pad, width
            shape = (width, job.rows) if time_major else (job.rows, width)
            out, mask = pool.empty(shape + trailing, dtype), empty(shape, BOOL)
            job.out, job.mask = address(out), address(mask)
            job.lengths = <int64_t *>address(lengths)
            if job.rows * job.width * job.step_size < HOLD_GIL_BELOW:
                bad = run(&job)
            else:
                with nogil:
                    bad = run(&job)
            if bad >= 0 and 0 <= lengths[bad] < job.num_sequences:
                raise ValueError(f"the offsets of {name!r} changed at sequence {lengths[bad]}")
            if bad >= 0:
                raise no_such_row(name, lengths[bad], job.num_sequences)
            arrays.append(out)
            all_lengths.append(lengths)
            masks.append(mask)
    finally:
        PyBuffer_Release(&view)
    return arrays, all_lengths, masks


cdef int64_t run(Job *job) noexcept nogil:
    """Return -1, or the position in the index of a sequence that cannot be read."""
    cdef const char *sources[BLOCK]
    cdef int64_t block, first, stop, i, sample, start, end
    cdef Request request
    for i in range(job.rows):
        prefetch(<char *>job.offsets + 8 * <size_t>job.lengths[i])
    memset(job.mask, 0, job.rows * job.width)
    job.filled = job.step_size * (1 if job.time_major else job.width) <= SHORT_RUN
    if job.filled:
        fill(job.out, job.rows * job.width * job.step_size, job.padding, job.padding_size)
    for block in range((job.rows + BLOCK - 1) // BLOCK):
        first, stop = block * BLOCK, min((block + 1) * BLOCK, job.rows)
        for i in range(first, stop):
            sample = job.lengths[i]
            if not 0 <= sample < job.num_sequences:
                return i
            start, end = job.offsets[sample], job.offsets[sample + 1]
            if not 0 <= start <= end <= job.num_values:
                return i
            if i >= job.real_rows:  # Filler is empty.
                end = start
            end = min(end, start + job.width)
            start = min(start + job.skip, end)
            job.lengths[i] = end - start
            sources[i - first] = job.values + start * job.source_size
            prefetch_start(sources[i - first], (end - start) * job.source_size)
        if begin_request(&request, job.values):
            for i in range(first, stop):
                add_to_request(&request, sources[i - first], job.lengths[i] * job.source_size)
            send_request(&request)
        for i in range(first, stop):
            if job.time_major:
                write_column(job, i, sources[i - first])
            else:
                write_row(job, i, sources[i - first])
    return -1


cdef inline void write_row(const Job *job, int64_t i, const char *source) noexcept nogil:
    cdef int64_t size = job.lengths[i] * job.step_size, whole = job.width * job.step_size
    if job.widens:
        widen(<int64_t *>(job.out + i * whole), 1, source, job.lengths[i], job.source_size)
    else:
        memcpy(job.out + i * whole, source, size)
    if not job.filled:
        fill(job.out + i * whole + size, whole - size, job.padding, job.padding_size)
    memset(job.mask + i * job.width, 1, job.lengths[i])


cdef inline void write_column(const Job *job, int64_t i, const char *source) noexcept nogil:
    cdef int64_t t, size = job.step_size, length = job.lengths[i], rows = job.rows
    cdef char *out = job.out + i * size
    cdef char *mask = job.mask + i
    if job.widens:
        widen(<int64_t *>out, rows, source, length, job.source_size)
    elif size == 8:  # A constant size compiles to a single move.
        _scatter(out, rows * size, source, length, 8)
    elif size == 4:
        _scatter(out, rows * size, source, length, 4)
    else:
        _scatter(out, rows * size, source, length, size)
    for t in range(length):
        mask[t * rows] = 1
    if not job.filled:
        for t in range(length, job.width):
            fill(out + t * rows * size, size, job.padding, job.padding_size)
