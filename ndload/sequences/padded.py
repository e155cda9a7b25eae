"""Takes a batch's padded rows from a Ragged."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._core.base.pool import Pool
from ndload._core.sequences.padding import Padder, can_widen
from ndload.arrays.ragged import Ragged
from ndload.engine.desc import DataDesc

if TYPE_CHECKING:
    from numpy.typing import NDArray

    PaddedStep = tuple[NDArray[np.int64], int, int]
    Padded = tuple[list[NDArray[Any]], list[NDArray[np.int64]], list[NDArray[np.bool_]]]

_TRAILING_LETTERS = {1: "C", 2: "HW", 3: "CHW"}


def holding(value: Any, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype for tokens and a marker among them: their own, or int64 if need be."""
    if dtype.kind not in "iu" or dtype == np.uint64 or not isinstance(value, Real):
        return dtype  # `cast_scalar` says what is wrong, if anything is.
    return (
        dtype if np.iinfo(dtype).min <= float(value) <= np.iinfo(dtype).max else np.dtype(np.int64)
    )


class PaddedRows:
    """The sequences of a Ragged from step `skip` on, as rows of `dtype`.

    `take(steps)` returns lists of rows, of lengths and of masks, by `(index, pad, width)`.
    """

    def __init__(
        self,
        source: Ragged,
        name: str,
        pool: Pool,
        pad_value: NDArray[Any],
        layout: str | None,
        skip: int = 0,
    ) -> None:
        if layout not in (None, "NT", "TN", "NTC", "TNC"):
            raise ValueError(
                f"the layout of {name!r} must be 'NT', 'TN', 'NTC' or 'TNC', not {layout!r}"
            )
        self.arguments = source, name, pool, pad_value, layout, skip
        self.source, self.name, self.pad_value, self.skip = source, name, pad_value, skip
        self.shape, self.dtype = source.values.shape, pad_value.dtype
        self.trailing = self.shape[1:]
        rank = len(self.trailing)
        self.layout = (layout or "NT")[:2] + _TRAILING_LETTERS.get(rank, "C" * rank)
        converts = self.dtype != source.dtype and not can_widen(source.values, self.dtype)
        own_padding = np.zeros((), source.dtype) if converts else pad_value
        self._padder = Padder(
            source.values, source.offsets, own_padding, self.layout[0] == "T", skip, name, pool
        )
        self.take = self._take_converted if converts else self._padder.take

    def __len__(self) -> int:
        return len(self.source)

    def describe(self, rows: int | None, width: int | None) -> DataDesc:
        """Return the descriptor of batches of `rows` sequences, padded to `width`."""
        sizes = (width, rows) if self.layout[0] == "T" else (rows, width)
        return DataDesc(self.name, sizes + self.trailing, self.dtype, self.layout)

    def _take_converted(self, steps: list[PaddedStep]) -> Padded:
        arrays, lengths, masks = self._padder.take(steps)
        arrays = [array.astype(self.dtype) for array in arrays]
        for array, mask in zip(arrays, masks, strict=True):
            array[~mask] = self.pad_value
        return arrays, lengths, masks

    def __reduce__(self) -> tuple[Any, ...]:
        return PaddedRows, self.arguments
