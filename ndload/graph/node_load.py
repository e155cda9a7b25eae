"""The load that samples around seed nodes."""

from typing import Any

from numpy.typing import ArrayLike

from ndload._base.lazy import lazy
from ndload.arrays.naming import named
from ndload.engine.batch import LABEL_NAME
from ndload.engine.load import Step
from ndload.engine.plans.base import checksum
from ndload.graph.base import BaseGraph
from ndload.graph.batches import NeighborBatch
from ndload.graph.checks import Ids
from ndload.graph.hop_rules import HopRules
from ndload.graph.names import UNTYPED
from ndload.graph.sampled import Features, SampledLoad


class NodeLoad(SampledLoad[NeighborBatch[Any]]):
    """Sample i is the node `seeds[i]`, of the type `kind`. The rest is as for `NeighborIter`."""

    def __init__(
        self,
        graph: BaseGraph,
        kind: str,
        seeds: Ids,
        rules: HopRules,
        batch_size: int,
        *,
        features: Features | None = None,
        labels: object = None,
        seed_labels: object = None,
        times: ArrayLike | None = None,
    ) -> None:
        super().__init__(graph, len(seeds), rules, batch_size, times, features)
        self.kind, self.seeds = kind, seeds
        self._limits = graph._last_visible(times, len(seeds))
        advice = "Labels with a row for each seed go in seed_labels. "
        self._node_labels = [
            self._per_node(array, name, kind, advice)
            for name, array in named(labels, LABEL_NAME).items()
        ]
        self._seed_labels = [
            self._per_sample(array, name, "seeds")
            for name, array in named(seed_labels, LABEL_NAME).items()
        ]
        self._declare(
            {kind: self.batch_size}, self._node_labels + self._seed_labels, self.batch_size
        )

    def identity(self) -> dict[str, str]:
        kind = "plain" if self.kind == UNTYPED else self.kind
        return {"samples": f"{kind} nodes {self._checksum}"}

    @lazy
    def _checksum(self) -> str:
        return checksum(self.seeds)

    def batch(self, step: Step) -> NeighborBatch:
        seeds = self.seeds[step.index]
        limits = None if self._limits is None else self._limits[step.index]
        labels = [rows.take(seeds) for rows in self._node_labels]
        labels += [rows.take(step.index) for rows in self._seed_labels]
        return self._sample(NeighborBatch, step, {self.kind: seeds}, labels, limits)
