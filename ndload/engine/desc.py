"""Descriptors: the name, shape, dtype and layout of an array in a batch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ndload._base.arguments import whole_number
from ndload._base.arrays import bfloat16


class Layout:
    """The usual layouts: N is the batch, C channels, H height, W width, D depth and T time."""

    UNDEFINED = None
    N = "N"
    NC = "NC"
    NT = "NT"
    TN = "TN"
    NTC = "NTC"
    TNC = "TNC"
    NCHW = "NCHW"
    NHWC = "NHWC"
    NCDHW = "NCDHW"


@dataclass(frozen=True, init=False, repr=False)
class DataDesc:
    """An immutable description of one array. It unpacks as `name, shape`.

    Args:
        name: The array's name in a batch.
        shape: Its sizes, with None for one that varies from batch to batch.
        dtype: A NumPy or PyTorch dtype, or the name of one.
        layout: One letter for each dimension. N marks the batch axis, which is otherwise axis 0.

    Raises:
        ValueError: If a size is negative, or `layout` does not fit `shape`.

    Examples:
        >>> DataDesc("tokens", (None, 32), "int64", "TN").batch_axis
        1
    """

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    layout: str | None

    def __init__(
        self,
        name: str,
        shape: Iterable[int | None],
        dtype: Any = np.float32,
        layout: str | None = None,
    ) -> None:
        if not isinstance(name, str) or not isinstance(shape, Iterable):
            raise TypeError(f"DataDesc takes a name and then a shape, not {name!r} and {shape!r}")
        what = f"each size in the shape of {name!r}"
        shape = tuple(None if size is None else whole_number(what, size) for size in shape)
        if layout is not None and not (isinstance(layout, str) and len(layout) == len(shape)):
            raise ValueError(
                f"the layout of {name!r} needs one letter for each dimension of {shape}, "
                f"not {layout!r}"
            )
        vars(self).update(name=name, shape=shape, dtype=_numpy_dtype(dtype), layout=layout)

    @property
    def batch_axis(self) -> int:
        """The axis along which samples are stacked."""
        return self.get_batch_axis(self.layout)

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """Return the position of N in `layout`, or 0 for None."""
        if layout is None:
            return 0
        if layout.count("N") != 1:
            raise ValueError(f"layout {layout!r} needs exactly one N, to mark the batch axis")
        return layout.index("N")

    @staticmethod
    def get_list(shapes: Iterable[Any], types: Iterable[Any] | None = None) -> list[DataDesc]:
        """Return descriptors for `(name, shape)` pairs and, if given, `(name, dtype)` pairs."""
        if types is None:
            return [DataDesc(name, shape) for name, shape in shapes]
        dtypes = dict(types)
        return [DataDesc(name, shape, dtypes[name]) for name, shape in shapes]

    def _replace(self, **changes: Any) -> DataDesc:
        """Return a copy with some fields changed."""
        return replace(self, **changes)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.name, self.shape))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, position: int | slice) -> Any:
        return (self.name, self.shape)[position]

    def __repr__(self) -> str:
        layout = "" if self.layout is None else f", {self.layout!r}"
        return f"DataDesc({self.name!r}, {self.shape}, {self.dtype}{layout})"


#: Those of the data, and those of the labels.
Descriptors = tuple[list[DataDesc], list[DataDesc]]


def describe(name: str, array: Any, layout: str | None) -> DataDesc:
    """Return the exact descriptor of an array, tensor or list. A layout that does not fit goes."""
    shape = getattr(array, "shape", None)
    if shape is None:
        shape = (len(array),) if hasattr(array, "__len__") else ()
    fits = layout is not None and len(layout) == len(shape)
    return DataDesc(name, shape, getattr(array, "dtype", object), layout if fits else None)


def default_names(name: str, count: int) -> list[str]:
    """Return MXNet's names for arrays that were given without any."""
    return [name] if count == 1 else [f"_{i}_{name}" for i in range(count)]


def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    return bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)
