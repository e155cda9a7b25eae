"""Builds the graph of a PyG `Data` or `HeteroData`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NumNeighbors

from ndload._base.arrays import as_array
from ndload.graph.graph import Graph
from ndload.graph.hetero import HeteroGraph
from ndload.graph.names import PLAIN, UNTYPED

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.graph.names import Relation

NO_EDGES = np.empty((2, 0), np.int64)


def on_host(value: Any) -> NDArray[Any]:
    """Return an array-like, or a tensor on any device, as an array."""
    if hasattr(value, "as_tensor"):  # PyG's EdgeIndex and Index
        value = value.as_tensor()
    return as_array(value.cpu() if isinstance(value, torch.Tensor) else value)


def as_column(value: Any) -> NDArray[Any]:
    """Return an array, as a vector if it has one column, as `mask.nonzero()` does."""
    array = on_host(value)
    return array[:, 0] if array.shape[1:] == (1,) else array


def as_pairs(value: Any, name: str) -> NDArray[Any]:
    """Return an array of shape (2, n)."""
    pairs = on_host(value)
    if pairs.ndim != 2 or len(pairs) != 2:
        raise ValueError(f"{name} must have shape (2, n), not {pairs.shape}")
    return pairs


def stores(data: Any) -> tuple[dict[str, Any], dict[Relation, Any]]:
    """Return the node stores and the edge stores, under the names that our graphs give them."""
    if isinstance(data, Data):
        (store,) = data.stores
        return {UNTYPED: store}, {PLAIN: store}
    if not isinstance(data, HeteroData):
        raise TypeError(
            f"data must be a Data or a HeteroData, not a {type(data).__name__}. "
            "Feature stores and graph stores are not supported"
        )
    return dict(data.node_items()), dict(data.edge_items())


def build(
    data: Any, time_attr: str | None, weight_attr: str | None, extra: Relation | None = None
) -> Graph | HeteroGraph:
    """Return the graph of `data`. `extra` is a relation that it must have, if only empty."""
    node_stores, edge_stores = stores(data)
    edges = {relation: _edge_index(store) for relation, store in edge_stores.items()}
    sizes = {kind: n for kind, store in node_stores.items() if (n := store.num_nodes) is not None}
    node_times = _collect(node_stores, time_attr, "is_node_attr")
    edge_times = _collect(edge_stores, time_attr, "is_edge_attr")
    weights = {
        key: on_host(store[weight_attr]).copy()
        for key, store in edge_stores.items()
        # PyG's own test would say no wherever there are as many edges as nodes.
        if weight_attr in store and np.shape(store[weight_attr])[:1] == edges[key].shape[1:]
    }
    if time_attr is not None and not (node_times or edge_times):
        raise ValueError(f"time_attr={time_attr!r} is not an attribute of the nodes or the edges")
    if weight_attr is not None and not weights:
        raise ValueError(f"weight_attr={weight_attr!r} is not an attribute of the edges")
    if isinstance(data, Data):
        return Graph.from_edges(
            *edges[PLAIN],
            num_nodes=sizes.get(UNTYPED),
            weights=weights.get(PLAIN),
            edge_times=edge_times.get(PLAIN),
            node_times=node_times.get(UNTYPED),
        )
    if extra is not None:
        edges.setdefault(extra, NO_EDGES)
    return HeteroGraph.from_edges(
        edges, num_nodes=sizes, weights=weights, edge_times=edge_times, node_times=node_times
    )


def times_of(
    data: Any, relation: Relation, pairs: NDArray[Any], time_attr: str | None
) -> NDArray[Any] | None:
    """Return the times of a relation's edges, if it has any and `pairs` are just those edges."""
    store = stores(data)[1].get(relation, {})
    if time_attr not in store or not store.is_edge_attr(time_attr):
        return None
    return on_host(store[time_attr]) if np.array_equal(_edge_index(store), pairs) else None


def fanouts(num_neighbors: Any, data: Any, graph: Graph | HeteroGraph) -> Any:
    """Return PyG's `num_neighbors` as our fanouts."""
    if not isinstance(num_neighbors, NumNeighbors):
        num_neighbors = NumNeighbors(num_neighbors)
    if isinstance(graph, Graph) or not isinstance(num_neighbors.values, dict):
        return num_neighbors.values
    nothing = dict.fromkeys(graph.edge_types, [0] * num_neighbors.num_hops)
    # PyG remembers the first answer, whichever relations it was for, so ask a new object.
    given = NumNeighbors(num_neighbors.values, num_neighbors.default).get_values(data.edge_types)
    return nothing | dict(given)


def _edge_index(store: Any) -> NDArray[Any]:
    if "adj" in store or "adj_t" in store:
        raise TypeError("the edges must be in edge_index; adj and adj_t are not supported")
    return as_pairs(store.get("edge_index", NO_EDGES), "edge_index")


def _collect(by_key: dict[Any, Any], name: str | None, test: str) -> dict[Any, NDArray[Any]]:
    return {
        key: on_host(store[name]).copy()
        for key, store in by_key.items()
        if name in store and getattr(store, test)(name)
    }
