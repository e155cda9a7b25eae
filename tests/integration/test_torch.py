import copy
import dataclasses
import pickle
import subprocess
import sys
from collections import UserDict, namedtuple

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
from torch.utils.data import DataLoader, DistributedSampler

import ndload
from ndload.testing import check_iterator
from ndload.torch import Loader

pytestmark = pytest.mark.filterwarnings("error:The given NumPy", "ignore:Sparse")
X = np.arange(60, dtype=np.float32).reshape(20, 3)
RING = np.arange(20), (np.arange(20) + 1) % 20


def arrays(**options):
    return ndload.NDArrayIter(X, np.arange(20), 6, shuffle=True, **options)


def test_importing_ndload_imports_no_framework():
    code = "import sys, ndload; sys.exit(bool({'torch', 'jax', 'lightning'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("threads", [None, 2])
def test_the_same_batches_as_tensors(threads):
    loader, plain = Loader(arrays(num_threads=threads)), arrays()
    for _ in range(2):
        for batch, expected in zip(loader, plain, strict=True):
            x, y = batch
            assert torch.equal(x, torch.tensor(expected.data[0])) and y is batch["softmax_label"]
            assert torch.equal(batch.index, y) and batch.seed == expected.seed
            assert batch.provide_data == expected.provide_data
    assert (len(loader), loader.epoch, loader.provide_data) == (4, 1, plain.provide_data)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int16", "uint32", "float16", "bfloat16", "float8_e4m3fn"]
)
def test_tensors_share_the_arrays_memory(dtype):
    made = []
    source = (X % 2).astype(getattr(ml_dtypes, dtype, dtype))
    it = ndload.NDArrayIter(source, batch_size=20).map(lambda b: made.append(b.data[0]) or b)
    (tensor,) = next(Loader(it))
    assert tensor.dtype == getattr(torch, dtype) and tensor.data_ptr() == made[0].ctypes.data
    assert tensor.float().tolist() == (X % 2).tolist()


def test_a_tensor_outlives_its_batch():
    x = np.random.default_rng(0).random((64, 8192), np.float32)
    kept = [batch.data[0][1:] for batch in Loader(ndload.NDArrayIter(x, batch_size=4))]
    assert np.array_equal(torch.stack(kept), x.reshape(16, 4, -1)[:, 1:])


def test_arrays_that_pytorch_cannot_share():
    Pair = namedtuple("Pair", "first second")
    frozen, words = np.broadcast_to(np.arange(3), (2, 3)), np.array(["a", "b"])
    batch = {"pair": Pair(X[::-1], X.astype(">f4")), "rest": [frozen, words, "text", None]}
    found = next(Loader([batch]))
    assert found["pair"].first.tolist() == X[::-1].tolist()
    assert found["pair"].second.tolist() == X.tolist()
    assert found["rest"][0].add_(1).tolist() == [[1, 2, 3]] * 2 and frozen[0, 0] == 0
    assert found["rest"][1] is words and found["rest"][2:] == ["text", None]


def test_a_loader_keeps_the_promises_of_an_iterator():
    check_iterator(lambda **options: Loader(arrays(**options)))
    sparse = scipy.sparse.csr_array(X)
    check_iterator(lambda **options: Loader(ndload.NDArrayIter(sparse, batch_size=6, **options)))


def test_other_containers():
    Frozen = dataclasses.make_dataclass("Frozen", ["x"], frozen=True)
    batch = UserDict(inner=Frozen(X))
    assert next(Loader([batch], device="meta"))["inner"].x.is_meta and batch["inner"].x is X


def test_a_sparse_batch_can_be_copied():
    batch = next(Loader(ndload.NDArrayIter(scipy.sparse.csr_array(X), batch_size=20)))
    twin = copy.deepcopy(batch)
    batch.data[0].values().zero_()
    assert twin.data[0].to_dense().tolist() == X.tolist()


@pytest.mark.parametrize("by_length", [False, True])
def test_the_epoch_reaches_the_sampler_of_a_data_loader(by_length):
    def make():
        if by_length:
            sampler = ndload.BucketSampler(np.arange(1, 21), batch_size=4, buckets=2)
            return DataLoader(range(20), batch_sampler=sampler), sampler
        sampler = DistributedSampler(range(20), 2, 1)
        return DataLoader(range(20), 4, sampler=sampler), sampler

    loader, (plain, sampler) = Loader(make()[0]), make()
    for epoch in 3, 1:
        loader.sampler.set_epoch(epoch)
        sampler.set_epoch(epoch)
        assert [batch.tolist() for batch in loader] == [batch.tolist() for batch in plain]


def test_sparse_batches():
    matrix, made = scipy.sparse.csr_array(X % 3), []
    it = ndload.NDArrayIter(matrix, batch_size=8).map(lambda b: made.append(b.data[0]) or b)
    for batch in Loader(it):
        (x,) = batch
        assert x.layout == torch.sparse_csr and x.values().data_ptr() == made[-1].data.ctypes.data
        assert (x @ torch.eye(3)).tolist() == (X % 3)[batch.index].tolist()


def test_sparse_rows_are_put_in_the_order_that_pytorch_assumes():
    parts = np.float32([1, 2, 3, 4]), np.array([0, 2, 0, 2]), np.array([0, 1, 4])
    it = ndload.NDArrayIter(scipy.sparse.csr_array(parts, (2, 3)), batch_size=1)
    _, x = (batch.data[0] for batch in Loader(it))
    assert (x.col_indices().tolist(), x.values().tolist()) == ([0, 2], [3, 6])


def test_subgraphs():
    graph = ndload.Graph.from_edges(*RING)
    it = ndload.LinkIter(graph, *RING, [2, 2], 4, features=X)
    expected, batch = it.peek(), next(Loader(it))
    for name in "nodes", "edge_index", "edge_ids":
        found = getattr(batch.subgraph, name)
        assert torch.equal(found, torch.tensor(getattr(expected.subgraph, name)))
    assert torch.equal(batch.pairs, torch.tensor(expected.pairs))
    assert batch.subgraph.nodes_per_hop == expected.subgraph.nodes_per_hop
    assert pickle.loads(pickle.dumps(batch)).subgraph.num_edges == expected.subgraph.num_edges


@pytest.mark.parametrize("by_method", [False, True])
def test_every_tensor_moves(by_method):
    relation = "a", "to", "b"
    graph = ndload.HeteroGraph.from_edges({relation: RING})
    it = ndload.NeighborIter(graph, "b", [1], 4, features={"a": X}, disjoint=True)
    batch = next(Loader(it)).to("meta") if by_method else next(Loader(it, device="meta"))
    sub = batch.subgraph
    found = [*batch, batch.index, batch.valid, sub.nodes["a"], sub.batch["b"]]
    assert all(tensor.is_meta for tensor in [*found, sub.edge_index[relation]])
    assert sub.edge_ids[relation].is_meta


def test_sequences_and_filler():
    it = ndload.BucketIter([[1, 2], [3], [4, 5]], batch_size=4, buckets=1, last_batch_handle="pad")
    loader = Loader(it)
    batch = next(loader)
    assert batch.valid.tolist() == [True, True, True, False]
    assert torch.equal(batch.masks["data"].sum(1), batch.lengths["data"])
    assert loader.buckets == it.buckets


def test_a_compiled_step_can_leave_out_filler():
    batch = next(Loader(ndload.NDArrayIter(np.ones(3), batch_size=4, last_batch_handle="pad")))
    total = torch.compile(lambda b: (b.data[0] * b.valid).sum(), fullgraph=True, backend="eager")
    assert total(batch) == 3


def test_state_and_epochs_pass_through():
    first, second, plain = Loader(arrays()), Loader(arrays()), arrays()
    first.sampler.set_epoch(3)
    plain.set_epoch(3)
    next(first)
    second.load_state_dict(first.state_dict())
    second.sampler.set_epoch(3)
    second = pickle.loads(pickle.dumps(second))
    assert [b.index.tolist() for b in second] == [b.index.tolist() for b in plain][1:]
    second.load_state_dict(first.state_dict())
    second.sampler.set_epoch(7)
    assert (second.epoch, second.remaining) == (7, 4)


def test_the_samplers_set_epoch_leaves_a_running_loop_as_it_is():
    loader, plain, seen = Loader(arrays()), arrays(), []
    for _, batch in zip(range(9), loader, strict=False):
        loader.sampler.set_epoch(7)
        seen.append(batch.index.tolist())
    assert seen == [batch.index.tolist() for batch in plain]
    plain.set_epoch(7)
    kept = iter(loader)
    assert next(kept).index.tolist() == next(plain).index.tolist()
    loader.sampler.set_epoch(2)
    loader.load_state_dict(plain.state_dict())
    assert (len(list(loader)), loader.epoch) == (3, 7)


def test_a_loader_over_mapped_files_pickles_by_path(tmp_path):
    src = np.arange(50_000)
    ndload.Graph.from_edges(src, src[::-1]).save(tmp_path / "graph.nd")
    ndload.save(tmp_path / "x.nd", {"x": np.ones((50_000, 8), np.float32)})
    graph = ndload.Graph.load(tmp_path / "graph.nd", mmap=True)
    features = ndload.load(tmp_path / "x.nd", mmap=True)
    pickled = pickle.dumps(Loader(ndload.NeighborIter(graph, [7], [1], 1, features=features)))
    assert len(pickled) < 10_000
    assert next(pickle.loads(pickled)).subgraph.nodes.tolist() == [7, 49_992]


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_cpu():
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(2), torch.ones(3)], enforce_sorted=False)
    (batch,) = Loader([{"words": packed}], device="meta")
    assert batch["words"].data.is_meta and batch["words"].sorted_indices.is_meta
    assert batch["words"].batch_sizes.tolist() == [2, 2, 1]


def test_an_object_with_a_to_method_moves_itself():
    class Frame:  # as PyTorch Frame's TensorFrame
        def __init__(self, values):
            self.values = values

        def to(self, device):
            return Frame(self.values.to(device))

    batch = {"frame": Frame(torch.ones(2))}
    (moved,) = Loader([batch], device="meta")
    assert moved["frame"].values.is_meta and batch["frame"].values.is_cpu
