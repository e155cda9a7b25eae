"""Synthetic graphs as NumPy files, which every contender loads.

Each function returns the path of one file and makes it on first use.
"""

import numpy as np

from benchmarks.harness import cached

# Nodes and edges. "large" is the size of ogbn-products and "small" that of ogbn-arxiv.
SIZES = {
    "large": (2_450_000, 114_000_000),
    "small": (170_000, 2_200_000),
    "R-MAT": (1 << 21, 32_000_000),
    "hub": (2_000_000, 8_000_000),
}
COMMUNITY = 2000
CHUNK = 1 << 22
MAX_ROUNDS = 10  # Seeds are drawn beforehand, for this many timed runs.
END_OF_TIME = 1_000_000
TYPES = "even", "odd"


def community_graph(num_nodes, num_edges, rng):
    """Log-normal degrees, communities that hold 80% of the edges, and shuffled ids."""
    share = rng.lognormal(0, 1, num_nodes)
    degrees = rng.multinomial(num_edges, share / share.sum())
    members = rng.permutation(num_nodes).astype(np.int32)
    community = np.argsort(members) // COMMUNITY
    # A random entry of `ends` is a node drawn by degree, as a neighbour in a real graph is.
    ends = np.repeat(members, degrees[members])
    bounds = np.r_[0, np.cumsum(np.bincount(community, degrees))].astype(np.int64)
    indptr = np.r_[0, np.cumsum(degrees)]
    indices = np.empty(num_edges, np.int32)
    for first in range(0, num_nodes, 1 << 16):
        rows = slice(first, first + (1 << 16))
        own = np.repeat(community[rows], degrees[rows])
        inside = rng.random(len(own), np.float32) < 0.8
        low = np.where(inside, bounds[own], 0)
        high = np.where(inside, bounds[own + 1], num_edges)
        picks = low + (rng.random(len(own)) * (high - low)).astype(np.int64)
        indices[indptr[first] :][: len(own)] = ends[picks]
    return indptr, indices


def rmat_graph(num_nodes, num_edges, rng):
    """Graph500's R-MAT (0.57, 0.19, 0.19, 0.05), with shuffled ids: hubs and isolated nodes."""
    ids = rng.permutation(num_nodes)
    keys = np.empty(num_edges, np.int64)
    for first in range(0, num_edges, CHUNK):
        rows, columns = np.zeros((2, min(CHUNK, num_edges - first)), np.int32)
        for _ in range(num_nodes.bit_length() - 1):
            quadrant = rng.integers(100, size=len(rows), dtype=np.uint8)
            rows = 2 * rows + (quadrant >= 76)
            columns = 2 * columns + ((quadrant >= 95) | ((quadrant >= 57) & (quadrant < 76)))
        keys[first : first + CHUNK] = ids[rows] * num_nodes + ids[columns]
    keys.sort()
    return np.searchsorted(keys, np.arange(num_nodes + 1) * num_nodes), keys % num_nodes


def hub_graph(num_nodes, num_edges, rng):
    """Node 0 is linked both ways to every node, and the rest is uniform. Rows are sorted."""
    spokes = np.arange(num_nodes)
    others = rng.integers(num_nodes**2, size=num_edges - 2 * num_nodes)
    keys = np.sort(np.r_[spokes, spokes * num_nodes, others])
    return np.searchsorted(keys, np.arange(num_nodes + 1) * num_nodes), keys % num_nodes


def csr(name):
    """An .npz file with int32 `indptr` and `indices`. Rows may be unsorted and hold repeats."""

    def write(path):
        make = {"R-MAT": rmat_graph, "hub": hub_graph}.get(name, community_graph)
        indptr, indices = make(*SIZES[name], np.random.default_rng(0))
        np.savez(path, indptr=indptr.astype(np.int32), indices=indices.astype(np.int32))

    return cached(f"{name}-csr.npz", write)


def load_csr(path):
    with np.load(path) as arrays:
        return arrays["indptr"], arrays["indices"]


def weights(name):
    """A float32 weight in (0, 1] for each edge."""

    def write(path):
        np.save(path, 1 - np.random.default_rng(1).random(SIZES[name][1], np.float32))

    return cached(f"{name}-weights.npy", write)


def features(name):
    """100 float32 features for each node."""

    def write(path):
        np.save(path, np.random.default_rng(2).random((SIZES[name][0], 100), np.float32))

    return cached(f"{name}-features.npy", write)


def edge_times(name):
    """An int64 time below `END_OF_TIME` for each edge, ascending within each row."""

    def write(path):
        indptr, _ = load_csr(csr(name))
        degrees = np.diff(indptr)
        times = np.random.default_rng(3).random(indptr[-1], np.float32)
        times += np.arange(len(times), dtype=np.int32) - np.repeat(indptr[:-1], degrees)
        times *= np.repeat(np.float32(END_OF_TIME - 1) / np.maximum(degrees, 1), degrees)
        np.save(path, times.astype(np.int64))

    return cached(f"{name}-times.npy", write)


def typed_csr(name, count=4):
    """The graph with even and odd nodes as two types: `indptr` and `indices` for each relation."""

    def write(path):
        indptr, indices = load_csr(csr(name))
        rows = targets(indptr)
        numbers = indices % 2 * 2 + rows % 2 + np.arange(len(rows)) * 4 % count
        arrays = {}
        for number in range(count):
            own = numbers == number
            degrees = np.bincount(rows[own] // 2, minlength=SIZES[name][0] // 2)
            arrays[f"indptr{number}"] = np.r_[0, np.cumsum(degrees)].astype(np.int32)
            arrays[f"indices{number}"] = indices[own] // 2
        np.savez(path, **arrays)

    return cached(f"{name}-{count}-relations.npz", write)


def load_typed_csr(path):
    with np.load(path) as arrays:
        return {
            (TYPES[i // 2 % 2], f"to{i}", TYPES[i % 2]): (
                arrays[f"indptr{i}"],
                arrays[f"indices{i}"],
            )
            for i in range(len(arrays) // 2)
        }


def targets(indptr):
    """The row of each edge."""
    return np.repeat(np.arange(len(indptr) - 1, dtype=indptr.dtype), np.diff(indptr))


def seed_batches(indptr, batch_size, count):
    """A function that gives `count` new batches of nodes that have edges, on each call."""
    nodes = np.flatnonzero(np.diff(indptr))
    rng = np.random.default_rng(4)
    return lambda: rng.choice(nodes, (count, batch_size), replace=False)
