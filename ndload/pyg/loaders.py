"""Loaders that take PyG's arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn.models import basic_gnn
from torch_geometric.sampler import NegativeSampling
from torch_geometric.sampler.base import SubgraphType

from ndload.engine.desc import Descriptors
from ndload.engine.options import (
    LastBatch,
    NumParts,
    OnError,
    Options,
    check_options,
    from_drop_last,
    refuse_unknown,
)
from ndload.engine.plans.count import plan_by_count
from ndload.engine.wrappers.base import MapIter
from ndload.graph.checks import as_ids, as_nodes, check_range
from ndload.graph.hop_rules import Strategy
from ndload.graph.link_load import LinkLoad, NegativeRule
from ndload.graph.names import PLAIN, UNTYPED, find_type
from ndload.graph.node_load import NodeLoad
from ndload.pyg import graphs
from ndload.pyg.loads import Links, Nodes, PygBatch, PygLoad
from ndload.torch.seeds import SeededIter, draw_seed
from ndload.torch.trainers import TrainerIter

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.graph.hiding import Relations
    from ndload.graph.link_load import Pairs
    from ndload.graph.names import Relation
    from ndload.graph.sampled import Dtypes
    from ndload.pyg.graphs import Fanouts, Values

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


class _Iter(SeededIter[PygBatch]):
    """Loads a batch's fields, which `finish` turns into PyG's batch."""

    _step_load: PygLoad
    transform: Transform | None
    pins: bool

    def _refresh(self) -> None:
        """Follow new attributes too, at any time."""
        super()._refresh()
        if not self._step_load.attributes.is_current():
            self._end_threads()
            self._step_load.refresh()

    def finish(self, batch: PygBatch) -> Any:
        """Return PyG's batch. This may use the GPU and the user's code, so it follows the load."""
        options = self._plan.options
        asks_for_filler = options.last_batch_handle == "pad" or options.on_error == "skip"
        if options.num_parts > 1 or asks_for_filler:
            batch.fields[self._step_load.input_key]["pad"] = batch.pad
        data = batch.attributes.assemble(batch.fields, batch.ids)
        if self.transform is not None:
            data = self.transform(data)
        return data.pin_memory() if self.pins else data


class _Loader(TrainerIter, MapIter[Any]):
    _inner: _Iter

    def __init__(
        self,
        new_load: Callable[[NDArray[Any] | None, str], PygLoad],
        options: Options,
        has_seed: bool,
        /,
        subgraph_type: SubgraphType | str = "directional",
        directed: bool = True,
        transform: Transform | None = None,
        input_id: Values | None = None,
        pin_memory: bool = False,
        generator: torch.Generator | None = None,
        **rest: Any,
    ) -> None:
        for name in UNSUPPORTED:
            if rest.pop(name, None) is not None:
                raise TypeError(f"ndload's {type(self).__name__} does not support {name}")
        refuse_unknown(self, {name: rest[name] for name in rest if name not in WITHOUT_EFFECT})
        load = new_load(
            None if input_id is None else graphs.on_host(input_id).copy(),
            SubgraphType(subgraph_type).value if directed else "induced",
        )
        plan = plan_by_count(load.sampler.num_samples, load.sampler.batch_size, options)
        inner = _Iter(plan, load, has_seed, generator)
        inner.transform, inner.pins = transform, pin_memory and torch.cuda.is_available()
        super().__init__(inner, (inner.finish,))

    @property
    def data(self) -> Data | HeteroData:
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

    def __call__(self, index: Values) -> Any:
        """Return a fresh sample around the inputs that `index` numbers."""
        numbers = as_ids(graphs.on_host(index), "index").astype(np.int64)
        check_range(numbers, "index", self._inner.num_samples)
        batch: Any = self._inner.load(numbers, draw_seed())
        return self._inner.finish(batch)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _describe(self) -> Descriptors:
        return [], []


class NeighborLoader(_Loader):
    """Batches of seed nodes with their sampled neighbourhoods, as PyG's `NeighborLoader` gives.

    Args:
        data: The graph, with its attributes.
        num_neighbors: The most edges that a node takes at each hop; -1 takes all. A dict has
            them by relation.
        input_nodes: The seeds, as ids or a mask; None for all. For `HeteroData`, a node type or
            `(node type, seeds)`.
        batch_size: The number of seeds in one rank's batch.
        shuffle: Whether each epoch has a new order.
        input_time: A time for each seed, in place of its node's.
        replace: Draw exactly the fanout, with repeats, for each node that has an edge to take.
        disjoint: Give each seed its own copy of the nodes that it reaches.
        temporal_strategy: "uniform" draws among the visible edges; "last" takes the most recent.
            Without times, "labor" makes nodes share neighbours.
        time_attr: The name of the attribute with the times of the nodes or the edges.
        weight_attr: The name of the edge attribute by which neighbours are drawn.
        dtype: A dtype to convert `x` and `edge_attr` to, or a dict of them by attribute.
        seed: The seed of every order and draw. By default it comes from PyTorch's generator
            on a single rank, and is 0 on several.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".
        **arguments: PyG's `subgraph_type`, `directed`, `transform`, `input_id`, `drop_last`,
            `pin_memory` and `generator`. Those about worker processes have no effect.

    Raises:
        TypeError: An argument of PyG's, such as `sampler`, cannot be honoured.
        ValueError: An argument does not fit `data`.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> data = Data(edge_index=torch.tensor([[1, 2, 3], [0, 0, 1]]), num_nodes=4)
        >>> next(NeighborLoader(data, [-1], input_nodes=[0])).n_id
        tensor([0, 1, 2])
    """

    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: Fanouts,
        input_nodes: Values | tuple[str, Values | None] | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        input_time: Values | None = None,
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: Strategy = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        dtype: torch.dtype | Dtypes = None,
        seed: int | None = None,
        last_batch_handle: LastBatch | None = None,
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **arguments: Any,
    ) -> None:
        handle = from_drop_last(arguments.pop("drop_last", False), last_batch_handle)
        options = check_options(
            shuffle or False, seed or 0, handle, num_parts, part_index, num_threads, on_error
        )
        if input_time is not None and time_attr is None:
            raise ValueError("input_time needs time_attr, the name of the graph's times")
        graph = graphs.build(data, time_attr, weight_attr)
        kind, nodes = _typed_nodes(input_nodes) if graph._is_typed() else (UNTYPED, input_nodes)
        nodes = None if nodes is None else graphs.as_column(nodes)
        seeds = as_nodes(nodes, graph._sizes[find_type(kind, graph._sizes)], "input_nodes")
        if nodes is not None and nodes.dtype == bool and arguments.get("input_id") is None:
            arguments["input_id"] = seeds
        times = None if input_time is None else graphs.as_column(input_time)
        if times is None and time_attr is not None:
            if kind not in graph._node_times:
                raise ValueError(f"the input nodes have no {time_attr!r}, so pass input_time")
            times = graph._node_times[kind][seeds]
        rules = graphs.hop_rules(data, graph, num_neighbors, replace, disjoint, temporal_strategy)
        sampler = NodeLoad(graph, kind, seeds, rules, batch_size, times=times)
        omitted = ["seed_time"] if input_time is None else []
        new_load = partial(Nodes, sampler, data, omitted, dtype)
        super().__init__(new_load, options, seed is not None, **arguments)
        # PyG's `inference` counts the hops here.
        self.node_sampler = SimpleNamespace(num_neighbors=graphs.as_num_neighbors(num_neighbors))
        self.input_nodes, self.input_time = input_nodes, input_time


# `GraphSAGE.inference` and its like assert that their loader is an instance of this name. Our
# loader cannot inherit from PyG's: trainers would take it for a DataLoader, and build it anew.
basic_gnn.NeighborLoader = (basic_gnn.NeighborLoader, NeighborLoader)


class LinkNeighborLoader(_Loader):
    """Batches of links with their sampled neighbourhoods, as PyG's `LinkNeighborLoader` gives.

    Unlike PyG's, it hides the links that it asks about, and draws no edge as a negative.

    Args:
        data: The graph, with its attributes.
        num_neighbors: The most edges that a node takes at each hop; -1 takes all. A dict has
            them by relation.
        edge_label_index: The links, of shape (2, n); None for all edges. For `HeteroData`, an edge
            type or `(edge type, links)`.
        edge_label: A label for each link. With negatives, whose label is 0, labels that start
            from 0 are raised by 1.
        edge_label_time: A time for each link, which then sees nothing later.
        batch_size: The number of links in one rank's batch.
        shuffle: Whether each epoch has a new order.
        replace: Draw exactly the fanout, with repeats, for each node that has an edge to take.
        disjoint: Give each seed its own copy of the nodes that it reaches.
        temporal_strategy: "uniform" draws among the visible edges; "last" takes the most recent.
            Without times, "labor" makes nodes share neighbours.
        time_attr: The name of the attribute with the times of the nodes or the edges.
        weight_attr: The name of the edge attribute by which neighbours are drawn.
        neg_sampling: PyG's `NegativeSampling`, or its mode or its arguments.
        neg_sampling_ratio: The number of binary negatives for each link.
        hide_targets: Leave out the edges between the two ends of each link while sampling.
        negatives: The targets of each link's negatives, of shape (n, k), in place of draws.
        check_negatives: False draws negatives without regard to the edges, as PyG does.
        known_edges: Further edges that are never negatives. Pass it only for evaluation.
        reverse_relations: Those in which the reverses of links are hidden, as for `LinkIter`.
        dtype: A dtype to convert `x` and `edge_attr` to, or a dict of them by attribute.
        seed: The seed of every order and draw. By default it comes from PyTorch's generator
            on a single rank, and is 0 on several.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".
        **arguments: PyG's `subgraph_type`, `directed`, `transform`, `input_id`, `drop_last`,
            `pin_memory` and `generator`. Those about worker processes have no effect.

    Raises:
        TypeError: An argument of PyG's, such as `sampler`, cannot be honoured.
        ValueError: An argument does not fit `data`, or a link can have no negative.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> data = Data(edge_index=torch.tensor([[1, 2, 3], [0, 0, 1]]), num_nodes=4)
        >>> next(LinkNeighborLoader(data, [-1], batch_size=2, neg_sampling="binary")).edge_label
        tensor([1., 1., 0., 0.])
    """

    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: Fanouts,
        edge_label_index: Values | Relation | tuple[Relation, Values | None] | None = None,
        edge_label: Values | None = None,
        edge_label_time: Values | None = None,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: Strategy = "uniform",
        neg_sampling: NegativeSampling | dict[str, Any] | str | None = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        hide_targets: bool = True,
        negatives: Values | None = None,
        check_negatives: bool = True,
        known_edges: Pairs | None = None,
        reverse_relations: Relations | None = None,
        dtype: torch.dtype | Dtypes = None,
        seed: int | None = None,
        last_batch_handle: LastBatch | None = None,
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **arguments: Any,
    ) -> None:
        handle = from_drop_last(arguments.pop("drop_last", False), last_batch_handle)
        options = check_options(
            shuffle or False, seed or 0, handle, num_parts, part_index, num_threads, on_error
        )
        if (edge_label_time is None) != (time_attr is None):
            raise ValueError("temporal sampling needs both edge_label_time and time_attr")
        if neg_sampling_ratio:
            neg_sampling = NegativeSampling("binary", neg_sampling_ratio)
        self.neg_sampling = NegativeSampling.cast(neg_sampling)
        rule = _negative_rule(self.neg_sampling, negatives)
        relation, pairs = _typed_pairs(data, edge_label_index)
        graph = graphs.build(data, time_attr, weight_attr, relation)
        sampler = LinkLoad(
            graph,
            pairs,
            graphs.hop_rules(data, graph, num_neighbors, replace, disjoint, temporal_strategy),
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
        omitted = ["edge_label"] if edge_label is None and sampler.amount == 0 else []
        new_load = partial(Links, sampler, data, omitted, dtype)
        super().__init__(new_load, options, seed is not None, **arguments)
        self.edge_label_index = edge_label_index


def _typed_nodes(input_nodes: Any) -> tuple[str, Any]:
    match input_nodes:
        case str(kind):
            return kind, None
        case (str(kind), nodes):
            return kind, nodes
    raise TypeError("for HeteroData, input_nodes must be a node type or (node type, nodes)")


def _typed_pairs(
    data: Data | HeteroData, edge_label_index: Any
) -> tuple[Relation | None, NDArray[Any]]:
    """Return the relation, which is None for `Data`, and the pairs as an array."""
    relation, pairs = None, edge_label_index
    if isinstance(data, HeteroData):
        match edge_label_index:
            case (str(), *_, str()):
                relation, pairs = _in_full(edge_label_index, data), None
            case (tuple() | list() as given, pairs):
                relation = _in_full(given, data)
            case _:
                raise TypeError(
                    "for HeteroData, edge_label_index must be an edge type or (edge type, pairs)"
                )
    elif isinstance(pairs, tuple) and pairs and isinstance(pairs[0], str | tuple):
        raise TypeError("edge_label_index names an edge type, but data is not a HeteroData")
    if pairs is None:
        store = graphs.stores(data).get(relation or PLAIN, {})
        if "edge_index" not in store:
            raise ValueError(f"{relation or 'data'} has no edge_index to take the links from")
        pairs = store["edge_index"]
    return relation, graphs.as_pairs(pairs, "edge_label_index")


def _in_full(names: Any, data: HeteroData) -> Relation:
    """PyG lets two node types stand for the one relation between them, or for one named "to"."""
    if len(names) != 2:
        return tuple(names)
    between = [key for key in data.edge_types if key[::2] == tuple(names)]
    return between[0] if len(between) == 1 else (names[0], "to", names[1])


def _negative_rule(sampling: NegativeSampling | None, negatives: Values | None) -> NegativeRule:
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


def _labels(edge_label: Values | None, rule: NegativeRule) -> NDArray[Any] | None:
    if edge_label is None:
        return None
    if rule.mode == "triplet":
        raise ValueError("triplets have no edge_label: src_index and dst_pos_index are the links")
    labels: NDArray[Any] = graphs.on_host(edge_label)
    if rule.amount != 0 and labels.size and labels.min() == 0:
        labels = labels + 1  # As in PyG, 0 is kept for the negatives.
    return labels.copy()
