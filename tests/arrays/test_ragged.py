import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import ndload
from ndload import FormatError, Ragged

LISTS = [[1, 2, 3], [], [2**62], [-4, 5]]


def listed(ragged):
    return [row.tolist() for row in ragged]


@pytest.mark.parametrize(
    "given",
    [
        LISTS,
        tuple(map(tuple, LISTS)),
        iter(LISTS),
        pd.Series(LISTS),
        [np.array(row) for row in LISTS],  # The empty array is float64.
        [[np.int64(x) for x in row] for row in LISTS],
        [range(1, 4), (), np.array([2**62]), [-4, 5]],
    ],
)
def test_from_list(given):
    ragged = Ragged.from_list(given)
    assert listed(ragged) == LISTS and ragged.dtype == np.int64
    assert ragged.lengths.tolist() == [3, 0, 1, 2] and len(ragged) == 4


@pytest.mark.parametrize("dtype", [np.uint16, np.float16, bool, ml_dtypes.bfloat16, ">i4"])
def test_arrays_keep_their_kind_and_trailing_shape(dtype):
    ragged = Ragged.from_list([np.ones((2, 3), dtype), [], np.ones((1, 3), dtype)])
    assert ragged.values.shape == (3, 3) and ragged.dtype.type == np.dtype(dtype).type


def test_floats_nested_lists_and_nothing():
    assert listed(Ragged.from_list([[1, 2], [0.5]])) == [[1, 2], [0.5]]
    assert Ragged.from_list([[[1, 2]], [], [[3, 4], [5, 6]]]).values.shape == (3, 2)
    assert len(Ragged.from_list([])) == 0
    assert Ragged.from_list([[], []]).dtype == np.int64
    assert Ragged.from_list([np.empty((0, 4), np.float32)]).values.shape == (0, 4)


def test_arrow_columns():
    pa = pytest.importorskip("pyarrow")
    for column in [
        pa.array(LISTS),
        pa.array([[9], *LISTS, [9]], pa.large_list(pa.int64()))[1:-1],
        pa.chunked_array([LISTS[:1], LISTS[1:]]),
    ]:
        assert listed(Ragged.from_list(column)) == LISTS
    frames = [[[1, 2]], [], [[3, 4], [5, 6]]]
    ragged = Ragged.from_list(pa.array(frames, pa.list_(pa.list_(pa.float32(), 2))))
    assert listed(ragged) == frames and ragged.dtype == np.float32
    assert Ragged.from_list(pa.array([[], []])).lengths.tolist() == [0, 0]
    for faulty in ([[1], None], [[1], [2, None]]):
        with pytest.raises(ValueError, match="sequence 1 is null or holds a null"):
            Ragged.from_list(pa.array(faulty))
    with pytest.raises(TypeError, match="column of lists"):
        Ragged.from_list(pa.array([1, 2]))
    with pytest.raises(ValueError, match="inner lists differ"):
        Ragged.from_list(pa.array([[[1], [2, 3]]]))


def test_indexing():
    ragged = Ragged.from_list(LISTS)
    assert ragged[-1].tolist() == ragged[np.int32(3)].tolist() == [-4, 5]
    for key in (slice(1, 3), slice(3, 1), slice(None, None, -2), slice(-2, 99)):
        assert listed(ragged[key]) == LISTS[key]
    assert listed(ragged[[3, 0]]) == listed(ragged[ragged.lengths > 1])[::-1] == LISTS[::-3]
    assert listed(ragged[[]]) == []
    frames = Ragged(np.arange(12.0).reshape(6, 2), [0, 1, 1, 4, 6])
    assert listed(frames[[2, 1, 0]]) == [[[2, 3], [4, 5], [6, 7]], [], [[0, 1]]]
    for wrong in (4, -5, [4]):
        with pytest.raises(IndexError):
            ragged[wrong]


@pytest.mark.parametrize("dtype", [np.uint16, np.int64, np.float32])
@pytest.mark.parametrize("trailing", [(), (3,)])
def test_a_saved_ragged_maps_and_pickles_by_path(tmp_path, dtype, trailing):
    values = np.arange(30_000).astype(dtype).reshape(-1, *trailing)
    Ragged(values, [0, 7, 7, len(values)]).save(tmp_path / "r.nd")
    assert list(ndload.load(tmp_path / "r.nd")) == ["offsets", "values"]
    pickled = pickle.dumps(Ragged.load(tmp_path / "r.nd", mmap=True))
    assert len(pickled) < 2000
    for ragged in (pickle.loads(pickled), Ragged.load(tmp_path / "r.nd")):
        np.testing.assert_array_equal(ragged.values, values, strict=True)
        assert ragged.lengths.tolist() == [7, 0, len(values) - 7]


@pytest.mark.parametrize("arrays", [[np.ones(2)], {"offsets": np.arange(9), "values": np.ones(2)}])
def test_another_file_is_refused(tmp_path, arrays):
    ndload.save(tmp_path / "other.nd", arrays)
    with pytest.raises(FormatError, match=r"other\.nd cannot be loaded as a Ragged"):
        Ragged.load(tmp_path / "other.nd")


@pytest.mark.parametrize(
    ("offsets", "message"),
    [([], "vector"), ([0.0, 3.0], "integers"), ([1, 2], "from 0"), ([0, 2, 1, 3], r"\[1\] is 2")],
)
def test_bad_offsets(offsets, message):
    with pytest.raises(ValueError, match=message):
        Ragged(np.arange(3), offsets)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("text", "list of sequences"),
        ([[1], 2], "sequence 1 must be a list"),
        ([[1], None], "sequence 1 must be a list"),
        ([[1], [2, None]], "sequence 1 must be a list"),
        ([[1], ["a"]], "sequence 1 holds text.*encode_sentences"),
        ([[1], "ab"], "sequence 1 holds text"),
        ([[1], [2**63]], "sequence 1 holds an integer beyond int64"),
        ([[1], [[2], [3, 4]]], "steps of sequence 1"),
        ([np.ones((2, 80)), np.ones((2, 40))], r"sequence 1 has \(2, 40\)"),
        ([np.ones(1, np.uint64), np.ones(1, np.int8)], "mix uint64"),
    ],
)
def test_bad_sequences(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Ragged.from_list(given)
