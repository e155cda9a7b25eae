"""Vectors that wait in temporary files while a graph is built."""

import copy
from typing import IO, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ndload._base.casts import cast

WIDENED_AT_ONCE = 1 << 20


class Spool:
    """A vector in a file, with as much of an array's interface as saving it takes.

    It is read and written, not mapped, since mapped pages count as the process's memory.
    """

    ndim = 1

    def __init__(self, file: IO[bytes], dtype: np.dtype[Any]) -> None:
        self.file, self.dtype, self.size = file, dtype, 0

    @property
    def shape(self) -> tuple[int]:
        """Its length, as arrays give it."""
        return (self.size,)

    @property
    def nbytes(self) -> int:
        """The size of its values."""
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> NDArray[Any]:
        start, stop, _ = part.indices(self.size)
        values = np.empty(stop - start, self.dtype)
        self.file.seek(start * self.dtype.itemsize)
        self.file.readinto(values.view(np.uint8))  # type: ignore[attr-defined]
        return values

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        return self[:]

    def view(self, dtype: DTypeLike) -> Self:
        """The same bytes, as another type of the same size."""
        other = copy.copy(self)
        other.dtype = np.dtype(dtype)
        return other

    def write(self, start: int, values: NDArray[Any]) -> None:
        """Put values of its own type at `start`."""
        self.file.seek(start * self.dtype.itemsize)
        self.file.write(np.ascontiguousarray(values).view(np.uint8).data)
        self.size = max(self.size, start + len(values))

    def append(self, values: NDArray[Any], name: str) -> None:
        """Add values. If their type is wider, as floats after integers are, all take it."""
        dtype = np.result_type(self.dtype, values.dtype)
        if dtype != self.dtype:
            narrow, self.dtype = copy.copy(self), dtype
            # From the end, so that no value is overwritten before it is read.
            for start in reversed(range(0, self.size, WIDENED_AT_ONCE)):
                self.write(start, cast(narrow[start : start + WIDENED_AT_ONCE], dtype, name))
        self.write(self.size, cast(values, dtype, name))
