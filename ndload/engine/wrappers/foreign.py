"""Lets the wrappers treat any iterable of batches as one of our iterators."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from ndload._base import machine
from ndload.engine.batch import Batch, DataBatch, Functions, apply
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.epochs import EpochIter
from ndload.engine.state import State, check_state
from ndload.engine.wrappers.base import Wrapper

# A sampler with one of these knows of the ranks: PyTorch's, Accelerate's and most hand-made ones.
RANK_ATTRIBUTES = ("rank", "num_replicas", "world_size", "num_processes", "num_parts")


def with_epochs(source: Iterable[Batch]) -> EpochIter[Batch]:
    """Return `source`, adapted if it does not follow our rules for epochs itself."""
    return source if isinstance(source, EpochIter) else ForeignIter(source)


def without_epochs(it: EpochIter[Batch]) -> Iterable[Batch]:
    """Return what `with_epochs` was given."""
    return it._inner if isinstance(it, ForeignIter) else it


class _Peeked(NamedTuple):
    batch: Any
    state_before: Any


class ForeignIter(Wrapper[Batch]):
    """An MXNet-style iterator, which has `reset()`, or anything that a `for` loop accepts.

    `len`, `set_epoch`, `state_dict` and `load_state_dict` work if the source has them.
    """

    def __init__(self, source: Iterable[Batch]) -> None:
        if not isinstance(source, Iterable):
            raise TypeError(f"expected an iterable of batches, not {source!r:.80}")
        super().__init__(getattr(source, "batch_size", None))
        self._inner: Any = source
        self._resumable = hasattr(source, "state_dict") and hasattr(source, "load_state_dict")
        self._batches: Iterator[Any] | None = None
        self._peeked: _Peeked | None = None
        self._owed = 0  # batches that were skipped, but that the source has yet to give
        self._first_seen: Descriptors | None = None
        self._fresh = True  # whether the source is at the start of an epoch

    def __repr__(self) -> str:
        return f"<{type(self._inner).__name__}>"

    def __len__(self) -> int:
        return len(self._inner)

    def _pull(self) -> Any:
        if self._batches is None:
            self._check_ranks()
            self._batches = iter(self._inner)
        self._fresh = False
        batch = next(self._batches)
        if self._first_seen is None and isinstance(batch, DataBatch):
            self._first_seen = batch.provide_data, batch.provide_label
        return batch

    def _catch_up(self) -> None:
        while self._owed:
            if not self._peeked:
                self._pull()
            self._peeked, self._owed = None, self._owed - 1

    def _state_now(self) -> Any:
        self._catch_up()
        if self._peeked:
            return self._peeked.state_before
        return copy.deepcopy(self._inner.state_dict()) if self._resumable else None

    def _head(self) -> Any:
        self._catch_up()
        if not self._peeked:
            state = self._state_now()
            self._peeked = _Peeked(self._pull(), state)
        return self._peeked.batch

    def peek(self) -> Batch:
        batch: Batch = copy.deepcopy(self._head())
        return batch

    def _advance(self, functions: Functions) -> Any:
        self._catch_up()
        batch = apply(functions, self._head()) if functions or self._peeked else self._pull()
        self._peeked = None
        self._step += 1
        return batch

    def _pass_over(self, steps: int) -> None:
        """Only loading them can skip batches, so wait: the epoch may be left first."""
        self._step += steps
        self._owed += steps

    def _seek(self, epoch: int) -> None:
        source = self._inner
        if not self._fresh:
            if hasattr(source, "reset"):
                source.reset()
            elif isinstance(source, Iterator):
                raise RuntimeError(
                    f"a {type(source).__name__} can be iterated only once. For more epochs, pass "
                    "an object whose __iter__ starts afresh, or one with reset()"
                )
        if hasattr(source, "set_epoch"):
            source.set_epoch(epoch)
        self._place(epoch, 0, fresh=True)

    def _place(self, epoch: int, step: int, fresh: bool) -> None:
        self._epoch, self._step, self._fresh = epoch, step, fresh
        self._batches, self._peeked, self._owed = None, None, 0

    def _require_state(self) -> None:
        if not self._resumable:
            raise TypeError(
                f"{type(self._inner).__name__} has no state_dict() and load_state_dict(), so it "
                "cannot be resumed. An IndexedIter subclass has both"
            )

    def _save(self) -> State:
        self._require_state()
        return self._state("iterable", ran_out=self._progress.ran_out, inner=self._state_now())

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._require_state()
        check_state(state, {"wrapper": "iterable"})
        self._inner.load_state_dict(copy.deepcopy(state["inner"]))
        self._place(state["epoch"], state["step"], fresh=False)
        if state["ran_out"]:
            self._seek(self._epoch)

    @property
    def _inners(self) -> list[EpochIter[Any]]:
        return []

    def _check_ranks(self) -> None:
        world = machine.world()
        if world.size > 1 and _ignores_ranks(self._inner):
            raise ValueError(
                f"{world.told_by} says that there are {world.size} ranks, and this "
                f"{type(self._inner).__name__} would give every one all the samples. Use "
                "ndload.torch.DataLoader with num_parts='auto', or a DistributedSampler. If that "
                "is intended, or each rank has its own dataset, pass num_parts=1 to the former"
            )

    def _load_stats(self) -> tuple[float, int]:
        return self._seconds_waited, 0

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # There is no telling where the source keeps its position.

    def _describe(self) -> Descriptors:
        source = self._inner
        if hasattr(source, "provide_data"):
            return _descriptors(source, "provide_data"), _descriptors(source, "provide_label")
        if self._first_seen is None:
            self._example_batches()
        return self._first_seen or ([], [])


def samplers_of(loader: Any) -> list[Any]:
    """Return the samplers and batch samplers in a PyTorch `DataLoader`, however they are nested."""
    found = []
    for name in ("batch_sampler", "sampler"):
        sampler = getattr(loader, name, None)
        if sampler is not None and sampler is not loader:
            found += [sampler, *samplers_of(sampler)]
    return found


def _ignores_ranks(source: Any) -> bool:
    """Whether `source` is a PyTorch `DataLoader` that nothing shards."""
    data = sys.modules.get("torch.utils.data")
    if data is None or not isinstance(source, data.DataLoader):
        return False
    # A stream shards itself, if at all. Accelerate's loaders report the batch size of all ranks.
    if isinstance(source.dataset, data.IterableDataset) or hasattr(source, "total_batch_size"):
        return False
    return not any(
        isinstance(sampler, EpochIter) or any(hasattr(sampler, name) for name in RANK_ATTRIBUTES)
        for sampler in samplers_of(source)
    )


def _descriptors(source: Any, side: str) -> list[DataDesc]:
    descs = getattr(source, side, None) or ()
    return [desc if isinstance(desc, DataDesc) else DataDesc(*desc) for desc in descs]
