"""Batches of node pairs with their sampled neighbourhoods, for link prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING, Never

from ndload._base.arguments import whole_number
from ndload.engine.indexed import IndexedIter
from ndload.engine.options import LastBatch, check_options
from ndload.engine.plans.count import plan_by_count
from ndload.graph.batches import LinkBatch
from ndload.graph.link_load import LinkLoad, NegativeRule
from ndload.graph.sampled import Sampling, check_graph

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ndload.graph.base import Relation
    from ndload.graph.graph import Graph
    from ndload.graph.hetero import HeteroGraph
    from ndload.graph.hiding import Relations
    from ndload.graph.link_load import Pairs
    from ndload.graph.sampled import Fanouts, Strategy


class LinkIter(IndexedIter[LinkBatch]):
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
        shuffle: Whether each epoch has a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples.
        part_index: This process's rank.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
    """

    def __init__(
        self,
        graph: Graph | HeteroGraph,
        src: ArrayLike,
        dst: ArrayLike,
        fanouts: Fanouts,
        batch_size: int,
        *,
        num_negatives: int | None = None,
        negatives: ArrayLike | None = None,
        negative_weights: ArrayLike | None = None,
        check_negatives: bool = True,
        known_edges: Pairs | None = None,
        hide_targets: bool = True,
        features: object = None,
        edge_features: object = None,
        labels: object = None,
        replace: bool = False,
        disjoint: bool = False,
        times: ArrayLike | None = None,
        strategy: Strategy = "uniform",
        relation: Relation | str | None = None,
        reverse_relations: Relations | None = None,
        shuffle: bool = False,
        seed: int = 0,
        last_batch_handle: LastBatch = "keep",
        num_parts: int | None = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        **unknown: Never,
    ) -> None:
        options = check_options(
            self, shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, unknown
        )
        check_graph(graph)
        rule = NegativeRule(
            amount=None if num_negatives is None else whole_number("num_negatives", num_negatives),
            given=negatives,
            target_weights=negative_weights,
            checked=check_negatives,
            known_edges=known_edges,
        )
        load = LinkLoad(
            graph,
            (src, dst),
            Sampling(fanouts, replace, disjoint, strategy),
            batch_size,
            rule,
            relation=relation,
            hide_targets=hide_targets,
            reverse_relations=reverse_relations,
            features=features,
            edge_features=edge_features,
            labels=labels,
            times=times,
        )
        self.graph, self.relation = graph, load.relation
        self.num_negatives = int(load.amount)
        super().__init__(plan=plan_by_count(load.num_samples, batch_size, options), load=load)
