"""A column of a remote data set, in blocks that an iterator has fetched ahead."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ndload._base.lazy import lazy
from ndload._base.threads import REQUESTS
from ndload.arrays.source import Source
from ndload.datasets.remote.objects import Piece, RemoteFile
from ndload.datasets.spans import checked_rows
from ndload.datasets.storage import File
from ndload.engine.blocks import Blocks, Opener

if TYPE_CHECKING:
    from ndload.datasets.spans import Ints

PIECE_BYTES = 8 << 20  # It decides the order that a seed gives, so saved states depend on it.
# Reads count as scattered once they have fetched this many times the rows that they wanted, and
# this many blocks besides, which leaves room for a look at a few rows.
MOST_WASTE, FREE_BLOCKS = 4, 8
SCATTERED = "rows are read from all over the remote data set"


class Layout(NamedTuple):
    """Blocks of rows, and the piece that each is stored in. It is None for a block of no rows."""

    blocks: Blocks
    places: list[tuple[RemoteFile, Piece] | None]

    @classmethod
    def of(cls, blocks: Blocks, files: Sequence[File], starts: Ints, stops: Ints) -> Layout:
        """Lay out blocks by the file and the span of each, which become the files' pieces."""
        pieces = map(Piece, starts.tolist(), stops.tolist())
        places = zip(cast(Sequence[RemoteFile], files), pieces, strict=True)
        layout = cls(blocks, [each if each[1].stop > each[1].start else None for each in places])
        for file, piece in filter(None, layout.places):
            file.pieces.append(piece)
        for each in cast(set[RemoteFile], set(files)):
            each.pieces[:] = sorted(set(each.pieces))
        return layout


def layout_of_spans(files: Sequence[File], bounds: Ints, starts: Ints, stops: Ints) -> Layout:
    """Group rows into blocks of about PIECE_BYTES. File f has the rows from `bounds[f]` on."""
    numbers = np.repeat(np.arange(len(files)), np.diff(bounds))
    if not len(numbers):
        return Layout(Blocks(np.zeros(1, np.int64), numbers), [])
    # Count bytes along the files end to end. A compressed shard's rows all span the whole of it.
    origins = np.cumsum([0, *(file.size for file in files)])[numbers]
    rows = np.argsort(origins + starts, kind="stable")
    numbers, origins, starts = numbers[rows], origins[rows], starts[rows]
    stops = np.maximum.accumulate(origins + stops[rows]) - origins
    # A block may begin at a row that no earlier row reaches into.
    new_file = np.diff(numbers, prepend=-1) > 0
    free = np.flatnonzero(new_file | (starts >= np.roll(stops, 1)))
    firsts = free[new_file[free] | (np.diff(starts[free] // PIECE_BYTES, prepend=0) > 0)]
    cuts = np.append(firsts, len(rows))
    starts, stops = starts[firsts], stops[cuts[1:] - 1]
    blocks = Blocks(cuts, stops - starts, rows if (np.diff(rows) < 0).any() else None)
    return Layout.of(blocks, [files[number] for number in numbers[firsts]], starts, stops)


class Fetched(Source):
    """Reads as `source` does, after having its blocks fetched."""

    num_openers = REQUESTS
    blocks: Blocks

    def __init__(self, source: Source, layout: Layout, file: File) -> None:
        self.source, self.layout, self.blocks = source, layout, layout.blocks
        self.thread_safe, self.identity = source.thread_safe, source.identity
        self._fetcher = cast(RemoteFile, file).fetcher
        self._nbytes = sum(piece.stop - piece.start for _, piece in filter(None, layout.places))
        self._waste = 0  # the rows that were fetched with no plan, beyond what is allowed

    def __len__(self) -> int:
        return len(self.source)

    @lazy
    def lengths(self) -> Ints | None:
        return self.source.lengths

    @lazy
    def _ranks(self) -> Ints | None:
        return None if self.blocks.rows is None else np.argsort(self.blocks.rows)

    def take(self, index: Ints) -> Any:
        self._refuse_thrashing([index])
        return self.source.take(index)

    def take_many(self, indices: Sequence[Ints]) -> list[Any]:
        self._refuse_thrashing(indices)
        return self.source.take_many(indices)

    def example(self) -> Any:
        return self.source.example()

    def place(self, row: int) -> str | None:
        return self.source.place(row)

    def hold(self, block: int) -> Opener:
        openers: list[Opener] = []
        if (place := self.layout.places[block]) is not None:
            openers.append(place[0].hold(place[1]))
        if (own := self.source.blocks) is not None:  # Such a source keeps its rows in order.
            number = np.searchsorted(own.bounds, self.blocks.bounds[block], "right") - 1
            openers.append(self.source.hold(int(number)))
        return lambda: [opener() for opener in openers]

    def _refuse_thrashing(self, indices: Sequence[Ints]) -> None:
        """Raise if the cache cannot keep all, and block after block is fetched for a few rows."""
        fetcher, bounds = self._fetcher, self.blocks.bounds
        fetcher.in_use[id(self.layout)] = self._nbytes
        if (total := sum(fetcher.in_use.copy().values())) <= fetcher.cache.limit or not indices:
            return
        rows = np.concatenate([checked_rows(index, self) for index in indices])
        ranks = rows if self._ranks is None else self._ranks[rows]
        blocks, counts = np.unique(np.searchsorted(bounds, ranks, "right") - 1, return_counts=True)
        for block, count in zip(blocks.tolist(), counts.tolist(), strict=True):
            if (place := self.layout.places[block]) is None:
                continue
            if (name := place[0].name_of(place[1])) not in fetcher.held:
                if not os.path.exists(fetcher.cache.path(name)):
                    self._waste += int(bounds[block + 1] - bounds[block])
                self._waste = max(self._waste - MOST_WASTE * count, 0)
        if self._waste * len(self.layout.places) > FREE_BLOCKS * len(self):
            self._waste = 0
            fetcher.require_room(total, SCATTERED)

    def __repr__(self) -> str:
        return repr(self.source)
