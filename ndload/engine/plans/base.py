"""What a plan is: a pure function from a seed, an epoch and any resumes to each step's samples."""

from __future__ import annotations

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ndload._base.arguments import whole_number
from ndload._core.engine.shuffle import Permutation, derive
from ndload.engine.batch import DataBatch
from ndload.engine.load import Step
from ndload.engine.options import LastBatch, Options

Ints = NDArray[np.int64]
#: One batch's sample numbers (a new array), how many at the end are filler, and its bucket.
Samples = tuple[Ints, int, int | None]

# The first key of each use of the user's seed, which keeps the uses unrelated.
ORDER_STREAM, BATCH_SEED_STREAM = 0, 1


class Settings(NamedTuple):
    """How an epoch is cut into steps. These may change when it is resumed."""

    num_parts: int
    batch_size: int | None
    max_tokens: int | None
    last_batch_handle: LastBatch
    budgets: tuple[int | None, ...] = ()  # a plan's further limits on a batch


class Leg(NamedTuple):
    """The steps of an epoch that were taken under earlier settings."""

    epoch: int
    steps: int
    settings: Settings


class Ahead(NamedTuple):
    """The blocks that a rank reads next, in that order, and how many of its steps they cover."""

    blocks: Sequence[int]
    steps: int


class Schedule(ABC):
    """The steps of one epoch that earlier legs have left, for all ranks. Threads share it."""

    num_steps: int
    num_dropped = 0  # samples that no rank gets

    @abstractmethod
    def samples(self, numbers: range, rank: int) -> list[Samples]:
        """Return one rank's samples in consecutive steps, counted from this schedule's start."""

    def blocks_ahead(self, number: int, rank: int) -> Ahead | None:
        """Return the blocks that a rank reads in a step and soon after, if the plan has blocks."""
        return None


class Plan(ABC):
    """Makes each epoch's schedule. It has no position and no threads, and it pickles."""

    kind: str
    #: Whether the legs of earlier epochs bear on later ones.
    carries_over = False

    def __init__(
        self,
        num_samples: int | None,
        batch_size: int | None,
        max_tokens: int | None,
        options: Options,
    ) -> None:
        self.num_samples = whole_number("num_samples", num_samples)
        self.options = options
        self.settings = Settings(
            options.num_parts, batch_size, max_tokens, options.last_batch_handle
        )

    @abstractmethod
    def schedule(self, epoch: int, legs: tuple[Leg, ...]) -> Schedule:
        """Return what is left of `epoch` after `legs`, cut by this plan's settings."""

    def identity(self) -> dict[str, Any]:
        """Return what a saved state must share with this plan, as JSON-able values."""
        return {
            "plan": self.kind,
            "num_samples": self.num_samples,
            "seed": self.options.seed,
            "shuffle": self.options.shuffle,
        }

    def progress(self, epoch: int, step: int) -> dict[str, Any]:
        """Return what a state holds beyond its legs, before a step of an epoch's last schedule."""
        return {}

    def continuing(self, state: Mapping[str, Any]) -> tuple[Self, Mapping[str, Any]]:
        """Return the plan that carries on from a state, and that state as it reads it."""
        return self, state

    def beginning(self, epoch: int, from_epoch: int, from_step: int) -> Self:
        """Return the plan for an iterator that moves to the start of `epoch`."""
        return self

    def with_options(self, options: Options) -> Self:
        """Return the same plan for another seed or other ranks."""
        plan = copy.copy(self)
        plan.options = options
        plan.settings = self.settings._replace(num_parts=options.num_parts)
        return plan

    def step_of(self, index: Ints, seed: int, epoch: int) -> Step:
        """Return a step of samples that the caller has chosen."""
        return Step(index, seed, epoch=epoch)

    def stamp(self, batch: Any, step: Step) -> Any:
        """Return a batch, having told it which step it is if it is a `DataBatch`."""
        if isinstance(batch, DataBatch):
            batch.index, batch.seed, batch.pad, bucket_key, _ = step
            if bucket_key is not None:
                batch.bucket_key = bucket_key
        return batch

    def name_of(self, sample: int) -> object:
        """Return what users know a sample as, for errors and the list of skipped samples."""
        return sample

    def probes(self) -> list[Ints]:
        """Return the sample numbers of a few batches that show which sizes vary."""
        count = min(self.num_samples, self.settings.batch_size or 1)
        return [np.arange(count, dtype=np.int64)] if count else []


def order_seed(options: Options, epoch: int, *keys: int) -> int | None:
    """Return the seed of one of an epoch's shuffles, or None without `shuffle`."""
    return derive(options.seed, ORDER_STREAM, epoch, *keys) if options.shuffle else None


def with_filler(index: Ints, order: Permutation, pad: int) -> Ints:
    """Return `index` and `pad` rows of filler. As in MXNet, they are the first of the order."""
    if not pad:
        return index
    return np.concatenate([index, np.resize(order.take(0, min(pad, order.size)), pad)])


def even_share(total: int, parts: int, part: int) -> tuple[int, int]:
    """Return the start and size of one of `parts` runs that differ in size by at most one."""
    size, larger = divmod(total, parts)
    return part * size + min(part, larger), size + 1 if part < larger else size


def checksum(*vectors: NDArray[Any]) -> str:
    """Return a short stand-in for vectors of integers in a saved state."""
    crc = 0
    for vector in vectors:
        crc = zlib.crc32(np.ascontiguousarray(vector, "<i8").data, crc)
    return f"crc32:{crc:08x}"
