"""Graphs and samples of unusual shapes

One thread, as in [uniform sampling](neighbors.md), and with fanouts 15, 10, 5 unless others are
named. *Hub* has 2M nodes and 8M edges; one node is linked both ways to all, and rows are sorted.
The graph of 100 relations is *small*, with two node types and its edges dealt out evenly.
"""

from benchmarks import graphs
from benchmarks.harness import Case
from benchmarks.samplers import NDLOAD, NDLOAD_TYPED, PYG_LIB, PYG_LIB_TYPED
from benchmarks.suites import graph_ops
from benchmarks.suites.neighbor_kinds import work


def cases():
    pair = [NDLOAD, PYG_LIB]
    weights, times = {"weights": graphs.weights}, {"times": graphs.edge_times}
    for title, inputs in {
        "1 seed, fanouts 10, 10, small": work("small", 1000, batch_size=1, fanouts=[10, 10]),
        "int64 ids, small": work("small", 4, flags=["int64"]),
        "With replacement, small": work("small", 4, flags=["replace"]),
        "All neighbours, 2 hops, small": work("small", 4, fanouts=[-1, -1]),
        "Fanouts 100, 100, R-MAT": work("R-MAT", 2, fanouts=[100, 100]),
        "30 hops of 1, small": work("small", 20, fanouts=[1] * 30),
        "Hub": work("hub", 20),
        "Hub, all its neighbours": work("hub", 1, batch_size=1, fanouts=[-1, -1]),
        "Hub, weighted": work("hub", 2, weights),
        "Hub, temporal": work("hub", 4, times),
    }.items():
        yield Case(title, pair, inputs, rounds=3)
    files = {"csr": lambda name: graphs.typed_csr(name, 100)}
    for seeds, count in (1024, 2), (1, 20):
        inputs = work("small", count, files, batch_size=seeds, fanouts=[2, 2])
        title = f"100 relations, fanouts 2, 2, batches of {seeds:,}"
        yield Case(title, [NDLOAD_TYPED, PYG_LIB_TYPED], inputs, rounds=3)
    inputs = graph_ops.work("hub", bias={"p": 0.25, "q": 4}, batch_size=64, length=40, count=2)
    title = "Hub, 64 node2vec walks of 40 steps, p=0.25, q=4"
    yield Case(title, graph_ops.NDLOAD + graph_ops.DGL, inputs, rounds=3)
