import gzip
import struct

import numpy as np
import pytest

from ndload import FormatError, MNISTIter

IMAGES = np.arange(226, 256, dtype=np.uint8).reshape(5, 2, 3)


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def make(tmp_path):
    def make(images=None, labels=None, **options):
        (tmp_path / "images").write_bytes(idx(IMAGES) if images is None else images)
        (tmp_path / "labels").write_bytes(labels or idx(np.arange(5, dtype=np.uint8)))
        return MNISTIter(tmp_path / "images", tmp_path / "labels", **options)

    return make


def test_every_epoch_has_all_images_in_a_new_order(make):
    it, orders = make(batch_size=2), set()
    for _ in range(6):
        images, labels = map(np.concatenate, zip(*it, strict=True))
        assert sorted(labels) == [0, 1, 2, 3, 4]
        np.testing.assert_array_equal(images[:, 0], IMAGES[labels.astype(int)] / 256)
        orders.add(tuple(labels))
    assert len(orders) > 3
    assert it.provide_data[0].layout == "NCHW"


def test_integer_dtypes_keep_the_bytes(make):
    images, labels = next(make(dtype="int64", shuffle=False, flat=True))
    assert images.dtype == labels.dtype == np.int64
    assert images.tolist() == IMAGES.reshape(5, 6).tolist()
    with pytest.raises(ValueError, match="int8 cannot hold"):
        make(dtype="int8")


def test_default_paths_find_the_files_as_downloaded(tmp_path, monkeypatch):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES[:, 0, 0])))
    monkeypatch.chdir(tmp_path)
    assert next(MNISTIter()).data[0].shape == (5, 1, 2, 3)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (None, idx(IMAGES[0, 0]), "5 samples, but .* has 3 labels"),
        (idx(IMAGES[:, 0, 0]), None, "images must be"),
        (None, idx(IMAGES), "labels must have"),
        (b"", None, "not an IDX file"),
        (b"<html>", None, "not an IDX file"),
        (idx(IMAGES)[:9], None, "inside its header"),
        (idx(IMAGES)[:-1], None, "needs 30 bytes after the header, but only 29"),
        (idx(IMAGES) + b"\0", None, "but more follow"),
        (struct.pack(">4I", 2051, 2**32 - 1, 9999, 9999), None, "but only 0 follow"),
        (gzip.compress(idx(IMAGES))[:-8] + bytes(8), None, "gzip data is damaged"),
    ],
    ids=range(10),
)
def test_bad_files(make, images, labels, message):
    with pytest.raises(FormatError, match=message):
        make(images, labels)
