"""What trainers expect of a loader beyond iteration and state."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from operator import length_hint
from types import SimpleNamespace
from typing import Any, NoReturn
from weakref import WeakSet

from ndload._base.arguments import whole_number
from ndload._base.lazy import lazy
from ndload.engine.epochs import EpochIter
from ndload.torch.samplers import EpochWatch

#: The Lightning trainers that are running with our callback.
HOOKED: WeakSet[Any] = WeakSet()


class TrainerIter(EpochIter[Any]):
    """An iterator that a trainer can drive through `loader.sampler.set_epoch`."""

    _is_placed = False  # by our callback, so that Lightning's next `set_epoch` must not move it
    _is_miscounted = False  # its length has changed since Lightning asked for it
    _is_read_ahead = False  # Lightning holds the last batch that it took, and has not trained on it

    @property
    def sampler(self) -> Sampler:
        """Stands in for a `DistributedSampler`, whose `set_epoch` scripts and trainers call."""
        return Sampler(self)

    @property
    def batch_sampler(self) -> SimpleNamespace | None:
        """For scripts that call `loader.batch_sampler.sampler.set_epoch`."""
        if not {"lightning.pytorch", "pytorch_lightning"} & sys.modules.keys():
            return SimpleNamespace(sampler=self.sampler)
        if HOOKED:
            return None
        # Lightning makes that call as well as the sampler's. A Trainer that lacks our callback can
        # resume without a word to the loader, so its first epoch must fail.
        return SimpleNamespace(sampler=SimpleNamespace(set_epoch=_refuse_trainer))

    @lazy
    def _watch(self) -> EpochWatch:
        """Holds the epoch that a sampler was given, until the next loop begins."""
        return EpochWatch(SimpleNamespace(epoch=None))

    def _check_ranks(self) -> None:
        super()._check_ranks()  # type: ignore[safe-super]
        self._follow_sampler()

    def _follow_sampler(self) -> None:
        if (epoch := self._watch.news()) is not None:
            self.set_epoch(int(epoch))

    # A call on the loader overrules an earlier one on its sampler.

    def _seek(self, epoch: int) -> None:
        self._watch.news()
        super()._seek(epoch)  # type: ignore[safe-super]

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._watch.news()
        super()._restore(state)  # type: ignore[safe-super]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._watch.news()  # A wrapper hands the state straight to what it wraps.
        super().load_state_dict(state)


class Sampler:
    """What `loader.sampler` returns."""

    def __init__(self, loader: TrainerIter) -> None:
        self.loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Like the loader's own `set_epoch`. As in PyTorch, a loop that is running goes on."""
        loader = self.loader
        if loader._is_placed:
            loader._is_placed = False
            return
        if loader._progress.loop is not None and not HOOKED:  # Lightning keeps loops that it left.
            loader._watch.sampler.epoch = whole_number("epoch", epoch)
            return
        length = length_hint(loader)
        loader.set_epoch(epoch)
        loader._is_miscounted |= length_hint(loader) != length


def _refuse_trainer(epoch: int) -> NoReturn:
    raise RuntimeError(
        "this Lightning Trainer lacks ndload's callback, without which a resumed run would repeat "
        "or lose samples. Install ndload with pip and import it before you build the Trainer, or "
        "pass callbacks=ndload_lightning.callbacks(). In a loop of your own, call "
        "loader.set_epoch(epoch)"
    )
