"""Tables of edges. Where the `csv` module reads one in only one way, the two must agree."""

import csv
import io
import re

from ndload import Graph

WORDS = [b",", b"\t", b" ", b'"', b'""', b"\r", b"\n", b"#", b"-", b"0", b"9" * 19, b"a,b,w\n"]
# Comments, padding, stray quotes and 3.0 are read more kindly than `csv` reads them.
FIELD = r'(?:[\w-]+|"[\w-](?:(?:[\w,\n-]|"")*[\w-])?")'
PLAIN = re.compile(rf"a,b,w\n(?:(?!a,b,w\n){FIELD},{FIELD},\d{{1,9}}\n)+", re.A)


def seeds():
    return [
        b'a,b,w\n"Doe,J",bob,1\nbob,"x""y\nz",2\n7,-1,3\n',
        b"a,b,w\n1,20,5\n20,123456789012,6\n3,007,0\n",
        b'# a b w\r\n1  "2" 0.5\r\n\r\n% more\r\n 3\t4 1 \r\n',
    ]


def run(data, path):
    graph = Graph.from_table(path, "a", "b", weights="w")
    edges, ids = graph.edge_list(), graph.node_ids.astype(str)
    assert sorted({*edges.src, *edges.dst}) == list(range(len(ids)))
    if PLAIN.fullmatch(text := data.decode("latin-1")):
        rows = [(a, b, int(w)) for a, b, w in list(csv.reader(io.StringIO(text)))[1:]]
        assert list(zip(ids[edges.src], ids[edges.dst], edges.weights, strict=True)) == rows
