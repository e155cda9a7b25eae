"""Edge lists

Tab-separated files in the page cache are read into `src` and `dst` arrays of node numbers from 0,
and an array of the nodes' ids. Every library may use all cores. Peers number the nodes in the
fastest way that they have, in any order: `dictionary_encode` for PyArrow, `factorize` for pandas,
and the same after `np.loadtxt`.
"""

import numpy as np

from benchmarks import tables
from benchmarks.harness import Case, Contender


def with_ndload(path, words):
    import ndload

    def run():
        ndload.read_edge_list(path)

    return run


def with_pyarrow(path, words):
    import pyarrow
    from pyarrow import csv

    types = dict.fromkeys(["src", "dst"], pyarrow.string() if words else pyarrow.int64())
    read, parse = csv.ReadOptions(column_names=list(types)), csv.ParseOptions(delimiter="\t")

    def run():
        table = csv.read_csv(path, read, parse, csv.ConvertOptions(column_types=types))
        ids = pyarrow.chunked_array(table["src"].chunks + table["dst"].chunks).dictionary_encode()
        np.concatenate([chunk.indices.to_numpy() for chunk in ids.chunks])
        ids.chunks[-1].dictionary.to_numpy(zero_copy_only=False)

    return run


def with_pandas(path, words):
    import pandas

    def run():
        dtype = "str" if words else np.int64
        table = pandas.read_csv(path, sep="\t", header=None, dtype=dtype, engine="pyarrow")
        pandas.factorize(pandas.concat([table[0], table[1]], ignore_index=True))

    return run


def with_numpy(path, words):
    import pandas

    def run():
        pandas.factorize(np.loadtxt(path, np.int64, delimiter="\t", comments=None).ravel())

    return run


def cases():
    contenders = [
        Contender("ndload", "ndload", with_ndload),
        Contender("PyArrow", "ndload", with_pyarrow, package="pyarrow"),
        Contender("pandas", "ndload", with_pandas, package="pandas"),
        Contender("np.loadtxt", "ndload", with_numpy, package="numpy"),
    ]
    for title, kind, edges in [
        ("10M edges, ids 0 to 399,999", "dense", 10_000_000),
        ("4M edges, 400,000 ids of 12 digits", "sparse", 4_000_000),
        ("4M edges, 400,000 words", "words", 4_000_000),
        ("20,000 edges, 2,000 ids of 12 digits", "sparse", 20_000),
    ]:
        yield Case(
            title,
            contenders[:3] if kind == "words" else contenders,
            lambda kind=kind, edges=edges: {
                "path": tables.edge_list(kind, edges),
                "words": kind == "words",
            },
            rounds=3 if edges > 10**6 else 25,
        )
