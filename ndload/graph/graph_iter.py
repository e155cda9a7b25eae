"""Batches of small graphs, each joined into one graph."""

from collections.abc import Sequence
from typing import Any, Never

from numpy.typing import NDArray

from ndload._base.lazy import lazy
from ndload._core.base.pool import Pool
from ndload._core.graph.join import Joiner
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.indexed import IndexedIter
from ndload.engine.load import Load, Step
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.engine.plans.base import Plan
from ndload.engine.plans.count import plan_by_count
from ndload.engine.plans.shapes import check_num_shapes
from ndload.engine.plans.size import SizePlan
from ndload.graph.batches import GraphBatch
from ndload.graph.graph_set import NODES, GraphSet

Shape = tuple[int, ...]


class GraphIter(IndexedIter[GraphBatch]):
    """Batches of small graphs, by count or under budgets of nodes and edges.

    A batch is one graph of which each sample is a part. `batch.data` holds the node fields and then
    the edge fields, and `batch.label` the graph fields. A batch ends at the first limit it meets.

    Args:
        graphs: A `GraphSet`.
        batch_size: The most graphs in one rank's batch.
        max_nodes: The most nodes in one rank's batch, without padding.
        max_edges: The most edges in one rank's batch, without padding.
        num_shapes: Pad batches to at most this many shapes, for `jax.jit` and `torch.compile`.
        shuffle: Whether each epoch has a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep" or "discard" it. By count
            alone, also "pad" it, or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Attributes:
        shapes: With `num_shapes`, the numbers of graphs, nodes and edges in each shape; else None.

    Raises:
        ValueError: There is no limit, or a graph exceeds a budget by itself.

    Examples:
        >>> pair = {"edge_index": [[0], [1]], "x": [1.0, 2.0], "y": 7}
        >>> batch = next(GraphIter(GraphSet.from_graphs([pair] * 3), max_nodes=5))
        >>> batch.edge_index.tolist(), batch.batch.tolist(), batch["y"].tolist()
        ([[0, 2], [1, 3]], [0, 0, 1, 1], [7, 7])
    """

    def __init__(
        self,
        graphs: GraphSet,
        batch_size: int | None = None,
        *,
        max_nodes: int | None = None,
        max_edges: int | None = None,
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
        if not isinstance(graphs, GraphSet):
            kind = type(graphs).__name__
            raise TypeError(f"graphs must be a GraphSet, not a {kind}; see GraphSet.from_graphs")
        if batch_size is None and max_nodes is None and max_edges is None:
            raise ValueError("GraphIter needs batch_size, max_nodes or max_edges")
        self.graphs = graphs
        self.shapes: list[Shape] | None = None
        plan: Plan
        if max_nodes is None and max_edges is None and num_shapes is None:
            plan = plan_by_count(len(graphs), batch_size, options)
        else:
            sizes = {"nodes": graphs.num_nodes, "edges": graphs.num_edges}
            budgets = {"nodes": max_nodes, "edges": max_edges}
            plan = SizePlan(sizes, budgets, batch_size, check_num_shapes(num_shapes), options)
            if plan.shapes is not None:  # Each has a dummy graph and a dummy node.
                self.shapes = [(g + 1, n + 1, e) for g, n, e in plan.shapes.tolist()]
        load = JoinLoad(graphs, self.shapes, batch_size, max_nodes, max_edges)
        super().__init__(plan=plan, load=load)


class JoinLoad(Load[GraphBatch]):
    """Joins graphs. With `shapes`, it pads to the one that a step's `bucket_key` numbers."""

    thread_safe = True

    def __init__(self, graphs: GraphSet, shapes: list[Shape] | None, *limits: int | None) -> None:
        self.graphs, self.shapes, self.pool = graphs, shapes, Pool()
        features = graphs.node_fields | graphs.edge_fields
        self._data_descs = _described(features, None)
        self._label_descs = _described(graphs.graph_fields, None if shapes else limits[0])
        # A batch is about the smallest share of the whole set that a limit on a level allows.
        totals = zip(limits, graphs._offsets[-1].tolist(), strict=True)
        share = min(limit / max(total, 1) for limit, total in totals if limit is not None)
        arrays = graphs.edge_index, *features.values(), *graphs.graph_fields.values()
        self.step_bytes = int(share * sum(array.nbytes for array in arrays))

    @lazy
    def _joiner(self) -> Joiner:
        return self.graphs._joiner(self.pool, renumber=True)

    def batch(self, step: Step) -> GraphBatch:
        return self.batches([step])[0]

    def batches(self, steps: Sequence[Step]) -> list[GraphBatch]:
        if self.shapes is None:
            joined = self._joiner.join([step.index for step in steps], [None] * len(steps))
        else:  # Filler is left empty, so that it takes no room.
            real = [step.index[: len(step.index) - step.pad] for step in steps]
            joined = self._joiner.join(real, [self.shapes[step.bucket_key or 0] for step in steps])
        return [self._batch_of(arrays) for arrays in joined]

    def _batch_of(self, arrays: list[NDArray[Any]]) -> GraphBatch:
        data_descs, label_descs = self._data_descs, self._label_descs
        middle, end = len(data_descs), len(data_descs) + len(label_descs)
        data, labels = arrays[:middle], arrays[middle:end]
        batch = GraphBatch(data, labels, 0, None, None, data_descs, label_descs)
        batch.edge_index, batch.batch, *masks, ptr = arrays[end:]
        batch.graph_mask, batch.node_mask, batch.edge_mask = masks or (None, None, None)
        batch.ptr, batch.num_graphs = ptr[NODES], ptr.shape[1] - 1
        return batch

    def describe(self) -> Descriptors:
        return list(self._data_descs), list(self._label_descs)

    def identity(self) -> dict[str, str]:
        return {"samples": "graphs"}

    def close(self) -> None:
        self.pool.clear()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_joiner"}


def _described(fields: dict[str, NDArray[Any]], rows: int | None) -> list[DataDesc]:
    return [DataDesc(name, (rows, *own.shape[1:]), own.dtype) for name, own in fields.items()]
