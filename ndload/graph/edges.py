"""The edges of a plain graph, or of one relation of a typed graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.arguments import whole_number
from ndload._base.casts import cast
from ndload._base.mapped import is_mapped, pickles_by_path
from ndload._core.arrays.csr import Csr
from ndload._core.arrays.gather import DenseRows
from ndload._core.base.pool import Pool
from ndload._core.graph import csr_build
from ndload._core.graph.finder import EdgeFinder
from ndload._core.graph.reverses import find_repeats
from ndload.graph.checks import INT64, Ids, StoredIds, as_ids, as_vector, check_range
from ndload.graph.times import as_times, check_known, exact_ticks, to_ticks

MAX_NODES = 1 << 40
# Without num_nodes, a graph may have this many nodes, or else this many for each end of an edge.
UNDOUBTED_NODES, UNDOUBTED_NODES_PER_END = 1 << 28, 100
PIECE = 1 << 16  # Entries that are compared at a time, so that the temporary array stays small.
# A relation lists the rows that have edges if there are more rows than both of these allow.
FEW_ROWS, ROWS_PER_EDGE = 1024, 8
# A mapped array this small is cached after a few reads. Asking the disk for the rows of hundreds
# of such relations would slow sampling by half.
SMALL_BYTES = 1 << 20
FLOATS = np.dtype(np.float32), np.dtype(np.float64)


class Edges:
    """CSR arrays with a row for each target node. `prepare` makes them ready to sample.

    `weight_sums` and `ticks` follow from the others. The first has the running sums of each row's
    weights, which a weighted draw searches. An edge's tick is its own time or its source node's,
    whichever is later, as an integer; rows are sorted by it, so a seed sees a row's beginning.

    If there are `rows`, `indptr` has only those, in ascending order, and the others are empty.
    `id_count` holds the number of rows of the table that the edges came from, if any.
    """

    GIVEN = ("indptr", "indices", "edge_ids", "weights", "edge_times", "rows", "id_count")
    DERIVED = ("weight_sums", "ticks")
    BY_EDGE = ("indices", "edge_ids", "weights", "edge_times")
    csr: Csr
    finder: EdgeFinder

    def __init__(
        self,
        indptr: ArrayLike,
        indices: ArrayLike,
        edge_ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        edge_times: ArrayLike | None = None,
        weight_sums: NDArray[Any] | None = None,
        ticks: NDArray[Any] | None = None,
        rows: ArrayLike | None = None,
        id_count: ArrayLike | None = None,
    ) -> None:
        # Views, so that the caller cannot change their shapes or types.
        self.indptr = as_ids(indptr, "indptr").view()
        self.indices = as_ids(indices, "indices").view()
        count = len(self.indices)
        self.edge_ids = None if edge_ids is None else as_ids(edge_ids, "edge_ids", count).view()
        self.weights = None if weights is None else as_weights(weights, count)
        self.edge_times = None if edge_times is None else as_times(edge_times, "edge_times", count)
        self.weight_sums = weight_sums
        self.ticks = ticks
        self.rows = None if rows is None else as_ids(rows, "rows", len(self.indptr) - 1)
        self.id_count = None if id_count is None else as_ids(id_count, "id_count", 1)
        if len(self.indptr) == 0:
            raise ValueError("indptr is empty; it needs num_nodes + 1 entries")
        if self.indptr[0] != 0 or self.indptr[-1] != count:
            raise ValueError(
                f"indptr runs from {self.indptr[0]} to {self.indptr[-1]}, "
                f"but must run from 0 to the length of indices, {count}. "
                "For lists of sources and targets, use Graph.from_edges."
            )

    @classmethod
    def from_lists(
        cls,
        src: StoredIds,
        dst: StoredIds,
        shape: tuple[int, int],
        weights: ArrayLike | None,
        edge_times: ArrayLike | None,
        undirected: bool = False,
        *,
        may_list_rows: bool = False,
    ) -> Self:
        """Group edges by target. `shape` is the number of source nodes, then of target nodes."""
        # These are checked in the caller's order, so that an error names the right place.
        if weights is not None:
            weights = as_weights(weights, len(src))
            if (wrong := ~((weights >= 0) & (weights < np.inf))).any():
                place = int(wrong.argmax())
                raise ValueError(
                    f"weights[{place}] is {weights[place]}; weights must be finite and at least 0"
                )
        if edge_times is not None:
            edge_times = as_times(edge_times, "edge_times", len(src))
            check_known(edge_times, "edge_times")
        rows = None
        if may_list_rows and are_few(len(src), shape[1]):
            check_range(dst, "dst", shape[1])
            rows, dst = np.unique(dst, return_inverse=True)
            shape = shape[0], len(rows)
        indptr, indices, order = csr_build.group_edges(src, dst, *shape, undirected)
        # Edges that came in CSR order need no ids of their own.
        ids = None if first_fall(order) is None else order
        places = np.maximum(order, ~order) if undirected else order
        weights, edge_times = reorder(weights, places), reorder(edge_times, places)
        del places
        edges = cls(indptr, indices, ids, weights, edge_times, rows=rows)
        if undirected:
            edges.drop_repeats(order, shape[0])
        return edges

    def drop_repeats(self, ids: StoredIds, num_sources: int, *, all_kinds: bool = False) -> None:
        """Drop the added reverses that were listed already. That of edge i has ~i in `ids`.

        With `all_kinds`, drop each edge that has the ends and the time of an earlier one.
        """
        weights, times = (
            None if values is None else to_ticks(values, values.dtype)
            for values in (None if all_kinds else self.weights, self.edge_times)
        )
        csr = Csr(self.indptr, self.indices, num_sources)
        repeats = find_repeats(csr, ids, weights, times, all_kinds)
        self.indptr -= np.searchsorted(np.flatnonzero(repeats), self.indptr)
        self.edge_ids = np.maximum(ids, ~ids)
        for name in self.BY_EDGE if repeats.any() else ():
            if (values := getattr(self, name)) is not None:
                setattr(self, name, values[~repeats])

    def prepare(
        self, num_sources: int, source_ticks: NDArray[Any] | None, clock: np.dtype[Any] | None
    ) -> None:
        """Check the arrays, sort rows by time and add what is derived, unless it is there.

        A mapped graph is not read for the sake of checking: the kernels check what they use.
        """
        timed = self.edge_times is not None or source_ticks is not None
        if (timed and self.ticks is None) or not pickles_by_path(self.indices):
            check_range(self.indices, "indices", num_sources, ValueError)
            if (row := first_fall(self.indptr)) is not None:
                raise ValueError(
                    f"indptr[{row}] and indptr[{row + 1}] are {self.indptr[row]} and "
                    f"{self.indptr[row + 1]}, but must ascend"
                )
        if clock is not None and timed and self.ticks is None:
            self._sort_by_time(num_sources, source_ticks, clock)
        if self.weights is not None and self.weight_sums is None:
            self.weight_sums = sums = np.empty(len(self.indices))
            unsummed = Csr(self.indptr, self.indices, num_sources, self.weights, sums)
            csr_build.sum_weights(unsummed, sums)

    def pin(self, num_sources: int, num_targets: int) -> None:
        """Make `csr` and `finder`, through which the kernels read the arrays."""
        if self.rows is not None:
            check_range(self.rows, "rows", num_targets, ValueError)
            if (self.rows[1:] <= self.rows[:-1]).any():
                raise ValueError("rows must ascend")
        elif len(self.indptr) != num_targets + 1:
            raise ValueError(
                f"indptr has {len(self.indptr)} entries, "
                f"but {num_targets} nodes need {num_targets + 1}"
            )
        per_edge = self.weights, self.weight_sums, self.ticks
        asks_disk = any(is_mapped(a) and a.nbytes > SMALL_BYTES for a in self.arrays().values())
        self.csr = Csr(
            self.indptr, self.indices, num_sources, *per_edge, self.rows, num_targets, asks_disk
        )
        self.finder = EdgeFinder(self.csr)

    def _sort_by_time(
        self, num_sources: int, source_ticks: NDArray[Any] | None, clock: np.dtype[Any]
    ) -> None:
        parts = []
        if self.edge_times is not None:
            parts.append(exact_ticks(self.edge_times, clock, "edge_times"))
        if source_ticks is not None:
            parts.append(reorder(source_ticks, self.indices))
        self.ticks = functools.reduce(np.maximum, parts)
        order = csr_build.time_order(Csr(self.indptr, self.indices, num_sources, times=self.ticks))
        if order is not None:
            same = self.ticks is self.edge_times  # Integer times are their own ticks.
            for name in self.BY_EDGE:
                setattr(self, name, reorder(getattr(self, name), order))
            if self.edge_ids is None:
                self.edge_ids = order
            self.ticks = self.edge_times if same else reorder(self.ticks, order)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The arguments that make these edges again."""
        arrays = {name: getattr(self, name) for name in self.GIVEN + self.DERIVED}
        return {name: array for name, array in arrays.items() if array is not None}

    def targets(self) -> Ids:
        """The node that each entry of `indices` leads to."""
        rows = np.arange(len(self.indptr) - 1) if self.rows is None else self.rows
        return np.repeat(rows.astype(INT64, copy=False), np.diff(self.indptr))

    def id_limit(self) -> int:
        """A number that an array by edge id must reach. Mapped ids are not read to find it."""
        if self.id_count is not None:
            return int(self.id_count[0])
        if self.edge_ids is None:
            return len(self.indices)
        return 0 if pickles_by_path(self.edge_ids) else int(self.edge_ids.max(initial=-1)) + 1

    def lazy_ids(self, positions: Ids) -> Callable[[], Ids]:
        """Return a function that looks up the ids of the edges at CSR positions."""
        edge_ids = self.edge_ids
        if edge_ids is None:
            return lambda: positions
        return lambda: np.asarray(reorder(edge_ids, positions), INT64)


def are_few(num_edges: int, num_rows: int) -> bool:
    """Whether an entry for every row would take much more memory than the edges."""
    return num_rows > max(FEW_ROWS, ROWS_PER_EDGE * num_edges)


def first_fall(values: StoredIds) -> int | None:
    """The first position whose value is above the next, found a piece at a time."""
    for start in range(0, len(values), PIECE):
        piece = values[start : start + PIECE + 1]
        if (falls := piece[1:] < piece[:-1]).any():
            return start + int(falls.argmax())
    return None


def snapshot(array: NDArray[Any]) -> NDArray[Any]:
    """Return an array that its owner cannot change. A mapped one may be too large to copy."""
    return array if pickles_by_path(array) else array.copy()


def read_only(array: NDArray[Any] | None) -> NDArray[Any] | None:
    """Return a view that cannot be written to."""
    return None if array is None else np.broadcast_to(array, array.shape)


def as_weights(values: ArrayLike, length: int, name: str = "weights") -> NDArray[Any]:
    """Return a contiguous float32 or float64 vector, whose values are not checked yet."""
    weights = as_vector(values, name, length)
    if weights.dtype in FLOATS:
        return np.ascontiguousarray(weights)
    if not np.can_cast(weights.dtype, np.float64, "same_kind"):
        raise TypeError(f"{name} must hold real numbers, not {weights.dtype}")
    return np.ascontiguousarray(cast(weights, np.float64, name))


def reorder(values: Any, order: StoredIds) -> Any:
    """`values[order]`, with the cache misses overlapped. `values` may be None."""
    if values is None:
        return None
    return DenseRows(values, 0, "the graph's arrays", Pool()).take_many([order])[0]


def count_nodes(
    ends: Sequence[StoredIds], num_nodes: int | None, node_times: ArrayLike | None
) -> int:
    """The number of nodes: as given, or as the times or else the ids in `ends` imply."""
    if num_nodes is not None:
        return whole_number("num_nodes", num_nodes, most=MAX_NODES)
    if node_times is not None:
        return len(as_vector(node_times, "node_times"))
    count = max((int(ids.max()) + 1 for ids in ends if ids.size), default=0)
    # Ids such as hashes would otherwise fill the memory with empty rows.
    if count > max(UNDOUBTED_NODES, UNDOUBTED_NODES_PER_END * sum(map(len, ends))):
        raise ValueError(
            f"the largest id is {count - 1}, so nearly all nodes would have no edges. Renumber "
            "the ids from 0, for example with numpy.unique, or confirm this by passing num_nodes."
        )
    return max(count, 0)
