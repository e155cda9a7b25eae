"""Seeded permutations that can be read at any position, and the seeds derived from a seed."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint16_t, uint64_t

from .intrinsics cimport multiply_high
from .rng cimport below, child, mix, next_bits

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
    """A random order of range(size) in constant memory, or the plain order if `seed` is None."""

    cdef readonly int64_t size
    cdef bint shuffled
    cdef int64_t[::1] stored
    # A position is a cell of a grid of rows x columns, the near-square that just covers `size`.
    cdef uint64_t rows, columns
    cdef uint64_t keys[ROUNDS]
    cdef uint16_t[:, ::1] hashes
    cdef const uint16_t *tables[ROUNDS]

    def __cinit__(self, int64_t size, seed):
        cdef int64_t i, j
        self.size = size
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

    def at(self, int64_t position):
        """Return the value at one position."""
        cdef int64_t value
        self.check(position, 1)
        self.fill(position, 1, &value)
        return value

    def take(self, int64_t start, int64_t count):
        """Return the values at `count` positions from `start`, as a new int64 array."""
        cdef Py_buffer out
        self.check(start, count)
        values = empty(count, INT64)
        PyObject_GetBuffer(values, &out, PyBUF_WRITABLE)
        if count < 4096:  # Too short to be worth handing the GIL over.
            self.fill(start, count, <int64_t *>out.buf)
        else:
            with nogil:
                self.fill(start, count, <int64_t *>out.buf)
        PyBuffer_Release(&out)
        return values

    cdef check(self, int64_t start, int64_t count):
        if start < 0 or not 0 <= count <= self.size - start:
            raise IndexError(f"{count} positions from {start} do not fit in {self.size}")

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
