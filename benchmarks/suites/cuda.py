"""Batches on a GPU

The time for each batch of a shuffled epoch, from arrays in main memory to tensors on the GPU, with
`ndload.torch.Loader(it, device="cuda")`. The graph is the small one of the `graph_loaders` suite,
with 1,024 seeds, fanouts 15, 10, 5 and 100 features. "Training" adds a step of a small network
(forward, backward, SGD) and reads its loss, as a loop that logs does.

The `.to` loop takes the same iterator's batches on the CPU and moves their tensors itself, with
`non_blocking` or without. The `DataLoader` has `pin_memory` and 0, 4 or 12 persistent workers, and
indexes a whole batch at once; for graphs its workers call ndload's sampler. The best setting
counts.
"""

import importlib.util

import numpy as np

from benchmarks.harness import Case, Contender
from benchmarks.suites.arrays import make_arrays
from benchmarks.suites.graph_loaders import FANOUTS, load, work


class Arrays:
    def __init__(self, rows, width, batch_size):
        self.x, y = make_arrays(rows, width)
        self.y, self.batch_size = y.astype(np.int64) % 40, batch_size

    def iterator(self):
        import ndload

        return ndload.NDArrayIter(self.x, self.y, self.batch_size, shuffle=True)

    def tensors(self, batch):
        return batch

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x.take(index, 0), self.y.take(index)


class Nodes:
    batch_size = 1024

    def __init__(self, **inputs):
        import ndload

        indptr, indices, self.x, self.y, self.seeds = load(**inputs)
        self.graph = ndload.Graph(indptr, indices)

    def iterator(self):
        import ndload

        arrays = {"features": self.x, "labels": self.y}
        return ndload.NeighborIter(self.graph, self.seeds, FANOUTS, 1024, shuffle=True, **arrays)

    def tensors(self, batch):
        return *batch, batch.subgraph.edge_index

    def __len__(self):
        return len(self.seeds)

    def __getitem__(self, index):
        seeds = self.seeds[index]
        subgraph = self.graph.sample_neighbors(seeds, FANOUTS)
        return self.x.take(subgraph.nodes, 0), self.y[seeds], subgraph.edge_index


def training_step(width):
    import torch

    sizes = [(width, 256), (256, 256), (256, 40)]
    layers = torch.nn.ModuleList(torch.nn.Linear(*size) for size in sizes).cuda()
    optimizer = torch.optim.SGD(layers.parameters(), 1e-6)

    def step(x, y, edge_index=None):
        for layer in layers:
            x = layer(x).relu()
            if edge_index is not None:
                x = x.index_add(0, edge_index[1], x.index_select(0, edge_index[0]), alpha=0.1)
        loss = torch.nn.functional.cross_entropy(x[: len(y)], y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    return step


def loop(way, training, non_blocking=True, workers=0, **inputs):
    import torch
    from torch.utils import data

    from ndload.torch import Loader

    source = Nodes(**inputs) if "csr" in inputs else Arrays(**inputs)
    step = training_step(source.x.shape[1]) if training else lambda *tensors: None
    if way == "DataLoader":
        sampler = data.BatchSampler(data.RandomSampler(source), source.batch_size, False)
        options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": True}
        loader = data.DataLoader(source, None, sampler=sampler, **options)
    else:
        loader = Loader(source.iterator(), device="cuda") if way == "ndload" else source.iterator()

    def run():
        for batch in loader:
            tensors = batch if way == "DataLoader" else source.tensors(batch)
            if way != "ndload":
                tensors = map(torch.from_numpy, tensors) if way != "DataLoader" else tensors
                tensors = [tensor.to("cuda", non_blocking=non_blocking) for tensor in tensors]
            step(*tensors)
        torch.cuda.synchronize()
        return len(loader)

    return run


def cases():
    if importlib.util.find_spec("torch") is None:
        return
    import torch

    if not torch.cuda.is_available():
        return
    global __doc__
    __doc__ += f"\nThe GPU is one {torch.cuda.get_device_name()}."
    ways = [
        ("ndload", {}),
        *(("`.to` loop", {"non_blocking": flag}) for flag in (False, True)),
        *(("DataLoader", {"workers": count}) for count in (0, 4, 12)),
    ]
    for title, inputs in [
        ("256 rows of 128 B", {"rows": 128_000, "width": 32, "batch_size": 256}.copy),
        ("128 rows of 3 KB", {"rows": 64_000, "width": 784, "batch_size": 128}.copy),
        ("128 rows of 150 KB", {"rows": 12_800, "width": 37_632, "batch_size": 128}.copy),
        ("graph", work("small", 100, links=False)),
    ]:
        for training in False, True:
            contenders = [
                Contender(way, "ndload", loop, {"way": way, "training": training} | own, "torch")
                for way, own in ways
            ]
            yield Case(title + ", training" * training, contenders, inputs, rounds=3)
