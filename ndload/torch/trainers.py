"""What trainers expect of a loader beyond iteration and state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ndload.iterators.epochs import EpochIter, Functions
from ndload.iterators.wrapper import MapIter


class TrainerIter(MapIter):
    """A mapped iterator that a trainer can drive through `loader.sampler.set_epoch`."""

    batch_sampler = None  # Lightning reads this from anything that has a `sampler`.

    def __init__(self, inner: EpochIter, functions: Functions) -> None:
        super().__init__(inner, functions)
        self._lag = 0  # how far the trainer's epoch numbers run ahead of ours
        self._resuming = False
        self._loop_before = self._progress.loop  # the newest loop when the state was loaded
        self._resized_epoch: int | None = None
        self._miscounted = False  # whether the trainer's place in the epoch may differ from ours
        self._placed = False  # by `set_epoch`, since the trainer last named an epoch

    @property
    def sampler(self) -> Sampler:
        """Stands in for a `DistributedSampler`, whose `set_epoch` scripts and trainers call."""
        return Sampler(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to a saved state. The number of ranks and the size of batches may differ."""
        length = self._length()
        super().load_state_dict(state)
        self._lag, self._resuming, self._loop_before = 0, True, self._progress.loop
        self._miscounted = self._placed = False
        self._resized_epoch = None if self._length() == length else self.epoch

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, or to the restored position if it is the restored epoch."""
        self._resuming = self._resuming and not self._progress.taken
        self._go_to(epoch)
        self._placed = True

    def _go_to(self, epoch: int) -> None:
        super().set_epoch(epoch)

    def _length(self) -> int | None:
        try:
            return len(self)
        except TypeError:
            return None

    def _follow(self, epoch: int) -> None:
        # Lightning loads the state, opens a loop, and only then names the epoch. In a run that is
        # limited by `max_steps` its number can be too high, and it may end that epoch early. So the
        # state decides where we carry on, until an epoch is under way.
        progress = self._progress
        opened = progress.loop is not self._loop_before
        placed, self._placed = self._placed, False
        if opened and not progress.taken and not placed:
            self._check_count()
        if self._steps_done == 1 and self._length() is None and epoch - self._lag == self.epoch:
            return  # Lightning has read that batch ahead, and would get it twice.
        cut_short = self._miscounted and self._steps_done < (self._length() or 0)
        under_way = progress.taken and not cut_short
        if not self._resuming or under_way or not opened:
            self._resuming = False
            self._go_to(max(epoch - self._lag, 0))
            return
        if not placed and epoch != self.epoch and self._length() == self._steps_done:
            self._go_to(self.epoch + 1)
            self._miscounted = True
        elif progress.taken:
            self._resuming = progress.taken = False  # The next loop continues this epoch.
        self._lag = epoch - self.epoch
        self._miscounted |= self._lag > 0

    def _check_count(self) -> None:
        """Raise if a trainer that has just taken our length cannot keep it for every epoch."""
        legs = self.state_dict().get("legs", ()) if self._resumable else ()
        if self._resized_epoch == self.epoch:
            cause = "the checkpoint's epoch was begun with another batch size or number of ranks"
        elif legs and legs[-1]["last_batch_handle"] == "roll_over":
            cause = "last_batch_handle is 'roll_over'"
        else:
            return
        raise RuntimeError(
            f"{cause}, so the epochs differ in length. Lightning keeps one count for all of them, "
            "and would leave samples out. Use the LightningDataModule in docs/frameworks.md"
        )


class Sampler:
    """What `loader.sampler` returns."""

    def __init__(self, loader: TrainerIter) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Like the loader's own `set_epoch`."""
        self._loader._follow(epoch)
