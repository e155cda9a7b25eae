"""GraphSet and GraphIter, against joining the graphs one by one."""

import copy
import json
import pickle
from itertools import pairwise

import numpy as np
import pytest

import ndload
from ndload import GraphIter, GraphSet
from ndload.testing import check_iterator


def random_graphs(count, seed=0):
    """Some have no edges, and some no nodes."""
    rng, graphs = np.random.default_rng(seed), []
    for number in range(count):
        nodes = int(rng.integers(9))
        edges = int(rng.integers(3 * nodes)) if nodes else 0
        graphs.append(
            {
                "x": rng.random((nodes, 3), np.float32),
                "charge": rng.integers(9, size=nodes, dtype=np.int8),
                "edge_index": rng.integers(max(nodes, 1), size=(2, edges)),
                "bond": rng.random((edges, 1, 2)).astype(np.float16),
                "y": np.array([number, -number]),
            }
        )
    return graphs


LIST = random_graphs(40)
SET = GraphSet.from_graphs(LIST)
LIMITS = [
    {"batch_size": 6},
    {"max_nodes": 20},
    {"max_edges": 30},
    {"batch_size": 5, "max_nodes": 22, "max_edges": 30},
]


def assert_holds(batch, graphs):
    """The batch begins with the graphs, and the rest is padding on a dummy node and graph."""
    ptr = np.cumsum([0] + [len(graph["x"]) for graph in graphs])
    ends = np.hstack([graph["edge_index"] + at for graph, at in zip(graphs, ptr, strict=False)])
    owners = np.repeat(np.arange(len(graphs)), np.diff(ptr))
    expected = {name: np.concatenate([g[name] for g in graphs]) for name in ("x", "charge", "bond")}
    for name, rows in (expected | {"y": np.stack([graph["y"] for graph in graphs])}).items():
        np.testing.assert_array_equal(batch[name][: len(rows)], rows, strict=True)
        assert not batch[name][len(rows) :].any()
    nodes, edges = len(owners), ends.shape[1]
    assert batch.edge_index[:, :edges].tolist() == ends.tolist()
    assert batch.batch[:nodes].tolist() == owners.tolist()
    assert batch.ptr[: len(ptr)].tolist() == ptr.tolist()
    assert np.diff(batch.ptr).tolist() == np.bincount(batch.batch, None, batch.num_graphs).tolist()
    assert len(batch.valid) == len(batch["y"]) == batch.num_graphs
    if batch.node_mask is None:
        assert (len(batch["x"]), len(batch["bond"])) == (nodes, edges)
    else:
        assert np.flatnonzero(batch.node_mask).tolist() == list(range(nodes))
        assert np.flatnonzero(batch.edge_mask).tolist() == list(range(edges))
        assert not batch.node_mask[batch.edge_index[:, edges:]].any()
        assert not batch.valid[batch.batch[nodes:]].any()
        assert batch.graph_mask.tolist() == batch.valid.tolist()
        assert not batch.node_mask[-1] and not batch.valid[-1]


@pytest.mark.parametrize("num_shapes", [None, 1, 3])
@pytest.mark.parametrize("limits", LIMITS, ids=str)
def test_batches_hold_their_graphs(limits, num_shapes):
    it = GraphIter(SET, **limits, num_shapes=num_shapes, shuffle=True)
    shapes = set()
    for _ in range(5):
        for batch in it:
            assert_holds(batch, [LIST[i] for i in batch.index[batch.valid]])
            shapes.add((batch.num_graphs, len(batch.batch), batch.edge_index.shape[1]))
    if num_shapes:
        assert shapes <= set(it.shapes) and len(it.shapes) <= num_shapes


@pytest.mark.parametrize("handle", ["keep", "discard"])
@pytest.mark.parametrize("num_shapes", [None, 2])
@pytest.mark.parametrize("limits", LIMITS, ids=str)
def test_the_promises_hold(limits, num_shapes, handle):
    options = limits | {"num_shapes": num_shapes, "last_batch_handle": handle, "shuffle": True}
    check_iterator(lambda **more: GraphIter(SET, **options, **more))
    assert GraphIter(SET, **options).map(copy.copy).provide_data[0].shape == (None, 3)


@pytest.mark.parametrize("limits", LIMITS, ids=str)
def test_a_batch_ends_where_the_next_graph_would_not_fit(limits):
    def fits(index):
        sizes = len(index), SET.num_nodes[index].sum(), SET.num_edges[index].sum()
        names = "batch_size", "max_nodes", "max_edges"
        return all(size <= limits.get(name, size) for name, size in zip(names, sizes, strict=True))

    batches = [batch.index.tolist() for batch in GraphIter(SET, **limits, shuffle=True)]
    assert all(map(fits, batches))
    assert not any(fits(one + after[:1]) for one, after in pairwise(batches))
    padded = GraphIter(SET, **limits, shuffle=True, num_shapes=2)
    assert [batch.index[batch.valid].tolist() for batch in padded] == batches


@pytest.mark.parametrize("parts", [2, 3, 7, 64])
@pytest.mark.parametrize("limits", LIMITS, ids=str)
def test_ranks_have_the_same_shape_in_each_step(limits, parts):
    options = limits | {"num_shapes": 3, "shuffle": True}
    ranks = [GraphIter(SET, **options, num_parts=parts, part_index=r) for r in range(parts)]
    assert all(it.shapes == GraphIter(SET, **options, seed=5).shapes for it in ranks)
    served = []
    for step in zip(*ranks, strict=True):
        assert (
            len({(batch["x"].shape, batch["bond"].shape, batch["y"].shape) for batch in step}) == 1
        )
        served += [number for batch in step for number in batch.index[batch.valid]]
    assert sorted(served) == list(range(40))


@pytest.mark.parametrize("limits", LIMITS, ids=str)
def test_the_largest_shape_holds_the_worst_order(limits):
    shape = GraphIter(SET, **limits, num_shapes=3, shuffle=True).shapes[-1]
    nodes, edges = SET.num_nodes, SET.num_edges
    for key in (nodes, -nodes, edges, -edges, nodes / (edges + 0.01), edges / (nodes + 0.01)):
        for batch in GraphIter(SET[np.argsort(key)], **limits):
            assert batch.num_graphs < shape[0] and len(batch.batch) < shape[1]
            assert batch.edge_index.shape[1] <= shape[2]


def test_padding_is_slight_under_a_budget():
    graphs = GraphSet.from_graphs(random_graphs(3000))
    batches = list(GraphIter(graphs, max_nodes=400, max_edges=560, num_shapes=3, shuffle=True))
    masks = np.concatenate([np.r_[batch.node_mask, batch.edge_mask] for batch in batches[:-1]])
    assert masks.mean() > 0.95


@pytest.mark.parametrize("limits", [{"max_nodes": 20}, {"max_nodes": 9}, {"batch_size": 5}])
def test_a_state_resumes_under_other_limits(limits):
    it = GraphIter(SET, 3, max_nodes=20, shuffle=True)
    served = [*next(it).index, *next(it).index]
    other = GraphIter(SET, **limits, num_shapes=2, shuffle=True)
    other.load_state_dict(json.loads(json.dumps(it.state_dict())))
    assert sorted(served + [i for b in other for i in b.index[b.valid]]) == list(range(40))


@pytest.mark.parametrize(("max_nodes", "sizes"), [(4, [2, 2]), (5, [2])])
def test_discard_keeps_a_last_batch_that_meets_a_budget(max_nodes, sizes):
    pairs = GraphSet([2] * 4, [0] * 4, [[], []])
    it = GraphIter(pairs, max_nodes=max_nodes, last_batch_handle="discard")
    assert [batch.num_graphs for batch in it] == sizes


@pytest.mark.parametrize("num_shapes", [None, 2])
def test_an_empty_set_has_no_batches(num_shapes):
    assert list(GraphIter(SET[:0], max_nodes=5, num_shapes=num_shapes)) == []


def test_graphs_come_back_one_by_one_and_in_subsets():
    assert (list(SET.node_fields), list(SET.edge_fields)) == (["x", "charge"], ["bond"])
    subsets = [(SET, LIST), (SET[30:2:-3], LIST[30:2:-3]), (SET[[7, 7]], [LIST[7]] * 2)]
    for graphs, expected in [*subsets, (SET[np.arange(40) < 3], LIST[:3])]:
        for found, graph in zip(graphs, expected, strict=True):
            np.testing.assert_equal(found, graph | {"num_nodes": len(graph["x"])})
    assert SET[-1]["y"][0] == 39


@pytest.mark.parametrize("mmap", [False, True])
def test_a_saved_set_gives_the_same_batches(tmp_path, mmap):
    SET.save(tmp_path / "set")
    it = GraphIter(GraphSet.load(tmp_path / "set", mmap=mmap), 40)
    for each in (pickle.loads(pickle.dumps(it)), GraphIter(copy.copy(it.graphs), 40), it):
        assert_holds(next(each), LIST)
    assert (SET.node_fields["x"].tobytes() in pickle.dumps(it)) != mmap


def documented_file(**changes):
    """A file of version 1, written from the manual's table alone."""
    groups = {"node_fields": ["z"], "edge_fields": [], "graph_fields": ["y"]}
    header = json.dumps({"version": changes.pop("version", 1)} | groups).encode()
    arrays = {"num_nodes": [1, 2], "num_edges": [0, 1], "edge_index": [[1], [0]], "z": [6, 7, 8]}
    arrays |= {"y": [0.5, 2], "ndload_graph_set": np.frombuffer(header, np.uint8)} | changes
    return {name: np.array(array) for name, array in arrays.items() if array is not None}


def test_the_documented_layout_is_what_is_read_and_written(tmp_path):
    ndload.save(tmp_path / "set", documented_file(), format="ndarray")
    graphs = GraphSet.load(tmp_path / "set")
    assert next(GraphIter(graphs, 2)).edge_index.tolist() == [[2], [1]]
    graphs.save(tmp_path / "again")
    np.testing.assert_equal(ndload.load(tmp_path / "again"), documented_file())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "newer ndload"),
        ({"ndload_graph_set": None}, "not written by GraphSet.save"),
        ({"z": None}, "'z' is missing"),
        ({"z": [1]}, "there are 3 nodes"),
        ({"num_nodes": [4, -1]}, r"num_nodes\[1\] is -1"),
        ({"num_nodes": [2**62, 2**62]}, "adds up to more than"),
        ({"num_nodes": [2**62, 2]}, "adds up to more than"),
        ({"ndload_graph_set": np.full(10**5, ord("["), np.uint8)}, "recursion|Stack overflow"),
        ({"num_edges": [1, 1]}, r"shape \(2, 2\)"),
        ({"edge_index": [[2], [0]]}, "graph 1 has 2 nodes, but an edge at node 2"),
        ({"edge_index": [[0], [-1]]}, "an edge at node -1"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, changes, message):
    ndload.save(tmp_path / "set", documented_file(**changes), format="ndarray")
    with pytest.raises(ndload.FormatError, match=message):
        GraphSet.load(tmp_path / "set")


def test_an_unclear_field_must_be_declared():
    graphs = [{"edge_index": [[0], [1]], "num_nodes": 2, "t": [1, 2], "smiles": "CO"}] * 2
    with pytest.raises(ValueError, match="'t' fit node and graph fields"):
        GraphSet.from_graphs(graphs)
    with pytest.raises(TypeError, match=r"'smiles' cannot be joined.*fields="):
        GraphSet.from_graphs(graphs, fields={"smiles": "graph"})
    assert GraphSet.from_graphs(graphs, fields={"t": "node"}).node_fields["t"].shape == (4,)
    assert GraphSet.from_graphs(graphs, fields={"t": "graph"}).graph_fields["t"].shape == (2, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GraphIter(SET), "needs batch_size, max_nodes or max_edges"),
        (lambda: GraphIter(SET, max_nodes=7), "has 8 nodes, and max_nodes=7 is too few"),
        (lambda: GraphIter(SET, 4, num_shapes=0), "num_shapes must be at least 1"),
        (lambda: GraphIter(SET, max_nodes=9, last_batch_handle="pad"), "by count alone"),
        (lambda: GraphIter(LIST, 4), "see GraphSet.from_graphs"),
        (lambda: GraphSet.from_graphs([LIST[0], {"edge_index": []}]), "graph 1 has no 'x'"),
        (lambda: GraphSet.from_graphs([{"edge_index": [[0, 1]] * 3}]), r"not \(2, edges\)"),
        (lambda: GraphSet.from_graphs([{"edge_index": [[0], [1]]}]), "need 'num_nodes'"),
        (lambda: GraphSet.from_graphs([{"edge_index": [[0.5], [0]], "x": [1]}]), "integers"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_nodes": 3}, r"graph 1 has 3 nodes, but its node field 'x' has shape \(2,\)"),
        ({"edge_index": []}, "graph 1 has 0 edges, but its edge field 'edge_attr'"),
    ],
)
def test_a_field_with_the_wrong_rows_does_not_become_a_graph_field(changes, message):
    pair = {"x": [1, 2], "edge_index": [[0], [1]], "edge_attr": [5]}
    with pytest.raises(ValueError, match=message):
        GraphSet.from_graphs([pair, pair | changes])


@pytest.mark.parametrize("node", [2, -1, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("num_shapes", [None, 2])
def test_a_mapped_edge_cannot_lead_into_another_graph(tmp_path, node, num_shapes):
    ndload.save(tmp_path / "set", documented_file(edge_index=[[0], [node]]), format="ndarray")
    graphs = GraphSet.load(tmp_path / "set", mmap=True)
    with pytest.raises(ValueError, match="graph 1 has an edge at a node that it lacks"):
        next(GraphIter(graphs, 2, num_shapes=num_shapes))
    skipping = GraphIter(graphs, 2, num_shapes=num_shapes, on_error="skip")
    assert next(skipping).valid.sum() == 1 and len(skipping.skipped) == 1
