"""Sequences at scale

Time and peak memory for each sequence, with 50 million of them and with 5 million; a ratio of 1 is
exact proportion. The work is to build the iterator and take one shuffled epoch, in batches of 256
sequences or 32 rows of 512. Lengths are log-normal, and tokens are bytes. Memory is what the work
adds to the data's own.
"""

import numpy as np

from benchmarks import corpora
from benchmarks.harness import Case, Contender


def epoch(kind, count, memory):
    import tracemalloc

    import ndload

    offsets = np.append(0, np.resize(corpora.lengths("log-normal", 1_000_000), count).cumsum())
    data = ndload.Ragged(np.ones(offsets[-1], np.uint8), offsets)

    def run():
        if memory:
            tracemalloc.start()
        if kind == "BucketIter":
            it = ndload.BucketIter(data, batch_size=256)
        else:
            it = ndload.PackedIter(data, 512, 32, ignore_label=0)
        if memory:
            next(it)
            return tracemalloc.get_traced_memory()[1] / count
        for _ in it:
            pass
        return count

    return run


def cases():
    contenders = [
        Contender(name, "ndload", epoch, {"count": count})
        for name, count in [("ndload", 50_000_000), ("ndload, 5M", 5_000_000)]
    ]
    for kind in ("BucketIter", "PackedIter"):
        for memory, what, unit in [(False, "time", "s"), (True, "memory", "B")]:
            yield Case(
                f"{kind}, 50M: {what} a sequence",
                contenders,
                lambda kind=kind, memory=memory: {"kind": kind, "memory": memory},
                rounds=1,
                fresh=True,
                timed=not memory,
                unit=unit,
            )
