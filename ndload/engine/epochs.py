"""The rules for epochs, which iterators and their wrappers share."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from operator import length_hint
from time import perf_counter
from typing import Any, Generic, Never, Self, TypeVar, cast

from ndload._base.arguments import whole_number
from ndload._base.lazy import lazy
from ndload.engine import unprepared
from ndload.engine.batch import Batch, DataBatch, Functions, apply, inherit
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.progress import Progress, Restored
from ndload.engine.protocol import DataIter
from ndload.engine.state import State
from ndload.engine.stats import Stats
from ndload.engine.subclasses import overrides

Mapped = TypeVar("Mapped")
GETTERS = ("iter_next", "getdata", "getlabel", "getpad", "getindex")
# A program may train on `next(iter(it))` again and again, so only so many of those count as looks.
MOST_LOOKS = 3


class EpochIter(DataIter, ABC, Generic[Batch]):
    """An iterator that counts epochs, can be saved and resumed, and may own threads."""

    #: Whether `state_dict` works.
    _resumable = True
    #: Whether the functions given to `_advance` may be called on other threads.
    _maps_on_threads = False
    #: Whether only the loop's own thread may take its batches.
    _stays_in_loop = False

    _last_delivered: Any = None  # the batch that the getters show
    _in_set_epoch = False
    # For `stats`: the batches delivered, the seconds that took, and the first and latest moments.
    _num_delivered = 0
    _seconds_waited = _first_asked_at = _last_given_at = 0.0

    def __init__(self, batch_size: int | None) -> None:
        self.batch_size = batch_size
        self._progress = Progress()
        unprepared.guard()

    # What each kind of iterator provides. A wrapper uses no other private part of what it wraps.

    @property
    @abstractmethod
    def epoch(self) -> int:
        """The number of the current epoch, from 0."""

    @property
    @abstractmethod
    def _steps_done(self) -> int:
        """The number of batches delivered in this epoch."""

    @property
    @abstractmethod
    def _in_lockstep(self) -> bool:
        """Whether ranks must agree on the epoch number to get distinct samples."""

    @abstractmethod
    def _check_ranks(self) -> None:
        """Look at the ranks, and raise if this process would not get its own share."""

    @abstractmethod
    def _load_stats(self) -> tuple[float, int]:
        """Return the seconds that loads have taken, and the number of threads that run them."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of batches in the whole epoch, which is the same on every rank."""

    @abstractmethod
    def peek(self) -> Batch:
        """Return what `next` would, without moving on.

        Raises:
            StopIteration: At the end of the epoch.
        """

    @abstractmethod
    def map(self, function: Callable[[Batch], Mapped]) -> EpochIter[Mapped]:
        """Return an iterator over `function(batch)` that shares this one's position.

        Args:
            function: Takes a batch and returns one. If it returns a new `DataBatch`, that inherits
                the attributes that it was not given. It runs on threads if `num_threads` is set.
        """

    @abstractmethod
    def _advance(self, functions: Functions) -> Any:
        """Return the next batch with `functions` applied, or raise and stay in place."""

    @abstractmethod
    def _pass_over(self, steps: int) -> None:
        """Pass over some of the `remaining` batches, if possible without loading them."""

    @abstractmethod
    def _seek(self, epoch: int) -> None:
        """Go to the start of an epoch."""

    @abstractmethod
    def _save(self) -> State:
        """Return the position, which is the start of the next epoch once this one has run out."""

    @abstractmethod
    def _restore(self, state: Mapping[str, Any]) -> None:
        """Go to what `_save` returned, or raise and change nothing."""

    @abstractmethod
    def _end_threads(self) -> None:
        """End the threads and stay in place."""

    @abstractmethod
    def _describe(self) -> Descriptors:
        """Return the descriptors of the data and of the labels."""

    def _example_batches(self) -> list[Any]:
        """Return some batches that show what batches look like, and stay in place."""
        try:
            return [self.peek()]
        except StopIteration:
            return []

    def _begin_next_epoch(self) -> None:
        self._seek(self.epoch + 1)

    def _run_out(self) -> None:
        """Note that the epoch is over."""
        progress = self._progress
        progress.taken = progress.ran_out = True
        progress.failed, progress.restored = False, None
        self._end_threads()

    # Taking batches.

    def next(self) -> Batch:
        """Return the next batch.

        Raises:
            StopIteration: At the end of the epoch.
        """
        with self._progress.lock:
            self._last_delivered = None  # The next load may want its memory.
            if self._has_own_getters:
                return cast(Batch, self._next_through_getters())
            batch: Batch = self._deliver(())
            self._last_delivered = batch
            return batch

    def _next_through_getters(self) -> Any:
        """As in MXNet, a subclass may make each batch by overriding the getters."""
        if not self.iter_next():
            raise StopIteration
        batch = self._last_delivered
        changed = DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())
        if batch is None:  # The subclass has an iter_next() of its own.
            changed._declare(self.provide_data, self.provide_label)
            return changed
        return inherit(changed, batch)

    def __next__(self) -> Batch:
        return self.next()

    def iter_next(self) -> bool:
        """Move to the next batch, for the getters, and return whether there is one."""
        self._last_delivered = None  # The next load may want its memory.
        try:
            self._last_delivered = self._deliver(())
        except StopIteration:
            return False
        return True

    def _deliver(self, functions: Functions) -> Any:
        """Call `_advance`, and note how it went."""
        progress, began = self._progress, perf_counter()
        try:
            batch = self._advance(functions)
        except StopIteration:
            self._run_out()
            raise
        except BaseException:
            progress.failed = True
            raise
        progress.taken, progress.failed, progress.left_loop = True, False, False
        if not self._num_delivered:
            self._first_asked_at = began
        self._num_delivered, self._last_given_at = self._num_delivered + 1, perf_counter()
        self._seconds_waited += self._last_given_at - began
        return batch

    def _next_mapped(self, functions: Functions) -> Any:
        """Return `next()` with `functions` applied. If they fail, that batch stays the next."""
        if not self._has_own_delivery:
            return self._deliver(functions)
        state = self._save() if functions and self._resumable else None
        batch = self.next()
        try:
            return apply(functions, batch)
        except BaseException:
            if state is not None:
                self._restore(state)
            raise

    @lazy
    def _has_own_delivery(self) -> bool:
        """Whether a subclass has a say in each batch, which it must have before any `map`."""
        return self._has_own_getters or overrides(self, EpochIter, "next")

    @lazy
    def _has_own_getters(self) -> bool:
        return overrides(self, EpochIter, *GETTERS)

    def __iter__(self) -> Iterator[Batch]:
        self._prepare_loop()
        return self._loop(self._progress.loops_begun)

    def _prepare_loop(self) -> None:
        unprepared.check_loop()
        self._check_ranks()
        progress = self._progress
        if progress.taken and not progress.failed:
            is_unfinished = self._in_lockstep and not progress.ran_out and self.remaining
            if is_unfinished and not self._looked_at():
                raise RuntimeError(
                    f"epoch {self.epoch} was left with {self.remaining} batches to go, and this "
                    "rank cannot know that the others left it too. Call set_epoch(epoch) on "
                    "every rank before each loop, or use peek() to look at a batch"
                )
            self.reset()
            progress.loop = None
        elif self._is_spent():
            # It was restored after its last batch. `zip` may never start this loop, having found
            # another iterator at its end, and the next loop must begin the next epoch in both.
            progress.taken = True

    def _loop(self, loops_begun: int) -> Iterator[Batch]:
        progress = self._progress
        if progress.loops_begun != loops_begun:  # Another took the epoch that `iter` had prepared.
            self._prepare_loop()
        progress.loops_begun += 1
        progress.loop = loop = object()
        try:
            while progress.loop is loop:
                yield self.next()
            raise RuntimeError(
                "another loop over this iterator began while this one was running. "
                "Give the inner loop an iterator of its own, or use peek() to look at a batch"
            )
        except StopIteration:
            self._run_out()  # A subclass's next() may end the epoch by itself.
        finally:
            if progress.loop is loop:  # Also after a break or an exception.
                progress.loop, progress.left_loop = None, True
                self._end_threads()

    def stats(self) -> Stats:
        """Say whether loading is the bottleneck: it is if the loop waits for much of its time.

        Returns:
            The totals so far, which print as one line.
        """
        elapsed = self._last_given_at - self._first_asked_at
        return Stats(self._num_delivered, elapsed, self._seconds_waited, *self._load_stats())

    # Epochs.

    @property
    def remaining(self) -> int:
        """The number of batches left in this epoch."""
        return len(self) - self._steps_done

    def _is_spent(self) -> bool:
        """Whether the epoch's last batch has been delivered. A wrapped iterable may not know."""
        return 0 < self._steps_done == length_hint(self)

    def _looked_at(self) -> Restored | None:
        """Return what was restored if one batch has been taken since, as by `next(iter(it))`.

        An epoch's last batch is no look, since `zip` leaves a loop there without running it out.
        """
        restored = self._progress.restored
        if restored is None or restored.looks == MOST_LOOKS or self._is_spent():
            return None
        return restored if restored.after_a_look == (self.epoch, self._steps_done) else None

    def reset(self) -> None:
        """Begin the next epoch, unless nothing has been taken from this one.

        If a single batch has been taken since `load_state_dict`, go back to that state instead.
        """
        progress = self._progress
        if not progress.taken or self._in_set_epoch:
            return
        if restored := self._looked_at():
            # A subclass may wrap states in its own, and this is the one that it passed on to us.
            EpochIter.load_state_dict(self, restored.state)
            progress.restored = restored._replace(looks=restored.looks + 1)
        else:
            self._begin_next_epoch()
            progress.arrive()

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, or to the restored position if it is the restored epoch.

        Args:
            epoch: The epoch's number, from 0.
        """
        epoch = whole_number("epoch", epoch)
        restored = self._progress.restored
        if self._progress.taken and not self._in_set_epoch:
            self._in_set_epoch = True
            try:
                self.reset()  # Ours does nothing now, but a subclass's may clear its own counts.
            finally:
                self._in_set_epoch = False
        if restored is not None and restored.epoch == epoch:
            self._restore(_without_end(restored.state))
        else:
            self._seek(epoch)
        self._progress.arrive(restored)

    def hard_reset(self) -> None:
        """Go back to the very first batch, dropping any rows that were rolled over."""
        self._go_to(0)

    def _go_to(self, epoch: int) -> None:
        """Go to the start of an epoch, whatever was restored."""
        self._progress.restored = None
        self.set_epoch(epoch)

    def _roll_on(self) -> None:
        """Begin the next epoch, whether or not anything was taken from this one."""
        self._run_out()
        self.reset()

    # State.

    def state_dict(self) -> State:
        """Return a small JSON-able dict, the same on all ranks, that resumes at the next batch."""
        progress, restored = self._progress, self._progress.restored
        moved_on = restored is not None and restored.state.get("end") == "loop"
        if restored and moved_on and not progress.taken and self.epoch == restored.epoch + 1:
            return copy.deepcopy(restored.state)
        state = _without_end(self._save())
        # After the last batch, the position does not say what a `for` loop does next. If this is
        # saved inside one, the resumed loop finishes the epoch. If not, it begins the next.
        if progress.taken and not progress.ran_out and progress.loop is None and self._is_spent():
            state["end"] = "loop" if progress.left_loop else "next"
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to a saved state. The number of ranks and the size of batches may differ.

        Args:
            state: What `state_dict` returned.

        Raises:
            ValueError: If the state is damaged, or was saved over other samples or another seed.
        """
        if not isinstance(state, Mapping):
            raise ValueError(f"this is not the state_dict() of an ndload iterator: {state!r:.200}")
        progress = self._progress
        self._restore(_without_end(state))
        progress.arrive()
        epoch = self.epoch
        if end := state.get("end"):
            progress.taken = self._is_spent()
        if end == "loop" and progress.taken:
            self._begin_next_epoch()
            progress.arrive()
        after_a_look = self.epoch, self._steps_done + 1
        progress.restored = Restored(epoch, copy.deepcopy(dict(state)), after_a_look)

    # Lifetime.

    def close(self) -> None:
        """End the threads and free the buffers. Further use starts them again."""
        self._last_delivered = None
        self._end_threads()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitems__(self, index: object) -> Never:
        """PyTorch's `DataLoader` calls this on what it was given as a dataset."""
        raise TypeError(
            f"a {type(self).__name__} gives batches, so it is no dataset for a DataLoader. Write "
            "ndload.torch.Loader(it) or, in place of transformers.Trainer, ndload.hf.Trainer"
        )

    def __bool__(self) -> bool:
        return True  # `if val_iter:` must not need a length.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_delivered": None}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _progress=copy.copy(self._progress), _last_delivered=None)
        return twin

    # Descriptors. A subclass may assign them, or override them with properties.

    @lazy
    def _descriptors(self) -> Descriptors:
        return self._describe()

    @lazy
    def provide_data(self) -> list[DataDesc]:
        """The descriptors of a batch's data, with None for each size that varies."""
        return self._descriptors[0]

    @lazy
    def provide_label(self) -> list[DataDesc]:
        """The descriptors of a batch's labels."""
        return self._descriptors[1]

    # MXNet's getters.

    def _batch_for_getters(self) -> Any:
        if self._last_delivered is None:
            raise RuntimeError("there is no current batch: call iter_next() first")
        return self._last_delivered

    def getdata(self) -> Any:
        """Return the data of the batch that was taken last."""
        return self._batch_for_getters().data

    def getlabel(self) -> Any:
        """Return the labels of the batch that was taken last."""
        return self._batch_for_getters().label

    def getpad(self) -> Any:
        """Return the number of filler rows in the batch that was taken last."""
        return self._batch_for_getters().pad

    def getindex(self) -> Any:
        """Return the sample numbers of the batch that was taken last."""
        return self._batch_for_getters().index


def _without_end(state: Mapping[str, Any]) -> State:
    return {key: value for key, value in state.items() if key != "end"}
