"""PyG's `DataLoader`, which joins many small graphs into one `Batch`."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import Subset
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.loader.dataloader import Collater

from ndload._base.arrays import as_array
from ndload.engine.load import Step
from ndload.pyg.batches import is_plain_tensor
from ndload.pyg.flat import FlatGraphs, Stored
from ndload.torch import data_loader
from ndload.torch.datasets import DatasetLoad, Fetch, Loaded

if TYPE_CHECKING:
    from ndload.graph.checks import Ids

# A subclass that replaces one of these may return other graphs than those that are stored.
READERS = ("__getitem__", "get", "indices", "len")


class DataLoader(data_loader.DataLoader):
    """PyG's `DataLoader`: the same `Batch`, with each graph once over all ranks and exact resume.

    An `InMemoryDataset` is read in place, and a list of graphs from a flat copy that is checked
    before each epoch. Neither needs workers. Anything else goes through PyG's own collation.

    Args:
        dataset: A PyG data set, a list of `Data` or `HeteroData`, or a `Subset` of either.
        batch_size: The most graphs in one rank's batch.
        shuffle: Whether each epoch has a new order.
        follow_batch: The attributes for which a batch gets `<name>_batch` and `<name>_ptr`.
        exclude_keys: The attributes to leave out.
        **arguments: Those of `ndload.torch.DataLoader`, such as `drop_last`, `sampler`,
            `num_workers`, `seed` and `num_parts`. As in PyG, `collate_fn` has no effect.

    Examples:
        >>> pair = Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [1]]))
        >>> batch = next(DataLoader([pair] * 3, batch_size=2))
        >>> batch.edge_index.tolist(), batch.batch.tolist()
        ([[0, 2], [1, 3]], [0, 0, 1, 1])
    """

    _graph_load: GraphLoad

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        **arguments: Any,
    ) -> None:
        self.follow_batch, self.exclude_keys = follow_batch, exclude_keys
        arguments["collate_fn"] = Collater(dataset, follow_batch, exclude_keys)
        super().__init__(dataset, batch_size, shuffle, **arguments)

    def _new_load(self, dataset: Any, collate: Callable[[Any], Any], fetch: Fetch) -> GraphLoad:
        self._graph_load = GraphLoad(dataset, collate, fetch)
        return self._graph_load

    @property
    def slow_because(self) -> str | None:
        """Why batches go through PyG's own collation, or None if they do not."""
        return self._graph_load.slow_because

    def __iter__(self) -> Iterator[Any]:
        self._graph_load.checked_epoch = None
        return super().__iter__()


class GraphLoad(DatasetLoad):
    """Joins graphs from flat arrays while that gives PyG's result, and otherwise as PyG does."""

    def __init__(self, dataset: Any, collate_fn: Any, fetch: Fetch) -> None:
        super().__init__(dataset, collate_fn, fetch)
        self.checked_epoch: int | None = None
        self.slow_because: str | None = None
        self._flat: FlatGraphs | None = None
        self._contents: Contents | None = None
        self._read()
        self.needs_workers = self._flat is None

    def batches(self, steps: Sequence[Step]) -> list[Loaded]:
        if not self._is_current(thorough=steps[0].epoch != self.checked_epoch):
            self._read()
        self.checked_epoch = steps[0].epoch
        if self._flat is None:
            return super().batches(steps)
        self.step_bytes = self._flat.graph_bytes * len(steps[0].index)
        return list(map(Loaded, self._flat.batches([step.index for step in steps]), steps))

    def _is_current(self, *, thorough: bool) -> bool:
        """Whether the data set is as it was read. Scripts often rescale labels, for example."""
        if self._contents is None or self._contents.is_stale():
            return False
        if not thorough:
            return True
        # PyTorch does not count writes through `.data` or NumPy, but a few graphs show most.
        return self._contents.is_unchanged() and (self._flat is None or self._is_right(self._flat))

    def _read(self) -> None:
        self._flat, self._contents, self.step_bytes = None, Contents(self.dataset), None
        try:
            self._flat, self.slow_because = self._flattened(self._contents.stored()), None
        except Exception as error:  # If the graphs are at fault, PyG's way will say so.
            self.slow_because = str(error)

    def _flattened(self, stored: Stored) -> FlatGraphs:
        if self.fetch != "list":
            raise ValueError("there is no batch_size")
        collater: Any = self.collate_fn
        flat = FlatGraphs(stored, collater(stored.probe()[1]), collater.follow_batch or ())
        if not self._is_right(flat):
            raise ValueError("PyG collates these graphs in a way of its own")
        return flat

    def _is_right(self, flat: FlatGraphs) -> bool:
        """Whether a batch of a few graphs equals PyG's."""
        index, graphs = flat.stored.probe()
        ours, theirs = flat.batches([index])[0], self.collate_fn(graphs)
        return _equal(*([vars(store) for store in each.stores] for each in (ours, theirs)))

    def close(self) -> None:
        if self._flat is not None:
            self._flat.pool.clear()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_flat": None, "_contents": None}


class Contents:
    """What a data set holds at one moment."""

    def __init__(self, dataset: Any) -> None:
        self._given = dataset
        self._dataset, self._numbers, self._graphs = _unwrap(dataset)
        self._in_memory = _is_in_memory(self._dataset)
        self._values = _values(self._graphs)
        tensors = [value for value in self._values if isinstance(value, torch.Tensor)]
        # Tensors made in inference mode do not count their writes.
        self._counting = [tensor for tensor in tensors if not tensor.is_inference()]
        # Sharing a tensor with another process frees the memory that we view.
        self._viewed = list(filter(is_plain_tensor, tensors)) if self._in_memory else []
        self._first_marks = self._marks()

    def _marks(self) -> list[int]:
        """Return what changes when a tensor is written to or moved."""
        return [t._version for t in self._counting] + [t.data_ptr() for t in self._viewed]

    def _holds(self, graphs: list[Any]) -> bool:
        values = _values(graphs)
        is_same = len(values) == len(self._values) and all(map(operator.is_, values, self._values))
        return is_same and self._marks() == self._first_marks

    def is_stale(self) -> bool:
        """Whether a data set that is read in place has changed, which is quick to tell."""
        if not self._in_memory:
            return False
        return self._dataset.transform is not None or not self._holds([self._dataset._data])

    def is_unchanged(self) -> bool:
        """Whether the data set has the same graphs in the same order. A list is gone through."""
        _, numbers, graphs = _unwrap(self._given)
        return np.array_equal(numbers, self._numbers) and self._holds(graphs)

    def stored(self) -> Stored:
        """Return the graphs end to end, or raise with the reason why they cannot be."""
        if len(self._numbers) < 2 or not self._graphs or isinstance(self._graphs[0], Batch):
            raise TypeError(
                "the data set is not a list of graphs or an InMemoryDataset, or has a transform"
            )
        if self._in_memory:
            whole = copy.copy(self._dataset)  # With a cache of its own, which reading fills.
            whole._indices, whole._data_list = None, copy.copy(whole._data_list)
            return Stored(whole._data, whole.slices, whole, self._numbers)
        kinds = [(type(value), getattr(value, "dtype", None)) for value in self._values]
        count = len(self._graphs)
        if len(set(map(type, self._graphs))) > 1 or kinds != kinds[: len(kinds) // count] * count:
            raise TypeError("the graphs differ in their attributes, or in the types of those")
        data, slices = InMemoryDataset.collate(self._graphs)
        return Stored(data, slices, self._graphs, np.arange(count))


def _unwrap(dataset: Any) -> tuple[Any, Ids, list[Any]]:
    """Return the data set under any `Subset`s, its samples that are used, and what holds those."""
    selections = []
    while type(dataset) is Subset:
        selections.append(dataset.indices)
        dataset = dataset.dataset
    in_memory = _is_in_memory(dataset)
    if not in_memory and type(dataset) not in (list, tuple):
        return dataset, np.empty(0, np.int64), []
    numbers = _as_numbers(dataset.indices() if in_memory else range(len(dataset)))
    for selection in reversed(selections):
        numbers = numbers[_as_numbers(selection)]
    if in_memory:
        return dataset, numbers, [dataset._data]
    are_graphs = len(numbers) and isinstance(dataset[0], Data | HeteroData)
    return dataset, numbers, [dataset[number] for number in numbers.tolist()] if are_graphs else []


def _values(graphs: list[Any]) -> list[Any]:
    """Return all graphs' attributes. `to_dict` would take as long as all the rest of an epoch."""
    return [value for data in graphs for own in data.stores for value in own._mapping.values()]


def _is_in_memory(dataset: Any) -> bool:
    """Whether its samples are just the slices of its `_data`."""
    if not isinstance(dataset, InMemoryDataset) or dataset.transform is not None:
        return False
    is_plain = all(
        getattr(type(dataset), name) is getattr(InMemoryDataset, name) for name in READERS
    )
    return is_plain and dataset.slices is not None


def _as_numbers(indices: Any) -> Ids:
    if isinstance(indices, range):  # NumPy would go through it one by one.
        return np.arange(indices.start, indices.stop, indices.step)
    return as_array(indices).astype(np.int64)


def _equal(one: Any, other: Any) -> bool:
    """Whether two nestings of dicts and lists hold equal tensors and the same other objects."""
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, torch.Tensor):
        same_form = (one.dtype, one.shape) == (other.dtype, other.shape)
        return same_form and as_array(one).tobytes() == as_array(other).tobytes()
    if isinstance(one, dict):
        names = (one.keys() | other.keys()) - {"_parent", "_cached_attr"}
        return all(_equal(one.get(name), other.get(name)) for name in names)
    if isinstance(one, list):
        return len(one) == len(other) and all(map(_equal, one, other))
    return bool(one == other)
