"""A source as one named part of a batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.arrays import as_array, is_sparse
from ndload.arrays.array_sources import ArraySource, DenseSource, as_source, check_index
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.engine.desc import DataDesc

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from ndload._core.base.pool import Pool


class Field:
    """The rows of a `Source`, or of any kind of array along `axis`, converted to `dtype`.

    Attributes:
        shape: The shape of all rows together. The length of a sequence is None.
        thread_safe: Whether threads may take rows at once.
    """

    def __init__(
        self, rows: object, name: str, pool: Pool, axis: int = 0, dtype: DTypeLike | None = None
    ) -> None:
        self.source = source = as_source(rows, name, pool, axis)
        self.name, self.pool, self.axis = name, pool, axis
        self.thread_safe = bool(source.thread_safe)
        self.shape: tuple[int | None, ...]
        if isinstance(source, ArraySource):
            self.shape, own_dtype = source.shape, source.dtype
        else:
            first = take_checked(source, name, np.arange(min(len(source), 1), dtype=np.int64))
            if isinstance(first, list) and dtype is not None:
                first = as_array(first)
            row_shape, own_dtype = _form_of(first)
            self.shape = (len(source), *row_shape)
        self.dtype = DataDesc(name, (), own_dtype if dtype is None else dtype).dtype
        self._converts = dtype is not None
        if isinstance(source, DenseSource) and own_dtype.kind in "SU" and self._converts:
            # Text that is no number is refused now, rather than in the middle of an epoch.
            self.source = as_source(self._converted(source.array), name, pool, axis)

    def __len__(self) -> int:
        return len(self.source)

    def along(self, axis: int) -> Field:
        """Return the same array as a field whose samples lie along another axis."""
        if axis == self.axis:
            return self
        rows = self.source.array if isinstance(self.source, ArraySource) else self.source
        return Field(rows, self.name, self.pool, axis, self.dtype)

    @property
    def row_bytes(self) -> int | None:
        """The size of one sample in a dense batch, or None if the rows are objects or sequences."""
        sizes = self.shape[: self.axis] + self.shape[self.axis + 1 :]
        if self.dtype.hasobject or None in sizes:
            return None
        return self.dtype.itemsize * math.prod(size or 0 for size in sizes)

    def describe(self, batch_size: int | None, layout: str | None = None) -> DataDesc:
        """Return the descriptor of batches of `batch_size` rows."""
        shape = (*self.shape[: self.axis], batch_size, *self.shape[self.axis + 1 :])
        return DataDesc(self.name, shape, self.dtype, layout)

    def take(self, index: NDArray[np.int64]) -> Any:
        """Return the rows in new memory. Raises IndexError for a number that is not a row."""
        if isinstance(self.source, ArraySource):
            rows = self.source.take(index)
        else:
            rows = take_checked(self.source, self.name, index)
        return self._converted(rows) if self._converts else rows

    def take_many(self, indices: Sequence[NDArray[np.int64]]) -> list[Any]:
        """Return `take` of each index. Every batch has memory of its own."""
        if not isinstance(self.source, DenseSource):
            return [self.take(index) for index in indices]
        batches = self.source.kernel.take_many(indices)
        return [self._converted(rows) for rows in batches] if self._converts else batches

    def _converted(self, rows: Any) -> Any:
        if isinstance(rows, Ragged):
            return Ragged(self._converted(rows.values), rows.offsets)
        if isinstance(rows, list):
            rows = as_array(rows)
        return rows.astype(self.dtype, copy=False)


def take_checked(source: Source, name: str, index: NDArray[np.int64]) -> Any:
    """Take rows from a source that may be a user's: an array, a Ragged, a csr array or a list."""
    index = np.array(index, np.int64)  # A copy, which the source may change or hand back.
    check_index(index, name, len(source))
    taker = f"{type(source).__name__}.take, the source of {name!r},"
    rows = source.take(index)
    if is_sparse(rows):
        rows = rows.tocsr()
    elif not isinstance(rows, Ragged | list):
        array = as_array(rows)
        if array.ndim == 0:
            raise TypeError(
                f"{taker} must return an array, a Ragged, a csr array or a list, not {rows!r:.80}"
            )
        rows = array
    count = len(rows) if isinstance(rows, Ragged | list) else rows.shape[0]
    if count != len(index):
        raise ValueError(f"{taker} returned {count} rows when asked for {len(index)}")
    return rows


def _form_of(rows: Any) -> tuple[tuple[int | None, ...], np.dtype[Any]]:
    """Return the shape of each row, and the dtype."""
    if isinstance(rows, list):
        return (), np.dtype(object)
    if isinstance(rows, Ragged):
        return (None, *rows.values.shape[1:]), rows.dtype
    return rows.shape[1:], rows.dtype
