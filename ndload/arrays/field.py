"""A source as one named part of a batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ndload._base.arrays import as_array, check_mixed, is_sparse
from ndload._base.casts import cast, holds_measurements, is_safe
from ndload._base.mapped import is_mapped
from ndload._core.base.pool import Pool
from ndload.arrays.array_sources import (
    ArraySource,
    ChunkedSource,
    CsrSource,
    DenseSource,
    ObjectSource,
    as_source,
    check_index,
)
from ndload.arrays.conversion import Conversion, values_of
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.engine.desc import DataDesc

# A mapped array of up to so many bytes is checked whole before it is converted.
SMALL_FILE = 64 << 20
# Batches of fewer bytes are converted several at a time.
SMALL_BATCH = 128 << 10
# Of a field that is not checked whole, this much shows whether its floats are measurements.
SAMPLE_ROWS, SAMPLE_VALUES = 1024, 1 << 16
# If so many rows from all over a source fail to load, it is the source that is broken.
TRIES = 16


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
        self._is_array = isinstance(source, ArraySource)  # Any other's rows need checking.
        self.shape: tuple[int | None, ...]
        if isinstance(source, ArraySource):
            self.shape, own_dtype = source.shape, source.dtype
        else:
            first = example_of(source, name)
            if isinstance(first, list) and dtype is not None:
                first = as_array(first, repr(name))
            row_shape, own_dtype = _form_of(first)
            self.shape = (len(source), *row_shape)
        self.dtype = DataDesc(name, (), own_dtype if dtype is None else dtype).dtype
        self._convert: Conversion | None = None
        # A list has no dtype of its own, and what a user's source returns may vary.
        if dtype is not None and (self.dtype != own_dtype or not self._is_array):
            self._prepare_conversion(rows)

    def _prepare_conversion(self, given: object) -> None:
        """Refuse now, rather than in the middle of an epoch, all that is cheap to find."""
        source, name = self.source, repr(self.name)
        if isinstance(source, CsrSource) and self.dtype.name in ("float16", "bfloat16"):
            raise ValueError(f"{name} is sparse, and SciPy's arrays cannot be {self.dtype}")
        if isinstance(source, DenseSource | ObjectSource):
            check_mixed(given, source.array, self.dtype, name)
            if source.dtype.kind in "OSUT":  # Checking these takes as long as converting them.
                array = cast(source.array, self.dtype, name)
                self.source = as_source(array, self.name, self.pool, self.axis)
                return
        convert = Conversion(self.name, self.dtype, self.axis)
        if (rows := _in_memory(source)) is not None:
            convert.check_all(rows)
        elif self.dtype.kind not in "biu" and not is_safe(np.dtype(np.float64), self.dtype):
            convert.judge_by(self._first_values())
        self._convert = convert

    def _first_values(self) -> NDArray[Any]:
        """Return the values of the first rows, doubling those until they show measurements."""
        count, values = 1, values_of(example_of(self.source, self.name))
        with suppress(Exception):  # The batch that has the bad row will raise, or skip it.
            while True:
                values = values_of(self._as_stored(np.arange(min(count, len(self)))))
                enough = count >= min(len(self), SAMPLE_ROWS) or values.size >= SAMPLE_VALUES
                if enough or values.dtype.kind in "biu" or holds_measurements(values):
                    break
                count *= 2
        return values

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
        rows = self._as_stored(index)
        return rows if self._convert is None else self._convert(rows, index)

    def take_many(self, indices: Sequence[NDArray[np.int64]]) -> list[Any]:
        """Return `take` of each index. Every batch has memory of its own."""
        if self._convert is None:
            if self._is_array:
                return self.source.take_many(indices)
            return take_many_checked(self.source, self.name, indices)
        if isinstance(self.source, DenseSource) and len(indices) > 1:
            row_bytes = self.row_bytes
            if row_bytes and len(indices[0]) * row_bytes < SMALL_BATCH:
                return self._convert_together(indices)
        return [self.take(index) for index in indices]

    @property
    def plain_array(self) -> NDArray[Any] | None:
        """The array, if batches are nothing but copies of its rows."""
        source = self.source
        return source.array if isinstance(source, DenseSource) and self._convert is None else None

    def _convert_together(self, indices: Sequence[NDArray[np.int64]]) -> list[NDArray[Any]]:
        """NumPy hands the GIL over at each conversion, which costs more than copying once more."""
        joined = np.concatenate(indices)
        group = DenseSource(self.take(joined), self.name, self.pool, self.axis)
        places, bounds = np.arange(len(joined)), accumulate(map(len, indices), initial=0)
        return group.take_many([places[start:end] for start, end in pairwise(bounds)])

    def _as_stored(self, index: NDArray[np.int64]) -> Any:
        if self._is_array:
            return self.source.take(index)
        return take_checked(self.source, self.name, index)


def _in_memory(source: Source) -> Any:
    """Return all rows of a source if they can be checked in a moment, and otherwise None."""
    if isinstance(source, Ragged):
        rows = source
    elif isinstance(source, ArraySource) and not isinstance(source, ChunkedSource):
        rows = source.array
    else:
        return None
    values = values_of(rows)
    return None if values.nbytes > SMALL_FILE and is_mapped(values) else rows


def example_of(source: Source, name: str) -> Any:
    """Return rows that show a source's kind, shape and dtype: if need be, the first that loads."""
    rows = source.example()
    return first_to_load(source, name, range(len(source))) if rows is None else rows


def first_to_load(source: Source, name: str, rows: range | NDArray[np.int64]) -> Any:
    """Take the first of `rows` or, if that fails, a later one."""
    if len(rows) == 0:
        return take_checked(source, name, np.empty(0, np.int64))
    errors = []
    for row in rows[:: max(len(rows) // TRIES, 1)]:
        try:
            return take_checked(source, name, np.array([row]))
        except Exception as error:  # The batch that has this row will raise, or skip it.
            errors.append(error)
    raise errors[0]


def take_many_checked(source: Source, name: str, indices: Sequence[NDArray[np.int64]]) -> list[Any]:
    """Return `take_checked` of each index."""
    joined = np.concatenate(indices, dtype=np.int64)  # A copy, as in `take_checked`.
    check_index(joined, name, len(source))
    bounds = accumulate(map(len, indices), initial=0)
    batches = source.take_many([joined[start:end] for start, end in pairwise(bounds)])
    pairs = zip(batches, indices, strict=True)
    return [_checked(rows, len(index), source, name) for rows, index in pairs]


def take_checked(source: Source, name: str, index: NDArray[np.int64]) -> Any:
    """Take rows from a source that may be a user's: an array, a Ragged, a csr array or a list."""
    index = np.array(index, np.int64)  # A copy, which the source may change or hand back.
    check_index(index, name, len(source))
    return _checked(source.take(index), len(index), source, name)


def _checked(rows: Any, asked: int, source: Source, name: str) -> Any:
    if type(rows) is np.ndarray and rows.shape[:1] == (asked,) and rows.dtype.names is None:
        return rows
    taker = f"{type(source).__name__}.take, the source of {name!r},"
    if is_sparse(rows):
        rows = rows.tocsr()
    elif not isinstance(rows, Ragged | list):
        array = as_array(rows, f"a batch of {name!r}")
        if array.ndim == 0:
            raise TypeError(
                f"{taker} must return an array, a Ragged, a csr array or a list, not {rows!r:.80}"
            )
        rows = array
    count = len(rows) if isinstance(rows, Ragged | list) else rows.shape[0]
    if count != asked:
        raise ValueError(f"{taker} returned {count} rows when asked for {asked}")
    return rows


def _form_of(rows: Any) -> tuple[tuple[int | None, ...], np.dtype[Any]]:
    """Return the shape of each row, and the dtype."""
    if isinstance(rows, list):
        return (), np.dtype(object)
    if isinstance(rows, Ragged):
        return (None, *rows.step_shape), rows.dtype
    return rows.shape[1:], rows.dtype
