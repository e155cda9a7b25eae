"""What the iterators over sampled subgraphs share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload.arrays.field import Field
from ndload.arrays.fields import named
from ndload.engine.batch import DATA_NAME, DataBatch
from ndload.engine.indexed import IndexedIter
from ndload.graph.base import PLAIN, BaseGraph
from ndload.graph.names import as_mapping, by_relation, find_type
from ndload.graph.times import as_times

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ndload.engine.desc import DataDesc, Descriptors
    from ndload.graph.base import Ids

EDGE_DATA_NAME = "edge_data"


def check_graph(graph: Any) -> None:
    if not isinstance(graph, BaseGraph):
        raise TypeError(
            f"graph must be a Graph or a HeteroGraph, not a {type(graph).__name__}; "
            "see Graph.from_edges and Graph.from_scipy"
        )


class SampledIter(IndexedIter):
    """Samples around a batch's seeds, and gathers the features of what it finds."""

    _label_descs: list[DataDesc]

    def _set_up(
        self,
        graph: BaseGraph,
        fanouts: Any,
        features: Any,
        edge_features: Any,
        replace: bool,
        disjoint: bool,
        strategy: str,
    ) -> None:
        self.graph = graph
        self._settings = graph._settings(fanouts, replace, disjoint, strategy)
        node_groups, edge_groups = {"": features}, {PLAIN: edge_features}
        if graph._is_typed():
            node_groups = dict(as_mapping(features, "features"))
            edge_groups = by_relation(edge_features, "edge_features", graph._relations)
        self._node_rows = [
            (kind, rows)
            for kind, arrays in node_groups.items()
            for rows in self._per_node(arrays, find_type(kind, graph._sizes), kind or DATA_NAME)
        ]
        self._edge_rows = [
            (relation, Field(array, name, self._pool))
            for relation, arrays in edge_groups.items()
            for name, array in _named(
                arrays, "__".join(relation).strip("_"), EDGE_DATA_NAME
            ).items()
        ]
        for relation, rows in self._edge_rows:
            if len(rows) < (needed := graph._relations[relation].id_limit()):
                raise ValueError(
                    f"{rows.name!r} has {len(rows)} rows, but edge ids run up to {needed - 1}"
                )
        self._data_descs = [rows.describe(None) for _, rows in self._node_rows + self._edge_rows]

    def _per_node(self, arrays: Any, kind: str, name: str) -> list[Field]:
        """Return arrays that have a row for each node of a type."""
        found = _named(arrays, kind if name == kind else "", name)
        all_rows = [Field(array, name, self._pool) for name, array in found.items()]
        for rows in all_rows:
            if len(rows) < self.graph._sizes[kind]:
                raise ValueError(
                    f"{rows.name!r} has {len(rows)} rows, but needs one for each of the graph's "
                    f"{self.graph._sizes[kind]} {kind + ' ' * bool(kind)}nodes"
                )
        return all_rows

    def _set_times(self, times: Any, *, before: bool) -> None:
        self._limits = self.graph._last_visible(times, self.num_samples, before=before)
        self._times = None if times is None else as_times(times, "times", self.num_samples).copy()

    def _set_labels(self, descs: list[DataDesc]) -> None:
        self._label_descs = descs
        names = Counter(desc.name for desc in self._data_descs + descs)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two of the features and labels are named {repeated[0]!r}")

    def _sample_batch(
        self,
        index: Ids,
        seeds: Sequence[tuple[int, Ids]],
        seed: int,
        limits: Ids | None,
        labels: list[Any],
        hidden: Sequence[tuple[int, Ids, Ids]] = (),
    ) -> DataBatch:
        subgraph = self.graph._sample(seeds, self._settings, seed, limits, hidden)
        nodes = subgraph.nodes
        data = [rows.take(nodes[kind] if kind else nodes) for kind, rows in self._node_rows]
        for relation, rows in self._edge_rows:
            data.append(
                rows.take(subgraph.edge_ids[relation] if relation[0] else subgraph.edge_ids)
            )
        batch = DataBatch(data, labels, 0, None, None, self._data_descs, self._label_descs)
        batch.subgraph = subgraph
        batch.times = None if self._times is None else np.take(self._times, index)
        return batch

    def _describe(self) -> Descriptors:
        return list(self._data_descs), list(self._label_descs)

    def close(self) -> None:
        """End the threads and free the buffers. Further use starts them again."""
        super().close()
        self.graph._free_buffers()


def _named(arrays: Any, group: str, default: str) -> dict[str, Any]:
    """Name the arrays of a node type or relation after it, if it has a name."""
    if group and isinstance(arrays, Mapping):
        return {f"{group}.{name}": array for name, array in arrays.items()}
    return named(arrays, group or default)
