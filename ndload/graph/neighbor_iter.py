"""Batches of nodes with their sampled neighbourhoods."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ndload.engine.batch import LABEL_NAME, DataBatch
from ndload.engine.indexed import releases_gil
from ndload.graph.checks import as_nodes
from ndload.graph.hetero import HeteroGraph
from ndload.graph.sampled import SampledIter, check_graph

if TYPE_CHECKING:
    from ndload.graph.base import Ids
    from ndload.graph.graph import Graph


class NeighborIter(SampledIter):
    """Batches of seed nodes, each with a sampled subgraph and its features.

    `batch.subgraph` begins with the seeds, which are `nodes[batch.index]`. `batch.data` holds the
    features of its nodes and then of its edges, and `batch.label` the labels of the seeds.

    Args:
        graph: A `Graph` or a `HeteroGraph`.
        nodes: The seeds, as ids or a boolean mask; None for all. For a `HeteroGraph`,
            `(type, ids)`, `{type: ids}`, or the name of a type for all of its nodes.
        fanouts: As for `sample_neighbors`, like `replace`, `disjoint` and `strategy`.
        batch_size: The number of seeds in one rank's batch.
        features: An array with a row for each node, or a list or dict of them, of any kind that
            `NDArrayIter` takes. For a `HeteroGraph`, a dict of those by node type.
        labels: The same, for the seeds' type.
        edge_features: The same, with a row for each edge id. For a `HeteroGraph`, by relation.
        times: A time for each of `nodes`. `batch.times` has those of the batch.
        **options: `shuffle`, `seed`, `last_batch_handle`, `num_parts`, `part_index` and
            `num_threads`.
    """

    def __init__(
        self,
        graph: Graph | HeteroGraph,
        nodes: Any,
        fanouts: Any,
        batch_size: int,
        *,
        features: Any = None,
        labels: Any = None,
        edge_features: Any = None,
        replace: bool = False,
        disjoint: bool = False,
        times: Any = None,
        strategy: str = "uniform",
        **options: Any,
    ) -> None:
        check_graph(graph)
        if isinstance(graph, HeteroGraph):
            seeds = graph._seeds((nodes, None) if isinstance(nodes, str) else nodes)
            if len(seeds) != 1:
                raise ValueError(f"NeighborIter takes seeds of one type, not of {list(seeds)}")
            ((kind, self._seeds),) = seeds.items()
            if isinstance(labels, Mapping) and labels.keys() & graph._sizes.keys():
                labels = _for_type(labels, kind, "labels")
            if isinstance(times, Mapping):
                times = _for_type(times, kind, "times")
        else:
            kind, self._seeds = "", as_nodes(nodes, graph.num_nodes)
        super().__init__(len(self._seeds), batch_size, **options)
        self._set_up(graph, fanouts, features, edge_features, replace, disjoint, strategy)
        self._set_times(times, before=False)
        self._type_number = graph._type_numbers[kind]
        self._label_rows = self._per_node(labels, kind, LABEL_NAME)
        self._set_labels([rows.describe(self.batch_size) for rows in self._label_rows])

    @releases_gil
    def load(self, index: Ids, seed: int) -> DataBatch:
        """Sample around the seeds that `index` names."""
        seeds = self._seeds[index]
        limits = None if self._limits is None else self._limits[index]
        labels = [rows.take(seeds) for rows in self._label_rows]
        return self._sample_batch(index, ((self._type_number, seeds),), seed, limits, labels)


def _for_type(values: Mapping[str, Any], kind: str, name: str) -> Any:
    if kind not in values:
        raise ValueError(f"there are {name} for {list(values)}, but the seeds are of {kind!r}")
    return values[kind]
