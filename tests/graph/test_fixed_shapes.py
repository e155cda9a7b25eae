"""Sampled batches with `num_shapes`, against the same batches without."""

import pickle

import numpy as np
import pytest
import scipy.sparse

from ndload import Graph, HeteroGraph, LinkIter, NeighborIter
from ndload.testing import check_iterator

RNG = np.random.default_rng(0)
ENDS = (RNG.random((2, 400)) ** 2 * 60).astype(int)
GRAPH = Graph.from_edges(*ENDS, num_nodes=60)
X, E = RNG.random((60, 2)) + 1, RNG.random(400) + 1
RATES, RATED = ("user", "rates", "film"), ("film", "rated", "user")
TYPED = HeteroGraph.from_edges(
    {RATES: ENDS, RATED: ENDS[::-1], ("tag", "of", "film"): ([], [])},
    num_nodes={"user": 60, "film": 60, "tag": 0},
)
PLAIN = {"features": X, "edge_features": E}
BY_TYPE = {"features": {"user": X, "film": X}, "edge_features": {RATES: E}}
KINDS = {
    "nodes": lambda **o: NeighborIter(GRAPH, None, [3, 2], 8, **PLAIN, labels=X, **o),
    "all edges": lambda **o: NeighborIter(GRAPH, [0] * 9 + [5], [-1, -1], 4, **PLAIN, **o),
    "replace": lambda **o: NeighborIter(GRAPH, None, [30, 9], 8, replace=True, **PLAIN, **o),
    "disjoint": lambda **o: NeighborIter(GRAPH, None, [3, -1], 8, disjoint=True, **PLAIN, **o),
    "labor": lambda **o: NeighborIter(GRAPH, None, [1], 2, strategy="labor", **PLAIN, **o),
    "links": lambda **o: LinkIter(GRAPH, *ENDS[:, -30:], [2, 2], 4, **PLAIN, **o),
    "typed": lambda **o: NeighborIter(TYPED, "film", [3, 2], 8, **BY_TYPE, **o),
    "typed links": lambda **o: LinkIter(
        TYPED, *ENDS[:, -30:], [2], 4, relation=RATES, disjoint=True, **BY_TYPE, **o
    ),
}


def parts(value):
    return value if isinstance(value, dict) else {None: value}


@pytest.mark.parametrize("num_shapes", [1, 2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_a_padded_batch_is_the_plain_one_and_then_padding(kind, num_shapes):
    it = pickle.loads(pickle.dumps(KINDS[kind](num_shapes=num_shapes, shuffle=True)))
    plain, shapes = KINDS[kind](last_batch_handle="pad", shuffle=True), set()
    for batch, bare in [pair for _ in range(3) for pair in zip(it, plain, strict=True)]:
        padded, sample = batch.subgraph, bare.subgraph
        node_masks = parts(padded.node_mask)
        for key, mask in node_masks.items():
            assert parts(padded.nodes)[key][mask].tolist() == parts(sample.nodes)[key].tolist()
            if sample.batch is not None:
                owners = parts(padded.batch)[key]
                assert owners[mask].tolist() == parts(sample.batch)[key].tolist()
                assert (owners[~mask] == sum(parts(sample.num_seeds).values())).all()
        for key, mask in parts(padded.edge_mask).items():
            ends = parts(padded.edge_index)[key]
            assert ends[:, mask].tolist() == parts(sample.edge_index)[key].tolist()
            assert (
                parts(padded.edge_ids)[key][mask].tolist() == parts(sample.edge_ids)[key].tolist()
            )
            for row, end in zip(ends, key[::2] if key else [None, None], strict=True):
                assert not node_masks[end][row[~mask]].any()
        for rows, real in zip(batch, bare, strict=True):
            assert np.array_equal(rows[: len(real)], real) and not rows[len(real) :].any()
        assert np.array_equal(getattr(batch, "pairs", 0), getattr(bare, "pairs", 0))
        sizes = padded.num_nodes, padded.num_edges
        assert it.shapes[batch.bucket_key] == (sizes[0] | sizes[1] if "typed" in kind else sizes)
        shapes.add((*(array.shape for array in batch), str(sizes)))
    assert len(shapes) <= len(it.shapes) <= num_shapes


@pytest.mark.parametrize("kind", ["nodes", "typed links"])
def test_the_promises_hold(kind):
    check_iterator(lambda **options: KINDS[kind](num_shapes=3, shuffle=True, **options))


@pytest.mark.parametrize("kind", KINDS)
def test_shapes_do_not_depend_on_the_seed_or_the_ranks(kind):
    one = KINDS[kind](num_shapes=3, shuffle=True)
    other = KINDS[kind](num_shapes=3, shuffle=True, seed=9, num_parts=3, part_index=2)
    assert one.shapes == other.shapes


def test_a_batch_far_above_the_usual_loses_no_edge():
    hub = 1234  # It is the only node with edges, and no trial batch has it.
    graph = Graph.from_edges(np.arange(5000), np.full(5000, hub))
    it = NeighborIter(graph, None, [-1], 2, num_shapes=2)
    assert it.shapes[0] == (3, 0)
    assert sum(batch.subgraph.edge_mask.sum() for batch in it) == 5000


def test_no_seeds_give_no_batches():
    assert list(NeighborIter(GRAPH, [], [2], 4, num_shapes=2)) == []


def test_what_can_have_no_fixed_shape_is_refused():
    with pytest.raises(TypeError, match="num_shapes needs dense arrays"):
        NeighborIter(GRAPH, None, [2], 4, features=scipy.sparse.csr_array(X), num_shapes=2)
    with pytest.raises(ValueError, match="Use smaller fanouts"):
        NeighborIter(GRAPH, None, [-1] * 9, 4, disjoint=True, num_shapes=2)


def test_a_labor_batch_that_outgrows_its_room_is_sampled_uniformly():
    # All 64 targets have 50 parallel edges from each of 20 sources, which LABOR takes together.
    graph = Graph.from_edges(np.arange(64_000) % 20 + 64, np.arange(64_000) // 1000)
    arguments = graph, np.tile(np.arange(64), 300), [2], 64
    padded = NeighborIter(*arguments, strategy="labor", num_shapes=1)
    assert padded.shapes[0][1] == 160 + 1024
    bare = [batch.subgraph.num_edges for batch in NeighborIter(*arguments, strategy="labor")]
    assert max(bare) >= 3200
    assert [b.subgraph.edge_mask.sum() for b in padded] == [min(count, 128) for count in bare]
