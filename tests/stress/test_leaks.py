"""Memory, threads, file handles and mappings stay flat, however long a job runs."""

import gc
import itertools
import os
import pickle
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ndload
from ndload import recordio
from tests.engine.helpers import threads_left
from tests.engine.kinds import KINDS, graph, mapped

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's accounts of a process"),
    pytest.mark.timeout(1800),
    pytest.mark.usefixtures("small_files"),
]
OPTIONS = {"batch_size": 8, "num_threads": 2}
ALLOWED_KIB = 8192  # Each new thread may get a heap of its own, and keep a little of it.


ITERATORS = {name: partial(make, **OPTIONS) for name, make in KINDS.items()} | {
    "roll_over": partial(KINDS["arrays"], last_batch_handle="roll_over", **OPTIONS),
    "wrappers": lambda: ndload.PrefetchingIter(
        ndload.ResizeIter(KINDS["own"](**OPTIONS).map(list), 4)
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


def growth_in(work, count):
    before = usage()
    for number in range(count):
        work(number)
    growth = {name: figure - before[name] for name, figure in usage().items()}
    print(f"growth in {count:,} rounds: {growth}")
    return growth


def assert_flat(work, count):
    """Call `work` with `count` numbers, after a warm-up that fills the caches."""
    for number in range(count // 5):
        work(number)
    growth = growth_in(work, count)
    if growth["KiB"] >= ALLOWED_KIB:  # The heap may grow by a few huge pages once. A leak goes on.
        growth["KiB"] = growth_in(work, count)["KiB"]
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

    assert_flat(cycle, repeats(15, 10_000) * len(ITERATORS))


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
