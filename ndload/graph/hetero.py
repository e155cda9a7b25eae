"""Graphs with several kinds of node and edge."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ndload._core.arguments import whole_number
from ndload.graph.base import BaseGraph, as_fanouts, naming
from ndload.graph.checks import as_ids, as_nodes, as_seed, as_vector
from ndload.graph.edges import MAX_NODES, Edges, count_nodes
from ndload.graph.subgraph import HeteroSubgraph

if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    from numpy.typing import ArrayLike

    from ndload.graph.base import Ids, Relation
    from ndload.graph.checks import Rng

__all__ = ["HeteroGraph", "HeteroSubgraph"]


class HeteroGraph(BaseGraph):
    """A graph of typed nodes and edges. Build one with `from_edges` or `load`.

    Each node type has its own ids, from 0. A relation is a triple of strings, `(source type, name,
    target type)`; wherever one is asked for, its name alone will do if no other has that name.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError("build a HeteroGraph with HeteroGraph.from_edges or HeteroGraph.load")

    @classmethod
    def from_edges(
        cls,
        edges: Mapping[Relation, Any],
        *,
        num_nodes: Mapping[str, int] | None = None,
        weights: Mapping[Any, ArrayLike] | None = None,
        edge_times: Mapping[Any, ArrayLike] | None = None,
        node_times: Mapping[str, ArrayLike] | None = None,
    ) -> Self:
        """Build a graph from `(src, dst)` for each relation. Messages flow from `src` to `dst`.

        `weights` and `edge_times` go by relation, `num_nodes` and `node_times` by node type, and
        each may leave some out. An edge's id is its position in its relation's lists. A relation
        without times that reverses one with times, edge for edge, shares those.
        """
        lists = {}
        ends: dict[str, list[Any]] = {}
        for relation, pair in as_mapping(edges, "edges").items():
            if not (isinstance(relation, tuple) and len(relation) == 3 and are_names(relation)):
                raise TypeError(
                    f"a relation is three strings, (source, name, target), not {relation!r}"
                )
            with naming(relation):
                if len(pair) != 2:
                    raise ValueError(f"edges must be a pair (src, dst), not {len(pair)} items")
                src = as_ids(pair[0], "src")
                lists[relation] = src, as_ids(pair[1], "dst", len(src))
            ends.setdefault(relation[0], []).append(src)
            ends.setdefault(relation[2], []).append(lists[relation][1])

        counts, node_times = (
            as_mapping(num_nodes, "num_nodes"),
            as_mapping(node_times, "node_times"),
        )
        if not are_names(counts):
            raise TypeError(f"node types must be strings, not {list(counts)}")
        sizes = {}
        for kind in [*ends, *counts]:
            with naming(kind):
                if kind in counts:
                    sizes[kind] = whole_number("num_nodes", counts[kind], most=MAX_NODES)
                elif kind in node_times:
                    sizes[kind] = len(as_vector(node_times[kind], "node_times"))
                else:
                    sizes[kind] = count_nodes(*ends[kind])
        for kind in node_times:
            find_type(kind, sizes)

        weights = by_relation(weights, "weights", lists)
        edge_times = by_relation(edge_times, "edge_times", lists)
        edge_times |= mirrored_times(lists, edge_times)
        relations = {}
        for key, (src, dst) in lists.items():
            with naming(key):
                shape = sizes[key[0]], sizes[key[2]]
                relations[key] = Edges.from_lists(
                    src, dst, shape, weights.get(key), edge_times.get(key)
                )
        graph = cls.__new__(cls)
        graph._build(sizes, relations, node_times)
        return graph

    @property
    def node_types(self) -> list[str]:
        """The names of the node types."""
        return list(self._sizes)

    @property
    def edge_types(self) -> list[Relation]:
        """The relations."""
        return list(self._relations)

    @property
    def num_nodes(self) -> dict[str, int]:
        """The number of nodes of each type."""
        return dict(self._sizes)

    @property
    def num_edges(self) -> dict[Relation, int]:
        """The number of edges of each relation."""
        return {relation: len(edges.indices) for relation, edges in self._relations.items()}

    def sample_neighbors(
        self,
        nodes: Mapping[str, ArrayLike] | tuple[str, ArrayLike],
        fanouts: Sequence[int] | Mapping[Any, Sequence[int]],
        *,
        rng: Rng = None,
        replace: bool = False,
        disjoint: bool = False,
        times: Mapping[str, ArrayLike] | ArrayLike | None = None,
        strategy: str = "uniform",
    ) -> HeteroSubgraph:
        """Like `Graph.sample_neighbors`. A node samples every relation that leads to its type.

        `nodes` is `{type: ids}` or `(type, ids)`. `fanouts` is one list for all relations, or one
        for each. `times` goes by type, or runs through the seeds in the order given.
        """
        seeds = self._seeds(nodes)
        limits = self._seed_limits(times, seeds)
        settings = self._settings(fanouts, replace, disjoint, strategy)
        numbered = [(self._type_numbers[kind], ids) for kind, ids in seeds.items()]
        subgraph: HeteroSubgraph = self._sample(numbered, settings, as_seed(rng), limits)
        return subgraph

    def _seeds(self, nodes: Any) -> dict[str, Ids]:
        if isinstance(nodes, tuple) and len(nodes) == 2 and isinstance(nodes[0], str):
            nodes = {nodes[0]: nodes[1]}
        if not isinstance(nodes, Mapping):
            raise TypeError(
                f"nodes must be {{type: ids}} or (type, ids), with a type of {self.node_types}"
            )
        return {
            kind: as_nodes(ids, self._sizes[find_type(kind, self._sizes)], f"nodes[{kind!r}]")
            for kind, ids in nodes.items()
        }

    def _seed_limits(self, times: Any, seeds: dict[str, Ids]) -> Ids | None:
        if not isinstance(times, Mapping):
            return self._last_visible(times, sum(map(len, seeds.values())))
        if times.keys() != seeds.keys():
            raise ValueError(f"there are times for {list(times)}, but seeds of {list(seeds)}")
        limits: list[Any] = [np.empty(0, np.int64)]
        for kind, ids in seeds.items():
            with naming(kind):
                limits.append(self._last_visible(times[kind], len(ids)))
        return np.concatenate(limits)

    def _fanout_table(self, fanouts: Any) -> Ids:
        if not isinstance(fanouts, Mapping):
            return np.array(as_fanouts(fanouts), np.int64)[:, None].repeat(len(self._relations), 1)
        given = by_relation(fanouts, "fanouts", self._relations)
        if missing := [relation for relation in self._relations if relation not in given]:
            raise ValueError(f"fanouts has nothing for {missing}; zeros leave a relation out")
        columns = [as_fanouts(given[relation]) for relation in self._relations]
        if len(set(map(len, columns))) > 1:
            raise ValueError(f"all relations need the same number of hops, but fanouts is {given}")
        return np.array(columns, np.int64, ndmin=2).T.copy()

    def _subgraph(self, nodes: list[Any], edges: list[Any]) -> HeteroSubgraph:
        sample = HeteroSubgraph()
        for kind, (ids, batch, per_hop) in zip(self._sizes, nodes, strict=True):
            sample.nodes[kind] = ids
            sample.nodes_per_hop[kind] = per_hop
            if batch is not None:
                sample.batch = (sample.batch or {}) | {kind: batch}
        for (relation, own), found in zip(self._relations.items(), edges, strict=True):
            sample.edge_index[relation], positions, sample.edges_per_hop[relation] = found
            sample._edge_ids[relation] = own.lazy_ids(positions)
        return sample

    @classmethod
    def _is_typed(cls) -> bool:
        return True

    def __repr__(self) -> str:
        return f"HeteroGraph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"


def mirrored_times(
    lists: Mapping[Relation, tuple[Any, Any]], edge_times: Mapping[Relation, Any]
) -> dict[Relation, Any]:
    """Return times for the reverses that were given none, which would show the future."""
    return {
        reverse: times
        for relation, times in edge_times.items()
        for reverse in reverses_of(relation, lists)
        if times is not None
        and edge_times.get(reverse) is None
        and all(map(np.array_equal, lists[relation], lists[reverse][::-1]))
    }


def reverses_of(relation: Relation, relations: Collection[Relation]) -> list[Relation]:
    """Return those that lead from the relation's target type to its source type."""
    return [key for key in relations if (key[2], key[0]) == (relation[0], relation[2])]


def are_names(names: Collection[Any]) -> bool:
    return all(isinstance(name, str) and name for name in names)


def as_mapping(value: Any, name: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"for a HeteroGraph, {name} must be a dict, not a {type(value).__name__}")
    return value or {}


def find_type(kind: Any, kinds: Collection[str]) -> str:
    """Return `kind` if it is a node type."""
    if not isinstance(kind, str) or kind not in kinds:
        raise ValueError(f"{kind!r} is not a node type; the graph has {list(kinds)}")
    return kind


def find_relation(key: Any, relations: Collection[Relation]) -> Relation:
    """Return the relation that a triple or a name stands for."""
    if isinstance(key, tuple) and key in relations:
        return key
    matches = [relation for relation in relations if relation[1] == key]
    if not matches:
        raise ValueError(f"{key!r} is not a relation; the graph has {list(relations)}")
    if len(matches) > 1:
        raise ValueError(f"{key!r} could be any of {matches}; give the whole triple")
    return matches[0]


def by_relation(values: Any, name: str, relations: Collection[Relation]) -> dict[Relation, Any]:
    """Return a dict whose keys are relations, in full."""
    given = as_mapping(values, name)
    found = {find_relation(key, relations): value for key, value in given.items()}
    if len(found) < len(given):
        raise ValueError(f"{name} has a relation both by its name and in full")
    return found
