"""Checks Megatron's index of sequences, without copying it."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy


def first_misfit(const uint8_t[::1] lengths, const uint8_t[::1] starts, int64_t token_size,
                 int64_t end):
    """Return the first sequence that does not end where the next starts, or the last at `end`.

    Returns -1 if all do. `lengths` has the bytes of int32 counts of tokens, and `starts` those of
    int64 places in bytes, since a file has neither aligned.
    """
    cdef int64_t i, count = lengths.shape[0] // 4
    cdef int32_t length
    cdef uint64_t start, limit  # Damaged values may overflow, which only unsigned ones may do.
    if starts.shape[0] != 8 * count:
        raise ValueError("each sequence needs one start")
    for i in range(count):
        memcpy(&length, &lengths[4 * i], 4)
        memcpy(&start, &starts[8 * i], 8)
        limit = end
        if i + 1 < count:
            memcpy(&limit, &starts[8 * (i + 1)], 8)
        if length < 0 or start + <uint64_t>(length * token_size) != limit:
            return i
    return -1
