"""Random walks and induced subgraphs

One thread, with new nodes for every call, on the graphs of [neighbour sampling](neighbors.md).
Each peer runs with int32 and with int64 ids, and its faster time counts. Induced subgraphs include
the parent's edge ids. pyg-lib has neither weighted nor node2vec walks.
"""

import numpy as np

from benchmarks import graphs
from benchmarks.harness import Case, Contender
from benchmarks.samplers import maybe_load, repeat


def ndload_ops(csr, length=None, weights=None, bias=None, **work):
    import ndload

    indptr, indices = graphs.load_csr(csr)
    graph = ndload.Graph(indptr, indices, weights=maybe_load(weights))

    def call(nodes):
        if length is None:
            return len(graph.subgraph(nodes).edge_ids)
        return len(graph.random_walks(nodes, length, **bias or {}))

    return repeat(call, indptr, **work)


def pyg_ops(csr, dtype, length=None, **work):
    import pyg_lib
    import torch

    torch.set_num_threads(1)
    indptr, indices = graphs.load_csr(csr)

    def convert(ids):
        return torch.from_numpy(ids.astype(dtype))

    rowptr, col = convert(indptr), convert(indices)

    def call(nodes):
        if length is None:
            return len(pyg_lib.sampler.subgraph(rowptr, col, nodes)[2])
        return len(pyg_lib.sampler.random_walk(rowptr, col, nodes, length))

    return repeat(call, indptr, convert=convert, **work)


def dgl_ops(csr, dtype, length=None, weights=None, bias=None, **work):
    import dgl
    import torch

    torch.set_num_threads(1)
    dgl.utils.set_num_threads(1)
    indptr, indices = graphs.load_csr(csr)

    def convert(ids):
        return torch.from_numpy(ids.astype(dtype))

    graph = dgl.graph(("csr", (convert(indptr), convert(indices), [])), num_nodes=len(indptr) - 1)
    if weights:
        graph.edata["weight"] = torch.from_numpy(np.load(weights))
    prob = "weight" if weights else None

    def call(nodes):
        if length is None:
            return len(dgl.node_subgraph(graph, nodes).edata[dgl.EID])
        if bias:
            return len(dgl.sampling.node2vec_random_walk(graph, nodes, walk_length=length, **bias))
        return len(dgl.sampling.random_walk(graph, nodes, length=length, prob=prob)[0])

    return repeat(call, indptr, convert=convert, **work)


NDLOAD = [Contender("ndload", "ndload", ndload_ops)]
WIDTHS = [{"dtype": "int32"}, {"dtype": "int64"}]
PYG_LIB = [Contender("pyg-lib", "pyg", pyg_ops, width, "pyg_lib") for width in WIDTHS]
DGL = [Contender("DGL", "dgl", dgl_ops, width, "dgl") for width in WIDTHS]


def work(name, weighted=False, **arguments):
    def inputs():
        weights = {"weights": graphs.weights(name)} if weighted else {}
        return {"csr": graphs.csr(name)} | weights | arguments

    return inputs


def cases():
    everyone = NDLOAD + PYG_LIB + DGL
    for name, count in ("large", 2), ("small", 20), ("R-MAT", 2):
        inputs = work(name, batch_size=graphs.SIZES[name][0] // 25, count=count)
        title = f"Subgraph of 4% of the nodes, {name}"
        yield Case(title, everyone, inputs)
    for name in "large", "small", "R-MAT":
        inputs = work(name, batch_size=1024, length=80, count=8)
        yield Case(f"1,024 walks of 80 steps, {name}", NDLOAD + PYG_LIB, inputs)
    inputs = work("small", batch_size=32, length=10, count=500)
    yield Case("32 walks of 10 steps, small", NDLOAD + PYG_LIB, inputs)
    for name in "large", "small":
        walks = {"batch_size": 1024, "length": 80, "count": 2}
        yield Case(f"1,024 weighted walks, {name}", NDLOAD + DGL, work(name, True, **walks))
        inputs = work(name, bias={"p": 0.25, "q": 4}, **walks)
        yield Case(f"1,024 node2vec walks, p=0.25, q=4, {name}", NDLOAD + DGL, inputs)
