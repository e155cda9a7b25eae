"""PyG's `DataLoader`, which joins many small graphs into one `Batch`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from torch.utils.data import Dataset
from torch_geometric.data import InMemoryDataset

from ndload.engine.load import Step
from ndload.pyg.batches import fingerprint
from ndload.pyg.collation import QuickCollater
from ndload.pyg.flat import FlatGraphs
from ndload.torch import data_loader
from ndload.torch.datasets import DatasetLoad, Loaded, picked, unwrap

# A subclass that replaces one of these may return other graphs than those that are stored.
READERS = ("__getitem__", "get", "indices", "len")


class GraphLoad(DatasetLoad):
    """Reads an `InMemoryDataset` in place for as long as that gives PyG's result."""

    _flat: FlatGraphs | None = None
    _seen: object = None  # what the data set was like when `_flat` was made

    @property
    def needs_workers(self) -> bool:
        return self._flat_graphs(unwrap(self.dataset)[0]) is None

    def batch(self, step: Step) -> Loaded:
        dataset, selections = unwrap(self.dataset)
        if flat := self._flat_graphs(dataset):
            if dataset._indices is not None:
                selections.append(dataset._indices)
            with suppress(IndexError):  # PyG counts negative numbers from the end.
                return Loaded(flat.batch(picked(step.index, selections)), step)
        return super().batch(step)

    def _flat_graphs(self, dataset: Dataset) -> FlatGraphs | None:
        """Return the graphs as they are now. Scripts often rescale labels, for example."""
        if not isinstance(dataset, InMemoryDataset) or dataset.transform or not dataset.slices:
            return None
        if (now := (id(dataset.slices), fingerprint(dataset._data))) != self._seen:
            self._flat, self._seen = None, now
            own = type(dataset)
            is_plain = all(getattr(own, name) is getattr(InMemoryDataset, name) for name in READERS)
            if is_plain and self.fetch == "list":
                with suppress(Exception):  # If the graphs are at fault, PyG's way will say so.
                    self._flat = FlatGraphs(dataset, self.collate_fn)
        return self._flat

    def close(self) -> None:
        self._flat = self._seen = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_flat": None, "_seen": None}


class DataLoader(data_loader.DataLoader):
    """PyG's `DataLoader`: the same `Batch`, with each graph once over all ranks and exact resume.

    An `InMemoryDataset` is read in place, and needs no workers. The graphs of any other data set
    are fetched for each batch, as in PyG, and joined more quickly.

    Args:
        dataset: A PyG data set, a list of `Data` or `HeteroData`, or a `Subset` of either.
        batch_size: The most graphs in one rank's batch.
        shuffle: Whether each epoch has a new order.
        follow_batch: The attributes for which a batch gets `<name>_batch` and `<name>_ptr`.
        exclude_keys: The attributes to leave out.
        **arguments: Those of `ndload.torch.DataLoader`, such as `drop_last`, `sampler`,
            `num_workers`, `seed` and `num_parts`. As in PyG, `collate_fn` has no effect.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> pair = Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [1]]))
        >>> batch = next(DataLoader([pair] * 3, batch_size=2))
        >>> batch.edge_index.tolist(), batch.batch.tolist()
        ([[0, 2], [1, 3]], [0, 0, 1, 1])
    """

    _kind_of_load = GraphLoad

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        shuffle: bool = False,
        follow_batch: list[str] | None = None,
        exclude_keys: list[str] | None = None,
        **arguments: Any,
    ) -> None:
        self.follow_batch, self.exclude_keys = follow_batch, exclude_keys
        arguments["collate_fn"] = QuickCollater(dataset, follow_batch, exclude_keys)
        super().__init__(dataset, batch_size, shuffle, **arguments)
