"""Every pair of dtypes, against Python's exact arithmetic."""

import itertools
import math
import warnings

import ml_dtypes
import numpy as np
import pytest

from ndload._base.casts import PIECE, cast, cast_scalar

INTEGERS = [bool, "u1", "i1", "u2", ">i2", "u4", "i4", "u8", "i8"]
FLOATS = ["f2", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ">f4", "f8"]
EDGES = [0, 1, 4, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64]
NUMBERS = [sign * (2**bits + step) for bits in EDGES for step in (-1, 0, 1) for sign in (1, -1)]
NUMBERS += [0.9, -0.5, 1000.5, 1e10, 3.4e38, 1e300, math.inf, math.nan]


def unchecked(value, dtype):
    with warnings.catch_warnings(action="ignore"):
        return np.array([value]).astype(dtype)


def must_raise(value, result, source, target):
    if target in INTEGERS or source in INTEGERS:
        return result != value
    if not math.isfinite(value):
        return math.isinf(value) and result != value
    exact_below = 2 ** (ml_dtypes.finfo(np.dtype(source).type).nmant + 1)
    is_whole = value == int(value) and -exact_below <= value < exact_below
    return not math.isfinite(result) or (is_whole and result != value)


@pytest.mark.parametrize("source", INTEGERS + FLOATS)
def test_only_measurements_round(source):
    for target, number in itertools.product(INTEGERS + FLOATS, NUMBERS):
        values = unchecked(float(number) if abs(number) > 2**63 else number, source)
        result = unchecked(values[0], target)
        if must_raise(values.item(), result.item(), source, target):
            with pytest.raises(ValueError, match=r"x\[0\] is .* cannot hold"):
                cast(values, target, "x")
        else:
            assert cast(values, target, "x").tobytes() == result.tobytes()


def test_the_place_is_found_far_into_a_strided_array():
    values = np.zeros((3, 2 * PIECE), np.int64).T
    values[PIECE + 5, 2] = 300
    with pytest.raises(ValueError, match=rf"x\[{PIECE + 5}, 2\] is 300, which uint8"):
        cast(values, np.uint8, "x")


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.array([1, 0.9], object), "i8"),
        (np.array([0.5, 2**53 + 1], object), "f8"),
        (np.array([0.5, 2**24 + 1], object), "f4"),
        (np.array([1, 2**64], object), "i8"),
        (np.array(["1", "300"]), "u1"),
        (np.array(["a", "abc"]), "U2"),
        (np.array([1, 1e300j]), "c8"),
        (np.array([1, 2**24 + 1]), "c8"),
        (np.array(["NaT", "2020-01-01T12"], "M8[h]"), "M8[D]"),
        (np.array(["2020", "3000", "2021"], "M8[D]"), "M8[ns]"),
    ],
)
def test_objects_text_complex_numbers_and_dates_are_checked(values, dtype):
    with pytest.raises(ValueError, match=r"x\[1\] is .* cannot hold"):
        cast(values, dtype, "x")
    assert cast(values[:1], dtype, "x").dtype == dtype


def test_a_scalar_is_named():
    assert cast_scalar(0.1, np.dtype("f2"), "fill") == np.float16(0.1)
    with pytest.raises(ValueError, match=f"^fill is {2**70}, which int64 cannot hold"):
        cast_scalar(2**70, np.dtype("i8"), "fill")
