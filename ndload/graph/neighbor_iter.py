"""Batches of nodes with their sampled neighbourhoods."""

from collections.abc import Mapping
from typing import Any, Never, cast

from numpy.typing import ArrayLike

from ndload.engine.indexed import IndexedIter
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.graph.base import BaseGraph, Nodes
from ndload.graph.batches import NeighborBatch
from ndload.graph.checks import as_nodes
from ndload.graph.graph import Graph
from ndload.graph.hetero import HeteroGraph
from ndload.graph.hop_rules import Fanouts, Strategy
from ndload.graph.names import UNTYPED
from ndload.graph.node_load import NodeLoad
from ndload.graph.sampled import Dtypes, Features, check_graph
from ndload.graph.subgraph import Sample


class NeighborIter(IndexedIter[NeighborBatch[Sample]]):
    """Batches of seed nodes, each with a sampled subgraph and its features.

    `batch.subgraph` begins with the seeds, which are `nodes[batch.index]`. `batch.data` holds the
    features of its nodes and then of its edges, and `batch.label` the labels of the seeds.

    Args:
        graph: A `Graph` or a `HeteroGraph`.
        nodes: The seeds, as ids or a boolean mask; None for all. For a `HeteroGraph`,
            `(type, ids)`, `{type: ids}`, or the name of a type for all of its nodes.
        fanouts: The most edges that a node takes at each hop; -1 takes all.
        batch_size: The number of seeds in one rank's batch.
        features: An array with a row for each node, or a list or dict of them, of any kind that
            `NDArrayIter` takes. For a `HeteroGraph`, a dict of those by node type.
        labels: The same, for the seeds' type.
        seed_labels: The same, with a row for each of `nodes` instead of each node of the graph.
        edge_features: The same, with a row for each edge id. For a `HeteroGraph`, by relation.
        dtype: A dtype to convert the features of nodes and edges to, or a dict of them by name.
        replace: Draw exactly the fanout, with repeats, for each node that has an edge to take.
        disjoint: Give each seed its own copy of the nodes that it reaches.
        times: A time for each of `nodes`, which then sees nothing later. A graph with times needs
            them, and they imply `disjoint`. `batch.times` has those of the batch.
        strategy: "uniform" draws among the visible edges; "last" takes the most recent.
            "labor" takes the fanout on average, and makes nodes share neighbours.
        num_shapes: Pad batches to at most this many shapes, for `jax.jit` and `torch.compile`.
            `shapes` then lists their sizes, and a short last batch is padded too.
        shuffle: Whether each epoch has a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        IndexError: A seed is not a node of the graph.
        ValueError: An array has the wrong number of rows, or two have one name.

    Examples:
        >>> import ndload
        >>> graph = ndload.Graph.from_edges([1, 2, 3], [0, 0, 1])
        >>> batch = next(ndload.NeighborIter(graph, [0], [-1], 1, features=[5, 6, 7, 8]))
        >>> batch.subgraph.nodes.tolist(), batch.data[0].tolist()
        ([0, 1, 2], [5, 6, 7])
    """

    def __init__(
        self,
        graph: BaseGraph[Sample],
        nodes: Nodes,
        fanouts: Fanouts,
        batch_size: int,
        *,
        features: object = None,
        labels: object = None,
        seed_labels: object = None,
        edge_features: object = None,
        dtype: Dtypes = None,
        replace: bool = False,
        disjoint: bool = False,
        times: ArrayLike | None = None,
        strategy: Strategy = "uniform",
        num_shapes: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        last_batch_handle: LastBatch = "keep",
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **unknown: Never,
    ) -> None:
        refuse_unknown(self, unknown)
        options = check_options(
            shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
        )
        check_graph(graph)
        self.graph = cast("Graph | HeteroGraph", graph)
        if isinstance(self.graph, HeteroGraph):
            seeds = self.graph._seeds((nodes, None) if isinstance(nodes, str) else nodes)
            if len(seeds) != 1:
                raise ValueError(f"NeighborIter takes seeds of one type, not of {list(seeds)}")
            ((kind, ids),) = seeds.items()
            if isinstance(labels, Mapping) and labels.keys() & graph._sizes.keys():
                labels = _for_type(labels, kind, "labels")
            if isinstance(times, Mapping):
                times = _for_type(times, kind, "times")
        else:
            kind, ids = UNTYPED, as_nodes(cast("ArrayLike", nodes), self.graph.num_nodes)
        load = NodeLoad(
            graph,
            kind,
            ids,
            graph._hop_rules(fanouts, replace, disjoint, strategy),
            batch_size,
            features=Features(features, edge_features, dtype),
            labels=labels,
            seed_labels=seed_labels,
            times=times,
        )
        super().__init__(plan=load.plan(options, num_shapes), load=load)
        self.shapes = None if load.padding is None else load.padding.shapes


def _for_type(values: Mapping[str, Any], kind: str, name: str) -> Any:
    if kind not in values:
        raise ValueError(f"there are {name} for {list(values)}, but the seeds are of {kind!r}")
    return values[kind]
