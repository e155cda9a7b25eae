"""LABOR-0, against its exact probabilities."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import binom

from ndload import Graph, HeteroGraph, LinkIter, NeighborIter
from ndload.testing import check_iterator
from tests.graph.sampling_oracle import assert_follows, random_edges

REPEATS = 3000


def assert_chances(counts, chances):
    """A right sampler fails this for about one edge in ten million."""
    low, high = binom.interval(1 - 1e-7, REPEATS, chances)
    assert ((low <= counts) & (counts <= high)).all()


def test_each_edge_is_taken_with_fanout_over_degree():
    src, dst = random_edges(np.random.default_rng(0), 60, 60, 500)
    graph, counts = Graph.from_edges(src, dst), np.zeros(500)
    for seed in range(REPEATS):
        counts[graph.sample_neighbors(None, [4], rng=seed, strategy="labor").edge_ids] += 1
    assert_chances(counts, np.minimum(1, 4 / np.bincount(dst)[dst]))


def test_typed_edges_go_by_their_own_relation():
    rng, fanouts = np.random.default_rng(1), {"r": [2], "s": [5]}
    edges = {(kind, name, "c"): random_edges(rng, 40, 20, 200) for kind, name in ("ar", "bs")}
    graph = HeteroGraph.from_edges(edges)
    counts = {key: np.zeros(200) for key in edges}
    for seed in range(REPEATS):
        sample = graph.sample_neighbors({"c": None}, fanouts, rng=seed, strategy="labor")
        for key, ids in sample.edge_ids.items():
            counts[key][ids] += 1
    for key, (_, dst) in edges.items():
        assert_chances(counts[key], np.minimum(1, fanouts[key[1]][0] / np.bincount(dst)[dst]))


def test_neighbours_are_independent_and_rows_share_them():
    graph = Graph.from_edges([2, 3, 4, 5, 2, 3], [0, 0, 0, 0, 1, 1])
    outcomes = []
    for seed in range(REPEATS):
        taken = set(graph.sample_neighbors([0, 1], [1], rng=seed, strategy="labor").edge_ids)
        assert {edge + 4 for edge in taken & {0, 1}} <= taken  # The shorter row's limit is higher.
        outcomes.append(tuple(edge in taken for edge in range(4)))
    subsets = itertools.product([False, True], repeat=4)
    assert_follows(outcomes, {s: math.prod(0.25 if x else 0.75 for x in s) for s in subsets})


def test_numbers_are_shared_within_a_type_and_a_hop_only():
    star = [0, 1], [0, 0]
    keys = [("a", "r", "c"), ("a", "s", "c"), ("b", "t", "c"), ("a", "u", "d")]
    graph = HeteroGraph.from_edges(dict.fromkeys(keys, star) | {("d", "v", "c"): ([0], [0])})
    outcomes = []
    for seed in range(REPEATS):
        sample = graph.sample_neighbors({"c": [0]}, [1, 1], rng=seed, strategy="labor")
        first, same, other_type, next_hop = (0 in sample.edge_ids[key] for key in keys)
        assert first == same
        outcomes.append((first, other_type, next_hop))
    assert_follows(outcomes, dict.fromkeys(itertools.product([False, True], repeat=3), 1 / 8))


def test_a_hidden_edge_does_not_count_in_the_degree():
    graph, counts = Graph.from_edges([1, 2, 3, 4, 5], [0] * 5), np.zeros(5)
    pairs = [1] * REPEATS, [0] * REPEATS
    for batch in LinkIter(graph, *pairs, [2], 1, num_negatives=0, strategy="labor"):
        counts[batch.subgraph.edge_ids] += 1
    assert_chances(counts, [0, 0.5, 0.5, 0.5, 0.5])


def test_it_reaches_fewer_nodes_and_keeps_the_promises():
    graph = Graph.from_edges(*np.random.default_rng(2).integers(2000, size=(2, 100_000)))
    labor, uniform = (
        graph.sample_neighbors(range(200), [10], rng=0, strategy=s) for s in ("labor", "uniform")
    )
    assert labor.num_nodes < 0.6 * uniform.num_nodes
    whole = graph.sample_neighbors([0], [-1, 0], strategy="labor")
    assert whole.edges_per_hop == [graph.indptr[1], 0]
    check_iterator(
        lambda **options: NeighborIter(graph, range(30), [3], 4, strategy="labor", **options)
    )


@pytest.mark.parametrize(
    ("built", "options", "cause"),
    [
        ({"weights": [1]}, {}, "without weights"),
        ({"edge_times": [1]}, {"times": 1}, "has times"),
        ({}, {"disjoint": True}, "disjoint"),
        ({}, {"replace": True}, "replace"),
    ],
)
def test_what_it_cannot_honour_is_refused(built, options, cause):
    with pytest.raises(ValueError, match=cause):
        Graph.from_edges([0], [1], **built).sample_neighbors([1], [1], strategy="labor", **options)


@pytest.mark.parametrize("step", [1, 64, 1 << 12])
def test_the_count_is_binomial_for_evenly_spaced_ids(step):
    graph = Graph.from_edges(np.arange(200) * step, [0] * 200)
    counts = [
        graph.sample_neighbors([0], [20], rng=seed, strategy="labor").num_edges
        for seed in range(10_000)
    ]
    chances = dict(enumerate(binom.pmf(range(201), 200, 0.1)))
    chances = {10: binom.cdf(10, 200, 0.1), 30: binom.sf(29, 200, 0.1)} | {
        count: chances[count] for count in range(11, 30)
    }
    assert_follows(np.clip(counts, 10, 30).tolist(), chances)
