"""Decides which pieces of which sequences share a row."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ndload._core.grouping import group_by_length
from ndload._core.packing import best_fit, least_slack, shuffle_runs
from ndload.iterators.length_plan import histogram, too_long_error

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ints = NDArray[np.int64]

TOO_LONG = ("split", "truncate", "drop", "error")


class Packing:
    """Row r holds the pieces from `row_starts[r]` to `row_starts[r + 1]`, of `lengths` tokens.

    Those are fixed, so all epochs have the same rows and are as full. What changes is which piece
    of a length takes which place of that length.
    """

    def __init__(self, offsets: Ints, capacity: int, too_long: str) -> None:
        if too_long not in TOO_LONG:
            raise ValueError(f"too_long must be one of {TOO_LONG}, not {too_long!r}")
        begins, lengths = offsets[:-1], np.diff(offsets)
        self.num_too_long = int(np.count_nonzero(lengths > capacity))
        if self.num_too_long:
            begins, lengths = _shorten(begins, lengths, capacity, too_long)
        distinct, _ = histogram(lengths)
        distinct = distinct[distinct > 0]
        # Empty sequences form the first group, and are left out.
        members, starts = group_by_length(lengths, np.append(0, distinct))
        self._begins = begins[members[starts[1] :]]
        self._starts = starts = starts[1:-1] - starts[1]
        self.num_tokens = int(distinct @ np.diff(starts))

        rows = best_fit(distinct, starts, capacity)
        # Without short pieces to plug the gaps, a search for exact fits may do better.
        if 100 * self.num_tokens <= 99 * _count(rows) * capacity:
            rows = min(rows, least_slack(distinct, starts, capacity), key=_count)
        self.num_rows = _count(rows)
        self._places, row_starts = group_by_length(rows, np.arange(self.num_rows, dtype=np.int64))
        self.row_starts = row_starts[:-1]
        self.lengths = np.repeat(distinct, np.diff(starts))[self._places]

    def begins(self, seed: int | None) -> Ints:
        """Return where each piece begins in the values, with pieces of one length shuffled."""
        begins = self._begins
        if seed is not None:
            shuffle_runs(begins := begins.copy(), self._starts, seed)
        return begins[self._places]


def _count(rows: Ints) -> int:
    return int(rows.max(initial=-1)) + 1


def _shorten(begins: Ints, lengths: Ints, capacity: int, too_long: str) -> tuple[Ints, Ints]:
    if too_long == "error":
        raise too_long_error(
            lengths, capacity, f"length={capacity}", "'split', 'truncate' or 'drop'"
        )
    if too_long == "drop":
        return begins, np.where(lengths > capacity, 0, lengths)
    if too_long == "truncate":
        return begins, np.minimum(lengths, capacity)
    pieces = -(-lengths // capacity)
    skipped = (np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)) * capacity
    rest = np.repeat(lengths, pieces) - skipped
    return np.repeat(begins, pieces) + skipped, np.minimum(rest, capacity)
