"""Pads chosen sequences to one length."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from .intrinsics cimport prefetch
from .pool cimport Pool
from .spans cimport address, fill, pattern, prefetch_start

import numpy as np

from .gather import no_such_row

cdef enum:
    BLOCK = 64  # rows whose offsets are read, and whose values are asked for, at a time
    SHORT_RUN = 256  # bytes; up to this, filling the whole batch beats filling many short runs
    HOLD_GIL_BELOW = 1 << 16  # bytes; handing the GIL over would take longer than the copy

cdef object empty = np.empty
cdef object INT64 = np.dtype(np.int64)
cdef object BOOL = np.dtype(bool)


cdef struct Job:
    const int64_t *index
    int64_t rows, real_rows, width
    bint filled  # whether `out` was filled with padding beforehand
    char *out
    char *mask
    int64_t *lengths


cdef inline void _scatter(char *out, int64_t stride, const char *source, int64_t count,
                          int64_t size) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        memcpy(out + i * stride, source + i * size, size)


@cython.final
cdef class Padder:
    """Batches of the sequences `values[offsets[i]:offsets[i + 1]]`, less their first `skip` steps.

    `pad_value` is a 0-d array of the dtype of `values`, which must hold no Python objects.
    """

    cdef Py_buffer values
    cdef const int64_t[::1] offsets
    cdef int64_t num_values, step_size, skip
    cdef bint time_major
    cdef bytes padding
    cdef const char *repeated
    cdef Py_ssize_t repeated_size
    cdef tuple trailing
    cdef object dtype
    cdef str name
    cdef Pool pool

    def __cinit__(self, values, const int64_t[::1] offsets not None, pad_value, bint time_major,
                  int64_t skip, str name, Pool pool not None):
        if values.dtype.hasobject or pad_value.dtype != values.dtype or skip < 0:
            raise ValueError(f"cannot pad {values.dtype} with {pad_value.dtype}")
        PyObject_GetBuffer(values, &self.values, PyBUF_C_CONTIGUOUS)
        self.offsets, self.time_major, self.skip = offsets, time_major, skip
        self.name, self.pool, self.dtype = name, pool, values.dtype
        self.num_values, self.trailing = len(values), values.shape[1:]
        self.step_size = values.itemsize * np.prod(self.trailing, dtype=np.int64)
        self.padding = pattern(pad_value)
        self.repeated, self.repeated_size = self.padding, len(self.padding)

    def __dealloc__(self):
        PyBuffer_Release(&self.values)

    def take(self, index, int64_t width, int64_t pad):
        """Return the padded rows, their lengths and their mask. The last `pad` rows are empty.

        `index` is a contiguous int64 array. A sequence longer than `width` is cut.
        """
        cdef Py_buffer rows
        cdef Job job
        cdef int64_t bad
        if index.dtype is not INT64 and index.dtype != INT64:
            raise TypeError(f"index must be int64, not {index.dtype}")
        PyObject_GetBuffer(index, &rows, PyBUF_C_CONTIGUOUS)
        try:
            job.index, job.rows, job.width = <int64_t *>rows.buf, rows.len // 8, width
            job.real_rows = job.rows - pad
            small = job.rows * width * self.step_size < HOLD_GIL_BELOW
            shape = (width, job.rows) if self.time_major else (job.rows, width)
            if small:  # The pool has nothing to add here, but its own time.
                out = empty(shape + self.trailing, self.dtype)
            else:
                out = self.pool.empty(shape + self.trailing, self.dtype)
            mask, lengths = empty(shape, BOOL), empty(job.rows, INT64)
            job.out, job.mask = address(out), address(mask)
            job.lengths = <int64_t *>address(lengths)
            if small:
                bad = self.run(&job)
            else:
                with nogil:
                    bad = self.run(&job)
        finally:
            PyBuffer_Release(&rows)
        if bad < 0:
            return out, lengths, mask
        if 0 <= index.flat[bad] < self.offsets.shape[0] - 1:
            raise ValueError(f"the offsets of {self.name!r} changed at sequence {index.flat[bad]}")
        raise no_such_row(self.name, index.flat[bad], self.offsets.shape[0] - 1)

    cdef int64_t run(self, Job *job) noexcept nogil:
        """Return -1, or the position in the index of a sequence that cannot be read."""
        cdef const char *sources[BLOCK]
        cdef int64_t block, first, i, sample, start, end
        for i in range(job.rows):
            prefetch(<char *>&self.offsets[0] + 8 * <size_t>job.index[i])
        memset(job.mask, 0, job.rows * job.width)
        job.filled = self.step_size * (1 if self.time_major else job.width) <= SHORT_RUN
        if job.filled:
            fill(job.out, job.rows * job.width * self.step_size, self.repeated, self.repeated_size)
        for block in range((job.rows + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            for i in range(first, min(first + BLOCK, job.rows)):
                sample = job.index[i]  # Read once: another thread may write to the arrays.
                if not 0 <= sample < self.offsets.shape[0] - 1:
                    return i
                start, end = self.offsets[sample], self.offsets[sample + 1]
                if not 0 <= start <= end <= self.num_values:
                    return i
                end = start + (min(end - start, job.width) if i < job.real_rows else 0)
                start = min(start + self.skip, end)
                job.lengths[i] = end - start
                sources[i - first] = <const char *>self.values.buf + start * self.step_size
                prefetch_start(sources[i - first], (end - start) * self.step_size)
            for i in range(first, min(first + BLOCK, job.rows)):
                if self.time_major:
                    self.write_column(job, i, sources[i - first])
                else:
                    self.write_row(job, i, sources[i - first])
        return -1

    cdef inline void write_row(self, const Job *job, int64_t i, const char *source) noexcept nogil:
        cdef int64_t size = job.lengths[i] * self.step_size, whole = job.width * self.step_size
        memcpy(job.out + i * whole, source, size)
        if not job.filled:
            fill(job.out + i * whole + size, whole - size, self.repeated, self.repeated_size)
        memset(job.mask + i * job.width, 1, job.lengths[i])

    cdef inline void write_column(self, const Job *job, int64_t i,
                                  const char *source) noexcept nogil:
        cdef int64_t t, size = self.step_size, length = job.lengths[i], rows = job.rows
        cdef char *out = job.out + i * size
        cdef char *mask = job.mask + i
        # A constant size compiles to a single move.
        if size == 8:
            _scatter(out, rows * size, source, length, 8)
        elif size == 4:
            _scatter(out, rows * size, source, length, 4)
        elif size == 2:
            _scatter(out, rows * size, source, length, 2)
        else:
            _scatter(out, rows * size, source, length, size)
        for t in range(length):
            mask[t * rows] = 1
        for t in range(job.width if job.filled else length, job.width):
            fill(out + t * rows * size, size, self.repeated, self.repeated_size)
