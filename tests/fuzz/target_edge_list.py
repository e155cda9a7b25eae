"""Edge lists. Ids that are read as integers must be the same ids when read as words."""

import gzip
from decimal import Decimal

import numpy as np

from ndload import read_edge_list

WORDS = [b",", b"\t", b" ", b'"', b"\r", b"\n", b"#", b"%", b"-", b"0", b".0", b"9" * 19]


def seeds():
    return [
        b"# from to\r\n1\t20\r\n20\t123456789012\r\n",
        b'source,target,weight\n"Doe, J",bob,1\nbob,a rather long name,2\n',
        b"%%MatrixMarket\n3 3 2\n1 2 0.5\n3.0 1 {'a': 1}\n",
        gzip.compress(b"0 1\n1 2\n", mtime=0),
    ]


def run(data, path):
    src, dst, ids = read_edge_list(path)
    used = np.union1d(src, dst)
    assert used[0] >= 0 and used[-1] < len(ids)
    assert len(used) == len(ids) or b"matrixmarket" in data.lower()  # That declares its nodes.
    if ids.dtype == np.int64:
        *ends, words = read_edge_list(path, id_type=str)
        for numbers, end in zip((src, dst), ends, strict=True):
            assert ids[numbers].tolist() == [round(Decimal(word)) for word in words[end]]
