"""The samplers' frequencies, against exact probabilities."""

import itertools

import numpy as np
import pytest

from ndload import Graph, LinkIter
from tests.graph.sampling_oracle import assert_follows, subset_probabilities


def draws(degree, fanout, repeats, weights=None, edge_times=None, **options):
    """Edge numbers that a star's centre chose, one row for each time it was sampled."""
    ends = np.arange(1, degree + 1), np.zeros(degree, int)
    graph = Graph.from_edges(*ends, weights=weights, edge_times=edge_times)
    sample = graph.sample_neighbors(np.zeros(repeats, int), [fanout], rng=0, **options)
    return sample.edge_ids.reshape(repeats, -1)


def as_sets(rows):
    return map(tuple, np.sort(rows).tolist())


def evenly(outcomes):
    outcomes = list(outcomes)
    return dict.fromkeys(outcomes, 1 / len(outcomes))


@pytest.mark.parametrize(("degree", "fanout"), [(4, 2), (2, 1), (7, 5), (9, 6), (13, 11), (70, 2)])
def test_every_subset_is_equally_likely(degree, fanout):
    subsets = evenly(itertools.combinations(range(degree), fanout))
    assert_follows(as_sets(draws(degree, fanout, 60_000)), subsets)


@pytest.mark.parametrize(
    ("degree", "fanout"), [(100_000, 10), (100_000, 2000), (2048, 15), (2049, 15), (2100, 1500)]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_hubs(degree, fanout, weighted):
    rows = draws(degree, fanout, 600_000 // fanout, np.ones(degree) if weighted else None)
    assert (np.diff(np.sort(rows)) > 0).all()
    bins = np.arange(degree) * 997 // degree
    assert_follows(bins[rows].ravel().tolist(), dict(enumerate(np.bincount(bins) / degree)))
    assert rows.min() < 3 and rows.max() >= degree - 3


def test_draws_that_share_a_random_word_are_independent():
    rows = draws(2048, 5, 100_000)
    for shift in 0, 9:  # The lowest two bits of each draw, then the highest two.
        outcomes = map(tuple, (rows >> shift & 3).tolist())
        assert_follows(outcomes, evenly(itertools.product(range(4), repeat=5)))


@pytest.mark.parametrize("weights", [None, [1, 1, 1, 1]])
def test_nodes_draw_independently(weights):
    sets = list(as_sets(draws(4, 2, 40_000, weights)))
    pairs = evenly(itertools.product(itertools.combinations(range(4), 2), repeat=2))
    assert_follows(zip(sets[::2], sets[1::2], strict=True), pairs)


def test_consecutive_seeds_draw_independently():
    graph = Graph.from_edges([1, 2, 3, 4], [0, 0, 0, 0])
    picks = [int(graph.sample_neighbors([0], [1], rng=seed).edge_ids[0]) for seed in range(4000)]
    pairs = evenly(itertools.product(range(4), repeat=2))
    assert_follows(zip(picks[::2], picks[1::2], strict=True), pairs)


@pytest.mark.parametrize("weights", [None, [1, 0, 2, 5], [1e-310, 0, 2e-310, 5e-310]])
def test_with_replacement(weights):
    shares = np.ones(4) / 4 if weights is None else np.array([1, 0, 2, 5]) / 8
    chances = {row: shares[list(row)].prod() for row in itertools.product(range(4), repeat=3)}
    assert_follows(map(tuple, draws(4, 3, 50_000, weights, replace=True).tolist()), chances)


@pytest.mark.parametrize(
    ("weights", "fanout"),
    [
        ([1, 2, 3, 4], 2),
        ([0, 5, 0, 1, 2, 0.5, 0], 3),
        ([1e8, 1, 1, 1], 2),
        ([1, 2, 1e30, 3], 2),
        ([1e200, 1e100, 1, 2, 1e-200], 3),
        ([30, 1, 2, 1, 40, 3], 4),
        (list(range(14)), 2),
    ],
)
def test_weights_give_successive_draws(weights, fanout):
    rows = draws(len(weights), fanout, 50_000, weights)
    assert_follows(as_sets(rows), subset_probabilities(weights, fanout))


@pytest.mark.parametrize("scale", [4e307, 5e-324, np.float32(8e37), np.float32(1e-44)])
def test_weights_of_any_size(scale):
    rows = draws(4, 2, 30_000, np.array([1, 2, 3, 4], type(scale)) * scale)
    assert_follows(as_sets(rows), subset_probabilities([1, 2, 3, 4], 2))


@pytest.mark.parametrize("weights", [None, [1e20, 2, 1, 9, 3, 4], [1e308, 2, 1, 1e308, 3, 4]])
def test_draws_among_the_visible(weights):
    rows = draws(6, 2, 30_000, weights, edge_times=[9, 5, 1, 6, 0, 3], times=5)
    visible = [0, 1, 1, 0, 1, 1] if weights is None else [0, 2, 1, 0, 3, 4]
    assert_follows(as_sets(rows), subset_probabilities(visible, 2))


@pytest.mark.parametrize("weights", [None, [50, 1, 2, 3, 4, 70]])
def test_hidden_edges_are_left_out_before_drawing(weights):
    graph = Graph.from_edges([1, 2, 3, 4, 5, 1], [0] * 6, weights=weights)
    count = 20_000
    pairs = np.ones(count, int), np.zeros(count, int)
    batch = next(LinkIter(graph, *pairs, [2], count, num_negatives=0, disjoint=True))
    left = [0, 1, 1, 1, 1, 0] if weights is None else [0, 1, 2, 3, 4, 0]
    assert_follows(
        as_sets(batch.subgraph.edge_ids.reshape(count, 2)), subset_probabilities(left, 2)
    )
