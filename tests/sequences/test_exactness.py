"""Values that a conversion would change, and a Ragged that was changed, are refused."""

import numpy as np
import pytest

from ndload import BucketIter, BucketSentenceIter, PackedIter, Ragged

LARGE = 2**60 + 1


@pytest.mark.parametrize(
    "rows",
    [[[LARGE], [0.5]], [np.array([LARGE]), np.ones(1, np.float32)], [[np.uint64(LARGE)], [1]]],
)
def test_mixed_types_do_not_round(rows):
    with pytest.raises(ValueError, match=rf"sequence 0.* is {LARGE}, which float64 cannot hold"):
        Ragged.from_list(rows)


def test_mixed_types_that_fit_are_kept():
    assert Ragged.from_list([[3, 1e300], [2**60]]).values.tolist() == [3, 1e300, 2**60]


@pytest.mark.parametrize(("token", "dtype"), [(1.5, "int32"), (2.0**24 + 1, "float32")])
def test_float_tokens_do_not_round(token, dtype):
    with pytest.raises(ValueError, match=f"sample 0 of .data. is {token}, which {dtype}"):
        BucketSentenceIter([[2.0, token]], 1, dtype=dtype)
    assert next(BucketSentenceIter([[2.0, 3.0]], 1, dtype=dtype))["data"].tolist() == [[2, 3]]


def test_markers_do_not_round():
    with pytest.raises(ValueError, match="50257, which float16 cannot hold"):
        BucketSentenceIter([[1, 2]], 1, dtype="float16", invalid_label=50257)
    with pytest.raises(TypeError, match="ignore_label must be one number"):
        PackedIter([[1, 2]], 4, 1, ignore_label=None)


@pytest.mark.parametrize("make", [lambda r: BucketIter(r, None, 2), lambda r: PackedIter(r, 4, 2)])
def test_offsets_are_checked_again_by_iterators(make):
    ragged = Ragged.from_list([[1, 2], [3], [4, 5, 6]])
    ragged.offsets = np.array([0, 9, 3, 6])
    with pytest.raises(ValueError, match=r"offsets\[1\] is 9"):
        make(ragged)
