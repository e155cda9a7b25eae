"""What the samplers return."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._core.graph.csr_build import group_edges
from ndload.graph.checks import as_ids

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray
    from scipy.sparse import csr_array

    from ndload.graph.names import Relation

    Ids = NDArray[np.int64]


class Subgraph:
    """Part of a graph, with its nodes numbered from 0. All arrays are int64.

    Attributes:
        nodes: The graph's id of each node: the seeds as given, then the rest by first appearance.
        edge_index: Shape (2, E), positions in `nodes`. Row 0 is the neighbour and row 1 the node
            that sampled it. Edges are in order of hop.
        nodes_per_hop: The number of seeds, then how many nodes each hop added.
        edges_per_hop: How many edges each hop added.
        batch: For disjoint samples, the number of the seed that each node belongs to; else None.
    """

    def __init__(
        self,
        nodes: Ids,
        edge_index: Ids,
        edge_ids: Ids | Callable[[], Ids],
        nodes_per_hop: list[int],
        edges_per_hop: list[int],
        batch: Ids | None = None,
    ) -> None:
        self.nodes = nodes
        self.edge_index = edge_index
        self._edge_ids = edge_ids
        self.nodes_per_hop = nodes_per_hop
        self.edges_per_hop = edges_per_hop
        self.batch = batch

    @property
    def edge_ids(self) -> Ids:
        """The graph's id of each edge. It is looked up on first use, since few models need it."""
        ids = self._edge_ids
        if callable(ids):
            ids = self._edge_ids = ids()
        return ids

    @property
    def num_seeds(self) -> int:
        """How many nodes were given. They come first in `nodes`."""
        return self.nodes_per_hop[0]

    @property
    def num_nodes(self) -> int:
        """The length of `nodes`."""
        return len(self.nodes)

    @property
    def num_edges(self) -> int:
        """The number of columns of `edge_index`."""
        return int(self.edge_index.shape[1])

    def to_scipy(self) -> csr_array[np.float32]:
        """Return `A` with a 1 for each edge, so that `A @ X` sums each node's neighbours."""
        return adjacency_matrix(self.edge_index, (self.num_nodes, self.num_nodes))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_edge_ids": self.edge_ids}

    def __repr__(self) -> str:
        return f"Subgraph(nodes_per_hop={self.nodes_per_hop}, edges_per_hop={self.edges_per_hop})"


class HeteroSubgraph:
    """Part of a `HeteroGraph`: the attributes of `Subgraph`, as dicts by node type or relation.

    Every type and relation of the graph is there, if only empty. Row 0 of `edge_index[relation]`
    holds positions in the nodes of its source type, and row 1 in those of its target type. `batch`
    numbers the seeds of all types together, in the order given.
    """

    def __init__(
        self,
        nodes: dict[str, Ids],
        edge_index: dict[Relation, Ids],
        edge_ids: dict[Relation, Any],
        nodes_per_hop: dict[str, list[int]],
        edges_per_hop: dict[Relation, list[int]],
        batch: dict[str, Ids] | None,
    ) -> None:
        self.nodes = nodes
        self.edge_index = edge_index
        self._edge_ids = edge_ids
        self._looked_up = False
        self.nodes_per_hop = nodes_per_hop
        self.edges_per_hop = edges_per_hop
        self.batch = batch

    @property
    def edge_ids(self) -> dict[Relation, Ids]:
        """The graph's id of each edge. They are looked up on first use."""
        if not self._looked_up:
            waiting = self._edge_ids.items()
            self._edge_ids = {key: ids() if callable(ids) else ids for key, ids in waiting}
            self._looked_up = True
        return self._edge_ids

    @property
    def num_seeds(self) -> dict[str, int]:
        """How many nodes of each type were given. They come first in `nodes`."""
        return {kind: counts[0] for kind, counts in self.nodes_per_hop.items()}

    @property
    def num_nodes(self) -> dict[str, int]:
        """The number of nodes of each type."""
        return {kind: len(ids) for kind, ids in self.nodes.items()}

    @property
    def num_edges(self) -> dict[Relation, int]:
        """The number of edges of each relation."""
        return {relation: index.shape[1] for relation, index in self.edge_index.items()}

    def to_scipy(self) -> dict[Relation, csr_array[np.float32]]:
        """Return a matrix for each relation, with a row for each node of its target type."""
        sizes = self.num_nodes
        return {
            relation: adjacency_matrix(index, (sizes[relation[2]], sizes[relation[0]]))
            for relation, index in self.edge_index.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_edge_ids": self.edge_ids}

    def __repr__(self) -> str:
        return f"HeteroSubgraph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"


def adjacency_matrix(edge_index: Ids, shape: tuple[int, int]) -> csr_array[np.float32]:
    """Return the matrix with an entry of 1 for each edge, from its column to its row."""
    from scipy.sparse import csr_array

    src, dst = (as_ids(ends, "edge_index") for ends in edge_index)
    indptr, indices, _ = group_edges(src, dst, shape[1], shape[0], False)
    return csr_array((np.ones(len(src), np.float32), indices, indptr), shape)
