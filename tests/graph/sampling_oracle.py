"""Checks samples against the edge lists that their graphs were built from, in plain Python."""

import itertools
from collections import Counter, defaultdict

import numpy as np
from scipy.stats import chi2

PLAIN = ("", "", "")


def keyed(sample, name, key):
    value = getattr(sample, name)
    return value[key] if isinstance(value, dict) else value


def check_sample(sample, edges, seeds, fanouts, *, allowed=None, replace=False, latest_by=None):
    """Assert all that holds of any draw.

    `edges` and `fanouts` go by relation and `seeds` by type. `allowed(relation, edge, seed)` says
    which edges may be taken. `latest_by(relation, edge)` is the time, if the latest must be.
    """
    kinds = {kind for relation in edges for kind in relation[::2]} | seeds.keys()
    nodes = {kind: keyed(sample, "nodes", kind).tolist() for kind in kinds}
    disjoint = sample.batch is not None
    trees = {
        kind: keyed(sample, "batch", kind).tolist() if disjoint else [0] * len(nodes[kind])
        for kind in kinds
    }
    hops, first_place = {}, {}
    for kind in kinds:
        per_hop = keyed(sample, "nodes_per_hop", kind)
        given = list(seeds.get(kind, []))
        assert nodes[kind][: per_hop[0]] == given
        assert sum(per_hop) == len(nodes[kind])
        hops[kind] = np.repeat(range(len(per_hop)), per_hop).tolist()
        for place, key in enumerate(zip(trees[kind], nodes[kind], strict=True)):
            assert first_place.setdefault((kind, *key), place) == place or place < len(given)
    if disjoint:
        numbers = [tree for kind in seeds for tree in trees[kind][: len(seeds[kind])]]
        assert numbers == list(range(len(numbers)))

    reached = {}
    for relation, (src, dst) in edges.items():
        source, _, target = relation
        index, ids = keyed(sample, "edge_index", relation), keyed(sample, "edge_ids", relation)
        assert index.dtype == ids.dtype == np.int64 and index.flags.c_contiguous
        per_hop = keyed(sample, "edges_per_hop", relation)
        taken, rows = defaultdict(list), defaultdict(list)
        edge_hops = np.repeat(range(len(per_hop)), per_hop).tolist()
        for tail, head, edge, hop in zip(*index.tolist(), ids.tolist(), edge_hops, strict=True):
            assert (nodes[source][tail], nodes[target][head]) == (src[edge], dst[edge])
            assert tail == first_place[source, trees[target][head], src[edge]]
            assert hops[target][head] == hop
            reached[source, tail] = min(reached.get((source, tail), hop + 1), hop + 1)
            taken[head].append(edge)
        for edge, node in enumerate(dst):
            rows[node].append(edge)
        for place, node in enumerate(nodes[target]):
            fanout = [*fanouts[relation], 0][hops[target][place]]
            tree = trees[target][place]
            row = [edge for edge in rows[node] if allowed is None or allowed(relation, edge, tree)]
            assert set(taken[place]) <= set(row)
            if replace and fanout >= 0:
                assert len(taken[place]) == (fanout if row else 0)
                continue
            count = len(row) if fanout < 0 else min(fanout, len(row))
            assert len(taken[place]) == len(set(taken[place])) == count
            if latest_by:
                times = sorted(latest_by(relation, edge) for edge in row)[len(row) - count :]
                assert sorted(latest_by(relation, edge) for edge in taken[place]) == times
    for kind in kinds:
        for place, hop in enumerate(hops[kind]):
            assert hop == 0 or reached[kind, place] == hop
    if PLAIN in edges:  # New nodes are numbered by first appearance.
        new = [place for place in sample.edge_index[0].tolist() if place >= sample.num_seeds]
        assert list(dict.fromkeys(new)) == list(range(sample.num_seeds, sample.num_nodes))


def check_plain(sample, src, dst, seeds, fanouts, **options):
    check_sample(sample, {PLAIN: (src, dst)}, {"": seeds}, {PLAIN: fanouts}, **options)


def subset_probabilities(weights, count):
    """The chance of each set of positions under successive draws by weight."""
    chances = Counter()
    positive = [place for place, weight in enumerate(weights) if weight > 0]
    for order in itertools.permutations(positive, count):
        chance = 1.0
        for step, place in enumerate(order):
            chance *= weights[place] / sum(weights[i] for i in positive if i not in order[:step])
        chances[tuple(sorted(order))] += chance
    return chances


def assert_follows(outcomes, chances):
    """A chi-squared test that a right sampler fails once in a million seeds."""
    counts = Counter(outcomes)
    total = counts.total()
    assert all(chances.get(outcome, 0) * total > 1e-3 for outcome in counts)
    expected = {key: chance * total for key, chance in chances.items() if chance * total > 1e-3}
    statistic = sum((counts[key] - mean) ** 2 / mean for key, mean in expected.items())
    assert statistic <= chi2.isf(1e-6, max(len(expected) - 1, 1))


def random_edges(rng, num_sources, num_targets, count):
    """Uneven degrees, with isolated nodes, parallel edges and self-loops."""
    src = rng.integers(num_sources, size=count)
    dst = (num_targets * rng.random(count) ** 3).astype(np.int64)
    return src, dst
