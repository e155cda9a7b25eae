"""Each kind of array as a source."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ndload._base.arrays import RowSparse, as_array, is_dataset, is_sparse
from ndload._base.mapped import by_path
from ndload._core.arrays.csr import Csr
from ndload._core.arrays.gather import DenseRows, no_such_row
from ndload._core.arrays.gather_csr import take_rows
from ndload._core.base.pool import Pool
from ndload.arrays.source import Source
from ndload.files.sparse import csr_structure, make_csr

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def as_source(value: object, name: str, pool: Pool, axis: int = 0) -> Source:
    """Return a source of the slices of `value` along `axis`, without a copy if possible."""
    if axis != 0 and (isinstance(value, Source | RowSparse) or is_sparse(value)):
        kind = "a Source" if isinstance(value, Source) else "sparse"
        raise ValueError(f"{name!r} is {kind}, so its layout must begin with N")
    if isinstance(value, Source):
        return value
    if isinstance(value, RowSparse):
        return RowSparseSource(value, name, pool)
    if is_sparse(value):
        return CsrSource(value.tocsr(), name, pool)
    if hasattr(type(value), "chunks") and hasattr(value, "shape"):
        return ChunkedSource(value, name, pool, axis)
    array = _as_rows(value, name)
    if array.dtype.hasobject:
        return ObjectSource(array, name, pool, axis)
    return DenseSource(array, name, pool, axis)


def check_index(index: NDArray[np.int64], name: str, num_rows: int) -> None:
    """Raise IndexError for the first number that is not a row."""
    wrong = (index < 0) | (index >= num_rows)
    if wrong.any():
        raise no_such_row(name, int(index[wrong][0]), num_rows)


def _as_rows(value: object, name: str) -> NDArray[Any]:
    if is_dataset(value):
        raise TypeError(
            f"{name!r} is a {type(value).__name__}, which gives one sample at a time and is not an "
            "array. Subclass ndload.Source to read it a batch at a time, or pass its arrays, or "
            "the columns that ndload.open_dataset gives, as in data['x']"
        )
    try:
        array = as_array(value, repr(name))
    except (TypeError, ValueError) as error:
        error.add_note(f"while reading {name!r} as one array. BucketIter takes uneven sequences")
        raise
    if array.ndim == 0:
        problem = f"{name!r} must be an array with a row for each sample, not {value!r:.80}"
        if isinstance(value, str | PathLike):
            problem += ". Read a file with ndload.load or CSVIter"
        raise TypeError(problem)
    return array


class ArraySource(Source):
    """The slices along `axis` of something that has a shape and a dtype."""

    def __init__(self, array: Any, name: str, pool: Pool, axis: int = 0) -> None:
        self.array, self.name, self.pool, self.axis = array, name, pool, axis
        self.shape: tuple[int, ...] = tuple(array.shape)
        self.dtype: np.dtype[Any] = np.dtype(array.dtype)

    def __len__(self) -> int:
        return self.shape[self.axis]

    def __reduce__(self) -> tuple[Any, ...]:
        return as_source, (by_path(self.array), self.name, self.pool, self.axis)


class DenseSource(ArraySource):
    """A NumPy array of any strides whose items are not Python objects."""

    thread_safe = True

    def __init__(self, array: NDArray[Any], name: str, pool: Pool, axis: int = 0) -> None:
        super().__init__(array, name, pool, axis)
        self.kernel = DenseRows(array, axis, name, pool)

    def take(self, index: NDArray[np.int64]) -> NDArray[Any]:
        """Return the rows in a C-order array."""
        return self.kernel.take_many((index,))[0]

    def take_many(self, indices: Sequence[NDArray[np.int64]]) -> list[NDArray[Any]]:
        """Return `take` of each index."""
        return self.kernel.take_many(indices)


class ObjectSource(ArraySource):
    """A NumPy array of Python objects."""

    def take(self, index: NDArray[np.int64]) -> NDArray[Any]:
        """Return the rows in a C-order array."""
        check_index(index, self.name, len(self))
        # `numpy.take` would first copy all of an array that is not contiguous.
        return np.ascontiguousarray(self.array[(slice(None),) * self.axis + (index,)])


class ChunkedSource(ArraySource):
    """An h5py or zarr array."""

    def take(self, index: NDArray[np.int64]) -> NDArray[Any]:
        """Return the rows in a NumPy array."""
        check_index(index, self.name, len(self))
        # Both libraries read only ascending, distinct rows, and a run far faster as a slice.
        rows, places = np.unique(index, return_inverse=True)
        wanted: slice | NDArray[np.int64] = rows
        if len(rows) == 0:
            wanted = slice(0, 0)
        elif rows[-1] - rows[0] == len(rows) - 1:
            wanted = slice(int(rows[0]), int(rows[-1]) + 1)
        found = np.asarray(self.array[(slice(None),) * self.axis + (wanted,)])
        return found.take(places, self.axis)


class CsrSource(ArraySource):
    """A SciPy csr array or matrix."""

    thread_safe = True

    def __init__(self, matrix: csr_array, name: str, pool: Pool) -> None:
        from scipy.sparse import csr_matrix

        if matrix.ndim != 2:
            raise ValueError(f"sparse {name!r} must have two dimensions, not shape {matrix.shape}")
        super().__init__(matrix, name, pool)
        self._kind = csr_matrix if isinstance(matrix, csr_matrix) else None
        indptr, indices = map(np.ascontiguousarray, csr_structure(matrix))
        self._structure = Csr(indptr, indices, self.shape[1])
        self._value_bytes = np.ascontiguousarray(matrix.data).view(np.uint8)

    def take(self, index: NDArray[np.int64]) -> Any:
        """Return the rows in a csr array, or a csr matrix if the whole is one."""
        index = np.ascontiguousarray(index, np.int64)
        try:
            data, indices, indptr = take_rows(
                self._structure, self._value_bytes, self.dtype, index, self.pool
            )
        except (IndexError, ValueError) as error:
            check_index(index, self.name, len(self))
            raise ValueError(f"the sparse matrix {self.name!r} is damaged: {error}") from None
        return make_csr(indptr, indices, data, (len(index), self.shape[1]), self._kind)


class RowSparseSource(ArraySource):
    """A `RowSparse`."""

    thread_safe = True

    def __init__(self, array: RowSparse, name: str, pool: Pool) -> None:
        super().__init__(array, name, pool)
        self._order = np.argsort(array.indices, kind="stable")
        self._stored_rows = array.indices[self._order]
        check_index(self._stored_rows, name, len(self))

    def take(self, index: NDArray[np.int64]) -> NDArray[Any]:
        """Return the rows in a dense array."""
        check_index(index, self.name, len(self))
        places = np.searchsorted(self._stored_rows, index)
        is_stored = places < np.searchsorted(self._stored_rows, index, "right")
        batch = np.zeros((len(index), *self.shape[1:]), self.dtype)
        batch[is_stored] = self.array.data[self._order[places[is_stored]]]
        return batch
