"""Chooses edges from rows: evenly, by weight, by LABOR or the latest, and around hidden ones."""

cimport cython
from libc.stdint cimport INT64_MIN, UINT64_MAX

from ndload._core.arrays.csr cimport (
    Ids,
    draw_weighted,
    id_at,
    neighbor_at,
    prefetch_row,
    prefetch_sums,
    weight_at,
)
from ndload._core.graph.idmap cimport find, label
from ndload._core.base.intrinsics cimport multiply_high, trailing_zeros
from ndload._core.base.rng cimport below, next_bits, unit
from ndload._core.base.vectors cimport append, reserve

cdef enum:
    FEW = 32  # Up to this fanout, repeats are found by scanning the earlier choices.
    AHEAD = 4  # How many rows early those that are drawn from unevenly are prefetched.


@cython.final
cdef class Chooser:
    """Scratch for one thread at a time. Its owner sets `rng` and `tree`."""

    def __cinit__(self):
        self.chosen = IdMap()

    cdef int choose(self, const Rows *rows, const Span *spans, const Hidden *hidden, int64_t count,
                    Rule rule, Vector *positions, Vector *ends) except -1 nogil:
        """Append each span's choices to `positions`, and then their number so far to `ends`.

        `hidden` is NULL, or has an entry for each span.
        """
        cdef int64_t i, degree, done = 0, room = positions.size + SLACK
        for i in range(count):
            degree = spans[i].end - spans[i].start
            room += rule.fanout if rule.replace and degree else min(degree, rule.fanout)
        reserve(positions, room)
        reserve(ends, ends.size + count)
        if not (rows.sums or hidden):
            return self.evenly(spans, count, rule, positions, ends)
        for i in range(count):  # Rows before `done` are chosen from.
            if i + AHEAD < count and rows.sums:
                prefetch_sums(rows, spans[i + AHEAD])
            if i + AHEAD < count and hidden and hidden[i + AHEAD].pairs:
                prefetch_row(rows, spans[i + AHEAD])
            if rows.sums or hidden[i].pairs:
                if done < i:
                    self.evenly(spans + done, i - done, rule, positions, ends)
                done = i + 1
                positions.size += self.unevenly(
                    rows, spans[i], hidden[i] if hidden else Hidden(NULL, 0, 0), rule,
                    positions.data + positions.size
                )
                append(ends, positions.size, 1)
        return self.evenly(spans + done, count - done, rule, positions, ends)

    cdef int by_labor(self, const Rows *rows, const Span *spans, const Hidden *hidden,
                      int64_t count, int64_t fanout, uint64_t stream, Vector *positions,
                      Vector *ends) except -1 nogil:
        """As `choose`, by LABOR-0 (Balin and Catalyurek, 2023).

        Each node has one random number from `stream`, and a row takes the neighbours whose number
        is below fanout / degree. So rows that share neighbours tend to take the same ones.
        """
        cdef int64_t i, j, degree
        cdef int64_t *out
        cdef uint64_t limit
        for i in range(count):
            if i + AHEAD < count and spans[i + AHEAD].end - spans[i + AHEAD].start > fanout:
                prefetch_row(rows, spans[i + AHEAD])
            degree = spans[i].end - spans[i].start
            reserve(positions, positions.size + degree + SLACK)
            out = positions.data + positions.size
            if hidden and hidden[i].pairs:
                degree = choose_last(rows, spans[i], hidden[i], Rule(degree, 0, 0, 0), out)
                limit = UINT64_MAX if degree <= fanout else UINT64_MAX // degree * fanout
                for j in range(degree):  # The visible edges, which are thinned in place.
                    positions.data[positions.size] = out[j]
                    positions.size += number_of(id_at(rows.indices, out[j]), stream) <= limit
            elif degree <= fanout:
                positions.size += choose_all(spans[i], out)
            else:
                limit = UINT64_MAX // degree * fanout
                positions.size += choose_below(rows.indices, spans[i], stream, limit, out)
            append(ends, positions.size, 1)
        return 0

    cdef int evenly(self, const Span *spans, int64_t count, Rule rule, Vector *positions,
                    Vector *ends) except -1 nogil:
        cdef int64_t *first = positions.data
        cdef int64_t *out
        cdef int64_t *sizes = ends.data + ends.size
        cdef int64_t i, degree, size = positions.size, fanout = rule.fanout
        cdef uint64_t rng = self.rng
        cdef Span span
        for i in range(count):
            span = spans[i]
            degree = span.end - span.start
            out = first + size
            if rule.replace and degree:
                size += choose_with_replacement(span, fanout, &rng, out)
            elif degree <= fanout or rule.last:
                span.start = span.end - min(degree, fanout)
                size += choose_all(span, out)
            elif degree <= SHORT_ROW:
                while not try_short_subset(span, fanout, &rng, &self.marks, out):
                    pass
                size += fanout
            else:
                size += choose_subset(span, fanout, &rng, self.seen(fanout), out)
            sizes[i] = size
        positions.size = size
        ends.size += count
        self.rng = rng
        return 0

    cdef int64_t unevenly(self, const Rows *rows, Span span, Hidden hidden, Rule rule,
                          int64_t *out) except -1 nogil:
        cdef int64_t count, degree = span.end - span.start
        if rule.last or degree == 0 or (degree <= rule.fanout and not rule.replace):
            return choose_last(rows, span, hidden, rule, out)
        cdef const Table *seen = self.seen(rule.fanout) if degree > SHORT_ROW else NULL
        count = choose_by_redrawing(
            rows, span, hidden, rule.fanout, rule.replace, &self.rng, &self.marks, seen, out
        )
        if count == rule.fanout:
            return count
        reserve(self.tree, 2 * degree)
        return choose_by_tree(
            rows, span, hidden, rule.fanout, rule.replace, &self.rng, <double *>self.tree.data, out,
            count
        )

    cdef const Table *seen(self, int64_t fanout) except? NULL nogil:
        """An empty set for the choices from one row, or NULL where a scan is quicker."""
        if fanout <= FEW:
            return NULL
        self.chosen.restart(fanout, fanout)
        return &self.chosen.table


# The ways of choosing from one row. Each writes CSR positions to `out` and returns how many.

cdef inline int64_t choose_all(Span span, int64_t *out) noexcept nogil:
    cdef int64_t i, start = span.start
    for i in range(SLACK):  # A loop to the row's own length would be mispredicted each time.
        out[i] = start + i
    for i in range(SLACK, span.end - start):
        out[i] = start + i
    return span.end - start


cdef inline uint64_t number_of(int64_t node, uint64_t stream) noexcept nogil:
    """A node's random number: a multiply-xorshift hash, with two of SplitMix64's constants.

    Every edge of a row is hashed, and only the high bits matter, so this is half of `mix`.
    """
    cdef uint64_t bits = (stream + <uint64_t>node) * 0xBF58476D1CE4E5B9ULL
    return (bits ^ (bits >> 32)) * 0x94D049BB133111EBULL


cdef inline int64_t choose_below(Ids neighbors, Span span, uint64_t stream, uint64_t limit,
                                 int64_t *out) noexcept nogil:
    """The edges from neighbours whose random number is at most `limit`.

    Choices are collected as bits. A branch on each would be mispredicted, and a store to a place
    that depends on them would hold up the next load.
    """
    cdef int64_t position, count = 0
    cdef uint64_t chosen
    while span.start < span.end:
        chosen = 0
        for position in range(min(span.start + 64, span.end) - 1, span.start - 1, -1):
            chosen = 2 * chosen + (number_of(id_at(neighbors, position), stream) <= limit)
        while chosen:
            out[count] = span.start + trailing_zeros(chosen)
            count += 1
            chosen &= chosen - 1  # Clears the lowest bit.
        span.start += 64
    return count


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
    """`choose_subset` for a short row, at half the cost. If it fails, which is rare, call again.

    One random word gives five picks, as in Brackett-Rozinsky and Lemire's batched ranged integers.
    Marks take the place of a set: an edge is chosen if its mark is this call's stamp.
    """
    cdef int64_t _, mark, stamp = marks.stamp + 1
    cdef uint64_t bits, pick, first, degree = span.end - span.start, edge = degree - fanout
    marks.stamp = stamp
    while edge < degree:
        first, bits = edge, next_bits(rng)
        for _ in range(5):
            pick = multiply_high(bits, edge + 1)
            bits *= edge + 1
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
    if hidden.since > INT64_MIN and id_at(rows.times, position) < hidden.since:
        return False
    return find(hidden.pairs, hidden.offset + neighbor_at(rows, position)) >= 0


cdef inline int64_t choose_last(const Rows *rows, Span span, Hidden hidden, Rule rule,
                                int64_t *out) except -1 nogil:
    """The last `fanout` edges that are neither hidden nor of weight 0, in the row's order."""
    cdef int64_t i, position = span.end, count = 0
    cdef bint keeps_zeros = rule.takes_weightless and span.end - span.start <= rule.fanout
    while position > span.start and count < rule.fanout:
        position -= 1
        # A rise in the sums, which are in the cache, proves the weight to be above 0.
        if rows.sums and not keeps_zeros and not (
            rows.sums[position] > (rows.sums[position - 1] if position > span.start else 0)
            or weight_at(rows, position) > 0
        ):
            continue
        out[count] = position
        if not is_hidden(rows, hidden, position):
            count += 1
    for i in range(count // 2):
        out[i], out[count - 1 - i] = out[count - 1 - i], out[i]
    return count


cdef inline int64_t choose_by_redrawing(const Rows *rows, Span span, Hidden hidden, int64_t fanout,
                                        bint replace, uint64_t *rng, Marks *marks,
                                        const Table *seen, int64_t *out) except -1 nogil:
    """Rejection sampling: draw from the whole row, and throw away hidden edges and repeats.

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
            elif count < fanout and not is_repeat(out, count, position, seen):
                count += 1
    rng[0] = state
    return count


cdef inline int64_t choose_by_tree(const Rows *rows, Span span, Hidden hidden, int64_t fanout,
                                   bint replace, uint64_t *rng, double *tree, int64_t *out,
                                   int64_t count) except -1 nogil:
    """Add to `out[:count]` from a binary tree of sums, with room for twice the row.

    Sums are added up afresh after each removal, never subtracted from, so that the smallest
    weight keeps its exact share once the large ones are gone.
    """
    cdef int64_t i, degree = span.end - span.start
    cdef double *leaves = tree + degree
    cdef double target, largest = 0
    cdef bint right
    for i in range(degree):
        leaves[i] = weight_at(rows, span.start + i) if rows.weights else 1
        if is_hidden(rows, hidden, span.start + i):
            leaves[i] = 0
        largest = max(largest, leaves[i])
    if largest > 1e280 or largest < 1e-280:  # Sums would overflow, or products lose precision.
        for i in range(degree):
            leaves[i] *= 1e-30 if largest > 1 else 1e60
    if not replace:
        for i in range(count):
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
