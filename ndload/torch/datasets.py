"""Loads batches from a map-style `Dataset`, each under its own seed."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.random import get_bit_generator, set_bit_generator  # type: ignore[attr-defined]
from torch.utils.data import Subset, TensorDataset, default_collate

from ndload.engine.desc import Descriptors
from ndload.engine.load import Load, Step
from ndload.torch.tensors import replace

#: What `collate_fn` gets: a list of samples, one sample, or `dataset[list_of_numbers]`.
Fetch = Literal["list", "one", "whole"]


@dataclass(slots=True)
class Loaded:
    """What `collate_fn` returned, which may be anything, and the step that it is."""

    batch: Any
    step: Step

    def pin_memory(self) -> Loaded:
        """Return the same in pinned memory. PyTorch's pinning thread calls this."""
        return Loaded(replace(self.batch, _pinned), self.step)


def _pinned(value: Any) -> Any:
    return value.pin_memory() if hasattr(value, "pin_memory") else value


class DatasetLoad(Load[Loaded]):
    """Fetches and collates. The process's own generators are left as they were.

    It gives no `step_bytes`, so that no batch is loaded early: the loop may change the dataset.
    """

    #: False if making a batch takes less time than passing it between processes.
    needs_workers = True

    def __init__(self, dataset: Any, collate_fn: Callable[[Any], Any], fetch: Fetch) -> None:
        self.dataset, self.collate_fn, self.fetch = dataset, collate_fn, fetch
        self._shares_generators = True
        self._spare = np.random.MT19937(0)  # stands in for NumPy's global bit generator

    def take_over_generators(self) -> None:
        """Stop putting the generators back. In a worker, nothing else draws from them."""
        self._shares_generators = False
        set_bit_generator(self._spare)

    def batch(self, step: Step) -> Loaded:
        return self.batches([step])[0]

    def batches(self, steps: Sequence[Step]) -> list[Loaded]:
        is_stacked = self.collate_fn is default_collate and self.fetch == "list"
        if is_stacked and _is_tensors(self.dataset):  # Nothing draws, so nothing is seeded.
            return [Loaded(_rows(self.dataset, step.index), step) for step in steps]
        if not self._shares_generators:
            return [self._seeded_batch(step) for step in steps]
        with _borrowed_generators(self._spare):
            return [self._seeded_batch(step) for step in steps]

    def _seeded_batch(self, step: Step) -> Loaded:
        random.seed(step.seed)
        # From one seed, NumPy and PyTorch would draw the same bits.
        np.random.seed(step.seed ^ 0xFFFFFFFF)
        torch.default_generator.manual_seed(step.seed)
        try:
            return Loaded(self.collate_fn(self._samples(step.index.tolist())), step)
        except StopIteration as error:  # It would pass for the end of the epoch.
            raise RuntimeError("the dataset or collate_fn raised StopIteration") from error

    def _samples(self, numbers: list[int]) -> Any:
        dataset = self.dataset
        if self.fetch == "one":
            return dataset[numbers[0]]
        if self.fetch == "whole":
            return dataset[numbers]
        if get_items := getattr(dataset, "__getitems__", None):
            return get_items(numbers)
        return [dataset[number] for number in numbers]

    def describe(self) -> Descriptors:
        return [], []


def _is_tensors(dataset: Any) -> bool:
    kind = type(dataset)
    if kind is Subset:
        return _is_tensors(dataset.dataset)
    return kind is TensorDataset and all(type(each) is torch.Tensor for each in dataset.tensors)


def _rows(dataset: Any, numbers: Any) -> list[Any]:
    """Return what stacking the samples of a `TensorDataset` would, from one look-up."""
    if type(dataset) is Subset:
        return _rows(dataset.dataset, np.array([dataset.indices[n] for n in numbers], np.int64))
    # A look-up keeps the layout of permuted images, which a model's `view` would refuse.
    return [rows.contiguous() for rows in dataset[torch.from_numpy(numbers)]]


@contextmanager
def _borrowed_generators(spare: np.random.MT19937) -> Iterator[None]:
    """Put the global generators of Python, NumPy and PyTorch back afterwards."""
    python, pytorch = random.getstate(), torch.get_rng_state()
    numpy, bits = np.random.get_state(legacy=False), get_bit_generator()
    set_bit_generator(spare)  # Swapping is a hundred times quicker than `set_state`.
    try:
        yield
    finally:
        random.setstate(python)
        torch.set_rng_state(pytorch)
        set_bit_generator(bits)
        if numpy["has_gauss"]:  # Normals are drawn in pairs, and a swap drops the unused one.
            np.random.set_state(numpy)
