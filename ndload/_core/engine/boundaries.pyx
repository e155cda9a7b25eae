"""The cheapest way to cut sorted lengths into buckets when each bucket has a price."""

from libc.stdint cimport int64_t

import numpy as np


cdef void _choose_starts(const int64_t[::1] lengths, const int64_t[::1] before,
                         const int64_t[::1] latest, int64_t price,
                         int64_t[:, ::1] scratch) noexcept nogil:
    """Set `scratch[0, end]` to where the last bucket of the best cut of `lengths[:end]` starts.

    Starting at i costs `cost[i] - before[i] * length` plus a constant: a line in the bucket's
    length. Slopes and lengths are both sorted, so the lower envelope is a queue of `lines`, each
    the strictly best from the length in `since` on. Ties stay with the earlier start, which gives
    the fewest buckets.
    """
    cdef int64_t *start = &scratch[0, 0]
    cdef int64_t *cost = &scratch[1, 0]
    cdef int64_t *lines = &scratch[2, 0]
    cdef int64_t *since = &scratch[3, 0]
    cdef int64_t end, best, rise, crossing, head = 0, tail = 0, offered = 0
    start[0] = cost[0] = 0
    for end in range(1, lengths.shape[0] + 1):
        while offered <= min(latest[end - 1], end - 1):
            if start[offered] >= 0:
                crossing = 0
                while tail > head:
                    best = lines[tail - 1]
                    rise = cost[offered] - cost[best]
                    crossing = rise // (before[offered] - before[best]) + 1 if rise >= 0 else 0
                    if crossing > since[tail - 1]:
                        break
                    tail -= 1
                lines[tail], since[tail] = offered, crossing
                tail += 1
            offered += 1
        while tail - head > 1 and since[head + 1] <= lengths[end - 1]:
            head += 1
        start[end] = -1
        if tail > head:
            start[end] = best = lines[head]
            cost[end] = cost[best] + (before[end] - before[best]) * lengths[end - 1] + price


def cheapest_cuts(const int64_t[::1] lengths not None, const int64_t[::1] before not None,
                  const int64_t[::1] latest not None, int64_t price):
    """Return the cuts, from 0 to `len(lengths)`, that minimise padded size plus `price` a bucket.

    `lengths` rise, `before[i]` samples are shorter than `lengths[i]`, and a bucket that ends with
    `lengths[i]` starts at `latest[i]` or earlier.
    """
    cdef Py_ssize_t i, end = lengths.shape[0]
    if before.shape[0] != end + 1 or latest.shape[0] != end or end == 0 or latest[end - 1] < 0:
        raise ValueError("lengths, before and latest do not describe any buckets")
    for i in range(end):
        if before[i] >= before[i + 1]:
            raise ValueError("each length needs a sample")
    cdef int64_t[:, ::1] scratch = np.empty((4, end + 1), np.int64)
    with nogil:
        _choose_starts(lengths, before, latest, price, scratch)
        i = end
        scratch[1, i] = end
        while end > 0:
            i -= 1
            scratch[1, i] = end = scratch[0, end]
    return np.array(scratch[1, i:])
