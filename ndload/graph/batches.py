"""The batches of the iterators over sampled subgraphs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ndload.engine.batch import DataBatch

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ndload.graph.subgraph import HeteroSubgraph, Subgraph


class NeighborBatch(DataBatch):
    """A batch of `NeighborIter`. `data` holds the features of its nodes, then of its edges.

    Attributes:
        subgraph: What was sampled, beginning with the seeds. A `HeteroGraph` gives a
            `HeteroSubgraph`.
        times: The time of each sample in `index`, or None in a graph without times.
    """

    subgraph: Subgraph | HeteroSubgraph
    times: NDArray[Any] | None


class LinkBatch(NeighborBatch):
    """A batch of `LinkIter`.

    Attributes:
        pairs: Shape (2, m), positions in `subgraph.nodes`: the b real pairs, then blocks of b
            negatives, so that pair j belongs to sample `j % b`.
    """

    pairs: NDArray[np.int64]
