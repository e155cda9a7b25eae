"""LibSVM files. What is accepted must be what plain Python reads."""

import re

import numpy as np

from ndload.tables.libsvm_file import read_libsvm

WORDS = [b":", b"#", b"\r", b"\n", b" ", b"qid:", b"e-", b"nan", b"-", b".", b"0" * 19, b"9" * 19]


def seeds():
    return [
        b"-1 2:0.75\n0 5:3 2:5.25e-3 3:3\n1\n",
        b"# rows\r\n+1:2 qid:7 10:-.1234567890123456789 # first\r\n\r\n2 0:inf ",
    ]


def run(data, path):
    matrix, labels = read_libsvm(path, dtype=np.float64, drop_weights=True)
    matrix.check_format()
    lines = data.removeprefix(b"\xef\xbb\xbf").splitlines()
    rows = [items for line in lines if (items := re.findall(rb"[^ \t]+", line.split(b"#")[0]))]
    np.testing.assert_array_equal(labels, [float(items[0].split(b":")[0]) for items in rows])
    for row, items in enumerate(rows):
        pairs = [item.split(b":") for item in items[1:] if not item.startswith(b"qid:")]
        expected = sorted((int(index), float(value)) for index, value in pairs)
        span = slice(*matrix.indptr[row : row + 2])
        found = zip(matrix.indices[span].tolist(), matrix.data[span].tolist(), strict=True)
        assert repr(list(found)) == repr(expected)
