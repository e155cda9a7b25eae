import datetime
import decimal
import pickle

import numpy as np
import pytest

import ndload
from ndload import FormatError, open_dataset
from ndload.testing import check_iterator

pa = pytest.importorskip("pyarrow")


def write(path, table, rows=3, new=pa.ipc.new_stream, **options):
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return path


def as_lists(rows):
    return [row.tolist() if isinstance(row, np.ndarray | np.generic) else row for row in rows]


def read_all(source):
    return as_lists(source.take(np.arange(len(source))))


N = 11
LISTS = [list(range(i % 4)) for i in range(N)]
WORDS = ["é" * (i % 3) for i in range(N)]
PAIRS = [[i, -i] for i in range(N)]
COLUMNS = {
    "int64": pa.array([2**63 - 1 - i for i in range(N)]),
    "uint8": pa.array(range(N), pa.uint8()),
    "float16": pa.array(np.arange(N, dtype=np.float16)),
    "bool": pa.array([i % 3 == 0 for i in range(N)]),
    "datetime64[us]": pa.array([datetime.datetime(2020, 1, 1 + i) for i in range(N)]),
    "datetime64[D]": pa.array([datetime.date(1960, 1, 1 + i) for i in range(N)]),
    "timedelta64[us]": pa.array([datetime.timedelta(i) for i in range(N)]),
    "int16 (2,)": pa.array(PAIRS, pa.list_(pa.int16(), 2)),
    "int8 (1, 2)": pa.array([[p] for p in PAIRS], pa.list_(pa.list_(pa.int8(), 2), 1)),
    "sequences of int32": pa.array(LISTS, pa.list_(pa.int32())),
    "sequences of int64": pa.array(LISTS, pa.large_list(pa.int64())),
    "sequences of bool": pa.array([[x > 1 for x in row] for row in LISTS]),
    "sequences of int8 (2,)": pa.array(
        [PAIRS[: i % 3] for i in range(N)], pa.list_(pa.list_(pa.int8(), 2))
    ),
    "sequences of datetime64[D]": pa.array([[datetime.date(2000, 1, 2)] * i for i in range(N)]),
    "text": pa.array(WORDS),
    "text/large": pa.array(WORDS, pa.large_string()),
    "text/view": pa.array(WORDS, pa.string_view()),
    "text/dictionary": pa.array(WORDS).dictionary_encode(),
    "text/polars' categories": pa.DictionaryArray.from_arrays(
        pa.array([i % 3 for i in range(N)], pa.uint32()), pa.array(WORDS[:3], pa.string_view())
    ),
    "int64/dictionary": pa.array([7, 9] * 5 + [1]).dictionary_encode(),
    "bytes": pa.array([word.encode() + b"\0" for word in WORDS]),
    "list<item: string>": pa.array([WORDS[:i] for i in range(N)]),
    "list<item: list<item: int64>>": pa.array([LISTS[:i] for i in range(N)]),
    "struct<a: int64>": pa.array([{"a": i} for i in range(N)]),
    "decimal128(3, 1)": pa.array([decimal.Decimal(f"{i}.1") for i in range(N)]),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("where", ["slices", "stream", "compressed file"])
def test_each_type_gives_the_values_that_pyarrow_does(tmp_path, name, where):
    array = COLUMNS[name]
    source = table = pa.table({"x": pa.chunked_array([array[:3], array[3:3], array[3:]])})
    if where == "stream":
        source = write(tmp_path / "no suffix", table)
    elif where == "compressed file":
        source = write(tmp_path / "a.feather", table, new=pa.ipc.new_file, compression="zstd")
    data = open_dataset(source)
    index = np.array([10, 0, 3, 3, 7, 2, 5])
    assert data.types == {"x": name.partition("/")[0]}
    assert as_lists(data["x"].take(index)) == [array[i].as_py() for i in index]
    assert read_all(pickle.loads(pickle.dumps(data))["x"]) == array.to_pylist()


NULLS = [
    (pa.array([1, None, 3]), 9, 9),
    (pa.array([True, None, False]), True, True),
    (pa.array(["a", None, "c"]), "?", "?"),
    (pa.array(["a", None, "c"]).dictionary_encode(), "", ""),
    (pa.array([[1], None, [2, 3]]), 9, []),
    (pa.array([[1], [4, None], [2, 3]]), 9, [4, 9]),
    (pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2)), 9, [9, 9]),
    (pa.array([[1, 2], [None, 5], [3, 4]], pa.list_(pa.int8(), 2)), 9, [9, 5]),
    (pa.array([[], [[None, 5]], [[3, 4]]], pa.list_(pa.list_(pa.int8(), 2))), 9, [[9, 5]]),
    (pa.array([{"a": 1}, None, {"a": 2}]), {}, {}),
]


@pytest.mark.parametrize(("array", "fill", "filled"), NULLS)
def test_a_null_raises_with_its_place_unless_it_is_filled(tmp_path, array, fill, filled):
    first, _, last = array.to_pylist()
    write(tmp_path / "0.arrow", pa.table({"x": array[:1]}))
    write(tmp_path / "1.arrow", pa.table({"x": array}))
    data = open_dataset(tmp_path)
    with pytest.raises(FormatError, match=r"1\.arrow: column 'x', row 1 is null"):
        read_all(data["x"])
    assert read_all(data.select([3, 1])["x"]) == [last, first]
    sliced = pa.table({"x": array[1:]})
    assert read_all(open_dataset(sliced, fill={"x": fill})["x"]) == [filled, last]


def test_a_fill_must_fit_its_column():
    table = pa.table({"x": [1, None], "s": ["a", None]})
    for fill in ({"x": 0.5}, {"s": 0}, {"y": 0}, 0):
        with pytest.raises((TypeError, ValueError), match="fill"):
            open_dataset(table, fill=fill)


def test_a_source_whose_first_row_fails_can_be_skipped():
    class Flawed(ndload.Source):
        def __len__(self):
            return 9

        def take(self, index):
            if 0 in index:
                raise OSError("unreadable")
            return index / 2

    column = open_dataset(pa.table({"x": [None, *np.arange(1, 9) / 2]}))["x"]
    for source in (Flawed(), column):
        it = ndload.NDArrayIter(source, batch_size=3, dtype="float32", on_error="skip")
        found = [x for batch in it for x in batch["data"][: 3 - batch.pad] * 2]
        assert (found, list(it.skipped)) == (list(range(1, 9)), [0])
    with pytest.raises(OSError, match="unreadable"):
        list(ndload.NDArrayIter(Flawed(), batch_size=3))


def test_text_goes_beside_sequences_unpadded():
    data = open_dataset(pa.table({"ids": [[1], [2, 3]], "name": ["a", "b"]}))
    it = ndload.BucketIter(data["ids"], data["name"], 2, buckets=1, shuffle=False)
    assert it.peek().label == [["a", "b"]] and data["name"].take([]) == []


def test_tensors_keep_their_shape():
    values = np.arange(24.0).reshape(4, 2, 3)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})
    assert read_all(open_dataset(table[1:])["x"]) == values[1:].tolist()
    lists = pa.table({"x": pa.ListArray.from_arrays([0, 1, 4], table["x"].chunk(0))})
    assert read_all(open_dataset(lists)["x"]) == [values[:1].tolist(), values[1:].tolist()]
    permuted = pa.FixedShapeTensorArray.from_numpy_ndarray(values.transpose(0, 2, 1))
    with pytest.raises(FormatError, match="'x' holds tensors with permuted axes"):
        open_dataset(pa.table({"x": permuted}))


def test_an_old_feather_file_is_named(tmp_path):
    (tmp_path / "a.feather").write_bytes(b"FEA1" + bytes(40) + b"FEA1")
    with pytest.raises(FormatError, match="Feather's version 1"):
        open_dataset(tmp_path / "a.feather")


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_every_cut_file_is_refused(tmp_path, new):
    whole = write(tmp_path / "a.arrow", pa.table({"x": range(7)}), new=new).read_bytes()
    for size in range(len(whole)):
        (tmp_path / "cut.arrow").write_bytes(whole[:size])
        with pytest.raises(FormatError, match=r"cut\.arrow"):
            open_dataset(tmp_path / "cut.arrow")


def test_a_damaged_byte_gives_values_or_a_format_error(tmp_path):
    table = pa.table({name: COLUMNS[name] for name in ("text", "sequences of int32", "int16 (2,)")})
    whole, refused = write(tmp_path / "a.arrow", table, 6).read_bytes(), 0
    for at in range(len(whole)):
        path = tmp_path / f"{at}.arrow"
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x90]) + whole[at + 1 :])
        try:
            data = open_dataset(path)
            for name in data.columns:
                data[name].take(np.arange(len(data)))
        except FormatError:
            refused += 1
    assert refused > 100


def test_files_must_agree_on_what_their_columns_hold(tmp_path):
    write(tmp_path / "0.arrow", pa.table({"x": [1], "s": ["a"]}))
    write(tmp_path / "1.arrow", pa.table({"s": pa.array(["b"], pa.large_string()), "x": [2]}))
    assert read_all(open_dataset(tmp_path)["s"]) == ["a", "b"]
    write(tmp_path / "2.arrow", pa.table({"x": [1.5], "s": ["a"]}))
    with pytest.raises(FormatError, match=r"'x' is int64 in .*0\.arrow, but float64 in .*2\.arrow"):
        open_dataset(tmp_path)
    write(tmp_path / "2.arrow", pa.table({"x": [1]}))
    with pytest.raises(FormatError, match=r"'s' is text in .* but missing"):
        open_dataset(tmp_path)


def test_iterators_keep_their_promises_on_many_chunks(tmp_path):
    table = pa.table({"ids": [[i] * (1 + i % 7) for i in range(90)], "y": range(90)})
    data = open_dataset(write(tmp_path / "a.arrow", table)).select(slice(5, None))
    check_iterator(lambda **o: ndload.NDArrayIter(data["y"], None, 8, shuffle=True, **o))
    check_iterator(lambda **o: ndload.BucketIter(data["ids"], data["y"], 8, **o))
    for batch in ndload.BucketIter(data["ids"], data["y"], 8):
        assert np.array_equal(batch.data[0][:, 0], batch.index + 5)
        assert np.array_equal(batch.lengths["data"], 1 + batch.label[0] % 7)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_data_frames_open(library):
    columns = {"x": [0.5, 1.5], "s": ["a", "b"], "ids": [[1], [2, 3]]}
    data = open_dataset(pytest.importorskip(library).DataFrame(columns))
    assert {name: read_all(data[name]) for name in data.columns} == columns


@pytest.fixture(scope="module")
def hub():
    datasets = pytest.importorskip("datasets")
    features = {
        "ids": datasets.List(datasets.Value("int32")),
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "grid": datasets.Array2D((2, 3), "float32"),
        "frames": datasets.Array2D((None, 2), "int16"),
        "image": datasets.Image(decode=False),
    }
    columns = {
        "ids": [[i] * (i % 5) for i in range(40)],
        "label": [i % 2 for i in range(40)],
        "grid": np.arange(240.0).reshape(40, 2, 3),
        "frames": [[[i, 1]] * (1 + i % 3) for i in range(40)],
        "image": [{"bytes": bytes([i]), "path": None} for i in range(40)],
    }
    return datasets, datasets.Dataset.from_dict(columns, datasets.Features(features))


def test_hugging_face_data_sets_give_the_rows_that_they_show(hub, tmp_path):
    datasets, whole = hub
    splits = whole.shuffle(0).filter(lambda row: row["ids"]).train_test_split(0.3, seed=1)
    splits.save_to_disk(tmp_path, num_shards={"train": 3, "test": 1})
    cases = [(each, each) for each in (whole, whole.select(range(3, 9)), splits["test"])]
    cases += [(tmp_path / "train", splits["train"])]
    cases += [(datasets.load_from_disk(tmp_path)["test"], splits["test"])]
    for source, expected in cases:
        data = open_dataset(source)
        assert data.classes == ["no", "yes"]
        assert data.types["grid"] == "float32 (2, 3)"
        assert data.types["frames"] == "sequences of int16 (2,)"
        for name in ("ids", "label", "grid", "frames"):
            assert read_all(data[name]) == list(expected[name])
        assert read_all(data["image"]) == [each["bytes"] for each in expected["image"]]
    for several in (splits, tmp_path):
        with pytest.raises(ValueError, match=r"several splits.*test"):
            open_dataset(several)
    with pytest.raises(ValueError, match="transform"):
        open_dataset(whole.with_transform(dict))


def test_what_map_or_an_earlier_save_leaves_is_not_read_as_more_rows(hub, tmp_path):
    datasets, whole = hub
    whole.save_to_disk(tmp_path / "part", num_shards=3)
    whole.save_to_disk(tmp_path / "part")
    datasets.load_from_disk(tmp_path / "part").map(lambda row: row)
    assert list(tmp_path.glob("part/cache-*.arrow"))
    assert len(open_dataset(tmp_path)) == len(open_dataset(tmp_path / "part")) == len(whole)


def test_a_mapped_hugging_face_data_set_pickles_without_its_rows(tmp_path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_dict({"x": range(50_000)}).save_to_disk(tmp_path, num_shards=2)
    mapped = datasets.load_from_disk(tmp_path).select(range(5, 40_000)).rename_column("x", "y")
    pickled = pickle.dumps(open_dataset(mapped)["y"])
    assert len(pickled) < 10_000
    assert read_all(pickle.loads(pickled)) == list(range(5, 40_000))


def test_packing_does_not_pass_over_a_null_list():
    table = pa.table({"ids": [[1, 2], None, [3, 4]]})
    with pytest.raises(FormatError, match="row 1 is null"):
        list(ndload.PackedIter(open_dataset(table)["ids"], 4, 2))
    for data in open_dataset(table).select([0, 2]), open_dataset(table, fill={"ids": 0}):
        (batch,) = ndload.PackedIter(data["ids"], 4, 1)
        assert sorted(batch.data[0].ravel()) == [1, 2, 3, 4]
