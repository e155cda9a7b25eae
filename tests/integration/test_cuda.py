"""The loader on a real GPU. These skip where there is none."""

import gc
import threading

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data

import ndload
from ndload.pyg import LinkNeighborLoader, NeighborLoader
from ndload.testing import check_iterator
from ndload.torch import DataLoader, Loader

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:Sparse"),
]
# Rows of 64 B, 64 KB and 4 MB, since small and large tensors take different ways.
widths = pytest.mark.parametrize("width", [16, 1 << 14, 1 << 20])
EDGES = np.random.default_rng(0).integers(5000, size=(2, 50_000))


def rows(width, count=96):
    return np.arange(count, dtype=np.int32)[:, None] * 7 + np.arange(width, dtype=np.int32)


def arrays(x, **options):
    return ndload.NDArrayIter(x, np.arange(x.shape[0]), 4, shuffle=True, **options)


def stall():
    """Keep the current stream busy for some milliseconds, while the host runs on."""
    torch.cuda._sleep(10_000_000)


def assert_same(found, expected):
    assert found.is_cuda and found.layout == expected.layout
    assert torch.equal(found.cpu().to_dense(), expected.to_dense())


@widths
@pytest.mark.parametrize("threads", [None, 0, 3])
@pytest.mark.parametrize("streams", [0, 1, 3])
def test_a_busy_gpu_reads_the_right_values_long_after_a_batch_is_dropped(width, threads, streams):
    x = rows(width)
    loader, results = Loader(arrays(x, num_threads=threads), device="cuda"), []
    choices = [torch.cuda.Stream() for _ in range(streams)] or [torch.cuda.default_stream()]
    for step in range(len(loader)):
        with torch.cuda.stream(choices[step % len(choices)]):
            batch = next(loader)
            if step % 8:  # The others are read at once, which shows a copy that is still running.
                stall()
            results.append((batch.data[0].clone(), batch.index.clone()))
            del batch
    torch.cuda.synchronize()
    for (found, index), expected in zip(results, arrays(x), strict=True):
        assert index.tolist() == expected.index.tolist()
        assert np.array_equal(found.cpu(), expected.data[0])


@widths
def test_kept_batches_are_never_overwritten(width):
    x = rows(width)
    loader = Loader(arrays(x), device="cuda")
    kept = [batch for _ in range(3) for batch in loader]
    assert len(kept) == 72
    for batch in kept:
        assert np.array_equal(batch.data[0].cpu(), x[batch.index.tolist()])


@widths
@pytest.mark.parametrize("pinned", [False, True])
def test_a_source_may_reuse_its_buffer(width, pinned):
    def batches():
        buffer = torch.empty(width, pin_memory=pinned)
        for number in range(12):
            yield buffer.fill_(number)

    kept = []
    for batch in Loader(batches(), device="cuda"):
        stall()
        kept.append(batch)
    assert [batch.unique().tolist() for batch in kept] == [[number] for number in range(12)]


@pytest.mark.parametrize(("width", "count"), [(16, 24), (1 << 20, 3)])
def test_taking_batches_does_not_wait_for_the_gpu(width, count):
    loader = Loader(arrays(rows(width)), device="cuda")
    for _ in range(2):  # Allocating, or loading a kernel, may wait.
        stall()
        assert sum(1 for _ in loader) == 24
    loader.reset()
    torch.cuda._sleep(2_000_000_000)
    for _ in range(count):
        next(loader)
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize("width", [16, (1 << 18) + 1])
def test_the_promises_of_an_iterator(width):
    x = rows(width, 22)

    def there_and_back(**options):
        return Loader(arrays(x, **options), device="cuda").map(lambda batch: batch.to("cpu"))

    check_iterator(there_and_back)


@widths
def test_peek_state_and_resume(width):
    x = rows(width)
    loader, plain = Loader(arrays(x), device="cuda"), arrays(x)
    for _ in range(5):
        stall()
        loader.peek().data[0].zero_()
        assert_same(loader.peek().data[0], torch.tensor(plain.peek().data[0]))
        assert_same(next(loader).data[0], torch.tensor(next(plain).data[0]))
        assert loader.state_dict() == plain.state_dict()
    resumed = Loader(arrays(x), device="cuda")
    resumed.load_state_dict(loader.state_dict())
    assert [batch.index.tolist() for batch in resumed] == [
        list(next(plain).index) for _ in range(19)
    ]
    assert loader.provide_data == plain.provide_data


@widths
def test_an_error_reaches_the_loop_in_order_and_loses_no_batch(width):
    failures = [ZeroDivisionError()]

    def fail_once(batch):
        if batch.index[0] == 8 and failures:
            raise failures.pop()
        return batch

    loader = Loader(ndload.NDArrayIter(rows(width), batch_size=4).map(fail_once), device="cuda")
    assert [int(next(loader).index[0]) for _ in range(2)] == [0, 4]
    with pytest.raises(ZeroDivisionError):
        next(loader)
    assert int(next(loader).index[0]) == 8


def test_a_device_that_is_not_there_is_reported_at_once():
    with pytest.raises(RuntimeError, match="PyTorch finds"):
        Loader(arrays(rows(1)), device=f"cuda:{torch.cuda.device_count()}")


@widths
def test_memory_and_threads_stay_flat(width):
    x = rows(width, 32)

    def use(loaders):
        for _ in range(loaders):
            loader = Loader(arrays(x), device="cuda")
            for batch in loader:
                batch.data[0].sum().item()
            next(iter(loader))
        del loader, batch
        gc.collect()
        pinned = torch.cuda.host_memory_stats().get("allocated_bytes.current", 0)
        return torch.cuda.memory_allocated(), torch.cuda.memory_reserved() + pinned

    (held, reserved), threads = use(10), threading.active_count()
    later = use(40)
    assert later[0] == held and later[1] <= reserved + 4 * x[:4].nbytes + (4 << 20)
    assert threading.active_count() <= threads


def test_a_loop_that_runs_ahead_of_the_gpu_takes_bounded_memory():
    loader = Loader(arrays(rows(1 << 20)), device="cuda")  # 16 MiB a batch
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    for _ in range(4):
        for batch in loader:
            torch.cuda._sleep(20_000_000)
            batch.data[0].add_(1)
    assert torch.cuda.memory_reserved() - before <= 16 * (16 << 20)


@pytest.mark.parametrize("dtype", [bool, np.uint16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_dtypes(dtype):
    x = (rows(1 << 18, 8) % 2).astype(dtype)
    for batch in Loader(arrays(x), device="cuda"):
        assert np.array_equal(batch.data[0].float().cpu(), x[batch.index.tolist()].astype("f4"))


@pytest.mark.parametrize("kind", ["csr", "buckets", "nodes", "links", "typed"])
def test_every_tensor_of_a_batch_arrives(kind):
    graph, x, relation = ndload.Graph.from_edges(*EDGES), rows(256, 5000), ("a", "to", "b")
    typed = ndload.HeteroGraph.from_edges({relation: EDGES})
    sentences = [np.arange(length) for length in range(1, 200)]
    make, tensors = {
        "csr": (lambda: arrays(scipy.sparse.csr_array(x[:50] % 3)), lambda b: []),
        "buckets": (
            lambda: ndload.BucketIter(sentences, batch_size=16, last_batch_handle="pad"),
            lambda b: [b.lengths["data"], b.masks["data"]],
        ),
        "nodes": (
            lambda: ndload.NeighborIter(graph, None, [5, 5], 512, features=x),
            lambda b: [b.subgraph.nodes, b.subgraph.edge_index, b.subgraph.edge_ids],
        ),
        "links": (
            lambda: ndload.LinkIter(graph, *EDGES[:, :2000], [5], 512, features=x),
            lambda b: [b.pairs, b.subgraph.edge_ids],
        ),
        "typed": (
            lambda: ndload.NeighborIter(typed, "b", [5], 512, features={"a": x}),
            lambda b: [b.subgraph.nodes["a"], b.subgraph.edge_ids[relation]],
        ),
    }[kind]
    for pair in zip(Loader(make(), device="cuda"), Loader(make()), strict=True):
        stall()
        for both in zip(*([*b, b.index, b.valid, *tensors(b)] for b in pair), strict=True):
            assert_same(*both)


@widths
def test_tensors_that_the_user_made(width):
    dense = torch.tensor(rows(width, 4) % 3, dtype=torch.float32)
    made = [dense.to_sparse(), dense.to_sparse_csc(), dense[:1].expand(4, -1), dense.T[::2]]
    made += [dense[:0], dense[0, 0], dense.view(1, 4, 2, -1).permute(0, 3, 1, 2)]

    def batches():
        late = dense.cuda()
        stall()
        yield (*made, late + 1)

    (batch,) = Loader(batches(), device="cuda")
    for found, expected in zip(batch, [*made, dense + 1], strict=True):
        assert_same(found, expected)
    assert batch[-2].stride()[1:] == made[-1].stride()[1:]  # channels last


@pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])
@pytest.mark.parametrize("way", ["loader", "pinned", "data"])
def test_pyg_batches(kind, way):
    data = Data(torch.tensor(rows(256, 5000)), torch.tensor(EDGES[:, :8000]), y=torch.arange(5000))
    source = data.clone().cuda() if way == "data" else data
    loader = kind(source, [5, 5], batch_size=512, seed=1, pin_memory=way == "pinned")
    loader = Loader(loader, device="cuda") if way == "loader" else loader
    for batch, expected in zip(loader, kind(data, [5, 5], batch_size=512, seed=1), strict=True):
        if way == "pinned":
            assert batch.x.is_pinned()
            batch = batch.to("cuda", non_blocking=True)
        for name in "x", "y", "edge_index", *["n_id", "e_id"] * (way != "data"):
            assert_same(batch[name], expected[name])


@pytest.mark.parametrize("width", [16, 1 << 16])
@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_data_loader_pins_its_batches(width, num_workers):
    x = rows(width, 24)
    samples = [{"x": row, "name": str(number)} for number, row in enumerate(x)]
    loader = DataLoader(samples, 4, True, num_workers=num_workers, pin_memory=True)
    generator = torch.cuda.get_rng_state()
    for batch in loader:
        assert batch["x"].is_pinned() and batch["name"] == list(map(str, loader.index.tolist()))
    for batch in Loader(loader, device="cuda"):
        assert_same(batch["x"], torch.from_numpy(x)[loader.index])
    assert torch.equal(torch.cuda.get_rng_state(), generator)
