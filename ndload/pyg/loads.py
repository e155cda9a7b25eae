"""Loads that rearrange a batch of nodes or of links into the fields of PyG's batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndload.engine.batch import DataBatch
from ndload.engine.load import Load
from ndload.graph.names import UNTYPED
from ndload.graph.node_load import NodeLoad
from ndload.pyg.batches import (
    Attributes,
    Fields,
    add_reverses,
    dtypes_by_name,
    fields_of,
    set_edges,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch_geometric.data import Data, HeteroData

    from ndload.engine.desc import Descriptors
    from ndload.engine.load import Step
    from ndload.graph.checks import Ids
    from ndload.graph.link_load import LinkLoad
    from ndload.graph.names import Relation


class PygBatch(DataBatch):
    """What `Attributes.assemble` needs to make PyG's batch."""

    attributes: Attributes
    fields: Fields
    ids: dict[str | Relation, Ids | None]


class PygLoad(Load[PygBatch]):
    """Adds the attributes of `data` to what `sampler` loads.

    `omitted` names the fields of the samples that PyG leaves out unless the user gave them.
    """

    thread_safe = True

    def __init__(
        self,
        sampler: NodeLoad | LinkLoad,
        data: Data | HeteroData,
        omitted: list[str],
        dtype: object,
        input_id: NDArray[Any] | None,
        subgraph_type: str,
    ) -> None:
        if subgraph_type == "induced" and sampler.rules.disjoint:
            raise ValueError("subgraph_type='induced' is not supported with times or disjoint=True")
        if input_id is not None and len(input_id) != sampler.num_samples:
            raise ValueError(f"input_id has {len(input_id)} entries, not {sampler.num_samples}")
        self.sampler, self.data = sampler, data
        self.input_key = sampler.kind if isinstance(sampler, NodeLoad) else sampler.relation
        self._input_id, self._subgraph_type, self._omitted = input_id, subgraph_type, omitted
        self._dtypes = dtypes_by_name(data, dtype)
        self.refresh()
        self.step_bytes = sampler.estimate_bytes(sampler.num_seeds, self.attributes.row_bytes)

    def refresh(self) -> None:
        """Look at the attributes of `data` anew. Batches that were loaded ahead are then stale."""
        self.attributes = Attributes(self.data, self.sampler.pool, self._dtypes)

    def describe(self) -> Descriptors:
        return [], []

    def identity(self) -> dict[str, Any]:
        return self.sampler.identity()

    def close(self) -> None:
        self.sampler.close()

    def _complete(self, fields: Fields, index: Ids, hidden: Ids | None = None) -> PygBatch:
        """Return the batch of `fields`. `hidden` holds pairs that an induced one must not link."""
        if self._subgraph_type == "bidirectional":
            add_reverses(fields)
        elif self._subgraph_type == "induced":
            self._induce(fields, hidden)
        input_id = index.copy() if self._input_id is None else self._input_id[index]
        fields[self.input_key]["input_id"] = input_id
        fields[self.input_key] |= dict.fromkeys(self._omitted)
        attributes = self.attributes  # Another thread may refresh them.
        return PygBatch([], [], attributes=attributes, fields=fields, ids=attributes.gather(fields))

    def _induce(self, fields: Fields, hidden: Ids | None) -> None:
        """Replace the sampled edges by all that run between the sampled nodes."""
        graph: Any = self.sampler.graph
        nodes = {kind: fields[kind]["n_id"] for kind in graph._sizes}
        induced = fields_of(graph.subgraph(nodes if graph._is_typed() else nodes[UNTYPED]))
        edges = {
            key: (induced[key]["edge_index"], induced[key]["e_id"]) for key in graph._relations
        }
        if hidden is not None and not isinstance(self.sampler, NodeLoad):
            for side in self.sampler.sides:
                key = list(edges)[side.number]
                (edge_index, ids), width = edges[key], len(nodes[key[2]])
                tails, heads = hidden[::-1] if side.is_reversed else hidden
                kept = ~np.isin(edge_index[0] * width + edge_index[1], tails * width + heads)
                edges[key] = edge_index.compress(kept, 1), ids[kept]
        set_edges(fields, edges)


class Nodes(PygLoad):
    """The fields of `NeighborLoader`."""

    sampler: NodeLoad

    def batch(self, step: Step) -> PygBatch:
        sampled = self.sampler.batch(step)
        fields = fields_of(sampled.subgraph)
        fields[self.input_key] |= {"seed_time": sampled.times, "batch_size": len(step.index)}
        return self._complete(fields, step.index)


class Links(PygLoad):
    """The fields of `LinkNeighborLoader`."""

    sampler: LinkLoad

    def batch(self, step: Step) -> PygBatch:
        sampler, size = self.sampler, len(step.index)
        sampled = sampler.batch(step)
        fields = fields_of(sampled.subgraph)
        if sampler.rules.disjoint:  # PyG numbers a node by its sample, not by its seed.
            for kind in sampler.graph._sizes:
                fields[kind]["batch"] %= size
        pairs, times, own = sampled.pairs, sampled.times, fields[sampler.relation]
        if sampler.mode == "triplet":
            source_type, _, target_type = sampler.relation
            negatives = np.ascontiguousarray(pairs[1, size:].reshape(-1, size).T)
            fields[source_type] |= {"src_index": pairs[0, :size], "seed_time": times}
            fields[target_type] |= {
                "dst_pos_index": pairs[1, :size],
                "dst_neg_index": negatives[:, 0] if sampler.amount == 1 else negatives,
                "seed_time": times,
            }
            own |= {"edge_label_index": None, "edge_label_time": None}
        else:
            own |= {"edge_label_index": pairs, "edge_label": sampled.label[0]}
            own["edge_label_time"] = None if times is None else np.resize(times, pairs.shape[1])
        return self._complete(fields, step.index, pairs if sampler.hide_targets else None)
