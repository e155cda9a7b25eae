import json
import os
import pickle
import shutil
import struct
import tracemalloc

import numpy as np
import pytest

from ndload import FormatError, PackedIter, TokenIter, open_dataset
from ndload.datasets import tokens


def sequences(data):
    return [row.tolist() for row in data["tokens"].take(np.arange(len(data)))]


@pytest.fixture
def written(golden):
    """What Megatron-Core reads from the files that it wrote."""
    return json.loads((golden / "tokens" / "expected.json").read_text())


@pytest.fixture
def pair(golden, tmp_path):
    for suffix in (".bin", ".idx"):
        shutil.copyfile(golden / "tokens" / f"uint16{suffix}", tmp_path / f"x{suffix}")
    return tmp_path / "x.bin", tmp_path / "x.idx"


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize("suffix", ["bin", "idx", "*"])
@pytest.mark.parametrize("name", ["uint16", "int32"])
def test_megatrons_files_read_as_it_reads_them(golden, written, name, suffix):
    data = open_dataset(golden / "tokens" / f"{name}.{suffix}")
    assert sequences(data) == sequences(pickle.loads(pickle.dumps(data))) == written[name]
    assert data["tokens"].dtype == name


def test_a_prefix_stands_for_its_pair(golden, written):
    prefixes = [golden / "tokens" / name for name in ("int32", "uint16")]
    expected = written["int32"] + written["uint16"]
    assert sequences(open_dataset(prefixes)) == expected
    assert sequences(open_dataset(golden / "tokens" / "{int32,uint16}")) == expected


@pytest.mark.parametrize("length", [1, 4, 15])
def test_rows_run_across_selected_sequences(golden, written, length):
    chosen = [9, 2, 2, 10, 0, 5, 4, 1, 3, 7]
    stream = [token for number in chosen for token in written["uint16"][number]]
    column = open_dataset(golden / "tokens" / "uint16").select(chosen)["tokens"]
    data, label = next(pickle.loads(pickle.dumps(TokenIter(column, length, 99, shuffle=False))))
    assert data.size == (len(stream) - 1) // length * length > 0
    assert data.ravel().tolist() == stream[: data.size]
    assert label.ravel().tolist() == stream[1 : data.size + 1]


@pytest.mark.skipif(os.name == "nt", reason="needs sparse files")
def test_a_selection_of_large_files_is_not_read_whole(tmp_path):
    for number in range(3):
        with open(tmp_path / f"{number}.bin", "wb") as file:
            file.write(struct.pack("<H", number + 1))
            file.truncate(2 * 10**11)
    chosen = open_dataset(tmp_path, dtype="u2").select([2, 0])
    batch = TokenIter(chosen["tokens"], 2, 2).load([0, 10**11 // 2 - 1], 0)
    assert batch["data"].tolist() == [[3, 0], [0, 0]]
    assert batch.label[0].tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("most_maps", [0, tokens.MOST_MAPS])
def test_rows_run_across_files_of_all_kinds(golden, written, tmp_path, monkeypatch, most_maps):
    monkeypatch.setattr(tokens, "MOST_MAPS", most_maps)
    header = np.zeros(256, "<i4")
    header[:3] = 20240520, 1, 2
    (tmp_path / "a.bin").write_bytes(header.tobytes() + struct.pack("<2H", 65535, 2))
    header[:3] = 20240801, 7, 0
    (tmp_path / "b.bin").write_bytes(header.tobytes())
    header[2] = 1
    (tmp_path / "c.bin").write_bytes(header.tobytes() + struct.pack("<I", 2**32 - 1))
    data = open_dataset([tmp_path, golden / "tokens"])
    documents = [[65535, 2], [], [2**32 - 1], *written["int32"], *written["uint16"]]
    assert sequences(data) == documents
    stream = [token for document in documents for token in document]
    for column in (data["tokens"], data.select(slice(None))["tokens"]):
        batch = next(TokenIter(column, 5, 100, shuffle=False))
        assert batch["data"].ravel().tolist() == stream[:100]
        assert batch.label[0].ravel().tolist() == stream[1:101]


@pytest.mark.parametrize(
    ("offset", "data", "message"),
    [
        (0, b"X", "does not start"),
        (9, b"\2", "version 2"),
        (17, b"\7", "type code 7"),
        (18, b"\xff" * 8, "damaged: it has 214 bytes"),
        (34 + 4 * 3, struct.pack("<i", -5), "sequence 3 has -5 tokens"),
        (34 + 44, b"\2", "sequence 0 starts at byte 2"),
        (34 + 44 + 8 * 6, struct.pack("<q", -(2**31)), "sequence 6 starts at -2147483648"),
        (34 + 4 * 10, b"\7", r"sequence 10 .*x\.bin ends at 82"),
    ],
)
def test_damage_to_an_index_is_placed(pair, offset, data, message):
    patch(pair[1], offset, data)
    with pytest.raises(FormatError, match=message):
        open_dataset(pair[0])


def test_the_middle_of_a_large_index_is_checked_when_it_is_used(pair, monkeypatch):
    monkeypatch.setattr(tokens, "CHECKED_AT_ONCE", 4)
    patch(pair[1], 34 + 4 * 5, b"\1")
    data = open_dataset(pair[0])
    with pytest.raises(FormatError, match="sequence 5 has 1 tokens"):
        sequences(data)


def test_rows_of_tokens_do_not_depend_on_the_unchecked_middle_of_an_index(pair, monkeypatch):
    def rows(data):
        return [batch.data[0].tolist() for batch in TokenIter(data["tokens"], 4, 2)]

    monkeypatch.setattr(tokens, "CHECKED_AT_ONCE", 4)
    sound = rows(open_dataset(pair[0]))
    patch(pair[1], 34 + 4 * 5, b"\1")
    data = open_dataset(pair[0])
    assert rows(data) == sound
    with pytest.raises(FormatError, match="sequence 5 has 1 tokens"):
        rows(data.select(slice(1, None)))


def test_bare_tokens_need_a_dtype_that_fits(pair, tmp_path):
    np.arange(5, dtype="u2").tofile(path := tmp_path / "train.bin")
    assert sequences(open_dataset(path, dtype="uint16")) == [[0, 1, 2, 3, 4]]
    np.save(tmp_path / "x.npy", np.arange(4))
    for file, dtype, message in [
        (path, None, "pass their dtype"),
        (path, "uint32", "no whole number"),
        (path, "float16", "must be an integer"),
        (pair[0], "int32", "holds uint16"),
        (tmp_path / "x.npy", "int64", "ndload.load"),
    ]:
        with pytest.raises(ValueError, match=message):
            open_dataset(file, format="tokens", dtype=dtype)


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "x.bin").write_bytes(struct.pack("<3i", 20240520, 1, 9) + bytes(1020))
    with pytest.raises(FormatError, match="header says 9 tokens"):
        open_dataset(tmp_path / "x.bin")


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors as Linux does")
def test_many_files_hold_few_descriptors(tmp_path):
    for number in range(600):
        np.full(3, number, "u2").tofile(tmp_path / f"{number}.bin")
    before = len(os.listdir("/proc/self/fd"))
    it = TokenIter(open_dataset(tmp_path, dtype="u2")["tokens"], 3, 1000, shuffle=False)
    assert next(it)["data"][:, 0].tolist() == list(range(599))
    assert len(os.listdir("/proc/self/fd")) <= before + tokens.MOST_MAPS


@pytest.mark.skipif(os.name == "nt", reason="needs sparse files")
def test_a_trillion_tokens_need_no_index(tmp_path):
    for number in range(10):
        with open(tmp_path / f"{number}.bin", "wb") as file:
            file.truncate(2 * 10**11)
    it = TokenIter(open_dataset(tmp_path, dtype="u2")["tokens"], 2048, 4)
    assert it.num_samples == (10**12 - 1) // 2048
    assert next(it)["data"].shape == (4, 2048) and len(pickle.dumps(it)) < 10_000


@pytest.mark.parametrize("chosen", [None, [1, 0]])
def test_packing_reads_only_its_pieces_of_a_long_file(tmp_path, chosen):
    for number, half in enumerate(np.arange(1 << 22, dtype=np.int32).reshape(2, -1)):
        half.tofile(tmp_path / f"{number}.bin")
    data = open_dataset(tmp_path, dtype="int32")
    column = (data if chosen is None else data.select(chosen))["tokens"]
    tracemalloc.start()
    try:
        rows, _ = next(PackedIter(column, 1024, 4))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 << 20  # A file has 8 MiB.
    assert rows.shape == (4, 1024) and (np.diff(rows) == 1).all() and not (rows[:, 0] % 1024).any()
