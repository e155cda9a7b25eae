"""Columns of numbers, side by side, as one source."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._core.base.errors import FormatError
from ndload._core.base.pool import Pool
from ndload.arrays.field import Field, first_to_load
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.spans import checked_rows
from ndload.engine.blocks import Opener, stored_alike

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from ndload.datasets.spans import Ints


class Matrix(Source):
    """Row i is row i of each column, flattened and joined. Lists must be as long as in `rows`."""

    def __init__(self, columns: Mapping[str, Source], dtype: DTypeLike, rows: range | Ints) -> None:
        pool, sources = Pool(), list(columns.values())
        for name, source in columns.items():
            if Field(source, name, pool).dtype.kind not in "biuf":
                raise TypeError(f"{name!r} does not hold numbers, so it cannot be in a matrix")
        self._fields = [Field(source, name, pool, dtype=dtype) for name, source in columns.items()]
        self._widths = [_width(field, rows) for field in self._fields]
        self.thread_safe = all(source.thread_safe for source in sources)
        self.identity = sources[0].identity
        alike = stored_alike(sources)
        self._in_blocks = [source for source, _ in alike]
        if alike:
            nbytes = np.sum([blocks.nbytes for _, blocks in alike], axis=0)
            self.blocks = alike[0][1]._replace(nbytes=nbytes)

    def __len__(self) -> int:
        return len(self._fields[0])

    def example(self) -> NDArray[Any]:
        return np.empty((0, sum(self._widths)), self._fields[0].dtype)

    def take(self, index: Ints) -> NDArray[Any]:
        index, parts = checked_rows(index, self), []
        for field, width in zip(self._fields, self._widths, strict=True):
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
            parts.append(rows.reshape(len(index), width))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def take_many(self, indices: Sequence[Ints]) -> list[NDArray[Any]]:
        joined = self.take(np.concatenate(indices))  # Each column is visited once for them all.
        bounds = accumulate(map(len, indices), initial=0)
        return [joined[start:end].copy() for start, end in pairwise(bounds)]

    def hold(self, block: int) -> Opener:
        openers = [source.hold(block) for source in self._in_blocks]
        return lambda: [opener() for opener in openers]

    def __repr__(self) -> str:
        return f"<matrix: {len(self):,} rows, {self._fields[0].dtype} ({sum(self._widths)},)>"


def _width(field: Field, rows: range | Ints) -> int:
    """Return how many numbers a row has. If they are in lists, one must be read."""
    sizes = [size for size in field.shape[1:] if size is not None]
    if None in field.shape:
        sizes.append(int(first_to_load(field.source, field.name, rows).lengths.sum()))
    return math.prod(sizes)
