"""The batches of the iterators over graphs."""

from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from ndload.engine.batch import DataBatch
from ndload.graph.pytrees import Pytree
from ndload.graph.subgraph import Sample


class GraphBatch(DataBatch, Pytree):
    """A batch of `GraphIter`. `data` holds the node fields and then the edge fields.

    Attributes:
        edge_index: Shape (2, edges): sources and targets, as positions among the batch's nodes.
        batch: For each node, the position of its graph in the batch.
        ptr: Graph i has the nodes from `ptr[i]` up to `ptr[i + 1]`.
        num_graphs: The number of graphs, filler included. `valid` marks the real ones.
        node_mask: With `num_shapes`, True for each real node and False for padding; else None.
        edge_mask: The same for the edges.
        graph_mask: The same for the graphs: `valid` as an array, which `torch.compile` needs.
    """

    edge_index: NDArray[np.int64]
    batch: NDArray[np.int64]
    ptr: NDArray[np.int64]
    num_graphs: int
    node_mask: NDArray[np.bool_] | None
    edge_mask: NDArray[np.bool_] | None
    graph_mask: NDArray[np.bool_] | None


class NeighborBatch(DataBatch, Pytree, Generic[Sample]):
    """A batch of `NeighborIter`. `data` holds the features of its nodes, then of its edges.

    Attributes:
        subgraph: What was sampled, beginning with the seeds. A `HeteroGraph` gives a
            `HeteroSubgraph`.
        times: The time of each sample in `index`, or None in a graph without times.
    """

    subgraph: Sample
    times: NDArray[Any] | None


class LinkBatch(NeighborBatch[Sample]):
    """A batch of `LinkIter`.

    Attributes:
        pairs: Shape (2, m), positions in `subgraph.nodes`: the b real pairs, then blocks of b
            negatives, so that pair j belongs to sample `j % b`.
    """

    pairs: NDArray[np.int64]
