"""The format that a name says, checked against the libraries that own the formats."""

import io
import json
import os

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import ndload
from ndload.files.safetensors import DTYPES
from tests.files.samples import summary

GRID = np.arange(6, dtype=np.float32).reshape(2, 3)
NAMED = {"b": GRID.T, "a": np.arange(3, dtype=">i8"), "scalar": np.array(True)}
CSR = scipy.sparse.csr_array(GRID)


def test_the_extension_chooses_the_format(tmp_path):
    ndload.save(tmp_path / "x.safetensors", NAMED)
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "x.safetensors"), NAMED)
    ndload.save(tmp_path / "x.NPZ", NAMED)
    np.testing.assert_equal(dict(np.load(tmp_path / "x.NPZ")), NAMED)
    with open(tmp_path / "x.npy", "wb") as file:
        ndload.save(file, GRID * 1j)
    np.testing.assert_equal(np.load(tmp_path / "x.npy"), GRID * 1j)
    ndload.save("memory://x.npz", [GRID, CSR])
    assert summary(ndload.load("memory://x.npz")) == summary({"arr_0": GRID, "arr_1": CSR})


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_ndarray_files_open_under_any_name(name, tmp_path):
    ndload.save(tmp_path / name, [GRID, None], format="ndarray")
    assert (tmp_path / name).read_bytes() == ndload.save_tobuffer([GRID, None])
    assert summary(ndload.load(tmp_path / name)) == summary([GRID, None])
    ndload.Graph(np.array([0, 1, 2]), np.array([1, 0])).save(tmp_path / name)
    assert ndload.Graph.load(tmp_path / name, mmap=True).num_edges == 2
    ndload.Ragged(np.arange(3), [0, 1, 3]).save(tmp_path / name)
    assert ndload.Ragged.load(tmp_path / name, mmap=True)[1].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    [
        ("x.npy", [GRID, GRID], "one array, not 2"),
        ("x.npy", {"a": GRID}, "cannot hold names"),
        ("x.npy", CSR, "cannot hold a csr array"),
        ("x.npy", np.array([{}]), "cannot hold object"),
        ("x.npz", {"a": None}, "'a': npz cannot hold a none array"),
        ("x.npz", GRID.astype(ml_dtypes.float8_e4m3fn), "cannot hold float8_e4m3fn"),
        ("x.npz", GRID.astype(ml_dtypes.float8_e5m2), "cannot hold float8_e5m2"),
        ("x.safetensors", {"a": CSR}, "cannot hold a csr array"),
        ("x.safetensors", np.array(["text"]), "cannot hold <U4"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(name, arrays, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        ndload.save(tmp_path / name, arrays)
    assert not os.listdir(tmp_path)


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match=r"one of .*ndarray.* not 'pt'"):
        ndload.save(io.BytesIO(), GRID, format="pt")


def test_safetensors_of_every_dtype_as_the_library_has_them():
    arrays = {f"{dtype} é\n": (GRID + 1).astype(dtype) for dtype in DTYPES.values()}
    assert sum("float8" in name for name in arrays) == 5
    expected = safetensors.numpy.save(arrays)
    ndload.save(file := io.BytesIO(), arrays, format="safetensors")
    assert file.getvalue() == expected
    assert sorted(summary(ndload.load_frombuffer(expected))) == sorted(summary(arrays))


def tensors(header, size):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(size)


def entry(first, last, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": shape or [last - first], "data_offsets": [first, last]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (tensors({"a": entry(0, 4)}, 3), "truncated"),
        (tensors({"a": entry(0, 4), "b": entry(2, 6)}, 6), "'b' has bytes .* should start at"),
        (tensors({"a": entry(0, 4, "F32")}, 4), "needs 16 bytes, and has 4"),
        (tensors({"a": entry(0, 4, shape=[-2, -2])}, 4), "cannot hold array 'a'"),
        (tensors({"a": {"dtype": "U8"}}, 0), "'data_offsets' is missing"),
        (tensors(b'{"a":1,"a":2}', 0), "twice"),
        (tensors(b'{"a":' + b"[" * 100_000, 0), "recursion|Stack overflow"),
    ],
    ids=range(7),
)
def test_damaged_safetensors(data, message):
    with pytest.raises(ndload.FormatError, match=message):
        ndload.load_frombuffer(data)


def test_a_packed_tensor_does_not_keep_the_others_from_being_read():
    data = tensors({"packed": entry(0, 2, "F4", [4]), "plain": entry(2, 5)}, 5)
    assert ndload.load_frombuffer(data, names="plain")["plain"].tolist() == [0, 0, 0]
    with pytest.raises(ndload.FormatError, match="cannot hold array 'packed', F4"):
        ndload.load_frombuffer(data)
