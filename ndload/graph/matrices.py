"""One view of a `Graph` and of a SciPy csr array of edge ids, for the operators that take both."""

from __future__ import annotations

import functools
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload.formats.arrays import is_sparse
from ndload.formats.sparse import Sparse, csr_structure, index_flaw, layout_flaw
from ndload.graph.checks import as_ids
from ndload.graph.graph import Graph

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Matrix(NamedTuple):
    """CSR arrays, whose contents are unchecked. Without `values`, an edge's id is its position."""

    indptr: NDArray[Any]
    indices: NDArray[Any]
    values: NDArray[Any] | None
    shape: tuple[int, int]


# Building a Graph reads every edge, so there is one for each source while it lives. Sparse arrays
# have no hash, so the keys are ids.
_structures: dict[int, tuple[NDArray[Any], NDArray[Any], Graph]] = {}


def as_matrix(source: Any, *, with_ids: bool = False) -> Matrix:
    """Return the arrays of a `Graph` or a csr array. `with_ids` requires integer values."""
    if isinstance(source, Graph):
        size = source.num_nodes
        return Matrix(source.indptr, source.indices, source.edge_ids, (size, size))
    if not is_sparse(source) or source.format != "csr" or source.ndim != 2:
        raise TypeError(
            f"expected a Graph or a two-dimensional SciPy csr array, not a {type(source).__name__}"
        )
    if with_ids and source.data.dtype.kind not in "iu":
        raise TypeError(
            f"the csr array's values are edge ids, so they must be integers, not {source.dtype}. "
            "Graph.from_scipy(matrix) numbers the edges by position."
        )
    indptr, indices = csr_structure(source)
    indptr = as_ids(indptr, "indptr", source.shape[0] + 1)
    indices, values = as_ids(indices, "indices", len(source.data)), source.data
    if 0 <= indptr[-1] < len(indices):  # SciPy allows spare room after the entries.
        indices, values = indices[: indptr[-1]], values[: indptr[-1]]
    return Matrix(indptr, indices, values, source.shape)


def checked(matrix: Matrix) -> Matrix:
    """Raise unless the indices are safe to hand to SciPy, which trusts them."""
    sparse = Sparse("csr", matrix.shape, (matrix.indices, matrix.indptr, matrix.indices))
    if flaw := layout_flaw(sparse) or index_flaw(sparse):
        raise ValueError(f"the graph is damaged: {flaw.text}")
    return matrix


def structure(source: Any, matrix: Matrix) -> Graph:
    """Return a graph on the same memory as `source`, with no edge ids, weights or times."""
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"the csr array must be square, but has shape {matrix.shape}")
    known = _structures.get(id(source))
    if known and known[0] is matrix.indptr and known[1] is matrix.indices:
        return known[2]
    graph = Graph(matrix.indptr, matrix.indices)
    if not known:
        weakref.finalize(source, _structures.pop, id(source), None)
    _structures[id(source)] = matrix.indptr, matrix.indices, graph
    return graph


def ids_at(matrix: Matrix, positions: NDArray[Any]) -> NDArray[np.int64]:
    """Return the ids of the edges at CSR positions."""
    ids = positions if matrix.values is None else as_ids(matrix.values[positions], "edge ids")
    return ids.astype(np.int64, copy=False)


def make_csr(
    indptr: NDArray[Any], indices: NDArray[Any], values: NDArray[Any], shape: tuple[int, int]
) -> Any:
    """Return a csr array that keeps the order of entries, repeats and zeros."""
    if indptr.dtype != indices.dtype:
        indptr, indices = indptr.astype(np.int64), indices.astype(np.int64)
    kind, attributes = _blank(shape)
    matrix = kind.__new__(kind)
    vars(matrix).update(attributes, indptr=indptr, indices=indices, data=values)
    return matrix


@functools.lru_cache(16)
def _blank(shape: tuple[int, int]) -> tuple[Any, dict[str, Any]]:
    """What SciPy's constructor sets besides the arrays. It takes longer than a small sample."""
    from scipy.sparse import csr_array

    return csr_array, vars(csr_array(shape)) | {"indptr": None}
