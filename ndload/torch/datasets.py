"""Loads batches from a map-style `Dataset`, each under its own seed."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from numpy.random import get_bit_generator, set_bit_generator  # type: ignore[attr-defined]
from torch.utils.data import Dataset, Subset, TensorDataset, default_collate

from ndload.engine.load import Load, Step
from ndload.torch.tensors import replace

if TYPE_CHECKING:
    from ndload.engine.plans.base import Ints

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

    def __init__(self, dataset: Dataset, collate_fn: Callable[[Any], Any], fetch: Fetch) -> None:
        self.dataset, self.collate_fn, self.fetch = dataset, collate_fn, fetch
        self._spare = np.random.MT19937(0)  # stands in for NumPy's global bit generator

    @property
    def needs_workers(self) -> bool:
        """False if making a batch takes less time than passing it between processes."""
        return True

    def batch(self, step: Step) -> Loaded:
        if self.collate_fn is default_collate and self.fetch == "list":
            dataset, selections = unwrap(self.dataset)
            if _is_tensors(dataset):  # One look-up does it, and nothing draws.
                rows = dataset[torch.from_numpy(picked(step.index, selections))]
                # It keeps the layout of permuted images, which a model's `view` would refuse.
                return Loaded([each.contiguous() for each in rows], step)
        with _seeded_generators(step.seed, self._spare):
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


def unwrap(dataset: Dataset) -> tuple[Dataset, list[Sequence[int]]]:
    """Return the dataset under any `Subset`s, and their indices from the outermost on."""
    selections = []
    while type(dataset) is Subset:
        selections.append(dataset.indices)
        dataset = dataset.dataset
    return dataset, selections


def picked(numbers: Ints, selections: list[Sequence[int]]) -> Ints:
    """Return what the numbers of samples stand for under those indices."""
    for indices in selections:
        if isinstance(indices, torch.Tensor | np.ndarray):
            numbers = np.asarray(indices)[numbers].astype(np.int64)
        else:
            numbers = np.array([indices[number] for number in numbers.tolist()], np.int64)
    return numbers


def _is_tensors(dataset: Dataset) -> bool:
    return type(dataset) is TensorDataset and set(map(type, dataset.tensors)) == {torch.Tensor}


@contextmanager
def _seeded_generators(seed: int, spare: np.random.MT19937) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and PyTorch, and put them back afterwards."""
    python, pytorch, bits = random.getstate(), torch.get_rng_state(), get_bit_generator()
    numpy = np.random.get_state(legacy=False)
    set_bit_generator(spare)  # Swapping is a hundred times quicker than `set_state`.
    try:
        random.seed(seed)
        np.random.seed(seed ^ 0xFFFFFFFF)  # From one seed, it would draw the same bits as PyTorch.
        torch.default_generator.manual_seed(seed)
        yield
    finally:
        random.setstate(python)
        torch.default_generator.set_state(pytorch)
        set_bit_generator(bits)
        if numpy["has_gauss"]:  # Normals are drawn in pairs, and a swap drops the unused one.
            np.random.set_state(numpy)
