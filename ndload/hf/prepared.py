"""An iterator as one of Accelerate's loaders."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any, Never

import torch
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import gather_object, recursively_apply

from ndload.engine.batch import Functions, apply
from ndload.engine.epochs import EpochIter
from ndload.engine.indexed import IndexedIter
from ndload.engine.protocol import DataIter
from ndload.engine.state import State
from ndload.engine.wrappers.base import MapIter, Wrapper
from ndload.engine.wrappers.foreign import with_epochs
from ndload.hf.inputs import Inputs, causal_lm, count_targets
from ndload.hf.rows import Rows, gather_real, with_rows
from ndload.torch import Loader

Taken = tuple[Any, Rows, bool]  # a batch, its rows, and whether it is the last of its epoch


def prepare(accelerator: Accelerator, it: DataIter) -> PreparedLoader:
    """Return a loader of `it` for Accelerate, in place of `accelerator.prepare(loader)`.

    Its batches are tensors on the accelerator's device. `save_state` and `load_state` keep its
    position, `accumulate` steps at an epoch's last batch, and `gather_for_metrics` leaves out
    filler and takes batches of different sizes.

    Args:
        accelerator: An `accelerate.Accelerator`.
        it: Any of ndload's iterators or loaders. On several ranks, give it `num_parts="auto"`.

    Returns:
        The loader. Ask it, rather than `it`, for the epoch.

    Raises:
        TypeError: If `it` is not one of ndload's.
        ValueError: If it is not shared out among the accelerator's ranks.
    """
    loader = PreparedLoader(accelerator, it)
    if loader._resumable:
        accelerator.register_for_checkpointing(_Checkpoint(loader))
    return loader


class _Place(DataLoaderStateMixin):  # type: ignore[misc]
    """Tells Accelerate which loop is running, and what its present batch is like."""

    rows = Rows(0, 0)

    def __init__(self, accelerator: Accelerator) -> None:
        self.gradient_state = accelerator.gradient_state


class PreparedLoader(MapIter[Any]):
    """What `prepare` returns. It has the iterator's `len`, `epoch`, `set_epoch` and so on.

    Args:
        accelerator: An `accelerate.Accelerator`.
        it: The iterator.
    """

    def __init__(self, accelerator: Accelerator, it: DataIter) -> None:
        if not isinstance(it, DataIter):
            raise TypeError(f"expected one of ndload's iterators or loaders, not {it!r:.80}")
        it = with_epochs(it)
        config = accelerator.parallelism_config  # Ranks that split one model share a batch.
        _check_parts(
            it, accelerator.num_processes // (config.non_data_parallel_size if config else 1)
        )
        super().__init__(Loader(with_rows(it), device=accelerator.device), (itemgetter(0),))
        self._given, self._accelerator = it, accelerator
        self._rows = Rows(0, 0)  # of the batch that was taken last
        self._before_step: State | None = None  # in a loop, where the optimizer's step began
        if not isinstance(accelerator.gather_for_metrics, partial):
            # Accelerate's own can only cut filler from the end of the last rank's last batch.
            theirs = accelerator.gather_for_metrics
            accelerator.gather_for_metrics = partial(_gather_for_metrics, accelerator, theirs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(type(self), name):
            return super().__getattr__(name)
        return getattr(self._given, name)

    def __repr__(self) -> str:
        return f"PreparedLoader({self._given!r})"

    def map(self, function: Callable[[Any], Any]) -> Never:
        """Raise TypeError, since Accelerate would not see the loops over what this returned."""
        raise TypeError("call map() first, as in prepare(accelerator, it.map(function))")

    def _advance(self, functions: Functions) -> Any:
        batch, self._rows = self._inner._next_mapped(())  # Functions may run ahead, on threads.
        return apply(functions, batch)

    def __iter__(self) -> Iterator[Any]:
        return self._serve(weighted=False)

    def causal_lm(self) -> Iterator[Inputs]:
        """Loop over an epoch, and give `causal_lm(batch)` with every target weighted equally.

        Each loss is scaled so that, once Accelerate has averaged over the ranks and the accumulated
        batches, the gradient is that of the mean over all their targets.
        """
        return self._serve(weighted=True)

    def _weigh(self, batches: Iterator[Taken]) -> Iterator[Taken]:
        accelerator = self._accelerator
        size = accelerator.gradient_accumulation_steps
        while step := [(causal_lm(each), rows, last) for each, rows, last in islice(batches, size)]:
            own = sum(count_targets(inputs) for inputs, *_ in step)
            total = accelerator.reduce(own, "sum").clamp(min=1)
            for inputs, rows, is_last in step:
                inputs["num_items_in_batch"] = total / (size * accelerator.num_processes)
                yield inputs, rows, is_last

    def _serve(self, weighted: bool) -> Iterator[Any]:
        place = _Place(self._accelerator)
        place.begin()
        try:
            batches = ((each, self._rows, not self.remaining) for each in super().__iter__())
            self._note_step()
            for batch, rows, is_last in self._weigh(batches) if weighted else batches:
                place.rows, place.end_of_dataloader = rows, is_last
                yield batch
                if self._accelerator.sync_gradients:
                    self._note_step()
        finally:
            self._before_step = None
            place.end()

    def _note_step(self) -> None:
        if self._resumable and self._accelerator.gradient_accumulation_steps > 1:
            self._before_step = self.state_dict()


class _Checkpoint:
    """The position that `save_state` keeps.

    A checkpoint has no gradients, so batches that were only accumulated must come again.
    """

    def __init__(self, loader: PreparedLoader) -> None:
        self._loader, self._accelerator = loader, loader._accelerator

    def state_dict(self) -> State:
        before_step = self._loader._before_step
        if before_step is None or self._accelerator.sync_gradients:
            return self._loader.state_dict()
        return before_step

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state)
        self._accelerator.step = 0  # It counts accumulated batches, and new ranks have none saved.


def _gather_for_metrics(
    accelerator: Accelerator, theirs: Any, input_data: Any, use_gather_object: bool = False
) -> Any:
    place = accelerator.gradient_state.active_dataloader
    if not isinstance(place, _Place):
        return theirs(input_data, use_gather_object)
    if not use_gather_object and _is_tensors(input_data):
        return recursively_apply(gather_real, input_data, accelerator, place.rows)
    return gather_object(place.rows.without_filler(input_data))


def _is_tensors(value: Any) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(map(_is_tensors, value))
    return isinstance(value, torch.Tensor)


def _check_parts(it: EpochIter[Any], ranks: int) -> None:
    it._check_ranks()
    if isinstance(it, Wrapper):
        for inner in it._inners:
            _check_parts(inner, ranks)
    elif isinstance(it, IndexedIter) and (parts := it._plan.options.num_parts) != ranks:
        raise ValueError(
            f"the iterator has num_parts={parts}, but Accelerate needs batches for {ranks} ranks. "
            "Pass num_parts='auto' or, if several ranks split one model, the number of such "
            "groups as num_parts and this rank's group as part_index"
        )
