"""Memory, threads, file handles and mappings stay flat, however long a job runs."""

import gc
import itertools
import os
import pickle
import struct
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import ndload
from ndload import recordio
from tests.engine.helpers import threads_left

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's accounts of a process"),
    pytest.mark.timeout(1800),
]
ROWS = 24
OPTIONS = {"batch_size": 8, "shuffle": True, "num_threads": 2}
ALLOWED_KIB = 8192  # Each new thread may get a heap of its own, and keep a little of it.


@pytest.fixture(scope="module", autouse=True)
def files(tmp_path_factory):
    rng = np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("stress"))
        # Rows this wide come from recycled memory.
        ndload.save("x.nd", {"x": np.ones((ROWS, 4096), "f4"), "s": scipy.sparse.eye(ROWS).tocsr()})
        np.savez_compressed("x.npz", x=np.ones(ROWS))
        ndload.Ragged.from_list([range(1 + i % 7) for i in range(ROWS)]).save("tokens.nd")
        edges = rng.integers(ROWS, size=(2, 200))
        ndload.Graph.from_edges(*edges, weights=rng.random(200)).save("graph.nd")
        np.savetxt("edges.txt", edges.T, "%d")
        Path("x.csv").write_text("1.5,2\n" * ROWS)
        Path("x.svm").write_text("1 0:2 3:1.5\n" * ROWS)
        Path("images").write_bytes(struct.pack(">4I", 0x803, ROWS, 2, 2) + bytes(4 * ROWS))
        Path("labels").write_bytes(struct.pack(">2I", 0x801, ROWS) + bytes(ROWS))
        Path("damaged").write_bytes(Path("x.nd").read_bytes()[:-9])
        yield


def mapped(name="x"):
    return ndload.load("x.nd", mmap=True)[name]


def tokens():
    return ndload.Ragged.load("tokens.nd", mmap=True)


def graph():
    return ndload.Graph.load("graph.nd", mmap=True)


def images():
    pytest.importorskip("simplejpeg")
    if not Path("x.rec").exists():
        with recordio.MXIndexedRecordIO("x.idx", "x.rec", "w") as writer:
            for key in range(ROWS):
                header = recordio.IRHeader(0, 1, key, 0)
                writer.write_idx(key, recordio.pack_img(header, np.zeros((8, 8, 3), np.uint8)))
    return ndload.ImageRecordIter("x.rec", data_shape=(3, 6, 6), rand_crop=True, **OPTIONS)


class Own(ndload.IndexedIter):
    def load(self, index, seed):
        return ndload.DataBatch(index * 2)


ITERATORS = {
    "arrays": lambda: ndload.NDArrayIter(mapped(), **OPTIONS),
    "sparse": lambda: ndload.NDArrayIter(mapped("s"), last_batch_handle="roll_over", **OPTIONS),
    "csv": lambda: ndload.CSVIter("x.csv", **OPTIONS),
    "libsvm": lambda: ndload.LibSVMIter("x.svm", **OPTIONS),
    "mnist": lambda: ndload.MNISTIter("images", "labels", **OPTIONS),
    "buckets": lambda: ndload.BucketSentenceIter(tokens(), buckets=[4, 7], **OPTIONS),
    "packing": lambda: ndload.PackedIter(tokens(), 7, **OPTIONS),
    "neighbours": lambda: ndload.NeighborIter(
        graph(), range(ROWS), [3, 3], features=mapped(), **OPTIONS
    ),
    "links": lambda: ndload.LinkIter(graph(), range(ROWS), range(ROWS), [3], **OPTIONS),
    "images": images,
    "wrappers": lambda: ndload.PrefetchingIter(
        ndload.ResizeIter(Own(ROWS, **OPTIONS).map(list), 4)
    ),
}


def usage():
    threads_left(patience=10)
    gc.collect()
    # Python remembers the names of attributes that were looked up lately.
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    maps = Path("/proc/self/maps").read_text()
    return {
        "KiB": pages * os.sysconf("SC_PAGE_SIZE") >> 10,
        "objects": sys.getallocatedblocks(),
        "threads": threads_left(),
        "handles": len(os.listdir("/proc/self/fd")),
        "mappings": maps.count(os.getcwd()),
    }


def assert_flat(work, count):
    """Call `work` with `count` numbers, after a warm-up that fills the caches."""
    for number in range(count // 5):
        work(number)
    before = usage()
    for number in range(count):
        work(number)
    growth = {name: figure - before[name] for name, figure in usage().items()}
    print(f"growth in {count:,} rounds: {growth}")
    assert max(growth["threads"], growth["handles"], growth["mappings"]) <= 0
    assert growth["objects"] < min(count, 1000)
    # AddressSanitizer holds freed memory back.
    assert growth["KiB"] < ALLOWED_KIB or "NDLOAD_SANITIZED" in os.environ


@pytest.mark.parametrize("kind", ITERATORS)
def test_epochs(kind, repeats):
    it = ITERATORS[kind]()

    def epoch(number):
        if number % 10 == 9:  # Leave early, and come back through a state.
            it.reset()
            next(it)
            it.load_state_dict(it.state_dict())
            assert sum(1 for _ in it) == len(it) - 1
        else:
            assert sum(1 for _ in it) == len(it)

    assert_flat(epoch, repeats(200, 10_000))


def test_iterators_that_are_made_and_dropped(repeats):
    pytest.importorskip("simplejpeg")
    makers = itertools.cycle(ITERATORS.values())

    def cycle(number):
        it = next(makers)()
        match number % 3:
            case 0:
                next(it)  # It is dropped with its threads running, and never closed.
            case 1:
                next(iter(it))
            case 2:
                next(pickle.loads(pickle.dumps(it)))

    assert_flat(cycle, repeats(330, 10_000 * len(ITERATORS)))


def test_files_that_are_opened_and_dropped(repeats):
    def cycle(number):
        ndload.save("out.nd", ndload.load("x.npz"))
        ndload.inspect("out.nd")
        ndload.Graph.from_edges(*ndload.read_edge_list("edges.txt")[:2]).subgraph([0, 1])
        graph().random_walks([0], 5, q=2)
        with recordio.MXRecordIO("out.rec", "w") as writer:
            writer.write(b"record")
        assert recordio.RecordFile("out.rec")[0] == b"record"
        with suppress(ndload.FormatError):
            ndload.load("damaged", mmap=number % 2 == 0)

    assert_flat(cycle, repeats(200, 10_000))


@pytest.mark.parametrize("make", [mapped, object, lambda: np.ones(1 << 14)])
def test_a_leak_would_show(make):
    if "NDLOAD_SANITIZED" in os.environ:
        pytest.skip("Python's count of objects needs its own allocator")
    kept = []
    with pytest.raises(AssertionError):
        assert_flat(lambda number: kept.extend([make(), make()]), 200)
