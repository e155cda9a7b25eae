"""An iterator's batches as tensors, on any device."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from ndload.engine.batch import Functions
from ndload.engine.desc import Descriptors
from ndload.engine.epochs import EpochIter
from ndload.engine.state import State
from ndload.engine.wrappers.base import MapIter
from ndload.engine.wrappers.foreign import ForeignIter, samplers_of, with_epochs
from ndload.torch.cuda import CudaIter
from ndload.torch.tensors import replace, send, to_tensors
from ndload.torch.trainers import TrainerIter


class Loader(TrainerIter, MapIter[Any]):
    """The batches of `it`, with tensors that share the memory of their arrays.

    It has the iterator's `len`, `set_epoch`, `state_dict` and other attributes.

    Args:
        it: Any of ndload's iterators, or another iterable of batches.
        device: Where the tensors go. Large batches are copied to a CUDA device ahead of the loop,
            so ask the loader for the epoch and the state, rather than `it`.
    """

    _before_last: State | None = None  # under Lightning, the state before the batch that it holds

    def __init__(
        self, it: Iterable[Any], *, device: torch.device | str | int | None = None
    ) -> None:
        source = with_epochs(it)
        self.device = torch.device("cpu" if device is None else device)
        if self.device.type == "cuda":
            self.device = _with_index(self.device)
        if self.device.type == "cuda" and not source._stays_in_loop:
            super().__init__(CudaIter(source, self.device), ())
        elif self.device.type == "cpu":
            super().__init__(source, (to_tensors,))
        else:
            super().__init__(source, (partial(replace, change=partial(send, self.device)),))

    @property
    def _source(self) -> EpochIter[Any]:
        return self._inner._source if isinstance(self._inner, CudaIter) else self._inner

    def _advance(self, functions: Functions) -> Any:
        self._before_last = self.state_dict() if self._is_read_ahead and self._resumable else None
        return super()._advance(functions)

    def __repr__(self) -> str:
        return f"Loader({self._source!r}, device='{self.device}')"

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, or to the restored position if it is the restored epoch."""
        super().set_epoch(epoch)
        if isinstance(self._source, ForeignIter):  # A DataLoader's samplers keep the epoch.
            for sampler in samplers_of(self._source):
                if set_epoch := getattr(sampler, "set_epoch", None):
                    set_epoch(epoch)

    def _describe(self) -> Descriptors:
        if isinstance(self._inner, CudaIter):
            self._inner._settle()  # The source may have to load a batch to describe itself.
        return self._source.provide_data, self._source.provide_label


def _with_index(device: torch.device) -> torch.device:
    """Return the CUDA device that is meant. Other threads have their own current device."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= count:
        found = f"only cuda:0 to cuda:{count - 1}" if count else "no CUDA device"
        raise RuntimeError(f"device is {device}, but PyTorch finds {found}")
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
