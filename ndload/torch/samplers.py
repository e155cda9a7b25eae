"""What PyTorch's samplers ask for, in terms of a plan."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch.utils.data import (
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from ndload._base.casts import cast
from ndload.engine.options import Options
from ndload.engine.plans.base import Leg, Schedule, checksum, order_seed
from ndload.engine.plans.count import CountPlan

if TYPE_CHECKING:
    from ndload.engine.plans.base import Ints, Samples

RANDOM = RandomSampler, SubsetRandomSampler, WeightedRandomSampler
FIXED = SequentialSampler, list, tuple, range, np.ndarray, torch.Tensor


def order_of(sampler: Any, num_samples: int) -> tuple[bool, Any]:
    """Return whether a sampler shuffles, and the sampler unless it just gives each sample once.

    A subclass might mean anything, so it raises.
    """
    kind = type(sampler)
    if kind is DistributedSampler and len(sampler.dataset) == num_samples:
        return sampler.shuffle, None
    if kind not in RANDOM + FIXED:
        raise unknown_sampler(sampler)
    is_permutation = kind is SequentialSampler or (
        kind is RandomSampler and not sampler.replacement
    )
    is_whole = is_permutation and len(sampler) == len(sampler.data_source) == num_samples
    return kind in RANDOM, None if is_whole else sampler


def unknown_sampler(sampler: Any) -> TypeError:
    """Return the error that refuses a sampler or a batch sampler."""
    return TypeError(
        f"ndload's DataLoader cannot shard and resume this {type(sampler).__name__}. Its sampler "
        "is one of PyTorch's own or a list of sample numbers, and its batch_sampler PyTorch's "
        "BatchSampler. For batches of similar length, pass lengths= with batch_size or "
        "max_tokens; to share the samples among ranks, num_parts='auto'"
    )


class SamplerPlan(CountPlan):
    """Cuts what a sampler draws for an epoch, which is the same on every rank."""

    kind = "by sampler"
    _checksum: str | None = None

    def __init__(self, sampler: Any, batch_size: int, options: Options) -> None:
        super().__init__(len(sampler), batch_size, None, options)
        self.sampler = sampler

    def draw(self, epoch: int) -> Ints:
        """Return the sample numbers of an epoch."""
        sampler = copy.copy(self.sampler)
        if (seed := order_seed(self.options, epoch, 0)) is not None:
            sampler.generator = torch.Generator().manual_seed(seed)
        if isinstance(getattr(sampler, "indices", None), torch.Tensor):
            sampler.indices = sampler.indices.tolist()  # A tensor for each takes 20 times as long.
        drawn = np.array(sampler.tolist() if isinstance(sampler, torch.Tensor) else list(sampler))
        if drawn.shape != (self.num_samples,):
            raise ValueError(
                f"the sampler must give {self.num_samples} sample numbers in every epoch, "
                f"not shape {drawn.shape}"
            )
        return cast(drawn, np.int64, "the sampler's numbers")

    def schedule(self, epoch: int, legs: tuple[Leg, ...]) -> Schedule:
        self._checksum = None  # A script may change the sampler's weights between epochs.
        return _Drawn(super().schedule(epoch, legs), self.draw(epoch))

    def with_options(self, options: Options) -> Self:
        plan = super().with_options(options)
        plan._checksum = None
        return plan

    def identity(self) -> dict[str, Any]:
        if self._checksum is None:  # Trainers take a state after every step.
            self._checksum = checksum(self.draw(0))
        return super().identity() | {"sampler": self._checksum}


class _Drawn(Schedule):
    def __init__(self, places: Schedule, drawn: Ints) -> None:
        self.places, self.drawn = places, drawn
        self.num_steps, self.num_dropped = places.num_steps, places.num_dropped

    def samples(self, numbers: range, rank: int) -> list[Samples]:
        return [(self.drawn[at], pad, None) for at, pad, _ in self.places.samples(numbers, rank)]


class EpochWatch:
    """Notices each `set_epoch` on a `DistributedSampler`, even one that repeats the number."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        self._seen: int | None = None

    def news(self) -> int | None:
        """Return the epoch that the sampler was given since the last call, if any."""
        if self.sampler.epoch is self._seen:
            return None
        if not isinstance(self.sampler.epoch, _Seen):  # Another loader may have marked it.
            self.sampler.epoch = _Seen(self.sampler.epoch)
        self._seen = self.sampler.epoch
        return self._seen


class _Seen(int):
    """An epoch's number, as an object that no later `set_epoch` will pass."""
