"""Deals numbered draws out to weighted sources evenly, at any point of an endless stream.

The sources are the leaves of a binary tree. Of the first n draws that reach a fork, n * share,
rounded, go to its first child: this is Bresenham's line algorithm. Nodes are numbered with the
sources first. Row i of `children` and `shares` is about node `num_sources + i`, and a parent comes
after its children. A share is a fraction of 2**64, so that every machine gets the same answer.
"""

from libc.stdint cimport int64_t, uint64_t

from ndload._core.base.intrinsics cimport multiply_high

import numpy as np


cdef inline int64_t _to_first_child(int64_t draws, uint64_t share) noexcept nogil:
    return (multiply_high(2 * <uint64_t>draws, share) + 1) // 2


def deal(const int64_t[:, ::1] children, const uint64_t[::1] shares, int64_t num_sources,
         int64_t root, int64_t first, int64_t count):
    """Return the source of `count` draws from `first`, and how many it has had before each."""
    found = np.empty((2, count), np.int64)
    cdef int64_t[:, ::1] out = found
    cdef int64_t i, node, fork, draw, before
    for i in range(count):
        node, draw = root, first + i
        while node >= num_sources:
            fork = node - num_sources
            before = _to_first_child(draw, shares[fork])
            if _to_first_child(draw + 1, shares[fork]) > before:
                node, draw = children[fork, 0], before
            else:
                node, draw = children[fork, 1], draw - before
        out[0, i], out[1, i] = node, draw
    return found[0], found[1]


def tally(const int64_t[:, ::1] children, const uint64_t[::1] shares, int64_t num_sources,
          int64_t root, int64_t draws):
    """Return how many of the first `draws` each source gets."""
    found = np.zeros(num_sources + shares.shape[0], np.int64)
    cdef int64_t[::1] counts = found
    cdef int64_t fork, total
    counts[root] = draws
    for fork in reversed(range(shares.shape[0])):
        total = counts[num_sources + fork]
        counts[children[fork, 0]] = _to_first_child(total, shares[fork])
        counts[children[fork, 1]] = total - counts[children[fork, 0]]
    return found[:num_sources]
