"""The array types that files hold, and NumPy views of other libraries' arrays."""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.casts import Place, check_cast, check_integers, limits_of


class ArrayInfo(NamedTuple):
    """What `inspect` says of one array.

    `name` is None in a file without names. `stype` is "default" (dense), "csr", "row_sparse" or
    "none"; a none array has no `shape` or `dtype`. `nbytes` includes a sparse array's indices.
    """

    name: str | None
    shape: tuple[int, ...] | None
    dtype: np.dtype[Any] | None
    stype: str
    nbytes: int


class RowSparse:
    """An array of `shape` in which row `indices[i]` is `data[i]` and all other rows are zero.

    Args:
        data: The stored rows.
        indices: The number of each.
        shape: The shape of the whole array.

    Raises:
        ValueError: If the three do not fit together.

    Examples:
        >>> import ndload
        >>> ndload.RowSparse([[1, 2]], [1], (3, 2)).toarray().tolist()
        [[0, 0], [1, 2], [0, 0]]
    """

    def __init__(self, data: ArrayLike, indices: ArrayLike, shape: Sequence[int]) -> None:
        self.data = as_array(data, "data")
        self.indices = as_array(indices, "indices")
        self.shape = tuple(map(operator.index, shape))
        if self.indices.size == 0:
            self.indices = self.indices.astype(np.int64)
        if self.indices.ndim != 1 or self.indices.dtype.kind not in "iu":
            raise ValueError(
                "indices must be a vector of integers, "
                f"not {self.indices.dtype} of shape {self.indices.shape}"
            )
        if not self.shape or min(self.shape) < 0:
            raise ValueError(f"shape must have one or more sizes, none negative, not {self.shape}")
        expected = (len(self.indices), *self.shape[1:])
        if self.data.shape != expected:
            raise ValueError(
                f"{len(self.indices)} rows of an array of shape {self.shape} "
                f"need data of shape {expected}, not {self.data.shape}"
            )

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.data.dtype

    def toarray(self) -> NDArray[Any]:
        """Fill in the rows of zeros.

        Returns:
            The dense array.

        Raises:
            IndexError: If one of `indices` is not a row.
        """
        if self.indices.min(initial=0) < 0:  # NumPy would count it from the end.
            raise IndexError(f"indices holds {self.indices.min()}, which is not a row")
        dense = np.zeros(self.shape, self.dtype)
        dense[self.indices] = self.data
        return dense

    def __repr__(self) -> str:
        return f"RowSparse(shape={self.shape}, dtype={self.dtype}, stored_rows={len(self.indices)})"


def bfloat16() -> np.dtype[Any]:
    """Return the dtype, which NumPy lacks."""
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_sparse(value: object) -> TypeGuard[Any]:
    """Whether `value` is a SciPy sparse array or matrix. This does not import SciPy."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(value))


def is_dataset(value: Any) -> bool:
    """Whether NumPy would read `value` item by item, until an IndexError that may never come."""
    if isinstance(value, Sequence | Mapping) or not hasattr(value, "__getitem__"):
        return False
    exports = ("__array__", "__array_interface__", "__dlpack__", "asnumpy", "dtype")
    if any(hasattr(value, each) for each in exports):
        return False
    with suppress(TypeError), memoryview(value):
        return False
    return True


def as_array(value: Any, name: str = "the input") -> NDArray[Any]:
    """Return an array-like, a table or a CPU tensor as a NumPy array, a view if possible.

    Raises ValueError if an integer would be rounded to the dtype of the floats or nulls beside it.
    """
    if type(value) is np.ndarray:
        array = value
    elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        tensor = value.detach().resolve_conj().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy()).view(bfloat16())
        array = tensor.numpy()
    elif isinstance(value, RowSparse) or is_sparse(value):
        raise TypeError(f"expected a dense array, not a {type(value).__name__}; try .toarray()")
    elif (masked := sys.modules.get("numpy.ma")) and isinstance(value, masked.MaskedArray):
        if masked.is_masked(value):
            raise ValueError("the mask of a masked array would be lost; try .filled()")
        array = np.asarray(value)
    elif hasattr(type(value), "asnumpy"):  # MXNet
        array = value.asnumpy()
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        array = np.from_dlpack(value)
    elif is_dataset(value):
        raise TypeError(f"{name} is a {type(value).__name__}, not an array or a list")
    else:
        array = np.asarray(value)
        if array.dtype.hasobject and (columns := _columns(value)):
            array = _numbers_from(columns, array)
        check_mixed(value, array, array.dtype, name)
    # MXNet shows bfloat16 as a structure with one field.
    return array.view(bfloat16()) if array.dtype.names == ("bfloat16",) else array


def check_mixed(value: Any, array: NDArray[Any], dtype: np.dtype[Any], name: Place) -> None:
    """Raise if `dtype` would round an integer of a list, column or table that became `array`.

    NumPy makes integers floats when floats or nulls are beside them, so `array` cannot tell.
    """
    limits = limits_of(np.empty(0, dtype).real.dtype)
    has_own_dtype = isinstance(getattr(value, "dtype", None), np.dtype)
    if array.dtype.kind not in "fc" or limits is None or has_own_dtype:
        return
    if columns := _columns(value):
        for label, column in columns:
            own, place = np.asarray(column), f"column {label!r} of {name}"
            if own.dtype.kind in "iu":
                check_cast(own, dtype, place)
            check_mixed(column, own, dtype, place)
    elif (np.abs(array) >= np.float64(limits.highest_whole)).any():
        for method in ("to_pylist", "tolist", "to_list"):  # A column's own keeps its integers.
            if hasattr(value, method):
                value = getattr(value, method)()
        check_integers(np.array(value, object), array, dtype, name)


def _columns(value: Any) -> list[tuple[object, Any]]:
    """Return the named columns of a pandas, Arrow or polars table. Anything else has none."""
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame):
        return list(value.items())
    if (arrow := sys.modules.get("pyarrow")) and isinstance(value, arrow.Table | arrow.RecordBatch):
        return list(zip(value.column_names, value.columns, strict=True))
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.DataFrame):
        return list(value.to_dict().items())
    return []


def _numbers_from(columns: list[tuple[object, Any]], objects: NDArray[Any]) -> NDArray[Any]:
    """pandas gives objects for bool or nullable columns beside others, even if all are numbers."""
    arrays = [np.asarray(column) for _, column in columns]
    if all(array.dtype.kind in "biufc" for array in arrays):
        return np.column_stack(arrays)
    return objects
