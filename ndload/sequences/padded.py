"""Takes a batch's padded rows from sequences."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.pool import Pool
from ndload._core.sequences.padding import can_widen, pad_rows
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.engine.desc import DataDesc
from ndload.sequences.on_demand import Array, DType, Ints, Sequences

PaddedStep = tuple[Ints, int, int]
Padded = tuple[list[Array], list[Ints], list[NDArray[np.bool_]]]

_TRAILING_LETTERS = {1: "C", 2: "HW", 3: "CHW"}


def holding(value: object, dtype: DType) -> DType:
    """Return the dtype for tokens and a marker among them: their own, or int64 if need be."""
    if dtype.kind not in "iu" or dtype == np.uint64 or not isinstance(value, Real):
        return dtype  # `cast_scalar` says what is wrong, if anything is.
    limits = np.iinfo(dtype.name)
    return dtype if limits.min <= float(value) <= limits.max else np.dtype(np.int64)


@dataclass(eq=False)
class PaddedRows:
    """The sequences of `source` from step `skip` on, as rows of the dtype of `pad_value`.

    That dtype must hold all their values, which is not checked here. With `own_multiple`, a batch
    is only as wide as its longest sequence, rounded up to a multiple of that.
    """

    source: Sequences
    name: str
    pool: Pool
    pad_value: Array
    layout: str | None
    skip: int = 0
    own_multiple: int | None = None

    def __post_init__(self) -> None:
        if self.layout not in (None, "NT", "TN", "NTC", "TNC"):
            raise ValueError(
                f"the layout of {self.name!r} must be 'NT', 'TN', 'NTC' or 'TNC', "
                f"not {self.layout!r}"
            )
        self.dtype, self.thread_safe = self.pad_value.dtype, self.source.thread_safe
        self._axes = (self.layout or "NT")[:2]

    def __len__(self) -> int:
        return len(self.source)

    @property
    def row_bytes(self) -> float:
        """The mean size of a sequence as `dtype`, without padding."""
        steps = int(self.source.offsets[-1]) / max(len(self), 1)
        return steps * math.prod(self.source.step_shape) * self.dtype.itemsize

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
        rows = self.source
        if not isinstance(rows, Ragged):
            indices, pads, widths = zip(*steps, strict=True)
            if rows not in read:  # One read for all steps is quicker.
                read[rows] = rows.take(np.concatenate(indices))
            bounds = pairwise(accumulate(map(len, indices), initial=0))
            rows = read[rows]
            steps = list(zip((np.arange(*each) for each in bounds), pads, widths, strict=True))
        # Rows that the kernel cannot convert as it copies them get their dtype and padding after.
        converts = self.dtype != rows.dtype and not can_widen(rows.values, self.dtype)
        padding = np.zeros((), rows.dtype) if converts else self.pad_value
        time_major = self._axes == "TN"
        arrays, lengths, masks = pad_rows(
            rows.values, rows.offsets, steps, padding, time_major, self.skip, self.name, self.pool
        )
        if converts:
            arrays = [array.astype(self.dtype) for array in arrays]
            for array, mask in zip(arrays, masks, strict=True):
                array[~mask] = self.pad_value
        return arrays, lengths, masks

    def _narrowed(self, step: PaddedStep, multiple: int) -> PaddedStep:
        index, pad, width = step
        real = index[: len(index) - pad]
        longest = (self.source.offsets[real + 1] - self.source.offsets[real]).max(initial=1)
        return index, pad, min(-(-int(longest) // multiple) * multiple, width)
