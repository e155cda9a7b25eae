"""Finds the segments in rows that were cut from documents end to end."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memchr

import numpy as np


def mark_segments(const uint8_t[:, ::1] ends, int64_t[:, ::1] positions, int32_t[:, ::1] ids):
    """Fill in position and segment ids, and return cu_seqlens and the longest segment.

    `ends` is 1 at each document's last token. The three have one shape, of under 2**31 cells.
    """
    cdef int64_t row, start, length, t, width = ends.shape[1], count = 0, longest = 0
    cdef int32_t segment
    cdef const uint8_t *end
    found = np.zeros(np.count_nonzero(ends) + ends.shape[0] + 1, np.int32)
    cdef int32_t[::1] bounds = found
    with nogil:
        for row in range(ends.shape[0]):
            start, segment = 0, 1
            while start < width:
                end = <const uint8_t *>memchr(&ends[row, start], 1, width - start)
                length = end - &ends[row, start] + 1 if end else width - start
                for t in range(length):
                    positions[row, start + t] = t
                    ids[row, start + t] = segment
                start, segment, count = start + length, segment + 1, count + 1
                bounds[count] = <int32_t>(row * width + start)
                longest = max(longest, length)
    return found[:count + 1], longest
