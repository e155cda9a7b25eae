"""PyG's loaders

One script with either import: `ndload.pyg`, or `torch_geometric.loader` with pyg-lib. The figure is
the time for each `Data` batch on two cores, with 100 float32 features for every sampled node and
with edge ids. The graphs and batches are those of the `graph_loaders` suite. Small batches have 32
seeds and fanouts 10, 10. Edges are sorted by target, and PyG is told so. It runs with no
workers and with two, and the better counts.
"""

import importlib

from benchmarks import graphs
from benchmarks.harness import Case, Contender
from benchmarks.suites.graph_loaders import FANOUTS, LINK_FANOUTS, epoch, load, work


def loader(module, workers, kind, **inputs):
    import torch
    from torch_geometric.data import Data, HeteroData

    loaders = importlib.import_module(module)
    indptr, indices, x, y, seeds = map(torch.from_numpy, load(**inputs))
    edge_index = torch.empty(2, len(indices), dtype=torch.long)
    edge_index[0], edge_index[1] = indices, torch.from_numpy(graphs.targets(indptr.numpy()))
    options = {
        "shuffle": True,
        "is_sorted": True,
        "num_workers": workers,
        "persistent_workers": workers > 0,
    }
    data, fanouts, batch_size = Data(x, edge_index, y=y), FANOUTS, 1024
    if kind == "links":
        options |= {"edge_label_index": seeds, "neg_sampling_ratio": 1.0, "batch_size": 512}
        return epoch(loaders.LinkNeighborLoader(data, LINK_FANOUTS, **options))
    if kind == "small batches":
        fanouts, batch_size = [10, 10], 32
    if kind == "typed":
        data, parities = HeteroData(), {"even": 0, "odd": 1}
        for name, parity in parities.items():
            data[name].x, data[name].y = x[parity::2].contiguous(), y[parity::2].contiguous()
        for relation in [(source, "to", target) for source in parities for target in parities]:
            ends = torch.tensor([[parities[relation[0]]], [parities[relation[2]]]])
            data[relation].edge_index = edge_index[:, (edge_index % 2 == ends).all(0)] // 2
        fanouts, seeds = [8, 5, 3], ("even", seeds // 2)
    return epoch(loaders.NeighborLoader(data, fanouts, seeds, batch_size=batch_size, **options))


def case(title, name, count, kind="nodes"):
    ours = Contender("ndload", "ndload", loader, {"module": "ndload.pyg", "workers": 0})
    settings = [{"module": "torch_geometric.loader", "workers": n} for n in (0, 2)]
    peers = [Contender("PyG", "pyg", loader, own, "torch_geometric") for own in settings]
    inputs = work(name, count, links=kind == "links")
    return Case(title, [ours, *peers], lambda: inputs() | {"kind": kind}, rounds=3)


def cases():
    yield case("Nodes, large", "large", 12)
    yield case("Nodes, small", "small", 20)
    yield case("Nodes, small, in small batches", "small", 12, "small batches")
    yield case("Nodes, small, two types, fanouts 8, 5, 3", "small", 10, "typed")
    yield case("Links, small", "small", 16, "links")
