"""Graph loaders

The time for each batch on two cores, with 100 float32 features for every sampled node, on the
graphs of the `neighbors` suite. Batches of nodes have 1,024 shuffled seeds, their labels, and
fanouts 15, 10, 5.
Batches of links have 512 edges, one negative for each, and fanouts 10, 5; ndload also
keeps the negatives off the graph's edges and hides the batch's own, which PyG does not.
Each peer runs with no workers and with two, and the better counts. PyG samples with pyg-lib.
"""

import numpy as np

from benchmarks import graphs
from benchmarks.harness import Case, Contender
from benchmarks.samplers import dgl_graph

FANOUTS, LINK_FANOUTS = [15, 10, 5], [10, 5]


def epoch(loader):
    """Workers load ahead, so only whole epochs are timed."""
    return lambda: sum(1 for _ in loader)


def load(csr, features, count, links):
    """The graph, features, labels, and the seeds or pairs of `count` batches."""
    indptr, indices = graphs.load_csr(csr)
    rng = np.random.default_rng(0)
    if links:
        edges = rng.integers(len(indices), size=512 * count)
        seeds = np.stack([indices[edges], np.searchsorted(indptr, edges, "right") - 1])
    else:
        seeds = graphs.seed_batches(indptr, 1024, count)().ravel()
    return indptr, indices, np.load(features), rng.integers(40, size=len(indptr) - 1), seeds


def ndload_loader(links, strategy="uniform", **inputs):
    import ndload

    indptr, indices, x, y, seeds = load(links=links, **inputs)
    graph = ndload.Graph(indptr, indices)
    if links:
        return epoch(ndload.LinkIter(graph, *seeds, LINK_FANOUTS, 512, features=x, shuffle=True))
    options = {"features": x, "labels": y, "shuffle": True, "strategy": strategy}
    return epoch(ndload.NeighborIter(graph, seeds, FANOUTS, 1024, **options))


def pyg_loader(links, workers, **inputs):
    import torch
    from torch_geometric.data import Data
    from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

    indptr, indices, x, y, seeds = map(torch.from_numpy, load(links=links, **inputs))
    edge_index = torch.stack([indices, torch.from_numpy(graphs.targets(indptr.numpy()))]).long()
    options = {
        "shuffle": True,
        "is_sorted": True,
        "num_workers": workers,
        "persistent_workers": workers > 0,
    }
    if links:
        options |= {"edge_label_index": seeds, "neg_sampling_ratio": 1.0, "batch_size": 512}
        return epoch(LinkNeighborLoader(Data(x, edge_index), LINK_FANOUTS, **options))
    data = Data(x, edge_index, y=y)
    return epoch(NeighborLoader(data, FANOUTS, input_nodes=seeds, batch_size=1024, **options))


def dgl_loader(workers, labor=False, **inputs):
    import dgl
    import torch

    indptr, indices, x, y, seeds = load(**inputs)
    graph = dgl_graph(indptr, indices).formats("csc")
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1], fused=True)
    if labor:
        sampler = dgl.dataloading.LaborSampler(FANOUTS[::-1])
    loader = dgl.dataloading.DataLoader(
        graph,
        torch.from_numpy(seeds),
        sampler,
        batch_size=1024,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )

    def batches():
        for inputs, outputs, _ in loader:
            yield x.index_select(0, inputs), y[outputs]

    return lambda: epoch(batches())()


def with_workers(name, environment, prepare, package, **options):
    return [
        Contender(name, environment, prepare, {"workers": n} | options, package) for n in (0, 2)
    ]


def work(name, count, links):
    files = {"csr": graphs.csr, "features": graphs.features}
    return lambda: (
        {key: make(name) for key, make in files.items()} | {"count": count, "links": links}
    )


def cases():
    ours = Contender("ndload", "ndload", ndload_loader)
    pyg = with_workers("PyG", "pyg", pyg_loader, "torch_geometric")
    dgl = with_workers("DGL", "dgl", dgl_loader, "dgl")
    for name, count in ("large", 12), ("small", 24), ("R-MAT", 16):
        inputs = work(name, count, links=False)
        yield Case(f"Nodes, {name}", [ours, *pyg, *dgl], inputs, rounds=3)
    for name in "large", "small":
        yield Case(f"Links, {name}", [ours, *pyg], work(name, 16, links=True), rounds=3)
