"""Joins small graphs, which are stored end to end, into batches.

A *level* is something that each graph has some of, such as nodes. Level 0 is the graphs themselves.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from ndload._core.base.intrinsics cimport prefetch, unaligned_int64
from ndload._core.base.pages cimport Request, add_to_request, begin_request, send_request
from ndload._core.base.pool cimport Pool
from ndload._core.base.spans cimport address, prefetch_start

import math

import numpy as np

cdef object INT64 = np.dtype(np.int64), BOOL = np.dtype(bool)

cdef enum:
    AHEAD = 6  # Shuffled graphs miss the cache, so each is asked for this many graphs early.

# A strip is a part of an array in which each graph's rows are contiguous: the whole array if its
# graphs lie along axis 0, and otherwise one row of `edge_index`, say. These describe one.
cdef enum:
    ARRAY, PLACE, SOURCE, ROW_BYTES, LEVEL, SHIFT


@cython.final
@cython.no_gc
cdef class _Batch:
    """Arrays that wait to be filled. Memoryviews would take longer to make than a small batch."""

    cdef list arrays
    cdef Py_ssize_t count, slots  # the graphs, without and with padding
    cdef int64_t *starts  # for each level, where each of `count` graphs' rows are stored
    cdef int64_t *ptr  # for each level, `slots + 1` offsets of those rows in the batch
    cdef char **targets  # the memory of each of `arrays`
    cdef int64_t stray  # a graph with a shifted value that is outside it, or -1

    cdef inline int64_t *offsets(self, Py_ssize_t level) noexcept nogil:
        return self.ptr + level * (self.slots + 1)

    def __dealloc__(self):
        PyMem_Free(self.starts)
        PyMem_Free(self.targets)


@cython.final
cdef class Joiner:
    """Takes graphs' rows from each of `columns`, given as `(array, axis, level, shifts)`.

    Args:
        offsets: Graph i has the rows `offsets[i, level]` to `offsets[i + 1, level]`.
        columns: `shifts` is empty, or has a level for each strip of an int64 array. The strip's
            values then number that level's rows within a graph, and come out within the batch.
        owned: The levels for which a batch says which graph each row belongs to.
        checked: Whether it is an error for a shifted value to lead out of its graph.
    """

    cdef const int64_t[:, ::1] offsets
    cdef const int64_t[:, ::1] strips
    cdef const int64_t[::1] owned
    cdef list forms, sources
    cdef Py_ssize_t num_columns
    cdef Pool pool
    cdef bint checked

    def __cinit__(self, offsets, columns, owned, Pool pool not None, bint checked=False):
        offsets = np.array(offsets, np.int64, order="C")  # Private, so that the checks hold.
        self.offsets, self.pool, self.checked = offsets, pool, checked
        levels = range(offsets.shape[1])
        self.owned = np.array([levels[level] for level in owned], np.int64)
        self.forms, self.sources, self.num_columns = [], [], len(columns)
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
        A mask of each level's real rows then comes before `ptr`.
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
        for batch in batches:
            if self.checked and batch.stray >= 0:
                raise ValueError(
                    f"graph {batch.stray} has an edge at a node that it lacks. Its file is "
                    "damaged, or its arrays were changed."
                )
        return [batch.arrays for batch in batches]

    def _prepare(self, const int64_t[::1] index not None, shape):
        cdef Py_ssize_t i, level, levels = self.offsets.shape[1]
        cdef _Batch batch = _Batch.__new__(_Batch)
        batch.count, batch.stray = index.shape[0], -1
        batch.slots = batch.count if shape is None else shape[0]
        if shape is not None and batch.slots <= batch.count:
            raise ValueError(f"{batch.count} graphs and a dummy do not fit the shape {shape}")
        ptr = self.pool.empty((levels, batch.slots + 1), INT64)
        batch.ptr = <int64_t *>address(ptr)
        batch.starts = <int64_t *>_allocate(levels * batch.count * sizeof(int64_t))
        self._measure(batch, index, shape)

        batch.arrays = [
            self.pool.empty(before + (batch.offsets(level)[batch.slots],) + after, dtype)
            for before, after, dtype, level in self.forms
        ]
        for i in range(self.owned.shape[0]):
            rows = batch.offsets(self.owned[i])[batch.slots]
            batch.arrays.append(self.pool.empty((rows,), INT64))
        if shape is not None:
            batch.arrays += [self.pool.empty((shape[level],), BOOL) for level in range(levels)]
        batch.targets = <char **>_allocate(len(batch.arrays) * sizeof(char *))
        for i, array in enumerate(batch.arrays):
            batch.targets[i] = address(array)
        batch.arrays.append(ptr)
        return batch

    cdef _measure(self, _Batch batch, const int64_t[::1] index, shape):
        """Set `starts` and `ptr`."""
        cdef Py_ssize_t i, level, levels = self.offsets.shape[1], count = batch.count
        cdef int64_t graph, start
        cdef int64_t *ptr
        for level in range(levels):
            batch.offsets(level)[0] = 0
        for i in range(count):
            if i + 2 * AHEAD < count:
                prefetch(&self.offsets[0, 0] + index[i + 2 * AHEAD] * levels)
            graph = index[i]
            if not 0 <= graph < self.offsets.shape[0] - 1:
                raise IndexError(f"there is no graph {graph} among {self.offsets.shape[0] - 1}")
            for level in range(levels):
                ptr, start = batch.offsets(level), self.offsets[graph, level]
                batch.starts[level * count + i] = start
                ptr[i + 1] = ptr[i] + self.offsets[graph + 1, level] - start
        if shape is not None:
            for level in range(levels):
                ptr = batch.offsets(level)
                for i in range(count + 1, batch.slots):
                    ptr[i] = ptr[count]
                ptr[batch.slots] = shape[level]
                if ptr[batch.slots] < ptr[count]:
                    raise ValueError(f"{ptr[count]} rows do not fit the shape {shape}")

    cdef void _fill(self, _Batch batch) noexcept nogil:
        cdef Py_ssize_t i, graph, row, end
        cdef char **targets = batch.targets + self.num_columns
        cdef const int64_t *ptr
        cdef int64_t *owners
        for i in range(self.strips.shape[0]):
            _fill_strip(batch, &self.strips[i, 0])
        for i in range(self.owned.shape[0]):
            ptr, owners = batch.offsets(self.owned[i]), <int64_t *>targets[i]
            for graph in range(batch.slots):
                end = ptr[graph + 1]
                for row in range(ptr[graph], end):
                    owners[row] = graph
        targets += self.owned.shape[0]
        if batch.slots > batch.count:
            for i in range(self.offsets.shape[1]):
                ptr = batch.offsets(i)
                memset(targets[i], True, ptr[batch.count])
                memset(targets[i] + ptr[batch.count], False, ptr[batch.slots] - ptr[batch.count])


cdef void *_allocate(size_t size) except NULL:
    cdef void *memory = PyMem_Malloc(size)
    if memory == NULL:
        raise MemoryError
    return memory


cdef void _fill_strip(_Batch batch, const int64_t *strip) noexcept nogil:
    cdef Py_ssize_t count = batch.count, slots = batch.slots, row_bytes = strip[ROW_BYTES]
    cdef Py_ssize_t graph, size, j
    cdef const int64_t *ptr = batch.offsets(strip[LEVEL])
    cdef const int64_t *starts = batch.starts + strip[LEVEL] * count
    cdef const int64_t *shifts = batch.offsets(strip[SHIFT]) if strip[SHIFT] >= 0 else NULL
    cdef const char *source = <const char *><size_t>strip[SOURCE]
    cdef const char *rows
    cdef char *out = batch.targets[strip[ARRAY]] + strip[PLACE] * ptr[slots] * row_bytes
    cdef uint64_t value, added, last, signs  # Unsigned, since damaged values may overflow.
    cdef Request request
    if begin_request(&request, source):
        for graph in range(count):
            size = (ptr[graph + 1] - ptr[graph]) * row_bytes
            add_to_request(&request, source + starts[graph] * row_bytes, size)
        send_request(&request)
    for graph in range(count):
        if graph + AHEAD < count:
            size = (ptr[graph + AHEAD + 1] - ptr[graph + AHEAD]) * row_bytes
            prefetch_start(source + starts[graph + AHEAD] * row_bytes, size)
        rows, size = source + starts[graph] * row_bytes, (ptr[graph + 1] - ptr[graph]) * row_bytes
        if shifts:
            added, last, signs = shifts[graph], shifts[graph + 1] - shifts[graph] - 1, 0
            for j in range(size // 8):
                value = (<const unaligned_int64 *>rows)[j]
                (<uint64_t *>out)[j] = value + added
                signs |= value | (last - value)  # Unlike a comparison, this is vectorised.
            if signs >> 63:  # A value is negative, or above the last.
                batch.stray = batch.starts[graph]
        elif size:
            memcpy(out, rows, size)
        out += size
    size = (ptr[slots] - ptr[count]) * row_bytes
    if shifts:
        for j in range(size // 8):
            (<int64_t *>out)[j] = shifts[slots] - 1
    else:
        memset(out, 0, size)
