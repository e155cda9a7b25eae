"""Pairs of nodes that are not linked, as negative examples for link prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ndload._core.engine.shuffle import derive
from ndload._core.graph.draws import integers_below
from ndload._core.graph.finder import are_among
from ndload.graph.times import to_ticks

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from ndload.graph.base import BaseGraph, Ids, Relation

# How many draws keep the pair's source, and how many more replace both ends.
KEEPING_SOURCE, ANYWHERE = 32, 32


class Negatives:
    """Draws pairs that are neither edges of `relation` nor among the `known` lists of edges.

    Between nodes of one type, a self-loop and the reverse of a known edge do not count either.
    """

    def __init__(
        self, graph: BaseGraph, relation: Relation, known: Sequence[tuple[Ids, Ids]]
    ) -> None:
        self.graph, self.relation = graph, relation
        self.num_sources, self.num_targets = graph._sizes[relation[0]], graph._sizes[relation[2]]
        self.one_type = relation[0] == relation[2]
        self.known = np.concatenate([self._keys(src, dst) for src, dst in known])
        self.known.sort()
        self.by_age: Ids | None = None
        if graph._clock is not None and relation[2] in graph._node_times:
            ticks = to_ticks(graph._node_times[relation[2]], graph._clock)
            self.by_age = np.argsort(ticks, kind="stable")
            self.births = ticks[self.by_age].astype(np.int64)
        self.all_free: Ids | None = None
        self.sources_by_age: tuple[Ids, Ids] | None = None
        if graph._clock is not None and relation[0] in graph._node_times:
            ticks = to_ticks(graph._node_times[relation[0]], graph._clock).astype(np.int64)
            self.sources_by_age = np.argsort(ticks, kind="stable"), np.sort(ticks)

    def draw_sources(self, count: int, limits: Ids | None, seed: int) -> Ids:
        """Return sources that are uniform among the nodes that exist by their limits."""
        if self.sources_by_age is None or limits is None:
            return integers_below(np.full(count, self.num_sources, np.int64), seed)
        nodes, births = self.sources_by_age
        return nodes[integers_below(births.searchsorted(limits, "right"), seed)]

    def draw(self, src: Ids, limits: Ids | None, seed: int) -> tuple[Ids, Ids]:
        """Return a negative pair for each source.

        The source stays, and its target is uniform among the nodes that exist by its limit. Where
        nearly all of those are linked to it, the pair is uniform among all negatives instead.
        """
        src, dst = src.copy(), np.empty_like(src)
        waiting = np.arange(len(src))
        attempt = 0
        while len(waiting):
            bounds = np.full(len(waiting), self.num_targets, np.int64)
            key = derive(seed, attempt)
            if attempt >= KEEPING_SOURCE + ANYWHERE and self._is_crowded():
                free = self._list_free()
                bounds[:] = free.shape[1]
                src[waiting], dst[waiting] = free[:, integers_below(bounds, key)]
                break
            if attempt < KEEPING_SOURCE and self.by_age is not None and limits is not None:
                bounds = self.births.searchsorted(limits[waiting], "right")
                dst[waiting] = self.by_age[integers_below(bounds, key)]
            else:
                dst[waiting] = integers_below(bounds, key)
            if attempt >= KEEPING_SOURCE:
                bounds[:] = self.num_sources
                src[waiting] = integers_below(bounds, derive(key, 0))
            ends = src[waiting], dst[waiting]
            linked = self.graph._relations[self.relation].finder.positions(*ends) >= 0
            waiting = waiting[linked | self._is_known(*ends)]
            attempt += 1
        return src, dst

    def _keys(self, src: Ids, dst: Ids) -> Ids:
        # A product that wraps round can only rule out one pair too many, of over 2**63.
        if self.one_type:
            src, dst = np.minimum(src, dst), np.maximum(src, dst)
        return src * self.num_targets + dst

    def _is_known(self, src: Ids, dst: Ids) -> NDArray[np.bool_]:
        found = are_among(self._keys(src, dst), self.known)
        return found | (src == dst) if self.one_type else found

    def _is_crowded(self) -> bool:
        """Whether half of all pairs may be ruled out. If not, drawing on will soon succeed."""
        edges = self.graph._relations[self.relation]
        ruled_out = len(edges.indices) + 2 * len(self.known) + self.num_targets
        return self.num_sources * self.num_targets <= 2 * ruled_out

    def _list_free(self) -> Ids:
        """Every negative pair. In a crowded graph that takes no more room than its edges."""
        if self.all_free is None:
            edges = self.graph._relations[self.relation]
            free = np.ones((self.num_sources, self.num_targets), np.bool_)
            free[edges.indices, np.repeat(np.arange(self.num_targets), np.diff(edges.indptr))] = 0
            pairs = np.array(free.nonzero(), np.int64)
            self.all_free = pairs[:, ~self._is_known(*pairs)]
        if self.all_free.size == 0:
            raise ValueError(
                "there are no negatives to draw: every pair of nodes is an edge of the graph, "
                "of the given pairs or of known_edges. Pass num_negatives=0."
            )
        return self.all_free
