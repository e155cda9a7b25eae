"""Many small graphs, stored end to end. docs/small-graphs.md describes the file."""

import json
import operator
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.arrays import as_array
from ndload._base.mapped import by_path, is_mapped
from ndload._core.base.pool import Pool
from ndload._core.graph.join import Joiner
from ndload.arrays.nested import holds_numbers, offsets_of
from ndload.files import load_save
from ndload.graph import storage
from ndload.graph.checks import Ids, as_ids, as_nodes
from ndload.graph.graph_lists import Level, flatten_graphs

Fields = Mapping[str, ArrayLike] | None


HEADER = "ndload_graph_set"
VERSION = 1
STRUCTURE = ("num_nodes", "num_edges", "edge_index")
GROUPS = ("node_fields", "edge_fields", "graph_fields")
# The joiner's levels.
GRAPHS, NODES, EDGES = range(3)
MAX_ROWS = 1 << 40  # of nodes, and of edges


class GraphSet:
    """Many small graphs, such as molecules, with the rows of all of them in one array each.

    `graphs[i]` is a dict of one graph's arrays. A slice, a list of numbers or a mask copies those
    graphs into a new set. The arguments become attributes, without a copy where possible.

    Args:
        num_nodes: The number of nodes of each graph.
        num_edges: The number of edges of each graph.
        edge_index: Shape (2, all edges): sources and targets, numbered from 0 within each graph.
        node_fields: Named arrays with a row for each node, graph after graph.
        edge_fields: The same for each edge.
        graph_fields: The same for each graph, such as labels.

    Raises:
        TypeError: A field does not hold numbers.
        ValueError: An array has the wrong number of rows, or an edge leaves its graph.

    Examples:
        >>> graphs = GraphSet([2, 3], [1, 1], [[0, 2], [1, 0]], node_fields={"z": [1, 1, 6, 8, 8]})
        >>> len(graphs), graphs[1]["z"].tolist()
        (2, [6, 8, 8])
    """

    def __init__(
        self,
        num_nodes: ArrayLike,
        num_edges: ArrayLike,
        edge_index: ArrayLike,
        *,
        node_fields: Fields = None,
        edge_fields: Fields = None,
        graph_fields: Fields = None,
    ) -> None:
        self.num_nodes = _counts(num_nodes, "num_nodes", None)
        self.num_edges = _counts(num_edges, "num_edges", len(self.num_nodes))
        counts = np.ones(len(self), np.int64), self.num_nodes, self.num_edges
        self._offsets = np.stack([offsets_of(own) for own in counts], axis=1)
        graphs, nodes, edges = self._offsets[-1].tolist()
        ends = as_array(edge_index, "edge_index")
        if ends.shape != (2, edges):
            raise ValueError(f"edge_index must have shape (2, {edges}), not {ends.shape}")
        ids = as_ids(ends.reshape(-1), "edge_index").astype(np.int64, copy=False)
        self.edge_index: Ids = ids.reshape(2, edges)
        self.node_fields = _fields(node_fields, nodes, "nodes")
        self.edge_fields = _fields(edge_fields, edges, "edges")
        self.graph_fields = _fields(graph_fields, graphs, "graphs")
        names = [*STRUCTURE, *self.node_fields, *self.edge_fields, *self.graph_fields]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two arrays are named {repeated[0]!r}")
        if not is_mapped(self.edge_index):  # The joiner checks those of a file as it reads them.
            self._check_edges()

    def _check_edges(self) -> None:
        have_edges = np.flatnonzero(self.num_edges)
        starts = self._offsets[have_edges, EDGES]
        # As unsigned numbers, negative ones are too large as well.
        highest = np.maximum.reduceat(self.edge_index.view(np.uint64), starts, axis=1).max(0)
        if (outside := highest >= self.num_nodes[have_edges].astype(np.uint64)).any():
            graph, node = have_edges[outside][0], highest[outside].view(np.int64)[0]
            raise ValueError(
                f"graph {graph} has {self.num_nodes[graph]} nodes, but an edge at node {node}; "
                "each graph's nodes are numbered from 0"
            )

    @classmethod
    def from_graphs(
        cls, graphs: Iterable[object], *, fields: Mapping[str, Level] | None = None
    ) -> Self:
        """Join separate graphs into a set.

        Args:
            graphs: Dicts of arrays, or PyG's `Data`. Each has an `edge_index` of shape (2, edges),
                and `num_nodes` unless a field's name shows that it has a row for each node.
            fields: The fields to keep, and whether each is a "node", "edge" or "graph" field. By
                default all are kept, and their lengths and names say which they are.

        Returns:
            A new set. A graph field loses a first axis of size 1, as in PyG's batches.

        Raises:
            TypeError: A field does not hold numbers.
            ValueError: A graph lacks a field, or a field's kind is unclear.

        Examples:
            >>> pair = {"edge_index": [[0], [1]], "x": [1.0, 2.0], "y": 7}
            >>> GraphSet.from_graphs([pair, pair])
            <GraphSet: 2 graphs, 4 nodes ['x'], 2 edges [], graph fields ['y']>
        """
        return cls(**flatten_graphs(graphs, fields))

    @classmethod
    def load(cls, source: load_save.Location | BinaryIO, *, mmap: bool = False) -> Self:
        """Read what `save` wrote.

        Args:
            source: A path, a URL or an open file.
            mmap: Whether edges and fields stay in the file. Edges are then checked when used.

        Returns:
            The graphs.

        Raises:
            FormatError: The file is damaged, or does not hold a `GraphSet`.
        """
        with storage.reading(source, "GraphSet", mmap) as arrays:
            if not isinstance(arrays, dict) or HEADER not in arrays:
                raise ValueError("it was not written by GraphSet.save")
            header = json.loads(as_array(arrays[HEADER]).tobytes())
            if header["version"] != VERSION:
                raise ValueError(f"its version, {header['version']}, needs a newer ndload")
            groups = {group: {name: arrays[name] for name in header[group]} for group in GROUPS}
            return cls(arrays["num_nodes"], arrays["num_edges"], arrays["edge_index"], **groups)

    def save(self, target: load_save.Location | BinaryIO) -> None:
        """Write the graphs to an NDArray file.

        Args:
            target: A path, a URL or an open file.
        """
        header = {"version": VERSION} | {group: list(getattr(self, group)) for group in GROUPS}
        arrays = {name: getattr(self, name) for name in STRUCTURE}
        arrays |= self.node_fields | self.edge_fields | self.graph_fields
        storage.write_with_header(target, arrays, HEADER, header)

    def _joiner(self, pool: Pool, renumber: bool) -> Joiner:
        """Return a joiner of the node, edge and graph fields, and then of the edges."""
        groups = (NODES, self.node_fields), (EDGES, self.edge_fields), (GRAPHS, self.graph_fields)
        columns = [(array, 0, level, ()) for level, group in groups for array in group.values()]
        edges = self.edge_index, 1, EDGES, (NODES, NODES) if renumber else ()
        return Joiner(self._offsets, [*columns, edges], [NODES], pool, checked=True)

    def __len__(self) -> int:
        return len(self.num_nodes)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self._select(np.arange(len(self))[key].copy())
        if np.ndim(key):
            return self._select(as_nodes(key, len(self), "graphs"))
        if not -len(self) <= operator.index(key) < len(self):
            raise IndexError(f"there is no graph {key} among {len(self)}")
        number = operator.index(key) % len(self)
        _, nodes, edges = map(slice, *self._offsets[number : number + 2].tolist())
        return (
            {"num_nodes": int(self.num_nodes[number]), "edge_index": self.edge_index[:, edges]}
            | {name: array[nodes] for name, array in self.node_fields.items()}
            | {name: array[edges] for name, array in self.edge_fields.items()}
            | {name: array[number] for name, array in self.graph_fields.items()}
        )

    def _select(self, index: Ids) -> Self:
        arrays = iter(self._joiner(Pool(0, 0), renumber=False).join([index], [None])[0])
        groups = {group: {name: next(arrays) for name in getattr(self, group)} for group in GROUPS}
        return type(self)(self.num_nodes[index], self.num_edges[index], next(arrays), **groups)

    def __getstate__(self) -> object:
        return by_path(vars(self))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))  # Only unpickling resolves what `__getstate__` returns.
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        graphs, nodes, edges = self._offsets[-1].tolist()
        return (
            f"<GraphSet: {graphs} graphs, {nodes} nodes {list(self.node_fields)}, "
            f"{edges} edges {list(self.edge_fields)}, graph fields {list(self.graph_fields)}>"
        )


def _counts(values: ArrayLike, name: str, length: int | None) -> Ids:
    counts = as_ids(values, name, length).astype(np.int64)
    if counts.min(initial=0) < 0:
        raise ValueError(f"{name}[{counts.argmin()}] is {counts.min()}")
    if counts.sum(dtype=np.float64) > MAX_ROWS:  # As integers, the sum could wrap around.
        raise ValueError(f"{name} adds up to more than {MAX_ROWS:,}")
    counts.flags.writeable = False  # Iterators plan by them.
    return counts


def _fields(given: Fields, rows: int, what: str) -> dict[str, NDArray[Any]]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"the fields of the {what} must be a dict of named arrays")
    fields = {name: as_array(array, repr(name)) for name, array in (given or {}).items()}
    for name, array in fields.items():
        if not isinstance(name, str) or name == HEADER:
            raise TypeError(f"a field cannot be named {name!r}")
        if not holds_numbers(array):
            raise TypeError(f"{name!r} must hold numbers, not {array.dtype}")
        if array.shape[:1] != (rows,):
            raise ValueError(f"{name!r} has shape {array.shape}, but there are {rows} {what}")
    return {name: np.ascontiguousarray(array) for name, array in fields.items()}
