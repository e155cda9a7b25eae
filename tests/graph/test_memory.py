"""A graph gives memory back when its results are dropped, and reuses it while a loop runs."""

import tracemalloc

import numpy as np
import pytest

from ndload import Graph, LinkIter, NeighborIter

MIB = 1 << 20


@pytest.fixture
def traced():
    """Return a function that gives the bytes held now, and the most since it was last called."""

    def measure():
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        return held, peak

    tracemalloc.start()
    yield measure
    tracemalloc.stop()


def random_graph(size=1_000_000, degree=4):
    indices = np.random.default_rng(0).integers(size, size=size * degree, dtype=np.int32)
    return Graph(np.arange(size + 1) * degree, indices)


def test_a_huge_result_is_freed_when_it_is_dropped(traced):
    graph = Graph([0, 0], [])
    walks = graph.random_walks([0] * 40, MIB)
    assert traced()[0] > walks.nbytes > 300 * MIB
    del walks
    assert traced()[0] < MIB


def test_many_results_are_mostly_freed(traced):
    graph = Graph([0, 0], [])
    walks = [graph.random_walks([0] * 5, MIB) for _ in range(10)]
    assert traced()[0] > 400 * MIB
    del walks
    assert traced()[0] < 257 * MIB


@pytest.mark.parametrize("num_threads", [0, 2])
@pytest.mark.parametrize("links", [False, True])
def test_closed_iterators_hold_no_buffers(traced, num_threads, links):
    graph, nodes = random_graph(), np.arange(8000)
    options = {"features": np.ones((graph.num_nodes, 8), "f4"), "num_threads": num_threads}
    before, closed = traced()[0], []
    for _ in range(3):
        if links:
            it = LinkIter(graph, nodes, nodes[::-1], [4, 4], 1000, **options)
        else:
            it = NeighborIter(graph, nodes, [4, 4, 4], 2000, **options)
        with it:
            batches = [next(it), next(it)]
            assert traced()[0] > before + 8 * MIB
        del batches  # As after any loop, the last ones outlive `close`.
        closed.append(it)
    assert traced()[0] < before + 2 * MIB
    assert next(it).subgraph.num_edges > 0


@pytest.mark.parametrize(
    "call",
    [
        lambda graph, nodes: graph.random_walks(nodes, 20, rng=0),
        lambda graph, nodes: graph.sample_neighbors(nodes, [4, 4], rng=0).edge_index,
    ],
    ids=["walks", "samples"],
)
def test_loops_reuse_their_buffers(traced, call):
    graph, nodes = random_graph(), np.arange(20_000)
    for _ in range(5):
        result = call(graph, nodes)
    held = traced()[0]
    for _ in range(5):
        result = call(graph, nodes)
    assert traced()[1] < held + result.nbytes / 4
