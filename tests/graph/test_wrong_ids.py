"""No id, however wrong, may crash the process."""

import contextlib
import threading

import numpy as np
import pytest

import ndload
from ndload import FormatError, Graph, LinkIter

WRONG = [-1, 50, 2**31 - 1, -(2**31), 2**62, -(2**63)]


def arrays():
    return np.arange(0, 501, 10), np.arange(500) * 7 % 50


@pytest.mark.parametrize("node", [*WRONG, 2**63, 2**70])
def test_a_wrong_seed_is_named(node):
    graph = Graph(*arrays())
    with pytest.raises((IndexError, TypeError, ValueError), match=str(node)):
        graph.sample_neighbors([node], [2])
    assert graph.sample_neighbors([3], [2]).num_edges == 2


@pytest.mark.parametrize("value", WRONG)
@pytest.mark.parametrize("disjoint", [False, True])
def test_indices_changed_after_construction(value, disjoint):
    indptr, indices = arrays()
    graph = Graph(indptr, indices)
    before = graph.sample_neighbors(None, [-1], disjoint=disjoint)
    indices[233], old = value, indices[233]
    with pytest.raises(ValueError, match=rf"indices\[233\] is {value},"):
        graph.sample_neighbors(None, [-1], disjoint=disjoint)
    indices[233] = old
    after = graph.sample_neighbors(None, [-1], disjoint=disjoint)
    assert np.array_equal(after.edge_index, before.edge_index)


@pytest.mark.parametrize("value", [*WRONG, 501])
def test_indptr_changed_after_construction(value):
    indptr, indices = arrays()
    graph = Graph(indptr, indices)
    indptr[20] = value
    with pytest.raises(ValueError, match=rf"indptr\[20\] are 190 and {value},"):
        graph.sample_neighbors([19], [3])


def test_shapes_and_types_changed_after_construction():
    indptr, indices = arrays()
    graph = Graph(indptr, indices)
    indices.dtype, indptr.shape = np.int8, (3, 17)
    assert graph.num_edges == 500
    assert graph.sample_neighbors([0], [-1]).nodes.tolist() == (np.arange(10) * 7 % 50).tolist()


@pytest.mark.parametrize(("name", "value"), [("indices", 10**9), ("indptr", -77)])
def test_a_damaged_file(tmp_path, name, value):
    path = tmp_path / "graph.nd"
    Graph(*arrays()).save(path)
    content = ndload.load(path)
    content[name][30] = value
    ndload.save(path, content)
    with pytest.raises(FormatError, match=rf"graph\.nd.*{value}"):
        Graph.load(path)
    graph = Graph.load(path, mmap=True)
    with pytest.raises(ValueError, match=str(value)):
        graph.sample_neighbors(None, [-1])
    with pytest.raises(ValueError, match=str(value)):
        list(LinkIter(graph, range(50), range(50), [-1], 10))


@contextlib.contextmanager
def scribbling(*targets):
    """Keep writing wrong values into the arrays, and putting the right ones back."""
    done = threading.Event()

    def scribble():
        rng = np.random.default_rng(0)
        originals = [target.copy() for target in targets]
        while not done.is_set():
            for target, original in zip(targets, originals, strict=True):
                target[rng.integers(len(target), size=3)] = rng.choice([*WRONG, 0, 7], 3)
                target[:] = original

    thread = threading.Thread(target=scribble)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("kind", ["uniform", "weighted", "timed"])
def test_arrays_changed_by_another_thread(kind):
    rng = np.random.default_rng(0)
    indptr, indices = np.arange(0, 100_001, 50), rng.integers(2000, size=100_000)
    values, seeds = np.arange(100_000), np.arange(300)
    extras = {"weighted": {"weights": values + 0.5}, "timed": {"edge_times": values}}.get(kind, {})
    graph = Graph(indptr, indices, **extras)
    with scribbling(indptr, indices, seeds, *(getattr(graph._edges, name) for name in extras)):
        for _ in range(40):
            with contextlib.suppress(IndexError, ValueError):
                times = 70_000 if kind == "timed" else None
                sample = graph.sample_neighbors(seeds, [20, 5], times=times)
                assert 0 <= sample.nodes.min() <= sample.nodes.max() < 2000
                assert 0 <= sample.edge_index.min() <= sample.edge_index.max() < sample.num_nodes
    assert graph.sample_neighbors([0], [3], times=9 if kind == "timed" else None).num_edges == 3


@pytest.mark.parametrize("undirected", [False, True])
def test_edge_lists_changed_by_another_thread(undirected):
    src, dst = np.random.default_rng(0).integers(40_000, size=(2, 200_000))
    with scribbling(src, dst):
        for _ in range(15):
            with contextlib.suppress(IndexError, ValueError):
                graph = Graph.from_edges(src, dst, num_nodes=40_000, undirected=undirected)
                assert 0 <= graph.indices.min() <= graph.indices.max() < 40_000
                assert np.bincount(graph.edge_ids, minlength=200_000).min() >= 1


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_unaligned_arrays_give_the_same_results(dtype):
    def shifted(array):
        return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)

    rng = np.random.default_rng(0)
    arrays = np.arange(0, 2001, 40, dtype=dtype), rng.integers(50, size=2000, dtype=dtype)
    results = []
    for place in (np.asarray, shifted):
        for weights in (None, place(np.linspace(1, 2, 2000))):
            graph = Graph(*map(place, arrays), weights=weights)
            seeds = place(np.arange(5, dtype=dtype))
            results.append(graph.sample_neighbors(seeds, [3, 3], rng=0).edge_ids.tolist())
            results.append(graph.random_walks(seeds, 9, q=2, rng=0).tolist())
            results.append(graph.subgraph(seeds).edge_ids.tolist())
    assert results[:6] == results[6:]
