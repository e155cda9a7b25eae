import gc
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref

import numpy as np
import pytest

from ndload import DataBatch, IndexedIter, NDArrayIter, PrefetchingIter
from ndload.engine import runner
from ndload.engine.load import Load
from tests.engine.helpers import Numbers, numbers, real, threads_left

THREADED = {
    "threads": lambda kind: kind(40, 2, num_threads=3),
    "prefetching": lambda kind: PrefetchingIter(kind(40, 2)),
    "both": lambda kind: PrefetchingIter(kind(40, 2, num_threads=2)),
}


@pytest.fixture(params=THREADED.values(), ids=THREADED)
def threaded(request):
    return request.param


class Uneven(IndexedIter):
    def load(self, index, seed):
        time.sleep(seed % 4 / 1000)
        return DataBatch(index, thread=threading.get_ident())


def test_batches_arrive_in_order_whatever_their_loads_take():
    batches = list(Uneven(60, 1, num_threads=4))
    assert real(batches) == list(range(60))
    assert len({batch.thread for batch in batches} - {threading.get_ident()}) > 1
    assert threads_left() == 0


def test_prefetch_is_bounded_and_not_counted_in_the_state():
    loaded = []

    class Counted(Numbers):
        def load(self, index, seed):
            loaded.append(index[0])
            return super().load(index, seed)

    with Counted(100, 1, num_threads=2) as it:
        next(it)
        time.sleep(0.1)
        assert 1 < len(loaded) <= 4
        assert it.state_dict()["legs"][0]["steps"] == 1
    assert threads_left() == 0


@pytest.mark.parametrize("error", [OSError, StopIteration, KeyboardInterrupt])
def test_an_error_arrives_in_order_and_its_batch_is_not_skipped(threaded, error):
    class Flaky(Numbers):
        broken = True

        def load(self, index, seed):
            if 10 in index and Flaky.broken:
                raise error
            return super().load(index, seed)

    it, seen = threaded(Flaky), []
    with pytest.raises(RuntimeError if error is StopIteration else error) as caught:
        for batch in it:
            seen.append(batch)
    assert real(seen) == list(range(10))
    assert threads_left() == 0
    if error is OSError:
        assert caught.value.__notes__ == ["in batch 5 of epoch 0 of Flaky, samples [10, 11]"]
    Flaky.broken = False
    assert real(next(it) for _ in range(15)) == list(range(10, 40))
    it.close()


def test_a_dropped_iterator_ends_its_threads(threaded):
    it = threaded(Uneven)
    next(it)
    assert threads_left() > 0
    alive = weakref.ref(it)
    gc.disable()
    try:
        del it
        assert threads_left(patience=10) == 0
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_carries_on(threaded):
    with threaded(Uneven) as it:
        next(it)
        child = os.fork()
        if child == 0:
            status = 1
            try:
                signal.alarm(20)
                status = int(real(next(it) for _ in range(19)) != list(range(2, 40)))
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert numbers([next(it)]) == [[2, 3]]


STUCK = """
import threading, ndload

class Stuck(ndload.IndexedIter):
    def load(self, index, seed):
        if index[0]:
            threading.Event().wait()
        return ndload.DataBatch(index)

it = ndload.PrefetchingIter(Stuck(9, 1)) if {prefetching} else Stuck(9, 1, num_threads=2)
next(it)
print("waiting", flush=True)
"""


@pytest.mark.parametrize("prefetching", [False, True])
def test_exit_does_not_wait_for_a_stuck_load(prefetching):
    command = [sys.executable, "-c", STUCK.format(prefetching=prefetching)]
    result = subprocess.run(command, capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("prefetching", [False, True])
def test_ctrl_c_interrupts_a_stuck_load(prefetching):
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", handler + STUCK.format(prefetching=prefetching) + "next(it)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]


def test_by_default_only_slow_thread_safe_loads_go_to_threads(monkeypatch):
    class Safe(Load):
        thread_safe = True

        def batch(self, step):
            return Uneven.load(None, step.index, step.seed)

    def built_in(*arguments):
        return IndexedIter(*arguments, load=Safe())

    def callers(it):
        return {batch.thread == threading.get_ident() for batch in list(it)[10:]}

    monkeypatch.setattr(runner, "default_threads", lambda: 2)
    monkeypatch.setattr(runner, "WORTH_A_THREAD_SECONDS", 0)
    assert callers(built_in(20, 1)) == {False}
    assert callers(Uneven(20, 1)) == {True}
    mapped = built_in(20, 1).map(lambda batch: DataBatch([], thread=threading.get_ident()))
    assert callers(mapped) == {True}
    monkeypatch.setattr(runner, "WORTH_A_THREAD_SECONDS", 60)
    assert callers(built_in(20, 1)) == {True}


def test_close_frees_the_buffers():
    it = NDArrayIter(np.zeros((40, 4096)), batch_size=16, shuffle=True, num_threads=2)
    tracemalloc.start()
    try:
        list(it)
        idle = tracemalloc.get_traced_memory()[0]
        it.close()
        closed = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert closed < 200_000 < idle
