"""MXNet's graph operators, with its arguments and its output layout.

A graph is a `Graph`, or a SciPy csr array whose row v lists v's neighbours and whose values are
edge ids. 0 is a valid edge id, so read results by `indptr`, `indices` and `data`, never densely.
With several inputs, the outputs are grouped by kind. `num_args` is accepted and ignored.
"""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.arguments import whole_number
from ndload._base.casts import cast
from ndload._core.graph.finder import EdgeFinder
from ndload._core.graph.mxnet_sampler import compact
from ndload.files.sparse import Sparse, index_flaw, layout_flaw, make_csr
from ndload.graph.checks import as_ids, as_nodes, as_seed, as_vector, check_range
from ndload.graph.edges import as_weights
from ndload.graph.matrices import as_matrix, as_operand

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, NDArray

    from ndload.graph.checks import Rng

    Ids = NDArray[np.int64]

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
    csr_matrix: Any,
    *seed_arrays: ArrayLike,
    num_hops: int = 1,
    num_neighbor: int = 2,
    max_num_vertices: int = 100,
    rng: Rng = None,
    num_args: int | None = None,
) -> list[Any]:
    """Sample breadth-first from each seed array, taking up to `num_neighbor` edges of a vertex.

    With M = `max_num_vertices` and k vertices found, each seed array gives:

    - vertices, (M + 1,): the k ids in ascending order, then -1; the last entry is k.
    - edges, an (M, N) csr array: row i has the chosen edges of `vertices[i]`, in stored order,
      with the graph's own vertex ids and edge ids.
    - layers, (M,): the hop at which each vertex was first reached, then -1.

    Vertices after the first M to be reached are left out, along with the edges to them, and a
    `TruncationWarning` says so. `rng` is None, an integer or a `numpy.random.Generator`.
    """
    return _sample(csr_matrix, None, seed_arrays, num_hops, num_neighbor, max_num_vertices, rng)


def dgl_csr_neighbor_non_uniform_sample(
    csr_matrix: Any,
    probability: ArrayLike,
    *seed_arrays: ArrayLike,
    num_hops: int = 1,
    num_neighbor: int = 2,
    max_num_vertices: int = 100,
    rng: Rng = None,
    num_args: int | None = None,
) -> list[Any]:
    """Like the uniform sampler, with a weight for each vertex in `probability`.

    A vertex with at most `num_neighbor` edges keeps them all. Any other draws its neighbours one
    after another by weight, never one of weight 0, and lists them by id. The outputs are vertices,
    edges, probability and layers; the third is float32 `probability[vertices[:k]]`, then 0.
    """
    if probability is None:
        raise TypeError("probability is None; use dgl_csr_neighbor_uniform_sample for even odds")
    sizes = num_hops, num_neighbor, max_num_vertices
    return _sample(csr_matrix, probability, seed_arrays, *sizes, rng)


def dgl_subgraph(
    graph: Any, *vertex_arrays: ArrayLike, return_mapping: bool, num_args: int | None = None
) -> Any:
    """Return the subgraph that each strictly ascending vertex array induces, as a csr array.

    Vertices are numbered by position, and edges from 0. With `return_mapping`, a second group of
    arrays holds the graph's own edge ids. A single output is not put in a list.
    """
    operand = as_operand(graph)
    parts = []
    for array in _at_least_one(vertex_arrays, "vertex array"):
        vertices = as_ids(array, "vertices")
        if (falls := vertices[1:] <= vertices[:-1]).any():
            i = int(falls.argmax()) + 1
            raise ValueError(
                f"vertices[{i}] is {vertices[i]} after {vertices[i - 1]}, but they must ascend "
                "without repeats. Use numpy.unique, or Graph.subgraph for any order."
            )
        (sources, targets), positions = operand.inducers.run(vertices.astype(np.int64))
        indptr = np.bincount(targets + 1, minlength=len(vertices) + 1).cumsum()
        parts.append(
            (indptr, sources, operand.matrix.ids_at(positions) if return_mapping else None)
        )
    return _renumbered(parts)


def dgl_graph_compact(
    *graph_data: Any,
    graph_sizes: int | Sequence[int],
    return_mapping: bool,
    num_args: int | None = None,
) -> Any:
    """Turn a sampler's edges into (k, k) csr arrays, with vertices numbered by position.

    The arguments are the samples' edges and then their vertices, and `graph_sizes` is each k.
    Edge ids and outputs are as for `dgl_subgraph`.
    """
    sizes = as_ids(np.atleast_1d(graph_sizes), "graph_sizes").tolist()
    if len(_at_least_one(graph_data, "graph")) != 2 * len(sizes):
        raise ValueError(
            f"{len(sizes)} graph_sizes need {len(sizes)} csr arrays and then {len(sizes)} vertex "
            f"arrays, but there are {len(graph_data)} arguments"
        )
    parts = []
    for edges, listed, size in zip(graph_data, graph_data[len(sizes) :], sizes, strict=False):
        matrix = as_matrix(edges, with_ids=True)
        vertices = as_ids(listed, "the vertex array of a sample", matrix.shape[0] + 1)
        if size != vertices[-1]:
            raise ValueError(f"graph_sizes has {size}, but the vertex array counts {vertices[-1]}")
        if not 0 <= size < len(vertices) or (
            matrix.indptr[0] != 0 or matrix.indptr[size] != len(matrix.indices)
        ):
            raise ValueError(f"the rows of the sample do not fit a count of {size} vertices")
        ids = (
            matrix.ids_at(np.arange(len(matrix.indices), dtype=np.int64))
            if return_mapping
            else None
        )
        parts.append((*compact(matrix.pinned(), vertices[:size]), ids))
    return _renumbered(parts)


def edge_id(data: Any, u: ArrayLike, v: ArrayLike) -> NDArray[Any]:
    """Return the value stored at each `(u[i], v[i])`, or -1. Of parallel edges the first counts.

    The result has the dtype of the values, widened to a signed one if that cannot hold -1.
    """
    matrix = as_matrix(data)
    rows, columns = _truncated(u, "u"), _truncated(v, "v")
    if len(rows) != len(columns):
        raise ValueError(f"u has {len(rows)} entries, but v has {len(columns)}")
    check_range(rows, "u", matrix.shape[0])
    positions = EdgeFinder(matrix.pinned()).positions(columns, rows)
    if matrix.values is None:
        return positions
    present = np.flatnonzero(positions >= 0)
    values = matrix.values[positions[present]]
    if values.dtype == np.uint64:
        values = as_ids(values, "data")
    result = np.full(len(rows), -1, np.promote_types(values.dtype, np.int8))
    result[present] = values
    return result


def dgl_adjacency(data: Any) -> Any:
    """Return a csr array with the same entries, in which each value is float32 1."""
    matrix = as_matrix(data)
    sparse = Sparse("csr", matrix.shape, (matrix.indices, matrix.indptr, matrix.indices))
    if flaw := layout_flaw(sparse) or index_flaw(sparse):  # SciPy would trust them.
        raise ValueError(f"the graph is damaged: {flaw.text}")
    ones = np.ones(len(matrix.indices), np.float32)
    return make_csr(matrix.indptr.copy(), matrix.indices.copy(), ones, matrix.shape)


def _sample(
    source: Any,
    weights: ArrayLike | None,
    seed_arrays: Sequence[ArrayLike],
    num_hops: int,
    num_neighbor: int,
    max_num_vertices: int,
    rng: Rng,
) -> list[Any]:
    operand = as_operand(source)
    if operand.timed:
        raise ValueError("the graph has times, which MXNet's samplers ignore; use sample_neighbors")
    size = operand.matrix.shape[0]
    limit = whole_number("max_num_vertices", max_num_vertices, 0, (1 << 31) - 1)
    hops, fanout = whole_number("num_hops", num_hops), whole_number("num_neighbor", num_neighbor)
    if weights is not None:
        weights = as_weights(weights, size, "probability")
    if len(seed_arrays) != 1:  # Each array gets a stream of its own.
        rng = np.random.default_rng(as_seed(rng))
        _at_least_one(seed_arrays, "seed array")
    outputs: list[Any] = []
    for array in seed_arrays:
        seeds = as_nodes(array, size, "seeds", check=False)
        vertices, probability, layers, indptr, columns, positions, cut = operand.samplers.run(
            seeds, weights, hops, fanout, limit, as_seed(rng)
        )
        if cut:
            warnings.warn(
                f"the sample has more than max_num_vertices={limit} vertices; "
                "those reached last were left out, along with the edges to them",
                TruncationWarning,
                stacklevel=3,
            )
        edges = make_csr(indptr, columns, operand.matrix.ids_at(positions), (limit, size))
        outputs += (
            (vertices, edges, layers) if weights is None else (vertices, edges, probability, layers)
        )
    if len(seed_arrays) == 1:
        return outputs
    kinds = len(outputs) // len(seed_arrays)
    return [output for kind in range(kinds) for output in outputs[kind::kinds]]


def _renumbered(parts: list[tuple[Ids, Ids, Ids | None]]) -> Any:
    """Return square csr arrays with new edge ids, then those for which parent ids are given."""
    new, mappings = [], []
    for indptr, indices, parent_ids in parts:
        shape = len(indptr) - 1, len(indptr) - 1
        new.append(make_csr(indptr, indices, np.arange(len(indices), dtype=np.int64), shape))
        if parent_ids is not None:  # SciPy sorts rows in place, so the two share nothing.
            mappings.append(make_csr(indptr.copy(), indices.copy(), parent_ids, shape))
    return new + mappings if mappings or len(new) > 1 else new[0]


def _truncated(values: ArrayLike, name: str) -> Ids:
    """Return ids as int64. MXNet's arrays are float32 by default, and it truncates them."""
    array = as_vector(values, name)
    if array.dtype.kind == "f":
        return cast(np.trunc(array), np.int64, name)
    return np.require(as_ids(array, name), np.int64, "A")


def _at_least_one(arrays: Sequence[Any], name: str) -> Sequence[Any]:
    if not arrays:
        raise TypeError(f"at least one {name} is needed")
    return arrays
