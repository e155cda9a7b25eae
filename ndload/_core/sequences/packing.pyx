"""Assigns pieces to rows of fixed capacity.

The pieces are numbered by rising length: those from `starts[k]` to `starts[k + 1]` have length
`lengths[k]`, from 1 to the capacity. Saved states depend on the result, ties included.
"""

from libc.stdint cimport int64_t, uint64_t

from ndload._core.base.rng cimport below

import numpy as np

cdef enum:
    MAX_DRAWN_ROWS = 250  # in the search for one row
    FULL_ENOUGH = 1000  # A row with one part in this many empty ends the search.
    SMALLEST_SHARE = 200  # A row is repeated for one part in this many of the pieces left.


def _check(lengths, starts, capacity):
    lengths, starts = np.asarray(lengths), np.asarray(starts)
    rising = np.diff(lengths, prepend=0).min(initial=1) > 0 and np.diff(starts).min(initial=1) > 0
    if not rising or len(starts) != len(lengths) + 1 or starts[0] or (lengths > capacity).any():
        raise ValueError(f"these are not sorted pieces for rows of {capacity}")


def best_fit(const int64_t[::1] lengths not None, const int64_t[::1] starts not None,
             int64_t capacity):
    """Return each piece's row by best-fit decreasing (Johnson, 1973).

    The longest pieces go first, each into the fullest row that it fits.
    """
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


cdef inline void _add(int64_t[::1] tree, int64_t k, int64_t change) noexcept nogil:
    """Change the count of kind `k` in a Fenwick tree, whose entries are numbered from 1."""
    k += 1
    while k < tree.shape[0]:
        tree[k] += change
        k += k & -k


cdef inline int64_t _count_first(const int64_t[::1] tree, int64_t kinds) noexcept nogil:
    cdef int64_t count = 0
    while kinds:
        count += tree[kinds]
        kinds &= kinds - 1
    return count


cdef inline int64_t _kind_at(const int64_t[::1] tree, int64_t place) noexcept nogil:
    """Return the kind of the piece at `place` among those counted. The size is a power of 2."""
    cdef int64_t k = 0, step = tree.shape[0] // 2
    while step:
        if tree[k + step] <= place:
            k += step
            place -= tree[k]
        step //= 2
    return k


def drawn_fit(const int64_t[::1] lengths not None, const int64_t[::1] starts not None,
              int64_t capacity):
    """Return each piece's row, when each row is the fullest of some drawn from the pieces left.

    Drawing uses the lengths up evenly. Taking the longest first leaves those that fit worst.
    A kind is one of `lengths`, and a Fenwick tree counts the pieces that are left of each.
    """
    _check(lengths, starts, capacity)
    cdef int64_t kinds = lengths.shape[0], total = starts[kinds]
    result = np.empty(total, np.int64)
    cdef int64_t[::1] row_of = result, left = np.diff(starts), used = np.zeros(kinds, np.int64)
    cdef int64_t[::1] tree = np.zeros(1 << int(kinds).bit_length(), np.int64)
    cdef int64_t[::1] trial = np.empty(min(total, capacity), np.int64), best = np.empty_like(trial)
    cdef const int64_t[::1] kinds_within = np.searchsorted(
        lengths, np.arange(capacity + 1), "right").astype(np.int64)
    cdef int64_t i, k, depth, room, least, fitting, repeats, count = 0, row = 0
    cdef uint64_t seed = 0
    with nogil:
        for k in range(kinds):
            _add(tree, k, left[k])
        while total:
            least = capacity
            for _ in range(MAX_DRAWN_ROWS):
                depth, room, fitting = 0, capacity, total
                while fitting:
                    # The longest goes first. A draw that does not fit takes the longest that does.
                    i = below(&seed, total - depth) if depth else fitting
                    trial[depth] = k = _kind_at(tree, min(i, fitting - 1))
                    _add(tree, k, -1)
                    depth, room = depth + 1, room - lengths[k]
                    fitting = _count_first(tree, kinds_within[room])
                for i in range(depth):
                    _add(tree, trial[i], 1)
                if room < least:
                    least, count = room, depth
                    for i in range(depth):
                        best[i] = trial[i]
                if least <= capacity // FULL_ENOUGH or depth == 1:
                    break
            repeats = total // (count * SMALLEST_SHARE) + 1
            for i in range(count):
                k = best[i]
                used[k] += 1
                repeats = min(repeats, left[k] // used[k])
            for i in range(count):
                _add(tree, best[i], -repeats)
            for _ in range(repeats):
                for i in range(count):
                    k = best[i]
                    left[k], used[k] = left[k] - 1, 0
                    row_of[starts[k] + left[k]] = row
                row += 1
            total -= repeats * count
    return result


def shuffle_runs(int64_t[::1] values not None, const int64_t[::1] starts not None, uint64_t seed):
    """Shuffle each `values[starts[k]:starts[k + 1]]` in place, by Fisher-Yates."""
    cdef int64_t k, i, j
    for k in range(starts.shape[0] - 1):
        if not 0 <= starts[k] <= starts[k + 1] <= values.shape[0]:
            raise ValueError(f"run {k} lies outside the values")
    with nogil:
        for k in range(starts.shape[0] - 1):
            for i in range(starts[k] + 1, starts[k + 1]):
                j = starts[k] + <int64_t>below(&seed, i + 1 - starts[k])
                values[i], values[j] = values[j], values[i]
