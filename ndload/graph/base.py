"""What `Graph` and `HeteroGraph` share. A plain graph has one node type and one relation."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ndload._base.casts import cast
from ndload._base.lazy import lazy
from ndload._base.mapped import by_path
from ndload._core.base.pool import Pool
from ndload._core.graph.induced import EdgeInducer
from ndload._core.graph.neighbors import NeighborSampler
from ndload.graph import storage
from ndload.graph.checks import Ids, Rng, as_seed
from ndload.graph.edges import Edges, reorder, snapshot
from ndload.graph.hop_rules import Fanouts, HopRules, Strategy, check_strategy, fanout_table
from ndload.graph.names import PLAIN, UNTYPED, Relation, find_relation, find_type, naming
from ndload.graph.storage import Parts, unpack_ids
from ndload.graph.subgraph import Sample
from ndload.graph.times import as_times, common_clock, exact_ticks, last_visible
from ndload.graph.workspaces import Workspaces

if TYPE_CHECKING:
    from ndload.graph.tables.build import EdgeTable, TableBuilder
    from ndload.graph.tables.text import Column


Nodes = ArrayLike | tuple[str, ArrayLike | None] | Mapping[str, ArrayLike | None] | None
SeedTimes = ArrayLike | Mapping[str, ArrayLike] | None

# A graph outlives its loops, so it keeps only enough spare memory for a few large samples.
MAX_IDLE_BYTES = 1 << 28


class HiddenEdges(NamedTuple):
    """Edges that a sample leaves out."""

    relation: int
    src: Ids
    dst: Ids
    owners: Ids  # The seed whose tree each is hidden from; 0 unless the sample is disjoint.
    since: Ids | None  # Earlier edges between the same nodes stay. None hides them all.


class Found(NamedTuple):
    """What `NeighborSampler.run` returns: three lists by node type, then three by relation."""

    nodes: list[Ids]
    batches: list[Ids]  # Empty unless the sample is disjoint.
    nodes_per_hop: list[list[int]]
    edge_index: list[Ids]
    positions: list[Ids]  # In the relation's CSR arrays.
    edges_per_hop: list[list[int]]


class EdgeList(NamedTuple):
    """A graph's edges, in order of id."""

    src: Ids
    dst: Ids
    ids: Ids
    weights: NDArray[Any] | None
    times: NDArray[Any] | None


class BaseGraph(Generic[Sample]):
    """Node types, relations between them, and the sampler that reads them."""

    @classmethod
    def _from_parts(cls, parts: Parts) -> Self:
        graph = cls.__new__(cls)
        graph._build(parts)
        return graph

    def _build(self, parts: Parts, *, prepared: bool = False) -> None:
        self._sizes = sizes = parts.sizes
        self._relations = relations = {key: Edges(**own) for key, own in parts.relations.items()}
        self._stored_ids = parts.node_ids
        self._node_times: dict[str, NDArray[Any]] = {}
        for kind, times in parts.node_times.items():
            with naming(kind):
                self._node_times[kind] = snapshot(as_times(times, "node_times", sizes[kind]))
        edge_times = [edges.edge_times for edges in relations.values()]
        self._clock = common_clock([*self._node_times.values(), *edge_times])
        node_ticks: dict[str, NDArray[Any]] = {}  # Many relations may have one source type.
        for relation, edges in relations.items():
            source, _, target = relation
            with naming(relation):
                needs_ticks = edges.ticks is None and source in self._node_times
                if needs_ticks and source not in node_ticks and self._clock is not None:
                    times = self._node_times[source]
                    node_ticks[source] = exact_ticks(times, self._clock, "node_times")
                if not prepared:
                    edges.prepare(sizes[source], node_ticks.get(source), self._clock)
                edges.pin(sizes[source], sizes[target])
        self._type_numbers = numbers = {kind: number for number, kind in enumerate(sizes)}
        self._pool = Pool(MAX_IDLE_BYTES, min_idle_blocks=0)
        links = [(numbers[key[0]], numbers[key[2]], edges.csr) for key, edges in relations.items()]
        self._samplers = Workspaces(NeighborSampler, (*sizes.values(),), (*links,), self._pool)
        self._inducers = None  # Scratch for each relation would grow with relations times nodes.
        if len(links) == 1:
            self._inducers = Workspaces(EdgeInducer, links[0][2], self._pool)

    @classmethod
    def _from_tables(
        cls,
        tables: Mapping[Relation, EdgeTable],
        reverses: Mapping[Relation, Relation],
        builder: TableBuilder,
    ) -> Self:
        with builder:
            parts = builder.build(tables, reverses)
            if builder.path is not None:
                storage.write(builder.path, parts, cls._is_typed())
                return cls.load(builder.path, mmap=True)
        return cls._from_parts(parts)

    @lazy
    def _node_ids(self) -> dict[str, NDArray[Any]]:
        return {kind: unpack_ids(ids, self._sizes[kind]) for kind, ids in self._stored_ids.items()}

    def _ids_of(self, node_type: str | None) -> NDArray[Any]:
        if not self._stored_ids:
            raise ValueError("the graph has no node_ids, since it was not built from a table")
        if node_type is None and self._is_typed():
            raise ValueError(f"pass node_type, one of {list(self._sizes)}")
        return self._node_ids[UNTYPED if node_type is None else find_type(node_type, self._sizes)]

    def find_nodes(self, ids: ArrayLike, node_type: str | None = None) -> Ids:
        """Return the numbers of the nodes that had these ids in the graph's table.

        Args:
            ids: A list or an array of ids.
            node_type: For a `HeteroGraph`, the type of the nodes.

        Returns:
            A node's number for each id.

        Raises:
            ValueError: No node has one of the ids, or the graph was not built from a table.
        """
        if np.isscalar(ids):  # A string would be taken for its letters.
            raise TypeError(f"ids must be a list or an array, such as [{ids!r}]")
        from ndload.graph.tables.ids import find_nodes

        return find_nodes(self._ids_of(node_type), ids)

    def read_features(
        self,
        table: object,
        id_column: Column,
        columns: Column | Sequence[Column],
        *,
        node_type: str | None = None,
        fill: object = None,
        dtype: DTypeLike | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
    ) -> NDArray[Any]:
        """Read a table that has a row for each id, and line it up with the graph's nodes.

        Args:
            table: Any table that `Graph.from_table` takes. Rows of other ids are left out.
            id_column: The column with the ids, by name or by position from 0.
            columns: A list of columns of numbers, which gives a matrix. Or one column, which gives
                a vector of numbers, dates or text, or a matrix if it holds lists.
            node_type: For a `HeteroGraph`, the type of the nodes.
            fill: The value for a node that has no row, and for an empty cell.
            dtype: By default float32 for a list of columns, and one column's own.
            delimiter: For text files, one character; " " stands for any run of blanks.
            header: For text files, whether the first row names the columns.

        Returns:
            An array whose row i belongs to node i.

        Raises:
            FormatError: A column is not there, or a value is not a number.
            ValueError: A node has several rows, or lacks a value and there is no `fill`.

        Examples:
            >>> from ndload import Graph
            >>> graph = Graph.from_table({"a": ["bob"], "b": ["ann"]}, "a", "b")
            >>> people = {"name": ["cy", "bob", "ann"], "age": [50, 40, 30]}
            >>> graph.read_features(people, "name", ["age"]).tolist()
            [[30.0], [40.0]]
        """
        from ndload.graph.tables.ids import line_up
        from ndload.graph.tables.text import TextOptions

        node_ids, text = self._ids_of(node_type), TextOptions(delimiter, header)
        if isinstance(columns, str | int | np.integer):
            chosen = [id_column, columns]
            (values,) = line_up(node_ids, table, chosen, fill, text, keeps_text=dtype is None)
            return values if dtype is None else cast(values, dtype, repr(columns))
        if len(columns) == 0:
            raise ValueError("columns is empty")
        arrays = line_up(node_ids, table, [id_column, *columns], fill, text, keeps_text=False)
        dtype = np.float32 if dtype is None else dtype
        named = zip(arrays, columns, strict=True)
        return np.column_stack([cast(values, dtype, repr(name)) for values, name in named])

    def edge_list(self, relation: Relation | str | None = None) -> EdgeList:
        """Return the edges as lists, such as `LinkIter` takes. All are read into memory.

        Args:
            relation: For a `HeteroGraph`, the relation whose edges are wanted.

        Returns:
            A named tuple of `src`, `dst`, `ids`, `weights` and `times`, in order of id. The last
            two may be None. An undirected edge is there in both directions.

        Raises:
            ValueError: The graph has no such relation.

        Examples:
            >>> from ndload import Graph
            >>> Graph.from_edges([2, 0], [1, 0]).edge_list().src.tolist()
            [2, 0]
        """
        is_plain = relation is None and not self._is_typed()
        edges = self._relations[PLAIN if is_plain else find_relation(relation, self._relations)]
        ids = edges.lazy_ids(np.arange(len(edges.indices)))()
        order = np.argsort(ids, kind="stable")
        src = edges.indices.astype(np.int64)
        columns = src, edges.targets(), ids, edges.weights, edges.edge_times
        return EdgeList(*(reorder(values, order) for values in columns))

    def sample_neighbors(
        self,
        nodes: Nodes,
        fanouts: Fanouts,
        *,
        rng: Rng = None,
        replace: bool = False,
        disjoint: bool = False,
        times: SeedTimes = None,
        strategy: Strategy = "uniform",
    ) -> Sample:
        """Sample the neighbourhood of `nodes`. A node is expanded at the hop that first reaches it.

        In a `HeteroGraph`, a node samples every relation that leads to its type.

        Args:
            nodes: The seeds, as ids or a boolean mask; None for all. For a `HeteroGraph`, as
                `{type: ids}` or `(type, ids)`. Each copy of a repeated seed is expanded.
            fanouts: The most edges of a relation to take for a node at each hop; -1 takes all. It
                is one list, or for a `HeteroGraph` also a dict with a list for each relation.
            rng: None for fresh entropy, an integer seed or a `numpy.random.Generator`.
            replace: Draw exactly the fanout, with repeats, for each node that has an edge to take.
            disjoint: Give each seed its own copy of the nodes that it reaches.
            times: A time for each seed in the order given, one for all, or a dict by type. A seed
                sees nothing later. A graph with times needs them, and they imply `disjoint`.
            strategy: "uniform" draws among the visible edges; "last", or "recent", takes the
                latest. "labor" takes the fanout on average, and makes nodes share neighbours.

        Returns:
            The seeds, the nodes that they reached, and the edges that were taken: a `Subgraph`, or
            a `HeteroSubgraph` that has each by type.

        Raises:
            IndexError: A seed is not a node.
            TypeError: The seeds or the fanouts are not integers, or the seeds lack a type.
            ValueError: A name is unknown, the options do not suit each other or the graph, or the
                graph is damaged.

        Examples:
            >>> from ndload import Graph, HeteroGraph
            >>> chain = Graph.from_edges(src=[5, 7], dst=[3, 5])
            >>> sample = chain.sample_neighbors([3], fanouts=[10, 10], rng=0)
            >>> sample.nodes.tolist(), sample.edge_index.tolist()
            ([3, 5, 7], [[1, 2], [0, 1]])
            >>> typed = HeteroGraph.from_edges({("user", "rates", "film"): ([0, 1, 2], [1, 1, 0])})
            >>> typed.sample_neighbors({"film": [1]}, [-1]).nodes["user"].tolist()
            [0, 1]
        """
        seeds = self._seeds(nodes)
        limits = None if times is None and self._clock is None else self._seed_limits(times, seeds)
        rules = self._hop_rules(fanouts, replace, disjoint, strategy)
        return self._sample(seeds, rules, as_seed(rng), limits)

    def subgraph(self, nodes: Nodes) -> Sample:
        """Return `nodes`, in the order given, and every edge between two of them.

        Args:
            nodes: Ids or a boolean mask. For a `HeteroGraph`, a dict of those; a type that is left
                out has no nodes. Each copy of a repeated node receives its edges, and the first
                copy sends them.

        Returns:
            The induced subgraph. Each relation's edges are grouped by target, in stored order.

        Raises:
            IndexError: An id is not a node.
            ValueError: A type is unknown, or the graph is damaged.

        Examples:
            >>> from ndload import Graph
            >>> ring = Graph.from_edges([0, 1, 2, 3], [1, 2, 3, 0])
            >>> part = ring.subgraph([3, 2])
            >>> part.edge_index.tolist(), part.edge_ids.tolist()
            ([[1], [0]], [2])
        """
        ids = {kind: np.empty(0, np.int64) for kind in self._sizes} | self._seeds(nodes)
        found = Found([*ids.values()], [], [[len(own), 0] for own in ids.values()], [], [], [])
        for (source, _, target), edges in self._relations.items():
            inducer = self._inducers or EdgeInducer(edges.csr, self._pool, len(ids[source]))
            edge_index, positions = inducer.run(ids[source], ids[target])
            found.edge_index.append(edge_index)
            found.positions.append(positions)
            found.edges_per_hop.append([len(positions)])  # They are one hop, that adds no nodes.
        return self._subgraph(found)

    def _free_buffers(self) -> None:
        """Free the samplers' scratch and the recycled memory. Further use makes them again."""
        self._samplers.clear()
        self._pool.clear()

    def _last_visible(
        self, times: ArrayLike | None, count: int, *, before: bool = False
    ) -> Ids | None:
        """Return seed times as the sampler takes them."""
        if self._clock is None:
            if times is not None:
                raise ValueError("times were given, but the graph has no edge_times or node_times")
            return None
        if times is None:
            raise ValueError("the graph has times, so each seed needs one too: pass times")
        return last_visible(times, self._clock, count, before=before)

    def _seed_limits(self, times: SeedTimes, seeds: dict[str, Ids]) -> Ids | None:
        if not isinstance(times, Mapping):
            return self._last_visible(times, sum(map(len, seeds.values())))
        if times.keys() != seeds.keys():
            raise ValueError(f"there are times for {list(times)}, but seeds of {list(seeds)}")
        limits: list[Any] = [np.empty(0, np.int64)]
        for kind, ids in seeds.items():
            with naming(kind):
                limits.append(self._last_visible(times[kind], len(ids)))
        return np.concatenate(limits)

    def _hop_rules(
        self, fanouts: object, replace: bool, disjoint: bool, strategy: Strategy = "uniform"
    ) -> HopRules:
        hops, table = fanout_table(fanouts, self._relations)
        timed = self._clock is not None
        if strategy != "uniform":
            weighted = any(edges.weights is not None for edges in self._relations.values())
            strategy = check_strategy(strategy, timed, weighted, replace, disjoint)
        return HopRules(hops, table, replace, disjoint or timed, strategy)

    def _sample(
        self,
        seeds: Mapping[str, Ids],
        rules: HopRules,
        seed: int,
        times: Ids | None,
        hidden: Sequence[HiddenEdges] = (),
    ) -> Sample:
        """Sample from checked arguments."""
        numbered = [(self._type_numbers[kind], ids) for kind, ids in seeds.items()]
        return self._subgraph(self._samplers.run(numbered, rules, seed, times, hidden))

    def _seeds(self, nodes: object) -> dict[str, Ids]:
        """Return private copies of a user's nodes, by type."""
        raise NotImplementedError

    def _subgraph(self, found: Found) -> Sample:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph, with its edge ids, weights and times, as an NDArray file.

        Args:
            path: Where to write it. A file that is there is replaced only by a complete one.

        Raises:
            OSError: The file cannot be written.
        """
        storage.write(path, self._parts(), self._is_typed())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, mmap: bool = False) -> Self:
        """Read a graph that `save` wrote.

        Args:
            path: The file. For a `Graph`, an NDArray file of one square csr array will do too.
            mmap: Map the file, so that it opens at once, is read as it is used, and is shared
                between processes. Otherwise all of it is read and checked.

        Returns:
            The graph, with its edge ids, weights and times.

        Raises:
            FormatError: The file is damaged, or does not hold a graph of this class.
            OSError: The file cannot be read.

        Examples:
            >>> from ndload import Graph
            >>> Graph.from_edges([0, 1], [1, 2], weights=[0.5, 2]).save("graph.nd")
            >>> Graph.load("graph.nd", mmap=True)
            Graph(3 nodes, 2 edges, weights)
        """
        with storage.reading(path, "graph", mmap) as content:
            return cls._from_parts(storage.split(content, cls._is_typed(), mmap))

    @classmethod
    def _is_typed(cls) -> bool:
        return False

    def _parts(self) -> Parts:
        arrays = {relation: edges.arrays() for relation, edges in self._relations.items()}
        return Parts(self._sizes, arrays, self._node_times, self._stored_ids)

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        # Public attributes are ones that a user or a subclass added.
        added = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return by_path(tuple(self._parts())), by_path(added)

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        parts, added = state
        self._build(Parts(*parts), prepared=True)
        vars(self).update(added)

    def __copy__(self) -> Self:
        graph = type(self).__new__(type(self))
        vars(graph).update(vars(self))
        return graph
