"""Assigns pieces to rows of fixed capacity.

The pieces are numbered by rising length: those from `starts[k]` to `starts[k + 1]` have length
`lengths[k]`, from 1 to the capacity. Saved states depend on the result, ties included.
"""

from libc.stdint cimport int64_t, uint64_t

from .rng cimport below

import numpy as np

cdef enum:
    MAX_RETRIES = 2000  # pieces taken back in the search for one row


def _check(lengths, starts, capacity):
    lengths, starts = np.asarray(lengths), np.asarray(starts)
    rising = np.diff(lengths, prepend=0).min(initial=1) > 0 and np.diff(starts).min(initial=1) > 0
    if not rising or len(starts) != len(lengths) + 1 or starts[0] or (lengths > capacity).any():
        raise ValueError(f"these are not sorted pieces for rows of {capacity}")


def best_fit(const int64_t[::1] lengths not None, const int64_t[::1] starts not None,
             int64_t capacity):
    """Return each piece's row, when the longest go first, each into the fullest row it fits."""
    _check(lengths, starts, capacity)
    result = np.empty(starts[lengths.shape[0]], np.int64)
    cdef int64_t[::1] row_of = result
    # Rows too full for the present length wait in linked lists, one for each amount of room.
    # The others are on a stack with the fullest on top, so no step needs a search.
    cdef int64_t[::1] waiting = np.full(capacity + 1, -1, np.int64)
    cdef int64_t[::1] link = np.empty_like(result), room = np.empty_like(result)
    cdef int64_t k, piece, row, length, top = -1, rows = 0, reached = capacity
    with nogil:
        for k in range(lengths.shape[0] - 1, -1, -1):
            length = lengths[k]
            while reached > length:
                reached -= 1
                while waiting[reached] >= 0:
                    row = waiting[reached]
                    waiting[reached] = link[row]
                    link[row], top = top, row
            for piece in range(starts[k], starts[k + 1]):
                if top < 0:
                    top, rows = rows, rows + 1
                    link[top], room[top] = -1, capacity
                row_of[piece] = row = top
                room[row] -= length
                if room[row] < length:
                    top = link[row]
                    link[row], waiting[room[row]] = waiting[room[row]], row
    return result


cdef struct Search:
    const int64_t *lengths
    int64_t *left  # pieces of each length that have no row yet
    int64_t *used  # of those, how many are in `trial`
    int64_t *lower  # leads from a length that has run out towards the next shorter one
    int64_t *trial
    int64_t *best


cdef inline int64_t _longest(Search *search, int64_t k, int64_t room) noexcept nogil:
    """Return the longest kind of piece, up to `k`, that is available and fits `room`, or -1."""
    cdef int64_t middle, low = -1
    if k >= 0 and search.lengths[k] > room:
        while k - low > 1:
            middle = low + (k - low) // 2
            low, k = (middle, k) if search.lengths[middle] <= room else (low, middle)
        k = low
    while k >= 0 and search.left[k] == search.used[k]:
        low = search.lower[k]
        if low >= 0 and search.left[low] == 0:
            search.lower[k] = search.lower[low]
        k = low
    return k


cdef int64_t _fill_row(Search *search, int64_t k, int64_t capacity) noexcept nogil:
    """Put into `best` the fullest row found that starts with kind `k`, and return its pieces."""
    cdef int64_t i, depth = 0, best_depth = 0, retries = 0, room = capacity, least = capacity
    while True:
        while k >= 0:
            search.trial[depth] = k
            search.used[k] += 1
            depth, room = depth + 1, room - search.lengths[k]
            k = _longest(search, k, room)
        if room < least:
            least, best_depth = room, depth
            for i in range(depth):
                search.best[i] = search.trial[i]
        if least == 0 or depth == 1 or retries == MAX_RETRIES:
            break
        retries, depth = retries + 1, depth - 1
        k = search.trial[depth]
        search.used[k] -= 1
        room += search.lengths[k]
        k = _longest(search, k - 1, room)
    for i in range(depth):
        search.used[search.trial[i]] = 0
    return best_depth


def least_slack(const int64_t[::1] lengths not None, const int64_t[::1] starts not None,
                int64_t capacity):
    """Return each piece's row, when each row is searched for pieces that fill it exactly.

    A row that is found is repeated while its pieces last, so searches are about as many as lengths.
    """
    _check(lengths, starts, capacity)
    cdef int64_t kinds = lengths.shape[0], total = starts[kinds]
    result = np.empty(total, np.int64)
    if total == 0:
        return result
    cdef int64_t[::1] row_of = result, left = np.diff(starts), used = np.zeros(kinds, np.int64)
    cdef int64_t[::1] lower = np.arange(-1, kinds - 1, dtype=np.int64)
    cdef int64_t[:, ::1] rows = np.empty((2, min(total, capacity)), np.int64)
    cdef Search search = Search(&lengths[0], &left[0], &used[0], &lower[0], &rows[0, 0],
                                &rows[1, 0])
    cdef int64_t i, k, count, repeats, row = 0, longest = kinds - 1
    with nogil:
        while longest >= 0:
            count, repeats = _fill_row(&search, longest, capacity), total
            for i in range(count):
                k = search.best[i]
                used[k] += 1
                repeats = min(repeats, left[k] // used[k])
            for _ in range(repeats):
                for i in range(count):
                    k = search.best[i]
                    left[k], used[k] = left[k] - 1, 0
                    row_of[starts[k] + left[k]] = row
                row += 1
            longest = _longest(&search, longest, capacity)
    return result


def shuffle_runs(int64_t[::1] values not None, const int64_t[::1] starts not None, uint64_t seed):
    """Shuffle each `values[starts[k]:starts[k + 1]]` in place."""
    cdef int64_t k, i, j
    for k in range(starts.shape[0] - 1):
        if not 0 <= starts[k] <= starts[k + 1] <= values.shape[0]:
            raise ValueError(f"run {k} lies outside the values")
    with nogil:
        for k in range(starts.shape[0] - 1):
            for i in range(starts[k] + 1, starts[k + 1]):
                j = starts[k] + <int64_t>below(&seed, i + 1 - starts[k])
                values[i], values[j] = values[j], values[i]
