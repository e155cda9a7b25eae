"""Mapped sparse arrays, whose indices are checked when they are first asked for.

Checking at once would read the file, and never checking would let a damaged one crash SciPy.
"""

from typing import Any

from scipy.sparse import csr_array

from ndload._base.arrays import RowSparse
from ndload._core.base.errors import FormatError
from ndload.files.sparse import PARTS, Sparse, index_flaw


class _Unchecked:
    """Keeps the index arrays in `unchecked`, and makes them attributes once they have passed."""

    stype: str
    data: Any
    shape: Any

    def __getattr__(self, name: str) -> Any:
        label, parts = vars(self).get("unchecked", ("", {}))
        if name not in parts:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if flaw := index_flaw(Sparse(self.stype, self.shape, (self.data, *parts.values()))):
            raise FormatError(f"{label}: {flaw.text}.")
        vars(self).update(parts | vars(self))
        return parts[name]


class MappedCsr(_Unchecked, csr_array):
    stype = "csr"

    @property
    def nnz(self) -> int:
        """The number of stored values. `repr` shows it, and should not read the file for that."""
        return super().nnz if "indptr" in vars(self) else len(self.data)


class MappedRowSparse(_Unchecked, RowSparse):
    stype = "row_sparse"


def checked_on_use(array: Any, label: str) -> Any:
    """Return a `csr_array` or `RowSparse` that checks its indices before it hands them out."""
    kind: Any = MappedRowSparse if isinstance(array, RowSparse) else MappedCsr
    guarded = kind.__new__(kind)
    vars(guarded).update(vars(array))
    guarded.unchecked = label, {name: vars(guarded).pop(name) for name in PARTS[kind.stype][1:]}
    return guarded
