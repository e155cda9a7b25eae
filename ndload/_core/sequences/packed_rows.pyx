"""Writes a batch of packed rows: their tokens, labels, positions and segments."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memchr, memcpy, memset

from ndload._core.base.pages cimport Request, add_to_request, begin_request, send_request
from ndload._core.base.pool cimport Pool
from ndload._core.base.spans cimport address, fill, pattern, prefetch_start, widen

import numpy as np

from ndload._core.sequences.padding import can_widen

cdef enum:
    AHEAD = 8  # pieces asked for before they are copied

cdef object INT32 = np.dtype(np.int32)
cdef object INT64 = np.dtype(np.int64)


@cython.final
cdef class PackedRows:
    """Rows of `width` tokens. Row r holds the next `counts[r]` pieces, which have `lengths`."""

    cdef const int64_t[::1] counts, lengths
    cdef int64_t width
    cdef tuple shape
    cdef Pool pool

    def __cinit__(self, counts, lengths, int64_t width, Pool pool not None):
        # They are checked once, and nothing else can write to a copy.
        self.counts, self.lengths = np.array(counts, INT64), np.array(lengths, INT64)
        self.width, self.shape, self.pool = width, (len(counts), width), pool
        if len(counts) * width >= 2**31:
            raise ValueError(f"{len(counts)} rows of {width} tokens do not fit int32 cu_seqlens")
        if not self.pieces_fit():
            raise ValueError("the pieces do not fit their rows")

    cdef bint pieces_fit(self) noexcept:
        cdef int64_t row, room, piece = 0
        for row in range(self.counts.shape[0]):
            if not 0 <= self.counts[row] <= self.lengths.shape[0] - piece:
                return False
            room = self.width
            for _ in range(self.counts[row]):
                if not 0 < self.lengths[piece] <= room:
                    return False
                room -= self.lengths[piece]
                piece += 1
        return piece == self.lengths.shape[0]

    cdef checked(self, begins, int64_t num_values):
        """Return a copy of `begins`, or raise if a piece would not lie within the values."""
        copy = np.array(begins, INT64)
        cdef const int64_t[::1] starts = copy
        cdef int64_t piece
        if starts.shape[0] != self.lengths.shape[0]:
            raise ValueError("each piece needs one begin")
        for piece in range(starts.shape[0]):
            if not 0 <= starts[piece] <= num_values - self.lengths[piece]:
                raise ValueError("the sequences' offsets have changed since they were checked")
        return copy

    cdef void request(self, const void *values, const int64_t[::1] starts,
                      int64_t size) noexcept nogil:
        """Ask the disk for the pieces, whose values have `size` bytes."""
        cdef Request request
        cdef int64_t i
        if begin_request(&request, values):
            for i in range(starts.shape[0]):
                add_to_request(&request, <char *>values + starts[i] * size, self.lengths[i] * size)
            send_request(&request)

    def segments(self, const int64_t[:] sequences not None):
        """Return position ids, segment ids, cu_seqlens, and the sequence of each of its segments.

        `sequences` has that of each piece. A row's padding is a segment of sequence -1.
        """
        if sequences.shape[0] != self.lengths.shape[0]:
            raise ValueError("each piece needs one sequence")
        position_ids = self.pool.empty(self.shape, INT64)
        segment_ids = self.pool.empty(self.shape, INT32)
        most = self.lengths.shape[0] + self.counts.shape[0]
        cu_seqlens, sequence_index = np.zeros(most + 1, INT32), np.empty(most, INT64)
        cdef int64_t *positions = <int64_t *>address(position_ids)
        cdef int32_t *ids = <int32_t *>address(segment_ids)
        cdef int32_t *bounds = <int32_t *>address(cu_seqlens)
        cdef int64_t *owners = <int64_t *>address(sequence_index)
        cdef int64_t row, number, t, length, end, at = 0, piece = 0, segment = 0
        with nogil:
            for row in range(self.counts.shape[0]):
                end = at + self.width
                for number in range(1, self.counts[row] + 1):
                    length = self.lengths[piece]
                    for t in range(length):
                        positions[at + t] = t
                        ids[at + t] = <int32_t>number
                    at += length
                    owners[segment], bounds[segment + 1] = sequences[piece], <int32_t>at
                    piece += 1
                    segment += 1
                if at < end:
                    memset(positions + at, 0, (end - at) * sizeof(int64_t))
                    memset(ids + at, 0, (end - at) * sizeof(int32_t))
                    at = end
                    owners[segment], bounds[segment + 1] = -1, <int32_t>at
                    segment += 1
        return position_ids, segment_ids, cu_seqlens[:segment + 1], sequence_index[:segment]

    def write(self, values, begins, pad_value, bint shifted):
        """Return the rows of the pieces that start at `begins` in `values`.

        `pad_value` is a 0-d array of their dtype: that of `values`, unless `can_widen`. If they are
        `shifted`, each place gets the value after its own, and a piece's last gets `pad_value`.
        """
        cdef bint widens = can_widen(values, pad_value.dtype)
        if values.dtype.hasobject or not (widens or pad_value.dtype == values.dtype):
            raise ValueError(f"cannot pad {values.dtype} with {pad_value.dtype}")
        cdef const int64_t[::1] starts = self.checked(begins, values.size)
        cdef int64_t piece = 0, num_pieces = self.lengths.shape[0]
        rows = self.pool.empty(self.shape, pad_value.dtype)
        cdef bytes repeated = pattern(pad_value)
        cdef const char *padding = repeated
        cdef int64_t row, kept, padding_size = len(repeated), skip = 1 if shifted else 0
        cdef int64_t size = pad_value.itemsize, source_size = values.itemsize
        cdef char *out = address(rows)
        cdef char *end
        cdef const char *source
        cdef Py_buffer view
        PyObject_GetBuffer(values, &view, PyBUF_C_CONTIGUOUS)
        with nogil:
            self.request(view.buf, starts, source_size)
            for row in range(self.counts.shape[0]):
                end = out + self.width * size
                for _ in range(self.counts[row]):
                    if piece + AHEAD < num_pieces:
                        source = <const char *>view.buf + starts[piece + AHEAD] * source_size
                        prefetch_start(source, self.lengths[piece + AHEAD] * source_size)
                    source = <const char *>view.buf + (starts[piece] + skip) * source_size
                    kept = self.lengths[piece] - skip
                    if widens:
                        widen(<int64_t *>out, 1, source, kept, source_size)
                    else:
                        memcpy(out, source, kept * size)
                    fill(out + kept * size, skip * size, padding, padding_size)
                    out += self.lengths[piece] * size
                    piece += 1
                fill(out, end - out, padding, padding_size)
                out = end
        PyBuffer_Release(&view)
        return rows

    def hide(self, label, const uint8_t[::1] mask not None, begins, ignore_label):
        """Write `ignore_label` over each shifted `label` whose own value in `mask` is 0, not 1."""
        if label.shape != self.shape or label.dtype != ignore_label.dtype:
            raise ValueError("these are not the labels of these rows")
        cdef const int64_t[::1] starts = self.checked(begins, mask.shape[0])
        cdef bytes repeated = pattern(ignore_label)
        cdef const char *ignored = repeated
        cdef int64_t row, at, length, run, run_end, piece = 0
        cdef int64_t size = label.itemsize, ignored_size = len(repeated)
        cdef char *out = address(label)
        cdef const uint8_t *flags
        with nogil:
            if mask.shape[0]:
                self.request(&mask[0], starts, 1)
            for row in range(self.counts.shape[0]):
                at = row * self.width
                for _ in range(self.counts[row]):
                    if piece + AHEAD < starts.shape[0]:
                        flags = &mask[starts[piece + AHEAD]]
                        prefetch_start(<const char *>flags, self.lengths[piece + AHEAD])
                    flags, length = &mask[starts[piece]], self.lengths[piece]
                    run = _find(flags, 0, 1, length)  # Prompts make long runs of zeros.
                    while run < length:
                        run_end = _find(flags, 1, run + 1, length)
                        fill(out + (at + run - 1) * size, (run_end - run) * size, ignored,
                             ignored_size)
                        run = _find(flags, 0, run_end, length)
                    at += length
                    piece += 1


cdef inline int64_t _find(const uint8_t *flags, int flag, int64_t start,
                          int64_t end) noexcept nogil:
    """Return the first place from `start` on that holds `flag`, or `end`."""
    cdef const uint8_t *found = <const uint8_t *>memchr(flags + start, flag, end - start)
    return end if found == NULL else found - flags
