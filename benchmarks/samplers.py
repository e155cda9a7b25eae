"""Each library's neighbour sampler, prepared for the suites that time them.

All take the same arguments: input files, and the work. What they return samples `count` new
batches, and returns that count or, with `per_edge`, the number of edges sampled. `flags` may hold
"disjoint", "replace", "last", "labor" and "int64".
"""

import numpy as np

from benchmarks import graphs
from benchmarks.harness import Contender


def repeat(sample, indptr, batch_size, count, per_edge=False, convert=np.asarray):
    """`sample(seeds)` returns its number of edges."""
    draw = graphs.seed_batches(indptr, batch_size, count)
    rounds = iter([[convert(seeds) for seeds in draw()] for _ in range(graphs.MAX_ROUNDS)])

    def run():
        edges = sum(sample(seeds) for seeds in next(rounds))
        return edges if per_edge else count

    return run


def seed_times(batch_size):
    """Times at which between half and all of the edges are visible."""
    return np.linspace(graphs.END_OF_TIME // 2, graphs.END_OF_TIME, batch_size).astype(np.int64)


def maybe_load(path):
    return None if path is None else np.load(path)


def ndload_sampler(csr, fanouts, weights=None, times=None, flags=(), **work):
    import ndload

    dtype = np.int64 if "int64" in flags else np.int32
    indptr, indices = (ids.astype(dtype, copy=False) for ids in graphs.load_csr(csr))
    graph = ndload.Graph(indptr, indices, weights=maybe_load(weights), edge_times=maybe_load(times))
    options = {"disjoint": "disjoint" in flags, "replace": "replace" in flags}
    if "labor" in flags:
        options["strategy"] = "labor"
    if times:
        options["times"] = seed_times(work["batch_size"])
        options["strategy"] = "last" if "last" in flags else "uniform"

    def sample(seeds):
        return len(graph.sample_neighbors(seeds, fanouts, **options).edge_ids)

    return repeat(sample, indptr, **work)


def pyg_sampler(csr, fanouts, weights=None, times=None, flags=(), **work):
    import pyg_lib
    import torch

    torch.set_num_threads(1)
    indptr, indices = graphs.load_csr(csr)
    # int32 ids are its fastest, but it takes them only without times.
    dtype = torch.int64 if times or "int64" in flags else torch.int32
    rowptr, col = torch.from_numpy(indptr).to(dtype), torch.from_numpy(indices).to(dtype)
    options = {"csc": True, "replace": "replace" in flags}
    options["disjoint"] = "disjoint" in flags or bool(times)
    if weights:
        options["edge_weight"] = torch.from_numpy(np.load(weights))
    if times:
        options["edge_time"] = torch.from_numpy(np.load(times))
        options["seed_time"] = torch.from_numpy(seed_times(work["batch_size"]))
        options["temporal_strategy"] = "last" if "last" in flags else "uniform"

    def sample(seeds):
        return len(pyg_lib.sampler.neighbor_sample(rowptr, col, seeds, fanouts, **options)[0])

    return repeat(sample, indptr, convert=lambda seeds: torch.tensor(seeds, dtype=dtype), **work)


def dgl_graph(indptr, indices):
    import dgl
    import torch

    # Its fused sampler takes only int64 ids.
    csc = torch.from_numpy(indptr).long(), torch.from_numpy(indices).long(), []
    return dgl.graph(("csc", csc), num_nodes=len(indptr) - 1)


def dgl_sampler(csr, fanouts, flags=(), **work):
    import dgl
    import torch

    torch.set_num_threads(1)
    dgl.utils.set_num_threads(1)
    indptr, indices = graphs.load_csr(csr)
    graph = dgl_graph(indptr, indices)
    sampler = dgl.dataloading.NeighborSampler(fanouts[::-1], fused=True)
    if "labor" in flags:
        sampler = dgl.dataloading.LaborSampler(fanouts[::-1])

    def sample(seeds):
        return sum(block.num_edges() for block in sampler.sample_blocks(graph, seeds)[2])

    return repeat(sample, indptr, convert=torch.tensor, **work)


def graphbolt_sampler(csr, fanouts, weights, **work):
    import dgl.graphbolt as gb
    import torch

    torch.set_num_threads(1)
    indptr, indices = graphs.load_csr(csr)
    graph = gb.fused_csc_sampling_graph(
        torch.from_numpy(indptr),
        torch.from_numpy(indices),
        edge_attributes={"weight": torch.from_numpy(np.load(weights))},
    )

    def sample(seeds):
        edges = 0
        for fanout in fanouts:
            layer = graph.sample_neighbors(seeds, torch.tensor([fanout]), probs_name="weight")
            seeds, compact = gb.unique_and_compact_csc_formats(layer.sampled_csc, seeds)
            edges += len(compact.indices)
        return edges

    return repeat(sample, indptr, convert=lambda seeds: torch.tensor(seeds).int(), **work)


def ndload_typed_sampler(csr, fanouts, **work):
    import ndload

    relations = graphs.load_typed_csr(csr)
    edges = {key: (indices, graphs.targets(indptr)) for key, (indptr, indices) in relations.items()}
    indptr = relations["even", "to0", "even"][0]
    sizes = dict.fromkeys(graphs.TYPES, len(indptr) - 1)
    graph = ndload.HeteroGraph.from_edges(edges, num_nodes=sizes)

    def sample(seeds):
        return sum(graph.sample_neighbors({"even": seeds}, fanouts).num_edges.values())

    return repeat(sample, indptr, **work)


def pyg_typed_sampler(csr, fanouts, **work):
    import pyg_lib
    import torch

    torch.set_num_threads(1)
    relations = graphs.load_typed_csr(csr)
    rowptr = {key: torch.from_numpy(indptr) for key, (indptr, _) in relations.items()}
    col = {key: torch.from_numpy(indices) for key, (_, indices) in relations.items()}
    counts = dict.fromkeys(relations, fanouts)

    def sample(seeds):
        found = pyg_lib.sampler.hetero_neighbor_sample(
            rowptr, col, {"even": seeds}, counts, csc=True
        )
        return sum(map(len, found[0].values()))

    indptr = relations["even", "to0", "even"][0]
    return repeat(sample, indptr, convert=lambda seeds: torch.tensor(seeds).int(), **work)


NDLOAD = Contender("ndload", "ndload", ndload_sampler)
PYG_LIB = Contender("pyg-lib", "pyg", pyg_sampler, package="pyg_lib")
DGL = Contender("DGL", "dgl", dgl_sampler, package="dgl")
GRAPHBOLT = Contender("GraphBolt", "dgl", graphbolt_sampler, package="dgl")
NDLOAD_TYPED = Contender("ndload", "ndload", ndload_typed_sampler)
PYG_LIB_TYPED = Contender("pyg-lib", "pyg", pyg_typed_sampler, package="pyg_lib")
