"""Builds a graph from tables, in memory or straight to a file.

The tables are read once, into spools, since a node's number is known only when all ids are. For a
file, an external distribution sort follows: edges are dealt into blocks of consecutive targets,
each small enough to be built in memory, and the blocks' arrays are joined.
"""

from __future__ import annotations

import os
import tempfile
from contextlib import ExitStack, nullcontext
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload._base import bars
from ndload._core.arrays.csr import Csr
from ndload._core.base.errors import FormatError
from ndload._core.graph.csr_build import group_edges
from ndload._core.graph.reverses import already_listed, repeated
from ndload.graph.edges import Edges, are_few, as_weights, reorder
from ndload.graph.names import naming
from ndload.graph.node_ids import IdNumbers, narrowest
from ndload.graph.spool import Spool
from ndload.graph.storage import Parts
from ndload.graph.table_columns import id_column, read_pieces, value_column
from ndload.graph.times import as_times, common_clock, to_ticks

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from numpy.typing import NDArray

    from ndload.graph.checks import Ids, StoredIds
    from ndload.graph.names import Relation
    from ndload.graph.table_text import Column, Piece, TextOptions

    # Edges, as "src", "dst", "row" and perhaps "weights" and "times". "row" is an edge's row in its
    # table, or ~row for a reverse that was added.
    Columns = dict[str, NDArray[Any]]
    Spools = dict[str, Spool]

MIN_MEMORY_LIMIT = 1 << 20
# Bytes that need no file, which spares a graph of many relations its handles.
SMALL_SPOOL = 1 << 16
MOST_STEP = 1 << 20  # The rows of a spool that are dealt at once.
# Building a block takes up to this many times the bytes of its columns.
BLOCK_GROWTH = 5


class EdgeTable(NamedTuple):
    """Where the edges of one relation are."""

    table: object
    source: Column
    target: Column
    weights: Column | None
    times: Column | None
    reverse: Relation | None = None  # A relation to add, with the same edges reversed.


class EdgeRules(NamedTuple):
    """Which edges the rows of a table become."""

    undirected: bool
    drop_duplicates: bool
    drop_self_loops: bool


class TableBuilder(ExitStack):
    """Builds one graph. With a `path`, its parts hold spools, which last until `with` ends."""

    def __init__(
        self, rules: EdgeRules, path: str | os.PathLike[str] | None, memory_limit: int
    ) -> None:
        super().__init__()
        self._rules, self._memory_limit = rules, memory_limit
        # Beside the result, since the system's temporary folder is often small, or in memory.
        self._folder = None if path is None else os.path.dirname(os.path.abspath(path))
        if self._folder is not None:
            tempfile.TemporaryFile(dir=self._folder).close()  # Fail now, not after the reading.
        self._nodes: dict[str, StoredIds] = {}  # By type, the node of each draft number.
        self._sizes: dict[str, int] = {}

    def build(self, tables: Mapping[Relation, EdgeTable], text: TextOptions, typed: bool) -> Parts:
        """Read the tables, and return the graph's parts."""
        numbers = {kind: IdNumbers() for relation in tables for kind in relation[::2]}
        read: dict[Relation, Spools] = {}
        with self._bar("reading", 100 * len(tables), "%") as bar:
            for done, (relation, table) in enumerate(tables.items()):
                spools = read.setdefault(relation, {})
                with naming(relation):
                    for progress in self._read(table, text, numbers, relation, spools):
                        bar.update(int(100 * (done + progress)) - bar.n)
                if table.reverse is not None:
                    read[table.reverse] = spools | {"src": spools["dst"], "dst": spools["src"]}
        node_ids = {}
        for kind, own in numbers.items():
            with naming(kind):
                node_ids[kind], self._nodes[kind] = own.finish()
            self._sizes[kind] = int(self._nodes[kind].max()) + 1
        clock = common_clock(np.empty(0, s["times"].dtype) for s in read.values() if "times" in s)
        relations = {}
        for relation, spools in read.items():
            with naming(relation):
                if self._folder is None:
                    (columns,) = self._columns(relation, spools, len(spools["src"]))
                    shape = self._sizes[relation[0]], self._sizes[relation[2]]
                    arrays = self._edges(columns, shape, may_list_rows=typed).arrays()
                else:
                    arrays = self._in_blocks(relation, spools, clock, may_list_rows=typed)
            relations[relation] = arrays | {"id_count": np.array([len(spools["src"])])}
        return Parts(self._sizes, relations, {}, node_ids)

    def _bar(self, verb: str, total: int, unit: str) -> Any:
        return (
            nullcontext(bars.NoBar()) if self._folder is None else bars.progress(verb, total, unit)
        )

    def _spool(self, spools: Spools, name: str, like: NDArray[Any]) -> Spool:
        """Return a spool by its name, which is made if it is new."""
        if name not in spools:
            most = 0 if self._folder is None else SMALL_SPOOL  # With 0, it stays in memory.
            file = tempfile.SpooledTemporaryFile(most, dir=self._folder)  # noqa: SIM115
            spools[name] = Spool(self.enter_context(file), like.dtype)
        return spools[name]

    def _read(
        self,
        table: EdgeTable,
        text: TextOptions,
        numbers: Mapping[str, IdNumbers],
        relation: Relation,
        spools: Spools,
    ) -> Iterator[float]:
        """Fill `spools`, and yield the share of the table that is done."""
        extras = {"weights": table.weights, "times": table.times}
        extras = {name: column for name, column in extras.items() if column is not None}
        chosen: list[Any] = [table.source, table.target, *extras.values()]
        for piece in read_pieces(table.table, chosen, text):
            columns = {}
            for number, (name, kind) in enumerate(zip(("src", "dst"), relation[::2], strict=True)):
                drafts = numbers[kind].add(id_column(piece, number))
                columns[name] = drafts.astype(narrowest(np.abs(drafts).max()))
            for number, name in enumerate(extras, 2):
                columns[name] = (
                    _weights(piece, number) if name == "weights" else _times(piece, number)
                )
            for number, (name, values) in enumerate(columns.items()):
                spool = self._spool(spools, name, values)
                if (spool.dtype.kind == "M") != (values.dtype.kind == "M"):
                    raise piece.error(0, number, "there are both dates and numbers")
                spool.append(values, name)
            yield piece.progress
        if not spools:
            raise FormatError("the table has no rows")

    def _columns(self, relation: Relation, spools: Spools, step: int) -> Iterator[Columns]:
        """Yield a relation's edges, from `step` rows at a time, in the table's order."""
        (source, _, target), count = relation, len(spools["src"])
        for start in range(0, count, step):
            columns = {name: spool[start : start + step] for name, spool in spools.items()}
            columns["src"] = src = self._nodes[source].take(columns["src"])
            columns["dst"] = dst = self._nodes[target].take(columns["dst"])
            columns["row"] = np.arange(start, start + len(src), dtype=narrowest(count))
            if self._rules.drop_self_loops and source == target:
                columns = _select(columns, src != dst)
            if self._rules.undirected:
                columns = _with_reverses(columns)
            yield columns

    def _edges(self, columns: Columns, shape: tuple[int, int], *, may_list_rows: bool) -> Edges:
        if self._rules.undirected or self._rules.drop_duplicates:
            columns = _select(columns, ~_repeats(columns, shape, self._rules.drop_duplicates))
        src, dst, rows = columns["src"], columns["dst"], columns["row"]
        values = columns.get("weights"), columns.get("times")
        edges = Edges.from_lists(src, dst, shape, *values, may_list_rows=may_list_rows)
        rows = rows if edges.edge_ids is None else reorder(rows, edges.edge_ids)
        edges.edge_ids = np.maximum(rows, ~rows)
        return edges

    def _in_blocks(
        self,
        relation: Relation,
        spools: Spools,
        clock: np.dtype[Any] | None,
        *,
        may_list_rows: bool,
    ) -> dict[str, Any]:
        """Return what `Edges.arrays` would, with spools for the arrays that are by edge."""
        num_sources, num_targets = self._sizes[relation[0]], self._sizes[relation[2]]
        edge_bytes = narrowest(len(spools["src"])).itemsize
        edge_bytes += sum(spool.dtype.itemsize for spool in spools.values())
        # The other half of the limit is left for what there is of each node.
        capacity = min(self._memory_limit // 2 // (BLOCK_GROWTH * edge_bytes), 2**31 - 1)
        step = min(capacity // 2, MOST_STEP)
        degrees = np.zeros(num_targets, np.int64)
        for columns in self._columns(relation, {end: spools[end] for end in ("src", "dst")}, step):
            np.add.at(degrees, columns["dst"], 1)
        if degrees.max() > capacity:
            raise ValueError(
                f"one node has {degrees.max():,} edges, which must be in memory together. Pass a "
                f"memory_limit of at least {2 * BLOCK_GROWTH * edge_bytes * degrees.max():_}."
            )
        firsts, starts = _cut_into_blocks(degrees, capacity)
        with self._bar("sorting", 2 * starts[-1], " edges") as bar:
            dealt = self._deal(self._columns(relation, spools, step), firsts, starts, bar)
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
        if may_list_rows and are_few(len(built["indices"]), num_targets):
            arrays["rows"] = np.flatnonzero(degrees)
            degrees = degrees[arrays["rows"]]
        indptr = np.zeros(len(degrees) + 1, narrowest(len(built["indices"])))
        np.cumsum(degrees, out=indptr[1:])
        return arrays | {"indptr": indptr}

    def _deal(
        self, steps: Iterator[Columns], firsts: list[int], starts: list[int], bar: Any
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
            bar.update(len(order))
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


def _times(piece: Piece, column: int) -> NDArray[Any]:
    values = value_column(piece, column)
    return as_times(values, "times", len(values))


def _select(columns: Columns, mask: NDArray[np.bool_]) -> Columns:
    return {name: values[mask] for name, values in columns.items()}


def _with_reverses(columns: Columns) -> Columns:
    """Put each edge's reverse after it, unless it is a self-loop."""
    back = columns | {"src": columns["dst"], "dst": columns["src"], "row": ~columns["row"]}
    both = {name: np.stack([columns[name], back[name]], axis=1).ravel() for name in columns}
    return _select(both, (both["row"] >= 0) | (both["src"] != both["dst"]))


def _repeats(columns: Columns, shape: tuple[int, int], all_kinds: bool) -> NDArray[np.bool_]:
    """A mask of the added reverses that were listed already, or with `all_kinds` of all repeats."""
    indptr, indices, order = group_edges(columns["src"], columns["dst"], *shape, False)
    weights, times = (
        None if values is None else reorder(to_ticks(values, values.dtype), order)
        for values in (columns.get("weights"), columns.get("times"))
    )
    csr = Csr(indptr, indices, shape[0], times=times)
    mask = np.empty(len(order), bool)
    if all_kinds:
        mask[order] = repeated(csr)
    else:
        mask[order] = already_listed(csr, reorder(columns["row"], order), weights, times)
    return mask
