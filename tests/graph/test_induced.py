import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

from ndload import Graph


def brute_force(src, dst, nodes):
    """(source, target, edge id) triples, by target and then by id."""
    first = {node: place for place, node in reversed(list(enumerate(nodes)))}
    return [
        (first[source], place, number)
        for place, node in enumerate(nodes)
        for number, (source, target) in enumerate(zip(src, dst, strict=True))
        if target == node and source in first
    ]


def triples(part):
    return list(zip(*part.edge_index.tolist(), part.edge_ids.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(40))
def test_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 40)
    src, dst = rng.integers(size, size=(2, rng.integers(300)), dtype=[np.int32, np.int64][seed % 2])
    graph = Graph.from_edges(src, dst, num_nodes=size)
    for repeats in False, True, False:  # The later calls reuse the scratch memory.
        nodes = rng.choice(size, rng.integers(size + 1), replace=repeats).tolist()
        part = graph.subgraph(nodes)
        assert part.nodes.tolist() == nodes
        assert triples(part) == brute_force(src.tolist(), dst.tolist(), nodes)
        assert part.num_seeds == sum(part.nodes_per_hop) == len(nodes)
        assert sum(part.edges_per_hop) == part.num_edges
        assert part.nodes.dtype == part.edge_index.dtype == part.edge_ids.dtype == np.int64


@pytest.mark.parametrize("size", [5000, 13_000_000])  # With a dense id map, and a hashed one.
def test_ids_that_share_their_low_bits(size):
    rng = np.random.default_rng(0)
    ids = np.arange(3, size, 1024 if size < 10_000 else 1 << 19)
    src, dst = rng.choice(ids, (2, 400))
    nodes = rng.permutation(ids)[:3].tolist()
    part = Graph.from_edges(src, dst, num_nodes=size).subgraph(nodes)
    assert triples(part) == brute_force(src.tolist(), dst.tolist(), nodes) != []


def test_many_edges_and_long_rows_from_several_threads():
    rng = np.random.default_rng(1)
    rows = (3000 * rng.random(400_000) ** 4).astype(int)
    matrix = scipy.sparse.csr_array(
        (np.ones(len(rows)), (rows, rng.integers(3000, size=len(rows))))
    )
    matrix.data = np.arange(1, matrix.nnz + 1)
    graph = Graph.from_scipy(matrix)

    def check(count):
        nodes = np.random.default_rng(count).permutation(3000)[:count]
        part = graph.subgraph(nodes)
        found = scipy.sparse.csr_array((part.edge_ids + 1, part.edge_index[::-1]), (count, count))
        assert (found != matrix[nodes][:, nodes]).nnz == 0

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, [3000, 20, 1500, 2999, 300, 2000]))


def test_masks_and_edge_ids():
    graph = Graph([0, 2, 3, 4], [2, 1, 0, 0], edge_ids=[7, 0, 5, 9], weights=[0, 1, 1, 1])
    part = graph.subgraph(np.array([True, False, True]))
    assert triples(pickle.loads(pickle.dumps(part))) == [(1, 0, 7), (0, 1, 9)]
    assert graph.subgraph([]).edge_index.shape == (2, 0)
    assert Graph([0], []).subgraph([]).num_nodes == 0


@pytest.mark.parametrize("node", [-1, 3, 2**62, -(2**63)])
def test_a_bad_node_raises_and_leaves_the_graph_usable(node):
    graph = Graph.from_edges([0, 1], [1, 2])
    with pytest.raises(IndexError, match=rf"nodes\[40\] is {node}"):
        graph.subgraph([0] * 40 + [node])
    assert triples(graph.subgraph([2, 1])) == [(1, 0, 1)]


@pytest.mark.parametrize("name", ["indptr", "indices"])
@pytest.mark.parametrize("value", [-5, 2**40])
def test_a_damaged_graph_raises(name, value):
    graph = Graph([0, 1, 2, 3], [1, 2, 0])
    getattr(graph, name)[1] = value
    with pytest.raises(ValueError, match=str(value)):
        graph.subgraph([0, 1, 2])
