import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import ndload
from ndload import FormatError, Graph, HeteroGraph
from tests.graph.sampling_oracle import random_edges

ARRAYS = "indptr", "indices", "edge_ids", "weights", "edge_times", "node_times"


def assert_same_graph(one, other):
    for name in ARRAYS:
        mine, theirs = getattr(one, name), getattr(other, name)
        assert np.array_equal(mine, theirs)
        assert mine is None or (mine.dtype == theirs.dtype and theirs.flags.aligned)
    times = one.edge_times if one.node_times is None else one.node_times
    options = {"rng": 0, "times": None if times is None else np.sort(times)[len(times) // 2]}
    samples = [graph.sample_neighbors(None, [2, 2], **options) for graph in (one, other)]
    assert np.array_equal(samples[0].edge_ids, samples[1].edge_ids)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_arrays_are_not_copied(dtype):
    indptr, indices = np.array([0, 1, 2], dtype), np.array([1, 0], dtype)
    graph = Graph(indptr, indices, edge_times=[5, 3])
    assert np.shares_memory(graph.indptr, indptr) and np.shares_memory(graph.indices, indices)
    assert repr(graph) == "Graph(2 nodes, 2 edges, edge_times)"


@pytest.mark.parametrize(("size", "count"), [(1, 0), (7, 30), (300, 20_000), (70_000, 300_000)])
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32])
def test_from_edges_is_a_stable_sort_by_target(size, count, dtype):
    src, dst = random_edges(np.random.default_rng(0), size, size, count)
    graph = Graph.from_edges(src.astype(dtype), dst, num_nodes=size, weights=src + 0.5)
    order = np.argsort(dst, kind="stable")
    assert np.array_equal(graph.indptr, np.searchsorted(dst[order], np.arange(size + 1)))
    assert np.array_equal(graph.sample_neighbors(None, [-1]).edge_ids, order)
    assert np.array_equal(graph.indices, src[order])
    assert np.array_equal(graph.weights, src[order] + 0.5)


def test_undirected_edges_share_an_id_and_loops_are_not_doubled():
    graph = Graph.from_edges([0, 1, 2], [1, 1, 0], weights=[3, 4, 5], undirected=True)
    assert graph.indptr.tolist() == [0, 2, 4, 5]
    assert graph.indices.tolist() == [1, 2, 0, 1, 0]
    assert graph.edge_ids.tolist() == [0, 2, 0, 1, 2]
    assert graph.weights.tolist() == [3, 5, 3, 4, 5]


def test_mutual_edges_are_not_doubled():
    graph = Graph.from_edges([0, 1, 1], [1, 0, 2], undirected=True)
    assert graph.indptr.tolist() == [0, 1, 3, 4]
    assert graph.indices.tolist() == [1, 0, 2, 1]
    assert graph.edge_ids.tolist() == [1, 0, 2, 2]


@pytest.mark.parametrize(("size", "count"), [(1, 0), (6, 60), (3, 9000), (600, 40_000)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("time_type", [None, "i4", "f4", "datetime64[D]"])
def test_a_reverse_is_added_unless_it_is_listed(size, count, weighted, time_type):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(size, size=(2, count))
    weights = rng.choice([0.0, -0.0, 1.5], count) if weighted else None
    times = rng.integers(count // size**2 + 2, size=count).astype(time_type) if time_type else None
    traits = [values.tolist() for values in (weights, times) if values is not None]
    edges = list(zip(src.tolist(), dst.tolist(), *traits, strict=True))
    listed = set(edges)
    expected = [(u, v, i) for i, (u, v, *_) in enumerate(edges)]
    expected += [(v, u, i) for i, (u, v, *rest) in enumerate(edges) if (v, u, *rest) not in listed]

    options = {"num_nodes": size, "weights": weights, "edge_times": times}
    graph = Graph.from_edges(src, dst, undirected=True, **options)
    targets = np.repeat(np.arange(size), np.diff(graph.indptr))
    found = np.column_stack([graph.indices, targets, graph.edge_ids]).tolist()
    assert sorted(map(tuple, found)) == sorted(expected)
    assert weights is None or np.array_equal(graph.weights, weights[graph.edge_ids])
    assert times is None or np.array_equal(graph.edge_times, times[graph.edge_ids])


def test_undirected_cora_has_its_published_size(real_data):
    src, dst, _ = ndload.read_edge_list(next(real_data.rglob("cora.cites")))
    assert Graph.from_edges(src, dst, undirected=True).num_edges == 10_556


def test_edges_in_csr_order_need_no_ids():
    dst = np.arange(70_000)
    assert Graph.from_edges(dst, dst).edge_ids is None
    dst[65_535:65_537] = 65_536, 65_535
    assert np.array_equal(Graph.from_edges(dst, dst).edge_ids, dst)


def test_the_number_of_nodes():
    assert Graph.from_edges([], []).num_nodes == 0
    assert Graph.from_edges([], []).sample_neighbors([], [3]).edge_index.shape == (2, 0)
    assert Graph.from_edges([4], [1]).num_nodes == 5
    assert Graph.from_edges([0], [1], node_times=[0, 0, 0]).num_nodes == 3
    with pytest.raises(ValueError, match=r"largest id is 1000000000000.*Renumber"):
        Graph.from_edges([0], [10**12])


@pytest.mark.parametrize("kind", ["csr_array", "csc_array", "coo_matrix"])
def test_from_scipy_matches_a_matrix_product(kind):
    dense = np.random.default_rng(0).integers(3, size=(9, 9))
    graph = Graph.from_scipy(getattr(scipy.sparse, kind)(dense), weighted=True)
    sample = graph.sample_neighbors(None, [-1])
    assert np.array_equal(sample.to_scipy().toarray(), dense > 0)
    assert np.array_equal(graph.weights[sample.edge_ids], dense[tuple(sample.edge_index[::-1])])
    assert Graph.from_scipy(getattr(scipy.sparse, kind)(dense)).weights is None


def test_scipy_cannot_sort_the_rows_of_a_graph():
    matrix = scipy.sparse.csr_array(([0.0, 1.0], [2, 1], [0, 2, 2, 2]), (3, 3))
    graph = Graph.from_scipy(matrix, weighted=True)
    assert matrix.max() == 1 and matrix.indices.tolist() == [1, 2]
    assert graph.sample_neighbors([0], [-1]).nodes.tolist() == [0, 1]


@pytest.mark.parametrize("count", [20, 3000])
def test_rows_are_sorted_by_any_times_and_ties_keep_their_order(count):
    rng = np.random.default_rng(count)
    times = rng.choice([-(2**63), 2**63 - 1, *rng.integers(-(2**62), 2**62, 9), 0, 1], count)
    dst = rng.integers(2, size=count)
    graph = Graph.from_edges(np.arange(count), dst, edge_times=times)
    assert np.array_equal(graph.edge_ids, np.lexsort((times, dst)))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Graph([], []), ValueError, "indptr is empty"),
        (lambda: Graph([0, 1], [0, 0]), ValueError, "from 0 to 1.*2"),
        (lambda: Graph([0, 3, 2], [0, 0]), ValueError, r"indptr\[2\] are 3 and 2"),
        (lambda: Graph([0, 2], [0, 7]), ValueError, r"indices\[1\] is 7"),
        (lambda: Graph([0, 1], [0.0]), TypeError, "indices must hold integers"),
        (lambda: Graph([0, 1], [0], weights=[-1]), ValueError, r"weights\[0\] is -1"),
        (lambda: Graph([0, 1], [0], weights=[1, 2]), ValueError, r"weights must have shape \(1,\)"),
        (lambda: Graph([0, 1], [0], weights=["a"]), TypeError, "weights must hold real"),
        (lambda: Graph([0, 1], [0], node_times=[1, 2]), ValueError, "node_times must have"),
        (lambda: Graph.from_edges([0, 1], [1]), ValueError, r"dst must have shape \(2,\)"),
        (lambda: Graph.from_edges([0, -3], [1, 1]), IndexError, r"src\[1\] is -3"),
        (lambda: Graph.from_edges([0], [5], num_nodes=5), IndexError, r"dst\[0\] is 5"),
        (lambda: Graph.from_edges([0], [0], num_nodes=-1), ValueError, "num_nodes"),
        (
            lambda: Graph.from_edges([0, 0], [1, 0], weights=[1, np.nan]),
            ValueError,
            r"\[1\] is nan",
        ),
        (lambda: Graph.from_edges([0], [1], weights=[np.inf]), ValueError, "is inf"),
        (lambda: Graph.from_scipy(np.eye(2)), TypeError, "sparse"),
        (lambda: Graph.from_scipy(scipy.sparse.csr_array((2, 3))), ValueError, "square"),
    ],
)
def test_bad_graphs(build, error, message):
    with pytest.raises(error, match=message):
        build()


RNG = np.random.default_rng(0)
EXTRAS = [
    {},
    {"weights": RNG.random(501, np.float32), "edge_times": RNG.integers(50, size=501)},
    {"edge_times": RNG.integers(50, size=501, dtype=np.int32), "node_times": np.arange(41)},
    {"weights": RNG.random(501), "edge_times": RNG.normal(size=501).astype(np.float32)},
    {"edge_times": RNG.integers(50, size=501).astype("datetime64[D]")},
    {"node_times": RNG.integers(50, size=41).astype("datetime64[ms]")},
]


@pytest.mark.parametrize("extras", EXTRAS)
@pytest.mark.parametrize("mmap", [False, True])
def test_save_load_and_pickle(tmp_path, extras, mmap):
    edges = random_edges(np.random.default_rng(1), 41, 41, 501)
    graph = Graph.from_edges(*edges, num_nodes=41, **extras)
    graph.save(tmp_path / "graph.nd")
    loaded = Graph.load(tmp_path / "graph.nd", mmap=mmap)
    assert_same_graph(graph, loaded)
    assert_same_graph(graph, pickle.loads(pickle.dumps(loaded)))
    assert_same_graph(graph, copy.deepcopy(loaded))
    assert np.array_equal(ndload.load(tmp_path / "graph.nd")["indices"], graph.indices)
    loaded.save(tmp_path / "again.nd")
    assert (tmp_path / "again.nd").read_bytes() == (tmp_path / "graph.nd").read_bytes()


def test_a_mapped_graph_is_not_read_or_copied(tmp_path):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(50_000, size=(2, 400_000))
    graph = Graph.from_edges(src, dst, weights=rng.random(len(src)), edge_times=src / 2)
    graph.save(tmp_path / "graph.nd")
    tracemalloc.start()
    mapped = Graph.load(tmp_path / "graph.nd", mmap=True)
    pickled = pickle.dumps(mapped)
    pickle.loads(pickled)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150_000 and len(pickled) < 5000
    del mapped
    Graph.from_edges([0], [1]).save(tmp_path / "graph.nd")
    with pytest.raises(FormatError, match="changed"):
        pickle.loads(pickled)


def test_files_that_save_did_not_write(tmp_path):
    path = tmp_path / "graph.nd"
    matrix = scipy.sparse.csr_array(np.array([[0, 1], [1, 1]], np.float32))
    for arrays in [matrix], {"indptr": matrix.indptr, "indices": matrix.indices}:
        ndload.save(path, arrays)
        assert Graph.load(path).indices.tolist() == [1, 0, 1]
    ndload.save(path, {"weight": np.ones(3)})
    with pytest.raises(FormatError, match=r"graph\.nd.*'indptr' is missing"):
        Graph.load(path)
    ndload.save(path, {"ndload_graph": np.frombuffer(b'{"version": 3}', np.uint8)})
    with pytest.raises(FormatError, match="version 3"):
        Graph.load(path)
    HeteroGraph.from_edges({("a", "to", "b"): ([0], [0])}).save(path)
    with pytest.raises(FormatError, match=r"use HeteroGraph\.load"):
        Graph.load(path)
