"""The iterator inside `DataLoader`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ndload.engine.batch import Functions, apply
from ndload.engine.load import Step
from ndload.engine.plans.base import Plan
from ndload.engine.skipping import Skipper
from ndload.torch.datasets import DatasetLoad
from ndload.torch.samplers import EpochWatch, SamplerPlan
from ndload.torch.seeds import SeededIter, TorchSeed
from ndload.torch.workers import WorkerRunner


class DatasetIter(SeededIter[Any]):
    """Gives what `collate_fn` returns, and keeps the step of the last batch.

    `workers` holds the arguments of PyTorch's loader that say how batches are loaded.
    """

    _step_load: DatasetLoad
    _stays_in_loop = True
    _name_in_errors = "DataLoader"

    def __init__(
        self,
        plan: Plan,
        load: DatasetLoad,
        torch_seed: TorchSeed | None,
        workers: dict[str, Any],
        watch: EpochWatch | None,
    ) -> None:
        super().__init__(plan, load, torch_seed)
        self.last_step = Step(np.empty(0, np.int64), 0)
        self._watch, self._size = watch, len(load.dataset)
        self._pins = workers["pin_memory"]
        if workers["num_workers"] and load.needs_workers:
            self._runner = WorkerRunner(workers)
        if isinstance(plan, SamplerPlan) and plan.options.on_error == "skip":
            self._skipper = Skipper(plan.draw(0).tolist())  # The others may be held out.
        self._follow_sampler()

    def _advance(self, functions: Functions) -> Any:
        loaded = super()._advance(())
        self.last_step = loaded.step
        try:
            if self._pins and not self._runner.num_threads:
                loaded = loaded.pin_memory()
            return apply(functions, loaded.batch) if functions else loaded.batch
        except BaseException:
            self._pass_over(-1)
            raise

    def peek(self) -> Any:
        return super().peek().batch

    def _example_batches(self) -> list[Any]:
        return [self.peek()] if self.remaining else []

    def _check_ranks(self) -> None:
        super()._check_ranks()
        if (size := len(self._step_load.dataset)) != self._size:
            raise RuntimeError(
                f"the dataset had {self._size} samples and now has {size}. "
                "Make a new DataLoader whenever its length changes"
            )
        self._follow_sampler()

    def _follow_sampler(self) -> None:
        if self._watch is not None and (epoch := self._watch.news()) is not None:
            self.set_epoch(int(epoch))

    def _seek(self, epoch: int) -> None:
        self._forget_sampler()
        super()._seek(epoch)

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._forget_sampler()
        super()._restore(state)

    def _forget_sampler(self) -> None:
        """Let a call on the loader overrule an earlier one on its sampler."""
        if self._watch is not None:
            self._watch.news()

    def close(self) -> None:
        super().close()
        if isinstance(self._runner, WorkerRunner):
            self._runner.close()
