import threading
import time

from ndload import DataBatch, IndexedIter


class Numbers(IndexedIter):
    """Each sample is its own number."""

    def load(self, index, seed):
        return DataBatch(index.copy())


def numbers(batches):
    return [batch.index.tolist() for batch in batches]


def real(batches):
    return [sample for batch in batches for sample in batch.index[batch.valid].tolist()]


def threads_left(patience=0.0):
    deadline = time.monotonic() + patience
    while True:
        count = sum(thread.name == "ndload" for thread in threading.enumerate())
        if count == 0 or time.monotonic() >= deadline:
            return count
        time.sleep(0.005)
