"""Epochs of a chosen length."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import length_hint
from typing import Any

from ndload._base.arguments import whole_number
from ndload.engine.desc import Descriptors
from ndload.engine.epochs import EpochIter, Functions
from ndload.engine.state import check_state
from ndload.engine.wrappers.base import Wrapper, next_from, seek
from ndload.engine.wrappers.foreign import with_epochs


class ResizeIter(Wrapper):
    """Gives `size` batches an epoch, starting `data_iter` again whenever it runs out.

    With `reset_internal`, each epoch begins a new epoch of `data_iter`. Without it, each carries
    on where the last one stopped. An empty epoch of `data_iter` ends the epoch early.
    """

    _inner: EpochIter

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        self.data_iter = data_iter
        self.size = whole_number("size", size)
        self.reset_internal = reset_internal
        self._inner = inner = with_epochs(data_iter)
        super().__init__(inner.batch_size)
        self._in_lockstep, self._resumable = inner._in_lockstep, inner._resumable
        # An epoch, and the inner epoch and step at its start: the first, and the last worked out.
        self._origin = self._landmark = 0, inner.epoch, 0

    def __repr__(self) -> str:
        return f"ResizeIter({self._inner!r}, size={self.size})"

    def __len__(self) -> int:
        return self.size

    def peek(self) -> Any:
        return self._from_inner(self._inner.peek)

    def close(self) -> None:
        self._inner.close()

    def _from_inner(self, take: Callable[[], Any]) -> Any:
        if self._step >= self.size:
            raise StopIteration
        try:
            return take()
        except StopIteration:
            self._inner._run_out()
            self._inner.reset()
            return take()

    def _advance(self, functions: Functions) -> Any:
        batch = self._from_inner(lambda: next_from(self._inner, functions))
        self._step += 1
        return batch

    def _run_out(self) -> None:
        super()._run_out()
        if self.reset_internal:
            self._inner._run_out()

    def _begin_next_epoch(self) -> None:
        if self.reset_internal and self._step < self.size and length_hint(self._inner):
            # However early an epoch is left, the next one begins at the same place.
            seek(self._inner, *self._inner_place(self._epoch + 1, 0))
        elif self.reset_internal:
            self._inner._run_out()  # The inner iterator may have been restored and left untouched.
            self._inner.reset()
        self._epoch, self._step = self._epoch + 1, 0

    def _seek(self, epoch: int, step: int = 0) -> None:
        if (epoch, step) == (self._epoch + 1, 0) and self._step >= self.size:
            self._begin_next_epoch()
        elif (epoch, step) != (self._epoch, self._step):
            seek(self._inner, *self._inner_place(epoch, step))
            self._epoch, self._step = epoch, step

    def _inner_place(self, epoch: int, step: int) -> tuple[int, int]:
        """Return the inner epoch and step that a run without interruptions would be at."""
        start = self._landmark if self._landmark[0] <= epoch else self._origin
        first, inner_epoch, inner_step = start
        for outer in range(first, epoch + 1):
            self._landmark = outer, inner_epoch, inner_step
            inner_step += self.size if outer < epoch else step
            while inner_step and inner_step > (steps := self._inner._steps_in(inner_epoch)):
                inner_epoch += 1
                inner_step = inner_step - steps if self._inner._steps_in(inner_epoch) else 0
            if self.reset_internal and outer < epoch:
                inner_epoch, inner_step = inner_epoch + 1, 0
        return inner_epoch, inner_step

    def _save(self) -> dict[str, Any]:
        return self._state("ResizeIter", inner=self._inner.state_dict())

    def _restore(self, state: Mapping[str, Any]) -> None:
        check_state(state, {"wrapper": "ResizeIter"})
        epoch, step = whole_number("epoch", state["epoch"]), whole_number("step", state["step"])
        self._inner.load_state_dict(state["inner"])
        self._epoch, self._step = epoch, min(step, self.size)

    def _stop(self) -> None:
        self._inner._stop()

    def _examples(self) -> list[Any]:
        return self._inner._examples()

    def _describe(self) -> Descriptors:
        return self._inner.provide_data, self._inner.provide_label
