"""Pads chosen sequences to one length."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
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


@cython.final
cdef class Padder:
    """Batches of the sequences `values[offsets[i]:offsets[i + 1]]`, less their first `skip` steps.

    `pad_value` is a 0-d array of the batches' dtype: that of `values`, unless `can_widen`.
    """

    cdef Py_buffer values
    cdef const int64_t[::1] offsets
    cdef int64_t num_values, skip
    cdef int64_t step_size, source_size  # the bytes of a step in a batch, and in `values`
    cdef bint time_major, widens
    cdef bytes padding
    cdef const char *repeated
    cdef Py_ssize_t repeated_size
    cdef tuple trailing
    cdef object dtype
    cdef str name
    cdef Pool pool

    def __cinit__(self, values, const int64_t[::1] offsets not None, pad_value, bint time_major,
                  int64_t skip, str name, Pool pool not None):
        self.widens = can_widen(values, pad_value.dtype)
        fits = self.widens or pad_value.dtype == values.dtype
        if values.dtype.hasobject or skip < 0 or not fits:
            raise ValueError(f"cannot pad {values.dtype} with {pad_value.dtype}")
        PyObject_GetBuffer(values, &self.values, PyBUF_C_CONTIGUOUS)
        self.offsets, self.time_major, self.skip = offsets, time_major, skip
        self.name, self.pool, self.dtype = name, pool, pad_value.dtype
        self.num_values, self.trailing = len(values), values.shape[1:]
        self.source_size = values.itemsize * math.prod(self.trailing)
        self.step_size = sizeof(int64_t) if self.widens else self.source_size
        self.padding = pattern(pad_value)
        self.repeated, self.repeated_size = self.padding, len(self.padding)

    def __dealloc__(self):
        PyBuffer_Release(&self.values)

    def take(self, list steps not None):
        """Return lists of padded rows, of lengths and of masks, by `(index, pad, width)`.

        The last `pad` rows are empty, and a sequence longer than `width` is cut.
        """
        cdef int64_t i, bad = -1, size = 0, count = len(steps)
        results = [], [], []
        cdef Job *jobs = <Job *>PyMem_Malloc(count * sizeof(Job))
        if jobs == NULL:
            raise MemoryError
        try:
            for i in range(count):
                self.prepare(&jobs[i], steps[i], results)
                size += jobs[i].rows * jobs[i].width * self.step_size
            if size < HOLD_GIL_BELOW:
                i = self.run_all(jobs, count, &bad)
            else:
                with nogil:
                    i = self.run_all(jobs, count, &bad)
            if i == count:
                return results
            sample = jobs[i].lengths[bad]
        finally:
            PyMem_Free(jobs)
        if 0 <= sample < self.offsets.shape[0] - 1:
            raise ValueError(f"the offsets of {self.name!r} changed at sequence {sample}")
        raise no_such_row(self.name, sample, self.offsets.shape[0] - 1)

    cdef prepare(self, Job *job, tuple step, tuple results):
        cdef Py_buffer rows
        index, pad, width = step
        if index.dtype is not INT64 and index.dtype != INT64:
            raise TypeError(f"index must be int64, not {index.dtype}")
        PyObject_GetBuffer(index, &rows, PyBUF_C_CONTIGUOUS)
        try:
            job.rows, job.width = rows.len // 8, width
            lengths = empty(job.rows, INT64)
            job.lengths = <int64_t *>address(lengths)
            memcpy(job.lengths, rows.buf, rows.len)
        finally:
            PyBuffer_Release(&rows)
        job.real_rows = job.rows - <int64_t>pad
        shape = (width, job.rows) if self.time_major else (job.rows, width)
        out = self.pool.empty(shape + self.trailing, self.dtype)
        mask = empty(shape, BOOL)
        job.out, job.mask = address(out), address(mask)
        (<list>results[0]).append(out)
        (<list>results[1]).append(lengths)
        (<list>results[2]).append(mask)

    cdef int64_t run_all(self, Job *jobs, int64_t count, int64_t *bad) noexcept nogil:
        """Return how many jobs succeed, and put the row at which the next one fails in `bad`."""
        cdef int64_t i
        for i in range(count):
            bad[0] = self.run(&jobs[i])
            if bad[0] >= 0:
                return i
        return count

    cdef int64_t run(self, Job *job) noexcept nogil:
        """Return -1, or the position in the index of a sequence that cannot be read."""
        cdef const char *sources[BLOCK]
        cdef int64_t block, first, i, sample, start, end
        cdef Request request
        for i in range(job.rows):
            prefetch(<char *>&self.offsets[0] + 8 * <size_t>job.lengths[i])
        memset(job.mask, 0, job.rows * job.width)
        job.filled = self.step_size * (1 if self.time_major else job.width) <= SHORT_RUN
        if job.filled:
            fill(job.out, job.rows * job.width * self.step_size, self.repeated, self.repeated_size)
        for block in range((job.rows + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            for i in range(first, min(first + BLOCK, job.rows)):
                sample = job.lengths[i]
                if not 0 <= sample < self.offsets.shape[0] - 1:
                    return i
                start, end = self.offsets[sample], self.offsets[sample + 1]
                if not 0 <= start <= end <= self.num_values:
                    return i
                if i >= job.real_rows:  # Filler is empty.
                    end = start
                end = min(end, start + job.width)
                start = min(start + self.skip, end)
                job.lengths[i] = end - start
                sources[i - first] = <const char *>self.values.buf + start * self.source_size
                prefetch_start(sources[i - first], (end - start) * self.source_size)
            if begin_request(&request, self.values.buf):
                for i in range(first, min(first + BLOCK, job.rows)):
                    add_to_request(&request, sources[i - first], job.lengths[i] * self.source_size)
                send_request(&request)
            for i in range(first, min(first + BLOCK, job.rows)):
                if self.time_major:
                    self.write_column(job, i, sources[i - first])
                else:
                    self.write_row(job, i, sources[i - first])
        return -1

    cdef inline void write_row(self, const Job *job, int64_t i, const char *source) noexcept nogil:
        cdef int64_t size = job.lengths[i] * self.step_size, whole = job.width * self.step_size
        if self.widens:
            widen(<int64_t *>(job.out + i * whole), 1, source, job.lengths[i], self.source_size)
        else:
            memcpy(job.out + i * whole, source, size)
        if not job.filled:
            fill(job.out + i * whole + size, whole - size, self.repeated, self.repeated_size)
        memset(job.mask + i * job.width, 1, job.lengths[i])

    cdef inline void write_column(self, const Job *job, int64_t i,
                                  const char *source) noexcept nogil:
        cdef int64_t t, size = self.step_size, length = job.lengths[i], rows = job.rows
        cdef char *out = job.out + i * size
        cdef char *mask = job.mask + i
        if self.widens:
            widen(<int64_t *>out, rows, source, length, self.source_size)
        elif size == 8:  # A constant size compiles to a single move.
            _scatter(out, rows * size, source, length, 8)
        elif size == 4:
            _scatter(out, rows * size, source, length, 4)
        elif size == 2:
            _scatter(out, rows * size, source, length, 2)
        else:
            _scatter(out, rows * size, source, length, size)
        for t in range(length):
            mask[t * rows] = 1
        if not job.filled:
            for t in range(length, job.width):
                fill(out + t * rows * size, size, self.repeated, self.repeated_size)
