"""The iterator inside PyG's loaders, whose seed follows PyTorch's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from ndload.engine.indexed import IndexedIter, releases_gil
from ndload.engine.load import Step

if TYPE_CHECKING:
    from collections.abc import Callable

    from ndload.engine.epochs import Functions
    from ndload.graph.base import Ids
    from ndload.pyg.loads import PygBatch, PygLoad

# Small samples are loaded several at a time, up to this size, so that a load is worth a thread.
GROUP_BYTES = 1 << 24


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


class PygIter(IndexedIter):
    """Loads a batch's fields, which `finish` turns into PyG's batch."""

    def __init__(
        self,
        load: PygLoad,
        transform: Callable[[Any], Any] | None,
        pin_memory: bool,
        torch_seed: TorchSeed | None,
        **options: Any,
    ) -> None:
        super().__init__(load.sampler.num_samples, load.sampler.batch_size, **options)
        self._load, self.transform = load, transform
        self._pin_memory = pin_memory and torch.cuda.is_available()
        self._torch_seed = torch_seed
        if load.step_bytes is not None:
            self._load_in_groups(GROUP_BYTES // load.step_bytes)

    @releases_gil
    def load(self, index: Ids, seed: int) -> PygBatch:
        return self._load.batch(Step(index, seed))

    def close(self) -> None:
        super().close()
        self._load.close()

    def _advance(self, functions: Functions) -> Any:
        seed = self._torch_seed
        if seed is not None and self._steps_done == 0 and seed.has_changed():
            self._reseed(seed.draw())
        if not self._load.attributes.is_current():
            self._stop()
            self._load.refresh()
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

    def finish(self, batch: PygBatch) -> Any:
        """Return PyG's batch. This may use the GPU and the user's code, so it follows the load."""
        if self._options.num_parts > 1 or self._options.last_batch_handle == "pad":
            batch.fields[self._load.input_key]["pad"] = batch.pad
        data = batch.attributes.assemble(batch.fields, batch.ids)
        if self.transform is not None:
            data = self.transform(data)
        return data.pin_memory() if self._pin_memory else data
