import pickle

import numpy as np
import pytest
import scipy.sparse

from ndload import Graph, HeteroGraph, LinkIter
from ndload.testing import check_iterator
from tests.graph.sampling_oracle import check_plain, check_sample

RNG = np.random.default_rng(0)
SRC, DST = RNG.integers(30, size=(2, 400))
TIMES = RNG.integers(20, size=400)
X = RNG.random((30, 3))
GRAPH = Graph.from_edges(SRC, DST)
RATES, SEES = ("user", "rates", "film"), ("user", "sees", "film")
RATED_BY, SEEN_BY = ("film", "rated_by", "user"), ("film", "seen_by", "user")
FILMS = DST[:90] % 12
EDGES = dict.fromkeys([RATES, SEES], (SRC[:90], FILMS))
EDGES |= dict.fromkeys([RATED_BY, SEEN_BY], (FILMS, SRC[:90]))
TYPED = HeteroGraph.from_edges(EDGES)


def as_pairs(src, dst):
    return list(zip(np.asarray(src).tolist(), np.asarray(dst).tolist(), strict=True))


def pairs_of(batch):
    """The real pairs and the negatives, in the graph's ids."""
    nodes = batch.subgraph.nodes
    sources, targets = (nodes["user"], nodes["film"]) if isinstance(nodes, dict) else (nodes, nodes)
    pairs = as_pairs(sources[batch.pairs[0]], targets[batch.pairs[1]])
    return pairs[: len(batch.index)], pairs[len(batch.index) :]


@pytest.mark.parametrize("disjoint", [False, True])
def test_pairs_labels_and_features(disjoint):
    it = LinkIter(
        GRAPH, SRC, DST, [2], 64, num_negatives=2, features=X, shuffle=True, disjoint=disjoint
    )
    for batch in it:
        real, negatives = pairs_of(batch)
        assert real == as_pairs(SRC[batch.index], DST[batch.index])
        assert [source for source, _ in negatives] == SRC[batch.index].tolist() * 2
        x, label = batch
        assert label.tolist() == [1] * len(real) + [0] * 2 * len(real)
        assert np.array_equal(x, X[batch.subgraph.nodes])
        seeds = batch.subgraph.nodes[: batch.subgraph.num_seeds]
        assert len(seeds) == (batch.pairs.size if disjoint else len(set(seeds)))


def test_own_labels():
    batch = next(LinkIter(GRAPH, SRC, DST, [1], 3, labels=TIMES + 1))
    assert batch.label[0].tolist() == [*(TIMES[:3] + 1), 0, 0, 0]


def hidden_from(batch, seed):
    """The pairs that a seed must not see: all, or in a disjoint sample its own and the real one."""
    real, negatives = pairs_of(batch)
    pairs = real + negatives
    if batch.subgraph.batch is None:
        return pairs
    return [pairs[seed % len(pairs)], real[seed % len(real)]]


@pytest.mark.parametrize("fanouts", [[-1, -1], [3, 2], [12, 12]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hide_targets": False},
        {"disjoint": True},
        {"replace": True},
        {"check_negatives": False},
        {"check_negatives": False, "disjoint": True},
    ],
)
def test_real_and_negative_pairs_are_hidden_alike_in_both_directions(fanouts, options):
    for batch in LinkIter(GRAPH, SRC[:40], DST[:40], fanouts, 20, shuffle=True, **options):
        hidden = [hidden_from(batch, seed) for seed in range(batch.subgraph.num_seeds)]

        def allowed(_, edge, seed, hidden=hidden):
            ends = {(SRC[edge], DST[edge]), (DST[edge], SRC[edge])}
            return "hide_targets" in options or ends.isdisjoint(hidden[seed])

        seeds = batch.subgraph.nodes[: batch.subgraph.num_seeds].tolist()
        replace = "replace" in options
        check_plain(batch.subgraph, SRC, DST, seeds, fanouts, allowed=allowed, replace=replace)


@pytest.mark.parametrize("fanouts", [[-1, -1], [3, 2]])
def test_a_timed_pair_sees_all_that_came_before_it(fanouts):
    graph = Graph.from_edges(SRC, DST, edge_times=TIMES)
    for batch in LinkIter(graph, SRC[:40], DST[:40], fanouts, 20, times=TIMES[:40], shuffle=True):

        def allowed(_, edge, seed, times=batch.times):
            return TIMES[edge] < times[seed % len(times)]

        seeds = batch.subgraph.nodes[: batch.subgraph.num_seeds].tolist()
        check_plain(batch.subgraph, SRC, DST, seeds, fanouts, allowed=allowed)


def test_edges_without_times_of_their_own_are_hidden_in_a_timed_graph():
    graph = Graph.from_edges([0, 0], [1, 2], node_times=[0, 0, 0], undirected=True)
    batch = next(LinkIter(graph, [0, 0], [1, 2], [-1], 2, times=5, num_negatives=0))
    assert batch.subgraph.edge_ids.tolist() == [1, 0]


@pytest.mark.parametrize("disjoint", [False, True])
def test_only_the_relation_and_its_mirrors_are_hidden(disjoint):
    by_name, order = ("film", "rev_rates", "user"), RNG.permutation(90)
    edges = {
        RATES: (SRC[:90], FILMS),
        RATED_BY: (FILMS[order], SRC[order]),
        by_name: (FILMS[:80], SRC[:80]),
        SEES: (SRC[:90], FILMS),
        SEEN_BY: (np.append(FILMS[:89], FILMS[89] ^ 1), SRC[:90]),
    }
    graph, options = HeteroGraph.from_edges(edges), {"relation": RATES, "disjoint": disjoint}
    batch = next(LinkIter(graph, SRC[:1], FILMS[:1], [-1], 1, num_negatives=0, **options))
    shown = set()
    for key, ids in batch.subgraph.edge_ids.items():
        users, films = edges[key] if key[0] == "user" else edges[key][::-1]
        if (SRC[0], FILMS[0]) in as_pairs(users[ids], films[ids]):
            shown.add(key)
    assert shown == {SEES, SEEN_BY}


@pytest.mark.parametrize(
    ("reverses", "hiding"), [(None, [RATED_BY, SEEN_BY]), (["rated_by"], [RATED_BY]), ([], [])]
)
@pytest.mark.parametrize("disjoint", [False, True])
def test_typed_pairs(reverses, hiding, disjoint):
    options = {"relation": "rates", "reverse_relations": reverses, "disjoint": disjoint}
    for batch in LinkIter(TYPED, *EDGES[RATES], [4, 2], 32, **options):
        real, negatives = pairs_of(batch)
        assert real == as_pairs(SRC[batch.index], FILMS[batch.index])
        assert not set(negatives) & set(as_pairs(*EDGES[RATES]))

        def allowed(relation, edge, seed, real=real):
            own = [real[seed % len(real)]] if disjoint else real
            return relation not in [RATES, *hiding] or (SRC[edge], FILMS[edge]) not in own

        sample = batch.subgraph
        seeds = {kind: sample.nodes[kind][:n].tolist() for kind, n in sample.num_seeds.items()}
        check_sample(sample, EDGES, seeds, dict.fromkeys(EDGES, (4, 2)), allowed=allowed)


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (GRAPH, {"features": X, "num_negatives": 2}),
        (GRAPH, {"num_negatives": 0, "labels": TIMES[:23], "last_batch_handle": "pad"}),
        (Graph.from_edges(SRC, DST, edge_times=TIMES), {"times": TIMES[:23]}),
        (TYPED, {"relation": RATES, "features": {"user": X}}),
    ],
)
def test_promises(graph, options):
    arguments = graph, SRC[:23], FILMS[:23], [3, 2], 5
    check_iterator(lambda **o: LinkIter(*arguments, shuffle=True, **options, **o))
    it = LinkIter(*arguments, **options)
    assert pairs_of(next(pickle.loads(pickle.dumps(it)))) == pairs_of(next(it))


def test_no_pairs():
    assert list(LinkIter(GRAPH, [], [], [2], 4)) == []


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dst": [30]}, IndexError, r"dst\[0\] is 30"),
        ({"dst": [1, 2]}, ValueError, "dst must have shape"),
        ({"known_edges": ([-1], [0])}, IndexError, r"known_edges src\[0\] is -1"),
        ({"known_edges": [(0, 1), (1, 2), (2, 3)]}, ValueError, r"shape \(2, n\)"),
        ({"num_negatives": -1}, ValueError, "num_negatives"),
        ({"labels": [1, 2]}, ValueError, "2 labels for 1 pairs"),
        ({"relation": RATES}, ValueError, "only a HeteroGraph"),
        ({"graph": TYPED}, ValueError, "pass relation="),
        ({"graph": TYPED, "relation": RATES, "reverse_relations": "sees"}, ValueError, "not lead"),
    ],
)
def test_bad_arguments(arguments, error, message):
    defaults = {"graph": GRAPH, "src": [0], "dst": [1], "fanouts": [2], "batch_size": 4}
    with pytest.raises(error, match=message):
        LinkIter(**defaults | arguments)


def test_a_hidden_reverse_does_not_show_through_its_mirror():
    src, dst = [0, 1, 2], [1, 0, 0]
    cites, cited_by = ("paper", "cites", "paper"), ("paper", "cited_by", "paper")
    graph = HeteroGraph.from_edges({cites: (src, dst), cited_by: (dst, src)})
    batch = next(LinkIter(graph, [0], [1], [-1, -1], 1, num_negatives=0, relation=cites))
    assert [ids.tolist() for ids in batch.subgraph.edge_ids.values()] == [[2], [2]]


def test_known_edges_and_labels_of_the_wrong_kind():
    matrix = scipy.sparse.csr_array(np.ones((2, 2)))
    for known in GRAPH, matrix, {"src": [0], "dst": [1]}:
        with pytest.raises(ValueError, match="known_edges must be a pair"):
            LinkIter(GRAPH, [0, 1], [1, 2], [2], 2, known_edges=known)
    with pytest.raises(TypeError, match="must be dense"):
        LinkIter(GRAPH, [0, 1], [1, 2], [2], 2, labels=matrix)


@pytest.mark.parametrize("holder", ["rates", "rev_rates"])
def test_timed_pairs_must_not_be_edges_without_times(holder):
    edges = {SEES: ([0, 1], [2, 2]), RATES: ([], []), ("film", "rev_rates", "user"): ([], [])}
    (key,) = [key for key in edges if key[1] == holder]
    edges[key] = ([0, 0], [0, 1]) if key == RATES else ([0, 1], [0, 0])
    graph = HeteroGraph.from_edges(edges, edge_times={SEES: [1, 2]})
    with pytest.raises(ValueError, match=f"'{holder}'.*show the future"):
        LinkIter(graph, [0, 0], [0, 1], [-1], 1, relation=RATES, times=[1, 2])
    assert len(LinkIter(graph, [0, 0], [0, 1], [-1], 1, relation=RATES, times=2)) == 2
    assert len(LinkIter(graph, [1, 1], [0, 1], [-1], 1, relation=RATES, times=[1, 2])) == 2
