"""Sequences of different lengths in one array."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, BinaryIO, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.arrays import as_array
from ndload._base.mapped import by_path
from ndload._base.remote import public_name
from ndload._core.arrays.flatten import join_spans
from ndload._core.base.errors import FormatError
from ndload.arrays.nested import flatten, holds_numbers, offsets_of
from ndload.arrays.source import Source
from ndload.files import load_save


class Ragged(Source):
    """Sequences stored end to end: sequence i is `values[offsets[i]:offsets[i + 1]]`.

    Args:
        values: An array or memory map of numbers, which is not copied if it is contiguous. It may
            have trailing dimensions, such as the features of an audio frame.
        offsets: Integers that run from 0 to `len(values)`. They are kept read-only, since
            iterators plan by them.

    Raises:
        TypeError: If `values` does not hold numbers.
        ValueError: If `offsets` fall, or do not span the values.

    Examples:
        >>> import ndload
        >>> ragged = ndload.Ragged([1, 2, 3, 4, 5], [0, 2, 5])
        >>> ragged[1].tolist(), ragged.lengths.tolist()
        ([3, 4, 5], [2, 3])
    """

    thread_safe, may_wait = True, False

    def __init__(self, values: ArrayLike, offsets: ArrayLike) -> None:
        values, offsets = as_array(values, "values"), as_array(offsets, "offsets")
        if values.ndim == 0 or not holds_numbers(values):
            raise TypeError(
                f"values must be an array of numbers, not {values.dtype} of shape {values.shape}"
            )
        _check_offsets(offsets, len(values))
        self.values: NDArray[Any] = np.ascontiguousarray(values)
        own = offsets.copy() if offsets.flags.writeable else offsets  # A mapped file's stay there.
        self.offsets: NDArray[np.int64] = np.require(own, np.int64, ["C", "A"])
        self.offsets.flags.writeable = False

    @classmethod
    def from_list(cls, sequences: object) -> Ragged:
        """Join sequences into a Ragged.

        Args:
            sequences: Lists of numbers, arrays or CPU tensors, or an Arrow list column. Arrays keep
                their dtype. Python's ints become int64, and its floats float64.

        Returns:
            A new Ragged, or `sequences` itself if it is one.

        Raises:
            TypeError: If a sequence does not hold numbers.
            ValueError: If one has a null or other trailing dimensions, or if the dtype common to
                all would round an integer.
        """
        if isinstance(sequences, Ragged):
            _check_offsets(sequences.offsets, len(sequences.values))  # Either may be a new array.
            return sequences
        return cls(*flatten(sequences))

    @classmethod
    def load(cls, source: load_save.Location | BinaryIO, *, mmap: bool = False) -> Ragged:
        """Read what `save` wrote.

        Args:
            source: A path, a URL or an open file.
            mmap: Whether the values stay in the file, to be read as they are used.

        Returns:
            The sequences.

        Raises:
            FormatError: If the file is damaged or does not hold a Ragged.
        """
        arrays = load_save.load(source, mmap=mmap)
        try:
            if not isinstance(arrays, dict) or not arrays.keys() >= {"offsets", "values"}:
                raise ValueError("it needs arrays named 'offsets' and 'values'")
            return cls(arrays["values"], arrays["offsets"])
        except (TypeError, ValueError) as error:
            name = public_name(source)
            raise FormatError(f"{name} cannot be loaded as a Ragged: {error}") from None

    def save(self, target: load_save.Location | BinaryIO) -> None:
        """Write an NDArray file of two arrays, "offsets" and "values".

        Args:
            target: A path, a URL or an open file.
        """
        # With the widest type first, both arrays of a mapped file are aligned.
        load_save.save(target, {"offsets": self.offsets, "values": self.values}, format="ndarray")

    @property
    def lengths(self) -> NDArray[np.int64]:  # type: ignore[override]
        """The length of each sequence, in a new array."""
        return np.diff(self.offsets)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.values.dtype

    @property
    def step_shape(self) -> tuple[int, ...]:
        """The trailing dimensions of the values: () for tokens, or such as (80,) for frames."""
        return self.values.shape[1:]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, index: NDArray[np.int64]) -> Ragged:
        """Copy some sequences.

        Args:
            index: A vector of their numbers.

        Returns:
            A new Ragged of them, in that order.

        Raises:
            IndexError: If there is no such sequence.
        """
        starts, ends = self.offsets[:-1][index], self.offsets[1:][index]
        return Ragged(join_spans(self.values, starts, ends), offsets_of(ends - starts))

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self.values[start:end] for start, end in pairwise(self.offsets))

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, key: slice | list[int] | NDArray[Any]) -> Ragged: ...
    def __getitem__(self, key: Any) -> NDArray[Any] | Ragged:
        """Return a view of one sequence, or a Ragged for a slice, sample numbers or a mask."""
        offsets = self.offsets
        if type(key) is int or (not isinstance(key, slice) and np.ndim(key) == 0):
            key, count = operator.index(key), len(offsets) - 1
            if not -count <= key < count:
                raise IndexError(f"there is no sequence {key} among {count}")
            key %= count
            return self.values[offsets.item(key) : offsets.item(key + 1)]
        if isinstance(key, slice) and key.step in (None, 1):
            start, end, _ = key.indices(len(self))
            offsets = offsets[start : max(start, end) + 1]
            return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        if isinstance(key, slice):
            key = np.arange(*key.indices(len(self)))
        return self.take(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), by_path((self.values, self.offsets))

    def __repr__(self) -> str:
        return f"<Ragged: {len(self)} sequences, values {self.dtype} {self.values.shape}>"


def _check_offsets(offsets: NDArray[Any], num_values: int) -> None:
    if offsets.ndim != 1 or offsets.size == 0 or offsets.dtype.kind not in "iu":
        raise ValueError(
            "offsets must be a vector of integers with one more than there are sequences, "
            f"not {offsets.dtype} of shape {offsets.shape}"
        )
    if (offsets[0], offsets[-1]) != (0, num_values):
        raise ValueError(
            f"offsets must run from 0 to the number of values, {num_values}, "
            f"not from {offsets[0]} to {offsets[-1]}"
        )
    if (falls := offsets[1:] < offsets[:-1]).any():
        at = int(falls.argmax())
        raise ValueError(
            f"offsets must not fall, but offsets[{at}] is {offsets[at]} "
            f"and offsets[{at + 1}] is {offsets[at + 1]}"
        )
