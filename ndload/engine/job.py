"""The work that the engine runs: from the numbers of steps to finished batches."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from ndload._core.engine.shuffle import Permutation, derive
from ndload.engine.batch import Functions, apply
from ndload.engine.load import Load, Step
from ndload.engine.plans.base import BATCH_SEED_STREAM, Leg, Plan
from ndload.engine.skipping import Skipper


class Job:
    """One rank's steps in what `legs` have left of an epoch. Any thread may load them.

    Args:
        skipper: With `on_error="skip"`, what loads steps around their bad samples.
        owner: What errors call the iterator.
    """

    def __init__(
        self,
        plan: Plan,
        epoch: int,
        legs: tuple[Leg, ...],
        load: Load[Any],
        skipper: Skipper | None,
        owner: str,
    ) -> None:
        self.plan, self.epoch, self.rank = plan, epoch, plan.options.part_index
        self.load, self.skipper, self.owner = load, skipper, owner
        self.schedule = plan.schedule(epoch, legs)
        #: How many steps of the epoch those legs took.
        self.earlier_steps = sum(leg.steps for leg in legs if leg.epoch == epoch)
        # Distinct for 2**32 batches, over all ranks. 32 bits suit every library's `seed`.
        key = derive(plan.options.seed, BATCH_SEED_STREAM, epoch, len(legs))
        self._seeds = Permutation(2**32, key)

    def steps(self, numbers: range) -> list[Step]:
        """Return consecutive steps."""
        parts, rank, seed_at = self.plan.options.num_parts, self.rank, self._seeds.at
        samples = self.schedule.samples(numbers, rank)
        return [
            Step(index, seed_at(number * parts + rank), pad, bucket, self.epoch)
            for number, (index, pad, bucket) in enumerate(samples, numbers.start)
        ]

    def run(self, numbers: range, functions: Functions = ()) -> list[Any]:
        """Return the batches of consecutive steps: of all, or of those before one that fails.

        A step raises only when it is the first, so that errors reach the loop in order. With
        `functions`, those given to `map`, ask for a single step.
        """
        steps = self.steps(numbers)
        if len(steps) > 1:
            with suppress(Exception):  # The step that causes it meets it again below.
                return list(map(self.plan.stamp, self.load.batches(steps), steps))
        try:
            return [apply(functions, self.batch(self.load, steps[0]))]
        except Exception as error:
            self.add_place(error, numbers[0])
            raise

    def batch(self, load: Load[Any], step: Step) -> Any:
        """Return the batch that `load` makes of any step."""
        if self.skipper is None:
            return self.plan.stamp(load.batch(step), step)
        return self.plan.stamp(*self.skipper.batch(load, step, self.plan.name_of))

    def add_place(self, error: BaseException, number: int) -> None:
        """Note on `error` which step raised it."""
        (step,) = self.steps(range(number, number + 1))
        names = np.fromiter(map(self.plan.name_of, step.index.tolist()), object)
        samples = np.array2string(names, threshold=8, separator=", ")
        error.add_note(
            f"in batch {self.earlier_steps + number} of epoch {self.epoch} of "
            f"{self.owner}, samples {samples}"
        )
