"""LABOR sampling

1,024 seeds and fanouts 15, 10, 5, on the graphs of the `neighbors` suite. Sampling is on one
thread, against DGL's `LaborSampler`. The loaders work as in the `graph_loaders` suite. PyG has no
LABOR, so it samples uniformly, and DGL runs both ways. The nodes that a sample reaches are the mean
of the same eight batches of seeds, and fewer is better.
"""

from benchmarks import graphs
from benchmarks.harness import Case, Contender
from benchmarks.samplers import DGL, NDLOAD, dgl_graph
from benchmarks.suites import graph_loaders, neighbor_kinds
from benchmarks.suites.graph_loaders import dgl_loader, ndload_loader, pyg_loader, with_workers


def mean_over_batches(count_nodes, indptr, batch_size, count):
    batches = list(graphs.seed_batches(indptr, batch_size, count)())
    return lambda: sum(map(count_nodes, batches)) / count


def ndload_nodes(csr, fanouts, strategy, **work):
    import ndload

    graph = ndload.Graph(*graphs.load_csr(csr))

    def count_nodes(seeds):
        return graph.sample_neighbors(seeds, fanouts, strategy=strategy).num_nodes

    return mean_over_batches(count_nodes, graph.indptr, **work)


def dgl_nodes(csr, fanouts, **work):
    import dgl
    import torch

    indptr, indices = graphs.load_csr(csr)
    graph, sampler = dgl_graph(indptr, indices), dgl.dataloading.LaborSampler(fanouts[::-1])

    def count_nodes(seeds):
        return len(sampler.sample_blocks(graph, torch.tensor(seeds))[0])

    return mean_over_batches(count_nodes, indptr, **work)


def cases():
    for name, count in ("large", 2), ("small", 8):
        inputs = neighbor_kinds.work(name, count, flags=["labor"])
        yield Case(f"Sampling, {name}", [NDLOAD, DGL], inputs, rounds=3)
    counters = [
        Contender("ndload", "ndload", ndload_nodes, {"strategy": "labor"}),
        Contender("DGL", "dgl", dgl_nodes, package="dgl"),
        Contender("ndload, uniform", "ndload", ndload_nodes, {"strategy": "uniform"}),
    ]
    inputs = neighbor_kinds.work("large", 8)
    yield Case("Nodes reached, large", counters, inputs, rounds=1, timed=False, unit="nodes")
    loaders = [
        Contender("ndload", "ndload", ndload_loader, {"strategy": "labor"}),
        *with_workers("PyG", "pyg", pyg_loader, "torch_geometric"),
        *with_workers("DGL, uniform", "dgl", dgl_loader, "dgl"),
        *with_workers("DGL", "dgl", dgl_loader, "dgl", labor=True),
    ]
    inputs = graph_loaders.work("large", 8, links=False)
    yield Case("Loading nodes with features, large", loaders, inputs, rounds=3)
