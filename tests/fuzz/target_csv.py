"""CSV files. The kernel must find the same fields as PyArrow."""

from unittest import mock

import numpy as np

from ndload import FormatError
from ndload._core.tables.csv_values import RowReader
from ndload.tables import csv_file as csv

WORDS = [b",", b";", b"\t", b" ", b'"', b"\r", b"\n", b"#", b"NA", b"e-", b".", b"9" * 19]
OPTIONS = [
    csv.CSVOptions(columns=[-1], exact=True),
    csv.CSVOptions(np.dtype("int32"), fill_value=0),
    csv.CSVOptions(np.dtype("float64"), columns=[-1], label_columns=[0], classes=["a", "1"]),
    csv.CSVOptions(columns=[-1], label_columns=[0], classes=["a", "1"], fill_value=7, exact=True),
]


def seeds():
    return [
        b"1.5,-2,3e4\n4,0.123456789012,6\n",
        b'Title\r\nname;x;y\r\n"a";1;2\r\n;;\r\n"a; ""b""\nc";;3\r\n',
        b'a,"b, c",1\n1,d,2.5\n',
        b"# x y\n  1   2 \n  3\t4\n",
    ]


class SplitByArrow:
    def __init__(self, *arguments):
        self.read_lines = lambda *arguments: None
        self.read_columns = RowReader(*arguments).read_columns


def outcome(path, options):
    try:
        return [array.tobytes() for array in csv.read_csv(path, options)]
    except FormatError:
        return None


def run(data, path):
    options = OPTIONS[len(data) % len(OPTIONS)]
    expected = outcome(path, options)
    with mock.patch.object(csv, "RowReader", SplitByArrow):
        assert outcome(path, options) == expected
    csv.read_csv(path, options)
