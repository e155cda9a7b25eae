"""What the samplers return."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from ndload._core.graph.csr_build import group_edges
from ndload.graph.checks import Ids, as_ids
from ndload.graph.names import Relation
from ndload.graph.pytrees import Pytree

if TYPE_CHECKING:
    from scipy.sparse import csr_array


# Each is an array or a list for a plain graph, and a dict of those for a typed one.
NodeIds = TypeVar("NodeIds")
EdgeIds = TypeVar("EdgeIds")
NodeCounts = TypeVar("NodeCounts")
EdgeCounts = TypeVar("EdgeCounts")


class BaseSubgraph(Pytree, Generic[NodeIds, EdgeIds, NodeCounts, EdgeCounts]):
    """The attributes of `Subgraph` and `HeteroSubgraph`."""

    node_mask: Any = None
    edge_mask: Any = None

    def __init__(
        self,
        nodes: NodeIds,
        edge_index: EdgeIds,
        edge_ids: EdgeIds | Callable[[], EdgeIds],
        nodes_per_hop: NodeCounts,
        edges_per_hop: EdgeCounts,
        batch: NodeIds | None = None,
    ) -> None:
        self.nodes = nodes
        self.edge_index = edge_index
        self._edge_ids = edge_ids
        self.nodes_per_hop = nodes_per_hop
        self.edges_per_hop = edges_per_hop
        self.batch = batch

    @property
    def edge_ids(self) -> EdgeIds:
        """The graph's id of each edge. It is looked up on first use, since few models need it."""
        ids = self._edge_ids
        if callable(ids):
            ids = self._edge_ids = ids()
        return ids

    def __getstate__(self) -> dict[str, Any]:
        # The function that looks ids up would take those of the whole graph into the pickle.
        return vars(self) | {"_edge_ids": self.edge_ids}


class Subgraph(BaseSubgraph["Ids", "Ids", list[int], list[int]]):
    """Part of a graph, with its nodes numbered from 0. All ids are int64.

    Attributes:
        nodes: The graph's id of each node: the seeds as given, then the rest by first appearance.
        edge_index: Shape (2, E), positions in `nodes`. Row 0 is the neighbour and row 1 the node
            that sampled it. Edges are in order of hop.
        edge_ids: The graph's id of each edge.
        nodes_per_hop: The number of seeds, then how many nodes each hop added.
        edges_per_hop: How many edges each hop added.
        batch: For disjoint samples, the number of the seed that each node belongs to; else None.
        node_mask: With `num_shapes`, True for each real node and False for padding; else None.
        edge_mask: The same for the edges.

    Examples:
        >>> from ndload import Graph
        >>> sample = Graph.from_edges([5, 7, 7], [3, 3, 5]).sample_neighbors([3], [-1, -1])
        >>> sample
        Subgraph(nodes_per_hop=[1, 2, 0], edges_per_hop=[2, 1])
        >>> sample.nodes[sample.edge_index].tolist()  # the edges, by the graph's own ids
        [[5, 7, 7], [3, 3, 5]]
    """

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
        """Return the adjacency matrix.

        Returns:
            `A`, with a float32 1 for each edge, so that `A @ X` sums each node's neighbours.

        Examples:
            >>> from ndload import Graph
            >>> sample = Graph.from_edges([1, 2], [0, 0]).sample_neighbors([0], [-1])
            >>> (sample.to_scipy() @ [100, 10, 1]).tolist()
            [11.0, 0.0, 0.0]
        """
        return adjacency_matrix(self.edge_index, self.num_nodes, self.num_nodes)

    def __repr__(self) -> str:
        return f"Subgraph(nodes_per_hop={self.nodes_per_hop}, edges_per_hop={self.edges_per_hop})"


class HeteroSubgraph(
    BaseSubgraph[
        "dict[str, Ids]", "dict[Relation, Ids]", "dict[str, list[int]]", "dict[Relation, list[int]]"
    ]
):
    """Part of a `HeteroGraph`. Every type and relation of the graph is there, if only empty.

    Attributes:
        nodes: By type, the graph's id of each node: the seeds as given, then the rest.
        edge_index: By relation, shape (2, E). Row 0 holds positions in the nodes of its source
            type, and row 1 in those of its target type.
        edge_ids: By relation, the graph's id of each edge.
        nodes_per_hop: By type, the number of seeds, then how many nodes each hop added.
        edges_per_hop: By relation, how many edges each hop added.
        batch: For disjoint samples, by type, the number of the seed that each node belongs to; else
            None. The seeds of all types are numbered together, in the order given.
        node_mask: With `num_shapes`, by type, True for each real node; else None.
        edge_mask: The same, by relation, for the edges.

    Examples:
        >>> from ndload import HeteroGraph
        >>> rates = ("user", "rates", "film")
        >>> graph = HeteroGraph.from_edges({rates: ([4, 8, 2], [1, 1, 0])})
        >>> sample = graph.sample_neighbors({"film": [1]}, [-1])
        >>> sample.num_nodes, sample.edge_index[rates].tolist()
        ({'user': 2, 'film': 1}, [[0, 1], [0, 0]])
    """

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
        """Return each relation's adjacency matrix.

        Returns:
            For each relation, a matrix with a row for each node of its target type, a column for
            each of its source type, and a float32 1 for each edge.
        """
        sizes = self.num_nodes
        return {
            (source, name, target): adjacency_matrix(index, sizes[source], sizes[target])
            for (source, name, target), index in self.edge_index.items()
        }

    def __repr__(self) -> str:
        return f"HeteroSubgraph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"


def adjacency_matrix(edge_index: Ids, num_sources: int, num_targets: int) -> csr_array[np.float32]:
    """Return the matrix with an entry of 1 for each edge, from its column to its row."""
    from scipy.sparse import csr_array

    src, dst = (as_ids(ends, "edge_index") for ends in edge_index)
    indptr, indices, _ = group_edges(src, dst, num_sources, num_targets, undirected=False)
    return csr_array((np.ones(len(src), np.float32), indices, indptr), (num_targets, num_sources))


#: The kind of sample that a graph gives.
if TYPE_CHECKING:
    import typing_extensions  # Python has defaults from 3.13 on.

    Either = Subgraph | HeteroSubgraph
    Sample = typing_extensions.TypeVar("Sample", covariant=True, bound=Either, default=Either)
else:
    Sample = TypeVar("Sample", covariant=True)
