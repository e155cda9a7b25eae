"""The one way in which values change their dtype.

A fraction may round to a narrower float. An overflow raises, and so does a whole number that would
change, because it may be a class, a token or an id.

Floats hold both kinds of number, and only the array as a whole tells which: 1001.0 is a measurement
among fractions, and a class among other whole numbers. See `holds_measurements`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

#: The name of an array, or a function that says in words where a position in it is.
Place = str | Callable[[tuple[int, ...]], str]
# Arrays are checked about this many values at a time, so that the temporaries stay in the cache.
PIECE = 1 << 16


class Limits(NamedTuple):
    """What a dtype of real numbers holds."""

    is_float: bool
    lowest_whole: int  # It holds every whole number from this
    highest_whole: int  # to this.
    largest: float


@functools.cache
def limits_of(dtype: np.dtype[Any]) -> Limits | None:
    """Return the limits of bool, an integer or a float, or None for any other dtype."""
    if dtype.kind == "b":
        return Limits(False, 0, 1, 1)
    if dtype.kind in "iu":
        return Limits(False, np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max)
    if "float" not in dtype.name:  # The kind of bfloat16 is not "f".
        return None
    # ml_dtypes takes long to import, but if the dtype is one of its own, that has been done.
    info = import_module(dtype.type.__module__).finfo(dtype.type)
    highest = 2 ** (int(info.nmant) + 1)
    return Limits(True, -highest, highest, float(info.max))


def is_safe(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Whether `target` holds every value of `source`. NumPy says so of int64 and float64 too."""
    have, want = limits_of(source), limits_of(target)
    if have is None or want is None:
        return source == target or target.kind == "O"
    return (
        (want.is_float or not have.is_float)
        and want.lowest_whole <= have.lowest_whole
        and want.highest_whole >= have.highest_whole
        and want.largest >= have.largest
    )


def cast(
    values: NDArray[Any], dtype: DTypeLike, place: Place, measured: bool | None = None
) -> NDArray[Any]:
    """Return `values` as `dtype`, without a copy if they are. The rest is as in `check_cast`."""
    dtype = np.dtype(dtype)
    if values.dtype.kind in "OSUT" and limits_of(dtype):
        values = _as_numbers(values, dtype, place)
    check_cast(values, dtype, place, measured)
    return values.astype(dtype, copy=False)


def cast_scalar(value: object, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """Return one number as a 0-d array of `dtype`."""
    given = np.asarray(value)
    if given.ndim or (given.dtype.kind in "OSU" and not isinstance(value, int)):
        raise TypeError(f"{name} must be one number, not {value!r:.80}")
    return cast(given, dtype, name)


def check_cast(
    values: NDArray[Any], dtype: np.dtype[Any], place: Place, measured: bool | None = None
) -> None:
    """Raise ValueError, naming the first value that `dtype` would change and its place.

    `measured` says whether whole floats may round too. By default `values` decide that, so pass it
    if they are only a part of their array.
    """
    if is_safe(values.dtype, dtype):
        return
    if measured is None:
        measured = holds_measurements(values)
    for start, piece in _pieces(values):
        if _within_limits(piece, dtype, measured):
            continue
        with np.errstate(all="ignore"):
            changed = _changed(piece, dtype, measured)
        if changed.any():
            at = start + int(changed.argmax())
            position = tuple(map(int, np.unravel_index(at, values.shape)))
            raise cannot_hold(dtype, values[position], place, position)


def holds_measurements(values: NDArray[Any]) -> bool:
    """Whether these floats are measurements, rather than whole numbers stored as floats.

    A fraction shows that they are. So does a value so large that its own dtype has no room for the
    next whole number, such as 1e10 in float32. NaN and infinity show nothing.
    """
    values = values.real
    limits = limits_of(values.dtype)
    if limits is None or not limits.is_float:
        return False
    for _, piece in _pieces(values):
        finite = _widened(piece[np.isfinite(piece)])
        if not _is_whole(finite, limits).all():
            return True
    return False


def check_integers(
    objects: NDArray[Any], floats: NDArray[Any], dtype: np.dtype[Any], place: Place
) -> None:
    """Raise if `dtype` would change an integer among `objects`, which `floats` are made from."""
    with np.errstate(all="ignore"):
        held = floats.real.astype(dtype).real.astype(np.float64).ravel().tolist()
    for at, (item, kept) in enumerate(zip(objects.flat, held, strict=True)):
        number = item.item() if hasattr(item, "item") else item  # a scalar of NumPy or PyTorch
        if isinstance(number, int) and number != kept:
            position = tuple(map(int, np.unravel_index(at, objects.shape)))
            raise cannot_hold(dtype, number, place, position)


def cannot_hold(
    dtype: np.dtype[Any], value: object, place: Place, position: tuple[int, ...]
) -> ValueError:
    """Return the error for a value that would change."""
    if callable(place):
        where = place(position)
    else:
        where = f"{place}{list(position)}" if position else place
    return ValueError(f"{where} is {value}, which {dtype} cannot hold")


def _pieces(values: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield runs of whole rows, each with the number of values before it."""
    if values.size:
        values = np.atleast_1d(values)
        row_size = values.size // len(values)
        step = math.ceil(PIECE / row_size)
        for row in range(0, len(values), step):
            yield row * row_size, values[row : row + step]


def _within_limits(values: NDArray[Any], dtype: np.dtype[Any], measured: bool) -> bool:
    """Whether the lowest and highest value alone show that all fit. Most arrays pass here."""
    have, want = limits_of(values.dtype), limits_of(dtype)
    if have is None or want is None or (have.is_float and not want.is_float):
        return False
    lowest, highest = values.min().item(), values.max().item()
    if have.is_float and measured:
        return bool(-want.largest <= lowest and highest <= want.largest)
    return bool(want.lowest_whole <= lowest and highest <= want.highest_whole)


def _changed(values: NDArray[Any], dtype: np.dtype[Any], measured: bool) -> NDArray[Any]:
    """Return a mask of the values that may not become `dtype`."""
    changed: NDArray[Any]
    if "c" in (values.dtype.kind, dtype.kind):
        part = np.empty(0, dtype).real.dtype
        imaginary = _changed(values.imag, part, measured) if dtype.kind == "c" else values.imag != 0
        return np.asarray(_changed(values.real, part, measured) | imaginary)
    have, want = limits_of(values.dtype), limits_of(dtype)
    if have is None or want is None:  # Dates, text and structures must survive the way back.
        is_missing = values != values
        try:
            changed = (values.astype(dtype).astype(values.dtype) != values) & ~is_missing
        except OverflowError:  # NumPy does not say of which date. Older releases wrap round.
            if values.size == 1:
                return np.ones(1, bool)
            halves = np.array_split(values.ravel(), 2)
            changed = np.concatenate([_changed(half, dtype, measured) for half in halves])
    elif not want.is_float:
        changed = ~_is_whole(_widened(values), want)
    elif not have.is_float:
        result = values.astype(dtype).astype(np.float64)
        # A result that has left the integer's range might wrap or saturate to the right value.
        changed = ~_is_whole(result, have) | (result.astype(values.dtype) != values)
    else:
        given, result = _widened(values), _widened(values.astype(dtype))
        must_stay = ~np.isfinite(result) & ~np.isnan(given)
        if not measured:
            must_stay |= _is_whole(given, have)
        changed = must_stay & (result != given)
    return changed


def _is_whole(values: NDArray[Any], limits: Limits) -> NDArray[Any]:
    """Return a mask of the whole numbers that are within `limits`."""
    inside: NDArray[Any]
    if values.dtype.kind == "f":
        # One more than the highest integer is a power of two, which a float holds exactly.
        end = float(limits.highest_whole if limits.is_float else limits.highest_whole + 1)
        inside = (values >= float(limits.lowest_whole)) & (values < end)
        inside &= np.floor(values) == values
    else:
        inside = (values >= limits.lowest_whole) & (values <= limits.highest_whole)
    return inside


def _widened(values: NDArray[Any]) -> NDArray[Any]:
    """Return floats narrower than float32 as that, which holds the limits of every integer."""
    if values.dtype.kind not in "biu" and values.itemsize < 4:
        return values.astype(np.float32)
    return values


def _as_numbers(values: NDArray[Any], dtype: np.dtype[Any], place: Place) -> NDArray[Any]:
    """Return text or Python objects as int64 if all are integers, and otherwise as float64."""
    with suppress(TypeError, ValueError, OverflowError):
        integers = values.astype(np.int64)
        if not values.dtype.hasobject or (integers == values).all():
            return integers
    try:
        floats = values.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        where = place if isinstance(place, str) else "an item"
        raise ValueError(f"{where} cannot be converted to {dtype}: {error}") from None
    check_integers(values, floats, floats.dtype, place)
    check_integers(values, floats, dtype, place)
    return floats
