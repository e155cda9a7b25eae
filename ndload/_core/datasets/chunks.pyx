"""Gathers rows from a column that lies in many chunks, without joining the chunks."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from ndload._core.base.intrinsics cimport prefetch, unaligned_int32, unaligned_int64
from ndload._core.base.pages cimport Request, add_to_request, begin_request, send_request
from ndload._core.base.pool cimport Pool
from ndload._core.base.spans cimport address, prefetch_start

import math
from itertools import pairwise

import numpy as np

cdef enum:
    AHEAD = 16  # Rows are asked for this long before they are copied, to overlap the cache misses.
    REMEMBERED = 1024  # The chunks that one search keeps at hand, by their numbers' low bits.


class BadRow(Exception):
    """A row that cannot be read. The arguments are its number and what is wrong with it."""


@cython.final
cdef class Chunk:
    """Row i is `values[i]`, or with `offsets`, those from `offsets[i] - offsets[0]` to the next.

    `nulls` marks the rows that have no value. `array` is what `Rows.objects` reads.
    """

    cdef const uint8_t[::1] value_bytes, offset_bytes, nulls
    cdef object offsets, array
    cdef int64_t num_rows, num_values, value_size, first_offset
    cdef int offset_size
    cdef bint has_nulls

    def __cinit__(self, values, offsets=None, nulls=None, array=None):
        values = np.ascontiguousarray(values)
        self.value_bytes = values.reshape(-1).view(np.uint8)
        self.num_rows = self.num_values = len(values)
        self.value_size = values.itemsize * math.prod(values.shape[1:])
        self.offsets, self.array = offsets, array
        if offsets is not None:
            if offsets.dtype not in (np.int32, np.int64):
                raise TypeError(f"offsets cannot be {offsets.dtype}")
            self.offset_bytes, self.offset_size = offsets.view(np.uint8), offsets.itemsize
            self.num_rows, self.first_offset = len(offsets) - 1, offsets[0]
            if self.first_offset < 0:
                raise ValueError("offsets cannot be negative")
        if nulls is not None:
            self.nulls, self.has_nulls = nulls.view(np.uint8), True
            if len(nulls) != self.num_rows:
                raise ValueError(f"{len(nulls)} marks cannot be for {self.num_rows} rows")

    def lengths(self):
        """Return each row's number of values. A null has one or more, so that plans read it."""
        lengths = np.diff(self.offsets)
        return np.maximum(lengths, self.nulls) if self.has_nulls else lengths

    cdef inline int64_t offset(self, int64_t row) noexcept nogil:
        if self.offset_size == 4:
            return (<const unaligned_int32 *>&self.offset_bytes[0])[row]
        return (<const unaligned_int64 *>&self.offset_bytes[0])[row]


cdef struct Span:
    void *chunk
    int64_t row  # in the column
    int64_t start, count  # among the chunk's values


@cython.final
cdef class Rows:
    """Where the rows of some batches lie. `get_chunk(n)` has those from `bounds[n]` to the next.

    Rows that may be on the disk are asked for. `column` is any object that stands for them all.
    """

    cdef Span *spans
    cdef Py_ssize_t count
    cdef int64_t[::1] cuts  # Where each batch's spans start, and where the last one's end.
    cdef object memory, chunks  # What the spans are in, and what they point to.

    def __cinit__(self, const int64_t[::1] bounds not None, indices, get_chunk, column):
        cdef const int64_t[::1] index = np.concatenate(indices, dtype=np.int64)
        cdef Py_ssize_t i
        self.cuts, self.count = np.cumsum([0, *map(len, indices)], dtype=np.int64), index.shape[0]
        if self.cuts[self.cuts.shape[0] - 1] != self.count:
            raise ValueError("an index changed while it was read")
        self.memory = np.empty(self.count * sizeof(Span), np.uint8)
        self.spans = <Span *>address(self.memory)
        with nogil:
            for i in range(self.count):
                self.spans[i].row = index[i]
                self.spans[i].start = _chunk_of(index[i], &bounds[0], bounds.shape[0] - 1)
        self.chunks = _attach(self.spans, self.count, bounds, get_chunk)
        self.request_offsets(column)
        self.measure()
        self.request_values(column)

    cdef request_offsets(self, column):
        cdef Request request
        cdef Py_ssize_t i
        cdef int size
        if begin_request(&request, <char *><void *>column + 1):  # They are watched apart.
            for i in range(self.count):
                if size := (<Chunk>self.spans[i].chunk).offset_size:
                    add_to_request(&request, _offset(&self.spans[i]), 2 * size)
            send_request(&request)

    cdef request_values(self, column):
        cdef Request request
        cdef Py_ssize_t i
        cdef int64_t size
        if begin_request(&request, <void *>column):
            with nogil:
                for i in range(self.count):
                    size = self.spans[i].count * (<Chunk>self.spans[i].chunk).value_size
                    add_to_request(&request, _values(&self.spans[i]), size)
                send_request(&request)

    cdef measure(self):
        """Turn each row's number in its chunk into a span of values, which must lie there."""
        cdef Span *span
        cdef int64_t start, stop
        cdef Py_ssize_t i
        for i in range(self.count):
            span = &self.spans[i]
            if (<Chunk>span.chunk).has_nulls and (<Chunk>span.chunk).nulls[span.start]:
                raise BadRow(span.row, "is null")
            span.count = 1
            if (<Chunk>span.chunk).offset_size:
                start = (<Chunk>span.chunk).offset(span.start)
                stop = (<Chunk>span.chunk).offset(span.start + 1)
                if not (<Chunk>span.chunk).first_offset <= start <= stop:
                    raise BadRow(span.row, "is damaged: its offsets fall")
                span.start, span.count = start - (<Chunk>span.chunk).first_offset, stop - start
                if span.start + span.count > (<Chunk>span.chunk).num_values:
                    raise BadRow(span.row, "is damaged: it ends past its chunk")

    def lengths(self):
        """Return each row's number of values."""
        result = np.empty(self.count, np.int64)
        cdef int64_t *lengths = <int64_t *>address(result)
        cdef Py_ssize_t i
        for i in range(self.count):
            lengths[i] = self.spans[i].count
        return result

    def join(self, dtype, tuple shape not None, Pool pool not None):
        """Return for each batch its rows' values, end to end. A value has `dtype` and `shape`."""
        cdef int64_t size = dtype.itemsize * math.prod(shape), total
        cdef Py_ssize_t i, batch, num_batches = self.cuts.shape[0] - 1
        cdef Span *spans = self.spans
        cdef size_t[::1] targets = np.empty(num_batches, np.uintp)
        cdef bint is_time = dtype.kind in "mM"  # The buffer protocol has no code for these.
        cdef char *out
        results = []
        for batch in range(num_batches):
            total = 0
            for i in range(self.cuts[batch], self.cuts[batch + 1]):
                if (<Chunk>spans[i].chunk).value_size != size:
                    raise BadRow(spans[i].row, "has another type than the column")
                total += spans[i].count
            result = pool.empty((total, *shape), dtype)
            targets[batch] = <size_t>address(result.view(np.int64) if is_time else result)
            results.append(result)
        with nogil:  # Once for all batches, since taking the GIL back can take longer than one.
            for batch in range(num_batches):
                out = <char *>targets[batch]
                for i in range(self.cuts[batch], self.cuts[batch + 1]):
                    if i + AHEAD < self.count:
                        prefetch_start(_values(&spans[i + AHEAD]), spans[i + AHEAD].count * size)
                    memcpy(out, _values(&spans[i]), spans[i].count * size)
                    out += spans[i].count * size
        return results

    def by_batch(self, rows):
        """Cut a list or vector that has something for each row into one for each batch."""
        return [rows[start:stop] for start, stop in pairwise(np.asarray(self.cuts).tolist())]

    def strings(self, bint decode):
        """Return each row's bytes, or with `decode`, its text."""
        cdef Span *span
        cdef Py_ssize_t i, size
        result = []
        for i in range(self.count):
            span = &self.spans[i]
            size = span.count * (<Chunk>span.chunk).value_size
            if not decode:
                result.append(PyBytes_FromStringAndSize(_values(span), size))
                continue
            try:
                result.append(PyUnicode_DecodeUTF8(<char *>_values(span), size, NULL))
            except UnicodeDecodeError:
                raise BadRow(span.row, "is damaged: it is not UTF-8") from None
        return result

    def objects(self):
        """Return each row as PyArrow turns it into Python's objects."""
        cdef Py_ssize_t i
        return [
            (<Chunk>self.spans[i].chunk).array[self.spans[i].start].as_py()
            for i in range(self.count)
        ]


cdef inline const char *_values(const Span *span) noexcept nogil:
    cdef const char *first = <const char *>&(<Chunk>span.chunk).value_bytes[0]
    return first + span.start * (<Chunk>span.chunk).value_size


cdef inline const uint8_t *_offset(const Span *span) noexcept nogil:
    """The row's entry in its chunk's offsets, until the span is measured."""
    return &(<Chunk>span.chunk).offset_bytes[0] + span.start * (<Chunk>span.chunk).offset_size


cdef inline int64_t _chunk_of(int64_t row, const int64_t *bounds, int64_t count) noexcept nogil:
    """The last chunk that starts at or before `row`: a binary search with no branch to miss."""
    cdef int64_t first = 0, half
    while count > 1:
        half = count // 2
        first = first + half if bounds[first + half] <= row else first
        count -= half
    return first


cdef dict _attach(Span *spans, Py_ssize_t count, const int64_t[::1] bounds, get_chunk):
    """Replace each chunk's number by the chunk and the row's number in it. Return the chunks."""
    cdef int64_t[REMEMBERED] numbers
    cdef void *remembered[REMEMBERED]
    cdef int64_t number, slot, num_rows = bounds[bounds.shape[0] - 1]
    cdef Py_ssize_t i
    cdef Chunk chunk
    cdef dict chunks = {}
    for i in range(REMEMBERED):
        numbers[i] = -1
    for i in range(count):
        if not 0 <= spans[i].row < num_rows:
            raise IndexError(f"there is no row {spans[i].row} among {num_rows}")
        number = spans[i].start
        slot = number % REMEMBERED
        if numbers[slot] != number:
            chunk = chunks.get(number) or get_chunk(number)
            if chunk is None or chunk.num_rows != bounds[number + 1] - bounds[number]:
                raise BadRow(spans[i].row, "is damaged: its chunk has another number of rows")
            chunks[number] = chunk
            numbers[slot], remembered[slot] = number, <void *>chunk
        spans[i].chunk, spans[i].start = remembered[slot], spans[i].row - bounds[number]
        if (<Chunk>spans[i].chunk).offset_size:
            prefetch(_offset(&spans[i]))
    return chunks
