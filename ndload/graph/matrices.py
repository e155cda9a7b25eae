"""One view of a `Graph` and of a SciPy csr array of edge ids, for the operators that take both."""

from __future__ import annotations

import operator
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload._base.arrays import is_sparse
from ndload._core.arrays.csr import Csr
from ndload._core.base.pool import Pool
from ndload._core.graph.induced import EdgeInducer
from ndload._core.graph.mxnet_sampler import MxnetSampler
from ndload.files.sparse import csr_structure
from ndload.graph.checks import INT64, as_ids
from ndload.graph.graph import Graph
from ndload.graph.workspaces import Workspaces

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Matrix(NamedTuple):
    """CSR arrays, whose contents are unchecked. Without `values`, an edge's id is its position."""

    indptr: NDArray[Any]
    indices: NDArray[Any]
    values: NDArray[Any] | None
    shape: tuple[int, int]

    def pinned(self) -> Csr:
        return Csr(self.indptr, self.indices, self.shape[1])

    def ids_at(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the ids of the edges at CSR positions."""
        ids = positions if self.values is None else self.values[positions]
        return ids if ids.dtype == INT64 else as_ids(ids, "edge ids").astype(INT64)


class Operand:
    """A square matrix of edge ids, with the kernels that keep scratch for it between calls."""

    def __init__(self, source: Any) -> None:
        self.matrix = matrix = as_matrix(source, with_ids=True)
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"the csr array must be square, but has shape {matrix.shape}")
        csr, pool = matrix.pinned(), Pool()
        self.samplers = Workspaces(MxnetSampler, csr, pool)
        self.inducers = Workspaces(EdgeInducer, csr, pool)
        self.timed = isinstance(source, Graph) and source._clock is not None
        self.parts = () if isinstance(source, Graph) else _parts(source)


# Scratch takes time in proportion to the graph to set up, so it is kept while the source lives.
# Sparse arrays have no hash, so the keys are ids.
_operands: dict[int, Operand] = {}


def as_operand(source: Any) -> Operand:
    """Return the `Operand` of a `Graph`, or of a csr array as it is now."""
    known = _operands.get(id(source))
    if known and (not known.parts or all(map(operator.is_, known.parts, _parts(source)))):
        return known
    operand = Operand(source)
    # A copy would miss later changes to the source's arrays.
    if all(as_ids(ids, "indices") is ids for ids in operand.parts[:2]):
        if not known:
            weakref.finalize(source, _operands.pop, id(source), None)
        _operands[id(source)] = operand
    return operand


def _parts(matrix: Any) -> tuple[Any, ...]:
    return *csr_structure(matrix), matrix.data, matrix.shape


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
