"""Graph files of both versions, read whole and mapped, and then sampled."""

import tempfile
from pathlib import Path

import numpy as np

from ndload import Graph, HeteroGraph

# A mapped graph is checked as it is sampled.
ALLOWED = (ValueError,)
WORDS = [b"weights", b"ticks", b"node_times", b"datetime64[s]", b"null", b"-1", b"9999999999"]
WORDS += [b"rows", b"node_ids", b"id_count"]


def seeds():
    src, dst = np.arange(24) % 5, np.arange(24) // 7
    graphs = [
        Graph.from_edges(src, dst),
        Graph.from_edges(src, dst, weights=src, edge_times=dst / 2, node_times=np.arange(5)),
        HeteroGraph.from_edges(
            {("a", "to", "b"): (src, dst), ("b", "from", "a"): (dst, src)},
            weights={"to": src},
            edge_times={"from": src},
        ),
        # Few edges among many nodes make version 2, which lists the rows that have any.
        HeteroGraph.from_edges(
            {("a", "to", "a"): (src, dst)}, num_nodes={"a": 2000}, edge_times={"to": src}
        ),
        Graph.from_table({"from": ["ann", "bob"], "to": ["bob", "cy"]}, "from", "to"),
    ]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.nd") for number in range(len(graphs))]
        for graph, path in zip(graphs, paths, strict=True):
            graph.save(path)
        return [path.read_bytes() for path in paths]


def run(data, path):
    typed = b"relations" in data
    for mmap in True, False:
        graph = (HeteroGraph if typed else Graph).load(path, mmap=mmap)
        kind = next(iter(graph._sizes))
        nodes = range(min(graph._sizes[kind], 5))
        times = None if graph._clock is None else np.array(3).astype(graph._clock)
        graph.sample_neighbors({kind: nodes} if typed else nodes, [2, -1], times=times, rng=0)
        _ = graph.node_ids
