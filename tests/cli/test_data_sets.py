import json

import pytest

import ndload
from ndload.cli.main import main

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.fixture
def folder(tmp_path):
    for name in ("a", "b"):
        pq.write_table(pa.table({"y": [1, 2], "s\x1b": ["a", "b"]}), tmp_path / f"{name}.parquet")
    return tmp_path


def test_inspect_lists_the_columns_of_a_folder_a_pattern_or_a_file(folder, capsys):
    for location in (folder, folder / "*.parquet"):
        assert main(["inspect", str(location)]) == 0
        lines = ["column  type", "y       int64", r"s\x1b   text", "parquet, 4 rows in 2 files"]
        assert capsys.readouterr().out.splitlines() == lines
    assert main(["inspect", str(folder / "a.parquet"), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["rows"], facts["files"]) == (2, [str(folder / "a.parquet")])


def test_load_and_pack_say_what_to_call(folder, capsys):
    with pa.ipc.new_stream(str(folder / "stream"), pa.schema({"y": pa.int8()})):
        pass
    for path in (folder, folder / "a.parquet", folder / "stream"):
        with pytest.raises((ndload.FormatError, IsADirectoryError), match="open_dataset"):
            ndload.load(path)
        assert main(["pack", str(path), str(folder / "out.rec")]) == 1
        assert "open_dataset" in capsys.readouterr().err
