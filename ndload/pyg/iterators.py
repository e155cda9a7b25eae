"""The graph iterators, made to load what PyG's loaders give."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ndload._core.engine.shuffle import derive
from ndload._core.graph.draws import integers_below
from ndload.engine.batch import DataBatch
from ndload.engine.indexed import releases_gil
from ndload.graph.base import PLAIN
from ndload.graph.graph import Graph
from ndload.graph.link_iter import LinkIter
from ndload.graph.neighbor_iter import NeighborIter
from ndload.graph.sampled import SampledIter
from ndload.graph.times import to_ticks
from ndload.pyg.batches import Attributes, Fields, add_reverses, fields_of, ids_in, set_edges

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.engine.epochs import Functions
    from ndload.graph.base import Ids

# Small samples are loaded several at a time, up to these limits, so that a load is worth a thread.
GROUP_NODES = 1 << 15
GROUP_STEPS = 8


class TorchSeed:
    """Draws a loader's seed from a PyTorch generator, and notices when that is seeded anew."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator
        self._accepted: int | None = None

    def draw(self) -> int:
        self.accept()
        return int(torch.randint(1 << 53, (), generator=self._generator, device="cpu"))

    def accept(self) -> None:
        self._accepted = self._initial_seed()

    def has_changed(self) -> bool:
        return self._accepted != self._initial_seed()

    def _initial_seed(self) -> int:
        return int((self._generator or torch.default_generator).initial_seed())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.accept()  # A copy in another process gives the same batches.


class PygIter(SampledIter):
    """Loads a batch's `Fields`, which `finish` turns into PyG's batch."""

    _input_key: Any  # the node type or relation that `input_id` goes with

    def configure(
        self,
        data: Any,
        input_id: NDArray[Any] | None,
        subgraph_type: str,
        transform: Callable[[Any], Any] | None,
        pin_memory: bool,
        torch_seed: TorchSeed | None,
    ) -> None:
        if subgraph_type == "induced" and (
            not isinstance(self.graph, Graph) or self._settings.disjoint
        ):
            raise ValueError(
                "subgraph_type='induced' is not supported with HeteroData, times or disjoint=True"
            )
        if input_id is not None and len(input_id) != self.num_samples:
            raise ValueError(f"input_id has {len(input_id)} entries, not {self.num_samples}")
        self.data, self.transform = data, transform
        self._input_id, self._subgraph_type = input_id, subgraph_type
        self._pin_memory = pin_memory and torch.cuda.is_available()
        self._torch_seed = torch_seed
        self._attributes: Attributes | None = None
        fanouts = np.reshape(self._settings.fanouts, (-1, max(len(self.graph._relations), 1)))
        if self._options.num_threads != 0 and (fanouts >= 0).all():
            reach = self.batch_size * (1.0 + fanouts.sum(1, dtype=float)).prod()
            self._steps_at_once = int(np.clip(GROUP_NODES / reach, 1, GROUP_STEPS))

    def _advance(self, functions: Functions) -> Any:
        seed = self._torch_seed
        if seed is not None and self._steps_done == 0 and seed.has_changed():
            self._reseed(seed.draw())
        if self._attributes is None or not self._attributes.is_current():
            self._stop()
            self._attributes = Attributes(self.data, self._pool)
        return super()._advance(functions)

    def _reseed(self, seed: int) -> None:
        self._stop()
        self._plan.seed = seed
        vars(self).pop("_run", None)

    def _restore(self, state: Mapping[str, Any]) -> None:
        """A seed that nobody chose gives way to the state's."""
        own = self._plan.seed
        saved = state.get("seed") if isinstance(state, Mapping) else None
        if self._torch_seed is None or type(saved) is not int or not 0 <= saved < 1 << 64:
            return super()._restore(state)
        self._reseed(saved)
        try:
            super()._restore(state)
        except ValueError:
            self._reseed(own)
            raise
        return self._torch_seed.accept()

    def _batch_of(self, index: Ids, fields: Fields) -> DataBatch:
        if self._subgraph_type == "bidirectional":
            add_reverses(fields)
        input_id = index.copy() if self._input_id is None else self._input_id[index]
        fields[self._input_key]["input_id"] = input_id
        attributes = self._attributes or Attributes(self.data, self._pool)
        ids = ids_in(fields)
        attributes.gather(fields, ids)
        return DataBatch([], [], fields=fields, ids=ids, attributes=attributes)

    def _induce(self, fields: Fields, without: Ids | None = None) -> None:
        """Replace the sampled edges by all between the nodes, but for the pairs `without`."""
        assert isinstance(self.graph, Graph)
        induced = self.graph.subgraph(fields[""]["n_id"])
        edge_index, ids = induced.edge_index, induced.edge_ids
        if without is not None:
            keys = [
                pairs.min(0) * induced.num_nodes + pairs.max(0) for pairs in (edge_index, without)
            ]
            kept = ~np.isin(*keys)
            edge_index, ids = edge_index.compress(kept, 1), ids[kept]
        set_edges(fields, {PLAIN: (edge_index, ids)})

    def finish(self, batch: DataBatch) -> Any:
        """Return PyG's batch. This may use the GPU and the user's code, so it follows the load."""
        if self._options.num_parts > 1 or self._options.last_batch_handle == "pad":
            batch.fields[self._input_key]["pad"] = batch.pad
        data = batch.attributes.assemble(batch.fields, batch.ids)
        if self.transform is not None:
            data = self.transform(data)
        return data.pin_memory() if self._pin_memory else data

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"_attributes": None}


class Nodes(PygIter, NeighborIter):
    """Batches around seed nodes. `has_input_time` puts the seeds' times on them."""

    def __init__(self, *arguments: Any, has_input_time: bool, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._has_input_time = has_input_time
        self._input_key = list(self.graph._sizes)[self._type_number]

    @releases_gil
    def load(self, index: Ids, seed: int) -> DataBatch:
        sampled = super().load(index, seed)
        fields = fields_of(sampled.subgraph)
        if self._subgraph_type == "induced":
            self._induce(fields)
        times = sampled.times if self._has_input_time else None
        fields[self._input_key] |= {"seed_time": times, "batch_size": len(index)}
        return self._batch_of(index, fields)


class Links(PygIter, LinkIter):
    """Batches around pairs of nodes, with `amount` negatives for each.

    A binary negative is a new pair. One for a `triplet` is a new target for the pair's source.
    """

    def __init__(
        self,
        *arguments: Any,
        amount: float,
        triplet: bool,
        labels: Any,
        times: Any,
        **keywords: Any,
    ) -> None:
        super().__init__(
            *arguments, num_negatives=math.ceil(amount), labels=labels, times=times, **keywords
        )
        self._set_times(times, before=False)  # PyG scripts subtract 1 to hide the present.
        self._amount, self._triplet = amount, triplet
        self._labelled = labels is not None or amount > 0
        self._input_key = self.relation
        self._sources_by_age: tuple[Ids, Ids] | None = None
        births = self.graph._node_times.get(self.relation[0])
        if births is not None and self.graph._clock is not None:
            ticks = to_ticks(births, self.graph._clock).astype(np.int64)
            self._sources_by_age = np.argsort(ticks, kind="stable"), np.sort(ticks)

    @releases_gil
    def load(self, index: Ids, seed: int) -> DataBatch:
        size = len(index)
        src, dst = self._src[index], self._dst[index]
        hidden = [(number, src, dst) for number in self._hidden_in]
        hidden += [(number, dst, src) for number in self._reverses_hidden_in]
        count = math.ceil(size * self._amount)
        samples = np.resize(index, size + count)  # the sample that each pair belongs to
        if count:
            sources, targets = self._draw(samples[size:], seed)
            src = src if self._triplet else np.concatenate([src, sources])
            dst = np.concatenate([dst, targets])
        limits = None
        if self._limits is not None:
            limits = self._limits[np.concatenate([samples[: len(src)], samples])]
        seeds, places = self._seeds_for(src, dst)
        fields = fields_of(self.graph._sample(seeds, self._settings, seed, limits, hidden))
        src, dst = places[: len(src)], places[len(src) :]
        if self._subgraph_type == "induced":
            self._induce(fields, np.stack([src[:size], dst[:size]]) if hidden else None)
        if self._settings.disjoint:
            for kind in self.graph._sizes:
                fields[kind]["batch"] %= size

        own = fields[self.relation]
        times = None if self._times is None else self._times[samples[: len(src)]]
        if self._triplet:
            negatives = np.ascontiguousarray(dst[size:].reshape(-1, size).T)
            fields[self.relation[0]] |= {"src_index": src, "seed_time": times}
            fields[self.relation[2]] |= {
                "dst_pos_index": dst[:size],
                "dst_neg_index": negatives[:, 0] if count == size else negatives,
                "seed_time": times,
            }
            own |= {"edge_label_index": None, "edge_label_time": None}
        else:
            label = self._label_rows.take(index) if self._labelled else None
            if label is not None and count:
                label = np.concatenate([label, np.zeros((count, *label.shape[1:]), label.dtype)])
            pairs = places.reshape(2, -1)
            own |= {"edge_label_index": pairs, "edge_label": label, "edge_label_time": times}
        return self._batch_of(index, fields)

    def _draw(self, samples: Ids, seed: int) -> tuple[Ids, Ids]:
        """Return a negative pair for each of `samples`, of nodes that exist by its time."""
        assert self._negatives is not None
        limits = None if self._limits is None else self._limits[samples]
        if self._triplet:
            sources = self._src[samples]
        elif self._sources_by_age is None or limits is None:
            bounds = np.full(len(samples), self.graph._sizes[self.relation[0]], np.int64)
            sources = integers_below(bounds, derive(seed, 2))
        else:
            nodes, births = self._sources_by_age
            sources = nodes[integers_below(births.searchsorted(limits, "right"), derive(seed, 2))]
        return self._negatives.draw(sources, limits, derive(seed, 1))
