"""Turns the arrays in a batch into tensors, and moves those."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from ndload._base.arrays import is_sparse
from ndload.engine.batch import DataBatch
from ndload.graph.subgraph import HeteroSubgraph, Subgraph

if TYPE_CHECKING:
    from numpy.typing import NDArray

Change = Callable[[Any], Any]
_SCALARS = frozenset({type(None), bool, int, float, str})
_RECORDS = DataBatch, Subgraph, HeteroSubgraph


class TensorBatch(DataBatch):
    """A `DataBatch` of tensors."""

    @property
    def valid(self) -> torch.Tensor:
        """True for each row that is a real sample, and False for filler."""
        tensors = (value for value in (self.index, *self) if isinstance(value, torch.Tensor))
        # torch.compile cannot trace the base class's, which is needed only without an index.
        rows = len(super().valid if self.index is None else self.index)
        # Made on the device: a copy from the host would wait for all the work queued there.
        places = torch.arange(rows, device=getattr(next(tensors, None), "device", None))
        return places < rows - self.pad

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """Return the batch with every tensor on `device`. Lightning calls this."""
        moved: Self = replace(self, partial(move, torch.device(device), non_blocking))
        return moved

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin: Self = replace(self, clone)  # PyTorch cannot deep-copy a csr tensor.
        return twin


def as_tensor(array: NDArray[Any]) -> Any:
    """Return a tensor that shares the array's memory if PyTorch can, or else a copy.

    An array of a type that PyTorch lacks, such as strings or dates, is returned as it is.
    """
    if not array.flags.behaved:  # read-only or unaligned
        array = array.copy()
    try:
        return torch.from_numpy(array)
    except ValueError:  # negative strides or a foreign byte order
        return as_tensor(np.array(array, array.dtype.newbyteorder("=")))
    except TypeError:
        dtype = getattr(torch, array.dtype.name, None)  # bfloat16 and the 8-bit floats
        if not isinstance(dtype, torch.dtype) or dtype.itemsize != array.itemsize:
            return array
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def to_tensors(batch: Any) -> Any:
    """Return a batch with a tensor for each dense or sparse array in it."""
    return replace(batch, convert)


def convert(value: Any) -> Any:
    """Return a tensor for a dense or sparse array, and anything else as it is."""
    if isinstance(value, np.ndarray):
        return as_tensor(value)
    if not is_sparse(value):
        return value
    matrix = value.tocsr()
    if not matrix.has_canonical_format:  # PyTorch assumes sorted columns and no repeats.
        matrix = matrix.copy()
        matrix.sum_duplicates()
    kind = np.promote_types(matrix.indptr.dtype, matrix.indices.dtype)
    structure = (np.asarray(part, kind) for part in (matrix.indptr, matrix.indices))
    return _csr(as_tensor, (*structure, matrix.data), matrix.shape)


def _csr(change: Change, parts: tuple[Any, ...], shape: tuple[int, ...]) -> torch.Tensor:
    indptr, indices, values = map(change, parts)
    return torch.sparse_csr_tensor(
        indptr, indices, values, shape, device=values.device, check_invariants=False
    )


def on_tensors(change: Change, value: Any) -> Any:
    """Apply `change` to a dense tensor, or to those that make up a sparse one."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout == torch.sparse_coo:
        indices, values = change(value._indices()), change(value._values())
        return torch.sparse_coo_tensor(
            indices, values, value.shape, is_coalesced=value.is_coalesced(), check_invariants=False
        )
    if value.layout == torch.sparse_csc:
        return on_tensors(change, value.mT).mT
    if value.layout != torch.sparse_csr:
        return change(value)
    return _csr(change, (value.crow_indices(), value.col_indices(), value.values()), value.shape)


def clone(value: Any) -> Any:
    """Return a copy that shares no memory with `value`."""
    return value.clone() if isinstance(value, torch.Tensor) else copy.deepcopy(value)


def move(device: torch.device, non_blocking: bool, value: Any) -> Any:
    """Return `value` on `device` if it is a tensor, or like a `TensorFrame` has a `to` method."""
    if isinstance(value, torch.Tensor):
        return value.to(device, non_blocking=non_blocking)
    return value.to(device) if callable(getattr(type(value), "to", None)) else value


def send(device: torch.device, value: Any) -> Any:
    """Return an array or a tensor as a tensor on `device`, and anything else as it is."""
    return move(device, False, convert(value))


def replace(value: Any, change: Change, later: Change | None = None) -> Any:
    """Return a copy of a batch, or of any nesting of containers, with `change` applied to the rest.

    A subgraph looks its edge ids up on first use. `later`, if given, is then applied instead.
    """
    # This runs for every batch, so the usual kinds come first and are spared the recursion.
    kind = type(value)
    if kind is list:
        return [change(v) if type(v) is np.ndarray else replace(v, change, later) for v in value]
    if isinstance(value, _RECORDS):
        attributes = vars(value).copy()
        for name, item in attributes.items():
            if type(item) in _SCALARS:
                continue
            if name[0] != "_":
                is_array = type(item) is np.ndarray
                attributes[name] = change(item) if is_array else replace(item, change, later)
            elif name == "_edge_ids" and callable(item):
                attributes[name] = lambda find=item: replace(find(), later or change)
            elif name == "_edge_ids":
                attributes[name] = replace(item, change)
        # Our kinds of batch only declare attributes, but a user's may have methods.
        is_ours = isinstance(value, DataBatch) and kind.__module__.startswith("ndload.")
        result = object.__new__(TensorBatch if is_ours else kind)
        result.__dict__ = attributes
        return result
    if kind in _SCALARS:
        return value
    if kind is np.ndarray or kind is torch.Tensor:
        return change(value)
    if kind is dict:
        return {key: replace(item, change, later) for key, item in value.items()}
    if isinstance(value, dict | UserDict):
        result = copy.copy(value)
        result.update({key: replace(item, change, later) for key, item in value.items()})
        return result
    if isinstance(value, PackedSequence):  # PyTorch wants its `batch_sizes` on the CPU.
        data, sizes, *orders = value
        return kind(change(data), sizes, *replace(orders, change))
    if isinstance(value, tuple):
        items = [replace(item, change, later) for item in value]
        return kind._make(items) if hasattr(kind, "_make") else tuple(items)
    if hasattr(kind, "node_stores"):  # PyG's Data and HeteroData
        result = copy.copy(value)
        for store in result.stores:
            store.update({key: replace(item, change, later) for key, item in store.items()})
        return result
    if dataclasses.is_dataclass(kind):
        result = copy.copy(value)
        for field in dataclasses.fields(value):
            item = replace(getattr(value, field.name, None), change, later)
            object.__setattr__(result, field.name, item)  # It may be frozen.
        return result
    return change(value)
