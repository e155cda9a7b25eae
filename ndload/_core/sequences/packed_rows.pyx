"""Writes packed rows: their tokens, labels, positions and segments."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from ndload._core.base.pool cimport Pool
from ndload._core.base.spans cimport address, fill, pattern, prefetch_start

import numpy as np

from ndload._core.arrays.gather import no_such_row

cdef enum:
    AHEAD = 8  # pieces asked for before they are copied

cdef object INT32 = np.dtype(np.int32)
cdef object INT64 = np.dtype(np.int64)


cdef struct Out:
    char *data
    char *label
    int64_t *positions
    int32_t *segments
    int32_t *bounds
    int64_t num_bounds, longest


@cython.final
cdef class PackedRows:
    """Row r holds pieces `row_starts[r]` to `row_starts[r + 1]`, of `lengths` values from `begins`.

    `pad_value` and `ignore_label` are 0-d arrays of the dtype of `values`. The other arrays are
    checked once, so they must not change.
    """

    cdef Py_buffer values
    cdef const int64_t[::1] row_starts, begins, lengths
    cdef int64_t width, step_size
    cdef bytes padding, ignored
    cdef object dtype
    cdef Pool pool

    def __cinit__(self, values, row_starts, begins, lengths, int64_t width, pad_value,
                  ignore_label, Pool pool not None):
        if values.dtype.hasobject or not pad_value.dtype == ignore_label.dtype == values.dtype:
            raise ValueError(f"cannot pad {values.dtype} with {pad_value.dtype}")
        self.row_starts, self.begins, self.lengths = row_starts, begins, lengths
        self.width, self.pool, self.dtype = width, pool, values.dtype
        if not self.is_sound(values.size):
            raise ValueError("the offsets of the sequences have changed since they were checked")
        PyObject_GetBuffer(values, &self.values, PyBUF_C_CONTIGUOUS)
        self.step_size = values.itemsize
        self.padding, self.ignored = pattern(pad_value), pattern(ignore_label)

    def __dealloc__(self):
        PyBuffer_Release(&self.values)

    cdef bint is_sound(self, int64_t num_values) noexcept:
        cdef int64_t row, piece, room
        cdef int64_t pieces = min(self.begins.shape[0], self.lengths.shape[0])
        for row in range(self.row_starts.shape[0] - 1):
            if not 0 <= self.row_starts[row] <= self.row_starts[row + 1] <= pieces:
                return False
            room = self.width
            for piece in range(self.row_starts[row], self.row_starts[row + 1]):
                if not (0 < self.lengths[piece] <= room
                        and 0 <= self.begins[piece] <= num_values - self.lengths[piece]):
                    return False
                room -= self.lengths[piece]
        return True

    def take(self, index, int64_t pad):
        """Return data, labels, position ids, segment ids, cu_seqlens and the longest segment.

        The last `pad` rows are all padding.
        """
        cdef const int64_t[::1] rows = np.array(index, INT64)  # Nothing else can write to a copy.
        cdef int64_t i, first, last, count = rows.shape[0], segments = count
        if count * self.width >= 2**31:
            raise ValueError(f"{count} rows of {self.width} tokens do not fit int32 cu_seqlens")
        for i in range(count):
            if not 0 <= rows[i] < self.row_starts.shape[0] - 1:
                raise no_such_row("data", rows[i], self.row_starts.shape[0] - 1)
            segments += self.row_starts[rows[i] + 1] - self.row_starts[rows[i]]
        shape = (count, self.width)
        data, label = self.pool.empty(shape, self.dtype), self.pool.empty(shape, self.dtype)
        positions, ids = self.pool.empty(shape, INT64), self.pool.empty(shape, INT32)
        bounds = np.zeros(segments + 1, INT32)
        cdef Out out = Out(address(data), address(label), <int64_t *>address(positions),
                           <int32_t *>address(ids), <int32_t *>address(bounds), 1, 0)
        cdef const char *padding = self.padding
        cdef const char *ignored = self.ignored
        cdef Py_ssize_t size = len(self.padding)
        with nogil:
            for i in range(count):
                first = self.row_starts[rows[i]]
                last = self.row_starts[rows[i] + 1] if i < count - pad else first
                self.write_row(&out, i * self.width, first, last, padding, ignored, size)
        return data, label, positions, ids, bounds[:out.num_bounds], out.longest

    cdef inline void ask_for(self, int64_t piece) noexcept nogil:
        prefetch_start(<const char *>self.values.buf + self.begins[piece] * self.step_size,
                       self.lengths[piece] * self.step_size)

    cdef void write_row(self, Out *out, int64_t at, int64_t first, int64_t last,
                        const char *padding, const char *ignored,
                        Py_ssize_t pattern_size) noexcept nogil:
        cdef int64_t piece, t, length, size = self.step_size, end = at + self.width
        cdef const char *source
        cdef int64_t *positions = out.positions
        cdef int32_t *segments = out.segments
        for piece in range(first, min(first + AHEAD, last)):
            self.ask_for(piece)
        for piece in range(first, last):
            if piece + AHEAD < last:
                self.ask_for(piece + AHEAD)
            source = <const char *>self.values.buf + self.begins[piece] * size
            length = self.lengths[piece]
            memcpy(out.data + at * size, source, length * size)
            memcpy(out.label + at * size, source + size, (length - 1) * size)
            fill(out.label + (at + length - 1) * size, size, ignored, pattern_size)
            for t in range(length):
                positions[at + t] = t
                segments[at + t] = <int32_t>(piece - first + 1)
            at += length
            _close_segment(out, at)
        if at < end:
            fill(out.data + at * size, (end - at) * size, padding, pattern_size)
            fill(out.label + at * size, (end - at) * size, ignored, pattern_size)
            memset(positions + at, 0, (end - at) * sizeof(int64_t))
            memset(segments + at, 0, (end - at) * sizeof(int32_t))
            _close_segment(out, end)


cdef inline void _close_segment(Out *out, int64_t end) noexcept nogil:
    out.longest = max(out.longest, end - out.bounds[out.num_bounds - 1])
    out.bounds[out.num_bounds] = <int32_t>end
    out.num_bounds += 1
