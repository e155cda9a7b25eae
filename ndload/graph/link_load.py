"""The load that samples around pairs of nodes, for `LinkIter` and `LinkNeighborLoader` alike."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from ndload._base.arrays import as_array, is_sparse
from ndload._base.lazy import lazy
from ndload._core.engine.shuffle import derive
from ndload.engine.batch import LABEL_NAME
from ndload.engine.plans.base import checksum
from ndload.graph.base import PLAIN
from ndload.graph.batches import LinkBatch
from ndload.graph.checks import as_ids, check_range
from ndload.graph.names import find_relation, reverses_of
from ndload.graph.negatives import Negatives
from ndload.graph.sampled import SampledLoad, Sampling

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from ndload.engine.load import Step
    from ndload.graph.base import BaseGraph, Ids, Relation

    Pairs = tuple[ArrayLike, ArrayLike] | ArrayLike
    Relations = Relation | str | Sequence[Relation | str]


class LinkLoad(SampledLoad[LinkBatch]):
    """Sample i is the i-th of `pairs`, with its negatives. Most arguments are as for `LinkIter`.

    Args:
        amount: The negatives for each real pair. A batch's number of them is rounded up.
        mode: What a negative is. A "target" is a new target for the real pair's source. So is a
            "triplet", but in a disjoint sample it shares that source's seed. A "pair" is all new.
        sees_present: Whether a pair sees the edges of its own time, as in PyG.
    """

    def __init__(
        self,
        graph: BaseGraph,
        pairs: Pairs,
        sampling: Sampling,
        batch_size: int,
        *,
        relation: Relation | str | None = None,
        amount: float = 1,
        mode: Literal["target", "triplet", "pair"] = "target",
        known_edges: Pairs | None = None,
        hide_targets: bool = True,
        reverse_relations: Relations | None = None,
        features: object = None,
        edge_features: object = None,
        labels: object = None,
        times: ArrayLike | None = None,
        sees_present: bool = False,
    ) -> None:
        self.relation = relation = _pairs_relation(graph, relation)
        self.src, self.dst = _checked_pairs(graph, relation, pairs, "")
        count = len(self.src)
        super().__init__(graph, count, sampling, batch_size, features, edge_features, times)
        self.amount, self.mode, self.hide_targets = amount, mode, hide_targets
        num_pairs = self.batch_size + math.ceil(self.batch_size * amount)
        self.num_seeds = 2 * num_pairs
        self.step_bytes = self.estimate_bytes(self.num_seeds)
        self._limits = graph._last_visible(times, count, before=not sees_present)

        known = [(self.src, self.dst)]
        if known_edges is not None:
            known.append(_checked_pairs(graph, relation, known_edges, "known_edges "))
        self._negatives = Negatives(graph, relation, known) if amount else None
        if self._negatives is not None:  # Raise now if there are none.
            self._negatives.draw(self.src[:1], None, 0)

        numbers = {key: number for number, key in enumerate(graph._relations)}
        reverses = _reverses(graph, relation, reverse_relations)
        # Where a pair's reverse is hidden in its own relation, so are the mirrors of that reverse.
        forwards = reverses if relation in reverses else [relation]
        self._hidden_in = [numbers[key] for key in forwards] if hide_targets else []
        self._reverses_hidden_in = [numbers[key] for key in reverses] if hide_targets else []

        if is_sparse(labels):
            raise TypeError("the labels of pairs must be dense; see toarray()")
        if labels is None:
            labels = np.broadcast_to(np.float32(1), count)
        self._labels = self._field(labels, LABEL_NAME)
        if len(self._labels) != count:
            raise ValueError(f"there are {len(self._labels)} labels for {count} pairs")
        self._declare_labels([self._labels.describe(num_pairs)])

    def identity(self) -> dict[str, str]:
        return {"samples": f"pairs {self._checksum}"}

    @lazy
    def _checksum(self) -> str:
        return checksum(self.src, self.dst)

    def batch(self, step: Step) -> LinkBatch:
        size = len(step.index)
        count = math.ceil(size * self.amount)
        samples = np.resize(step.index, size + count)  # the sample that each pair belongs to
        src, dst = self.src[step.index], self.dst[step.index]
        label = self._labels.take(step.index)
        hidden = [(number, src, dst) for number in self._hidden_in]
        hidden += [(number, dst, src) for number in self._reverses_hidden_in]
        limits = None if self._limits is None else self._limits[samples]
        if self._negatives is not None:
            own_limits = None if limits is None else limits[size:]
            sources = self.src[samples[size:]]
            if self.mode == "pair":
                sources = self._negatives.draw_sources(count, own_limits, derive(step.seed, 2))
            sources, targets = self._negatives.draw(sources, own_limits, derive(step.seed, 1))
            if self.mode != "triplet":
                src = np.concatenate([src, sources])
            dst = np.concatenate([dst, targets])
            label = np.concatenate([label, np.zeros((count, *label.shape[1:]), label.dtype)])
        if limits is not None:
            limits = np.concatenate([limits[: len(src)], limits])
        seeds, places = self._seeds_for(src, dst)
        subgraph = self.graph._sample(seeds, self.settings, step.seed, limits, hidden)
        batch = self._gather(LinkBatch, subgraph, [label], step.index)
        if self.mode == "triplet":
            places = np.concatenate([np.resize(places[:size], len(dst)), places[size:]])
        batch.pairs = places.reshape(2, -1)
        return batch

    def _seeds_for(self, src: Ids, dst: Ids) -> tuple[list[tuple[int, Ids]], Ids]:
        """Return the seeds by type, and the positions among them of `src` and then of `dst`."""
        source_type, _, target_type = self.relation
        ends = {source_type: src, target_type: dst}
        if source_type == target_type:
            ends = {source_type: np.concatenate([src, dst])}
        seeds, places = [], []
        for kind, ids in ends.items():
            if self.settings.disjoint:
                place = np.arange(len(ids), dtype=np.int64)
            else:  # Each copy of a repeated seed would be expanded.
                ids, place = np.unique(ids, return_inverse=True)
            seeds.append((self.graph._type_numbers[kind], ids))
            places.append(place)
        return seeds, np.concatenate(places)


def _pairs_relation(graph: BaseGraph, relation: Relation | str | None) -> Relation:
    if not graph._is_typed():
        if relation is not None:
            raise ValueError(f"relation={relation!r} was given, but only a HeteroGraph has them")
        return PLAIN
    if relation is None and len(graph._relations) == 1:
        return next(iter(graph._relations))
    if relation is None:
        raise ValueError(f"pass relation=, the one of {list(graph._relations)} that the pairs are")
    return find_relation(relation, graph._relations)


def _reverses(graph: BaseGraph, relation: Relation, given: Relations | None) -> list[Relation]:
    possible = reverses_of(relation, graph._relations)
    if given is None:
        return possible
    if isinstance(given, str) or given in possible:
        given = [given]
    reverses = [find_relation(key, graph._relations) for key in given]
    if wrong := [key for key in reverses if key not in possible]:
        raise ValueError(f"{wrong[0]} does not lead from {relation[2]!r} to {relation[0]!r}")
    return reverses


def _checked_pairs(
    graph: BaseGraph, relation: Relation, pairs: Pairs, name: str
) -> tuple[Ids, Ids]:
    """Return private int64 copies of the two ends."""
    if not isinstance(pairs, list | tuple):
        pairs = () if is_sparse(pairs) else np.atleast_1d(as_array(pairs))
    if len(pairs) != 2:
        raise ValueError(f"{name}must be a pair (src, dst), or an array of shape (2, n)")
    src = as_ids(pairs[0], f"{name}src").astype(np.int64)
    dst = as_ids(pairs[1], f"{name}dst", len(src)).astype(np.int64)
    check_range(src, f"{name}src", graph._sizes[relation[0]])
    check_range(dst, f"{name}dst", graph._sizes[relation[2]])
    return src, dst
