import array
import gzip
import io
import mmap
import os
import pickle
import struct
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import ndload
from ndload._base.mapped import by_path
from tests.files.samples import V3, container, dense_record, random_value, sparse_record, summary

ARRAYS = {
    "odd": np.arange(3, dtype=np.uint8),
    "large": np.arange(3_000_001, dtype=np.int32),
    "csr": scipy.sparse.csr_array(np.eye(3)),
    "middling": np.arange(5000.0).reshape(50, 100),
    "rows": ndload.RowSparse([[1.0, 2.0]], [4], (6, 2)),
}
DATA = ndload.save_tobuffer(ARRAYS)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("load") / "arrays.params"
    path.write_bytes(DATA)
    return path


@pytest.mark.parametrize("seed", range(40))
def test_round_trip(seed, tmp_path):
    rng = np.random.default_rng(seed)
    arrays = [random_value(rng) for _ in range(rng.integers(1, 30))]
    if seed % 2:
        arrays = {f"{rng.bytes(3).decode('latin-1')}\0{i}": a for i, a in enumerate(arrays)}
    ndload.save(tmp_path / "file", arrays)
    data = ndload.save_tobuffer(arrays)
    assert (tmp_path / "file").read_bytes() == data
    for loaded in (
        ndload.load(tmp_path / "file"),
        ndload.load(tmp_path / "file", mmap=True),
        ndload.load(io.BytesIO(data)),
        ndload.load_frombuffer(data),
        ndload.load_frombuffer(data, copy=False),
    ):
        assert summary(loaded) == summary(arrays)


def test_every_kind_of_buffer(path):
    with open(path, "rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    padded = DATA + bytes(-len(DATA) % 16)
    for buffer in (
        bytearray(DATA),
        memoryview(b"abc" + DATA)[3:],
        mapping,
        np.frombuffer(padded, np.float64).reshape(-1, 2),
        np.repeat(np.frombuffer(DATA, np.uint8), 2)[::2],
        array.array("i", padded),
        io.BytesIO(DATA),
    ):
        assert summary(ndload.load_frombuffer(buffer)) == summary(ARRAYS)
    mapping.close()  # This raises if anything still views it.


def test_copies_are_writable_aligned_and_independent():
    buffer = bytearray(DATA)
    loaded = ndload.load_frombuffer(buffer)
    buffer[:] = b""
    assert summary(loaded) == summary(ARRAYS)
    for value in loaded["odd"], loaded["large"], loaded["csr"].indices, loaded["rows"].data:
        assert value.flags.writeable and value.flags.aligned and value.flags.c_contiguous


def test_an_open_file_cannot_be_viewed_and_is_copied(path):
    with open(path, "rb") as file:
        assert summary(ndload.load_frombuffer(file, copy=False)) == summary(ARRAYS)


def test_views_where_alignment_allows():
    buffer = bytearray(ndload.save_tobuffer([np.ones(2), np.ones(3, "u1"), np.ones(2)]))
    loaded = ndload.load_frombuffer(buffer, copy=False)
    assert [np.shares_memory(a, np.frombuffer(buffer, "u1")) for a in loaded] == [True, True, False]
    with pytest.raises(BufferError):  # Freeing the memory under the views would crash them.
        buffer.clear()


def test_mapped_arrays_are_read_only_views_that_pickle_by_path(tmp_path):
    arrays = ARRAYS | {"csr": scipy.sparse.csr_array(np.ones((100, 100)))}
    ndload.save(tmp_path / "file", arrays)
    loaded = ndload.load(tmp_path / "file", mmap=True)
    pickled = pickle.dumps(by_path(loaded))
    assert len(pickled) < 4000
    assert summary(pickle.loads(pickled)) == summary(arrays)
    for value in loaded["large"], loaded["csr"].indices, loaded["rows"].data:
        assert not value.flags.writeable and not value.flags.owndata
    np.testing.assert_array_equal((loaded["csr"][:2] @ loaded["csr"].T).toarray(), 100)


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("size", [20_001, 2_200_001])
def test_each_array_takes_and_frees_only_its_own_memory(size, tmp_path):
    count = 100_000_000 // size
    ndload.save(
        tmp_path / "file", [np.broadcast_to(np.uint8(i % 255 + 1), size) for i in range(count)]
    )
    before = resident()
    loaded = ndload.load(tmp_path / "file")
    if not os.environ.get("NDLOAD_SANITIZED"):  # The sanitizers have their own overhead.
        assert resident() - before < 1.05 * count * size
    kept = {i: loaded[i][::-1] for i in (1, 3, 4, count - 1)}
    before = resident()
    del loaded
    assert before - resident() > 0.85 * count * size
    assert all((view == i % 255 + 1).all() for i, view in kept.items())


class Counting(io.BytesIO):
    count = 0

    def read(self, size=-1):
        self.count += len(data := super().read(size))
        return data


def test_loading_where_no_thread_can_start(path, monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert summary(ndload.load(path)) == summary(ARRAYS)


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs to empty the page cache")
def test_a_file_that_is_not_in_the_page_cache(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert summary(ndload.load(path)) == summary(ARRAYS)


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="watches the page cache")
def test_loading_drops_no_page_that_was_cached(path, monkeypatch):
    advice = []
    path.read_bytes()
    monkeypatch.setattr(os, "posix_fadvise", lambda *arguments: advice.append(arguments))
    assert summary(ndload.load(path)) == summary(ARRAYS)
    assert not advice


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_names_leaves_the_other_members_of_an_npz_alone(save, tmp_path):
    wide = np.ones(50_000, [(f"field{i}", "u1") for i in range(20)])  # It has a long header.
    save(tmp_path / "file.npz", objects=np.array([{}]), wide=wide)
    assert ndload.load(tmp_path / "file.npz", names="wide")["wide"].tobytes() == wide.tobytes()
    with pytest.raises(ndload.FormatError, match="pickled"):
        ndload.load(tmp_path / "file.npz")


def test_names_and_inspect_read_little():
    file = Counting(DATA)
    loaded = ndload.load(file, names=["rows", "odd", "rows"])
    assert summary(loaded) == summary({"odd": ARRAYS["odd"], "rows": ARRAYS["rows"]})
    file.seek(0)
    infos = ndload.inspect(file)
    assert infos[1] == ndload.ArrayInfo("large", (3_000_001,), np.int32, "default", 12_000_004)
    assert infos[2].nbytes == 3 * 8 + 4 * 8 + 3 * 8
    assert file.count < 20_000


def test_choosing_arrays(path):
    assert list(ndload.load(path, names="odd")) == ["odd"]
    assert ndload.load(path, names=[]) == {}
    with pytest.raises(KeyError, match="no array 'od'; its 5 arrays are named 'odd', 'large'"):
        ndload.load(path, names=["od"])
    assert ndload.load_frombuffer(ndload.save_tobuffer([5, 6, 7]), names=[2, 0]) == [5, 7]


class Trickle:
    """Only reads, and often less than was asked for."""

    def __init__(self, data):
        self.file = io.BytesIO(data)

    def read(self, size):
        return self.file.read(size // 2 + 1 if size > 1 else size)


def test_files_that_cannot_seek():
    assert summary(ndload.load(Trickle(DATA))) == summary(ARRAYS)
    packed = gzip.compress(DATA, 0)
    assert summary(ndload.load(gzip.GzipFile(fileobj=Trickle(packed)))) == summary(ARRAYS)
    source, sink = os.pipe()

    def feed():
        with open(sink, "wb", buffering=0) as file:
            ndload.save(file, ARRAYS)

    threading.Thread(target=feed).start()
    with open(source, "rb") as file:
        assert summary(ndload.load(file)) == summary(ARRAYS)


def test_an_endless_stream_of_something_else_is_refused():
    class Endless:
        def read(self, size):
            return b"y" * size

    with pytest.raises(ndload.FormatError, match="found the bytes b'yyy"):
        ndload.load(Endless())


def test_a_file_is_read_from_its_position_to_the_end_of_the_arrays(tmp_path):
    (tmp_path / "file").write_bytes(b"title" + ndload.save_tobuffer([1.5]) + DATA + b"rest")
    with open(tmp_path / "file", "rb") as file:
        file.read(5)
        assert ndload.load(file) == [1.5]
        assert summary(ndload.load(file, mmap=True)) == summary(ARRAYS)
        assert file.read() == b"rest"
        with pytest.raises(ndload.FormatError, match="already read to its end"):
            ndload.load(file)


def test_wrong_kinds_of_source(path):
    with open(path) as text, pytest.raises(TypeError, match="mode 'rb'"):
        ndload.load(text)
    with pytest.raises(TypeError, match="not int"):
        ndload.load(0)
    with pytest.raises(TypeError, match="use load for a path"):
        ndload.load_frombuffer(str(path))
    for source in io.BytesIO(DATA), "memory://arrays":
        with pytest.raises(ValueError, match="mmap=True needs"):
            ndload.load(source, mmap=True)


def test_memory_and_file_urls(path):
    ndload.save("memory://arrays.params", ARRAYS)
    for url in "memory://arrays.params", path.as_uri():
        assert summary(ndload.load(url)) == summary(ARRAYS)
        assert ndload.inspect(url) == ndload.inspect(path)


def test_records_that_no_golden_file_has():
    one = struct.pack("<f", 1)
    v0 = struct.pack("<5I", 1, 1, 2, 7, 0) + one
    records = [dense_record((1,), one, device=2), v0, struct.pack("<Iii", V3, 0, -1)]
    records.append(struct.pack("<Iii2q", V3, 0, 2, 3, -1))
    assert ndload.load_frombuffer(container(*records)) == [1, 1, None, None]
    assert ndload.load_frombuffer(v0) == [1]
    halves = sparse_record((1, 3), np.float16([1.5, 2]), np.int32([0, 2]), [2, 0])
    (matrix,) = ndload.load_frombuffer(halves)
    assert (matrix.dtype, matrix.toarray().tolist()) == (np.float32, [[2, 0, 1.5]])


@pytest.mark.parametrize("value", [0.0, 3.0])
def test_the_scalars_that_mxnet_1_writes_and_cannot_read(value):
    scalar = dense_record((), struct.pack("<f", value))
    assert ndload.load_frombuffer(container(scalar)) == [value]
    assert ndload.load_frombuffer(container(scalar, names=[b"a"])) == {"a": value}
    assert ndload.load_frombuffer(container(scalar, dense_record((1,), bytes(4)))) == [value, 0]
    assert ndload.load_frombuffer(container(scalar[:12], names=[b"a"])) == {"a": None}


def test_a_sparse_array_that_mxnet_saved_before_it_was_computed():
    # `nd.save(path, dense.tostype("row_sparse"))` often writes a stale number of values.
    record = bytearray(sparse_record((4, 2), [[1.0, 2.0]], [3]))
    record[12:20] = bytes(8)
    loaded = ndload.load_frombuffer(container(bytes(record), names=[b"a"]))
    assert summary(loaded) == summary({"a": ndload.RowSparse([[1.0, 2.0]], [3], (4, 2))})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("mapped", [False, True])
def test_what_numpy_writes(save, mapped, tmp_path):
    grid = np.arange(300_000).reshape(100, 30, 100) % 251
    arrays = {"f": np.asfortranarray(grid), "a/big": grid.astype(">f4"), "a/0": np.float32(2)}
    arrays |= {"é": np.array(["text"]), "empty": np.ones((0, 2)), "small": grid[0, :2, :3].T}
    save(tmp_path / "file.npz", **arrays)
    np.save(tmp_path / "file.npy", arrays["f"])
    loaded = ndload.load(tmp_path / "file.npz", mmap=mapped)
    assert list(loaded) == list(arrays)
    np.testing.assert_equal(loaded, arrays)
    assert loaded["a/big"].dtype.isnative or mapped
    np.testing.assert_equal(ndload.load(tmp_path / "file.npy", mmap=mapped), [grid])


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(
    "dtype",
    [
        [("id", ">i4"), ("v", "<f4")],
        [("id", [("a", "<i4"), ("b", ">u2")]), ("v", ">f8", (2,))],
        [("id", "<i4"), ("v", ">f4", (2,))],
    ],
)
def test_fields_of_mixed_byte_order(dtype, mapped, tmp_path):
    rows = np.zeros(3, dtype)
    rows["id"], rows["v"] = 7, 1.5
    np.save(tmp_path / "file.npy", rows)
    np.savez_compressed(tmp_path / "file.npz", rows=rows)
    assert (ndload.load(tmp_path / "file.npy", mmap=mapped)[0] == rows).all()
    assert (ndload.load(tmp_path / "file.npz", mmap=mapped)["rows"] == rows).all()


def test_the_shapes_that_python_2_wrote():
    file = io.BytesIO()
    np.save(file, np.arange(12).reshape(3, 4))
    data = file.getvalue().replace(b"(3, 4), }  ", b"(3L, 4L), }")
    assert b"4L" in data
    np.testing.assert_equal(ndload.load_frombuffer(data), [np.arange(12).reshape(3, 4)])


def test_what_scipy_writes(tmp_path):
    for kind in scipy.sparse.csr_array, scipy.sparse.csr_matrix:
        scipy.sparse.save_npz(tmp_path / "file.npz", kind(np.tri(3, 4)))
        assert summary(ndload.load(tmp_path / "file.npz")) == summary({"": kind(np.tri(3, 4))})
    scipy.sparse.save_npz(tmp_path / "file.npz", scipy.sparse.csc_array(np.tri(3)))
    with pytest.raises(ndload.FormatError, match="expected the sparse format 'csr', found b'csc'"):
        ndload.load(tmp_path / "file.npz")


def test_the_last_spelling_of_bfloat16_and_other_members(golden):
    data = (golden / "ndarray" / "mx2_bfloat16.npy").read_bytes()
    old = b"[('bfloat16', '<u2')]"
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("README", "skipped")
        archive.writestr("a.npy", data.replace(old, b"'<b2'".ljust(len(old))))
    assert old in data
    assert summary(ndload.load_frombuffer(file)) == summary({"a": ndload.load_frombuffer(data)[0]})


def test_load_params_loses_no_key(tmp_path):
    ndload.save(tmp_path / "net-0012.params", {"arg:a:b": 1, "aux:a:b": 2})
    assert ndload.load_params(tmp_path / "net", 12) == ({"a:b": 1}, {"a:b": 2})
    for arrays, message in ({"x:y": 1}, "'x:y'"), ({"arg": 1}, "'arg'"), ([1], "without names"):
        ndload.save(tmp_path / "net-0000.params", arrays)
        with pytest.raises(ndload.FormatError, match=message):
            ndload.load_params(tmp_path / "net", 0)
