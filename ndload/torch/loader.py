"""An iterator's batches as tensors, on any device."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ndload.iterators.desc import Descriptors
from ndload.iterators.epochs import Functions
from ndload.iterators.foreign import ForeignIter, with_epochs
from ndload.iterators.prefetching import PrefetchingIter
from ndload.torch import cuda
from ndload.torch.tensors import clone, move, replace, to_tensors
from ndload.torch.trainers import TrainerIter


class Loader(TrainerIter):
    """The batches of `it`, with tensors that share the memory of their arrays.

    It has the iterator's `len`, `set_epoch`, `state_dict` and other attributes.

    Args:
        it: Any of ndload's iterators, or another iterable of batches.
        device: Where the tensors go. Copies to a CUDA device run two batches ahead of the loop, so
            ask the loader for the epoch and the state, rather than `it`.
    """

    def __init__(self, it: Any, *, device: Any = None) -> None:
        self._source = inner = with_epochs(it)
        self.device = device = torch.device("cpu" if device is None else device)
        functions: Functions = (to_tensors,)
        if device.type == "cuda":
            if not torch.cuda.is_available():
                raise RuntimeError(f"device is {device}, but PyTorch finds no CUDA device")
            if device.index is None:
                self.device = device = torch.device("cuda", torch.cuda.current_device())
            inner = PrefetchingIter(inner.map(to_tensors).map(partial(cuda.send, device)))
            functions = (partial(cuda.hand_over, device),)
        elif device.type != "cpu":
            functions += (partial(replace, change=partial(move, device, False)),)
        super().__init__(inner, functions)

    def __repr__(self) -> str:
        return f"Loader({self._source!r}, device='{self.device}')"

    def peek(self) -> Any:
        """Return what `next` would, without moving on."""
        if not isinstance(inner := self._inner, PrefetchingIter) or self.device.type != "cuda":
            return super().peek()
        # The batch stays queued and may be dropped, so reserve its memory before copying it.
        return replace(cuda.hand_over(self.device, inner._heads()[0]), clone)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, or to the restored position if it is the restored epoch."""
        super().set_epoch(epoch)
        if isinstance(self._source, ForeignIter):  # A DataLoader's samplers keep the epoch.
            batches = getattr(self._source, "batch_sampler", None)
            samplers = (getattr(owner, "sampler", None) for owner in (self._source, batches))
            for sampler in (batches, *samplers):
                if set_epoch := getattr(sampler, "set_epoch", None):
                    set_epoch(epoch)

    def _describe(self) -> Descriptors:
        if isinstance(self._inner, PrefetchingIter):
            self._inner._settle()  # The source may have to load a batch to describe itself.
        return self._source.provide_data, self._source.provide_label
