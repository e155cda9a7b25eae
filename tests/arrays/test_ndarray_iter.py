import copy
import json
import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import ndload
from ndload import DataDesc, NDArrayIter, ResizeIter
from ndload._core.base.pool import Pool
from ndload.arrays.field import Field
from ndload.testing import check_iterator

X = np.arange(30, dtype=np.float32).reshape(10, 3)
Y = np.arange(10)


def from_trace(case):
    data, label = case["data"], case["label"]
    if case.get("inputs") == "dict":  # MXNet sorts by name, where we keep the dict's order.
        data, label = dict(sorted(data.items())), dict(sorted(label.items()))
    elif case.get("inputs") == "list":
        data, label = list(np.array(data)), list(np.array(label))
    return NDArrayIter(data, label, dtype=np.float32, **{"last_batch_handle": "pad"} | case["args"])


def assert_follows(it, case, rolls_over):
    for side in ("provide_data", "provide_label"):
        expected = [DataDesc(desc["name"], desc["shape"], desc["dtype"]) for desc in case[side]]
        assert getattr(it, side) == expected
    for epoch in case["epochs"]:
        batches = list(it)
        it.reset()
        assert len(batches) == len(epoch)
        for batch, expected in zip(batches, epoch, strict=True):
            assert [array.tolist() for array in batch] == expected["data"] + expected["label"]
            # MXNet counts rows that were carried over as filler, although they are real.
            assert batch.pad == (0 if rolls_over else expected["pad"])


def test_mxnets_traces(golden):
    for case in json.loads((golden / "traces" / "ndarray_iter.json").read_text()):
        assert_follows(from_trace(case), case, "roll_over" in case["args"].values())


def test_mxnets_resize_traces(golden):
    for case in json.loads((golden / "traces" / "resize_iter.json").read_text()):
        it = ResizeIter(from_trace(case["inner"]), **case["args"])
        assert_follows(it, case, "roll_over" in case["inner"]["args"].values())


@pytest.mark.parametrize("handle", ["keep", "pad", "discard", "roll_over"])
@pytest.mark.parametrize(("rows", "batch_size"), [(10, 3), (10, 1), (2, 7), (0, 2)])
def test_the_promises_hold(handle, rows, batch_size):
    data = {"dense": X[:rows], "sparse": scipy.sparse.csr_array(X[:rows])}
    check_iterator(
        lambda **options: NDArrayIter(data, Y[:rows], batch_size, True, handle, **options),
        exactly_once=handle != "roll_over",
    )


@pytest.mark.parametrize("handle", ["keep", "pad", "discard", "roll_over"])
def test_batches_gathered_together_equal_those_gathered_alone(handle):
    x = np.arange(118).reshape(59, 2)
    check_iterator(
        lambda **options: NDArrayIter(x, x[:, 0], 2, True, handle, dtype="f4", **options),
        exactly_once=handle != "roll_over",
    )


DTYPES = [bool, "u1", "f2", ">i4", "i8", "c16", "S3", "U5", "M8[s]", object, ml_dtypes.bfloat16]


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_dtype_stride_and_axis_matches_numpy(dtype):
    rng = np.random.default_rng(0)
    for _ in range(150):
        shape = rng.integers(1, 7, rng.integers(1, 5))
        array = rng.integers(0, 99, shape).astype(dtype).transpose(rng.permutation(len(shape)))
        array = array[tuple(slice(None, None, rng.choice([1, 1, 2, -1])) for _ in shape)]
        if rng.random() < 0.2:
            array = np.broadcast_to(array, (rng.integers(0, 3), *array.shape))
        axis = int(rng.choice(np.flatnonzero(array.shape)))
        index = rng.integers(0, array.shape[axis], rng.choice([0, 1, 5, 530, 1100]))
        taken = Field(array, "x", Pool(), axis).take(index)
        assert taken.dtype == array.dtype and taken.flags.c_contiguous
        assert np.array_equal(taken, array.take(index, axis))
        block = np.stack([index, np.arange(len(index)) % array.shape[axis], index[::-1]])
        for batch, own in zip(Field(array, "x", Pool(), axis).take_many(block), block, strict=True):
            assert batch.flags.c_contiguous and np.array_equal(batch, array.take(own, axis))


@pytest.mark.parametrize("width", [1, 9, 15, 16, 17, 32, 33])
def test_rows_of_any_width_in_order_and_nearly_so(width):
    source = np.random.default_rng(0).integers(0, 256, (1200, width), np.uint8)
    for swapped in ([], [3, 4], [511, 512], [1098, 1099]):
        index = np.arange(50, 1150)
        index[swapped] = index[swapped[::-1]]
        assert np.array_equal(Field(source, "x", Pool()).take(index), source[index])


def test_text_that_cannot_be_converted_is_refused_at_once():
    it = NDArrayIter(np.array(["1", "2", "3"]), dtype=float)
    assert [batch["data"].item() for batch in it] == [1, 2, 3]
    with pytest.raises(ValueError, match="four"):
        NDArrayIter(np.array(["1", "2", "3", "four"]), dtype=float)


def test_names_follow_a_batch_that_is_edited():
    batch = next(NDArrayIter({"a": np.zeros(4)}, {"y": np.ones(4)}, 2))
    assert batch["y"] is batch.label[0] and "b" not in batch
    batch.data.append(np.arange(2))
    batch.provide_data = ["a", "b"]
    assert batch["b"] is batch.data[1] and batch["y"] is batch.label[0]


@pytest.mark.parametrize("width", [100, 101])
def test_a_large_batch_from_an_unaligned_source(width):
    raw = np.random.default_rng(0).integers(0, 256, 1 + 500 * width * 4, np.uint8)
    source = raw[1:].view(np.int32).reshape(500, width)
    index = np.arange(70_000) * 7 % 500
    assert np.array_equal(Field(source, "x", Pool()).take(index), source[index])


@pytest.mark.parametrize(
    "convert", [np.asarray, lambda x: x.astype(object), scipy.sparse.csr_array]
)
@pytest.mark.parametrize("row", [-1, 10, 2**62])
def test_a_wrong_row_is_named(convert, row):
    with pytest.raises(IndexError, match=f"no row {row} in 'data', which has 10 rows"):
        NDArrayIter(convert(X)).load(np.array([0, row]), 0)


def test_values_keep_their_dtype_unless_one_is_asked_for():
    big = np.array([16777217])
    assert next(NDArrayIter(big, shuffle=True)).data[0].tolist() == [16777217]
    it = NDArrayIter(X, Y, dtype={"data": np.float16})
    assert [array.dtype for array in next(it)] == [np.float16, Y.dtype]
    assert it.provide_data[0].dtype == np.float16


def test_inputs_keep_their_order_and_are_left_alone():
    assert [array[0] for array in next(NDArrayIter([Y + i for i in range(12)]))] == list(range(12))
    given = {"z": X, "a": Y}
    assert [desc.name for desc in NDArrayIter(given).provide_data] == ["z", "a"]
    assert given["z"] is X and list(given) == ["z", "a"]
    assert next(NDArrayIter([[1, 2], [3, 4]], [0, 1], 2))["data"].shape == (2, 2)


def test_time_major_arrays_are_batched_along_n():
    steps = np.arange(2 * 6 * 3).reshape(2, 6, 3)
    it = NDArrayIter(steps, {"each": steps[..., 0], "whole": Y[:6]}, 2, layout="TNC")
    assert [desc.layout for desc in it.provide_data + it.provide_label] == ["TNC", "TN", "N"]
    batches = list(it)
    assert len(batches) == 3
    assert np.array_equal(batches[1]["data"], steps[:, 2:4])
    assert np.array_equal(batches[1]["each"], steps[:, 2:4, 0])
    check_iterator(lambda **options: NDArrayIter(steps, None, 4, layout="TNC", **options))


@pytest.mark.parametrize("kind", ["csr_array", "csr_matrix", "coo_array"])
def test_sparse_in_csr_out(kind):
    dense = X * (X % 4 == 0)
    for batch in NDArrayIter(getattr(scipy.sparse, kind)(dense), Y, 4, True, "pad"):
        x, y = batch
        assert type(x).__name__ == kind.replace("coo", "csr")
        x.check_format()
        assert np.array_equal(x.toarray(), dense[y])


def test_a_damaged_sparse_matrix_raises():
    matrix = scipy.sparse.csr_array(X)
    it = NDArrayIter(matrix, batch_size=10)
    matrix.indices[3] = 10**9
    with pytest.raises(ValueError, match="1000000000"):
        next(it)


def test_row_sparse_gives_dense_batches():
    array = ndload.RowSparse(X[:3], [1, 4, 9], (10, 3))
    for x, y in NDArrayIter(array, Y, 4, shuffle=True):
        assert np.array_equal(x, array.toarray()[y])


@pytest.mark.parametrize("shuffle", [False, True])
def test_stored_and_tabular_arrays_keep_their_labels(tmp_path, shuffle):
    h5py = pytest.importorskip("h5py")  # Its wheels lag behind new versions of Python.
    with h5py.File(tmp_path / "x.h5", "w") as file:
        data = {
            "h5py": file.create_dataset("x", data=X),
            "zarr": zarr.array(X, chunks=(4, 3)),
            "pandas": pd.DataFrame(X, index=Y[::-1]),
        }
        it = NDArrayIter(data, pd.Series(Y, index=Y[::-1]), 7, shuffle, "pad")
        for *arrays, y in [*it, *it]:
            assert all(np.array_equal(array, X[y]) and array.dtype == X.dtype for array in arrays)


def test_mapped_arrays_are_not_copied_and_pickle_by_path(tmp_path):
    values = np.arange(100_000.0).reshape(1000, 100)
    np.save(tmp_path / "x.npy", values)
    ndload.save(tmp_path / "s.nd", [scipy.sparse.csr_array(values)])
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    it = NDArrayIter([mapped, *ndload.load(tmp_path / "s.nd", mmap=True)], None, 8, True)
    assert len(pickle.dumps(it)) < 10_000
    for twin in (pickle.loads(pickle.dumps(it)), copy.deepcopy(it)):
        batch = next(twin)
        assert np.array_equal(batch.data[0], values[batch.index])
        assert np.array_equal(batch.data[1].toarray(), values[batch.index])


def test_recycled_memory_never_touches_a_batch_that_is_still_seen():
    source = np.arange(64.0).repeat(8192).reshape(64, -1)
    it = NDArrayIter(source, batch_size=2, num_threads=2)
    views = [(batch.data[0][1, ::2], batch.index[1]) for batch in it if batch.index[0] % 8 == 0]
    list(it)
    assert len(views) == 8 and all((view == row).all() for view, row in views)


def test_hard_reset_drops_the_rows_carried_over():
    it = NDArrayIter(Y[:5], batch_size=3, last_batch_handle="roll_over")
    list(it)
    it.hard_reset()
    assert next(it).index.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"label": Y[:5]}, ValueError, "'data' has 10 samples but 'softmax_label' has 5"),
        ({"data": list(X), "label": Y}, ValueError, "for a list of samples, use np.stack"),
        ({"data": [[1, 2], [3]]}, ValueError, "BucketIter takes uneven sequences"),
        ({"batch_size": True}, TypeError, "batch_size must be an integer, not True"),
        ({"drop_last": True}, TypeError, "use last_batch_handle='discard'"),
        ({"label": 32}, TypeError, "did you mean batch_size=32"),
        ({"label": {"data": Y}}, ValueError, "both have an array named 'data'"),
        ({"data": "train.npy"}, TypeError, "must be an array.*ndload.load"),
        ({"data": []}, ValueError, "at least one array"),
        ({"shufle": True}, TypeError, "NDArrayIter has no argument 'shufle'"),
        ({"layout": "NCHW"}, ValueError, "one letter for each dimension"),
        ({"layout": "TC"}, ValueError, "exactly one N"),
        ({"dtype": {"x": "f4"}}, ValueError, "dtype names 'x'"),
    ],
)
def test_wrong_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        NDArrayIter(**{"data": X} | arguments)
