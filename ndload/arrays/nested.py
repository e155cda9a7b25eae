"""Turns nested lists, lists of arrays and Arrow columns into values and offsets."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndload._base.arrays import as_array, check_mixed
from ndload._base.casts import check_cast
from ndload._core.arrays.flatten import flatten_integers


def flatten(sequences: object) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the sequences end to end, and their offsets. An error names the faulty one."""
    if is_arrow(sequences):
        return _from_arrow(sequences)
    if isinstance(sequences, str | bytes | Mapping) or not isinstance(sequences, Iterable):
        raise TypeError(f"expected a list of sequences, not {sequences!r:.80}")
    rows = sequences if type(sequences) is list else list(sequences)
    try:
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        values = flatten_integers(rows, int(offsets[-1]))
        if values is None:
            values = _join(rows, offsets)
        if not holds_numbers(values):
            raise TypeError(f"the sequences must hold numbers, not {values.dtype}")
        return values, offsets
    except (TypeError, ValueError, OverflowError) as error:
        raise _first_fault(rows) or error from None


def is_arrow(value: object) -> bool:
    """Whether `value` is an Arrow column. This does not import PyArrow."""
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(value, arrow.Array | arrow.ChunkedArray)


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.int64]:
    """Return where each sequence starts when they lie end to end, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def holds_numbers(array: NDArray[Any]) -> bool:
    """Whether the dtype is bool or a number, bfloat16 and its kin included."""
    return array.dtype.kind in "biufc" or array.dtype.type.__module__ == "ml_dtypes"


def _join(rows: list[Any], offsets: NDArray[np.int64]) -> NDArray[Any]:
    """Return the rows end to end, in a dtype that holds all their values."""
    types = set(map(type, rows))
    if types == {np.ndarray} and rows[0].dtype.names is None:
        with suppress(TypeError, ValueError):  # Unless they differ in dtype, or some are empty.
            return np.concatenate(rows, casting="no")
    if types <= {list, tuple}:
        items = list(chain.from_iterable(rows))
        values = np.array(items)
        check_mixed(items, values, values.dtype, partial(_place, offsets))
        return values
    # An empty list is float64 and lacks the trailing dimensions, so empty rows have no say.
    arrays = {number: as_array(row) for number, row in enumerate(rows) if len(row)}
    if not arrays:
        return as_array(next(row for row in rows if type(row) not in (list, tuple)))
    values = np.concatenate(list(arrays.values()))
    if values.dtype.kind == "f" and all(array.dtype.kind in "biu" for array in arrays.values()):
        raise TypeError("the sequences mix uint64 with signed integers; convert them to one")
    for number, array in arrays.items():
        check_cast(array, values.dtype, f"sequence {number}")
    return values


def _place(offsets: NDArray[np.int64], position: tuple[int, ...]) -> str:
    return f"a value in sequence {np.searchsorted(offsets, position[0], 'right') - 1}"


def _first_fault(rows: list[Any]) -> Exception | None:
    """Return the error for the first sequence that cannot be stored with the others."""
    first_number, first_shape = 0, None  # of the first sequence that is not empty
    for number, row in enumerate(rows):
        try:
            array = np.asarray(row) if isinstance(row, list | tuple) else as_array(row)
        except ValueError as error:
            nested = isinstance(row, list | tuple)
            cause = "differ in shape" if nested else f"cannot be read: {error}"
            return ValueError(f"the steps of sequence {number} {cause}")
        if array.dtype.kind in "SU":
            return TypeError(
                f"sequence {number} holds text, {row!r:.60}; turn it into ids first, "
                "for example with encode_sentences"
            )
        if array.ndim == 0 or not (holds_numbers(array) or array.size == 0):
            problem = f"sequence {number} must be a list or array of numbers: {row!r:.60}"
            if number == 0 and np.isscalar(row):
                problem += ". For one long sequence, pass [tokens]"
            return TypeError(problem)
        if type(row) in (list, tuple) and any(type(x) is int and x >= 2**63 for x in row):
            return ValueError(f"sequence {number} holds an integer beyond int64: {row!r:.60}")
        if len(array):
            if first_shape is None:
                first_number, first_shape = number, array.shape
            if array.shape[1:] != first_shape[1:]:
                return ValueError(
                    f"sequence {first_number} has shape {first_shape} and sequence {number} has "
                    f"{array.shape}, but only the first dimension, time, may vary"
                )
    return None


def _from_arrow(column: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the values and the offsets of a column of lists."""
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
        levels.append(offsets_of(np.asarray(compute.list_value_length(column))))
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
