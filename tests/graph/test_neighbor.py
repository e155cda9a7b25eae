import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import ndload
from ndload import DataDesc, Graph, HeteroGraph, LinkIter, NeighborIter
from ndload.testing import check_iterator
from tests.graph.sampling_oracle import check_plain

RNG = np.random.default_rng(0)
SRC, DST = RNG.integers(60, size=(2, 600))
TIMES = RNG.integers(100, size=600)
X, Y, E = RNG.random((60, 5), np.float32), RNG.integers(4, size=60), RNG.random((600, 2))
NODES = RNG.permutation(60)[:23]
GRAPH = Graph.from_edges(SRC, DST)
BUYS, SELLS = ("user", "buys", "item"), ("item", "sells", "user")
TYPED = HeteroGraph.from_edges({BUYS: (SRC, DST % 20), SELLS: (DST % 20, SRC)})


def test_batches_hold_the_samples_features_and_labels():
    it = NeighborIter(GRAPH, NODES, [3, 2], 5, features=X, labels=Y, edge_features=E, shuffle=True)
    assert it.provide_data == [
        DataDesc("data", (None, 5), np.float32),
        DataDesc("edge_data", (None, 2), np.float64),
    ]
    assert it.provide_label == [DataDesc("softmax_label", (5,), Y.dtype)]
    for batch in it:
        x, edge_x, y = batch
        check_plain(batch.subgraph, SRC, DST, NODES[batch.index].tolist(), [3, 2])
        assert np.array_equal(x, X[batch.subgraph.nodes])
        assert np.array_equal(edge_x, E[batch.subgraph.edge_ids])
        assert np.array_equal(y, Y[NODES[batch.index]])


def test_labels_by_seed_may_differ_for_one_node():
    for batch in NeighborIter(GRAPH, [7] * 60, [2], 8, seed_labels=Y, shuffle=True):
        assert np.array_equal(batch.label[0], Y[batch.index])


def test_each_epoch_draws_afresh():
    it = NeighborIter(GRAPH, NODES, [2], 23)
    first, second = ([batch.subgraph.edge_ids.tolist() for batch in it] for _ in range(2))
    assert first != second


def test_times_follow_their_seeds():
    graph = Graph.from_edges(SRC, DST, edge_times=TIMES)
    times = np.arange(23) * 4
    for batch in NeighborIter(graph, NODES, [2, 2], 5, times=times, strategy="last", shuffle=True):
        assert np.array_equal(batch.times, times[batch.index])
        check_plain(
            *(batch.subgraph, SRC, DST, NODES[batch.index].tolist(), [2, 2]),
            allowed=lambda _, edge, seed, own=batch.times: TIMES[edge] <= own[seed],
            latest_by=lambda _, edge: TIMES[edge],
        )


def test_named_and_sparse_features_and_a_mask():
    features = {"dense": X, "words": scipy.sparse.csr_array(X > 0.5)}
    batch = next(NeighborIter(GRAPH, Y == 1, [2], 60, features=features, labels={"y": Y}))
    assert np.array_equal(batch["words"].toarray(), batch["dense"] > 0.5)
    assert batch["y"].tolist() == [1] * (Y == 1).sum()


def test_typed_batches():
    features = {"user": X, "item": {"x": X[:20], "year": Y[:20]}}
    options = {"features": features, "labels": {"item": Y[:20]}, "edge_features": {"buys": E}}
    it = NeighborIter(TYPED, "item", [2, 2], 8, **options)
    assert len(it) == 3
    for batch in it:
        nodes = batch.subgraph.nodes
        assert np.array_equal(nodes["item"][: len(batch.index)], batch.index)
        assert np.array_equal(batch["user"], X[nodes["user"]])
        assert np.array_equal(batch["item.year"], Y[nodes["item"]])
        assert np.array_equal(batch["user__buys__item"], E[batch.subgraph.edge_ids[BUYS]])
        assert np.array_equal(batch.label[0], Y[batch.index])


@pytest.mark.parametrize(
    ("graph", "nodes", "options"),
    [
        (GRAPH, NODES, {"features": X, "labels": Y, "edge_features": E}),
        (GRAPH, NODES, {"labels": Y, "replace": True, "last_batch_handle": "pad"}),
        (Graph.from_edges(SRC, DST, weights=E[:, 0], edge_times=TIMES), NODES, {"times": NODES}),
        (TYPED, ("user", NODES), {"features": {"item": X[:20]}, "labels": Y, "disjoint": True}),
    ],
)
def test_promises(graph, nodes, options):
    check_iterator(lambda **o: NeighborIter(graph, nodes, [3, 2], 5, shuffle=True, **options, **o))


def test_mapped_inputs_pickle_by_path(tmp_path):
    GRAPH.save(tmp_path / "graph.nd")
    ndload.save(tmp_path / "x.nd", {"x": np.tile(X, 200)})
    graph, x = (
        Graph.load(tmp_path / "graph.nd", mmap=True),
        ndload.load(tmp_path / "x.nd", mmap=True),
    )
    it = NeighborIter(graph, NODES, [3], 5, features=x, shuffle=True)
    next(it)
    pickled = pickle.dumps(it)
    assert len(pickled) < 6000
    assert np.array_equal(next(pickle.loads(pickled))["x"], next(it)["x"])


def test_later_changes_to_the_seeds_do_not_show():
    nodes = NODES.copy()
    it = NeighborIter(GRAPH, nodes, [], 23)
    nodes[:] = -1
    assert np.array_equal(next(it).subgraph.nodes, NODES)


def test_memory_stays_flat():
    it = NeighborIter(GRAPH, NODES, [5, 5], 12, features=np.tile(X, 100), shuffle=True)
    tracemalloc.start()
    used = []
    for epoch in range(1000):
        for _ in it:
            pass
        if epoch in (99, 999):
            used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] - used[0] < 400_000


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"graph": X}, TypeError, "must be a Graph"),
        ({"nodes": [0, 60]}, IndexError, r"nodes\[1\] is 60"),
        ({"labels": Y[NODES]}, ValueError, "23 rows.*60 nodes"),
        ({"labels": np.tile(Y, 2), "nodes": [0] * 120}, ValueError, "120 rows.*seed_labels"),
        ({"seed_labels": Y}, ValueError, "60 labels for 23 seeds"),
        ({"features": E}, ValueError, "600 rows.*60 nodes.*num_nodes"),
        ({"graph": TYPED, "nodes": "user", "features": {"item": X}}, ValueError, "20 item nodes"),
        ({"edge_features": np.tile(E, (2, 1))}, ValueError, "1200 rows.*up to 599"),
        ({"features": X[:59]}, ValueError, "59 rows.*60 nodes"),
        ({"edge_features": E[:599]}, ValueError, "599 rows.*up to 599"),
        ({"features": {"a": X}, "labels": {"a": Y}}, ValueError, "named 'a'"),
        ({"graph": Graph.from_edges(SRC, DST, edge_times=TIMES)}, ValueError, "pass times"),
        ({"graph": TYPED, "nodes": {"user": [0], "item": [0]}}, ValueError, "one type"),
        ({"graph": TYPED, "nodes": "user", "features": X}, TypeError, "must be a dict"),
        ({"graph": TYPED, "nodes": "user", "features": {"users": X}}, ValueError, "node type"),
        ({"graph": TYPED, "nodes": "user", "labels": {"item": Y}}, ValueError, "of 'user'"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        NeighborIter(
            **{"graph": GRAPH, "nodes": NODES, "fanouts": [2], "batch_size": 4} | arguments
        )


def test_features_are_converted_and_labels_are_not():
    graph = Graph.from_edges([1, 2], [0, 0])
    x = np.array([[0.5], [1.5], [2.5]], np.float16)
    arrays = {"features": x, "edge_features": np.array([7, 8], np.int8)}
    for make in (
        lambda **dtype: NeighborIter(graph, [0], [-1], 1, labels=[4, 5, 6], **arrays, **dtype),
        lambda **dtype: LinkIter(
            graph, [0], [0], [-1], 1, num_negatives=0, labels=[4], **arrays, **dtype
        ),
    ):
        it = make(dtype="float32")
        batch = next(it)
        assert [each.dtype for each in (*batch.data, *it.provide_data)] == [np.float32] * 4
        assert batch.data[0].tolist() == x.tolist() and batch.label[0].dtype == np.int64
        batch = next(make(dtype={"edge_data": "int64"}))
        assert [each.dtype for each in batch.data] == [np.float16, np.int64]
        with pytest.raises(ValueError, match="dtype names 'x'"):
            make(dtype={"x": "float32"})
