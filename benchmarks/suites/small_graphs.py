"""Many small graphs

The time for a shuffled epoch of 20,000 generated molecules on two cores. One has about 24 nodes
with 9 int64 features and 50 edges with 3, as in OGB's sets. PyG's rows run one script with either
import; PyG runs with no workers and with two, and the better counts. The last rows pad to fixed
shapes under budgets of nodes and edges, in NumPy arrays: `GraphIter` with `num_shapes=3`, and
`jraph.dynamically_batch` over a shuffled list, which has one shape. The padding is its share of all
nodes and edges in those batches.
"""

import importlib

import numpy as np

from benchmarks.harness import Case, Contender

COUNT = 20_000


def molecules():
    rng = np.random.default_rng(0)
    for nodes in rng.normal(24, 6, COUNT).clip(6, 48).astype(int).tolist():
        edges = 2 * (nodes + int(rng.integers(-1, 4)))
        yield {
            "x": rng.integers(100, size=(nodes, 9)),
            "edge_index": rng.integers(nodes, size=(2, edges)),
            "edge_attr": rng.integers(5, size=(edges, 3)),
            "y": rng.random((1, 1), np.float32),
        }


def loader(module, workers, batch_size, in_memory):
    import torch
    from torch_geometric.data import Data, InMemoryDataset

    graphs = [Data(**{k: torch.from_numpy(v) for k, v in each.items()}) for each in molecules()]
    if in_memory:
        graphs, listed = InMemoryDataset(), graphs
        graphs.data, graphs.slices = InMemoryDataset.collate(listed)
    batches = importlib.import_module(module).DataLoader(
        graphs, batch_size, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
    return epoch(lambda: batches)


def epoch(batches):
    def run():
        for _ in batches():
            pass

    return run


def padding(batches, masks):
    def run():
        real = np.concatenate([mask for batch in batches() for mask in masks(batch)])
        return 100 * (1 - real.mean())

    return run


def ours(nodes, edges, timed):
    import ndload

    graphs = ndload.GraphSet.from_graphs(molecules())
    it = ndload.GraphIter(graphs, max_nodes=nodes, max_edges=edges, num_shapes=3, shuffle=True)
    return epoch(lambda: it) if timed else padding(lambda: it, lambda b: (b.node_mask, b.edge_mask))


def theirs(nodes, edges, timed):
    import jraph

    graphs = [
        jraph.GraphsTuple(
            nodes=each["x"],
            edges=each["edge_attr"],
            senders=each["edge_index"][0],
            receivers=each["edge_index"][1],
            globals=each["y"],
            n_node=np.array([len(each["x"])]),
            n_edge=np.array([len(each["edge_attr"])]),
        )
        for each in molecules()
    ]
    rng = np.random.default_rng(0)

    def batches():
        shuffled = (graphs[number] for number in rng.permutation(COUNT).tolist())
        return jraph.dynamically_batch(shuffled, nodes + 1, edges, nodes // 16)

    def masks(batch):
        return jraph.get_node_padding_mask(batch), jraph.get_edge_padding_mask(batch)

    return epoch(batches) if timed else padding(batches, masks)


def pyg_case(title, **settings):
    ndload = Contender("ndload", "ndload", loader, {"module": "ndload.pyg", "workers": 0})
    choices = [{"module": "torch_geometric.loader", "workers": n} for n in (0, 2)]
    peers = [Contender("PyG", "pyg", loader, own, "torch_geometric") for own in choices]
    return Case(title, [ndload, *peers], lambda: settings, rounds=3)


def jraph_case(title, nodes, timed=True):
    contenders = [
        Contender("ndload", "ndload", ours),
        Contender("jraph", "jraph", theirs, package="jraph"),
    ]
    inputs = {"nodes": nodes, "edges": nodes * 17 // 8, "timed": timed}
    rounds, unit = (5, "s") if timed else (1, "%")
    return Case(title, contenders, lambda: inputs, rounds=rounds, timed=timed, unit=unit)


def cases():
    for size in (32, 96, 512):
        yield pyg_case(f"InMemoryDataset, batches of {size}", batch_size=size, in_memory=True)
    yield pyg_case("List of Data, batches of 96", batch_size=96, in_memory=False)
    for nodes in (768, 2304, 12288):
        yield jraph_case(f"Fixed shapes, {nodes:,} nodes (about {nodes // 24} graphs)", nodes)
    yield jraph_case("Padding, 768 nodes", 768, timed=False)
