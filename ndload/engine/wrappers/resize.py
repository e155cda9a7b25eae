"""Epochs of a chosen length."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from operator import length_hint
from typing import Any

from ndload._base.arguments import whole_number
from ndload.engine.batch import Batch, Functions
from ndload.engine.desc import Descriptors
from ndload.engine.epochs import EpochIter
from ndload.engine.state import State, check_state
from ndload.engine.wrappers.base import Wrapper
from ndload.engine.wrappers.foreign import with_epochs, without_epochs


class ResizeIter(Wrapper[Batch]):
    """Gives `size` batches an epoch, starting `data_iter` again whenever it runs out.

    Args:
        data_iter: Any iterable of batches. If an epoch of it is empty, this one ends early.
        size: The number of batches in an epoch.
        reset_internal: Whether each epoch begins a new epoch of `data_iter`. If not, each carries
            on where the last one stopped.

    Raises:
        TypeError: If `data_iter` is not iterable, or `size` is no integer.

    Examples:
        >>> import ndload
        >>> it = ResizeIter(ndload.NDArrayIter([1, 2, 3], batch_size=2), size=3)
        >>> [batch["data"].tolist() for batch in it]
        [[1, 2], [3], [1, 2]]
    """

    _inner: EpochIter[Batch]

    def __init__(self, data_iter: Iterable[Batch], size: int, reset_internal: bool = True) -> None:
        super().__init__(None)
        self._follow(with_epochs(data_iter))
        self.size = whole_number("size", size)
        self.reset_internal = reset_internal
        self._first_inner_epoch = self._inner.epoch
        self._inner_at_start: State | None = None  # of this epoch, if that is known

    @property
    def data_iter(self) -> Iterable[Batch]:
        """What it wraps."""
        return without_epochs(self._inner)

    def __repr__(self) -> str:
        return f"ResizeIter({self._inner!r}, size={self.size})"

    def __len__(self) -> int:
        return self.size

    def peek(self) -> Batch:
        batch: Batch = self._from_inner(self._inner.peek)
        return batch

    def _advance(self, functions: Functions) -> Any:
        batch = self._from_inner(lambda: self._inner._next_mapped(functions))
        self._step += 1
        return batch

    def _from_inner(self, take: Callable[[], Any]) -> Any:
        if self._step >= self.size:
            raise StopIteration
        if self._step == 0 and self._resumable:
            self._inner_at_start = self._inner.state_dict()
        try:
            return take()
        except StopIteration:
            self._inner._roll_on()
            return take()

    def _pass_over(self, steps: int) -> None:
        inner = self._inner
        self._step += steps
        while steps and length_hint(inner):  # Without a length, there is no telling where to go.
            if not inner.remaining:
                inner._roll_on()
            now = min(steps, inner.remaining)
            inner._pass_over(now)
            steps -= now

    def _run_out(self) -> None:
        if self.reset_internal and not self._progress.ran_out:
            # However early an epoch is left, the next one begins at the same place.
            self._pass_over(self.remaining)
            self._inner._run_out()
        super()._run_out()

    def _begin_next_epoch(self) -> None:
        self._run_out()
        if self.reset_internal:
            self._inner.reset()
        self._epoch, self._step, self._inner_at_start = self._epoch + 1, 0, None
        self._progress.arrive()

    def _seek(self, epoch: int) -> None:
        """Go where a run without interruptions would be, counting from here if possible.

        Counting from the first epoch is the last resort: steps may have had other sizes then.
        """
        if epoch == self._epoch and self._inner_at_start is not None:
            self._inner.load_state_dict(self._inner_at_start)
            self._step = 0
        elif epoch < self._epoch or (epoch == self._epoch and self._step):
            self._inner._go_to(self._first_inner_epoch)
            self._epoch, self._step, self._inner_at_start = 0, 0, None
            self._progress.arrive()
        while self._epoch < epoch:
            self._pass_over(self.remaining)
            self._begin_next_epoch()

    def _save(self) -> State:
        return self._state("ResizeIter", inner=self._inner.state_dict())

    def _restore(self, state: Mapping[str, Any]) -> None:
        check_state(state, {"wrapper": "ResizeIter"})
        epoch, step = whole_number("epoch", state["epoch"]), whole_number("step", state["step"])
        self._inner.load_state_dict(state["inner"])
        self._epoch, self._step, self._inner_at_start = epoch, min(step, self.size), None

    def _example_batches(self) -> list[Any]:
        return self._inner._example_batches()

    def _describe(self) -> Descriptors:
        return self._inner.provide_data, self._inner.provide_label
