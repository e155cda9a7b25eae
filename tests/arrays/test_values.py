"""Batches and files hold the values that they were given, or there is an error."""

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import ndload
from ndload import BucketIter, BucketSentenceIter, Graph, NDArrayIter, Ragged

LARGE = 2**53 + 1
X = np.float32([[0.1], [0.2]])


class Lazy(ndload.Source):
    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def take(self, index):
        return self.array[index]


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([1, 257], "bfloat16"),
        (np.float32([1, 257]), "bfloat16"),
        (np.float32([np.nan, 257]), "bfloat16"),
        ([0.5, 257], "bfloat16"),
        ([1, 300], "uint8"),
        ([1, -1], "uint8"),
        ([1, 0.9], "int64"),
        ([1, np.nan], "int64"),
        (np.array([0.5, 1e5]), "float16"),
    ],
)
def test_a_label_that_would_change_is_refused_at_once(labels, dtype):
    with pytest.raises(ValueError, match=f"'y'.* is {labels[1]}, which {dtype} cannot hold"):
        NDArrayIter(X, {"y": labels}, dtype={"y": dtype})


@pytest.mark.parametrize("wrap", [np.asarray, Lazy])
@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("values", [[1001, 3001, 0.1], [1e10, 3e10, 1001], [1, 2, 256]])
def test_measurements_round_in_whatever_batch(values, batch_size, wrap):
    values = np.float32(values)
    it = NDArrayIter(wrap(values), batch_size=batch_size, dtype="bfloat16")
    found = np.concatenate([batch["data"] for batch in it])
    assert found.tobytes() == values.astype(ml_dtypes.bfloat16).tobytes()


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        scipy.sparse.csr_array,
        Ragged.from_list,
        lambda x: ndload.RowSparse(x[4:], np.arange(4, 9), x.shape),
    ],
)
def test_the_sample_is_named_in_every_kind_of_array(wrap):
    x = np.zeros((9, 2), np.int64)
    x[[4, 5], 1] = 7, 200
    with pytest.raises(ValueError, match="sample 5 of 'data' is 200, which int8"):
        NDArrayIter(wrap(x), dtype="int8")
    assert next(NDArrayIter(wrap(x), dtype="uint8"))["data"].dtype == np.uint8


def test_rows_that_are_read_on_demand_are_checked_as_they_come(tmp_path, monkeypatch):
    monkeypatch.setattr("ndload.arrays.field.SMALL_FILE", 0)
    labels = np.float32([0, 1, 2, 3, 4, 257])
    np.save(tmp_path / "y.npy", labels)
    with h5py.File(tmp_path / "y.h5", "w") as file:
        file["y"] = labels
        for source in Lazy(labels), file["y"], np.load(tmp_path / "y.npy", mmap_mode="r"):
            it = NDArrayIter(source, batch_size=2, shuffle=True, dtype="bfloat16")
            with pytest.raises(ValueError, match=r"sample 5 of 'data' is 257\.0, which bfloat16"):
                list(it)


def test_an_integer_column_is_not_a_measurement():
    frame = pd.DataFrame({"id": [1, 2**24 + 1], "x": [0.1, 0.2]})
    with pytest.raises(ValueError, match=r"column 'id' of 'data'\[1\] is 16777217, which float32"):
        NDArrayIter(frame, dtype="float32")


MIXED = [
    pd.Series([LARGE, None], dtype="Int64"),
    pd.Series([LARGE, None], dtype="int64[pyarrow]"),
    pd.Series(pd.Categorical.from_codes([0, -1], [LARGE])),
    pd.array([LARGE, None], dtype="UInt64"),
    pa.array([LARGE, None]),
    pa.chunked_array([[LARGE], [None]], pa.int64()),
    pa.table({"id": [LARGE, 1], "x": [0.5, 1.5]}),
    pa.record_batch({"id": [LARGE, None]}),
    pd.DataFrame({"id": [LARGE, 1], "x": [0.5, 1.5]}),
    pd.DataFrame({"id": pd.array([LARGE, None]), "x": [0.5, 1.5]}),
    pd.DataFrame({"id": [LARGE, 1], "x": [0.5, 1.5], "flag": [True, False]}),
    [LARGE, 0.5],
    [[0.5, LARGE], [1, 2]],
    [np.uint64(LARGE), -1],
]


@pytest.mark.parametrize("value", MIXED)
def test_an_integer_beside_floats_or_nulls_is_not_rounded(value):
    uses = [
        lambda: NDArrayIter({"x": value}),
        lambda: ndload.save_tobuffer({"x": value}),
        lambda: BucketIter([[1], [2]], {"x": value}, 2),
        lambda: Graph.from_edges([0, 1], [1, 0], weights=value),
        lambda: Graph.from_edges([0, 1], [1, 0], edge_times=value),
    ]
    for use in uses:
        with pytest.raises(ValueError, match=f"is {LARGE}, which float64 cannot hold"):
            use()


def test_integers_that_floats_hold_are_kept():
    for value in pd.Series([2**60, None], dtype="Int64"), pa.array([2**60, None]), [2**60, np.nan]:
        np.testing.assert_array_equal(NDArrayIter(value, None, 2).peek()["data"], [2**60, np.nan])
    assert NDArrayIter(pd.Series([LARGE], dtype="Int64")).peek()["data"].item() == LARGE


def test_weights_and_tokens_are_checked():
    with pytest.raises(ValueError, match=rf"weights\[1\] is {LARGE}"):
        Graph.from_edges([0, 1], [1, 0], weights=np.array([1, LARGE]))
    with pytest.raises(ValueError, match="sample 1 of 'data' is 257, which bfloat16"):
        BucketSentenceIter([[1, 2], [257, 512]], 1, dtype="bfloat16")


def test_a_frame_of_bools_and_floats_gives_numbers():
    frame = pd.DataFrame({"flag": [True, False], "x": np.float32([0.5, 2])})
    batch = next(NDArrayIter(frame, batch_size=2))["data"]
    assert batch.dtype == np.float32 and batch.tolist() == [[1, 0.5], [0, 2]]
    assert ndload.load_frombuffer(ndload.save_tobuffer({"x": frame}))["x"].dtype == np.float32


class Endless:
    """Like many a map-style data set, it never raises IndexError."""

    reads = 0

    def __len__(self):
        return 3

    def __getitem__(self, number):
        self.reads += 1
        assert number < 100
        return [number, number]


def test_a_data_set_is_not_read_as_an_array():
    data = Endless()
    with pytest.raises(TypeError, match=r"'data' is a Endless, .* Subclass ndload\.Source"):
        NDArrayIter(data)
    with pytest.raises(TypeError, match="is a Endless"):
        ndload.save_tobuffer({"x": data})
    assert data.reads == 0


def test_a_data_set_of_sequences_is_read_to_its_length():
    batch = next(BucketIter(Endless(), None, 3, shuffle=False))
    assert batch["data"].tolist() == [[0, 0], [1, 1], [2, 2]]


def test_small_batches_are_converted_along_any_axis():
    x = np.arange(3000).reshape(3, 1000)
    for batch in NDArrayIter(x, batch_size=7, shuffle=True, layout="TN", dtype="f4"):
        assert batch["data"].dtype == np.float32 and batch["data"].flags.c_contiguous
        assert np.array_equal(batch["data"], x[:, batch.index])
