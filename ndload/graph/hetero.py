"""Graphs with several kinds of node and edge."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from numpy.typing import ArrayLike, NDArray

from ndload._base.lazy import lazy
from ndload.graph.base import BaseGraph, Found
from ndload.graph.checks import Ids, StoredIds, as_ids, as_nodes
from ndload.graph.edges import Edges, count_nodes
from ndload.graph.names import Relation, are_names, as_mapping, by_relation, find_type, naming
from ndload.graph.overlaps import Ends, Lists, check_untimed, mirrored_times
from ndload.graph.storage import Parts
from ndload.graph.subgraph import HeteroSubgraph

if TYPE_CHECKING:
    from ndload.graph.tables.build import EdgeTable
    from ndload.graph.tables.text import Column


Key = TypeVar("Key")
Value = TypeVar("Value")


class HeteroGraph(BaseGraph[HeteroSubgraph]):
    """A graph of typed nodes and edges. Build one with `from_edges`, `from_tables` or `load`.

    Each node type has its own ids, from 0. A relation is a triple of strings, `(source type, name,
    target type)`; wherever one is asked for, its name alone will do if no other has that name.

    Examples:
        >>> from ndload import HeteroGraph
        >>> graph = HeteroGraph.from_edges({("user", "rates", "film"): ([0, 1, 2], [1, 1, 0])})
        >>> graph.num_nodes
        {'user': 3, 'film': 2}
    """

    def __init__(self, *arguments: object, **keywords: object) -> None:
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

        An edge's id is its position in its relation's lists. The dicts of options may leave out
        some relations or types.

        Args:
            edges: For each relation, a pair `(src, dst)` of ids, or an array of shape (2, E).
            num_nodes: By node type. By default the length of its `node_times`, or else its largest
                id plus one.
            weights: By relation, a finite weight of at least 0 for each edge.
            edge_times: By relation, when each edge appears. A relation without times that has just
                the reverses of a timed relation's edges shares their times.
            node_times: By node type, when each node appears.

        Returns:
            A graph that shares no memory with the lists.

        Raises:
            IndexError: An id is negative, or not below the number of nodes of its type.
            TypeError: A relation is not three strings, or an array is of an unsuitable type.
            ValueError: A name is unknown or ambiguous, the lengths differ, a weight or a time is
                not allowed, or a relation without times has only edges of one with times.

        Examples:
            >>> from ndload import HeteroGraph
            >>> users, films = [0, 1, 2], [1, 1, 0]
            >>> graph = HeteroGraph.from_edges(
            ...     {
            ...         ("user", "rates", "film"): (users, films),
            ...         ("film", "rated_by", "user"): (films, users),
            ...     },
            ...     num_nodes={"film": 10},
            ...     weights={"rates": [5, 3, 4]},
            ... )
            >>> graph.num_nodes
            {'user': 3, 'film': 10}
        """
        lists = {key: _as_lists(key, pair) for key, pair in as_mapping(edges, "edges").items()}
        node_times = as_mapping(node_times, "node_times")
        sizes = _count_types(lists, as_mapping(num_nodes, "num_nodes"), node_times)
        weights = by_relation(weights, "weights", lists)
        edge_times = by_relation(edge_times, "edge_times", lists)
        edge_times |= mirrored_times(lists, edge_times)
        relations = {}
        for key, (src, dst) in lists.items():
            source, _, target = key
            with naming(key):
                shape = sizes[source], sizes[target]
                relations[key] = Edges.from_lists(
                    src, dst, shape, weights.get(key), edge_times.get(key), may_list_rows=True
                ).arrays()
        graph = cls._from_parts(Parts(sizes, relations, node_times, {}))
        check_untimed(graph._relations, sizes)
        return graph

    @classmethod
    def from_tables(
        cls,
        tables: Mapping[Relation, tuple[object, Column, Column]],
        *,
        weights: Mapping[Any, Column] | None = None,
        times: Mapping[Any, Column] | None = None,
        reverses: Mapping[Any, str] | bool = False,
        drop_duplicates: bool = False,
        drop_self_loops: bool = False,
        path: str | os.PathLike[str] | None = None,
        memory_limit: int | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
    ) -> Self:
        """Build a graph from a table of edges for each relation. It needs the `arrow` extra.

        Each node type's ids are numbered apart, over all tables, and kept in `node_ids`. An edge's
        id is its row's number.

        Args:
            tables: For each relation, `(table, source, target)`, as `Graph.from_table` takes them.
            weights: By relation, a column of weights.
            times: By relation, a column of numbers or dates, which say when each edge appears.
            reverses: By relation, the name of another to add, with the same edges reversed and
                their ids, weights and times. True adds one for each, as "rev_rates" for "rates".
            drop_duplicates: Of rows with the same source, target and time, keep only the first.
            drop_self_loops: Leave out edges from a node to itself. The node stays.
            path: Build straight into this file, as `save` writes it, and return the graph mapped.
            memory_limit: With `path`, the bytes to work in. By default a quarter of the memory.
            delimiter: For text files, one character; " " stands for any run of blanks.
            header: For text files, whether the first row names the columns.

        Returns:
            A graph whose nodes are numbered in ascending order of id.

        Raises:
            FormatError: A column is not there, an id is missing, or a weight or a time is not
                allowed. The message names the file and the line.
            ValueError: A name is unknown or taken, one node's edges exceed `memory_limit`, or a
                relation without times has only edges of one with times.

        Examples:
            >>> from ndload import HeteroGraph
            >>> ratings = {"userId": [1, 1, 2], "movieId": [1, 30, 1]}
            >>> tables = {("user", "rates", "film"): (ratings, "userId", "movieId")}
            >>> graph = HeteroGraph.from_tables(tables, reverses=True)
            >>> graph.edge_types[1], graph.node_ids["film"].tolist()
            (('film', 'rev_rates', 'user'), [1, 30])
        """
        from ndload.graph.tables.build import TableBuilder

        for key, given in as_mapping(tables, "tables").items():
            _check_relation(key)
            if not isinstance(given, tuple | list) or len(given) != 3:
                raise TypeError(f"{key!r} needs three items, (table, source column, target column)")
        weights = by_relation(weights, "weights", tables)
        times = by_relation(times, "times", tables)
        mirrors = _reverse_relations(reverses, tables)
        chosen = {key: (*given, weights.get(key), times.get(key)) for key, given in tables.items()}
        _refuse_untimed_reverses(chosen)
        builder = TableBuilder(
            False, drop_duplicates, drop_self_loops, path, memory_limit, delimiter, header
        )
        graph = cls._from_tables(chosen, mirrors, builder)
        check_untimed(graph._relations, graph._sizes)
        return graph

    @lazy
    def node_ids(self) -> dict[str, NDArray[Any]]:
        """By type, each node's id in the graph's tables, if it had any: int64 or `str` objects."""
        return dict(self._node_ids)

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

    def _seeds(self, nodes: object) -> dict[str, Ids]:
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

    def _subgraph(self, found: Found) -> HeteroSubgraph:
        nodes, batches, nodes_per_hop, edge_index, positions, edges_per_hop = found
        kinds, relations = self.node_types, self.edge_types
        look_ups = list(map(Edges.lazy_ids, self._relations.values(), positions))
        return HeteroSubgraph(
            _keyed(kinds, nodes),
            _keyed(relations, edge_index),
            lambda: _keyed(relations, [look_up() for look_up in look_ups]),
            _keyed(kinds, nodes_per_hop),
            _keyed(relations, edges_per_hop),
            _keyed(kinds, batches) if batches else None,
        )

    @classmethod
    def _is_typed(cls) -> bool:
        return True

    def __repr__(self) -> str:
        return f"HeteroGraph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"


def _keyed(keys: list[Key], values: list[Value]) -> dict[Key, Value]:
    return dict(zip(keys, values, strict=True))


def _check_relation(relation: object) -> None:
    if not (isinstance(relation, tuple) and len(relation) == 3 and are_names(relation)):
        raise TypeError(f"a relation is three strings, (source, name, target), not {relation!r}")


def _reverse_relations(
    reverses: object, relations: Collection[Relation]
) -> dict[Relation, Relation]:
    """Return the reverse of each relation that is to have one."""
    if isinstance(reverses, bool):
        reverses = {key: f"rev_{key[1]}" for key in relations if reverses}
    found, taken = {}, set(relations)
    for key, name in by_relation(reverses, "reverses", relations).items():
        found[key] = key[2], name, key[0]
        _check_relation(found[key])
        if found[key] in taken:
            raise ValueError(f"the reverse of {key!r} needs another name: {name!r} is taken")
        taken.add(found[key])
    return found


def _refuse_untimed_reverses(tables: Mapping[Relation, EdgeTable]) -> None:
    """Raise if a timed table is also given backwards without times, which would show the future."""
    ends = {}
    for key, (table, source, target, _, _) in tables.items():
        name = os.fspath(table) if isinstance(table, str | os.PathLike) else id(table)
        ends[key] = name, frozenset((source, target))
    timed = {key for key, (*_, times) in tables.items() if times is not None}
    timed_ends = {ends[key] for key in timed}
    for key in tables:
        if key not in timed and ends[key] in timed_ends:
            raise ValueError(
                f"{key!r} has the edges of a relation with times, so it would show the future. "
                "Give it the times too, or make it with reverses."
            )


def _as_lists(relation: Relation, pair: Any) -> Ends:
    _check_relation(relation)
    with naming(relation):
        if len(pair) != 2:
            raise ValueError(f"edges must be a pair (src, dst), not {len(pair)} items")
        src = as_ids(pair[0], "src")
        return src, as_ids(pair[1], "dst", len(src))


def _count_types(
    lists: Lists, counts: Mapping[str, int], node_times: Mapping[str, ArrayLike]
) -> dict[str, int]:
    """Return the number of nodes of each type that `lists` or `counts` names."""
    if not are_names(counts):
        raise TypeError(f"node types must be strings, not {list(counts)}")
    ends: dict[str, list[StoredIds]] = {}
    for (source, _, target), (src, dst) in lists.items():
        ends.setdefault(source, []).append(src)
        ends.setdefault(target, []).append(dst)
    sizes = {}
    for kind in [*ends, *counts]:
        with naming(kind):
            sizes[kind] = count_nodes(ends.get(kind, []), counts.get(kind), node_times.get(kind))
    for kind in node_times:
        find_type(kind, sizes)
    return sizes
