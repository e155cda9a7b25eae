import os
import stat

import numpy as np
import pytest

import ndload
from ndload import FormatError, open_dataset
from ndload.datasets import arrow_tables, parquet
from ndload.datasets.cache import Cache
from ndload.datasets.storage import LOCAL

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def write(path, *values):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"y": values}), path)


def values(data):
    return data["y"].take(np.arange(len(data))).tolist()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("d", [1, 2, 10, 11]),
        ("d/**", [1, 2, 10, 11]),
        ("d/p-1*", [1, 10, 11]),
        ("**/p-?.parquet", [1, 2]),
        ("d/p-{11..10}.parquet", [11, 10]),
        ("{d,e}/p-{1,1}*0.parquet", FileNotFoundError),
        (["e/[x]{a,b}", "d/p-{2,1}.parquet", "e/{07..07}.PARQUET"], [0, 2, 1, 7]),
        ("d/p-{1..3}.parquet", FileNotFoundError),
        ("d/*.arrow", FileNotFoundError),
        ("{0..9999}{0..9999}", ValueError),
        ([], ValueError),
        ([1], TypeError),
        ({"y": [1]}, TypeError),
        ("notes.txt", FormatError),
    ],
)
def test_paths_and_patterns_give_their_files_in_order(tmp_path, monkeypatch, source, expected):
    monkeypatch.chdir(tmp_path)
    for number in (1, 2, 10, 11):
        write(tmp_path / "d" / f"p-{number}.parquet", number)
    for debris in ("d/._p-1.parquet", "d/_temporary/p.parquet", "d/README.md", "notes.txt"):
        (tmp_path / debris).parent.mkdir(exist_ok=True)
        (tmp_path / debris).write_text("hello")
    write(tmp_path / "e" / "[x]{a,b}", 0)
    write(tmp_path / "e" / "07.PARQUET", 7)
    if isinstance(expected, list):
        assert values(open_dataset(source)) == expected
    else:
        with pytest.raises(expected):
            open_dataset(source)


def test_a_folder_of_several_splits_is_refused(tmp_path):
    write(tmp_path / "data" / "train-00000-of-00001.parquet", 1)
    assert values(open_dataset(tmp_path)) == [1]
    write(tmp_path / "data" / "test-00000-of-00001.parquet", 2)
    with pytest.raises(ValueError, match="several splits"):
        open_dataset(tmp_path)
    assert values(open_dataset(tmp_path / "data" / "*")) == [2, 1]


def test_select_and_split():
    data = open_dataset(pa.table({"y": range(100)}))
    assert values(data.select(slice(10, 20)).select([3, 3, 0])) == [13, 13, 10]
    assert values(data.select(np.arange(100) > 97)) == [98, 99]
    for wrong in ([100], [-1], [True], [0.5], 3):
        with pytest.raises((IndexError, TypeError)):
            data.select(wrong)
    train, test = map(values, data.split(0.1))
    assert len(test) == 10 and sorted(train + test) == list(range(100))
    assert test == values(data.split(10)[1]) != values(data.split(10, seed=1)[1])
    for wrong in (0, 1.0, 100, 0.001, float("nan")):
        with pytest.raises(ValueError, match="test_size"):
            data.split(wrong)
    first, second = (ndload.NDArrayIter(data.split(10, seed=s)[0]["y"]) for s in (0, 1))
    with pytest.raises(ValueError, match="saved with files="):
        second.load_state_dict(first.state_dict())


def test_many_files_are_scanned_once_and_again_after_a_change(tmp_path, monkeypatch):
    count, scanned, scan = arrow_tables.MANY_FILES, [], parquet._scan
    monkeypatch.setattr(parquet, "_scan", lambda file: scanned.append(file) or scan(file))
    for number in range(count):
        write(tmp_path / f"{number}.parquet", number)
    assert values(open_dataset(tmp_path)) == values(open_dataset(tmp_path)) == list(range(count))
    assert len(scanned) == count
    write(tmp_path / "0.parquet", 7, 8)
    assert values(open_dataset(tmp_path)) == [7, 8, *range(1, count)]


def test_the_cache_is_private_and_keeps_only_whole_current_entries(tmp_path):
    cache, path = Cache(tmp_path / "cache"), tmp_path / "file"

    def entry(also=lambda: None):
        def copy(draft):
            with open(draft, "wb") as file:
                file.write(path.read_bytes())
            also()

        with open(cache.entry("copy", [LOCAL.at(str(path))], copy), "rb") as file:
            return file.read()

    path.write_bytes(b"1")
    with pytest.raises(ZeroDivisionError):
        entry(lambda: 1 / 0)
    with pytest.raises(FormatError, match="has changed"):
        entry(lambda: path.write_bytes(b"22"))
    assert entry() == entry(lambda: 1 / 0) == b"22"
    path.write_bytes(b"333")
    assert entry() == b"333"
    assert sum(not name.endswith(".lock") for name in os.listdir(cache.folder)) == 1
    assert stat.S_IMODE(os.stat(cache.folder).st_mode) == 0o700
    os.chmod(cache.folder, 0o777)
    with pytest.raises(PermissionError, match="others can write"):
        entry()


def test_a_pattern_passes_over_marks_and_indexes(tmp_path):
    write(tmp_path / "0.parquet", 1)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "0.tar.ndindex").touch()
    assert values(open_dataset(tmp_path / "*")) == [1]


def test_a_delta_table_is_refused(tmp_path):
    write(tmp_path / "replaced.parquet", 1)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta table"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("index", [np.array([False, True]), [-1], [2], [[0]]])
def test_a_column_takes_row_numbers_only(index):
    data = open_dataset(pa.table({"y": [5, 6]}))
    for column in data["y"], data.select([1, 0])["y"]:
        with pytest.raises((TypeError, IndexError)):
            column.take(index)


@pytest.mark.parametrize("blank_first", [False, True])
@pytest.mark.parametrize(
    ("blank", "value", "fill", "filled"),
    [(None, 5, -1, -1), (None, "a", "", ""), (None, [1], 0, []), ([], [1], 0, [])],
)
def test_a_column_of_nulls_has_the_type_of_other_files(
    tmp_path, blank_first, blank, value, fill, filled
):
    write(tmp_path / ("0.parquet" if blank_first else "2.parquet"), blank)
    write(tmp_path / "1.parquet", value)
    rows = open_dataset(tmp_path, fill={"y": fill})["y"].take([0, 1] if blank_first else [1, 0])
    assert [np.asarray(row).tolist() for row in rows] == [filled, value]
    write(tmp_path / "3.parquet", 0.5)
    with pytest.raises(FormatError, match=r"in .*1\.parquet, but float64 in .*3\.parquet"):
        open_dataset(tmp_path)


def test_a_state_is_refused_for_the_same_rows_in_another_order(tmp_path):
    def iterator(rows):
        table = pa.table({"y": rows})
        with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
            writer.write_table(table)
        return ndload.NDArrayIter(open_dataset(tmp_path)["y"])

    state = iterator(np.arange(5000)).state_dict()
    iterator(np.arange(5000)).load_state_dict(state)
    with pytest.raises(ValueError, match="saved with files="):
        iterator(np.arange(5000)[::-1]).load_state_dict(state)


def test_a_pattern_passes_over_the_summaries_of_parquet_files(tmp_path):
    table, footers = pa.table({"x": [1, 2]}), []
    pq.write_to_dataset(table, tmp_path, metadata_collector=footers)
    pq.write_metadata(table.schema, tmp_path / "_common_metadata")
    pq.write_metadata(table.schema, tmp_path / "_metadata", footers)
    assert len(open_dataset(tmp_path / "*")) == len(pq.read_table(tmp_path))


def test_a_folder_with_no_file_of_a_known_name_says_what_to_do(tmp_path):
    with pytest.raises(FormatError, match="no files below it"):
        open_dataset(tmp_path)
    write(tmp_path / "000000_0", 1)
    with pytest.raises(FormatError, match=r"by a pattern, such as .*\*"):
        open_dataset(tmp_path, format="parquet")
    assert values(open_dataset(tmp_path / "*")) == [1]
