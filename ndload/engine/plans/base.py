"""What a plan is: a pure function from a seed, an epoch and any resumes to each step's samples."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload._base.arguments import whole_number
from ndload._core.engine.shuffle import Permutation, derive
from ndload.engine.options import Options

if TYPE_CHECKING:
    from numpy.typing import NDArray

    # The sample numbers (a new array), how many at the end are filler, and the bucket if any.
    Step = tuple[NDArray[np.int64], int, int | None]

# The first key of each use of the user's seed, which keeps the uses unrelated.
ORDER_STREAM, BATCH_SEED_STREAM = 0, 1


class Settings(NamedTuple):
    """How an epoch is cut into steps. These may change when it is resumed."""

    num_parts: int
    batch_size: int | None
    max_tokens: int | None
    last_batch_handle: str


class Leg(NamedTuple):
    """The steps of an epoch that were taken under earlier settings."""

    epoch: int
    steps: int
    settings: Settings


class Schedule(ABC):
    """The steps of one epoch that earlier legs have left, for all ranks. Threads share it."""

    num_steps: int
    num_dropped = 0  # samples that no rank gets

    @abstractmethod
    def step(self, number: int, rank: int) -> Step:
        """Return one rank's share of step `number`, counted from this schedule's start."""

    def steps(self, numbers: range, rank: int) -> list[Step]:
        """Return `step` of consecutive numbers."""
        return [self.step(number, rank) for number in numbers]

    def block(self, numbers: range, rank: int) -> NDArray[np.int64] | None:
        """Return the sample numbers of the leading full steps as rows, if that is quicker."""
        return None


class Plan(ABC):
    """Makes each epoch's schedule. It has no position and no threads, and it pickles."""

    kind: str
    #: Whether the legs of earlier epochs bear on later ones.
    carries_over = False

    def __init__(
        self, num_samples: int, batch_size: int | None, max_tokens: int | None, options: Options
    ) -> None:
        self.num_samples = whole_number("num_samples", num_samples)
        self.shuffle = options.shuffle
        self.seed = options.seed
        self.settings = Settings(
            options.num_parts, batch_size, max_tokens, options.last_batch_handle
        )

    def identity(self) -> dict[str, Any]:
        """Return what a saved state must share with this plan, as JSON-able values."""
        return {
            "plan": self.kind,
            "num_samples": self.num_samples,
            "seed": self.seed,
            "shuffle": self.shuffle,
        }

    @abstractmethod
    def schedule(self, epoch: int, legs: tuple[Leg, ...]) -> Schedule:
        """Return what is left of `epoch` after `legs`, cut by this plan's settings."""

    def steps_in(self, epoch: int) -> int:
        """Return the length of an epoch that is never resumed."""
        return self.schedule(epoch, ()).num_steps

    def probes(self) -> list[NDArray[np.int64]]:
        """Return the sample numbers of a few batches that show which sizes vary."""
        return [np.arange(min(self.num_samples, self.settings.batch_size or 1), dtype=np.int64)]

    def order_seed(self, epoch: int, *keys: int) -> int | None:
        """Return the seed of one of an epoch's shuffles, or None if the plan does not shuffle."""
        return derive(self.seed, ORDER_STREAM, epoch, *keys) if self.shuffle else None

    def batch_seeds(self, epoch: int, legs: tuple[Leg, ...]) -> Permutation:
        """Return distinct seeds for a schedule's batches. 32 bits suit every library's `seed`."""
        return Permutation(2**32, derive(self.seed, BATCH_SEED_STREAM, epoch, len(legs)))


def even_share(total: int, parts: int, part: int) -> tuple[int, int]:
    """Return the start and size of one of `parts` runs that differ in size by at most one."""
    size, larger = divmod(total, parts)
    return part * size + min(part, larger), size + (part < larger)
