"""What `Graph` and `HeteroGraph` share. A plain graph has one node type and one relation."""

from __future__ import annotations

import contextlib
import operator
import reprlib
from collections.abc import Mapping, Set
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ndload._core.neighbors import Sampler
from ndload._core.pool import Pool
from ndload.formats.mapped import by_path
from ndload.graph import storage
from ndload.graph.edges import Edges, snapshot
from ndload.graph.times import as_times, common_clock, last_visible

if TYPE_CHECKING:
    import os
    from collections.abc import Iterator, Sequence

    from numpy.typing import ArrayLike, NDArray

    Ids = NDArray[np.int64]
    Relation = tuple[str, str, str]

PLAIN = ("", "", "")
MAX_FANOUT = (1 << 31) - 1


class Settings:
    """How to sample: the checked arguments that stay the same from batch to batch."""

    __slots__ = ("disjoint", "fanouts", "last", "max_expanded", "node_weights", "replace")

    def __init__(
        self, fanouts: Ids, replace: bool, disjoint: bool, timed: bool, strategy: str
    ) -> None:
        if strategy not in ("uniform", "last", "recent"):
            raise ValueError(f"strategy must be 'uniform' or 'last', not {strategy!r}")
        self.fanouts = fanouts
        self.replace = bool(replace)
        self.disjoint = bool(disjoint) or timed
        self.last = strategy != "uniform"
        # For MXNet's operators; see `Sampler.sample`.
        self.max_expanded = 1 << 62
        self.node_weights: NDArray[Any] | None = None
        if self.last and not timed:
            raise ValueError(f"strategy={strategy!r} needs a graph with times, and seed times")
        if self.last and replace:
            raise ValueError(f"strategy={strategy!r} draws nothing, so replace must be False")


def as_fanouts(fanouts: Sequence[int]) -> list[int]:
    """Return one relation's fanouts, checked."""
    try:
        if type(fanouts) is not list and isinstance(fanouts, Mapping | Set):
            raise TypeError
        counts = list(map(operator.index, fanouts))
    except TypeError:
        raise TypeError(
            "fanouts must be a list with an integer for each hop, such as [10, 5], "
            f"not {reprlib.repr(fanouts)}"
        ) from None
    if len(counts) > 32 and len(set(counts)) > len(counts) // 2:
        raise ValueError(
            f"fanouts has {len(counts)} entries that look like node ids, {reprlib.repr(counts)}; "
            "the nodes come first, and then a fanout for each hop"
        )
    for count in counts:
        if not -1 <= count <= MAX_FANOUT:
            raise ValueError(f"a fanout must be in [0, {MAX_FANOUT}], or -1 for all, not {count}")
    return counts


@contextlib.contextmanager
def naming(part: Relation | str) -> Iterator[None]:
    """Put the node type or relation that is at fault before an error's message."""
    try:
        yield
    except (IndexError, TypeError, ValueError) as error:
        if any(part):
            error.args = (f"{part!r}: {error}",)
        raise


class BaseGraph:
    """Node types, relations between them, and the sampler that reads them."""

    def _build(
        self,
        sizes: dict[str, int],
        relations: dict[Relation, Edges],
        node_times: Mapping[str, ArrayLike],
        *,
        prepared: bool = False,
    ) -> None:
        self._sizes = sizes
        self._relations = relations
        self._node_times: dict[str, NDArray[Any]] = {}
        for kind, times in node_times.items():
            with naming(kind):
                self._node_times[kind] = snapshot(as_times(times, "node_times", sizes[kind]))
        edge_times = [edges.edge_times for edges in relations.values()]
        self._clock = common_clock([*self._node_times.values(), *edge_times])
        for relation, edges in relations.items():
            source, _, target = relation
            with naming(relation):
                if len(edges.indptr) != sizes[target] + 1:
                    raise ValueError(
                        f"indptr has {len(edges.indptr)} entries, "
                        f"but {sizes[target]} nodes need {sizes[target] + 1}"
                    )
                if prepared:
                    edges.pin(sizes[source])
                else:
                    edges.prepare(sizes[source], self._node_times.get(source), self._clock)
        self._type_numbers = numbers = {kind: number for number, kind in enumerate(sizes)}
        self._pool = Pool()
        self._spare_maps: list[Any] = []
        links = [(numbers[key[0]], numbers[key[2]], edges.csr) for key, edges in relations.items()]
        self._sampler = Sampler(sizes.values(), links, self._pool)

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

    def _settings(
        self, fanouts: Any, replace: bool, disjoint: bool, strategy: str = "uniform"
    ) -> Settings:
        table = self._fanout_table(fanouts)
        return Settings(table, replace, disjoint, self._clock is not None, strategy)

    def _sample(
        self,
        seeds: Sequence[tuple[int, Ids]],
        settings: Settings,
        seed: int,
        times: Ids | None,
        hidden: Sequence[tuple[int, Ids, Ids]] = (),
    ) -> Any:
        """Sample from checked arguments, in which types and relations go by number."""
        nodes, edges = self._sampler.sample(
            seeds,
            settings.fanouts,
            seed,
            settings.replace,
            settings.disjoint,
            settings.last,
            times,
            hidden,
            settings.max_expanded,
            settings.node_weights,
        )
        return self._subgraph(nodes, edges)

    def _fanout_table(self, fanouts: Any) -> Ids:
        """Return fanouts with a row for each hop and a column for each relation."""
        raise NotImplementedError

    def _subgraph(self, nodes: list[Any], edges: list[Any]) -> Any:
        """Wrap what the sampler returned."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph, with its edge ids, weights and times, as an NDArray file."""
        storage.write(path, self._parts())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, mmap: bool = False) -> Self:
        """Read a graph that `save` wrote.

        With `mmap=True` it opens at once, is read as it is used, and is shared between processes.
        """
        graph = cls.__new__(cls)
        with storage.read(path, cls._is_typed(), mmap) as parts:
            graph._restore(parts, prepared=False)
        return graph

    @classmethod
    def _is_typed(cls) -> bool:
        return False

    def _parts(self) -> storage.Parts:
        arrays = {relation: edges.arrays() for relation, edges in self._relations.items()}
        return self._sizes, arrays, self._node_times

    def _restore(self, parts: storage.Parts, *, prepared: bool) -> None:
        sizes, arrays, node_times = parts
        relations = {relation: Edges(**own) for relation, own in arrays.items()}
        self._build(sizes, relations, node_times, prepared=prepared)

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        # Public attributes are ones that a user or a subclass added.
        added = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return by_path(self._parts()), by_path(added)

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        self._restore(state[0], prepared=True)
        vars(self).update(state[1])

    def __copy__(self) -> Self:
        graph = type(self).__new__(type(self))
        vars(graph).update(vars(self))
        return graph
