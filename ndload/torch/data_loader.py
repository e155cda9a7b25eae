"""PyTorch's `DataLoader`, on one of our plans."""

from __future__ import annotations

import math
from collections.abc import Callable, Sized
from multiprocessing.context import BaseContext
from types import GenericAlias
from typing import Any

import numpy as np
import torch
import torch.utils.data
from numpy.typing import ArrayLike
from torch.utils.data import BatchSampler, Dataset, DistributedSampler, IterableDataset

from ndload._base.arguments import whole_number
from ndload.engine.batch import DataBatch, Functions, apply, generalise
from ndload.engine.desc import Descriptors
from ndload.engine.load import Step
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, from_drop_last
from ndload.engine.plans.base import Plan
from ndload.engine.plans.count import plan_by_count
from ndload.engine.plans.length import Buckets, LengthPlan, TooLong
from ndload.engine.skipping import Skipper
from ndload.torch.datasets import DatasetLoad, Fetch
from ndload.torch.samplers import EpochWatch, SamplerPlan, order_of, unknown_sampler
from ndload.torch.seeds import SeededIter
from ndload.torch.trainers import Sampler, TrainerIter
from ndload.torch.workers import WorkerRunner


class _SizedSampler(Sampler):
    """Scripts divide a loss by `len(loader.sampler)`. It rounds up, as PyTorch's does."""

    loader: DataLoader

    def __len__(self) -> int:
        loader = self.loader
        loader._follow_ranks()
        return math.ceil(loader.num_samples / loader._plan.options.num_parts)


class DataLoader(TrainerIter, SeededIter[Any]):
    """PyTorch's `DataLoader`, with each sample once over all ranks and an exact resume.

    `random`, NumPy and PyTorch are seeded for each batch, so batches do not depend on the workers.

    Args:
        dataset: Anything with `len` and `dataset[number]`, or `__getitems__`.
        batch_size: The most samples in one rank's batch, or None for single samples.
        shuffle: Whether each epoch has a new order. By default, only with `lengths`.
        sampler: One of PyTorch's own samplers, or a list of sample numbers.
        batch_sampler: A `BatchSampler` around such a sampler.
        num_workers: How many processes load batches. With 0, the loop's own thread does.
        collate_fn: Makes a batch from a list of samples.
        pin_memory: Whether to put batches in pinned memory, if there is a CUDA device.
        drop_last: The same as `last_batch_handle="discard"`.
        timeout: The most seconds to wait for a worker's batch, or 0 for no limit.
        worker_init_fn: Is called with its number in each new worker.
        multiprocessing_context: How workers start, such as "fork" or "spawn".
        generator: Where the seed comes from on a single rank. By default, PyTorch's global one.
        prefetch_factor: How many batches each worker loads ahead. By default, 2.
        persistent_workers: Whether workers live on between epochs.
        pin_memory_device: Has no effect, as in PyTorch.
        in_order: Has no effect: batches always come in order.
        lengths: Each sample's length, to batch samples of similar length together.
        max_tokens: With `lengths`, the most rows times bucket length in a batch. A `batch_size`
            of 1 or None then sets no limit.
        buckets: With `lengths`, the buckets' lengths or their number.
        too_long: With `lengths`, what to do with a sample that fits no bucket, as in `BucketIter`.
            With "truncate", cutting it to `default_bucket_key` is left to `collate_fn`.
        seed: The seed of every order and random choice. By default it is drawn from `generator`
            on a single rank, and is 0 on several.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: None or 0, since `num_workers` says how many processes load ahead.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        TypeError: For an `IterableDataset`, or a sampler of another kind.
        ValueError: If an argument is out of range, or contradicts another.

    Examples:
        >>> loader = DataLoader(range(5), batch_size=3, last_batch_handle="pad")
        >>> [batch[loader.valid].tolist() for batch in loader]
        [[0, 1, 2], [3, 4]]
    """

    _step_load: DatasetLoad
    _kind_of_load = DatasetLoad
    _stays_in_loop = True
    pin_memory: bool

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        lengths: ArrayLike | None = None,
        max_tokens: int | None = None,
        buckets: Buckets = None,
        too_long: TooLong = "error",
        seed: int | None = None,
        last_batch_handle: LastBatch | None = None,
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
    ) -> None:
        if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
            raise TypeError(
                f"ndload's DataLoader needs len(dataset) and dataset[number] to serve each sample "
                f"once, and a {type(dataset).__name__} is a stream. Use PyTorch's DataLoader for it"
            )
        if num_threads:
            raise ValueError("threads would share the random generators; use num_workers")
        workers = {
            "num_workers": whole_number("num_workers", num_workers),
            "pin_memory": pin_memory and torch.cuda.is_available(),
            "timeout": timeout,
            "worker_init_fn": worker_init_fn,
            "multiprocessing_context": multiprocessing_context,
            "prefetch_factor": prefetch_factor,
            "persistent_workers": persistent_workers,
        }
        if max_tokens is not None and batch_size in (1, None):
            batch_size = None
        # PyTorch checks its own arguments, and fills in their defaults.
        theirs = torch.utils.data.DataLoader(
            range(1),
            batch_size if max_tokens is None else 1,
            shuffle,
            sampler,
            batch_sampler,
            collate_fn=collate_fn,
            drop_last=drop_last,
            **workers,
        )
        fetch: Fetch = "one" if theirs.batch_sampler is None else "list"
        if fetch == "one" and type(sampler) is BatchSampler:
            fetch, batch_sampler = "whole", sampler
        if type(batch_sampler) is BatchSampler:
            sampler, batch_size = batch_sampler.sampler, batch_sampler.batch_size
            drop_last = batch_sampler.drop_last
        elif batch_sampler is not None:
            raise unknown_sampler(batch_sampler)

        shuffle, chooser = lengths is not None if shuffle is None else bool(shuffle), None
        if sampler is not None:
            shuffle, chooser = order_of(sampler, len(dataset))
            generator = getattr(sampler, "generator", None) or generator
        if type(sampler) is DistributedSampler:
            if num_parts not in (None, "auto") or part_index is not None:
                raise ValueError("a DistributedSampler sets num_parts and part_index; pass only it")
            num_parts, part_index = sampler.num_replicas, sampler.rank
            self._watch = EpochWatch(sampler)
            seed = sampler.seed if seed is None else seed
        handle = from_drop_last(drop_last, last_batch_handle)
        options = check_options(
            shuffle, seed or 0, handle, num_parts, part_index, num_threads, on_error
        )

        plan: Plan
        if chooser is not None and (lengths is not None or handle == "roll_over"):
            raise ValueError("lengths and 'roll_over' go by all samples; use a Subset, not sampler")
        if lengths is not None and fetch != "one":
            sizes = len(dataset), batch_size, max_tokens
            plan = LengthPlan(*sizes, options, lengths, buckets, too_long=too_long)
        elif lengths is not None or max_tokens is not None or buckets is not None:
            raise ValueError("to batch by length, pass lengths with batch_size, max_tokens or both")
        elif chooser is not None:
            plan = SamplerPlan(chooser, batch_size or 1, options)
        else:
            plan = plan_by_count(len(dataset), batch_size or 1, options)
        load = self._kind_of_load(dataset, theirs.collate_fn, fetch)
        super().__init__(plan, load, seed is not None, generator)
        self.batch_size, self.drop_last = batch_size, handle == "discard"
        vars(self).update({name: getattr(theirs, name) for name in workers})
        self._size, self._last_step = len(dataset), Step(np.empty(0, np.int64), 0)
        if num_workers and load.needs_workers:
            self._runner = WorkerRunner(workers)
        if isinstance(plan, SamplerPlan) and on_error == "skip":
            self._skipper = Skipper(plan.draw(0).tolist())  # The others may be held out.
        self._follow_sampler()

    @property
    def dataset(self) -> Dataset:
        """The dataset."""
        return self._step_load.dataset

    @property
    def sampler(self) -> Sampler:
        """Has the loader's `set_epoch`, and as its length a rank's number of samples."""
        return _SizedSampler(self)

    @property
    def collate_fn(self) -> Callable[[Any], Any]:
        """The function that makes a batch from a list of samples."""
        return self._step_load.collate_fn

    @property
    def index(self) -> torch.Tensor:
        """The number of the sample in each row of the batch that was taken last."""
        return torch.tensor(self._last_step.index)

    @property
    def pad(self) -> int:
        """How many rows at the end of that batch are filler, which repeats other samples."""
        return self._last_step.pad

    @property
    def valid(self) -> torch.Tensor:
        """True for each row of that batch that is a real sample, and False for filler."""
        rows = len(self._last_step.index)
        return torch.arange(rows) < rows - self.pad

    def _advance(self, functions: Functions) -> Any:
        loaded = super()._advance(())
        self._last_step = loaded.step
        try:
            if self.pin_memory and not self._runner.num_threads:
                loaded = loaded.pin_memory()
            return apply(functions, loaded.batch) if functions else loaded.batch
        except BaseException:
            self._pass_over(-1)
            raise

    def peek(self) -> Any:
        return super().peek().batch

    def _example_batches(self) -> list[Any]:
        return [self.peek()] if self.remaining else []

    def _describe(self) -> Descriptors:
        batches = [batch for batch in self._example_batches() if isinstance(batch, DataBatch)]
        return generalise(batches, self.batch_size, []) if batches else ([], [])

    def _check_ranks(self) -> None:
        super()._check_ranks()
        if (size := len(self.dataset)) != self._size:
            raise RuntimeError(
                f"the dataset had {self._size} samples and now has {size}. "
                "Make a new DataLoader whenever its length changes"
            )

    def close(self) -> None:
        super().close()
        if isinstance(self._runner, WorkerRunner):
            self._runner.close()

    def __class_getitem__(cls, sample: type) -> GenericAlias:
        return GenericAlias(cls, sample)  # Scripts write `DataLoader[Sample]` in annotations.
