"""Converts a field's rows to another dtype, by one rule for all of its batches."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndload._base.arrays import RowSparse, as_array, is_sparse
from ndload._base.casts import cast, check_cast, holds_measurements
from ndload.arrays.ragged import Ragged
from ndload.files.sparse import make_csr


class Conversion:
    """Converts batches of the field `name` to `dtype`. Before that, tell it what is known.

    Whether whole floats may round is decided once, by `check_all` or `judge_by`. If each batch
    decided for itself, a row's fate would depend on its neighbours.
    """

    def __init__(self, name: str, dtype: np.dtype[Any], axis: int) -> None:
        self.name, self.dtype, self.axis = name, dtype, axis
        self._all_fit = False
        self._measured = False

    def check_all(self, rows: Any) -> None:
        """Check every row of the field now, so that no batch needs a check."""
        check_cast(values_of(rows), self.dtype, partial(self._place, rows, None))
        self._all_fit = True

    def judge_by(self, rows: Any) -> None:
        """Let some rows stand for a field that is too costly to read whole."""
        self._measured = holds_measurements(values_of(rows))

    def __call__(self, rows: Any, index: NDArray[np.int64] | None) -> Any:
        """Return an array, a Ragged or a csr array converted. `index` numbers its rows."""
        if isinstance(rows, list):
            rows = as_array(rows, f"a batch of {self.name!r}")
        if self._all_fit:
            values = values_of(rows).astype(self.dtype, copy=False)
        else:
            place = partial(self._place, rows, index)
            values = cast(values_of(rows), self.dtype, place, self._measured)
        if isinstance(rows, np.ndarray):
            return values
        if isinstance(rows, Ragged):
            return Ragged(values, rows.offsets)
        return make_csr(rows.indptr, rows.indices, values, rows.shape, type(rows))

    def _place(self, rows: Any, index: NDArray[np.int64] | None, position: tuple[int, ...]) -> str:
        if isinstance(rows, RowSparse):
            row = rows.indices[position[0]]
        elif isinstance(rows, Ragged) or is_sparse(rows):
            offsets = rows.offsets if isinstance(rows, Ragged) else rows.indptr
            row = np.searchsorted(offsets, position[0], "right") - 1
        else:
            row = position[self.axis]
        return f"a value in sample {row if index is None else index[row]} of {self.name!r}"


def values_of(rows: Any) -> NDArray[Any]:
    """Return the values that an array, a list, a Ragged or a sparse array stores."""
    if isinstance(rows, np.ndarray):
        return rows
    if isinstance(rows, list):
        return as_array(rows)
    values: NDArray[Any] = rows.values if isinstance(rows, Ragged) else rows.data
    return values
