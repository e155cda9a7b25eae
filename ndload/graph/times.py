"""Times as users give them, and as ticks: integers in the same order, which the kernels compare.

A graph's clock is the dtype that all of its times fit in.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.arrays import as_array
from ndload._base.casts import cast, check_cast
from ndload.graph.checks import Ids, as_ids, as_vector

EARLIEST, LATEST = -(1 << 63), (1 << 63) - 1


def as_times(values: ArrayLike, name: str, length: int) -> NDArray[Any]:
    """Return a contiguous vector of int32, int64, float32, float64, datetime64 or timedelta64.

    One time alone is repeated.
    """
    array = as_array(values, name)
    times = as_vector(np.full(length, array) if array.ndim == 0 else array, name, length)
    if times.dtype.kind in "iu":
        return as_ids(times, name)
    if times.dtype.kind not in "fMm":
        raise TypeError(
            f"{name} must hold numbers or datetime64, not {times.dtype}. "
            f"For other dates, pass numpy.asarray({name}, 'datetime64[us]')."
        )
    dtype = np.result_type(times, np.float32) if times.dtype.kind == "f" else np.result_type(times)
    return np.ascontiguousarray(cast(times, np.float64 if dtype.itemsize > 8 else dtype, name))


def check_known(times: NDArray[Any], name: str) -> None:
    """Raise if a time is NaN or NaT."""
    if times.dtype.kind != "i" and (missing := np.isnan(times)).any():
        place = int(missing.argmax())
        raise ValueError(f"{name}[{place}] is {times[place]}, which is neither early nor late")


def common_clock(all_times: Iterable[NDArray[Any] | None]) -> np.dtype[Any] | None:
    """Return the clock of a graph with these times, or None if it has none."""
    dtypes = [times.dtype for times in all_times if times is not None]
    kinds = {dtype.kind for dtype in dtypes}
    if len(kinds) > 1 and kinds != {"i", "f"}:
        raise TypeError(f"times of types {' and '.join(map(str, dtypes))} cannot be compared")
    return np.result_type(*dtypes) if dtypes else None


def to_ticks(times: NDArray[Any], clock: np.dtype[Any]) -> NDArray[Any]:
    """Return ticks on a clock that is at least as fine as `times`."""
    if clock.kind == "i":
        return times
    if clock.kind == "f":
        # Adding 0 turns -0.0 into 0.0. The bits of negative floats run backwards, so flip them.
        bits: NDArray[Any] = np.add(times, 0.0, dtype=np.float64).view(np.int64)
        bits[bits < 0] ^= LATEST
        return bits
    return cast(times, clock, "times").view(np.int64)


def exact_ticks(times: NDArray[Any], clock: np.dtype[Any], name: str) -> NDArray[Any]:
    """Return the ticks of a graph's own times. One that rounded down would be seen too early."""
    check_known(times, name)
    try:
        check_cast(times, np.dtype(np.float64) if clock.kind == "f" else clock, name)
    except ValueError as error:
        raise ValueError(f"{error}. Give all the graph's times in one dtype.") from None
    return to_ticks(times, clock)


def last_visible(
    values: ArrayLike, clock: np.dtype[Any], count: int, *, before: bool = False
) -> Ids:
    """Return the last tick at (or `before`) each of `count` seeds' times, or at their one time."""
    times = as_times(values, "times", count)
    if count == 0:
        return np.empty(0, np.int64)
    check_known(times, "times")
    common_clock([times, np.empty(0, clock)])  # It raises unless the two can be compared.
    ticks, exact = _round_down(times, clock)
    if before:  # A tick that was rounded down is before its time already.
        ticks[exact & (ticks > EARLIEST)] -= 1
    return ticks


def _round_down(times: NDArray[Any], clock: np.dtype[Any]) -> tuple[Ids, NDArray[np.bool_] | bool]:
    """Return a new array of the last tick at each time, and whether it is that very time."""
    if clock.kind == "i" and times.dtype.kind == "f":
        ticks = saturate(np.floor(times, dtype=np.float64))
        return ticks, ticks == times
    if clock.kind == "f" and times.dtype.kind == "i":  # Above 2**53 they round, up or down.
        rounded = saturate(times.astype(np.float64))
        ticks = to_ticks(times, clock)
        ticks[rounded > times] -= 1
        return ticks, rounded == times
    if clock.kind in "Mm" and not np.can_cast(times.dtype, clock):  # Such as hours, for days.
        floor = times.astype(clock)
        return floor.view(np.int64), floor == times
    return to_ticks(times, clock).astype(np.int64), True


def saturate(whole: NDArray[Any]) -> Ids:
    """Return the int64 that is nearest to each whole float64."""
    # As a float, LATEST rounds up to 2**63, which would overflow; so clip to the float below that.
    inside = np.clip(whole, EARLIEST, np.nextafter(2.0**63, 0)).astype(np.int64)
    return np.where(whole < 2.0**63, inside, LATEST)
