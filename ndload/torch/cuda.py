"""Copies batches to a CUDA device while it computes on earlier ones.

`send` runs on a background thread and returns once the copy is complete, so the training loop
never meets a tensor that is still arriving, whichever stream it uses.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import torch

from ndload.torch.tensors import move, on_tensors, replace


@cache
def _copy_stream(device: Any) -> Any:
    """One for each device, since PyTorch keeps free device memory apart by stream."""
    return torch.cuda.Stream(device)


def send(device: Any, batch: Any) -> Any:
    """Return the batch on `device`, copied through pinned memory on a stream of its own."""
    # PyTorch recycles a pinned buffer when it is dropped, so hold them to the end.
    staged: list[Any] = []

    def start_copy(tensor: Any) -> Any:
        if tensor.device.type != "cpu":
            stream.wait_stream(maker)  # A `map` or a transform may still be computing it.
            return tensor.to(device)
        # An expanded tensor cannot be pinned as it is.
        staged.append((tensor.contiguous() if 0 in tensor.stride() else tensor).pin_memory())
        return staged[-1].to(device, non_blocking=True)

    stream, maker = _copy_stream(device), torch.cuda.current_stream(device)
    # A new thread starts on device 0, and would take memory there.
    with torch.cuda.device(device), torch.cuda.stream(stream):
        try:
            return replace(batch, partial(on_tensors, start_copy), partial(move, device, False))
        finally:
            copied = torch.cuda.Event(blocking=True)  # Sleep rather than spin.
            copied.record(stream)
            copied.synchronize()


def hand_over(device: Any, batch: Any) -> Any:
    """Keep the copy stream from reusing the batch's memory while the caller's stream reads it."""
    stream = torch.cuda.current_stream(device)

    def mark(tensor: Any) -> Any:
        tensor.record_stream(stream)
        return tensor

    replace(batch, partial(on_tensors, mark))
    return batch
