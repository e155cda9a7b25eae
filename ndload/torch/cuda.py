"""Copies batches to a CUDA device without holding up the training loop.

Small batches are queued on the loop's own stream, which costs less than a thread would. Large ones
are copied ahead by a thread, on a stream of its own, and are complete when the loop gets them.
"""

from __future__ import annotations

from collections import deque
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ndload.iterators.epochs import EpochIter, Functions
from ndload.iterators.prefetching import PrefetchingIter
from ndload.iterators.wrapper import MapIter, apply, next_from
from ndload.torch.tensors import clone, convert, move, on_tensors, replace

# Up to this size, the driver takes a copy of ordinary memory and returns without waiting.
UNSTAGED_BYTES = 1 << 16
WORTH_A_THREAD_BYTES = 1 << 20
# How many large batches the loop may take before the GPU has begun on them. Each holds its memory.
MAX_LEAD = 3


class CudaIter(PrefetchingIter):
    """The batches of `source` on `device`. It runs ahead from the first large batch on."""

    def __init__(self, source: EpochIter, device: Any) -> None:
        super().__init__(source.map(partial(_send, device)))
        self._source, self._device = source, device
        self._staged_bytes = 0
        self._taken: deque[Any] = deque()  # an event on the loop's stream for each large batch
        while isinstance(source, MapIter):
            source = source._inner
        # Given `num_threads`, an iterator runs its maps on threads, which lack the loop's stream.
        self._ahead = bool(getattr(getattr(source, "_options", None), "num_threads", None))

    def _advance(self, functions: Functions) -> Any:
        if self._ahead:
            return super()._advance((self._hand_over, *functions))
        batch = next_from(self._source, (self._queue, *functions))
        self._step += 1
        self._ahead = self._staged_bytes > WORTH_A_THREAD_BYTES
        return batch

    def peek(self) -> Any:
        if self._ahead:  # The batch stays queued, and may be dropped while it is being cloned.
            return replace(self._hand_over(self._heads()[0]), clone)
        return apply((self._queue,), self._source.peek())

    def _queue(self, batch: Any) -> Any:
        self._staged_bytes = 0
        return replace(batch, self._queue_value, partial(_copy_now, self._device))

    def _queue_value(self, value: Any) -> Any:
        tensor = convert(value)
        if type(value) is np.ndarray and value.nbytes <= UNSTAGED_BYTES and tensor is not value:
            return tensor.to(self._device, non_blocking=True)
        return on_tensors(self._queue_tensor, tensor)

    def _queue_tensor(self, tensor: Any) -> Any:
        if not tensor.is_cpu:
            return tensor.to(self._device)
        self._staged_bytes += tensor.nbytes
        # Even a pinned tensor is staged, since its owner may overwrite it before the copy runs.
        return _staged(tensor).to(self._device, non_blocking=True)

    def _hand_over(self, sent: tuple[Any, list[Any]]) -> Any:
        """Keep the copy stream from reusing a batch's memory while the loop's stream reads it."""
        batch, tensors = sent
        stream = torch.cuda.current_stream(self._device)
        for tensor in tensors:
            tensor.record_stream(stream)
        self._taken.append(_event_on(stream))
        if len(self._taken) > MAX_LEAD:
            self._taken.popleft().synchronize()
        return batch

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_taken": deque()}


def _send(device: Any, batch: Any) -> tuple[Any, list[Any]]:
    """Return the batch on `device` and its tensors, once they have arrived."""
    stream, maker = _copy_stream(device), torch.cuda.current_stream(device)
    tensors: list[Any] = []

    def start_copy(tensor: Any) -> Any:
        if not tensor.is_cpu:
            stream.wait_stream(maker)  # A `map` or a transform may still be computing it.
        elif tensor.nbytes > UNSTAGED_BYTES and not tensor.is_pinned():
            tensor = _staged(tensor)
        tensors.append(tensor.to(device, non_blocking=True))
        return tensors[-1]

    # A new thread starts on device 0, and would take memory there.
    with torch.cuda.device(device), torch.cuda.stream(stream):
        try:
            later = partial(_copy_now, device)
            moved = replace(batch, lambda value: on_tensors(start_copy, convert(value)), later)
        finally:
            _event_on(stream).synchronize()
    return moved, tensors


def _copy_now(device: Any, value: Any) -> Any:
    return move(device, False, convert(value))


def _staged(tensor: Any) -> Any:
    """Return a pinned copy. PyTorch recycles its memory only after the transfers from it end."""
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor)


def _event_on(stream: Any) -> Any:
    event = torch.cuda.Event(blocking=True)  # Waiting for it sleeps rather than spins.
    event.record(stream)
    return event


@cache
def _copy_stream(device: Any) -> Any:
    """One for each device, since PyTorch keeps free device memory apart by stream."""
    return torch.cuda.Stream(device)
