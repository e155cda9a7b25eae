"""The load that samples around pairs of nodes, for `LinkIter` and `LinkNeighborLoader` alike."""

import math
from collections import Counter
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ndload._base.arrays import as_array, is_sparse
from ndload._base.lazy import lazy
from ndload._core.engine.shuffle import derive
from ndload.engine.batch import LABEL_NAME
from ndload.engine.load import Step
from ndload.engine.plans.base import checksum
from ndload.graph.base import BaseGraph, HiddenEdges
from ndload.graph.batches import LinkBatch
from ndload.graph.checks import Ids, as_ids, check_range
from ndload.graph.hiding import Relations, check_future, sides_of
from ndload.graph.hop_rules import HopRules
from ndload.graph.names import PLAIN, Relation, find_relation
from ndload.graph.negatives import Candidates, Links, Negatives
from ndload.graph.sampled import Features, SampledLoad
from ndload.graph.times import LATEST

Pairs = tuple[ArrayLike, ArrayLike] | ArrayLike


class NegativeRule(NamedTuple):
    """What negatives a user asked for."""

    #: A "target" is a new target for the real pair's source. So is a "triplet", but it never has
    #: another source, nor a seed of its own for it. A "pair" has two new ends.
    mode: Literal["target", "triplet", "pair"] = "target"
    #: How many go with each real pair; a batch's number is rounded up. None is 1, or all `given`.
    amount: float | None = None
    given: ArrayLike | None = None  # a row of targets for each real pair
    source_weights: ArrayLike | None = None
    target_weights: ArrayLike | None = None
    checked: bool = True
    known_edges: Pairs | None = None


class LinkLoad(SampledLoad[LinkBatch[Any]]):
    """Sample i is the i-th of `pairs`, with its negatives. Most arguments are as for `LinkIter`.

    Args:
        sees_present: Whether a pair sees the other edges of its own time, as in PyG.
        own_times: The time of each pair's own edge, if that is known and may differ from `times`.
    """

    def __init__(
        self,
        graph: BaseGraph,
        pairs: Pairs,
        rules: HopRules,
        batch_size: int,
        negatives: NegativeRule,
        *,
        relation: Relation | str | None = None,
        hide_targets: bool = True,
        reverse_relations: Relations | None = None,
        features: Features | None = None,
        labels: object = None,
        times: ArrayLike | None = None,
        sees_present: bool = False,
        own_times: ArrayLike | None = None,
    ) -> None:
        self.relation = relation = _pairs_relation(graph, relation)
        self.src, self.dst = _checked_pairs(graph, relation, pairs, "")
        count = len(self.src)
        super().__init__(graph, count, rules, batch_size, times, features)
        # In ticks: each pair's time, the last that its sample sees, and the time of its own edge.
        self._present = self._visible = self._own = graph._last_visible(times, count)
        if not sees_present:
            self._visible = graph._last_visible(times, count, before=True)
        if own_times is not None:
            self._own = graph._last_visible(own_times, count)

        self.hide_targets = hide_targets
        self.sides = sides_of(graph, relation, reverse_relations) if hide_targets else []
        if self._present is not None:
            for side in self.sides:
                check_future(graph, side, self.src, self.dst, self._present)
        if not sees_present:  # Then a timed edge of the pair's own is too late to be seen anyway.
            self.sides = [side for side in self.sides if not side.is_timed]

        self.mode, self._given, self._negatives = negatives.mode, None, None
        self._is_checked = negatives.checked and negatives.given is None
        self.amount = 1 if negatives.amount is None else negatives.amount
        if negatives.given is not None:
            self._given = _checked_negatives(negatives, count, graph._sizes[relation[2]])
            self.amount = self._given.shape[1]
        elif self.amount and count:
            self._negatives = self._make_negatives(negatives)

        num_pairs = self.batch_size + math.ceil(self.batch_size * self.amount)
        if is_sparse(labels):
            raise TypeError("the labels of pairs must be dense; see toarray()")
        if labels is None:
            labels = np.broadcast_to(np.float32(1), count)
        self._labels = self._per_sample(labels, LABEL_NAME, "pairs")
        seeds = Counter({relation[0]: num_pairs}) + Counter({relation[2]: num_pairs})
        self._declare(seeds, [self._labels], num_pairs)

    def _make_negatives(self, rule: NegativeRule) -> Negatives:
        graph, relation, links = self.graph, self.relation, None
        if rule.checked:
            more: Pairs = ([], []) if rule.known_edges is None else rule.known_edges
            known = _checked_pairs(graph, relation, more, "known_edges ")
            links = Links(graph, relation, (self.src, self.dst), self._present, known)
        elif rule.known_edges is not None:
            raise ValueError("known_edges has no effect with check_negatives=False")
        sources = Candidates(graph, relation[0], rule.source_weights)
        targets = Candidates(graph, relation[2], rule.target_weights)
        negatives = Negatives(sources, targets, links, may_replace_source=rule.mode != "triplet")
        if self._present is None:  # Pairs with one source are all alike.
            distinct = np.flatnonzero(np.bincount(self.src))
            negatives.check(distinct, np.full(len(distinct), LATEST))
        else:
            negatives.check(self.src, self._present)
        return negatives

    def identity(self) -> dict[str, str]:
        return {"samples": f"pairs {self._checksum}"}

    @lazy
    def _checksum(self) -> str:
        return checksum(self.src, self.dst)

    def batch(self, step: Step) -> LinkBatch:
        label = self._labels.take(step.index)
        size = len(step.index)
        count = math.ceil(size * self.amount)
        label = np.concatenate([label, np.zeros((count, *label.shape[1:]), label.dtype)])
        real = np.arange(size + count) % max(size, 1)  # the real pair that each pair goes with
        samples = step.index[real]
        src, dst = self.src[samples], self.dst[samples]
        if self._given is not None:
            dst[size:] = self._given[step.index].T.ravel()
        elif self._negatives is not None:
            kept = None if self.mode == "pair" else src[size:]
            now = np.full(count, LATEST) if self._present is None else self._present[samples[size:]]
            src[size:], dst[size:] = self._negatives.draw(kept, now, derive(step.seed, 1))

        # The seeds are the sources and then the targets. `ends` has each end's number among them.
        ends, num_sources = np.arange(2 * len(real)).reshape(2, -1), len(real)
        if self.mode == "triplet":
            ends, num_sources = np.stack([real, size + ends[0]]), size
        seeds, places = self._seeds_for(src[:num_sources], dst)
        limits = None
        if self._visible is not None:
            limits = self._visible[np.concatenate([samples[:num_sources], samples])]

        hidden = []
        for side in self.sides:
            # A drawn negative has been checked against its own relation, so it hides nothing there.
            num_hidden = size if self._is_checked and side.holds_targets else len(real)
            chosen, owners = self._hidden_pairs(real, ends, size, num_hidden)
            since = self._own[samples[chosen]] if side.is_timed and self._own is not None else None
            tail, head = (dst, src) if side.is_reversed else (src, dst)
            hidden.append(HiddenEdges(side.number, tail[chosen], head[chosen], owners, since))

        batch = self._sample(LinkBatch, step, seeds, [label], limits, hidden)
        batch.pairs = places[ends]
        return batch

    def _hidden_pairs(self, real: Ids, ends: Ids, size: int, count: int) -> tuple[Ids, Ids]:
        """Return which of the first `count` pairs are hidden from which seeds.

        Negatives are hidden just as real pairs are. Otherwise an edge between a pair's ends, such
        as the reverse of a negative, would show it to be one.
        """
        if not self.rules.disjoint:
            return np.arange(count), np.zeros(count, np.int64)
        # Each tree goes without its own pair. A negative's also go without the real pair, or else
        # a source would have one edge more as part of a negative.
        chosen = np.concatenate([real, np.arange(size, count)])
        owners = np.concatenate([ends, ends[:, size:count]], axis=1)
        return np.concatenate([chosen, chosen]), owners.ravel()

    def _seeds_for(self, src: Ids, dst: Ids) -> tuple[dict[str, Ids], Ids]:
        """Return the seeds by type, and the positions among them of `src` and then of `dst`."""
        source_type, _, target_type = self.relation
        ends = {source_type: src, target_type: dst}
        if source_type == target_type:
            ends = {source_type: np.concatenate([src, dst])}
        places = []
        for kind, ids in ends.items():
            if self.rules.disjoint:
                place = np.arange(len(ids), dtype=np.int64)
            else:  # Each copy of a repeated seed would be expanded.
                ends[kind], place = np.unique(ids, return_inverse=True)
            places.append(place)
        return ends, np.concatenate(places)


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


def _checked_negatives(rule: NegativeRule, count: int, num_targets: int) -> Ids:
    """Return a private copy of the given targets, with a row for each pair."""
    if rule.target_weights is not None or rule.known_edges is not None:
        raise ValueError("negatives were given, so weights and known_edges would have no effect")
    given = as_array(rule.given)
    if given.ndim == 1:
        given = given[:, None]
    if given.ndim != 2 or len(given) != count or rule.amount not in (None, given.shape[1]):
        raise ValueError(
            f"negatives must have a row of targets for each pair, shape "
            f"({count}, {rule.amount or 'k'}), not {given.shape}"
        )
    targets = as_ids(given.ravel(), "negatives").astype(np.int64)
    check_range(targets, "negatives.flat", num_targets)
    return targets.reshape(given.shape)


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
