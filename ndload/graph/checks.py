"""Turns the arguments of the graph calls into what the kernels take."""

import os
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.arrays import as_array
from ndload._base.casts import cast

Ids = NDArray[np.int64]
StoredIds = NDArray[np.signedinteger[Any]]  # int32 or int64, as the user has them
Rng: TypeAlias = "int | np.random.Generator | None"  # NumPy imports `random` on first use.

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
# What to do with ids of each kind of dtype that is refused.
ADVICE = {"f": "use .astype(int) on whole numbers", "b": "numpy.flatnonzero gives a mask's ids"}


def as_vector(values: ArrayLike, name: str, length: int | None = None) -> NDArray[Any]:
    """Return a one-dimensional array, of the given length if there is one."""
    array = as_array(values, name)
    if array.ndim != 1 or length not in (None, len(array)):
        wanted = "one dimension" if length is None else f"shape ({length},)"
        found = f"has shape {array.shape}"
        if array.ndim == 0:
            found = f"is one {type(values).__name__}; pass a list or an array"
        elif name == "src" and 2 in array.shape:
            found += "; pass the two ends of an edge list apart, as src and dst"
        raise ValueError(f"{name} must have {wanted}, but {found}")
    return array


def as_ids(values: ArrayLike, name: str, length: int | None = None) -> StoredIds:
    """Return a contiguous int32 or int64 vector, without a copy if `values` is one."""
    array = as_vector(values, name, length)
    if array.dtype not in (INT32, INT64):
        if array.size and array.dtype.kind not in "iu":
            raise TypeError(
                f"{name} must hold integers, not {array.dtype} such as {array[0]}; "
                + ADVICE.get(array.dtype.kind, "numpy.unique(return_inverse=True) can number them")
            )
        array = cast(array, INT64, name)
    return np.ascontiguousarray(array)


def check_range(ids: StoredIds, name: str, limit: int, error: type[Exception] = IndexError) -> None:
    """Raise unless all of `ids` are in [0, limit)."""
    if ids.size and (ids.min() < 0 or int(ids.max()) >= limit):
        place = int(ids.argmin() if ids.min() < 0 else ids.argmax())
        raise error(f"{name}[{place}] is {ids[place]}, outside [0, {limit})")


def as_nodes(
    nodes: ArrayLike | None, num_nodes: int, name: str = "nodes", *, check: bool = True
) -> Ids:
    """Return a private int64 copy of node ids, of those that a mask selects, or for None of all.

    `check=False` leaves the range check to a kernel that makes it anyway.
    """
    if nodes is None:
        return np.arange(num_nodes, dtype=INT64)
    array = as_array(nodes)
    if array.dtype.kind == "b":
        array = np.flatnonzero(as_vector(array, f"{name}, a boolean mask,", num_nodes))
    elif array.dtype.kind != "i" or array.ndim != 1:
        array = as_ids(nodes, name)
    ids = array.astype(INT64)
    if check:
        check_range(ids, name, num_nodes)
    return ids


def as_seed(rng: Rng) -> int:
    """Return the 64 bits that start a kernel's random stream."""
    if rng is None:
        return int.from_bytes(os.urandom(8))
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(1 << 63))
    if not isinstance(rng, int | np.integer):
        raise TypeError(f"rng must be None, an integer or a NumPy Generator, not {rng!r}")
    if rng < 0:
        raise ValueError(f"rng is {rng}, but a seed cannot be negative")
    # NumPy takes seeds of any length, and mixes all their bits.
    return int(rng) if int(rng) < 1 << 64 else as_seed(np.random.default_rng(rng))
