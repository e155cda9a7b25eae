"""Turns a sampled subgraph into PyG's `Data` or `HeteroData`.

On the way a batch is `Fields`: the attributes of each node type and relation, under PyG's names.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch_geometric.loader.utils import index_select
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from ndload._base.arrays import as_array
from ndload.arrays.field import Field
from ndload.graph.names import PLAIN, UNTYPED
from ndload.graph.subgraph import HeteroSubgraph, Subgraph
from ndload.pyg.graphs import stores
from ndload.torch.tensors import as_tensor

if TYPE_CHECKING:
    from ndload._core.base.pool import Pool

Fields = dict[Any, dict[str, Any]]


def fields_of(subgraph: Subgraph | HeteroSubgraph) -> Fields:
    """Return what PyG's loaders say about a subgraph."""
    if isinstance(subgraph, Subgraph):
        return {
            UNTYPED: _nodes(subgraph.nodes, subgraph.batch, subgraph.nodes_per_hop),
            PLAIN: _edges(subgraph.edge_index, subgraph.edge_ids, subgraph.edges_per_hop),
        }
    fields: Fields = {}
    for kind, ids in subgraph.nodes.items():
        fields[kind] = _nodes(ids, (subgraph.batch or {}).get(kind), subgraph.nodes_per_hop[kind])
    for key, ids in subgraph.edge_ids.items():
        fields[key] = _edges(subgraph.edge_index[key], ids, subgraph.edges_per_hop[key])
    return fields


def _nodes(ids: Any, batch: Any, per_hop: list[int] | None) -> dict[str, Any]:
    return {"n_id": ids, "batch": batch, "num_sampled_nodes": per_hop}


def _edges(edge_index: Any, ids: Any, per_hop: list[int] | None) -> dict[str, Any]:
    return {"edge_index": edge_index, "e_id": ids, "num_sampled_edges": per_hop}


def set_edges(fields: Fields, edges: dict[Any, tuple[Any, Any]]) -> None:
    """Put in other edges and their ids, by relation. These no longer go hop by hop."""
    for key, own in fields.items():
        if key in edges:
            own |= _edges(*edges[key], None)
        else:
            own["num_sampled_nodes"] = None


def add_reverses(fields: Fields) -> None:
    """Make the edges bidirectional, by PyG's own rules."""
    rows, cols, ids = {}, {}, {}
    for key, own in fields.items():
        if "edge_index" in own:
            (rows[key], cols[key]), ids[key] = as_tensor(own["edge_index"]), as_tensor(own["e_id"])
    if PLAIN in rows:
        both = SamplerOutput(None, rows[PLAIN], cols[PLAIN], ids[PLAIN]).to_bidirectional()
        rows, cols, ids = {PLAIN: both.row}, {PLAIN: both.col}, {PLAIN: both.edge}
    else:
        both = HeteroSamplerOutput({}, rows, cols, ids).to_bidirectional()
        rows, cols, ids = both.row, both.col, both.edge
    ids = {key: None if own is None else own.numpy() for key, own in ids.items()}
    set_edges(fields, {key: (np.stack([rows[key], cols[key]]), ids[key]) for key in rows})


class Attributes:
    """Selects a batch's rows from each attribute that `data` has for its nodes or its edges."""

    def __init__(self, data: Any, pool: Pool) -> None:
        self._data, self._pool = data, pool
        self._seen = _contents(data)
        self._values = [list(store.values()) for store in data.stores]  # Keeps their ids taken.
        # By node type or relation and by name: rows that a kernel can gather, and all others.
        self._rows: dict[tuple[Any, str], Field] = {}
        self._others: dict[tuple[Any, str], tuple[Any, int]] = {}
        self._viewed: list[Any] = []  # the tensors behind `_rows`
        node_stores, edge_stores = stores(data)
        self._counted = [kind for kind, store in node_stores.items() if "num_nodes" in store]
        self._edge_devices = {}
        for key, store in (*node_stores.items(), *edge_stores.items()):
            for name, value in store.items():
                if name == "edge_index":
                    if key in edge_stores:
                        self._edge_devices[key] = str(getattr(value, "device", "cpu"))
                elif _belongs(name, store, key in node_stores):
                    axis = data.__cat_dim__(name, value, store)
                    if _in_memory(value):
                        array = as_array(value)
                        self._viewed += [value] * torch.is_tensor(value)
                        self._rows[key, name] = Field(array, name, pool, axis % array.ndim)
                    else:
                        self._others[key, name] = value, axis
        self._addresses = list(map(torch.Tensor.data_ptr, self._viewed))
        self.row_bytes = sum(rows.row_bytes or 0 for rows in self._rows.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return Attributes, (self._data, self._pool)  # A copy has other ids and addresses.

    def is_current(self) -> bool:
        """Whether `data` still holds the same objects. Scripts do change `loader.data`."""
        # `share_memory_()` and assigning `.data` move a tensor's values away from our view.
        addresses = list(map(torch.Tensor.data_ptr, self._viewed))
        return addresses == self._addresses and _contents(self._data) == self._seen

    def gather(self, fields: Fields, ids: dict[Any, Any]) -> None:
        """Add the attributes that lie in main memory. This is thread-safe."""
        for (key, name), rows in self._rows.items():
            if _is_wanted(fields[key], name):
                fields[key][name] = None if ids[key] is None else rows.take(ids[key])

    def assemble(self, fields: Fields, ids: dict[Any, Any]) -> Any:
        """Return a batch like `data`, with `fields` and the remaining attributes at `ids`."""
        for (key, name), (value, axis) in self._others.items():
            if _is_wanted(fields[key], name):
                fields[key][name] = None if ids[key] is None else _select(value, ids[key], axis)
        for kind in self._counted:
            fields[kind]["num_nodes"] = len(ids[kind])
        batch = copy.copy(self._data)
        node_stores, edge_stores = stores(batch)
        for key, own in fields.items():
            if "edge_index" in own:
                own["edge_index"] = self._placed(key, own["edge_index"])
            store = node_stores.get(key, edge_stores.get(key))
            # `store[name] = value` costs more than making the tensor, to clear a cache that a
            # copy does not have. Only the links' relation can be new.
            mapping = (batch[key] if store is None else store)._mapping
            for name, value in own.items():
                if value is None:
                    mapping.pop(name, None)
                else:
                    mapping[name] = as_tensor(value) if type(value) is np.ndarray else value
        return batch

    def _placed(self, key: Any, edge_index: Any) -> Any:
        """Return edges where `data` keeps that relation's, or None if it has none."""
        device = self._edge_devices.get(key)
        if device is None:
            return None
        # Even a `to` that does nothing gives up the GIL, and then waits for it behind the loads.
        return edge_index if device == "cpu" else as_tensor(edge_index).to(device)


def ids_in(fields: Fields) -> dict[Any, Any]:
    """Return the graph's ids of a batch's nodes and edges."""
    return {key: own.get("n_id", own.get("e_id")) for key, own in fields.items()}


def _belongs(name: str, store: Any, to_nodes: bool) -> bool:
    """Whether an attribute has a row for each node or, if not `to_nodes`, for each edge."""
    # PyG would take the ids for the nodes' wherever there are as many edges as nodes.
    if name == "e_id" and "edge_index" in store and len(store[name]) == store.num_edges:
        return not to_nodes
    return bool(store.is_node_attr(name) if to_nodes else store.is_edge_attr(name))


def _is_wanted(own: dict[str, Any], name: str) -> bool:
    """What the loader sets hides an attribute of the same name, except for ids."""
    return name not in own or name in ("n_id", "e_id")


def _in_memory(value: Any) -> bool:
    if type(value) is torch.Tensor:
        dense = value.layout == torch.strided and not value.is_quantized
        return dense and value.is_cpu and not value.requires_grad
    return isinstance(value, np.ndarray)


def _contents(data: Any) -> list[tuple[str, int]]:
    return [(name, id(value)) for store in data.stores for name, value in store._mapping.items()]


def _select(value: Any, ids: Any, axis: int) -> Any:
    if isinstance(value, list | tuple):
        return [value[i] for i in ids.tolist()]
    return index_select(value, as_tensor(ids).to(value.device), axis)
