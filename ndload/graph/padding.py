"""Pads sampled subgraphs to a few shapes.

A shape has the number of nodes of each type, and then the number of edges of each relation.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload.engine.plans.shapes import choose_shapes, fitting
from ndload.graph.base import BaseGraph
from ndload.graph.checks import Ids
from ndload.graph.hop_rules import HopRules
from ndload.graph.names import PLAIN, UNTYPED, Relation
from ndload.graph.subgraph import HeteroSubgraph, Subgraph

Sample = Subgraph | HeteroSubgraph


MAX_SIZE = 2**31 - 1  # JAX's indices are int32.
# On average LABOR takes no more than uniform sampling can. It has this much room on top of that.
LABOR_FACTOR, LABOR_EXTRA = 1.25, 1024


class Padding:
    """The shapes for samples like `trials`, around at most `seeds` nodes of each type."""

    def __init__(
        self,
        graph: BaseGraph,
        rules: HopRules,
        seeds: Mapping[str, int],
        trials: Iterable[Sample],
        num_shapes: int,
    ) -> None:
        bound = _bound(graph, rules, seeds)
        if rules.strategy == "labor":  # Its own bound is most of the graph, and is never neared.
            for key, most in _bound(graph, rules._replace(strategy="uniform"), seeds).items():
                bound[key] = min(bound[key], int(LABOR_FACTOR * most) + LABOR_EXTRA)
        if max(bound.values()) >= MAX_SIZE:
            raise ValueError(
                f"num_shapes must allow for the largest batch, which could have "
                f"{max(bound.values()):,} nodes or edges, and needs under {MAX_SIZE:,}. "
                "Use smaller fanouts, and none of -1"
            )
        self._keys = list(bound)
        sizes = np.array([self._sizes(trial) for trial in trials], np.int64)
        largest = np.array(list(bound.values()))
        self._room = choose_shapes(
            np.minimum(sizes.reshape(-1, len(bound)), largest), largest, num_shapes
        )
        # Each type that a sample can reach has a dummy node.
        dummies = [1 if key in graph._sizes and bound[key] else 0 for key in bound]
        padded = (self._room + dummies).tolist()
        self._shapes = [dict(zip(bound, row, strict=True)) for row in padded]
        #: The same for users: `(nodes, edges)`, or for a typed graph the dicts.
        self.shapes = self._shapes if graph._is_typed() else [tuple(row) for row in padded]

    def _sizes(self, sample: Sample) -> list[int]:
        counts: dict[Any, int] = _by_type(sample.num_nodes) | _by_relation(sample.num_edges)
        return [counts[key] for key in self._keys]

    def holds(self, sample: Sample) -> bool:
        """Whether the largest shape has room for a sample. Only under LABOR may it not."""
        return bool((self._sizes(sample) <= self._room[-1]).all())

    def pad(self, sample: Sample) -> int:
        """Extend a new sample to the first shape that holds it, and return that shape's number.

        Padding has the id 0, which any table of features or embeddings has a row for.
        """
        number = int(fitting(self._room, np.array([self._sizes(sample)]))[0])
        shape = self._shapes[number]
        nodes, edge_ids = _by_type(sample.nodes), _by_relation(sample.edge_ids)
        parts: dict[str, dict[Any, Any]] = {
            "nodes": {kind: _extended(ids, shape[kind], 0) for kind, ids in nodes.items()},
            "node_mask": {kind: _first_rows(len(ids), shape[kind]) for kind, ids in nodes.items()},
            "_edge_ids": {key: _extended(ids, shape[key], 0) for key, ids in edge_ids.items()},
            "edge_mask": {key: _first_rows(len(ids), shape[key]) for key, ids in edge_ids.items()},
            "edge_index": {
                key: _extended(ends, shape[key], [[shape[key[0]] - 1], [shape[key[2]] - 1]])
                for key, ends in _by_relation(sample.edge_index).items()
            },
        }
        if sample.batch is not None:
            dummy_seed = sum(_by_type(sample.num_seeds).values())
            owners = _by_type(sample.batch)
            parts["batch"] = {key: _extended(owners[key], shape[key], dummy_seed) for key in owners}
        for name, part in parts.items():
            setattr(sample, name, part.popitem()[1] if isinstance(sample, Subgraph) else part)
        return number


def clear_padding(sample: Sample, features: Iterable[tuple[str | Relation, NDArray[Any]]]) -> None:
    """Put zeros in the padding's rows of the features of each type or relation."""
    masks = _by_type(sample.node_mask) | _by_relation(sample.edge_mask)
    for key, rows in features:
        rows[np.count_nonzero(masks[key]) :] = 0


def _by_type(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {UNTYPED: value}


def _by_relation(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {PLAIN: value}


def _first_rows(count: int, rows: int) -> NDArray[np.bool_]:
    """Return a mask of the first `count` of `rows`."""
    mask = np.zeros(rows, bool)
    mask[:count] = True
    return mask


def _extended(ids: Ids, size: int, filler: ArrayLike) -> Ids:
    """Return `ids` with `filler` along the last axis, up to `size`."""
    result = np.empty((*ids.shape[:-1], size), np.int64)
    result[..., : ids.shape[-1]] = ids
    result[..., ids.shape[-1] :] = filler
    return result


def _bound(
    graph: BaseGraph, rules: HopRules, seeds: Mapping[str, int]
) -> dict[str | Relation, int]:
    """Return the most nodes of each type, and edges of each relation, that a sample can have."""
    relations = graph._relations
    degrees = {key: int(np.diff(edges.indptr).max(initial=0)) for key, edges in relations.items()}
    frontier = {kind: seeds.get(kind, 0) for kind in graph._sizes}
    nodes, edges, allowed = dict(frontier), dict.fromkeys(relations, 0), {}
    fanouts = iter(rules.fanouts)
    for hop in range(rules.hops):
        reached = dict.fromkeys(frontier, 0)
        for key, fanout in zip(relations, fanouts, strict=False):
            each = degrees[key]
            # Under LABOR the fanout is only an average.
            if fanout == 0 or (each and fanout != -1 and rules.strategy != "labor"):
                each = fanout if rules.replace else min(fanout, each)
            taken = frontier[key[2]] * each
            edges[key] += taken
            reached[key[0]] += taken
            if hop == 0:  # Seeds may repeat. Any other node takes its edges at most once.
                allowed[key] = taken + len(relations[key].indices)
            if not rules.disjoint and not rules.replace:
                edges[key] = min(edges[key], allowed[key])
        for kind, size in graph._sizes.items():
            frontier[kind] = reached[kind] if rules.disjoint else min(reached[kind], size)
            nodes[kind] += frontier[kind]
            if not rules.disjoint:
                nodes[kind] = min(nodes[kind], seeds.get(kind, 0) + size)
    return dict([*nodes.items(), *edges.items()])
