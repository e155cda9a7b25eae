"""Builds a graph from tables, in memory or straight to a file.

The tables are read once and their columns kept, since a node's number is known only when all ids
are. For a file they are kept in spools, and an external distribution sort follows: edges are dealt
into blocks of consecutive targets, each small enough to be built in memory, and the blocks' arrays
are joined.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndload._base import bars
from ndload._base.arguments import whole_number
from ndload._base.casts import cast
from ndload._core.base.errors import FormatError
from ndload._core.graph.csr_build import group_edges
from ndload.graph.checks import Ids, StoredIds
from ndload.graph.edges import Edges, are_few, as_weights, reorder
from ndload.graph.names import PLAIN, Relation, naming
from ndload.graph.storage import Parts
from ndload.graph.tables.columns import id_column, read_pieces, value_column
from ndload.graph.tables.ids import IdNumbers, narrowest
from ndload.graph.tables.spool import Spool
from ndload.graph.tables.text import Column, Piece, TextOptions
from ndload.graph.times import as_times, common_clock
from ndload.text.chunks import Path, check_path
from ndload.text.spill import default_memory_limit

# Edges, as "src", "dst" and perhaps "weights" and "times". Unless they are just a table's rows,
# "row" has each one's, or ~row for a reverse that was added.
Columns = dict[str, NDArray[Any]]
Spools = dict[str, Spool]
Kept = Mapping[str, NDArray[Any] | Spool]
# A table, and its columns of sources, targets, weights and times.
EdgeTable = tuple[object, Column, Column, Column | None, Column | None]

MIN_MEMORY_LIMIT = 1 << 20
# Bytes that need no file, which spares a graph of many relations its handles.
SMALL_SPOOL = 1 << 16
MOST_STEP = 1 << 20  # The rows of a spool that are dealt at once.
# Building a block takes up to this many times the bytes of its columns.
BLOCK_GROWTH = 5


@dataclass
class TableBuilder(ExitStack):
    """Builds one graph. With a `path`, its parts hold spools, which last until `with` ends."""

    undirected: bool
    drop_duplicates: bool
    drop_self_loops: bool
    path: Path | None
    memory_limit: int | None
    delimiter: str | None
    header: bool | None

    def __post_init__(self) -> None:
        super().__init__()
        if self.path is not None:
            check_path(self.path)
            # Beside the result, since the system's temporary folder is often small, or in memory.
            self._folder = os.path.dirname(os.path.abspath(self.path))
            tempfile.TemporaryFile(dir=self._folder).close()  # Fail now, not after the reading.
            limit = default_memory_limit() if self.memory_limit is None else self.memory_limit
            self._limit = whole_number("memory_limit", limit, MIN_MEMORY_LIMIT)
        elif self.memory_limit is not None:
            raise ValueError("memory_limit needs path, the file to build the graph in")
        self._nodes: dict[str, StoredIds] = {}  # By type, the node of each draft number.
        self._sizes: dict[str, int] = {}

    def build(
        self, tables: Mapping[Relation, EdgeTable], reverses: Mapping[Relation, Relation]
    ) -> Parts:
        """Read the tables, and return the graph's parts. `reverses` names relations to add."""
        numbers = {kind: IdNumbers() for relation in tables for kind in relation[::2]}
        read: dict[Relation, Kept] = {}
        for relation, table in tables.items():
            with naming(relation):
                pieces = self._read(table, numbers[relation[0]], numbers[relation[2]])
                read[relation] = kept = self._keep(pieces)
            if relation in reverses:
                read[reverses[relation]] = {**kept, "src": kept["dst"], "dst": kept["src"]}
        node_ids = {}
        for kind, own in numbers.items():
            with naming(kind):
                node_ids[kind], self._nodes[kind] = own.finish()
            self._sizes[kind] = int(self._nodes[kind].max()) + 1
        clock = common_clock(np.empty(0, k["times"].dtype) for k in read.values() if "times" in k)
        relations = {}
        for relation, kept in read.items():
            with naming(relation):
                if self.path is None:
                    (columns,) = self._columns(relation, kept, len(kept["src"]))
                    shape = self._sizes[relation[0]], self._sizes[relation[2]]
                    arrays = self._edges(columns, shape, may_list_rows=relation != PLAIN).arrays()
                else:
                    arrays = self._in_blocks(relation, kept, clock)
            relations[relation] = arrays | {"id_count": np.array([len(kept["src"])])}
        return Parts(self._sizes, relations, {}, node_ids)

    def _read(self, table: EdgeTable, sources: IdNumbers, targets: IdNumbers) -> Iterator[Columns]:
        """Yield a table's rows, a piece at a time, with drafts for its ids."""
        rows, source, target, weights, times = table
        chosen = [source, target, *(each for each in (weights, times) if each is not None)]
        has_dates = None
        with bars.progress("reading", 100, "%") as bar:
            for piece in read_pieces(rows, chosen, TextOptions(self.delimiter, self.header)):
                src, dst = id_column(piece, 0), id_column(piece, 1)
                columns = {"src": sources.add(src), "dst": targets.add(dst)}
                if weights is not None:
                    columns["weights"] = _weights(piece, 2)
                if times is not None:
                    columns["times"] = as_times(value_column(piece, -1), "times", len(src))
                    had_dates, has_dates = has_dates, columns["times"].dtype.kind == "M"
                    if had_dates not in (None, has_dates):
                        raise piece.error(0, -1, "there are both dates and numbers")
                yield columns
                bar.update(int(100 * piece.progress) - bar.n)

    def _keep(self, pieces: Iterator[Columns]) -> Kept:
        """Join the pieces, in the widest type that any of them has."""
        spools: Spools = {}
        held: dict[str, list[NDArray[Any]]] = {}
        for columns in pieces:
            for name, values in columns.items():
                if self.path is None:
                    held.setdefault(name, []).append(values)
                else:
                    self._spool(spools, name, values).append(values, name)
        if not (spools or held):
            raise FormatError("the table has no rows")
        return spools or {name: _joined(held.pop(name), name) for name in list(held)}

    def _spool(self, spools: Spools, name: str, like: NDArray[Any]) -> Spool:
        """Return a spool by its name, which is made if it is new."""
        if name not in spools:
            file = tempfile.SpooledTemporaryFile(SMALL_SPOOL, dir=self._folder)  # noqa: SIM115
            spools[name] = Spool(self.enter_context(file), like.dtype)
        return spools[name]

    def _columns(self, relation: Relation, kept: Kept, step: int) -> Iterator[Columns]:
        """Yield a relation's edges, from `step` rows at a time, in the table's order."""
        (source, _, target), count = relation, len(kept["src"])
        for start in range(0, count, step):
            columns = {name: values[start : start + step] for name, values in kept.items()}
            columns["src"] = src = self._nodes[source][columns["src"]]
            columns["dst"] = dst = self._nodes[target][columns["dst"]]
            if self.path or self.undirected or self.drop_duplicates or self.drop_self_loops:
                columns["row"] = np.arange(start, start + len(src), dtype=narrowest(count))
            if self.drop_self_loops and source == target:
                columns = _select(columns, src != dst)
            yield _with_reverses(columns) if self.undirected else columns

    def _edges(self, columns: Columns, shape: tuple[int, int], *, may_list_rows: bool) -> Edges:
        src, dst = columns["src"], columns["dst"]
        values = columns.get("weights"), columns.get("times")
        edges = Edges.from_lists(src, dst, shape, *values, may_list_rows=may_list_rows)
        if (rows := columns.get("row")) is None:
            return edges
        edges.edge_ids = ids = rows if edges.edge_ids is None else reorder(rows, edges.edge_ids)
        if self.undirected or self.drop_duplicates:
            edges.drop_repeats(ids, shape[0], all_kinds=self.drop_duplicates)
        return edges

    def _in_blocks(
        self, relation: Relation, kept: Kept, clock: np.dtype[Any] | None
    ) -> dict[str, Any]:
        """Return what `Edges.arrays` would, with spools for the arrays that are by edge."""
        num_sources, num_targets = self._sizes[relation[0]], self._sizes[relation[2]]
        edge_bytes = narrowest(len(kept["src"])).itemsize
        edge_bytes += sum(values.dtype.itemsize for values in kept.values())
        # The other half of the limit is left for what there is of each node.
        capacity = min(self._limit // 2 // (BLOCK_GROWTH * edge_bytes), 2**31 - 1)
        step = min(capacity // 2, MOST_STEP)
        degrees = np.zeros(num_targets, np.int64)
        for columns in self._columns(relation, {end: kept[end] for end in ("src", "dst")}, step):
            np.add.at(degrees, columns["dst"], 1)
        if degrees.max() > capacity:
            raise ValueError(
                f"one node has {degrees.max():,} edges, which must be in memory together. Pass a "
                f"memory_limit of at least {2 * BLOCK_GROWTH * edge_bytes * degrees.max():_}."
            )
        firsts, starts = _cut_into_blocks(degrees, capacity)
        with bars.progress("sorting", 2 * starts[-1], " edges") as bar:
            dealt = self._deal(self._columns(relation, kept, step), firsts, starts, bar.update)
            built: Spools = {}
            for (first, last), (start, stop) in zip(
                pairwise(firsts), pairwise(starts), strict=True
            ):
                columns = {name: spool[start:stop] for name, spool in dealt.items()}
                columns["dst"] -= first
                edges = self._edges(columns, (num_sources, last - first), may_list_rows=False)
                del columns
                edges.prepare(num_sources, None, clock)
                degrees[first:last] = np.diff(edges.indptr)  # Repeats may have gone.
                for name, values in edges.arrays().items():
                    if name != "indptr" and (name != "ticks" or values is not edges.edge_times):
                        self._spool(built, name, values).append(values, name)
                bar.update(stop - start)
        for spool in dealt.values():
            spool.file.close()
        arrays: dict[str, Any] = dict(built)
        if relation != PLAIN and are_few(len(built["indices"]), num_targets):
            arrays["rows"] = np.flatnonzero(degrees)
            degrees = degrees[arrays["rows"]]
        indptr = np.zeros(len(degrees) + 1, narrowest(len(built["indices"])))
        np.cumsum(degrees, out=indptr[1:])
        return arrays | {"indptr": indptr}

    def _deal(
        self,
        steps: Iterator[Columns],
        firsts: list[int],
        starts: list[int],
        tell: Callable[[int], None],
    ) -> Spools:
        """Return the edges by block, and within each in the order in which they came."""
        dealt: Spools = {}
        cursors = starts[:-1]
        block_of = np.repeat(np.arange(len(cursors), dtype=np.int32), np.diff(firsts))
        for columns in steps:
            blocks = block_of.take(columns["dst"])
            bounds, _, order = group_edges(blocks, blocks, len(cursors), len(cursors), False)
            for name, values in columns.items():
                spool, values = self._spool(dealt, name, values), values.take(order)
                for cursor, (start, stop) in zip(cursors, pairwise(bounds), strict=True):
                    spool.write(cursor, values[start:stop])
            cursors = (np.diff(bounds) + np.array(cursors)).tolist()
            tell(len(order))
        return dealt


def _cut_into_blocks(degrees: Ids, capacity: int) -> tuple[list[int], list[int]]:
    """Return the first node and the first edge of each block, and where the last block ends."""
    ends = np.cumsum(degrees)
    firsts, starts = [0], [0]
    while firsts[-1] < len(degrees):
        firsts.append(int(np.searchsorted(ends, starts[-1] + capacity, "right")))
        starts.append(int(ends[firsts[-1] - 1]))
    return firsts, starts


def _weights(piece: Piece, column: int) -> NDArray[Any]:
    values = value_column(piece, column)
    weights = as_weights(values, len(values))
    if (wrong := (weights < 0) | np.isinf(weights)).any():
        row = int(wrong.argmax())
        raise piece.error(
            row, column, f"a weight must be finite and at least 0, not {weights[row]}"
        )
    return weights


def _joined(pieces: list[NDArray[Any]], name: str) -> NDArray[Any]:
    dtype = np.result_type(*{piece.dtype for piece in pieces})
    return np.concatenate([cast(piece, dtype, name) for piece in pieces])


def _select(columns: Columns, mask: NDArray[np.bool_]) -> Columns:
    return {name: values[mask] for name, values in columns.items()}


def _with_reverses(columns: Columns) -> Columns:
    """Put each edge's reverse after it, unless it is a self-loop."""
    back = columns | {"src": columns["dst"], "dst": columns["src"], "row": ~columns["row"]}
    both = {name: np.stack([columns[name], back[name]], axis=1).ravel() for name in columns}
    return _select(both, (both["row"] >= 0) | (both["src"] != both["dst"]))
