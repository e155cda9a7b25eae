import hashlib
import multiprocessing
import os
import pickle
import random
import shutil
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ndload import FormatError
from ndload.recordio import MXIndexedRecordIO, MXRecordIO, RecordFile, unpack

NAMES = ["plain", "magic", "keys", "string_keys", "labels", "images", "faces", "uniform"]
MAGIC = b"\x0a\x23\xd7\xce"


def digest(data):
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("name", NAMES)
def test_every_reader_agrees_with_mxnet(files, manifest, name):
    path, expected = files / f"{name}.rec", manifest(name)
    keys, digests = [each["key"] for each in expected], [each["sha256"] for each in expected]
    records = RecordFile(path)
    assert records.keys.tolist() == keys
    assert records.offsets.tolist() == [each["offset"] for each in expected]
    assert [digest(each) for each in records] == digests
    assert [digest(records[i - len(keys)]) for i in range(len(keys))] == digests
    assert [digest(records.read(key)) for key in keys] == digests
    assert [digest(each) for each in MXRecordIO(path, "r")] == digests
    indexed = MXIndexedRecordIO(path.with_suffix(".idx"), path, "r", type(keys[0]))
    assert indexed.keys == keys
    assert indexed.idx == {each["key"]: each["offset"] for each in expected}
    assert [digest(indexed.read_idx(key)) for key in keys] == digests


@pytest.mark.parametrize(
    ("name", "count", "start"),
    [("image", 1, "697aff6e"), ("complete_records", 5, "ff083616"), ("split_records", 5, "5cfd7f")],
)
def test_other_projects_files(real_data, name, count, start):
    records = RecordFile(real_data / "recordio" / f"{name}.rec")
    assert len(records) == count
    assert digest(b"".join(records)).startswith(start)


def test_headers(files, manifest):
    records = RecordFile(files / "labels.rec")
    for position, expected in enumerate(manifest("labels")):
        for header, body in unpack(records[position]), records.unpack(position):
            assert (header.flag, header.id, header.id2) == tuple(
                expected[name] for name in ("flag", "id", "id2")
            )
            assert np.asarray(header.label).tolist() == expected["label"]
            assert digest(body) == expected["body_sha256"]
    assert records.headers(slice(None))["id"].tolist() == [r["id"] for r in manifest("labels")]


@pytest.mark.parametrize("record", [b"", bytes(23), struct.pack("<IfQQ", 2**32 - 1, 0, 0, 0)])
def test_unpack_refuses_a_short_record(record):
    with pytest.raises(FormatError, match=f"has {len(record)} bytes"):
        unpack(record)


def test_the_mxnet_reader_has_a_position(files):
    reader = MXIndexedRecordIO(files / "keys.idx", files / "keys.rec", "r")
    records = list(RecordFile(files / "keys.rec"))
    assert reader.read_idx(3) == records[1]
    assert [reader.read(), reader.read(), reader.read()] == [records[2], records[3], None]
    reader.seek(7)
    assert reader.read() == records[2]
    reader.reset()
    assert reader.read() == records[0]
    with pytest.raises(ValueError, match="not open for writing"):
        reader.write(b"")
    reader.close()
    with pytest.raises(ValueError, match="not open for reading"):
        reader.read()


@pytest.mark.parametrize("span", [50, 10**4, 2**62])
@pytest.mark.parametrize("order", [sorted, list])
def test_keys_are_found_as_in_a_dict(write, span, order):
    keys = order(random.Random(0).sample(range(-5, span - 5), 50))
    records = RecordFile(write({key: b"%d" % key for key in keys}))
    assert records.keys.dtype == np.int64
    for key in keys:
        assert records.read(key) == records.read(np.int64(key)) == b"%d" % key
    for key in {key + step for key in keys for step in (-1, 1)} - set(keys):
        with pytest.raises(KeyError):
            records.read(key)
    for key in 0.5, str(keys[0]), None, 2**70, float("nan"):
        with pytest.raises(KeyError):
            records.read(key)


def test_bad_positions(files):
    records = RecordFile(files / "keys.rec")
    with pytest.raises(IndexError, match="has 4"):
        records[4]
    with pytest.raises(TypeError, match="slice"):
        records[1:]


@pytest.mark.parametrize("name", ["plain", "magic", "images", "faces"])
def test_a_missing_index_is_rebuilt(files, tmp_path, name):
    original = RecordFile(files / f"{name}.rec")
    rebuilt = RecordFile(shutil.copy(original.path, tmp_path))
    assert rebuilt.keys.tolist() == original.keys.tolist()
    assert list(rebuilt) == list(original)
    assert os.listdir(tmp_path) == [f"{name}.rec"]


def test_a_file_with_no_records(write):
    path = write([])
    assert list(RecordFile(path)) == list(pickle.loads(pickle.dumps(RecordFile(path)))) == []
    assert MXRecordIO(path, "r").read() is None


def test_every_cut_inside_a_record_is_an_error(files, manifest, tmp_path):
    data, starts = (files / "magic.rec").read_bytes(), [r["offset"] for r in manifest("magic")]
    for size in range(len(data)):
        path = tmp_path / f"{size}.rec"
        path.write_bytes(data[:size])
        with pytest.raises(FormatError, match=rf"{size}\.rec: key \d, offset \d+: .*truncated"):
            RecordFile(path, files / "magic.idx")
        if size in starts:
            assert len(list(MXRecordIO(path, "r"))) == starts.index(size)
            continue
        for read in RecordFile, lambda path: list(MXRecordIO(path, "r")):
            with pytest.raises(FormatError, match="truncated"):
                read(path)


@pytest.mark.parametrize(
    ("offset", "reason"),
    [(168, "truncated"), (10**15, "truncated"), (2, "no record"), (4, "no record"), (8, "no rec")],
)
def test_a_wrong_offset(files, tmp_path, offset, reason):
    index = tmp_path / "wrong.idx"
    index.write_text(f"5\t{offset}\n")
    reader = MXIndexedRecordIO(index, files / "magic.rec", "r")
    for read in reader.read_idx, reader.seek, lambda _: RecordFile(files / "magic.rec", index):
        with pytest.raises(FormatError, match=f"magic.rec: key 5, offset {offset}: .*{reason}"):
            read(5)


def test_a_missing_part(tmp_path):
    path = tmp_path / "parts.rec"
    path.write_bytes(MAGIC + struct.pack("<I", 1 << 29) + MAGIC + bytes(4))
    with pytest.raises(FormatError, match=r"offset 0: .*several parts"):
        RecordFile(path)


def test_an_index_of_another_file(files):
    with pytest.raises(FormatError, match="another file"):
        RecordFile(files / "faces.rec", files / "uniform.idx")


@pytest.mark.parametrize("kept", [slice(0, 2), slice(1, 3), slice(0, 0)])
def test_a_partial_index_must_be_asked_for(write, kept):
    path = write([b"a", b"b", b"c"])
    index = path.with_suffix(".idx")
    index.write_text("".join(index.read_text().splitlines(True)[kept]))
    with pytest.raises(FormatError, match="incomplete"):
        RecordFile(path)
    assert list(RecordFile(path, index)) == [b"a", b"b", b"c"][kept]


@pytest.mark.parametrize("key", [7, "cat"])
def test_a_repeated_key_is_ambiguous_but_loses_nothing(write, key):
    path = write([b"a", b"b"])
    path.with_suffix(".idx").write_text(f"{key}\t0\n{key}\t12\n")
    assert list(RecordFile(path)) == [b"a", b"b"]
    with pytest.raises(FormatError, match="more than once"):
        RecordFile(path).read(key)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not let a mapped file shrink")
def test_a_file_that_shrinks_while_open(write):
    path = write([bytes(50_000)] * 2)
    records = RecordFile(path)
    os.truncate(path, 8)
    time.sleep(0.001)
    with pytest.raises(FormatError, match="while it was open"):
        records[1]


@pytest.mark.skipif(os.name == "nt", reason="needs sparse files")
def test_above_4_gib(tmp_path):
    path, size = tmp_path / "large.rec", 2**29 - 4
    with open(path, "wb") as file:
        for _ in range(9):
            file.write(MAGIC + struct.pack("<I", size))
            file.seek(size, os.SEEK_CUR)
        last = file.tell()
        file.write(MAGIC + struct.pack("<I", 4) + b"last")
    assert last > 2**32
    assert RecordFile(path)[9] == b"last"
    (tmp_path / "one.idx").write_text(f"{2**40}\t{last}\n")
    assert RecordFile(path, tmp_path / "one.idx").read(2**40) == b"last"


def test_threads_share_a_reader(write):
    keys = random.Random(0).sample(range(10**6), 2000)
    path = write({key: b"%d" % key for key in keys})
    indexed = MXIndexedRecordIO(path.with_suffix(".idx"), path, "r")
    for read in RecordFile(path).read, indexed.read_idx:
        with ThreadPoolExecutor(4) as threads:
            results = threads.map(lambda _, read=read: [int(read(k)) for k in keys], range(4))
        assert list(results) == [keys] * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_has_its_own_position(write):
    path = write([b"a", b"b"])
    records, reader = RecordFile(path), MXRecordIO(path, "r")

    def child():
        assert list(records) == list(reader) == [b"a", b"b"]

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert reader.read() == b"a"


def test_pickling_is_by_path_and_leaves_the_original_open(write):
    records = [bytes([i]) * 10_000 for i in range(3)]
    path = write(records)
    reader = MXIndexedRecordIO(path.with_suffix(".idx"), path, "r")
    reader.read()
    saved = pickle.dumps((RecordFile(path), reader))
    assert len(saved) < 2000
    assert [list(each) for each in pickle.loads(saved)] == [records, records]
    assert reader.read() == records[1]
    write(records[:2])
    with pytest.raises(FormatError, match="has changed"):
        pickle.loads(saved)
