"""Takes a batch's rows from any kind of array."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.arrays import RowSparse, as_array, is_sparse
from ndload._base.mapped import by_path
from ndload._core.arrays.csr import Csr
from ndload._core.arrays.gather import DenseRows, no_such_row
from ndload._core.arrays.gather_csr import take_rows
from ndload._core.base.pool import Pool
from ndload.engine.desc import DataDesc
from ndload.files.sparse import csr_structure, make_csr

if TYPE_CHECKING:
    from numpy.typing import NDArray


def prepared(source: Any, name: str) -> Any:
    """Return `source` as something with a shape and a NumPy dtype, without a copy if possible."""
    if is_sparse(source):
        return source.tocsr()
    stored_in_chunks = hasattr(type(source), "chunks") and hasattr(source, "shape")  # h5py, zarr
    if stored_in_chunks or isinstance(source, RowSparse):
        return source
    try:
        array = as_array(source)
    except (TypeError, ValueError) as error:
        error.add_note(f"while reading {name!r} as one array. BucketIter takes uneven sequences")
        raise
    if array.ndim == 0:
        advice = ". Read a file with ndload.load or CSVIter" * isinstance(source, str | PathLike)
        raise TypeError(
            f"{name!r} must be an array with a row for each sample, not {source!r:.80}{advice}"
        )
    return array


class Rows:
    """The slices of an array along `axis`.

    `take(index)` returns them in new memory, converted to `dtype` if one is given, and raises
    IndexError for an index out of range. A sparse source gives csr batches.
    """

    take: Callable[[NDArray[Any]], Any]

    def __init__(
        self, source: Any, name: str, pool: Pool, axis: int = 0, dtype: Any = None
    ) -> None:
        self.source = source = prepared(source, name)
        self.name, self.pool, self.axis = name, pool, axis
        self.dtype: np.dtype[Any] = DataDesc(
            name, (), source.dtype if dtype is None else dtype
        ).dtype
        self.shape: tuple[int, ...] = tuple(source.shape)
        #: Whether a kernel does the copying, so that threads can share the work.
        self.releases_gil = True
        take: Callable[[NDArray[Any]], Any]
        #: Whether `take` also accepts a matrix, for a batch from each row, and cannot fail on one.
        self.takes_blocks = isinstance(source, np.ndarray) and (
            self.dtype == source.dtype or source.dtype.kind not in "OSUT"
        )
        if isinstance(source, np.ndarray) and not source.dtype.hasobject:
            take = DenseRows(source, axis, name, pool).take
        elif isinstance(source, np.ndarray):
            self.releases_gil = False
            take = partial(_take_objects, source, name, axis)
        elif is_sparse(source) or isinstance(source, RowSparse):
            if axis != 0:
                raise ValueError(f"{name!r} is sparse, so its layout must begin with N")
            take = (_SparseRows if is_sparse(source) else _RowSparseRows)(source, name, pool).take
        else:
            self.releases_gil = False
            take = partial(_take_stored, source, name, axis)
        wanted = self.dtype
        self.take = take if wanted == source.dtype else lambda index: take(index).astype(wanted)

    def __len__(self) -> int:
        return self.shape[self.axis]

    @property
    def row_bytes(self) -> int:
        """The size of one sample in a dense batch."""
        return self.dtype.itemsize * math.prod(
            self.shape[: self.axis] + self.shape[self.axis + 1 :]
        )

    def describe(self, batch_size: int | None, layout: str | None = None) -> DataDesc:
        """Return the descriptor of batches of `batch_size` rows."""
        shape = (*self.shape[: self.axis], batch_size, *self.shape[self.axis + 1 :])
        return DataDesc(self.name, shape, self.dtype, layout)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (by_path(self.source), self.name, self.pool, self.axis, self.dtype)


def _check(index: NDArray[Any], name: str, num_rows: int) -> None:
    wrong = (index < 0) | (index >= num_rows)
    if wrong.any():
        raise no_such_row(name, int(index[wrong][0]), num_rows)


class _SparseRows:
    def __init__(self, matrix: Any, name: str, pool: Pool) -> None:
        from scipy.sparse import csr_matrix

        if matrix.ndim != 2:
            raise ValueError(f"sparse {name!r} must have two dimensions, not shape {matrix.shape}")
        self.name, self.pool = name, pool
        self.kind = csr_matrix if isinstance(matrix, csr_matrix) else None
        self.shape, self.dtype = matrix.shape, matrix.dtype
        indptr, indices, data = map(np.ascontiguousarray, (*csr_structure(matrix), matrix.data))
        self.structure = Csr(indptr, indices, self.shape[1])
        self.values = data.view(np.uint8)

    def take(self, index: NDArray[Any]) -> Any:
        index = np.ascontiguousarray(index, np.int64)
        try:
            data, indices, indptr = take_rows(
                self.structure, self.values, self.dtype, index, self.pool
            )
        except (IndexError, ValueError) as error:
            _check(index, self.name, self.shape[0])
            raise ValueError(f"the sparse matrix {self.name!r} is damaged: {error}") from None
        return make_csr(indptr, indices, data, (len(index), self.shape[1]), self.kind)


class _RowSparseRows:
    """Dense batches from a RowSparse."""

    def __init__(self, array: RowSparse, name: str, pool: Pool) -> None:
        self.array, self.name = array, name
        self.order = np.argsort(array.indices, kind="stable")
        self.stored = array.indices[self.order]
        _check(self.stored, name, array.shape[0])

    def take(self, index: NDArray[Any]) -> Any:
        _check(index, self.name, self.array.shape[0])
        batch = np.zeros((len(index), *self.array.shape[1:]), self.array.dtype)
        first, end = (np.searchsorted(self.stored, index, side) for side in ("left", "right"))
        batch[first < end] = self.array.data[self.order[first[first < end]]]
        return batch


def _take_objects(source: NDArray[Any], name: str, axis: int, index: NDArray[Any]) -> Any:
    _check(index, name, source.shape[axis])
    found = source[(slice(None),) * axis + (index,)]
    return np.ascontiguousarray(np.moveaxis(found, axis, 0) if index.ndim == 2 else found)


def _take_stored(source: Any, name: str, axis: int, index: NDArray[Any]) -> Any:
    """h5py and zarr read only ascending, distinct rows, and a run of rows far faster as a slice."""
    _check(index, name, source.shape[axis])
    rows, places = np.unique(index, return_inverse=True)
    first = int(rows[0]) if len(rows) else 0
    is_run = len(rows) == 0 or rows[-1] - first == len(rows) - 1
    wanted = slice(first, first + len(rows)) if is_run else rows
    return np.asarray(source[(slice(None),) * axis + (wanted,)]).take(places, axis)
