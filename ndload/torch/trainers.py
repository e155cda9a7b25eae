"""What trainers expect of a loader beyond iteration and state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ndload.iterators.epochs import EpochIter, Functions, MapIter


class TrainerIter(MapIter):
    """A mapped iterator that a trainer can drive through `loader.sampler.set_epoch`."""

    batch_sampler = None  # Lightning reads this from anything that has a `sampler`.

    def __init__(self, inner: EpochIter, functions: Functions) -> None:
        super().__init__(inner, functions)
        self._lag = 0  # how far the trainer's epoch numbers run ahead of ours
        self._resuming = False
        self._loop_before: object = None  # the newest loop when the state was loaded
        self._resized_epoch: int | None = None
        self._moved_on = False  # from a restored epoch that had no batch left

    @property
    def sampler(self) -> Sampler:
        """Stands in for a `DistributedSampler`, whose `set_epoch` scripts and trainers call."""
        return Sampler(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to a saved state. The number of ranks and the size of batches may differ."""
        length = self._length()
        super().load_state_dict(state)
        self._lag, self._resuming, self._loop_before = 0, True, self._progress.loop
        self._moved_on = False
        self._resized_epoch = None if self._length() == length else self.epoch

    def _length(self) -> int | None:
        try:
            return len(self)
        except TypeError:
            return None

    def _follow(self, epoch: int) -> None:
        # Lightning loads the state, opens a loop, and only then names the epoch. In a run that is
        # limited by `max_steps` its number can be too high, and it may spend a whole number on no
        # batch or on one. So the state decides where we carry on, until an epoch is under way.
        progress = self._progress
        under_way = progress.taken and not (self._moved_on and self._steps_done == 1)
        if not self._resuming or under_way or progress.loop is self._loop_before:
            self._resuming = False
            self.set_epoch(max(epoch - self._lag, 0))
            return
        if self._resized_epoch == self.epoch:
            raise RuntimeError(
                f"this epoch was begun with another batch size or number of ranks, and has "
                f"{len(self)} batches in all. Lightning keeps one count for all epochs, and would "
                "leave samples out. Resume from the end of an epoch, or restore the loader in a "
                "LightningDataModule as docs/frameworks.md shows"
            )
        if epoch != self.epoch and self._length() == self._steps_done:
            self.set_epoch(self.epoch + 1)
            self._moved_on = True
        elif progress.taken:
            self._resuming = progress.taken = False  # The next loop continues this epoch.
        self._lag = epoch - self.epoch


class Sampler:
    """What `loader.sampler` returns."""

    def __init__(self, loader: TrainerIter) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Like the loader's own `set_epoch`."""
        self._loader._follow(epoch)
