import os
import pickle
import shutil
import threading
from collections import Counter

import numpy as np
import pytest

import ndload
from ndload import FormatError, open_dataset
from ndload.datasets import parquet
from ndload.engine.plans import windows
from ndload.testing import check_iterator

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

N, GROUPS = 6000, 300


def matrix(values):
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, row = tmp_path_factory.mktemp("parquet"), np.arange(N)
    columns = {
        "nested": [{"a": i, "b": "x"} for i in range(N)],
        "x": matrix(np.stack([row, -row], 1)),
        "y": row,
        "ids": [[i] * (1 + i % 9) for i in range(N)],
    }
    for part in range(12):
        rows = pa.table(columns)[500 * part : 500 * (part + 1)]
        pq.write_table(rows, folder / f"part-{part}.parquet", N // GROUPS)
    (folder / "_SUCCESS").touch()
    return folder


@pytest.fixture
def decoded(monkeypatch):
    """Make the data ten windows large, and count how often each row group is decoded."""
    monkeypatch.setattr(windows, "WINDOW_BYTES", 20_000)
    monkeypatch.setattr(parquet, "LOOSE_BYTES", 5000)
    calls, chunk = [], parquet.ParquetTable.chunk
    monkeypatch.setattr(parquet.ParquetTable, "chunk", lambda *a: calls.append(a[1:]) or chunk(*a))
    return calls


def test_a_shuffled_epoch_decodes_each_used_row_group_once(folder, decoded, tmp_path):
    train, _ = open_dataset(folder, cache_dir=tmp_path).split(0.1)
    threads = threading.active_count()
    batches = list(ndload.NDArrayIter(train["x"], train["y"], 32, shuffle=True, num_threads=1))
    assert Counter(decoded) == Counter((g, name) for g in range(GROUPS) for name in "xy")
    assert all(np.array_equal(x, np.stack([y, -y], 1)) for x, y in batches)
    assert len({int(row) for _, y in batches for row in y}) == len(train) == 5400
    assert not os.listdir(tmp_path) and threading.active_count() == threads


def test_iterators_on_one_column_do_not_close_each_others_row_groups(folder, decoded):
    parts = open_dataset(folder).split(0.5)
    iterators = [ndload.NDArrayIter(part["y"], None, 20, True, seed=1) for part in parts]
    assert len(list(zip(*iterators, strict=True))) == 150
    assert len(decoded) <= 2 * GROUPS


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_promises_hold(folder, decoded, shuffle):
    data = open_dataset(folder / "part-{0..3}.parquet")
    check_iterator(lambda **o: ndload.NDArrayIter(data["x"], data["y"], 150, shuffle, **o))


def test_bucketing_and_packing_read_a_copy_that_is_made_once(folder, decoded, tmp_path):
    lists = pq.read_table([str(folder / f"part-{i}.parquet") for i in range(12)])["ids"]
    for _ in range(2):
        data = open_dataset(folder, cache_dir=tmp_path)
        ours, theirs = (
            ndload.BucketIter(data["ids"], data["y"], 64),
            ndload.BucketIter(lists, None, 64),
        )
        for a, b in zip(ours, theirs, strict=True):
            assert np.array_equal(a.data[0], b.data[0]) and np.array_equal(a.label[0], b.index)
    packed = [ndload.PackedIter(each, 32, 16) for each in (data["ids"], lists)]
    assert all(np.array_equal(a.data[0], b.data[0]) for a, b in zip(*packed, strict=True))
    counts = Counter(name for _, name in decoded)
    assert counts["ids"] == GROUPS and counts["y"] < 2 * GROUPS


def test_reading_a_whole_column_makes_no_copy(folder, decoded, tmp_path):
    column = pickle.loads(pickle.dumps(open_dataset(folder, cache_dir=tmp_path)["y"]))
    assert column.take(np.arange(N)).tolist() == list(range(N))
    assert not os.listdir(tmp_path)


def test_sorted_files_train_a_model_as_well_as_a_full_shuffle(tmp_path, decoded):
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(10), 2000)
    x = rng.normal(size=(10, 8))[y] + rng.normal(size=(len(y), 8))
    pq.write_table(pa.table({"x": matrix(x), "y": y}), tmp_path / "sorted.parquet", 50)
    data = open_dataset(tmp_path)

    def accuracy(x_source, y_source, **options):
        weights = np.zeros((8, 10))
        it = ndload.NDArrayIter(x_source, y_source, 50, **options)
        for rate, (inputs, labels) in zip(np.linspace(0.004, 0, len(it)), it, strict=True):
            odds = np.exp(inputs @ weights)
            weights -= rate * inputs.T @ (odds / odds.sum(1, keepdims=True) - np.eye(10)[labels])
        return np.mean((x @ weights).argmax(1) == y)

    by_window, full = accuracy(data["x"], data["y"], shuffle=True), accuracy(x, y, shuffle=True)
    assert ndload.NDArrayIter(data["x"], shuffle=True).state_dict()["plan"] == "by window"
    assert by_window > full - 0.005 and accuracy(x, y) < full - 0.05


def test_a_state_follows_the_files_and_is_refused_once_they_change(folder, tmp_path):
    def make(path):
        return ndload.NDArrayIter(open_dataset(path)["y"], None, 64)

    it = make(folder)
    it.next()
    moved = make(shutil.copytree(folder, tmp_path / "moved", copy_function=shutil.copy))
    moved.load_state_dict(it.state_dict())
    assert moved.next().index[0] == 64
    os.rename(tmp_path / "moved" / "part-0.parquet", tmp_path / "moved" / "part-99.parquet")
    with pytest.raises(ValueError, match="saved with files="):
        make(tmp_path / "moved").load_state_dict(it.state_dict())


def test_damage_names_its_file(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"y": np.arange(900)}), path, 300, write_page_checksum=True)
    whole, data = bytearray(path.read_bytes()), open_dataset(path)
    path.write_bytes(whole[:-9])
    with pytest.raises(FormatError, match=r"a\.parquet has changed since it was opened"):
        data["y"].take([0])
    with pytest.raises(FormatError, match=r"a\.parquet is damaged or cut short"):
        open_dataset(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FormatError, match="git lfs pull"):
        open_dataset(path)
    whole[2000] ^= 1
    path.write_bytes(whole)
    with pytest.raises(FormatError, match=r"a\.parquet: column 'y', row 300 or one after it"):
        list(ndload.NDArrayIter(open_dataset(path)["y"], None, 10, shuffle=True))


def test_empty_files_add_no_rows(tmp_path):
    pq.write_table(pa.table({"y": pa.array([], pa.int64())}), tmp_path / "0.parquet")
    assert list(ndload.NDArrayIter(open_dataset(tmp_path)["y"], shuffle=True)) == []
    pq.write_table(pa.table({"y": [4]}), tmp_path / "1.parquet")
    assert [b.data[0].item() for b in ndload.NDArrayIter(open_dataset(tmp_path)["y"])] == [4]


@pytest.mark.parametrize("library", ["pandas", "polars", "datasets"])
def test_other_libraries_files_open(tmp_path, library):
    module, path = pytest.importorskip(library), tmp_path / "data"
    columns = {"a.b": [0.5, 1.5], "s": ["a", "b"], "ids": [[1], [2, 3]], "ok": [True, False]}
    if library == "datasets":
        table = module.Dataset.from_dict(columns | {"label": ["x", "w"]})
        table.class_encode_column("label").to_parquet(str(path))
    else:
        frame = module.DataFrame(columns)
        (frame.write_parquet if library == "polars" else frame.to_parquet)(path)
    data = open_dataset(path)
    assert data.classes == (["w", "x"] if library == "datasets" else None)
    for name, values in columns.items():
        assert [np.asarray(row).tolist() for row in data[name].take([0, 1])] == values


def test_the_types_in_an_empty_file_do_not_count(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"ids": [[1], [2, 3]]})
    for number, part in enumerate([pandas.DataFrame(), frame, frame[:0], frame[1:]]):
        part.to_parquet(tmp_path / f"{number}.parquet")
    rows = next(ndload.NDArrayIter(open_dataset(tmp_path)["ids"], None, 3))["data"]
    assert [row.tolist() for row in rows] == [[1], [2, 3], [2, 3]]


def write_wide(path, rows, group_rows):
    values = np.arange(rows * 80, dtype=np.float32).reshape(rows, 80)
    pq.write_table(pa.table({f"f{i}": values[:, i] for i in range(80)}), path, group_rows)
    return values


def test_a_wide_file_is_not_opened_again_for_each_column(tmp_path, monkeypatch):
    values = np.vstack([write_wide(tmp_path / f"{rows}.parquet", rows, 5) for rows in (10, 20)])
    data, opened, open_file = open_dataset(tmp_path), [], pq.ParquetFile
    monkeypatch.setattr(pq, "ParquetFile", lambda *a, **k: opened.append(a) or open_file(*a, **k))
    for rows in np.split(np.arange(30), 6):
        assert np.array_equal([data[name].take(rows) for name in data.columns], values[rows].T)
    assert len(opened) == 2
    assert np.array_equal(pickle.loads(pickle.dumps(data))["f7"].take(range(30)), values[:, 7])


def test_many_small_columns_are_not_all_kept_in_memory(tmp_path, decoded):
    values = write_wide(tmp_path / "a.parquet", 400, 50)
    data, index = open_dataset(tmp_path, cache_dir=tmp_path / "cache"), np.arange(399, 0, -50)
    assert np.array_equal([data[name].take(index) for name in data.columns], values[index].T)
    in_memory = 80 - len(list(tmp_path.glob("cache/*/*-*")))
    assert 0 < in_memory * values[:, 0].nbytes <= parquet.LOOSE_COLUMNS * parquet.LOOSE_BYTES


def test_a_copy_is_made_of_files_that_encode_a_column_differently(tmp_path, decoded):
    words = [f"word {i}" for i in range(3000)]
    for name, index, path, some in ("a", "int8", None, words[:9]), ("b", "int16", "x", words[9:]):
        categories = pa.DictionaryArray.from_arrays(pa.array(range(len(some)), index), some)
        images = [{"bytes": word.encode(), "path": path} for word in some]
        table = pa.table({"word": categories, "image": images})
        pq.write_table(table, tmp_path / f"{name}.parquet", 200)
    data = open_dataset(tmp_path, cache_dir=tmp_path / "cache")
    for _ in range(3):
        assert data["word"].take(range(3000)) == words
        assert data["image"].take(range(3000)) == [word.encode() for word in words]
    assert len(list(tmp_path.glob("cache/*/*-*"))) == 2


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_nested_columns_of_pandas_and_of_polars_go_together(tmp_path, decoded, names):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    rows = [[{"word": str(i), "spans": [[i], []]}] * (i % 3) for i in range(1000)]
    first, second = (tmp_path / f"{name}.parquet" for name in names)
    pandas.DataFrame({"x": rows}).to_parquet(first, row_group_size=50)
    polars.DataFrame({"x": rows}).write_parquet(second, row_group_size=50)
    column = open_dataset([tmp_path / "a.parquet", tmp_path / "b.parquet"], cache_dir=tmp_path)["x"]
    for index in np.arange(2000).reshape(-1, 5).T:
        assert column.take(index) == [rows[i % 1000] for i in index]
    polars.DataFrame({"x": [[{"word": 1, "spans": [[1]]}]]}).write_parquet(second)
    with pytest.raises(FormatError, match="schemas differ"):
        open_dataset([first, second])
