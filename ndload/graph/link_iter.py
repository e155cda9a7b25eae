"""Batches of node pairs with their sampled neighbourhoods, for link prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.arguments import whole_number
from ndload._base.arrays import as_array, is_sparse
from ndload._core.engine.shuffle import derive
from ndload.arrays.field import Field
from ndload.engine.batch import LABEL_NAME, DataBatch
from ndload.engine.indexed import releases_gil
from ndload.graph.base import PLAIN
from ndload.graph.checks import as_ids, check_range
from ndload.graph.names import find_relation, reverses_of
from ndload.graph.negatives import Negatives
from ndload.graph.sampled import SampledIter, check_graph

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from ndload.graph.base import BaseGraph, Ids, Relation
    from ndload.graph.graph import Graph
    from ndload.graph.hetero import HeteroGraph


class LinkIter(SampledIter):
    """Batches of real and negative pairs of nodes, each with a subgraph sampled around them.

    `batch.pairs`, of shape (2, m), holds positions in `batch.subgraph.nodes`: the batch's b real
    pairs, then `num_negatives` blocks of b negatives, so that pair j belongs to sample j % b.
    `batch.label[0]` is 1 for a real pair and 0 for a negative.

    Args:
        graph: A `Graph` or a `HeteroGraph`.
        src: The source of each pair. The pairs may be edges of the graph, or held out of it.
        dst: The target of each pair.
        fanouts: As for `sample_neighbors`, like `replace`, `disjoint` and `strategy`.
        batch_size: The number of real pairs in one rank's batch.
        num_negatives: How many negatives go with each pair. They keep its source, and are never
            an edge of the graph, of the given pairs or of `known_edges`.
        known_edges: `(src, dst)` of further edges that must not be drawn as negatives.
        hide_targets: Leave the batch's real pairs, their reverses and their parallel copies out of
            the graph while sampling.
        features: As for `NeighborIter`, like `edge_features`.
        labels: A label for each pair, in place of 1.
        times: A time for each pair. It sees only what came strictly earlier.
        relation: For a `HeteroGraph`, the relation that the pairs belong to.
        reverse_relations: Those in which the reverses are hidden. By default, all that lead from
            the pairs' target type to their source type.
        **options: `shuffle`, `seed`, `last_batch_handle`, `num_parts`, `part_index` and
            `num_threads`.
    """

    def __init__(
        self,
        graph: Graph | HeteroGraph,
        src: ArrayLike,
        dst: ArrayLike,
        fanouts: Any,
        batch_size: int,
        *,
        num_negatives: int = 1,
        known_edges: Any = None,
        hide_targets: bool = True,
        features: Any = None,
        edge_features: Any = None,
        labels: Any = None,
        replace: bool = False,
        disjoint: bool = False,
        times: Any = None,
        strategy: str = "uniform",
        relation: Relation | str | None = None,
        reverse_relations: Sequence[Relation | str] | None = None,
        **options: Any,
    ) -> None:
        check_graph(graph)
        self.relation = relation = _pairs_relation(graph, relation)
        self._src, self._dst = _checked_pairs(graph, relation, (src, dst), "")
        super().__init__(len(self._src), batch_size, **options)
        self._set_up(graph, fanouts, features, edge_features, replace, disjoint, strategy)
        self._set_times(times, before=True)
        self._types = graph._type_numbers[relation[0]], graph._type_numbers[relation[2]]

        self.num_negatives = whole_number("num_negatives", num_negatives)
        known = [(self._src, self._dst)]
        if known_edges is not None:
            known.append(_checked_pairs(graph, relation, known_edges, "known_edges "))
        self._negatives = Negatives(graph, relation, known) if self.num_negatives else None
        if self._negatives is not None:  # Raise now if there are none.
            self._negatives.draw(self._src[:1], None, 0)

        numbers = {key: number for number, key in enumerate(graph._relations)}
        reverses = _reverses(graph, relation, reverse_relations)
        # Where a pair's reverse is hidden in its own relation, so are the mirrors of that reverse.
        forwards = reverses if relation in reverses else [relation]
        self._hidden_in = [numbers[key] for key in forwards] if hide_targets else []
        self._reverses_hidden_in = [numbers[key] for key in reverses] if hide_targets else []

        if is_sparse(labels):
            raise TypeError("the labels of pairs must be dense; see toarray()")
        ones = np.broadcast_to(np.float32(1), self.num_samples)
        self._label_rows = Field(ones if labels is None else labels, LABEL_NAME, self._pool)
        if len(self._label_rows) != self.num_samples:
            raise ValueError(f"there are {len(self._label_rows)} labels for {len(self._src)} pairs")
        self._set_labels([self._label_rows.describe(int(batch_size) * (1 + self.num_negatives))])

    @releases_gil
    def load(self, index: Ids, seed: int) -> DataBatch:
        """Sample around the pairs that `index` names, and their negatives."""
        src, dst, label = self._src[index], self._dst[index], self._label_rows.take(index)
        hidden = [(number, src, dst) for number in self._hidden_in]
        hidden += [(number, dst, src) for number in self._reverses_hidden_in]
        limits = None
        if self._limits is not None:
            limits = np.tile(self._limits[index], 2 * (1 + self.num_negatives))
        if self._negatives is not None:
            sources = np.tile(src, self.num_negatives)
            own_limits = None if limits is None else limits[: len(sources)]
            sources, targets = self._negatives.draw(sources, own_limits, derive(seed, 1))
            src, dst = np.concatenate([src, sources]), np.concatenate([dst, targets])
            label = np.concatenate([label, np.zeros((len(sources), *label.shape[1:]), label.dtype)])
        seeds, places = self._seeds_for(src, dst)
        batch = self._sample_batch(index, seeds, seed, limits, [label], hidden)
        batch.pairs = places.reshape(2, -1)
        return batch

    def _seeds_for(self, src: Ids, dst: Ids) -> tuple[list[tuple[int, Ids]], Ids]:
        """Return the seeds by type, and the positions among them of `src` and then of `dst`."""
        source_type, target_type = self._types
        ends = {source_type: src, target_type: dst}
        if source_type == target_type:
            ends = {source_type: np.concatenate([src, dst])}
        seeds, places = [], []
        for kind, ids in ends.items():
            if self._settings.disjoint:
                place = np.arange(len(ids), dtype=np.int64)
            else:  # Each copy of a repeated seed would be expanded.
                ids, place = np.unique(ids, return_inverse=True)
            seeds.append((kind, ids))
            places.append(place)
        return seeds, np.concatenate(places)


def _pairs_relation(graph: BaseGraph, relation: Any) -> Relation:
    if not graph._is_typed():
        if relation is not None:
            raise ValueError(f"relation={relation!r} was given, but only a HeteroGraph has them")
        return PLAIN
    if relation is None and len(graph._relations) == 1:
        return next(iter(graph._relations))
    if relation is None:
        raise ValueError(f"pass relation=, the one of {list(graph._relations)} that the pairs are")
    return find_relation(relation, graph._relations)


def _reverses(graph: BaseGraph, relation: Relation, given: Any) -> list[Relation]:
    possible = reverses_of(relation, graph._relations)
    if given is None:
        return possible
    if isinstance(given, str) or given in possible:
        given = [given]
    reverses = [find_relation(key, graph._relations) for key in given]
    if wrong := [key for key in reverses if key not in possible]:
        raise ValueError(f"{wrong[0]} does not lead from {relation[2]!r} to {relation[0]!r}")
    return reverses


def _checked_pairs(graph: BaseGraph, relation: Relation, pairs: Any, name: str) -> tuple[Ids, Ids]:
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
