"""Batches of node pairs with their sampled neighbourhoods, for link prediction."""

from typing import Never, cast

from numpy.typing import ArrayLike

from ndload._base.arguments import whole_number
from ndload.engine.indexed import IndexedIter
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.graph.base import BaseGraph
from ndload.graph.batches import LinkBatch
from ndload.graph.graph import Graph
from ndload.graph.hetero import HeteroGraph
from ndload.graph.hiding import Relations
from ndload.graph.hop_rules import Fanouts, Strategy
from ndload.graph.link_load import LinkLoad, NegativeRule, Pairs
from ndload.graph.names import Relation
from ndload.graph.sampled import Dtypes, Features, check_graph
from ndload.graph.subgraph import Sample


class LinkIter(IndexedIter[LinkBatch[Sample]]):
    """Batches of real and negative pairs of nodes, each with a subgraph sampled around them.

    `batch.pairs`, of shape (2, m), holds positions in `batch.subgraph.nodes`: the batch's b real
    pairs, then `num_negatives` blocks of b negatives, so that pair j belongs to sample j % b.
    `batch.label[0]` is 1 for a real pair and 0 for a negative.

    Args:
        graph: A `Graph` or a `HeteroGraph`.
        src: The source of each pair. The pairs may be edges of the graph, or held out of it.
        dst: The target of each pair.
        fanouts: The most edges that a node takes at each hop; -1 takes all.
        batch_size: The number of real pairs in one rank's batch.
        num_negatives: How many negatives go with each pair; by default 1, or all of `negatives`.
            They keep its source, and are never an edge of the graph or of the given pairs up to
            its time. Only a source that is linked to every target is replaced.
        negatives: The targets of each pair's negatives, of shape (pairs, k), in place of draws.
        negative_weights: A weight for each target node, by which negatives are drawn.
        check_negatives: False draws negatives without regard to the edges, as PyG does.
        known_edges: `(src, dst)` of further edges that are never negatives. Pass it only for
            evaluation: in training it teaches a model which pairs they are.
        hide_targets: Leave out the edges between the two ends of each pair while sampling. Where
            edges have times, the earlier ones stay.
        features: An array with a row for each node, as for `NeighborIter`.
        edge_features: An array with a row for each edge id, as for `NeighborIter`.
        labels: A label for each pair, in place of 1.
        dtype: A dtype to convert the features of nodes and edges to, or a dict of them by name.
        replace: Draw exactly the fanout, with repeats, for each node that has an edge to take.
        disjoint: Give each end of each pair its own copy of the nodes that it reaches.
        times: A time for each pair, which then sees only what came strictly earlier. A graph
            with times needs them, and they imply `disjoint`.
        strategy: "uniform" draws among the visible edges; "last" takes the most recent.
            "labor" takes the fanout on average, and makes nodes share neighbours.
        relation: For a `HeteroGraph`, the relation that the pairs belong to.
        reverse_relations: Those in which the reverses of pairs are hidden. By default, those with
            the same edges reversed or with PyG's `rev_` name, and within one type `relation` too.
        num_shapes: Pad batches to at most this many shapes, for `jax.jit` and `torch.compile`.
            `shapes` then lists their sizes, and a short last batch is padded too.
        shuffle: Whether each epoch has a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        IndexError: A pair names a node that the graph does not have.
        ValueError: An array has the wrong number of rows, or a pair can have no negative.

    Examples:
        >>> import ndload
        >>> graph = ndload.Graph.from_edges([0, 1, 2], [1, 2, 3], undirected=True)
        >>> batch = next(ndload.LinkIter(graph, [1], [2], [-1], 1, negatives=[[3]]))
        >>> batch.subgraph.nodes[batch.pairs].T.tolist()
        [[1, 2], [1, 3]]
        >>> batch.label[0].tolist()
        [1.0, 0.0]
    """

    def __init__(
        self,
        graph: BaseGraph[Sample],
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
        dtype: Dtypes = None,
        replace: bool = False,
        disjoint: bool = False,
        times: ArrayLike | None = None,
        strategy: Strategy = "uniform",
        relation: Relation | str | None = None,
        reverse_relations: Relations | None = None,
        num_shapes: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        last_batch_handle: LastBatch = "keep",
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **unknown: Never,
    ) -> None:
        refuse_unknown(self, unknown)
        options = check_options(
            shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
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
            graph._hop_rules(fanouts, replace, disjoint, strategy),
            batch_size,
            rule,
            relation=relation,
            hide_targets=hide_targets,
            reverse_relations=reverse_relations,
            features=Features(features, edge_features, dtype),
            labels=labels,
            times=times,
        )
        self.graph, self.relation = cast("Graph | HeteroGraph", graph), load.relation
        self.num_negatives = int(load.amount)
        super().__init__(plan=load.plan(options, num_shapes), load=load)
        self.shapes = None if load.padding is None else load.padding.shapes
