"""Sequences of different lengths in one array."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from ndload._core.errors import FormatError
from ndload._core.flatten import flatten_integers
from ndload.formats import files
from ndload.formats.arrays import as_array
from ndload.formats.mapped import by_path

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Ragged:
    """Sequences stored end to end: sequence i is `values[offsets[i]:offsets[i + 1]]`.

    `values` may have trailing dimensions, such as the features of an audio frame, and may be a
    memory map. It is not copied if it is contiguous. `offsets` run from 0 to `len(values)`.
    """

    def __init__(self, values: Any, offsets: Any) -> None:
        values, offsets = as_array(values), as_array(offsets)
        if values.ndim == 0 or not _holds_numbers(values):
            raise TypeError(
                f"values must be an array of numbers, not {values.dtype} of shape {values.shape}"
            )
        _check_offsets(offsets, len(values))
        self.values: NDArray[Any] = np.ascontiguousarray(values)
        self.offsets: NDArray[np.int64] = np.require(offsets, np.int64, ["C", "A"])

    @classmethod
    def from_list(cls, sequences: Any) -> Ragged:
        """Return lists of numbers, arrays or CPU tensors, or an Arrow list column, as a Ragged.

        Arrays keep their dtype. Python's ints become int64, and its floats float64.
        """
        if isinstance(sequences, Ragged):
            _check_offsets(sequences.offsets, len(sequences.values))  # They may have changed.
            return sequences
        if is_arrow(sequences):
            return cls(*_from_arrow(sequences))
        if isinstance(sequences, str | bytes | Mapping) or not isinstance(sequences, Iterable):
            raise TypeError(f"expected a list of sequences, not {sequences!r:.80}")
        rows = sequences if type(sequences) is list else list(sequences)
        try:
            offsets = _offsets(np.fromiter(map(len, rows), np.int64, len(rows)))
            values = flatten_integers(rows, int(offsets[-1]))
            return cls(_join(rows) if values is None else values, offsets)
        except (TypeError, ValueError, OverflowError) as error:
            raise _first_fault(rows) or error from None

    @classmethod
    def load(cls, source: files.Location | BinaryIO, *, mmap: bool = False) -> Ragged:
        """Read what `save` wrote. With `mmap`, the values stay in the file."""
        arrays = files.load(source, mmap=mmap)
        try:
            if not isinstance(arrays, dict) or not arrays.keys() >= {"offsets", "values"}:
                raise ValueError("it needs arrays named 'offsets' and 'values'")
            return cls(arrays["values"], arrays["offsets"])
        except (TypeError, ValueError) as error:
            raise FormatError(f"{source} cannot be loaded as a Ragged: {error}") from None

    def save(self, target: files.Location | BinaryIO) -> None:
        """Write an NDArray file of two arrays, "offsets" and "values"."""
        # With the widest type first, both arrays of a mapped file are aligned.
        files.save(target, {"offsets": self.offsets, "values": self.values})

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The length of each sequence, in a new array."""
        return np.diff(self.offsets)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.values.dtype

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self.values[start:end] for start, end in pairwise(self.offsets))

    def __getitem__(self, key: Any) -> Any:
        """Return a view of one sequence, or a Ragged for a slice, sample numbers or a mask."""
        if isinstance(key, slice) and key.step in (None, 1):
            start, end, _ = key.indices(len(self))
            offsets = self.offsets[start : max(start, end) + 1]
            return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        if not isinstance(key, slice) and np.ndim(key) == 0:
            key = operator.index(key)
            return self.values[self.offsets[:-1][key] : self.offsets[1:][key]]
        starts = self.offsets[:-1][key]
        lengths = self.offsets[1:][key] - starts
        offsets = _offsets(lengths)
        places = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return Ragged(self.values[places], offsets)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), by_path((self.values, self.offsets))

    def __repr__(self) -> str:
        return f"<Ragged: {len(self)} sequences, values {self.dtype} {self.values.shape}>"


def is_arrow(value: Any) -> bool:
    """Whether `value` is an Arrow column. This does not import PyArrow."""
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(value, arrow.Array | arrow.ChunkedArray)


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


def _holds_numbers(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "biufc" or array.dtype.type.__module__ == "ml_dtypes"


def _offsets(lengths: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def _join(rows: list[Any]) -> NDArray[Any]:
    if all(type(row) in (list, tuple) for row in rows):
        values = np.array(list(chain.from_iterable(rows)))
    else:
        # An empty list is float64 and lacks the trailing dimensions, so empty rows have no say.
        rows = [as_array(row) for row in rows if len(row)] or [
            as_array(next(row for row in rows if type(row) not in (list, tuple)))
        ]
        values = np.concatenate(rows)
        kinds = {row.dtype.kind for row in rows}
        if values.dtype.kind == "f" and kinds <= set("biu"):
            raise TypeError("the sequences mix uint64 with signed integers; convert them to one")
        if len(kinds) == 1:
            return values
    # Integers that meet floats become float64, which holds them exactly only up to 2**53.
    if values.dtype.kind == "f" and (np.abs(values) >= np.float64(2**53)).any():
        for item in chain.from_iterable(np.array(row, object).flat for row in rows):
            if isinstance(item, int | np.integer) and int(float(item)) != int(item):
                raise ValueError(f"the sequences mix types, and float64 would round {item}")
    return values


def _first_fault(rows: list[Any]) -> Exception | None:
    """Return the error for the first sequence that cannot be stored with the others."""
    first = None
    for number, row in enumerate(rows):
        try:
            array = as_array(row)
        except ValueError as error:
            nested = isinstance(row, list | tuple)
            cause = "differ in shape" if nested else f"cannot be read: {error}"
            return ValueError(f"the steps of sequence {number} {cause}")
        if array.dtype.kind in "SU":
            return TypeError(
                f"sequence {number} holds text, {row!r:.60}; turn it into ids first, "
                "for example with encode_sentences"
            )
        if array.ndim == 0 or not (_holds_numbers(array) or array.size == 0):
            return TypeError(f"sequence {number} must be a list or array of numbers: {row!r:.60}")
        if type(row) in (list, tuple) and any(type(x) is int and x >= 2**63 for x in row):
            return ValueError(f"sequence {number} holds an integer beyond int64: {row!r:.60}")
        if len(array):
            first = first or (number, array.shape)
            if array.shape[1:] != first[1][1:]:
                return ValueError(
                    f"sequence {first[0]} has shape {first[1]} and sequence {number} has "
                    f"{array.shape}, but only the first dimension, time, may vary"
                )
    return None


def _from_arrow(column: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
    import pyarrow.compute as compute

    # The offsets of the sequences, then of each trailing dimension.
    levels: list[NDArray[np.int64]] = []
    while True:
        if column.null_count:
            at = compute.index(column.is_null(), True).as_py()
            for offsets in reversed(levels):
                at = np.searchsorted(offsets, at, "right") - 1
            raise ValueError(f"sequence {at} is null or holds a null; fill or drop it first")
        if not is_arrow_list(column):
            break
        levels.append(_offsets(np.asarray(compute.list_value_length(column))))
        column = compute.list_flatten(column)
    if not levels:
        raise TypeError(f"expected an Arrow column of lists, not of {column.type}")
    trailing = [np.unique(np.diff(offsets)) for offsets in levels[1:]]
    if any(len(sizes) > 1 for sizes in trailing):
        raise ValueError("the inner lists differ in length, but only the outer ones, time, may")
    values = np.asarray(column) if len(column) or column.type != "null" else np.empty(0, np.int64)
    shape = [int(sizes.max(initial=0)) for sizes in trailing]
    return values.reshape(levels[0][-1], *shape), levels[0]


def is_arrow_list(column: Any) -> bool:
    """Whether an Arrow column holds lists of any kind."""
    return hasattr(column.type, "value_field")
