"""What a load is: the part of an iterator that turns a step into a batch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ndload.engine.batch import Batch
from ndload.engine.blocks import Stored
from ndload.engine.desc import Descriptors


class Step(NamedTuple):
    """One rank's share of one step of a plan."""

    index: NDArray[np.int64]  # type: ignore[assignment]  # the sample numbers, filler last
    seed: int  # for every random choice in the batch
    pad: int = 0  # how many of the samples are filler
    bucket_key: int | None = None  # the length to pad to, if the plan is by length
    epoch: int = 0


class Load(ABC, Generic[Batch]):
    """Makes batches. It knows nothing of ranks, positions or threads, and it pickles.

    A batch depends on its step alone. The engine then sets a `DataBatch`'s `index`, `seed`, `pad`
    and `bucket_key` from the step.
    """

    #: Whether several threads may load at once, and spend enough time outside the GIL to gain.
    thread_safe = False
    #: About how large one batch is. The engine asks for small ones in groups; None, for one by one.
    step_bytes: int | None = None
    #: About how much of a batch's time threads cannot share, since making it holds the GIL.
    serial_seconds = 4e-6
    #: The sources that it reads. The engine opens their blocks ahead, if the plan goes by blocks,
    #: and refuses a state that was saved over other files.
    sources: Sequence[Stored] = ()

    @abstractmethod
    def batch(self, step: Step) -> Batch:
        """Return the batch of one step, in new memory."""

    def batches(self, steps: Sequence[Step]) -> list[Batch]:
        """Return `batch` of each step. A load overrides this if it can share work among them."""
        return [self.batch(step) for step in steps]

    def describe(self) -> Descriptors | None:
        """Return the descriptors of the data and the labels, or None to have a batch looked at."""
        return None

    def identity(self) -> dict[str, Any]:
        """Return what says, in a saved state, which sample each number stands for.

        A state is refused where this differs. It leaves out what may change between runs, such as
        fanouts or the values in a file.
        """
        return {"samples": "rows"}

    def close(self) -> None:
        """Free buffers and handles. Further use makes them again."""


class RowLoad(Load[Batch]):
    """A load in two stages, of which the first depends on nothing but the samples' numbers.

    So several steps share one read, and a mixture writes its sources' rows straight to its batch.
    """

    #: Loads whose recipes are equal can assemble each other's rows.
    recipe: Hashable

    @abstractmethod
    def read(self, index: NDArray[np.int64]) -> list[Any]:
        """Return something for each sample, from which `assemble` makes its row."""

    @abstractmethod
    def assemble(self, rows: list[Any], step: Step) -> Batch:
        """Return the batch, in new memory, of what `read` gave for the samples of `step`."""

    def batch(self, step: Step) -> Batch:
        return self.assemble(self.read(step.index), step)

    def batches(self, steps: Sequence[Step]) -> list[Batch]:
        rows = iter(self.read(np.concatenate([step.index for step in steps])))
        return [self.assemble(list(islice(rows, len(step.index))), step) for step in steps]
