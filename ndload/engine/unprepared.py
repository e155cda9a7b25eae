"""Refuses iterators that reach Hugging Face's Accelerate or `Trainer` without `ndload.hf`.

Accelerate shards a sampler a second time, and hands back any loader but PyTorch's untouched, with
no call that we could notice. Samples would be lost and checkpoints would lack the position. So the
methods that take loaders get a check in front of them, which acts only on our iterators.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ndload._base import machine
from ndload.engine.protocol import DataIter

ADVICE = (
    "Write loader = ndload.hf.prepare(accelerator, it), and keep both out of Accelerate's own "
    "prepare and skip_first_batches. For a Trainer, write ndload.hf.Trainer(train_dataset=it). In "
    "place of a DataLoader with a BucketSampler, make it = ndload.torch.DataLoader(dataset, "
    "lengths=..., num_parts='auto')"
)
# By module and class. In `accelerator.prepare(NDArrayIter(...))`, Python may look `prepare` up
# before the first iterator adds the checks. So `_prepare_one`, which that calls, has one too.
METHODS = {
    ("accelerate", "Accelerator"): (
        "prepare",
        "prepare_data_loader",
        "skip_first_batches",
        "_prepare_one",
    ),
    ("transformers.trainer", "Trainer"): ("set_initial_training_values", "evaluation_loop"),
}
_guarded: set[str] = set()  # the modules that have their checks
_missing: list[str] = []  # the methods that they lack


def guard() -> None:
    """Add the checks to those of the libraries that have been imported. This imports nothing."""
    for (module, name), methods in METHODS.items():
        if module not in _guarded and (owner := getattr(sys.modules.get(module), name, None)):
            _guarded.add(module)
            for method in methods:
                if hasattr(owner, method):
                    setattr(owner, method, _checked(getattr(owner, method)))
                else:
                    _missing.append(f"{module}.{name}.{method}")


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def checked(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if (it := _iterator_in(value)) is not None:
                raise TypeError(
                    f"{method.__qualname__} would not serve each sample of this "
                    f"{type(it).__name__} once, or resume it. {ADVICE}"
                )
        return method(*args, **kwargs)

    return checked


def _iterator_in(value: Any) -> DataIter | None:
    """Return `value` if it is ours, or a sampler of ours in it that Accelerate would shard."""
    parts = [value]
    # On one rank, Accelerate leaves samplers as they are.
    if isinstance(value, sys.modules["torch.utils.data"].DataLoader) and machine.world().size > 1:
        parts = [value.sampler, value.batch_sampler]
    return next((part for part in parts if isinstance(part, DataIter)), None)


def check_loop() -> None:
    """Raise if a loop that is starting may be under Accelerate in a way that the checks miss."""
    state = sys.modules.get("accelerate.state")
    if state is None or not state.is_initialized():
        return
    if "accelerate" not in _guarded:
        raise RuntimeError(
            "Accelerate was imported after this iterator was made, so ndload cannot tell how it "
            f"was prepared. Import it first. {ADVICE}"
        )
    if _missing:
        raise RuntimeError(
            f"ndload cannot tell how this iterator was prepared, since there is no {_missing[0]}. "
            "Upgrade ndload, or install Accelerate 1.16 and transformers 5.27"
        )
    dataset = getattr(state.GradientState().active_dataloader, "dataset", None)
    is_stream = isinstance(dataset, sys.modules["torch.utils.data"].IterableDataset)
    if is_stream and machine.world().size > 1:
        raise RuntimeError(
            "this iterator is running under an IterableDataset, which Accelerate shares out among "
            f"the ranks again, losing or repeating samples. {ADVICE}"
        )
