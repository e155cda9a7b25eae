import numpy as np
import pytest

from ndload import FormatError
from ndload.datasets.recordio.lists import read_image_list, read_index

RESAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\t\n\n"),
    "spaces": lambda text: text.replace("\t", "  "),
    "commas": lambda text: text.replace("\t", ", "),
    "semicolons": lambda text: text.replace("\t", ";").replace("\n", ";\n;;\n"),
    "quotes": lambda text: '"' + text.replace("\t", '","').replace("\n", '"\n"')[:-1],
    "comment": lambda text: "# Exported 2025-05-20\n" + text,
    "whole numbers with a point": lambda text: text.replace("3\t", "3.0\t"),
    "title": lambda text: "Training set\n\nkey\tvalue\n" + text,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "list"


@pytest.mark.parametrize("form", RESAVED)
def test_as_people_save_them(path, form):
    path.write_bytes(RESAVED[form]("10\t0\n3\t12\n").encode())
    assert [each.tolist() for each in read_index(path)] == [[10, 3], [0, 12]]
    path.write_bytes(RESAVED[form]("7\t1.000000\t-0.5\ta/é.jpg\n2\t3\t4\t5.jpg\n").encode())
    ids, labels, paths = read_image_list(path)
    assert (ids.tolist(), [row.tolist() for row in labels]) == ([7, 2], [[1, -0.5], [3, 4]])
    assert paths == ["a/é.jpg", "5.jpg"]


def test_a_key_that_is_a_number_in_another_notation_stays_text(path):
    path.write_text("1e3\t0\n2\t12\n")
    assert read_index(path)[0].tolist() == ["1e3", "2"]


def test_a_long_index(path):
    table = np.random.default_rng(0).integers(0, 10 ** np.arange(1, 19).repeat(8000), (2, 144_000))
    path.write_text("".join(f"{key}\t{offset}\n" for key, offset in table.T.tolist()))
    assert np.array_equal(read_index(path), table)


@pytest.mark.parametrize("line", ["7", "7\tx", "7\t-4", "7\t1\t2", "7\t1.5", f"7\t{2**63}", "end"])
def test_a_bad_index_line_is_named(path, line):
    path.write_text(f"1\t0\n\n{line}\n")
    with pytest.raises(FormatError, match="list, line 3: "):
        read_index(path)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("2\ta.jpg", "expected an id"),
        ("1\t0\tb.jpg", "repeated"),
        ("x\t0\tb.jpg", "whole number"),
        ("2\t0,5\tb.jpg", "not all numbers"),
    ],
)
def test_a_bad_list_line_is_named(path, line, reason):
    path.write_text(f"1\t0\ta.jpg\n{line}\n")
    with pytest.raises(FormatError, match=f"list, line 2: .*{reason}"):
        read_image_list(path)
