"""Turns a sampled subgraph into PyG's `Data` or `HeteroData`.

On the way a batch is `Fields`: the attributes of each node type and relation, under PyG's names.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch_geometric.loader.utils import index_select
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from ndload.arrays.field import Field
from ndload.engine.desc import DataDesc
from ndload.graph.names import PLAIN, UNTYPED
from ndload.graph.subgraph import HeteroSubgraph, Subgraph
from ndload.pyg.graphs import stores
from ndload.torch.tensors import as_tensor

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData
    from torch_geometric.data.storage import BaseStorage

    from ndload._core.base.pool import Pool
    from ndload.graph.checks import Ids
    from ndload.pyg.graphs import Key

Fields = dict["Key", dict[str, Any]]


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


def _nodes(ids: Ids, batch: Ids | None, per_hop: list[int]) -> dict[str, Any]:
    return {"n_id": ids, "batch": batch, "num_sampled_nodes": per_hop}


def _edges(edge_index: Ids, ids: Ids | None, per_hop: list[int] | None) -> dict[str, Any]:
    return {"edge_index": edge_index, "e_id": ids, "num_sampled_edges": per_hop}


def set_edges(fields: Fields, edges: dict[Key, tuple[Ids, Ids | None]]) -> None:
    """Put in other edges and their ids, by relation. These no longer go hop by hop."""
    for key, own in fields.items():
        if key in edges:
            own |= _edges(*edges[key], None)
        else:
            own["num_sampled_nodes"] = None


def add_reverses(fields: Fields) -> None:
    """Make the edges bidirectional, by PyG's own rules."""
    rows: dict[Key, Any] = {}
    cols, ids = {}, {}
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


def dtypes_by_name(data: Data | HeteroData, dtype: Any) -> dict[str, np.dtype[Any]]:
    """Return the dtype of each attribute that is to be converted. One alone is for the features."""
    if not isinstance(dtype, Mapping):
        dtype = dict.fromkeys(("x", "edge_attr"), dtype)
    elif unknown := dtype.keys() - data.keys():
        raise ValueError(f"dtype names {unknown.pop()!r}, but the attributes are {data.keys()}")
    return {name: DataDesc(name, (), own).dtype for name, own in dtype.items() if own is not None}


class Attributes:
    """Selects a batch's rows from each attribute that `data` has for its nodes or its edges."""

    def __init__(self, data: Data | HeteroData, pool: Pool, dtypes: dict[str, Any]) -> None:
        self._data, self._pool, self._dtypes = data, pool, dtypes
        # The values are kept, so that no other object can come by their ids.
        self._values = [store.to_dict() for store in data.stores]
        self._seen = fingerprint(data)
        # By node type or relation and by name: rows that a kernel can gather, and all others.
        self._in_memory: dict[tuple[Key, str], Field] = {}
        self._others: dict[tuple[Key, str], tuple[Any, int]] = {}
        for key, store in stores(data).items():
            for name, value in store.items():
                if name != "edge_index" and _belongs(name, store, to_nodes=isinstance(key, str)):
                    axis = data.__cat_dim__(name, value, store)
                    if is_plain_tensor(value) or isinstance(value, np.ndarray):
                        rows = Field(value, name, pool, axis % value.ndim, dtypes.get(name))
                        self._in_memory[key, name] = rows
                    else:
                        self._others[key, name] = value, axis
        self.row_bytes = sum(rows.row_bytes or 0 for rows in self._in_memory.values())

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy has other ids and addresses.
        return Attributes, (self._data, self._pool, self._dtypes)

    def is_current(self) -> bool:
        """Whether `data` still holds the same objects. Scripts do change `loader.data`."""
        return fingerprint(self._data) == self._seen

    def gather(self, fields: Fields) -> dict[Key, Ids | None]:
        """Add the attributes that lie in main memory, which any thread may do.

        Returns:
            The graph's ids of the nodes and edges, which the user's own may replace in `fields`.
        """
        ids = {key: own.get("n_id", own.get("e_id")) for key, own in fields.items()}
        for (key, name), rows in self._in_memory.items():
            if _is_wanted(fields[key], name):
                fields[key][name] = None if (own := ids[key]) is None else rows.take(own)
        return ids

    def assemble(self, fields: Fields, ids: dict[Key, Any]) -> Data | HeteroData:
        """Return a batch like `data`, with `fields` and the remaining attributes at `ids`."""
        for (key, name), (value, axis) in self._others.items():
            if _is_wanted(fields[key], name):
                rows = None if ids[key] is None else _select(value, ids[key], axis)
                if rows is not None and (dtype := self._dtypes.get(name)) is not None:
                    rows = torch.as_tensor(rows, dtype=getattr(torch, dtype.name))
                fields[key][name] = rows
        batch = copy.copy(self._data)
        known = stores(batch)
        for key, own in fields.items():
            store = known[key] if key in known else batch[key]  # The links' relation may be new.
            if isinstance(key, tuple):
                own["edge_index"] = _placed(own["edge_index"], store)
            elif "num_nodes" in store.to_dict():
                own["num_nodes"] = len(ids[key])
            for name, value in own.items():  # None removes an attribute.
                store[name] = as_tensor(value) if type(value) is np.ndarray else value
        return batch


def _placed(edge_index: Ids, store: BaseStorage) -> Ids | torch.Tensor | None:
    """Return edges on the device where `store` keeps its own, or None if it has none."""
    own = store.get("edge_index")
    # Even a `to` that does nothing gives up the GIL, and then waits for it behind the loads.
    if isinstance(own, torch.Tensor) and not own.is_cpu:
        return as_tensor(edge_index).to(own.device)
    return None if own is None else edge_index


def _belongs(name: str, store: BaseStorage, to_nodes: bool) -> bool:
    """Whether an attribute has a row for each node or, if not `to_nodes`, for each edge."""
    # PyG would take the ids for the nodes' wherever there are as many edges as nodes.
    if name == "e_id" and "edge_index" in store and len(store[name]) == store.num_edges:
        return not to_nodes
    return bool(store.is_node_attr(name) if to_nodes else store.is_edge_attr(name))


def _is_wanted(own: dict[str, Any], name: str) -> bool:
    """What the loader sets hides an attribute of the same name, except for ids."""
    return name not in own or name in ("n_id", "e_id")


def is_plain_tensor(value: Any) -> bool:
    """Whether it is a tensor whose memory NumPy can view."""
    if type(value) is not torch.Tensor or value.layout != torch.strided:
        return False
    return bool(value.is_cpu) and not (value.requires_grad or value.is_quantized)


def fingerprint(data: Data | HeteroData) -> list[object]:
    """Return what changes when an attribute is replaced, moved, or written to through PyTorch."""
    marks: list[object] = []
    for store in data.stores:
        for name, value in store.to_dict().items():
            marks.append((name, id(value)))
            # `share_memory_()` and assigning `.data` move the values away from our view of them.
            if is_plain_tensor(value):
                marks.append((value.data_ptr(), None if value.is_inference() else value._version))
    return marks


def _select(value: Any, ids: Ids, axis: int) -> Any:
    if isinstance(value, list | tuple):
        return [value[i] for i in ids.tolist()]
    return index_select(value, as_tensor(ids).to(value.device), axis)
