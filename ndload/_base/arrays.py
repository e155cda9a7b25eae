"""The array types that files hold, and NumPy views of other libraries' arrays."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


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
    """An array of `shape` in which row `indices[i]` is `data[i]` and all other rows are zero."""

    def __init__(self, data: Any, indices: Any, shape: Sequence[int]) -> None:
        self.data = as_array(data)
        self.indices = as_array(indices)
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
        """Return the dense array."""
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


def as_array(value: Any) -> NDArray[Any]:
    """Return an array-like, pandas object or CPU tensor as a NumPy array, a view if possible."""
    if type(value) is np.ndarray:
        array = value
    elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        tensor = value.detach().resolve_conj().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy()).view(bfloat16())
        array = tensor.numpy()
    elif isinstance(value, RowSparse) or is_sparse(value):
        raise TypeError(f"expected a dense array, not a {type(value).__name__}; try .toarray()")
    elif (masked := sys.modules.get("numpy.ma")) and masked.is_masked(value):
        raise ValueError("the mask of a masked array would be lost; try .filled()")
    elif hasattr(type(value), "asnumpy"):  # MXNet
        array = value.asnumpy()
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        array = np.from_dlpack(value)
    else:
        array = np.asarray(value)
        if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame):
            _refuse_rounding(value, array)
    # MXNet shows bfloat16 as a structure with one field.
    return array.view(bfloat16()) if array.dtype.names == ("bfloat16",) else array


def _refuse_rounding(frame: Any, array: NDArray[Any]) -> None:
    """Raise if an integer column changed when it took the dtype of a float column beside it."""
    for i, (name, dtype) in enumerate(frame.dtypes.items()):
        if array.dtype.kind == "f" and dtype.kind in "iu":
            column = np.asarray(frame.iloc[:, i])
            with np.errstate(invalid="ignore"):
                if (array[:, i].astype(column.dtype) != column).any():
                    raise ValueError(
                        f"column {name!r} has integers that {array.dtype}, the dtype common to "
                        "the columns, would round; give that column as an array of its own"
                    )
