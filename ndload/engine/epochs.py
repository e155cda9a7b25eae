"""The rules for epochs that source iterators and their wrappers share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

from ndload._base.arguments import whole_number
from ndload.engine.batch import inherit
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.protocol import DataIter

Functions = tuple[Callable[[Any], Any], ...]
_GETTERS = ("iter_next", "getdata", "getlabel", "getpad", "getindex")


class Progress:
    """What the epoch rules need to know. An iterator shares it with its `map`s."""

    def __init__(self) -> None:
        self.taken = False  # since construction, reset(), set_epoch() or load_state_dict()
        self.ran_out = False
        self.restored: tuple[int, Mapping[str, Any]] | None = None  # an epoch, and its state
        self.loop: object = None  # stands for the newest `for` loop
        self.running: object = None  # the loop that is taking batches; all others are void


class EpochIter(DataIter, ABC):
    """An iterator that counts epochs, can be saved and resumed, and may own threads."""

    #: Whether ranks must agree on the epoch number to get distinct samples.
    _in_lockstep = False
    _resumable = True
    _resetting = False
    _current: Any = None

    def __init__(self, batch_size: int | None) -> None:
        self.batch_size = batch_size
        self._progress = Progress()

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if cls.next is EpochIter.next and any(name in vars(cls) for name in _GETTERS):
            cls.next = EpochIter._next_from_getters  # type: ignore[method-assign]

    @cached_property
    def _progress(self) -> Progress:
        raise self._not_initialised()

    def _not_initialised(self) -> TypeError:
        return TypeError(f"{type(self).__name__}.__init__ must call super().__init__(...)")

    # What a subclass provides.

    @property
    @abstractmethod
    def epoch(self) -> int:
        """The number of the current epoch, from 0."""

    @property
    @abstractmethod
    def _steps_done(self) -> int:
        """The number of batches delivered in this epoch."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of batches in the whole epoch, the same on every rank."""

    @abstractmethod
    def peek(self) -> Any:
        """Return what `next` would, without moving on."""

    @abstractmethod
    def map(self, function: Callable[[Any], Any]) -> EpochIter:
        """Return an iterator over `function(batch)` that shares this one's position."""

    @abstractmethod
    def _advance(self, functions: Functions) -> Any:
        """Return the next batch with `functions` applied, or raise StopIteration."""

    @abstractmethod
    def _seek(self, epoch: int, step: int = 0) -> None:
        """Go to a step of an epoch that was not resumed."""

    @abstractmethod
    def _save(self) -> dict[str, Any]:
        """Return the state."""

    @abstractmethod
    def _restore(self, state: Mapping[str, Any]) -> None:
        """Go to a state, or raise and change nothing."""

    @abstractmethod
    def _stop(self) -> None:
        """End the threads and stay in place."""

    @abstractmethod
    def _describe(self) -> Descriptors:
        """Return the descriptors of the data and of the labels."""

    def _examples(self) -> list[Any]:
        """Return some batches that show what batches look like, and stay in place."""
        try:
            return [self.peek()]
        except StopIteration:
            return []

    def _steps_in(self, epoch: int) -> int:
        return len(self)

    def _begin_next_epoch(self) -> None:
        self._seek(self.epoch + 1)

    # The rules.

    @property
    def remaining(self) -> int:
        """The number of batches left in this epoch."""
        return len(self) - self._steps_done

    def __iter__(self) -> Iterator[Any]:
        progress = self._progress
        if progress.taken:
            if self._in_lockstep and not progress.ran_out and self.remaining:
                raise RuntimeError(
                    f"epoch {self.epoch} was left with {self.remaining} batches to go, and this "
                    "rank cannot know that the others left it too. Call set_epoch() or reset() on "
                    "every rank before the loop, or use peek() to look at a batch"
                )
            self.reset()
            progress.running = None
        progress.loop = object()
        return self._loop(progress.loop)

    def _loop(self, loop: object) -> Iterator[Any]:
        progress, is_plain = self._progress, type(self).next is EpochIter.next
        progress.running = loop
        try:
            while progress.running is loop:
                # Going round next() saves a small batch a tenth of its time.
                batch = self._advance(()) if is_plain else self.next()
                progress.taken = True
                yield batch
                del batch  # The next load may want its memory.
            raise RuntimeError(
                "another loop over this iterator began while this one was running. "
                "Give the inner loop an iterator of its own, or use peek() to look at a batch"
            )
        except StopIteration:
            self._run_out()
        finally:
            if progress.loop is loop:  # Also after a break or an exception.
                self._stop()

    def next(self) -> Any:
        """Return the next batch, or raise StopIteration at the end of the epoch."""
        return self._deliver(())

    def _deliver(self, functions: Functions) -> Any:
        try:
            batch = self._advance(functions)
        except StopIteration:
            self._run_out()
            raise
        self._progress.taken = True
        return batch

    def _run_out(self) -> None:
        progress = self._progress
        progress.taken = progress.ran_out = True
        progress.restored = None
        self._stop()

    def reset(self) -> None:
        """Begin the next epoch, unless nothing has been taken from this one."""
        if self._progress.taken:
            self._begin_next_epoch()
            self._arrive(None)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, or to the restored position if it is the restored epoch."""
        epoch = whole_number("epoch", epoch)
        restored = self._progress.restored
        # A subclass may keep a position of its own, which its reset() clears.
        if type(self).reset is not EpochIter.reset and self._progress.taken and not self._resetting:
            self._resetting = True  # That reset() may call set_epoch() in turn.
            try:
                self.reset()
            finally:
                self._resetting = False
        if restored is not None and restored[0] == epoch:
            self._restore(restored[1])
        else:
            self._seek(epoch)
        self._arrive(restored)

    def state_dict(self) -> dict[str, Any]:
        """Return a small JSON-able state, the same on all ranks, that resumes at the next batch."""
        return self._save()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to a saved state. The number of ranks and the size of batches may differ."""
        self._restore(state)
        self._arrive(None)
        self._progress.restored = self.epoch, self._save()

    def _arrive(self, restored: tuple[int, Mapping[str, Any]] | None) -> None:
        progress = self._progress
        progress.taken = progress.ran_out = False
        progress.restored = restored

    def close(self) -> None:
        """End the threads and free the buffers. Further use starts them again."""
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __bool__(self) -> bool:
        return True  # `if val_iter:` must not need a length.

    # Descriptors. A subclass may assign them, or override them with properties.

    @cached_property
    def _descriptors(self) -> Descriptors:
        return self._describe()

    @cached_property
    def provide_data(self) -> list[DataDesc]:
        """The descriptors of a batch's data, with None for each size that varies."""
        return self._descriptors[0]

    @cached_property
    def provide_label(self) -> list[DataDesc]:
        """The descriptors of a batch's labels."""
        return self._descriptors[1]

    # MXNet's other way to iterate.

    def iter_next(self) -> bool:
        """Move to the next batch, for the getters, and return whether there is one."""
        try:
            self._current = self._deliver(())
        except StopIteration:
            self._current = None
        return self._current is not None

    def _next_from_getters(self) -> Any:
        batch = DataIter.next(self)
        return batch if self._current is None else inherit(batch, self._current)

    def _batch(self) -> Any:
        if self._current is None:
            raise RuntimeError("there is no current batch: call iter_next() first")
        return self._current

    def getdata(self) -> Any:
        return self._batch().data

    def getlabel(self) -> Any:
        return self._batch().label

    def getpad(self) -> Any:
        return self._batch().pad

    def getindex(self) -> Any:
        return self._batch().index
