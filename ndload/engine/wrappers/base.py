"""The base of iterators around another iterator, and the simplest of them: `map`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ndload.engine.batch import DataBatch, generalise, inherit
from ndload.engine.desc import Descriptors
from ndload.engine.epochs import EpochIter, Functions
from ndload.engine.state import VERSION


def apply(functions: Functions, batch: Any) -> Any:
    """Return a batch after the functions given to `map`."""
    for function in functions:
        try:
            result = function(batch)
        except StopIteration as error:  # It would pass for the end of the epoch.
            raise RuntimeError("the function given to map() raised StopIteration") from error
        if result is None:
            raise TypeError("the function given to map() returned None; it must return the batch")
        if result is not batch and isinstance(result, DataBatch) and isinstance(batch, DataBatch):
            inherit(result, batch)
        batch = result
    return batch


class Wrapper(EpochIter):
    """An iterator around another, whose public attributes, such as `buckets`, show through."""

    _inner: Any
    _epoch = _step = 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._inner, name)

    def map(self, function: Callable[[Any], Any]) -> EpochIter:
        """Return an iterator over `function(batch)` that shares this one's position."""
        return MapIter(self, (function,))

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def _steps_done(self) -> int:
        return self._step

    def _state(self, kind: str, **more: Any) -> dict[str, Any]:
        """Return a state with this wrapper's own place: the next epoch, once a loop has run out."""
        epoch, step = (self._epoch + 1, 0) if self._progress.ran_out else (self._epoch, self._step)
        return {"version": VERSION, "wrapper": kind, "epoch": epoch, "step": step, **more}


class MapIter(Wrapper):
    """What `map` returns: a view of an iterator, which shares its position."""

    _inner: EpochIter

    def __init__(self, inner: EpochIter, functions: Functions) -> None:
        if not all(map(callable, functions)):
            raise TypeError(f"map takes a function of a batch, not {functions[-1]!r:.80}")
        self.batch_size = inner.batch_size
        self._inner, self._functions = inner, functions
        self._progress, self._in_lockstep = inner._progress, inner._in_lockstep
        self._resumable = inner._resumable

    def __repr__(self) -> str:
        names = (getattr(function, "__name__", "...") for function in self._functions)
        return repr(self._inner) + "".join(f".map({name})" for name in names)

    def _advance(self, functions: Functions) -> Any:
        return next_from(self._inner, self._functions + functions)

    def peek(self) -> Any:
        return apply(self._functions, self._inner.peek())

    def _describe(self) -> Descriptors:
        data, label = self._inner.provide_data, self._inner.provide_label
        if not (batches := self._examples()):
            return data, label
        if not isinstance(batches[0], DataBatch):
            return [], []
        return generalise(batches, self.batch_size, [*data, *label])

    def _examples(self) -> list[Any]:
        return [apply(self._functions, batch) for batch in self._inner._examples()]

    @property
    def epoch(self) -> int:
        return self._inner.epoch

    @property
    def _steps_done(self) -> int:
        return self._inner._steps_done

    def __len__(self) -> int:
        return len(self._inner)

    def close(self) -> None:
        self._inner.close()

    def _run_out(self) -> None:
        self._inner._run_out()

    def _begin_next_epoch(self) -> None:
        self._inner.reset()

    def _steps_in(self, epoch: int) -> int:
        return self._inner._steps_in(epoch)

    def _seek(self, epoch: int, step: int = 0) -> None:
        seek(self._inner, epoch, step)

    def _save(self) -> dict[str, Any]:
        return self._inner.state_dict()

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._inner.load_state_dict(state)

    def _stop(self) -> None:
        self._inner._stop()


def next_from(inner: EpochIter, functions: Functions) -> Any:
    """Return a wrapped iterator's next batch after `functions`. If they fail, it stays the next."""
    if type(inner).next is EpochIter.next:
        return inner._deliver(functions)  # It may run them on its threads.
    state = inner._save() if functions and inner._resumable else None
    batch = inner.next()
    try:
        return apply(functions, batch)
    except BaseException:
        if state is not None:
            inner._restore(state)
        raise


def seek(inner: EpochIter, epoch: int, step: int) -> None:
    """Move a wrapped iterator to a step, through any `set_epoch` that its class overrides."""
    inner._progress.restored = None
    inner.set_epoch(epoch)
    if step:
        inner._seek(epoch, step)
        inner._progress.taken = True
