import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import chisquare

from ndload import Graph
from tests.graph.sampling_oracle import assert_follows

# Directed, with a self-loop, parallel edges (some of them back), a dead end and unsorted rows.
ROWS = [[3, 1, 2, 1], [0, 2, 4, 0, 1], [1, 3, 0], [4, 2, 5], [3], []]
WEIGHTS = [[1, 2, 0.5, 3], [0.25, 1, 4, 2, 1], [0, 1, 2], [1, 1, 0.5], [0], []]


def from_rows(rows, weights=None, dtype=np.int64, scale=1.0):
    indptr = np.cumsum([0, *map(len, rows)]).astype(dtype)
    flat = None if weights is None else np.concatenate(weights) * scale
    return Graph(indptr, np.concatenate(rows).astype(dtype), weights=flat)


def exact_walks(rows, weights, start, length, p=1, q=1):
    """The probability of every path, from the definition."""
    paths = {(start,): Fraction(1)}
    for _ in range(length):
        longer = defaultdict(Fraction)
        for path, chance in paths.items():
            node, shares = path[-1], defaultdict(Fraction)
            for i, other in enumerate(rows[node] if node >= 0 else ()):
                share = Fraction(weights[node][i] if weights else 1)
                if len(path) > 1 and other == path[-2]:
                    share /= Fraction(p)
                elif len(path) > 1 and other not in rows[path[-2]]:
                    share /= Fraction(q)
                shares[other] += share
            total = sum(shares.values())
            for other, share in shares.items() if total else [(-1, 1)]:
                if share:
                    longer[(*path, other)] += chance * share / (total or 1)
        paths = longer
    return {path: float(chance) for path, chance in paths.items()}


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("p", "q"),
    [(1, 1), (0.25, 4), (4, 0.25), (0.5, 1), (1, 3), (0.1, 0.5), (30, 50), (1e-9, 1), (1e9, 1e9),
     (1, 1e-9), (1e100, 1e-100), (1e-100, 1e100)],
)  # fmt: skip
def test_whole_paths_have_their_exact_probabilities(weights, p, q):
    walks = from_rows(ROWS, weights).random_walks(np.zeros(40_000, int), 4, p=p, q=q, rng=1)
    assert_follows(map(tuple, walks.tolist()), exact_walks(ROWS, weights, 0, 4, p, q))


@pytest.mark.parametrize("scale", [2.0**-1070, 1e-290, 1e270, 4e307])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 2)])
def test_the_scale_of_the_weights_does_not_matter(scale, p, q):
    graph = from_rows(ROWS, WEIGHTS, scale=scale)
    walks = graph.random_walks(np.zeros(20_000, int), 3, p=p, q=q, rng=2)
    assert_follows(map(tuple, walks.tolist()), exact_walks(ROWS, WEIGHTS, 0, 3, p, q))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("weighted", [False, True])
def test_long_rows(dtype, weighted):
    rng = np.random.default_rng(3)
    rows = [rng.integers(40, size=rng.integers(30, 100)).tolist() for _ in range(40)]
    weights = [rng.integers(4, size=len(row)).tolist() for row in rows] if weighted else None
    graph = from_rows(rows, weights, dtype)
    walks = graph.random_walks(np.zeros(100_000, int), 2, p=0.1, q=5, rng=3)
    assert_follows(map(tuple, walks.tolist()), exact_walks(rows, weights, 0, 2, 0.1, 5))


def test_a_hub_is_left_evenly():
    size = 100_000
    graph = Graph.from_edges(np.zeros(size, int), np.arange(1, size + 1), undirected=True)
    ends = graph.random_walks(np.zeros(10 * size, int), 1, rng=4)[:, 1]
    assert chisquare(np.bincount(ends, minlength=size + 1)[1:]).pvalue > 1e-4


def test_walks_are_independent_of_each_other():
    graph = from_rows([[0, 1, 2, 3]] * 4)
    steps = graph.random_walks(np.zeros(40_000, int), 2, rng=5)
    other_seed = graph.random_walks(np.zeros(40_000, int), 2, rng=6)
    pairs = [(steps[1:, 1], steps[:-1, 2]), (steps[128:, 1], steps[:-128, 1])]
    for first, second in [*pairs, (steps[1:, 1], other_seed[:-1, 1])]:
        assert chisquare(np.bincount(4 * first + second)).pvalue > 1e-4


def test_direction_and_dead_ends():
    graph = Graph.from_edges([0, 1, 2], [1, 2, 3])
    walks = graph.random_walks([3, 0, 1], 4)
    assert walks.dtype == np.int64
    assert walks.tolist() == [[3, 2, 1, 0, -1], [0, -1, -1, -1, -1], [1, 0, -1, -1, -1]]
    assert graph.random_walks([2, 2], 0).tolist() == [[2], [2]]
    assert graph.random_walks([], 3).shape == (0, 4)
    assert graph.random_walks(np.arange(4) == 1, 1).tolist() == [[1, 0]]


def test_a_seed_fixes_each_walk_on_any_thread():
    graph = from_rows(ROWS, WEIGHTS)
    starts = np.arange(600) % 6

    def walk(rng, count=600):
        return graph.random_walks(starts[:count], 8, p=0.5, q=2, rng=rng)

    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(walks, walk(7)) for walks in pool.map(walk, [7] * 16))
    assert np.array_equal(walk(7, 200), walk(7)[:200])
    assert not np.array_equal(walk(None), walk(None))
    generator = np.random.default_rng(0)
    assert not np.array_equal(walk(generator), walk(generator))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"nodes": [0, -1]}, IndexError, r"nodes\[1\] is -1"),
        ({"nodes": [6], "length": 0}, IndexError, r"nodes\[0\] is 6"),
        ({"nodes": [0.5]}, TypeError, "integers"),
        ({"length": -1}, ValueError, "length"),
        ({"length": 2.0}, TypeError, "length"),
        ({"length": 2**62}, ValueError, "length"),
        ({"p": 0}, ValueError, "p must be above 0"),
        ({"q": float("nan")}, ValueError, "q must be above 0"),
        ({"q": float("inf")}, ValueError, "q must be above 0"),
        ({"p": "1"}, TypeError, "p must be a number"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        from_rows(ROWS).random_walks(**{"nodes": [0], "length": 2} | arguments)


def test_a_graph_with_times_is_refused():
    with pytest.raises(ValueError, match="the graph has times"):
        Graph.from_edges([0], [1], edge_times=[5]).random_walks([1], 1)


@pytest.mark.parametrize("name", ["indptr", "indices"])
@pytest.mark.parametrize("value", [-5, 2**40])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_a_damaged_graph_raises(name, value, weights):
    graph = from_rows(ROWS, weights)
    getattr(graph, name)[2] = value
    with pytest.raises(ValueError, match=str(value)):
        graph.random_walks(np.zeros(500, int), 5, q=2, rng=0)


def test_a_graph_that_changes_during_the_calls():
    rng = np.random.default_rng(8)
    graph = Graph.from_edges(*rng.integers(50, size=(2, 3000)), weights=rng.random(3000))
    stop = threading.Event()

    def damage():
        while not stop.is_set():
            array = (graph.indptr, graph.indices, graph._edges.weights)[rng.integers(3)]
            kept = array.copy()
            array[:] = rng.integers(-9, rng.choice([60, 3000, 2**31]), size=len(array))
            array[:] = kept

    thread = threading.Thread(target=damage)
    thread.start()
    try:
        for seed in range(60):
            try:
                walks = graph.random_walks(np.arange(50), 60, p=0.3, q=20, rng=seed)
                part = graph.subgraph(np.arange(0, 50, 2))
            except ValueError:
                continue
            assert -1 <= walks.min() <= walks.max() < 50
            assert ((part.edge_index >= 0) & (part.edge_index < 25)).all()
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("q", [1, 0.5, 2])
def test_a_small_p_at_a_hub_that_is_too_long_to_scan(q):
    row = np.repeat([1, 2, 3], [500, 1500, 3000])
    graph = Graph([0, 5000, 5002, 5002, 5002], [*row, 0, 2])
    walks = graph.random_walks(np.ones(20_000, int), 2, p=0.25, q=q, rng=0)
    shares = np.array([500 / 0.25, 1500, 3000 / q])
    assert_follows(walks[walks[:, 1] == 0, 2].tolist(), dict(enumerate(shares / shares.sum(), 1)))
