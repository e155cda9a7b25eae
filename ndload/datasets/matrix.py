"""Columns of numbers, side by side, as one source."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload._base.lazy import Once
from ndload._core.base.errors import FormatError
from ndload._core.base.pool import Pool
from ndload._core.datasets.chunks import BadRow, Chunk, Rows
from ndload.arrays.field import Field, first_to_load
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.spans import checked_rows
from ndload.engine.blocks import Held, Opener, Stored, joint_bytes, stored_alike

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from ndload.datasets.spans import Ints

KEPT_BYTES = 256 << 20  # A matrix up to this size is joined once, and stays so.


class Matrix(Source):
    """Row i is row i of each column, flattened and joined. Lists must be as long as in `rows`.

    A visit to a column costs more than a batch of its numbers. So a block is joined once, when it
    is opened, and only rows from elsewhere are taken column by column.
    """

    def __init__(self, columns: Mapping[str, Source], dtype: DTypeLike, rows: range | Ints) -> None:
        self._pool, self._dtype, sources = Pool(), np.dtype(dtype), list(columns.values())
        self._parts: list[_Part] = []
        for name, source in columns.items():
            if Field(source, name, self._pool).dtype.kind not in "biuf":
                raise TypeError(f"{name!r} does not hold numbers, so it cannot be in a matrix")
            field = Field(source, name, self._pool, dtype=dtype)
            self._parts.append(_Part(field, _width(field, rows)))
        self._shape = (sum(part.width for part in self._parts),)
        self.thread_safe = all(source.thread_safe for source in sources)
        self.may_wait = any(source.may_wait for source in sources)
        self.num_openers = sources[0].num_openers
        self.identity = sources[0].identity
        alike = stored_alike(sources)
        self._in_blocks = [source for source, _ in alike]
        self._bounds = np.array([0, len(self)], np.int64)
        if alike:
            nbytes = joint_bytes([blocks for _, blocks in alike])
            self.blocks, self._bounds = alike[0][1]._replace(nbytes=nbytes), alike[0][1].bounds
        self._start_holding()

    def _start_holding(self) -> None:
        self._held = Held[Once[object]]()
        nbytes = len(self) * self._shape[0] * self._dtype.itemsize
        keep = nbytes <= KEPT_BYTES and not self.may_wait
        self._kept = [self.hold(block) for block in range(len(self._bounds) - 1)] if keep else []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_holding()

    def __len__(self) -> int:
        return len(self._parts[0].field)

    def example(self) -> NDArray[Any]:
        return np.empty((0, *self._shape), self._dtype)

    def take(self, index: Ints) -> NDArray[Any]:
        return self.take_many([checked_rows(index, self)])[0]

    def take_many(self, indices: Sequence[Ints]) -> list[NDArray[Any]]:
        with suppress(BadRow):  # The kernel raises that where it gets no chunk.
            rows = Rows(self._bounds, indices, self._chunk, self)
            return rows.join(self._dtype, self._shape, self._pool)
        index = np.concatenate(indices)
        blocks = np.searchsorted(self._bounds, index, "right") - 1
        chunks = {block: self._chunk(block) for block in np.unique(blocks).tolist()}
        ready = np.isin(blocks, [block for block in chunks if chunks[block] is not None])
        rows = Rows(self._bounds, [index[ready]], chunks.get, self)
        joined = np.empty((len(index), *self._shape), self._dtype)
        joined[ready] = rows.join(self._dtype, self._shape, self._pool)[0]
        joined[~ready] = _joined(self._parts, index[~ready])
        bounds = accumulate(map(len, indices), initial=0)
        return [joined[start:end].copy() for start, end in pairwise(bounds)]

    def _chunk(self, block: int) -> Chunk | None:
        """Return a block's rows, unless it is not held or has a row that cannot be read."""
        opener = self._held.get(block)
        opened = None if opener is None else opener()
        return opened if isinstance(opened, Chunk) else None

    def hold(self, block: int) -> Opener:
        rows = range(self._bounds[block], self._bounds[block + 1])
        opener = Once(partial(_open, self._parts, self._in_blocks, block, rows))
        return self._held.setdefault(block, opener)

    def __repr__(self) -> str:
        return f"<matrix: {len(self):,} rows, {self._dtype} {self._shape}>"


class _Part(NamedTuple):
    field: Field
    width: int  # the numbers in a row


def _open(parts: list[_Part], stored: list[Stored], block: int, rows: range) -> object:
    """Return a block's rows as a chunk. If one is bad, return what keeps its columns open."""
    openers = [source.hold(block) for source in stored]
    try:
        return Chunk(_joined(parts, np.arange(rows.start, rows.stop)))
    except ValueError:  # A batch that has the bad row will raise, or skip it.
        return openers


def _joined(parts: list[_Part], index: Ints) -> NDArray[Any]:
    arrays = []
    for field, width in parts:
        rows = field.take(index)
        if isinstance(rows, Ragged):
            counts = rows.lengths * math.prod(rows.step_shape)
            if len(odd := np.flatnonzero(counts != width)):
                row = int(index[odd[0]])
                raise FormatError(
                    f"{field.source.place(row) or f'{field.name!r}, row {row}'} has "
                    f"{counts[odd[0]]} numbers, but the first row has {width}. BucketIter pads "
                    "sequences of different lengths"
                )
            rows = rows.values
        arrays.append(rows.reshape(len(index), width))
    return np.hstack(arrays)


def _width(field: Field, rows: range | Ints) -> int:
    """Return how many numbers a row has. If they are in lists, one must be read."""
    sizes = [size for size in field.shape[1:] if size is not None]
    if None in field.shape:
        sizes.append(int(first_to_load(field.source, field.name, rows).lengths.sum()))
    return math.prod(sizes)
