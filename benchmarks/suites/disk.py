"""From the disk.

`NDArrayIter` takes shuffled batches of 256 rows of 4 KiB from a mapped file. The plain map is the
same `numpy.memmap`, indexed by a loop. Times are for one row.

The cold rows are 8,192 from a file of 4 GiB that has just been dropped from the page cache. Each
row lies on two pages, as after most files' headers, and so needs 8 KiB.

The large file has 1.25 times the machine's memory, and is deleted afterwards. It is read once
beforehand, so that the page cache is full and each page that is read pushes another out. Each row
is one page. Many rows are cached, so the last case counts only those that came from the disk.
`fio` makes direct random reads of 4 KiB from the same file, 128 at a time on each of two cores,
and neither caches, maps nor copies them. The suite needs Linux, and `fio` on the PATH.
"""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import Case, Contender, cached
from benchmarks.peers import WORK

ROW, BATCH = 4096, 256
COLD_BATCHES, STEADY_SECONDS = 32, 2


def file_of(name, size):
    def write(path):
        block = np.random.default_rng(0).bytes(1 << 24)
        with open(path, "wb") as file:
            for _ in range(size // len(block)):
                file.write(block)
            os.fsync(file.fileno())

    return cached(name, write)


def cold_file():
    return {"path": file_of("disk-4GiB.bin", 4 << 30)}


def large_size():
    from ndload._base.machine import memory

    return memory() * 5 // 4


def large_file():
    return file_of("disk-large.bin", large_size())


def full_cache():
    path, buffer = large_file(), bytearray(1 << 20)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    return {"path": path}


def bytes_read():
    return int(Path("/proc/self/io").read_text().split("\nread_bytes:")[1].split()[0])


def batches_of(path, offset, threads, count):
    """Return a function that yields about `count` batches, by a plain loop if given `threads`."""
    rows = np.memmap(path, np.uint8, "r", offset, ((os.path.getsize(path) - offset) // ROW, ROW))
    if threads is None:
        from ndload import NDArrayIter

        parts = {"num_parts": max(len(rows) // (count * BATCH), 1), "part_index": 0}
        batches = NDArrayIter(rows, batch_size=BATCH, shuffle=True, seed=os.getpid(), **parts)
        return lambda: batches
    rng, pool = np.random.default_rng(), ThreadPoolExecutor(threads)
    return lambda: pool.map(rows.__getitem__, rng.integers(len(rows), size=(count, BATCH)))


def cold(path, figure, threads=None):
    batches = batches_of(path, 64, threads, COLD_BATCHES)

    def run():
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before, start = bytes_read(), time.perf_counter()
        rows = BATCH * sum(1 for _ in batches())
        if figure == "KiB":
            return (bytes_read() - before) / 1024 / rows
        return (time.perf_counter() - start) / rows

    return run


def steady(path, per="row", threads=None):
    batches = batches_of(path, 0, threads, 64 if threads else 1024)

    def run():
        before, start = bytes_read(), time.perf_counter()
        rows = BATCH * sum(1 for _ in batches())
        seconds = time.perf_counter() - start
        return seconds / (rows if per == "row" else (bytes_read() - before) / ROW)

    return run


def fio(path):
    options = "--name=rows --readonly --rw=randread --direct=1 --ioengine=libaio --iodepth=128"
    options += f" --bs={ROW} --numjobs=2 --group_reporting --runtime={STEADY_SECONDS}"
    options += " --invalidate=0 --norandommap --randrepeat=0 --output-format=json"

    def run():
        report = subprocess.check_output(["fio", *options.split(), f"--filename={path}"])
        return 1 / json.loads(report)["jobs"][0]["read"]["iops"]

    return run


def against_plain(prepare, **settings):
    return [
        Contender("ndload", "ndload", prepare, settings),
        Contender("plain map", "ndload", prepare, settings | {"threads": 1}),
        Contender("plain map, two threads", "ndload", prepare, settings | {"threads": 2}),
    ]


def cases():
    from ndload._base.machine import memory

    fresh = {"rounds": 3, "fresh": True, "timed": False}
    yield Case("cold rows", against_plain(cold, figure="s"), cold_file, **fresh)
    once = fresh | {"rounds": 1, "unit": "KiB"}
    yield Case("read for each of them", against_plain(cold, figure="KiB"), cold_file, **once)

    title = f"a file of {large_size() / 2**30:.1f} GiB in {memory() / 2**30:.1f} GiB of memory"
    yield Case(title, against_plain(steady), full_cache, rounds=3, timed=False)
    limit = [
        Contender("ndload", "ndload", steady, {"per": "read"}),
        Contender("fio", "ndload", fio),
    ]
    title = "the same, for each row that the disk gave"
    yield Case(title, limit, lambda: {"path": large_file()}, rounds=3, timed=False)
    for path in (WORK / "inputs").glob("disk-large.bin*"):
        path.unlink()
