"""The iterator that joins a plan, a load and the engine."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Never, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.mapped import by_path
from ndload.engine.batch import Batch, DataBatch, Functions, Named, apply, generalise
from ndload.engine.blocks import Lookahead
from ndload.engine.desc import Descriptors
from ndload.engine.epochs import EpochIter, Mapped
from ndload.engine.job import Job
from ndload.engine.length_report import REPORTED, LengthReport
from ndload.engine.load import Load, Step
from ndload.engine.options import (
    LastBatch,
    NumParts,
    OnError,
    Options,
    check_options,
    check_process,
    placed,
    refuse_unknown,
)
from ndload.engine.plans.base import Leg, Plan
from ndload.engine.plans.count import plan_by_count
from ndload.engine.plans.length import Buckets, LengthPlan, TooLong
from ndload.engine.runner import Runner
from ndload.engine.skipping import Skipper
from ndload.engine.state import Position, State, from_state, to_state
from ndload.engine.subclasses import MethodLoad, NoLoad, overrides, planned_step
from ndload.engine.wrappers.base import MapIter


class IndexedIter(EpochIter[Batch]):
    """An iterator over numbered samples. A subclass writes `load` and gets everything else.

    Every epoch yields each sample once across all ranks, in the same number of steps on each.
    Batches depend on the arguments, the seed and the epoch alone, and `state_dict()` resumes them.

    Args:
        num_samples: How many samples there are.
        batch_size: The most samples in one rank's batch.
        lengths: Each sample's length, to batch samples of similar length together. The iterator
            then has `buckets`, `summary()` and the other reports of a `BucketIter`.
        buckets: With `lengths`, the buckets' lengths or their number.
        max_tokens: With `lengths`, the most rows times bucket length in a batch.
        pad_to_multiple: With `lengths`, every bucket's length is a multiple of this.
        too_long: With `lengths`, what to do with a sample that fits no bucket, as in `BucketIter`.
        shuffle: Whether each epoch has a new order. By default, only with `lengths`.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".
        plan: A ready plan, in place of all the arguments above. Built-in iterators pass one.
        load: A load object, in place of a `load` method. Built-in iterators pass one.

    Raises:
        TypeError: If an argument is unknown or of the wrong type, or there is no `load`.
        ValueError: If an argument is out of range.

    Examples:
        >>> class Squares(IndexedIter):
        ...     def load(self, index, seed):
        ...         return DataBatch(index**2)
        >>> [batch["data"].tolist() for batch in Squares(5, batch_size=3)]
        [[0, 1, 4], [9, 16]]
    """

    # Users' subclasses share its namespace, so private names avoid the likes of `_load` or `_step`.
    _plan: Plan

    def __init__(
        self,
        num_samples: int | None = None,
        batch_size: int | None = None,
        *,
        lengths: ArrayLike | None = None,
        buckets: Buckets = None,
        max_tokens: int | None = None,
        pad_to_multiple: int = 1,
        too_long: TooLong = "error",
        shuffle: bool | None = None,
        seed: int = 0,
        last_batch_handle: LastBatch = "keep",
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        plan: Plan | None = None,
        load: Load[Batch] | None = None,
        **unknown: Never,
    ) -> None:
        if plan is None:
            if shuffle is None:
                shuffle = lengths is not None
            refuse_unknown(self, unknown)
            options = check_options(
                shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
            )
            if lengths is not None:
                sizes = num_samples, batch_size, max_tokens
                plan = LengthPlan(*sizes, options, lengths, buckets, pad_to_multiple, too_long)
            elif buckets is None and (max_tokens, pad_to_multiple, too_long) == (None, 1, "error"):
                plan = plan_by_count(num_samples, batch_size, options)
            else:
                raise ValueError(
                    "buckets, max_tokens, pad_to_multiple and too_long need lengths, "
                    "the length of each sample"
                )
        self._has_own_load = overrides(self, IndexedIter, "load")
        sides = "provide_data", "provide_label"
        self._class_declares = [side for side in sides if overrides(self, EpochIter, side)]
        if load is None and not self._has_own_load:
            raise TypeError(f"{type(self).__name__} needs a method load(self, index, seed)")
        super().__init__(plan.settings.batch_size)
        #: The number of samples in an epoch, over all ranks.
        self.num_samples = plan.num_samples
        self._plan, self._step_load = plan, load or NoLoad()
        self._plan_epoch, self._legs, self._step_in_leg = Position(0, (), 0)
        self._cached_job: Job | None = None
        self._under_way: dict[int, Step] = {}  # the steps that a subclass's `load` is making
        self._threaded_functions: Functions = ()  # those that were applied to the ready batches
        self._runner = Runner(plan.options.num_threads, self._make_load().thread_safe)
        sources = self._step_load.sources
        self._block_lookahead = Lookahead(sources, plan.options.num_threads)
        self._file_identities = sorted({source.identity for source in sources if source.identity})
        self._skipper = Skipper(range(plan.num_samples))
        self._made_in = os.getpid()
        self._last_resume: tuple[Position, Mapping[str, Any]] | None = None
        self._maps_on_threads = bool(plan.options.num_threads)

    def load(self, index: NDArray[np.int64], seed: int) -> DataBatch:
        """Return the batch of some samples. A subclass writes this method, or extends it.

        Args:
            index: The samples' numbers, filler included. The batch has a row for each, in order.
            seed: The seed for every random choice.

        Raises:
            TypeError: If `index` is not a vector of integers.
            IndexError: If it names a sample that does not exist.
        """
        numbers = np.asarray(index)
        if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            raise TypeError(f"index must be a vector of sample numbers, not {index!r:.80}")
        step = planned_step(self._under_way, numbers, seed)
        if step is None:
            step = self._plan.step_of(numbers.astype(np.int64), seed, self._plan_epoch)
        batch = self._plan.stamp(self._step_load.batch(step), step)
        return batch if isinstance(batch, DataBatch) else DataBatch(step.index)

    # Loading.

    def _advance(self, functions: Functions) -> Any:
        runner = self._runner
        if self._maps_on_threads:  # The user has asked for their code to run on threads.
            if functions != self._threaded_functions:
                runner.stop()
            self._threaded_functions, functions = functions, ()
        try:
            if not runner.ready:
                if not self._progress.taken:
                    self._check_ranks()
                job, step = self._rank_job, self._step_in_leg
                if not (steps := range(step, job.schedule.num_steps)):
                    raise StopIteration
                if ahead := job.schedule.blocks_ahead(step, job.rank):
                    self._block_lookahead.open(ahead.blocks)
                    steps = steps[: ahead.steps]  # Threads must not outrun the blocks.
                runner.load(job, steps, self._threaded_functions)
            batch = runner.ready.pop()
            if functions:
                batch = apply(functions, batch)
            self._step_in_leg += 1
        except BaseException:
            runner.stop()  # The failed batch is still the next one, so nothing is skipped.
            self._block_lookahead.stop()
            raise
        return batch

    def _make_load(self, as_declared: bool = True) -> Load[Any]:
        """Return what makes batches, for as long as this iterator lives."""
        return MethodLoad(self, as_declared) if self._has_own_load else self._step_load

    def _new_job(self, plan: Plan, epoch: int, legs: tuple[Leg, ...]) -> Job:
        skipper = self._skipper if plan.options.on_error == "skip" else None
        return Job(plan, epoch, legs, self._make_load(), skipper, type(self).__name__)

    @property
    def skipped(self) -> dict[Any, Exception]:
        """With `on_error="skip"`, each sample that this rank has left out, and its error."""
        return dict(self._skipper.skipped)

    def _load_stats(self) -> tuple[float, int]:
        return self._runner.seconds, self._runner.num_threads

    def peek(self) -> Batch:
        if self._has_own_delivery:  # The subclass may count, so a copy takes the batch.
            twin = copy.copy(self)
            twin._runner = Runner(0, thread_safe=False)
            return twin.next()
        job, step = self._rank_job, self._step_in_leg
        if step >= job.schedule.num_steps:
            raise StopIteration
        if ahead := job.schedule.blocks_ahead(step, job.rank):
            self._block_lookahead.hold(ahead.blocks)
        batch: Batch = job.run(range(step, step + 1))[0]
        return batch

    def map(self, function: Callable[[Batch], Mapped]) -> EpochIter[Mapped]:
        return MapIter(self, (function,))

    def _end_threads(self) -> None:
        self._runner.stop()
        self._block_lookahead.stop()

    def close(self) -> None:
        super().close()
        self._block_lookahead.hold(())
        self._step_load.close()

    # Ranks.

    @property
    def _in_lockstep(self) -> bool:
        return self._plan.options.shuffle and self._plan.options.num_parts > 1

    def _follow_ranks(self) -> None:
        """Follow the ranks that there are now. They may have started since we last looked."""
        options = placed(self._plan.options)
        if options != self._plan.options:
            state: Mapping[str, Any] = to_state(
                self._plan, self._state_identity(), self._plan_position
            )
            if self._last_resume is not None and self._last_resume[0] == self._plan_position:
                state = self._last_resume[1]  # It may be for just these ranks.
            self._change_ranks(options, state)

    def _change_ranks(self, options: Options, state: Mapping[str, Any]) -> None:
        self._resume_under(self._plan.with_options(options), state)

    def _check_ranks(self) -> None:
        self._follow_ranks()
        check_process(self._plan.options, inherited=self._made_in != os.getpid())

    # Position.

    @property
    def epoch(self) -> int:
        return self._plan_epoch

    @property
    def _rank_job(self) -> Job:
        """This rank's steps in the current epoch, from the last resume on."""
        if self._cached_job is None or not self._progress.taken:
            self._follow_ranks()
        if self._cached_job is None:
            self._cached_job = self._new_job(self._plan, self._plan_epoch, self._legs)
        return self._cached_job

    @property
    def _steps_done(self) -> int:
        return self._rank_job.earlier_steps + self._step_in_leg

    def __len__(self) -> int:
        job = self._rank_job
        return job.earlier_steps + job.schedule.num_steps

    @property
    def num_dropped(self) -> int:
        """The number of samples that this epoch leaves out, over all ranks."""
        return self._rank_job.schedule.num_dropped

    @property
    def _plan_position(self) -> Position:
        return Position(self._plan_epoch, self._legs, self._step_in_leg)

    def _move(self, position: Position) -> None:
        self._end_threads()
        if (position.epoch, position.legs) != (self._plan_epoch, self._legs):
            self._cached_job = None
        self._plan_epoch, self._legs, self._step_in_leg = position

    def _pass_over(self, steps: int) -> None:
        self._move(self._plan_position._replace(step=self._step_in_leg + steps))

    def _seek(self, epoch: int) -> None:
        plan, position = self._start_of(epoch)
        self._move(position)
        if plan is not self._plan:
            self._plan, self._cached_job = plan, None

    def _start_of(self, epoch: int) -> tuple[Plan, Position]:
        plan = self._plan.beginning(epoch, self._plan_epoch, self._step_in_leg)
        return plan, self._plan_position.at_start_of(epoch, plan)

    def _state_identity(self) -> State:
        """Return what a state must share with this iterator, beyond what its plan asks."""
        files = {"files": self._file_identities[:]} if self._file_identities else {}
        return self._step_load.identity() | files

    def _save(self) -> State:
        if not self._progress.taken:
            self._follow_ranks()
        plan, position = self._plan, self._plan_position
        if self._progress.ran_out:
            plan, position = self._start_of(self._plan_epoch + 1)
        return to_state(plan, self._state_identity(), position)

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._follow_ranks()
        self._resume_under(self._plan, state)

    def _resume_under(self, plan: Plan, state: Mapping[str, Any]) -> None:
        """Go to a state and follow `plan` from there, or raise and change nothing."""
        plan, state = plan.continuing(state)
        epoch, legs, step = position = from_state(plan, self._state_identity(), state)
        job = self._cached_job
        if job is None or (plan, epoch, legs) != (self._plan, self._plan_epoch, self._legs):
            job = self._new_job(plan, epoch, legs)
        if step > job.schedule.num_steps:
            raise ValueError(f"the state is damaged: it is past the end of epoch {epoch}")
        self._move(position)
        self._plan, self._cached_job = plan, job
        self._last_resume = position, copy.deepcopy(state)

    # Descriptors.

    def _declared_descs(self, side: str) -> Sequence[Named] | None:
        """Return `provide_data` or `provide_label`, unless finding it would take a load."""
        return getattr(self, side) if side in vars(self) or side in self._class_declares else None

    def _probe_batches(self, load: Load[Any]) -> list[Any]:
        """Return a few batches that show which sizes vary."""
        job = self._rank_job
        steps = (job.plan.step_of(index, 0, job.epoch) for index in job.plan.probes())
        return [job.batch(load, step) for step in steps]

    def _example_batches(self) -> list[Any]:
        if self._has_own_delivery and self.remaining:
            return super()._example_batches()
        return self._probe_batches(self._make_load())

    def _describe(self) -> Descriptors:
        known = self._step_load.describe()
        if known is not None and not self._has_own_load:
            return known
        data, label = known or ([], [])
        # What a subclass declares may itself build on these descriptors.
        batches = self._probe_batches(self._make_load(as_declared=False))
        return generalise(batches, self.batch_size, data + label) if batches else (data, label)

    # Copies, and what Python asks.

    def __getstate__(self) -> dict[str, Any]:
        state: State = by_path(super().__getstate__())
        return state | {"_cached_job": None, "_under_way": {}, "_threaded_functions": ()}

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin._cached_job, twin._under_way = None, {}
        twin._runner, twin._skipper = copy.copy(self._runner), copy.copy(self._skipper)
        twin._block_lookahead = copy.copy(self._block_lookahead)
        return twin

    def __repr__(self) -> str:
        if "_plan" not in vars(self):
            return super().__repr__()
        options = self._plan.options
        part = f", part {options.part_index} of {options.num_parts}"
        return (
            f"<{type(self).__name__}: {self._plan.num_samples} samples, "
            f"batch_size={self.batch_size}, shuffle={options.shuffle}"
            f"{part if options.num_parts > 1 else ''}; "
            f"epoch {self.epoch}, at batch {self._steps_done} of {len(self)}>"
        )

    if not TYPE_CHECKING:  # A checker would take any misspelt name for one of these.

        def __getattr__(self, name):
            plan = vars(self).get("_plan")
            if plan is None and name in ("_plan", "_progress", "_runner", "_cached_job"):
                raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__(...)")
            if name in REPORTED and isinstance(plan, LengthPlan):
                return getattr(LengthReport(plan), name)
            return super().__getattribute__(name)  # It raises what the first attempt did.
