"""CSV files. The kernel must find the same rows and fields as the `csv` module."""

from contextlib import suppress

import numpy as np

from ndload.tables.csv_file import read_csv
from ndload.tables.csv_layout import CSVOptions, find_layout
from ndload.text.chunks import read_chunks
from ndload.text.rows import numbered_lines, split

WORDS = [b",", b";", b"\t", b" ", b'"', b"\r", b"\n", b"#", b"NA", b"e-", b".", b"9" * 19]
OPTIONS = [
    CSVOptions(columns=[-1], exact=True),
    CSVOptions(np.dtype("int32"), fill_value=0),
    CSVOptions(np.dtype("float64"), columns=[-1], label_columns=[0], classes=["a", "1"]),
    CSVOptions(columns=[-1], label_columns=[0], classes=["a", "1"], fill_value=7, exact=True),
]


def seeds():
    return [
        b"1.5,-2,3e4\n4,0.123456789012,6\n",
        b'Title\r\nname;x;y\r\n"a";1;2\r\n;;\r\n"a; ""b""\nc";;3\r\n',
        b'a,"b, c",1\n1,d,2.5\n',
        b"# x y\n  1   2 \n  3\t4\n",
    ]


def run(data, path):
    options = OPTIONS[len(data) % len(OPTIONS)]._replace(empty_rows="skip")
    values, _ = read_csv(path, options)
    [chunk] = read_chunks(path, quoted=True)
    layout = find_layout(chunk, options)
    rows = list(split("", numbered_lines(chunk.from_line(layout.first_line)), layout.delimiter))
    assert len(rows) == len(values)
    for row, numbers in zip(rows, values, strict=True):
        for field, place in zip(row.fields, layout.places, strict=True):
            with suppress(ValueError):
                if 0 <= place < layout.num_data and numbers[place] != options.fill_value:
                    np.testing.assert_allclose(numbers[place], float(field), 1e-6, 1e-37)
