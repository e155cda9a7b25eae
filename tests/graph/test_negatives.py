import itertools

import numpy as np
import pytest

from ndload import Graph, HeteroGraph, LinkIter
from ndload.graph.negatives import MAX_ROUND, Links
from tests.graph.sampling_oracle import assert_follows
from tests.graph.test_link import RATES, as_pairs, pairs_of


def complete(size, *missing):
    pairs = [pair for pair in itertools.permutations(range(size), 2) if pair not in missing]
    return Graph.from_edges(*zip(*pairs, strict=True))


def ratings(users, films, num_films, **options):
    sizes = {"user": max(users) + 1, "film": num_films}
    return HeteroGraph.from_edges({RATES: (users, films)}, num_nodes=sizes, **options)


def drawn(graph, src, dst, count=3000, **options):
    """The negatives of the first pair."""
    return pairs_of(next(LinkIter(graph, src, dst, [], 1, num_negatives=count, **options)))[1]


def test_negatives_are_uniform_among_what_is_not_known():
    graph = Graph.from_edges([0, 5], [1, 0], num_nodes=9)
    options = {"num_negatives": 10_000, "known_edges": ([0, 6], [3, 0])}
    _, negatives = pairs_of(next(LinkIter(graph, [0, 0, 4], [2, 1, 0], [], 1, **options)))
    assert_follows(negatives, {(0, target): 1 / 3 for target in (5, 7, 8)})


def test_the_last_negatives_are_found():
    graph = complete(40, (3, 4), (7, 2))
    _, negatives = pairs_of(next(LinkIter(graph, [0], [1], [], 1, num_negatives=2000)))
    assert_follows(negatives, {(3, 4): 0.5, (7, 2): 0.5})


def test_a_source_that_is_linked_to_everything_is_replaced():
    graph = Graph.from_edges(np.zeros(500, int), np.arange(500))
    _, negatives = pairs_of(next(LinkIter(graph, [0], [1], [], 1, num_negatives=300)))
    assert all(0 != source != target for source, target in negatives)


def test_no_negatives_left():
    for graph, known in (complete(5), None), (complete(5, (3, 4)), ([3], [4])):
        with pytest.raises(ValueError, match="no negatives"):
            LinkIter(graph, [0], [1], [2], 1, known_edges=known)
    assert next(LinkIter(complete(5), [0], [1], [2], 1, num_negatives=0)).pairs.shape == (2, 1)


def test_negatives_exist_at_the_pairs_time():
    graph = Graph.from_edges([0], [1], node_times=[0, 0, 9, 2, 5, 4])
    _, negatives = pairs_of(next(LinkIter(graph, [0], [1], [1], 1, num_negatives=500, times=5)))
    assert_follows(negatives, dict.fromkeys([(0, 3), (0, 4), (0, 5)], 1 / 3))


@pytest.mark.parametrize("num_films", [100, 5000])
def test_a_source_that_is_linked_to_nearly_everything_keeps_its_place(num_films):
    free = [3, 50, 99]
    films = np.setdiff1d(np.arange(num_films), free)
    graph = ratings([1] * len(films), films, num_films)
    assert_follows(drawn(graph, [1], [0]), {(1, film): 1 / 3 for film in free})
    assert all(drawn(graph, [1], [0], 1, seed=seed)[0][1] in free for seed in range(20))


def test_only_links_up_to_the_pairs_time_are_ruled_out():
    graph = ratings([0] * 4, [0, 1, 2, 0], 7, edge_times={RATES: [1, 5, 6, 9]})
    negatives = drawn(graph, [0] * 5, [3, 4, 5, 4, 2], times=[5, 9, 6, 2, 8])
    assert_follows(negatives, dict.fromkeys([(0, 2), (0, 5), (0, 6)], 1 / 3))
    negatives = drawn(graph, [0], [3], times=5, known_edges=([0, 0], [2, 4]))
    assert_follows(negatives, {(0, 5): 0.5, (0, 6): 0.5})


def test_a_crowded_past_gives_no_negative_from_the_future():
    pairs = [pair for pair in itertools.permutations(range(6), 2) if pair != (4, 2)]
    graph = Graph.from_edges(*zip(*pairs, strict=True), node_times=[0] * 6 + [9] * 100)
    assert set(drawn(graph, [0], [1], times=5)) == {(4, 2)}
    with pytest.raises(ValueError, match=r"no negatives.*check_negatives=False"):
        LinkIter(graph, [0, 4], [1, 2], [], 1, times=[20, 5])


@pytest.mark.parametrize("linked_weight", [1, 1e12])
def test_negatives_follow_their_weights(linked_weight):
    graph = ratings([0], [0], 5, node_times={"film": [0, 3, 2, 1, 9]})
    negatives = drawn(graph, [0], [0], times=5, negative_weights=[linked_weight, 1, 0, 3, 50])
    assert_follows(negatives, {(0, 1): 0.25, (0, 3): 0.75})


def test_unchecked_negatives_may_be_edges():
    negatives = drawn(complete(4), [0], [1], check_negatives=False)
    assert_follows(negatives, {(0, target): 0.25 for target in range(4)})


def test_given_negatives_follow_their_pairs():
    given = np.arange(15).reshape(5, 3)
    it = LinkIter(ratings([4], [0], 15), range(5), range(5), [], 2, negatives=given, shuffle=True)
    assert it.num_negatives == 3 and it.provide_label[0].shape == (8,)
    for batch in it:
        blocks = [as_pairs(batch.index, column) for column in given[batch.index].T]
        assert pairs_of(batch)[1] == list(itertools.chain(*blocks))
        assert batch.label[0].sum() == len(batch.index)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"negatives": [[1], [2]]}, r"shape \(1, k\)"),
        ({"negatives": [[1, 2]], "num_negatives": 3}, r"shape \(1, 3\)"),
        ({"negatives": [[1, 9]]}, "is 9, outside"),
        ({"negatives": [1], "negative_weights": [1, 1, 1]}, "no effect"),
        ({"check_negatives": False, "known_edges": ([0], [2])}, "no effect"),
        ({"negative_weights": [1, 1]}, r"shape \(3,\)"),
        ({"negative_weights": [0, 0, 0]}, "not all 0"),
        ({"negative_weights": [1, np.nan, 1]}, "finite"),
    ],
)
def test_bad_negatives(options, message):
    with pytest.raises((ValueError, IndexError), match=message):
        LinkIter(ratings([0], [0], 3), [0], [0], [], 1, **options)


@pytest.fixture
def looked_up(monkeypatch):
    """The number of pairs in each look-up."""
    counts, contain = [], Links.contain

    def counting(self, src, dst, limits):
        counts.append(len(src))
        return contain(self, src, dst, limits)

    monkeypatch.setattr(Links, "contain", counting)
    return counts


def test_sources_that_have_met_every_target_share_their_failures(looked_up):
    users, films = np.divmod(np.arange(1001), 10)  # Only user 100 has films left.
    graph = ratings(users, films, 10, edge_times={RATES: np.zeros(1001, int)})
    batch = next(LinkIter(graph, users[:1000:10], [0] * 100, [], 100, times=np.arange(100)))
    assert set(pairs_of(batch)[1]) <= {(100, film) for film in range(1, 10)}
    assert sum(looked_up) < 2 * MAX_ROUND


def test_a_graph_that_fills_up_is_refused_at_once(looked_up):
    users, films = np.random.default_rng(0).integers(20, size=(2, 20_000))
    times = np.arange(20_000)
    graph = ratings(users, films, 20, edge_times={RATES: times})
    with pytest.raises(ValueError, match="no negatives"):
        LinkIter(graph, users, films, [], 100, times=times)
    assert sum(looked_up) < 10_000
