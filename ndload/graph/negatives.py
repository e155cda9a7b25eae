"""Pairs of nodes that are not linked, as negative examples for link prediction.

Times here are limits: the last tick that a pair may know of, or `LATEST` in a graph without times.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._core.engine.shuffle import derive
from ndload._core.graph.draws import integers_below
from ndload._core.graph.finder import positions_in
from ndload.graph.base import BaseGraph
from ndload.graph.checks import Ids
from ndload.graph.edges import as_weights
from ndload.graph.names import Relation
from ndload.graph.times import EARLIEST, to_ticks

Floats = NDArray[np.float64]


MAX_ROUND = 1 << 16  # Draws at once, which keeps their arrays in the cache.
MAX_LISTED = 1 << 25  # Pairs. Listing so many takes some seconds, and about 2 GB.


class Candidates:
    """The nodes that one end of a negative is drawn from.

    They are in order of age, so that those that exist at a time are the first so many.
    """

    def __init__(self, graph: BaseGraph, kind: str, weights: ArrayLike | None = None) -> None:
        self._count = graph._sizes[kind]
        self._nodes: Ids | None = None  # None stands for all, in the order of their ids.
        self._births: Ids | None = None
        self._weights: Floats | None = None
        if weights is not None:
            self._weights = _checked_weights(weights, self._count)
            self._nodes = np.flatnonzero(self._weights)
            self._count = len(self._nodes)
        if graph._clock is not None and kind in graph._node_times:
            nodes = self._nodes_at(np.arange(self._count))
            births = to_ticks(graph._node_times[kind], graph._clock)[nodes].astype(np.int64)
            order = np.argsort(births, kind="stable")
            self._nodes, self._births = nodes[order], births[order]
        if self._weights is not None:
            self._sums = self._weights[self._nodes].cumsum()

    def count(self, limits: Ids) -> Ids:
        """Return how many exist by each limit."""
        if self._births is None:
            return np.full(len(limits), self._count, np.int64)
        return self._births.searchsorted(limits, "right")

    def draw(self, limits: Ids, seed: int) -> Ids:
        """Return a node for each limit, by which at least one must exist."""
        if self._weights is None:
            return self._nodes_at(integers_below(self.count(limits), seed))
        return self._nodes_at(_draw_by_sums(self._sums, self.count(limits), seed))

    def listed(self, limit: int) -> tuple[Ids, Floats]:
        """Return all that exist by a limit, and their weights."""
        nodes = self._nodes_at(np.arange(self.count(np.array([limit]))[0]))
        return nodes, np.ones(len(nodes)) if self._weights is None else self._weights[nodes]

    def _nodes_at(self, places: Ids) -> Ids:
        return places if self._nodes is None else self._nodes[places]


class Links:
    """Tells which pairs are linked by a time: as edges of the graph, or as further known pairs.

    Later links do not count. If they were never negatives, a model would learn which they are.
    Between nodes of one type, a self-loop and the reverse of a known pair count too.

    Args:
        pairs: The sources and targets of the real pairs.
        limits: From when each of them counts, or None for always.
        known: More sources and targets, which always count.
    """

    def __init__(
        self,
        graph: BaseGraph,
        relation: Relation,
        pairs: tuple[Ids, Ids],
        limits: Ids | None,
        known: tuple[Ids, Ids],
    ) -> None:
        self._graph, self._relation = graph, relation
        self._one_type, self._num_targets = relation[0] == relation[2], graph._sizes[relation[2]]
        keys = np.concatenate([self._keys_of(*pairs), self._keys_of(*known)])
        #: At least the number of pairs that are ever linked.
        self.bound = len(graph._relations[relation].indices) + 2 * len(keys) + self._num_targets
        self._since: Ids | None = None
        if limits is None:
            keys.sort()
            self._keys = keys
        else:
            order = np.argsort(keys)
            self._keys, starts = np.unique(keys[order], return_index=True)
            since = np.concatenate([limits, np.full(len(known[0]), EARLIEST)])
            self._since = np.minimum.reduceat(since[order], starts)

    def contain(self, src: Ids, dst: Ids, limits: Ids) -> NDArray[np.bool_]:
        edges = self._graph._relations[self._relation]
        ticks = None if edges.edge_times is None else edges.ticks
        # Rows are sorted by time, so the first edge between two nodes is their earliest.
        linked = _found_by(edges.finder.positions(src, dst), ticks, limits)
        linked |= _found_by(positions_in(self._keys_of(src, dst), self._keys), self._since, limits)
        return linked | (src == dst) if self._one_type else linked

    def _keys_of(self, src: Ids, dst: Ids) -> Ids:
        # A product that wraps round can only rule out one pair too many, of over 2**63.
        if self._one_type:
            src, dst = np.minimum(src, dst), np.maximum(src, dst)
        return src * self._num_targets + dst


class Negatives:
    """Draws pairs of candidates that are not `links`, each in proportion to its ends' weights.

    This is rejection sampling. Once it has failed about as often as there are pairs to choose
    from, those are listed instead, so that it ends however few are free.

    Args:
        links: None lets every pair pass.
        may_replace_source: Whether a source that has no negative gives way to one that has.
    """

    def __init__(
        self,
        sources: Candidates,
        targets: Candidates,
        links: Links | None,
        may_replace_source: bool,
    ) -> None:
        self._sources, self._targets, self._links = sources, targets, links
        self._may_replace_source = may_replace_source

    def check(self, src: Ids, limits: Ids) -> None:
        """Raise now, rather than in the middle of an epoch, if a pair can have no negative."""
        kept = None if self._may_replace_source else src
        sizes = self._count_pairs(kept, limits)
        if not sizes.all():
            raise _no_negatives(src[sizes.argmin()])
        doubtful = np.flatnonzero(sizes <= (0 if self._links is None else self._links.bound))
        if kept is None:  # Links never go, so of the times with the same candidates, try the last.
            doubtful = doubtful[np.argsort(limits[doubtful])]
            doubtful = doubtful[np.diff(sizes[doubtful], append=0) != 0]
        for start in range(0, len(doubtful), MAX_ROUND):
            part = doubtful[start : start + MAX_ROUND]
            self.draw(None if kept is None else kept[part], limits[part], 0)

    def draw(self, kept: Ids | None, limits: Ids, seed: int) -> tuple[Ids, Ids]:
        """Return a negative for each limit. Their sources are `kept`, or else drawn too."""
        src, dst, linked = self._try(kept, limits, seed)
        waiting, tries, failures = linked.nonzero()[0], 1, 0
        while len(waiting):
            seed, first = derive(seed, 0), waiting[0]
            cost = min(self._count_pairs(kept, limits[[first]])[0], MAX_LISTED) if failures else 1
            if failures >= cost:
                failures -= cost  # What is left pays for the next list.
                alike = limits[waiting] == limits[first]
                if kept is not None:
                    alike &= kept[waiting] == kept[first]
                done, source = waiting[alike], None if kept is None else kept[first]
                src[done], dst[done] = self._draw_from_list(source, limits[first], len(done), seed)
            else:
                tries = max(min(4 * tries, MAX_ROUND // len(waiting)), 1)
                places = waiting.repeat(tries)
                sources, targets, failed = self._try(
                    None if kept is None else kept[places], limits[places], seed
                )
                done = places[~failed]  # A place's last success stays, which is as good as any.
                src[done], dst[done] = sources[~failed], targets[~failed]
                failures = 0 if len(done) else failures + len(places)
            linked[done] = False
            waiting = waiting[linked[waiting]]
        return src, dst

    def _count_pairs(self, kept: Ids | None, limits: Ids) -> Floats:
        counts = self._targets.count(limits).astype(np.float64)  # A product may exceed int64.
        return counts * self._sources.count(limits) if kept is None else counts

    def _try(self, kept: Ids | None, limits: Ids, seed: int) -> tuple[Ids, Ids, NDArray[np.bool_]]:
        """Return the ends of one pair for each limit, and whether they are linked."""
        src = self._sources.draw(limits, derive(seed, 2)) if kept is None else kept.copy()
        dst = self._targets.draw(limits, derive(seed, 1))
        if self._links is None:
            return src, dst, np.zeros(len(src), np.bool_)
        return src, dst, self._links.contain(src, dst, limits)

    def _draw_from_list(
        self, source: int | None, limit: int, count: int, seed: int
    ) -> tuple[Ids, Ids]:
        assert self._links is not None  # Otherwise no draw fails.
        targets, target_weights = self._targets.listed(limit)
        sources, source_weights = np.array([source]), np.ones(1)
        if source is None:
            sources, source_weights = self._sources.listed(limit)
            if len(sources) * len(targets) > MAX_LISTED:
                raise _no_negatives(source)
        src, dst = np.repeat(sources, len(targets)), np.tile(targets, len(sources))
        free = np.flatnonzero(~self._links.contain(src, dst, np.full(len(src), limit)))
        if len(free):
            sums = np.outer(source_weights, target_weights).ravel()[free].cumsum()
            chosen = free[_draw_by_sums(sums, np.full(count, len(free)), derive(seed, 1))]
            return src[chosen], dst[chosen]
        if source is None or not self._may_replace_source:
            raise _no_negatives(source)
        return self.draw(None, np.full(count, limit), derive(seed, 1))


def _checked_weights(values: ArrayLike, count: int) -> Floats:
    weights = as_weights(values, count, "the weights of negatives").astype(np.float64)
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise ValueError("the weights of negatives must be finite, at least 0, and not all 0")
    scaled: Floats = weights / weights.max()  # so that the product of two cannot overflow
    return scaled


def _draw_by_sums(sums: Floats, counts: Ids, seed: int) -> Ids:
    """Return a position below each count, by the weights whose running sums are `sums`."""
    steps = 1 << 53  # as many as a float64 tells apart below 1
    fractions = integers_below(np.full(len(counts), steps), seed) / steps
    return np.minimum(sums.searchsorted(fractions * sums[counts - 1], "right"), counts - 1)


def _found_by(positions: Ids, ticks: Ids | None, limits: Ids) -> NDArray[np.bool_]:
    """Return whether each position is not -1, and its tick is within its limit."""
    found = positions >= 0
    if ticks is not None:
        found[found] = ticks[positions[found]] <= limits[found]
    return found


def _no_negatives(source: int | None) -> ValueError:
    subject = "the sources are" if source is None else f"source {source} is"
    return ValueError(
        f"there are no negatives to draw for one of the pairs: {subject} linked to every target "
        "that has a weight above 0 and exists by its time. Leave such pairs out (with node times, "
        "they are the earliest), give negatives= yourself, or pass check_negatives=False"
    )
