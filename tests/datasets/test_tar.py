import gzip
import io
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import ndload
from ndload import FormatError, NDArrayIter, open_dataset
from ndload.cli.main import main
from ndload.datasets import tar, tar_index
from ndload.engine.plans import windows
from ndload.testing import check_iterator


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NDLOAD_CACHE", str(tmp_path / ".cache"))


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def numbered(numbers):
    return {f"{n}.{field}": b"%d" % n for n in numbers for field in ("bin", "cls")}


def everything(column):
    return column.take(np.arange(len(column)))


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_webdatasets_own_shards_read_as_it_reads_them(name):
    wds = pytest.importorskip("webdataset")
    with wds.TarWriter(name) as writer:
        for n in range(5):
            fields = {"cls": n, "txt": "é" * n, "json": {"n": n}, "seg.bin": bytes(n * 300)}
            arrays = {"npy": np.full((2, 3), n), "ids.npy": np.arange(n * 20), "pyd": n}
            writer.write({"__key__": f"v1.2/{'long' * 40}é{n}", **fields, **arrays})
    theirs = list(wds.WebDataset(name, shardshuffle=False).decode())
    data, index = open_dataset(name), np.array([4, 0, 2, 4])
    for column in "__key__", "cls", "txt", "json", "seg.bin", "npy", "ids.npy":
        for ours, row in zip(data[column].take(index), index, strict=True):
            assert np.array_equal(ours, theirs[row][column])
    assert all(type(each) is bytes for each in everything(data["pyd"]))
    assert next(NDArrayIter(data["npy"], data["cls"], 5))["data"].shape == (5, 2, 3)
    padded = ndload.BucketIter(data["ids.npy"], data["cls"], 5, buckets=1, shuffle=False)
    assert next(padded)["data"].shape == (5, 80)


@pytest.mark.skipif(not shutil.which("tar"), reason="needs the tar program")
@pytest.mark.parametrize("suffix", [".tar", ".tgz", ".tar.bz2", ".tar.xz"])
def test_plain_tar_with_members_in_any_order_and_debris(suffix):
    Path("d/__MACOSX").mkdir(parents=True)
    files = {"b.BIN": "B", "a.cls": " 1\r\n", "._a.bin": "x", "README": "x", "a.bin": "A"}
    for name, text in (files | {"b.cls": "2", "__MACOSX/._b.bin": "x"}).items():
        Path("d", name).write_text(text)
    os.link("d/a.bin", "d/c.bin")
    os.link("d/b.cls", "d/c.cls")
    names = [*files, "c.bin", "b.cls", "c.cls", "__MACOSX"]
    subprocess.run(["tar", "caf", f"s{suffix}", "-C", "d", *names], check=True)
    data = open_dataset(f"s{suffix}")
    assert data.columns == ["__key__", "bin", "cls"]
    assert everything(data["__key__"]) == ["b", "a", "c"]
    assert everything(data["bin"]) == [b"B", b"A", b"A"]
    assert everything(data["cls"]).tolist() == [2, 1, 2]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_uneven_shards_give_each_sample_once_in_equal_steps(mode):
    for name, numbers in ("0.tar", range(7)), ("1.tar", [7]), ("2.tar", []):
        write_tar(name, numbered(numbers), mode)
    data = open_dataset("{0..2}.tar")

    def make(**options):
        return NDArrayIter(data["bin"], data["cls"], 1, shuffle=True, **options)

    ranks = [list(make(num_parts=4, part_index=rank)) for rank in range(4)]
    assert [len(batches) for batches in ranks] == [2] * 4
    pairs = [(int(x[0]), y[0]) for batches in ranks for x, y in batches]
    assert sorted(pairs) == [(n, n) for n in range(8)]
    check_iterator(make)
    assert next(pickle.loads(pickle.dumps(make()))).data == next(make()).data


def test_compressed_shards_are_decompressed_once_an_epoch(monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", 1000)
    for shard in range(64):
        write_tar(f"{shard}.tgz", numbered(range(20 * shard, 20 * shard + 20)), "w:gz")
    data, reads, opened = open_dataset("*.tgz"), [], tar.opened
    monkeypatch.setattr(tar, "opened", lambda shard: reads.append(shard) or opened(shard))
    batches = list(NDArrayIter(data["bin"], data["cls"], 16, shuffle=True))
    assert all(list(map(int, x)) == y.tolist() for x, y in batches)
    assert sorted(np.concatenate([y for _, y in batches])) == list(range(1280))
    assert len(reads) == 64


def test_a_compressed_shard_too_large_to_hold_is_copied_once(monkeypatch):
    monkeypatch.setattr(tar, "MAX_HELD_BYTES", 10)
    write_tar("a.tgz", numbered(range(100)), "w:gz")
    data, reads, opened = open_dataset("a.tgz"), [], tar.opened
    monkeypatch.setattr(tar, "opened", lambda shard: reads.append(shard) or opened(shard))
    batches = list(NDArrayIter(data["bin"], data["cls"], 2, shuffle=True, num_threads=0))
    assert all(list(map(int, x)) == y.tolist() for x, y in batches)
    assert len(reads) == tar.READS_BEFORE_COPY + 1


def test_images_of_several_formats_share_a_column():
    write_tar("a.tar", {"a.jpg": b"J", "b.png": b"P", "c.JPEG": b"E"})
    assert everything(open_dataset("a.tar")["image"]) == [b"J", b"P", b"E"]
    write_tar("b.tar", {"a.jpg": b"J", "a.png": b"P"})
    assert "image" not in open_dataset("b.tar")


@pytest.mark.parametrize(
    ("column", "value", "problem"),
    [
        ("txt", None, "lacks this field"),
        ("cls", None, "lacks this field"),
        ("cls", b"cat", "not a whole number: b'cat'"),
        ("txt", b"\xff", "is not text"),
        ("json", b"{", "is not JSON"),
    ],
)
def test_a_bad_member_is_named_or_skipped(column, value, problem):
    write_tar("0.tar", {f"{key}.{column}": b"1" for key in "abc"})
    write_tar(
        "1.tar", {f"d.{column}": b"1", "e.bin" if value is None else f"e.{column}": value or b""}
    )
    source = open_dataset("*.tar")[column]
    with pytest.raises(FormatError, match=f"1.tar: column '{column}', row 1, key 'e'.*{problem}"):
        list(NDArrayIter(source, batch_size=5))
    it = NDArrayIter(source, batch_size=5, on_error="skip")
    assert next(it).pad == 1 and list(it.skipped) == [4]


def test_an_npy_of_pickled_objects_is_refused():
    np.save(file := io.BytesIO(), np.array([{}]))
    write_tar("a.tar", {"a.npy": file.getvalue()})
    with pytest.raises(FormatError, match="key 'a' is not npy"):
        everything(open_dataset("a.tar")["npy"])


def test_a_shard_that_is_cut_damaged_or_joined_is_refused():
    write_tar("whole", numbered(range(2)))
    whole = Path("whole").read_bytes()
    variants = [whole[:size] for size in range(0, 4096 + 512, 128)]
    variants += [whole[:2048] + b"x" + whole[2049:], whole + whole, gzip.compress(whole)[:-9]]
    for number, content in enumerate(variants):
        Path(f"{number}.tar").write_bytes(content)
        with pytest.raises(FormatError, match=f"{number}.tar is damaged, cut short"):
            open_dataset(f"{number}.tar")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("a.bin", b"1"), ("a.BIN", b"2")], "several members named 'a.bin'"),
        ([(f"img.{n}.jpg", b"") for n in range(300)], "follows the first dot"),
        ([("README", b"")], "no samples"),
    ],
)
def test_ambiguous_shards_are_refused(members, message):
    write_tar("a.tar", members)
    with pytest.raises(FormatError, match=message):
        open_dataset("a.tar")


def test_truncating_an_open_shard_raises():
    write_tar("a.tar", numbered(range(20)))
    column = open_dataset("a.tar")["bin"]
    os.truncate("a.tar", 1000)
    with pytest.raises(FormatError, match=r"a\.tar has changed"):
        everything(column)


def test_an_index_is_reused_until_its_shard_changes(monkeypatch, capsys):
    scans, scan = [], tar_index.scan
    monkeypatch.setattr(tar_index, "scan", lambda shard: scans.append(shard) or scan(shard))
    write_tar("a.tar", numbered([1, 2]))
    write_tar("b.tar", numbered([3]))
    open_dataset("."), open_dataset(".")
    assert len(scans) == 2
    assert main(["index", "."]) == 0 and "3 samples in 2 shards" in capsys.readouterr().out
    assert everything(open_dataset(".", cache_dir=".other")["cls"]).tolist() == [1, 2, 3]
    assert len(scans) == 2
    write_tar("b.tar", numbered([4]))  # It keeps its size.
    os.utime("b.tar", (1, 1))
    Path("a.tar.ndindex").write_text("{")
    assert everything(open_dataset(".")["cls"]).tolist() == [1, 2, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's file descriptors")
def test_no_file_stays_open_however_many_shards_there_are():
    for shard in range(200):
        write_tar(f"{shard}.tar", numbered([shard]))
    data = open_dataset(".")
    before = len(os.listdir("/proc/self/fd"))
    assert list(map(int, everything(data["bin"]))) == list(range(200))
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_state_is_refused_for_other_samples_in_shards_of_the_same_size():
    def iterator():
        return NDArrayIter(open_dataset("a.tar")["cls"])

    write_tar("a.tar", numbered([1, 2]))
    state, size = iterator().state_dict(), os.path.getsize("a.tar")
    os.utime("a.tar", (1, 1))
    iterator().load_state_dict(state)
    write_tar("a.tar", numbered([2, 1]))
    assert os.path.getsize("a.tar") == size
    with pytest.raises(ValueError, match="1 files, 2 rows"):
        iterator().load_state_dict(state)


def test_a_sample_that_is_a_symbolic_link_is_refused():
    Path("a.bin").write_bytes(b"1")
    Path("b.bin").symlink_to("a.bin")
    for shard, dereference in ("links.tar", False), ("files.tar", True):
        with tarfile.open(shard, "w", dereference=dereference) as archive:
            archive.add("a.bin")
            archive.add("b.bin")
    with pytest.raises(FormatError, match=r"links\.tar: 'b\.bin' is a symbolic link"):
        open_dataset("links.tar")
    assert everything(open_dataset("files.tar")["bin"]) == [b"1", b"1"]
