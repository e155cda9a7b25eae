"""Loaders that take PyG's arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from torch_geometric.data import HeteroData
from torch_geometric.sampler import NegativeSampling
from torch_geometric.sampler.base import SubgraphType

from ndload.engine.desc import Descriptors
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.graph.checks import as_ids, as_nodes, check_range
from ndload.graph.hop_rules import Strategy
from ndload.graph.link_load import LinkLoad, NegativeRule
from ndload.graph.names import PLAIN, UNTYPED, find_type
from ndload.graph.node_load import NodeLoad
from ndload.graph.sampled import Sampling
from ndload.pyg import graphs
from ndload.pyg.iterators import PygIter
from ndload.pyg.loads import Links, Nodes, PygLoad
from ndload.torch.seeds import TorchSeed
from ndload.torch.trainers import TrainerIter

Transform = Callable[[Any], Any]

# These say how PyG's worker processes run, and change no batch. We use threads.
WITHOUT_EFFECT = (
    "filter_per_worker",
    "in_order",
    "is_sorted",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
    "timeout",
)
# These are accepted as None, their default.
UNSUPPORTED = (
    "batch_sampler",
    "collate_fn",
    "custom_cls",
    "neighbor_sampler",
    "sampler",
    "transform_sampler_output",
    "worker_init_fn",
)


class _Arguments:
    """The arguments that both loaders have, checked and put in our terms."""

    def __init__(
        self,
        owner: object,
        shuffle: bool | None,
        seed: int | None,
        last_batch_handle: LastBatch | None,
        num_parts: NumParts,
        part_index: int | None,
        num_threads: int | None,
        on_error: OnError,
        /,
        subgraph_type: Any = "directional",
        directed: bool = True,
        transform: Transform | None = None,
        input_id: Any = None,
        drop_last: bool = False,
        pin_memory: bool = False,
        generator: Any = None,
        **rest: Any,
    ) -> None:
        for name in UNSUPPORTED:
            if rest.pop(name, None) is not None:
                raise TypeError(f"ndload's {type(owner).__name__} does not support {name}")
        unknown = {name: value for name, value in rest.items() if name not in WITHOUT_EFFECT}
        if drop_last and last_batch_handle not in (None, "discard"):
            raise ValueError("drop_last=True means last_batch_handle='discard'; pass only one")
        if last_batch_handle is None:
            last_batch_handle = "discard" if drop_last else "keep"
        shuffle = shuffle or False  # DataLoader takes None.
        self.torch_seed = None
        if seed is None:
            seed = 0  # Ranks must agree, and scripts often seed each rank differently.
            if num_parts in (None, 1):
                self.torch_seed = TorchSeed(generator)
                seed = self.torch_seed.draw()
            elif generator is not None:
                raise ValueError("with num_parts, pass the same seed on every rank, not generator")
        refuse_unknown(owner, unknown)
        self.options = check_options(
            shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
        )
        self.subgraph_type = SubgraphType(subgraph_type).value if directed else "induced"
        self.transform, self.pin_memory = transform, pin_memory
        self.input_id = None if input_id is None else graphs.on_host(input_id).copy()


class _Loader(TrainerIter):
    _inner: PygIter

    def __init__(self, load: PygLoad, given: _Arguments) -> None:
        inner = PygIter(load, given.transform, given.pin_memory, given.torch_seed, given.options)
        super().__init__(inner, (inner.finish,))

    @property
    def data(self) -> Any:
        """The graph. Later batches follow changes to its attributes, but not to its edges."""
        return self._inner._step_load.data

    @property
    def transform(self) -> Transform | None:
        """The function that is applied to each batch."""
        return self._inner.transform

    @property
    def dataset(self) -> range:
        """The numbers of the inputs."""
        return range(self._inner.num_samples)

    def __call__(self, index: Any) -> Any:
        """Return a fresh sample around the inputs that `index` numbers."""
        numbers = as_ids(graphs.on_host(index), "index").astype(np.int64)
        check_range(numbers, "index", self._inner.num_samples)
        batch: Any = self._inner.load(numbers, TorchSeed(None).draw())
        return self._inner.finish(batch)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _describe(self) -> Descriptors:
        return [], []


class NeighborLoader(_Loader):
    """Batches of seed nodes with their sampled neighbourhoods, as PyG's `NeighborLoader` gives.

    It takes PyG's arguments, and raises for one that it cannot honour. It also takes `seed`,
    `num_parts`, `part_index`, `num_threads` and `last_batch_handle`, and has `set_epoch`,
    `state_dict` and `load_state_dict`.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        input_time: Any = None,
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: Strategy = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        seed: int | None = None,
        last_batch_handle: LastBatch | None = None,
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **arguments: Any,
    ) -> None:
        given = _Arguments(
            self,
            shuffle,
            seed,
            last_batch_handle,
            num_parts,
            part_index,
            num_threads,
            on_error,
            **arguments,
        )
        if input_time is not None and time_attr is None:
            raise ValueError("input_time needs time_attr, the name of the graph's times")
        graph = graphs.build(data, time_attr, weight_attr)
        kind, nodes = _typed_nodes(input_nodes) if graph._is_typed() else (UNTYPED, input_nodes)
        nodes = None if nodes is None else graphs.as_column(nodes)
        seeds = as_nodes(nodes, graph._sizes[find_type(kind, graph._sizes)], "input_nodes")
        if nodes is not None and nodes.dtype == bool and given.input_id is None:
            given.input_id = seeds
        times = None if input_time is None else graphs.as_column(input_time)
        if times is None and time_attr is not None:
            if kind not in graph._node_times:
                raise ValueError(f"the input nodes have no {time_attr!r}, so pass input_time")
            times = graph._node_times[kind][seeds]
        fanouts = graphs.fanouts(num_neighbors, data, graph)
        sampling = Sampling(fanouts, replace, disjoint, temporal_strategy, takes_weightless=True)
        sampler = NodeLoad(graph, kind, seeds, sampling, batch_size, times=times)
        load = Nodes(sampler, data, given.input_id, given.subgraph_type, input_time is not None)
        super().__init__(load, given)
        self.input_nodes, self.input_time = input_nodes, input_time


class LinkNeighborLoader(_Loader):
    """Batches of links with their sampled neighbourhoods, as PyG's `LinkNeighborLoader` gives.

    Its arguments go as those of `NeighborLoader` do. Unlike PyG's, it draws no edge of the graph as
    a negative, and it leaves a batch's own links and their reverses out of that batch's subgraph
    unless `hide_targets` is False. `known_edges` and `reverse_relations` are as for `LinkIter`.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: Strategy = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        hide_targets: bool = True,
        negatives: Any = None,
        check_negatives: bool = True,
        known_edges: Any = None,
        reverse_relations: Any = None,
        seed: int | None = None,
        last_batch_handle: LastBatch | None = None,
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **arguments: Any,
    ) -> None:
        given = _Arguments(
            self,
            shuffle,
            seed,
            last_batch_handle,
            num_parts,
            part_index,
            num_threads,
            on_error,
            **arguments,
        )
        if (edge_label_time is None) != (time_attr is None):
            raise ValueError("temporal sampling needs both edge_label_time and time_attr")
        if neg_sampling_ratio:
            neg_sampling = NegativeSampling("binary", neg_sampling_ratio)
        self.neg_sampling = NegativeSampling.cast(neg_sampling)
        rule = _negative_rule(self.neg_sampling, negatives)
        relation, pairs = _typed_pairs(data, edge_label_index)
        graph = graphs.build(data, time_attr, weight_attr, relation)
        fanouts = graphs.fanouts(num_neighbors, data, graph)
        sampler = LinkLoad(
            graph,
            pairs,
            Sampling(fanouts, replace, disjoint, temporal_strategy, takes_weightless=True),
            batch_size,
            rule._replace(checked=check_negatives, known_edges=known_edges),
            relation=relation,
            hide_targets=hide_targets,
            reverse_relations=reverse_relations,
            labels=_labels(edge_label, rule),
            times=None if edge_label_time is None else graphs.on_host(edge_label_time),
            sees_present=True,  # PyG's scripts subtract 1 from the times to hide the present.
            own_times=graphs.times_of(data, relation or PLAIN, pairs, time_attr),
        )
        load = Links(sampler, data, given.input_id, given.subgraph_type, edge_label is not None)
        super().__init__(load, given)
        self.edge_label_index = edge_label_index


def _typed_nodes(input_nodes: Any) -> tuple[str, Any]:
    match input_nodes:
        case str(kind):
            return kind, None
        case (str(kind), nodes):
            return kind, nodes
    raise TypeError("for HeteroData, input_nodes must be a node type or (node type, nodes)")


def _typed_pairs(data: Any, edge_label_index: Any) -> tuple[Any, Any]:
    """Return the relation, which is None for `Data`, and the pairs as an array."""
    relation, pairs = None, edge_label_index
    if isinstance(data, HeteroData):
        match edge_label_index:
            case (str(), *_, str()):
                relation, pairs = data._to_canonical(*edge_label_index), None
            case (tuple() | list() as given, pairs):
                relation = data._to_canonical(*given)
            case _:
                raise TypeError(
                    "for HeteroData, edge_label_index must be an edge type or (edge type, pairs)"
                )
    elif isinstance(pairs, tuple) and pairs and isinstance(pairs[0], str | tuple):
        raise TypeError("edge_label_index names an edge type, but data is not a HeteroData")
    if pairs is None:
        store = graphs.stores(data)[1].get(relation or PLAIN, {})
        if "edge_index" not in store:
            raise ValueError(f"{relation or 'data'} has no edge_index to take the links from")
        pairs = store["edge_index"]
    return relation, graphs.as_pairs(pairs, "edge_label_index")


def _negative_rule(sampling: NegativeSampling | None, negatives: Any) -> NegativeRule:
    given = None if negatives is None else graphs.on_host(negatives)
    if sampling is None:
        return NegativeRule(amount=0 if given is None else None, given=given)
    sources, targets = (
        None if weights is None else graphs.on_host(weights)
        for weights in (sampling.src_weight, sampling.dst_weight)
    )
    # 1 is PyG's default, which gives way to the length of the given rows.
    amount = None if sampling.amount == 1 else sampling.amount
    return NegativeRule(
        "triplet" if sampling.is_triplet() else "pair", amount, given, sources, targets
    )


def _labels(edge_label: Any, rule: NegativeRule) -> Any:
    if edge_label is None:
        return None
    if rule.mode == "triplet":
        raise ValueError("triplets have no edge_label: src_index and dst_pos_index are the links")
    labels = graphs.on_host(edge_label)
    if rule.amount != 0 and labels.size and labels.min() == 0:
        return labels + 1  # As in PyG, 0 is kept for the negatives.
    return labels.copy()
