"""Joins small graphs, which are stored end to end, into batches.

A *level* is something that each graph has some of, such as nodes. Level 0 is the graphs themselves.
"""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from ndload._core.base.intrinsics cimport prefetch, unaligned_int64
from ndload._core.base.pool cimport Pool
from ndload._core.base.spans cimport address, prefetch_start

import math

import numpy as np

cdef enum:
    AHEAD = 6  # Shuffled graphs miss the cache, so each is asked for this many graphs early.

# A strip is a part of an array in which each graph's rows are contiguous: the whole array if its
# graphs lie along axis 0, and otherwise one row of `edge_index`, say. These describe one.
cdef enum:
    ARRAY, PLACE, SOURCE, ROW_BYTES, LEVEL, SHIFT


@cython.final
cdef class _Batch:
    cdef list arrays
    cdef int64_t[:, ::1] starts  # [level, graph]: where its rows are stored
    cdef int64_t[:, ::1] ptr  # [level, graph]: where they go
    cdef size_t[::1] targets  # the address of each of `arrays`


@cython.final
cdef class Joiner:
    """Takes graphs' rows from each of `columns`, given as `(array, axis, level, shifts)`.

    Args:
        offsets: Graph i has the rows `offsets[i, level]` to `offsets[i + 1, level]`.
        columns: `shifts` is empty, or has a level for each strip of an int64 array. The strip's
            values then number that level's rows within a graph, and come out within the batch.
        owned: The levels for which a batch says which graph each row belongs to.
    """

    cdef const int64_t[:, ::1] offsets
    cdef const int64_t[:, ::1] strips
    cdef const int64_t[::1] owned
    cdef list forms, sources
    cdef Pool pool

    def __cinit__(self, offsets, columns, owned, Pool pool not None):
        offsets = np.array(offsets, np.int64, order="C")  # Private, so that the checks hold.
        self.offsets, self.pool = offsets, pool
        levels = range(offsets.shape[1])
        self.owned = np.array([levels[level] for level in owned], np.int64)
        self.forms, self.sources = [], []
        cdef const unsigned char[::1] memory
        strips = []
        for number, (array, axis, level, shifts) in enumerate(columns):
            array = np.ascontiguousarray(array)
            before, after = array.shape[:axis], array.shape[axis + 1:]
            if array.dtype.hasobject or (shifts and array.dtype != np.int64):
                raise TypeError(f"cannot join an array of {array.dtype}")
            self.forms.append((before, after, array.dtype, levels[level]))
            self.sources.append(array)
            memory = array.reshape(-1).view(np.uint8)
            start = <size_t>&memory[0] if array.size else 0
            rows, row_bytes = array.shape[axis], array.itemsize * math.prod(after)
            if (np.diff(offsets[:, level], prepend=0, append=rows) < 0).any():
                raise ValueError(f"the offsets of the graphs do not fit an array of {rows} rows")
            for place in range(math.prod(before)):
                shift = levels[shifts[place]] if shifts else -1
                source = start + place * rows * row_bytes
                strips.append((number, place, source, row_bytes, levels[level], shift))
        for level in owned:
            if (np.diff(offsets[:, level]) < 0).any():
                raise ValueError("the offsets of the graphs fall")
        self.strips = np.array(strips, np.int64).reshape(-1, 6)

    def join(self, list indices, list shapes):
        """Return a list for each index: the columns, the owners of each of `owned`, and `ptr`.

        `ptr[level]` holds the offsets of the batch's graphs. A shape is None, or each level's rows
        with padding. Padding is zeros; it belongs to the last graph, and points to the last row.
        """
        cdef list batches = [self._prepare(*each) for each in zip(indices, shapes, strict=True)]
        cdef _Batch batch
        cdef Py_ssize_t i
        # The GIL is given up once for all, since a busy loop is slow to give it back.
        cdef size_t[::1] addresses = np.empty(len(batches), np.uintp)
        for i, batch in enumerate(batches):
            addresses[i] = <size_t><void *>batch
        with nogil:
            for i in range(addresses.shape[0]):
                self._fill(<_Batch><void *>addresses[i])
        return [batch.arrays for batch in batches]

    def _prepare(self, const int64_t[::1] index not None, shape):
        cdef Py_ssize_t count = index.shape[0], levels = self.offsets.shape[1]
        cdef Py_ssize_t slots = count if shape is None else shape[0]
        cdef Py_ssize_t i, level
        cdef int64_t graph, total
        if slots < count or (shape is not None and slots == count):
            raise ValueError(f"{count} graphs and a dummy do not fit the shape {shape}")
        cdef _Batch batch = _Batch.__new__(_Batch)
        ptr_array = np.zeros((levels, slots + 1), np.int64)
        batch.ptr, batch.starts = ptr_array, np.empty((levels, count), np.int64)
        for i in range(count):
            if i + 2 * AHEAD < count:
                prefetch(&self.offsets[0, 0] + index[i + 2 * AHEAD] * levels)
            graph = index[i]
            if not 0 <= graph < self.offsets.shape[0] - 1:
                raise IndexError(f"there is no graph {graph} among {self.offsets.shape[0] - 1}")
            for level in range(levels):
                batch.starts[level, i] = self.offsets[graph, level]
                total = batch.ptr[level, i] + self.offsets[graph + 1, level]
                batch.ptr[level, i + 1] = total - self.offsets[graph, level]
        if shape is not None:
            for level in range(levels):
                total = batch.ptr[level, count]
                if shape[level] < total:
                    raise ValueError(f"{total} rows do not fit the shape {shape}")
                batch.ptr[level, count:slots] = total
                batch.ptr[level, slots] = shape[level]

        batch.arrays = [
            self.pool.empty(before + (batch.ptr[level, slots],) + after, dtype)
            for before, after, dtype, level in self.forms
        ]
        for i in range(self.owned.shape[0]):
            batch.arrays.append(self.pool.empty((batch.ptr[self.owned[i], slots],), np.int64))
        batch.targets = np.empty(len(batch.arrays), np.uintp)
        for i, array in enumerate(batch.arrays):
            batch.targets[i] = <size_t>address(array.view(np.uint8))
        batch.arrays.append(ptr_array)
        return batch

    cdef void _fill(self, _Batch batch) noexcept nogil:
        cdef Py_ssize_t i, graph, row, slots = batch.ptr.shape[1] - 1
        cdef Py_ssize_t first = batch.targets.shape[0] - self.owned.shape[0]
        cdef const int64_t *ptr
        cdef int64_t *owners
        for i in range(self.strips.shape[0]):
            _fill_strip(batch, &self.strips[i, 0])
        for i in range(self.owned.shape[0]):
            ptr, owners = &batch.ptr[self.owned[i], 0], <int64_t *>batch.targets[first + i]
            for graph in range(slots):
                for row in range(ptr[graph], ptr[graph + 1]):
                    owners[row] = graph


cdef void _fill_strip(_Batch batch, const int64_t *strip) noexcept nogil:
    cdef Py_ssize_t count = batch.starts.shape[1], slots = batch.ptr.shape[1] - 1
    cdef Py_ssize_t row_bytes = strip[ROW_BYTES], level = strip[LEVEL], shift = strip[SHIFT]
    cdef Py_ssize_t graph, size, j
    cdef const int64_t *ptr = &batch.ptr[level, 0]
    cdef const char *source = <const char *><size_t>strip[SOURCE]
    cdef const char *rows
    cdef char *out = <char *>batch.targets[strip[ARRAY]] + strip[PLACE] * ptr[slots] * row_bytes
    cdef int64_t added
    for graph in range(count):
        if graph + AHEAD < count:
            size = (ptr[graph + AHEAD + 1] - ptr[graph + AHEAD]) * row_bytes
            prefetch_start(source + batch.starts[level, graph + AHEAD] * row_bytes, size)
        rows = source + batch.starts[level, graph] * row_bytes
        size = (ptr[graph + 1] - ptr[graph]) * row_bytes
        if shift >= 0:
            added = batch.ptr[shift, graph]
            for j in range(size // 8):
                (<int64_t *>out)[j] = (<const unaligned_int64 *>rows)[j] + added
        elif size:
            memcpy(out, rows, size)
        out += size
    size = (ptr[slots] - ptr[count]) * row_bytes
    if shift >= 0:
        for j in range(size // 8):
            (<int64_t *>out)[j] = batch.ptr[shift, slots] - 1
    elif size:
        memset(out, 0, size)
