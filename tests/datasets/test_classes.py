"""Class folders and .rec files as data sets."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import ndload
from ndload import FormatError, open_dataset, recordio
from ndload.cli.main import main
from ndload.testing import check_iterator

pytest.importorskip("simplejpeg")
from PIL import Image

SHADES = {"ant": 10, "bee": 100, "cow": 200}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_folder(folder, *names):
    for name in names:
        Path(folder, name, "more").mkdir(parents=True)
        for file in "0.png", "1.PNG", "more/2.bmp":
            Image.new("L", (4, 4), SHADES[name]).save(Path(folder, name, file))
        Path(folder, name, "Thumbs.db").touch()
        Path(folder, name, "._0.png").touch()


def write_records(path, labels):
    with recordio.MXRecordIO(path, "w") as writer:
        for key, label in enumerate(labels):
            writer.write(recordio.pack((0, label, key, 0), b"\x0a\x23\xd7\xce" * (key + 1)))


def labels_of(data):
    """Check that each image is of the class that its label names, and return the labels."""
    images, labels = next(ndload.ImageIter(data["image"], data["label"], (1, 4, 4), 99))
    assert images[:, 0, 0, 0].tolist() == [SHADES[data.classes[each]] for each in labels]
    return labels.tolist()


def test_splits_share_their_classes_with_each_other_and_with_pack():
    write_folder("train", "ant", "bee", "cow")
    write_folder("val", "cow")
    assert main(["pack", "val", "packed.rec"]) == 0
    assert labels_of(open_dataset("val")) == labels_of(open_dataset("packed.rec")) == [2] * 3
    assert len(labels_of(open_dataset(["train", "val"]))) == 12


@pytest.mark.parametrize(
    "classes", [["cow", "bee"], {"cow": 0, "bee": 1}, np.array(["cow", "bee"])]
)
def test_given_classes_number_a_folder(classes):
    write_folder("pets", "bee")
    assert labels_of(open_dataset("pets", classes=classes)) == [1] * 3
    with pytest.raises(ValueError, match="bee is not among the given classes"):
        open_dataset("pets", classes=["cow"])


def test_a_folder_of_splits_is_not_read_as_classes():
    write_folder("data/train", "ant")
    write_folder("data/test", "ant")
    write_folder("vehicles/car", "ant")
    write_folder("vehicles/train", "ant")
    with pytest.raises(ValueError, match="splits, not classes"):
        open_dataset("data")
    assert len(open_dataset("data", classes=["train", "test"])) == 6
    assert open_dataset("vehicles").classes == ["car", "train"]


def test_files_that_were_packed_apart_are_renumbered_or_refused():
    write_folder("a", "ant", "bee")
    write_folder("b", "bee", "cow")
    assert main(["pack", "a", "a.rec"]) == main(["pack", "b", "b.rec"]) == 0
    with pytest.raises(ValueError, match="number their classes differently"):
        open_dataset("*.rec")
    with pytest.raises(ValueError, match=r"b\.rec has the class 'cow'"):
        open_dataset("*.rec", classes=["ant", "bee"])
    expected = [0] * 3 + [1] * 6 + [2] * 3
    assert labels_of(open_dataset("*.rec", classes=list(SHADES))) == expected
    assert labels_of(open_dataset(["a", "b"])) == expected


@pytest.mark.parametrize("source", ["pets", ["pets.rec", "pets.rec"]])
def test_the_promises_hold(source):
    write_folder("pets", *SHADES)
    assert main(["pack", "pets", "pets.rec"]) == 0
    data = open_dataset(source)
    columns = data["image"], data["label"]
    check_iterator(lambda **o: ndload.ImageIter(*columns, (3, 4, 4), 2, shuffle=True, **o))
    twins = [each.select([5, 0]) for each in (data, pickle.loads(pickle.dumps(data)))]
    first, second = (ndload.NDArrayIter(each["image"], each["label"]) for each in twins)
    second.load_state_dict(first.state_dict())
    assert labels_of(twins[0]) == labels_of(twins[1]) == [1, 0]


def test_a_damaged_image_names_its_file():
    write_folder("pets", "ant")
    Path("pets/ant/1.PNG").write_text("<html>")
    with pytest.raises(FormatError, match=r"sample 1 \(.*1\.PNG\)"):
        labels_of(open_dataset("pets"))


@pytest.mark.parametrize(
    ("labels", "text"),
    [
        ([3, 1, 2], "int64"),
        ([0.5, 1, 2], "float32"),
        ([[1, 2], [3, 4], [5, 6]], "float32 (2,)"),
        ([[1, 2], [3], [4, 5, 6]], "sequences of float32"),
    ],
)
def test_records_keep_their_labels_and_bodies(labels, text):
    write_records("a.rec", labels)
    write_records("empty.rec", [])
    data = open_dataset(["empty.rec", "a.rec"])
    assert data.types["label"] == text
    assert [each.tolist() for each in data["label"].take(np.arange(3))] == labels
    assert data["image"].take(np.array([2, 0])) == [b"\x0a\x23\xd7\xce" * n for n in (3, 1)]
    os.truncate("a.rec", 8)
    with pytest.raises(FormatError, match=r"a\.rec has changed"):
        data["image"].take(np.array([2]))


def test_a_face_data_set_gives_its_images_alone():
    records = {
        1: (7, b"a"),
        2: ([8, 0], b"b"),
        3: ([1, 2], b""),
        4: ([2, 3], b""),
        0: ([3, 5], b""),
    }
    with recordio.MXIndexedRecordIO("faces.idx", "faces.rec", "w") as writer:
        for key, (label, body) in records.items():
            writer.write_idx(key, recordio.pack((0, label, key, 0), body))
    data = open_dataset("faces.rec")
    images, labels = next(ndload.NDArrayIter(data["image"], data["label"], 9))
    assert (images, labels.tolist()) == ([b"a", b"b"], [7, 8])
