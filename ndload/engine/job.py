"""The work that the engine runs: from the numbers of steps to finished batches."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndload.engine.batch import DataBatch, Functions, apply
from ndload.engine.load import Load, Step
from ndload.engine.plans.base import Share


@dataclass
class Job:
    """Loads steps of one rank's share of an epoch. Any thread may call it."""

    load: Load[Any]
    share: Share
    functions: Functions  # those given to `map`, to apply to each batch
    owner: str  # the iterator's class, for errors

    def __call__(self, numbers: range) -> list[Any]:
        """Return the batches of consecutive steps: of all, or of those before one that fails.

        A step raises only when it is the first, so that errors reach the loop in order.
        """
        steps = self.share.steps(numbers)
        if len(steps) > 1:
            with suppress(Exception):  # It is raised again below, by the step that causes it.
                return self._finish(self.load.batches(steps), steps)
        step = steps[0]
        try:
            return self._finish([self.load.batch(step)], [step])
        except Exception as error:
            samples = np.array2string(step.index, threshold=8, separator=", ")
            error.add_note(
                f"in batch {self.share.earlier_steps + numbers[0]} of epoch {step.epoch} of "
                f"{self.owner}, samples {samples}"
            )
            raise

    def _finish(self, batches: list[Any], steps: Sequence[Step]) -> list[Any]:
        stamp(batches, steps)
        if self.functions:
            return [apply(self.functions, batch) for batch in batches]
        return batches


def stamp(batches: Sequence[Any], steps: Sequence[Step]) -> None:
    """Tell each `DataBatch` which step it is."""
    for batch, (index, seed, pad, bucket_key, _) in zip(batches, steps, strict=True):
        if isinstance(batch, DataBatch):
            batch.index, batch.seed, batch.pad = index, seed, pad
            if bucket_key is not None:
                batch.bucket_key = bucket_key
