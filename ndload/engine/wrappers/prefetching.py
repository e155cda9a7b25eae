"""Runs iterators ahead of the training loop, each on a thread of its own."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ndload._base import machine
from ndload.engine.batch import Batch, DataBatch, Functions, apply, inherit
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.epochs import EpochIter
from ndload.engine.state import VERSION, State, check_state
from ndload.engine.wrappers.base import Wrapper
from ndload.engine.wrappers.feed import END, Feed
from ndload.engine.wrappers.foreign import with_epochs, without_epochs

Renames = Sequence[Mapping[str, str]]


class PrefetchingIter(Wrapper[Batch]):
    """Takes batches from one or more iterators in the background, two ahead of the loop.

    Args:
        iters: Any iterable of batches, or a list of iterators of equal length. A batch then has
            all their data and all their labels, and other attributes from the first that has them.
        rename_data: For each iterator, a dict from its data's names to new ones.
        rename_label: The same for labels.

    Raises:
        ValueError: During a loop, if joined iterators differ in length or give different samples.

    Examples:
        >>> list(PrefetchingIter(n * n for n in range(4)))
        [0, 1, 4, 9]
    """

    _inner: EpochIter[Any]

    def __init__(
        self,
        iters: Iterable[Batch] | Sequence[Iterable[Batch]],
        rename_data: Renames | None = None,
        rename_label: Renames | None = None,
    ) -> None:
        several = isinstance(iters, list | tuple) and iters and all(map(_is_source, iters))
        given: list[Any] = list(iters) if several else [iters]
        inners = [with_epochs(each) for each in given]
        if len({id(inner._progress) for inner in inners}) < len(inners):
            raise ValueError("the same iterator is given twice, and would split its batches")
        if any(inner._stays_in_loop for inner in inners):
            raise ValueError(
                "a DataLoader seeds the global generators, which a thread would take from the "
                "training loop. Use it without PrefetchingIter and, to load ahead, give it "
                "num_workers"
            )
        super().__init__(None)
        self._follow(inners[0])
        self._maps_on_threads = False
        self._renames = [
            _checked("rename_data", rename_data, len(inners)),
            _checked("rename_label", rename_label, len(inners)),
        ]
        self._merges = len(inners) > 1 or bool(rename_data or rename_label)
        self._resumable = all(inner._resumable for inner in inners)
        self._feeds = [Feed(inner) for inner in inners]
        # Wrapping an iterator that is in use carries on from where it is.
        self._progress = copy.copy(inners[0]._progress)
        self._world = machine.world()
        self._take_position()
        # What was restored is of the first alone, and lacks what a subclass adds to a state.
        if self._progress.restored and self._resumable and not self._progress.taken:
            self.load_state_dict(self._save())
        elif len(inners) > 1:
            self._progress.restored = None

    @property
    def _inners(self) -> list[EpochIter[Any]]:
        return [feed.inner for feed in self._feeds]

    @property
    def iters(self) -> list[Iterable[Any]]:
        """What it wraps."""
        return [without_epochs(inner) for inner in self._inners]

    def __repr__(self) -> str:
        return f"PrefetchingIter({', '.join(map(repr, self._inners))})"

    def _take_position(self) -> None:
        self._epoch, self._step = self._inner.epoch, self._inner._steps_done

    def _follow_ranks(self) -> None:
        """Drop what was loaded ahead, as after a `peek`, if the ranks have started since."""
        before, self._world = self._world, machine.world()
        if before != self._world and self._resumable:
            self._settle()

    def _check_ranks(self) -> None:
        self._follow_ranks()
        super()._check_ranks()

    def __len__(self) -> int:
        if not self._progress.taken:
            self._follow_ranks()
        return len(self._inner)

    def peek(self) -> Batch:
        batch: Batch = self._merge(copy.deepcopy(self._heads()))
        return batch

    def _load_stats(self) -> tuple[float, int]:
        seconds, threads = super()._load_stats()
        return seconds, threads + len(self._feeds)

    def _heads(self) -> list[Any]:
        if self._progress.ran_out:
            raise StopIteration
        if not self._progress.taken:
            self._follow_ranks()
        for feed in self._feeds:
            feed.start()
        batches = [feed.head() for feed in self._feeds]
        ended = [batch is END for batch in batches]
        if all(ended):
            raise StopIteration
        if any(ended):
            raise ValueError(
                f"iterator {ended.index(True)} ended after {self._step} batches, "
                f"but iterator {ended.index(False)} has more"
            )
        return batches

    def _advance(self, functions: Functions) -> Any:
        batch = apply(functions, self._merge(self._heads()))
        for feed in self._feeds:
            feed.deliver()
        self._step += 1
        return batch

    def _merge(self, batches: list[Any]) -> Any:
        if not self._merges:
            return batches[0]
        if not all(isinstance(batch, DataBatch) for batch in batches):
            raise TypeError("only iterators that yield DataBatch can be joined or renamed")
        if len({batch.pad for batch in batches}) > 1:
            raise ValueError(f"the iterators' batches differ in pad: {[b.pad for b in batches]}")
        indices = [batch.index for batch in batches if batch.index is not None]
        if not all(np.array_equal(index, indices[0]) for index in indices):
            raise ValueError(
                f"the iterators give different samples in batch {self._step}, so their rows do "
                "not belong together. Give them the same batch_size, shuffle, seed and ranks"
            )
        data, label = self._joined(batches)
        merged = DataBatch(
            [array for batch in batches for array in batch.data],
            [array for batch in batches for array in batch.label],
            provide_data=data,
            provide_label=label,
        )
        for batch in batches:
            inherit(merged, batch)
        return merged

    def _joined(self, members: Sequence[Any]) -> Descriptors:
        def side(name: str, renames: Renames) -> list[DataDesc]:
            return [
                desc._replace(name=rename[desc.name]) if desc.name in rename else desc
                for member, rename in zip(members, renames, strict=True)
                for desc in getattr(member, name)
            ]

        return side("provide_data", self._renames[0]), side("provide_label", self._renames[1])

    def _describe(self) -> Descriptors:
        self._end_threads()  # An iterator may have to load a batch to describe itself.
        if self._resumable:
            self._settle()
        return self._joined(self._inners)

    def _example_batches(self) -> list[Any]:
        if not self._resumable:
            return super()._example_batches()
        self._settle()
        each = (inner._example_batches() for inner in self._inners)
        return [self._merge(list(batches)) for batches in zip(*each, strict=False)]

    def _settle(self) -> None:
        for feed in self._feeds:
            feed.settle()

    def _run_out(self) -> None:
        super()._run_out()
        for feed in self._feeds:
            feed.run_out()

    def _begin_next_epoch(self) -> None:
        self._move_each(lambda inner: inner._roll_on())

    def _pass_over(self, steps: int) -> None:
        self._move_each(lambda inner: inner._pass_over(steps))

    def _seek(self, epoch: int) -> None:
        self._move_each(lambda inner: inner._go_to(epoch))

    def _move_each(self, move: Callable[[EpochIter[Any]], None]) -> None:
        self._settle()
        for inner in self._inners:
            move(inner)
        self._take_position()

    def _save(self) -> State:
        states = [feed.saved() for feed in self._feeds]
        if len(states) == 1:  # So that a run may resume with or without prefetching.
            return states[0]
        return {"version": VERSION, "wrapper": f"{len(states)} iterators", "inner": states}

    def _restore(self, state: Mapping[str, Any]) -> None:
        states = [state]
        if len(self._inners) > 1:
            check_state(state, {"wrapper": f"{len(self._inners)} iterators"})
            states = state["inner"]
        self._settle()
        before = [inner.state_dict() for inner in self._inners]
        try:
            for inner, own in zip(self._inners, states, strict=True):
                inner.load_state_dict(own)
        except ValueError:  # One refused, so the others must not move either.
            for inner, own in zip(self._inners, before, strict=True):
                inner.load_state_dict(own)
            raise
        finally:
            self._take_position()

    def _end_threads(self) -> None:
        for feed in self._feeds:
            feed.stop()

    def _settle_for_a_copy(self) -> None:
        if not self._resumable and any(feed.ahead for feed in self._feeds):
            raise TypeError(
                "cannot copy or pickle a running PrefetchingIter whose iterator cannot resume"
            )
        self._settle()

    def __getstate__(self) -> dict[str, Any]:
        self._settle_for_a_copy()
        return super().__getstate__()

    def __copy__(self) -> Self:
        self._settle_for_a_copy()
        twin = super().__copy__()
        others = [copy.copy(inner) for inner in self._inners[1:]]
        twin._feeds = [Feed(inner) for inner in (twin._inner, *others)]
        return twin


def _is_source(item: Any) -> bool:
    """Tell a list of iterators from a list of batches, which may be iterable too."""
    if isinstance(item, list):
        return bool(item) and isinstance(item[0], DataBatch)
    is_batch = isinstance(item, DataBatch | tuple | Mapping | str) or hasattr(item, "shape")
    return isinstance(item, Iterable) and not is_batch


def _checked(argument: str, renames: Renames | None, count: int) -> Renames:
    if renames is None:
        return [{}] * count
    if isinstance(renames, Mapping):
        renames = [renames]
    if not isinstance(renames, Sequence) or len(renames) != count:
        raise ValueError(
            f"{argument} needs a dict for each of {count} iterators, not {renames!r:.80}"
        )
    return renames
