"""The order of copies and waits, against a stand-in for `torch.cuda`, for machines with no GPU.

The stand-in is as late as a GPU may be: a copy from pinned memory happens only once something
waits for its stream. test_cuda.py has the tests on a real one.
"""

import contextlib
import threading

import numpy as np
import pytest
import scipy.sparse
import torch

import ndload
from ndload.testing import check_iterator
from ndload.torch import DataLoader, Loader, cuda

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
X = np.arange(1, 61, dtype=np.float32).reshape(20, 3)
DEVICE = torch.device("cuda", 1)


class Stream:
    def __init__(self, device):
        self.device, self.queue = device, []


class Event:
    def __init__(self, blocking):
        self.work = []

    def record(self, stream):
        self.work = list(stream.queue)

    def synchronize(self):
        for target, pinned in self.work:
            target.copy_(pinned)


class Gpu(threading.local):
    """Each thread has its own device and stream. The lists are shared."""

    def __init__(self, copies, marks):
        self.copies, self.marks = copies, marks
        self.device, self.stream = None, Stream(DEVICE)

    @contextlib.contextmanager
    def use(self, name, value):
        before = getattr(self, name)
        setattr(self, name, value)
        yield
        setattr(self, name, before)

    def pinned_like(self, tensor):
        pinned = torch.zeros_like(tensor)
        pinned.staged = True
        return pinned

    def to(self, tensor, device, non_blocking=False):
        assert device == DEVICE
        self.copies.append((self.stream, self.device))
        if not (non_blocking and hasattr(tensor, "staged")):
            return tensor.clone()
        self.stream.queue.append((torch.full_like(tensor, -1), tensor))
        return self.stream.queue[-1][0]


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu([], [])
    functions = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: DEVICE.index,
        "device": lambda device: gpu.use("device", device),
        "current_stream": lambda device: gpu.stream,
        "stream": lambda stream: gpu.use("stream", stream),
        "Stream": Stream,
        "Event": Event,
    }
    methods = {
        "is_pinned": lambda self: False,
        "to": lambda self, *arguments, **keywords: gpu.to(self, *arguments, **keywords),
        "record_stream": lambda self, stream: gpu.marks.append((self.data_ptr(), stream)),
    }
    for owner, fakes in (torch.cuda, functions), (torch.Tensor, methods):
        for name, fake in fakes.items():
            monkeypatch.setattr(owner, name, fake)
    monkeypatch.setattr(cuda, "_pinned_like", gpu.pinned_like)
    yield gpu
    cuda._copy_stream.cache_clear()


def arrays(x=X, **options):
    return ndload.NDArrayIter(x, batch_size=2, shuffle=True, **options)


def test_small_batches_go_on_the_stream_of_the_loop(gpu):
    source = arrays()
    loader = Loader(source, device="cuda")
    for batch, expected in zip(loader, arrays(), strict=True):
        assert batch.data[0].tolist() == expected.data[0].tolist()
        assert source.remaining == loader.remaining
    assert loader.device == DEVICE and gpu.copies == [(gpu.stream, None)] * 20
    check_iterator(lambda **options: Loader(arrays(**options), device="cuda"))


@pytest.mark.parametrize("threads", [None, 2])
def test_large_batches_have_arrived_when_the_loop_gets_them(gpu, threads):
    x = np.tile(X, 200_001)
    loader, plain = Loader(arrays(x, num_threads=threads), device="cuda"), arrays(x)
    next(loader), next(plain)  # This shows that they are large.
    for _ in range(9):
        assert loader.state_dict() == plain.state_dict()
        peeked, batch = loader.peek(), next(loader)
        assert np.array_equal(batch.data[0], next(plain).data[0])
        assert gpu.marks[-4:] == [(t.data_ptr(), gpu.stream) for t in (*batch, batch.index)] * 2
        assert torch.equal(peeked.index, batch.index)
        assert peeked.index.data_ptr() != batch.index.data_ptr()
    assert set(gpu.copies[2:]) == {(cuda._copy_stream(DEVICE), DEVICE)} and not gpu.stream.queue
    assert loader.provide_data == plain.provide_data


@pytest.mark.parametrize("repeats", [1, 1 << 17])
def test_a_map_of_the_loader_describes_its_batches(gpu, repeats):
    def narrowed(batch):
        return ndload.DataBatch({"first": batch.data[0][:, :2]})

    x = np.tile(X, repeats)
    check_iterator(lambda **options: Loader(arrays(x, **options), device="cuda").map(narrowed))
    (described,) = Loader(arrays(x), device="cuda").map(narrowed).provide_data
    assert (described.name, described.shape) == ("first", (2, 2))


def test_the_threads_inside_a_wrapper_queue_no_copy_on_a_stream_of_theirs(gpu):
    loader = Loader(ndload.ResizeIter(arrays(num_threads=4), 15), device="cuda")
    for batch in loader:
        assert batch.data[0].tolist() == X[batch.index].tolist()
        assert gpu.marks[-1] == (batch.index.data_ptr(), gpu.stream)
    assert set(gpu.copies) == {(cuda._copy_stream(DEVICE), DEVICE)}


def test_a_data_loader_is_not_run_ahead_so_that_its_filler_is_known(gpu):
    x = torch.ones(5, 1 << 19)
    loader = Loader(DataLoader(x, 2, last_batch_handle="pad"), device="cuda")
    assert [loader.pad for _ in loader] == [0, 0, 1] and gpu.copies == [(gpu.stream, None)] * 3


@pytest.mark.parametrize("threads", [None, 1])
def test_sparse_tensors_and_subgraphs(gpu, threads):
    with Loader(arrays(scipy.sparse.csr_array(X), num_threads=threads), device=DEVICE) as loader:
        batch = next(loader)
    assert batch.data[0].to_dense().tolist() == X[batch.index].tolist()

    graph = ndload.Graph.from_edges([0, 1, 2], [2, 0, 1])
    it = ndload.NeighborIter(graph, [2], [1, 1], 1, num_threads=threads)
    with Loader(it, device=DEVICE) as loader:
        subgraph = next(loader).subgraph
    assert (subgraph.nodes.tolist(), subgraph.edge_ids.tolist()) == ([2, 0, 1], [0, 1])


@pytest.mark.parametrize("repeats", [1, 1 << 17])
def test_an_error_reaches_the_loop_in_order(gpu, repeats):
    def fail_at_the_third(batch):
        return batch if batch.index[0] != 4 else 1 / 0

    it = ndload.NDArrayIter(np.tile(X, repeats), batch_size=2)
    loader = Loader(it.map(fail_at_the_third), device=DEVICE)
    assert [next(loader).index.tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(ZeroDivisionError):
        next(loader)
    assert loader.remaining == 8


def test_a_missing_device_is_reported_at_once(gpu, monkeypatch):
    with pytest.raises(RuntimeError, match="only cuda:0 to cuda:1"):
        Loader(arrays(), device="cuda:2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="no CUDA device"):
        Loader(arrays(), device="cuda")
