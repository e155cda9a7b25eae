"""The order of copies, waits and hand-overs, against a stand-in for `torch.cuda`.

The stand-in is as late as a GPU may be: a copy happens only once something waits for it. It reads
its pinned buffer then, and finds rubbish if that has been dropped.
"""

import contextlib
import threading
import weakref

import numpy as np
import pytest
import scipy.sparse
import torch

import ndload
from ndload.torch import Loader, cuda

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
X = np.arange(1, 61, dtype=np.float32).reshape(20, 3)
DEVICE = torch.device("cuda", 1)


class Stream:
    def __init__(self, device):
        self.device, self.queue, self.waited_for = device, [], []

    def wait_stream(self, other):
        self.waited_for.append(other)


class Event:
    def __init__(self, blocking):
        self.work = []

    def record(self, stream):
        self.work = list(stream.queue)

    def synchronize(self):
        for target, pinned in self.work:
            if pinned() is not None:
                target.copy_(pinned())


class Gpu(threading.local):
    """Each thread has its own device and stream. The lists are shared."""

    def __init__(self, pinned, copies, marks, copied):
        self.pinned, self.copies, self.marks, self.copied = pinned, copies, marks, copied
        self.device, self.stream = None, Stream(DEVICE)

    @contextlib.contextmanager
    def use(self, name, value):
        before = getattr(self, name)
        setattr(self, name, value)
        yield
        setattr(self, name, before)

    def pin(self, tensor):
        assert self.device == DEVICE and 0 not in tensor.stride()
        self.pinned.append(weakref.ref(pinned := tensor.clone()))
        return pinned

    def to(self, tensor, device, non_blocking=False):
        assert device == DEVICE
        if not non_blocking:
            return tensor.clone()
        assert any(ref() is tensor for ref in self.pinned)
        target = torch.full_like(tensor, -1)
        self.stream.queue.append((target, weakref.ref(tensor)))
        self.copies.append((target.data_ptr(), self.stream, threading.current_thread()))
        self.copied.release()
        return target


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu([], [], [], threading.Semaphore(0))
    functions = {
        "is_available": lambda: True,
        "current_device": lambda: DEVICE.index,
        "device": lambda device: gpu.use("device", device),
        "current_stream": lambda device: gpu.stream,
        "stream": lambda stream: gpu.use("stream", stream),
        "Stream": Stream,
        "Event": Event,
    }
    methods = {
        "pin_memory": lambda self: gpu.pin(self),
        "to": lambda self, *arguments, **keywords: gpu.to(self, *arguments, **keywords),
        "record_stream": lambda self, stream: gpu.marks.append((self.data_ptr(), stream)),
    }
    for owner, fakes in (torch.cuda, functions), (torch.Tensor, methods):
        for name, fake in fakes.items():
            monkeypatch.setattr(owner, name, fake)
    yield gpu
    cuda._copy_stream.cache_clear()


def arrays(x=X, **options):
    return ndload.NDArrayIter(x, batch_size=2, shuffle=True, **options)


@pytest.mark.parametrize("threads", [None, 2])
def test_a_batch_has_arrived_when_the_loop_gets_it(gpu, threads):
    loader = Loader(arrays(num_threads=threads), device="cuda")
    for batch, expected in zip(loader, arrays(), strict=True):
        assert batch.data[0].tolist() == expected.data[0].tolist()
        assert gpu.marks[-2:] == [(t.data_ptr(), gpu.stream) for t in (*batch, batch.index)]
    assert loader.device == DEVICE and len(gpu.copies) == 20
    (stream,) = {stream for _, stream, _ in gpu.copies}
    assert stream is not gpu.stream and stream.device == DEVICE
    assert threading.current_thread() not in {thread for _, _, thread in gpu.copies}
    assert not any(ref() is not None for ref in gpu.pinned)


def test_copies_run_ahead_and_the_state_does_not(gpu):
    loader, plain = Loader(arrays(), device=DEVICE), arrays()
    assert loader.peek().index.tolist() == next(loader).index.tolist() == list(next(plain).index)
    assert all(gpu.copied.acquire(timeout=30) for _ in range(6))  # three batches of two tensors
    assert loader.state_dict() == plain.state_dict()
    assert loader.provide_data == plain.provide_data
    assert next(loader).index.tolist() == list(next(plain).index)
    loader.set_epoch(5)
    plain.set_epoch(5)
    assert [b.index.tolist() for b in loader] == [list(b.index) for b in plain]


def test_sparse_tensors_and_subgraphs(gpu):
    with Loader(arrays(scipy.sparse.csr_array(X)), device=DEVICE) as loader:
        batch = next(loader)
    assert batch.data[0].to_dense().tolist() == X[batch.index].tolist()
    assert (batch.data[0].values().data_ptr(), gpu.stream) in gpu.marks

    graph = ndload.Graph.from_edges([0, 1, 2], [2, 0, 1])
    with Loader(ndload.NeighborIter(graph, [2], [1, 1], 1), device=DEVICE) as loader:
        subgraph = next(loader).subgraph
    assert (subgraph.nodes.tolist(), subgraph.edge_ids.tolist()) == ([2, 0, 1], [0, 1])


def test_a_peek_reserves_the_memory_that_it_reads(gpu):
    with Loader(arrays(scipy.sparse.csr_array(X)), device=DEVICE) as loader:
        peeked = loader.peek()
        marks, batch = gpu.marks.copy(), next(loader)
    assert (batch.index.data_ptr(), gpu.stream) in marks
    assert peeked.index.data_ptr() != batch.index.data_ptr()
    assert torch.equal(peeked.data[0].to_dense(), batch.data[0].to_dense())


def test_tensors_that_the_user_made(gpu):
    dense = torch.tensor(X) % 3
    made = dense.to_sparse(), dense.to_sparse_csc(), dense[:1].expand(4, 3)
    with Loader([made], device=DEVICE) as loader:
        for found, expected in zip(next(loader), made, strict=True):
            assert found.layout == expected.layout
            assert torch.equal(found.to_dense(), expected.to_dense())
    assert len(gpu.marks) == len(gpu.copies) == 6


def test_the_copy_waits_for_tensors_that_are_on_a_device_already(gpu):
    cuda.send(DEVICE, [torch.ones(2)])
    assert cuda._copy_stream(DEVICE).waited_for == []
    cuda.send(DEVICE, [torch.ones(2, device="meta")])
    assert cuda._copy_stream(DEVICE).waited_for == [gpu.stream]
    assert gpu.device is None  # The calling thread's device is as it was.


def test_an_error_reaches_the_loop_in_order(gpu):
    def fail_at_the_third(batch):
        return batch if batch.index[0] != 4 else 1 / 0

    loader = Loader(ndload.NDArrayIter(X, batch_size=2).map(fail_at_the_third), device=DEVICE)
    assert [next(loader).index.tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(ZeroDivisionError):
        next(loader)


def test_a_missing_device_is_reported_at_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="no CUDA device"):
        Loader(arrays(), device="cuda:0")
