"""The iterator inside PyG's loaders, whose seed follows PyTorch's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from ndload.engine.indexed import IndexedIter
from ndload.engine.options import Options
from ndload.engine.plans.count import plan_by_count
from ndload.pyg.loads import PygBatch, PygLoad
from ndload.torch.seeds import TorchSeed

if TYPE_CHECKING:
    from collections.abc import Callable

    from ndload.engine.batch import Functions
    from ndload.engine.plans.base import Plan
    from ndload.engine.state import State


class PygIter(IndexedIter[PygBatch]):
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
        super().__init__(plan=plan, load=load)
        self.transform = transform
        self._pin_memory = pin_memory and torch.cuda.is_available()
        self._torch_seed = torch_seed

    def _advance(self, functions: Functions) -> Any:
        self._refresh()
        return super()._advance(functions)

    def peek(self) -> PygBatch:
        self._refresh()
        return super().peek()

    def _refresh(self) -> None:
        """Follow a new `torch.manual_seed` between epochs, and new attributes at any time."""
        seed = self._torch_seed
        if seed is not None and self._steps_done == 0 and seed.has_changed():
            drawn = seed.draw()
            self._resume(self._plan_with(drawn), self._save() | {"seed": drawn})
        if not self._step_load.attributes.is_current():
            self._stop()
            self._step_load.refresh()

    def _plan_with(self, seed: int) -> Plan:
        return self._plan.with_options(self._plan.options._replace(seed=seed))

    def _save(self) -> State:
        if self._torch_seed is None:
            return super()._save()
        return super()._save() | {"torch_seed": self._torch_seed.accepted[0]}

    def _restore(self, state: Mapping[str, Any]) -> None:
        """A seed that nobody chose gives way to the state's."""
        saved = state.get("seed")
        if self._torch_seed is None or type(saved) is not int or not 0 <= saved < 1 << 64:
            super()._restore(state)
        else:
            self._resume(self._plan_with(saved), state)
            self._torch_seed.accept(state.get("torch_seed"))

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
