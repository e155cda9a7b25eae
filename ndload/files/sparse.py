"""Sparse arrays as files store them: checks, and conversion to and from SciPy."""

import copy
import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ndload._base.arrays import RowSparse, as_array, is_sparse

# The parts of each kind, in the order in which MXNet writes them.
PARTS = {"csr": ("data", "indptr", "indices"), "row_sparse": ("data", "indices")}
# Indices are compared this many at a time, to bound the temporary arrays.
_STEP = 1 << 18


class Sparse(NamedTuple):
    """A sparse array as its dense `PARTS`, which are arrays or the blocks that hold them."""

    stype: str
    shape: tuple[int, ...]
    parts: Sequence[Any]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        dtype: np.dtype[Any] = self.parts[0].dtype
        return dtype

    @property
    def nbytes(self) -> int:
        """The size of the values and the indices."""
        return sum(part.nbytes for part in self.parts)


class Flaw(NamedTuple):
    """What is wrong with a sparse array, and at which element of which part."""

    text: str
    part: int = 0
    element: int = 0


def make_csr(
    indptr: NDArray[Any],
    indices: NDArray[Any],
    values: NDArray[Any],
    shape: tuple[int, ...],
    kind: type | None = None,
) -> Any:
    """Return a csr array, or a csr `kind`, that holds these very arrays. Nothing is checked.

    Given the parts, SciPy's constructor would copy those that view a larger buffer, and it takes
    longer than gathering a small batch. So they are put into a copy of an empty array.
    """
    if indptr.dtype != indices.dtype:
        indptr, indices = indptr.astype(np.int64, copy=False), indices.astype(np.int64, copy=False)
    matrix = copy.copy(_without_parts(shape, kind))
    matrix.indptr, matrix.indices, matrix.data = indptr, indices, values
    return matrix


@functools.lru_cache
def _without_parts(shape: tuple[int, int], kind: type | None) -> Any:
    from scipy.sparse import csr_array

    matrix = (kind or csr_array)(shape)
    del matrix.indptr  # It has an entry for each row, which the cache should not keep.
    return matrix


def layout_flaw(sparse: Sparse) -> Flaw | None:
    """Check that the parts' shapes and dtypes fit together, without looking at their values."""
    stype, shape, parts = sparse
    if not shape or min(shape) < 0 or (stype == "csr" and len(shape) != 2):
        return Flaw(f"a {stype} array cannot have the shape {shape}")
    count = parts[0].shape[0] if parts[0].shape else 0
    shapes: list[tuple[int, ...]]
    if stype == "csr":
        shapes = [(count,), (shape[0] + 1,), (count,)]
    else:
        shapes = [(count, *shape[1:]), (count,)]
    for i, (name, part, expected) in enumerate(zip(PARTS[stype], parts, shapes, strict=True)):
        if part.shape != expected:
            return Flaw(f"expected {name} of shape {expected}, found {part.shape}", i)
        if name != "data" and part.dtype.kind not in "iu":
            return Flaw(f"expected {name} to be integers, found {part.dtype}", i)
    return None


def index_flaw(sparse: Sparse) -> Flaw | None:
    """Check the indices of an array whose layout is right."""
    stype, shape, parts = sparse
    indices = parts[-1]
    if stype == "csr":
        indptr = parts[1]
        for i, expected in (0, 0), (shape[0], len(indices)):
            if indptr[i] != expected:
                return Flaw(f"expected indptr[{i}] to be {expected}, found {indptr[i]}", 1, i)
    # Both kinds have one part in order. A csr row may list its columns as it likes.
    ordered = parts[1]
    falls = np.less if stype == "csr" else np.less_equal
    for start in range(0, len(ordered), _STEP):
        piece = ordered[start : start + _STEP + 1]
        if (bad := falls(piece[1:], piece[:-1])).any():
            i, name = start + 1 + int(bad.argmax()), PARTS[stype][1]
            found = f"{name}[{i}] = {ordered[i]} after {ordered[i - 1]}"
            return Flaw(f"expected {name} in ascending order, found {found}", 1, i)
    limit = shape[1] if stype == "csr" else shape[0]
    for start in range(0, len(indices), _STEP):
        piece = indices[start : start + _STEP]
        if int(piece.min()) < 0 or int(piece.max()) >= limit:
            i = start + int(piece.argmin() if piece.min() < 0 else piece.argmax())
            text = f"expected indices in [0, {limit}), found indices[{i}] = {indices[i]}"
            return Flaw(text, len(parts) - 1, i)
    return None


def assemble(sparse: Sparse) -> Any:
    """Return a `csr_array` or a `RowSparse` that shares the parts where it can."""
    if sparse.stype == "row_sparse":
        return RowSparse(sparse.parts[0], sparse.parts[1], sparse.shape)
    data, indptr, indices = sparse.parts
    if data.dtype.name in ("float16", "bfloat16"):  # SciPy has neither.
        data = data.astype(np.float32)
    if not (indptr.dtype == indices.dtype == np.int32 and max(sparse.shape) < 2**31):
        indptr, indices = indptr.astype(np.int64, copy=False), indices.astype(np.int64, copy=False)
    return make_csr(indptr, indices, data, sparse.shape)


def csr_structure(matrix: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return `indptr` and `indices` for a kernel that checks those it uses.

    Asking a mapped matrix for either attribute would read and check all of both.
    """
    held = vars(matrix)
    if "unchecked" in held:
        held = held["unchecked"][1] | held
    return held["indptr"], held["indices"]


def disassemble(value: object) -> Sparse | None:
    """Return the checked parts of a sparse array, in the order that MXNet needs, or else None."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.layout != torch.strided:
        tensor = value.detach().to_sparse_csr()
        parts = tensor.values(), tensor.crow_indices(), tensor.col_indices()
        return _checked(Sparse("csr", tuple(tensor.shape), tuple(map(as_array, parts))))
    if isinstance(value, RowSparse):
        data, indices = value.data, value.indices
        if (indices[1:] < indices[:-1]).any():
            order = np.argsort(indices)
            data, indices = data[order], indices[order]
        return _checked(Sparse("row_sparse", value.shape, (data, indices)))
    if not is_sparse(value):
        return None
    matrix = value.tocsr()
    # SciPy trusts the indices, so they are checked before it sees them.
    sparse = _checked(_csr_parts(matrix))
    if matrix.has_canonical_format:
        return sparse
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return _csr_parts(matrix)


def _csr_parts(matrix: Any) -> Sparse:
    count = matrix.indptr[-1]  # SciPy allows spare room after the entries.
    return Sparse("csr", matrix.shape, (matrix.data[:count], matrix.indptr, matrix.indices[:count]))


def _checked(sparse: Sparse) -> Sparse:
    if flaw := layout_flaw(sparse) or index_flaw(sparse):
        raise ValueError(flaw.text)
    return sparse
