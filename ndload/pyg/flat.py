"""Makes PyG's `Batch` straight from graphs that lie end to end, as in an `InMemoryDataset`.

PyG has no public way to make a `Batch` that `to_data_list` can take apart, so this sets the private
attributes that its own collation does. data_loader.py compares the result with PyG's before use.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import N_KEYS

from ndload._base.arrays import as_array
from ndload._core.base.pool import Pool
from ndload._core.graph.join import Joiner
from ndload.arrays.nested import offsets_of
from ndload.pyg.batches import is_plain_tensor
from ndload.torch.tensors import as_tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.graph.checks import Ids

GRAPHS = 0  # the joiner's first level


class Stored(NamedTuple):
    """Graphs as `InMemoryDataset.collate` returns them."""

    data: Any
    slices: dict[Any, Any]
    graphs: Sequence[Any]  # the same, one by one
    numbers: Ids  # the place among them of each of the loader's samples

    def probe(self) -> tuple[Ids, list[Any]]:
        """Return the numbers of a few samples, from first to last, and their graphs."""
        index = np.linspace(0, len(self.numbers) - 1, 4).astype(np.int64)
        return index, [self.graphs[number] for number in self.numbers[index].tolist()]


class Attribute(NamedTuple):
    """How one attribute of one store is joined."""

    name: str
    level: int
    values: int | list[Any]  # its place among the joiner's columns, or an object for each graph
    shifts: tuple[int, ...]  # the level whose offsets are added to it, or one for each of its rows
    follows: bool


class FlatGraphs:
    """Joins graphs into batches like `template`, one of PyG's own, or raises if it cannot."""

    def __init__(self, stored: Stored, template: Any, follow_batch: Collection[str]) -> None:
        self.stored, self._template = stored, template
        self._levels = [np.arange(len(stored.graphs) + 1)]
        self._columns: list[tuple[NDArray[Any], int, int, Sequence[int]]] = []
        # These go by the keys of PyG's stores, None being that of the top level.
        stores, wanted = _stores(stored.data), _stores(template)
        self._node_levels = {
            key: self._level(offsets_of(_count_nodes(stored, key)))
            for key in stores
            if "ptr" in wanted[key]
        }
        self._attributes = {
            key: [
                self._attribute(stored, key, name, name in follow_batch)
                for name in store
                if name in wanted[key] and name != "num_nodes"
            ]
            for key, store in stores.items()
        }
        self._counted = {key for key, store in wanted.items() if "num_nodes" in store}
        followed = [each.level for own in self._attributes.values() for each in own if each.follows]
        self._owned = sorted({*self._node_levels.values(), *followed})
        self.pool = Pool()
        self._joiner = Joiner(np.stack(self._levels, 1), self._columns, self._owned, self.pool)
        self.graph_bytes = sum(column[0].nbytes for column in self._columns) // len(stored.graphs)

    def _level(self, offsets: Ids) -> int:
        """Return the number of the level with these offsets, which may be new."""
        for number, known in enumerate(self._levels):
            if np.array_equal(known, offsets):
                return number
        self._levels.append(offsets)
        return len(self._levels) - 1

    def _attribute(self, stored: Stored, key: Any, name: str, follows: bool) -> Attribute:
        value, slices = _stores(stored.data)[key][name], _slices(stored, key)[name]
        if not isinstance(slices, torch.Tensor) or not (
            is_plain_tensor(value) or type(value) is list
        ):
            raise TypeError(f"{name!r} is nested, or not a dense tensor in main memory")
        if type(value) is list:
            return Attribute(name, GRAPHS, value, (), follows)
        first = stored.graphs[0]
        store = _stores(first)[key]
        axis = (first.__cat_dim__(name, store[name], store) or 0) % value.ndim
        level, shifts = self._level(slices.numpy()), self._shifts(stored, key, name)
        if shifts and value.dtype != torch.int64:
            raise TypeError(f"{name!r} is renumbered in a batch, and is not int64")
        strips = value.shape[:axis].numel()
        if len(shifts) > 1 and (value.ndim, axis, strips) != (2, 1, len(shifts)):
            raise ValueError(f"the increments of {name!r} are not one for each of its rows")
        by_strip = shifts * strips if len(shifts) == 1 else shifts
        self._columns.append((as_array(value), axis, level, by_strip))
        return Attribute(name, level, len(self._columns) - 1, shifts, follows)

    def _shifts(self, stored: Stored, key: Any, name: str) -> tuple[int, ...]:
        """Return the levels that `__inc__` stands for. Only a subclass's is called for each."""
        base = Data if isinstance(stored.data, Data) else HeteroData
        own = type(stored.data)
        if own.__inc__ is base.__inc__ and own.num_nodes is base.num_nodes and "batch" not in name:
            types: list[Any] = []
            if base is Data and ("index" in name or name == "face"):
                types = [None]
            elif isinstance(key, tuple) and "index" in name:
                types = [key[0], key[2]]
            if all(kind in self._node_levels for kind in types):
                return tuple(self._node_levels[kind] for kind in types)
        answers = []
        for number in stored.numbers.tolist():
            graph = stored.graphs[number]
            store = _stores(graph)[key]
            answers.append(as_array(graph.__inc__(name, store[name], store)))
        given = np.stack(answers)
        if given.dtype.kind != "i" or given.shape[2:] not in ((), (1,)):
            raise TypeError(f"the increments of {name!r} are not integers, or a column of them")
        amounts = np.zeros((len(stored.graphs), given[0].size), np.int64)
        amounts[stored.numbers] = given.reshape(len(given), -1)
        return tuple(self._level(offsets_of(row)) for row in amounts.T) if amounts.any() else ()

    def batches(self, indices: list[Ids]) -> list[Any]:
        """Return the batch of each vector of the loader's sample numbers."""
        places = [self.stored.numbers[index] for index in indices]
        return list(map(self._batch, places, self._joiner.join(places, [None] * len(places))))

    def _batch(self, places: Ids, arrays: list[NDArray[Any]]) -> Any:
        ptr = arrays[-1]
        owners = dict(zip(self._owned, arrays[len(self._columns) :], strict=False))
        slices = list(map(torch.from_numpy, ptr))
        no_shift = torch.from_numpy(np.zeros(len(places), np.int64))
        batch = copy.copy(self._template)
        all_slices: dict[Any, Any] = {}
        all_increments: dict[Any, Any] = {}
        for key, store in _stores(batch).items():
            own_slices, increments = all_slices, all_increments
            if key is not None and self._attributes[key]:
                own_slices, increments = all_slices.setdefault(key, {}), {}
                all_increments[key] = increments
            for name, level, values, shifts, follows in self._attributes[key]:
                own_slices[name] = slices[level]
                if isinstance(values, list):
                    store[name], increments[name] = [values[i] for i in places.tolist()], None
                else:
                    store[name] = as_tensor(arrays[values])
                    increments[name] = _increments(ptr, shifts) if shifts else no_shift
                if follows:
                    store[f"{name}_batch"] = torch.from_numpy(owners[level].copy())
                    store[f"{name}_ptr"] = torch.from_numpy(ptr[level].copy())
            if (nodes := self._node_levels.get(key)) is not None:
                store["batch"] = torch.from_numpy(owners[nodes].copy())
                store["ptr"] = torch.from_numpy(ptr[nodes].copy())
                if key in self._counted:
                    store["num_nodes"] = ptr.item(nodes, -1)
                    store._num_nodes = (ptr[nodes, 1:] - ptr[nodes, :-1]).tolist()
        top = batch.stores[0]  # The batch would pass these on to it, more slowly.
        top._num_graphs, top._slice_dict, top._inc_dict = len(places), all_slices, all_increments
        return batch


def _increments(ptr: Ids, shifts: tuple[int, ...]) -> Any:
    if len(shifts) == 1:
        return torch.from_numpy(ptr[shifts[0], :-1])
    return torch.from_numpy(ptr[shifts, :-1].T[..., None])


def _stores(data: Any) -> dict[Any, Any]:
    return {store._key: store for store in data.stores}


def _slices(stored: Stored, key: Any) -> dict[str, Any]:
    return stored.slices if key is None else stored.slices[key]


def _count_nodes(stored: Stored, key: Any) -> Ids:
    """Return each graph's number of nodes of one type. If no attribute shows it, ask each."""
    store = _stores(stored.data)[key]
    if "num_nodes" in store:
        return np.array(store._num_nodes, np.int64)
    for name in store:
        if name in N_KEYS and is_plain_tensor(store[name]):
            offsets: Ids = _slices(stored, key)[name].numpy()
            return np.diff(offsets)
    counts = np.zeros(len(stored.graphs), np.int64)
    for number in stored.numbers.tolist():
        graph = stored.graphs[number]  # A store holds its graph only weakly.
        counts[number] = _stores(graph)[key].num_nodes or 0
    return counts
