import os
import pickle
import sys

import numpy as np
import pytest

import ndload
from ndload import FormatError
from ndload._base.atomic import atomic_write
from ndload._base.mapped import by_path, map_file

VALUES = np.arange(100_000, dtype=np.int32)


@pytest.fixture
def path(tmp_path):
    VALUES.tofile(tmp_path / "values")
    return tmp_path / "values"


@pytest.fixture(params=["ours", "numpy"])
def mapped(request, path):
    if request.param == "ours":
        return map_file(path)[40:].view(np.int32)
    return np.memmap(path, np.int32, "r", offset=40)


def test_views_pickle_by_path(mapped):
    views = {"all": mapped, "more": [np.asarray(mapped)[::-3], (mapped.reshape(-1, 10).T, 7)]}
    pickled = pickle.dumps(by_path(views))
    assert len(pickled) < 2000
    restored = pickle.loads(pickled)
    np.testing.assert_equal(restored, views)
    assert not restored["all"].flags.writeable
    assert len(pickle.dumps(by_path(restored))) < 2000


def test_a_copy_pickles_by_value(mapped):
    np.testing.assert_equal(pickle.loads(pickle.dumps(by_path(mapped + 1))), VALUES[10:] + 1)


def test_a_change_after_pickling_is_refused_even_with_the_old_time(mapped, path):
    pickled, old = pickle.dumps(by_path(mapped)), path.stat()
    with atomic_write(path) as file:
        file.write((VALUES + 1).tobytes())
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    with pytest.raises(FormatError, match="values has changed"):
        pickle.loads(pickled)


ONE_CHANGED = np.where(VALUES == 11, -1, VALUES).tobytes()


@pytest.mark.parametrize("replacement", [None, b"short", ONE_CHANGED], ids=range(3))
def test_a_file_that_was_replaced_before_pickling_is_refused(mapped, path, replacement):
    if isinstance(mapped, np.memmap) and sys.platform != "linux":
        pytest.skip("only Linux says which file NumPy mapped")
    old = path.stat()
    path.unlink()
    if replacement:
        path.write_bytes(replacement)
        os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    with pytest.raises(FormatError, match="values has changed or gone since it was mapped"):
        by_path(mapped)


def test_a_file_that_was_shortened_before_pickling_is_refused(mapped, path):
    os.truncate(path, 100)
    with pytest.raises(FormatError, match="has changed"):
        by_path(mapped)


def test_an_iterator_over_a_touched_file_does_not_pickle(tmp_path):
    ndload.save(tmp_path / "file", VALUES)
    with ndload.NDArrayIter(ndload.load(tmp_path / "file", mmap=True)[0], batch_size=10) as batches:
        os.utime(tmp_path / "file", (1, 1))
        with pytest.raises(FormatError, match="has changed"):
            pickle.dumps(batches)


def test_private_changes_are_kept(path):
    private = np.memmap(path, np.int32, "c")
    private[5] = -1
    assert pickle.loads(pickle.dumps(by_path(private)))[5] == -1


def test_an_empty_file_maps(tmp_path):
    (tmp_path / "empty").touch()
    assert map_file(tmp_path / "empty").shape == (0,)
