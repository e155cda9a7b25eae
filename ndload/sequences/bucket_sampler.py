"""Bucketing for loaders that fetch the samples themselves."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from dataclasses import dataclass
from typing import Any, Never

from ndload._base.arguments import whole_number
from ndload.engine.batch import Functions
from ndload.engine.desc import Descriptors
from ndload.engine.indexed import IndexedIter
from ndload.engine.length_report import LengthReport
from ndload.engine.load import Load, Step
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.engine.plans.length import Buckets, LengthPlan, TooLong
from ndload.engine.state import Position, State, to_state


class ListLoad(Load[list[int]]):
    """Gives a step's sample numbers as a list."""

    step_bytes = 0

    def batch(self, step: Step) -> list[int]:
        numbers: list[int] = step.index.tolist()
        return numbers

    def describe(self) -> Descriptors:
        return [], []


@dataclass
class _Loop:
    """What shows that a `DataLoader` with workers runs the present loop, and so draws ahead."""

    sent: bool = False  # its first batch went to another process
    followed: bool = False  # the state was taken after one draw, by a loader that keeps count


class _FirstBatch(list[int]):
    loop: _Loop

    def __reduce__(self) -> tuple[object, ...]:
        self.loop.sent = True
        return list, (list(self),)


def _has_child_processes() -> bool:
    import multiprocessing

    return bool(multiprocessing.active_children())


class BucketSampler(IndexedIter[list[int]], LengthReport):
    """Lists of the numbers of samples of similar length: a `batch_sampler` for a `DataLoader`.

    Args:
        lengths: The length of each sample.
        batch_size: The most samples in one rank's batch.
        max_tokens: The most samples times bucket length in it. Give this, `batch_size` or both.
        buckets: The buckets' lengths, or their number, as in `BucketIter`.
        pad_to_multiple: Every bucket's length is a multiple of this.
        too_long: What to do with a sample that fits no bucket, as in `BucketIter`. With "truncate",
            cutting it to `default_bucket_key` is left to the caller.
        shuffle: Whether each epoch has new batches, in a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        TypeError: If an argument is unknown or of the wrong type.
        ValueError: If a sample is too long, or the settings need filler, which a list cannot mark.

    Examples:
        >>> list(BucketSampler([5, 90, 6, 80], batch_size=2, buckets=2, shuffle=False))
        [[0, 2], [1, 3]]
    """

    _plan: LengthPlan
    _present: _Loop | None = None
    _stale_loop: object = None  # one that was running when a trainer set another epoch

    def __init__(
        self,
        lengths: Iterable[int],
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        buckets: Buckets = None,
        pad_to_multiple: int = 1,
        too_long: TooLong = "error",
        shuffle: bool = True,
        seed: int = 0,
        last_batch_handle: LastBatch = "keep",
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **unknown: Never,
    ) -> None:
        refuse_unknown(self, unknown)
        options = check_options(
            shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
        )
        if isinstance(lengths, int):
            raise TypeError(f"the first argument is the length of each sample, not {lengths}")
        given: Any = lengths if isinstance(lengths, Sized) else list(lengths)
        sizes = len(given), batch_size, max_tokens
        plan = LengthPlan(
            *sizes, options, given, buckets, pad_to_multiple, too_long, refuses_filler=True
        )
        super().__init__(plan=plan, load=ListLoad())
        self._first_step = 0  # where it was last put, and so where the present loop began

    def _move(self, position: Position) -> None:
        super()._move(position)
        self._first_step, self._present = position.step, None

    def _advance(self, functions: Functions) -> Any:
        if self._stale_loop is not None and self._stale_loop is self._progress.loop:
            raise RuntimeError(
                f"epoch {self.epoch} was set after a DataLoader's workers had drawn batches of "
                "another, as when Lightning resumes. Use ndload.torch.DataLoader(dataset, "
                "lengths=...), which resumes exactly"
            )
        batch = super()._advance(functions)
        is_first = self._step_in_leg == self._first_step + 1
        if is_first and not functions and _has_child_processes():
            batch = _FirstBatch(batch)
            batch.loop = self._present = _Loop()
        return batch

    @property
    def sampler(self) -> _EpochSetter:
        """For Lightning, which calls `set_epoch` on a loader's `batch_sampler.sampler`."""
        return _EpochSetter(self)

    def state_dict(self, delivered: int | None = None) -> State:
        """Return a state that resumes at the next batch.

        Args:
            delivered: The number of batches that the present `for` loop has had, as
                `enumerate(loader, 1)` counts. A `DataLoader` with workers draws ahead of that.

        Raises:
            ValueError: If fewer batches than that have been drawn.
            RuntimeError: If workers may have drawn ahead, and `delivered` is left out.
        """
        drawn = self._step_in_leg - self._first_step
        if delivered is None:
            if self._present is not None:
                self._refuse_if_ahead(self._present, drawn)
            return super().state_dict()
        name = f"with {drawn} batches drawn in this loop, delivered"
        step = self._first_step + whole_number(name, delivered, most=drawn)
        return to_state(self._plan, self._state_identity(), self._plan_position._replace(step=step))

    def _refuse_if_ahead(self, loop: _Loop, drawn: int) -> None:
        loop.followed |= drawn == 1 and not self._progress.ran_out
        # Also after the loop: a `break` in its last few batches looks just like its end.
        if loop.sent and not loop.followed:
            raise RuntimeError(
                "a DataLoader's workers draw batches ahead of the loop, and a resume would skip "
                "them. Call state_dict(delivered=n) with the number that this loop has had or, "
                "after a whole epoch, set_epoch(epoch + 1) first. Or use "
                "ndload.torch.DataLoader(dataset, lengths=...), which keeps count"
            )


@dataclass
class _EpochSetter:
    """Lightning sets a run's first epoch only after its loader has begun to draw."""

    owner: BucketSampler

    def set_epoch(self, epoch: int) -> None:
        loop = self.owner._progress.loop
        if loop is None or epoch != self.owner.epoch:
            self.owner._stale_loop = loop
            self.owner.set_epoch(epoch)
