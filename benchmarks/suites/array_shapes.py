"""Unusual arrays and very small batches.

Each figure is the median time of a shuffled epoch, divided by its number of batches. The peer is
the bare NumPy loop of the [arrays](arrays.md) page, which has no names, seeds, ranks or state. It
returns C-order batches too. Behind a wrapper it is the same loop in a generator, or on a thread
with a `queue.Queue` of two. The rows with a subclass or no threads load one batch at a time, and
so show the engine's whole cost for a batch. "No threads" is `num_threads=0`.
"""

import queue
import threading
from functools import partial

import numpy as np

from benchmarks.harness import Case, Contender, cached


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def mapped():
    return np.load(cached("rows.npy", lambda path: np.save(path, ones(500_000, 32))), "r")


def sparse():
    import scipy.sparse

    return scipy.sparse.random_array((50_000, 10_000), density=0.003, format="csr", rng=0)


narrow = partial(ones, 200_000, 32)
wide = partial(ones, 20_000, 784)

# Each has what makes its arrays, the batch size, and any further settings.
WORK = {
    "rows of 3 KB, batch 1": (wide, 1),
    "rows of 3 KB, batch 1,024": (partial(ones, 60_000, 784), 1024),
    "rows of 128 B, batch 32": (narrow, 32),
    "5 million rows of 128 B, batch 256": (partial(ones, 5_000_000, 32), 256),
    "1,000 rows of 32 B, batch 64": (partial(ones, 1000, 8), 64, {"epochs": 200}),
    "float16 rows of 200 B, batch 4,096": (partial(ones, 10**6, 100, dtype="f2"), 4096),
    "memory-mapped rows of 128 B, batch 256": (mapped, 256),
    "every other column of 64, batch 256": (lambda: ones(500_000, 64)[:, ::2], 256),
    "Fortran order, 32 columns, batch 256": (lambda: ones(32, 500_000).T, 256),
    "32x32 images with the channels moved first, batch 128": (
        lambda: ones(20_000, 32, 32, 3, dtype="u1").transpose(0, 3, 1, 2),
        128,
    ),
    "time first, 20 steps of 32 B, batch 64": (partial(ones, 20, 50_000, 8), 64, {"axis": 1}),
    "100 fields, batch 64": (partial(ones, 20_000), 64, {"fields": 100}),
    "csr rows of 30 entries, batch 128": (sparse, 128),
    "`map`, batch 32": (narrow, 32, {"through": "map"}),
    "`PrefetchingIter`, batch 32": (partial(ones, 64_000, 32), 32, {"through": "thread"}),
    "a subclass's own `load`, batch 32": (narrow, 32, {"through": "subclass"}),
    "no threads, rows of 3 KB, batch 1": (wide, 1, {"through": "no threads"}),
}


def prepare(title, library):
    make, batch_size, *settings = WORK[title]
    settings = {"axis": 0, "fields": 1, "epochs": 1, "through": None} | dict(*settings)
    data = [make() for _ in range(settings["fields"])]
    label = ones(data[0].shape[settings["axis"]])
    epoch = LOOPS[library](data, label, batch_size, settings["axis"], settings["through"])
    return lambda: sum(1 for _ in range(settings["epochs"]) for _ in epoch())


def with_ndload(data, label, batch_size, axis, through):
    import ndload

    class Own(ndload.IndexedIter):
        def load(self, index, seed):
            return ndload.DataBatch(data[0].take(index, 0), label.take(index, 0))

    options = {"num_threads": 0} if through == "no threads" else {}
    it = ndload.NDArrayIter(
        data, label, batch_size, True, layout="TNC" if axis else None, **options
    )
    if through == "subclass":
        it = Own(len(label), batch_size, shuffle=True)
    elif through == "map":
        it = it.map(unchanged)
    elif through == "thread":
        it = ndload.PrefetchingIter(it)
    return lambda: it


def unchanged(batch):
    return batch


def with_numpy(data, label, batch_size, axis, through):
    rng, first = np.random.default_rng(0), data[0]
    is_dense = isinstance(first, np.ndarray)
    data = list(map(np.asarray, data)) if is_dense else data  # A memmap's methods are slower.

    def batches():
        order = rng.permutation(len(label))
        indices = (order[at : at + batch_size] for at in range(0, len(order), batch_size))
        # `take` is the faster, but copies the whole of an array that is not contiguous.
        if is_dense and first.flags.c_contiguous and len(data) == 1:
            return ((data[0].take(index, axis), label.take(index)) for index in indices)
        if len(data) > 1:
            return (([x.take(index, axis) for x in data], label.take(index)) for index in indices)
        finish = np.ascontiguousarray if is_dense else unchanged
        return ((finish(first[index]), label.take(index)) for index in indices)

    def prefetched():
        ready = queue.Queue(2)
        threading.Thread(target=lambda: [*map(ready.put, batches()), ready.put(None)]).start()
        return iter(ready.get, None)

    return {"map": lambda: map(unchanged, batches()), "thread": prefetched}.get(through, batches)


LOOPS = {"ndload": with_ndload, "NumPy loop": with_numpy}


def cases():
    contenders = [
        Contender(name, "ndload", prepare, {"library": name}, package)
        for name, package in zip(LOOPS, (None, "numpy"), strict=True)
    ]
    for title in WORK:
        yield Case(title, contenders, {"title": title}.copy, rounds=7)
