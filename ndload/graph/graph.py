"""A graph with one kind of node and one kind of edge."""

from __future__ import annotations

import functools
import numbers
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ndload._base.arguments import whole_number
from ndload._base.arrays import is_sparse
from ndload._core.graph.induced import EdgeInducer
from ndload._core.graph.walks import walk
from ndload.files.sparse import csr_structure
from ndload.graph.base import PLAIN, BaseGraph
from ndload.graph.checks import as_ids, as_nodes, as_seed
from ndload.graph.edges import Edges, count_nodes, read_only, snapshot
from ndload.graph.settings import as_fanouts
from ndload.graph.subgraph import Subgraph
from ndload.graph.workspaces import Workspaces

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, NDArray

    from ndload.graph.checks import Rng


class Graph(BaseGraph):
    """A directed graph in CSR form, which any number of threads can sample at once.

    Row v, `indices[indptr[v]:indptr[v + 1]]`, lists the nodes that v samples and aggregates from.
    int32 and int64 ids are used without a copy, unless rows have to be sorted by time. Weights and
    times are copied, unless they are mapped from a file.

    Args:
        edge_ids: The id that samples report for each edge, in place of its CSR position.
        weights: A finite weight of at least 0 for each edge. Edges are then sampled by weight.
        edge_times: When each edge appears, as numbers or datetime64.
        node_times: When each node appears. The edges from it are hidden until then.
    """

    def __init__(
        self,
        indptr: ArrayLike,
        indices: ArrayLike,
        *,
        edge_ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        edge_times: ArrayLike | None = None,
        node_times: ArrayLike | None = None,
    ) -> None:
        edges = Edges(indptr, indices, edge_ids, weights, edge_times)
        edges.detach()
        times = {} if node_times is None else {"": node_times}
        self._build({"": len(edges.indptr) - 1}, {PLAIN: edges}, times)

    @classmethod
    def from_edges(
        cls,
        src: ArrayLike,
        dst: ArrayLike,
        *,
        num_nodes: int | None = None,
        weights: ArrayLike | None = None,
        edge_times: ArrayLike | None = None,
        node_times: ArrayLike | None = None,
        undirected: bool = False,
    ) -> Self:
        """Build a graph in which messages flow from `src[i]` to `dst[i]`, as in PyG and DGL.

        Edge i has id i. `undirected` adds the reverse of each edge under the same id, unless the
        lists have it already, with the same weight and time. `num_nodes` defaults to the length of
        `node_times`, or the largest id plus one.
        """
        sources = as_ids(src, "src")
        targets = as_ids(dst, "dst", len(sources))
        size = count_nodes((sources, targets), num_nodes, node_times)
        edges = Edges.from_lists(sources, targets, (size, size), weights, edge_times, undirected)
        graph = cls.__new__(cls)
        graph._build({"": size}, {PLAIN: edges}, {} if node_times is None else {"": node_times})
        return graph

    @classmethod
    def from_scipy(cls, matrix: Any, *, weighted: bool = False) -> Self:
        """Build a graph whose row v is `matrix[v]`, with an edge for each stored entry.

        Edge ids are positions in `matrix.tocsr()`. `weighted` takes the values as weights. The
        arrays are copied, unless they are mapped from a file.
        """
        if not is_sparse(matrix):
            raise TypeError(
                f"expected a SciPy sparse array, not a {type(matrix).__name__}; "
                "see scipy.sparse.csr_array, or Graph.from_edges"
            )
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(
                f"the matrix must be square, but has shape {matrix.shape}; "
                "HeteroGraph holds edges between two kinds of node"
            )
        csr = matrix.tocsr()
        indptr, indices = csr_structure(csr)
        count = indptr[-1]  # SciPy allows spare room after the entries.
        indices = indices[:count]
        if csr is matrix:  # Even `matrix.max()` sorts the rows in place.
            indptr, indices = snapshot(indptr), snapshot(indices)
        return cls(indptr, indices, weights=csr.data[:count] if weighted else None)

    @functools.cached_property
    def _edges(self) -> Edges:
        return self._relations[PLAIN]

    @functools.cached_property
    def _inducers(self) -> Workspaces:
        return Workspaces(EdgeInducer, self._edges.csr, self._pool)

    @property
    def num_nodes(self) -> int:
        """The number of nodes. Their ids run from 0."""
        return self._sizes[""]

    @property
    def num_edges(self) -> int:
        """The number of directed edges."""
        return len(self._edges.indices)

    @property
    def indptr(self) -> NDArray[Any]:
        """Where each node's row starts in `indices`, and where the last ends."""
        return self._edges.indptr

    @property
    def indices(self) -> NDArray[Any]:
        """The neighbours of all nodes, row after row."""
        return self._edges.indices

    @property
    def edge_ids(self) -> NDArray[Any] | None:
        """The id of each entry of `indices`, or None where that is its position."""
        return self._edges.edge_ids

    @property
    def weights(self) -> NDArray[Any] | None:
        """The weight of each entry of `indices`, if the graph has weights."""
        return read_only(self._edges.weights)

    @property
    def edge_times(self) -> NDArray[Any] | None:
        """The time of each entry of `indices`, if the edges have times."""
        return read_only(self._edges.edge_times)

    @property
    def node_times(self) -> NDArray[Any] | None:
        """The time of each node, if the nodes have times."""
        return read_only(self._node_times.get(""))

    def sample_neighbors(
        self,
        nodes: ArrayLike,
        fanouts: Sequence[int],
        *,
        rng: Rng = None,
        replace: bool = False,
        disjoint: bool = False,
        times: ArrayLike | None = None,
        strategy: str = "uniform",
    ) -> Subgraph:
        """Sample the neighbourhood of `nodes`. A node is expanded at the hop that first reaches it.

        Args:
            nodes: The seeds, as ids or a boolean mask. Each copy of a repeated seed is expanded.
            fanouts: The most edges to take for a node at each hop; -1 takes all.
            rng: None for fresh entropy, an integer seed or a `numpy.random.Generator`.
            replace: Draw exactly the fanout, with repeats, for each node that has an edge to take.
            disjoint: Give each seed its own copy of the nodes that it reaches.
            times: A time for each seed, or one for all. It sees nothing later, at any hop.
                A graph with times needs them, and they imply `disjoint`.
            strategy: "uniform" draws among the visible edges; "last" takes the most recent.
        """
        seeds = as_nodes(nodes, self._sizes[""], check=False)
        limits = self._last_visible(times, len(seeds))
        settings = self._settings(fanouts, replace, disjoint, strategy)
        subgraph: Subgraph = self._sample(((0, seeds),), settings, as_seed(rng), limits)
        return subgraph

    def subgraph(self, nodes: ArrayLike) -> Subgraph:
        """Return `nodes`, in the order given, and every edge between two of them.

        `nodes` holds ids or is a boolean mask. Edges are grouped by target, in stored order. Each
        copy of a repeated node receives its edges, and the first copy sends them.
        """
        ids = as_nodes(nodes, self.num_nodes, check=False)
        edge_index, positions = self._inducers.run(ids)
        # The edges count as one hop that adds no nodes.
        per_hop = [len(ids), 0], [len(positions)]
        return Subgraph(ids, edge_index, self._edges.lazy_ids(positions), *per_hop)

    def random_walks(
        self, nodes: ArrayLike, length: int, *, p: float = 1.0, q: float = 1.0, rng: Rng = None
    ) -> NDArray[np.int64]:
        """Walk `length` steps from each of `nodes`. Return shape `(len(nodes), length + 1)`.

        A step goes from v to an entry of row v, by weight if the graph has weights: that is from
        `dst` to `src` in a graph from `from_edges`. After a dead end the walk is filled with -1.

        Args:
            p: node2vec's return parameter, which divides the weight of a step straight back.
            q: node2vec's in-out parameter, which divides the weight of a step to a node that the
                walk's previous node does not list.
            rng: None for fresh entropy, an integer seed or a `numpy.random.Generator`.
        """
        if self._clock is not None:
            raise ValueError(
                "the graph has times, and a walk could cross edges from the future. To ignore the "
                "times, walk on Graph(graph.indptr, graph.indices, weights=graph.weights)."
            )
        starts = as_nodes(nodes, self.num_nodes)
        length = whole_number("length", length, 0, (1 << 31) - 1)
        factors = _as_factor("p", p), _as_factor("q", q)
        walks: NDArray[np.int64] = self._pool.empty((len(starts), length + 1), np.int64)
        walk(self._edges.finder, starts, *factors, as_seed(rng), walks)
        return walks

    def _fanout_table(self, fanouts: Any) -> tuple[int, list[int]]:
        counts = as_fanouts(fanouts)
        return len(counts), counts

    def _subgraph(self, found: tuple[list[Any], ...]) -> Subgraph:
        (nodes,), batch, (nodes_per_hop,), (edge_index,), (positions,), (edges_per_hop,) = found
        edge_ids = self._edges.lazy_ids(positions)
        return Subgraph(nodes, edge_index, edge_ids, nodes_per_hop, edges_per_hop, *batch)

    def __repr__(self) -> str:
        extras = ("weights", "edge_times", "node_times")
        has = "".join(f", {name}" for name in extras if getattr(self, name) is not None)
        return f"Graph({self.num_nodes} nodes, {self.num_edges} edges{has})"


def _as_factor(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 1e-100 <= float(value) <= 1e100:
        raise ValueError(f"{name} must be above 0 and finite, from 1e-100 to 1e100, not {value}")
    return float(value)
