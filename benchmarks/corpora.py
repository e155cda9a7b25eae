"""Sequences for the benchmarks, saved as flat values and offsets."""

import gzip
import os
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, cached

REAL_DATA = Path(os.environ.get("NDLOAD_TEST_DATA", ROOT.parent / "shared" / "data"))
SHAKESPEARE = REAL_DATA / "text" / "tinyshakespeare.txt.gz"

# Each takes a generator and a count.
DISTRIBUTIONS = {
    "log-normal": lambda rng, n: rng.lognormal(3, 0.6, n),
    "uniform": lambda rng, n: rng.uniform(1, 500, n),
    "two-peaked": lambda rng, n: rng.normal(rng.choice([100, 900], n), 40),
    "heavy-tailed": lambda rng, n: (20 * rng.pareto(2, n)).clip(max=5000),
    "audio": lambda rng, n: rng.gamma(4, 120, n).clip(50, 2000),
    "documents": lambda rng, n: rng.lognormal(5.5, 1, n).clip(max=2048),
}


def lengths(distribution, count):
    return DISTRIBUTIONS[distribution](np.random.default_rng(0), count).astype(np.int64).clip(1)


def synthetic(distribution, count):
    """Return the path of random token ids or, for "audio", frames of 80 floats."""

    def write(path):
        rng, sizes = np.random.default_rng(1), lengths(distribution, count)
        if distribution == "audio":
            _save(path, rng.random((sizes.sum(), 80), np.float32), sizes)
        else:
            _save(path, rng.integers(1, 30_000, sizes.sum(), np.int32), sizes)

    return cached(f"sequences-{distribution}-{count}.npz", write)


def shakespeare():
    """Return the path of the words of each line that has any, as token ids."""

    def write(path):
        import ndload

        with gzip.open(SHAKESPEARE, "rt") as file:
            lines, _ = ndload.encode_sentences(filter(None, map(str.split, file)), start_label=1)
        _save(path, np.concatenate(lines).astype(np.int32), list(map(len, lines)))

    return cached("sequences-shakespeare.npz", write)


def _save(path, values, sizes):
    np.savez(path, values=values, offsets=np.append(0, np.cumsum(sizes)))


def read(path):
    with np.load(path) as arrays:
        return arrays["values"], arrays["offsets"]


def read_arrays(path):
    values, offsets = read(path)
    return [values[start:end] for start, end in pairwise(offsets.tolist())]


def read_lists(path):
    """Return lists of ints that share one object for each id, as a vocabulary gives them."""
    values, offsets = read(path)
    tokens = np.arange(values.max() + 1).astype(object)[values].tolist()
    return [tokens[start:end] for start, end in pairwise(offsets.tolist())]
