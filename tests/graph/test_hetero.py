import pickle

import numpy as np
import pytest

from ndload import HeteroGraph
from tests.graph.sampling_oracle import (
    assert_follows,
    check_sample,
    random_edges,
    subset_probabilities,
)

WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")
BY = ("paper", "by", "author")


@pytest.fixture
def papers():
    edges = {WRITES: ([0, 1, 1], [0, 0, 1]), CITES: ([1, 2], [0, 1]), BY: ([0, 0, 1], [0, 1, 1])}
    return HeteroGraph.from_edges(edges, num_nodes={"venue": 2})


def listed(arrays):
    return {key: array.tolist() for key, array in arrays.items()}


def test_by_hand(papers):
    assert papers.num_nodes == {"author": 2, "paper": 3, "venue": 2}
    sample = papers.sample_neighbors(
        ("paper", [1]), {"writes": [9, 0], CITES: [0, 0], "by": [9, 9]}
    )
    assert listed(sample.nodes) == {"author": [1], "paper": [1, 0], "venue": []}
    assert listed(sample.edge_index) == {WRITES: [[0], [0]], CITES: [[], []], BY: [[1, 0], [0, 0]]}
    assert listed(sample.edge_ids) == {WRITES: [2], CITES: [], BY: [1, 2]}
    assert sample.nodes_per_hop == {"author": [0, 1, 0], "paper": [1, 0, 1], "venue": [0, 0, 0]}
    assert sample.num_seeds == {"author": 0, "paper": 1, "venue": 0}
    assert sample.to_scipy()[BY].toarray().tolist() == [[1, 1]]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_against_brute_force(seed, tmp_path):
    rng = np.random.default_rng(seed)
    sizes = {"a": 4, "b/c": 30, "é": 200}
    edges = {}
    for name in "pqrst":
        source, target = rng.choice(list(sizes), 2).tolist()
        count = rng.choice([0, 20, 400])
        edges[source, name, target] = random_edges(rng, sizes[source], sizes[target], count)
    some = list(edges.items())
    weights = {key: rng.integers(3, size=len(src)) for key, (src, _) in some[: seed % 3]}
    edge_times = {key: rng.integers(9, size=len(src)) for key, (src, _) in some[1 : 4 * (seed % 2)]}
    node_times = {"b/c": 9 * rng.random(30)} if seed % 5 == 0 else {}
    graph = HeteroGraph.from_edges(
        edges, num_nodes=sizes, weights=weights, edge_times=edge_times, node_times=node_times
    )
    graph.save(tmp_path / "graph.nd")
    loaded = [HeteroGraph.load(tmp_path / "graph.nd", mmap=mmap) for mmap in (False, True)]

    seeds = {kind: rng.integers(sizes[kind], size=3).tolist() for kind in ("é", "a")}
    fanouts = {relation: rng.choice([-1, 0, 2, 5], 3).tolist() for relation in edges}
    times = rng.integers(9, size=6)
    options = {"rng": 1, "replace": seed % 7 == 0, "disjoint": seed % 4 == 0}
    if edge_times or node_times:
        options["times"] = {"a": times[3:], "é": times[:3]}

    def allowed(key, edge, tree):
        return (
            (key not in weights or weights[key][edge] > 0)
            and (key not in edge_times or edge_times[key][edge] <= times[tree])
            and (key[0] not in node_times or node_times[key[0]][edges[key][0][edge]] <= times[tree])
        )

    sample = graph.sample_neighbors(seeds, fanouts, **options)
    check_sample(sample, edges, seeds, fanouts, allowed=allowed, replace=options["replace"])
    for other in *loaded, pickle.loads(pickle.dumps(loaded[1])):
        again = pickle.loads(pickle.dumps(other.sample_neighbors(seeds, fanouts, **options)))
        assert listed(again.edge_ids) == listed(sample.edge_ids)


def test_ids_beyond_32_bits():
    src = [2**39, 5, 2**39, 2**32 + 5]
    graph = HeteroGraph.from_edges({WRITES: (src, [0] * 4)}, num_nodes={"author": 2**40})
    for disjoint in False, True:
        sample = graph.sample_neighbors({"paper": [0]}, [-1], disjoint=disjoint)
        assert sample.nodes["author"].tolist() == [2**39, 5, 2**32 + 5]


@pytest.mark.parametrize(
    ("nodes", "fanouts", "error", "message"),
    [
        ([0], [1], TypeError, r"\{type: ids\}"),
        ({"papers": [0]}, [1], ValueError, "'papers' is not a node type"),
        ({"author": [2]}, [1], IndexError, r"nodes\['author'\]\[0\] is 2"),
        ({"paper": [0]}, {"writes": [1]}, ValueError, "nothing for.*cites"),
        ({"paper": [0]}, {"reads": [1]}, ValueError, "'reads' is not a relation"),
        ({"paper": [0]}, {WRITES: [1], CITES: [1], BY: []}, ValueError, "same number of hops"),
    ],
)
def test_bad_arguments(papers, nodes, fanouts, error, message):
    with pytest.raises(error, match=message):
        papers.sample_neighbors(nodes, fanouts)


@pytest.mark.parametrize(
    ("edges", "options", "error", "message"),
    [
        ({"writes": ([0], [0])}, {}, TypeError, "three strings"),
        ({WRITES: [(0, 0), (1, 1), (2, 2)]}, {}, ValueError, "writes.*not 3 items"),
        ({WRITES: ([0], [4])}, {"num_nodes": {"paper": 4}}, IndexError, r"writes.*dst\[0\] is 4"),
        ({WRITES: ([0], [0])}, {"num_nodes": 5}, TypeError, "num_nodes must be a dict"),
        ({WRITES: ([0], [0])}, {"weights": {"writes": [-1]}}, ValueError, "writes.*is -1"),
        ({WRITES: ([0], [0])}, {"node_times": {"book": [1]}}, ValueError, "not a node type"),
        (
            {("a", "to", "b"): ([0], [0]), ("b", "to", "a"): ([0], [0])},
            {"weights": {"to": [1]}},
            ValueError,
            "whole triple",
        ),
    ],
)
def test_bad_graphs(edges, options, error, message):
    with pytest.raises(error, match=message):
        HeteroGraph.from_edges(edges, **options)


def test_deep_disjoint_samples():
    rng = np.random.default_rng(0)
    keys = ("a", "p", "b"), ("b", "q", "a"), ("a", "r", "a")
    edges = {key: rng.integers(400, size=(2, 700)) for key in keys}
    graph = HeteroGraph.from_edges(edges, num_nodes={"a": 400, "b": 400})
    seeds, fanouts = {"a": [0, 1, 1], "b": [0, 7]}, dict.fromkeys(keys, (1,) * 20)
    sample = graph.sample_neighbors(seeds, fanouts, rng=0, disjoint=True)
    check_sample(sample, edges, seeds, fanouts)
    assert min(counts[12] for counts in sample.nodes_per_hop.values()) > 0


def test_a_reverse_relation_without_times_does_not_show_the_future():
    users, films = [0, 1, 2], [0, 0, 1]
    edges = {("user", "rates", "film"): (users, films), ("film", "by", "user"): (films, users)}
    edges["film", "for", "user"] = films, users[::-1]
    graph = HeteroGraph.from_edges(edges, edge_times={"rates": [1, 9, 2]})
    sample = graph.sample_neighbors(("user", [0, 1, 2]), [-1], times=5)
    assert list(listed(sample.edge_ids).values()) == [[], [0, 2], [2, 1, 0]]


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 4]])
def test_the_latest_edges_of_a_relation_without_times_are_drawn(weights):
    edges = {WRITES: ([0, 1, 2, 3], [0] * 4), CITES: ([1], [0])}
    graph = HeteroGraph.from_edges(edges, weights={WRITES: weights}, edge_times={CITES: [0]})
    sample = graph.sample_neighbors(("paper", [0] * 4000), [2], rng=0, times=1, strategy="last")
    drawn = np.sort(sample.edge_ids[WRITES].reshape(-1, 2)).tolist()
    assert_follows(map(tuple, drawn), subset_probabilities(weights or [1] * 4, 2))


def test_a_reverse_relation_in_another_order_shares_the_times():
    rng = np.random.default_rng(0)
    authors, papers = rng.integers(8, size=(2, 60))
    times, order = rng.permutation(60), rng.permutation(60)
    others = ("paper", "mentions", "author")  # The same ids, paired in another way.
    edges = {WRITES: (authors, papers), BY: (papers[order], authors[order])}
    edges[others] = papers, authors[order]
    graph = HeteroGraph.from_edges(edges, edge_times={"writes": times})
    sample = graph.sample_neighbors({"author": range(8)}, [-1], times=30)
    seen = order[sample.edge_ids[BY]]
    pairs = 8 * authors + papers
    assert sorted(pairs[seen]) == sorted(pairs[times <= 30])
    assert sample.num_edges[others] == 60


@pytest.mark.parametrize("hops", [2, 12])
def test_disjoint_samples_of_many_relations(hops):
    rng = np.random.default_rng(hops)
    edges = {
        (f"t{rng.integers(7)}", f"r{number}", f"t{number % 7}"): random_edges(rng, 9, 9, 4)
        for number in range(40)
    }
    graph = HeteroGraph.from_edges(edges, num_nodes={f"t{number}": 9 for number in range(7)})
    seeds, fanouts = {"t3": [0, 1, 0], "t1": [0]}, dict.fromkeys(edges, [2] * hops)
    by_name = {name: counts for (_, name, _), counts in fanouts.items()}
    for seed in range(2):
        sample = graph.sample_neighbors(seeds, by_name, rng=seed, disjoint=True)
        check_sample(sample, edges, seeds, fanouts)


@pytest.mark.parametrize("count", [3, 40, 3000])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_part_of_a_timed_relation_needs_times(count, reverse):
    authors, papers = np.random.default_rng(0).integers(5000, size=(2, 4000))
    key, part = ("author", "leads", "paper"), (authors[:count], papers[:count])
    if reverse:
        key, part = key[::-1], part[::-1]
    edges, times = {WRITES: (authors, papers), key: part}, {"writes": np.arange(4000)}
    with pytest.raises(ValueError, match=r"'leads'.* no times.*'writes'.*show the future"):
        HeteroGraph.from_edges(edges, edge_times=times)
    graph = HeteroGraph.from_edges(edges, edge_times=times | {"leads": 0})
    assert graph.sample_neighbors((key[2], None), [-1], times=0).num_edges[key] == count
