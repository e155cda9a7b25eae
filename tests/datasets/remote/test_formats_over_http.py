"""What each format must do to be read in parts."""

import contextlib
import json
import pickle
import struct

import numpy as np
import pyarrow as pa
import pytest

import ndload
from ndload import FormatError, recordio
from ndload.datasets.remote import columns, objects
from ndload.testing import check_iterator
from tests.datasets.remote.serving import body, write_shard


def everything(column):
    rows = column.take(np.arange(len(column)))
    return [row.tolist() if hasattr(row, "tolist") else row for row in rows]


def assert_same(ours, local):
    assert (ours.types, ours.classes) == (local.types, local.classes)
    for name in local.columns:
        assert everything(ours[name]) == everything(local[name])


def test_an_unindexed_shard_of_large_files_is_not_read_to_be_opened(server, folder):
    write_shard(folder / "a.tar", range(8), size=2 * objects.WORTH_A_HOP)
    assert everything(ndload.open_dataset(f"{server.url}/a.tar")["cls"]) == list(range(8))
    assert server.sent.total() < 0.05 * (folder / "a.tar").stat().st_size


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("kind", ["file", "deltas", "replaced"])
def test_arrow_dictionaries_are_read_as_their_values(server, folder, kind, compression):
    words = [["a", "b"], ["a", "b", "c"], ["z", "y"] if kind == "replaced" else list("abcd")]
    arrays = [pa.DictionaryArray.from_arrays([len(w) - 1, 0], w) for w in words]
    parts = [pa.record_batch({"word": each, "again": each, "n": [1, 2]}) for each in arrays]
    options = pa.ipc.IpcWriteOptions(compression=compression, emit_dictionary_deltas=True)
    new = pa.ipc.new_file if kind == "file" else pa.ipc.new_stream
    with new(folder / "a.arrow", parts[0].schema, options=options) as writer:
        for part in parts:
            writer.write_batch(part)
    data = ndload.open_dataset(f"{server.url}/a.arrow")
    for name in "word", "again":
        assert everything(data[name]) == [word for each in arrays for word in each.to_pylist()]


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_an_arrow_file_from_before_version_0_15_has_all_its_rows(server, folder, new):
    table, options = pa.table({"x": range(7)}), pa.ipc.IpcWriteOptions(use_legacy_format=True)
    with new(folder / "a.arrow", table.schema, options=options) as writer:
        writer.write_table(table, 4)
    for at in server.url, folder:
        assert everything(ndload.open_dataset(f"{at}/a.arrow")["x"]) == list(range(7))


def test_arrow_files_of_polars_open(server, folder):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"s": ["a", "b" * 20], "c": ["x", "y"], "ids": [[1], [2, 3]]})
    frame.cast({"c": polars.Categorical}).write_ipc(folder / "a.arrow")
    assert_same(*(ndload.open_dataset(f"{at}/a.arrow") for at in (server.url, folder)))


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_cut_or_damaged_arrow_file_gives_values_or_a_format_error(server, folder, new):
    with new(folder / "whole", pa.schema({"x": pa.int64()})) as writer:
        writer.write_table(pa.table({"x": range(7)}), 4)
    whole = (folder / "whole").read_bytes()
    for at in range(4, len(whole), 28):
        (folder / f"cut{at}.arrow").write_bytes(whole[:at])
        with pytest.raises(FormatError, match=f"cut{at}"):
            ndload.open_dataset(f"{server.url}/cut{at}.arrow")
        (folder / f"{at}.arrow").write_bytes(whole[:at] + b"\x90" + whole[at + 1 :])
        with contextlib.suppress(FormatError):
            assert len(everything(ndload.open_dataset(f"{server.url}/{at}.arrow")["x"])) == 7


def write_records(path, labels):
    with recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "w") as out:
        for n, label in enumerate(labels):
            out.write_idx(n, recordio.pack(recordio.IRHeader(0, label, n, 0), body(n, 50)))


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("labels", [[3, 1], [0.5, 2], [[1, 2], [3, 4]], [[1, 2], [3], 4]])
def test_records_have_the_labels_of_their_local_copy(server, folder, labels, indexed):
    write_records(folder / "0.rec", labels)
    write_records(folder / "1.rec", [])
    write_records(folder / "2.rec", labels[::-1])
    if not indexed:
        (folder / "2.idx").unlink()
    assert_same(*(ndload.open_dataset(f"{at}/{{0..2}}.rec") for at in (server.url, folder)))


def test_records_are_renumbered_and_faces_keep_only_images(server, folder):
    write_records(folder / "a.rec", [0, 1])
    (folder / "a.classes.json").write_text(json.dumps(["dog", "cat"]))
    data = ndload.open_dataset(f"{server.url}/a.rec", classes=["ant", "cat", "dog"])
    assert everything(data["label"]) == [2, 1]
    records = [([3, 4], b""), ([7, 1], b"one"), (8, b"two"), ([1, 3], b"")]
    with recordio.MXIndexedRecordIO(folder / "f.idx", folder / "f.rec", "w") as out:
        for key in 1, 2, 0, 3:
            label, image = records[key]
            out.write_idx(key, recordio.pack(recordio.IRHeader(0, label, key, 0), image))
    faces = ndload.open_dataset(f"{server.url}/f.rec")
    assert everything(faces["label"]) == [7, 8] and everything(faces["image"]) == [b"one", b"two"]


def test_a_label_of_another_kind_and_a_short_index_raise(server, folder):
    write_records(folder / "a.rec", [1, 0.5, *[1] * 200])
    data = ndload.open_dataset(f"{server.url}/a.rec")
    with pytest.raises(OSError, match=r"a\.rec: offset 84: the label \[0\.5\]"):
        next(ndload.NDArrayIter(data["label"], None, 8, on_error="skip"))
    (folder / "a.idx").write_text("0\t0\n1\t84\n")
    with pytest.raises(FormatError, match="index is incomplete"):
        ndload.open_dataset(f"{server.url}/a.rec")


TOKENS, LIMIT = 800_000, 900_000  # Token n is n, so they take 3.2 MB.


@pytest.fixture
def tokens(server, folder):
    for number, part in enumerate(
        np.split(np.arange(TOKENS, dtype="u4"), [5, 5, 300_001, 555_555])
    ):
        part.tofile(folder / f"{number}.bin")
    return ndload.open_dataset(f"{server.url}/", dtype="u4", cache_limit=LIMIT)


def rows_of(it):
    batches = list(it)
    for batch in batches:
        np.testing.assert_equal(batch.label[0][:, :-1], batch.data[0][:, 1:])
    return np.concatenate([batch.data[0] for batch in batches])


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_rank_fetches_its_share_of_tokens_that_exceed_the_cache(server, tokens, shuffle):
    rows = []
    for rank in range(2):
        server.sent.clear()
        it = ndload.TokenIter(
            tokens["tokens"], 150, 64, shuffle=shuffle, num_parts=2, part_index=rank
        )
        rows.append(rows_of(pickle.loads(pickle.dumps(it))))
        assert server.sent.total() < 0.65 * 4 * TOKENS
    rows = np.concatenate(rows)
    assert (np.diff(rows[:, 0]) < 0).any() == shuffle
    np.testing.assert_equal(rows[np.argsort(rows[:, 0])].ravel(), np.arange(rows.size))
    assert len(rows) == (TOKENS - 1) // 150


def test_only_the_selected_token_files_are_fetched(server, tokens):
    server.sent.clear()
    rows = rows_of(ndload.TokenIter(tokens.select([0, 4])["tokens"], 100, 64))
    expected = np.r_[0:5, 555_555:TOKENS]
    np.testing.assert_equal(np.sort(rows.ravel()), expected[: rows.size])
    assert server.sent.total() < 1.1 * 4 * len(expected)
    with pytest.raises(OSError, match=f"another order.*cache_limit={LIMIT}"):
        ndload.TokenIter(tokens.select([4, 0])["tokens"], 100, 64)


def test_a_split_of_documents_may_exceed_the_cache(server, folder):
    count, length = TOKENS // 40, 40
    np.arange(TOKENS, dtype="i4").tofile(folder / "a.bin")
    header, numbers = (
        struct.pack("<9sQBQQ", b"MMIDIDX", 1, 4, count, count + 1),
        np.arange(count + 1),
    )
    tables = np.full(count, length, "i4"), numbers[:-1] * 4 * length, numbers
    (folder / "a.idx").write_bytes(header + b"".join(map(np.ndarray.tobytes, tables)))
    ours, local = (
        ndload.open_dataset(f"{at}/a.bin", cache_limit=LIMIT) for at in (server.url, folder)
    )
    its = [ndload.TokenIter(data.split(0.1)[0]["tokens"], 100, 64) for data in (ours, local)]
    server.sent.clear()
    np.testing.assert_equal(*(np.unique(rows_of(it), axis=0) for it in its))
    assert server.sent.total() < 1.25 * 4 * TOKENS


def test_megatrons_files_read_as_their_local_copy(server, folder, golden, monkeypatch):
    monkeypatch.setattr(columns, "PIECE_BYTES", 16)
    for name in ("uint16.bin", "uint16.idx"):
        (folder / name).write_bytes((golden / "tokens" / name).read_bytes())
    ours, local = (ndload.open_dataset(f"{at}/uint16.bin") for at in (server.url, folder))
    assert_same(ours, local)
    ours, local = (each.split(3)[0]["tokens"] for each in (ours, local))
    np.testing.assert_equal(
        *(rows_of(ndload.TokenIter(t, 3, 2, shuffle=False)) for t in (ours, local))
    )
    check_iterator(lambda **options: ndload.TokenIter(ours, 2, 2, **options))
