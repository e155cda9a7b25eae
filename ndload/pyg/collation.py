"""Joins graphs into PyG's `Batch`, an attribute at a time where PyG goes graph by graph.

PyG has no public way to make a `Batch` that `to_data_list` can take apart, so this sets the private
attributes that its own collation does. A first batch is compared with PyG's before others are made.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import N_KEYS, BaseStorage
from torch_geometric.loader.dataloader import Collater

from ndload._base.arrays import as_array
from ndload.arrays.nested import offsets_of
from ndload.pyg.batches import is_plain_tensor

if TYPE_CHECKING:
    from ndload.graph.checks import Ids
    from ndload.graph.names import Relation

    StoreKey: TypeAlias = str | Relation | None  # None stands for the top level.
    #: An attribute of a batch, where each graph's part of it starts, and what was added to each.
    Joined: TypeAlias = tuple[Any, torch.Tensor, torch.Tensor | None]


class Store(NamedTuple):
    """What a batch has for one node type or relation, or at its top level."""

    attributes: dict[str, Joined]
    ptr: Ids | None  # where each graph's nodes start, if it has nodes
    owners: Ids | None  # each node's graph


class QuickCollater(Collater):  # type: ignore[misc]
    """Gives what PyG's `Collater` does, to which it leaves all that is unusual."""

    _is_right: bool | None = None

    def __call__(self, graphs: list[Any]) -> Any:
        if self._is_right:
            with suppress(Exception):  # If the graphs are at fault, PyG will say so.
                return self._join(graphs)
        theirs = super().__call__(graphs)
        if self._is_right is None:
            self._is_right = False
            with suppress(Exception):
                self._is_right = is_same_batch(self._join(graphs), theirs)
        return theirs

    def _join(self, graphs: list[Data | HeteroData]) -> Batch:
        (kind,) = set(map(type, graphs))
        by_key = defaultdict(list)
        for graph in graphs:
            for store in graph.stores:
                by_key[store._key].append(store)
        if any(len(stores) != len(graphs) for stores in by_key.values()):
            raise ValueError("the graphs differ in their types of nodes or edges")
        nodes = {
            key: offsets_of(np.array(_count_nodes(stores)))
            for key, stores in by_key.items()
            if getattr(stores[0], "can_infer_num_nodes", False)
        }
        joined = {}
        for key, stores in by_key.items():
            # Going through each store's `__getitem__` would double the time.
            mappings = [store._mapping for store in stores]
            attributes = {
                name: _attribute(name, [own[name] for own in mappings], graphs, stores, nodes)
                for name in stores[0]
                if name not in (self.exclude_keys or ())
            }
            ptr = nodes.get(key)
            joined[key] = Store(attributes, ptr, None if ptr is None else _owners(ptr))
        blank = copy.copy(_blank(kind)).stores_as(graphs[0])
        return assemble(blank, joined, len(graphs), self.follow_batch)


@cache
def _blank(kind: type) -> Batch:
    return Batch(_base_cls=kind)  # It takes as long as joining twenty graphs.


def _count_nodes(stores: list[BaseStorage]) -> list[int]:
    mappings = [store._mapping for store in stores]
    if (name := counting_attribute(stores[0])) and len(set(map(len, mappings))) == 1:
        return [own[name].shape[0] for own in mappings]
    return [store.num_nodes or 0 for store in stores]


def _attribute(
    name: str,
    values: list[Any],
    graphs: list[Data | HeteroData],
    stores: list[BaseStorage],
    nodes: dict[StoreKey, Ids],
) -> Joined:
    """Join one attribute's values, or raise. `nodes` has each node type's offsets."""
    first, ptr = values[0], np.arange(len(values) + 1)
    is_listed = type(first) is list and all(isinstance(each, int | float | str) for each in first)
    if name == "num_nodes" or is_listed or isinstance(first, str | np.ndarray):
        return values, torch.from_numpy(ptr), None
    axis = graphs[0].__cat_dim__(name, first, stores[0])
    if isinstance(first, int | float):
        value, axis = torch.tensor(values), 0
    elif not is_plain_tensor(first):
        raise TypeError(f"{name!r} is nested, or not a dense tensor in main memory")
    elif axis is None or first.ndim == 0:
        value, axis = torch.stack(values), 0
    else:
        value = torch.cat(values, axis)
        ptr = offsets_of(np.array([each.shape[axis] for each in values]))
    node_types = shifted_by(stores[0], name)
    if node_types is None:
        calls = zip(graphs, values, stores, strict=True)
        amounts = np.array(
            [as_array(graph.__inc__(name, own, store)) for graph, own, store in calls]
        )
        increments = amounts.cumsum(0) - amounts
    else:
        increments = increments_of([nodes[key] for key in node_types], len(values))
    if node_types != [] and increments.any():
        if value.dtype != torch.int64 or increments.shape[1:] not in ((), (len(value), 1)):
            raise TypeError(f"{name!r} is not int64, or has other increments than one for each row")
        # The last axis is now the one along which the graphs lie.
        shifts = increments.reshape(len(values), -1).T.repeat(np.diff(ptr), 1)
        np.moveaxis(value.numpy(), axis, -1)[...] += shifts[0] if len(shifts) == 1 else shifts
    return value, torch.from_numpy(ptr), torch.from_numpy(increments)


def counting_attribute(store: BaseStorage) -> str | None:
    """Return the name of the tensor by whose rows PyG counts a store's nodes, if any."""
    name = next((name for name in store if name in N_KEYS), None)
    if name is None or "num_nodes" in store or not is_plain_tensor(store[name]):
        return None
    return name if store._parent().__cat_dim__(name, store[name], store) == 0 else None


def shifted_by(store: BaseStorage, name: str) -> list[StoreKey] | None:
    """Return the node types that an attribute numbers, or None if only each `__inc__` can say."""
    own = type(store._parent())
    base = Data if issubclass(own, Data) else HeteroData
    if own.__inc__ is not base.__inc__ or own.num_nodes is not base.num_nodes or "batch" in name:
        return None
    if base is Data:
        return [None] if "index" in name or name == "face" else []
    return list(store._key[::2]) if isinstance(store._key, tuple) and "index" in name else []


def increments_of(offsets: list[Ids], count: int) -> Ids:
    """Return what is added to each graph's part of an attribute that numbers nodes of these."""
    if not offsets:
        return np.zeros(count, np.int64)
    if len(offsets) == 1:
        return offsets[0][:-1].copy()
    return np.stack(offsets, 1)[:-1, :, None]


def _owners(ptr: Ids) -> Ids:
    return np.arange(len(ptr) - 1).repeat(np.diff(ptr))


def assemble(
    batch: Batch, joined: dict[StoreKey, Store], count: int, follow_batch: Collection[str] | None
) -> Batch:
    """Fill a new batch of `count` graphs, and return it."""
    all_slices: dict[Any, Any] = {}
    all_increments: dict[Any, Any] = {}
    for store in batch.stores:
        key, values = store._key, store._mapping
        attributes, ptr, owners = joined[key]
        slices, increments = (all_slices, all_increments) if key is None else ({}, {})
        for name, (value, starts, added) in attributes.items():
            if name == "num_nodes":
                values[name], store._num_nodes = sum(value), value
                continue
            values[name], slices[name], increments[name] = value, starts, added
            if follow_batch and name in follow_batch:
                values[f"{name}_batch"] = torch.from_numpy(_owners(starts.numpy()))
                values[f"{name}_ptr"] = starts.clone()
        if key is not None and slices:
            all_slices[key], all_increments[key] = slices, increments
        if ptr is not None:
            values["batch"], values["ptr"] = torch.from_numpy(owners), torch.from_numpy(ptr.copy())
    top = batch.stores[0]  # The batch would pass these on to it, more slowly.
    vars(top).update(_num_graphs=count, _slice_dict=all_slices, _inc_dict=all_increments)
    return batch


def is_same_batch(one: Any, other: Any) -> bool:
    """Whether two batches, or two parts of them, hold equal values."""
    if type(one) is not type(other):
        return False
    if isinstance(one, Batch):
        return is_same_batch(*([vars(store) for store in each.stores] for each in (one, other)))
    if isinstance(one, torch.Tensor):
        same_form = (one.dtype, one.shape) == (other.dtype, other.shape)
        return same_form and as_array(one).tobytes() == as_array(other).tobytes()
    if isinstance(one, dict):
        names = (one.keys() | other.keys()) - {"_parent", "_cached_attr"}
        return all(is_same_batch(one.get(name), other.get(name)) for name in names)
    if isinstance(one, list):
        return len(one) == len(other) and all(map(is_same_batch, one, other))
    return one is other or bool(one == other)
