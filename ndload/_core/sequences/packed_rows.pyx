"""Writes a batch of rows that each hold several pieces: their tokens, positions and segments."""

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


@cython.final
cdef class PackedRows:
    """Rows of a 2-d `shape`. Piece i has `lengths[i]` tokens and comes next in row `rows[i]`.

    Each piece is a segment, and so is the padding at the end of a row.
    """

    cdef int32_t[::1] bounds  # of the segments in the flattened batch
    cdef int64_t[::1] pieces  # each segment's piece, or -1
    cdef int64_t num_segments, num_pieces
    cdef tuple shape
    cdef Pool pool

    def __cinit__(self, const int64_t[::1] rows not None, const int64_t[::1] lengths not None,
                  tuple shape not None, Pool pool not None):
        cdef int64_t height = shape[0], width = shape[1], row, length, piece = 0, at = 0
        if shape[0] * shape[1] >= 2**31:
            raise ValueError(f"{height} rows of {width} tokens do not fit int32 cu_seqlens")
        self.shape, self.pool = (height, width), pool
        self.num_pieces = min(rows.shape[0], lengths.shape[0])
        self.bounds = np.zeros(self.num_pieces + height + 1, np.int32)
        self.pieces = np.empty(self.num_pieces + height, np.int64)
        for row in range(height):
            while at < (row + 1) * width:
                length, self.pieces[self.num_segments] = (row + 1) * width - at, -1
                if piece < self.num_pieces and rows[piece] == row and 0 < lengths[piece] <= length:
                    length, self.pieces[self.num_segments] = lengths[piece], piece
                    piece += 1
                at += length
                self.num_segments += 1
                self.bounds[self.num_segments] = <int32_t>at
        if piece < max(rows.shape[0], lengths.shape[0]):
            raise ValueError("the pieces do not fit their rows")

    def mark(self, batch, const int64_t[:] sequences not None):
        """Give a `PackedBatch` its attributes about segments. Piece i is of `sequences[i]`."""
        if sequences.shape[0] != self.num_pieces:
            raise ValueError("each piece needs one sequence")
        position_ids = self.pool.empty(self.shape, np.int64)
        segment_ids = self.pool.empty(self.shape, np.int32)
        sequence_index = np.empty(self.num_segments, np.int64)
        cdef int64_t *positions = <int64_t *>address(position_ids)
        cdef int32_t *ids = <int32_t *>address(segment_ids)
        cdef int64_t *owners = <int64_t *>address(sequence_index)
        cdef int64_t segment, at, length, t, longest = 0, width = self.shape[1]
        cdef int32_t number = 0
        with nogil:
            for segment in range(self.num_segments):
                at, length = self.bounds[segment], self.bounds[segment + 1] - self.bounds[segment]
                longest = max(longest, length)
                if self.pieces[segment] < 0:
                    owners[segment] = -1
                    memset(positions + at, 0, length * sizeof(int64_t))
                    memset(ids + at, 0, length * sizeof(int32_t))
                else:
                    owners[segment] = sequences[self.pieces[segment]]
                    number = number + 1 if at % width else 1
                    for t in range(length):
                        positions[at + t] = t
                        ids[at + t] = number
        batch.position_ids, batch.segment_ids = position_ids, segment_ids
        batch.sequence_index, batch.max_seqlen = sequence_index, longest
        batch.cu_seqlens = self.bounds.base[:self.num_segments + 1].copy()

    def write(self, values, begins, pad_value, bint shifted):
        """Return the rows of the pieces that start at `begins` in `values`.

        `pad_value` is a 0-d array of their dtype: that of `values`, unless `can_widen`. If they are
        `shifted`, each place gets the value after its own, and a piece's last gets `pad_value`.
        """
        cdef bint widens = can_widen(values, pad_value.dtype)
        if values.dtype.hasobject or not (widens or pad_value.dtype == values.dtype):
            raise ValueError(f"cannot pad {values.dtype} with {pad_value.dtype}")
        cdef const int64_t[::1] starts = np.array(begins, np.int64)  # Nothing can write to a copy.
        if starts.shape[0] != self.num_pieces:
            raise ValueError("each piece needs one begin")
        rows = self.pool.empty(self.shape, pad_value.dtype)
        cdef bytes repeated = pattern(pad_value)
        cdef const char *padding = repeated
        cdef int64_t segment, piece, length, kept, padding_size = len(repeated)
        cdef int64_t size = pad_value.itemsize, source_size = values.itemsize, skip = shifted
        cdef int64_t num_values = values.size
        cdef char *out = address(rows)
        cdef const char *source
        cdef Request request
        cdef Py_buffer view
        PyObject_GetBuffer(values, &view, PyBUF_C_CONTIGUOUS)
        cdef const char *stored = <const char *>view.buf
        cdef bint asks = begin_request(&request, stored)
        try:
            with nogil:
                for segment in range(self.num_segments):
                    piece = self.pieces[segment]
                    length = self.bounds[segment + 1] - self.bounds[segment]
                    if piece >= 0 and not 0 <= starts[piece] <= num_values - length:
                        raise ValueError("the sequences' offsets have changed since their check")
                    if piece >= 0 and asks:
                        source = stored + starts[piece] * source_size
                        add_to_request(&request, source, length * source_size)
                send_request(&request)
                for segment in range(self.num_segments):
                    piece, kept = self.pieces[segment], 0
                    length = self.bounds[segment + 1] - self.bounds[segment]
                    if piece >= 0:
                        if piece + AHEAD < self.num_pieces:  # It may well be as long as this one.
                            source = stored + starts[piece + AHEAD] * source_size
                            prefetch_start(source, length * source_size)
                        source, kept = stored + (starts[piece] + skip) * source_size, length - skip
                        if widens:
                            widen(<int64_t *>out, 1, source, kept, source_size)
                        else:
                            memcpy(out, source, kept * size)
                    fill(out + kept * size, (length - kept) * size, padding, padding_size)
                    out += length * size
        finally:
            PyBuffer_Release(&view)
        return rows


def hide(label, const uint8_t[::1] hidden not None, ignore_label):
    """`label.flat[hidden] = ignore_label`, for a mask with long runs, as prompts make."""
    if label.size != hidden.shape[0] or label.dtype != ignore_label.dtype:
        raise ValueError("the mask or the value does not fit the labels")
    cdef bytes repeated = pattern(ignore_label)
    cdef const char *ignored = repeated
    cdef int64_t start, stop = 0, size = label.itemsize, ignored_size = len(repeated)
    cdef char *out = address(label)
    with nogil:
        while stop < hidden.shape[0]:
            start = _find(hidden, 1, stop)
            stop = _find(hidden, 0, start + 1)
            fill(out + start * size, (stop - start) * size, ignored, ignored_size)


cdef inline int64_t _find(const uint8_t[::1] flags, int flag, int64_t start) noexcept nogil:
    """Return the first place from `start` on that holds `flag`, or the end."""
    cdef const uint8_t *found = NULL
    if start < flags.shape[0]:
        found = <const uint8_t *>memchr(&flags[start], flag, flags.shape[0] - start)
    return flags.shape[0] if found == NULL else found - &flags[0]
