"""Blocks: runs of samples that are costly to open, such as the row groups of a Parquet file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from ndload._base.machine import default_threads
from ndload._base.threads import Workers

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ints = NDArray[np.int64]

Value = TypeVar("Value")
#: Opens one block. The block stays open for as long as this is referred to.
Opener = Callable[[], object]


def together(openers: Sequence[Opener]) -> Opener:
    """Return what calls each of `openers` in turn, and keeps them all."""
    return lambda: [opener() for opener in openers]


class Blocks(NamedTuple):
    """How a source's rows are stored: block b has `rows[bounds[b]:bounds[b + 1]]`.

    Attributes:
        bounds: Int64 numbers that rise from 0 to the number of rows.
        nbytes: About how large each block is once open. It must be the same on every machine.
        rows: The row numbers, block by block. None if that is their own order.
    """

    bounds: Ints
    nbytes: Ints
    rows: Ints | None = None

    def select(self, index: Ints) -> Blocks:
        """Return the same blocks for a source whose row i is row `index[i]` of this one."""
        places = index if self.rows is None else np.argsort(self.rows)[index]
        block_of = np.searchsorted(self.bounds, places, "right") - 1
        rows = None
        if (block_of[1:] < block_of[:-1]).any():
            rows = np.argsort(block_of, kind="stable")
            block_of = block_of[rows]
        return Blocks(np.searchsorted(block_of, np.arange(len(self.bounds))), self.nbytes, rows)

    def is_like(self, other: Blocks) -> bool:
        """Whether each block has the same rows in both."""
        if self.rows is None or other.rows is None:
            return self.rows is other.rows and np.array_equal(self.bounds, other.bounds)
        return np.array_equal(self.bounds, other.bounds) and np.array_equal(self.rows, other.rows)


class Held(WeakValueDictionary[Any, Value]):
    """What iterators hold, for as long as they do. A copy starts afresh."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, ()


class Stored(Protocol):
    """What the engine asks of a `Source`."""

    @property
    def blocks(self) -> Blocks | None: ...
    @property
    def identity(self) -> str | None: ...
    @property
    def num_openers(self) -> int: ...
    def __len__(self) -> int: ...
    def hold(self, block: int) -> Opener: ...


def stored_alike(sources: Sequence[Stored]) -> list[tuple[Stored, Blocks]]:
    """Return the sources that an order can follow: the largest in blocks, and all like it."""
    stored = [(source, blocks) for source in sources if (blocks := source.blocks) is not None]
    if not stored:
        return []
    largest = max((blocks for _, blocks in stored), key=lambda blocks: int(blocks.nbytes.sum()))
    return [(source, blocks) for source, blocks in stored if blocks.is_like(largest)]


def joint_bytes(alike: Sequence[Blocks]) -> Ints:
    """Add up each block's sizes. Columns that lie together share an array, and count once."""
    total: Ints = np.sum(list({id(each.nbytes): each.nbytes for each in alike}.values()), axis=0)
    return total


class Lookahead:
    """Holds the blocks that an iterator reads now and next, and opens them on threads.

    Each iterator has its own, so that two on one source never close each other's blocks.
    """

    def __init__(self, sources: Sequence[Stored], num_threads: int | None) -> None:
        self._arguments = sources, num_threads
        self._sources = [source for source, _ in stored_alike(sources)]
        self._num_threads = num_threads
        self._held: dict[int, list[Opener]] = {}
        self._workers: Workers | None = None
        self._submitted: Sequence[int] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lookahead, self._arguments

    def hold(self, blocks: Sequence[int]) -> None:
        """Keep these blocks once they are open, and let all others go."""
        self._held = {
            block: self._held.get(block) or [source.hold(block) for source in self._sources]
            for block in blocks
        }

    def open(self, blocks: Sequence[int]) -> None:
        """Hold these blocks, and start to open them in order. A load meets any error again."""
        if self._workers is not None and self._workers.forked:
            self.stop()
        if blocks is self._submitted:
            return
        self.hold(blocks)
        earlier, self._submitted = set(self._submitted), blocks
        if self._num_threads == 0:
            return
        if self._workers is None:
            asked = [source.num_openers for source in self._sources]
            self._workers = Workers(max([self._num_threads or default_threads(), *asked]))
        for block in blocks:
            if block not in earlier:
                for opener in self._held[block]:
                    self._workers.submit(opener)

    def stop(self) -> None:
        """End the threads. The blocks stay, since the next epoch may want them."""
        workers, self._workers, self._submitted = self._workers, None, ()
        if workers is not None:
            workers.stop()
