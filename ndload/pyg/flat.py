"""Joins batches straight from the tensors in which an `InMemoryDataset` keeps its graphs."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from ndload._base.arrays import as_array
from ndload._core.base.pool import Pool
from ndload._core.graph.join import Joiner
from ndload.arrays.nested import offsets_of
from ndload.pyg import collation
from ndload.pyg.batches import is_plain_tensor
from ndload.torch.tensors import as_tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch_geometric.data import Batch, InMemoryDataset
    from torch_geometric.data.storage import BaseStorage
    from torch_geometric.loader.dataloader import Collater

    from ndload.graph.checks import Ids
    from ndload.pyg.collation import StoreKey

GRAPHS = 0  # the joiner's first level


class Attribute(NamedTuple):
    """How one attribute of one store is joined."""

    level: int
    values: int | list[Any]  # its place among the joiner's columns, or an object for each graph
    shifts: list[int]  # the level whose offsets are added to it, or one for each of its rows


class FlatGraphs:
    """Gives the batches that `collater` would, or raises if it cannot.

    It views the tensors, and keeps nothing that depends on their values, so it sees every write.
    """

    def __init__(self, dataset: InMemoryDataset, collater: Collater) -> None:
        whole = copy.copy(dataset)  # With a cache of its own, which reading fills.
        whole._indices, whole._data_list = None, copy.copy(whole._data_list)
        probe = np.linspace(0, len(whole) - 1, 4).astype(np.int64)
        graphs = [whole[number] for number in probe.tolist()]
        self._template, self._follow_batch = collater(graphs), collater.follow_batch
        self._levels = [np.arange(len(whole) + 1)]
        self._columns: list[tuple[NDArray[Any], int, int, list[int]]] = []
        self._slices = {None: dataset.slices} | dataset.slices
        stores, wanted = dataset._data.stores, self._template.stores
        self._node_levels = {
            store._key: self._level(self._node_offsets(store))
            for store, own in zip(stores, wanted, strict=True)
            if "ptr" in own
        }
        self._attributes = {
            store._key: {name: self._attribute(store, name, first) for name in store if name in own}
            for store, own, first in zip(stores, wanted, graphs[0].stores, strict=True)
        }
        owned = list(self._node_levels.values())
        self._joiner = Joiner(np.stack(self._levels, 1), self._columns, owned, Pool())
        if not collation.is_same_batch(self.batch(probe), self._template):
            raise ValueError("PyG collates these graphs in a way of its own")

    def _level(self, offsets: Ids) -> int:
        """Return the number of the level with these offsets, which may be new."""
        for number, known in enumerate(self._levels):
            if np.array_equal(known, offsets):
                return number
        self._levels.append(offsets)
        return len(self._levels) - 1

    def _node_offsets(self, store: BaseStorage) -> Ids:
        if "num_nodes" in store:
            return offsets_of(store._num_nodes)
        return as_array(self._slices[store._key][collation.counting_attribute(store)])

    def _attribute(self, store: BaseStorage, name: str, first: BaseStorage) -> Attribute:
        value = store._num_nodes if name == "num_nodes" else store[name]
        if type(value) is list and not isinstance(value[0], torch.Tensor):
            return Attribute(GRAPHS, value, [])
        node_types = collation.shifted_by(store, name)
        if node_types is None or not is_plain_tensor(value) or not value.is_contiguous():
            raise TypeError(f"{name!r} has increments of its own, or cannot be viewed")
        axis = (first._parent().__cat_dim__(name, first[name], first) or 0) % value.ndim
        level = self._level(self._slices[store._key][name].numpy())
        shifts = [self._node_levels[key] for key in node_types]
        by_strip = shifts * value.shape[:axis].numel() if len(shifts) == 1 else shifts
        self._columns.append((as_array(value), axis, level, by_strip))
        return Attribute(level, len(self._columns) - 1, shifts)

    def batch(self, numbers: Ids) -> Batch:
        """Return the batch of the graphs that are stored at these places."""
        (arrays,) = self._joiner.join([numbers], [None])
        ptr, count = list(arrays[-1]), len(numbers)
        owners = dict(zip(self._node_levels, arrays[len(self._columns) :], strict=False))
        slices = list(map(torch.from_numpy, ptr))
        no_shift = torch.from_numpy(np.zeros(count, np.int64))
        joined: dict[StoreKey, collation.Store] = {}
        for key, attributes in self._attributes.items():
            own = {}
            for name, (level, values, shifts) in attributes.items():
                if isinstance(values, list):
                    own[name] = [values[i] for i in numbers.tolist()], slices[level], None
                elif shifts:
                    added = collation.increments_of([ptr[each] for each in shifts], count)
                    own[name] = as_tensor(arrays[values]), slices[level], torch.from_numpy(added)
                else:
                    own[name] = as_tensor(arrays[values]), slices[level], no_shift
            nodes = ptr[self._node_levels[key]] if key in owners else None
            joined[key] = collation.Store(own, nodes, owners.get(key))
        return collation.assemble(copy.copy(self._template), joined, count, self._follow_batch)
