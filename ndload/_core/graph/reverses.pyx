"""Finds repeated edges, such as reverses that were added to a list which already had them."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from ndload._core.arrays.csr cimport Csr, Ids, Rows, Span, id_at, pin_ids, row_span
from ndload._core.base.rng cimport child
from ndload._core.graph.idmap cimport IdMap, Table, find, label

import numpy as np


# What makes two edges of a row the same. `data` is NULL for values that the graph lacks.
cdef struct Traits:
    Ids neighbors
    Ids weights
    Ids times


def find_repeats(Csr csr not None, edge_ids, weights, times, bint all_kinds):
    """Return a mask of the added reverses that equal a listed edge of their row.

    With `all_kinds`, it marks each edge that equals an earlier one instead. Added reverses have
    negative `edge_ids`. `weights` and `times` are None, or integers that are equal where they are.
    """
    cdef Rows rows = csr.rows
    cdef list pins = []
    cdef Ids ids = pin_ids(pins, edge_ids, rows.indices.size)
    cdef Traits traits = Traits(rows.indices, Ids(NULL, 0, False), Ids(NULL, 0, False))
    if weights is not None:
        traits.weights = pin_ids(pins, weights, rows.indices.size)
    if times is not None:
        traits.times = pin_ids(pins, times, rows.indices.size)
    result = np.zeros(rows.indices.size, bool)
    cdef uint8_t[::1] repeats = result.view(np.uint8)
    cdef IdMap seen = IdMap()  # From an edge's key to the first offset in the row that has it.
    cdef Table table
    cdef Span span
    cdef int64_t row, i, first
    with nogil:
        for row in range(rows.num_rows):
            row_span(&rows, row, &span)
            seen.restart(span.end - span.start, span.end - span.start)
            table = seen.table
            for i in range(span.start, span.end):
                if all_kinds or id_at(ids, i) >= 0:
                    first = label(&table, key_of(&traits, i, &table, span.start), i - span.start)
                    repeats[i] = all_kinds and first != i - span.start
            for i in range(span.start, span.end):
                if not all_kinds and id_at(ids, i) < 0:
                    repeats[i] = find(&table, key_of(&traits, i, &table, span.start)) >= 0
    return result


cdef inline int64_t key_of(const Traits *traits, int64_t position, const Table *table,
                           int64_t row_start) noexcept nogil:
    """A key that `table` holds only if it has an edge equal to the one at `position`."""
    cdef int64_t offset, neighbor = id_at(traits.neighbors, position)
    if not traits.weights.data and not traits.times.data:
        return neighbor
    cdef int64_t weight = value_at(traits.weights, position)
    cdef int64_t time = value_at(traits.times, position)
    cdef uint64_t key = child(child(neighbor, weight), time)
    while True:  # Three values are hashed into one, so a different edge may have taken the key.
        offset = find(table, key)
        if offset < 0 or (
            id_at(traits.neighbors, row_start + offset) == neighbor
            and value_at(traits.weights, row_start + offset) == weight
            and value_at(traits.times, row_start + offset) == time
        ):
            return key
        key += 1


cdef inline int64_t value_at(Ids values, int64_t position) noexcept nogil:
    return id_at(values, position) if values.data else 0
