"""Mapped sparse arrays, whose indices are checked when they are first used.

Checking at once would read the file, and never checking would let a damaged one crash SciPy.
"""

from typing import Any

from scipy.sparse import csr_array

from ndload._core.errors import FormatError
from ndload.formats.arrays import RowSparse
from ndload.formats.sparse import PARTS, Sparse, index_flaw


class _Unchecked:
    """Keeps the index arrays aside until one is asked for and they have passed."""

    stype: str
    data: Any
    shape: Any

    def __getattr__(self, name: str) -> Any:
        names = PARTS[self.stype][1:]
        if name not in names or "unchecked" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} has no attribute {name!r}")
        label, parts = self.unchecked
        if flaw := index_flaw(Sparse(self.stype, self.shape, (self.data, *parts))):
            raise FormatError(f"{label}: {flaw.text}.")
        for part_name, part in zip(names, parts, strict=True):
            vars(self).setdefault(part_name, part)
        return vars(self)[name]


class MappedCsr(_Unchecked, csr_array):
    stype = "csr"


class MappedRowSparse(_Unchecked, RowSparse):
    stype = "row_sparse"


def checked_on_use(array: Any, label: str) -> Any:
    """Return a `csr_array` or `RowSparse` that checks its indices before it gives them out."""
    kind: Any = MappedRowSparse if isinstance(array, RowSparse) else MappedCsr
    guarded = kind.__new__(kind)
    vars(guarded).update(vars(array))
    guarded.unchecked = label, [vars(guarded).pop(name) for name in PARTS[kind.stype][1:]]
    return guarded
