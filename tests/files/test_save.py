import errno
import io
import os
import stat
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas
import pytest
import scipy.sparse

import ndload
from ndload._base.atomic import atomic_write
from tests.files.samples import DTYPES, V3, container, dense_record, sparse_record, summary

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize("flag", range(13))
def test_every_dtype_has_its_flag(flag):
    array = GRID.astype(DTYPES[flag])
    assert ndload.save_tobuffer(array) == container(dense_record((4, 6), array.tobytes(), flag))


def test_v3_only_with_a_scalar():
    expected = container(dense_record((), bytes(4), version=V3), dense_record((0,), version=V3))
    assert ndload.save_tobuffer([np.float32(0), np.ones(0, "f4")]) == expected


class OnlyDLPack:
    def __dlpack__(self, **options):
        return GRID.__dlpack__(**options)


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(GRID),
        GRID.astype(">f4"),
        np.repeat(GRID, 2, axis=1)[:, ::2],
        GRID[::-1].copy()[::-1],
        np.frombuffer(b"x" + GRID.tobytes(), "f4", offset=1).reshape(4, 6),
        pandas.DataFrame(GRID),
        memoryview(GRID),
        OnlyDLPack(),
    ],
    ids=range(8),
)
def test_layout_and_library_do_not_matter(array):
    expected = ndload.save_tobuffer(GRID)
    assert ndload.save_tobuffer(array) == expected
    assert ndload.save_tobuffer((array,)) == expected
    assert ndload.save_tobuffer({"a": array}.values()) == expected


@pytest.mark.parametrize("shape", [(301, 203), (3, 5000), (5000, 17), (21, 30, 19)])
def test_transposed_arrays(shape):
    array = np.arange(np.prod(shape), dtype=">i4").reshape(shape).T[..., ::-1]
    assert np.array_equal(ndload.load_frombuffer(ndload.save_tobuffer(array))[0], array)


def test_the_working_folder_may_change_during_a_write(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("old")
    monkeypatch.chdir(tmp_path)
    with atomic_write("file") as file:
        monkeypatch.chdir(tmp_path.parent)
        file.write(b"new" * 3_000_000)
    assert (tmp_path / "file").read_bytes() == b"new" * 3_000_000


def test_conversion_takes_little_memory(tmp_path):
    values = np.arange(12_000_000, dtype=">i4")
    arrays = [values.reshape(2, 3, -1).T, values.reshape(2, 1, -1)[..., ::-1]]
    tracemalloc.start()
    ndload.save(tmp_path / "file", arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    for loaded, array in zip(ndload.load(tmp_path / "file", mmap=True), arrays, strict=True):
        assert np.array_equal(loaded, array)


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array", "lil_array"])
def test_scipy_formats_become_csr(kind):
    matrix = getattr(scipy.sparse, kind)(np.float32([[0, 1, 2], [0, 0, 0], [3, 0, 0]]))
    record = sparse_record((3, 3), np.float32([1, 2, 3]), [0, 2, 2, 3], [1, 2, 0])
    assert ndload.save_tobuffer(matrix) == container(record)


def test_sparse_arrays_are_put_in_order_without_being_changed():
    matrix = scipy.sparse.csr_array(([1.0, 0.0, 4.0], [2, 0, 2], [0, 3]))
    rows = ndload.RowSparse([7.0, 8.0], np.int32([3, 1]), [5])
    records = sparse_record((1, 3), [0.0, 5], [0, 2], [0, 2]), sparse_record((5,), [8.0, 7], [1, 3])
    assert ndload.save_tobuffer([matrix, rows]) == container(*records)
    assert (matrix.indices.tolist(), rows.indices.tolist()) == ([2, 0, 2], [3, 1])


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        ({"a": GRID, "b": GRID * 1j}, TypeError, "array 'b': .* cannot hold complex64"),
        ([GRID, np.array([{}])], TypeError, "array 1: .* cannot hold object"),
        ({"a": {"b": GRID}}, TypeError, "array 'a': .* cannot hold object"),
        ("text", TypeError, "expected arrays, not str"),
        (b"bytes", TypeError, "expected arrays, not bytes"),
        ({1: GRID}, TypeError, "names must be strings, not int"),
        ({"\ud800": GRID}, ValueError, "surrogates"),
        ({"n" * (2**20 + 1): GRID}, ValueError, "longer than 1048576 bytes"),
        (
            pandas.DataFrame({"id": [2**53 + 1], "x": [0.5]}),
            ValueError,
            "'id' .* float64 cannot hold",
        ),
        ([np.ma.masked_less(GRID, 3)], ValueError, "mask"),
        ([ndload.RowSparse([1, 2], [1, 1], [5])], ValueError, r"indices\[1\] = 1 after 1"),
        ([ndload.RowSparse([1], [5], [5])], ValueError, r"indices\[0\] = 5"),
        ([scipy.sparse.csr_array(([1], [9], [0, 1]), (1, 3))], ValueError, r"indices\[0\] = 9"),
    ],
)
def test_what_cannot_be_saved_is_refused_before_any_write(arrays, error, message):
    file = io.BytesIO()
    with pytest.raises(error, match=message):
        ndload.save(file, arrays)
    assert file.getvalue() == b""


def test_a_newcomers_mistakes(tmp_path):
    with pytest.raises(TypeError, match=r"the order is save\(target, arrays\)"):
        ndload.save({"a": GRID}, tmp_path / "file")
    with pytest.raises(TypeError, match="mode 'wb'"):
        ndload.save(io.StringIO(), GRID)
    with pytest.raises(FileNotFoundError):
        ndload.save(f"{tmp_path}/folder/", GRID)
    with pytest.raises(TypeError, match="a prefix and an epoch number"):
        ndload.load_params(7, "net")
    with pytest.raises(FileNotFoundError, match="'memory://missing'"):
        ndload.load("memory://missing?token=secret")
    assert not os.listdir(tmp_path)


def test_a_failed_save_leaves_the_old_file_at_a_url(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    ndload.save("memory://kept", [GRID])
    monkeypatch.setattr("ndload.files.ndarray_file.write_values", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ndload.save("memory://kept", np.ones(10**5))
    np.testing.assert_equal(ndload.load("memory://kept", names=0), [GRID])


def test_many_small_arrays_among_large_ones(tmp_path):
    sizes = [*range(700), 4095, 4096, 300_000, 1]
    arrays = {"é" * size: np.arange(size, dtype="f4") for size in sizes}
    ndload.save(tmp_path / "file", arrays)
    records = (dense_record(array.shape, array.tobytes()) for array in arrays.values())
    assert (tmp_path / "file").read_bytes() == container(*records, names=[*map(str.encode, arrays)])


def test_row_sparse_checks_its_shapes():
    with pytest.raises(ValueError, match=r"need data of shape \(1, 3\), not \(1, 2\)"):
        ndload.RowSparse([[1, 2]], [0], (4, 3))
    with pytest.raises(IndexError, match="-1"):
        ndload.RowSparse([1], [-1], [4]).toarray()


def test_a_file_that_takes_part_of_each_write():
    class Narrow(io.RawIOBase):
        data = b""

        def writable(self):
            return True

        def write(self, data):
            self.data += bytes(data[:1000])
            return min(len(data), 1000)

    ndload.save(file := Narrow(), np.arange(5000))
    assert file.data == ndload.save_tobuffer(np.arange(5000))
    assert not file.closed


@posix
def test_saving_over_a_mapped_file(tmp_path):
    arrays = {"a": np.arange(100_000), "b": GRID}
    ndload.save(tmp_path / "file", arrays)
    mapped = ndload.load(tmp_path / "file", mmap=True)
    ndload.save(tmp_path / "file", {"b": mapped["b"]})
    assert summary(mapped) == summary(arrays)
    assert summary(ndload.load(tmp_path / "file")) == summary({"b": GRID})


@posix
@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_kill_leaves_the_old_file(tmp_path, killed):
    ndload.save(tmp_path / "file", GRID)
    # Past the limit, a write fails or, if the signal is not ignored, ends the process at once.
    code = f"""
import ndload, numpy, resource, signal, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
ndload.save(sys.argv[1], numpy.ones(10**6))
"""
    result = subprocess.run([sys.executable, "-c", code, tmp_path / "file"], capture_output=True)
    assert (tmp_path / "file").read_bytes() == ndload.save_tobuffer(GRID)
    if killed:
        assert result.returncode < 0
    else:
        assert f"[Errno {errno.EFBIG}]" in result.stderr.decode()
        assert os.listdir(tmp_path) == ["file"]


@posix
def test_links_permissions_and_long_names_survive(tmp_path):
    target = tmp_path / ("n" * 255)
    target.touch(0o640)
    (tmp_path / "link").symlink_to(target)
    ndload.save(tmp_path / "link", GRID)
    assert (tmp_path / "link").is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert target.read_bytes() == ndload.save_tobuffer(GRID)


AS_ANOTHER_USER = """
import os, sys, ndload
os.setgroups([4321])
os.setgid(1002)
os.setuid(1002)
ndload.save(sys.argv[1], [2])
"""


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs to act as other users")
def test_owner_and_group_are_kept_where_allowed():
    with tempfile.TemporaryDirectory() as folder:  # Other users cannot reach pytest's.
        os.chown(folder, 1001, 4321)
        os.chmod(folder, 0o770)
        path = Path(folder, "file")
        path.touch()
        path.chmod(0o660)
        os.chown(path, 1001, 4321)
        ndload.save(path, [1])
        assert (path.stat().st_uid, path.stat().st_gid) == (1001, 4321)
        subprocess.run([sys.executable, "-c", AS_ANOTHER_USER, path], check=True)
        assert (path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)) == (4321, 0o660)
        assert ndload.load(path) == [2]


def test_a_file_system_without_permissions(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "chmod", refuse)
    monkeypatch.setattr(os, "chown", refuse, raising=False)
    for value in 1, 2:
        ndload.save(tmp_path / "file", [value])
        assert ndload.load(tmp_path / "file") == [value]


@posix
def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        ndload.save(tmp_path / "pipe", GRID)
        assert reader.read() == ndload.save_tobuffer(GRID)


def test_errors_name_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError) as caught, atomic_write(tmp_path / "no" / "file"):
        pass
    assert caught.value.filename == str(tmp_path / "no" / "file")
