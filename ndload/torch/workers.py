"""Runs a plan's steps in the worker processes of PyTorch's own `DataLoader`."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from time import perf_counter
from typing import Any

import torch
import torch.utils.data

from ndload.engine.batch import Functions
from ndload.engine.job import Job
from ndload.engine.load import Step
from ndload.engine.runner import Runner
from ndload.engine.skipping import Skipper
from ndload.torch.datasets import DatasetLoad, Loaded

# Handing over shared memory takes a connection for each tensor. The pipe carries this much sooner.
PIPED_BYTES = 1 << 17


class WorkerRunner(Runner):
    """Stands in for the engine's threads. `arguments` are for PyTorch's loader."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__(0, thread_safe=False)
        self._arguments, self.num_threads = arguments, arguments["num_workers"]
        self._loader: torch.utils.data.DataLoader | None = None  # It owns persistent workers.
        self._results: Iterator[tuple[Loaded, dict[int, Exception], float]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerRunner, (self._arguments,)

    def stop(self) -> None:
        self.ready, self._results = [], None  # PyTorch ends the workers of a dropped iterator.

    def close(self) -> None:
        """End persistent workers too."""
        self.stop()
        self._loader = None

    def load(self, job: Job, steps: range, functions: Functions) -> None:
        try:
            if self._results is None:
                self._results = self._start(job, steps)
            loaded, skipped, seconds = next(self._results)
        except BaseException as error:
            self.close()  # A worker may have died.
            traceback.clear_frames(error.__traceback__)  # They would keep the others alive.
            job.add_place(error, steps[0])
            raise
        self.ready = [loaded]
        self.seconds += seconds
        if job.skipper is not None:
            for sample, cause in skipped.items():
                job.skipper.note(sample, cause)

    def _start(self, job: Job, steps: range) -> Iterator[Any]:
        assert isinstance(job.load, DatasetLoad)
        if self._loader is None:
            arguments = dict(self._arguments)
            worker = _Worker(job.load, job.skipper, arguments.pop("worker_init_fn"))
            self._loader = torch.utils.data.DataLoader(
                worker,
                batch_size=None,
                sampler=_Steps(),
                collate_fn=_Parcel,
                worker_init_fn=worker.start,
                generator=torch.Generator(),  # Or it would draw from the training process's.
                **arguments,
            )
        self._loader.sampler.steps = (job.steps(range(n, n + 1))[0] for n in steps)
        self._loader.generator.manual_seed(job.steps(steps[:1])[0].seed)
        results: Iterator[Any] = iter(self._loader)
        return results


class _Steps:
    """The sampler, which stays the same object for as long as persistent workers live."""

    steps: Iterator[Step]

    def __iter__(self) -> Iterator[Step]:
        return self.steps


@dataclass
class _Worker:
    """The dataset that PyTorch sees. Its keys are steps, and its items are whole batches."""

    load: DatasetLoad
    skipper: Skipper | None
    worker_init_fn: Callable[[int], Any] | None

    def start(self, number: int) -> None:
        if self.skipper is not None:
            self.skipper = _ReportingSkipper(self.skipper.samples)
        # Users' code looks for its own dataset there. The record is frozen.
        object.__setattr__(torch.utils.data.get_worker_info(), "dataset", self.load.dataset)
        if self.worker_init_fn is not None:
            self.worker_init_fn(number)

    def __getitem__(self, step: Step) -> Any:
        began = perf_counter()
        if self.skipper is None:
            return self.load.batch(step), {}, perf_counter() - began
        self.skipper.skipped = {}
        loaded, _ = self.skipper.batch(self.load, step)
        return loaded, self.skipper.skipped, perf_counter() - began


class _ReportingSkipper(Skipper):
    """Keeps errors for the training process, which logs each sample once."""

    def note(self, sample: object, error: Exception) -> None:
        try:
            self.skipped[sample] = pickle.loads(pickle.dumps(error))
        except Exception:  # Many exceptions cannot be rebuilt from their `args`.
            self.skipped[sample] = RuntimeError(repr(error))


class _Parcel:
    """Unpickles as its contents. If those do not pickle it raises, where a queue would hang."""

    def __init__(self, contents: Any) -> None:
        self._pickled = bytes(_Pickler.dumps(contents))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._pickled,)


class _Pickler(ForkingPickler):
    """Sends small tensors by value. PyTorch has the base class put others in shared memory."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            with suppress(TypeError, RuntimeError):  # NumPy has no view of this kind of tensor.
                if value.nbytes <= PIPED_BYTES and value.is_contiguous():
                    return torch.from_numpy, (value.numpy(),)
        return NotImplemented
