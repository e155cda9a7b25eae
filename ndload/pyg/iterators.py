"""The iterator inside PyG's loaders, whose seed follows PyTorch's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ndload.engine.options import Options
from ndload.engine.plans.count import plan_by_count
from ndload.pyg.loads import PygBatch, PygLoad
from ndload.torch.seeds import SeededIter, TorchSeed


class PygIter(SeededIter[PygBatch]):
    """Loads a batch's fields, which `finish` turns into PyG's batch."""

    _step_load: PygLoad

    def __init__(
        self,
        load: PygLoad,
        transform: Callable[[Any], Any] | None,
        pin_memory: bool,
        torch_seed: TorchSeed | None,
        options: Options,
    ) -> None:
        plan = plan_by_count(load.sampler.num_samples, load.sampler.batch_size, options)
        super().__init__(plan, load, torch_seed)
        self.transform = transform
        self._pin_memory = pin_memory and torch.cuda.is_available()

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
        return data.pin_memory() if self._pin_memory else data
