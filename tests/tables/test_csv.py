import csv
import sys

import numpy as np
import pandas
import pytest

from ndload import CSVIter, FormatError
from ndload.text import chunks as text

ROWS = [[1.5, -2, 3], [4, 5.25, 6], [7, 8, 900]]


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    """Return the data and the labels of some text, as lists."""

    def read(content, **options):
        [(data, label)] = CSVIter(write(content), batch_size=10**6, **options)
        return data.tolist(), label.tolist()

    return read


def lines(row, rows=ROWS):
    return "".join(row.format(*values) for values in rows)


PLAIN = lines("{},{},{}\n")


@pytest.mark.parametrize(
    "content",
    [
        PLAIN[:-1],
        "\ufeff" + lines("{},{},{}\r\n"),
        lines("{};{};{}\r"),
        lines("{}\t{}\t{}\n\n"),
        lines("{}|{}|{}\n  \n"),
        lines("{:.18e} {:.18e} {:.18e}\n"),
        lines("{:8} {:8}\t{:8} \n"),
        lines('"{}"  {} {}\n \n'),
        lines(" {} , {}, {}\n,,\n,\n"),
        lines("{},{},{},\n"),
        lines('"{}","{}"," {}"\n'),
        "a,b,c\n" + PLAIN,
        "a,b,c,\n" + PLAIN,
        "RI,Na,true\n" + PLAIN,
        "a,b,c\n" + lines("{},{},{},\n"),
        '"a, first","b\nsecond","c ""third"""\n' + PLAIN,
        "größe,b,2nd\n".encode("latin-1") + PLAIN.encode(),
        "\n\nResults of 2020\n\na,b,c\n" + PLAIN,
        "Results,,\n,,\na,b,c\n" + PLAIN,
        "Results, in full\na;b;c\n" + lines("{};{};{}\n"),
        "Results\n" + PLAIN,
        "sep=;\na;b;c\n" + lines("{};{};{}\n"),
        "# 3 rows\n# a b c\n" + lines("{} {} {}\n"),
        ",a,b,c\n" + lines("0,{},{},{}\n"),
        ",0,1,2\n" + lines("0,{},{},{}\n"),
    ],
)
def test_ways_of_saving(read, content):
    assert read(content, data_shape=(3,)) == (ROWS, [0, 0, 0])


def test_columns_and_labels(read, write):
    table = 'id,Note,x,y,2020\n1,"two\nlines",3,4,5\n6,a 5" pipe,8,9,10\n'
    assert read(table, columns=["y", "X"], label_column="2020") == ([[4, 3], [9, 8]], [5, 10])
    assert read(table, columns="id", label_column=[3, -1]) == ([[1], [6]], [[4, 5], [9, 10]])
    assert read(PLAIN, label_column=1) == ([[1.5, 3], [4, 6], [7, 900]], [-2, 5.25, 8])
    assert read("# a,b\n1,2\n", label_column="a") == ([[2]], [1])
    assert read("1,cat\n2, dog\n", label_column=1, classes=["dog", "cat"]) == ([[1], [2]], [1, 0])
    labels = write("dog\ndog\ncat\n", "labels")
    assert read(PLAIN, label_csv=labels, classes=["dog", "cat"]) == (ROWS, [0, 0, 1])
    labels = write("id,y\n1,7\n2,8\n3,9\n", "labels")
    assert read(PLAIN, label_csv=labels, label_column="y") == (ROWS, [7, 8, 9])


def test_classes_that_begin_alike(read):
    classes = ["cats", "é", "c", "cat", "Cat", "z"]
    table = "".join(f"1.5,{name}\n" for name in classes)
    assert read(table, label_column=1, classes=classes)[1] == [0, 1, 2, 3, 4, 5]
    for other in "ca", "catsup", "zz":
        with pytest.raises(FormatError, match="not one of the classes"):
            read(f"{table}1.5,{other}\n", label_column=1, classes=classes)


def test_options(read, write):
    assert read("1,5;2\n3;4,25\n", decimal=",")[0] == [[1.5, 2], [3, 4.25]]
    assert read("1,5\n2\n", decimal=",")[0] == [[1.5], [2]]
    assert read("1:2\n", delimiter=":")[0] == [[1, 2]]
    assert read("1,2\n3,4\n", header=True)[0] == [[3, 4]]
    assert read("0,1\n3.0,4.0\n", header=False)[0] == [[0, 1], [3, 4]]
    assert read("made,2020\n3,4\n", skip_rows=1)[0] == [[3, 4]]
    assert read("True,0\nFALSE,1\n")[0] == [[1, 0], [0, 1]]
    assert read("0,1,2\n3,4,5\n")[0] == [[0, 1, 2], [3, 4, 5]]
    assert read("0\n1\n2\n")[0] == [[0], [1], [2]]
    it = CSVIter(f"{write('1:2')}?delimiter=:", data_shape=(2,), label_csv="NULL")
    assert next(it).data[0].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2, 3], [4, 5, 6], [7, 8, 9]],
        [[3, 4, 5], [9, 0, 2]],
        [[0, 1], [2, 3]],
        [[1, 2], [2, 3]],
        [[1], [0], [1]],
        [[0], [0]],
    ],
)
def test_the_numbers_that_pandas_gives_columns_are_no_sample(read, rows):
    table = pandas.DataFrame(rows).to_csv(index=False)
    with pytest.raises(FormatError, match=r"line 1: .*header=False or header=True"):
        read(table)
    assert read(table, header=True)[0] == rows
    assert read(table, header=False)[0][1:] == rows


@pytest.mark.parametrize("labels", [pandas.Series([1, 0]), pandas.Series(["a", "b"], name="kind")])
def test_a_numbered_frame_beside_its_labels(read, labels):
    rows = [[5, 3, 8], [1, 9, 2]]
    table = pandas.concat([pandas.DataFrame(rows), labels], axis=1).to_csv(index=False)
    with pytest.raises(FormatError, match=r"line 1: .*header=False or header=True"):
        read(table, columns=range(3))
    assert read(table, columns=range(3), header=True)[0] == rows


def test_the_number_of_samples_settles_a_first_label_of_0(read, write):
    assert read(PLAIN, label_csv=write("0\n2\n0\n", "labels")) == (ROWS, [0, 2, 0])
    labels = write(pandas.Series([1, 2, 0]).to_csv(index=False), "labels")
    with pytest.raises(FormatError, match=r"has 4 labels.*header=True"):
        read("a,b,c\n" + PLAIN, label_csv=labels)
    assert read("a,b,c\n" + PLAIN, label_csv=labels, header=True) == (ROWS, [1, 2, 0])


def test_fill_value(read):
    table = "NA,1,2\n3,,?\nnan,5x,4\n"
    assert read(table, fill_value=-1)[0] == [[-1, 1, 2], [3, -1, -1], [-1, -1, 4]]
    assert read("1,2\nERR,ERR\nNA,?\n", fill_value=0)[0] == [[1, 2], [0, 0], [0, 0]]
    assert read("# x y\n  1   2 \n  3\t\t\x1e", delimiter=" ", fill_value=0)[0] == [[1, 2], [3, 0]]
    assert read("1,nan\n", fill_value=0)[0] == [[1, 0]]
    assert read('1\n""\n2\n', fill_value=0.0, dtype="int32")[0] == [[1], [0], [2]]
    for dtype, value in [("int32", np.nan), ("int32", 0.5), ("float32", 1e300)]:
        with pytest.raises(ValueError, match="cannot hold"):
            read("1", dtype=dtype, fill_value=value)
    assert np.isnan(read("1,nan\n")[0][0][1])


def test_header_that_looks_like_data_is_not_filled(read):
    options = {"label_column": 1, "classes": ["cat", "dog"], "fill_value": 0}
    assert read("mass,cat\n4,dog\n", **options) == ([[4]], [1])


@pytest.mark.parametrize("row", ["1,{}\n", '"1", {}\n'])
def test_the_default_dtype_keeps_whole_numbers_or_refuses(read, row):
    written_out = ["16777217", "-16777217.0", "1700000001.25", "9" * 19, "-" + "9" * 30]
    for number in [*written_out, f"{16777217:.18e}", ".123456789E9"]:
        with pytest.raises(FormatError, match=r"line 2, column 2: float32 would round.*float64"):
            read("1,2\n" + row.format(number), fill_value=0)
        for dtype in (np.float32, np.float64):
            assert read(row.format(number), dtype=dtype)[0] == [[1, dtype(number)]]
    for number in ["16777216", "-16777218", str(2**40), "1.2345678e12", f"{2**40:.18e}"]:
        assert read(row.format(number))[0] == [[1, np.float32(number)]]
    assert read(row.format("NA") + row.format("-inf"), fill_value=2**30)[0] == [
        [1, 2**30],
        [1, -np.inf],
    ]


def test_numbers_that_mxnet_misreads(read):
    huge = float(np.float32(1.23456789012345678e23))
    assert read("123456789012345678901234", dtype="float32")[0] == [[huge]]
    assert read("010,3.0,-2147483648", dtype="int32")[0] == [[10, 3, -(2**31)]]
    assert read("9223372036854775807", dtype="int64")[0] == [[2**63 - 1]]
    assert read("0.1", dtype="float64")[0] == [[0.1]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1,,3", {"data_shape": (2,)}, "line 1, column 2: the value is missing"),
        ("x,1,2", {"data_shape": (2,)}, "line 1, column 1: 'x' cannot be read"),
        ("5x\n6\n", {}, "line 1, column 1: '5x'"),
        ("#DIV/0!,1\n2,3\n", {}, "line 1, column 1: '#DIV/0!'"),
        ("1e39", {}, "'1e39' cannot be read as float32"),
        ("1.9", {"dtype": "int32"}, "'1.9' cannot be read as int32"),
        ("1e3", {"dtype": "int32"}, "'1e3' cannot"),
        ("4294967297", {"dtype": "int32"}, "'4294967297' cannot"),
        ("9223372036854775808", {"dtype": "int64"}, "cannot be read as int64"),
        ('t,b\r\n\r\n"x\r\ny",1\r\n,\r\nz,NA\r\n', {"columns": "b"}, r"line 6, column 2 \('b'\)"),
        ("t,b\nx,1\ny,\n", {"columns": "b"}, "line 3, column 2.*missing"),
        ("a,b\n" + "1,2\n" * 500 + "3,\x1b[0m\n", {}, r"line 502, column 2.*'\\x1b\[0m'"),
        ("1,2\n" * 500 + "3,4,5\n", {}, "line 501, column 3: the row has 3 fields"),
        ("1\n2,3\n4,5\n", {}, "line 1, column 2: the row has 1 fields"),
        ("1,2,\n" * 500 + "3,4,5\n", {}, "line 501, column 3: '5' stands in a column"),
        ('1,a\n2,"b\n3,c\n', {"columns": 0}, "line 2: a quote is opened"),
        ("a;b\n1,5;2,5\n", {"fill_value": 0}, "line 2, column 1.*decimal=','"),
        ("a,b\n1,x\n2,y\n", {"fill_value": 0}, "column 2.*holds text"),
        ("1,a\n2,b\n", {"label_column": 1, "classes": ["a"], "fill_value": 0}, "'b' is not one"),
        ("a,b\nkg,m\n1,2\n", {}, "line 2, column 1.*holds units.*skip_rows=2"),
        ("a,b\ncm,cm\n1,2\n", {"fill_value": 0}, "line 2: 'cm, cm' has text and no.*skip_rows=2"),
        ('t,b\n,kg\n"x\ny",2\n', {"columns": "b", "fill_value": 0}, "line 2: ', kg' has text"),
        (("a,b\n" + "1,2\n" * 90) * 2, {"fill_value": 0}, "line 92: 'a, b' has text and no"),
        ("1,2\n" * 90 + "Source: a survey,\n", {"fill_value": 0}, "line 91: .* has text and no"),
        ("a,b\n-,\n1,2\n", {"fill_value": 0}, "line 2: '-, ' has text and no"),
        ("a,b\n-,-\n1,2\n", {"fill_value": 0}, "line 2: '-, -' has text and no"),
        ("a,b\n1,ok\n2,ok\n", {"fill_value": 0}, "column 2.*holds text"),
        ("1,2\n3,\uff14\n", {"fill_value": 0}, "line 2, column 2"),
        ("1 2\n3 \x1e\n4\n5 6\n7 8\n", {"fill_value": 0}, "line 3, column 2: the row has 1"),
        ("1 2\n3,4\n5,6\n7,8\n", {}, "line 1, column 2: the row has 1"),
        ("ann,\nbob,2\ncy,3", {"columns": [1], "fill_value": 0}, "line 1: .*header=False"),
        ("0,1,2\n7,1,4", {}, "header=False or header=True"),
        ("0,1\n3.0,4.0\n", {}, "header=False or header=True"),
        ("0\n3.0\n1e-05\n", {}, "header=False or header=True"),
        ("id,10,20\n1,2,3\n", {"fill_value": 0}, "line 1: .*header=False or header=True"),
        ("land,2019,2020\nfr,2,3\n", {"columns": [1, 2]}, "header=False or header=True"),
        ("a,b\n1,2\n", {"columns": "c"}, "no columns are named 'c'. The header has 'a', 'b'"),
        ("a,a\n1,2\n", {"columns": "a"}, "2 columns are named 'a'"),
        ("1,2\n", {"columns": 2}, "no column 2"),
        ("a,b\n1,2,3\n", {}, "header has 2 names"),
        (PLAIN, {"data_shape": (2, 2)}, "needs 4 values in each row, but there are 3"),
        ("", {}, "no rows"),
        ("a,b\n", {}, "no rows"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_errors(read, monkeypatch, content, options, message):
    monkeypatch.setattr(text, "CHUNK_BYTES", 128)
    with pytest.raises(FormatError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": [True, False]}, "names or integer positions, not True"),
        ({"label_column": 0.5}, "names or integer positions"),
        ({"label_column": 0, "classes": "cat"}, "each class once"),
        ({"label_column": 0, "classes": ["1", "2", "1"]}, "each class once"),
        ({"empty_rows": "keep"}, "empty_rows must be"),
        ({"fill_value": "NA"}, "fill_value must be one number"),
        ({"memory_limit": "1G"}, "number of bytes"),
        ({"label_csv": np.ones(3)}, "expected the path of a file or folder, not ndarray"),
        ({"label_csv": "memory://labels"}, "not URLs"),
    ],
)
def test_wrong_arguments(read, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read("1,2\n", **options)


@pytest.mark.parametrize("labels", ["1\n2\n", "1\n2\n3\n4\n"])
def test_labels_must_pair_up(read, write, labels):
    with pytest.raises(FormatError, match=r"has 3 samples, but .* has [24] labels"):
        read(PLAIN, label_csv=write(labels, "labels"))


def test_folder_is_read_in_order_of_names(write):
    for name in "3142":
        write(f"x,y\n{name},0\n", f"parts/{name}.csv")
    folder = write("", "parts/_SUCCESS").parent
    assert [batch.data[0][0, 0] for batch in CSVIter(folder)] == [1, 2, 3, 4]
    write("y,x\n0,5\n", "parts/5.csv")
    with pytest.raises(FormatError, match=r"5\.csv: the columns differ"):
        CSVIter(folder)


def test_kept_batches_shuffle_and_shards(write):
    path = write("".join(f"{i},{-i}\n" for i in range(120)))
    options = {"label_column": 1, "batch_size": 2, "shuffle": True, "num_parts": 2}
    batches = [batch for part in (0, 1) for batch in CSVIter(path, **options, part_index=part)]
    order = [int(row) for batch in batches for row in batch.data[0][:, 0]]
    assert order != sorted(order) == list(range(120))
    assert [-label for batch in batches for label in batch.label[0]] == order


@pytest.mark.parametrize("memory_limit", [None, 0, 5000])
def test_many_chunks_against_the_csv_module(tmp_path, monkeypatch, memory_limit):
    monkeypatch.setattr(text, "CHUNK_BYTES", 509)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(600, 2)) * 10.0 ** rng.integers(-30, 30, (600, 2))
    notes = ["1"] * 200 + [*rng.choice(["", "1", "a,b", 'say "x"\n', "\r\n1,2,3\n", "é"], 400)]
    with open(tmp_path / "table", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(zip(values[:, 0], notes, values[:, 1], strict=True))
    options = {"columns": [0, 2], "dtype": "float64", "memory_limit": memory_limit}
    [(data, _)] = CSVIter(tmp_path / "table", batch_size=600, **options)
    np.testing.assert_array_equal(data, values)


def test_any_quoting_is_read_without_pyarrow(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    classes = ["a, b", 'a 5" pipe', "two\nlines"]
    table = '"1",NA,"a, b"\n2,3,"a 5"" pipe"\n4,5,a 5" pipe\n6,"7" ,"two\nlines"\n'
    assert read(table, label_column=2, classes=classes, fill_value=9) == (
        [[1, 9], [2, 3], [4, 5], [6, 7]],
        [0, 1, 1, 2],
    )


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_sample_with_no_values_is_not_lost(read, position, header, quoting):
    rows = [[1.5, 2.5], [3.5, 4.5]]
    frame = pandas.DataFrame(np.insert(rows, position, np.nan, axis=0), columns=["a", "b"])
    table = frame.to_csv(index=False, header=header, quoting=quoting)
    with pytest.raises(FormatError, match=f"line {1 + header + position}: .*empty_rows='fill'"):
        read(table, fill_value=-1)
    assert read(table, fill_value=-1, empty_rows="fill")[0] == frame.fillna(-1).values.tolist()
    assert read(table, fill_value=-1, empty_rows="skip")[0] == rows


@pytest.mark.parametrize("mark", ["", "NA", '""'])
def test_a_missing_class_is_not_filled(read, write, mark):
    table = f"x,kind\n1,cat\n2,{mark}\n3,dog\n"
    options = {"label_column": "kind", "fill_value": 0}
    with pytest.raises(FormatError, match=r"line 3, column 2 .*class is missing.*to the classes"):
        read(table, classes=["cat", "dog"], **options)
    with pytest.raises(FormatError, match="class is missing"):
        read(PLAIN, label_csv=write(table, "labels"), classes=["cat", "dog"], **options)
    assert read(table, classes=["cat", "dog", mark.strip('"')], **options)[1] == [0, 2, 1]


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("mark", ["", "NA"])
def test_a_missing_label_does_not_become_a_class(read, write, mark, dtype):
    table = f"x,y\n1,2\n2,{mark}\nNA,1\n"
    options = {"label_column": "y", "fill_value": 0, "dtype": dtype}
    with pytest.raises(FormatError, match=r"line 3, column 2 .*label is missing.*label_fill_value"):
        read(table, **options)
    with pytest.raises(FormatError, match="label is missing"):
        read("1\n2\n3\n", label_csv=write(table, "labels"), **options)
    assert read(table, label_fill_value=-100, **options) == ([[1], [2], [0]], [2, -100, 1])
    with pytest.raises(FormatError, match=r"line 4, column 1 .*Pass fill_value"):
        read(table, label_column="y", label_fill_value=-100)


def test_nan_still_marks_a_label_as_missing(read):
    np.testing.assert_equal(read("1,2\n2,NA\n", label_column=1, fill_value=np.nan)[1], [2, np.nan])
    np.testing.assert_equal(read("1,2\n2,nan\n", label_column=1, fill_value=0)[1], [2, np.nan])


def test_penguins(real_data):
    path = real_data / "tabular" / "penguins.csv"
    species, columns = ["Adelie", "Chinstrap", "Gentoo"], ["bill_length_mm", "body_mass_g"]
    options = {"columns": columns, "label_column": "species", "classes": species}
    with pytest.raises(FormatError, match=r"line 5, column 3 \('bill_length_mm'\).*fill_value"):
        CSVIter(path, **options)
    [(data, label)] = CSVIter(path, batch_size=344, fill_value=np.nan, **options)
    expected = np.genfromtxt(path, np.float32, delimiter=",", skip_header=1, usecols=(2, 5))
    np.testing.assert_array_equal(data, expected)
    assert np.bincount(label.astype(int)).tolist() == [152, 68, 124]
