"""Takes a batch's padded rows from sequences."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._core.base.pool import Pool
from ndload._core.sequences.padding import Padder, can_widen
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.engine.desc import DataDesc
from ndload.sequences.on_demand import Sequences

if TYPE_CHECKING:
    from numpy.typing import NDArray

    PaddedStep = tuple[NDArray[np.int64], int, int]
    Padded = tuple[list[NDArray[Any]], list[NDArray[np.int64]], list[NDArray[np.bool_]]]

_TRAILING_LETTERS = {1: "C", 2: "HW", 3: "CHW"}


def holding(value: object, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype for tokens and a marker among them: their own, or int64 if need be."""
    if dtype.kind not in "iu" or dtype == np.uint64 or not isinstance(value, Real):
        return dtype  # `cast_scalar` says what is wrong, if anything is.
    limits = np.iinfo(dtype)
    return dtype if limits.min <= float(value) <= limits.max else np.dtype(np.int64)


class PaddedRows:
    """The sequences of `source` from step `skip` on, as rows of the dtype of `pad_value`.

    That dtype must hold all their values, which is not checked here. With `own_multiple`, a batch
    is only as wide as its longest sequence, rounded up to a multiple of that.
    """

    def __init__(
        self,
        source: Sequences,
        name: str,
        pool: Pool,
        pad_value: NDArray[Any],
        layout: str | None,
        skip: int = 0,
        own_multiple: int | None = None,
    ) -> None:
        if layout not in (None, "NT", "TN", "NTC", "TNC"):
            raise ValueError(
                f"the layout of {name!r} must be 'NT', 'TN', 'NTC' or 'TNC', not {layout!r}"
            )
        self.source, self.name, self.skip, self.own_multiple = source, name, skip, own_multiple
        self.dtype, self.thread_safe = pad_value.dtype, source.thread_safe
        self._pool, self._pad_value = pool, pad_value
        self._axes = (layout or "NT")[:2]
        self._converts = self.dtype != source.dtype
        if isinstance(source, Ragged):
            if can_widen(source.values, self.dtype):  # The kernel converts these as it copies.
                self._converts = False
            self._padder = self._padder_of(source)

    def __len__(self) -> int:
        return len(self.source)

    @property
    def nbytes(self) -> int:
        """The size of all sequences as `dtype`, without padding."""
        source = self.source
        steps = len(source.values) if isinstance(source, Ragged) else int(source.lengths.sum())
        return steps * math.prod(source.step_shape) * self.dtype.itemsize

    def describe(self, rows: int | None, width: int | None) -> DataDesc:
        """Return the descriptor of batches of `rows` sequences, padded to `width`."""
        if self.own_multiple:
            width = None
        sizes = (width, rows) if self._axes == "TN" else (rows, width)
        rank = len(self.source.step_shape)
        layout = self._axes + _TRAILING_LETTERS.get(rank, "C" * rank)
        return DataDesc(self.name, sizes + self.source.step_shape, self.dtype, layout)

    def take(self, steps: list[PaddedStep], read: dict[Source, Ragged]) -> Padded:
        """Return lists of rows, of lengths and of masks, one for each `(index, pad, width)`.

        `read` keeps what was read on demand for these steps, for other fields of the same source.
        """
        if multiple := self.own_multiple:
            steps = [self._narrowed(step, multiple) for step in steps]
        if isinstance(self.source, Ragged):
            arrays, lengths, masks = self._padder.take(steps)
        else:
            if self.source not in read:  # One read for all steps is quicker.
                read[self.source] = self.source.take(np.concatenate([step[0] for step in steps]))
            arrays, lengths, masks = self._pad_in_order(read[self.source], steps)
        if self._converts:
            arrays = [array.astype(self.dtype) for array in arrays]
            for array, mask in zip(arrays, masks, strict=True):
                array[~mask] = self._pad_value
        return arrays, lengths, masks

    def _pad_in_order(self, rows: Ragged, steps: list[PaddedStep]) -> Padded:
        renumbered, start = [], 0
        for index, pad, width in steps:
            renumbered.append((np.arange(start, start + len(index)), pad, width))
            start += len(index)
        return self._padder_of(rows).take(renumbered)

    def _narrowed(self, step: PaddedStep, multiple: int) -> PaddedStep:
        index, pad, width = step
        real = index[: len(index) - pad]
        if isinstance(self.source, Ragged):  # Its `lengths` would work out all of them.
            lengths = self.source.offsets[real + 1] - self.source.offsets[real]
        else:
            lengths = self.source.lengths[real]
        return index, pad, min(-(-int(lengths.max(initial=1)) // multiple) * multiple, width)

    def _padder_of(self, rows: Ragged) -> Padder:
        # Rows that are converted afterwards get their padding then.
        padding = np.zeros((), rows.dtype) if self._converts else self._pad_value
        time_major = self._axes == "TN"
        return Padder(
            rows.values, rows.offsets, padding, time_major, self.skip, self.name, self._pool
        )

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.source, self.name, self._pool, self._pad_value, self._axes, self.skip
        return PaddedRows, (*arguments, self.own_multiple)
