"""Cuts a row of samples into batches under several budgets."""

from libc.stdint cimport int64_t

import numpy as np


def next_fit(const int64_t[:, ::1] before not None, const int64_t[::1] budgets not None):
    """Return where batches start, and then the end. Each takes samples while all budgets hold.

    `before[kind, i]` is how much of a kind the first i samples have. A batch has at least one.
    """
    if before.shape[0] != budgets.shape[0] or before.shape[1] == 0:
        raise ValueError("each budget needs a row of running totals")
    result = np.zeros(before.shape[1], np.int64)
    cdef int64_t[::1] cuts = result
    cdef Py_ssize_t kind, end, start = 0, count = 0, total = before.shape[1] - 1
    with nogil:
        for end in range(2, total + 1):
            for kind in range(budgets.shape[0]):
                if before[kind, end] - before[kind, start] > budgets[kind]:
                    start = end - 1
                    count += 1
                    cuts[count] = start
                    break
        if total:
            count += 1
            cuts[count] = total
    return result[:count + 1].copy()
