"""Looking edges up in rows that are long enough to be given hash tables."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ndload import Graph, HeteroGraph, LinkIter
from ndload.contrib import edge_id
from tests.graph.sampling_oracle import assert_follows


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_edge_id_finds_the_first_of_parallel_edges(dtype):
    rng = np.random.default_rng(0)
    degrees = [4096, 3, 4095, 9000, 4097]
    indptr = np.cumsum([0, *degrees, *[0] * 5995])
    indices = rng.integers(6000, size=indptr[-1]).astype(dtype)
    edges = list(enumerate(zip(np.repeat(range(5), degrees), indices.tolist(), strict=True)))
    first = {pair: position for position, pair in reversed(edges)}
    u, v = rng.integers(5, size=5000), rng.integers(6000, size=5000)
    v[::7] += 2**32
    expected = [first.get(pair, -1) for pair in zip(u, v, strict=True)]
    assert edge_id(Graph(indptr, indices), u, v).tolist() == expected


def test_a_million_look_ups_at_a_hub():
    """A scan for each would take minutes."""
    nodes = np.arange(1_000_000)
    star = Graph.from_edges(nodes, np.zeros_like(nodes))
    assert np.array_equal(edge_id(star, np.zeros_like(nodes), nodes), nodes)


@pytest.mark.parametrize("q", [0.25, 4, 1e9])
def test_node2vec_after_a_hub(q):
    """The hub lists only 1 and 2. The largest q leaves the draws from 2 to the exact scan."""
    rows = [[1, 2] * 3000, [2, 3, 3], [3, 4], [], []]
    graph = Graph(np.cumsum([0, *map(len, rows)]), [node for row in rows for node in row])
    walks = graph.random_walks(np.zeros(6000, int), 2, q=q, rng=0)
    near = 1 / (1 + 2 / q)
    chances = {(1, 2): near / 2, (1, 3): (1 - near) / 2, (2, 3): 1 / 4, (2, 4): 1 / 4}
    assert_follows(map(tuple, walks[:, 1:].tolist()), chances)


def test_negatives_among_hubs_are_the_same_on_any_thread():
    rng = np.random.default_rng(0)
    linked = rng.random((12_000, 6)) < 0.5
    users, films = linked.nonzero()

    def negatives(num_threads):
        graph = HeteroGraph.from_edges({("user", "rates", "film"): (users, films)})
        it = LinkIter(graph, users[:100], films[:100], [], 100)

        def load(seed):
            batch = it.load(np.arange(100), seed)
            sources, targets = batch.pairs[:, 100:]
            return batch.subgraph.nodes["user"][sources], batch.subgraph.nodes["film"][targets]

        with ThreadPoolExecutor(num_threads) as pool:
            return np.hstack(list(pool.map(load, range(40))))

    pairs = negatives(6)
    assert not linked[tuple(pairs)].any()
    assert np.array_equal(pairs, negatives(1))
