"""The work that the engine runs: from the numbers of steps to finished batches."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndload.engine.batch import Functions, apply
from ndload.engine.load import Load, Step
from ndload.engine.plans.base import Share
from ndload.engine.skipping import Skipper


@dataclass
class Job:
    """Loads steps of one rank's share of an epoch. Any thread may call it."""

    load: Load[Any]
    share: Share
    functions: Functions  # those given to `map`, to apply to each batch; never to a group
    owner: str  # the iterator's class, for errors
    skipper: Skipper | None  # with on_error="skip"

    def __call__(self, numbers: range) -> list[Any]:
        """Return the batches of consecutive steps: of all, or of those before one that fails.

        A step raises only when it is the first, so that errors reach the loop in order.
        """
        steps = self.share.steps(numbers)
        if len(steps) > 1:
            with suppress(Exception):  # The step that causes it meets it again below.
                batches = self.load.batches(steps)
                self.share.plan.stamp(batches, steps)
                return batches
        try:
            return [apply(self.functions, self.batch(steps[0]))]
        except Exception as error:
            self.add_place(error, numbers[0])
            raise

    def add_place(self, error: BaseException, number: int) -> None:
        """Note on `error` which step raised it."""
        (step,) = self.share.steps(range(number, number + 1))
        names = np.fromiter(map(self.share.plan.name_of, step.index.tolist()), object)
        samples = np.array2string(names, threshold=8, separator=", ")
        error.add_note(
            f"in batch {self.share.earlier_steps + number} of epoch {step.epoch} of "
            f"{self.owner}, samples {samples}"
        )

    def batch(self, step: Step) -> Any:
        """Return the batch of one step, before `functions`."""
        if self.skipper is None:
            batch = self.load.batch(step)
        else:
            batch, step = self.skipper.batch(self.load, step, self.share.plan.name_of)
        self.share.plan.stamp((batch,), (step,))
        return batch
