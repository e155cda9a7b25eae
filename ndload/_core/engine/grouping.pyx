"""Sorts samples into groups by length."""

from libc.stdint cimport int64_t, uint64_t

import numpy as np

cdef enum:
    # Lengths below this, or below the number of groups, are looked up. Others are searched for.
    TABLE = 1 << 16


cdef inline int64_t _group(int64_t length, const int64_t *table, int64_t tabled,
                           const int64_t *limits, int64_t count) noexcept nogil:
    if <uint64_t>length < <uint64_t>tabled:
        return table[length]
    cdef int64_t half, low = 0
    while count > 1:
        half = count // 2
        low += half * (limits[low + half - 1] < length)
        count -= half
    return low


def group_by_length(const int64_t[::1] lengths not None, const int64_t[::1] limits not None):
    """Return the sample numbers by group, each group in order, and where the groups start.

    A sample is in the first group whose limit it fits. One more group takes those that fit none.
    Nothing else may write to `lengths` meanwhile.
    """
    cdef int64_t i, group, count = limits.shape[0] + 1
    cdef int64_t tabled = max(<int64_t>TABLE, count)
    tabled = min(tabled, limits[count - 2] + 1) if count > 1 else 0
    cdef const int64_t[::1] table = np.searchsorted(limits, np.arange(tabled + 1)).astype(np.int64)
    cdef const int64_t *bounds = &limits[0] if count > 1 else NULL
    members, starts = np.empty(lengths.shape[0], np.int64), np.zeros(count + 2, np.int64)
    cdef int64_t[::1] out = members, cursor = starts
    with nogil:
        for i in range(lengths.shape[0]):
            cursor[_group(lengths[i], &table[0], tabled, bounds, count) + 2] += 1
        for i in range(count):
            cursor[i + 2] += cursor[i + 1]
        # Filling a group moves its cursor from its start to the next group's.
        for i in range(lengths.shape[0]):
            group = _group(lengths[i], &table[0], tabled, bounds, count) + 1
            out[cursor[group]] = i
            cursor[group] += 1
    return members, starts[:count + 1]
