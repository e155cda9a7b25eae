"""Batches from arrays in memory.

Each figure is the median time of a shuffled epoch over float32 rows and their labels, divided by
its number of batches. The loop does nothing with a batch, except to wait for MXNet's asynchronous
copy. The NumPy loop indexes both arrays with slices of one permutation; it is timed with `[]` and
with `take`, and the faster counts. PyTorch's `DataLoader` over a `TensorDataset` counts at the
best of 0, 1 and 2 persistent workers. "Whole-batch DataLoader" gives it a `BatchSampler`, so that
it indexes the tensors once for each batch. Engine overhead is an unshuffled epoch of one-value
batches. "No threads" is `num_threads=0`, which the default may trail by 10% at most.
"""

import numpy as np

from benchmarks.harness import Case, Contender


def make_arrays(rows, width):
    pattern = np.random.default_rng(0).random((min(rows, 64), width), np.float32)
    return np.resize(pattern, (rows, width)), np.arange(rows, dtype=np.float32)


def count_batches(batches):
    return lambda: sum(1 for _ in batches)


def with_ndload(batch_size, shuffle=True, num_threads=None, **shape):
    import ndload

    x, y = make_arrays(**shape)
    return count_batches(ndload.NDArrayIter(x, y, batch_size, shuffle, num_threads=num_threads))


def with_mxnet(batch_size, shuffle=True, **shape):
    import mxnet as mx

    it = mx.io.NDArrayIter(*map(mx.nd.array, make_arrays(**shape)), batch_size, shuffle)

    def run():
        it.reset()
        return sum(batch.data[0].wait_to_read() is None for batch in it)

    return run


def with_numpy(batch_size, take, **shape):
    x, y = make_arrays(**shape)
    rng = np.random.default_rng(0)

    def batches():
        order = rng.permutation(len(x))
        for start in range(0, len(x), batch_size):
            index = order[start : start + batch_size]
            yield (x.take(index, 0), y.take(index)) if take else (x[index], y[index])

    return lambda: sum(1 for _ in batches())


def with_torch(batch_size, workers=0, whole=False, **shape):
    import torch
    from torch.utils import data

    dataset = data.TensorDataset(*map(torch.from_numpy, make_arrays(**shape)))
    if whole:
        sampler = data.BatchSampler(data.RandomSampler(dataset), batch_size, drop_last=False)
        return count_batches(data.DataLoader(dataset, None, sampler=sampler))
    return count_batches(
        data.DataLoader(
            dataset, batch_size, True, num_workers=workers, persistent_workers=workers > 0
        )
    )


OURS = Contender("ndload", "ndload", with_ndload)
SERIAL = Contender("no threads", "ndload", with_ndload, {"num_threads": 0})
MXNET = Contender("MXNet", "mxnet", with_mxnet, package="mxnet")
NUMPY = [Contender("NumPy loop", "ndload", with_numpy, {"take": t}, "numpy") for t in (False, True)]
TORCH = [Contender("DataLoader", "torch", with_torch, {"workers": n}, "torch") for n in (0, 1, 2)]
WHOLE = Contender("whole-batch DataLoader", "torch", with_torch, {"whole": True})


def cases():
    for size, rows, width, batch_size in [
        ("128 B", 500_000, 32, 256),
        ("3 KB", 60_000, 784, 128),
        ("150 KB", 4096, 37_632, 64),
    ]:
        yield Case(
            f"{rows:,} rows of {size}, batch {batch_size}",
            [OURS, MXNET, *NUMPY, *TORCH, WHOLE, SERIAL],
            {"rows": rows, "width": width, "batch_size": batch_size}.copy,
        )
    yield Case(
        "engine overhead",
        [OURS, MXNET],
        {"rows": 5000, "width": 1, "batch_size": 1, "shuffle": False}.copy,
    )
