"""Builds the graph of a PyG `Data` or `HeteroData`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NumNeighbors

from ndload._base.arrays import as_array
from ndload.graph.graph import Graph
from ndload.graph.hetero import HeteroGraph
from ndload.graph.names import PLAIN, UNTYPED

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray
    from torch_geometric.data.storage import BaseStorage

    from ndload.graph.hop_rules import HopRules, Strategy
    from ndload.graph.names import Relation

    Key = str | Relation  # a node type or a relation
    Values: TypeAlias = torch.Tensor | ArrayLike
    Fanouts: TypeAlias = list[int] | dict[Relation, list[int]] | NumNeighbors

NO_EDGES = np.empty((2, 0), np.int64)


def on_host(value: Values) -> NDArray[Any]:
    """Return an array-like, or a tensor on any device, as an array."""
    if hasattr(value, "as_tensor"):  # PyG's EdgeIndex and Index
        value = value.as_tensor()
    return as_array(value.cpu() if isinstance(value, torch.Tensor) else value)


def as_column(value: Values) -> NDArray[Any]:
    """Return an array, as a vector if it has one column, as `mask.nonzero()` does."""
    array = on_host(value)
    return array[:, 0] if array.shape[1:] == (1,) else array


def as_pairs(value: Values, name: str) -> NDArray[Any]:
    """Return an array of shape (2, n)."""
    pairs = on_host(value)
    if pairs.ndim != 2 or len(pairs) != 2:
        raise ValueError(f"{name} must have shape (2, n), not {pairs.shape}")
    return pairs


def stores(data: Data | HeteroData) -> dict[Key, BaseStorage]:
    """Return the stores of the node types and relations, under the names that our graphs use."""
    if isinstance(data, Data):
        return dict.fromkeys([UNTYPED, PLAIN], data.stores[0])
    if not isinstance(data, HeteroData):
        raise TypeError(
            f"data must be a Data or a HeteroData, not a {type(data).__name__}. "
            "Feature stores and graph stores are not supported"
        )
    return dict(data.node_items() + data.edge_items())


def build(
    data: Data | HeteroData,
    time_attr: str | None,
    weight_attr: str | None,
    extra: Relation | None = None,
) -> Graph | HeteroGraph:
    """Return the graph of `data`. `extra` is a relation that it must have, if only empty."""
    sizes, edges, node_times, edge_times, weights = {}, {}, {}, {}, {}
    for key, store in stores(data).items():
        if isinstance(key, str):
            if store.num_nodes is not None:
                sizes[key] = store.num_nodes
            if time_attr in store and store.is_node_attr(time_attr):
                node_times[key] = on_host(store[time_attr])
            continue
        edges[key] = _edge_index(store)
        if time_attr in store and store.is_edge_attr(time_attr):
            edge_times[key] = on_host(store[time_attr]).copy()
        # `is_edge_attr` would say no wherever there are as many edges as nodes.
        if weight_attr in store and np.shape(store[weight_attr])[:1] == edges[key].shape[1:]:
            weights[key] = on_host(store[weight_attr]).copy()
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
    data: Data | HeteroData, relation: Relation, pairs: NDArray[Any], time_attr: str | None
) -> NDArray[Any] | None:
    """Return the times of a relation's edges, if it has any and `pairs` are just those edges."""
    store = stores(data).get(relation)
    if store is None or time_attr not in store or not store.is_edge_attr(time_attr):
        return None
    return on_host(store[time_attr]) if np.array_equal(_edge_index(store), pairs) else None


def as_num_neighbors(value: Fanouts) -> NumNeighbors:
    return value if isinstance(value, NumNeighbors) else NumNeighbors(value)


def hop_rules(
    data: Data | HeteroData,
    graph: Graph | HeteroGraph,
    num_neighbors: Fanouts,
    replace: bool,
    disjoint: bool,
    strategy: Strategy,
) -> HopRules:
    """Return how to sample, from PyG's arguments."""
    num_neighbors = as_num_neighbors(num_neighbors)
    fanouts = num_neighbors.values
    if isinstance(graph, HeteroGraph) and isinstance(fanouts, dict):
        # PyG remembers the first answer, whichever relations it was for, so ask a new object.
        given = NumNeighbors(fanouts, num_neighbors.default).get_values(data.edge_types)
        fanouts = dict.fromkeys(graph.edge_types, [0] * num_neighbors.num_hops) | dict(given)
    return graph._hop_rules(fanouts, replace, disjoint, strategy)._replace(takes_weightless=True)


def _edge_index(store: BaseStorage) -> NDArray[Any]:
    if "adj" in store or "adj_t" in store:
        raise TypeError("the edges must be in edge_index; adj and adj_t are not supported")
    return as_pairs(store.get("edge_index", NO_EDGES), "edge_index")
