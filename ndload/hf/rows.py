"""Keeps track of a batch's filler rows, and gathers the real ones from all ranks."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator

from ndload.engine.batch import DataBatch, Functions, apply
from ndload.engine.epochs import EpochIter
from ndload.engine.wrappers.base import MapIter
from ndload.engine.wrappers.foreign import ForeignIter
from ndload.sequences.pack_load import NO_LABEL
from ndload.torch import DataLoader, Loader
from ndload.torch.tensors import replace, send


class Rows(NamedTuple):
    """How many rows a batch has, and whose they are."""

    total: int
    real: int  # Filler follows these.
    samples: Any = None  # their numbers, if the batch says

    def without_filler(self, value: Any) -> Any:
        """Return the real rows of something with a row for each sample, or else all of it."""
        if not isinstance(value, torch.Tensor | list) or getattr(value, "ndim", 1) == 0:
            return value
        return value[: self.real] if len(value) == self.total or not self.real else value


def with_rows(it: EpochIter[Any]) -> EpochIter[tuple[Any, Rows]]:
    """Return a view of `it` that gives each batch with its rows.

    The functions given to `map` may return anything, so the rows are counted before they apply.
    """
    functions: Functions = ()
    while isinstance(it, MapIter):
        if isinstance(it, Loader):
            functions = (partial(replace, change=partial(send, it.device)), *functions)
            it = it._source
        else:
            functions, it = it._functions + functions, it._inner
    return it.map(partial(_counted, it, functions))


def _counted(source: EpochIter[Any], functions: Functions, batch: Any) -> tuple[Any, Rows]:
    if isinstance(source, DataLoader):
        valid, samples = source.valid, source.index
    elif isinstance(batch, DataBatch):
        valid, samples = batch.valid, batch.index
    elif isinstance(source, ForeignIter):
        valid, samples = torch.ones(1), None  # Its batches have no filler, so any size will do.
    else:
        raise TypeError(
            f"a {type(source).__name__} whose batches are {type(batch).__name__}s does not show "
            "which rows are filler. Apply map() after any other wrapper. In place of a "
            "BucketSampler, use ndload.torch.DataLoader(dataset, lengths=...)"
        )
    rows = Rows(len(valid), int(valid.sum()), samples)
    return apply(functions, batch), rows


def gather_real(tensor: torch.Tensor, accelerator: Accelerator, rows: Rows) -> torch.Tensor:
    """Return a tensor joined with those of the other ranks, without filler.

    Accelerate gathers only tensors of one shape, so this pads to the largest and cuts rows again.
    """
    tensor = rows.without_filler(torch.atleast_1d(tensor))
    if accelerator.num_processes == 1:
        return tensor
    shapes = accelerator.gather(torch.tensor([tensor.shape], device=tensor.device))
    largest = shapes.amax(0).tolist()
    largest[0] = max(largest[0], 1)
    padded = tensor.new_full(largest, NO_LABEL if tensor.is_signed() else 0)  # as Trainer pads
    padded[tuple(map(slice, tensor.shape))] = tensor
    parts = accelerator.gather(padded).split(len(padded))
    return torch.cat([part[:rows] for part, rows in zip(parts, shapes[:, 0].tolist(), strict=True)])
