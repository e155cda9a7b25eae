"""The data and the iterators whose files and states are kept here, by public names only.

Nothing here may change without running `write.py` again under the commit that it names.
"""

import gzip
import json
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

import ndload

FILES = Path(__file__).parent / "files"
COUNT = 37
ROWS = np.arange(2 * COUNT, dtype=np.float32).reshape(COUNT, 2)
LENGTHS = np.arange(COUNT) * 7 % 11 + 2
SEQUENCES = [np.arange(length) + 100 * number for number, length in enumerate(LENGTHS, 1)]
SRC, DST = np.arange(90) * 5 % COUNT, np.arange(90) ** 2 % 31
WEIGHTS, TIMES = np.arange(90) % 4 / 2, np.arange(90) * 13 % 17
RATES, FOLLOWS = ("user", "rates", "film"), ("user", "follows", "user")

GRAPHS = {
    "plain": {},
    "weighted": {"weights": WEIGHTS},
    "edge_times": {"edge_times": TIMES},
    "float_times": {"edge_times": TIMES / 4},
    "node_times": {"node_times": np.arange(COUNT) % 5},
}
TYPED_EDGES = {RATES: (SRC, DST), FOLLOWS: (DST[:40], SRC[:40])}
TYPED_GRAPHS = {
    "typed": {},
    "typed_weighted": {"weights": {RATES: WEIGHTS}},
    "typed_timed": {"edge_times": {RATES: TIMES, FOLLOWS: TIMES[:40]}},
}
RAGGED = {"tokens": SEQUENCES, "frames": [ROWS[:3], ROWS[:0], ROWS[3:8]]}
ARRAYS = {
    "rows": ROWS,
    "half": ROWS.astype(np.float16),
    "large": np.array([2**53 + 1, -1]),
    "flags": np.array([True, False]),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), np.uint8),
    "größe": np.arange(3, dtype=np.int8),
    "sparse": scipy.sparse.csr_array(np.eye(4, 6, 1, dtype=np.float32)),
}
# The second holds the four bytes that start a record, so the writer splits it.
RECORDS = {7: b"first", 3: b"abcd\x0a\x23\xd7\xceefg", 11: b"", 2**40: bytes(range(256))}


def graph(name="plain"):
    return ndload.Graph.from_edges(SRC, DST, num_nodes=COUNT, **GRAPHS[name])


def typed_graph(name="typed"):
    return ndload.HeteroGraph.from_edges(TYPED_EDGES, **TYPED_GRAPHS[name])


class Squares(ndload.IndexedIter):
    def load(self, index, seed):
        return ndload.DataBatch(index**2)


class Counter:
    """An iterable from another library, with a state of its own."""

    def __init__(self):
        self.epoch = self.step = 0

    def __len__(self):
        return 6

    def __iter__(self):
        while self.step < len(self):
            self.step += 1
            yield [self.epoch, self.step]

    def set_epoch(self, epoch):
        self.epoch, self.step = epoch, 0

    def state_dict(self):
        return {"epoch": self.epoch, "step": self.step}

    def load_state_dict(self, state):
        self.epoch, self.step = state["epoch"], state["step"]


def arrays(count=COUNT, batch_size=4, **options):
    return ndload.NDArrayIter(np.arange(count), batch_size=batch_size, **options)


def rolling_over(num_parts, part_index, **options):
    """Only one rank can roll over, so the batch size changes in place of the ranks."""
    return arrays(batch_size=3 + num_parts, last_batch_handle="roll_over", **options)


def unchanged(batch):
    return batch


ITERATORS = {
    "arrays_keep": arrays,
    "arrays_pad": partial(arrays, last_batch_handle="pad"),
    "arrays_discard": partial(arrays, last_batch_handle="discard"),
    "arrays_roll_over": rolling_over,
    "arrays_in_order": lambda **options: arrays(**options | {"shuffle": False}),
    "arrays_many": partial(arrays, 70_001, 4096),
    "csv": partial(ndload.CSVIter, FILES / "rows.csv", (2,), 4),
    "libsvm": partial(ndload.LibSVMIter, FILES / "rows.libsvm", (2,), 4),
    "mnist": partial(ndload.MNISTIter, FILES / "digits.ubyte", FILES / "labels.ubyte", 4),
    "subclass": partial(Squares, COUNT, 4),
    "subclass_with_lengths": partial(Squares, COUNT, 4, lengths=LENGTHS, buckets=[5, 9, 12]),
    "bucket": partial(ndload.BucketIter, SEQUENCES, batch_size=4),
    "bucket_by_tokens": partial(ndload.BucketIter, SEQUENCES, max_tokens=30),
    "bucket_pad": partial(
        ndload.BucketIter, SEQUENCES, None, 4, buckets=3, last_batch_handle="pad"
    ),
    "bucket_sentence": partial(ndload.BucketSentenceIter, SEQUENCES, 3, [6, 12]),
    "bucket_sampler": partial(ndload.BucketSampler, LENGTHS, 4),
    "packed": partial(ndload.PackedIter, SEQUENCES, 10, 3),
    "neighbors": lambda **options: ndload.NeighborIter(graph(), range(30), [2], 4, **options),
    "typed_neighbors": lambda **options: ndload.NeighborIter(
        typed_graph(), ("film", np.arange(29)), [2], 4, **options
    ),
    "links": lambda **options: ndload.LinkIter(graph(), SRC[:30], DST[:30], [2], 4, **options),
    "images": partial(ndload.ImageRecordIter, FILES / "images.rec", (3, 4, 4), 4, rand_crop=True),
    "map": lambda **options: arrays(**options).map(unchanged),
    "resize_shorter": lambda **options: ndload.ResizeIter(arrays(**options), 3),
    "resize_longer": lambda **options: ndload.ResizeIter(arrays(**options), 13),
    "resize_without_reset": lambda **options: ndload.ResizeIter(arrays(**options), 7, False),
    "prefetch": lambda **options: ndload.PrefetchingIter(arrays(**options)),
    "prefetch_several": lambda **options: ndload.PrefetchingIter(
        [arrays(**options), arrays(data_name="other", **options)]
    ),
    "prefetch_foreign": lambda **options: ndload.PrefetchingIter(Counter()),
    "resize_foreign": lambda **options: ndload.ResizeIter(Counter(), 4),
    "prefetch_of_resize_of_map": lambda **options: ndload.PrefetchingIter(
        ndload.ResizeIter(arrays(**options).map(unchanged), 7, False)
    ),
    "map_of_resize_of_prefetch": lambda **options: ndload.ResizeIter(
        ndload.PrefetchingIter(arrays(**options)), 7
    ).map(unchanged),
}


def pyg_loader(name, **options):
    import torch
    from torch_geometric.data import Data

    data = Data(edge_index=torch.tensor(np.stack([SRC, DST])), num_nodes=COUNT)
    return getattr(ndload.pyg, name)(data, [2], batch_size=8, **options)


FRAMEWORK_ITERATORS = {
    "pyg_neighbors": partial(pyg_loader, "NeighborLoader"),
    "pyg_links": partial(pyg_loader, "LinkNeighborLoader"),
    "loader": lambda **options: ndload.torch.Loader(arrays(**options)),
    "loader_of_resize": lambda **options: ndload.torch.Loader(
        ndload.ResizeIter(arrays(**options), 7, False)
    ),
    "loader_of_foreign": lambda **options: ndload.torch.Loader(Counter()),
}


def make(name, num_parts, part_index):
    maker = (ITERATORS | FRAMEWORK_ITERATORS)[name]
    return maker(shuffle=True, seed=5, num_parts=num_parts, part_index=part_index)


def summary(batch):
    """Return what says which samples a batch holds, and which random choices they get."""
    if isinstance(batch, list):
        return [int(number) for number in batch]
    if not isinstance(batch, ndload.DataBatch):
        return batch.input_id.tolist()  # PyG's Data
    index = np.asarray(batch.index)
    if len(index) > 100:  # A sum that depends on the order stands for a long list.
        index = np.array([len(index), index @ np.arange(1, len(index) + 1)])
    found = {"index": index.tolist(), "seed": batch.seed, "pad": batch.pad}
    if hasattr(batch, "position_ids"):
        found["tokens"] = batch.data[0].tolist()
    return found


def served(name, state, num_parts):
    """Return each rank's batches from `state` on: the rest of its epoch, and the next epoch."""
    ranks = []
    for part_index in range(num_parts):
        with make(name, num_parts, part_index) as it:
            it.load_state_dict(state)
            # After an epoch's last batch, the first loop may be empty.
            loops = [[summary(batch) for batch in it] for _ in range(3)]
            ranks.append([loop for loop in loops if loop][:2])
    return ranks


def check_states(name):
    """Assert that each kept state of one iterator leads to the batches that were kept with it."""
    kept = json.loads(gzip.decompress((FILES / "states.json.gz").read_bytes()))[name]
    assert kept
    for case in kept:
        found = served(name, case["state"], case["num_parts"])
        assert found == case["served"], f"saved {case['saved']}, loaded on {case['num_parts']}"
