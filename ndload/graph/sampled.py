"""What the loads of nodes and of links share: sampling around seeds, and gathering features."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ndload._base.arguments import whole_number
from ndload._base.arrays import is_sparse
from ndload._core.base.pool import Pool
from ndload._core.engine.shuffle import Permutation
from ndload.arrays.field import Field
from ndload.arrays.naming import by_name, named
from ndload.engine.batch import DATA_NAME
from ndload.engine.desc import Descriptors
from ndload.engine.load import Load, Step
from ndload.engine.options import Options
from ndload.engine.plans.base import Plan
from ndload.engine.plans.count import plan_by_count
from ndload.engine.plans.shapes import check_num_shapes
from ndload.graph.base import BaseGraph, HiddenEdges
from ndload.graph.batches import NeighborBatch
from ndload.graph.checks import Ids
from ndload.graph.hop_rules import HopRules
from ndload.graph.names import PLAIN, UNTYPED, Relation, as_mapping, by_relation, find_type
from ndload.graph.padding import Padding, clear_padding
from ndload.graph.subgraph import HeteroSubgraph, Subgraph
from ndload.graph.times import as_times

Dtypes = DTypeLike | Mapping[str, DTypeLike] | None


Batch = TypeVar("Batch", bound=NeighborBatch)

EDGE_DATA_NAME = "edge_data"
ID_BYTES_PER_EDGE = 32  # Its two ends, its id, and the id of the node that it reaches.
TRIAL_BATCHES = 32  # Shapes are chosen from so many.


class Features(NamedTuple):
    """A user's arrays for the nodes and the edges, and what to convert them to."""

    of_nodes: object = None
    of_edges: object = None
    dtype: Dtypes = None


def check_graph(graph: object) -> None:
    if not isinstance(graph, BaseGraph):
        raise TypeError(
            f"graph must be a Graph or a HeteroGraph, not a {type(graph).__name__}; "
            "see Graph.from_edges and Graph.from_scipy"
        )


class SampledLoad(Load[Batch]):
    """Holds a graph, how to sample it, its features, and a time for each of `num_samples`."""

    padding: Padding | None = None

    def __init__(
        self,
        graph: BaseGraph,
        num_samples: int,
        rules: HopRules,
        batch_size: int,
        times: ArrayLike | None,
        features: Features | None,
    ) -> None:
        self.graph, self.num_samples, self.rules = graph, num_samples, rules
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.times = None if times is None else as_times(times, "times", num_samples).copy()
        self.pool = Pool()
        self.thread_safe = True  # until a field is not
        of_nodes, of_edges, dtype = features or Features()
        by_type: Mapping[str, object] = {UNTYPED: of_nodes}
        by_key = {PLAIN: of_edges}
        if graph._is_typed():
            by_type = as_mapping(of_nodes, "features")
            by_key = by_relation(of_edges, "edge_features", graph._relations)
        node_arrays = [
            (kind, *own)
            for kind, arrays in by_type.items()
            for own in _named(arrays, find_type(kind, graph._sizes), DATA_NAME).items()
        ]
        edge_arrays = []
        for key, arrays in by_key.items():
            group = UNTYPED if key == PLAIN else "__".join(key)
            edge_arrays += [(key, *own) for own in _named(arrays, group, EDGE_DATA_NAME).items()]
        features_by_name = {name: array for _, name, array in (*node_arrays, *edge_arrays)}
        self._dtypes = by_name("dtype", dtype, features_by_name)
        self._node_fields = [(k, self._per_node(array, name, k)) for k, name, array in node_arrays]
        self._edge_fields = [(k, self._per_edge(array, name, k)) for k, name, array in edge_arrays]
        self._features = [rows for _, rows in (*self._node_fields, *self._edge_fields)]
        self._data_descs = [rows.describe(None) for rows in self._features]

    def plan(self, options: Options, num_shapes: int | None) -> Plan:
        """Return the plan of the samples. With `num_shapes`, pad all batches from now on."""
        if (num_shapes := check_num_shapes(num_shapes)) is not None:
            nothing = np.empty(0, np.int64)
            for rows in self._features:
                if rows.row_bytes is None or is_sparse(rows.take(nothing)):
                    raise TypeError(f"num_shapes needs dense arrays, and {rows.name!r} is not one")
            trials = self._trials(options.shuffle)
            self.padding = Padding(self.graph, self.rules, self.seeds_by_type, trials, num_shapes)
            if options.last_batch_handle == "keep":  # A short batch would be one more shape.
                options = options._replace(last_batch_handle="pad")
        return plan_by_count(self.num_samples, self.batch_size, options)

    def _trials(self, shuffle: bool) -> Iterator[Subgraph | HeteroSubgraph]:
        """Yield the samples of some typical batches, which no seed or rank bears on."""
        bare = copy.copy(self)
        bare._node_fields, bare._edge_fields = [], []
        count, size = self.num_samples, self.batch_size
        for trial in range(TRIAL_BATCHES if count else 0):
            start = max(count - size, 0) * trial // (TRIAL_BATCHES - 1)
            index = Permutation(count, trial if shuffle else None).take(start, min(size, count))
            yield bare.batch(Step(np.resize(index, size), trial)).subgraph

    def describe(self) -> Descriptors:
        return list(self._data_descs), list(self._label_descs)

    def close(self) -> None:
        self.pool.clear()
        self.graph._free_buffers()

    def estimate_bytes(self, num_seeds: int, feature_bytes: int = 0) -> int | None:
        """Return about the most that a batch takes, or None if a fanout of -1 leaves that open."""
        fanouts, width = self.rules.fanouts, max(len(self.graph._relations), 1)
        if -1 in fanouts:
            return None
        num_edges = frontier = num_seeds
        for start in range(0, len(fanouts), width):
            frontier *= sum(fanouts[start : start + width])
            num_edges += frontier
        feature_bytes += sum(rows.row_bytes or 0 for rows in self._features)
        return num_edges * (ID_BYTES_PER_EDGE + feature_bytes)

    def _field(self, array: object, name: str) -> Field:
        field = Field(array, name, self.pool, dtype=self._dtypes.get(name))
        self.thread_safe &= field.thread_safe
        return field

    def _per_node(self, array: object, name: str, kind: str, advice: str = "") -> Field:
        rows, needed = self._field(array, name), self.graph._sizes[kind]
        if len(rows) != needed:
            nodes = "nodes" if kind == UNTYPED else f"{kind} nodes"
            raise ValueError(
                f"{name!r} has {len(rows)} rows, but needs one for each of the graph's {needed} "
                f"{nodes}. {advice}If the last nodes have no edges, build the graph with num_nodes"
            )
        return rows

    def _per_edge(self, array: object, name: str, relation: Relation) -> Field:
        edges = self.graph._relations[relation]
        rows, needed = self._field(array, name), edges.id_limit()
        # Ids with gaps were chosen by the user, from a table that may well go on past them.
        has_gaps = needed > len(edges.indices)
        if len(rows) < needed or (0 < needed < len(rows) and not has_gaps):
            raise ValueError(f"{name!r} has {len(rows)} rows, but edge ids run up to {needed - 1}")
        return rows

    def _per_sample(self, array: object, name: str, samples: str) -> Field:
        rows = self._field(array, name)
        if len(rows) != self.num_samples:
            raise ValueError(f"there are {len(rows)} labels for {self.num_samples} {samples}")
        return rows

    def _declare(
        self, seeds_by_type: Mapping[str, int], labels: list[Field], num_rows: int
    ) -> None:
        """Say how many seeds of each type a batch has at most, and what labels."""
        self.seeds_by_type, self.num_seeds = seeds_by_type, sum(seeds_by_type.values())
        self.step_bytes = self.estimate_bytes(self.num_seeds)
        self._label_descs = [rows.describe(num_rows) for rows in labels]
        names = Counter(desc.name for desc in self._data_descs + self._label_descs)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two of the features and labels are named {repeated[0]!r}")

    def _sample(
        self,
        kind: type[Batch],
        step: Step,
        seeds: Mapping[str, Ids],
        labels: list[Any],
        limits: Ids | None,
        hidden: Sequence[HiddenEdges] = (),
    ) -> Batch:
        """Return a batch of the subgraph around `seeds`, and its features."""
        subgraph, shape = self.graph._sample(seeds, self.rules, step.seed, limits, hidden), None
        if self.padding is not None:
            if not self.padding.holds(subgraph):  # A uniform sample always fits.
                uniform = self.rules._replace(strategy="uniform")
                subgraph = self.graph._sample(seeds, uniform, step.seed, limits, hidden)
            shape = self.padding.pad(subgraph)
        if isinstance(subgraph, Subgraph):
            data = [rows.take(subgraph.nodes) for _, rows in self._node_fields]
            data += [rows.take(subgraph.edge_ids) for _, rows in self._edge_fields]
        else:
            data = [rows.take(subgraph.nodes[key]) for key, rows in self._node_fields]
            data += [rows.take(subgraph.edge_ids[key]) for key, rows in self._edge_fields]
        if self.padding is not None:
            keys: list[Any] = [key for key, _ in (*self._node_fields, *self._edge_fields)]
            clear_padding(subgraph, zip(keys, data, strict=True))
        batch = kind(data, labels, provide_data=self._data_descs, provide_label=self._label_descs)
        batch.subgraph, batch.bucket_key = subgraph, shape
        batch.times = None if self.times is None else np.take(self.times, step.index)
        return batch


def _named(arrays: object, group: str, default: str) -> dict[str, Any]:
    """Name the arrays of a node type or relation after it, if it has a name."""
    if group == UNTYPED:
        return named(arrays, default)
    if isinstance(arrays, Mapping):
        return {f"{group}.{name}": array for name, array in arrays.items()}
    return named(arrays, group)
