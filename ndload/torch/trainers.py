"""What trainers expect of a loader beyond iteration and state.

Lightning counts epochs and batches itself, and restores a loader on only some of its paths. Its one
call on every path is `loader.sampler.set_epoch`, so that is where the two are brought into step.
This is the only file that knows Lightning's internals.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from ndload.engine.wrappers.base import MapIter


class TrainerIter(MapIter[Any]):
    """A mapped iterator that a trainer can drive through `loader.sampler.set_epoch`."""

    batch_sampler = None  # Lightning reads this from anything that has a `sampler`.
    _lag = 0  # how far Lightning's epoch numbers run ahead of ours
    _resumed = False  # by a state that Lightning has yet to start from
    _resized = False  # by that state, which may have been saved under other settings

    @property
    def sampler(self) -> Sampler:
        """Stands in for a `DistributedSampler`, whose `set_epoch` scripts and trainers call."""
        return Sampler(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to a saved state. The number of ranks and the size of batches may differ."""
        length = _length(self)
        super().load_state_dict(state)
        self._resumed = True
        self._resized |= _length(self) != length


class Sampler:
    """What `loader.sampler` returns."""

    def __init__(self, loader: TrainerIter) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Like the loader's own `set_epoch`."""
        # A callback would have to be installed in every Trainer, and would still not be called
        # at the start of a resumed epoch.
        caller = sys._getframe(1).f_back
        if caller is not None and caller.f_code.co_qualname == "_FitLoop.on_advance_start":
            _begin_epoch(caller.f_locals["self"], self._loader, epoch)
        else:
            self._loader.set_epoch(epoch)


def _begin_epoch(loop: Any, called: TrainerIter, epoch: int) -> None:
    """Put all our loaders where Lightning's fit loop is about to start or to carry on."""
    loaders = [each for each in loop._combined_loader.flattened if isinstance(each, TrainerIter)]
    if called not in loaders:  # A wrapper of the user's has passed the call on.
        loaders = [called]
    elif called is not loaders[0]:
        return
    # After `estimated_stepping_batches`, Lightning has set up its loaders too early to restore any.
    stale = loop.restarting and bool(loop._combined_loader_states_to_load)
    loop._load_combined_loader_states()

    progress = loop.epoch_loop.batch_progress
    # A checkpoint from an epoch's last batch starts the next epoch if it was saved right after
    # that batch. If it was saved later, Lightning first finishes the old epoch with no batches.
    finished = loop.restarting and progress.is_last_batch
    idle = finished and not getattr(loop.epoch_loop, "restarted_on_train_batch_end", False)
    for loader in loaders:
        length = _length(loader)
        # Lightning reads one batch ahead of a loader that has no length.
        read_ahead = length is None and not stale and bool(loop._data_fetcher.fetched == 1)
        if loader._resumed:
            if progress.is_last_batch and loader._steps_done and not read_ahead:
                loader.set_epoch(loader.epoch + 1)
            # Each stop at `max_steps` counts as an epoch, so the state says where to carry on.
            loader._lag = epoch + idle - loader.epoch
        else:
            loader._lag = loader._lag if epoch >= loader._lag and epoch else 0
            if not read_ahead or loader.epoch != epoch - loader._lag:
                loader.set_epoch(epoch - loader._lag)
        stale |= loader._resized or _length(loader) != length
        loader._resumed = loader._resized = False

    if stale:
        _count_batches_again(loop)
    if idle:
        loop._data_fetcher.done = True
    elif finished:  # Lightning adds that last batch, and starts from 0 if the epoch is then full.
        progress.current.completed = loop.max_batches - 1


def _count_batches_again(loop: Any) -> None:
    """Have Lightning set up the same loaders anew. It would keep one length for all epochs."""
    source, last_reload = loop._data_source.instance, loop._last_train_dl_reload_epoch
    loop._data_source.instance, loop._combined_loader = loop._combined_loader, None
    try:
        loop.setup_data()
    finally:
        loop._data_source.instance, loop._last_train_dl_reload_epoch = source, last_reload


def _length(loader: TrainerIter) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None
