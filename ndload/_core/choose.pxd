# The ways of choosing edges from one row. Each writes CSR positions to `out` and returns how many.
from libc.stdint cimport int64_t, uint64_t

from .csr cimport Rows, Span, draw_weighted, neighbor_at, weight_at
from .idmap cimport Table, find, label
from .intrinsics cimport multiply_high
from .rng cimport below, next_bits, unit

cdef enum:
    FEW = 32  # Up to this fanout, repeats are found by scanning the earlier choices.
    SLACK = 16  # `out` has this much room past the choices, for loops of a fixed length.
    SHORT_ROW = 2048  # Five numbers below this take 55 bits, so one random word gives them all.


# Which edges of a short row are chosen: those whose mark is the latest stamp.
cdef struct Marks:
    int64_t stamp
    int64_t[SHORT_ROW] of


# The edges of one row that must not be chosen: those whose `offset + neighbour` is in `pairs`.
cdef struct Hidden:
    const Table *pairs  # NULL if there are none.
    int64_t offset


cdef inline int64_t choose_all(Span span, int64_t *out) noexcept nogil:
    cdef int64_t i, start = span.start
    for i in range(SLACK):  # A loop to the row's own length would be mispredicted each time.
        out[i] = start + i
    for i in range(SLACK, span.end - start):
        out[i] = start + i
    return span.end - start


cdef inline bint is_repeat(const int64_t *out, int64_t count, int64_t position,
                           const Table *seen) noexcept nogil:
    """Whether `position` is in `out[:count]`. `seen`, unless NULL, learns the ones that are not."""
    cdef int64_t i
    cdef bint repeat = False
    if seen:
        return label(seen, position, count) != count
    for i in range(count):
        repeat |= out[i] == position
    return repeat


cdef inline int64_t choose_subset(Span span, int64_t fanout, uint64_t *rng, const Table *seen,
                                  int64_t *out) noexcept nogil:
    """Floyd's algorithm: a uniform subset of a row that is longer than `fanout`.

    Each of the row's last `fanout` edges in turn draws an edge up to itself, and stands in if that
    is chosen already.
    """
    cdef int64_t i, pick, last = span.end - span.start - fanout
    for i in range(fanout):
        pick = span.start + below(rng, last + i + 1)
        if is_repeat(out, i, pick, seen):
            pick = span.start + last + i
            if seen:
                label(seen, pick, i)
        out[i] = pick
    return fanout


cdef inline bint try_short_subset(Span span, int64_t fanout, uint64_t *rng, Marks *marks,
                                  int64_t *out) noexcept nogil:
    """`choose_subset` for a short row, at half the cost. If it fails, which is rare, call again."""
    cdef int64_t _, pick, mark, first, degree = span.end - span.start, edge = degree - fanout
    cdef int64_t stamp = marks.stamp + 1
    cdef uint64_t bits
    marks.stamp = stamp
    while edge < degree:
        first, bits = edge, next_bits(rng)
        for _ in range(5):
            pick = multiply_high(bits, edge + 1)
            bits *= <uint64_t>(edge + 1)
            # No address here depends on a load, so one draw need not wait for the last.
            mark = marks.of[pick]
            marks.of[edge] = mark
            marks.of[pick] = stamp
            out[0] = span.start + (edge if mark == stamp else pick)
            out += 1
            edge += 1
            if edge == degree:
                break
        if bits >> 55 == 0 and is_biased(bits, first, edge):
            return False
    return True


cdef inline bint is_biased(uint64_t rest, int64_t first, int64_t end) noexcept nogil:
    """The test of `below`, for draws that together are one below the product of their bounds."""
    cdef uint64_t product = 1
    cdef int64_t edge
    for edge in range(first, end):
        product *= edge + 1
    return rest < (0 - product) % product


cdef inline int64_t choose_with_replacement(Span span, int64_t fanout, uint64_t *rng,
                                            int64_t *out) noexcept nogil:
    cdef int64_t i
    for i in range(fanout):
        out[i] = span.start + below(rng, span.end - span.start)
    return fanout


cdef inline int is_hidden(const Rows *rows, Hidden hidden, int64_t position) except -1 nogil:
    if not hidden.pairs:
        return False
    return find(hidden.pairs, hidden.offset + neighbor_at(rows, position)) >= 0


cdef inline int64_t choose_last(const Rows *rows, Span span, Hidden hidden, int64_t fanout,
                                int64_t *out) except -1 nogil:
    """The last `fanout` edges that are neither hidden nor of weight 0, in the row's order."""
    cdef int64_t i, position = span.end, count = 0
    while position > span.start and count < fanout:
        position -= 1
        # A rise in the sums, which are in the cache, proves the weight to be above 0.
        if rows.sums and not (
            rows.sums[position] > (rows.sums[position - 1] if position > span.start else 0)
            or weight_at(rows, position) > 0
        ):
            continue
        out[count] = position
        count += not is_hidden(rows, hidden, position)
    for i in range(count // 2):
        out[i], out[count - 1 - i] = out[count - 1 - i], out[i]
    return count


cdef inline int64_t choose_by_redrawing(const Rows *rows, Span span, Hidden hidden, int64_t fanout,
                                        bint replace, uint64_t *rng, Marks *marks,
                                        const Table *seen, int64_t *out) except -1 nogil:
    """Draw from the whole row, and throw away hidden edges and repeats.

    That is exact but may never end, so it stops after about the work of `choose_by_tree`, which
    can go on from there: a rejected draw says nothing about the next accepted one.
    """
    cdef int64_t[FEW] drawn
    cdef int64_t i, position, wanted, count = 0, degree = span.end - span.start
    cdef int64_t budget = 4 * fanout + degree // 8, stamp = marks.stamp + 1
    cdef int64_t spare = fanout if degree < 4 * fanout and not replace else 0
    cdef uint64_t state = rng[0]
    if rows.sums and not rows.sums[span.end - 1] > 1e-280:  # Smaller products lose precision.
        return 0
    marks.stamp = stamp
    while count < fanout and budget > 0:
        # Where repeats are common, spare draws cost less than more rounds.
        wanted = min(fanout - count + spare, <int64_t>FEW)
        budget -= wanted
        if rows.sums:
            draw_weighted(rows, span, &state, drawn, wanted)
        else:
            choose_with_replacement(span, wanted, &state, drawn)
        for i in range(wanted):
            position = drawn[i]
            if is_hidden(rows, hidden, position):
                continue
            out[count] = position
            if replace:
                count += 1
            elif degree <= SHORT_ROW:
                count = min(count + (marks.of[position - span.start] != stamp), fanout)
                marks.of[position - span.start] = stamp
            elif count < fanout:
                count += not is_repeat(out, count, position, seen)
    rng[0] = state
    return count


cdef inline int64_t redraw_by_node(const Rows *rows, const Rows *by_node, Span span, int64_t fanout,
                                   uint64_t *rng, Marks *marks, const Table *seen, double *sums,
                                   int64_t *out) except -1 nogil:
    """`choose_by_redrawing` with each edge weighted by its neighbour. `sums` has room for a row."""
    cdef Rows summed = rows[0], weights = by_node[0]
    cdef int64_t i, count, degree = span.end - span.start
    cdef double total = 0
    for i in range(degree):
        total += weight_at(&weights, neighbor_at(&summed, span.start + i))
        sums[i] = total
    if total > 1e300:
        return 0
    summed.sums = sums
    count = choose_by_redrawing(
        &summed, Span(0, degree), Hidden(NULL, 0), fanout, False, rng, marks, seen, out
    )
    for i in range(count):
        out[i] += span.start
    return count


cdef inline int64_t choose_by_tree(const Rows *rows, const Rows *by_node, Span span, Hidden hidden,
                                   int64_t fanout, bint replace, uint64_t *rng, double *tree,
                                   int64_t *out, int64_t count) except -1 nogil:
    """Add to `out[:count]` from a binary tree of sums, with room for twice the row.

    Sums are added up afresh after each removal, never subtracted from, so that the smallest
    weight keeps its exact share once the large ones are gone.
    """
    cdef int64_t i, degree = span.end - span.start
    cdef double *leaves = tree + degree
    cdef double target, largest = 0
    cdef bint right
    for i in range(degree):
        if by_node:
            leaves[i] = weight_at(by_node, neighbor_at(rows, span.start + i))
        else:
            leaves[i] = weight_at(rows, span.start + i) if rows.weights else 1
        if is_hidden(rows, hidden, span.start + i):
            leaves[i] = 0
        largest = max(largest, leaves[i])
    if largest > 1e280 or largest < 1e-280:
        for i in range(degree):
            leaves[i] *= 1e-30 if largest > 1 else 1e60
    for i in range(0 if replace else count):
        leaves[out[i] - span.start] = 0
    for i in range(degree - 1, 0, -1):
        tree[i] = tree[2 * i] + tree[2 * i + 1]
    while count < fanout and tree[1] > 0:
        target = unit(rng) * tree[1]
        i = 1
        while i < degree:  # tree[i] stays above 0, however the target is rounded.
            right = (target >= tree[2 * i]) & (tree[2 * i + 1] > 0)
            target -= tree[2 * i] * right
            i = 2 * i + right
        out[count] = span.start + i - degree
        count += 1
        if not replace:
            tree[i] = 0
            while i > 1:
                i >>= 1
                tree[i] = tree[2 * i] + tree[2 * i + 1]
    return count
