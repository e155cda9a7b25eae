cimport cython
from libc.stdint cimport int64_t, uint64_t

from ndload._core.arrays.csr cimport Rows, Span
from ndload._core.graph.idmap cimport IdMap, Table
from ndload._core.base.vectors cimport Vector

cdef enum:
    SLACK = 8  # Outputs have this much room past their ends, for loops of a fixed length.
    SHORT_ROW = 2048  # Five numbers below this take 55 bits, so one random word gives them all.


# Which edges of a short row are chosen: those whose mark is the latest stamp.
cdef struct Marks:
    int64_t stamp
    int64_t[SHORT_ROW] of


# The edges of one row that must not be chosen: those whose `offset + neighbour` is in `pairs`.
cdef struct Hidden:
    const Table *pairs  # NULL if there are none.
    int64_t offset
    int64_t since  # Edges before this time are not hidden. INT64_MIN in a graph without times.


cdef struct Rule:
    int64_t fanout  # Above 0.
    bint replace
    bint last  # Take the end of the span, and draw nothing.
    bint takes_weightless  # A row that is taken whole keeps its edges of weight 0.


@cython.final
cdef class Chooser:
    cdef uint64_t rng
    cdef Vector *tree  # Holds the doubles of `choose_by_tree`.
    cdef IdMap chosen
    cdef Marks marks

    cdef int choose(self, const Rows *rows, const Span *spans, const Hidden *hidden, int64_t count,
                    Rule rule, Vector *positions, Vector *ends) except -1 nogil
    cdef int by_labor(self, const Rows *rows, const Span *spans, const Hidden *hidden,
                      int64_t count, int64_t fanout, uint64_t stream, Vector *positions,
                      Vector *ends) except -1 nogil
    cdef int evenly(self, const Span *spans, int64_t count, Rule rule, Vector *positions,
                    Vector *ends) except -1 nogil
    cdef int64_t unevenly(self, const Rows *rows, Span span, Hidden hidden, Rule rule,
                          int64_t *out) except -1 nogil
    cdef const Table *seen(self, int64_t fanout) except? NULL nogil
