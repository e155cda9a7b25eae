import copy
import gc
import hashlib
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ndload import Graph
from tests.graph.sampling_oracle import check_plain, random_edges


@pytest.fixture
def ring():
    """Six nodes, each of which lists the one before it and the one after."""
    return Graph(np.arange(0, 13, 2), [5, 1, 0, 2, 1, 3, 2, 4, 3, 5, 4, 0])


def same(one, other):
    names = "nodes", "edge_index", "edge_ids"
    return all(np.array_equal(getattr(one, name), getattr(other, name)) for name in names)


def test_ring_by_hand(ring):
    sample = ring.sample_neighbors([2, 3], [-1, -1])
    assert sample.nodes.tolist() == [2, 3, 1, 4, 0, 5]
    assert sample.edge_index.tolist() == [[2, 1, 0, 3, 4, 0, 1, 5], [0, 0, 1, 1, 2, 2, 3, 3]]
    assert sample.edge_ids.tolist() == [4, 5, 6, 7, 2, 3, 8, 9]
    assert (sample.nodes_per_hop, sample.edges_per_hop) == ([2, 2, 2], [4, 4])
    assert (sample.num_seeds, sample.batch) == (2, None)
    assert (sample.to_scipy() @ sample.nodes).tolist() == [4, 6, 2, 8, 0, 0]


def test_disjoint_ring_by_hand(ring):
    sample = ring.sample_neighbors([2, 3], [-1], disjoint=True)
    assert sample.nodes.tolist() == [2, 3, 1, 3, 2, 4]
    assert sample.batch.tolist() == [0, 1, 0, 0, 1, 1]
    assert sample.edge_index.tolist() == [[2, 3, 4, 5], [0, 0, 1, 1]]


def test_each_copy_of_a_seed_is_expanded(ring):
    sample = ring.sample_neighbors([0, 0, 1], [-1])
    assert sample.nodes.tolist() == [0, 0, 1, 5, 2]
    assert sample.edge_index.tolist() == [[3, 2, 3, 2, 0, 4], [0, 0, 1, 1, 2, 2]]


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    size, count = int(rng.choice([1, 5, 40, 400])), int(rng.choice([0, 10, 300, 3000]))
    src, dst = random_edges(rng, size, size, count)
    weights = rng.choice([0, 1e-9, 1, 3, 1e9], count) if seed % 2 else None
    edge_times = rng.integers(10, size=count) if seed % 3 == 0 else None
    node_times = rng.integers(6, size=size) if seed % 5 == 0 else None
    graph = Graph.from_edges(
        src, dst, num_nodes=size, weights=weights, edge_times=edge_times, node_times=node_times
    )
    timed = edge_times is not None or node_times is not None

    def time(_, edge):
        own = 0 if edge_times is None else edge_times[edge]
        return own if node_times is None else max(own, node_times[src[edge]])

    def allowed(_, edge, tree):
        visible = not timed or time(_, edge) <= times[tree]
        return visible and (weights is None or weights[edge] > 0)

    for _ in range(3):  # Later calls reuse the scratch of earlier ones.
        seeds = rng.integers(size, size=rng.choice([0, 1, 6])).tolist()
        fanouts = rng.choice([-1, 0, 1, 2, 7, 40], rng.integers(4)).tolist()
        times = rng.integers(-1, 11, size=len(seeds)) if timed else None
        replace, disjoint = rng.random(2) < 0.3
        last = timed and not replace and rng.random() < 0.5
        options = {"replace": replace, "disjoint": disjoint, "times": times}
        sample = graph.sample_neighbors(
            seeds, fanouts, rng=rng, strategy="last" if last else "uniform", **options
        )
        assert (sample.batch is not None) == (disjoint or timed)
        checks = {"allowed": allowed, "replace": replace, "latest_by": time if last else None}
        check_plain(sample, src, dst, seeds, fanouts, **checks)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("disjoint", [False, True])
def test_fanouts_in_the_thousands(weighted, disjoint):
    rng = np.random.default_rng(0)
    src, dst = random_edges(rng, 3000, 30, 20_000)
    graph = Graph.from_edges(src, dst, weights=rng.lognormal(0, 3, len(src)) if weighted else None)
    for fanouts in [5000, 3], [1500, 1000], [3, 1]:
        sample = graph.sample_neighbors([0, 1, 29], fanouts, rng=1, disjoint=disjoint)
        check_plain(sample, src, dst, [0, 1, 29], fanouts)


@pytest.mark.parametrize("size", [60, 3000])
def test_deep_disjoint_samples(size):
    rng = np.random.default_rng(size)
    src, dst = rng.integers(size, size=(2, 4 * size))
    graph = Graph.from_edges(src, dst, num_nodes=size)
    for seed in range(2):
        seeds, fanouts = [5, 9, 5, 1, 2], [3, 3, *[1] * 9, 2, 2, *[1] * 30]
        sample = graph.sample_neighbors(seeds, fanouts, rng=seed, disjoint=True)
        check_plain(sample, src, dst, seeds, fanouts)
    assert size == 60 or sample.nodes_per_hop[12] > 0


def test_a_hundred_thousand_disjoint_hops():
    """Work that grew with the square of the hops would take minutes."""
    chain = Graph.from_edges(np.arange(1, 100_010), np.arange(100_009))
    sample = chain.sample_neighbors([0, 9], [1] * 100_000, disjoint=True)
    assert np.array_equal(sample.nodes.reshape(-1, 2), np.arange(100_001)[:, None] + [0, 9])


def test_swapped_nodes_and_fanouts_are_refused(ring):
    with pytest.raises(ValueError, match="look like node ids"):
        ring.sample_neighbors([2, 1], np.arange(140))
    for fanouts in {0: 10, 1: 5}, {10, 5}, [0.5] * 10_000:
        with pytest.raises(TypeError, match=r"^fanouts must be a list.{,150}$"):
            ring.sample_neighbors([0], fanouts)


def test_more_seeds_than_a_block():
    rng = np.random.default_rng(0)
    src, dst = rng.integers(3000, size=(2, 20_000))
    seeds = rng.integers(3000, size=700).tolist()
    times = rng.integers(100, size=len(src))
    check_plain(Graph.from_edges(src, dst).sample_neighbors(seeds, [4, 4]), src, dst, seeds, [4, 4])
    graph = Graph.from_edges(src, dst, edge_times=times)
    sample = graph.sample_neighbors(seeds, [3, 2], times=np.arange(700) % 100)
    check_plain(sample, src, dst, seeds, [3, 2], allowed=lambda _, e, seed: times[e] <= seed % 100)


@pytest.mark.parametrize("pointers", [np.int32, np.int64])
@pytest.mark.parametrize("ids", [np.int32, np.int64])
def test_id_widths_give_the_same_sample(pointers, ids):
    built = Graph.from_edges(*random_edges(np.random.default_rng(0), 500, 500, 9000))
    graph = Graph(
        built.indptr.astype(pointers),
        built.indices.astype(ids),
        edge_ids=built.edge_ids.astype(ids),
    )
    arguments = np.arange(100), [5, 5]
    assert same(
        graph.sample_neighbors(*arguments, rng=3), built.sample_neighbors(*arguments, rng=3)
    )


def test_a_huge_graph_gives_the_same_sample_from_little_scratch():
    small = Graph.from_edges(*random_edges(np.random.default_rng(0), 5000, 5000, 50_000))
    indptr = np.full(20_000_001, small.num_edges, np.int32)
    indptr[:5001] = small.indptr
    huge = Graph(indptr, small.indices, edge_ids=small.edge_ids)
    tracemalloc.start()
    for count in 10, 2000, 10, 1, 300:
        arguments = np.arange(count), [10, 10]
        assert same(
            huge.sample_neighbors(*arguments, rng=count),
            small.sample_neighbors(*arguments, rng=count),
        )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_labels_stay_right_when_the_maps_marks_wrap_round():
    # Each seed of a disjoint sample uses up as many marks as the sample has nodes so far.
    graph = Graph.from_edges([1, 2, 1], [0, 0, 0])
    sample = graph.sample_neighbors(np.zeros(60_000, int), [-1], disjoint=True)
    assert np.array_equal(sample.nodes[60_000:], np.tile([1, 2], 60_000))
    places = 60_000 + 2 * np.arange(60_000)[:, None] + [0, 1, 0]
    assert np.array_equal(sample.edge_index[0], places.ravel())


def test_rng():
    graph = Graph.from_edges(np.arange(1000), np.zeros(1000, int))

    def draw(rng):
        return graph.sample_neighbors([0], [20], rng=rng).nodes.tolist()

    assert draw(1) == draw(np.int8(1)) != draw(2)
    assert draw(1 << 100) == draw(1 << 100) != draw(0)
    assert draw(None) != draw(None)
    generator = np.random.default_rng(0)
    assert draw(np.random.default_rng(0)) == draw(generator) != draw(generator)
    with pytest.raises(ValueError, match="rng is -1"):
        draw(-1)
    with pytest.raises(TypeError, match="rng must be"):
        draw(0.5)


@pytest.mark.parametrize(
    ("weighted", "replace", "digest"),
    [(False, False, "ce03dd3feeca"), (False, True, "2f0b9556856b"), (True, False, "21302f5b8a5e")],
)
def test_a_seed_keeps_its_sample(weighted, replace, digest):
    """Saved iterator states rely on these."""
    edges = np.arange(30_000)
    weights = edges % 7 if weighted else None
    graph = Graph.from_edges(edges * 7919 % 997, 997 // (1 + edges % 997) - 1, weights=weights)
    sample = graph.sample_neighbors(range(40), [8, 3], rng=5, replace=replace)
    assert hashlib.sha256(str(sample.edge_ids.tolist()).encode()).hexdigest()[:12] == digest


def test_threads_do_not_disturb_each_other():
    rng = np.random.default_rng(0)
    graph = Graph.from_edges(*rng.integers(20_000, size=(2, 200_000)))

    def draw(seed):
        return graph.sample_neighbors(np.arange(1 + seed * 5), [8, 8], rng=seed, disjoint=seed % 2)

    with ThreadPoolExecutor(6) as pool:
        samples = list(pool.map(draw, range(80)))
    assert all(same(sample, draw(seed)) for seed, sample in enumerate(samples))


def test_a_small_sample_does_not_hold_a_large_ones_memory():
    graph = Graph.from_edges(*np.random.default_rng(0).integers(20_000, size=(2, 200_000)))
    tracemalloc.start()
    kept = []
    for _ in range(20):
        graph.sample_neighbors(None, [-1])
        kept.append(graph.sample_neighbors([0], [2]))
    del graph
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2 << 20


def test_a_subgraph_pickles_without_its_graph():
    graph = Graph.from_edges(*np.random.default_rng(0).integers(1000, size=(2, 50_000)))
    sample = graph.sample_neighbors([1], [2])
    assert len(pickle.dumps(sample)) < 2000
    assert same(pickle.loads(pickle.dumps(sample)), sample) and same(copy.deepcopy(sample), sample)


def test_seeds_may_be_a_mask_or_any_integers(ring):
    mask = np.array([0, 1, 0, 0, 1, 0], bool)
    for seeds in mask, (1, 4), np.array([1, 4], ">u2"), np.arange(6)[1::3], range(1, 5, 3):
        assert ring.sample_neighbors(seeds, []).nodes.tolist() == [1, 4]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"fanouts": 5}, TypeError, "fanouts must be a list"),
        ({"fanouts": [1.5]}, TypeError, r"not \[1.5\]"),
        ({"fanouts": [-2]}, ValueError, "not -2"),
        ({"fanouts": [1 << 70]}, ValueError, "a fanout must be"),
        ({"strategy": "first"}, ValueError, "not 'first'"),
        ({"strategy": "last"}, ValueError, "needs a graph with times"),
        ({"times": [1]}, ValueError, "has no edge_times"),
        ({"nodes": [[0]]}, ValueError, "one dimension"),
        ({"nodes": [0.5]}, TypeError, "0.5"),
        ({"nodes": [True]}, ValueError, r"mask, must have shape \(6,\)"),
    ],
)
def test_bad_arguments(ring, arguments, error, message):
    with pytest.raises(error, match=message):
        ring.sample_neighbors(**{"nodes": [0], "fanouts": [1]} | arguments)
