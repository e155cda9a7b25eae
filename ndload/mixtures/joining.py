"""Joins the batches of a mixture's sources into one, and says which ones can be joined."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndload._base.arrays import is_sparse
from ndload._core.base.pool import Pool
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.engine.batch import DataBatch
from ndload.engine.desc import DataDesc, describe
from ndload.engine.plans.base import Ints
from ndload.sequences.pack_load import PackedBatch

# The attributes that every batch has, or that the engine sets.
COMMON = {"data", "label", "index", "seed", "pad", "bucket_key"}
# Those of a `PackedBatch` that are about its segments or the whole batch, and not each row.
SEGMENTS = {"cu_seqlens", "max_seqlen", "sequence_index", "ignore_label"}


def row_attributes(batch: DataBatch) -> list[str]:
    """Return the names of the further attributes, which must have a row for each sample."""
    others = COMMON | SEGMENTS if isinstance(batch, PackedBatch) else COMMON
    return [name for name in vars(batch) if name not in others and not name.startswith("_")]


def form_of(batch: DataBatch, rows: int) -> list[str]:
    """Return in words what batches must share to be joined, or raise if this one cannot be."""
    form = [f"a {type(batch).__name__}", f"{len(batch.label)} arrays of labels"]
    for desc, value in zip(batch.provide_data + batch.provide_label, batch, strict=True):
        form += _forms(desc, value, rows)
    for name in sorted(row_attributes(batch)):
        value = getattr(batch, name)
        form += _forms(describe(name, value, None), value, rows)
    if isinstance(batch, PackedBatch):
        form.append(f"ignore_label={batch.ignore_label}")
    return form


def _forms(desc: DataDesc, value: object, rows: int) -> Iterator[str]:
    if value is None:
        yield f"no {desc.name!r}"
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _forms(describe(f"{desc.name}.{key}", item, None), item, rows)
    elif not (isinstance(value, np.ndarray | list | Ragged) or is_sparse(value)):
        raise TypeError(f"its {desc.name!r} is a {type(value).__name__}, not an array of rows")
    elif not desc.shape or desc.shape[desc.batch_axis] != rows:
        raise TypeError(f"its {desc.name!r} has shape {desc.shape} for {rows} samples")
    else:
        shape = ["N" if axis == desc.batch_axis else size for axis, size in enumerate(desc.shape)]
        sizes = ", ".join(map(str, shape))
        yield f"{desc.name!r}: {type(value).__name__} of {desc.dtype}, shape ({sizes})"


def join(
    parts: Sequence[DataBatch], rows: Sequence[Ints], axes: Sequence[int], pool: Pool
) -> DataBatch:
    """Return the first of `parts`, grown so that its `rows[i]` are the rows of `parts[i]`.

    `axes` has the batch axis of each array of data and of labels.
    """
    batch = parts[0]
    if len(parts) == 1:
        return batch
    columns = zip(zip(*parts, strict=True), axes, strict=True)
    arrays = [_join_values(values, rows, axis, pool) for values, axis in columns]
    if isinstance(batch, PackedBatch):
        batch.cu_seqlens, batch.sequence_index = _join_segments(parts, rows)
        batch.max_seqlen = max(part.max_seqlen for part in parts)
    batch.data, batch.label = arrays[: len(batch.data)], arrays[len(batch.data) :]
    for name in row_attributes(batch):
        setattr(batch, name, _join_values([getattr(part, name) for part in parts], rows, 0, pool))
    return batch


def _join_values(values: Sequence[Any], rows: Sequence[Ints], axis: int, pool: Pool) -> Any:
    first = values[0]
    if isinstance(first, np.ndarray):
        return _join_arrays(values, rows, axis, pool)
    if first is None:
        return None
    if isinstance(first, dict):
        return {key: _join_values([each[key] for each in values], rows, 0, pool) for key in first}
    order = np.concatenate(rows).argsort()
    if isinstance(first, list):
        items = [item for each in values for item in each]
        return [items[place] for place in order]
    if isinstance(first, Ragged):
        offsets = offsets_of(np.concatenate([each.lengths for each in values]))
        return Ragged(np.concatenate([each.values for each in values]), offsets).take(order)
    return sys.modules["scipy.sparse"].vstack(values, "csr")[order]


def _join_arrays(
    arrays: Sequence[NDArray[Any]], rows: Sequence[Ints], axis: int, pool: Pool
) -> NDArray[Any]:
    dtype, before, after = arrays[0].dtype, arrays[0].shape[:axis], arrays[0].shape[axis + 1 :]
    joined = pool.empty((*before, sum(map(len, rows)), *after), dtype)
    earlier_axes: tuple[Any, ...] = (slice(None),) * axis
    for array, places in zip(arrays, rows, strict=True):
        shape = (*before, len(places), *after)
        if array.shape != shape or array.dtype != dtype:  # NumPy would broadcast it, or cast it.
            raise ValueError(
                f"a source gave {array.dtype} of shape {array.shape}, where {dtype} of shape "
                f"{shape} would fit the others. All rows of a mixture must have one shape and dtype"
            )
        joined[(*earlier_axes, places)] = array
    return joined


def _join_segments(
    parts: Sequence[DataBatch], rows: Sequence[Ints]
) -> tuple[NDArray[np.int32], Ints]:
    """Return `cu_seqlens` and `sequence_index`. A segment lies in one row, and moves with it."""
    places, width = np.concatenate(rows), parts[0].segment_ids.shape[1]
    if len(places) * width >= 2**31:
        raise ValueError(f"{len(places)} rows of {width} tokens do not fit int32 cu_seqlens")
    firsts = offsets_of(np.array([len(each) for each in rows]))[:-1] * width
    ends = [part.cu_seqlens[1:] + first for part, first in zip(parts, firsts, strict=True)]
    row, last = np.divmod(np.concatenate(ends) - 1, width)
    moved = places[row] * width + last + 1
    order, sequences = moved.argsort(), np.concatenate([part.sequence_index for part in parts])
    return np.append(0, moved[order]).astype(np.int32), sequences[order]
