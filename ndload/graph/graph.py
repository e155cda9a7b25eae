"""A graph with one kind of node and one kind of edge."""

from __future__ import annotations

import numbers
import os
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.arguments import whole_number
from ndload._base.arrays import is_sparse
from ndload._base.lazy import lazy
from ndload._core.graph.walks import walk
from ndload.files.sparse import csr_structure
from ndload.graph.base import BaseGraph, Found
from ndload.graph.checks import Ids, Rng, StoredIds, as_ids, as_nodes, as_seed
from ndload.graph.edges import Edges, count_nodes, read_only, snapshot
from ndload.graph.names import PLAIN, UNTYPED
from ndload.graph.storage import Arrays, Parts
from ndload.graph.subgraph import Subgraph

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

    from ndload.graph.tables.text import Column


COPIED = "weights", "edge_times"
MAX_WALK_LENGTH = (1 << 31) - 1


class Graph(BaseGraph[Subgraph]):
    """A directed graph in CSR form, which any number of threads can sample at once.

    Most programs build one with `from_edges`, `from_table`, `from_scipy` or `load`. In the arrays
    given here, row v is `indices[indptr[v]:indptr[v + 1]]`, and lists the nodes that v
    samples and aggregates from. int32 and int64 ids are used without a copy, unless rows have to be
    sorted by time. Weights and times are copied, unless they are mapped from a file.

    Args:
        indptr: Where each node's row starts in `indices`, and where the last ends.
        indices: The neighbours of all nodes, row after row.
        edge_ids: The id that samples report for each edge, in place of its position in `indices`.
        weights: A finite weight of at least 0 for each edge. Edges are then sampled by weight.
        edge_times: When each edge appears, as numbers or datetime64.
        node_times: When each node appears. The edges from it are hidden until then.

    Raises:
        TypeError: Ids are not integers, or weights or times are of an unsuitable type.
        ValueError: The arrays do not fit together, or a weight or a time is not allowed.

    Examples:
        >>> from ndload import Graph
        >>> graph = Graph(indptr=[0, 2, 3, 3], indices=[1, 2, 2])
        >>> graph
        Graph(3 nodes, 3 edges)
        >>> graph.sample_neighbors([0], [-1]).nodes.tolist()
        [0, 1, 2]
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
        # The caller could change these, and what is derived from them would go stale.
        own = {name: snapshot(a) for name, a in edges.arrays().items() if name in COPIED}
        self._build(_parts(len(edges.indptr) - 1, edges.arrays() | own, node_times))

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

        Edge i has id i. Self-loops and parallel edges are kept.

        Args:
            src: The node that each edge comes from. Nodes are numbered from 0.
            dst: The node that each edge leads to, which is the one that samples it.
            num_nodes: By default the length of `node_times`, or else the largest id plus one.
            weights: A finite weight of at least 0 for each edge. Edges are then sampled by weight.
            edge_times: When each edge appears, as numbers or datetime64.
            node_times: When each node appears. The edges from it are hidden until then.
            undirected: Add the reverse of each edge under the same id, unless the lists have it
                already, with the same weight and time.

        Returns:
            A graph that shares no memory with the lists.

        Raises:
            IndexError: An id is negative, or not below `num_nodes`.
            TypeError: Ids are not integers, or weights or times are of an unsuitable type.
            ValueError: The lengths differ, a weight or a time is not allowed, or the ids are so
                large that they were hardly meant as numbers from 0.

        Examples:
            >>> from ndload import Graph
            >>> Graph.from_edges([0, 1, 1], [1, 0, 2])
            Graph(3 nodes, 3 edges)
            >>> Graph.from_edges([0, 1, 1], [1, 0, 2], undirected=True)
            Graph(3 nodes, 4 edges)
        """
        sources = as_ids(src, "src")
        targets = as_ids(dst, "dst", len(sources))
        size = count_nodes((sources, targets), num_nodes, node_times)
        edges = Edges.from_lists(sources, targets, (size, size), weights, edge_times, undirected)
        return cls._from_parts(_parts(size, edges.arrays(), node_times))

    @classmethod
    def from_table(
        cls,
        table: object,
        source: Column,
        target: Column,
        *,
        weights: Column | None = None,
        times: Column | None = None,
        undirected: bool = False,
        drop_duplicates: bool = False,
        drop_self_loops: bool = False,
        path: str | os.PathLike[str] | None = None,
        memory_limit: int | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
    ) -> Self:
        """Build a graph from a table with an edge in each row. It needs the `arrow` extra.

        Ids may be of any kind, and `node_ids` has each node's. An edge's id is its row's number.

        Args:
            table: CSV or Parquet files, as a path, a folder, a pattern or a list. Or a frame, a
                dict of columns, or anything else that `open_dataset` takes.
            source: The column of the ids that edges come from, by name or by position from 0.
            target: The column of the ids that they lead to.
            weights: A column of weights. Edges are then sampled by weight.
            times: A column of numbers or dates, which say when each edge appears.
            undirected: Add the reverse of each edge, as `from_edges` does.
            drop_duplicates: Of rows with the same source, target and time, keep only the first.
            drop_self_loops: Leave out edges from a node to itself. The node stays.
            path: Build straight into this file, as `save` writes it, and return the graph mapped.
            memory_limit: With `path`, the bytes to work in. By default a quarter of the memory.
            delimiter: For text files, one character; " " stands for any run of blanks.
            header: For text files, whether the first row names the columns.

        Returns:
            A graph whose nodes are numbered in ascending order of id.

        Raises:
            FormatError: A column is not there, an id is missing, or a weight or a time is not
                allowed. The message names the file and the line.
            ValueError: The edges of one node do not fit in `memory_limit`.

        Examples:
            >>> import pathlib, ndload
            >>> _ = pathlib.Path("mail.csv").write_text("from,to\\nbob,ann\\ncy,bob\\n")
            >>> graph = ndload.Graph.from_table("mail.csv", "from", "to")
            >>> graph, graph.node_ids.tolist()
            (Graph(3 nodes, 2 edges), ['ann', 'bob', 'cy'])
        """
        from ndload.graph.tables.build import TableBuilder

        builder = TableBuilder(
            undirected, drop_duplicates, drop_self_loops, path, memory_limit, delimiter, header
        )
        return cls._from_tables({PLAIN: (table, source, target, weights, times)}, {}, builder)

    @classmethod
    def from_scipy(
        cls, matrix: sparray[Any, Any] | spmatrix[Any], *, weighted: bool = False
    ) -> Self:
        """Build a graph whose row v is `matrix[v]`, with an edge for each stored entry.

        Args:
            matrix: A square SciPy sparse array or matrix. Its arrays are copied, unless they are
                mapped from a file.
            weighted: Take its values as the edges' weights.

        Returns:
            A graph whose edge ids are positions in `matrix.tocsr()`.

        Raises:
            TypeError: `matrix` is not sparse.
            ValueError: It is not square or is damaged, or a weight is negative or not finite.

        Examples:
            >>> from scipy.sparse import csr_array
            >>> from ndload import Graph
            >>> Graph.from_scipy(csr_array([[0, 0.5], [2, 0]]), weighted=True).weights.tolist()
            [0.5, 2.0]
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

    @lazy
    def _edges(self) -> Edges:
        return self._relations[PLAIN]

    @lazy
    def node_ids(self) -> NDArray[Any] | None:
        """Each node's id in the graph's table, as int64 or `str` objects; None if it had none."""
        return self._node_ids.get(UNTYPED)

    @property
    def num_nodes(self) -> int:
        """The number of nodes. Their ids run from 0."""
        return self._sizes[UNTYPED]

    @property
    def num_edges(self) -> int:
        """The number of directed edges."""
        return len(self._edges.indices)

    @property
    def indptr(self) -> StoredIds:
        """Where each node's row starts in `indices`, and where the last ends."""
        return self._edges.indptr

    @property
    def indices(self) -> StoredIds:
        """The neighbours of all nodes, row after row."""
        return self._edges.indices

    @property
    def edge_ids(self) -> StoredIds | None:
        """The id of each entry of `indices`, or None where that is its position."""
        return self._edges.edge_ids

    @property
    def weights(self) -> NDArray[np.floating[Any]] | None:
        """The weight of each entry of `indices`, if the graph has weights."""
        return read_only(self._edges.weights)

    @property
    def edge_times(self) -> NDArray[Any] | None:
        """The time of each entry of `indices`, if the edges have times."""
        return read_only(self._edges.edge_times)

    @property
    def node_times(self) -> NDArray[Any] | None:
        """The time of each node, if the nodes have times."""
        return read_only(self._node_times.get(UNTYPED))

    def random_walks(
        self, nodes: ArrayLike, length: int, *, p: float = 1.0, q: float = 1.0, rng: Rng = None
    ) -> Ids:
        """Walk `length` steps from each of `nodes`.

        A step goes from v to an entry of row v, by weight if the graph has weights: that is from
        `dst` to `src` in a graph from `from_edges`.

        Args:
            nodes: Where the walks start, as ids or a boolean mask.
            length: The number of steps.
            p: node2vec's return parameter, which divides the weight of a step straight back.
            q: node2vec's in-out parameter, which divides the weight of a step to a node that the
                walk's previous node does not list.
            rng: None for fresh entropy, an integer seed or a `numpy.random.Generator`.

        Returns:
            A row for each walk: its start, then its steps. After a dead end it is filled with -1.

        Raises:
            IndexError: A start is not a node.
            ValueError: The graph has times or is damaged, or `p` or `q` is outside 1e-100 to 1e100.

        Examples:
            >>> from ndload import Graph
            >>> chain = Graph.from_edges(src=[1, 2], dst=[0, 1])
            >>> chain.random_walks([0, 1], length=3).tolist()
            [[0, 1, 2, -1], [1, 2, -1, -1]]
        """
        if self._clock is not None:
            raise ValueError(
                "the graph has times, and a walk could cross edges from the future. To ignore the "
                "times, walk on Graph(graph.indptr, graph.indices, weights=graph.weights)."
            )
        starts = as_nodes(nodes, self.num_nodes)
        length = whole_number("length", length, most=MAX_WALK_LENGTH)
        factors = _as_factor("p", p), _as_factor("q", q)
        walks: Ids = self._pool.empty((len(starts), length + 1), np.int64)
        walk(self._edges.finder, starts, *factors, as_seed(rng), walks)
        return walks

    def _seeds(self, nodes: Any) -> dict[str, Ids]:
        return {UNTYPED: as_nodes(nodes, self._sizes[UNTYPED], check=False)}

    def _subgraph(self, found: Found) -> Subgraph:
        (nodes,), batches, (nodes_per_hop,), (edge_index,), (positions,), (edges_per_hop,) = found
        batch = batches[0] if batches else None
        edge_ids = self._edges.lazy_ids(positions)
        return Subgraph(nodes, edge_index, edge_ids, nodes_per_hop, edges_per_hop, batch)

    def __repr__(self) -> str:
        extras = ("weights", "edge_times", "node_times")
        has = "".join(f", {name}" for name in extras if getattr(self, name) is not None)
        return f"Graph({self.num_nodes} nodes, {self.num_edges} edges{has})"


def _parts(size: int, arrays: Arrays, node_times: ArrayLike | None) -> Parts:
    times = {} if node_times is None else {UNTYPED: node_times}
    return Parts({UNTYPED: size}, {PLAIN: arrays}, times, {})


def _as_factor(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    # Within these limits, a row's weights times either factor have a sum that a double can hold.
    if not 1e-100 <= float(value) <= 1e100:
        raise ValueError(f"{name} must be above 0 and finite, from 1e-100 to 1e100, not {value}")
    return float(value)
