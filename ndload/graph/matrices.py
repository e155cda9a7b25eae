"""One view of a `Graph` and of a SciPy csr array of edge ids, for the operators that take both."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ndload._base.arrays import is_sparse
from ndload._core.arrays.csr import Csr
from ndload.files.sparse import csr_structure
from ndload.graph.checks import INT64, as_ids
from ndload.graph.graph import Graph

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from scipy.sparse import csr_array, csr_matrix

    from ndload.graph.checks import Ids, StoredIds

    GraphLike = Graph | csr_array[Any] | csr_matrix[Any]


class Matrix(NamedTuple):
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


def as_matrix(source: GraphLike, *, with_ids: bool = False, square: bool = False) -> Matrix:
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
    if square and source.shape[0] != source.shape[1]:
        raise ValueError(f"the csr array must be square, but has shape {source.shape}")
    indptr, indices = csr_structure(source)
    indptr = as_ids(indptr, "indptr", source.shape[0] + 1)
    indices, values = as_ids(indices, "indices", len(source.data)), source.data
    if 0 <= indptr[-1] < len(indices):  # SciPy allows spare room after the entries.
        indices, values = indices[: indptr[-1]], values[: indptr[-1]]
    return Matrix(indptr, indices, values, source.shape)
