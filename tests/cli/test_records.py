import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from ndload._base import bars
from ndload.cli.main import main
from ndload.recordio import ImageRecords, RecordFile, pack


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in tmp_path, checks its status and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def photos(tmp_path, picture, encode):
    names = ["cat/a.PNG", "cat/more/b.png", "dog/c.png", "dog/.hidden.png", "dog/notes.txt"]
    for seed, name in enumerate(names):
        path = tmp_path / "photos" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(picture(8, 12, seed)))
    return tmp_path / "photos"


def tree(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


def test_pack_a_folder(run, photos, picture):
    assert "left out 1 file" in run("pack", photos, "a.rec")
    images = ImageRecords("a.rec")
    assert [label for _, label in images] == [0, 0, 1]
    assert np.array_equal([image for image, _ in images], [picture(8, 12, i) for i in range(3)])
    assert json.loads(Path("a.classes.json").read_text()) == ["cat", "dog"]
    assert "3 records, its index matches, 3 images decoded" in run("check", "a.rec")
    run("pack", photos, "a.rec", "--resize", 4)
    assert ImageRecords("a.rec")[0][0].shape == (4, 6, 3)


@pytest.fixture
def split(tmp_path, picture, encode):
    """Makes a folder with one image of each of these classes."""

    def split(folder, classes):
        for name in classes.split():
            (tmp_path / folder / name).mkdir(parents=True)
            (tmp_path / folder / name / "a.png").write_bytes(encode(picture()))

    return split


def labels_of(path):
    return [label for _, label in ImageRecords(path)]


@pytest.mark.parametrize(
    "names", ["train val test", "Training Validation Testing", "x_train2017 x_valid2017 x_dev2017"]
)
def test_splits_agree_on_class_numbers(run, split, names):
    folders = [f"data/{name}/" for name in names.split()]
    for folder, classes in zip(folders, ["bee cat dog", "dog", "ant bee"], strict=True):
        split(folder, classes)
    for folder, expected in zip(folders, [[1, 2, 3], [3], [0, 1]], strict=True):
        assert "numbered together" in run("pack", folder, "a.rec")
        assert labels_of("a.rec") == expected
        assert json.loads(Path("a.classes.json").read_text()) == ["ant", "bee", "cat", "dog"]


def test_other_folders_add_no_classes(run, split):
    split("train", "kite lion")
    split("test", "images")
    for folder in "photos", "other_val", "contest":
        split(folder, "ant kite")
    run("pack", "train", "a.rec")
    assert labels_of("a.rec") == [0, 1]


def test_splits_that_lie_apart_must_be_given_their_classes(run, split):
    split("one", "ant bee cat")
    split("two", "ant cat")
    run("pack", "one", "train.rec")
    assert "'cat' would be class 1, but is class 2" in run("pack", "two", "val.rec", status=1)
    Path("torchvision.json").write_text('{"cat": 7, "ant": 3}', encoding="utf-8-sig")
    expected = {"train.classes.json": [0, 2], "one": [0, 2], "two": [0, 1]}
    for classes, labels in (expected | {"torchvision.json": [3, 7]}).items():
        run("pack", "two", "val.rec", "--classes", classes)
        run("pack", "two", "again.rec", "--classes", "val.classes.json")
        assert labels_of("val.rec") == labels_of("again.rec") == labels
    assert "bee is not among" in run("pack", "one", "a.rec", "--classes", "two", status=1)


@pytest.mark.parametrize(
    "text", ["cat\ndog", '["cat", "cat"]', "[0]", '{"0": "cat"}', "[" * 10**5], ids=len
)
def test_a_file_of_classes_that_cannot_be_read(run, photos, text):
    Path("names.json").write_text(text)
    assert '["cat", "dog"]' in run("pack", photos, "a.rec", "--classes", "names.json", status=1)


def test_unpacked_folders_keep_their_numbers(run, write_images, picture):
    run("unpack", write_images([picture()] * 3, [2, 2, 10]), "out")
    run("pack", "out", "again.rec")
    assert labels_of("again.rec") == [2, 2, 10]


def test_pack_a_list(run, photos):
    (photos / "a.lst").write_text("9\t1.5\t2\tdog/c.png\n4\t0\t3\tcat\\a.PNG\n")
    run("pack", photos / "a.lst", "a.rec")
    body = (photos / "cat" / "a.PNG").read_bytes()
    assert RecordFile("a.rec").keys.tolist() == [9, 4]
    assert RecordFile("a.rec").read(4) == pack((0, [0, 3], 4, 0), body)
    Path("b.lst").write_text("1\t16777217.000000\tdog/c.png\n")
    assert "float32" in run("pack", "b.lst", "b.rec", "--root", photos, status=1)
    assert "c.png: No such file" in run("pack", "b.lst", "b.rec", status=1)


def test_a_failed_pack_leaves_nothing(run, photos):
    (photos / "dog" / "z.jpg").write_bytes(b"junk")
    assert "z.jpg" in run("pack", photos, "a.rec", status=1)
    assert "has no class" in run("pack", photos / "dog", "a.rec", status=1)
    assert os.listdir() == ["photos"]
    assert "skipped" in run("pack", photos, "a.rec", "--skip-bad")
    assert len(RecordFile("a.rec")) == 3


@pytest.mark.parametrize("command", ["pack photos b.rec", "unpack a.rec b", "index a.rec -o b.idx"])
def test_an_interrupted_command_leaves_nothing(run, photos, monkeypatch, command):
    run("pack", photos, "a.rec")
    before = sorted(os.listdir())

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(bars.NoBar, "update", interrupt)
    run(*command.split(), status=130)
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize(
    "labels", [[3, 10, 3], [0.1, -1, 2], [[1, 0.1], [2, 3], [4, 5]], [[1, 2], [3, 4, 5], [6, 7]]]
)
def test_unpack_then_pack_gives_the_same_file(run, write_images, picture, labels):
    path = write_images([picture(seed=i) for i in range(3)], labels)
    run("unpack", path, "out")
    names = ["03/0.png", "03/2.png", "10/1.png"] if 10 in labels else ["0.png", "1.png", "2.png"]
    assert [name for name in tree("out") if not name.endswith(".json")] == [*names, "images.lst"]
    run("pack", "out/images.lst", "again.rec")
    assert Path("again.rec").read_bytes() == path.read_bytes()
    assert "not empty" in run("unpack", path, "out", status=1)


def test_unpack_stays_in_its_folder(run, write, picture, encode, tmp_path):
    keys = ["../up", str(tmp_path / "absolute"), "..\\..", "..", "a/b", "a_b", "x" * 999]
    run("unpack", write(dict.fromkeys(keys, pack((0, 0, 0, 0), encode(picture())))), "deep/out")
    assert len(tree("deep/out/0")) == len(keys)
    assert len(tree(tmp_path)) == len(keys) + 3


@pytest.mark.parametrize("name", ["plain", "magic", "faces", "images"])
def test_index_writes_mxnets(run, files, name):
    shutil.copyfile(files / f"{name}.rec", "a.rec")
    run("index", "a.rec")
    assert Path("a.idx").read_bytes() == (files / f"{name}.idx").read_bytes()


def test_index_loses_no_keys(run, write, files):
    path = write({"cat": b"1", "dog": b"2"})
    assert "already matches" in run("index", path)
    Path("data.idx").write_text("cat\t0\n")
    run("index", path)
    assert RecordFile(path).keys.tolist() == [0, 1]
    assert Path("data.idx.old").read_text() == "cat\t0\n"
    assert "cannot be the index" in run("index", path, "-o", path, status=1)
    assert "an id of its own" in run("index", path, "--ids", status=1)
    run("index", files / "images.rec", "--ids", "-o", "ids.idx")
    assert RecordFile(files / "images.rec", "ids.idx").keys.tolist() == [100, 101, 102, 103, 104]


def test_inspect(run, files):
    facts = json.loads(run("inspect", files / "faces.rec", "--json"))
    assert (facts["records"], facts["images"], facts["classes"]) == (8, 5, 2)
    assert "JPEG 8x8" in run("inspect", files / "faces.rec")
    assert "images" not in json.loads(run("inspect", files / "plain.rec", "--json"))


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("0\t0\n1\t8\n2\t24\n", "key 1, offset 8"),
        ("0\t0\n2\t24\n", "offset 12: the record is not in"),
        ("0\t0\n1\t12\n2\t24\n3\t24\n", "a record more than once"),
        ("0\t0\n1\t12\n1\t24\n", "key 1 is there more than once"),
    ],
)
def test_check_finds_a_wrong_index(run, write, index, message):
    path = write([b"a", b"b", b"c"])
    path.with_suffix(".idx").write_text(index)
    assert message in run("check", path, status=1)


def test_check_finds_a_bad_image(run, write, picture, encode):
    jpeg = encode(picture(32, 32), ".jpg")
    path = write([pack((0, 0, 0, 0), jpeg[:1000] if i == 70 else jpeg) for i in range(99)])
    assert "key 70, offset" in run("check", path, status=1)
