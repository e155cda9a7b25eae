"""MXNet's graph operators, with its arguments and its output layout.

A graph is a `Graph`, or a SciPy csr array whose row v lists v's neighbours and whose values are
edge ids. 0 is a valid edge id, so read results by `indptr`, `indices` and `data`, never densely.
With several inputs, the outputs are grouped by kind.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.arguments import whole_number
from ndload._base.arrays import is_sparse
from ndload._base.casts import cast
from ndload._core.arrays.csr import Csr
from ndload._core.base.pool import Pool
from ndload._core.graph.finder import EdgeFinder
from ndload._core.graph.induced import EdgeInducer
from ndload._core.graph.mxnet_sampler import places_among, search
from ndload.files.sparse import Sparse, csr_structure, index_flaw, layout_flaw, make_csr
from ndload.graph.checks import (
    INT64,
    Ids,
    Rng,
    StoredIds,
    as_ids,
    as_nodes,
    as_seed,
    as_vector,
    check_range,
)
from ndload.graph.edges import as_weights
from ndload.graph.graph import Graph

if TYPE_CHECKING:
    from scipy.sparse import csr_array, csr_matrix

    GraphLike = Graph | csr_array[Any] | csr_matrix[Any]


__all__ = [
    "TruncationWarning",
    "dgl_adjacency",
    "dgl_csr_neighbor_non_uniform_sample",
    "dgl_csr_neighbor_uniform_sample",
    "dgl_graph_compact",
    "dgl_subgraph",
    "edge_id",
]


class TruncationWarning(RuntimeWarning):
    """A sample reached more vertices than `max_num_vertices`, and some were left out."""


def dgl_csr_neighbor_uniform_sample(
    csr_matrix: GraphLike,
    *seed_arrays: ArrayLike,
    num_hops: int = 1,
    num_neighbor: int = 2,
    max_num_vertices: int = 100,
    rng: Rng = None,
    num_args: int | None = None,
) -> list[Any]:
    """Sample breadth-first from each seed array, drawing among a vertex's edges evenly.

    Args:
        csr_matrix: The graph, of N vertices.
        *seed_arrays: The vertices to start from. Each array gives a sample of its own.
        num_hops: How many edges away from the seeds to go.
        num_neighbor: The most edges to take for a vertex.
        max_num_vertices: M, the room in the outputs. Vertices after the first M to be reached are
            left out, along with the edges to them, and a `TruncationWarning` says so.
        rng: None for fresh entropy, an integer seed or a `numpy.random.Generator`.
        num_args: Ignored. MXNet needs it.

    Returns:
        The vertices of each sample, then the edges of each, then the layers of each. For k
        vertices found, those are:

        - vertices, (M + 1,): the k ids in ascending order, then -1; the last entry is k.
        - edges, an (M, N) csr array: row i has the chosen edges of `vertices[i]`, in stored order,
          with the graph's own vertex ids and edge ids.
        - layers, (M,): the hop at which each vertex was first reached, then -1.

    Raises:
        IndexError: A seed is not a vertex.
        TypeError: The graph is not a csr array of integers, or the seeds are not integers.
        ValueError: There are more than M seeds, or the graph is not square, is damaged or has
            times.

    Examples:
        >>> from ndload import Graph, contrib
        >>> ring = Graph([0, 1, 2, 3], [1, 2, 0])
        >>> sample = contrib.dgl_csr_neighbor_uniform_sample(ring, [2], max_num_vertices=3)
        >>> vertices, edges, layers = sample
        >>> vertices.tolist(), layers.tolist()
        ([0, 2, -1, 2], [1, 0, -1])
        >>> edges.indptr.tolist(), edges.indices.tolist(), edges.data.tolist()
        ([0, 0, 1, 1], [0], [2])
    """
    return _sample(csr_matrix, None, seed_arrays, num_hops, num_neighbor, max_num_vertices, rng)


def dgl_csr_neighbor_non_uniform_sample(
    csr_matrix: GraphLike,
    probability: ArrayLike,
    *seed_arrays: ArrayLike,
    num_hops: int = 1,
    num_neighbor: int = 2,
    max_num_vertices: int = 100,
    rng: Rng = None,
    num_args: int | None = None,
) -> list[Any]:
    """Sample breadth-first from each seed array, drawing neighbours by their weights.

    A vertex with at most `num_neighbor` edges keeps them all. Any other draws its neighbours one
    after another by weight, never one of weight 0, and lists them by id.

    Args:
        csr_matrix: The graph.
        probability: A finite weight of at least 0 for each vertex. They need not sum to 1.
        *seed_arrays: The vertices to start from. Each array gives a sample of its own.
        num_hops: How many edges away from the seeds to go.
        num_neighbor: The most edges to take for a vertex.
        max_num_vertices: The room in the outputs, as for `dgl_csr_neighbor_uniform_sample`.
        rng: None for fresh entropy, an integer seed or a `numpy.random.Generator`.
        num_args: Ignored. MXNet needs it.

    Returns:
        Vertices, edges, probability and layers. The third is float32 `probability[vertices[:k]]`,
        then 0. The others are as for `dgl_csr_neighbor_uniform_sample`.

    Raises:
        IndexError: A seed is not a vertex.
        TypeError: The graph is not a csr array of integers, or the seeds are not integers.
        ValueError: A weight that is used is negative or not finite, or as for the uniform sampler.

    Examples:
        >>> from ndload import Graph, contrib
        >>> star = Graph([0, 3, 3, 3, 3], [1, 2, 3])
        >>> vertices, edges, probability, layers = contrib.dgl_csr_neighbor_non_uniform_sample(
        ...     star, [1, 0.5, 0, 2], [0], max_num_vertices=4
        ... )
        >>> vertices.tolist(), probability.tolist()
        ([0, 1, 3, -1, 3], [1.0, 0.5, 2.0, 0.0])
    """
    if probability is None:
        raise TypeError("probability is None; use dgl_csr_neighbor_uniform_sample for even odds")
    sizes = num_hops, num_neighbor, max_num_vertices
    return _sample(csr_matrix, probability, seed_arrays, *sizes, rng)


def dgl_subgraph(
    graph: GraphLike, *vertex_arrays: ArrayLike, return_mapping: bool, num_args: int | None = None
) -> Any:
    """Return the subgraph that each array of vertices induces: every edge between two of them.

    Args:
        graph: The graph.
        *vertex_arrays: Vertex ids, in strictly ascending order.
        return_mapping: Whether to add a second group of outputs, with the graph's own edge ids.
        num_args: Ignored. MXNet needs it.

    Returns:
        A square csr array for each vertex array, with the vertices numbered by position and the
        edges from 0. A single output is not put in a list.

    Raises:
        IndexError: An id is not a vertex.
        TypeError: The graph is not a csr array of integers, or the ids are not integers.
        ValueError: The ids do not ascend, or the graph is not square or is damaged.

    Examples:
        >>> from ndload import Graph, contrib
        >>> ring = Graph([0, 1, 2, 3], [1, 2, 0])
        >>> new_ids, parent_ids = contrib.dgl_subgraph(ring, [1, 2], return_mapping=True)
        >>> new_ids.indices.tolist(), new_ids.data.tolist(), parent_ids.data.tolist()
        ([1], [0], [1])
    """
    matrix = _as_matrix(graph, with_ids=True, square=True)
    parts = []
    for array in _at_least_one(vertex_arrays, "vertex array"):
        vertices = as_ids(array, "vertices").astype(np.int64)
        if (falls := vertices[1:] <= vertices[:-1]).any():
            i = int(falls.argmax()) + 1
            raise ValueError(
                f"vertices[{i}] is {vertices[i]} after {vertices[i - 1]}, but they must ascend "
                "without repeats. Use numpy.unique, or Graph.subgraph for any order."
            )
        inducer = EdgeInducer(matrix.pinned(), Pool(), len(vertices))
        (columns, rows), positions = inducer.run(vertices)
        indptr = _indptr(np.bincount(rows, minlength=len(vertices)))
        parts.append((indptr, columns, matrix.ids_at(positions)))
    return _renumbered(parts, return_mapping)


def dgl_graph_compact(
    *graph_data: Any,
    graph_sizes: int | Sequence[int],
    return_mapping: bool,
    num_args: int | None = None,
) -> Any:
    """Turn a sampler's edges into square csr arrays, with the vertices numbered by position.

    Args:
        *graph_data: The edges of each sample, and then the vertices of each.
        graph_sizes: How many vertices each sample has, which is the last entry of its vertices.
        return_mapping: Whether to add a second group of outputs, with the graph's own edge ids.
        num_args: Ignored. MXNet needs it.

    Returns:
        A (k, k) csr array for each sample of k vertices, with the edges numbered from 0. A single
        output is not put in a list.

    Raises:
        TypeError: The edges are not a csr array of integers.
        ValueError: The edges, the vertices and the sizes do not belong together.

    Examples:
        >>> from ndload import Graph, contrib
        >>> ring = Graph([0, 1, 2, 3], [1, 2, 0])
        >>> vertices, edges, _ = contrib.dgl_csr_neighbor_uniform_sample(ring, [1])
        >>> small = contrib.dgl_graph_compact(edges, vertices, graph_sizes=2, return_mapping=False)
        >>> edges.indices.tolist(), small.indices.tolist(), small.shape
        ([2], [1], (2, 2))
    """
    sizes = as_ids(np.atleast_1d(graph_sizes), "graph_sizes").tolist()
    count = len(sizes)
    if len(_at_least_one(graph_data, "graph")) != 2 * count:
        raise ValueError(
            f"{count} graph_sizes need {count} csr arrays and then {count} vertex "
            f"arrays, but there are {len(graph_data)} arguments"
        )
    parts = []
    for edges, listed, size in zip(graph_data[:count], graph_data[count:], sizes, strict=True):
        matrix = _as_matrix(edges, with_ids=True)
        vertices = as_ids(listed, "the vertex array of a sample", matrix.shape[0] + 1)
        if size != vertices[-1]:
            raise ValueError(f"graph_sizes has {size}, but the vertex array counts {vertices[-1]}")
        if not 0 <= size < len(vertices) or matrix.indptr[size] != len(matrix.indices):
            raise ValueError(f"the rows of the sample do not fit a count of {size} vertices")
        _check_structure(matrix)
        columns = places_among(vertices[:size], matrix.indices, matrix.shape[1])
        ids = matrix.ids_at(np.arange(len(columns), dtype=np.int64))
        parts.append((matrix.indptr[: size + 1].astype(np.int64), columns, ids))
    return _renumbered(parts, return_mapping)


def edge_id(data: GraphLike, u: ArrayLike, v: ArrayLike) -> NDArray[Any]:
    """Look up the value that is stored at each `(u[i], v[i])`.

    Args:
        data: The graph. Its values may be of any dtype.
        u: The row of each entry. Floats are truncated, as in MXNet.
        v: The column of each.

    Returns:
        The values, with -1 where there is no entry. Of parallel edges the first counts. The dtype
        is that of the values, widened to a signed one if that cannot hold -1.

    Raises:
        IndexError: `u` names a row that the graph lacks.
        ValueError: `u` and `v` differ in length or are not finite, or the graph is damaged.

    Examples:
        >>> from ndload import Graph, contrib
        >>> ring = Graph([0, 1, 2, 3], [1, 2, 0])
        >>> contrib.edge_id(ring, [2, 2], [0, 1]).tolist()
        [2, -1]
    """
    matrix = _as_matrix(data)
    rows, columns = _truncated(u, "u"), _truncated(v, "v")
    if len(rows) != len(columns):
        raise ValueError(f"u has {len(rows)} entries, but v has {len(columns)}")
    check_range(rows, "u", matrix.shape[0])
    positions = EdgeFinder(matrix.pinned()).positions(columns, rows)
    if matrix.values is None:
        return positions
    present = np.flatnonzero(positions >= 0)
    values = matrix.values[positions[present]]
    if values.dtype == np.uint64:  # NumPy would widen it to a float.
        values = as_ids(values, "data")
    result = np.full(len(rows), -1, np.promote_types(values.dtype, np.int8))
    result[present] = values
    return result


def dgl_adjacency(data: GraphLike) -> csr_array[np.float32]:
    """Return a graph's adjacency matrix.

    Args:
        data: The graph. Its values may be of any dtype.

    Returns:
        A new csr array with the same entries, in which each value is float32 1.

    Raises:
        ValueError: The graph is damaged.

    Examples:
        >>> from ndload import Graph, contrib
        >>> contrib.dgl_adjacency(Graph([0, 1, 1], [1])).toarray().tolist()
        [[0.0, 1.0], [0.0, 0.0]]
    """
    matrix = _as_matrix(data)
    _check_structure(matrix)
    parts = matrix.indptr.copy(), matrix.indices.copy(), np.ones(len(matrix.indices), np.float32)
    adjacency: csr_array[np.float32] = make_csr(*parts, matrix.shape)
    return adjacency


class _Matrix(NamedTuple):
    """CSR arrays, whose contents are unchecked. Without `values`, an edge's id is its position."""

    indptr: StoredIds
    indices: StoredIds
    values: NDArray[Any] | None
    shape: tuple[int, int]

    def pinned(self) -> Csr:
        """Return the arrays as the kernels take them."""
        return Csr(self.indptr, self.indices, self.shape[1])

    def ids_at(self, positions: Ids) -> Ids:
        """Return the ids of the edges at CSR positions."""
        if self.values is None:
            return positions
        return as_ids(self.values[positions], "edge ids").astype(INT64, copy=False)


def _as_matrix(source: GraphLike, *, with_ids: bool = False, square: bool = False) -> _Matrix:
    """Return the arrays of a `Graph` or a csr array. `with_ids` requires integer values."""
    if isinstance(source, Graph):
        size = source.num_nodes
        return _Matrix(source.indptr, source.indices, source.edge_ids, (size, size))
    if not is_sparse(source) or source.format != "csr" or source.ndim != 2:
        raise TypeError(
            f"expected a Graph or a two-dimensional SciPy csr array, not a {type(source).__name__}"
        )
    if with_ids and source.data.dtype.kind not in "iu":
        raise TypeError(
            f"the csr array's values are edge ids, so they must be integers, not {source.dtype}. "
            "Graph.from_scipy(matrix) numbers the edges by position."
        )
    if square and source.shape[0] != source.shape[1]:
        raise ValueError(f"the csr array must be square, but has shape {source.shape}")
    indptr, indices = csr_structure(source)
    indptr = as_ids(indptr, "indptr", source.shape[0] + 1)
    indices, values = as_ids(indices, "indices", len(source.data)), source.data
    if 0 <= indptr[-1] < len(indices):  # SciPy allows spare room after the entries.
        indices, values = indices[: indptr[-1]], values[: indptr[-1]]
    return _Matrix(indptr, indices, values, source.shape)


def _sample(
    graph: GraphLike,
    probability: ArrayLike | None,
    seed_arrays: Sequence[ArrayLike],
    num_hops: int,
    num_neighbor: int,
    max_num_vertices: int,
    rng: Rng,
) -> list[Any]:
    if isinstance(graph, Graph) and (graph.edge_times is not None or graph.node_times is not None):
        raise ValueError("the graph has times, which MXNet's samplers ignore; use sample_neighbors")
    matrix = _as_matrix(graph, with_ids=True, square=True)
    size = matrix.shape[0]
    limit = whole_number("max_num_vertices", max_num_vertices, 0, (1 << 31) - 1)
    hops, fanout = whole_number("num_hops", num_hops), whole_number("num_neighbor", num_neighbor)
    weights = None if probability is None else as_weights(probability, size, "probability")
    if len(_at_least_one(seed_arrays, "seed array")) > 1:  # One integer would draw alike for all.
        rng = np.random.default_rng(as_seed(rng))
    samples = []
    for array in seed_arrays:
        seeds = as_nodes(array, size, "seeds", check=False)
        found = search(matrix.pinned(), seeds, weights, hops, fanout, limit, as_seed(rng))
        samples.append(_laid_out(found, matrix, weights, fanout, limit))
    return [output for kind in zip(*samples, strict=True) for output in kind]


def _laid_out(
    found: Sequence[Ids], matrix: _Matrix, weights: NDArray[Any] | None, fanout: int, limit: int
) -> tuple[Any, ...]:
    """Return what `search` found as MXNet's outputs, which go by vertex id and have fixed sizes."""
    nodes, hops, ends, places, positions = found
    by_id = np.argsort(nodes[:limit])
    listed = nodes[by_id]
    if len(nodes) > limit:
        warnings.warn(
            f"the sample has more than max_num_vertices={limit} vertices; "
            "those reached last were left out, along with the edges to them",
            TruncationWarning,
            stacklevel=4,
        )
        inside = np.flatnonzero(places < limit)
        ends, positions = np.searchsorted(inside, ends), positions[inside]
    counts = (ends[1:] - ends[:-1])[by_id]
    positions = np.sort(positions)  # That is by vertex, and within its row as stored.
    if weights is not None:  # MXNet lists a row that was drawn by weight in order of neighbour.
        drew = matrix.indptr[listed + 1] - matrix.indptr[listed] > fanout
        keys = np.repeat(np.arange(len(listed)) * matrix.shape[1], counts)
        keys += np.where(np.repeat(drew, counts), matrix.indices[positions], 0)
        positions = positions[np.argsort(keys, kind="stable")]
    indptr, columns = _padded(_indptr(counts), limit + 1, len(positions)), matrix.indices[positions]
    edges = make_csr(indptr, columns, matrix.ids_at(positions), (limit, matrix.shape[1]))
    vertices, layers = _padded(listed, limit + 1, -1), _padded(hops[by_id], limit, -1)
    vertices[-1] = len(listed)
    if weights is None:
        return vertices, edges, layers
    return vertices, edges, _padded(weights[listed].astype(np.float32), limit, 0), layers


def _padded(values: NDArray[Any], length: int, filler: int) -> NDArray[Any]:
    result = np.full(length, filler, values.dtype)
    result[: len(values)] = values
    return result


def _indptr(counts: Ids) -> Ids:
    """Return the `indptr` of rows with these numbers of entries."""
    return np.concatenate([[0], counts.cumsum()])


def _renumbered(parts: list[tuple[Ids, Ids, Ids]], return_mapping: bool) -> Any:
    """Return a square csr array with new edge ids for each `indptr`, `indices` and parent ids."""
    new, mappings = [], []
    for indptr, indices, parent_ids in parts:
        shape = len(indptr) - 1, len(indptr) - 1
        new.append(make_csr(indptr, indices, np.arange(len(indices), dtype=np.int64), shape))
        if return_mapping:  # SciPy sorts rows in place, so the two must share nothing.
            mappings.append(make_csr(indptr.copy(), indices.copy(), parent_ids, shape))
    outputs = new + mappings
    return outputs if len(outputs) > 1 else outputs[0]


def _check_structure(matrix: _Matrix) -> None:
    """Check all of a matrix whose arrays go to SciPy, which would trust them."""
    sparse = Sparse("csr", matrix.shape, (matrix.indices, matrix.indptr, matrix.indices))
    if flaw := layout_flaw(sparse) or index_flaw(sparse):
        raise ValueError(f"the graph is damaged: {flaw.text}")


def _truncated(values: ArrayLike, name: str) -> Ids:
    """Return ids as int64. MXNet's arrays are float32 by default, and it truncates them."""
    array = as_vector(values, name)
    if array.dtype.kind == "f":
        return cast(np.trunc(array), np.int64, name)
    return as_ids(array, name).astype(np.int64)


def _at_least_one(arrays: Sequence[Any], name: str) -> Sequence[Any]:
    if not arrays:
        raise TypeError(f"at least one {name} is needed")
    return arrays
