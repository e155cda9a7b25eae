"""Decides which pieces of which sequences share a row."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ndload._base.arguments import one_of
from ndload._core.engine.grouping import group_by_length
from ndload._core.sequences.packing import best_fit, drawn_fit, shuffle_runs
from ndload.engine.plans.length import histogram, too_long_error

Ints = NDArray[np.int64]

TooLong = Literal["split", "truncate", "drop", "error"]
# Lengths with fewer pieces than RARE are joined into classes of about CLASS_SIZE.
RARE, CLASS_SIZE = 4, 8
# Rows that are this full, in percent, are good enough to look no further.
FULL_PERCENT = 99


class Pieces(NamedTuple):
    """Whole sequences, or parts of them."""

    sequences: Ints  # the number of each one's sequence
    begins: Ints  # where it begins in the values of all sequences
    lengths: Ints


class Packing:
    """Row r has the places from `row_starts[r]` to `row_starts[r + 1]`, each for a class of pieces.

    Those are fixed, so all epochs have as many rows and are as full. What changes is which piece
    of a class takes which of its places. A class is one length, or a few close ones that are rare.
    """

    def __init__(self, offsets: Ints, capacity: int, too_long: TooLong) -> None:
        one_of("too_long", too_long, TooLong)
        sequences, begins, lengths = np.arange(len(offsets) - 1), offsets[:-1], np.diff(offsets)
        self.num_too_long = int(np.count_nonzero(lengths > capacity))
        if self.num_too_long:
            whole = Pieces(sequences, begins, lengths)
            sequences, begins, lengths = _shorten(whole, capacity, too_long)
        distinct, _ = histogram(lengths)
        distinct = distinct[distinct > 0]
        # The first group has the empty sequences, and the last, of longer ones, has none.
        members, starts = group_by_length(lengths, np.append(0, distinct))
        num_empty = starts[1]
        members = members[num_empty:]
        self._sequences, self._begins = sequences[members], begins[members]
        del members, sequences, lengths  # Each is as long as the data set, and the fit needs more.
        starts = starts[1:-1] - num_empty
        self._distinct, self._counts = distinct, np.diff(starts)
        self.num_tokens = int(distinct @ self._counts)
        rows, self._classes = _fit_classes(distinct, starts, capacity)
        self.num_rows = _count(rows)
        self._places, row_starts = group_by_length(rows, np.arange(self.num_rows, dtype=np.int64))
        self.row_starts = row_starts[:-1]

    def pieces(self, seed: int | None) -> Pieces:
        """Return the piece in each place."""
        order = np.arange(len(self._places), dtype=np.int64)
        if seed is not None:
            shuffle_runs(order, self._classes, seed)
        order = order[self._places]
        lengths = np.repeat(self._distinct, self._counts)[order]
        return Pieces(self._sequences[order], self._begins[order], lengths)


def _fit(lengths: Ints, starts: Ints, capacity: int) -> Ints:
    """Return each piece's row. Pieces `starts[k]` to `starts[k + 1]` have length `lengths[k]`."""
    rows = best_fit(lengths, starts, capacity)
    # Without short pieces to plug the gaps, a search for exact fits may do better.
    if _count(rows) > _most_rows(lengths, starts, capacity):
        rows = min(rows, drawn_fit(lengths, starts, capacity), key=_count)
    return rows


def _fit_classes(lengths: Ints, starts: Ints, capacity: int) -> tuple[Ints, Ints]:
    """Return each piece's row, and where the classes start.

    A piece that alone has its length would never leave its row. Where many are like that, close
    lengths share places of the longest's size, as far as 0.5% more rows allow.
    """
    rows = _fit(lengths, starts, capacity)
    # A piece that fills a row has no neighbours to change.
    counts = np.where(lengths < capacity, np.diff(starts), 0)
    if 10 * counts[counts < RARE].sum() <= counts.sum():  # At most a tenth are rare.
        return rows, starts
    allowed = _count(rows) * 201 // 200
    if _count(rows) <= (most := _most_rows(lengths, starts, capacity)):
        allowed = min(allowed, most)
    # A class spans a sixteenth of the mean length at first, and less until the rows are allowed.
    spread = lengths @ counts // counts.sum() // 16
    while spread > 1:
        is_full = np.diff(starts // CLASS_SIZE) > 0
        next_is_far = np.diff(lengths // spread, append=-1) != 0
        ends = is_full | next_is_far  # whether each length is the last of its class
        classes = starts[np.append(True, ends)]
        if _count(looser := _fit(lengths[ends], classes, capacity)) <= allowed:
            return looser, classes
        spread //= 2
    return rows, starts


def _most_rows(lengths: Ints, starts: Ints, capacity: int) -> int:
    """Return the most rows that are over FULL_PERCENT full, or the fewest that hold the tokens."""
    tokens = int(lengths @ np.diff(starts))
    return max((100 * tokens - 1) // (FULL_PERCENT * capacity), (tokens + capacity - 1) // capacity)


def _count(rows: Ints) -> int:
    return int(rows.max(initial=-1)) + 1


def _shorten(whole: Pieces, capacity: int, too_long: TooLong) -> Pieces:
    """Return pieces of which none is longer than a row."""
    lengths = whole.lengths
    if too_long == "error":
        raise too_long_error(
            lengths, capacity, f"length={capacity}", "'split', 'truncate' or 'drop'"
        )
    if too_long == "drop":
        return whole._replace(lengths=np.where(lengths > capacity, 0, lengths))
    if too_long == "truncate":
        return whole._replace(lengths=np.minimum(lengths, capacity))
    pieces = (lengths + capacity - 1) // capacity  # of each sequence
    first_piece = np.repeat(np.cumsum(pieces) - pieces, pieces)
    skipped = (np.arange(pieces.sum()) - first_piece) * capacity  # tokens before each piece
    rest = np.repeat(lengths, pieces) - skipped
    begins = np.repeat(whole.begins, pieces) + skipped
    return Pieces(np.repeat(whole.sequences, pieces), begins, np.minimum(rest, capacity))
