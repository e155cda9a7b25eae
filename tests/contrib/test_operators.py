"""The operators on random graphs, and on the inputs that MXNet gets wrong or dies of."""

import gc
import itertools
import pickle
import warnings
import weakref
from collections import Counter

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import chisquare

from ndload import Graph
from ndload.contrib import (
    TruncationWarning,
    dgl_adjacency,
    dgl_graph_compact,
    dgl_subgraph,
    edge_id,
)
from ndload.contrib import dgl_csr_neighbor_non_uniform_sample as non_uniform
from ndload.contrib import dgl_csr_neighbor_uniform_sample as uniform
from tests.graph.sampling_oracle import assert_follows, subset_probabilities

pytestmark = pytest.mark.filterwarnings("error")


def from_rows(rows, ids=None, size=None):
    size = size or len(rows)
    indices = np.array([node for row in rows for node in row], np.int64)
    indptr = np.cumsum([0, *map(len, rows)] + [0] * (size - len(rows)))
    values = np.arange(len(indices)) if ids is None else np.array(ids)
    return csr_array((values, indices, indptr), (size, size))


def complete(size=5):
    return from_rows([[v for v in range(size) if v != u] for u in range(size)])


def row(matrix, number):
    """(neighbour, edge id) pairs."""
    own = slice(*matrix.indptr[number : number + 2])
    return list(zip(matrix.indices[own].tolist(), matrix.data[own].tolist(), strict=True))


def draws(weights, count, seeds=6000):
    """How often each set of neighbours is taken by seeds that all have the same ones."""
    degree = len(weights)
    graph = from_rows([range(seeds, seeds + degree)] * seeds, size=seeds + degree)
    options = {"num_neighbor": count, "max_num_vertices": seeds + degree, "rng": 0}
    if weights[0] is None:
        edges = uniform(graph, range(seeds), **options)[1]
    else:
        edges = non_uniform(graph, np.r_[np.ones(seeds), weights], range(seeds), **options)[1]
    return [tuple(node - seeds for node, _ in row(edges, i)) for i in range(seeds)]


@pytest.mark.parametrize("seed", range(60))
def test_samples_of_random_graphs(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 30))
    rows = [rng.integers(size, size=rng.integers(7)).tolist() for _ in range(size)]
    graph = from_rows(rows, rng.permutation(sum(map(len, rows))))
    seeds = rng.integers(size, size=rng.integers(5)).tolist()
    hops, fanout, limit = rng.integers(5), rng.integers(5), rng.integers(4, 35)
    options = {"num_hops": hops, "num_neighbor": fanout, "max_num_vertices": limit, "rng": seed}
    with warnings.catch_warnings(record=True) as cut:
        warnings.simplefilter("always")
        if seed % 2:
            vertices, edges, layers = uniform(graph, seeds, **options)
        else:
            vertices, edges, _, layers = non_uniform(graph, 1 + rng.random(size), seeds, **options)
    listed = vertices[: vertices[-1]].tolist()
    assert listed == sorted(set(listed))
    assert not cut or len(listed) == limit

    chosen = {vertex: row(edges, i) for i, vertex in enumerate(listed)}
    reached = dict.fromkeys(seeds, 0)
    for hop in range(hops):
        for vertex in [vertex for vertex, layer in reached.items() if layer == hop]:
            reached = {other: hop + 1 for other, _ in chosen[vertex]} | reached
    assert reached == dict(zip(listed, layers.tolist(), strict=False))
    for vertex, own in chosen.items():
        stored = [edge for edge in row(graph, vertex) if edge in own]
        by_id = seed % 2 == 0 and len(rows[vertex]) > fanout
        assert sorted(own) == sorted(stored)
        assert [v for v, _ in own] == sorted(v for v, _ in own) if by_id else own == stored
        wanted = min(fanout, len(rows[vertex])) if reached[vertex] < hops else 0
        assert len(own) <= wanted if cut else len(own) == wanted

    _, mapping = dgl_graph_compact(edges, vertices, graph_sizes=len(listed), return_mapping=True)
    for i, vertex in enumerate(listed):
        assert [(listed[place], number) for place, number in row(mapping, i)] == chosen[vertex]


def test_long_rows_are_in_order_and_scipy_accepts_the_result():
    stored = np.random.default_rng(0).permutation(70_000)
    graph, options = (
        from_rows([stored], size=70_000),
        {"num_neighbor": 500, "max_num_vertices": 600},
    )
    vertices, edges, _ = uniform(graph, [0], **options)
    assert (np.diff(edges.data) > 0).all()
    assert np.array_equal(edges.indices, stored[edges.data])
    assert vertices[: vertices[-1]].tolist() == sorted({0, *edges.indices})
    edges.check_format()
    assert not edges.has_sorted_indices
    edges = non_uniform(graph, np.arange(70_000) % 2, [0], **options)[1]
    assert edges.nnz == 500
    assert (np.diff(edges.indices) > 0).all()
    assert (stored[edges.data] == edges.indices).all()
    assert (edges.indices % 2 == 1).all()
    assert (pickle.loads(pickle.dumps(edges)).T != edges.T).nnz == 0


def test_vertices_draw_uniformly_and_independently():
    taken = draws([None] * 4, 2)
    assert_follows(taken, subset_probabilities([1] * 4, 2))
    assert chisquare(list(Counter(itertools.pairwise(taken)).values())).pvalue > 1e-4


@pytest.mark.parametrize(
    ("weights", "count"), [([1, 2, 3, 4], 2), ([5, 0, 1, 2, 3], 3), ([1e8, 1, 1, 1], 2)]
)
def test_weighted_draws_are_exact(weights, count):
    assert_follows(draws(weights, count), subset_probabilities(weights, count))


def test_weight_zero_is_never_drawn():
    assert set(draws([1, 0, 0, 0], 3, seeds=20)) == {(0,)}
    assert set(draws([0, 0, 0], 2, seeds=20)) == {()}
    assert set(draws([0, 1], 2, seeds=20)) == {(0, 1)}  # Nothing is drawn from so short a row.


def test_edge_ids_stay_with_their_neighbours():
    graph = from_rows([[1, 2, 3]], [30, 20, 10], size=4)
    assert row(non_uniform(graph, [1, 1, 1, 0], [0])[1], 0) == [(1, 30), (2, 20)]


def test_a_full_output_still_gets_its_edges():
    vertices, edges, _ = uniform(complete(), range(5), max_num_vertices=5)
    assert vertices.tolist() == [0, 1, 2, 3, 4, 5]
    assert np.diff(edges.indptr).tolist() == [2] * 5


def test_truncation_is_reported_and_leaves_no_loose_edges():
    with pytest.warns(TruncationWarning, match="max_num_vertices=3") as caught:
        vertices, edges, layers = uniform(
            complete(), [0], num_hops=10**9, num_neighbor=4, max_num_vertices=3
        )
    assert caught[0].filename == __file__
    assert (vertices.tolist(), layers.tolist()) == ([0, 1, 2, 3], [0, 1, 1])
    assert edges.indices.tolist() == [1, 2, 0, 2, 0, 1]


def test_several_seed_arrays_are_grouped_by_kind_and_draw_apart():
    graph, weights = complete(40), np.ones(40)
    outputs = non_uniform(graph, weights, [0], [0], [7, 7], num_neighbor=9, rng=1)
    assert [output.shape for output in outputs] == [(101,)] * 3 + [(100, 40)] * 3 + [(100,)] * 6
    assert outputs[0].tolist() != outputs[1].tolist()
    again = non_uniform(graph, weights, [0], [0], [7, 7], num_neighbor=9, rng=1)
    assert np.array_equal(outputs[:3], again[:3])
    compact = dgl_graph_compact(
        *outputs[3:6], *outputs[:3], graph_sizes=(10, 10, 10), return_mapping=True
    )
    assert [part.data.tolist() for part in compact] == [list(range(9))] * 3 + [
        edges.data.tolist() for edges in outputs[3:6]
    ]


def test_a_graph_too_large_for_mxnet():
    size = 3_000_000
    ring = csr_array((np.arange(size) + 2**40, np.roll(np.arange(size), -1), np.arange(size + 1)))
    vertices, edges, _ = uniform(ring, [size - 1], num_hops=2, max_num_vertices=3)
    assert vertices.tolist() == [0, 1, size - 1, 3]
    assert edges.data.tolist() == [2**40, 2**40 + size - 1]
    assert row(dgl_subgraph(ring, [0, size - 1], return_mapping=True)[1], 1) == row(ring, size - 1)
    assert edge_id(ring, [size - 1], [0]).tolist() == [2**40 + size - 1]


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("u1", "i2"), ("u4", "i8"), ("u8", "i8"), ("?", "i1"), ("i4", "i4"), ("f4", "f4")],
)
def test_a_missing_edge_is_minus_one_in_every_dtype(dtype, result):
    graph = from_rows([[1, 0, 1], []], np.array([255, 0, 7], dtype))
    found = edge_id(graph, np.float32([0, 0.9, 1, 0, 0]), np.float32([1, 0, 0, -1, 1e8]))
    assert (found.tolist(), found.dtype) == ([graph.data[0], 0, -1, -1, -1], result)


def test_a_sample_can_be_looked_up_and_turned_into_ones():
    _, edges, _ = uniform(complete(), [4], num_neighbor=4, max_num_vertices=9)
    assert edge_id(edges, [4, 8], [3, 3]).tolist() == [19, -1]
    assert dgl_adjacency(edges).toarray()[4].tolist() == [1, 1, 1, 1, 0]


def test_outputs_share_no_memory():
    graph = from_rows([[1, 0], [1, 0]])
    outputs = [graph, dgl_adjacency(graph), *dgl_subgraph(graph, [0, 1], return_mapping=True)]
    arrays = [array for out in outputs for array in (out.data, out.indices, out.indptr)]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))


def test_changes_to_a_matrix_are_seen_and_it_is_not_kept_alive():
    graph = from_rows([[1], [2], [0]])
    assert row(uniform(graph, [0])[1], 0) == [(1, 0)]
    graph.indices[0], graph.data[0] = 2, 9
    assert row(uniform(graph, [0])[1], 0) == [(2, 9)]
    graph.indices = np.array([0, 0, 0])
    assert row(uniform(graph, [0])[1], 0) == [(0, 9)]
    assert pickle.loads(pickle.dumps(graph)).nnz == 3
    indices = weakref.ref(graph.indices)
    del graph
    gc.collect()
    assert indices() is None


def compacted(size=3, listed=(0, 1, 2, -1, 3)):
    edges = uniform(from_rows([[1, 2], [], []]), [0], max_num_vertices=4)[1]
    return dgl_graph_compact(edges, listed, graph_sizes=size, return_mapping=False)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: uniform(g, range(5), max_num_vertices=4), ValueError, "there are 5 seeds"),
        (lambda g: uniform(g.astype(float), [0]), TypeError, "must be integers, not float64"),
        (lambda g: uniform(g, [0.0]), TypeError, "seeds must hold integers"),
        (lambda g: uniform(g, [-1]), IndexError, r"\[0\] is -1"),
        (lambda g: uniform(g, [0, 0, 10**8]), IndexError, r"seeds\[2\] is 100000000"),
        (lambda g: uniform(g), TypeError, "at least one seed array"),
        (lambda g: uniform(g, [0], num_hops=-1), ValueError, "num_hops"),
        (lambda g: uniform(g, [0], num_neighbor=-1), ValueError, "num_neighbor"),
        (lambda g: uniform(g[:2], [0]), ValueError, "square"),
        (lambda g: uniform(g.tocoo(), [0]), TypeError, "not a coo_array"),
        (lambda g: uniform(Graph([0, 1], [0], edge_times=[1]), [0]), ValueError, "has times"),
        (lambda g: non_uniform(g, [1, 1], [0]), ValueError, r"probability must have shape \(5,\)"),
        (lambda g: non_uniform(g, [1, 1, -1, 1, 1], [0]), ValueError, r"\[2\] is -1"),
        (lambda g: non_uniform(g, [np.nan, 1, 1, 1, 1], [0]), ValueError, r"\[0\] is nan"),
        (lambda g: dgl_subgraph(g, [1, 0], return_mapping=False), ValueError, "0 after 1"),
        (lambda g: dgl_subgraph(g, [0, 1, 1], return_mapping=False), ValueError, "1 after 1"),
        (lambda g: dgl_subgraph(g, [0, 5], return_mapping=False), IndexError, "is 5"),
        (lambda g: dgl_subgraph(g, [-1], return_mapping=False), IndexError, "is -1"),
        (lambda g: edge_id(g, [10**8], [0]), IndexError, r"u\[0\] is 100000000"),
        (lambda g: edge_id(g, [0], [np.nan]), ValueError, r"v\[0\] is nan"),
        (lambda g: edge_id(g, [0], [0, 1]), ValueError, "v has 2"),
        (lambda g: compacted(size=2), ValueError, "graph_sizes has 2"),
        (lambda g: compacted(size=(3, 3)), ValueError, "there are 2 arguments"),
        (lambda g: compacted(9, (0, 1, 2, 3, 9)), ValueError, "count of 9"),
        (lambda g: compacted(listed=(0, 1, 7, -1, 3)), ValueError, r"\[2\] is 7"),
        (lambda g: compacted(2, (0, 1, -1, -1, 2)), ValueError, "leads to 2"),
        (lambda g: compacted(listed=(0, 1, 1, -1, 3)), ValueError, "repeats"),
        (lambda g: compacted(listed=(0, 1, 2)), ValueError, r"shape \(5,\)"),
    ],
)
def test_bad_input_raises(call, error, message):
    with pytest.raises(error, match=message):
        call(complete())


@pytest.mark.parametrize("name", ["indptr", "indices"])
@pytest.mark.parametrize("used_before", [False, True])
def test_a_damaged_matrix_raises(name, used_before):
    graph = complete()
    if used_before:
        uniform(graph, [0])
    getattr(graph, name)[1] = 10**9
    calls = [
        lambda: uniform(graph, [0], num_neighbor=4),
        lambda: non_uniform(graph, np.ones(5), [0]),
        lambda: dgl_subgraph(graph, [0, 1], return_mapping=True),
        lambda: dgl_adjacency(graph),
        lambda: dgl_graph_compact(graph, range(6), graph_sizes=5, return_mapping=False),
    ]
    for call in calls + [lambda: edge_id(graph, [0], [4])] * (name == "indptr"):
        with pytest.raises(ValueError, match="1000000000"):
            call()
