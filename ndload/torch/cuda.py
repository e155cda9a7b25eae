"""Copies batches to a CUDA device without holding up the training loop.

Small batches are queued on the loop's own stream, which costs less than a thread would. Large ones
are sent ahead by a thread, on a stream of its own, and are complete when the loop gets them.
"""

from __future__ import annotations

from collections import deque
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ndload._base.machine import default_threads
from ndload._base.threads import run_all
from ndload.engine.batch import Functions, apply
from ndload.engine.epochs import EpochIter
from ndload.engine.wrappers.base import MapIter
from ndload.engine.wrappers.prefetching import PrefetchingIter
from ndload.torch.tensors import Change, clone, convert, move, on_tensors, replace, send

WORTH_A_THREAD_BYTES = 2 << 20
# Up to this size, the driver takes its own copy of ordinary memory and returns without waiting.
UNSTAGED_BYTES = 1 << 16
# One thread fills pinned memory at a quarter of the rate at which the GPU fetches it.
STAGING_THREADS = 4
STAGING_STEP_BYTES = 4 << 20
# How many large batches the loop may take before the GPU has begun on them. Each holds its memory.
MAX_LEAD = 3


class CudaIter(PrefetchingIter[Any]):
    """The batches of `source` on `device`. It runs ahead from the first large batch on."""

    _inner: MapIter[Any]

    def __init__(self, source: EpochIter[Any], device: Any) -> None:
        super().__init__(source.map(partial(_send, device)))
        self._device = device
        self._queued_bytes = 0
        self._taken: deque[Any] = deque()  # an event on the loop's stream for each large batch
        self._ahead = source._maps_on_threads  # Its threads lack the loop's stream.

    @property
    def _source(self) -> EpochIter[Any]:
        """What it was given, without the map that sends batches ahead."""
        source: EpochIter[Any] = self._inner._inner
        return source

    def _advance(self, functions: Functions) -> Any:
        if self._ahead:
            return super()._advance((self._hand_over, *functions))
        batch = self._source._next_mapped((self._queue, *functions))
        self._step += 1
        self._ahead = self._queued_bytes > WORTH_A_THREAD_BYTES
        return batch

    def peek(self) -> Any:
        if self._ahead:  # The batch stays queued, and may be dropped while it is being cloned.
            return replace(self._hand_over(self._heads()[0]), clone)
        return apply((self._queue,), self._source.peek())

    def _example_batches(self) -> list[Any]:
        examples = super()._example_batches()  # Those that come from `peek` are handed over.
        return [self._hand_over(each) if isinstance(each, _Sent) else each for each in examples]

    def _queue(self, batch: Any) -> Any:
        self._queued_bytes = 0
        return replace(batch, self._queue_value, partial(send, self._device))

    def _queue_value(self, value: Any) -> Any:
        return _copy(self._queue_tensor, self._device, value)

    def _queue_tensor(self, tensor: Any) -> Any:
        if tensor.is_cpu:
            self._queued_bytes += tensor.nbytes
        # Pinned memory would be read only later, when its owner may have overwritten it.
        return tensor.to(self._device, non_blocking=not tensor.is_pinned())

    def _hand_over(self, sent: _Sent) -> Any:
        """Keep the copy stream from reusing a batch's memory while the loop's stream reads it."""
        sent.arrival.synchronize()
        stream = torch.cuda.current_stream(self._device)
        for tensor in sent.tensors:
            tensor.record_stream(stream)
        self._taken.append(_event_on(stream))
        if len(self._taken) > MAX_LEAD:
            self._taken.popleft().synchronize()
        return sent.batch

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_taken": deque()}


class _Sent(NamedTuple):
    batch: Any
    tensors: list[Any]
    arrival: Any  # an event


def _send(device: Any, batch: Any) -> _Sent:
    """Start a batch's copies, through pinned memory."""
    stream, maker = _copy_stream(device), torch.cuda.current_stream(device)
    tensors: list[Any] = []

    def start(tensor: Any) -> Any:
        pinned = tensor.is_pinned()  # Its owner may overwrite it as soon as we return.
        if not tensor.is_cpu:
            stream.wait_stream(maker)  # A `map` or a transform may still be computing it.
        elif tensor.nbytes > UNSTAGED_BYTES and not pinned:
            tensor = _staged(tensor)
        tensors.append(tensor.to(device, non_blocking=not pinned))
        return tensors[-1]

    # A new thread starts on device 0, and would take memory there.
    with torch.cuda.device(device), torch.cuda.stream(stream):
        later = partial(send, device)
        moved = replace(batch, partial(_copy, start, device), later)
        return _Sent(moved, tensors, _event_on(stream))


def _copy(start: Change, device: Any, value: Any) -> Any:
    """Have `start` copy an array or a tensor. Other objects may know how to move themselves."""
    value = convert(value)
    return on_tensors(start, value) if torch.is_tensor(value) else move(device, False, value)


def _staged(tensor: Any) -> Any:
    """Return a pinned copy, whose memory PyTorch recycles only once its transfer has ended."""
    pinned = _pinned_like(tensor)
    if not tensor.is_contiguous() or tensor.requires_grad or tensor.is_conj():
        return pinned.copy_(tensor)
    # PyTorch's own copy takes every core, or under torchrun only one, and is slower either way.
    out, source = (each.view(-1).view(torch.uint8).numpy() for each in (pinned, tensor))
    parts = [slice(at, at + STAGING_STEP_BYTES) for at in range(0, len(out), STAGING_STEP_BYTES)]
    threads = min(STAGING_THREADS, default_threads()) if len(parts) > 1 else 1
    run_all(lambda part: np.copyto(out[part], source[part]), parts, threads)
    return pinned


def _pinned_like(tensor: Any) -> Any:
    return torch.empty_like(tensor, pin_memory=True)


def _event_on(stream: Any) -> Any:
    event = torch.cuda.Event(blocking=True)  # Waiting for it sleeps rather than spins.
    event.record(stream)
    return event


@cache
def _copy_stream(device: Any) -> Any:
    """One for each device, since PyTorch keeps free device memory apart by stream."""
    return torch.cuda.Stream(device)
