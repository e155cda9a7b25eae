"""The base of iterators around another iterator, and the simplest of them: `map`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from inspect import ismethod
from typing import Any, Self

from ndload.engine import unprepared
from ndload.engine.batch import Batch, DataBatch, Functions, apply, generalise
from ndload.engine.desc import Descriptors
from ndload.engine.epochs import EpochIter, Mapped
from ndload.engine.state import VERSION, State

# The methods of built-in iterators that only report, and so are safe to call through a wrapper.
REPORTS = ("describe", "plot", "summary")


class Wrapper(EpochIter[Batch]):
    """An iterator around another, whose public values, such as `buckets`, show through.

    Its methods do not, since one could move it behind the wrapper's back.
    """

    _inner: Any
    _epoch = _step = 0

    def __getattr__(self, name: str) -> Any:
        # Python also comes here when one of our own properties raises AttributeError.
        if name.startswith("_") or hasattr(type(self), name):
            return super().__getattribute__(name)
        try:
            value = getattr(self._inner, name)
        except AttributeError:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}") from None
        if ismethod(value) and name not in REPORTS:
            raise AttributeError(
                f"{type(self).__name__} has no method {name!r}. "
                f"Keep the {type(self._inner).__name__} that it wraps, and call it there"
            )
        return value

    def _follow(self, inner: EpochIter[Any]) -> None:
        """Wrap `inner`, and take on what it says of itself."""
        self._inner, self.batch_size = inner, inner.batch_size
        self._resumable, self._maps_on_threads = inner._resumable, inner._maps_on_threads
        self._stays_in_loop = inner._stays_in_loop
        unprepared.guard()

    @property
    def _inners(self) -> list[EpochIter[Any]]:
        """The iterators of ours that it wraps."""
        return [self._inner]

    @property
    def _in_lockstep(self) -> bool:
        return any(inner._in_lockstep for inner in self._inners)

    def _check_ranks(self) -> None:
        for inner in self._inners:
            inner._check_ranks()

    def _load_stats(self) -> tuple[float, int]:
        stats = [inner._load_stats() for inner in self._inners]
        return sum(seconds for seconds, _ in stats), sum(threads for _, threads in stats)

    def map(self, function: Callable[[Batch], Mapped]) -> EpochIter[Mapped]:
        return MapIter(self, (function,))

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def _steps_done(self) -> int:
        return self._step

    def _state(self, kind: str, **more: Any) -> State:
        """Return a state with this wrapper's own place: the next epoch, once a loop has run out."""
        epoch, step = (self._epoch + 1, 0) if self._progress.ran_out else (self._epoch, self._step)
        return {"version": VERSION, "wrapper": kind, "epoch": epoch, "step": step, **more}

    def _end_threads(self) -> None:
        for inner in self._inners:
            inner._end_threads()

    def close(self) -> None:
        super().close()
        for inner in self._inners:
            inner.close()

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin._inner = copy.copy(self._inner)
        return twin


class MapIter(Wrapper[Batch]):
    """What `map` returns: a view of an iterator, which shares its position."""

    _inner: EpochIter[Any]

    def __init__(self, inner: EpochIter[Any], functions: Functions) -> None:
        if not all(map(callable, functions)):
            raise TypeError(f"map takes a function of a batch, not {functions[-1]!r:.80}")
        self._follow(inner)
        self._progress, self._functions = inner._progress, functions

    def __repr__(self) -> str:
        names = (getattr(function, "__name__", "...") for function in self._functions)
        return repr(self._inner) + "".join(f".map({name})" for name in names)

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin._progress = twin._inner._progress
        return twin

    def _advance(self, functions: Functions) -> Any:
        return self._inner._next_mapped(self._functions + functions)

    def peek(self) -> Batch:
        batch: Batch = apply(self._functions, self._inner.peek())
        return batch

    def _describe(self) -> Descriptors:
        data, label = self._inner.provide_data, self._inner.provide_label
        if not (batches := self._example_batches()):
            return data, label
        if not isinstance(batches[0], DataBatch):
            return [], []
        return generalise(batches, self.batch_size, [*data, *label])

    def _example_batches(self) -> list[Any]:
        return [apply(self._functions, batch) for batch in self._inner._example_batches()]

    @property
    def epoch(self) -> int:
        return self._inner.epoch

    @property
    def _steps_done(self) -> int:
        return self._inner._steps_done

    def __len__(self) -> int:
        return len(self._inner)

    def _run_out(self) -> None:
        self._inner._run_out()

    def _begin_next_epoch(self) -> None:
        self._inner.reset()

    def _pass_over(self, steps: int) -> None:
        self._inner._pass_over(steps)

    def _seek(self, epoch: int) -> None:
        self._inner._go_to(epoch)

    def _save(self) -> State:
        return self._inner._save()

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._inner._restore(state)

    # A subclass may wrap states in its own. What both share as restored must be the bare one.

    def state_dict(self) -> State:
        return self._inner.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._inner.load_state_dict(state)
