"""LABOR sampling

1,024 seeds and fanouts 15, 10, 5, on the graphs of the `neighbors` suite. Sampling is on one
thread, against DGL's `LaborSampler`. The loaders work as in the `graph_loaders` suite. PyG has no
LABOR, so it samples uniformly, and DGL runs both ways. On the large graph, LABOR reaches about
279,000 nodes in ndload and 290,000 in DGL, and ndload's uniform sampling 515,000.
"""

from benchmarks.harness import Case, Contender
from benchmarks.samplers import DGL, NDLOAD
from benchmarks.suites import graph_loaders, neighbor_kinds
from benchmarks.suites.graph_loaders import dgl_loader, ndload_loader, pyg_loader, with_workers


def cases():
    for name, count in ("large", 2), ("small", 8):
        inputs = neighbor_kinds.work(name, count, flags=["labor"])
        yield Case(f"Sampling, {name}", [NDLOAD, DGL], inputs, rounds=3)
    loaders = [
        Contender("ndload", "ndload", ndload_loader, {"strategy": "labor"}),
        *with_workers("PyG", "pyg", pyg_loader, "torch_geometric"),
        *with_workers("DGL, uniform", "dgl", dgl_loader, "dgl"),
        *with_workers("DGL", "dgl", dgl_loader, "dgl", labor=True),
    ]
    inputs = graph_loaders.work("large", 8, links=False)
    yield Case("Loading nodes with features, large", loaders, inputs, rounds=3)
