"""Where a remote column keeps its rows, which is all that fetching ahead needs to know of it."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, cast

import numpy as np

from ndload._base.lazy import lazy
from ndload._base.remote import FetchError
from ndload.arrays.nested import offsets_of
from ndload.datasets.remote.objects import Piece, RemoteFile
from ndload.datasets.storage import File
from ndload.engine.blocks import Blocks, Opener

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ints = NDArray[np.int64]

PIECE_BYTES = 8 << 20  # It decides the order that a seed gives, so saved states depend on it.
# Reads count as scattered once they have fetched this many times the rows that they wanted, and
# this many blocks besides, which leaves room for a look at a few rows.
MOST_WASTE, FREE_BLOCKS = 4, 8


class Layout:
    """Block b is the bytes of `files[b]` from `starts[b]` to `stops[b]`, which become a piece."""

    def __init__(self, blocks: Blocks, files: Sequence[File], starts: Ints, stops: Ints) -> None:
        self.blocks, self.files = blocks, cast(Sequence[RemoteFile], files)
        self._starts, self._stops = starts, stops
        self._nbytes = int((stops - starts).sum())
        self._waste = 0  # the rows that were fetched with no plan, beyond what is allowed
        for file, start, stop in zip(self.files, starts.tolist(), stops.tolist(), strict=True):
            file.add_piece(start, stop)

    def _piece(self, block: int) -> Piece:
        return Piece(int(self._starts[block]), int(self._stops[block]))

    def _name(self, block: int) -> str:
        return self.files[block].name_of(self._piece(block))

    @lazy
    def _ranks(self) -> Ints | None:
        return None if self.blocks.rows is None else np.argsort(self.blocks.rows)

    def hold(self, block: int) -> Opener:
        """Return what fetches a block, and keeps it in the cache."""
        return self.files[block].hold(self._piece(block))

    def require_room(self, reason: str = "rows are read from all over the remote data set") -> None:
        """Raise unless the cache can keep all the blocks."""
        if self._nbytes and self._nbytes > (limit := self.files[0].fetcher.cache.limit):
            raise FetchError(
                errno.ENOSPC,
                f"{reason}, so the cache must keep all {self._nbytes} bytes, but cache_limit="
                f"{limit}. Raise that, or copy the files to a disk. NDArrayIter and ImageIter need "
                "less, if the files' row groups or compressed shards are small",
            )

    def refuse_thrashing(self, rows: Ints, counts: Ints | int = 1) -> None:
        """Raise if the cache cannot keep all, and block after block is fetched for a few rows.

        `counts` rows are about to be read from each of `rows` on.
        """
        if not len(rows) or self._nbytes <= (fetcher := self.files[0].fetcher).cache.limit:
            return
        ranks, bounds = rows if self._ranks is None else self._ranks[rows], self.blocks.bounds
        blocks, which = np.unique(np.searchsorted(bounds, ranks, "right") - 1, return_inverse=True)
        wanted, held = np.bincount(which, np.broadcast_to(counts, len(rows))), fetcher.held
        for block, count in zip(blocks.tolist(), wanted.tolist(), strict=True):
            # A run that an iterator has planned may end in the block after those that it holds.
            before, name = (self._name(max(each, 0)) for each in (block - 1, block))
            if not (before in held or name in held or os.path.exists(fetcher.cache.path(name))):
                self._waste += int(bounds[block + 1] - bounds[block])
            self._waste = max(self._waste - MOST_WASTE * count, 0)
        if self._waste * len(self.files) > FREE_BLOCKS * bounds[-1]:
            self._waste = 0
            self.require_room()


def layout_of_spans(
    files: Sequence[File], bounds: Ints, starts: Ints, stops: Ints
) -> Layout | None:
    """Group remote rows into blocks of about PIECE_BYTES. File f's are those from `bounds[f]`."""
    if not (len(starts) and files[0].is_remote):
        return None
    numbers = np.repeat(np.arange(len(files)), np.diff(bounds))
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
    return Layout(blocks, [files[number] for number in numbers[firsts]], starts, stops)


def layout_of_arrays(arrays: list[tuple[File, int, int]]) -> Layout:
    """Cut arrays into blocks. Each is a file, the offset of its rows, and the bytes of one row.

    A run of rows is read from the block where it starts, so pieces reach a margin into the next.
    One that goes on into another file fetches that file's first piece, which is therefore small.
    """
    margin, homes, spans = PIECE_BYTES // 32, [], []
    for file, offset, width in arrays:
        later = range(offset + margin // width * width, file.size, PIECE_BYTES // width * width)
        for start, stop in pairwise([offset, *later, file.size]):
            homes.append(file)
            spans.append((start, min(stop + margin, file.size), (stop - start) // width))
    starts, stops, counts = np.array(spans, np.int64).T
    return Layout(Blocks(offsets_of(counts), stops - starts), homes, starts, stops)
