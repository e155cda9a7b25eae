"""Seeded permutations that can be read at any position, and the seeds derived from a seed."""

cimport cython
from libc.stdint cimport int64_t, uint16_t, uint64_t

from ndload._core.base.intrinsics cimport multiply_high
from ndload._core.base.rng cimport below, child, mix, next_bits
from ndload._core.base.spans cimport address

import math

import numpy as np

cdef enum:
    # A Feistel network on a small domain reaches too few of its orders, so up to this size the
    # order is a stored Fisher-Yates shuffle, which is exactly uniform.
    MAX_STORED = 1 << 16
    ROUNDS = 6
    # Up to this many rows, the rounds' hashes are worked out once: a look-up is thrice as fast.
    MAX_TABULATED = 1 << 14

cdef object empty = np.empty
cdef object INT64 = np.dtype(np.int64)


def derive(uint64_t seed, *keys):
    """Return a seed that is unrelated to those of other seeds and other keys."""
    for key in keys:
        seed = child(seed, key)
    return seed


cdef inline uint64_t _hash(uint64_t source, uint64_t key, uint64_t modulus) noexcept nogil:
    return multiply_high(mix(source ^ key), modulus)


cdef inline uint64_t _add(uint64_t a, uint64_t b, uint64_t modulus) noexcept nogil:
    return min(a + b, a + b - modulus)  # The difference wraps round unless it is the answer.


@cython.final
cdef class Permutation:
    """A random order of range(size) in constant memory, or the plain order if `seed` is None.

    With `items`, the order is one of those, and the array must not change.
    """

    cdef readonly int64_t size
    cdef bint shuffled
    cdef int64_t[::1] stored
    cdef const int64_t[::1] items
    # A position is a cell of a grid of rows x columns, the near-square that just covers `size`.
    cdef uint64_t rows, columns
    cdef uint64_t keys[ROUNDS]
    cdef uint16_t[:, ::1] hashes
    cdef const uint16_t *tables[ROUNDS]

    def __cinit__(self, int64_t size, seed, const int64_t[::1] items=None):
        cdef int64_t i, j
        if items is not None and items.shape[0] != size:
            raise ValueError(f"{items.shape[0]} items cannot be put in an order of {size}")
        self.size, self.items = size, items
        self.shuffled = seed is not None and size > 1
        if not self.shuffled:
            return
        cdef uint64_t state = seed
        if size <= MAX_STORED:
            self.stored = empty(size, INT64)
            for i in range(size):
                j = below(&state, i + 1)
                self.stored[i] = self.stored[j]
                self.stored[j] = i
        else:
            self.columns = math.isqrt(size)
            self.rows = (size - 1) // self.columns + 1
            for i in range(ROUNDS):
                self.keys[i] = next_bits(&state)
            if self.rows <= MAX_TABULATED:
                self.tabulate()

    cdef tabulate(self):
        cdef int64_t i, j
        self.hashes = empty((ROUNDS, self.rows), np.uint16)  # There are no more columns than rows.
        for i in range(ROUNDS):
            self.tables[i] = &self.hashes[i, 0]
            for j in range(self.hashes.shape[1]):
                self.hashes[i, j] = _hash(j, self.keys[i], self.columns if i % 2 else self.rows)

    def at(self, uint64_t position):
        """Return the value at one position. Past the end, the order starts again."""
        cdef int64_t value
        self.check(0, 1)
        self.fill(position % <uint64_t>self.size, 1, &value)
        return value

    def take(self, int64_t start, int64_t count):
        """Return the values at `count` positions from `start`, as a new int64 array."""
        self.check(start, count)
        values = empty(count, INT64)
        self.fill_runs(start, count, 1, 0, <int64_t *>address(values))
        return values

    def runs(self, int64_t start, int64_t count, int64_t times, int64_t stride):
        """Return `take` of `times` starts that are `stride` apart, as the rows of a matrix."""
        self.check(start, count)
        if times < 1 or stride < 1 or times - 1 > (self.size - start - count) // stride:
            raise IndexError(f"{times} runs from {start} do not fit in {self.size}")
        values = empty((times, count), INT64)
        if stride == count:
            count, times = count * times, 1
        self.fill_runs(start, count, times, stride, <int64_t *>address(values))
        return values

    cdef check(self, int64_t start, int64_t count):
        if start < 0 or not 0 <= count <= self.size - start:
            raise IndexError(f"{count} positions from {start} do not fit in {self.size}")

    cdef void fill_runs(self, int64_t start, int64_t count, int64_t times, int64_t stride,
                        int64_t *out) noexcept:
        cdef int64_t i
        if count * times < 4096:  # Too short to be worth handing the GIL over.
            for i in range(times):
                self.fill(start + i * stride, count, out + i * count)
        else:
            with nogil:
                for i in range(times):
                    self.fill(start + i * stride, count, out + i * count)

    cdef void fill(self, int64_t start, int64_t count, int64_t *out) noexcept nogil:
        cdef int64_t i
        cdef uint64_t row, column
        if not self.shuffled:
            for i in range(count):
                out[i] = start + i
        elif self.size <= MAX_STORED:
            for i in range(count):
                out[i] = self.stored[start + i]
        else:
            row, column = start // self.columns, start % self.columns
            for i in range(count):
                out[i] = self.scramble(row, column)
                column += 1
                if column == self.columns:
                    row, column = row + 1, 0
            for i in range(count):
                # Cycle walking: the grid's few spare cells are sent round again.
                while out[i] >= self.size:
                    out[i] = self.scramble(out[i] // self.columns, out[i] % self.columns)
        if self.items is not None:
            for i in range(count):
                out[i] = self.items[out[i]]

    cdef inline int64_t scramble(self, uint64_t row, uint64_t column) noexcept nogil:
        """A Feistel network: each round adds a hash of one coordinate to the other."""
        cdef uint64_t rows = self.rows, columns = self.columns
        cdef int i
        if self.tables[0]:
            for i in range(0, ROUNDS, 2):
                row = _add(row, self.tables[i][column], rows)
                column = _add(column, self.tables[i + 1][row], columns)
        else:
            for i in range(0, ROUNDS, 2):
                row = _add(row, _hash(column, self.keys[i], rows), rows)
                column = _add(column, _hash(row, self.keys[i + 1], columns), columns)
        return row * columns + column
